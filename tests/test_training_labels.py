"""Where the cross-entropy finds its classes, and which labels count."""

import numpy as np
import pytest
from conftest import device_list, model_file, parse_model, weft
from quantized import normal
from test_training import PLAIN, train

CLASSES = 5
STEP = "--loss", "cross-entropy:labels", *PLAIN, 1, "--steps", 1
WEIGHTS = {"w": normal(3, CLASSES), "b": normal(CLASSES)}


def tagger(ending):
    text = f"g (float[N,T,3] x) => (float[N,A,B] y) {{ p = MatMul(x, w) s = Add(b, p) {ending} }}"
    return parse_model(text, WEIGHTS)


def by_hand(x, labels):
    """The loss, and its gradient by the bias."""
    scores = (x.astype(np.float64) @ WEIGHTS["w"] + WEIGHTS["b"])[labels >= 0]
    chances = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    wanted = np.eye(CLASSES)[labels[labels >= 0]]
    return -np.log(chances[wanted == 1]).mean(), (chances - wanted).mean(0)


@pytest.mark.parametrize(
    "ending, length",
    [
        ("y = Identity(s)", 2),
        ("y = Identity(s)", CLASSES),
        ("y = Sum(s)", 7),
        ("y = Transpose<perm=[0,2,1]>(s)", CLASSES),
        ("n = Softmax(s) y = Identity(n)", CLASSES),
        ("y = LogSoftmax(s)", CLASSES),
    ],
)
def test_the_classes_are_found_and_negative_labels_do_not_count(ending, length):
    x = normal(4, length, 3)
    labels = np.random.default_rng(0).integers(0, CLASSES, (4, length))
    labels[0], labels[2, 1] = -100, -1
    loss, gradient = by_hand(x, labels)
    trained = train(
        tagger(ending), [{"x": x, "labels": labels}], *STEP, "--devices", device_list(3)
    )
    assert trained.losses == [pytest.approx(loss, rel=1e-5)]
    np.testing.assert_allclose(WEIGHTS["b"] - trained.weights["b"], gradient, atol=1e-6)


def test_a_batch_of_padding_changes_nothing():
    batch = {"x": normal(2, 4, 3), "labels": np.full((2, 4, 1), -100)}
    trained = train(tagger("y = Identity(s)"), [batch], *STEP)
    assert trained.losses == [0]
    np.testing.assert_array_equal(trained.weights["w"], WEIGHTS["w"])


@pytest.mark.parametrize("shape", [(2, 3), (2, 4, CLASSES)], ids=["too few", "one-hot"])
def test_labels_of_another_shape_are_refused(shape, tmp_path):
    (tmp_path / "data").mkdir()
    np.savez(tmp_path / "data/0.npz", x=normal(2, 4, 3), labels=np.zeros(shape, np.int64))
    files = model_file(tagger("y = Identity(s)"), tmp_path), "--data", tmp_path / "data"
    message = weft("train", *files, *STEP, "-o", tmp_path / "out.onnx", status=1).stderr
    assert "expected a class index for each row of the scores [2,4,5] along axis 2" in message
