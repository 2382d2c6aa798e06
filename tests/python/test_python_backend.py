"""weft.backend, with ONNX's own runner as the judge.

By default it runs a sample of each of ONNX's sets. With WEFT_SWEEP=1 it runs all, and `pytest -s`
prints the counts. A case that fails must be listed with its reason, and one that is listed must
fail: in tests/node/expected_failures.txt, or in backend_failures.txt.
"""

import importlib
import os
import subprocess
import sys
import unittest

import numpy as np
import onnx
import onnx.backend.test
import pytest
from built import PACKAGE, classifier, random, weft
from conftest import HANG_SECONDS, ROOT, parse_model, run_reference

backend = importlib.import_module("weft.backend")

SWEEP = "WEFT_SWEEP" in os.environ

# The runner's name for each set, and the stride of the default sample.
SETS = {
    "node": ("Node", 16),
    "simple": ("Simple", 1),
    "pytorch-converted": ("PyTorchConverted", 4),
    "pytorch-operator": ("PyTorchOperator", 4),
    "light": ("Real", None),
}
SMALLEST_LIGHT_MODEL = "test_squeezenet"


def listed_reasons():
    files = "tests/node/expected_failures.txt", "tests/python/backend_failures.txt"
    text = "\n".join((ROOT / file).read_text() for file in files)
    lines = (line for line in text.splitlines() if line and not line.startswith("#"))
    return dict(line.split(None, 1) for line in lines)


def runner_on(devices):
    class OnDevices(backend.Backend):
        @classmethod
        def is_compatible(cls, model, device="CPU"):
            return True  # else the runner would skip what weft lacks, and hide the reason

        @classmethod
        def prepare(cls, model, device="CPU", **options):
            return super().prepare(model, device, devices=devices, **options)

    return onnx.backend.test.BackendTest(OnDevices, __name__)


@pytest.fixture(scope="module", params=["cpu", "cpu:0,cpu:1"])
def cases(request):
    return request.param, runner_on(request.param).test_cases


def failure_of(case_class, name):
    try:
        getattr(case_class(f"{name}_cpu"), f"{name}_cpu")()
    except AssertionError as error:
        return f"wrong values: {error}"
    except (weft.Error, unittest.SkipTest, TypeError) as error:
        return str(error)
    return None


@pytest.mark.parametrize("name", SETS)
def test_onnx_runner(cases, name, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path))  # the light models' inputs are written there
    monkeypatch.setattr(onnx.backend.test.BackendTest, "download_model", None)
    (devices, classes), (kind, stride) = cases, SETS[name]
    case_class = classes[f"OnnxBackend{kind}ModelTest"]
    names = [case.removesuffix("_cpu") for case in dir(case_class) if case.endswith("_cpu")]
    chosen = names if SWEEP else names[::stride] if stride else [SMALLEST_LIGHT_MODEL]
    reasons = listed_reasons()
    failures = {case: failure_of(case_class, case) for case in chosen}
    passed = sum(failure is None for failure in failures.values())
    print(f"\n{name} on {devices}: {passed} of {len(chosen)} passed; the set has {len(names)}")
    surprises = [
        f"{case}: {failure or 'passes, but is listed as an expected failure'}"
        for case, failure in failures.items()
        if (case in reasons) != (failure is not None)
        or reasons.get(case, "") not in (failure or "")
    ]
    assert passed > 0 and not surprises, "\n".join(surprises)


def test_inputs_and_outputs_by_position_or_name():
    x = random(4, 6)
    expected = run_reference(classifier(), {"x": x})["scores"]
    prepared = backend.prepare(classifier())
    for inputs in x, [x], (x,), {"x": x}:
        outputs = prepared.run(inputs)
        assert outputs[0] is outputs["scores"]
        np.testing.assert_allclose(outputs[0], expected, rtol=1e-5, atol=1e-5)
    with pytest.raises(weft.BadInputError, match=r"expected the inputs \['x'\], found 2 values"):
        prepared.run([x, x])


def test_one_node():
    x = random(3, 4)
    clip = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    np.testing.assert_array_equal(backend.run_node(clip, [x, np.float32(0)])[0], np.minimum(x, 0))
    old = onnx.helper.make_node("Clip", ["x"], ["y"], min=0.0)
    np.testing.assert_array_equal(backend.run_node(old, x, opset_version=6).y, np.maximum(x, 0))
    twice = onnx.helper.make_node("Add", ["x", "x"], ["y"])
    np.testing.assert_array_equal(backend.run_node(twice, [x, x])["y"], x + x)


def test_what_is_compatible():
    unknown = parse_model("g (float[2] x) => (float[2] y) { y = NoSuchOperator(x) }")
    assert backend.is_compatible(classifier()) and not backend.is_compatible(unknown)
    assert not backend.is_compatible(b"not a model")
    assert backend.supports_device("CPU")
    assert not any(map(backend.supports_device, ["CUDA", "CUDA:1", "TPU", ""]))
    with pytest.raises(weft.BadArgumentError, match="no device 'CUDA:1'; this machine has CPU"):
        backend.prepare(classifier(), "CUDA:1")


def test_only_the_back_end_needs_onnx():
    check = "import sys, weft; assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], cwd=PACKAGE, check=True, timeout=HANG_SECONDS)
