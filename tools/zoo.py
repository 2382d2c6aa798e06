"""The reference models on which weft is timed and checked, and seeded inputs for each.

Run as a script, this writes FOLDER/NAME.onnx, unless it is there already, and FOLDER/NAME.npz with
inputs. Every model but Faster R-CNN has a dynamic batch.

Needs onnx and numpy. Each model imports what else it needs: minilm huggingface_hub; mobilenetv2,
googlenet and faster-rcnn torch and torchvision; vit-b16 timm; resnet50-trained timm, pillow and
scikit-image.
"""

import argparse
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import detectors
import networks
import numpy as np
import onnx

if TYPE_CHECKING:
    import torch

Tensors = detectors.Tensors

DEFAULT_FOLDER = Path(__file__).resolve().parent.parent / ".cache" / "zoo"
DEFAULT_TOKENS = 128

PHOTOGRAPHS = ("chelsea", "coffee", "astronaut", "rocket")  # bundled with scikit-image
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
IMAGENET_SIDE = 224

# In BERT's uncased vocabulary.
PAD_TOKEN, START_TOKEN, END_TOKEN = 0, 101, 102
WORD_TOKENS = (2000, 30000)


def export_classifier(model: "torch.nn.Module", path: Path) -> None:
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of the TorchScript exporter
        torch.onnx.export(
            model.eval(),
            (torch.zeros(1, 3, IMAGENET_SIDE, IMAGENET_SIDE),),
            path,
            input_names=["images"],
            output_names=["logits"],
            dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )


def write_trained_resnet50(path: Path) -> None:
    import timm

    export_classifier(timm.create_model("hf_hub:timm/resnet50.a1_in1k", pretrained=True), path)


def write_mobilenetv2(path: Path) -> None:
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.mobilenet_v2()
    detectors.calibrate_batch_norms(model, IMAGENET_SIDE)
    export_classifier(model, path)


def write_googlenet(path: Path) -> None:
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.googlenet(aux_logits=False, init_weights=True)
    detectors.calibrate_batch_norms(model, IMAGENET_SIDE)
    export_classifier(model, path)


def write_vit(path: Path) -> None:
    import timm
    import torch

    torch.manual_seed(0)
    export_classifier(timm.create_model("vit_base_patch16_224"), path)


def write_minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def write_network(build: Callable[[], onnx.ModelProto], path: Path) -> None:
    path.write_bytes(build().SerializeToString())


def noise(side: int, batch: int, _tokens: int) -> Tensors:
    return {"images": np.random.default_rng(0).random((batch, 3, side, side), np.float32)}


def photographs(batch: int, _tokens: int) -> Tensors:
    """Square crops, normalized for ImageNet. A photograph that comes round again is zoomed in."""
    from PIL import Image, ImageOps
    from skimage import data

    crops = []
    for sample in range(batch):
        repeat, choice = divmod(sample, len(PHOTOGRAPHS))
        picture = Image.fromarray(getattr(data, PHOTOGRAPHS[choice])())
        bleed = 0.3 * repeat / (repeat + 2)
        crops.append(np.asarray(ImageOps.fit(picture, (IMAGENET_SIDE,) * 2, bleed=bleed)))
    pixels = (np.stack(crops) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return {"images": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)}


