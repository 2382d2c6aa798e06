"""Several passes over an iterable, through a file where it cannot repeat itself."""

import contextlib
import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, TypeAlias

import numpy as np

from . import _native
from ._batches import feeds_of
from ._errors import BadInputError, FileError
from ._native import Memory
from ._tensor import STRING, Converter

Feed: TypeAlias = dict[str, Memory]


@dataclass(frozen=True)
class _Record:
    name: str
    type: int
    shape: tuple[int, ...]
    offset: int
    size: int


class _Spool:
    """Batches in a file that has no name, and so goes with the process however that ends."""

    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile(prefix="weft-")  # noqa: SIM115
        self.batches: list[list[_Record]] = []
        self.end = 0

    def write(self, feed: Feed) -> None:
        records = []
        self.file.seek(self.end)
        for name, memory in feed.items():
            is_text = memory.type == STRING
            size = self.file.write(
                json.dumps(_native.to_strings(memory)).encode() if is_text else memory
            )
            records.append(_Record(name, memory.type, memory.shape, self.end, size))
            self.end += size
        self.file.flush()
        self.batches.append(records)

    def read(self, index: int) -> Feed:
        feed = {}
        for record in self.batches[index]:
            self.file.seek(record.offset)
            raw = np.fromfile(self.file, np.uint8, record.size)
            if raw.size != record.size:
                raise OSError("the file has been cut short")
            if record.type == STRING:
                feed[record.name] = _native.from_strings(record.shape, json.loads(raw.tobytes()))
                continue
            address = raw.ctypes.data
            feed[record.name] = _native.wrap(
                record.type, record.shape, address, "cpu", 0, raw, False
            )
        return feed


class Passes:
    """With a spool the data is read once, and no further than a pass has asked for."""

    def __init__(self, data: Iterable[object], convert: Converter, spools: bool) -> None:
        self.data, self.convert, self.spools = data, convert, spools
        self.source = feeds_of(data, convert, to_host=True)
        self.spool: _Spool | None = None
        self.has_had_batches = False

    def __iter__(self) -> Iterator[Feed]:
        return self._through_spool() if self.spools else self._anew()

    def _anew(self) -> Iterator[Feed]:
        is_empty = True
        for feed in feeds_of(self.data, self.convert, to_host=False):
            is_empty, self.has_had_batches = False, True
            yield feed
        if is_empty and self.has_had_batches:
            raise BadInputError("the data can be read only once; pass spool=True")

    def _through_spool(self) -> Iterator[Feed]:
        for index in itertools.count():
            is_new = self.spool is None or index == len(self.spool.batches)
            feed = next(self.source, None) if is_new else {}
            if feed is None:
                return
            yield self._exchange(index, feed)

    def _exchange(self, index: int, feed: Feed) -> Feed:
        try:
            self.spool = self.spool or _Spool()
            if index < len(self.spool.batches):
                return self.spool.read(index)
            self.spool.write(feed)
            return feed
        except OSError as error:
            raise FileError(
                f"cannot spool batch {index} in {tempfile.gettempdir()}: {error}; "
                "set TMPDIR to a folder with more room"
            ) from error

    def close(self) -> None:
        if self.spool:
            with contextlib.suppress(OSError):  # what could not be written is of no more use
                self.spool.file.close()
