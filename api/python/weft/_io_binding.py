"""ONNX Runtime's way to run on memory that the caller owns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._errors import BadArgumentError
from ._native import Memory
from ._ort_value import OrtValue, as_ort_value
from ._tensor import Array, Tensor, destination, naming, type_number

if TYPE_CHECKING:
    from ._session import InferenceSession


def _at_address(
    device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int
) -> Memory:
    number = element_type if isinstance(element_type, int) else type_number(np.dtype(element_type))
    device = "cpu" if device_type == "cpu" else f"{device_type}:{device_id or 0}"
    return _native.wrap(number, tuple(shape), address, device, 0, None, True)


def _copy_to_cpu(result: OrtValue | list[OrtValue] | None) -> Any:
    if isinstance(result, OrtValue):
        return result.numpy().copy()
    return result and list(map(_copy_to_cpu, result))


class IOBinding:
    """Inputs and outputs for run_with_iobinding. Memory that is bound by address must stay."""

    def __init__(self, session: "InferenceSession") -> None:
        self._convert = session._convert
        self._inputs: dict[str, Memory | None] = {}
        self._outputs: dict[str, Memory | None] = {}
        self._results: list[Tensor] | None = None

    def _destinations(self) -> dict[str, Memory]:
        return {name: memory for name, memory in self._outputs.items() if memory is not None}

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        self._inputs[name] = self._convert(name, arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        with naming("input", name):
            self._inputs[name] = _at_address(
                device_type, device_id, element_type, shape, buffer_ptr
            )

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without an address the result comes to the host, whatever the device."""
        with naming("output", name):
            if buffer_ptr is None:
                self._outputs[name] = None
            elif element_type is None or shape is None:
                raise BadArgumentError("buffer_ptr needs element_type and shape")
            else:
                self._outputs[name] = _at_address(
                    device_type, device_id, element_type, shape, buffer_ptr
                )

    def bind_ortvalue_input(self, name: str, ortvalue: object) -> None:
        """Takes any tensor that `run` does."""
        self._inputs[name] = self._convert(name, ortvalue)

    def bind_ortvalue_output(self, name: str, ortvalue: object) -> None:
        """Takes any tensor that `run_tensors` writes to."""
        self._outputs[name] = destination(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        if self._results is None:
            raise BadArgumentError("there are no outputs before run_with_iobinding")
        return [as_ort_value(result) for result in self._results]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [_copy_to_cpu(result) for result in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, None

    def synchronize_inputs(self) -> None:
        """Has no effect, since a run begins behind what the default stream holds."""

    def synchronize_outputs(self) -> None:
        """Has no effect, since a run has ended when it returns."""
