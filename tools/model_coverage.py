"""Check that well-known models give ONNX Runtime's answers, and print a Markdown table.

Each model is fetched or exported once, and then used as a program would use it: a decoder
generates 20 tokens from its own cache, and a voice detector carries its state over 100 chunks.
Exits with 1 unless, at a batch of 1 and at a larger one:

- Every output of every call is within a relative error of 1e-4 of ONNX Runtime's. Detections
  whose scores tie within that may change places. A form that rounds its activations to 8 or 16 bits
  may instead be at most 1.25 times as far from the float32 model as it is in ONNX Runtime.
- Two devices give the same bits as one, and the trace shows each doing its share of the products.

This needs the Python module weft: `pip install .`, or PYTHONPATH=build/python.
"""

import argparse
import math
import os
import shutil
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import coverage_files as files
import coverage_uses as uses
import numpy as np
import parity
import zoo
from detectors import Tensors
from engines import print_heading, print_row, reference_session

try:
    from weft import Error, InferenceSession  # type: ignore[attr-defined,unused-ignore]
except ImportError:
    raise SystemExit("this needs the Python module weft; see docs/coverage.md") from None

TWO_DEVICES = "cpu:0,cpu:1"
ROUNDING_MARGIN = 1.25
FEWEST_DETECTIONS, LEAST_SCORE = 5, 0.25  # for each picture
PRODUCTS = parity.CONTRACTIONS | {
    "Attention",
    "DynamicQuantizeMatMul",
    "FusedConv",
    "FusedMatMul",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "MultiHeadAttention",
}


class Mismatch(Exception):
    pass


@dataclass(frozen=True)
class Model:
    folder: str
    write: Callable[[Path], None] | None  # fills the folder, unless that is converted
    use: Callable[[uses.Run, int], None]
    batches: tuple[int, ...] = (1, 3)  # the last is divided, unless it is 1
    detections: Callable[[Tensors], list[Tensors]] | None = None
    original: "Model | None" = None
    convert: Callable[[Path, Path], None] | None = None  # makes each file from the original's
    rounds_activations: bool = False


def exported(
    folder: str, repository: str, task: str, use: Callable[[uses.Run, int], None]
) -> Model:
    return Model(folder, partial(files.export_with_optimum, repository, task), use)


def form(
    original: Model, suffix: str, convert: Callable[[Path, Path], None], rounds: bool = False
) -> Model:
    changes: dict[str, Any] = {"folder": f"{original.folder}-{suffix}", "write": None}
    return replace(
        original, original=original, convert=convert, rounds_activations=rounds, **changes
    )


def fused(original: Model, family: str, heads: int, width: int) -> Model:
    return form(original, "fused", partial(files.fuse_transformer, family, heads, width))


def silero(use: Callable[[uses.Run, int], None], *batches: int) -> Model:
    return Model("silero-vad", files.copy_silero, use, batches)


def ultralytics(folder: str, architecture: str, **settings: int) -> Model:
    def write(into: Path) -> None:
        files.write_ultralytics(architecture, into, **settings)

    return Model(folder, write, uses.detect_in_noise, detections=uses.ultralytics_detections)


DETR = exported("detr", "facebook/detr-resnet-50", "object-detection", uses.detect_in_photographs)
VIT = exported(
    "vit", "google/vit-base-patch16-224", "image-classification", uses.look_at_photographs
)
GPT2 = exported(
    "distilgpt2", "distilbert/distilgpt2", "text-generation-with-past", uses.generate_text
)
WHISPER = replace(
    exported(
        "whisper-tiny",
        "openai/whisper-tiny",
        "automatic-speech-recognition-with-past",
        partial(uses.transcribe, False),
    ),
    batches=(1, 2),
)
MINILM = Model("minilm", partial(files.download_minilm, "model.onnx"), uses.embed_sentences)
MINILM_QUANTIZED = Model(
    "minilm-quantized",
    partial(files.download_minilm, "model_quantized.onnx"),
    uses.embed_sentences,
    original=MINILM,
    rounds_activations=True,
)
MINILM_FUSED = fused(MINILM, "bert", 12, 384)

