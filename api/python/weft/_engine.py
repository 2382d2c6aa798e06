"""What sessions and trainers have in common."""

import json
from typing import Any, TypeVar

from . import _native
from ._report import lines

_Self = TypeVar("_Self", bound="Engine")


class Engine:
    """A model on devices."""

    _handle: "_native.Handle | None"

    def statistic(self, name: str) -> float:
        """One of the figures that weft.h lists, such as "plans_built" or "peak_bytes"."""
        return _native.statistic(self._handle, name)

    def notes(self) -> list[str]:
        """Lines for people about the latest run, such as which device idles and why."""
        return lines(_native.notes(self._handle))

    def trace(self) -> dict[str, Any]:
        """With trace=True, the latest run as a Chrome trace, which json.dump writes."""
        trace: dict[str, Any] = json.loads(_native.trace(self._handle))
        return trace

    def close(self) -> None:
        """Frees the devices' memory and threads, as soon as the calls in progress have ended."""
        self._handle = None

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled; make another")
