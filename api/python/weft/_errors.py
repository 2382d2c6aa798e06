"""An exception for each weft_status. Each is also the nearest built-in one."""


class Error(Exception):
    """Any failure that weft reports."""


class BadModelError(Error, ValueError):
    """The file is not a valid ONNX model."""


class UnsupportedError(Error, NotImplementedError):
    """The model or tensor is valid, but needs something that weft lacks."""


class BadInputError(Error, ValueError):
    """A tensor's name, type, shape or contents do not fit the model."""


class BadArgumentError(Error, ValueError):
    """An option is unknown, or a value is malformed."""


class DeviceError(Error, RuntimeError):
    """A device is missing or has failed."""


class OutOfMemoryError(Error, MemoryError):
    """Memory has run out on the host or on a device, or the option memory_limit is too low."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class InternalError(Error, RuntimeError):
    """A bug in weft."""


class CancelledError(Error, RuntimeError):
    """The run was stopped by InferenceSession.cancel or RunOptions.terminate."""


class TimedOutError(Error, TimeoutError):
    """A run took longer than the option timeout allows."""


class RanksDisagreeError(Error, RuntimeError):
    """Several processes disagree on the model, the options, the inputs or the call."""


class RankLostError(Error, RuntimeError):
    """Another process is stuck or dead."""


class NotFiniteError(Error, FloatingPointError):
    """A value that must be finite is not, such as a loss or a gradient."""


class ForkError(Error, RuntimeError):
    """A session or trainer was used in a child of the process that made it."""


_BY_STATUS: dict[int, type[Error]] = {
    1: BadModelError,
    2: UnsupportedError,
    3: BadInputError,
    4: BadArgumentError,
    5: DeviceError,
    6: OutOfMemoryError,
    7: FileError,
    8: InternalError,
    9: CancelledError,
    10: TimedOutError,
    11: RanksDisagreeError,
    12: RankLostError,
    13: NotFiniteError,
}


def class_of(status: int) -> type[Error]:
    return _BY_STATUS.get(status, Error)