MODELS = {
    "detr": DETR,
    "detr-saved": form(DETR, "saved", files.save_optimized),
    "vit": VIT,
    "vit-fused": fused(VIT, "vit", 12, 768),
    "distilgpt2": GPT2,
    "distilgpt2-fused": fused(GPT2, "gpt2", 12, 768),
    "whisper-tiny": WHISPER,
    "whisper-tiny-merged": replace(WHISPER, use=partial(uses.transcribe, True)),
    "whisper-tiny-fused": fused(WHISPER, "bart", 6, 384),
    "minilm": MINILM,
    "minilm-quantized": MINILM_QUANTIZED,
    "minilm-quantized-saved": replace(
        form(MINILM_QUANTIZED, "saved", files.save_optimized), rounds_activations=True
    ),
    "minilm-fp16": form(MINILM, "fp16", files.to_float16, rounds=True),
    "minilm-q4": form(MINILM, "q4", files.to_four_bits),
    "minilm-saved": form(MINILM, "saved", files.save_optimized),
    "minilm-fused": MINILM_FUSED,
    "minilm-fused-fp16": form(MINILM_FUSED, "fp16", files.to_float16, rounds=True),
    "minilm-fused-int8": form(MINILM_FUSED, "int8", files.to_eight_bits, rounds=True),
    "silero-vad": silero(partial(uses.detect_voice, "silero_vad.onnx", (16000, 8000)), 1, 3),
    "silero-vad-16k": silero(
        partial(uses.detect_voice, "silero_vad_16k_op15.onnx", (16000,)), 1, 3
    ),
    "silero-vad-sequence": silero(uses.detect_voice_in_blocks, 1),
    "mask-rcnn": Model(
        "mask-rcnn",
        files.write_mask_rcnn,
        uses.segment_noise,
        (len(files.MASK_RCNN_PICTURES),),
        uses.mask_rcnn_detections,
    ),
    "yolo26": ultralytics("yolo26", "yolo26n", nms=False),
    "yolo11-nms": ultralytics("yolo11-nms", "yolo11n", nms=True, batch=3),
}


def model_file(root: Path, model: Model, name: str) -> Path:
    """Made first if it is not there. An interrupted export is not taken for the model."""
    folder = root / model.folder
    if (folder / name).exists():
        return folder / name
    unfinished = root / f"{model.folder}.{os.getpid()}.part"
    source = model.original and model.convert and model_file(root, model.original, name)
    print(f"writing {folder / name}", file=sys.stderr)
    unfinished.mkdir(parents=True)
    try:
        with redirect_stdout(sys.stderr):
            if model.write:
                model.write(unfinished)
            elif model.convert and source:
                model.convert(source, unfinished / name)
        folder.mkdir(exist_ok=True)
        for file in unfinished.iterdir():
            file.replace(folder / file.name)
    except ImportError as error:
        raise SystemExit(f"{model.folder} needs tools/requirements.txt: {error}") from error
    finally:
        shutil.rmtree(unfinished)
    return folder / name


@dataclass(frozen=True)
class Call:
    file: str
    inputs: Tensors
    outputs: Tensors


@dataclass
class Engine:
    """A session for each of a model's files: weft's on some devices, or else ONNX Runtime's."""

    root: Path
    model: Model
    devices: str | None = None
    threads: int = 2
    traces: bool = False
    sessions: dict[str, Any] = field(default_factory=dict)
    work: Counter[str] = field(default_factory=Counter)  # by device, in the latest use

    def open(self, path: Path) -> object:
        if not self.devices:
            return reference_session(path, self.threads)
        return InferenceSession(path, devices=self.devices, threads=self.threads, trace=self.traces)

    def call(self, file: str, offered: Tensors) -> Call:
        if file not in self.sessions:
            self.sessions[file] = self.open(model_file(self.root, self.model, file))
        session = self.sessions[file]
        inputs = {port.name: offered[port.name] for port in session.get_inputs()}
        names = [port.name for port in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, inputs), strict=True))
        if self.traces:
            operators = {"Conv"} if self.model.detections else PRODUCTS
            self.work += parity.work_by_device(session.trace(), operators)
        return Call(file, inputs, outputs)

    def use(self, batch: int) -> list[Call]:
        calls: list[Call] = []

        def run(file: str, inputs: Tensors) -> Tensors:
            calls.append(self.call(file, inputs))
            return calls[-1].outputs

        self.work.clear()
        self.model.use(run, batch)
        return calls


def error_of(found: np.ndarray, expected: np.ndarray) -> float:
    if np.array_equal(found, expected):
        return 0
    return parity.relative_error(found, expected) if expected.dtype.kind == "f" else math.inf


def detection_errors(found: Tensors, expected: Tensors) -> list[float]:
    confident = np.count_nonzero(expected["scores"] > LEAST_SCORE)
    if confident < FEWEST_DETECTIONS:
        raise Mismatch(f"ONNX Runtime has only {confident} detections in a picture")
    distances = np.abs(expected["boxes"][:, None] - found["boxes"]).sum(2)
    nearest = np.where(expected["labels"][:, None] == found["labels"], distances, np.inf).argmin(1)
    in_order = error_of(found["scores"], expected["scores"])
    return [in_order, *(error_of(found[name][nearest], expected[name]) for name in expected)]


def largest_error(model: Model, found: list[Call], expected: list[Call]) -> float:
    errors = []
    for ours, theirs in zip(found, expected, strict=True):
        if parity.layout(ours.outputs) != parity.layout(theirs.outputs):
            raise Mismatch(
                f"expected {parity.layout(theirs.outputs)}; found {parity.layout(ours.outputs)}"
            )
        if not model.detections:
            errors += [error_of(ours.outputs[name], x) for name, x in theirs.outputs.items()]
            continue
        pictures = model.detections(ours.outputs), model.detections(theirs.outputs)
        for pair in zip(*pictures, strict=True):
            errors += detection_errors(*pair)
    return float(np.max(errors))  # unlike the built-in max, it keeps a NaN


