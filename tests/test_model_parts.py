"""Sparse tensors, initializers that are also inputs, local functions and Gradient nodes."""

import numpy as np
import onnx
import pytest
from conftest import assert_close, model_file, parse_model, run_model, run_reference, weft
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array

X = np.random.default_rng(0).standard_normal((4, 3)).astype(np.float32)


def refusal(model, tmp_path):
    return weft("bench", model_file(model, tmp_path), "--runs", 1, status=1).stderr


# ---- Sparse tensors ----


def sparse(indices, shape=(3, 5), values=(1.5, -2, 3)):
    parts = from_array(np.float32(values), "w"), from_array(np.int64(indices), "places")
    return helper.make_sparse_tensor(*parts, shape)


def with_sparse(tensor, place="initializer"):
    nodes = "y = MatMul(x, w)"
    if place == "branch":
        nodes = """yes = Constant<value = bool {1}>()
            y = If(yes) <then_branch = a () => (float[N,5] t) { t = MatMul(x, w) },
                else_branch = b () => (float[N,5] e) { e = Pad(x, pads) }>"""
    weights = {"pads": np.int64([0, 1, 0, 1])}
    model = parse_model(f"g (float[N,3] x) => (float[N,5] y) {{ {nodes} }}", weights)
    if place == "constant":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=tensor))
    else:
        graph = model.graph.node[1].attribute[0].g if place == "branch" else model.graph
        graph.sparse_initializer.append(tensor)
    return model


@pytest.mark.parametrize("place", ["initializer", "constant", "branch"])
@pytest.mark.parametrize("indices", [[1, 7, 14], [[0, 1], [1, 2], [2, 4]]])
def test_sparse_tensors(indices, place):
    model = with_sparse(sparse(indices), place)
    assert_close(run_model(model, {"x": X}, "cpu:0,cpu:1").outputs, run_reference(model, {"x": X}))


def test_a_sparse_tensor_without_values():
    outputs = run_model(with_sparse(sparse([], values=[])), {"x": X}).outputs
    assert_close(outputs, {"y": np.zeros((4, 5), np.float32)})


@pytest.mark.parametrize("place", ["initializer", "constant"])
def test_sparse_tensors_are_written_dense(place, tmp_path):
    model, out = with_sparse(sparse([1, 7, 14]), place), tmp_path / "out.onnx"
    weft("annotate", model_file(model, tmp_path), "--devices", "cpu:0,cpu:1", "-o", out)
    written = onnx.load(out)
    assert not written.graph.sparse_initializer
    assert_close(run_reference(written, {"x": X}), run_reference(model, {"x": X}))


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (sparse([1, 7, 15]), "value 2 has the index 15, which lies outside [3,5]"),
        (sparse([[0, 1], [0, -1], [2, 4]]), "value 1 has the index -1"),
        (sparse([[0, 1], [0, 5], [2, 4]]), "value 1 has the index 5"),
        (sparse([1, 7]), "indices of [N] or [N,2], found [3] and int64 [2]"),
        (sparse([1, 7, 8], (3, -5)), "negative dimension"),
        (sparse([1, 7, 8], (1,) * 11), "11 axes"),
        (sparse([1, 7, 8], (2**18, 2**18)), "expands to more than"),
    ],
)
def test_bad_sparse_tensors(tensor, message, tmp_path):
    text = refusal(with_sparse(tensor), tmp_path)
    assert 'sparse tensor "w"' in text and message in text


# ---- Initializers that are also inputs ----


def overridable():
    weights = {"w": np.float32(np.arange(18).reshape(3, 6)), "shape": np.int64([-1, 2])}
    text = """g (float[3,K] w, float[N,3] x, int64[2] shape) => (float[A,B] y) {
        h = MatMul(x, w) y = Reshape(h, shape) }"""
    return parse_model(text, weights)


@pytest.mark.parametrize(
    "overrides",
    [{}, {"w": X.T.copy()}, {"shape": np.int64([3, -1])}, {"shape": np.int64([1, -1]), "w": X[:3]}],
)
def test_overrides(overrides):
    inputs = {"x": X, **overrides}
    found = run_model(overridable(), inputs, "cpu:0,cpu:1", "--stop-at-nan").outputs
    assert_close(found, run_reference(overridable(), inputs))


def test_an_override_of_another_shape(tmp_path):
    np.savez(tmp_path / "in.npz", x=X, w=X)
    done = weft("run", model_file(overridable(), tmp_path), "-i", tmp_path / "in.npz", status=1)
    assert 'input "w" is float32 [4,3], but the model expects float32 [3,K]' in done.stderr


# ---- Local functions ----

FUNCTIONS = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
g (float[N,3] x) => (float[N,3] y, float[N,3] z) { NODES }

<domain: "local", opset_import: ["" : 18]>
Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }

<domain: "local", overload: "plain", opset_import: ["" : 18]>
Leak <slope> (a) => (b) { n = Neg(a) b = LeakyRelu<alpha: float = @slope>(n) }

<domain: "local", opset_import: ["" : 18, "local" : 1]>
Twice <inner> (a) => (b, c) {
    c = local.Leak<slope: float = @inner>(a)
    b = local.Leak<slope: float = @inner>(c)
}

