"""Operators on a length that only the run reveals, such as a predicted duration of speech."""

import numpy as np
import pytest
from conftest import assert_close, model_file, parse_model, run_model, run_reference, weft
from one_node import normal
from onnx.reference import ReferenceEvaluator


def after_selection(nodes, outputs, weights=None, axis=0, opset=18):
    """`r` has the entries of x that are kept. The mask is too long to shape a plan."""
    ports = ", ".join(
        f"float{[1] * rank} {name}".replace("1", "?") for name, rank in outputs.items()
    )
    text = f"g (float[?,?,?] x, bool[70] keep) => ({ports}) {{ r = Compress<axis={axis}>(x, keep) "
    return parse_model(f"{text} {nodes} }}", weights, opset)


def keeping(count, *shape):
    return {"x": normal(*shape), "keep": np.arange(70) % 2 * (np.arange(70) < 2 * count) > 0}


@pytest.mark.parametrize("devices", ["cpu", "cpu:0,cpu:1"])
@pytest.mark.parametrize("op, gates", [("LSTM", 4), ("GRU", 3)])
def test_recurrent_layers(op, gates, devices):
    weights = {
        "w": normal(2, 5 * gates, 4),
        "u": normal(2, 5 * gates, 5) / 2,
        "b": normal(2, 10 * gates),
        "lengths": np.int32([9, 4, 1]),
    }
    nodes = f'y, h = {op}<hidden_size=5, direction="bidirectional">(r, w, u, b, lengths)'
    model, inputs = after_selection(nodes, {"y": 4, "h": 3}, weights), keeping(9, 70, 3, 4)
    assert_close(run_model(model, inputs, devices).outputs, run_reference(model, inputs))


def test_without_steps_the_state_stays():
    weights = {"w": normal(1, 5, 4), "u": normal(1, 5, 5), "first": normal(1, 3, 5)}
    model = after_selection(
        "y, h = RNN<hidden_size=5>(r, w, u, , , first)", {"y": 4, "h": 3}, weights
    )
    expected = {"y": np.zeros((0, 1, 3, 5), np.float32), "h": weights["first"]}
    assert_close(run_model(model, keeping(0, 70, 3, 4)).outputs, expected)


def test_a_sequence_too_long_to_unroll():
    text = "g (float[?,1,2] x) => (float[?,?,?,?] y) { y = LSTM<hidden_size=3>(x, w, u) }"
    model = parse_model(text, {"w": normal(1, 12, 2), "u": normal(1, 12, 3) / 3})
    inputs = {"x": normal(8200, 1, 2)}
    assert_close(run_model(model, inputs).outputs, run_reference(model, inputs))


def test_linear_attention():
    nodes = 'y, s = LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear">(r, r, r)'
    model, inputs = after_selection(nodes, {"y": 3, "s": 4}, axis=1, opset=27), keeping(6, 2, 70, 8)
    y, s = ReferenceEvaluator(model).run(None, inputs)
    assert_close(run_model(model, inputs).outputs, {"y": y, "s": s})


@pytest.mark.parametrize("scale", [1 / 3, 1.5])
def test_resize_by_a_fraction(scale):
    nodes = 'y = Resize<mode="linear">(r, , scales)'
    model = after_selection(nodes, {"y": 3}, {"scales": np.float32([1, 1, scale])}, axis=2)
    inputs = keeping(21, 2, 3, 70)
    assert_close(run_model(model, inputs).outputs, run_reference(model, inputs))


def test_squeeze_without_axes(tmp_path):
    model, inputs = after_selection("y = Squeeze(r)", {"y": 2}), keeping(3, 70, 1, 4)
    assert_close(run_model(model, inputs).outputs, run_reference(model, inputs))
    np.savez(tmp_path / "in.npz", **keeping(1, 70, 1, 4))
    done = weft("run", model_file(model, tmp_path), "-i", tmp_path / "in.npz", status=1)
    assert "give Squeeze its axes" in done.stderr
