"""A small file cannot ask for endless memory or stack, and what is within the limits runs."""

import numpy as np
import pytest
from conftest import WEFT, assert_close, model_file, parse_model, run_model, weft
from onnx import helper

X = np.array([1, -2, 3], np.float32)
HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
LOCAL = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'

fills_a_gigabyte = pytest.mark.skipif(
    any(name in WEFT.read_bytes() for name in (b"__asan_init", b"__tsan_init")),
    reason="it fills up to a gigabyte, which a sanitizer multiplies",
)


def simple(nodes, weights=None):
    return parse_model(f"g (float[3] x) => (float y) {{ {nodes} }}", weights)


def refusal(folder, model, *options):
    path = folder / "model.onnx"
    if isinstance(model, bytes):
        path.write_bytes(model)
    else:
        model_file(model, folder)
    np.save(folder / "x.npy", X)
    return weft("run", path, "-i", folder / "x.npy", *options, status=1).stderr


def field(number, payload):
    length = bytes((len(payload) >> shift & 0x7F) | 0x80 for shift in (0, 7, 14))
    return bytes([number << 3 | 2]) + length + bytes([len(payload) >> 21]) + payload


# ---- Nesting ----


def calls(depth, body="t = local.F{0}(x) y = Identity(t)", leaf="y = Neg(x)"):
    """Function n has `body` with n - 1 filled in, and the first has `leaf`."""
    bodies = [leaf, *(body.format(n) for n in range(depth - 1))]
    functions = "".join(f"{LOCAL} F{n}(x) => (y) {{ {text} }}" for n, text in enumerate(bodies))
    graph = f"g (float[3] x) => (float y) {{ y = local.F{depth - 1}(x) }}"
    return parse_model(f"{HEADER} {graph} {functions}")


def branch(nodes):
    return f"""s = ReduceSum<keepdims = 0>(x) c = Cast<to = 9>(s)
        y = If(c) <then_branch = t () => (r) {{ {nodes} }},
                   else_branch = e () => (r) {{ r = Abs(x) }}>"""


def calls_in_branches(depth):
    body = branch("@").replace("{", "{{").replace("}", "}}").replace("@", "r = local.F{0}(x)")
    return calls(depth, body)


def test_calls_up_to_the_limit(tmp_path):
    assert_close(run_model(calls(32), {"x": X}).outputs, {"y": -X})
    assert "nested too deeply; weft allows 32" in refusal(tmp_path, calls(33))


def test_calls_and_subgraphs_count_together(tmp_path):
    assert_close(run_model(calls_in_branches(16), {"x": X}).outputs, {"y": -X})
    assert "nested too deeply" in refusal(tmp_path, calls_in_branches(17))


def test_a_function_counts_where_it_is_deepest(tmp_path):
    model = calls(33)
    model.graph.node.insert(0, helper.make_node("F20", ["x"], ["early"], domain="local"))
    assert "nested too deeply" in refusal(tmp_path, model)


def test_endless_nesting(tmp_path):
    graph = b""
    for _ in range(10_000):  # graph.node.attribute.g
        graph = field(1, field(5, field(6, graph)))
    assert "nested too deeply" in refusal(tmp_path, field(7, graph))


# ---- Size ----

TWICE = "t = local.F{0}(x) y = local.F{0}(t)"


def test_too_many_nodes(tmp_path):
    model = field(7, b"\x0a\0" * 1_000_001)
    assert "more than the 1000000 nodes" in refusal(tmp_path, model)


def test_empty_messages_that_unpack_to_gigabytes(tmp_path):
    model = field(7, field(1, b"\x2a\0" * 10_000_000))
    assert "unpacks to more than the 2 GiB" in refusal(tmp_path, model)


def test_too_many_attributes(tmp_path):
    model = simple("y = Relu<" + ", ".join(f"a{n} = 1" for n in range(1025)) + ">(x)")
    assert "(Relu): it has 1025 attributes" in refusal(tmp_path, model)


