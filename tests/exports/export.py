"""Write the models of this folder with both of PyTorch's exporters. Needs torch and onnxscript.

The weights are random. The batch, the picture's size and the sequence length are left open.
"""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

PICTURE_AXES = {0: "batch", 2: "height", 3: "width"}
TOKEN_AXES = {0: "batch", 1: "sequence"}


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Classifier(nn.Module):
    """A residual block and a depthwise one."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv_norm(3, 8, 3, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(conv_norm(8, 8, 3), nn.ReLU(), conv_norm(8, 8, 3))
        self.depthwise = nn.Sequential(conv_norm(8, 8, 3, groups=8), nn.Hardswish())
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images)
        return self.head(self.depthwise(torch.relu(x + self.block(x))))


class Encoder(nn.Module):
    """One transformer layer with a padding mask."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(50, 16)
        self.positions = nn.Parameter(torch.randn(32, 16))
        self.projections = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))
        self.mix = nn.Linear(16, 16)
        self.feed_forward = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))
        self.norms = nn.ModuleList(nn.LayerNorm(16) for _ in range(2))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        batch, length = tokens.shape
        x = self.embedding(tokens) + self.positions[:length]
        q, k, v = (p(x).view(batch, length, 2, 8).transpose(1, 2) for p in self.projections)
        heads = functional.scaled_dot_product_attention(q, k, v, mask[:, None, None] != 0)
        x = self.norms[0](x + self.mix(heads.transpose(1, 2).reshape(batch, length, 16)))
        return self.norms[1](x + self.feed_forward(x))


class Detector(nn.Module):
    """Pooling pyramid, upsampling, and a head that decodes boxes on a grid."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(conv_norm(3, 8, 3, 2), nn.SiLU())
        self.coarse = nn.Sequential(conv_norm(8, 8, 3, 2), nn.SiLU())
        self.pyramid = nn.Sequential(conv_norm(16, 8, 1), nn.SiLU())
        self.side = nn.Sequential(conv_norm(8, 8, 1), nn.SiLU())
        self.head = nn.Conv2d(16, 7, 1)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images)
        x = self.coarse(fine)
        x = self.pyramid(torch.cat([x, functional.max_pool2d(x, 5, 1, 2)], 1))
        x = torch.cat([functional.interpolate(x, scale_factor=2.0), self.side(fine)], 1)
        centre, rest = self.head(x).permute(0, 2, 3, 1).sigmoid().split([2, 5], 3)
        rows, columns = torch.arange(x.shape[2]), torch.arange(x.shape[3])
        grid = torch.stack(torch.meshgrid(rows, columns, indexing="ij"), 2)
        return torch.cat([(centre + grid) * 2, rest], 3).flatten(1, 2)


def randomize_norms(model: nn.Module) -> None:
    """As they start out they change nothing, and a wrong fold would go unseen."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d | nn.LayerNorm):
            for tensor in module.state_dict().values():
                if tensor.is_floating_point():
                    tensor.uniform_(0.5, 1.5)


def export(model: nn.Module, inputs: dict[str, Tensor], axes: dict[int, str]) -> None:
    randomize_norms(model.eval())
    stem = Path(__file__).parent / type(model).__name__.lower()
    arguments = tuple(inputs.values())
    # Before opset 17 layer norm is spelt out, and without folding the batch norms stay.
    torch.onnx.export(
        model,
        arguments,
        f"{stem}-torchscript.onnx",
        input_names=list(inputs),
        dynamo=False,
        opset_version=14,
        do_constant_folding=False,
        dynamic_axes=dict.fromkeys(inputs, axes),
    )
    path = f"{stem}-dynamo.onnx"
    torch.onnx.export(
        model,
        arguments,
        path,
        input_names=list(inputs),
        dynamo=True,
        external_data=False,
        dynamic_shapes=[dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in inputs],
    )
    # The metadata holds stack traces with local paths.
    proto = onnx.load(path)
    for item in (proto.graph, *proto.graph.node, *proto.graph.value_info):
        item.ClearField("metadata_props")
    onnx.save(proto, path)


def main() -> None:
    torch.manual_seed(0)
    pictures = {"images": torch.rand(2, 3, 32, 48)}
    text = {"tokens": torch.randint(50, (2, 7)), "mask": torch.ones(2, 7, dtype=torch.int64)}
    export(Classifier(), pictures, PICTURE_AXES)
    export(Detector(), pictures, PICTURE_AXES)
    export(Encoder(), text, TOKEN_AXES)


if __name__ == "__main__":
    main()
