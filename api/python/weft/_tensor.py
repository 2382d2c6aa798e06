"""Tensors on their way in and out: NumPy's, and any other library's through DLPack."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import BadArgumentError, BadInputError, Error, UnsupportedError
from ._native import Memory

Array: TypeAlias = NDArray[Any]
Result: TypeAlias = Memory | list[Memory] | None

STRING = 8
_ML_DTYPES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
}
TYPE_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    STRING: "string",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    **_ML_DTYPES,
}
TYPE_NUMBERS = {name: number for number, name in TYPE_NAMES.items()}
_DTYPES = {
    number: np.dtype(object if number == STRING else name)
    for number, name in TYPE_NAMES.items()
    if number not in _ML_DTYPES
}

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_DLPACK_VERSION = (1, 0)


class Tensor:
    """Dense memory on the host or on a GPU, which other libraries share through DLPack.

    Tensor(x) shares the memory of anything that a session takes, and keeps x alive.
    """

    __slots__ = ("_memory",)

    def __init__(self, value: object) -> None:
        self._memory: Memory = to_memory(value)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._memory.shape

    @property
    def dtype(self) -> str:
        """NumPy's name for the type, such as "float32"."""
        return TYPE_NAMES[self._memory.type]

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:1"."""
        return self._memory.device

    def data_ptr(self) -> int:
        return self._memory.address

    def numpy(self) -> Array:
        """An array over the same memory, which must be the host's."""
        if self.device != "cpu":
            raise BadArgumentError(f"the tensor lies on {self.device}, where NumPy cannot reach it")
        return to_array(self._memory)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, _, index = self.device.partition(":")
        return (_DLPACK_CPU, 0) if kind == "cpu" else (_DLPACK_CUDA, int(index))

    def __dlpack__(
        self,
        *,
        stream: object = None,  # nothing to wait for: a run has ended when it returns
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves or (copy and self.device != "cpu"):
            raise BufferError(f"weft cannot copy a tensor from {self.device}")
        memory = self._memory
        if copy:
            raw = np.frombuffer(bytearray(memory), np.uint8)
            memory = _native.wrap(memory.type, memory.shape, raw.ctypes.data, "cpu", 0, raw, True)
        return _native.to_dlpack(memory, max_version is not None and max_version[0] >= 1)

    def __repr__(self) -> str:
        return f"<weft.Tensor {self.dtype}{list(self.shape)} on {self.device}>"


# ---- Out ----


def dtype_of(number: int) -> np.dtype[Any]:
    if number not in _ML_DTYPES:
        return _DTYPES[number]
    try:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, TYPE_NAMES[number]))
    except (ImportError, AttributeError):
        raise UnsupportedError(
            f"NumPy has no {TYPE_NAMES[number]}: install ml_dtypes (0.5 or later), "
            "or take the result from run_tensors"
        ) from None
    return dtype


def to_array(memory: Memory) -> Array:
    if memory.type == STRING:
        return np.array(_native.to_strings(memory), object).reshape(memory.shape)
    buffer: Any = memory  # before Python 3.12, NumPy's stubs know only a few kinds of buffer
    return np.ndarray(memory.shape, dtype_of(memory.type), buffer)


def results_as(kind: Callable[[Memory], Any], results: Sequence[Result]) -> list[Any]:
    """A sequence stays a list, and an empty optional None."""
    return [
        kind(result) if isinstance(result, Memory) else result and list(map(kind, result))
        for result in results
    ]


# ---- In ----


def is_tensor(value: object) -> bool:
    protocols = "__dlpack__", "__array__", "__cuda_array_interface__"
    return any(hasattr(type(value), name) or hasattr(value, name) for name in protocols)