def in_float32(model: Model) -> Model:
    return in_float32(model.original) if model.original else model


def check_answers(root: Path, model: Model, found: list[list[Call]]) -> str:
    """`found` has weft's calls for each of the model's batch sizes."""

    def calls_of(source: Model) -> list[Call]:
        engine = Engine(root, source)
        return [call for batch in model.batches for call in engine.use(batch)]

    ours, theirs = sum(found, []), calls_of(model)
    error = largest_error(model, ours, theirs)
    passed, text = error < parity.TOLERANCE, f"{error:.1e}"
    if model.rounds_activations:
        exact = calls_of(in_float32(model))
        our_loss, their_loss = (largest_error(model, calls, exact) for calls in (ours, theirs))
        passed = our_loss <= ROUNDING_MARGIN * their_loss
        text += f"; from float32 {our_loss:.1e}, ONNX Runtime {their_loss:.1e}"
    if not passed:
        raise Mismatch(f"relative error {text}")
    return text


def check_two_devices(one: Engine, whole: list[Call]) -> str:
    """`whole` is the engine's latest use, at the largest batch."""
    batch, two = one.model.batches[-1], Engine(one.root, one.model, TWO_DEVICES, traces=True)
    for divided, call in zip(two.use(batch), whole, strict=True):
        for name, output in call.outputs.items():
            other = divided.outputs[name]
            if other.shape != output.shape or other.tobytes() != output.tobytes():
                raise Mismatch(f"{name} of {call.file} differs on two devices")
    if batch == 1:
        return "same bits"
    if one.work.total() == 0:
        raise Mismatch("the trace shows no product")
    shares = [two.work[device] / one.work.total() for device in TWO_DEVICES.split(",")]
    text = " + ".join(f"{share:.0%}" for share in shares)
    if not all(0 < s <= math.ceil(batch / 2) / batch + parity.UNDIVIDED_SHARE for s in shares):
        raise Mismatch(f"the devices do {text} of the work")
    return f"same bits; {text}"


def check(root: Path, model: Model) -> list[str]:
    one = Engine(root, model, "cpu", traces=True)
    found = [one.use(batch) for batch in model.batches]
    one.sessions.clear()
    return [check_answers(root, model, found), check_two_devices(one, found[-1])]


def measure(root: Path, model: Model, rounds: int) -> list[str]:
    """CPU time for all the calls at the smallest batch: weft's, its plans', and ONNX Runtime's."""
    ours, theirs = Engine(root, model, "cpu", threads=1), Engine(root, model, threads=1)
    calls = theirs.use(model.batches[0])

    def milliseconds(engine: Engine, some: list[Call]) -> float:
        start = time.process_time()
        for call in some:
            engine.sessions[call.file].run(None, call.inputs)
        return 1000 * (time.process_time() - start)

    # The first call to a file also prepares its weights. Later ones pay only for new shapes.
    firsts = {call.file: call for call in reversed(calls)}
    for file, call in firsts.items():
        ours.call(file, call.inputs)
    with_planning = milliseconds(ours, calls)
    turns: list[tuple[Engine, list[float]]] = [(ours, []), (theirs, [])]
    for index in range(rounds):
        for engine, times in turns[:: -1 if index % 2 else 1]:
            times.append(milliseconds(engine, calls))
    (_, our_times), (_, their_times) = turns
    ratio = statistics.median(b / a for a, b in zip(our_times, their_times, strict=True))
    figures = with_planning, statistics.median(our_times), statistics.median(their_times)
    return [*(f"{figure:.1f}" for figure in figures), f"{ratio:.2f}"]


def known_name(text: str) -> str:
    if text not in MODELS:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(MODELS)}; found {text!r}")
    return text


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "names", nargs="*", type=known_name, metavar="NAME", help=f"default: {' '.join(MODELS)}"
    )
    parser.add_argument(
        "--zoo",
        type=Path,
        default=zoo.DEFAULT_FOLDER,
        help="where the models are kept; missing ones are written (default: .cache/zoo)",
    )
    parser.add_argument(
        "--speed", action="store_true", help="add the CPU time on one thread, the engines in turns"
    )
    parser.add_argument("--rounds", type=zoo.positive, default=5, help="of --speed (default: 5)")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    names = options.names or list(MODELS)
    titles = ["Model", "Result", "Relative error", "Two devices"]
    if options.speed:
        titles += ["weft on new shapes, ms", "weft, ms", "ONNX Runtime, ms", "Speed ratio"]
    print_heading(*titles)
    failures = 0
    for name in names:
        try:
            cells = ["ok", *check(options.zoo, MODELS[name])]
            if options.speed:
                cells += measure(options.zoo, MODELS[name], options.rounds)
        except (Mismatch, Error) as failure:
            cells = ["FAILED", str(failure)]
            failures += 1
        print_row(name, *cells, *[""] * (len(titles) - 1 - len(cells)))
    print(f"\n{len(names) - failures} of {len(names)} models passed.")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
