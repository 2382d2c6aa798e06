"""A model with a fixed batch trains on any multiple of it, as its open form would."""

import json

import numpy as np
import pytest
from conftest import device_list, model_file, parse_model, relative_error, weft
from quantized import normal
from test_training import PLAIN, initializers, train

WEIGHTS = {"w": normal(6, 3, 3, 3) / np.float32(4), "v": normal(6, 5), "b": normal(5)}
BATCH = {"x": normal(6, 3, 8, 8), "labels": np.int64([0, 4, 2, 2, 1, 3])}
STEPS = "--loss", "cross-entropy:labels", *PLAIN, 0.1, "--steps", 3, "--no-shuffle"


def classifier(batch):
    """As in an export, a fixed batch is also written into the Reshape."""
    text = f"""g (float[{batch},3,8,8] x) => (float[{batch},5] y) {{
        c = Conv(x, w) r = Relu(c) p = GlobalAveragePool(r) f = Reshape(p, shape)
        y = Gemm(f, v, b) }}"""
    return parse_model(text, WEIGHTS | {"shape": np.int64([-1 if batch == "N" else batch, 6])})


@pytest.mark.parametrize(
    "fixed, layout, ranks",
    [
        (1, (), None),
        (1, ("--devices", device_list(4)), None),
        (1, ("--devices", device_list(8)), None),
        (1, ("--devices", device_list(2), "--strategy", "pipeline"), None),
        (1, (), 2),
        (1, ("--batch-axis", "x=0"), None),
        (2, ("--devices", device_list(2)), None),
        (3, ("--devices", device_list(4)), None),
        (6, ("--devices", device_list(2)), None),
    ],
)
def test_it_takes_the_steps_of_the_open_model(fixed, layout, ranks):
    expected = train(classifier("N"), [BATCH], *STEPS)
    found = train(classifier(fixed), [BATCH], *STEPS, "--rebatch", *layout, ranks=ranks)
    np.testing.assert_allclose(found.losses, expected.losses, rtol=1e-5)
    for name, before in WEIGHTS.items():
        assert relative_error(found.weights[name] - before, expected.weights[name] - before) < 1e-4
    gradients = [args for args in found.trace if "weight_gradient" in args["kernel"]]
    assert len(gradients) == max(6 // fixed, 2)


def test_a_folder_of_samples_is_batched_validated_and_distilled(tmp_path):
    np.savez(tmp_path / "data.npz", x=normal(20, 3, 8, 8))

    def distil(batch, *options):
        folder = tmp_path / str(batch)
        folder.mkdir()
        data = "--data", tmp_path / "data.npz", "--validation", tmp_path / "data.npz"
        files = model_file(classifier(batch), folder), *data, "-o", folder / "out.onnx"
        log = weft("train", *files, "--loss", "distill", "--log", "-", *options).stdout
        return [json.loads(line) for line in log.splitlines()]

    expected, found = distil("N"), distil(1, "--rebatch", "--devices", device_list(2))
    assert len(found) == len(expected) == 3
    assert found[0]["loss"] == pytest.approx(expected[0]["loss"], rel=1e-4)
    assert found[2]["validation"] == pytest.approx(expected[2]["validation"], rel=1e-2)


def test_each_part_has_its_own_dropout_on_any_devices():
    model = parse_model(
        """g (float[1,40] x) => (float[1,1] loss) {
            kept = Dropout(x, ratio, on) loss = MatMul(kept, w) }""",
        {"w": np.zeros((40, 1), np.float32), "ratio": np.float32(0.5), "on": np.array(True)},
    )
    batch = {"x": np.full((16, 40), -8, np.float32)}
    options = "--loss", "output:loss", *PLAIN, 1, "--steps", 1, "--rebatch"
    times_kept = train(model, [batch], *options).weights["w"]
    assert times_kept.mean() == pytest.approx(8, abs=1) and 1 < times_kept.std() < 3
    spread = train(model, [batch], *options, "--devices", device_list(3))
    np.testing.assert_array_equal(spread.weights["w"], times_kept)


def test_the_statistics_move_by_the_mean_of_the_parts():
    ones, zeros = np.ones(3, np.float32), np.zeros(3, np.float32)
    model = parse_model(
        """g (float[1,3,8,8] x) => (float[1,3,8,8] loss) {
            loss = BatchNormalization(x, g, b, m, v) }""",
        {"g": ones, "b": zeros, "m": zeros, "v": ones},
    )
    options = "--loss", "output:loss", "--steps", 1, "--rebatch", "--batch-norm", "batch"
    trained = train(model, [{"x": BATCH["x"]}], *options, "--devices", device_list(2))
    mean = initializers(trained.model)["m"]
    np.testing.assert_allclose(mean, 0.1 * BATCH["x"].mean((0, 2, 3)), atol=1e-6)


@pytest.mark.parametrize(
    "samples, message",
    [(65, "at most 64 times the model's own, found 65"), (6, 'the input "x" is not finite')],
)
def test_failures_name_their_cause(samples, message, tmp_path):
    x = normal(samples, 3, 8, 8)
    x[-1, 0, 4, 4] = np.inf
    np.savez(tmp_path / "data.npz", x=x, labels=np.zeros(samples, np.int64))
    files = model_file(classifier(1), tmp_path), "--data", tmp_path / "data.npz"
    options = *STEPS, "--rebatch", "--batch", samples, "-o", tmp_path / "out.onnx"
    assert message in weft("train", *files, *options, status=1).stderr
