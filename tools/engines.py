"""The two engines that benchmark.py and parity.py compare: the weft command and ONNX Runtime."""

import argparse
import os
import shlex
import shutil
import subprocess
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import

import onnxruntime
import zoo

DEFAULT_WEFT = Path(__file__).resolve().parent.parent / "build" / "weft"


class WeftError(Exception):
    """The command failed, or wrote something other than it promises."""


def run_weft(weft: Path, *arguments: str | int | Path) -> str:
    """Runs the command to its end and returns its standard output."""
    command = [str(part) for part in (weft, *arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise WeftError(f"{shlex.join(command)}: status {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def reference_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    """ONNX Runtime at its best on the CPU. Its threads end when the session is dropped."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def program(text: str) -> Path:
    found = shutil.which(text)
    if found is None:
        raise argparse.ArgumentTypeError(f"{text} is not a program; build weft first")
    return Path(found).absolute()


def add_location_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weft", type=program, default=str(DEFAULT_WEFT), help="the command (default: build/weft)"
    )
    parser.add_argument(
        "--zoo",
        type=Path,
        default=zoo.DEFAULT_FOLDER,
        help="where the models are kept; missing ones are written (default: .cache/zoo)",
    )


def print_row(*cells: str) -> None:
    """One row of a Markdown table, shown at once since the next may take a while."""
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(*titles: str) -> None:
    print_row(*titles)
    print("|" + "---|" * len(titles))
