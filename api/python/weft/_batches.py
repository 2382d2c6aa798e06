"""Whatever a data loader yields, as a model's inputs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._errors import BadInputError
from ._native import Memory
from ._tensor import (
    TYPE_NAMES,
    Converter,
    Tensor,
    dtype_of,
    is_tensor,
    naming,
    to_array,
    to_memory,
)

_FLOATS = {number for number, name in TYPE_NAMES.items() if "float" in name}
_INDICES = {number for number, name in TYPE_NAMES.items() if name in ("int32", "int64")}


def as_iterable(data: Any) -> Iterable[object]:
    """A dict or a tensor is one batch, since iterating would give its keys or single samples."""
    if isinstance(data, str | bytes | os.PathLike):
        raise TypeError("data must be an iterable of batches; the weft command reads files")
    if isinstance(data, Mapping) or is_tensor(data):
        return [data]
    if hasattr(data, "get_next") and not isinstance(data, Iterable):
        return iter(data.get_next, None)  # ONNX Runtime's CalibrationDataReader
    iterable: Iterable[object] = data
    return iterable


def _holds_tensors(value: object) -> bool:
    """Tells a tuple of inputs from nested lists of numbers."""
    if isinstance(value, list | tuple):
        return any(map(_holds_tensors, value))
    return isinstance(value, Mapping) or (is_tensor(value) and not isinstance(value, np.generic))


def _leaves(name: object, value: Any) -> Iterator[tuple[object, object]]:
    """With the key or field that each is under, or None."""
    items: Iterable[tuple[object, object]]
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        items = zip(value._fields, value, strict=True)
    elif isinstance(value, list | tuple) and name is None and _holds_tensors(value):
        items = ((None, item) for item in value)
    else:
        yield name, value
        return
    for key, item in items:
        yield from _leaves(key, item)


def pick(batch: Any, names: Sequence[str]) -> dict[str, object]:
    """Each input gets the item of its name, or else the next that has no name."""
    is_several = len(names) > 1 and type(batch) in (list, tuple)  # even if they are numbers
    leaves = [leaf for item in (batch if is_several else [batch]) for leaf in _leaves(None, item)]
    named = {key: value for key, value in reversed(leaves) if key is not None}
    unnamed = [value for key, value in leaves if key is None]
    tensors = [value for _, value in leaves if is_tensor(value)]
    missing = [name for name in names if name not in named]
    if isinstance(batch, tuple) and hasattr(batch, "_fields") and missing == list(names):
        unnamed = list(batch)
    elif len(names) == len(tensors) == 1 and not unnamed:
        unnamed = tensors
    if len(unnamed) < len(missing):
        keys = [key for key, _ in leaves if key is not None]
        raise BadInputError(
            f"expected a batch with the inputs {list(names)}, "
            f"found the names {keys} and {len(unnamed)} items without one"
        )
    chosen = named | dict(zip(missing, unnamed, strict=False))
    return {name: chosen[name] for name in names}


def on_host(value: Any) -> object:
    """Asks the tensor's own library for a copy, if it lies on a GPU."""
    if isinstance(value, np.ndarray) or not is_tensor(value) or to_memory(value).device == "cpu":
        return value
    if hasattr(value, "cpu"):
        return value.cpu()
    if not isinstance(value, Tensor) and hasattr(value, "__dlpack__"):
        return np.from_dlpack(value, device="cpu")
    raise BadInputError("it lies on a GPU, and cannot be copied for the spool; pass spool=False")


def _retyped(memory: Memory, number: int) -> Memory:
    """As for the command, any float serves for another, and int32 and int64 for each other."""
    pair = {memory.type, number}
    if len(pair) == 1 or memory.device != "cpu" or not (pair <= _FLOATS or pair == _INDICES):
        return memory
    array = to_array(memory)
    converted = array.astype(dtype_of(number))
    if pair == _INDICES and not np.array_equal(converted, array):
        raise BadInputError(f"expected numbers that fit {converted.dtype}, found larger ones")
    return to_memory(converted)


def feed_of(batch: object, convert: Converter, to_host: bool = False) -> dict[str, Memory]:
    feed = {}
    for name, value in pick(batch, list(convert.types)).items():
        with naming("input", name):
            number = convert.types[name]
            feed[name] = _retyped(to_memory(on_host(value) if to_host else value, number), number)
    return feed


def feeds_of(
    data: Iterable[object], convert: Converter, to_host: bool
) -> Iterator[dict[str, Memory]]:
    for index, batch in enumerate(data):
        try:
            feed = feed_of(batch, convert, to_host)
        except BadInputError as error:
            raise BadInputError(f"batch {index}: {error}") from None
        yield feed
