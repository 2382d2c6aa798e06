"""Time weft beside ONNX Runtime, or two devices beside two processes or one, as a Markdown table.

The two sides take turns for several rounds, so that both meet the same changes of load and clock.
Each turn loads the model afresh and warms it up; no thread of one side outlives its turn. A time
is the median over the rounds of each round's median, from host inputs to host outputs. A ratio is
the median of the rounds' ratios, with their range; above 1, weft (or two devices) is the faster.
"""

import argparse
import json
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import

import onnxruntime
import quantizers
import zoo
from engines import (
    WeftError,
    add_location_arguments,
    print_heading,
    print_row,
    reference_session,
    run_weft,
)

DEFAULT_MODELS = ("resnet50", "yolov7-tiny", "minilm", "mobilenetv2", "yolov7")
WARM_UP_RUNS, WARM_UP_SECONDS = 3, 0.2
ROUND_MILLISECONDS = 1000
FEWEST_RUNS = 5

Timer = Callable[[int], float]  # from a number of runs to their median, in milliseconds


@dataclass(frozen=True)
class Comparison:
    subject: Timer
    baseline: Timer


def time_weft(
    weft: Path, model: Path, inputs: Path, devices: str, threads: int, runs: int, *more: str
) -> float:
    placement = "--devices", devices, "--threads", str(threads), *more
    output = run_weft(weft, "bench", model, "-i", inputs, *placement, "--runs", runs, "--json")
    try:
        return float(json.loads(output)["median_ms"])
    except (ValueError, KeyError, TypeError) as error:
        raise WeftError(f"expected JSON with median_ms from bench; found {output!r}") from error


def time_onnxruntime(model: Path, inputs: zoo.Tensors, threads: int, runs: int) -> float:
    # The session must not outlive this call: its threads spin between runs.
    session = reference_session(model, threads)

    def seconds_for_one_run() -> float:
        start = time.perf_counter()
        session.run(None, inputs)
        return time.perf_counter() - start

    warm_up: list[float] = []
    while len(warm_up) < WARM_UP_RUNS or sum(warm_up) < WARM_UP_SECONDS:
        warm_up.append(seconds_for_one_run())
    return 1000 * statistics.median(seconds_for_one_run() for _ in range(runs))


def against_onnxruntime(options: argparse.Namespace, name: str, scratch: Path) -> Comparison:
    model, file = zoo.model_file(options.zoo, name), scratch / "inputs.npz"
    inputs = zoo.write_inputs(file, name, options.batch, options.tokens)
    return Comparison(
        lambda runs: time_weft(options.weft, model, file, "cpu", options.threads, runs),
        lambda runs: time_onnxruntime(model, inputs, options.threads, runs),
    )


