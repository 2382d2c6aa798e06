"""Measure a detector's mean average precision on seeded test scenes, through ONNX Runtime."""

import argparse
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import

import numpy as np
import onnxruntime
from scenes import CLASSES, DATASET, HERE, Scene, Scenes, overlap_areas, to_input

BATCH = 50
IOU_THRESHOLDS = np.arange(50, 100, 5) / 100
RECALL_LEVELS = np.arange(101) / 100
PICTURE, BOX, CLASS, SCORE = 0, slice(1, 5), 5, 6  # the columns of a detection


def detect(model: Path, scenes: list[Scene]) -> np.ndarray:
    """All detections, with pictures numbered as in `scenes`."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    batches = []
    for first in range(0, len(scenes), BATCH):
        (rows,) = session.run(["detections"], {"images": to_input(scenes[first : first + BATCH])})
        rows[:, PICTURE] += first
        batches.append(rows)
    return np.concatenate(batches)


def match(ranked: np.ndarray, truth: list[np.ndarray]) -> np.ndarray:
    """Whether each detection finds an object that no earlier one took: [detections, thresholds]."""
    hits = np.zeros((len(ranked), len(IOU_THRESHOLDS)), bool)
    free = [np.ones((len(IOU_THRESHOLDS), len(boxes)), bool) for boxes in truth]
    for hit, row in zip(hits, ranked, strict=True):
        picture = int(row[PICTURE])
        if len(truth[picture]) == 0:
            continue
        shared, own, theirs = overlap_areas(row[None, BOX], truth[picture])
        ious = shared / (own + theirs - shared) * free[picture]
        hit[:] = ious.max(1) >= IOU_THRESHOLDS
        free[picture][hit, ious.argmax(1)[hit]] = False
    return hits


def average_precision(hits: np.ndarray, objects: int) -> float:
    """COCO's: the mean, over 101 levels of recall, of the best precision at that level or above."""
    found = hits.cumsum()
    precision = np.append(found / np.arange(1, len(hits) + 1), 0)
    best = np.maximum.accumulate(precision[::-1])[::-1]
    return float(best[np.searchsorted(found / objects, RECALL_LEVELS)].mean())


def class_precisions(detections: np.ndarray, scenes: list[Scene]) -> dict[str, list[float]]:
    """For each class that the scenes hold, its average precision at each IoU threshold."""
    ranked = detections[np.argsort(-detections[:, SCORE], kind="stable")]
    precisions = {}
    for label, name in enumerate(CLASSES):
        truth = [scene.boxes[scene.labels == label] for scene in scenes]
        if objects := sum(map(len, truth)):
            hits = match(ranked[ranked[:, CLASS] == label], truth)
            precisions[name] = [average_precision(column, objects) for column in hits.T]
    return precisions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", default=HERE / "detector.onnx")
    parser.add_argument("--scenes", type=int, default=1000, help="how many test scenes")
    parser.add_argument("--dataset", type=Path, default=DATASET, help="Fashion-MNIST's folder")
    options = parser.parse_args()
    if not options.model.is_file():
        parser.error(f"{options.model} is not a file")
    source = Scenes("test", options.dataset)
    scenes = [source.scene(index) for index in range(options.scenes)]
    objects = sum(len(scene.labels) for scene in scenes)
    if objects == 0:
        parser.error(f"{options.scenes} scenes hold no object; ask for more")

    detections = detect(options.model, scenes)
    table = {name: np.array(row) for name, row in class_precisions(detections, scenes).items()}
    table["mean"] = np.mean(list(table.values()), axis=0)
    print(f"{len(scenes)} scenes, {objects} objects, {len(detections)} detections")
    print(f"{'class':12}{'AP@0.5':>8}{'AP@0.5:0.95':>13}")
    for name, row in table.items():
        print(f"{name:12}{100 * row[0]:8.2f}{100 * row.mean():13.2f}")


if __name__ == "__main__":
    main()
