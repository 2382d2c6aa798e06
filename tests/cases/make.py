"""Rebuild the placement cases: PyTorch exports each model, ONNX Runtime gives the expected outputs.

Usage: python make.py   (needs torch, torchvision, onnx, onnxruntime)
"""

import json
import os
import warnings
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import

import numpy as np
import onnxruntime
import torch
import torchvision
from torch import nn


def backbone(channels: int = 16) -> nn.Module:
    """Two strided convolutions: 32x32 pictures become 8x8 feature maps."""
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1), nn.SiLU(), nn.Conv2d(8, channels, 3, 2, 1), nn.SiLU()
    )


def write_case(
    folder: Path, model: nn.Module, inputs: dict, outputs: list, axes: dict, split: list, **export
) -> None:
    """Write model.onnx, inputs.npz, expected.npz and case.json (the operators that must split)."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    export = export or {"dynamo": False, "opset_version": 17, "dynamic_axes": axes}
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        **export,
    )
    feed = {name: value.numpy() for name, value in inputs.items()}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = onnxruntime.InferenceSession(path, options).run(outputs, feed)
    np.savez_compressed(folder / "inputs.npz", **feed)
    np.savez_compressed(folder / "expected.npz", **dict(zip(outputs, results, strict=True)))
    (folder / "case.json").write_text(json.dumps({"split": split}) + "\n")


def write_bad_input(folder: Path, inputs: dict, name: str, row: int, value: float) -> None:
    """Write bad_index.npz: the same inputs with one picture index out of range."""
    feed = {key: tensor.numpy().copy() for key, tensor in inputs.items()}
    feed[name][row, 0] = value
    np.savez_compressed(folder / "bad_index.npz", **feed)


def write_trained(folder: Path, model: nn.Module, inputs: dict) -> None:
    """Write trained.npz: the weights after 5 plain SGD steps at rate 0.01 on the last output."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(5):
        optimizer.zero_grad()
        model(*inputs.values())[-1].backward()
        optimizer.step()
    weights = {name: value.detach().numpy() for name, value in model.named_parameters()}
    np.savez_compressed(folder / "trained.npz", **weights)


def pictures(count: int) -> torch.Tensor:
    return torch.randint(-16, 17, (count, 3, 32, 32)).float() / 8


def boxes(count: int) -> torch.Tensor:
    corner = torch.rand(count, 2) * 18
    return torch.cat([corner, corner + 3 + torch.rand(count, 2) * 10], 1)


class Targets(nn.Module):
    """A detector's loss: rows of (picture, class, x, y, w, h) index into the batch."""

    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(backbone(), nn.Conv2d(16, 3 * 5, 1))
        self.register_buffer("anchors", torch.tensor([[1.0, 1.0], [2.0, 4.0], [4.0, 2.0]]))

    def forward(self, images, targets):
        pred = self.net(images).view(-1, 3, 5, 8, 8).permute(0, 1, 3, 4, 2)
        picture, xy, wh = targets[:, 0].long(), targets[:, 2:4] * 8, targets[:, 4:6] * 8
        anchor = (wh[:, None] - self.anchors).abs().sum(2).argmin(1)
        column, row = xy[:, 0].long(), xy[:, 1].long()
        mask = torch.zeros_like(pred[..., 4])
        mask[picture, anchor, row, column] = 1.0
        matched = pred[picture, anchor, row, column]
        box_loss = (matched[:, :2].sigmoid() - (xy - xy.floor())).square().mean()
        object_loss = (pred[..., 4].sigmoid() - mask).square().sum() / images.shape[0]
        return mask, matched, box_loss + object_loss


class Rois(nn.Module):
    """A second stage: rows of (picture, x1, y1, x2, y2), unsorted and uneven."""

    def __init__(self) -> None:
        super().__init__()
        self.net, self.conv, self.head = backbone(), nn.Conv2d(16, 8, 3), nn.Linear(72, 6)

    def forward(self, images, proposals):
        crops = torchvision.ops.roi_align(self.net(images), proposals, 5, 0.25, 2)
        out = self.head(self.conv(crops).relu().flatten(1))
        return out[:, :2].softmax(1), out[:, 2:]


