"""A small anchor-free detector in the manner of YOLO, with heads at strides 8 and 16."""

import torch
from scenes import CLASSES
from torch import Tensor, nn
from torch.nn import functional

STRIDES = (8, 16)


class ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(self.norm(self.conv(x)))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = ConvBlock(width, width // 2)
        self.widen = ConvBlock(width // 2, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.widen(self.narrow(x))


class Aggregate(nn.Module):
    """Joins the input with both links of a chain of 3x3 convolutions."""

    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.first = ConvBlock(width, inner, 3)
        self.second = ConvBlock(inner, inner, 3)
        self.join = ConvBlock(width + 2 * inner, width)

    def forward(self, x: Tensor) -> Tensor:
        first = self.first(x)
        return self.join(torch.cat([x, first, self.second(first)], 1))


class PyramidPool(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = ConvBlock(width, width // 2)
        self.join = ConvBlock(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.narrow(x)
        pools = [functional.max_pool2d(narrow, size, 1, size // 2) for size in (3, 5)]
        return self.join(torch.cat([x, *pools], 1))


class Head(nn.Module):
    """For each cell: its distances to the box's four sides, then one logit per class."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.mix = ConvBlock(inputs, width, 3)
        self.predict = nn.Conv2d(width, 4 + len(CLASSES), 1)
        # Most cells are background; starting there keeps the first steps stable.
        self.predict.bias = nn.Parameter(torch.tensor([0.0] * 4 + [-5.0] * len(CLASSES)))

    def forward(self, x: Tensor) -> Tensor:
        return self.predict(self.mix(x))


class Detector(nn.Module):
    """Pictures whose sides are multiples of 16 in; one raw map per stride out."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvBlock(3, 16, 3, 2)
        self.down4 = ConvBlock(16, 32, 3, 2)
        self.stage4 = Residual(32)
        self.down8 = ConvBlock(32, 48, 3, 2)
        self.stage8 = Aggregate(48, 32)
        self.down16 = ConvBlock(48, 64, 3, 2)
        self.stage16 = Aggregate(64, 32)
        self.pyramid = PyramidPool(64)
        self.lateral = ConvBlock(64, 32)
        self.merge = ConvBlock(32 + 48, 48)
        self.head8 = Head(48, 64)
        self.head16 = Head(64, 48)

    def forward(self, images: Tensor) -> list[Tensor]:
        fine = self.stage8(self.down8(self.stage4(self.down4(self.stem(images)))))
        coarse = self.pyramid(self.stage16(self.down16(fine)))
        upsampled = functional.interpolate(self.lateral(coarse), scale_factor=2.0)
        return [self.head8(self.merge(torch.cat([upsampled, fine], 1))), self.head16(coarse)]


def cell_centres(level: Tensor, stride: int) -> Tensor:
    """The (x, y) of each cell of a raw map, in pixels: [cells, 2]."""
    rows, columns = (torch.arange(size, dtype=torch.float32) for size in level.shape[2:])
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return (torch.stack([x, y], 2).reshape(-1, 2) + 0.5) * stride


def decode(levels: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Raw maps to boxes [batch, cells, 4] in pixels and class logits [batch, cells, classes]."""
    boxes, logits = [], []
    for level, stride in zip(levels, STRIDES, strict=True):
        cells = level.float().flatten(2).transpose(1, 2)
        near, far, classes = cells.split([2, 2, len(CLASSES)], 2)
        centres, reach = cell_centres(level, stride), 4 * stride
        corners = centres - near.sigmoid() * reach, centres + far.sigmoid() * reach
        boxes.append(torch.cat(corners, 2))
        logits.append(classes)
    return torch.cat(boxes, 1), torch.cat(logits, 1)
