"""The numbers of training, against PyTorch's (training/make.py, cases/make.py)."""

import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import (
    ROOT,
    device_list,
    load_arrays,
    model_file,
    parse_model,
    relative_error,
    run_reference,
    weft,
)
from quantized import normal, quantize_to_bytes

REFERENCES = ROOT / "tests" / "training"
TARGETS = ROOT / "tests" / "cases" / "targets"
OPTIMIZERS = json.loads((REFERENCES / "optimizers.json").read_text())
PLAIN = "--optimizer", "sgd", "--lr"


def initializers(model):
    return {item.name: onnx.numpy_helper.to_array(item) for item in model.graph.initializer}


@dataclass(frozen=True)
class Trained:
    model: onnx.ModelProto
    losses: list[float]
    trace: list[dict]
    messages: str

    @property
    def weights(self):
        return initializers(self.model)


def train(model, batches, *options, **settings):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data, output, log, trace = (
            folder / n for n in ("data", "out.onnx", "log.jsonl", "trace.json")
        )
        data.mkdir()
        for index, batch in enumerate(batches):
            np.savez(data / f"{index}.npz", **batch)
        files = "--data", data, "-o", output, "--log", log, "--trace", trace
        done = weft("train", model_file(model, folder), *files, "--verify", *options, **settings)
        losses = [json.loads(line)["loss"] for line in log.read_text().splitlines()]
        events = json.loads(trace.read_text())["traceEvents"]
        steps = [e["args"] | {"track": e["tid"]} for e in events if e["ph"] == "X"]
        return Trained(onnx.load(output), losses, steps, done.stderr)


def train_on_targets(*options, **settings):
    batch, model = load_arrays(TARGETS / "inputs.npz"), TARGETS / "model.onnx"
    trained = train(
        model, [batch], "--loss", "output:loss", *PLAIN, 0.01, "--steps", 5, *options, **settings
    )
    before, expected = initializers(onnx.load(model)), load_arrays(TARGETS / "trained.npz")
    assert trained.weights.keys() == before.keys()
    for name, found in trained.weights.items():
        change = expected.get(name, before[name]) - before[name]
        assert relative_error(found - before[name], change) < 1e-3, name
    return trained


def assert_divided(trained, devices):
    gradients = [args for args in trained.trace if "weight_gradient" in args["kernel"]]
    assert len({args["device"] for args in gradients}) == devices
    assert len(gradients) == 3 * devices


@pytest.mark.parametrize("devices", [1, 3])
def test_ragged_targets_move_the_weights_as_in_pytorch(devices):
    assert_divided(train_on_targets("--devices", device_list(devices)), devices)


def test_so_they_do_on_ranks():
    assert_divided(train_on_targets(ranks=3), 3)


@pytest.mark.parametrize(
    "options",
    [
        ("--devices", device_list(9)),
        ("--micro-batch", 2),
        ("--devices", device_list(2), "--strategy", "pipeline"),
    ],
    ids=["idle devices", "pieces", "stages"],
)
def test_so_they_do_in_any_layout(options):
    train_on_targets(*options)


@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize("name", ["resnet", "transformer"])
def test_gradients_and_losses_follow_pytorch(name, devices):
    model, batch = REFERENCES / f"{name}.onnx", load_arrays(REFERENCES / f"{name}-batch.npz")
    expected = load_arrays(REFERENCES / f"{name}-expected.npz")
    options = "--loss", "cross-entropy:scores", "--devices", device_list(devices)
    losses = train(model, [batch], *options, "--lr", 0.003, "--steps", 20).losses
    np.testing.assert_allclose(losses, expected.pop("losses"), rtol=2e-3)

    before, after = (
        initializers(onnx.load(model)),
        train(model, [batch], *options, *PLAIN, 64, "--steps", 1).weights,
    )
    for key, wanted in expected.items():
        found = after[key] if "running" in key else (before[key] - after[key]) / 64
        assert relative_error(found, wanted) < 1e-4, key


def linear_loss(weight):
    text = "g (float[N,4] x) => (float[N,1] loss) { loss = MatMul(x, w) }"
    return parse_model(text, {"w": np.float32(weight).reshape(4, 1)})


