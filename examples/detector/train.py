"""Train the detector on composed scenes for a given time, and save a checkpoint for export.py."""

import argparse
import functools
import itertools
import math
import time
from pathlib import Path

import torch
from network import STRIDES, Detector, cell_centres, decode
from scenes import DATASET, Scene, Scenes, to_input
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import generalized_box_iou_loss

BATCH = 16
TRAINING_SCENES = 30_011  # a prime, so that each epoch cuts other batches
PEAK_RATE = 5e-3
WARM_UP = 0.02  # as a share of the training time
BOX_LOSS_WEIGHT = 2.0
SIDES_SERVED = {8: (0, 44), 16: (36, math.inf)}  # by stride: the longer side of an object


def assign(levels: list[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Which cells answer for an object, and for which: both [batch, cells].

    A cell takes the nearest object of its sizes whose centre is within one stride. `boxes` is
    [batch, objects, 4], padded with zeros.
    """
    middles = (boxes[:, None, :, :2] + boxes[:, None, :, 2:]) / 2
    sides = (boxes[:, None, :, 2:] - boxes[:, None, :, :2]).amax(3)
    distances = []
    for level, stride in zip(levels, STRIDES, strict=True):
        offsets = (cell_centres(level, stride)[:, None] - middles).abs()
        least, most = SIDES_SERVED[stride]
        eligible = (offsets.amax(3) <= stride) & (sides > least) & (sides <= most)
        distances.append(offsets.sum(3).masked_fill(~eligible, math.inf))
    distance, owner = torch.cat(distances, 1).min(2)
    return distance.isfinite(), owner


def detection_loss(levels: list[Tensor], scenes: list[Scene]) -> Tensor:
    """GIoU loss on the assigned cells' boxes, and a focal loss that teaches scores their GIoU."""
    true_boxes = pad_sequence([torch.from_numpy(s.boxes) for s in scenes], batch_first=True)
    labels = pad_sequence([torch.from_numpy(s.labels) for s in scenes], batch_first=True)
    assigned, owner = assign(levels, true_boxes)
    picture, cell = assigned.nonzero(as_tuple=True)
    target = picture, owner[picture, cell]

    boxes, logits = decode(levels)
    box_loss = generalized_box_iou_loss(boxes[picture, cell], true_boxes[target])
    wanted = torch.zeros_like(logits)
    wanted[picture, cell, labels[target]] = (1 - box_loss.detach()).clamp(min=0.1)
    entropy = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    class_loss = entropy * (logits.sigmoid() - wanted).square()
    return (class_loss.sum() + BOX_LOSS_WEIGHT * box_loss.sum()) / len(cell)


def train(scenes: Scenes, seconds: float) -> Detector:
    torch.manual_seed(0)
    model = Detector().to(memory_format=torch.channels_last)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.05},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    scene = functools.cache(scenes.scene)  # composing a scene takes longer than learning from it
    start, losses = time.monotonic(), []
    for step in itertools.count():
        progress = (time.monotonic() - start) / seconds
        if progress >= 1:
            break
        for group in optimizer.param_groups:
            group["lr"] = PEAK_RATE * min(progress / WARM_UP, 1 - progress)
        batch = [scene((step * BATCH + i) % TRAINING_SCENES) for i in range(BATCH)]
        with torch.autocast("cpu", torch.bfloat16):
            levels = model(torch.from_numpy(to_input(batch)))
        loss = detection_loss(levels, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if len(losses) == 200:
            print(f"{progress:4.0%}  step {step + 1}  loss {sum(losses) / 200:.3f}", flush=True)
            losses.clear()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="the file to write")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--dataset", type=Path, default=DATASET, help="Fashion-MNIST's folder")
    options = parser.parse_args()
    # Opened first, so that a bad path fails before the training rather than after it.
    with options.checkpoint.open("ab"):
        model = train(Scenes("train", options.dataset), 60 * options.minutes)
    torch.save(model.state_dict(), options.checkpoint)


if __name__ == "__main__":
    main()
