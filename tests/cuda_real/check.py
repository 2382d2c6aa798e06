"""Checks with NVIDIA's real compilers, and no GPU, what weft makes of models on an H100.

The unchanged command runs each model once on the simulated driver. The real cuDNN chooses the
engines and builds the plans, which compute nothing, and then loads them again from weft's cache.
The real NVRTC builds each of weft's own kernels for sm_80, sm_90 and sm_100. The check fails if
cuDNN refuses any call, or if a kernel does not build or spills registers.

With --train, the run is a step of distillation: the float model and its quantized copy, the data
and weight gradients of every layer, and the optimizer. Then no kernel computes anything, and the
check also fails if a convolution or its gradient goes to one of weft's own kernels.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from real_nvrtc import Nvrtc

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
SIMULATE = ROOT / "tests" / "cuda_sim" / "run"
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))

# In the order of loading.
LIBRARIES = ("libnvrtc-builtins.so.*", "libnvrtc.so.*", "libcudnn.so.9")
# How the names of weft's own kernels begin, for the operators that cuDNN is offered.
CONTRACTIONS = re.compile(r"conv|depthwise|matmul|matrix_vector|attention")
TILE = re.compile(r"cudnn_generated_\w+_knob_\d+_(\d+x\d+)x")

# cuDNN asks this much of a driver when it builds a plan, and wants the other functions to exist.
WORKING_DRIVER = {
    "cuLibraryLoadData": "(void **library) { *library = library; return 0; }",
    "cuLibraryGetKernel": "(void **kernel) { *kernel = kernel; return 0; }",
    "cuLibraryUnload": "(void) { return 0; }",
    "cuGetErrorString": '(int code, const char **text) { *text = "no driver"; return 0; }',
}
ABSENT_FUNCTION = "(void) { return 34; /* CUDA_ERROR_STUB_LIBRARY */ }"


@dataclass
class Report:
    model: str
    precision: str
    fused: int = 0  # nodes that cuDNN runs whole
    unfused: int = 0  # those that a map finishes
    own: int = 0  # convolutions, matmuls and attention that weft's own kernels run
    plans: int = 0
    kernels: int = 0  # of weft's own, each built for three architectures
    wide: int = 0  # those kernels that load 16 bytes at a time
    launches: int = 0  # of one run; a plan of cuDNN's counts as one
    staged: int = 0  # those launches whose plan has workspace, and so may be several kernels
    copies: int = 0  # of one run, with its inputs and outputs
    steps: dict[str, int] = field(default_factory=dict)  # by the kernel's name
    tiles: list[str] = field(default_factory=list)  # of the kernels that cuDNN has compiled
    faults: list[str] = field(default_factory=list)


def find_libraries(toolkit: Path) -> list[Path]:
    found = [min(toolkit.glob(f"lib*/{pattern}"), default=None) for pattern in LIBRARIES]
    for pattern, path in zip(LIBRARIES, found, strict=True):
        if path is None:
            raise FileNotFoundError(f"there is no real {pattern} in {toolkit}")
    return [path for path in found if path]


def build_library(path: Path, *arguments: str | Path) -> None:
    compiler = [os.environ.get("CC", "cc"), "-shared", "-fPIC", f"-Wl,-soname,{path.name}"]
    path.parent.mkdir()
    subprocess.run([*compiler, "-o", str(path), *map(str, arguments)], check=True)


def build_idle_driver(toolkit: Path, folder: Path) -> Path:
    header = (toolkit / "include" / "cuda.h").read_text()
    names = set(re.findall(r"CUDAAPI\s+(cu\w+)\s*\(", header))
    names |= set(re.findall(r"#define\s+cu\w+\s+(?:\w+\()?(cu\w+)", header))
    source, library = folder / "idle_driver.c", folder / "driver" / "libcuda.so.1"
    lines = (f"int {name}{WORKING_DRIVER.get(name, ABSENT_FUNCTION)}\n" for name in sorted(names))
    source.write_text("".join(lines))
    build_library(library, source)
    return library


def build_planning_cudnn(toolkit: Path, folder: Path) -> Path:
    subprocess.run([SIMULATE, "true"], check=True)
    library = folder / "cudnn" / "libcudnn.so.9"
    headers = f"-I{ROOT}", "-isystem", toolkit / "include", "-D_GNU_SOURCE"
    driver = ROOT / "build" / "cuda_sim" / "lib" / "libcuda.so.1"
    build_library(library, *headers, HERE / "planning_cudnn.c", driver, "-ldl")
    return library


def run(*command: object) -> str:
    """Gives its standard error."""
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)}\n{done.stderr}")
    return done.stderr


class Checker:
    def __init__(self, weft: Path, toolkit: Path, folder: Path, cudnn: Path | None = None) -> None:
        builtins, nvrtc, its_cudnn = find_libraries(toolkit)
        self.weft, self.folder, self.nvrtc = weft, folder, Nvrtc(nvrtc, builtins)
        real = build_idle_driver(toolkit, folder), builtins, nvrtc, cudnn or its_cudnn
        self.settings = {
            "CUDA_REAL_LIBRARIES": ":".join(map(str, real)),
            "WEFT_CUDA_PATH": build_planning_cudnn(toolkit, folder).parent,
        }
        self.kernel_faults: dict[str, list[str]] = {}

    def run_weft(self, report: Report, work: Path, *arguments: str | Path) -> Counter[str]:
        """Gives the simulator's counters."""
        settings = self.settings | {
            "WEFT_CACHE": work / "cache",
            "CUDA_SIM_DUMP": work / "kernels",
            "CUDA_SIM_REPORT": work / "counters.json",
            # What the plans leave unwritten would be NaN, which ends a step before its update.
            "CUDA_SIM_DRY_RUN": int(arguments[0] == "train"),
        }
        command = [SIMULATE, "env", *(f"{key}={value}" for key, value in settings.items())]
        command += [self.weft, *arguments, "--devices", "cuda:0", "--precision", report.precision]
        messages = run(*command)
        counters = Counter(json.loads((work / "counters.json").read_text()))
        if counters["real_refusals"]:
            report.faults.append(messages)
        return counters

    def check_kernels(self, report: Report, dumps: Path) -> None:
        for program in sorted(dumps.glob("*")):
            if program.name not in self.kernel_faults:
                self.kernel_faults[program.name] = self.nvrtc.faults(program)
            report.faults += self.kernel_faults[program.name]
            report.kernels += 1
            report.wide += program.name in self.nvrtc.wide

    def training_step(self, model: Path, inputs: Path, work: Path) -> list[str | Path]:
        """The arguments for one, after calibration on the CPU."""
        quantized = work / "quantized.onnx"
        run(self.weft, "quantize", model, "--data", inputs, "--float-weights", "-o", quantized)
        step = "--loss", "distill", "--learn-scales", "--steps", "1"
        return ["train", quantized, "--data", inputs, *step, "-o", work / "trained.onnx"]

    def check(self, model: Path, inputs: Path, precision: str, trains: bool) -> Report:
        is_named = model.stem != "model"
        report = Report(model.stem if is_named else model.parent.name, precision)
        work = Path(tempfile.mkdtemp(dir=self.folder))
        trace = work / "trace.json"
        first: list[str | Path] = ["run", model, "-i", inputs]
        second: list[str | Path] = ["inspect", model, "-i", inputs]
        if trains:
            first = second = self.training_step(model, inputs, work)
        counters = self.run_weft(report, work, *first, "--trace", trace)
        report.plans, report.launches = counters["real_plans_built"], counters["launches"]
        report.staged = counters["real_staged_executions"]
        count_steps(report, trace)
        declined = [name for name in report.steps if re.match("(?!cudnn).*conv", name)]
        if trains and declined:
            report.faults.append(f"cuDNN has no engine for the work of {', '.join(declined)}")
        plans = (path.read_text("latin-1") for path in (work / "cache").glob("cudnn-*"))
        report.tiles = sorted({tile for plan in plans for tile in TILE.findall(plan)})
        again = self.run_weft(report, work, *second)
        if again["real_plans_built"]:
            report.faults.append(f"{again['real_plans_built']} plans did not come from the cache")
        self.check_kernels(report, work / "kernels")
        return report


