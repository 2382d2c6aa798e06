"""How the command chooses, shares and keeps cuDNN's plans, and what it does without them."""

import json
import os
import subprocess
from collections import Counter

import numpy as np
import pytest
from conftest import (
    HANG_SECONDS,
    WEFT,
    assert_close,
    load_arrays,
    model_file,
    parse_model,
    run_reference,
    simulated_environment,
)

RANDOM = np.random.default_rng(0)
INPUTS = {"x": RANDOM.standard_normal((2, 8, 6, 5), np.float32)}
LAYERS = parse_model(
    """layers (float[N,8,6,5] x) => (float[N,8,6,5] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w, b)
        c = Relu(a)
        d = Conv<pads = [1, 1, 1, 1]>(c, v, b)
        y = Relu(d)
    }""",
    {
        name: RANDOM.standard_normal(shape, np.float32)
        for name, shape in {"w": (8, 8, 3, 3), "v": (8, 8, 3, 3), "b": 8}.items()
    },
)


class Runs:
    """Runs of one model that share a cache. Each must give ONNX Runtime's result."""

    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        self.model = model_file(LAYERS, folder)
        np.savez(folder / "in.npz", **INPUTS)

    def weft(self, *arguments, **settings):
        own = {"WEFT_CACHE": self.cache, "CUDA_SIM_REPORT": self.folder / "counters.json"}
        done = subprocess.run(
            [WEFT, *arguments],
            env=simulated_environment() | own | settings,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS,
        )
        assert done.returncode == 0, done.stderr
        self.counters = Counter(json.loads(own["CUDA_SIM_REPORT"].read_text()))
        return done

    def run(self, *options, **settings):
        """Gives the kernels of the convolutions."""
        files = "-i", "in.npz", "-o", "out.npz", "--trace", "trace.json"
        done = self.weft("run", self.model, *files, "--devices", "cuda:0", *options, **settings)
        self.messages = done.stderr
        assert_close(load_arrays(self.folder / "out.npz"), run_reference(LAYERS, INPUTS), 1e-5)
        return self.kernels("Conv")

    def kernels(self, op):
        events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
        details = [event["args"] for event in events if event["ph"] == "X"]
        kernels = [args["kernel"] for args in details if op in args["ops"]]
        return [kernel for kernel in kernels if kernel != "cuda_transpose"]

    def plans(self):
        return self.counters["cudnn_plans_built"], self.counters["cudnn_plans_loaded"]


@pytest.fixture
def runs(tmp_path):
    return Runs(tmp_path)


def test_like_layers_share_a_plan_which_the_next_process_loads(runs):
    assert runs.run() == ["cudnn_conv"] * 2
    assert runs.plans() == (1, 0)
    assert runs.run() == ["cudnn_conv"] * 2
    assert runs.plans() == (0, 1)


def test_a_damaged_plan_is_rebuilt(runs):
    runs.run()
    (entry,) = runs.cache.glob("cudnn-*")
    entry.write_bytes(entry.read_bytes()[:-9])
    runs.run()
    assert runs.plans() == (1, 0)
    runs.run()
    assert runs.plans() == (0, 1)


def test_a_plan_that_cudnn_will_not_load_is_rebuilt(runs):
    runs.run()
    assert runs.run(CUDA_SIM_INJECT="no-engine:1") == ["cudnn_conv"] * 2
    assert runs.plans() == (1, 0)


def test_without_a_fused_engine_a_map_finishes_and_that_is_remembered(runs):
    assert runs.run(CUDA_SIM_INJECT="no-fused-engine") == ["cudnn_unfused_conv"] * 2
    assert runs.run() == ["cudnn_unfused_conv"] * 2
    assert runs.plans() == (0, 1)


def test_without_any_engine_wefts_own_kernel_runs(runs):
    assert runs.run(CUDA_SIM_INJECT="no-engine") == ["cuda_conv"] * 2


def test_without_cudnn_wefts_own_kernel_runs_and_the_user_is_told(runs, tmp_path):
    library = tmp_path / "libcudnn.so.9"
    subprocess.run(["cc", "-shared", "-o", library, "-xc", os.devnull], check=True)
    assert runs.run(WEFT_CUDA_PATH=tmp_path) == ["cuda_conv"] * 2
    assert "weft's own, slower kernels: cuDNN is too old" in runs.messages
    assert "cuDNN is too old" in runs.weft("devices", WEFT_CUDA_PATH=tmp_path).stdout
    assert "cuDNN 9." in runs.weft("devices").stdout


def test_a_cudnn_for_a_newer_driver_counts_as_missing(runs, tmp_path):
    versions = "long cudnnGetVersion(void) { return 91900; }"
    versions += "long cudnnGetCudartVersion(void) { return 99000; }"
    names = ["GetErrorString", "GetLastErrorString", "Create", "Destroy", "SetStream"]
    names += [f"Backend{name}Descriptor" for name in ("Create", "Destroy")]
    names += [f"Backend{name}" for name in ("SetAttribute", "GetAttribute", "Finalize", "Execute")]
    source = versions + "".join(f"int cudnn{name}(void) {{ return 1001; }}" for name in names)
    command = "cc", "-shared", "-fPIC", "-o", tmp_path / "libcudnn.so.9", "-xc", "-"
    subprocess.run(command, input=source, text=True, check=True)
    assert runs.run(WEFT_CUDA_PATH=tmp_path) == ["cuda_conv"] * 2
    assert "slower kernels: cuDNN is built for CUDA 99, but the driver" in runs.messages


