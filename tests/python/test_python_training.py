"""Training from Python, against gradients that NumPy computes by hand."""

import numpy as np
import onnx
import pytest
from built import classifier, random, weft
from conftest import assert_close, assert_same_bits, run_reference

LOSS = "cross-entropy:labels"
BATCHES = [(random(4, 6, seed=seed), np.arange(seed, seed + 4) % 3) for seed in range(3)]


def initializers(model):
    return {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}


def exported(model, folder):
    model.save(folder / "trained.onnx")
    return initializers(onnx.load(folder / "trained.onnx"))


def by_hand(w, x, labels):
    """The loss, its gradient by the scores, and those by the weights."""
    active = np.maximum(x @ w["w1"] + w["b1"], 0)
    odds = np.exp(active @ w["w2"])
    chances = odds / odds.sum(1, keepdims=True)
    by_scores = (chances - np.eye(3, dtype="f")[labels]) / np.float32(len(x))
    by_hidden = (by_scores @ w["w2"].T) * (active > 0)
    gradients = {"w1": x.T @ by_hidden, "b1": by_hidden.sum(0), "w2": active.T @ by_scores}
    return -np.log(chances[range(len(x)), labels]).mean(), by_scores, gradients


def descend(groups, rates=None):
    """Plain SGD, with an update for each group of batches."""
    w = initializers(classifier())
    for group, rate in zip(groups, rates or [0.1] * len(groups), strict=True):
        found = [by_hand(w, *batch)[2] for batch in group]
        w = {name: w[name] - rate * sum(g[name] for g in found) / len(group) for name in w}
    return w


def sgd(loss=LOSS, **options):
    return weft.Trainer(classifier(), loss, optimizer="sgd", lr=0.1, **options)


def test_a_program_owns_the_loop(tmp_path):
    trainer, (x, labels) = sgd(devices=["cpu:0", "cpu:1"]), BATCHES[0]
    loss, _, gradients = by_hand(initializers(classifier()), x, labels)
    assert [port.name for port in trainer.get_inputs()] == ["x", "labels"]
    assert_close(trainer.forward(BATCHES[0]), run_reference(classifier(), {"x": x}))
    assert trainer.evaluate({"labels": labels, "x": x}) == pytest.approx(loss, 1e-5)
    assert trainer.backward((x, labels.tolist())) == pytest.approx(loss, 1e-5)
    assert_close(trainer.gradients(), gradients)
    trainer.update()
    trainer.step(BATCHES[1])
    assert trainer.statistic("steps") == 2
    assert_close(trainer.weights(), descend([BATCHES[:1], BATCHES[1:2]]))
    assert_same_bits(exported(trainer.export(), tmp_path), trainer.weights())


def test_the_program_may_compute_the_loss_or_change_the_gradients():
    trainer, (x, labels) = sgd("external"), BATCHES[0]
    by_scores = by_hand(trainer.weights(), x, labels)[1]
    assert trainer.forward(x)["scores"].shape == by_scores.shape
    trainer.backward((x, labels), {"scores": by_scores})
    trainer.set({"b1:gradient": np.zeros(8, "f")})
    trainer.update()
    unmoved = {"b1": initializers(classifier())["b1"]}
    assert_close(trainer.weights(), descend([BATCHES[:1]]) | unmoved)
    with pytest.raises(weft.BadInputError, match='no input "score:gradient"'):
        trainer.step(x, {"score": by_scores})
    with pytest.raises(weft.BadInputError, match="scores:gradient"):
        trainer.step((x, x[:, :3]))


def test_the_gradients_of_its_own_loss_add_up_over_the_parts_of_a_fixed_batch():
    model, (x, labels) = classifier(), BATCHES[0]
    for port in model.graph.input[0], model.graph.output[0]:
        port.type.tensor_type.shape.dim[0].dim_value = 1
    trainer = weft.Trainer(model, "external", rebatch=True, devices=["cpu:0", "cpu:1"])
    _, by_scores, gradients = by_hand(trainer.weights(), x, labels)
    assert_close(trainer.forward(x), run_reference(classifier(), {"x": x}))
    trainer.backward(x, {"scores": by_scores})
    assert_close(trainer.gradients(), gradients)


