"""Loading ONNX files: every encoding gives the right answer, and every bad file a clear message."""

import os
import pickle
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


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html><body>Not found</body></html>", "HTML"),
        (pickle.dumps({"weight": [1.0]}, protocol=2), "PyTorch checkpoint"),
        (b"\xff" * 100, "damaged or of another format"),
        (dense().SerializeToString()[:3000], "cut off"),
        (onnx.ModelProto(ir_version=10).SerializeToString(), "no graph"),
    ],
    ids=["empty", "lfs", "html", "pickle", "noise", "truncated", "graphless"],
)
def test_says_what_the_file_is(tmp_path, data, words):
    message = refusal(written(tmp_path, data), tmp_path)
    assert words in message and "model.onnx" in message


def test_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("archive/data.pkl", b"data")
    assert "PyTorch checkpoint" in refusal(tmp_path / "model.pt", tmp_path)


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "a pipe" in refusal(tmp_path / "pipe", tmp_path)
    assert "a folder" in refusal(tmp_path, tmp_path)
    assert "absent.onnx: No such file" in refusal(tmp_path / "absent.onnx", tmp_path)


def length_prefixed(number, payload):
    length = bytes((len(payload) >> shift & 0x7F) | 0x80 for shift in (0, 7, 14))
    return bytes([number << 3 | 2]) + length + bytes([len(payload) >> 21]) + payload


def test_endless_nesting(tmp_path):
    graph = b""
    for _ in range(10_000):  # graph.node.attribute.g
        graph = length_prefixed(1, length_prefixed(5, length_prefixed(6, graph)))
    assert "nested too deeply" in refusal(written(tmp_path, length_prefixed(7, graph)), tmp_path)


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
            c = Cast<to = 17>(b)
            d = Cast<to = 9>(c)
            y = If(d) <then_branch = t () => (float r) { r = RandomNormalLike(x) },
                       else_branch = e () => (float r) { r = Bernoulli(x) }>
        }"""
    )
    message = refusal(model, tmp_path)
    assert "Blend (domain com.acme, opset 3, 2 nodes)" in message
    assert "RandomNormalLike (opset 21), Bernoulli (opset 21)" in message
    assert "float8e4m3fn" in message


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
    assert "calls itself" in refusal(model, tmp_path)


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


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_stays_in_the_folder(tmp_path, way):
    outside = tmp_path / "model-neighbour/w.bin"
    outside.parent.mkdir()
    outside.write_bytes(WEIGHT.tobytes())
    location = {"parent": "../model-neighbour/w.bin", "absolute": outside, "link": "link.bin"}[way]
    path = external(tmp_path / "model", location=location)
    (tmp_path / "model/link.bin").symlink_to(outside)
    assert "outside the model's folder" in refusal(path, tmp_path)
