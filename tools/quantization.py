"""Measure weft's quantizer beside ONNX Runtime's, with default options unless a row names others.

classifier   accuracy of a Fashion-MNIST classifier on the 10,000 test pictures
resnet       how often trained ResNet-50 keeps its top class on crops of photographs
calibration  time and memory of entropy calibration of YOLOv7-tiny
"""

import argparse
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import

import engines
import numpy as np
import onnx
import onnxruntime
import zoo
from onnxruntime import quantization

CALIBRATION_SAMPLES = 256
RESNET_CALIBRATION, RESNET_CROPS = 64, 500
PEER_SETTINGS: dict[str, dict[str, object]] = {
    "ONNX Runtime": {},
    "ONNX Runtime, per channel, symmetric": {
        "per_channel": True,
        "extra_options": {"ActivationSymmetric": True},
    },
    "ONNX Runtime, per channel": {"per_channel": True},
}
YOLO_PICTURES, YOLO_SHAPE = 32, (3, 640, 640)


class Pictures(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, pictures: np.ndarray) -> None:
        self.rest: Iterator[np.ndarray] = iter(pictures)

    def get_next(self) -> dict[str, np.ndarray] | None:
        picture = next(self.rest, None)
        return None if picture is None else {"images": picture[None]}


def quantize_with_peer(model: Path, pictures: np.ndarray, output: Path, **options: object) -> Path:
    """After the preparation that ONNX Runtime recommends, which folds batch norm."""
    logging.disable(logging.WARNING)
    prepared = output.with_suffix(".prepared.onnx")
    quantization.quant_pre_process(model, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(prepared, output, Pictures(pictures), **options)
    return output


def scores_of_peer(model: Path, pictures: np.ndarray, batch: int) -> np.ndarray:
    """Of the graph as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    parts = np.array_split(pictures, -(-len(pictures) // batch))
    return np.concatenate([session.run(None, {"images": part})[0] for part in parts])


@dataclass(frozen=True)
class Bench:
    weft: Path
    zoo: Path
    folder: Path

    def quantize(self, model: Path, pictures: np.ndarray, *options: str) -> Path:
        data, output = self.folder / "data.npz", self.folder / "weft.onnx"
        np.savez(data, images=pictures)
        engines.run_weft(self.weft, "quantize", model, "--data", data, "-o", output, *options)
        return output

    def scores(self, model: Path, pictures: np.ndarray, batch: int) -> np.ndarray:
        given, written = self.folder / "in.npy", self.folder / "out.npy"
        np.save(given, pictures)
        engines.run_weft(
            self.weft, "run", model, "-i", given, "-o", written, "--micro-batch", batch
        )
        return np.asarray(np.load(written))


def percent(hits: np.ndarray) -> str:
    return f"{100 * hits.mean():.2f}"


def measure_classifier(bench: Bench) -> None:
    import fashion

    plain, boxed = bench.zoo / "fashion.onnx", bench.folder / "boxed.onnx"
    if not plain.exists():
        bench.zoo.mkdir(parents=True, exist_ok=True)
        fashion.write_classifier(bench.folder / plain.name)
        shutil.move(bench.folder / plain.name, plain)
    onnx.save(fashion.with_boxes(onnx.load(plain)), boxed)
    samples = fashion.read_split("train")[0][:CALIBRATION_SAMPLES]
    pictures, labels = fashion.read_split("t10k")
    engines.print_heading("Output", "Float, %", "weft, %", "ONNX Runtime, %", "Same top class, %")
    for title, model in (("Scores", plain), ("Boxes and scores", boxed)):
        own = bench.quantize(model, samples)
        peer = quantize_with_peer(model, samples, bench.folder / "peer.onnx")
        results = [bench.scores(file, pictures, 100) for file in (model, own)]
        results += [scores_of_peer(file, pictures, 100) for file in (peer, own)]
        tops = [scores[:, -fashion.CLASSES :].argmax(1) for scores in results]
        accuracies = (percent(top == labels) for top in tops[:3])
        engines.print_row(title, *accuracies, percent(tops[1] == tops[3]))


def crops(count: int, seed: int) -> np.ndarray:
    """Random squares of at least a third of a photograph's shorter side, half of them mirrored."""
    from PIL import Image
    from skimage import data

    random = np.random.default_rng(seed)
    photographs = [getattr(data, name)() for name in zoo.PHOTOGRAPHS] + [
        data.stereo_motorcycle()[0]
    ]
    found = np.empty((count, 3, zoo.IMAGENET_SIDE, zoo.IMAGENET_SIDE), np.float32)
    for index, crop in enumerate(found):
        pixels = photographs[index % len(photographs)][:, :: random.choice((1, -1))]
        side = round(min(pixels.shape[:2]) * random.uniform(1 / 3, 1))
        top, left = (random.integers(length - side + 1) for length in pixels.shape[:2])
        square = Image.fromarray(pixels[top : top + side, left : left + side])
        levels = np.asarray(square.resize(crop.shape[1:])) / 255
        crop[:] = ((levels - zoo.IMAGENET_MEAN) / zoo.IMAGENET_DEVIATION).transpose(2, 0, 1)
    return found


def measure_resnet(bench: Bench) -> None:
    model = zoo.model_file(bench.zoo, "resnet50-trained")
    samples, pictures = crops(RESNET_CALIBRATION, seed=1), crops(RESNET_CROPS, seed=2)
    exact = bench.scores(model, pictures, 4)
    results = {}
    for title, options in (("weft", ()), ("weft, `--target cpu`", ("--target", "cpu"))):
        results[title] = bench.scores(bench.quantize(model, samples, *options), pictures, 4)
    for title, settings in PEER_SETTINGS.items():
        peer = quantize_with_peer(model, samples, bench.folder / "peer.onnx", **settings)
        results[title] = bench.scores(peer, pictures, 4)
    engines.print_heading("Quantizer", "Top class as in float, %", "Logits' signal to noise, dB")
    for title, found in results.items():
        noise = np.sum((found - exact) ** 2) / np.sum((exact - exact.mean(1, keepdims=True)) ** 2)
        same = found.argmax(1) == exact.argmax(1)
        engines.print_row(title, percent(same), f"{-10 * np.log10(noise):.1f}")


def write_noise(path: Path, count: int) -> None:
    """A picture at a time, so that this process stays small."""
    random = np.random.default_rng(0)
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, *YOLO_SHAPE)}
    with (
        zipfile.ZipFile(path, "w") as file,
        file.open("images.npy", "w", force_zip64=True) as entry,
    ):
        np.lib.format.write_array_header_1_0(entry, header)
        for _ in range(count):
            entry.write(random.random(YOLO_SHAPE, np.float32).tobytes())