def count_steps(report: Report, trace: Path) -> None:
    events = json.loads(trace.read_text())["traceEvents"]
    steps = Counter(event["args"]["kernel"] for event in events if event["ph"] == "X")
    report.steps = dict(sorted(steps.items()))
    for kernel, count in steps.items():
        if kernel.startswith("cudnn_unfused"):
            report.unfused += count
        elif kernel.startswith("cudnn"):
            report.fused += count
        elif CONTRACTIONS.search(kernel):
            report.own += count
    report.copies = steps["copy"]


def print_table(reports: list[Report]) -> None:
    columns = [name for name in asdict(reports[0]) if name not in ("steps", "tiles", "faults")]
    rows = [columns, ["---"] * len(columns)]
    rows += [[str(getattr(report, name)) for name in columns] for report in reports]
    for row in rows:
        print(f"| {' | '.join(row)} |")


def inputs_of(model: Path) -> Path:
    for path in model.with_suffix(".npz"), model.with_name("inputs.npz"):
        if path.is_file():
            return path
    raise SystemExit(f"there is no {model.stem}.npz or inputs.npz beside {model}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="with NAME.npz or inputs.npz beside")
    parser.add_argument("--precision", default="fp32,fp16", help="a list; default: fp32,fp16")
    parser.add_argument("--train", action="store_true", help="check a step of distillation")
    parser.add_argument("--weft", type=Path, default=os.environ.get("WEFT", ROOT / "build/weft"))
    parser.add_argument("--toolkit", type=Path, default=TOOLKIT, help="with cuDNN and NVRTC")
    parser.add_argument("--cudnn", type=Path, help="another libcudnn.so.9 than the toolkit's")
    parser.add_argument("--json", action="store_true", help="print JSON, with each kernel's count")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    pairs = [(model, inputs_of(model)) for model in options.models]
    with tempfile.TemporaryDirectory() as folder:
        try:
            checker = Checker(options.weft, options.toolkit, Path(folder), options.cudnn)
        except FileNotFoundError as missing:
            raise SystemExit(missing) from None
        precisions = options.precision.split(",")
        reports = [
            checker.check(*pair, precision, options.train)
            for pair in pairs
            for precision in precisions
        ]
    if options.json:
        print(json.dumps([asdict(report) for report in reports], indent=1))
    else:
        print_table(reports)
    faults = [f"{r.model} in {r.precision}: {fault}" for r in reports for fault in r.faults]
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