def sentences(batch: int, tokens: int) -> Tensors:
    """Random words. The first sentence fills the sequence; the others are shorter, and padded."""
    random = np.random.default_rng(0)
    lengths = random.integers(max(tokens // 4, 1), max(tokens, 2), batch)
    lengths[0] = tokens
    mask = np.arange(tokens) < lengths[:, None]
    ids = np.where(mask, random.integers(*WORD_TOKENS, (batch, tokens)), PAD_TOKEN)
    ids[np.arange(batch), lengths - 1] = END_TOKEN
    ids[:, 0] = START_TOKEN
    return {
        "input_ids": ids,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": np.zeros_like(ids),
    }


@dataclass(frozen=True)
class Model:
    write: Callable[[Path], None]
    inputs: Callable[[int, int], Tensors]  # from the batch size and the sequence length
    takes_tokens: bool = False
    fixed_batch: int | None = None
    detections: Callable[[Tensors], np.ndarray] | None = None  # a detector's outputs as one table


def faster_rcnn(as_list: bool) -> Model:
    return Model(
        partial(detectors.write_faster_rcnn, as_list),
        partial(detectors.rcnn_inputs, as_list),
        fixed_batch=len(detectors.RCNN_PICTURES),
        detections=detectors.rcnn_table,
    )


MODELS = {
    "resnet50": Model(partial(write_network, networks.resnet50), partial(noise, IMAGENET_SIDE)),
    "yolov7-tiny": Model(partial(write_network, networks.yolov7_tiny), partial(noise, 640)),
    "minilm": Model(write_minilm, sentences, takes_tokens=True),
    "mobilenetv2": Model(write_mobilenetv2, partial(noise, IMAGENET_SIDE)),
    "yolov7": Model(partial(write_network, networks.yolov7), partial(noise, 640)),
    "vit-b16": Model(write_vit, partial(noise, IMAGENET_SIDE)),
    "googlenet": Model(write_googlenet, partial(noise, IMAGENET_SIDE)),
    "resnet50-trained": Model(write_trained_resnet50, photographs),
    "yolov7-tiny-nms": Model(
        partial(write_network, detectors.yolov7_tiny_with_nms),
        partial(noise, detectors.YOLO_SIDE),
        detections=detectors.yolo_table,
    ),
    "faster-rcnn": faster_rcnn(as_list=False),
    "faster-rcnn-list": faster_rcnn(as_list=True),
}


def model_file(folder: Path, name: str) -> Path:
    """The model's file in `folder`, written first if it is not there."""
    path = folder / f"{name}.onnx"
    if path.exists():
        return path
    print(f"writing {path}", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    # An interrupted export must not be taken for the model on the next run.
    unfinished = path.with_suffix(f".{os.getpid()}.part")
    try:
        MODELS[name].write(unfinished)
        unfinished.replace(path)
    except ModuleNotFoundError as error:
        raise SystemExit(f"{name} needs the Python module {error.name}") from error
    finally:
        unfinished.unlink(missing_ok=True)
    return path


def write_inputs(path: Path, name: str, batch: int, tokens: int = DEFAULT_TOKENS) -> Tensors:
    """Writes the model's seeded inputs as an .npz file, and returns them."""
    if MODELS[name].fixed_batch not in (None, batch):
        raise SystemExit(f"{name} takes a batch of {MODELS[name].fixed_batch}, not of {batch}")
    inputs = MODELS[name].inputs(batch, tokens)
    np.savez(path, allow_pickle=False, **inputs)
    return inputs


def label(name: str, tokens: int) -> str:
    return f"{name} ({tokens} tokens)" if MODELS[name].takes_tokens else name


def known_name(text: str) -> str:
    if text not in MODELS:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(MODELS)}; found {text!r}")
    return text


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1; found {text!r}")
    return int(text)


def add_names_argument(parser: argparse.ArgumentParser, default: Iterable[str] = MODELS) -> None:
    names = list(default)
    parser.add_argument(
        "names",
        nargs="*",
        type=known_name,
        default=names,
        metavar="NAME",
        help=f"models of the zoo (default: {' '.join(names)})",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the reference models and their inputs.")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    add_names_argument(parser)
    parser.add_argument("--batch", type=positive, default=1, help="samples in the inputs")
    parser.add_argument("--tokens", type=positive, default=DEFAULT_TOKENS, help="sequence length")
    options = parser.parse_args()
    for name in options.names:
        path = model_file(options.folder, name)
        batch = MODELS[name].fixed_batch or options.batch
        write_inputs(path.with_suffix(".npz"), name, batch, options.tokens)
        print(path)


if __name__ == "__main__":
    main()
