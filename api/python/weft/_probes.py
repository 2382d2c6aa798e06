"""Looking into a run. The options are those of a session, which each function makes for itself."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._model import Model, ModelSource, as_model
from ._options import Devices, Option, encode
from ._report import FirstNan, Profile, Timing, lines, report_of


def profile(
    model: ModelSource,
    input_feed: Mapping[str, Any],
    *,
    devices: Devices = None,
    runs: int | None = None,
    **options: Option,
) -> Profile:
    """The time of each node, as the median over the runs."""
    model, settings = as_model(model), encode({"devices": devices, "runs": runs, **options})
    found = _native.profile(model._handle, input_feed, model._converter(), settings)

    def table(key: str) -> list[Timing]:
        return [Timing(*row) for row in found[key]]

    return Profile(table("nodes"), table("op_types"), table("devices"), lines(found["notes"]))


def find_nan(
    model: ModelSource, input_feed: Mapping[str, Any], *, devices: Devices = None, **options: Option
) -> FirstNan | None:
    """The earliest node whose result has a NaN, if there is one."""
    model, settings = as_model(model), encode({"devices": devices, **options})
    row = _native.find_nan(model._handle, input_feed, model._converter(), settings)["nan"]
    return FirstNan(*row) if row else None


def annotate(
    model: ModelSource,
    input_feed: Mapping[str, Any] | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    devices: Devices = None,
    **options: Option,
) -> Model:
    """The model with weft's placement in ONNX's multi-device annotations. Nothing is run."""
    model, settings = as_model(model), encode({"devices": devices, **options})
    convert = model._converter()
    feed = convert.with_shapes(input_feed, shapes)
    annotated, findings = _native.annotate(model._handle, feed, convert, settings)
    return Model._adopt(annotated, report_of(findings))
