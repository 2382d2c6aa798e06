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
from ._model import Difference, LayerHarm, Model, ModelMetadata, NodeArg, Report
from ._native import operators, stages
from ._providers import (
    ExecutionMode,
    GraphOptimizationLevel,
    SessionOptions,
    devices,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._quantize import compare, quantize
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
    "FileError",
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
    "OutOfMemoryError",
    "RankLostError",
    "RanksDisagreeError",
    "Report",
    "RunOptions",
    "SessionOptions",
    "Tensor",
    "TimedOutError",
    "Trainer",
    "UnsupportedError",
    "compare",
    "devices",
    "get_available_providers",
    "get_device",
    "operators",
    "quantize",
    "set_default_logger_severity",
    "stages",
    "train",
]

# Tracebacks and pickles name the classes as users do.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
