"""Keyword arguments as the key-value pairs of the C API."""

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from ._errors import BadArgumentError

Path: TypeAlias = str | os.PathLike[str]
Option: TypeAlias = str | float | Iterable[object] | Mapping[str, str | int] | None
Devices: TypeAlias = str | Iterable[object] | None  # an item may be a torch.device


def _text(key: str, value: object) -> str:
    if isinstance(value, numbers.Integral | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating):
        # Not every option takes an exponent.
        return np.format_float_positional(value, trim="-")
    if isinstance(value, str) or not isinstance(value, Iterable):
        return str(value)
    if isinstance(value, Mapping):
        items = [f"{name}={item}" for name, item in value.items()]
    else:
        items = [str(item) for item in value]
    for item in items:
        if "," in item:
            raise BadArgumentError(f"{key}: commas join the items, so {item!r} cannot have one")
    return ",".join(items)


def encode(options: Mapping[str, object]) -> dict[str, str]:
    """None leaves an option at its default."""
    return {
        key.replace("_", "-"): _text(key, value)
        for key, value in options.items()
        if value is not None
    }
