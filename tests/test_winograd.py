"""3x3 convolutions by Winograd's method, and the option that declines it."""

import numpy as np
import pytest
from conftest import assert_close, assert_same_bits, parse_model, run_model, run_reference

RANDOM = np.random.default_rng(0)
MODEL = parse_model(
    """g (float[n,24,h,w] x) => (float[n,?,h,w] y) {
        a = Conv<pads=[1,1,1,1]>(x, first)
        b = Relu(a)
        c = ConvTranspose<pads=[1,1,1,1]>(b, second)
        y = Concat<axis=1>(b, c) }""",
    {
        "first": RANDOM.normal(size=(80, 24, 3, 3)).astype(np.float32),
        "second": RANDOM.normal(size=(80, 20, 3, 3)).astype(np.float32),
    },
)


def winograd_nodes(run):
    return [node for node in run.nodes() if "winograd" in node["kernel"]]


@pytest.mark.parametrize("shape", [(9, 24, 14, 15), (3, 24, 45, 47)])
def test_it_agrees_with_onnx_runtime_and_gives_equal_bits_on_any_devices(shape):
    inputs = {"x": RANDOM.normal(size=shape).astype(np.float32)}
    one = run_model(MODEL, inputs)
    assert len(winograd_nodes(one)) == 2
    assert_close(one.outputs, run_reference(MODEL, inputs), 1e-5)
    assert_same_bits(run_model(MODEL, inputs, "cpu:0,cpu:1,cpu:2").outputs, one.outputs)


def test_without_it_equal_windows_give_equal_bits():
    flat = np.broadcast_to(RANDOM.normal(size=(2, 24, 1, 1)), (2, 24, 16, 16)).astype(np.float32)
    run = run_model(MODEL, {"x": flat}, "cpu:0,cpu:1", "--no-winograd")
    assert not winograd_nodes(run)
    inside = run.outputs["y"][:, :, 2:-2, 2:-2]
    assert (inside == inside[:, :, :1, :1]).all()


def test_on_bytes_it_is_exact():
    model = parse_model(
        """g (uint8[n,24,h,w] x) => (int32[n,?,h,w] y) {
            zero = Constant<value=uint8{99}>()
            y = ConvInteger<pads=[1,1,1,1]>(x, weight, zero) }""",
        {"weight": RANDOM.integers(-128, 128, (40, 24, 3, 3), np.int8)},
    )
    inputs = {"x": RANDOM.integers(0, 256, (3, 24, 9, 14), np.uint8)}
    fast = run_model(model, inputs, "cpu", "--isa", "generic")
    plain = run_model(model, inputs, "cpu", "--isa", "generic", "--no-winograd")
    assert (len(winograd_nodes(fast)), len(winograd_nodes(plain))) == (1, 0)
    assert_same_bits(fast.outputs, run_reference(model, inputs))
    assert_same_bits(plain.outputs, fast.outputs)
