"""Models that a blind cut of the batch gets wrong. tests/cases/make.py writes them."""

import collections
import json
import math

import numpy as np
import pytest
from conftest import ROOT, assert_close, device_list, load_arrays, run_model, weft

CASES = ROOT / "tests" / "cases"
NAMES = ["across_batch", "quantized", "rois", "scores", "targets", "time_major"]


def run_case(name, count):
    folder = CASES / name
    run = run_model(folder / "model.onnx", load_arrays(folder / "inputs.npz"), device_list(count))
    assert_close(run.outputs, load_arrays(folder / "expected.npz"))
    return run


def elements_by_device(run, op):
    """The elements that each device makes for an operator. Counts are one element on each."""
    made = collections.Counter()
    for args in run.nodes(op):
        if math.prod(args["shape"]) > 1:
            made[args["device"]] += math.prod(args["shape"])
    return made


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("name", NAMES)
def test_work_is_divided(name, count):
    alone, together = run_case(name, 1), run_case(name, count)
    for op in json.loads((CASES / name / "case.json").read_text())["split"]:
        whole, shares = elements_by_device(alone, op).total(), elements_by_device(together, op)
        assert len(shares) > 1, op
        assert max(shares.values()) < whole, op


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("name", ["across_batch", "quantized", "rois", "scores", "targets"])
def test_pictures_are_dealt_evenly(name, count):
    samples = len(load_arrays(CASES / name / "inputs.npz")["images"])
    shares = [samples // count + (index < samples % count) for index in range(count)]
    first = {}
    for args in run_case(name, count).nodes("Conv"):
        first.setdefault(args["device"], args["shape"][0])
    assert first == {f"cpu:{index}": share for index, share in enumerate(shares) if share}


@pytest.mark.parametrize(("steps", "samples"), [(11, 8), (3, 8), (30, 2), (11, 1)])
def test_a_recurrence_is_cut_by_samples_and_not_by_steps(steps, samples):
    tokens = np.arange(steps * samples).reshape(steps, samples) % 50
    run = run_model(CASES / "time_major" / "model.onnx", {"tokens": tokens}, device_list(2))
    products = [args for args in run.nodes("LSTM") if "matmul" in args["kernel"]]
    counts = collections.Counter(args["device"] for args in products)
    assert len(counts) == min(samples, 2)
    assert min(counts.values()) >= steps


def test_rows_go_to_their_pictures():
    owners = load_arrays(CASES / "rois" / "inputs.npz")["proposals"][:, 0]
    rows = {args["device"]: args["shape"][0] for args in run_case("rois", 2).nodes("Gemm")}
    assert rows == {"cpu:0": (owners < 3).sum(), "cpu:1": (owners >= 3).sum()}


@pytest.mark.parametrize(("name", "row", "value"), [("rois", 6, 5), ("targets", 40, 16)])
def test_a_bad_index_gets_one_message(name, row, value):
    arguments = "run", CASES / name / "model.onnx", "-i", CASES / name / "bad_index.npz"
    messages = {weft(*arguments, "--devices", device_list(n), status=1).stderr for n in (1, 2, 4)}
    assert len(messages) == 1
    message = messages.pop()
    assert f"row {row}" in message
    assert str(value) in message
