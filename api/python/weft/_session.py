"""Inference, in the shape of ONNX Runtime's API."""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from . import _native, _providers
from ._engine import Engine
from ._errors import BadArgumentError
from ._io_binding import IOBinding
from ._model import Model, ModelMetadata, ModelSource, NodeArg, as_model, converter, node_args
from ._native import Memory
from ._options import Devices, Option, encode
from ._ort_value import OrtValue, as_ort_value
from ._providers import ProviderOptions, Providers, SessionOptions
from ._tensor import Array, Result, Tensor, destination, results_as, to_array

Feed: TypeAlias = Mapping[str, Any]
Names: TypeAlias = Iterable[str] | None

_KEPT_SESSIONS = 4  # for different sets of overridden initializers


class RunOptions:
    """Setting `terminate` stops the runs that were given this object, and refuses later ones."""

    def __init__(self, *, timeout: float | None = None) -> None:
        self.timeout = timeout  # seconds for each run, in place of the session's
        self._stop = bytearray(1)
        self._sessions: list[_native.Handle | None] = []
        self._entries: dict[str, str] = {}
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""

    @property
    def terminate(self) -> bool:
        return bool(self._stop[0])

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop[0] = bool(value)
        for handle in list(self._sessions) if value else ():
            _native.session_cancel(handle, self._stop)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect on a run."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


