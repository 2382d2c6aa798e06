"""The files of the models that model_coverage.py checks, made the way their users make them.

Each writer fills an empty folder, and imports the libraries that it needs.
"""

import importlib.metadata
import os
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import detectors
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import

MINILM = "Xenova/all-MiniLM-L6-v2"
MASK_RCNN_PICTURES = ((150, 200), (180, 130))
MASK_RCNN_FIELDS = ("boxes", "labels", "scores", "masks")
YOLO_SIDE = 320


def export_with_optimum(repository: str, task: str, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(repository, folder, task=task, do_validation=False)


def download_minilm(file: str, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(MINILM, f"onnx/{file}"), folder / "model.onnx")


def copy_silero(folder: Path) -> None:
    package = importlib.metadata.distribution("silero-vad")
    for file in Path(str(package.locate_file("silero_vad/data"))).glob("*.onnx"):
        shutil.copyfile(file, folder / file.name)


def write_mask_rcnn(folder: Path) -> None:
    """On ResNet-50 with a feature pyramid. It takes a list of pictures of any sizes."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None,
        num_classes=8,
        min_size=160,
        max_size=224,
        rpn_post_nms_top_n_test=100,
        box_detections_per_img=12,
    )
    detectors.calibrate_batch_norms(model.backbone, 96)
    indices = range(len(MASK_RCNN_PICTURES))
    axes = {f"{field}{i}": {0: f"detections{i}"} for i in indices for field in MASK_RCNN_FIELDS}
    outputs = list(axes)
    for i in indices:
        axes[f"image{i}"] = {1: f"height{i}", 2: f"width{i}"}
        axes[f"masks{i}"] |= {2: f"height{i}", 3: f"width{i}"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the tracer, about torchvision's own code
        torch.onnx.export(
            model.eval(),
            ([torch.rand(3, *size) for size in MASK_RCNN_PICTURES],),
            folder / "model.onnx",
            input_names=[f"image{i}" for i in indices],
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def write_ultralytics(architecture: str, folder: Path, **settings: object) -> None:
    """By Ultralytics' own exporter, which here installs nothing and reports to nobody."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=scratch)
        import torch
        import ultralytics

        ultralytics.settings.update(sync=False)
        torch.manual_seed(0)
        yolo: Any = ultralytics.YOLO(f"{architecture}.yaml")
        detectors.calibrate_batch_norms(yolo.model, YOLO_SIDE)
        # The class scores start near zero, so nothing would be detected.
        for name, bias in yolo.model.model[-1].named_parameters():
            if "cv3" in name and name.endswith(".2.bias"):
                torch.nn.init.normal_(bias, -2.5, 0.3)
        yolo.model.eval().pt_path = str(folder / "model.pt")  # the export is put beside it
        yolo.export(format="onnx", imgsz=YOLO_SIDE, dynamic=True, simplify=False, **settings)


# ---- Other forms of a file, by ONNX Runtime's tools ----


def to_float16(source: Path, target: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
    model.save_model_to_file(str(target))


def to_four_bits(source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def to_eight_bits(source: Path, target: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


def fuse_transformer(family: str, heads: int, width: int, source: Path, target: Path) -> None:
    """The transformer optimizer, which brings in Attention, SkipLayerNormalization and the like."""
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), family, heads, width, opt_level=1).save_model_to_file(str(target))


def save_optimized(source: Path, target: Path) -> None:
    """What a session saves at the highest level that does not depend on the processor."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
