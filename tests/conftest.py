"""Helpers for the end-to-end tests, which import them with `from conftest import ...`.

The tests drive the command that the environment variable WEFT names, by default build/weft.
Wherever a helper takes a model, it may be a path or an onnx.ModelProto.
"""

import functools
import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

ROOT = Path(__file__).resolve().parent.parent
WEFT = Path(os.environ.get("WEFT", ROOT / "build" / "weft")).absolute()
HANG_SECONDS = 300
ABOUT_THREADS = """back_end cases command_data command_pictures command_train detector dropout loops
    nccl placements profile random rebatch routing run_time_lengths stop_at_nan training"""

# By default a sanitizer exits with 1, which would pass for the command's own report of bad input.
for variable in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
    os.environ[variable] = "exitcode=66:" + os.environ.get(variable, "")

# GCC 12's leak checker guesses the size of a loaded library's thread-local block from its address.
# It is wrong for one address in 256 and then crashes, and the simulator loads a library per kernel.
os.environ["ASAN_OPTIONS"] += ":intercept_tls_get_addr=0"

# The default is every GPU, and no test here is about real ones.
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def pytest_sessionstart():
    if not WEFT.is_file():
        raise pytest.UsageError(f"{WEFT} does not exist: build it, or set WEFT to the command")


def pytest_collection_modifyitems(items):
    """TSan is slow, so it is spent on the tests of devices, streams, training and data loading."""
    if b"__tsan_init" not in WEFT.read_bytes() or "WEFT_SWEEP" in os.environ:
        return
    reason = "under TSan this runs only with WEFT_SWEEP=1, for time's sake"
    for item in items:
        if item.path.stem.removeprefix("test_") not in ABOUT_THREADS.split():
            item.add_marker(pytest.mark.skip(reason=reason))


def mpirun(ranks):
    """The words that start a program on so many ranks, which talk through shared memory alone."""
    if not (shutil.which("mpirun") and WEFT.with_name("weft_mpirun.so").is_file()):
        pytest.skip("this needs Open MPI's mpirun, and a weft that was built with MPI")
    if b"__tsan_init" in WEFT.read_bytes():
        pytest.skip("TSan cannot see into Open MPI; the unit test test_ranks covers weft's part")
    settings = {"plm": "isolated", "pml": "ob1", "btl": "self,vader", "oob_tcp_if_include": "lo"}
    # Open MPI leaks, so leaks are left to the unit test too.
    sanitizer = f"ASAN_OPTIONS={os.environ['ASAN_OPTIONS']}:detect_leaks=0"
    words = ["env", sanitizer, "mpirun", "--allow-run-as-root", "--oversubscribe"]
    words += [word for key, value in settings.items() for word in ("--mca", key, value)]
    return [*words, "-n", str(ranks)]


def weft(*arguments, status=0, ranks=None, **options):
    """Runs the command and checks its exit status. `options` go to subprocess.run."""
    command = [str(part) for part in (*(mpirun(ranks) if ranks else ()), WEFT, *arguments)]
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    done = subprocess.run(command, timeout=HANG_SECONDS, **defaults | options)
    assert done.returncode == status, f"{' '.join(command)}\n{done.stderr}"
    return done


@functools.cache
def simulated_environment():
    if b"libcuda.so.1" not in WEFT.read_bytes():
        pytest.skip("this weft was built without CUDA, which needs NVIDIA's headers")
    listing = subprocess.check_output([ROOT / "tests/cuda_sim/run", "env", "-0"], text=True)
    pairs = (entry.split("=", 1) for entry in listing.split("\0") if entry)
    return {name: value for name, value in pairs if not name.startswith("CUDA_")}