def against_processes(options: argparse.Namespace, name: str, scratch: Path) -> Comparison:
    model, whole, half = zoo.model_file(options.zoo, name), scratch / "a.npz", scratch / "b.npz"
    zoo.write_inputs(whole, name, options.batch, options.tokens)
    zoo.write_inputs(half, name, options.batch // 2, options.tokens)

    def time_processes(runs: int) -> float:
        arguments = options.weft, model, half, "cpu", options.threads // 2, runs
        with ThreadPoolExecutor(2) as pool:
            processes = [pool.submit(time_weft, *arguments) for _ in range(2)]
        # Throughputs add, so this is the time in which the two finish a whole batch.
        return statistics.harmonic_mean([process.result() for process in processes])

    return Comparison(
        lambda runs: time_weft(options.weft, model, whole, "cpu:0,cpu:1", options.threads, runs),
        time_processes,
    )


def against_one_device(options: argparse.Namespace, name: str, scratch: Path) -> Comparison:
    model, file = zoo.model_file(options.zoo, name), scratch / "inputs.npz"
    zoo.write_inputs(file, name, options.batch, options.tokens)
    job, threads = (options.weft, model, file), options.threads
    return Comparison(
        lambda runs: time_weft(*job, "cpu:0,cpu:1", threads, runs, "--strategy", "pipeline"),
        lambda runs: time_weft(*job, "cpu", threads // 2, runs),
    )


def against_one_stream(options: argparse.Namespace, name: str, scratch: Path) -> Comparison:
    model, file = zoo.model_file(options.zoo, name), scratch / "inputs.npz"
    zoo.write_inputs(file, name, options.batch, options.tokens)
    job = options.weft, model, file, "cpu", options.threads
    return Comparison(
        lambda runs: time_weft(*job, runs, "--streams", str(options.threads)),
        lambda runs: time_weft(*job, runs, "--streams", "1"),
    )


def first_results(options: argparse.Namespace, name: str, scratch: Path) -> Comparison:
    """weft's whole process, beside only the creation of a session and its first run."""
    model, file = zoo.model_file(options.zoo, name), scratch / "inputs.npz"
    inputs = zoo.write_inputs(file, name, options.batch, options.tokens)

    def median_of(work: Callable[[], object], runs: int) -> float:
        times = []
        for _ in range(runs):
            start = time.perf_counter()
            kept = work()  # a session's end does not count
            times.append(time.perf_counter() - start)
            del kept
        return 1000 * statistics.median(times)

    def start_onnxruntime() -> object:
        session = reference_session(model, options.threads)
        session.run(None, inputs)
        return session

    arguments = "run", model, "-i", file, "--devices", "cpu", "--threads", options.threads
    return Comparison(
        partial(median_of, partial(run_weft, options.weft, *arguments)),
        partial(median_of, start_onnxruntime),
    )


def measure(comparison: Comparison, rounds: int, runs: int | None) -> list[str]:
    """The table's cells: both times, then the ratio of speeds and its range."""
    if runs is None:
        runs = max(FEWEST_RUNS, round(ROUND_MILLISECONDS / comparison.baseline(1)))
    subject: list[float] = []
    baseline: list[float] = []
    turns = [(subject, comparison.subject), (baseline, comparison.baseline)]
    for _ in range(rounds):
        for times, timer in turns:
            times.append(timer(runs))
        turns.reverse()
    ratios = [theirs / ours for ours, theirs in zip(subject, baseline, strict=True)]
    medians = [f"{statistics.median(values):.2f}" for values in (subject, baseline, ratios)]
    return [*medians, f"{min(ratios):.2f} to {max(ratios):.2f}"]


def print_int8_rows(options: argparse.Namespace, name: str, scratch: Path) -> None:
    """Each INT8 file beside weft on the float model, and beside ONNX Runtime on its best file."""
    model, file = zoo.model_file(options.zoo, name), scratch / "inputs.npz"
    inputs = zoo.write_inputs(file, name, options.batch, options.tokens)
    versions = quantizers.write_versions(options.weft, name, model, scratch)

    def weft_on(path: Path) -> Timer:
        return partial(time_weft, options.weft, path, file, "cpu", options.threads)

    peers = [partial(time_onnxruntime, path, inputs, options.threads) for path in versions.values()]
    best = min(peers, key=lambda peer: peer(2 * FEWEST_RUNS))
    for maker, path in versions.items():
        turns = options.rounds, options.runs
        beside_peer = measure(Comparison(weft_on(path), best), *turns)
        beside_float = measure(Comparison(weft_on(path), weft_on(model)), *turns)
        print_row(zoo.label(name, options.tokens), maker, *beside_peer, *beside_float[1:])


def processor() -> str:
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
    name = fields.get("model name", platform.processor() or platform.machine())
    if "cpu family" in fields:  # a virtual machine's name for its processor is often vague
        name += f" (family {fields['cpu family']}, model {fields.get('model')})"
    return f"{name}, {os.cpu_count()} logical processors"


def print_conditions(options: argparse.Namespace) -> None:
    versions = run_weft(options.weft, "--version").strip()
    if not (options.scaling or options.pipeline or options.streams):
        versions += f", ONNX Runtime {onnxruntime.__version__}"
    print(f"{processor()}; {platform.system()} {platform.machine()}; {versions}.")
    print(f"Batch {options.batch}, {options.threads} threads in all, {options.rounds} rounds.\n")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    zoo.add_names_argument(parser, DEFAULT_MODELS)
    add_location_arguments(parser)
    parser.add_argument(
        "--batch", type=zoo.positive, help="default: 1; 8 with --scaling, 16 with --pipeline"
    )
    parser.add_argument("--tokens", type=zoo.positive, default=zoo.DEFAULT_TOKENS)
    parser.add_argument("--threads", type=zoo.positive, default=2, help="in all (default: 2)")
    parser.add_argument("--rounds", type=zoo.positive, default=5, help="default: 5")
    parser.add_argument("--runs", type=zoo.positive, help="per turn (default: about a second's)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--scaling",
        action="store_true",
        help="time cpu:0,cpu:1 beside two simultaneous processes, each with half of the batch "
        "and of the threads",
    )
    mode.add_argument(
        "--pipeline",
        action="store_true",
        help="time a pipeline of two stages on cpu:0,cpu:1 beside one such device",
    )
    mode.add_argument(
        "--streams", action="store_true", help="time a stream for each thread beside one stream"
    )
    mode.add_argument(
        "--start-up",
        action="store_true",
        help="time a whole `weft run` beside ONNX Runtime's creation of a session and first run",
    )
    mode.add_argument(
        "--int8",
        action="store_true",
        help="quantize with weft and with ONNX Runtime, and time each file in weft, beside ONNX "
        "Runtime on the file that it is fastest with and beside weft on the float model",
    )
    options = parser.parse_args()
    options.batch = options.batch or (8 if options.scaling else 16 if options.pipeline else 1)
    if options.pipeline and options.threads % 2:
        parser.error("--pipeline gives each device half of --threads, so that must be even")
    if options.scaling and (options.batch % 2 or options.threads % 2):
        parser.error("--scaling halves --batch and --threads, so both must be even")
    return options


def main() -> None:
    options = parse_options()
    print_conditions(options)
    if options.int8:
        peer = "ONNX Runtime's best, ms", "Speed ratio", "Range"
        print_heading("Model", "Quantizer", "weft, ms", *peer, "float32, ms", *peer[1:])
        with tempfile.TemporaryDirectory() as scratch:
            for name in options.names:
                print_int8_rows(options, name, Path(scratch))
        return
    if options.scaling:
        compare, titles = against_processes, ("Two devices, ms", "Two processes, ms")
    elif options.pipeline:
        compare, titles = against_one_device, ("Two stages, ms", "One device, ms")
    elif options.streams:
        compare, titles = against_one_stream, ("Several streams, ms", "One stream, ms")
    elif options.start_up:
        compare, titles = first_results, ("weft, ms", "ONNX Runtime, ms")
    else:
        compare, titles = against_onnxruntime, ("weft, ms", "ONNX Runtime, ms")
    print_heading("Model", *titles, "Speed ratio", "Range")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            cells = measure(compare(options, name, Path(scratch)), options.rounds, options.runs)
            print_row(zoo.label(name, options.tokens), *cells)


if __name__ == "__main__":
    try:
        main()
    except WeftError as failure:
        raise SystemExit(failure) from None
