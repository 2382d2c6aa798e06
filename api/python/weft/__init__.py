"""weft runs, quantizes and fine-tunes ONNX models on any number of devices.

session = weft.InferenceSession("model.onnx", devices=["cuda:0", "cuda:1"])
outputs = session.run(None, {"images": images})
"""

from . import _native
from ._errors import (
    BadArgumentError,
    BadInputError,
    BadModelError,
    CancelledError,
    DeviceError,
    Error,
    FileError,
    ForkError,
    InternalError,
    NotFiniteError,
    OutOfMemoryError,
    RankLostError,
    RanksDisagreeError,
    TimedOutError,
    UnsupportedError,
)
from ._io_binding import IOBinding
from ._model import Model, ModelMetadata, NodeArg
from ._native import operators, stages
from ._operator import TensorType
from ._ort_value import OrtValue
from ._probes import annotate, find_nan, profile
from ._providers import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    SessionOptions,
    devices,
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._quantize import compare, quantize
from ._report import Difference, FirstNan, LayerHarm, Profile, Report, Timing
from ._session import InferenceSession, RunOptions
from ._tensor import Tensor
from ._trainer import Trainer, train

__version__: str = _native.version()

__all__ = [
    "BadArgumentError",
    "BadInputError",
    "BadModelError",
    "CancelledError",
    "DeviceError",
    "Difference",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FileError",
    "FirstNan",
    "ForkError",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InternalError",
    "LayerHarm",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "NotFiniteError",
    "OrtValue",
    "OutOfMemoryError",
    "Profile",
    "RankLostError",
    "RanksDisagreeError",
    "Report",
    "RunOptions",
    "SessionOptions",
    "Tensor",
    "TensorType",
    "TimedOutError",
    "Timing",
    "Trainer",
    "UnsupportedError",
    "annotate",
    "compare",
    "devices",
    "disable_telemetry_events",
    "find_nan",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "operators",
    "preload_dlls",
    "profile",
    "quantize",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "stages",
    "train",
]

# Tracebacks name the exceptions as users do.
for _class in Error, *Error.__subclasses__():
    _class.__module__ = __name__
