"""Time weft beside ONNX Runtime, OpenVINO and ncnn in float32, and print Markdown tables.

The engines take turns for several rounds, each through its Python package and in a new process. A
time is the median of the rounds' medians. A ratio is the median of the rounds' ratios; above 1,
weft is the faster. Memory is the process's peak, less what it held before it opened the model. A
peer that cannot run a model, or gives another answer than ONNX Runtime, is left out with a note.

This needs the Python module weft: `pip install .`, or PYTHONPATH=build/python.
"""

import argparse
import importlib.metadata
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import benchmark
import numpy as np
import parity
import zoo
from engines import print_heading, print_row

DEFAULT_MODELS = ("yolov7", "yolov7-tiny", "resnet50", "mobilenetv2", "minilm", "vit-b16")
TITLES = {"onnxruntime": "ONNX Runtime", "weft": "weft", "openvino": "OpenVINO", "ncnn": "ncnn"}
PEERS = [engine for engine in TITLES if engine != "weft"]
TOLERANCE = 1e-3  # of a peer; float16 would miss it
TURN_SECONDS = 0.7
TURN = Path(__file__).with_name("peer_turn.py")


class Unfit(Exception):
    pass


@dataclass
class Contender:
    engine: str
    model: Path
    milliseconds: list[float] = field(default_factory=list)
    mebibytes: list[float] = field(default_factory=list)


def output_of(*command: str | int | float | Path, folder: Path | None = None) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=folder)
    if done.returncode != 0:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise Unfit(f"status {done.returncode}: {last_line}")
    return done.stdout


def convert_for_ncnn(model: Path, inputs: zoo.Tensors, folder: Path) -> Path:
    """pnnx writes beside its input, so it gets a link."""
    (folder / "model.onnx").symlink_to(model.absolute())
    files = [f"sample{index}.npy" for index in range(len(inputs))]
    for file, array in zip(files, inputs.values(), strict=True):
        np.save(folder / file, array[:1])
    pnnx = str(importlib.metadata.distribution("pnnx").locate_file("pnnx/pnnx"))
    output_of(pnnx, "model.onnx", f"input={','.join(files)}", "fp16=0", folder=folder)
    return folder / "model.ncnn.param"


def check_outputs(found: Path, expected: Path, tolerance: float) -> None:
    ours, theirs = (list(np.load(file).values()) for file in (found, expected))
    if [x.size for x in ours] != [x.size for x in theirs]:
        raise Unfit("its outputs have other sizes")
    pairs = zip(ours, theirs, strict=True)
    error = np.max([parity.relative_error(x.ravel(), y.ravel()) for x, y in pairs])
    if not error < tolerance:
        raise Unfit(f"its relative error is {error:.1e}")


def take_turn(contender: Contender, threads: int, folder: Path) -> None:
    engine = contender.engine
    files = contender.model, folder / "inputs.npz", folder / f"{engine}.npz"
    printed = output_of(sys.executable, TURN, engine, *files, threads, TURN_SECONDS)
    check_outputs(
        files[2], folder / "onnxruntime.npz", parity.TOLERANCE if engine == "weft" else TOLERANCE
    )
    figures = json.loads(printed.splitlines()[-1])
    contender.milliseconds.append(figures["milliseconds"])
    contender.mebibytes.append(figures["mebibytes"])


def compete(options: argparse.Namespace, name: str, folder: Path) -> dict[str, Contender]:
    model = zoo.model_file(options.zoo, name)
    inputs = zoo.write_inputs(folder / "inputs.npz", name, options.batch)
    contenders = []
    for engine in TITLES:
        try:
            file = convert_for_ncnn(model, inputs, folder) if engine == "ncnn" else model
            contender = Contender(engine, file)
            take_turn(contender, options.threads, folder)
            contenders.append(contender)
        except Unfit as reason:
            if engine in ("onnxruntime", "weft"):
                raise
            print(f"{name}: {TITLES[engine]} is left out: {reason}", file=sys.stderr)
    for _ in range(options.rounds - 1):
        contenders.reverse()
        for contender in contenders:
            take_turn(contender, options.threads, folder)
    return {contender.engine: contender for contender in contenders}


def speed_cell(weft: Contender, peer: Contender | None) -> str:
    if not peer:
        return "none"
    ratios = [b / a for a, b in zip(weft.milliseconds, peer.milliseconds, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def memory_cell(contender: Contender | None) -> str:
    return f"{statistics.median(contender.mebibytes):.0f}" if contender else "none"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    zoo.add_names_argument(parser, DEFAULT_MODELS)
    parser.add_argument("--zoo", type=Path, default=zoo.DEFAULT_FOLDER, help="default: .cache/zoo")
    parser.add_argument("--batch", type=zoo.positive, default=1, help="default: 1")
    parser.add_argument("--threads", type=zoo.positive, default=2, help="default: 2")
    parser.add_argument("--rounds", type=zoo.positive, default=5, help="default: 5")
    options = parser.parse_args()

    versions = ", ".join(f"{TITLES[peer]} {importlib.metadata.version(peer)}" for peer in PEERS)
    print(f"{benchmark.processor()}; {versions}.")
    print(f"Batch {options.batch}, {options.threads} threads, {options.rounds} rounds.\n")
    memory_title = "MiB: " + ", ".join(TITLES[engine] for engine in ("weft", *PEERS))
    print_heading("Model", "weft, ms", *(f"Beside {TITLES[peer]}" for peer in PEERS), memory_title)
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            found = compete(options, name, Path(folder))
        print_row(
            zoo.label(name, zoo.DEFAULT_TOKENS),
            f"{statistics.median(found['weft'].milliseconds):.2f}",
            *(speed_cell(found["weft"], found.get(peer)) for peer in PEERS),
            ", ".join(memory_cell(found.get(engine)) for engine in ("weft", *PEERS)),
        )


if __name__ == "__main__":
    try:
        main()
    except Unfit as failure:
        raise SystemExit(f"a turn has failed: {failure}") from None
