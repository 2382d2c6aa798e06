"""Compose detection scenes from Fashion-MNIST: tinted articles scattered on a colour gradient.

A scene is a pure function of its split and its index. Training scenes draw on Fashion-MNIST's
training set and test scenes on its test set, so no article appears in both.

Run as a script, this writes the sample pictures and their ground truth.
"""

import argparse
import gzip
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
DATASET = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
CLASSES = (HERE / "classes.txt").read_text().split()
SPLITS = {"train": ("train", 0), "test": ("t10k", 1)}  # file prefix, seed
SIDE = 128
MOST_OBJECTS = 20
SMALLEST, LARGEST = 16, 56  # the longer side of an object, in pixels
MOST_OVERLAP = 0.15  # as a share of the smaller box
SAMPLE_COUNTS = (0, 1, 4, 9, 20)
CALIBRATION_SCENES, FINE_TUNING_SCENES = 128, 8000


@dataclass
class Scene:
    pixels: np.ndarray  # uint8 [SIDE, SIDE, 3]
    boxes: np.ndarray  # float32 [n, 4]: x1, y1, x2, y2
    labels: np.ndarray  # int64 [n]


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    if not path.exists():
        raise SystemExit(f"{path} is missing: install dataset-fashion-mnist, or pass --dataset")
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def to_input(scenes: list[Scene]) -> np.ndarray:
    """The detector's input for these scenes: float32 [batch, 3, SIDE, SIDE] in 0..1."""
    return np.stack([scene.pixels for scene in scenes]).transpose(0, 3, 1, 2) / np.float32(255)


def background(random: np.random.Generator) -> np.ndarray:
    top, bottom = random.uniform(0, 90, (2, 3))
    rows = np.linspace(top, bottom, SIDE, dtype=np.float32)
    pixels = np.repeat(rows[:, None], SIDE, axis=1)
    return pixels.transpose(1, 0, 2).copy() if random.random() < 0.5 else pixels


def overlap_areas(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For boxes [m, 4] and [n, 4]: the areas shared [m, n], those of `a` [m, 1] and of `b` [n]."""
    a = a[:, None]
    sides = np.minimum(a[..., 2:], b[:, 2:]) - np.maximum(a[..., :2], b[:, :2])
    own, theirs = ((boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (a, b))
    return np.maximum(sides, 0).prod(-1), own, theirs


def free_place(
    random: np.random.Generator, size: tuple[int, int], taken: np.ndarray
) -> np.ndarray | None:
    """A box of this size that hides little of the taken ones, or None when there is no room."""
    corners = random.integers(0, SIDE - np.array(size) + 1, (64, 2))
    tries = np.hstack([corners, corners + size])
    shared, own, theirs = overlap_areas(tries, taken)
    fits = (shared <= MOST_OVERLAP * np.minimum(own, theirs)).all(1)
    return tries[fits.argmax()] if fits.any() else None


def paint(random: np.random.Generator, region: np.ndarray, article: Image.Image) -> None:
    shade = np.asarray(article, np.float32)[..., None] / 255
    tint = random.uniform(110, 255, 3).astype(np.float32)
    colour = (0.25 + 0.75 * shade) * tint * (255 / tint.max())
    region += np.minimum(8 * shade, 1) * (colour - region)


class Scenes:
    """The endless, seeded sequence of scenes of one split."""

    def __init__(self, split: str, dataset: Path = DATASET) -> None:
        prefix, self.seed = SPLITS[split]
        self.articles = read_idx(dataset / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        self.labels = read_idx(dataset / f"{prefix}-labels-idx1-ubyte.gz", 8)

    def cut_out(self, choice: int, longer_side: float) -> Image.Image:
        article = Image.fromarray(self.articles[choice])
        article = article.crop(article.getbbox())
        scale = longer_side / max(article.size)
        size = max(round(article.width * scale), 4), max(round(article.height * scale), 4)
        return article.resize(size, Image.Resampling.BILINEAR)

    def scene(self, index: int, count: int | None = None) -> Scene:
        """Scene `index`, with `count` objects (default: 0 to 20) less those that find no room."""
        random = np.random.default_rng([self.seed, index])
        if count is None:
            count = int(random.integers(MOST_OBJECTS + 1))
        pixels = background(random)
        boxes, labels = np.zeros((0, 4), np.float32), []
        # A crowd needs smaller objects, and has more room when the large ones go first.
        largest = min(LARGEST, 1.1 * SIDE / np.sqrt(max(count, 1)))
        for side in np.sort(random.uniform(SMALLEST, largest, count))[::-1]:
            choice = int(random.integers(len(self.labels)))
            article = self.cut_out(choice, side)
            box = free_place(random, article.size, boxes)
            if box is None:
                continue
            paint(random, pixels[box[1] : box[3], box[0] : box[2]], article)
            boxes = np.vstack([boxes, box], dtype=np.float32)
            labels.append(self.labels[choice])
        return Scene(pixels.round().astype(np.uint8), boxes, np.array(labels, np.int64))


def write_samples(scenes: Scenes, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for index, count in enumerate(SAMPLE_COUNTS):
        scene = scenes.scene(index, count)
        name = f"objects-{len(scene.labels):02}.png"
        Image.fromarray(scene.pixels).save(folder / name, optimize=True)
        rows = np.column_stack([scene.boxes, scene.labels]).astype(int).tolist()
        entries.append(f"  {json.dumps(name)}: {json.dumps(rows)}")
    (folder / "truth.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


def write_pictures(scenes: Scenes, count: int, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        Image.fromarray(scenes.scene(index).pixels).save(
            folder / f"{index:06}.png", compress_level=1
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the sample pictures and their truth.")
    parser.add_argument("--dataset", type=Path, default=DATASET, help="Fashion-MNIST's folder")
    parser.add_argument("--folder", type=Path, default=HERE / "pictures")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--calibration", type=Path, help="write training scenes to this .npz instead"
    )
    instead.add_argument(
        "--fine-tuning", type=Path, help="write training scenes to this folder of pictures instead"
    )
    options = parser.parse_args()
    if options.calibration:
        source = Scenes("train", options.dataset)
        scenes = [source.scene(index) for index in range(CALIBRATION_SCENES)]
        np.savez(options.calibration, images=np.ascontiguousarray(to_input(scenes)))
    elif options.fine_tuning:
        write_pictures(Scenes("train", options.dataset), FINE_TUNING_SCENES, options.fine_tuning)
    else:
        write_samples(Scenes("test", options.dataset), options.folder)


if __name__ == "__main__":
    main()