class Simulator:
    """Puts the commands that a test starts on simulated GPUs."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        environment = simulated_environment()
        for name in [name for name in os.environ if name.startswith(("CUDA_", "WEFT_CUDA_"))]:
            monkeypatch.delenv(name)
        for name in "LD_LIBRARY_PATH", "WEFT_CACHE":
            monkeypatch.setenv(name, environment[name])
        self.set(report=folder / "report%p.json")

    def set(self, **settings):
        """Variables without their CUDA_SIM_."""
        for name, value in settings.items():
            self.monkeypatch.setenv(f"CUDA_SIM_{name.upper()}", str(value))

    def most(self, *counters):
        """The highest value of each in a process that has ended since the last call."""
        reports = [json.loads(file.read_text()) for file in self.folder.glob("report*.json")]
        self.forget()
        return [max(report.get(counter, 0) for report in reports) for counter in counters]

    def forget(self):
        for file in list(self.folder.glob("report*.json")):
            file.unlink()


@pytest.fixture
def simulator(tmp_path, monkeypatch):
    return Simulator(tmp_path, monkeypatch)


def parse_model(text, weights=None, opset=17):
    """A model from ONNX's text syntax, with the arrays in `weights` as initializers.

    parse_model("g (float[N,3] x) => (float[N,3] y) { y = Add(x, b) }", {"b": bias})
    """
    has_header = text.lstrip().startswith("<")
    header = "" if has_header else f'<ir_version: 10, opset_import: ["" : {opset}]>\n'
    model = onnx.parser.parse_model(header + text)
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def model_file(model, folder):
    """The model's path; one that is in memory is first saved in `folder`."""
    if not isinstance(model, onnx.ModelProto):
        return Path(model)
    path = Path(folder, "model.onnx")
    onnx.save(model, path)
    return path


def load_arrays(file):
    with np.load(file) as arrays:
        return dict(arrays)


@dataclass(frozen=True)
class Run:
    outputs: dict[str, np.ndarray]
    trace: list[dict]  # every event of the Chrome trace

    def nodes(self, op=None):
        """The `args` of each node's event, or of those that do the work of one ONNX operator."""
        details = [event["args"] for event in self.trace if "ops" in event.get("args", {})]
        return [args for args in details if op is None or op in args["ops"]]


def device_list(count):
    return ",".join(f"cpu:{index}" for index in range(count))


def run_model(model, inputs, devices="cpu", *options, ranks=None):
    """Runs the model with --verify on a dict of arrays. `options` are further arguments."""
    with tempfile.TemporaryDirectory() as folder:
        given, written, trace = (Path(folder, name) for name in ("in.npz", "out.npz", "trace.json"))
        np.savez(given, **inputs)
        files = "-i", given, "-o", written, "--trace", trace
        settings = "--devices", devices, "--verify", *options
        weft("run", model_file(model, folder), *files, *settings, ranks=ranks)
        return Run(load_arrays(written), json.loads(trace.read_text())["traceEvents"])


def run_reference(model, inputs):
    """ONNX Runtime's outputs by name, for the graph as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    arrays = {name: np.asarray(array) for name, array in inputs.items()}
    return dict(zip(names, session.run(names, arrays), strict=True))


def relative_error(found, expected):
    """The norm of the difference over the norm. NaNs and infinities must be the same ones."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    assert found.shape == expected.shape
    finite = np.isfinite(found) & np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return np.inf
    difference = np.linalg.norm(found[finite] - expected[finite])
    norm = np.linalg.norm(expected[finite])
    return float(difference / norm if norm else difference)


def layout(arrays):
    return {name: (array.dtype, array.shape) for name, array in arrays.items()}


def assert_close(found, expected, tolerance=1e-4):
    """Two dicts of arrays agree: floats within a relative error, and all else exactly."""
    assert layout(found) == layout(expected)
    for name, array in expected.items():
        if array.dtype.kind == "f":
            assert relative_error(found[name], array) < tolerance, name
        else:
            np.testing.assert_array_equal(found[name], array, err_msg=name)


def assert_same_bits(found, expected):
    assert layout(found) == layout(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, err_msg=name)
        assert found[name].tobytes() == array.tobytes(), name
