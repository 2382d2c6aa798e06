"""Models that a blind cut of the batch gets wrong. tests/cases/make.py writes them."""

import json

import pytest
from conftest import ROOT, assert_close, load_arrays, run_model, weft

CASES = ROOT / "tests" / "cases"
DIVIDED = ["across_batch", "quantized"]
WHOLE_IN_PART = ["rois", "scores", "targets", "time_major"]


def device_list(count):
    return ",".join(f"cpu:{index}" for index in range(count))


def run_case(name, count):
    folder = CASES / name
    run = run_model(folder / "model.onnx", load_arrays(folder / "inputs.npz"), device_list(count))
    assert_close(run.outputs, load_arrays(folder / "expected.npz"))
    return run


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("name", DIVIDED)
def test_work_is_divided(name, count):
    run = run_case(name, count)
    samples = len(load_arrays(CASES / name / "inputs.npz")["images"])
    shares = [samples // count + (index < samples % count) for index in range(count)]
    expected = {(f"cpu:{index}", share) for index, share in enumerate(shares) if share}
    for op in json.loads((CASES / name / "case.json").read_text())["split"]:
        assert {(args["device"], args["shape"][0]) for args in run.nodes(op)} == expected


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("name", WHOLE_IN_PART)
def test_what_cannot_be_split_is_still_right(name, count):
    run_case(name, count)


@pytest.mark.parametrize(("name", "row", "value"), [("rois", 6, 5), ("targets", 40, 16)])
def test_a_bad_index_gets_one_message(name, row, value):
    arguments = "run", CASES / name / "model.onnx", "-i", CASES / name / "bad_index.npz"
    messages = {weft(*arguments, "--devices", device_list(n), status=1).stderr for n in (1, 2, 4)}
    assert len(messages) == 1
    message = messages.pop()
    assert f"row {row}" in message
    assert str(value) in message
