"""Write a checkpoint of train.py as an ONNX file that takes pictures and gives detections."""

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Protocol

import onnx
import torch
from network import ConvBlock, Detector, decode
from scenes import HERE, SIDE
from torch import Tensor, Value, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.ops import nms

MOST_DETECTIONS = 100  # per picture
IOU_THRESHOLD = 0.45
SCORE_THRESHOLD = 0.25


class Graph(Protocol):
    """What the exporter hands to a symbolic function."""

    def op(self, name: str, *inputs: Value, **attributes: Tensor) -> Value: ...


class NonMaxSuppression(torch.autograd.Function):
    """ONNX's operator for one class: the (picture, 0, cell) of each box that is kept."""

    @staticmethod
    def forward(_context: object, boxes: Tensor, scores: Tensor) -> Tensor:
        kept = []
        for picture, (candidates, (score,)) in enumerate(zip(boxes, scores, strict=True)):
            cells = nms(candidates, score, IOU_THRESHOLD)[:MOST_DETECTIONS]
            kept += [(picture, 0, int(cell)) for cell in cells if score[cell] > SCORE_THRESHOLD]
        return torch.tensor(kept, dtype=torch.int64).reshape(-1, 3)

    @staticmethod
    def symbolic(graph: Graph, boxes: Value, scores: Value) -> Value:
        limits = [
            graph.op("Constant", value_t=torch.tensor([limit]))
            for limit in (MOST_DETECTIONS, IOU_THRESHOLD, SCORE_THRESHOLD)
        ]
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


class EndToEnd(Detector):
    """Each cell proposes its best class alone, so that one object gives one row."""

    def forward(self, images: Tensor) -> list[Tensor]:
        boxes, logits = decode(super().forward(images))
        scores, classes = logits.sigmoid().max(2, keepdim=True)
        kept = NonMaxSuppression.apply(boxes, scores.transpose(1, 2))
        picture, cell = kept[:, 0], kept[:, 2]
        rows = torch.cat([boxes, classes.float(), scores], 2)[picture, cell]
        return [torch.cat([picture.unsqueeze(1).float(), rows], 1)]


def fold_batch_norms(model: nn.Module) -> None:
    """The exporter would fold them too, but would give the weights numbers for names."""
    for block in list(model.modules()):
        if isinstance(block, ConvBlock):
            block.conv = fuse_conv_bn_eval(block.conv, block.norm)
            block.add_module("norm", nn.Identity())


def export(checkpoint: Path) -> onnx.ModelProto:
    detector = EndToEnd().eval()
    detector.load_state_dict(torch.load(checkpoint))
    fold_batch_norms(detector)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file, warnings.catch_warnings():
        # They concern the TorchScript exporter's age, and NonMaxSuppression.forward, whose trace
        # is not what gets written.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            detector,
            (torch.zeros(2, 3, SIDE, SIDE),),
            file.name,
            input_names=["images"],
            output_names=["detections"],
            dynamic_axes={"images": {0: "batch", 2: "height", 3: "width"}},
            opset_version=17,
            dynamo=False,
        )
        model = onnx.load(file.name)
    declared = onnx.helper.make_tensor_value_info("detections", onnx.TensorProto.FLOAT, ["n", 7])
    model.graph.output[0].CopyFrom(declared)
    model.doc_string = "Each row of detections is picture, x1, y1, x2, y2, class, score."
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=HERE / "detector.onnx")
    options = parser.parse_args()
    onnx.save(export(options.checkpoint), options.output)


if __name__ == "__main__":
    main()