@pytest.mark.parametrize("options", OPTIMIZERS["results"])
def test_optimizers_follow_pytorch_on_given_gradients(options):
    batches = [
        {"x": np.float32([row] * (1 + i % 2))} for i, row in enumerate(OPTIMIZERS["gradients"])
    ]
    settings = "--loss", "output:loss", "--lr", 0.1, "--devices", device_list(2), "--no-shuffle"
    trained = train(
        linear_loss(OPTIMIZERS["weight"]), batches, *settings, "--optimizer", *options.split()
    )
    np.testing.assert_allclose(
        trained.weights["w"].ravel(), OPTIMIZERS["results"][options], atol=1e-6
    )


def test_only_what_was_learned_is_trained_unless_patterns_say_otherwise():
    model = parse_model(
        """g (float[N,3,4,4] x) => (float loss) {
            centred = Add(x, shift)
            a = Conv(centred, stem)
            b = BatchNormalization(a, gain, offset, mean, variance)
            scaled = Mul(b, layer_scale)
            large = Resize(scaled, , twice)
            c = Conv(large, head, bias)
            boxes = Mul(c, anchors)
            squares = Mul(boxes, boxes)
            loss = ReduceMean<keepdims=0>(squares) }""",
        {
            name: normal(3, 1, 1, seed=i)
            for i, name in enumerate(["shift", "layer_scale", "anchors"])
        }
        | {name: normal(3, 3, 1, 1, seed=i) for i, name in enumerate(["stem", "head"])}
        | {
            name: normal(3, seed=i) ** 2
            for i, name in enumerate(["gain", "offset", "mean", "variance", "bias"])
        }
        | {"twice": np.float32([1, 1, 2, 2])},
    )

    def changed(*options):
        batch = {"x": normal(3, 3, 4, 4)}
        after = train(
            model, [batch], "--loss", "output:loss", "--lr", 0.01, "--steps", 1, *options
        ).weights
        return {
            name
            for name, old in initializers(model).items()
            if not np.array_equal(old, after[name])
        }

    usual = {"stem", "gain", "offset", "layer_scale", "head", "bias"}
    assert changed() == usual
    assert changed("--train", "anch*", "--freeze", "stem") == usual - {"stem"} | {"anchors"}
    assert changed("--batch-norm", "batch") == usual | {"mean", "variance"}


def test_dropout_does_not_depend_on_the_devices():
    model = parse_model(
        """g (float[N,40] x) => (float[N,1] loss) {
            kept = Dropout(x, ratio, on)
            loss = MatMul(kept, w) }""",
        {"w": np.zeros((40, 1), np.float32), "ratio": np.float32(0.25), "on": np.array(True)},
    )

    def times_kept(*options):
        batch = {"x": np.full((16, 40), -12, np.float32)}
        return (
            train(model, [batch], "--loss", "output:loss", *PLAIN, 1, *options).weights["w"].round()
        )

    once = times_kept("--steps", 1)
    assert once.mean() == pytest.approx(12, abs=1) and once.std() > 0.5
    assert np.array_equal(times_kept("--steps", 1, "--devices", device_list(3)), once)
    assert not np.array_equal(times_kept("--steps", 2), 2 * once)
    assert not np.array_equal(times_kept("--steps", 1, "--seed", 1), once)


@pytest.mark.parametrize(
    "form", [("--float-weights",), ()], ids=["float weights", "integer weights"]
)
def test_distillation_wins_back_accuracy_and_keeps_the_bits(form, tmp_path):
    teacher, batch = tmp_path / "teacher.onnx", {"images": normal(9, 3, 16, 16)}
    shutil.copyfile(ROOT / "tests" / "exports" / "classifier-dynamo.onnx", teacher)
    student = onnx.load_from_string(quantize_to_bytes(teacher, batch, "--weight-bits", 3, *form))
    options = "--loss", "distill", "--lr", 0.002, *(() if form else ("--teacher", teacher))
    trained = train(student, [batch], *options, "--steps", 60, "--devices", device_list(2))
    assert train(student, [batch], *options, "--steps", 2).losses == pytest.approx(
        trained.losses[:2], rel=1e-4
    )

    onnx.checker.check_model(trained.model, full_check=True)
    exact, before, after = (
        run_reference(m, batch)["linear"] for m in (teacher, student, trained.model)
    )
    assert relative_error(after, exact) < relative_error(before, exact) / 2
    for name, scale in trained.weights.items():
        if name.endswith("_scale") and scale.ndim == 1:
            stem = name.removesuffix("_scale")
            levels = (
                trained.weights[stem].T / scale if form else trained.weights[f"{stem}_quantized"]
            )
            assert np.abs(levels).max() == pytest.approx(3)
