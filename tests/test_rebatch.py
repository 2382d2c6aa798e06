"""A model with a fixed batch gives, for each part of a larger one, what ONNX Runtime gives."""

import numpy as np
import pytest
from conftest import (
    assert_close,
    assert_same_bits,
    load_arrays,
    model_file,
    parse_model,
    run_model,
    run_reference,
    weft,
)
from PIL import Image

LAYOUTS = [("cpu",), ("cpu:0,cpu:1,cpu:2",), ("cpu:0,cpu:1", "--strategy", "pipeline")]


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def alone(model, inputs, axes, size=1):
    """ONNX Runtime's results for each part, by output. `axes` names the inputs with samples."""
    name, axis = next(iter(axes.items()))
    results = [
        run_reference(
            model,
            inputs | {n: inputs[n].take(range(i, i + size), a) for n, a in axes.items()},
        )
        for i in range(0, inputs[name].shape[axis], size)
    ]
    return {name: [result[name] for result in results] for name in results[0]}


def refusal(model, inputs, folder, *options, status=1, ranks=None):
    np.savez(folder / "in.npz", **inputs)
    arguments = "run", model_file(model, folder), "-i", folder / "in.npz"
    return weft(*arguments, *options, status=status, ranks=ranks).stderr


def classifier():
    text = """g (float[1,3,8,8] x, float[1] t) => (float[1,5] y, float[5] v, float m, float[1] k) {
        c = Conv(x, w)
        mean = ReduceMean<axes=[0,2,3]>(c)
        d = Sub(c, mean)
        f = Reshape(d, flat)
        g = MatMul(f, u)
        y = Add(g, t)
        v = Squeeze(y)
        m = ReduceMax<keepdims=0>(y)
        k = Neg(t)
    }"""
    weights = {"w": random(4, 3, 3, 3), "u": random(144, 5), "flat": np.array([1, 144])}
    return parse_model(text, weights)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("samples", [2, 7, 131])
def test_each_sample_is_computed_alone(samples, layout):
    model, inputs = classifier(), {"x": random(samples, 3, 8, 8), "t": random(1)}
    parts = alone(model, inputs, {"x": 0})
    expected = {
        "y": np.concatenate(parts["y"]),
        "v": np.stack(parts["v"]),
        "m": np.stack(parts["m"]),
        "k": parts["k"][0],
    }
    run = run_model(model, inputs, *layout, "--rebatch")
    assert_close(run.outputs, expected)
    assert_same_bits(run.outputs, run_model(model, inputs, "cpu", "--rebatch").outputs)


def test_one_sample_gives_outputs_of_the_same_form():
    run = run_model(classifier(), {"x": random(1, 3, 8, 8), "t": random(1)}, "cpu", "--rebatch")
    shapes = {name: array.shape for name, array in run.outputs.items()}
    assert shapes == {"y": (1, 5), "v": (1, 5), "m": (1,), "k": (1,)}