class Scores(nn.Module):
    """Each picture keeps another number of scores; the threshold is the 10th best of all."""

    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(backbone(), nn.Conv2d(16, 1, 1))

    def forward(self, images, floor):
        scores = (self.net(images).flatten(1) * 20).sigmoid()
        keep = scores > floor[:, None]
        kept = scores[keep]
        return kept, keep.nonzero(), kept.topk(10).values[-1]


class TimeMajor(nn.Module):
    """The batch is axis 1, and no dimension name says so."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.rnn, self.out = nn.Embedding(50, 12), nn.LSTM(12, 20), nn.Linear(20, 7)

    def forward(self, tokens):
        states, (last, _) = self.rnn(self.embed(tokens))
        return self.out(states), last


class Quantized(nn.Module):
    """Every device needs its own copy of each scale; the batch is smaller than four devices."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, 2, 1)
        self.register_buffer("scales", self.conv.weight.detach().abs().amax((1, 2, 3)) / 127)
        self.register_buffer("zeros", torch.zeros(8, dtype=torch.int32))

    def forward(self, images):
        x = torch.fake_quantize_per_tensor_affine(images, 1 / 64, 0, -128, 127)
        w = torch.fake_quantize_per_channel_affine(
            self.conv.weight, self.scales, self.zeros, 0, -128, 127
        )
        return nn.functional.silu(nn.functional.conv2d(x, w, self.conv.bias, 2, 1))


class AcrossBatch(nn.Module):
    """Outputs that mix samples: cutting the batch blindly gives wrong numbers and no error."""

    def __init__(self) -> None:
        super().__init__()
        self.net = backbone()

    def forward(self, images):
        features = self.net(images).mean((2, 3))
        centred = features - features.mean(0, keepdim=True)
        return centred, centred @ centred.T * 1e3, (features * 50).softmax(0)


def main() -> None:
    warnings.filterwarnings("ignore")
    torch.manual_seed(1)
    here, batch = Path(__file__).parent, {0: "batch"}

    counts = torch.tensor([36, 3, 2, 1, 1, 2, 1, 1, 4, 2, 3, 3, 2, 2, 3, 1])
    owner = torch.repeat_interleave(torch.arange(16), counts).float()[:, None]
    rows = torch.cat([owner, torch.zeros(67, 1), torch.rand(67, 4) * 0.9 + 0.05], 1)
    model, inputs = Targets(), {"images": pictures(16), "targets": rows}
    write_case(
        here / "targets",
        model,
        inputs,
        ["mask", "matched", "loss"],
        {"images": batch, "targets": {0: "rows"}},
        ["Conv", "ScatterND"],
    )
    write_bad_input(here / "targets", inputs, "targets", 40, 16)
    write_trained(here / "targets", model, inputs)

    owner = torch.tensor([4, 0, 0, 3, 0, 4, 1, 0, 0, 4, 3, 0, 1]).float()[:, None]
    inputs = {"images": pictures(5), "proposals": torch.cat([owner, boxes(13)], 1)}
    write_case(
        here / "rois",
        Rois(),
        inputs,
        ["classes", "offsets"],
        {"images": batch, "proposals": {0: "rows"}},
        ["Conv", "RoiAlign", "Gemm"],
    )
    write_bad_input(here / "rois", inputs, "proposals", 6, 5)

    model, images = Scores(), pictures(6)
    scores = (model.net(images).flatten(1) * 20).sigmoid().detach().sort(1, descending=True).values
    floor = torch.stack(
        [
            scores[i, n - 1 : n + 1].mean() if n else torch.tensor(2.0)
            for i, n in enumerate([0, 0, 31, 2, 9, 1])
        ]
    )
    write_case(
        here / "scores",
        model,
        {"images": images, "floor": floor},
        ["kept", "where", "threshold"],
        {"images": batch, "floor": batch},
        ["Conv", "NonZero"],
    )

    write_case(
        here / "time_major",
        TimeMajor(),
        {"tokens": torch.randint(0, 50, (11, 8))},
        ["logits", "last"],
        {"tokens": {0: "d0", 1: "d1"}},
        ["LSTM"],
    )
    write_case(
        here / "quantized",
        Quantized(),
        {"images": pictures(3)},
        ["features"],
        {"images": batch},
        ["Conv"],
    )
    write_case(
        here / "across_batch",
        AcrossBatch(),
        {"images": pictures(7)},
        ["centred", "similarity", "weights"],
        {"images": batch},
        ["Conv"],
    )


if __name__ == "__main__":
    main()
