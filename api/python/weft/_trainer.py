"""Training: a step at a time, or a whole loop."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from . import _native
from ._batches import as_iterable, feed_of
from ._engine import Engine
from ._errors import BadArgumentError, BadInputError
from ._model import Model, ModelSource, NodeArg, as_model, converter, node_args
from ._options import Devices, Option, Path, encode
from ._passes import Feed, Passes
from ._tensor import Array, to_array

_WEIGHT, _GRADIENT = 0, 2
_GRADIENT_SUFFIX = ":gradient"


class Trainer(Engine):
    """A model's weights on devices, with their gradients and an optimizer's state.

    A batch is whatever `train` takes from its data: a dict, a tuple or a single tensor.
    """

    def __init__(
        self,
        model: ModelSource,
        loss: str,
        *,
        teacher: ModelSource | None = None,
        devices: Devices = None,
        **options: Option,
    ) -> None:
        """`loss` and `options` are those of weft_trainer_create in weft.h, such as lr=1e-4."""
        model = as_model(model)
        teaching = None if teacher is None else as_model(teacher)._handle
        settings = encode({"loss": loss, "devices": devices, **options})
        self._handle = handle = _native.trainer_create(model._handle, teaching, settings)
        (inputs, _), self._tensors = _native.trainer_describe(handle)
        model_inputs, self._outputs = _native.model_ports(model._handle)
        # Gradients come apart from the batch, whose labels would be taken for them.
        self._inputs = model_inputs if loss == "external" else inputs
        self._of_batch, self._of_model = converter(self._inputs), converter(model_inputs)
        self._convert = converter(inputs)

    def _call(
        self, verb: str, inputs: Mapping[str, object], wanted: Iterable[str] = (), path: Path = ""
    ) -> tuple[float, dict[str, Array]]:
        outputs = dict.fromkeys(wanted)
        loss, results = _native.trainer_call(
            self._handle, verb, inputs, self._convert, outputs, os.fsencode(path)
        )
        pairs = zip(outputs, results, strict=True)
        return loss, {name: to_array(memory) for name, memory in pairs if memory is not None}

    def _feed(self, batch: object, gradients: Mapping[str, Any] | None) -> dict[str, Any]:
        feed: dict[str, Any] = feed_of(batch, self._of_batch)
        return feed | {name + _GRADIENT_SUFFIX: value for name, value in (gradients or {}).items()}

    def get_inputs(self) -> list[NodeArg]:
        """What a batch must have, in the order of a tuple: the model's inputs, and any labels."""
        return node_args(self._inputs)

    # ---- Steps ----

    def step(self, batch: object, gradients: Mapping[str, Any] | None = None) -> float:
        """`backward`, and then, once `accumulate` batches have come, `update`."""
        return self._call("step", self._feed(batch, gradients))[0]

    def backward(self, batch: object, gradients: Mapping[str, Any] | None = None) -> float:
        """Computes the batch's gradients, and gives its loss.

        With the loss "external", `gradients` has that of the caller's loss by each float output.
        """
        return self._call("backward", self._feed(batch, gradients))[0]

    def update(self) -> None:
        """Moves the weights by the gradients."""
        self._call("update", {})

    def forward(self, batch: object, output_names: Sequence[str] | None = None) -> dict[str, Array]:
        """The model's outputs, just as the next `backward` will compute them."""
        names = output_names or [name for name, *_ in self._outputs]
        return self._call("forward", feed_of(batch, self._of_model), names)[1]

    def evaluate(self, batch: object) -> float:
        """The batch's loss without dropout and with the stored statistics. It changes nothing."""
        return self._call("evaluate", self._feed(batch, None))[0]

    # ---- Tensors; all are copies ----

    def _named(self, role: int) -> list[str]:
        return [name for name, own in self._tensors if own == role]

    def weights(self) -> dict[str, Array]:
        """The trained tensors, under their initializers' names."""
        return self.get(self._named(_WEIGHT))

    def gradients(self) -> dict[str, Array]:
        """Their gradients, under the same names."""
        found = self.get(self._named(_GRADIENT))
        return {name.removesuffix(_GRADIENT_SUFFIX): array for name, array in found.items()}

    def get(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        """Any or all of what training changes, such as "w", "w:gradient" and "w:momentum"."""
        if names is None:
            names = [name for name, _ in self._tensors]
        return self._call("get", {}, [names] if isinstance(names, str) else names)[1]

    def set(self, tensors: Mapping[str, Any]) -> None:
        """Replaces such tensors."""
        self._call("set", tensors)

    def export(self) -> Model:
        """The model with the present weights."""
        return Model._adopt(_native.trainer_export(self._handle))

    def save_checkpoint(self, path: Path, extras: Mapping[str, Any] | None = None) -> None:
        """Writes all that training has changed, and any tensors of the caller's own."""
        self._call("save", extras or {}, path=path)

    def load_checkpoint(self, path: Path, extras: Iterable[str] = ()) -> dict[str, Array]:
        """Continues from such a file, and gives those of the named extras that it has."""
        return self._call("load", {}, extras, path)[1]


def _rounds(passes: Passes, epochs: int | None) -> Iterator[Feed]:
    for _ in itertools.count() if epochs is None else range(epochs):
        count = 0
        for count, feed in enumerate(passes, 1):  # noqa: B007
            yield feed
        if count == 0:
            raise BadInputError("expected batches to train on, found none")


def _count_steps(data: Iterable[object], epochs: int, accumulate: int) -> int:
    try:
        batches = len(data)  # type: ignore[arg-type]
    except TypeError:
        raise BadArgumentError('the schedule "cosine" needs steps, or data with a length') from None
    return -(-epochs * batches // accumulate)


def train(
    model: ModelSource,
    data: Iterable[Any],
    loss: str,
    *,
    epochs: int | None = None,
    steps: int | None = None,
    accumulate: int = 1,
    teacher: ModelSource | None = None,
    devices: Devices = None,
    spool: bool | None = None,
    on_step: Callable[[Trainer, float], object] | None = None,
    **options: Option,
) -> Model:
    """The model after so many passes over the batches, by default one, or so many updates.

    `options` are a Trainer's. Each epoch reads the data anew, so that a loader may shuffle and
    augment; an iterator is spooled to disk instead. `on_step` follows each update, with its loss.
    """
    for name, count in {"epochs": epochs, "steps": steps, "accumulate": accumulate}.items():
        if count is not None and count < 1:
            raise BadArgumentError(f"{name} must be at least 1, but is {count}")
    if epochs is not None and steps is not None:
        raise BadArgumentError("give epochs or steps, not both")
    if loss == "external":
        raise BadArgumentError('the loss "external" needs a loop of your own, around a Trainer')
    model, data = as_model(model), as_iterable(data)
    if loss == "distill" and teacher is None and not model.operator_count("DequantizeLinear"):
        raise BadArgumentError(
            "a model without Q/DQ nodes would be its own teacher; pass a teacher, or first call "
            "weft.quantize(model, data, float_weights=True)"
        )
    if steps is None:
        epochs = epochs or 1
    if options.get("schedule") == "cosine":
        options["steps"] = steps or _count_steps(data, epochs or 1, accumulate)
    if spool is None:
        spool = isinstance(data, Iterator) and epochs != 1

    trainer = Trainer(
        model, loss, teacher=teacher, devices=devices, accumulate=accumulate, **options
    )
    with trainer, contextlib.closing(Passes(data, trainer._of_batch, spool)) as passes:
        feeds = _rounds(passes, epochs)
        for _ in itertools.count() if steps is None else range(steps):
            losses = [trainer._call("backward", f)[0] for f in itertools.islice(feeds, accumulate)]
            if not losses:
                break
            trainer.update()
            if on_step:
                on_step(trainer, sum(losses) / len(losses))
        return trainer.export()
