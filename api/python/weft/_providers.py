"""ONNX Runtime's ways to choose and set up devices, as weft's options."""

import enum
import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from . import _native
from ._errors import BadArgumentError
from ._report import lines

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"

ProviderOptions: TypeAlias = Mapping[str, Any]
Providers: TypeAlias = Sequence[str | tuple[str, ProviderOptions]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class SessionOptions:
    """ONNX Runtime's. The first three apply; the others tune what weft decides by itself."""

    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "weft_profile"
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    execution_order: int = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, length: int) -> None:
        """Has no effect, since weft specializes on the shapes of each run."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name


def devices() -> dict[str, str]:
    """What `weft devices` prints: a description of each kind of device, or why it is missing."""
    return dict(line.partition("\t")[::2] for line in lines(_native.devices()))


def gpus() -> list[str]:
    return [name for name in devices() if name.startswith("cuda:")]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if gpus() else [CPU]


def get_all_providers() -> list[str]:
    return [TENSORRT, CUDA, CPU]


def get_device() -> str:
    return "GPU" if gpus() else "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the logger "weft", from 0 for verbose to 4 for fatal."""
    logging.getLogger("weft").setLevel(logging.DEBUG * (severity + 1))


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect, since weft has no levels below INFO."""


def preload_dlls(*which: object, **where: object) -> None:
    """Has no effect, since weft loads NVIDIA's libraries when it first needs them."""


def disable_telemetry_events() -> None:
    """Has no effect, since weft has no telemetry."""


def _is_set(value: object) -> bool:
    return str(value).lower() in ("1", "true")


def _pair_up(
    providers: Providers, provider_options: Sequence[ProviderOptions] | None
) -> list[tuple[str, ProviderOptions]]:
    if isinstance(providers, str):
        raise BadArgumentError(f"providers must be a list, but is {providers!r}")
    pairs = [(entry, {}) if isinstance(entry, str) else entry for entry in providers]
    if provider_options is None:
        return pairs
    if len(provider_options) != len(pairs):
        raise BadArgumentError(
            f"there are {len(pairs)} providers, but {len(provider_options)} provider_options"
        )
    return [(name, given) for (name, _), given in zip(pairs, provider_options, strict=True)]


def options_of_providers(
    providers: Providers, provider_options: Sequence[ProviderOptions] | None
) -> dict[str, object]:
    """Those of the first provider that weft can serve. As in ONNX Runtime, the CPU comes last."""
    chosen: dict[str, object] = {"devices": "cpu"}
    missing = []
    for name, given in _pair_up(providers, provider_options):
        if name in (CUDA, TENSORRT) and gpus():
            chosen = {
                "devices": f"cuda:{given.get('device_id', 0)}",
                "memory_limit": given.get("gpu_mem_limit"),
                "precision": "fp16" if _is_set(given.get("trt_fp16_enable")) else None,
            }
        elif name != CPU:
            missing.append(name)
            continue
        break
    if missing:
        message = f"{', '.join(missing)} is not available, so weft runs on {chosen['devices']}"
        warnings.warn(message, stacklevel=4)
    return chosen


def options_of_session(given: SessionOptions) -> dict[str, object]:
    """ONNX Runtime's own class serves as well."""
    if not hasattr(given, "intra_op_num_threads"):
        raise TypeError(f"sess_options must be a SessionOptions or None, but is {given!r}")
    if given.optimized_model_filepath:
        warnings.warn("weft does not write optimized_model_filepath", stacklevel=4)
    return {"threads": given.intra_op_num_threads or None, "trace": given.enable_profiling or None}