def test_a_checkpoint_carries_on(tmp_path):
    first, second = (weft.Trainer(classifier(), LOSS, lr=0.1) for _ in range(2))
    first.step(BATCHES[0])
    first.save_checkpoint(tmp_path / "state", {"best": 0.25})
    assert second.load_checkpoint(tmp_path / "state", ["best", "absent"]) == {"best": 0.25}
    assert first.step(BATCHES[1]) == second.step(BATCHES[1])
    assert "w1:momentum" in first.get()
    assert_same_bits(second.get(), first.get())
    with pytest.raises(weft.FileError, match="absent"):
        second.load_checkpoint(tmp_path / "absent")


def test_a_loss_that_is_not_finite_changes_nothing():
    trainer = sgd()
    with pytest.raises(weft.NotFiniteError):
        trainer.step((np.full((4, 6), np.inf), BATCHES[0][1]))
    assert_same_bits(trainer.weights(), initializers(classifier()))


@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ({}, ["0", "1", "2"]),
        ({"epochs": 2}, ["0", "1", "2"] * 2),
        ({"steps": 4}, ["0", "1", "2", "0"]),
        ({"accumulate": 2}, ["01", "2"]),
        ({"accumulate": 2, "steps": 2}, ["01", "20"]),
    ],
)
def test_train_takes_the_steps_of_sgd(kind, options, groups, tmp_path):
    losses = []

    def on_step(trainer, loss):
        losses.append(loss)
        assert trainer.statistic("steps") == len(losses)

    model = weft.train(
        classifier(), kind(BATCHES), LOSS, optimizer="sgd", lr=0.1, on_step=on_step, **options
    )
    groups = [[BATCHES[int(digit)] for digit in group] for group in groups]
    assert_close(exported(model, tmp_path), descend(groups))
    first = [by_hand(initializers(classifier()), *batch)[0] for batch in groups[0]]
    assert len(losses) == len(groups) and losses[0] == pytest.approx(np.mean(first), 1e-5)


def test_each_epoch_reads_a_loader_anew_under_a_schedule_of_its_length(tmp_path):
    class Loader:
        rest = iter(BATCHES)

        def __len__(self):
            return 1

        def __iter__(self):
            yield next(self.rest)

    options = {"optimizer": "sgd", "lr": 0.1, "schedule": "cosine"}
    model = weft.train(classifier(), Loader(), LOSS, epochs=3, **options)
    assert_close(exported(model, tmp_path), descend([[b] for b in BATCHES], [0.1, 0.075, 0.025]))


def test_distilling_brings_a_quantized_model_closer():
    data = np.concatenate([x for x, _ in BATCHES])
    coarse = weft.quantize(classifier(), data, weight_bits=3, float_weights=True)
    options = {"lr": 1e-3, "epochs": 150, "schedule": "cosine"}
    tuned = weft.train(coarse, data, "distill", teacher=classifier(), **options)
    before, after = (weft.compare(classifier(), m, data).tensors[-1] for m in (coarse, tuned))
    assert after.snr_db > before.snr_db + 1


class OnlyOnce:
    def __init__(self):
        self.rest = iter(BATCHES)

    def __iter__(self):
        return self.rest


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {"steps": 5}, "found none"),
        (OnlyOnce(), {"epochs": 2}, "only once; pass spool=True"),
        ([BATCHES[0][0]], {}, r"batch 0: .*\['x', 'labels'\]"),
        (iter(BATCHES), {"schedule": "cosine"}, "needs steps"),
        (BATCHES, {"epochs": 0}, "at least 1"),
        (BATCHES, {"epochs": 1, "steps": 1}, "not both"),
        (BATCHES, {"loss": "distill"}, "its own teacher"),
        (BATCHES, {"loss": "external"}, "a loop of your own"),
    ],
)
def test_train_explains_what_it_cannot_do(data, options, message):
    with pytest.raises(weft.Error, match=message):
        weft.train(classifier(), data, **{"loss": LOSS} | options)
