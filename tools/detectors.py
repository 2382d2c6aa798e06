"""Whole detectors for zoo.py, from pictures to kept boxes, with seeded weights.

The weights are random and the thresholds low, so that there are many detections to compare.
"""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import networks
import numpy as np
import onnx

if TYPE_CHECKING:
    import torch

Tensors = dict[str, np.ndarray]

# A table of detections has these columns, as YOLOv7's output does.
PICTURE, BOX, CLASS, SCORE = 0, slice(1, 5), 5, 6

YOLO_SIDE = 640
YOLO_ANCHORS = {  # by stride: three widths and heights
    8: (10, 13, 16, 30, 33, 23),
    16: (30, 61, 62, 45, 59, 119),
    32: (116, 90, 156, 198, 373, 326),
}
# The least score leaves each picture another number of detections.
YOLO_MOST_DETECTIONS, YOLO_OVERLAP, YOLO_LEAST_SCORE = 100, 0.45, 0.442

# The exporter unrolls torchvision's loops over the pictures, so their number is fixed.
RCNN_PICTURES = ((240, 320), (300, 224), (200, 200))
RCNN_FIELDS = ("boxes", "labels", "scores")


def columns(n: networks.Network, x: str, start: int, end: int) -> str:
    return n.node("Slice", x, n.integers(start), n.integers(end), n.integers(-1))


def decode_level(n: networks.Network, head: str, stride: int) -> str:
    """[batch, 255, side, side] -> [batch, boxes, 85]: centre, size, objectness and classes."""
    side = YOLO_SIDE // stride
    by_anchor = n.node("Reshape", head, n.integers(0, 3, 85, side, side))
    y = n.node("Sigmoid", n.node("Transpose", by_anchor, perm=[0, 1, 3, 4, 2]))
    cells = np.stack(np.meshgrid(range(side), range(side)), -1)
    shift = n.node("Mul", columns(n, y, 0, 2), n.constant(np.array(2 * stride)))
    centre = n.node("Add", shift, n.constant((cells - 0.5) * stride))
    anchors = 4 * np.reshape(YOLO_ANCHORS[stride], (3, 1, 1, 2))
    size = n.node(
        "Mul", n.node("Pow", columns(n, y, 2, 4), n.constant(np.array(2))), n.constant(anchors)
    )
    decoded = n.node("Concat", centre, size, columns(n, y, 4, 85), axis=4)
    return n.node("Reshape", decoded, n.integers(0, -1, 85))


def yolov7_tiny_with_nms() -> onnx.ModelProto:
    """The form of YOLOv7's end-to-end export for ONNX Runtime."""
    n = networks.Network("Leaky")
    heads = networks.yolov7_tiny_heads(n)
    levels = [decode_level(n, *level) for level in zip(heads, YOLO_ANCHORS, strict=True)]
    x = n.node("Concat", *levels, axis=1)
    to_corners = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
    boxes = n.node("MatMul", columns(n, x, 0, 4), n.constant(to_corners))
    scores = n.node("Mul", columns(n, x, 5, 85), columns(n, x, 4, 5))
    best = n.node("ReduceMax", scores, axes=[2])
    classes = n.node("Cast", n.node("ArgMax", scores, axis=2), to=onnx.TensorProto.FLOAT)
    # Boxes of different classes are moved apart, so that one suppression serves them all.
    apart = n.node("Add", boxes, n.node("Mul", classes, n.constant(np.array(YOLO_SIDE))))
    kept = n.node(
        "NonMaxSuppression",
        apart,
        n.node("Transpose", best, perm=[0, 2, 1]),
        n.integers(YOLO_MOST_DETECTIONS),
        n.constant(np.array([YOLO_OVERLAP])),
        n.constant(np.array([YOLO_LEAST_SCORE])),
    )
    # PyTorch exports x[pictures, places] as one linear index.
    pictures, places = columns(n, kept, 0, 1), columns(n, kept, 2, 3)
    per_picture = n.node("Gather", n.node("Shape", x), n.integers(1))
    linear = n.node("Add", n.node("Mul", pictures, per_picture), places)
    linear = n.node("Squeeze", linear, n.integers(1))
    fields = [
        n.node("Gather", n.node("Flatten", v, axis=2), linear) for v in (boxes, classes, best)
    ]
    output = n.node("Concat", n.node("Cast", pictures, to=onnx.TensorProto.FLOAT), *fields, axis=1)
    return n.model(YOLO_SIDE, {output: ["detections", 7]})


def yolo_table(outputs: Tensors) -> np.ndarray:
    (table,) = outputs.values()
    return table


def calibrate_batch_norms(model: "torch.nn.Module", side: int) -> None:
    """Gives them seeded scales, and statistics measured on noise.

    Under the initial statistics the activations shrink at each layer, and the output would hardly
    depend on the input.
    """
    import torch

    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            torch.nn.init.normal_(module.bias, 0.5, 0.5)
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.rand(4, 3, side, side))


def rcnn_inputs(as_list: bool, _batch: int = 0, _tokens: int = 0) -> Tensors:
    random = np.random.default_rng(0)
    if not as_list:
        return {"images": random.random((len(RCNN_PICTURES), 3, *RCNN_PICTURES[0]), np.float32)}
    return {
        f"image{index}": random.random((3, *size), np.float32)
        for index, size in enumerate(RCNN_PICTURES)
    }


def write_faster_rcnn(as_list: bool, path: Path) -> None:
    """torchvision's, on MobileNetV3. It takes one batch, or a list of pictures of any sizes."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=8, box_score_thresh=0.2, box_detections_per_img=300
    )
    calibrate_batch_norms(model.backbone, 320)
    inputs = rcnn_inputs(as_list)
    pictures = [torch.from_numpy(array) for array in inputs.values()]
    outputs = [f"{field}{index}" for index in range(len(RCNN_PICTURES)) for field in RCNN_FIELDS]
    axes = {name: {0: f"detections{name[-1]}"} for name in outputs}
    for name, array in inputs.items():
        axes[name] = {array.ndim - 2: f"{name}_height", array.ndim - 1: f"{name}_width"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the tracer, about torchvision's own code
        torch.onnx.export(
            model.eval(),
            (pictures if as_list else pictures[0],),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def rcnn_table(outputs: Tensors) -> np.ndarray:
    tables = []
    for index in range(len(RCNN_PICTURES)):
        boxes, labels, scores = (outputs[f"{field}{index}"] for field in RCNN_FIELDS)
        tables.append(np.column_stack([np.full(len(boxes), index), boxes, labels, scores]))
    return np.concatenate(tables)
