"""Sequences are lists and an empty optional is None, as in ONNX Runtime."""

import gc
import threading

import numpy as np
import onnxruntime
import pytest
from built import random, weft
from conftest import assert_close, parse_model
from looping import COUNTED, example, loop

MODEL = parse_model(
    """g (seq(float[N,3]) list, optional(float[3]) shift, optional(seq(float[N,3])) spare)
        => (seq(float[N,3]) moved, optional(float[3]) same, optional(seq(float[N,3])) kept) {
    given = OptionalHasElement(shift)
    by = If(given) <then_branch = t () => (float[3] p) { p = OptionalGetElement(shift) },
        else_branch = e () => (float[3] q) { q = Constant<value = float[3] {1, 2, 3}>() }>
    moved = SequenceMap(list, by) <body = m (float[K,3] a, float[3] b) => (float[K,3] c) {
        c = Add(a, b) }>
    same = Identity(shift)
    kept = Identity(spare) }"""
)
ITEMS = [random(2, 3), random(0, 3), random(5, 3)]


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other)
    elif expected is not None:
        assert_close({"": found}, {"": expected})


@pytest.mark.parametrize("devices", ["cpu", "cpu:0,cpu:1"])
def test_lists_and_none(devices):
    ours = weft.InferenceSession(MODEL, devices=devices, verify=True)
    theirs = onnxruntime.InferenceSession(MODEL.SerializeToString())
    for ports in "get_inputs", "get_outputs":
        declared = [
            [(p.name, p.type, p.shape) for p in getattr(s, ports)()] for s in (ours, theirs)
        ]
        assert declared[0] == declared[1]
    for feed in [
        {"list": ITEMS, "shift": random(3), "spare": ITEMS[:1]},
        {"list": ITEMS[::-1], "shift": random(3), "spare": ITEMS[:1]},
        {"list": ITEMS[:2], "shift": None, "spare": None},
        {"list": ITEMS},
    ]:
        assert_same(ours.run(None, feed), theirs.run(None, feed))
    assert ours.run(["kept", "moved"], {"list": [], "spare": []}) == [[], []]


def test_items_outlive_their_list_and_session():
    last = weft.InferenceSession(MODEL).run(["moved"], {"list": ITEMS})[0][-1]
    gc.collect()
    np.testing.assert_array_equal(last, ITEMS[-1] + np.float32([1, 2, 3]))


def test_what_does_not_fit_is_named():
    session = weft.InferenceSession(MODEL)
    for feed, words in [
        ({"list": ITEMS[0]}, '"list" is a tensor, but the model expects a sequence'),
        ({"list": [ITEMS[0], np.int64([1])]}, 'item 1 of input "list" is int64'),
        ({"list": ITEMS, "shift": random(4)}, r"expects optional float32 \[3\]"),
        ({"list": None}, 'input "list"'),
        ({}, 'missing input "list"'),
    ]:
        with pytest.raises(weft.BadInputError, match=words):
            session.run(None, feed)
    with pytest.raises(weft.BadArgumentError, match="cannot be written to a tensor"):
        session.run_tensors(["moved"], {"list": ITEMS}, out={"moved": random(9, 3)})


def test_one_plan_serves_any_number_of_trips():
    model, inputs = example(COUNTED["list_filled_on_even_trips"], 0)
    ours = weft.InferenceSession(model, devices="cpu:0,cpu:1")
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    for trips in 3, 0, 200, 1:
        feed = inputs | {"n": np.array(trips)}
        assert_same(ours.run(None, feed), theirs.run(None, feed))
    assert ours.statistic("plans_built") == 1


def test_an_endless_loop_can_be_cancelled_and_the_session_lives_on():
    model, inputs = example(loop("y", "n, yes, x", ["h"], ["g"], "g = Neg(h)"), 2**62)
    session, options = weft.InferenceSession(model), weft.RunOptions()
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    with pytest.raises(weft.CancelledError):
        session.run(None, inputs, options)
    np.testing.assert_array_equal(session.run(None, inputs | {"n": np.array(3)})[0], -inputs["x"])