def test_the_samples_are_spread_over_the_devices():
    inputs = {"x": random(7, 3, 8, 8), "t": random(1)}
    run = run_model(classifier(), inputs, "cpu:0,cpu:1,cpu:2", "--rebatch")
    found = sorted(args["device"] for args in run.nodes("MatMul"))
    assert found == ["cpu:0"] * 3 + ["cpu:1"] * 2 + ["cpu:2"] * 2


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("samples", [5, 70])
def test_detections_are_joined_and_name_their_picture(samples, layout):
    text = """g (float[1,20,4] boxes, float[1,2,20] scores)
        => (float[K,6] found, int64[K] pictures, int64[K] classes) {
        kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        pictures = Gather<axis=1>(kept, zero)
        classes = Gather<axis=1>(kept, one)
        which = Gather<axis=1>(kept, outer)
        corners = GatherND(boxes, which)
        pair = Gather<axis=1>(kept, swapped)
        numbers = Cast<to=1>(pair)
        found = Concat<axis=1>(corners, numbers)
    }"""
    integers = {"most": 9, "zero": 0, "one": 1, "outer": [0, 2], "swapped": [1, 0]}
    constants = {name: np.array(value) for name, value in integers.items()}
    model = parse_model(text, constants | {"overlap": np.float32(0.5), "least": np.float32(1)})
    inputs = {"boxes": random(samples, 20, 4), "scores": random(samples, 2, 20, seed=1)}
    inputs["scores"][1] = 0
    parts = alone(model, inputs, {"boxes": 0, "scores": 0})
    counts = [len(rows) for rows in parts["found"]]
    assert counts[1] == 0
    assert len(set(counts)) > 2
    expected = {name: np.concatenate(rows) for name, rows in parts.items()}
    expected["found"][:, 5] = expected["pictures"] = np.repeat(np.arange(samples), counts)
    expected |= {f"{name}:rows": np.array(counts) for name in parts}
    assert_close(run_model(model, inputs, *layout, "--rebatch", "--row-counts").outputs, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_sample_takes_its_own_branch(layout):
    text = """g (float[1,6] x) => (float[K,6] y) {
        s = ReduceSum<keepdims=0>(x)
        c = Greater(s, zero)
        r = If(c) <
            then_branch = a () => (float[2,6] p) { n = Neg(x) p = Concat<axis=0>(x, n) },
            else_branch = b () => (float[1,6] q) { q = MatMul(x, w) }>
        y = MatMul(r, w)
    }"""
    model = parse_model(text, {"zero": np.float32(0), "w": random(6, 6)})
    inputs = {"x": random(9, 6)}
    parts = alone(model, inputs, {"x": 0})["y"]
    assert {len(part) for part in parts} == {1, 2}
    run = run_model(model, inputs, *layout, "--rebatch")
    assert_close(run.outputs, {"y": np.concatenate(parts)})


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("samples", [4, 8, 20])
def test_a_batch_of_four_takes_its_multiples(samples, layout):
    text = """g (float[4,4] x) => (float[4,4] y, float[4,4] t) {
        m = ReduceMean<axes=[0]>(x)
        d = Sub(x, m)
        y = MatMul(d, w)
        t = Transpose(y)
    }"""
    model, inputs = parse_model(text, {"w": random(4, 4)}), {"x": random(samples, 4)}
    parts = alone(model, inputs, {"x": 0}, 4)
    expected = {"y": np.concatenate(parts["y"]), "t": np.concatenate(parts["t"], 1)}
    assert_close(run_model(model, inputs, *layout, "--rebatch").outputs, expected)


def test_other_batches_are_refused(tmp_path):
    model = parse_model("g (float[4,3] x, float[4] b) => (float[4,3] y) { y = Neg(x) }")
    for rows, others, message in [(6, 6, "multiple"), (0, 0, "multiple"), (8, 12, "not match")]:
        inputs = {"x": random(rows, 3), "b": random(others)}
        assert message in refusal(model, inputs, tmp_path, "--rebatch")


def test_an_axis_in_doubt_has_to_be_named(tmp_path):
    text = "g (float[5,1,3] x) => (float[5,1,3] y) { y = CumSum(x, zero) }"
    model, inputs = parse_model(text, {"zero": np.array(0)}), {"x": random(5, 6, 3)}
    assert "--rebatch" in refusal(model, inputs, tmp_path)
    assert "--batch-axis x=1" in refusal(model, inputs, tmp_path, "--rebatch")
    assert "--batch-axis" in refusal(model, {"x": random(10, 1, 3)}, tmp_path, "--rebatch")
    assert "does not fit" in refusal(model, inputs, tmp_path, "--rebatch", "--batch-axis", "x=0")
    run = run_model(model, inputs, "cpu:0,cpu:1", "--rebatch", "--batch-axis", "x=1")
    assert_close(run.outputs, {"y": np.concatenate(alone(model, inputs, {"x": 1})["y"], 1)})


def test_an_open_input_beside_a_fixed_one_is_in_doubt(tmp_path):
    text = """g (float[1,3] x, float[M,3] r) => (float[1,3] y) {
        s = ReduceMax<axes=[0]>(r)
        y = Add(x, s)
    }"""
    model, inputs = parse_model(text), {"x": random(4, 3), "r": random(4, 3, seed=1)}
    assert "--batch-axis r=0" in refusal(model, inputs, tmp_path, "--rebatch")
    for axes in ({"x": 0}, {"x": 0, "r": 0}):
        named = ",".join(f"{name}={axis}" for name, axis in axes.items())
        run = run_model(model, inputs, "cpu", "--rebatch", "--batch-axis", named)
        assert_close(run.outputs, {"y": np.concatenate(alone(model, inputs, axes)["y"])})


def test_an_open_batch_is_left_alone(tmp_path):
    text = "g (float[N,3] x) => (float[N,3] y) { y = Softmax<axis=0>(x) }"
    model, inputs = parse_model(text), {"x": random(5, 3)}
    assert_close(run_model(model, inputs, "cpu", "--rebatch").outputs, run_reference(model, inputs))
    message = refusal(model, inputs, tmp_path, "--rebatch", "--row-counts", status=2)
    assert "only where rebatch applies" in message


@pytest.mark.parametrize(("layout", "ranks"), [*((each, None) for each in LAYOUTS), (["cpu"], 2)])
def test_a_bad_index_names_the_first_such_sample(layout, ranks, tmp_path):
    text = "g (int64[1,2] i) => (float[1,2] y) { [pick] y = Gather(table, i) }"
    indices = np.zeros((100, 2), np.int64)
    indices[[77, 90], 1] = 12, 13
    model = parse_model(text, {"table": random(10)})
    message = refusal(
        model, {"i": indices}, tmp_path, "--rebatch", "--devices", *layout, ranks=ranks
    )
    assert 'sample 77: node "pick"' in message
    assert "12" in message


def test_the_samples_are_spread_over_ranks():
    model, inputs = classifier(), {"x": random(70, 3, 8, 8), "t": random(1)}
    run = run_model(model, inputs, "cpu", "--rebatch", ranks=2)
    assert {args["device"] for args in run.nodes("MatMul")} == {"rank0/cpu", "rank1/cpu"}
    assert_same_bits(run.outputs, run_model(model, inputs, "cpu", "--rebatch").outputs)


def test_pictures_form_a_batch_and_the_axes_are_told(tmp_path):
    text = "g (float[1,3,4,4] x) => (float[1,3] y) { y = ReduceMax<axes=[2,3], keepdims=0>(x) }"
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    for index, colour in enumerate(colours):
        Image.new("RGB", (4, 4), colour).save(tmp_path / f"{index}.png")
    model, written = model_file(parse_model(text), tmp_path), tmp_path / "out.npz"
    done = weft("run", model, "-i", tmp_path, "-o", written, "--rebatch")
    assert 'input "x" has 3 samples on axis 0' in done.stderr
    assert 'output "y" is joined along axis 0' in done.stderr
    assert_close(load_arrays(written), {"y": np.eye(3, dtype=np.float32)})
