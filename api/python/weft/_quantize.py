"""Quantizing and comparing, on any iterable of batches."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from . import _native
from ._batches import as_iterable
from ._model import Model, ModelSource, as_model
from ._options import Devices, Option, encode
from ._passes import Feed, Passes
from ._report import Report, report_of
from ._tensor import Converter

Progress: TypeAlias = Callable[[str, int], object]


@contextlib.contextmanager
def _same_passes(
    data: Iterable[Any], convert: Converter, spool: bool | None, progress: Progress | None
) -> Iterator[Callable[[str], Iterator[Feed]]]:
    """The library needs the same samples in every pass, which only a list is sure to give."""
    data = as_iterable(data)
    passes = Passes(data, convert, type(data) not in (list, tuple) if spool is None else spool)

    def begin_pass(purpose: str) -> Iterator[Feed]:
        for done, feed in enumerate(passes, 1):
            yield feed
            if progress:
                progress(purpose, done)

    with contextlib.closing(passes):
        yield begin_pass


def quantize(
    model: ModelSource,
    data: Iterable[Any],
    *,
    devices: Devices = None,
    spool: bool | None = None,
    progress: Progress | None = None,
    **options: Option,
) -> Model:
    """The model with Q/DQ nodes, calibrated on the batches. Its `report` says what was done.

    `options` are those of weft_quantize in weft.h, such as target="cpu". Data other than a list is
    read once and spooled to disk; spool=False promises that every pass gives the same samples.
    `progress` gets the purpose of a pass, and how many of its batches are done.
    """
    model, settings = as_model(model), encode({"devices": devices, **options})
    convert = model._converter()
    with _same_passes(data, convert, spool, progress) as begin_pass:
        quantized, findings = _native.quantize(model._handle, begin_pass, convert, settings)
    return Model._adopt(quantized, report_of(findings))


def compare(
    a: ModelSource,
    b: ModelSource,
    data: Iterable[Any],
    *,
    devices: Devices = None,
    spool: bool | None = None,
    progress: Progress | None = None,
    **options: Option,
) -> Report:
    """How far B's tensors are from A's, and which of its quantized layers do the most harm.

    `options` are those of weft_compare in weft.h, and the rest is as for `quantize`.
    """
    a, b, settings = as_model(a), as_model(b), encode({"devices": devices, **options})
    convert = a._converter()
    with _same_passes(data, convert, spool, progress) as begin_pass:
        return report_of(_native.compare(a._handle, b._handle, begin_pass, convert, settings))
