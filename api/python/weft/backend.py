"""weft behind ONNX's own interface, `onnx.backend`. Only this module needs the package onnx.

(y,) = weft.backend.prepare(model, "CPU").run([x])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._errors import BadArgumentError, BadInputError, Error
from ._model import ModelSource, as_model
from ._providers import gpus
from ._session import InferenceSession

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


def _weft_device(device: str) -> str | None:
    """weft's name for "CPU", "CUDA" or "CUDA:1"; None if this machine has no such device."""
    kind, _, index = device.lower().partition(":")
    if kind == "cpu" and index in ("", "0"):
        return kind
    name = f"{kind}:{index or 0}"
    return name if kind == "cuda" and name in gpus() else None


def _feed(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise BadInputError(f"expected the inputs {list(names)}, found {len(values)} values")
    return dict(zip(names, values, strict=True))


def _type_of(value: Any) -> onnx.TypeProto:
    """A list is a sequence, and None an empty optional."""
    if value is None:
        return onnx.helper.make_optional_type_proto(_type_of(np.float32(0)))
    if isinstance(value, list):
        element = _type_of(value[0] if value else np.float32(0))
        return onnx.helper.make_sequence_type_proto(element)
    dtype = np.asarray(value).dtype
    if dtype.kind in "OSUT":
        return onnx.helper.make_tensor_type_proto(onnx.TensorProto.STRING, None)
    element_type = onnx.helper.np_dtype_to_tensor_dtype(dtype.newbyteorder("="))
    return onnx.helper.make_tensor_type_proto(element_type, None)


def _newest_opset(node: onnx.NodeProto) -> int:
    if not node.domain:
        return onnx.defs.onnx_opset_version()
    if onnx.defs.has(node.op_type, node.domain):
        return int(onnx.defs.get_schema(node.op_type, node.domain).since_version)
    return 1


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [port.name for port in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [p.name for p in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict by name, a list in the model's order, or the sole input.

        The outputs can be indexed by position or by name. `kwargs` go to InferenceSession.run.
        """
        return self._outputs(*self.session.run(None, _feed(self._input_names, inputs), **kwargs))


class Backend(base.Backend):
    """Keywords are those of InferenceSession. Its `devices` overrules `device`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _weft_device(device) is not None

    @classmethod
    def is_compatible(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model loads, and weft has the device and all of its operators and types."""
        try:
            cls.prepare(model, device, **kwargs).session.close()
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> BackendRep:
        # ONNX's runner hands a case's tolerances to the back end too.
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        options["devices"] = options.get("devices") or _weft_device(device)
        if not options["devices"]:
            known = ", ".join(["CPU", *map(str.upper, gpus())])
            raise BadArgumentError(f"there is no device {device!r}; this machine has {known}")
        return BackendRep(InferenceSession(as_model(model), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the opset `opset_version` of its domain, or else the newest.

        `inputs` leaves out the absent ones. weft infers what `outputs_info` would tell.
        """
        version = kwargs.pop("opset_version", None) or _newest_opset(node)
        feed = _feed([name for name in node.input if name], inputs)
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [onnx.helper.make_value_info(name, _type_of(value)) for name, value in feed.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets = [onnx.helper.make_opsetid(node.domain, version)]
        model = onnx.helper.make_model(graph, opset_imports=opsets)
        return cls.run_model(model, feed, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
