"""INT8 versions of a model, by weft's quantizer and by ONNX Runtime's, for benchmark.py."""

import logging
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import

import onnx
import onnxruntime
import zoo
from engines import run_weft
from onnxruntime import quantization

CALIBRATION_SAMPLES = 2  # speed does not depend on the scales
PER_CHANNEL_OPSET = 13
ERRORS_ONLY = 3


class OneBatch(quantization.CalibrationDataReader):
    def __init__(self, inputs: zoo.Tensors) -> None:
        self.batches = iter([inputs])

    def get_next(self) -> zoo.Tensors | None:
        return next(self.batches, None)


def with_channel_scales(model: Path) -> onnx.ModelProto:
    loaded = onnx.load(model)
    opset = next(entry.version for entry in loaded.opset_import if not entry.domain)
    if opset >= PER_CHANNEL_OPSET:
        return loaded
    return onnx.version_converter.convert_version(loaded, PER_CHANNEL_OPSET)


def write_versions(weft: Path, name: str, model: Path, folder: Path) -> dict[str, Path]:
    """The files by their makers. ONNX Runtime's have uint8 data, with which it is fastest."""
    logging.disable(logging.WARNING)  # its quantizer's advice
    onnxruntime.set_default_logger_severity(ERRORS_ONLY)
    samples = folder / "calibration.npz"
    inputs = zoo.write_inputs(samples, name, CALIBRATION_SAMPLES)
    files = {}
    for target in ("tensorrt", "cpu"):
        file = files[f"weft, --target {target}"] = folder / f"{target}.onnx"
        run_weft(weft, "quantize", model, "--data", samples, "--target", target, "-o", file)
    if zoo.MODELS[name].takes_tokens:
        file = files["ONNX Runtime, dynamic"] = folder / "dynamic.onnx"
        quantization.quantize_dynamic(model, file)
        return files
    for form in quantization.QuantFormat:
        file = files[f"ONNX Runtime, {form.name}"] = folder / f"{form.name}.onnx"
        quantization.quantize_static(
            with_channel_scales(model),
            file,
            OneBatch(inputs),
            form,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    return files
