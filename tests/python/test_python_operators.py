"""Operators of the user's own, with NumPy as the reference."""

import gc
import weakref

import numpy as np
import pytest
from built import random, script, weft
from conftest import assert_close, parse_model

HEADER = '<ir_version: 10, opset_import: ["" : 17, "my.ops" : 100]>'
DEVICES = pytest.mark.parametrize("devices", ["cpu", "cpu:0,cpu:1,cpu:2"])
W = random(6, 6, seed=1)


def model_of(text, weights=None):
    return weft.Model(parse_model(HEADER + text, weights))


def run(model, devices="cpu", **feed):
    session = weft.InferenceSession(model, devices=devices, verify=True)
    return dict(zip((p.name for p in session.get_outputs()), session.run(None, feed), strict=True))


def sandwich(compute=lambda x: np.cumsum(x, 0), infer=None):
    """The default mixes the samples, so that a division of it would show."""
    text = """g (float[N,6] x) => (float[N,6] y) {
        a = MatMul(x, w)
        [mine] b = my.ops.Mix(a)
        y = MatMul(b, w) }"""
    return model_of(text, {"w": W}).with_operator("my.ops", "Mix", compute, infer)


def picker():
    """Two results whose length follows from the data, and one whose length does not."""

    def compute(x, limit):
        rows = np.flatnonzero(x[:, 0] > limit)
        return x[rows], np.array([f"row {row}" for row in rows], object), x.sum(1)

    def infer(x, limit):
        return (x.dtype, (None, x.shape[1])), (object, [None]), (x.dtype, x.shape[:1])

    text = """g (float[N,6] x) => (float[K,6] y, string[K] names, float[N] sums) {
        a = Neg(x)
        kept, names, sums = my.ops.Pick<limit = 0.25>(a)
        y = MatMul(kept, w) }"""
    return model_of(text, {"w": W}).with_operator("my.ops", "Pick", compute, infer)


def check_picker(devices):
    session = weft.InferenceSession(picker(), devices=devices, verify=True)
    for x in random(9, 6), random(9, 6, seed=1), np.ones((9, 6), "f"), random(0, 6):
        y, names, sums = session.run(None, {"x": x})
        rows = np.flatnonzero(-x[:, 0] > 0.25)
        assert_close({"y": y, "sums": sums}, {"y": -x[rows] @ W, "sums": -x.sum(1)})
        assert list(names) == [f"row {row}" for row in rows]


@DEVICES
def test_it_sees_the_whole_batch_and_the_rest_stays_divided(devices):
    x = random(7, 6)
    session = weft.InferenceSession(sandwich(), devices=devices, verify=True, trace=True)
    assert_close({"y": session.run(None, {"x": x})[0]}, {"y": np.cumsum(x @ W, 0) @ W})
    events = [e["args"] for e in session.trace()["traceEvents"] if "ops" in e.get("args", {})]
    assert [(e["kernel"], e["shape"]) for e in events if "Mix" in e["ops"]] == [("host", [7, 6])]
    assert sum("MatMul" in e["ops"] for e in events) == 2 * len(devices.split(","))


@pytest.mark.parametrize("options", [{"strategy": "pipeline"}, {"micro_batch": 2}], ids=str)
def test_other_strategies(options):
    x = random(7, 6)
    session = weft.InferenceSession(sandwich(), devices="cpu:0,cpu:1", verify=True, **options)
    assert_close({"y": session.run(None, {"x": x})[0]}, {"y": np.cumsum(x @ W, 0) @ W})


@DEVICES
def test_lengths_that_follow_from_the_data(devices):
    check_picker(devices)


@DEVICES
def test_after_a_run_time_size_and_in_a_branch(devices):
    text = """g (float[N] x, bool flag) => (float[K] y) {
        zero = Constant<value_float = 0.0>()
        keep = Greater(x, zero)
        kept = Compress(x, keep)
        y = If(flag) <
            then_branch = t () => (float[K] a) { a = my.ops.Flip(kept) },
            else_branch = e () => (float[K] b) { b = Identity(kept) }> }"""
    model, x = model_of(text).with_operator("my.ops", "Flip", np.flip), random(11)
    for flag in True, False:
        y = run(model, devices, x=x, flag=np.array(flag))["y"]
        np.testing.assert_array_equal(y, x[x > 0][:: -1 if flag else 1])