def test_a_plan_that_will_not_run_gets_a_substitute_and_that_is_remembered(runs):
    assert runs.run(CUDA_SIM_INJECT="refused-plan") == ["cuda_conv"] * 2
    assert runs.run() == ["cudnn_unfused_conv"] * 2


@pytest.mark.parametrize(
    ("faults", "kernel"),
    [
        ("slow-convolution", "cudnn_conv"),
        ("slow-convolution,refused-plan:1", "cudnn_conv"),
        ("slow-fusion", "cudnn_unfused_conv"),
    ],
)
def test_tuning_keeps_the_faster_form_that_runs(runs, faults, kernel):
    options = "--devices", "cuda:0", "--precision", "tf32", "--tune", "--trace", "trace.json"
    runs.weft("run", runs.model, "-i", "in.npz", *options, CUDA_SIM_INJECT=faults)
    assert runs.kernels("Conv") == [kernel] * 2


def test_work_that_several_gpus_repeat_is_not_tuned(runs):
    """Their clocks might choose different engines, whose last bits differ."""
    text = """g (float[N,8,6,5] x, float[1,8,6,5] prior) => (float[N,8,6,5] y) {
        a = Conv(prior, w, b)
        shared = Relu(a)
        scaled = Mul(x, shared)
        c = Conv(scaled, w, b)
        y = Relu(c)
    }"""
    weights = {"w": np.ones((8, 8, 1, 1), np.float32), "b": np.ones(8, np.float32)}
    model = model_file(parse_model(text, weights), runs.folder)
    np.savez(runs.folder / "in.npz", **INPUTS, prior=INPUTS["x"][:1])
    options = "--devices", "cuda:0,cuda:1", "--precision", "tf32", "--tune", "--trace", "trace.json"
    runs.weft("run", model, "-i", "in.npz", *options, CUDA_SIM_INJECT="slow-fusion")
    assert Counter(runs.kernels("Conv")) == {"cudnn_conv": 2, "cudnn_unfused_conv": 2}


def test_the_stages_of_a_pipeline_are_tuned(runs):
    options = "--devices", "cuda:0,cuda:1", "--strategy", "pipeline", "--precision", "tf32"
    options += "--tune", "--trace", "trace.json"
    runs.weft("run", runs.model, "-i", "in.npz", *options, CUDA_SIM_INJECT="slow-fusion")
    assert set(runs.kernels("Conv")) - {"copy"} == {"cudnn_unfused_conv"}


def test_tuning_runs_the_engines_once_for_all_processes(runs):
    bench = "bench", runs.model, "-i", "in.npz", "--devices", "cuda:0", "--precision", "tf32"
    bench += "--runs", "1", "--warmup", "0", "--no-cuda-graphs"
    runs.weft(*bench)
    untuned = runs.counters["cudnn_executions"]
    runs.weft(*bench, "--tune", CUDA_SIM_INJECT="slow-convolution")
    assert runs.plans() == (4, 0)
    assert runs.counters["cudnn_executions"] > untuned
    runs.weft(*bench, "--tune")
    assert runs.plans() == (0, 1)
    assert runs.counters["cudnn_executions"] == untuned


@pytest.mark.parametrize(
    ("rows", "kernel"),
    [("Identity(x)", "cudnn_matmul"), ("Compress<axis = 0>(x, kept)", "cudnn_unfused_matmul")],
)
def test_shapes_that_change_in_each_run_get_no_engine_that_compiles(runs, rows, kernel):
    text = f"""g (float[4,8] x, bool[4] kept) => (float[M,8] y) {{
        r = {rows}
        p = MatMul(r, w)
        y = Sigmoid(p)
    }}"""
    model = model_file(parse_model(text, {"w": np.eye(8, dtype=np.float32)}), runs.folder)
    np.savez(runs.folder / "in.npz", x=np.ones((4, 8), np.float32), kept=np.arange(4) > 0)
    options = "--devices", "cuda:0", "--precision", "tf32", "--trace", "trace.json"
    runs.weft("run", model, "-i", "in.npz", *options)
    assert runs.kernels("MatMul") == [kernel]


def test_a_head_with_odd_channels_is_padded_once_and_read_in_place(runs):
    text = "g (float[N,8,6,5] x) => (float[N,5,6,5] y) { y = Conv(x, w, b) }"
    shapes = {"w": (5, 8, 1, 1), "b": 5}
    weights = {name: RANDOM.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    head = parse_model(text, weights)
    options = "-i", "in.npz", "--devices", "cuda:0", "--precision", "fp16"
    model = model_file(head, runs.folder)
    assert "f16[2,6,5,8] @0" in next(
        line
        for line in runs.weft("inspect", model, *options, "--after", "plan").stdout.splitlines()
        if "= conv" in line
    )
    runs.weft("run", model, *options, "-o", "out.npz", "--trace", "trace.json")
    assert runs.kernels("Conv") == ["cuda_map", "cudnn_conv", "cuda_map"]
    assert_close(load_arrays(runs.folder / "out.npz"), run_reference(head, INPUTS), 5e-3)
