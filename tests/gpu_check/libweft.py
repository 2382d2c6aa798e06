"""As much of weft.h as it takes to run a session on PyTorch's tensors."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch

FLOAT32 = 1


class Binding(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("tensor", c_void_p)]


class Session:
    def __init__(self, library: ctypes.CDLL, model: Path, settings: dict[str, str]) -> None:
        self.library = library
        self.library.weft_last_error.restype = c_char_p
        self.created: list[tuple[str, c_void_p]] = []
        options = self.create("options", "create")
        for key, value in settings.items():
            self.require(self.library.weft_options_set(options, key.encode(), value.encode()))
        loaded = self.create("model", "load", bytes(model))
        self.session = self.create("session", "create", loaded, options)

    def require(self, status: int) -> None:
        if status != 0:
            raise SystemExit(f"weft: {self.library.weft_last_error().decode()}")

    def create(self, kind: str, verb: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.require(self.library[f"weft_{kind}_{verb}"](*arguments, byref(handle)))
        self.created.append((kind, handle))
        return handle

    def wrap(self, tensor: torch.Tensor) -> c_void_p:
        shape = c_size_t(tensor.ndim), (c_int64 * tensor.ndim)(*tensor.shape)
        stream = torch.cuda.current_stream().cuda_stream if tensor.is_cuda else None
        place = c_void_p(tensor.data_ptr()), str(tensor.device).encode(), c_void_p(stream)
        return self.create("tensor", "wrap_device", FLOAT32, *shape, *place)

    def bind(
        self, inputs: dict[str, torch.Tensor], outputs: dict[str, torch.Tensor]
    ) -> Callable[[], list[torch.Tensor]]:
        """A function that runs the model. The tensors are dense float32, and outlive it."""
        arguments: list[object] = [self.session]
        for tensors in inputs, outputs:
            bindings = [Binding(name.encode(), self.wrap(value)) for name, value in tensors.items()]
            arguments += [(Binding * len(bindings))(*bindings), c_size_t(len(bindings))]
        results = list(outputs.values())

        def run() -> list[torch.Tensor]:
            self.require(self.library.weft_session_run(*arguments, None))
            return results

        return run

    def close(self) -> None:
        while self.created:
            kind, handle = self.created.pop()
            self.library[f"weft_{kind}_free"](handle)
