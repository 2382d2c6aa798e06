"""A user's own operator, between its Python functions and the extension."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ._errors import BadArgumentError
from ._native import Memory
from ._tensor import dtype_of, to_array, to_memory, type_number

_Attributes: TypeAlias = list[tuple[str, Memory]]


class TensorType(NamedTuple):
    """What the `infer` of an operator gets for each input, and gives for each output."""

    dtype: Any  # NumPy's; `object` for strings
    shape: Sequence[int | None]  # None for a length that only the run can tell


def _like_the_first(first: TensorType, /, *others: TensorType, **attributes: Any) -> TensorType:
    return first


def _attribute(memory: Memory) -> Any:
    array = to_array(memory)
    return array.item() if array.ndim == 0 else array


def _type_in(number: int, shape: list[int]) -> TensorType:
    return TensorType(dtype_of(number), tuple(None if length < 0 else length for length in shape))


def _type_out(declared: TensorType) -> tuple[int, tuple[int, ...]]:
    dtype, shape = declared
    lengths = tuple(-1 if length is None else length.__index__() for length in shape)
    return type_number(np.dtype(dtype)), lengths


def _result_out(result: Any) -> Memory:
    return to_memory(np.asarray(result))


def _call(
    function: Callable[..., Any],
    inputs: list[Any],
    attributes: _Attributes,
    output_count: int,
    convert: Callable[[Any], Any],
) -> list[Any] | bytes:
    try:
        given = function(*inputs, **{name: _attribute(value) for name, value in attributes})
        is_several = isinstance(given, tuple | list) and not isinstance(given, TensorType)
        results = given if is_several else [given]
        if len(results) < output_count:
            raise BadArgumentError(f"expected {output_count} outputs, found {len(results)}")
        return [None if result is None else convert(result) for result in results[:output_count]]
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
        return message.replace("\0", " ").encode(errors="backslashreplace")


class Operator:
    """What the extension calls."""

    def __init__(self, compute: Callable[..., Any], infer: Callable[..., Any] | None) -> None:
        if not callable(compute) or not (infer is None or callable(infer)):
            raise TypeError("an operator's compute and infer must be functions")
        self._compute, self._infer = compute, infer or _like_the_first

    def infer(
        self, inputs: list[tuple[int, list[int]] | None], attributes: _Attributes, count: int
    ) -> list[Any] | bytes:
        types = [None if given is None else _type_in(*given) for given in inputs]
        return _call(self._infer, types, attributes, count, _type_out)

    def compute(
        self, inputs: list[Memory | None], attributes: _Attributes, count: int
    ) -> list[Any] | bytes:
        arrays = [None if given is None else to_array(given) for given in inputs]
        return _call(self._compute, arrays, attributes, count, _result_out)
