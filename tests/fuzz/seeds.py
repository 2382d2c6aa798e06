"""Write a fuzzer's first inputs to a folder: seeds.py model|arrays FOLDER."""

import hashlib
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx

TESTS = Path(__file__).resolve().parent.parent
ONNX_TESTS = Path(onnx.__file__).parent / "backend/test/data"
LARGEST_SEED = 40_000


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


def models():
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
