"""Check weft's answers on the zoo's models, and print a Markdown table. Exits with 1 on a failure.

On one device, each output must be within a relative error of 1e-4 of ONNX Runtime's (the norm of
the difference over the norm). On two and on three devices, a batch of 5 must give the same bits as
on one, and the trace must show each device doing its share of the convolutions and matrix products.

A detector must give ONNX Runtime's detections, of which those with equal scores within the
tolerance may change places. The work that it must divide is that of its convolutions.
"""

import argparse
import json
import math
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import zoo
from detectors import BOX, CLASS, PICTURE, SCORE
from engines import (
    WeftError,
    add_location_arguments,
    print_heading,
    print_row,
    reference_session,
    run_weft,
)

TOLERANCE = 1e-4
SPLIT_BATCH = 5  # divides unevenly among two devices and among three
SEQUENCE_LENGTHS = (2, 7, 33, zoo.DEFAULT_TOKENS, 384)
DEVICE_LISTS = ("cpu:0,cpu:1", "cpu:0,cpu:1,cpu:2")
CONTRACTIONS = {"Conv", "MatMul", "Gemm"}
FEWEST_DETECTIONS = 20  # for each picture, on average
UNDIVIDED_SHARE = 0.05  # of the work, which a device may do beyond that of its samples

Verdict = tuple[bool, str]  # passed, and what was found


@dataclass(frozen=True)
class Run:
    outputs: zoo.Tensors
    work: Counter[str]  # by device: the floating-point operations of its contractions


def work_by_device(trace: dict[str, Any], operators: set[str]) -> Counter[str]:
    work: Counter[str] = Counter()
    for event in trace["traceEvents"]:
        details = event.get("args", {})
        if operators.intersection(details.get("ops", ())):
            work[details["device"]] += details["flops"]
    return work


def layout(tensors: zoo.Tensors) -> str:
    return ", ".join(f"{name} {x.dtype}{list(x.shape)}" for name, x in sorted(tensors.items()))


def require_same_layout(found: zoo.Tensors, expected: zoo.Tensors) -> None:
    if layout(found) != layout(expected):
        raise WeftError(f"expected the outputs {layout(expected)}; found {layout(found)}")


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    exact = expected.astype(np.float64)
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


def same_detections(found: np.ndarray, expected: np.ndarray, batch: int) -> Verdict:
    if len(expected) < FEWEST_DETECTIONS * batch:
        return False, f"ONNX Runtime has only {len(expected)} detections"
    if not np.array_equal(found[:, PICTURE], expected[:, PICTURE]):
        return False, "the pictures have other numbers of detections"
    nearest = np.abs(expected[:, None] - found[None]).sum(2).argmin(1)
    paired, exact = found[nearest], [PICTURE, CLASS]
    if len(set(nearest)) < len(found) or not np.array_equal(paired[:, exact], expected[:, exact]):
        return False, "other boxes or classes are kept"
    errors = [
        relative_error(paired[:, BOX], expected[:, BOX]),
        relative_error(paired[:, SCORE], expected[:, SCORE]),
        np.abs(found[:, SCORE] / expected[:, SCORE] - 1).max(),  # in their own order
    ]
    error = float(np.max(errors))
    return error < TOLERANCE, f"{len(found)} detections, relative error {error:.1e}"


class Case:
    """One model with one set of inputs."""

    def __init__(self, weft: Path, model: Path, inputs: Path, name: str, batch: int) -> None:
        self.weft, self.model, self.inputs, self.batch = weft, model, inputs, batch
        self.detections = zoo.MODELS[name].detections

    def run(self, devices: str) -> Run:
        with tempfile.TemporaryDirectory() as scratch:
            outputs, trace = Path(scratch, "outputs.npz"), Path(scratch, "trace.json")
            files = "-i", self.inputs, "-o", outputs, "--trace", trace
            run_weft(self.weft, "run", self.model, *files, "--devices", devices)
            with np.load(outputs) as arrays:
                operators = {"Conv"} if self.detections else CONTRACTIONS
                return Run(dict(arrays), work_by_device(json.loads(trace.read_text()), operators))

    @cached_property
    def on_one_device(self) -> Run:
        return self.run("cpu")

    def matches_onnxruntime(self) -> Verdict:
        session = reference_session(self.model, threads=0)
        names = [output.name for output in session.get_outputs()]
        with np.load(self.inputs) as inputs:
            expected = dict(zip(names, session.run(names, dict(inputs)), strict=True))
        found = self.on_one_device.outputs
        require_same_layout(found, expected)
        if self.detections:
            return same_detections(self.detections(found), self.detections(expected), self.batch)
        # Unlike the built-in max, this one keeps a NaN, which then fails the comparison.
        error = float(np.max([relative_error(found[name], expected[name]) for name in names]))
        return error < TOLERANCE, f"relative error {error:.1e}"

    def divides_among(self, devices: str) -> Verdict:
        whole, divided = self.on_one_device, self.run(devices)
        require_same_layout(divided.outputs, whole.outputs)
        for name, output in whole.outputs.items():
            if divided.outputs[name].tobytes() != output.tobytes():
                return (
                    False,
                    f"{name} differs by {relative_error(divided.outputs[name], output):.1e}",
                )
        if whole.work.total() == 0:
            return False, "same bits, but the trace on one device shows no contraction"
        shares = [divided.work[device] / whole.work.total() for device in devices.split(",")]
        fair = math.ceil(self.batch / len(shares)) / self.batch
        passed = all(0 < share <= fair + UNDIVIDED_SHARE for share in shares)
        return passed, "same bits; work " + " + ".join(f"{share:.0%}" for share in shares)


def checks(
    weft: Path, model: Path, name: str, scratch: Path
) -> Iterator[tuple[str, int, str, Callable[[], Verdict]]]:
    """Each check of one model, after the model's label, the batch size and the devices."""
    lengths = SEQUENCE_LENGTHS if zoo.MODELS[name].takes_tokens else (zoo.DEFAULT_TOKENS,)
    fixed_batch = zoo.MODELS[name].fixed_batch
    for tokens in lengths:
        for batch in (fixed_batch,) if fixed_batch else (1, SPLIT_BATCH):
            inputs = scratch / f"{name}-{batch}-{tokens}.npz"
            zoo.write_inputs(inputs, name, batch, tokens)
            case, label = Case(weft, model, inputs, name, batch), zoo.label(name, tokens)
            yield label, batch, "cpu", case.matches_onnxruntime
            if batch > 1:
                for devices in DEVICE_LISTS:
                    yield label, batch, devices, partial(case.divides_among, devices)


def verdict_of(check: Callable[[], Verdict]) -> Verdict:
    try:
        return check()
    except WeftError as failure:
        print(failure, file=sys.stderr)
        return False, "an error, given on standard error"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    zoo.add_names_argument(parser)
    add_location_arguments(parser)
    options = parser.parse_args()
    models = {name: zoo.model_file(options.zoo, name) for name in options.names}

    print_heading("Model", "Batch", "Devices", "Found", "Result")
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, model in models.items():
            for label, batch, devices, check in checks(options.weft, model, name, Path(scratch)):
                passed, found = verdict_of(check)
                print_row(label, str(batch), devices, found, "ok" if passed else "FAILED")
                results.append(passed)
    print(f"\n{sum(results)} of {len(results)} checks passed.")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