def test_calls_that_double(tmp_path):
    assert_close(run_model(calls(8, TWICE), {"x": X}).outputs, {"y": X})
    assert "expand to more than the 1000000 nodes" in refusal(tmp_path, calls(31, TWICE))


def test_calls_that_multiply_a_subgraph(tmp_path):
    leaf = branch(" ".join(f"v{n} = Neg(x)" for n in range(1000)) + " r = Neg(x)")
    assert "expand to more than" in refusal(tmp_path, calls(12, TWICE, leaf))


@fills_a_gigabyte
def test_calls_that_multiply_an_attribute(tmp_path):
    model = calls(16, TWICE)
    model.functions[0].node.append(helper.make_node("Constant", [], ["c"], value_ints=[1] * 10**5))
    assert "MiB that weft allows a file of this size" in refusal(tmp_path, model)


# ---- Constants ----

ADD_SUM = "s = ReduceSum(c) y = Add(x, s)"


@pytest.mark.parametrize(
    ("length", "words"), [(10**11, "does not fit"), (2**40 + 1, "limit of 1099511627776 elements")]
)
def test_a_huge_constant(tmp_path, length, words):
    model = simple(f"c = ConstantOfShape(n) {ADD_SUM}", {"n": [length]})
    assert words in refusal(tmp_path, model, "--memory-limit", "64M")


def test_a_constant_that_doubles(tmp_path):
    def doubled(times):
        steps = " ".join(f"v{n + 1} = Concat<axis = 0>(v{n}, v{n})" for n in range(times))
        return simple(f"{steps} c = Identity(v{times}) {ADD_SUM}", {"v0": np.ones(1, np.float32)})

    assert_close(run_model(doubled(22), {"x": X}).outputs, {"y": X + 2**22})
    assert "does not fit" in refusal(tmp_path, doubled(28), "--memory-limit", "64M")


@fills_a_gigabyte
def test_a_shape_that_takes_many_large_constants(tmp_path):
    steps = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(100))
    model = simple(
        f"v0 = ConstantOfShape<value = int64[1] {{1}}>(n) {steps} "
        "m = ReduceMin(v100) y = Expand(x, m)",
        {"n": [2**21]},
    )
    assert "pass the limit of 512 MiB" in refusal(tmp_path, model)


@fills_a_gigabyte
def test_many_constants_that_are_needed_at_one_time(tmp_path):
    """Each product is computed before the chain of those that follow it, and waits for that."""
    count = 600
    steps = " ".join(
        f"k{n} = Constant<value_float = {n + 2}.0>() a{n} = Mul(r, k{n}) "
        f"v{n + 1} = Concat<axis = 0>(a{n}, u{n}) u{n + 1} = Slice(v{n + 1}, last, end)"
        for n in range(count)
    )
    weights = {"start": np.float32(0), "stop": np.float32(500_000), "step": np.float32(1)}
    weights |= {"u0": np.ones(1, np.float32), "last": [-2], "end": [2**30]}
    nodes = f"r = Range(start, stop, step) {steps} c = Identity(u{count}) {ADD_SUM}"
    assert "needed at one time pass the limit" in refusal(tmp_path, simple(nodes, weights))


@pytest.mark.parametrize("use", ["y = Add(x, g)", "m = Cast<to = 7>(g) y = Expand(x, m)"])
def test_the_timeout_ends_folding(tmp_path, use):
    """For a weight and for a shape. Either would fail with another message if it went on."""
    steps = " ".join(f"v{n + 1} = MatMul(v{n}, v0)" for n in range(1000))
    start = (
        "zeros = ConstantOfShape(n) v0 = EyeLike(zeros)"  # products of zeros would be simplified
    )
    nodes = f"{start} {steps} r = Reshape(v1000, flat) g = Gather(r, bad) {use}"
    model = simple(nodes, {"n": [1024, 1024], "flat": [-1], "bad": [2**30]})
    said = refusal(tmp_path, model, "--timeout", "0.05", "--threads", 1)
    assert said == "weft: the run did not end within the timeout of 0.05 s\n"
