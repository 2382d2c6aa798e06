"""Ways in which detector code breaks on a second device. Each must give ONNX Runtime's answer, the
same bits on any number of devices, and keep the named operators divided."""

import numpy as np
import pytest
from conftest import (
    assert_close,
    assert_same_bits,
    device_list,
    parse_model,
    run_model,
    run_reference,
)

RANDOM = np.random.default_rng(3)
SAMPLES = 5


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def integers(*values):
    return np.array(values, np.int64)


WEIGHTS = {
    "w": floats(6, 6),
    "head": floats(6, 3),
    "kernel": floats(4, 3, 3, 3),
    "half": np.float32(0.5),
    "zero": np.int64(0),
    "one": np.int64(1),
    "four": np.int64(4),
    "five": np.int64(SAMPLES),
    "at0": integers(0),
    "at1": integers(1),
    "at4": integers(4),
    "flat": integers(-1, 6),
}

OWNERS = {
    "unsorted": integers(4, 0, 0, 3, -1, 0, 1, -5, 4, 0),
    "one picture": integers(2, 2, 2),
    "absent": integers(),
}

# `y` is [5,4,6] and split, `b` names a picture for each row, and `i` an element of that picture.
LOOKUPS = {
    "Gather": "r = Gather(y, b) z = MatMul(r, head)",
    "GatherND": """bu = Unsqueeze(b, at1) iu = Unsqueeze(i, at1) c = Concat<axis=1>(bu, iu)
        r = GatherND(y, c) z = MatMul(r, head)""",
    "Gather of a flat index": """f = Reshape(y, flat) m = Mul(b, four) l = Add(m, i)
        r = Gather(f, l) z = MatMul(r, head)""",
    "Gather on axis 1": """t = Transpose<perm=[1,0,2]>(y) r = Gather<axis=1>(t, b)
        z = MatMul(r, head)""",
    "Gather of rows that were looked up": """r = Gather(y, b) s = Shape<end=1>(b) n = Squeeze(s)
        last = Sub(n, one) down = Neg(one) back = Range(last, down, down) q = Gather(r, back)
        z = MatMul(q, head)""",
    "GatherElements": """u = Constant<value_ints=[1,2]>() bu = Unsqueeze(b, u)
        s = Constant<value_ints=[1,4,6]>() e = Expand(bu, s)
        r = GatherElements(y, e) z = MatMul(r, head)""",
    "ScatterND": """r = Gather(y, b) v = Cast<to=1>(i) u = Constant<value_ints=[1,2]>()
        vu = Unsqueeze(v, u) updates = Add(r, vu) bu = Unsqueeze(b, at1)
        s = ScatterND<reduction="add">(y, bu, updates) z = MatMul(s, head)""",
    "ScatterElements": """r = Gather(y, b) n = Neg(r) u = Constant<value_ints=[1,2]>()
        bu = Unsqueeze(b, u) shape = Shape(r) e = Expand(bu, shape)
        s = ScatterElements(y, e, n) z = MatMul(s, head)""",
}


def check(text, inputs, divided):
    """Gives the run on three devices."""
    model = parse_model(text, {name: WEIGHTS[name] for name in WEIGHTS if name in text})
    alone = run_model(model, inputs)
    assert_close(alone.outputs, run_reference(model, inputs))
    for count in 6, 2, 3:
        run = run_model(model, inputs, device_list(count))
        assert_same_bits(run.outputs, alone.outputs)
    for op in divided:
        assert len({args["device"] for args in run.nodes(op)}) > 1, op
    return run


def largest_gather(run):
    gathers = [e["args"] for e in run.trace if e.get("cat") == "move" and e["name"] == "AllGather"]
    return max((np.prod(args["shape"]) for args in gathers), default=0)


