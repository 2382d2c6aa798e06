"""weft run --tensor."""

import numpy as np
import onnx
import pytest
from conftest import (
    ROOT,
    assert_close,
    assert_same_bits,
    device_list,
    parse_model,
    run_model,
    run_reference,
)
from probed import (
    BRANCHING,
    ESCAPED,
    HOSTILE,
    NETWORK,
    PICTURES,
    command,
    copy,
    every_tensor,
    named,
    normal,
    rename,
    weights,
)

EXPECTED = every_tensor(NETWORK, PICTURES)


@pytest.mark.parametrize("name", ["conv", "gate", "second", "tokens", "scaled", "attention"])
def test_a_tensor_that_passes_would_remove_comes_as_the_model_has_it(name):
    found = run_model(NETWORK, PICTURES, "cpu", "--tensor", name).outputs
    assert list(found) == ["y", name]
    assert_close(found, {key: EXPECTED[key] for key in found})


def test_all_tensors_have_the_same_bits_however_the_work_is_divided():
    alone = run_model(NETWORK, PICTURES, "cpu", "--tensor", "*").outputs
    assert_close(alone, EXPECTED)
    for count, *options in (2,), (3,), (3, "--strategy", "pipeline"), (1, "--micro-batch", "2"):
        run = run_model(NETWORK, PICTURES, device_list(count), "--tensor", "*", *options)
        assert_same_bits(run.outputs, alone)
    assert_same_bits(run_model(NETWORK, PICTURES, "cpu", "--tensor", "*", ranks=2).outputs, alone)


def test_the_rows_of_a_detector_come_in_their_order():
    model = onnx.load(ROOT / "examples" / "detector" / "detector.onnx")
    images = np.zeros((3, 3, 128, 128), np.float32)
    images[0, :, 20:50, 20:50] = images[2, :, 20:50, 70:100] = 0.8
    found = run_model(model, {"images": images}, device_list(2), "--tensor", "*").outputs
    assert_close(found, every_tensor(model, {"images": images}))


def test_types_are_the_model_s():
    model = parse_model(
        """g (float[N,4] x) => (float[N,4] y) {
            q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)
            w = DequantizeLinear(bytes, scale)  p = MatMul(d, w)
            h = Cast<to = 10>(p)  n = Neg(h)  y = Cast<to = 1>(n)
            shape = Shape(y)  positive = Greater(y, scale)  top = ArgMax<axis = 1>(y)
        }""",
        {"scale": np.float32(0.25), "zero": np.uint8(128), "bytes": np.eye(4, dtype=np.int8)},
    )
    inputs = {"x": normal(3, 4)}
    options = "--tensor", "*", "--tensor", "x", "--tensor", "bytes"
    found = run_model(model, inputs, device_list(2), *options).outputs
    given = inputs | {"bytes": np.eye(4, dtype=np.int8)}
    assert_close(found, every_tensor(model, inputs) | given)


def test_only_tensors_leaves_out_what_they_do_not_need():
    options = "--only-tensors", "--tensor", "s[ie]*", "--tensor", "silu"
    run = run_model(NETWORK, PICTURES, "cpu", *options)
    assert list(run.outputs) == ["silu", "second"]
    assert not run.nodes("MatMul")


def test_a_rebatched_model_joins_its_inner_tensors():
    model = parse_model("g (float[1,4] x) => (float[1,4] y) { a = Sin(x)  y = Cos(a) }")
    x = normal(3, 4)
    found = run_model(model, {"x": x}, device_list(2), "--rebatch", "--tensor", "a").outputs
    expected = [every_tensor(model, {"x": row[None]})["a"] for row in x]
    assert_close({"a": found["a"]}, {"a": np.concatenate(expected)})


def test_a_tensor_in_a_branch_is_there_if_the_branch_is_taken(tmp_path):
    x = np.abs(normal(4, 3))
    found = run_model(BRANCHING, {"x": x}, device_list(2), "--tensor", "both").outputs
    assert_close(found, run_reference(BRANCHING, {"x": x}) | {"both": np.exp(x)})
    found = run_model(BRANCHING, {"x": -x}, "cpu", "--tensor", "both", "--tensor", "r").outputs
    assert_close({"both": found["both"], "r": found["r"]}, {"both": x, "r": np.cos(x)})
    said = command("run", BRANCHING, {"x": x}, tmp_path, "--tensor", "root", status=1).stderr
    assert '"root" exists only in the branch that is not taken' in said


def test_sequences_are_passed_over_or_refused(tmp_path):
    model = parse_model(
        """g (float[2,3] x) => (float[2,3] y) {
            list = SplitToSequence(x)  a = ConcatFromSequence<axis = 0>(list)  y = Neg(a)
        }"""
    )
    inputs = {"x": normal(2, 3)}
    assert list(run_model(model, inputs, "cpu", "--tensor", "*").outputs) == ["y", "a"]
    assert (
        "a sequence" in command("run", model, inputs, tmp_path, "--tensor", "list", status=1).stderr
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("atention", 'there is no tensor "atention"; did you mean "attention"?'),
        ("Scale", 'did you mean "scale" or "scaled"?'),
        ("_shape", 'did you mean "row_shape", "flat_shape" or "last_shape"?'),
        ("conv node", '"conv node" is a node, not a tensor; its result is "conv"'),
        ("nothing/like/it/*", "the pattern * gives them all"),
    ],
)
def test_a_wrong_name_gets_near_ones(tmp_path, name, message):
    model = named(copy(NETWORK), " node")
    assert message in command("run", model, PICTURES, tmp_path, "--tensor", name, status=1).stderr


def test_only_tensors_needs_one(tmp_path):
    assert (
        "needs --tensor" in command("run", NETWORK, {}, tmp_path, "--only-tensors", status=2).stderr
    )


def test_names_stay_text(tmp_path):
    model = parse_model(
        "g (float[2] x) => (float[2] y) { a = Mul(x, w)  y = Cos(a) }", weights(w=(2,))
    )
    model, inputs = rename(model, "a", HOSTILE), {"x": normal(2)}
    assert HOSTILE in run_model(model, inputs, "cpu", "--tensor", HOSTILE).outputs
    printed = command("run", model, inputs, tmp_path, "--tensor", HOSTILE).stdout
    said = command("run", model, inputs, tmp_path, "--tensor", HOSTILE[:-1], status=1).stderr
    for text in printed, said:
        assert ESCAPED in text and "\x1b" not in text


def test_on_simulated_gpus(simulator):
    found = run_model(NETWORK, PICTURES, "cuda:0,cuda:1", "--tensor", "*").outputs
    assert_close(found, EXPECTED)
