"""ONNX Runtime's handle for a tensor."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._errors import BadArgumentError
from ._model import tensor_type_text
from ._tensor import Array, Tensor, dtype_of


def _warn_unless_host(device_type: str) -> None:
    if device_type.lower() != "cpu":
        message = (
            f"weft makes an OrtValue on the host, not on {device_type}; "
            "OrtValue.from_dlpack takes a tensor that lies on a GPU"
        )
        warnings.warn(message, stacklevel=3)


class OrtValue:
    """A `Tensor` with ONNX Runtime's methods. It serves wherever a tensor does."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """For the CPU it shares a dense array's memory, and for another device it has a copy."""
        _warn_unless_host(device_type)
        return cls(Tensor(numpy_obj if device_type.lower() == "cpu" else np.array(numpy_obj)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """`element_type` is NumPy's, or ONNX's number."""
        _warn_unless_host(device_type)
        dtype = dtype_of(element_type) if isinstance(element_type, int) else element_type
        return cls(Tensor(np.zeros(shape, dtype)))

    @classmethod
    def from_dlpack(cls, data: object) -> "OrtValue":
        return cls(Tensor(data))

    def numpy(self) -> Array:
        return self._tensor.numpy()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        own, given = self.numpy(), np.asarray(data)
        if (own.dtype, own.size) != (given.dtype, given.size):
            raise BadArgumentError(
                f"expected {own.size} elements of {own.dtype}, found {given.size} of {given.dtype}"
            )
        own[...] = given.reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return tensor_type_text(self._tensor.dtype)

    def element_type(self) -> int:
        return self._tensor._memory.type

    def device_name(self) -> str:
        return self._tensor.device.partition(":")[0]

    def data_ptr(self) -> int:
        return self._tensor.data_ptr()

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._tensor.__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()


def as_ort_value(result: Tensor | list[Tensor] | None) -> Any:
    """A sequence stays a list, and an empty optional None."""
    if isinstance(result, Tensor):
        return OrtValue(result)
    return result and list(map(OrtValue, result))
