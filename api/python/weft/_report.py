"""What weft has found out about a model. weft.h explains the fields."""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Difference:
    """A tensor of the model A, and how far B's is from it. See weft_difference in weft.h."""

    name: str
    name_in_b: str
    remark: str
    elements: int
    snr_db: float
    largest_error: float
    top_class_agreement: float
    is_output: bool
    diverges: bool


@dataclass(frozen=True)
class LayerHarm:
    """What happens when this layer alone is quantized. See weft_layer_harm in weft.h."""

    name: str
    op_type: str
    tensor: str
    snr_db: float
    kept_float: bool


@dataclass(frozen=True)
class Report:
    """What quantizing or comparing has found in its passes over the data."""

    notes: list[str]
    tensors: list[Difference]  # in the order of A's graph
    layers: list[LayerHarm]  # the most harmful first
    trace: dict[str, Any] | None = field(repr=False)  # of the last run, with trace=True


@dataclass(frozen=True)
class Timing:
    """The time that went to a node, an operator type or a device. See weft_timing in weft.h."""

    name: str
    op_type: str
    kernel: str
    fused_names: list[str]
    fused_types: list[str]
    ms: float
    share: float
    flops: float
    steps: int
    is_added: bool


@dataclass(frozen=True)
class Profile:
    nodes: list[Timing]  # the slowest first
    op_types: list[Timing]  # likewise
    devices: list[Timing]
    notes: list[str]


@dataclass(frozen=True)
class FirstNan:
    """The earliest node whose result has a NaN. See weft_nan in weft.h."""

    message: str
    node: str
    op_type: str
    tensor: str
    count: int
    position: list[int] | None
    inputs_have_nan: bool
    inputs_have_infinity: bool


def report_of(findings: dict[str, Any]) -> Report:
    return Report(
        lines(findings["notes"]),
        [Difference(*row) for row in findings["tensors"]],
        [LayerHarm(*row) for row in findings["layers"]],
        json.loads(findings["trace"]) if findings["trace"] else None,
    )


def lines(text: str) -> list[str]:
    """Unlike splitlines, it leaves Unicode's separators in a model's names alone."""
    return [line for line in text.split("\n") if line]