class InferenceSession(Engine):
    """A model on devices. Any threads may call it; they take turns, and let others run Python."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | Any = None,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
        *,
        devices: Devices = None,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        **options: Option,
    ) -> None:
        """`options` are those of weft_session_create in weft.h, such as threads=4.

        They and `devices` overrule what ONNX Runtime's arguments say. Of those, the last two have
        no effect.
        """
        self.model: Model = as_model(path_or_bytes)
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        self._given = encode({"devices": devices, **options})
        self._inputs, self._outputs = _native.model_ports(self.model._handle)
        self._overridables = _native.model_overridables(self.model._handle)
        self._overridable_names = frozenset(name for name, *_ in self._overridables)
        self._convert = converter(self._inputs + self._overridables)
        self._every_output = dict.fromkeys(name for name, *_ in self._outputs)
        self._output_names = [name for name, *_ in self._outputs]
        self._worker = ThreadPoolExecutor(1, "weft")
        self._open(providers, provider_options)

    def _open(
        self, providers: Providers | None, provider_options: Sequence[ProviderOptions] | None
    ) -> None:
        options = _providers.options_of_session(self._sess_options)
        if providers and "devices" not in self._given:
            options |= _providers.options_of_providers(providers, provider_options)
        settings = encode(options) | self._given
        self._handle = _native.session_create(self.model._handle, settings)
        self._devices = settings.get("devices")
        self._settings = settings
        self._handles = {frozenset[str](): self._handle}

    def _handle_for(self, feed: Feed) -> "_native.Handle | None":
        """Initializers are folded and packed, so to override some takes another session."""
        if not self._overridable_names or self._handle is None:
            return self._handle
        names = self._overridable_names.intersection(feed)
        handle = self._handles.get(names)
        if handle is None:
            model = self.model.with_inputs(names)
            handle = _native.session_create(model._handle, self._settings)
            self._handles[names] = handle
            for oldest in list(self._handles)[:-_KEPT_SESSIONS]:
                self._handles.pop(oldest, None)
        self._handle = handle
        return handle

    # ---- Running ----

    def _run(
        self, names: Names, feed: Feed, run_options: RunOptions | None, out: Feed | None
    ) -> list[Result]:
        if isinstance(names, str):
            raise TypeError(f"output_names must be a list or None, but is {names!r}")
        names = None if names is None else list(names)
        wanted: dict[str, Memory | None] = dict.fromkeys(names) if names else self._every_output
        if out:
            if unasked := [name for name in out if name not in wanted]:
                raise BadArgumentError(f"out has {unasked}, but the outputs are {list(wanted)}")
            wanted = wanted | {name: destination(name, tensor) for name, tensor in out.items()}
        if run_options is None:
            handle = self._handle_for(feed)
            results = _native.session_run(handle, feed, self._convert, wanted, None, None)
        else:
            results = self._run_until(run_options, feed, wanted)
        names = names or self._output_names
        if len(names) == len(results):
            return results
        by_name = dict(zip(wanted, results, strict=True))
        return [by_name[name] for name in names]

    def _run_until(
        self, run_options: RunOptions, feed: Feed, wanted: dict[str, Memory | None]
    ) -> list[Result]:
        if not isinstance(run_options, RunOptions):  # ONNX Runtime's, which counts only now
            terminate, run_options = run_options.terminate, RunOptions()
            run_options.terminate = terminate
        handle, stop = self._handle_for(feed), run_options._stop
        options = encode({"timeout": run_options.timeout})
        run_options._sessions.append(handle)
        try:
            return _native.session_run(handle, feed, self._convert, wanted, stop, options)
        finally:
            run_options._sessions.remove(handle)

    def run(
        self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[Array]:
        """The named outputs, or with None all, as NumPy arrays that the caller owns.

        An input is a NumPy array, a tensor of any library that has DLPack, or numbers. A sequence
        goes in and comes out as a list of them, and an empty optional as None.
        """
        return results_as(to_array, self._run(output_names, input_feed, run_options, None))

    def run_tensors(
        self,
        output_names: Names,
        input_feed: Feed,
        run_options: RunOptions | None = None,
        *,
        out: Feed | None = None,
    ) -> list[Tensor]:
        """Like `run`, but an output that `out` names is written to that tensor, on any device.

        The tensor needs the result's type and at least as many elements. The result is then a view
        of its first elements.
        """
        return results_as(Tensor, self._run(output_names, input_feed, run_options, out))

    def run_async(
        self,
        output_names: Names,
        input_feed: Feed,
        callback: Callable[[list[Array], Any, str], object] | None = None,
        user_data: Any = None,
        run_options: RunOptions | None = None,
    ) -> Future[list[Array]]:
        """Starts `run` in the session's own thread. The inputs must stay as they are until it ends.

        `callback` then gets the outputs, `user_data`, and the message of a failure or "".
        """
        _native.check(self._handle)  # after a fork, the thread would never come

        # A twin holds the handle, so the run still takes place if the session is closed first.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))

        def report(done: Future[list[Array]]) -> None:
            failure = "cancelled" if done.cancelled() else done.exception()
            if callback:
                callback([] if failure else done.result(), user_data, str(failure or ""))

        future = self._worker.submit(twin.run, output_names, dict(input_feed), run_options)
        future.add_done_callback(report)
        return future

    def cancel(self) -> None:
        """Makes the run in progress raise CancelledError, and returns when it has stopped."""
        _native.check(self._handle)
        for handle in list(self._handles.values()):
            _native.session_cancel(handle, None)

    def close(self) -> None:
        """Frees the devices' memory and threads, as soon as the started runs have ended."""
        super().close()
        self._handles = {}
        self._worker = ThreadPoolExecutor(1, "weft")  # the thread of the old one ends with it

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Feed,
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(
            map(as_ort_value, self.run_tensors(output_names, input_dict_ort_values, run_options))
        )

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        names, out = list(iobinding._outputs), iobinding._destinations()
        if not names:
            raise BadArgumentError("no output is bound")
        iobinding._results = self.run_tensors(names, iobinding._inputs, run_options, out=out)

    # ---- Looking ----

    def get_inputs(self) -> list[NodeArg]:
        return node_args(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return node_args(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Those that a run's feed may replace."""
        return node_args(self._overridables)

    @property
    def devices(self) -> list[str]:
        return self._devices.split(",") if self._devices else _providers.gpus() or ["cpu"]

    def inspect(
        self,
        input_feed: Feed | None = None,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
        after: str | None = None,
    ) -> str:
        """The graph for these inputs, or shapes, after one of `weft.stages()`. Nothing is run."""
        feed, options = self._convert.with_shapes(input_feed, shapes), encode({"after": after})
        return _native.session_inspect(self._handle_for(feed), feed, self._convert, options, False)

    def describe(
        self,
        input_feed: Feed | None = None,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
        after: str | None = None,
    ) -> dict[str, Any]:
        """The same as data: every node and tensor, each device's work, and what moves."""
        feed, options = self._convert.with_shapes(input_feed, shapes), encode({"after": after})
        text = _native.session_inspect(self._handle_for(feed), feed, self._convert, options, True)
        facts: dict[str, Any] = json.loads(text)
        return facts

    # ---- The rest of ONNX Runtime's methods ----

    def get_modelmeta(self) -> ModelMetadata:
        return self.model.get_modelmeta()

    def get_providers(self) -> list[str]:
        has_gpu = any(name.startswith("cuda") for name in self.devices)
        return [_providers.CUDA, _providers.CPU] if has_gpu else [_providers.CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        options: dict[str, dict[str, str]] = {name: {} for name in self.get_providers()}
        for name in reversed(self.devices):
            if name.startswith("cuda"):
                options[_providers.CUDA]["device_id"] = name[len("cuda:") :].split(".")[0] or "0"
        return options

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
    ) -> None:
        """Makes the session anew, on the devices that these stand for."""
        self._given.pop("devices", None)
        self._open(providers, provider_options)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def disable_fallback(self) -> None:
        """Has no effect, since a run that fails is never repeated on other devices."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Writes the trace of the latest run, and gives the file's name; "" if there is none."""
        try:
            trace = self.trace()
        except BadArgumentError:
            return ""
        path = f"{self._sess_options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        with open(path, "w", encoding="utf-8") as file:
            json.dump(trace["traceEvents"], file)
        return path
