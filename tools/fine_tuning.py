"""Measure quantization-aware fine-tuning: one `weft train --loss distill` from a float model and a
folder of pictures to a Q/DQ file.

detector  the demo detector's mAP before and after, on two devices; ONNX Runtime runs the files
yolo      the loss of YOLOv7-tiny at 640 pixels, on one device and on two
"""

import argparse
import csv
import json
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import engines
import numpy as np
import zoo

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "detector"
TWO_DEVICES = "cpu:0,cpu:1"
CALIBRATION_SAMPLES = 128
EIGHT_BITS = "--schedule cosine --steps 2000 --learn-scales --freeze '*predict.weight*'"
DETECTOR_CASES = {
    "4-bit": "--weight-bits 4 --lr 3e-4 --schedule cosine --steps 500",
    "8-bit-cpu": f"--target cpu --lr 1e-4 {EIGHT_BITS}",
    "8-bit": f"--lr 2e-4 {EIGHT_BITS}",
}
YOLO_OPTIONS = "--size 640 --letterbox --batch 4 --epochs 5"


@dataclass(frozen=True)
class Job:
    weft: Path
    zoo: Path
    folder: Path
    cases: list[str]

    @property
    def pictures(self) -> Path:
        return self.folder / "pictures"

    def distill(self, model: Path, name: str, options: str) -> Path:
        """Writes NAME.onnx, with its log as NAME.csv and its trace as NAME.json."""
        output = self.folder / f"{name}.onnx"
        records = "--log", output.with_suffix(".csv"), "--trace", output.with_suffix(".json")
        files = model, "--data", self.pictures, "-o", output, *records
        engines.run_weft(self.weft, "train", *files, "--loss", "distill", *shlex.split(options))
        return output


def run_example(script: str, *arguments: str | Path) -> str:
    done = subprocess.run(
        [sys.executable, EXAMPLE / script, *arguments], stdout=subprocess.PIPE, text=True
    )
    if done.returncode != 0:
        raise SystemExit(f"{script} has failed")
    return done.stdout


def mean_precisions(model: Path) -> np.ndarray:
    """On the test scenes: at an IoU of 0.5, and from 0.5 to 0.95."""
    return np.array(run_example("evaluate.py", model).split()[-2:], float)


def pair(figures: np.ndarray) -> str:
    return " / ".join(f"{figure:.2f}" for figure in figures)


def measure_detector(job: Job) -> None:
    model = EXAMPLE / "detector.onnx"
    run_example("scenes.py", "--fine-tuning", job.pictures)
    exact = mean_precisions(model)
    print(f"mAP@0.5 / mAP@0.5:0.95; the float model has {pair(exact)}\n")
    engines.print_heading("Case", "Calibrated", "Fine-tuned", "Lost before", "Lost after")
    for name in job.cases:
        shared = f"--calibration-samples {CALIBRATION_SAMPLES} --devices {TWO_DEVICES}"
        tuned = job.distill(model, name, f"{DETECTOR_CASES[name]} {shared}")
        before = mean_precisions(tuned.with_suffix(".onnx.checkpoint.calibrated"))
        after = mean_precisions(tuned)
        engines.print_row(name, *map(pair, (before, after, exact - before, exact - after)))


def write_photographs(folder: Path) -> None:
    """Each as it is and mirrored."""
    from PIL import Image
    from skimage import data

    folder.mkdir()
    for name in zoo.PHOTOGRAPHS:
        pixels = getattr(data, name)()
        Image.fromarray(pixels).save(folder / f"{name}.jpg")
        Image.fromarray(pixels[:, ::-1]).save(folder / f"{name}-mirrored.jpg")


def read_losses(output: Path) -> np.ndarray:
    with output.with_suffix(".csv").open() as log:
        return np.array([row["loss"] for row in csv.DictReader(log)], float)


def weight_gradients(output: Path) -> str:
    """How many each device has computed in the last step."""
    events = json.loads(output.with_suffix(".json").read_text())["traceEvents"]
    steps = [event["args"] for event in events if event["ph"] == "X"]
    devices = [step["device"] for step in steps if "weight_gradient" in step["kernel"]]
    return ", ".join(f"{devices.count(device)} on {device}" for device in sorted(set(devices)))


def measure_yolo(job: Job) -> None:
    model = zoo.model_file(job.zoo, "yolov7-tiny")
    write_photographs(job.pictures)
    outputs = [
        job.distill(model, name, f"{YOLO_OPTIONS} --devices {devices}")
        for name, devices in (("one", "cpu"), ("two", TWO_DEVICES))
    ]
    one, two = map(read_losses, outputs)
    engines.print_heading("Step", "One device", "Two devices", "Relative difference")
    for step, (alone, shared) in enumerate(zip(one, two, strict=True), 1):
        difference = abs(shared / alone - 1)
        engines.print_row(str(step), f"{alone:.6f}", f"{shared:.6f}", f"{difference:.1e}")
    print(f"\nWeight gradients in a step on two devices: {weight_gradients(outputs[1])}")


MEASUREMENTS = {"detector": measure_detector, "yolo": measure_yolo}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument(
        "--case", action="append", choices=DETECTOR_CASES, help="of the detector (default: all)"
    )
    engines.add_location_arguments(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        job = Job(options.weft, options.zoo, Path(folder), options.case or list(DETECTOR_CASES))
        try:
            MEASUREMENTS[options.measurement](job)
        except engines.WeftError as error:
            raise SystemExit(str(error)) from error


if __name__ == "__main__":
    main()