@pytest.mark.parametrize("owners", OWNERS)
@pytest.mark.parametrize("lookup", LOOKUPS)
def test_rows_are_looked_up_where_their_pictures_are(lookup, owners):
    b = OWNERS[owners]
    text = f"""g (float[N,4,6] x, int64[K] b, int64[K] i) => (z) {{
        y = MatMul(x, w) {LOOKUPS[lookup]} }}"""
    inputs = {"x": floats(SAMPLES, 4, 6), "b": b, "i": np.arange(len(b)) % 4}
    run = check(text, inputs, [lookup.split()[0]] if owners == "unsorted" else [])
    assert largest_gather(run) <= len(b)


@pytest.mark.parametrize("op", ["Gather", "GatherElements"])
def test_each_index_may_name_another_picture(op):
    indices = RANDOM.integers(-SAMPLES, SAMPLES, (2, 4, 6))
    text = f"""g (float[N,4,6] x, int64[K,4,6] b) => (z) {{
        y = MatMul(x, w) z = {op}(y, b) }}"""
    check(text, {"x": floats(SAMPLES, 4, 6), "b": indices}, [op])


@pytest.mark.parametrize("order", ["0,1,2", "1,0,2", "2,1,0"])
def test_masks_keep_the_order_of_one_device(order):
    text = f"""g (float[N,4,6] x) => (where, kept, again) {{
        p = MatMul(x, w) y = Transpose<perm=[{order}]>(p) mask = Greater(y, half)
        where = NonZero(mask) rows = Transpose(where) kept = GatherND(y, rows)
        root = Sqrt(kept) high = Greater(root, kept) again = NonZero(high) }}"""
    x = floats(SAMPLES, 4, 6)
    x[1] = 0
    check(text, {"x": x}, ["NonZero", "GatherND", "Sqrt"])


def test_compress_and_a_global_top_k():
    text = """g (float[N,4,6] x) => (rows, best, at) {
        y = MatMul(x, w) f = Reshape(y, flat) score = ReduceMax<axes=[1], keepdims=0>(f)
        mask = Greater(score, half) rows = Compress<axis=0>(f, mask)
        kept = Compress<axis=0>(score, mask) best, at = TopK(kept, at4) }"""
    check(text, {"x": floats(SAMPLES, 4, 6)}, ["Compress"])


def test_each_picture_picks_its_own_elements():
    text = """g (float[N,4,6] x) => (z) {
        y = MatMul(x, w) score = ReduceMax<axes=[2], keepdims=0>(y)
        two = Constant<value_ints=[2]>() best, at = TopK(score, two)
        pictures = Range(zero, five, one) starts = Mul(pictures, four) su = Unsqueeze(starts, at1)
        l = Add(su, at) f = Reshape(y, flat) r = Gather(f, l) z = Softmax(r) }"""
    check(text, {"x": floats(SAMPLES, 4, 6)}, ["Gather", "Softmax"])


def test_a_batch_taken_apart_with_a_branch_for_each_picture():
    names = [f"p{index}" for index in range(SAMPLES)]
    steps = "".join(
        f"""{p}s = ReduceSum<keepdims=0>({p}) {p}c = Greater({p}s, half)
        {p}r = If({p}c) <then_branch = t () => ({p}a) {{ {p}a = Tanh({p}) }},
                         else_branch = e () => ({p}b) {{ {p}b = Concat<axis=0>({p}, {p}) }}>
        {p}n = Shape<end=1>({p}r)
        """
        for p in names
    )
    text = f"""g (float[5,4,6] x) => (z, q0, q4) {{
        y = MatMul(x, w) {", ".join(names)} = Split(y) {steps}
        joined = Concat<axis=0>({", ".join(p + "r" for p in names)}) z = Softmax(joined)
        lengths = Concat<axis=0>({", ".join(p + "n" for p in names)})
        a0, a1, a2, a3, a4 = Split(z, lengths) q0 = Exp(a0) q4 = Exp(a4) }}"""
    x = floats(SAMPLES, 4, 6)
    x[1] = -x[0]
    run = check(text, {"x": x}, ["ReduceSum", "Softmax", "Exp"])
    assert largest_gather(run) == 0


