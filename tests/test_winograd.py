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
