"""Models, and what they declare."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from . import _native
from ._operator import Operator
from ._options import Path, encode
from ._report import Report
from ._tensor import TYPE_NAMES, Converter

_ONNX_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it, in ONNX Runtime's terms."""

    name: str
    type: str  # such as "tensor(float)" or "optional(seq(tensor(float)))"
    shape: list[Any]  # a length, the name of an open axis, or None; empty if the rank is open
    dtype: str | None  # NumPy's name, such as "float32"; None for what weft cannot hold


@dataclass(frozen=True)
class ModelMetadata:
    """What the file says of itself, in ONNX Runtime's terms."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def tensor_type_text(dtype: str | None) -> str:
    """Such as "tensor(float)" for NumPy's "float32"."""
    element = _ONNX_NAMES.get(dtype or "", dtype or "undefined").replace("_", "")
    return f"tensor({element})"


def node_args(ports: "list[_native._Port]") -> list[NodeArg]:
    def node_arg(port: "_native._Port") -> NodeArg:
        name, number, shape, (is_optional, is_sequence) = port
        dtype = TYPE_NAMES.get(number)
        kind = tensor_type_text(dtype)
        kind = f"seq({kind})" if is_sequence else kind
        kind = f"optional({kind})" if is_optional else kind
        return NodeArg(name, kind, [] if is_sequence else shape or [], dtype)

    return list(map(node_arg, ports))


def converter(ports: "list[_native._Port]") -> Converter:
    return Converter(
        {name: number for name, number, _, _ in ports},
        {name for name, _, _, (is_optional, _) in ports if is_optional},
        {name for name, _, _, (_, is_sequence) in ports if is_sequence},
    )


class Serializable(Protocol):
    """An onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


Bytes: TypeAlias = bytes | bytearray | memoryview


class Model:
    """A loaded ONNX model. It is immutable, and any number of sessions can share it."""

    report: Report | None = None  # of a model that `quantize` or `annotate` has made

    def __init__(
        self,
        source: Path | Bytes | Serializable,
        external_data: Path | Mapping[str, Bytes] | None = None,
    ) -> None:
        """Loads a path, the contents of a file, or an onnx.ModelProto.

        For the last two, `external_data` is the folder that has the weights' files, or their
        contents by the names under which the model refers to them.
        """
        if isinstance(source, str | os.PathLike):
            if external_data is not None:
                raise TypeError("a model's file has its external data beside it")
            self._handle = _native.model_load(os.fsencode(source))
            return
        if hasattr(source, "SerializeToString"):
            source = source.SerializeToString()
        if not isinstance(source, Bytes):
            found = type(source).__name__
            raise TypeError(f"expected a path, bytes or an onnx.ModelProto, found {found}")
        files: list[tuple[str | None, bytes]] = [(None, bytes(source))]
        options = {}
        if isinstance(external_data, Mapping):
            files += [(name, bytes(data)) for name, data in external_data.items()]
        elif external_data is not None:
            options["folder"] = os.fsdecode(external_data)
        self._handle = _native.model_load_memory(files, options)

    @classmethod
    def _adopt(cls, handle: "_native.ModelHandle", report: Report | None = None) -> "Model":
        model = cls.__new__(cls)
        model._handle, model.report = handle, report
        return model

    def _converter(self) -> Converter:
        return converter(_native.model_ports(self._handle)[0])

    def get_inputs(self) -> list[NodeArg]:
        return node_args(_native.model_ports(self._handle)[0])

    def get_outputs(self) -> list[NodeArg]:
        return node_args(_native.model_ports(self._handle)[1])

    def with_outputs(self, names: Iterable[str]) -> "Model":
        """The model with any of its tensors as the outputs. A name may be a glob, such as "*"."""
        wanted = dict.fromkeys([names] if isinstance(names, str) else names)
        return Model._adopt(_native.model_with_outputs(self._handle, wanted))

    def with_operator(
        self,
        domain: str,
        name: str,
        compute: Callable[..., Any],
        infer: Callable[..., Any] | None = None,
    ) -> "Model":
        """The model with an operator of your own, which runs on the host.

        `compute(*inputs, **attributes)` takes NumPy arrays, and gives one or a tuple of them.
        `infer` does the same with a TensorType for each. By default there is one output, which is
        like the first input. An absent input is None.
        """
        operator = Operator(compute, infer)
        return Model._adopt(_native.model_with_operator(self._handle, domain, name, operator))

    def with_inputs(self, names: Iterable[str]) -> "Model":
        """The model with these overridable initializers as further inputs."""
        wanted = dict.fromkeys([names] if isinstance(names, str) else names)
        return Model._adopt(_native.model_with_inputs(self._handle, wanted))

    def operator_count(self, op_type: str) -> int:
        """How many nodes of the main graph have this ONNX operator type."""
        return _native.model_operator_count(self._handle, op_type)

    def inspect(self) -> str:
        """The graph as it was loaded, in text form."""
        return _native.model_inspect(self._handle)

    def describe(
        self,
        input_feed: Mapping[str, Any] | None = None,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
    ) -> dict[str, Any]:
        """Its operators, parameters, flops and nodes, as docs/inspect.md gives them.

        What follows from an open shape is known only if one of the arguments settles that.
        """
        convert = self._converter()
        feed = convert.with_shapes(input_feed, shapes)
        facts: dict[str, Any] = json.loads(_native.model_describe(self._handle, feed, convert))
        return facts

    def get_modelmeta(self) -> ModelMetadata:
        facts = self.describe()
        return ModelMetadata(
            facts["producer"],
            facts["graph_name"],
            facts["graph_description"],
            facts["domain"],
            facts["description"],
            facts["model_version"],
            facts["metadata"],
        )

    def save(self, path: Path, *, external_data: bool = False) -> None:
        """Writes an ONNX file, whole or not at all. See weft_model_save in weft.h."""
        _native.model_save(
            self._handle, os.fsencode(path), encode({"external_data": external_data})
        )


ModelSource: TypeAlias = Model | Path | Bytes | Serializable


def as_model(source: ModelSource) -> Model:
    return source if isinstance(source, Model) else Model(source)