def test_attributes_and_absent_inputs():
    seen = {}

    def compute(x, absent, last, **attributes):
        seen.update(attributes, absent=absent)
        return x + last

    text = """g (float16[2] x) => (float16[2] y) {
        y = my.ops.All<i = 3, f = 0.5, s = "é", ints = [1, 2], floats = [1.5], words = ["a", ""],
                       t = int8[1,2] {4, 5}>(x, , x) }"""
    y = run(model_of(text).with_operator("my.ops", "All", compute), x=np.float16([1, 2]))["y"]
    assert y.dtype == np.float16 and list(y) == [2, 4]
    assert {name: np.asarray(value).tolist() for name, value in seen.items()} == dict(
        absent=None, i=3, f=0.5, s="é", ints=[1, 2], floats=[1.5], words=["a", ""], t=[[4, 5]]
    )


def test_a_source_is_called_once_on_several_devices():
    calls = []
    text = "g (float[N,2] x) => (float[N,2] y) { c = my.ops.Ones() \n y = Add(x, c) }"
    model = model_of(text).with_operator(
        "my.ops",
        "Ones",
        lambda: calls.append(1) or np.ones(2, "f"),
        lambda: weft.TensorType("float32", [2]),
    )
    np.testing.assert_array_equal(run(model, "cpu:0,cpu:1", x=random(4, 2))["y"], random(4, 2) + 1)
    assert calls == [1]


@DEVICES
@pytest.mark.parametrize(
    ("compute", "words"),
    [
        (lambda x: 1 // 0, r"ZeroDivisionError.*test_python_operators.py, line \d+"),
        (lambda x: x[1:], r"expected output 0 of shape \[4,6\], found \[3,6\]"),
        (lambda x: x[0], r"of shape \[4,6\]"),
        (lambda x: x[..., None], "expected float32 of rank 2 as output 0, found float32 of rank 3"),
        (np.float64, "found float64"),
        (lambda x: None, "has not asked for output 0"),
    ],
)
def test_a_failure_names_the_node(devices, compute, words):
    with pytest.raises(weft.Error, match=rf'node "mine" \(Mix\): .*{words}'):
        run(sandwich(compute), devices, x=random(4, 6))


def test_an_interrupt_passes_through():
    def compute(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(sandwich(compute), x=random(4, 6))


def test_only_the_derived_model_has_it_and_holds_it():
    def compute(x):
        return -x

    plain = model_of("g (float[2] x) => (float[2] y) { y = my.ops.Mine(x) }")
    session = weft.InferenceSession(plain.with_operator("my.ops", "Mine", compute))
    with pytest.raises(weft.UnsupportedError, match="unsupported operators: Mine"):
        weft.InferenceSession(plain)
    assert session.model.describe()["unsupported"] == []
    held = weakref.ref(compute)
    del compute
    gc.collect()
    assert list(session.run(None, {"x": [1, 2]})[0]) == [-1, -2]
    del session
    gc.collect()
    assert held() is None


def test_quantizing_keeps_it():
    x = random(16, 6)
    quantized = weft.quantize(sandwich(), [x])
    assert quantized.operator_count("QuantizeLinear") > 0
    assert_close(run(quantized, x=x), {"y": np.cumsum(x @ W, 0) @ W}, tolerance=0.05)


def test_only_weights_after_it_can_be_trained():
    text = """g (float[N,6] x) => (float[N,6] y) {
        a = MatMul(x, before)
        [mine] b = my.ops.Mix(a)
        y = MatMul(b, after) }"""
    model = model_of(text, {"before": W, "after": W.T}).with_operator("my.ops", "Mix", np.tanh)
    x, g = random(4, 6), random(4, 6, seed=2)
    with pytest.raises(weft.UnsupportedError, match=r'node "mine" \(Mix\): .*has no gradient'):
        weft.Trainer(model, "external").backward(x, gradients={"y": g})
    trainer = weft.Trainer(model, "external", freeze=["before"], devices="cpu:0,cpu:1")
    trainer.backward(x, gradients={"y": g})
    assert_close(trainer.gradients(), {"after": np.tanh(x @ W).T @ g})


def test_on_simulated_gpus_the_plan_shows_the_copies(simulator):
    script("""
        import os, re
        from test_python_operators import W, assert_close, check_picker, sandwich
        del os.environ["CUDA_VISIBLE_DEVICES"]  # conftest has hidden them
        x = random(7, 6)
        session = weft.InferenceSession(sandwich(), devices="cuda:0,cuda:1", verify=True)
        for x in random(7, 6), random(7, 6, seed=1), random(7, 6, seed=2):
            assert_close({"y": session.run(None, {"x": x})[0]}, {"y": np.cumsum(x @ W, 0) @ W})
        steps = r"copy: \\S+ -> host.*call on the host: host -> host.*copy 168 bytes: host -> arena"
        assert re.search(steps, session.inspect({"x": x}), re.S)
        check_picker("cuda:0,cuda:1")
    """)