def print_cost(title: str, count: int, *command: str | int | Path) -> None:
    """GNU time starts the command, which therefore inherits no peak from this process."""
    start = time.monotonic()
    words = ["time", "--format=%M", *map(str, command)]
    done = subprocess.run(words, check=True, capture_output=True, text=True)
    seconds, megabytes = time.monotonic() - start, int(done.stderr.split()[-1]) * 1024 / 1e6
    engines.print_row(title, str(count), f"{seconds:.1f}", f"{megabytes:.0f}")


def measure_calibration(bench: Bench) -> None:
    model = zoo.model_file(bench.zoo, "yolov7-tiny")
    data, output = bench.folder / "data.npz", bench.folder / "out.onnx"
    own = bench.weft, "quantize", model, "--data", data, "--batch", 1, "--method", "entropy"
    engines.print_heading("Quantizer", "Pictures", "Seconds", "Peak memory, MB")
    write_noise(data, YOLO_PICTURES)
    for _ in range(2):
        print_cost("weft", YOLO_PICTURES, *own, "-o", output)
        peer = sys.executable, __file__, "--peer-entropy", model, data, output
        print_cost("ONNX Runtime", YOLO_PICTURES, *peer)
    write_noise(data, 10 * YOLO_PICTURES)
    print_cost("weft", 10 * YOLO_PICTURES, *own, "-o", output)


MEASUREMENTS = {
    "classifier": measure_classifier,
    "resnet": measure_resnet,
    "calibration": measure_calibration,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measurement", choices=MEASUREMENTS, nargs="?", default="classifier")
    parser.add_argument("--peer-entropy", type=Path, nargs=3, help=argparse.SUPPRESS)
    engines.add_location_arguments(parser)
    options = parser.parse_args()
    if options.peer_entropy:
        model, data, output = options.peer_entropy
        method = quantization.CalibrationMethod.Entropy
        quantization.quantize_static(
            model, output, Pictures(np.load(data)["images"]), calibrate_method=method
        )
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            MEASUREMENTS[options.measurement](Bench(options.weft, options.zoo, Path(folder)))
        except engines.WeftError as error:
            raise SystemExit(str(error)) from error


if __name__ == "__main__":
    main()