def type_number(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "OSTU":
        return STRING
    if dtype.name not in TYPE_NUMBERS:
        raise BadInputError(
            f"expected floats, integers, bools or strings, found an array of {dtype}"
        )
    return TYPE_NUMBERS[dtype.name]


def _refuse_copy(may_copy: bool) -> None:
    if not may_copy:
        raise BadArgumentError("expected dense, aligned memory in row-major order")


def _from_array(array: Array, may_copy: bool) -> Memory:
    number = type_number(array.dtype)
    if number == STRING:
        if not may_copy:
            raise BadArgumentError("strings cannot be written to an array of the caller's")
        return _native.from_strings(array.shape, array.reshape(-1).tolist())
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        _refuse_copy(may_copy)
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    # The export makes NumPy refuse to resize the array while weft has its address.
    export = array.reshape(-1).view(np.uint8).data
    address, is_writable = array.ctypes.data, array.flags.writeable
    return _native.wrap(number, array.shape, address, "cpu", 0, export, is_writable)


def _capsule(value: Any) -> object:
    # Without a stream, the producer orders its work before the default one, which weft follows.
    try:
        return value.__dlpack__(stream=None, max_version=_DLPACK_VERSION)
    except TypeError:
        return value.__dlpack__(stream=None)


def _from_torch(torch: Any, tensor: Any, may_copy: bool) -> Memory:
    if tensor.layout != torch.strided:
        raise BadInputError(f"expected a dense tensor, found the layout {tensor.layout}")
    tensor = tensor.detach()
    if tensor.is_neg() or not tensor.is_contiguous():
        _refuse_copy(may_copy)
        tensor = tensor.resolve_neg().contiguous()
    # PyTorch exports only from its current GPU.
    with torch.cuda.device(tensor.device) if tensor.is_cuda else contextlib.nullcontext():
        return _native.from_dlpack(_capsule(tensor))


def _from_dlpack(value: Any, may_copy: bool) -> Memory:
    try:
        return _native.from_dlpack(_capsule(value))
    except BadInputError:
        if not may_copy or value.__dlpack_device__()[0] != _DLPACK_CPU:
            raise
    return _from_array(np.from_dlpack(value), may_copy)


def _from_cuda_interface(value: Any) -> Memory:
    facts = value.__cuda_array_interface__
    shape, dtype = tuple(facts["shape"]), np.dtype(facts["typestr"])
    address, is_read_only = facts["data"]
    dense = dtype.itemsize
    for length, stride in reversed(list(zip(shape, facts.get("strides") or (), strict=False))):
        _refuse_copy(stride == dense or length == 1 or 0 in shape)
        dense *= length
    _refuse_copy(dtype.isnative and facts.get("mask") is None)
    stream = facts.get("stream") or 0
    return _native.wrap(type_number(dtype), shape, address, "cuda", stream, value, not is_read_only)


def _from_numbers(value: object, number: int) -> Array:
    """Python's numbers have no type of their own, so they take the model's if it can hold them."""
    if number == STRING:
        return np.array(value, object)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise BadInputError(f"expected a tensor or numbers, found {type(value).__name__}")
    if number not in TYPE_NAMES:
        return array
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype_of(number))
    if "float" not in TYPE_NAMES[number] and not np.array_equal(converted, array):
        raise BadInputError(f"expected numbers that fit {converted.dtype}, found others")
    return converted


def to_memory(value: Any, number: int = 0, *, may_copy: bool = True) -> Memory:
    """The value's own memory where weft can read it, else a copy. `number` is the wanted type."""
    torch = sys.modules.get("torch")
    if isinstance(value, Memory):
        return value
    if isinstance(value, Tensor):
        return value._memory
    if isinstance(value, np.ndarray):
        return _from_array(np.asarray(value), may_copy)
    if torch is not None and isinstance(value, torch.Tensor):
        return _from_torch(torch, value, may_copy)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value, may_copy)
    if hasattr(value, "__cuda_array_interface__"):
        return _from_cuda_interface(value)
    if not may_copy:
        raise BadArgumentError(f"expected a tensor, found {type(value).__name__}")
    array = np.asarray(value) if is_tensor(value) else _from_numbers(value, number)
    return _from_array(array, may_copy)


@contextlib.contextmanager
def naming(role: str, name: str) -> Iterator[None]:
    """Puts a tensor's name before the message of a failure to convert it."""
    try:
        yield
    except Error as error:
        raise type(error)(f'{role} "{name}": {error}') from None
    except (ValueError, OverflowError, BufferError) as error:
        raise BadInputError(f'{role} "{name}": {error}') from error


def destination(name: str, value: object) -> Memory:
    """A new view of the caller's memory, since a run gives it the result's shape."""
    with naming("output", name):
        whole = to_memory(value, may_copy=False)
        if not whole.is_writable:
            raise BadArgumentError("the tensor is read-only")
        return _native.wrap(
            whole.type, whole.shape, whole.address, whole.device, whole.stream, whole, True
        )


class Converter:
    """Makes the inputs that the extension cannot read as they are, by the model's types."""

    def __init__(self, types: Mapping[str, int], optionals: Set[str], sequences: Set[str]) -> None:
        self.types, self.optionals, self.sequences = types, optionals, sequences

    def __call__(self, name: str, value: object) -> Memory | None:
        """None for an empty optional."""
        if value is None and name in self.optionals:
            return None
        number = self.types.get(name, 0)
        with naming("input", name):
            if name in self.sequences and isinstance(value, list | tuple):
                return _native.sequence(tuple(to_memory(item, number) for item in value))
            return to_memory(value, number)

    def with_shapes(
        self, feed: Mapping[str, Any] | None, shapes: Mapping[str, Sequence[int]] | None
    ) -> dict[str, Any]:
        """The feed, and for each shape a tensor without elements."""
        inputs = dict(feed or {})
        for name, shape in (shapes or {}).items():
            number = self.types.get(name) or TYPE_NUMBERS["float32"]
            with naming("input", name):
                inputs[name] = _native.wrap(number, tuple(shape), 0, "cpu", 0, None, False)
        return inputs