<domain: "local", opset_import: ["" : 18]>
Bound (a, low, high) => (b) { b = Clip(a, low, high) }

<domain: "local", opset_import: ["" : 18]>
Shift <by> (a) => (b) { c = Constant<value: tensor = @by>() b = Add(a, c) }

<domain: "local", opset_import: ["" : 18]>
Choose <slope> (a) => (b) {
    total = ReduceSum<keepdims = 0>(a)
    zero = Constant<value_float = 0.0>()
    up = Greater(total, zero)
    b = If(up) <then_branch = t () => (p) { p = Elu<alpha: float = @slope>(a) },
                else_branch = e () => (q) { q = LeakyRelu<alpha: float = @slope>(a) }>
}
"""


@pytest.mark.parametrize(
    "nodes",
    [
        "y = local.Leak(x) z = local.Leak<slope = 3.0>(x)",
        "y = local.Leak:plain(x) z = local.Leak:plain<slope = 3.0>(x)",
        "y, z = local.Twice<inner = 0.5>(x)",
        "y, z = local.Twice(x)",
        'h = Constant<value_float = 0.25>() y = local.Bound(x, "", h) z = local.Bound(x, h)',
        "y = local.Shift<by = float[3] {1, 2, 3}>(x) z = local.Shift<by = float {7}>(y)",
        "y = local.Choose<slope = 2.0>(x) a = Neg(x) z = local.Choose<slope = 3.0>(a)",
    ],
)
def test_local_functions(nodes):
    model = parse_model(FUNCTIONS.replace("NODES", nodes))
    assert_close(run_model(model, {"x": X}, "cpu:0,cpu:1").outputs, run_reference(model, {"x": X}))


def test_an_overload_inside_a_function():
    """ONNX Runtime 1.26 gives other values here."""
    text = FUNCTIONS.replace("b = local.Leak<", "b = local.Leak:plain<")
    model = parse_model(text.replace("NODES", "y, z = local.Twice<inner = 0.5>(x)"))
    z = np.where(X < 0, X / 2, X)
    assert_close(run_model(model, {"x": X}).outputs, {"y": np.where(z > 0, -z / 2, -z), "z": z})


def test_a_function_has_its_own_opset():
    model = parse_model("""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[2,2,3] x) => (float[2,2,3] y) { y = local.Old(x) }
        <domain: "local", opset_import: ["" : 11]>
        Old (a) => (b) { b = Softmax<axis = 1>(a) }""")
    old = parse_model("g (float[2,2,3] x) => (float[2,2,3] y) { y = Softmax(x) }", opset=11)
    inputs = {"x": X.reshape(2, 2, 3)}
    assert_close(run_model(model, inputs).outputs, run_reference(old, inputs))


# ---- Gradient ----


def with_gradient(inputs=("w", "x"), **attributes):
    nodes = "h = MatMul(x, w) y = Tanh(h)"
    model = parse_model(f"g (float[N,3] x) => (float[N,4] y) {{ {nodes} }}", {"w": X.T / 2})
    domain = "ai.onnx.preview.training"
    results = [f"d{name}" for name in attributes["xs"]]
    model.graph.node.insert(
        0, helper.make_node("Gradient", inputs, results, "d", None, domain, **attributes)
    )
    model.graph.output.extend(
        helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in results
    )
    model.opset_import.add(domain=domain, version=1)
    return model


@pytest.mark.parametrize("devices", ["cpu", "cpu:0,cpu:1"])
def test_gradient(devices):
    y = np.tanh(X @ X.T / 2)
    expected = {"y": y, "dw": X.T @ (1 - y * y), "dx": (1 - y * y) @ X / 2}
    model = with_gradient(xs=["w", "x"], y="y")
    assert_close(run_model(model, {"x": X}, devices).outputs, expected)
    del expected["dx"]
    model = with_gradient(xs=["w"], zs=["x"], y="y")
    assert_close(run_model(model, {"x": X}, devices).outputs, expected)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (with_gradient(["h"], xs=["h"], y="y"), "an input or an initializer"),
        (with_gradient(["x"], xs=["w"], y="y"), 'input 0 to be "w" itself'),
        (with_gradient(["w"], xs=["w", "x"], y="y"), "input 1 is missing"),
        (with_gradient(xs=["w", "x"], y="nothing"), 'it reads "nothing"'),
    ],
)
def test_gradients_that_are_refused(model, message, tmp_path):
    text = refusal(model, tmp_path)
    assert 'node "d" (Gradient)' in text and message in text


def test_gradients_pass_a_quantization_to_4_bits():
    nodes = "q = QuantizeLinear<output_dtype = 22>(x, s) y = DequantizeLinear(q, s)"
    model = parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.preview.training" : 1]>
        g (float[4] x) => (float[4] d) {{
            {nodes} d = ai.onnx.preview.training.Gradient<xs = ["x"], y = "y">(x) }}""",
        {"s": np.float32(0.5)},
    )
    outputs = run_model(model, {"x": np.float32([-5, -3.7, 3.2, 4])}).outputs
    assert outputs["d"].tolist() == [0, 1, 1, 0]
