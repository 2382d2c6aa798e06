"""EfficientNMS_TRT against the steps that TensorRT's documentation gives, written in NumPy."""

import numpy as np
import pytest
from conftest import assert_close, run_model
from one_node import BATCH, Case, Weight, normal

# As YOLOv7's export writes them: two of the numbers are lists.
YOLO = {
    "background_class": [-1],
    "box_coding": [1],
    "iou_threshold": 0.45,
    "max_output_boxes": 20,
    "plugin_version": "1",
    "score_activation": 0,
    "score_threshold": 0.25,
}


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def corners(box, anchor, centered):
    if not centered:
        return box if anchor is None else box + anchor
    center, size = box[:2], box[2:]
    if anchor is not None:
        center, size = center * anchor[2:] + anchor[:2], np.exp(size) * anchor[2:]
    return np.concatenate([center - size / 2, center + size / 2])


def detect(boxes, scores, anchors, settings):
    """One picture's detections as (corners, score, class)."""
    scores = 1 / (1 + np.exp(-scores)) if settings["score_activation"] else scores
    kept = []
    for place in np.argsort(-scores, axis=None, kind="stable"):
        row, kind = divmod(place, scores.shape[1])
        if scores[row, kind] < settings["score_threshold"] or kind == settings["background_class"]:
            continue
        box = boxes[row, kind] if boxes.ndim == 3 else boxes[row]
        box = corners(box, None if anchors is None else anchors[row], settings["box_coding"])
        rivals = [other for other, _, its in kept if its == kind or settings.get("class_agnostic")]
        if all(overlap(box, other) < settings["iou_threshold"] for other in rivals):
            kept.append((box, scores[row, kind], kind))
    return kept[: settings["max_output_boxes"]]


def expected(boxes, scores, anchors, attributes):
    settings = {name: np.ravel(value)[0] for name, value in attributes.items()}
    shape = len(scores), settings["max_output_boxes"]
    counts, classes = np.zeros((len(scores), 1), np.int32), np.zeros(shape, np.int32)
    found, confidence = np.zeros((*shape, 4), scores.dtype), np.zeros(shape, scores.dtype)
    for i in range(len(scores)):
        own = None if anchors is None else anchors[i % len(anchors)]
        for j, detection in enumerate(detect(np.float32(boxes[i]), scores[i], own, settings)):
            found[i, j], confidence[i, j], classes[i, j] = detection
            counts[i] += 1
    return {"y0": counts, "y1": found, "y2": confidence, "y3": classes}


def sized(*shape):
    return np.concatenate([2 * normal(*shape, 2), 4 + np.abs(normal(*shape, 2))], axis=-1)


def cornered(*shape):
    boxes = sized(*shape)
    boxes[..., 2:] += boxes[..., :2]
    return boxes


def scored(count=24):
    """The pictures have from no candidate to more than fit."""
    return normal(BATCH, count, 3) / 2 + np.float32([0, -9, 1, -0.5, 0])[:, None, None]


CORNERS = {"box_coding": 0}
CASES = {
    "yolov7": (sized(BATCH, 24), scored(), None, {}),
    "half": (np.float16(sized(BATCH, 24)), np.float16(scored()), None, {}),
    "fewer_boxes_than_places": (cornered(BATCH, 4), scored(4), None, CORNERS),
    "boxes_for_each_class": (sized(BATCH, 24, 3), scored(), None, {"background_class": 1}),
    "all_classes_as_one": (sized(BATCH, 24), scored(), None, {"class_agnostic": 1}),
    "logits": (sized(BATCH, 24), scored(), None, {"score_activation": 1, "score_threshold": 0.6}),
    "ties": (sized(BATCH, 24), np.round(4 * scored()) / 4, None, {}),
    "common_anchors": (normal(BATCH, 24, 4) / 4, scored(), sized(1, 24), {}),
    "own_anchors": (cornered(BATCH, 24) / 4, scored(), cornered(BATCH, 24), CORNERS),
}


@pytest.mark.parametrize("name", CASES)
def test_detections(name):
    boxes, scores, anchors, changes = CASES[name]
    operand = Weight(anchors) if name == "common_anchors" else anchors
    case = Case("TRT.EfficientNMS_TRT", boxes, scores, operand, outputs="1111", **YOLO | changes)
    assert_close(case.run(), expected(boxes, scores, anchors, YOLO | changes), 1e-6)


@pytest.mark.parametrize("op", ["EfficientNMS_TRT", "TRT.EfficientNMS_TRT"])
def test_a_model_without_an_opset_for_tensorrt(op):
    boxes, scores, *_ = CASES["yolov7"]
    case = Case(op, boxes, scores, outputs="1111", **YOLO)
    del case.model.opset_import[:]
    case.model.opset_import.add(domain="", version=12)
    outputs = run_model(case.model, case.inputs).outputs
    assert_close(outputs, expected(boxes, scores, None, YOLO), 1e-6)
    assert {0, YOLO["max_output_boxes"]} < set(outputs["y0"].ravel())


def test_pictures_without_boxes():
    boxes, scores = sized(BATCH, 0), scored(0)
    case = Case("TRT.EfficientNMS_TRT", boxes, scores, outputs="1111", **YOLO)
    assert_close(run_model(case.model, case.inputs).outputs, expected(boxes, scores, None, YOLO))


def test_boxes_that_do_not_match_the_scores():
    case = Case("TRT.EfficientNMS_TRT", sized(BATCH, 23), scored(), **YOLO)
    assert "expected the boxes to be [5,24,4], found [5,23,4]" in case.refusal()
