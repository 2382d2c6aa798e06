"""One engine's turn in peers.py: peer_turn.py ENGINE MODEL INPUTS OUTPUTS THREADS SECONDS.

It has a process of its own, so that no other engine's threads or memory are about. It writes the
outputs to an .npz file, and prints the median time and the memory as JSON. Each engine computes in
true float32, which is not the default of OpenVINO or ncnn on recent processors.
"""

import importlib
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np

WARM_UP_RUNS, WARM_UP_SECONDS, FEWEST_RUNS = 2, 0.2, 3

Tensors = dict[str, np.ndarray]
Run = Callable[[], list[np.ndarray]]


def open_weft(weft: ModuleType, model: Path, inputs: Tensors, threads: int) -> Run:
    session = weft.InferenceSession(model, devices="cpu", threads=threads)
    return lambda: session.run(None, inputs)


def open_onnxruntime(onnxruntime: ModuleType, model: Path, inputs: Tensors, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def open_openvino(openvino: ModuleType, model: Path, inputs: Tensors, threads: int) -> Run:
    """It is fastest with fixed shapes, and with no copy of the inputs or outputs."""
    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True, share_outputs=True).values())


def open_ncnn(ncnn: ModuleType, model: Path, inputs: Tensors, threads: int) -> Run:
    """`model` is the .param file from pnnx. ncnn has no batch, so the samples take turns."""
    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage":
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(model)) or net.load_model(str(model.with_suffix(".bin"))):
        raise SystemExit("ncnn cannot load what pnnx has written")
    arrays = [x.astype(np.int32) if x.dtype.kind == "i" else x for x in inputs.values()]
    names = sorted(net.output_names())

    def run_sample(sample: int) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            for index, array in enumerate(arrays):
                extractor.input(f"in{index}", ncnn.Mat(array[sample]))
            return [np.array(extractor.extract(name)[1]) for name in names]

    return lambda: list(map(np.stack, zip(*map(run_sample, range(len(arrays[0]))), strict=True)))


OPENERS = {
    "weft": open_weft,
    "onnxruntime": open_onnxruntime,
    "openvino": open_openvino,
    "ncnn": open_ncnn,
}


def import_engine(name: str) -> ModuleType:
    """Without its reports of usage."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module(name)


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def times_of(run: Run, fewest: int, seconds: float) -> list[float]:
    times: list[float] = []
    while len(times) < fewest or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def main() -> None:
    name, model, given, written, threads, seconds = sys.argv[1:]
    engine, inputs = import_engine(name), dict(np.load(given))
    before = mebibytes("VmRSS")
    run = OPENERS[name](engine, Path(model), inputs, int(threads))
    times_of(run, WARM_UP_RUNS, WARM_UP_SECONDS)
    median = statistics.median(times_of(run, FEWEST_RUNS, float(seconds)))
    print(json.dumps({"milliseconds": 1000 * median, "mebibytes": mebibytes("VmHWM") - before}))
    np.savez(written, *run())


if __name__ == "__main__":
    main()
