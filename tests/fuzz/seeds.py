"""Write a fuzzer's first inputs to a folder: seeds.py model|arrays FOLDER."""

import hashlib
import io
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

TESTS = Path(__file__).resolve().parent.parent
ONNX_TESTS = Path(onnx.__file__).parent / "backend/test/data"
LARGEST_SEED = 40_000

# These tests build the models that no file holds: loops, other domains, sparse tensors and so on.
BUILDERS = """annotations command_strings dropout efficient_nms fused_attention fused_layers
    integer_execution loader loops model_parts narrow_types operators random
    rare_operators routing run_time_lengths"""

# What those leave out, on the floats x, the bytes q and the integers n.
OTHER_NODES = [
    'ai.onnx.ml.CategoryMapper<cats_strings = ["a", "b"], cats_int64s = [1, 0]>(n)',
    "com.microsoft.GemmFastGelu(x, x)",
    "com.microsoft.QLinearLeakyRelu(q, scale, zero, scale, zero)",
    "com.microsoft.QLinearSoftmax<opset = 11>(q, scale, zero, scale, zero)",
    "com.microsoft.TransposeMatMul<transA = 1>(x, x)",
    "weft.CrossEntropy(x, n)",
    "weft.Flaws(x)",
    "weft.Histogram<bins = 8>(x, scale)",
    "weft.IsFinite(x)",
    "weft.Pack(x)",
    "weft.Unpack<is_sequence = 1>(n, layout)",
]
OTHER_MODEL = """
    <ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1, "com.microsoft" : 1, "weft" : 1]>
    g (float[3,3] x, uint8[N,3] q, int64[3] n) => (y)
    <float scale = {0.5}, uint8 zero = {3}, int64[5] layout = {1, 1, 2, 1, 1}> { y = NODE }"""


def without_declarations(model):
    """Names, and types that are only declared, would take most of the mutations."""
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.ClearField("type")
    for node in model.graph.node:
        for field in "name", "doc_string", "metadata_props":
            node.ClearField(field)
    return model


def with_given_operands(model, folder):
    """The test's own values as initializers, since made-up ones are seldom valid shapes or axes."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [port for port in model.graph.input if port.name not in weights]
    for index, port in list(enumerate(inputs))[1:]:
        file = folder / f"test_data_set_0/input_{index}.pb"
        if port.type.HasField("tensor_type") and file.is_file():
            tensor = onnx.load_tensor(file)
            tensor.name = port.name
            model.graph.initializer.append(tensor)
            model.graph.input.remove(port)
    return model


def with_integers(model, inputs):
    """The same for a test's arrays. Its floats stay inputs."""
    for port in list(model.graph.input):
        array = np.asarray(inputs.get(port.name, 0.0))
        if array.dtype.kind == "i":
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
            model.graph.input.remove(port)
    return model


class Recorder:
    """A pytest plugin that ends each test at the first model that it would run, and keeps that."""

    def __init__(self):
        self.models = []

    def record(self, model, inputs=None, *_, **__):
        if isinstance(model, onnx.ModelProto):
            self.models.append(model.SerializeToString())
            if isinstance(inputs, dict):
                twin = onnx.load_from_string(self.models[-1])
                self.models.append(with_integers(twin, inputs).SerializeToString())
        pytest.skip()

    def pytest_sessionstart(self):
        for name in "model_file", "run_model", "run_reference", "weft":
            setattr(sys.modules["conftest"], name, self.record)
        onnx.save = self.record


def built_models():
    os.environ["WEFT"] = __file__  # it must exist, and is never started
    recorder = Recorder()
    files = [str(TESTS / f"test_{name}.py") for name in BUILDERS.split()]
    pytest.main(
        ["-p", "no:terminal", "-p", "no:cacheprovider", "-o", "addopts=", *files], [recorder]
    )
    if not recorder.models:
        sys.exit("the tests gave no model")
    return recorder.models


def models():
    yield from built_models()
    for node in OTHER_NODES:
        yield onnx.parser.parse_model(OTHER_MODEL.replace("NODE", node)).SerializeToString()
    for file in TESTS.rglob("*.onnx"):
        yield without_declarations(onnx.load(file)).SerializeToString()
    for file in ONNX_TESTS.glob("*/*/model.onnx"):
        model = with_given_operands(onnx.load(file), file.parent)
        yield without_declarations(model).SerializeToString()


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def arrays():
    types = ["<f2", "<f4", ">f8", "?", "i1", ">i2", "<i4", "<i8", "u1", "<u2", ">u4", "<u8", "V2"]
    types += ["<U3", "S2", "<c8", "<i4,<f4"]
    shapes = [(), (0,), (5,), (2, 0, 3), (3, 2, 4), (1,) * 10]
    for index, dtype in enumerate(types):
        for shape in shapes:
            yield npy(np.ones(shape, dtype, order="CF"[index % 2]), (1 + index % 3, 0))
    entry = npy(np.arange(24.0).reshape(4, 6))
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2:
        for zip64 in False, True:
            stream = io.BytesIO()
            with zipfile.ZipFile(stream, "w", method) as archive:
                for name in "x.npy", "folder/y.npy":
                    with archive.open(name, "w", force_zip64=zip64) as file:
                        file.write(entry)
            yield stream.getvalue()
    for file in TESTS.rglob("*.npz"):
        yield file.read_bytes()


def main():
    target, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for seed in {"model": models, "arrays": arrays}[target]():
        if len(seed) <= LARGEST_SEED:
            (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main()