def test_batches_joined_and_cut_along_the_samples():
    text = """g (float[N,4,6] x) => (first, middle) {
        n = Neg(x) both = Concat<axis=0>(x, n) y = MatMul(both, w) a, b = Split(y)
        first = Sub(a, b) cut = Slice(b, at1, at4) middle = Exp(cut) }"""
    check(text, {"x": floats(SAMPLES, 4, 6)}, ["MatMul", "Sub", "Exp"])


def test_pictures_that_the_model_stacks_itself():
    text = """g (float[3,8,8] a, float[3,8,8] b) => (z) {
        au = Unsqueeze(a, at0) bu = Unsqueeze(b, at0) x = Concat<axis=0>(au, bu)
        z = Conv(x, kernel) }"""
    check(text, {"a": floats(3, 8, 8), "b": floats(3, 8, 8)}, ["Conv"])


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_recurrent_state_has_its_batch_on_axis_1(op, gates):
    text = f"""g (float[T,N,6] x, float[2,N,4] state) => (y, last) {{
        y, last = {op}<hidden_size=4, direction="bidirectional">(x, wx, wh, , , state) }}"""
    model = parse_model(text, {"wx": floats(2, gates * 4, 6), "wh": floats(2, gates * 4, 4)})
    inputs = {"x": floats(7, SAMPLES, 6), "state": floats(2, SAMPLES, 4)}
    alone, together = run_model(model, inputs), run_model(model, inputs, device_list(2))
    assert_close(alone.outputs, run_reference(model, inputs))
    assert_same_bits(together.outputs, alone.outputs)
    flops = {"cpu:0": 0, "cpu:1": 0}
    for args in together.nodes(op):
        flops[args["device"]] += args["flops"]
    assert flops["cpu:0"] / flops["cpu:1"] == pytest.approx(3 / 2)


def test_work_on_rows_waits_for_their_routing():
    text = """g (float[N,6] x, int64[K] b, float[K,6] rows) => (z) {
        y = Tanh(x) updates = MatMul(rows, w) bu = Unsqueeze(b, at1)
        z = ScatterND(y, bu, updates) }"""
    inputs = {"x": floats(SAMPLES, 6), "b": integers(4, 0, 2, -4), "rows": floats(4, 6)}
    check(text, inputs, ["MatMul", "ScatterND"])


def test_two_batches_of_different_lengths():
    text = """g (float[N,40,6] pictures, float[M,30,6] texts) => (p, t) {
        p = MatMul(pictures, w) t = Tanh(texts) }"""
    inputs = {"pictures": floats(SAMPLES, 40, 6), "texts": floats(7, 30, 6)}
    check(text, inputs, ["MatMul", "Tanh"])


def test_a_sum_within_samples_is_not_cut_by_a_guess():
    """The zeros' first axis is as long as the batch, but the samples are on the second."""
    text = """g (float[N,6] x, int64[K,2] places, float[K,6] rows) => (y, z) {
        y = MatMul(x, w) size = Constant<value_ints=[5,5,6]>() zeros = ConstantOfShape(size)
        filled = ScatterND<reduction="add">(zeros, places, rows) z = ReduceSum(filled, at0) }"""
    places = RANDOM.integers(0, SAMPLES, (60, 2))
    inputs = {"x": floats(SAMPLES, 6), "places": places, "rows": floats(60, 6)}
    model = parse_model(text, {"w": WEIGHTS["w"], "at0": WEIGHTS["at0"]})
    together = run_model(model, inputs, device_list(3), "--batch-axis", "x=0")
    assert_same_bits(together.outputs, run_model(model, inputs).outputs)


def test_a_sum_within_a_sample_keeps_its_bits_when_another_axis_is_cut():
    text = """g (float[N,4,64] x) => (z) {
        s = Softmax<axis=0>(x) e = Erf(s) y = Softmax<axis=1>(e) z = ReduceMean<axes=[2]>(y) }"""
    check(text, {"x": floats(SAMPLES, 4, 64)}, ["Erf"])
