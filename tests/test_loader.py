"""Loading ONNX files: every encoding gives the right answer, and every bad file a clear message."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
from conftest import assert_close, model_file, parse_model, run_model, run_reference, weft
from onnx import TensorProto, helper, numpy_helper

WEIGHT = np.random.default_rng(0).standard_normal((64, 32)).astype(np.float32)
INPUTS = {"x": np.random.default_rng(1).standard_normal((3, 64)).astype(np.float32)}


def dense():
    return parse_model("g (float[3,64] x) => (float[3,32] y) { y = MatMul(x, w) }", {"w": WEIGHT})


def simple(nodes, **options):
    return parse_model(f"g (float[3,64] x) => (float y) {{ {nodes} }}", **options)


def refusal(model, folder):
    """The one line with which `weft run` refuses the model."""
    np.savez(folder / "in.npz", **INPUTS)
    message = weft("run", model_file(model, folder), "-i", folder / "in.npz", status=1).stderr
    assert message.count("\n") == 1
    return message


def written(folder, data):
    path = folder / "model.onnx"
    path.write_bytes(data)
    return path


# ---- Files that are not models ----


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
PAGE = b"<!DOCTYPE html>\n<html><body>Not found</body></html>"
DENSE = dense().SerializeToString()


def tar_archive():
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return stream.getvalue()


NOT_MODELS = {
    "empty": (b"", "an empty file"),
    "lfs": (LFS_POINTER, "Git LFS pointer"),
    "html": (PAGE, "HTML"),
    "html after blank lines": (b"\n" * 6 + PAGE + b" " * 9000, "HTML"),
    "html from windows": (b"\xef\xbb\xbf\r\n" + PAGE, "HTML"),
    "a server's reply": (b"Entry not found\r\n", 'text that begins "Entry not found"'),
    "onnx's syntax": (onnx.printer.to_text(simple("y = Relu(x)")).encode(), "ONNX as text"),
    "protobuf's syntax": (str(simple("y = Relu(x)")).encode(), "ONNX as text"),
    **{f"pickle {n}": (pickle.dumps({"w": [1.0]}, n), "PyTorch checkpoint") for n in range(2, 6)},
    "gzip": (gzip.compress(DENSE), "gzip archive"),
    "bzip2": (bz2.compress(DENSE), "bzip2 archive"),
    "xz": (lzma.compress(DENSE), "xz archive"),
    "tar": (tar_archive(), "tar archive"),
    "noise": (b"\xff" * 100, "damaged or of another format"),
    "truncated": (DENSE[:3000], "cut off"),
    "reserved but not filled": (DENSE[:3000].ljust(len(DENSE), b"\0"), "unfinished download"),
    "graphless": (onnx.ModelProto(ir_version=10).SerializeToString(), "no graph"),
}


@pytest.mark.parametrize("case", NOT_MODELS)
def test_says_what_the_file_is(tmp_path, case):
    data, words = NOT_MODELS[case]
    message = refusal(written(tmp_path, data), tmp_path)
    assert words in message and "model.onnx" in message


def test_a_download_that_is_cut_off_anywhere(tmp_path):
    data = simple("y = Relu(x)").SerializeToString()
    for size in range(1, len(data)):
        assert "cut off" in refusal(written(tmp_path, data[:size]), tmp_path)


def test_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("archive/data.pkl", b"data")
    assert "PyTorch checkpoint" in refusal(tmp_path / "model.pt", tmp_path)


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "a pipe" in refusal(tmp_path / "pipe", tmp_path)
    assert "a folder" in refusal(tmp_path, tmp_path)
    assert "absent.onnx: No such file" in refusal(tmp_path / "absent.onnx", tmp_path)


# ---- Graphs ----


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Add(x, ghost)", 'node "y" (Add): it reads "ghost"'),
        ("y = Relu(x) y = Neg(x)", '"y" is defined twice'),
        ("x = Relu(x) y = Neg(x)", '"x" is defined twice'),
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("a = Relu(x)", 'the output "y"'),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Relu(x, x)", "at most 1 inputs, found 2"),
        ("y = Softmax<axis = 1.0>(x)", 'an integer as the attribute "axis", found a float'),
        ("y = Softmax<axis = 0, axis = 1>(x)", '(Softmax): the attribute "axis" is given twice'),
        ("y = Softmax<axis = 2>(x)", "axis 2 is out of range"),
        ("y = Concat(x, x)", 'attribute "axis" is missing'),
        ("y = Transpose<perm = [0, 0]>(x)", "axis 0 is named twice"),
        ('y = Resize<mode = "best">(x)', 'found "best"'),
        ("s = Constant<value_ints = [5, -1]>() y = Reshape(x, s)", "reshape [3,64] to [5,-1]"),
        ("y = MatMul(x, x)", "[3,64] by [3,64]"),
        ("s = SequenceConstruct(x) y = Relu(s)", "found a sequence"),
    ],
)
def test_bad_graph(tmp_path, nodes, words):
    assert words in refusal(simple(nodes), tmp_path)


def test_attribute_that_belies_its_type(tmp_path):
    model = simple("y = LeakyRelu<alpha = 2>(x)")
    model.graph.node[0].attribute[0].type = onnx.AttributeProto.FLOAT
    assert 'attribute "alpha": its value is not of the type' in refusal(model, tmp_path)


def test_names_stay_text(tmp_path):
    model = simple("y = Add(x, ghost)")
    model.graph.node[0].name = "red\x1b[31m\nline"
    assert "\x1b" not in refusal(model, tmp_path)


def test_nodes_out_of_order():
    steps = " ".join(f"v{i + 1} = Neg(v{i})" for i in reversed(range(2001)))
    model = simple(f"y = Relu(v2001) {steps} v0 = Abs(x)")
    assert_close(run_model(model, INPUTS).outputs, {"y": np.zeros((3, 64), np.float32)})


def test_outputs_that_no_node_makes():
    model = parse_model(
        "g (float[3,64] x) => (float[3,64] x, float[64,32] w, float[3,64] y) { y = Identity(x) }",
        {"w": WEIGHT},
    )
    assert_close(run_model(model, INPUTS).outputs, {**INPUTS, "w": WEIGHT, "y": INPUTS["x"]})


def test_input_with_an_initializer_is_a_weight():
    model = dense()
    model.graph.input.insert(0, helper.make_tensor_value_info("w", TensorProto.FLOAT, [64, 32]))
    assert_close(run_model(model, INPUTS).outputs, run_reference(dense(), INPUTS))


def test_one_message_lists_all_that_is_missing(tmp_path):
    model = parse_model(
        """<ir_version: 10, opset_import: ["" : 21, "com.acme" : 3]>
        g (float[3,64] x) => (float y) {
            a = com.acme.Blend(x)
            b = com.acme.Blend(a)
            c = Cast<to = 14>(b)
            d = Cast<to = 9>(c)
            y = If(d) <then_branch = t () => (float r) { r = ImageDecoder(x) },
                       else_branch = e () => (float r) { r = RegexFullMatch(x) }>
        }"""
    )
    message = refusal(model, tmp_path)
    assert "Blend (domain com.acme, opset 3, 2 nodes)" in message
    assert "ImageDecoder (opset 21), RegexFullMatch (opset 21)" in message
    assert "complex64" in message


def test_opset_from_the_future(tmp_path):
    message = refusal(simple("y = Relu(x)", opset=99), tmp_path)
    assert "Relu (opset 99)" in message and "newest opset" in message


# ---- Functions ----

HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
LOCAL = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def test_functions_are_inlined():
    model = parse_model(
        f"""{HEADER}
        g (float[3,64] x) => (float[3,64] y, float[3,64] z) {{
            t = local.Outer<slope = 0.25>(x)
            y = local.Inner(t)
            z = local.Gate(y, x)
        }}
        {LOCAL} Outer<slope>(x) => (y) {{ t = local.Inner<alpha: float = @slope>(x) y = Neg(t) }}
        {LOCAL} Inner<alpha: float = 0.5>(x) => (y) {{ y = LeakyRelu<alpha: float = @alpha>(x) }}
        {LOCAL} Gate(a, b) => (y) {{
            total = ReduceSum<keepdims = 0>(a)
            zero = Constant<value_float = 0.0>()
            positive = Greater(total, zero)
            y = If(positive) <then_branch = t () => (r) {{ r = Add(a, b) }},
                              else_branch = e () => (r) {{ r = Sub(a, b) }}>
        }}"""
    )
    t = -np.where(INPUTS["x"] < 0, 0.25 * INPUTS["x"], INPUTS["x"])
    y = np.where(t < 0, 0.5 * t, t)
    z = y + INPUTS["x"] if y.sum() > 0 else y - INPUTS["x"]
    assert_close(run_model(model, INPUTS).outputs, {"y": y, "z": z})


def test_recursive_function(tmp_path):
    model = parse_model(
        f"""{HEADER} g (float[3,64] x) => (float y) {{ y = local.Ping(x) }}
        {LOCAL} Ping(x) => (y) {{ y = local.Pong(x) }}
        {LOCAL} Pong(x) => (y) {{ y = local.Ping(x) }}"""
    )
    assert 'the function "Ping" calls itself' in refusal(model, tmp_path)


def test_function_that_is_defined_twice(tmp_path):
    model = parse_model(
        f"""{HEADER} g (float[3,64] x) => (float y) {{ y = local.F(x) }}
        {LOCAL} F(x) => (y) {{ y = Neg(x) }}
        {LOCAL} F(x) => (y) {{ y = Abs(x) }}"""
    )
    assert 'the function "F" is defined twice' in refusal(model, tmp_path)


# ---- Tensors ----


@pytest.mark.parametrize("dtype", [np.dtype(code) for code in "?bBhHiIlLefd"], ids=str)
def test_typed_fields(dtype):
    array = np.array([[0, 1, -2], [100, -100, 7]]).astype(dtype)
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    model = simple("y = Transpose(w)")
    model.graph.initializer.append(helper.make_tensor("w", kind, array.shape, array.flatten()))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", kind, [3, 2]))
    assert not model.graph.initializer[0].raw_data
    assert_close(run_model(model, INPUTS).outputs, {"y": array.T})


@pytest.mark.parametrize("shift", range(4))
def test_weights_at_any_alignment(shift):
    model = dense()
    model.producer_name = "p" * shift
    assert_close(run_model(model, INPUTS).outputs, run_reference(model, INPUTS))


def test_weights_in_a_constant_node():
    model = dense()
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(WEIGHT))
    )
    del model.graph.initializer[:]
    assert_close(run_model(model, INPUTS).outputs, run_reference(model, INPUTS))


@pytest.mark.parametrize(
    ("dims", "words"),
    [
        ([64, 33], 'tensor "w": float32[64,33] needs 8448 bytes, but its data has 8192'),
        ([64, -32], "negative"),
        ([1 << 40, 1 << 40], 'tensor "w"'),
        ([1] * 9 + [64, 32], "rank is 11"),
    ],
)
def test_shape_that_does_not_fit_the_data(tmp_path, dims, words):
    model = dense()
    model.graph.initializer[0].dims[:] = dims
    assert words in refusal(model, tmp_path)


# ---- External data ----


def external(folder, **entries):
    """Writes the dense model with its weight at the given location, offset and length."""
    model = dense()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    return written(folder, model.SerializeToString())


def test_external_data(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(b"abc" + WEIGHT.tobytes() + b"rest")
    path = external(tmp_path, location="./data/w.bin", offset=3, length=WEIGHT.nbytes)
    assert_close(run_model(path, INPUTS).outputs, run_reference(dense(), INPUTS))


def test_hugging_face_cache(tmp_path):
    external(tmp_path / "blobs", location="model.onnx_data").rename(tmp_path / "blobs/1f")
    (tmp_path / "blobs/2e").write_bytes(WEIGHT.tobytes())
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1f")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2e")
    assert_close(run_model(snapshot / "model.onnx", INPUTS).outputs, run_reference(dense(), INPUTS))


@pytest.mark.parametrize("model_is_shared", [False, True])
def test_hugging_face_cache_with_shared_blobs(tmp_path, model_is_shared):
    store, blobs = tmp_path / "hub/blobs", tmp_path / "hub/models--a--b/blobs"
    snapshot = blobs.parent / "snapshots/main"
    for folder in store / "2e", blobs, snapshot:
        folder.mkdir(parents=True)
    model = external(store / "1f" if model_is_shared else blobs, location="model.onnx_data")
    (store / "2e/2e77").write_bytes(WEIGHT.tobytes())
    (blobs / "e1").symlink_to(os.path.relpath(model, blobs))
    (blobs / "e2").symlink_to("../../blobs/2e/2e77")
    (snapshot / "model.onnx").symlink_to("../../blobs/e1")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/e2")
    assert "outside the model's folder" in refusal(snapshot / "model.onnx", tmp_path)

    (store / ".huggingface-shared-blobs").write_text("1")
    assert_close(run_model(snapshot / "model.onnx", INPUTS).outputs, run_reference(dense(), INPUTS))

    stranger = external(tmp_path / "hub2", location="w.bin")
    (tmp_path / "hub2/w.bin").symlink_to(store / "2e/2e77")
    assert "outside the model's folder" in refusal(stranger, tmp_path)


@pytest.mark.parametrize(
    ("data", "words"), [(LFS_POINTER, "a Git LFS"), (PAGE * 200, "an HTML")], ids=["lfs", "html"]
)
def test_failed_download_of_external_data(tmp_path, data, words):
    (tmp_path / "w.bin").write_bytes(data)
    message = refusal(external(tmp_path, location="w.bin"), tmp_path)
    assert f'external data "w.bin": expected weights, found {words}' in message


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "absent.bin"}, "absent.bin: No such file"),
        ({"location": "w.bin", "offset": 4}, "has only 8192 bytes"),
        ({"location": "w.bin", "offset": 2**64 - 1}, "has only 8192 bytes"),
        ({"location": "w.bin", "offset": -1}, 'found "-1"'),
        ({"location": "w.bin", "length": 16}, "needs 8192 bytes, but its data has 16"),
        ({"offset": 0}, "no location"),
    ],
)
def test_bad_external_data(tmp_path, entries, words):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    assert words in refusal(external(tmp_path, **entries), tmp_path)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder", "back"])
def test_external_data_stays_in_the_folder(tmp_path, way):
    outside = tmp_path / "model-neighbour/w.bin"
    outside.parent.mkdir()
    outside.write_bytes(WEIGHT.tobytes())
    location = {
        "parent": "../model-neighbour/w.bin",
        "absolute": outside,
        "link": "link.bin",
        "linked folder": "door/w.bin",
        "back": "door/../model-neighbour/w.bin",
    }[way]
    path = external(tmp_path / "model", location=location)
    (tmp_path / "model/link.bin").symlink_to(outside)
    (tmp_path / "model/door").symlink_to(outside.parent)
    assert "outside the model's folder" in refusal(path, tmp_path)
