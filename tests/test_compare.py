"""weft compare, and the accuracy budget of weft quantize, against ONNX Runtime and NumPy."""

import json

import numpy as np
import onnx
import pytest
from conftest import parse_model, run_reference, weft
from onnxruntime import quantization

SAMPLES = 24


def normal(seed, *shape, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def decibels(expected, found):
    expected, found = np.asarray(expected, np.float64), np.asarray(found, np.float64)
    return 10 * np.log10(np.sum(expected**2) / np.sum((found - expected) ** 2))


def tensors_of(model, inputs, names):
    """ONNX Runtime's values of these tensors."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model if isinstance(model, onnx.ModelProto) else onnx.load(model))
    known = {output.name for output in copy.graph.output}
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(names) - known)
    return run_reference(copy, inputs)


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


class Case:
    """A float model and its samples in a folder."""

    def __init__(self, folder, model, **inputs):
        self.folder, self.inputs = folder, inputs
        self.model, self.data = self.save(model, "a"), folder / "data.npz"
        np.savez(self.data, **inputs)

    def save(self, model, name):
        if not isinstance(model, onnx.ModelProto):
            return model
        onnx.save(model, self.folder / f"{name}.onnx")
        return self.folder / f"{name}.onnx"

    def run(self, other, *options, **settings):
        files = self.model, self.save(other, "b"), "--data", self.data
        return weft("compare", *files, "--devices", "cpu", "--verify", *options, **settings)

    def compare(self, other, *options, **settings):
        text = self.run(other, "--json", *options, **settings).stdout
        found = json.loads(text, parse_constant=refuse_constant)
        return found | {"rows": {row["name"]: row for row in found["tensors"]}}

    def quantize(self, *options, name="q", **settings):
        path = self.folder / f"{name}.onnx"
        files = self.model, "--data", self.data, "-o", path
        self.said = weft("quantize", *files, "--devices", "cpu", *options, **settings).stderr
        return path

    def snr(self, other, name, columns=slice(None), samples=None):
        inputs = {key: array[:samples] for key, array in self.inputs.items()}
        a, b = (tensors_of(model, inputs, [name])[name] for model in (self.model, other))
        return decibels(a[..., columns], b[..., columns])


def assert_same_findings(found, expected):
    """The sums of inner tensors are rounded on the devices. All else is exact."""
    assert found["layers"] == expected["layers"]
    for row, wanted in zip(found["tensors"], expected["tensors"], strict=True):
        assert row == wanted | {"snr_db": pytest.approx(wanted["snr_db"], abs=1e-4)}


def float_layers(path):
    graph = onnx.load(path).graph
    levels = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    layers = [node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    return [node.name for node in layers if node.input[1] not in levels]


def planted(batch="N", tail="y = Identity(d)", outputs=None):
    """One channel of the second layer's result is huge, and the third layer ignores it. Its scale
    leaves the channels that matter a few levels."""
    weights = {f"w{i}": normal(i, 16, 16, scale=0.3) for i in range(1, 5)}
    weights["w2"][:, 0] *= 40
    weights["w3"][0] = 0
    outputs = outputs or f"float[{batch},16] y"
    text = f"""g (float[{batch},16] x) => ({outputs}) {{
        [first] a = MatMul(x, w1)     ar = Relu(a)
        [second] b = MatMul(ar, w2)   br = Relu(b)
        [sensitive] c = MatMul(br, w3)  cr = Relu(c)
        [last] d = MatMul(cr, w4)
        {tail}
    }}"""
    return parse_model(text, weights)


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path, planted(), x=normal(0, SAMPLES, 16))


def convolutional():
    weights = {"w1": normal(1, 8, 3, 3, 3), "w2": normal(2, 8, 8, 3, 3, scale=0.2)}
    weights |= {"gain": 1 + normal(3, 8, scale=0.1), "shift": normal(4, 8), "mean": normal(5, 8)}
    weights |= {"variance": 1 + normal(6, 8) ** 2, "w3": normal(7, 8, 5)}
    text = """g (float[N,3,H,W] x) => (float[N,5] y) {
        [one] c1 = Conv <pads = [1, 1, 1, 1]> (x, w1)
        n1 = BatchNormalization(c1, gain, shift, mean, variance)
        r1 = Relu(n1)
        [two] c2 = Conv <pads = [1, 1, 1, 1]> (r1, w2)
        r2 = Relu(c2)
        p = GlobalAveragePool(r2)
        f = Flatten(p)
        [three] y = MatMul(f, w3)
    }"""
    return parse_model(text, weights)


def unary(body, kind="float[N,4] y", source="float[N,4] x", **weights):
    return parse_model(f"g ({source}) => ({kind}) {{ {body} }}", weights)


# ---- Tensor by tensor ----


@pytest.mark.parametrize("options", [(), ("--devices", "cpu:0,cpu:1,cpu:2", "--batch", "5")])
def test_every_shared_tensor_has_the_figures_of_onnx_runtime(tmp_path, options):
    case = Case(tmp_path, convolutional(), x=normal(0, 12, 3, 8, 8))
    quantized = case.quantize()
    found = case.compare(quantized, "--layer-samples", "0", *options)
    names = ["n1", "r1", "c2", "r2", "p", "f", "y"]
    assert list(found["rows"]) == names
    assert (found["first_divergent"], found["layers"]) == ("n1", [])
    a, b = (tensors_of(model, case.inputs, names) for model in (case.model, quantized))
    for name, row in found["rows"].items():
        assert row["snr_db"] == pytest.approx(decibels(a[name], b[name]), abs=0.05), name
        assert row["largest_error"] == pytest.approx(np.abs(a[name] - b[name]).max(), rel=0.02)
        assert (row["elements"], row["is_output"]) == (a[name].size, name == "y")


def test_two_float_models_diverge_at_the_changed_node(tmp_path):
    body = "a = Exp(x)  b = Mul(a, k)  {} = Sin(b)"
    x, k = normal(0, 50, 4), np.float32([1, 1, 1, 1.5])
    case = Case(tmp_path, unary(body.format("y"), k=np.ones(4, np.float32)), x=x)
    other = unary(body.format("z"), "float[N,4] z", k=k)
    found = case.compare(other)
    a, b, y = found["tensors"]
    assert (a["snr_db"], a["largest_error"], a["diverges"]) == ("Infinity", 0, False)
    assert (found["first_divergent"], b["diverges"], y["name_in_b"]) == ("b", True, "z")
    same = np.sin(np.exp(x)).argmax(1) == np.sin(np.exp(x) * k).argmax(1)
    assert 0 < same.mean() < 1
    assert y["top_class_agreement"] == pytest.approx(same.mean())
    assert b["top_class_agreement"] is None
    assert "The models first diverge at b (" in case.run(other).stdout
    assert case.compare(other, "--threshold", str(b["snr_db"] - 1))["first_divergent"] != "b"
    assert "these tensors are identical" in case.run(case.model).stdout


def test_nan_and_infinity_count_only_where_they_differ(tmp_path):
    body = "a = Log(x)  b = Add(a, k)  c = Log(b)  y = Identity(c)  z = Identity(b)"
    x = np.float32([[-1, 0, 1.5, 9]])
    outputs = "float[N,4] y, float[N,4] z"
    case = Case(tmp_path, unary(body, outputs, k=np.float32(0)), x=x)
    rows = case.compare(unary(body, outputs, k=np.float32(-1)))["rows"]
    assert (rows["a"]["snr_db"], rows["a"]["largest_error"]) == ("Infinity", 0)
    for name in "bz":
        expected = decibels(np.log(x[0, 2:]), np.log(x[0, 2:]) - 1)
        assert rows[name]["snr_db"] == pytest.approx(expected, abs=1e-3)
    for name in "cy":
        assert (rows[name]["snr_db"], rows[name]["largest_error"]) == ("-Infinity", "Infinity")
        assert "NaN or infinity" in rows[name]["remark"]


def test_integers_bools_and_lengths_that_depend_on_the_data(tmp_path):
    body = """above = Greater(x, k)  places = NonZero(above)  y = Transpose(places)
              n = Cast <to = 7> (above)  huge = Add(n, big)  z = Sub(huge, big)
              odd = Tile(x, times)  w = ReduceMax <axes = [1]> (odd)"""
    outputs = "int64[M,2] y, int64[N,4] z, float[N,1] w"

    def model(k, times):
        return unary(
            body, outputs, k=np.float32(k), big=np.int64(2**60), times=np.int64([1, times])
        )

    x = np.float32([[3, 0, 0, 0], [3, 1.5, 0, 3]])
    rows = Case(tmp_path, model(1, 1), x=x).compare(model(2, 2), "--batch", "1")["rows"]
    for name in ("above", "n", "z"):
        assert rows[name]["snr_db"] == pytest.approx(decibels(x > 1, x > 2), abs=1e-4)
    assert rows["huge"]["largest_error"] == 1
    assert rows["places"]["remark"] == "the shapes differ in 1 of 2 batches: [2,3] and [2,2]"
    assert (rows["y"]["diverges"], rows["y"]["elements"]) == (True, 2)
    assert rows["odd"]["remark"] == "the shapes differ: [1,4] and [1,8]"
    assert (rows["odd"]["snr_db"], rows["w"]["diverges"]) == (None, False)


def test_a_name_that_became_an_integer_is_compared_as_dequantized(tmp_path):
    x = normal(0, 6, 4)
    case = Case(tmp_path, unary("t = Sin(x)  y = Neg(t)"), x=x)
    body = "s = Sin(x)  t = QuantizeLinear(s, k, z)  u = DequantizeLinear(t, k, z)  y = Neg(u)"
    row = case.compare(unary(body, k=np.float32(0.125), z=np.int8(0)))["rows"]["t"]
    assert row["name_in_b"] == "u"
    assert row["snr_db"] == pytest.approx(decibels(np.sin(x), np.rint(np.sin(x) * 8) / 8), abs=1e-3)


def test_a_fixed_batch_on_one_side_takes_all_samples(case):
    quantized = onnx.load(case.quantize())
    expected = case.compare(quantized)
    for port in (*quantized.graph.input, *quantized.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 2
    found = case.compare(quantized)
    assert_same_findings(found, expected)


def test_models_without_a_common_name_have_their_outputs_compared(tmp_path):
    case = Case(tmp_path, unary("a = Abs(x)  y = Neg(a)"), x=normal(0, 3, 4))
    found = case.compare(
        unary("p = Neg(x)  q = Min(p, x)  r = Abs(x)", "float[N,4] q, float[N,4] r")
    )
    assert [(row["name"], row["name_in_b"], row["diverges"]) for row in found["tensors"]] == [
        ("y", "q", False)
    ]
    assert "no inner tensor" in found["notes"][0] and 'output "r"' in found["notes"][1]


@pytest.mark.parametrize(
    "source, words",
    [
        ("float[N,4] other", 'only the first has an input "x"'),
        ("float[N,4] x, float[N,4] more", 'only the first has an input "more"'),
        ("double[N,4] x", 'input "x" is float32 in the first, and float64 in the second'),
        ("float[N,5] x", 'axis 1 of input "x" is fixed at 4 in the first, and at 5'),
    ],
)
def test_other_inputs_are_refused(tmp_path, source, words):
    case = Case(tmp_path, unary("y = Neg(x)"), x=normal(0, 3, 4))
    name = source.split(",")[1].split()[1]
    said = case.run(unary(f"y = Cast <to = 1> ({name})", source=source), status=1).stderr
    assert "expected the same inputs" in said and words in said


def test_bad_usage(case):
    assert "two models" in weft("compare", case.model, "--data", case.data, status=2).stderr
    assert "--data" in weft("compare", case.model, case.model, status=2).stderr
    assert "decibels" in case.run(case.model, "--threshold", "high", status=2).stderr
    case.quantize("--layer-samples", "4", status=2)
    assert "goes with min-snr" in case.said


def test_names_stay_text_and_long_tables_are_abridged(tmp_path):
    def chain(odd):
        steps = [f"t{i + 1} = {'Cos' if i == odd else 'Sin'}(t{i})" for i in range(60)]
        model = unary(f"t0 = Neg(x) {' '.join(steps)} y = Neg(t60)")
        model.graph.node[38].output[0] = model.graph.node[39].input[0] = 'a\x1b[2J"\n\x9b?!'
        path = tmp_path / f"chain{odd}.onnx"
        path.write_bytes(model.SerializeToString().replace(b"?!", b"\xff!"))
        return path

    case = Case(tmp_path, chain(None), x=normal(0, 2, 4))
    short, whole = (case.run(chain(37), *options).stdout for options in ((), ("--all",)))
    assert short.isascii() and "\x1b" not in short
    assert "first diverge at a\\x1b[2J" in short and " t37\n" in short and "y  [output]" in short
    assert short.count("\n") < 30 and "of 62 tensors" in short and whole.count("\n") == 65
    assert case.compare(chain(37))["first_divergent"].endswith("\\xff!")


# ---- Layer by layer ----


def test_the_planted_layer_ranks_first(case):
    layers = case.compare(case.quantize(), "--layer-samples", "10", "--batch", "7")["layers"]
    assert len(layers) == 4 and layers[0]["name"] == "sensitive"
    assert layers == sorted(layers, key=lambda layer: layer["snr_db"])
    for layer in layers:
        alone = case.quantize("--include", layer["name"], name="alone")
        assert layer["snr_db"] == pytest.approx(case.snr(alone, "y", samples=10), abs=0.01)


def test_a_layer_with_a_folded_batch_norm_is_ranked(tmp_path):
    case = Case(tmp_path, convolutional(), x=normal(0, 6, 3, 8, 8))
    found = case.compare(case.quantize(), "--layer-samples", "4")
    layers = {layer["name"]: layer["snr_db"] for layer in found["layers"]}
    assert sorted(layers) == ["one", "three", "two"]
    alone = case.quantize("--include", "one", name="alone")
    assert layers["one"] == pytest.approx(case.snr(alone, "y", samples=4), abs=0.05)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.batches = iter([inputs])

    def get_next(self):
        return next(self.batches, None)


def test_models_quantized_by_onnx_runtime(case):
    path = case.folder / "ort.onnx"
    quantization.quantize_static(case.model, path, Reader(case.inputs), per_channel=True)
    assert "Relu" not in {node.op_type for node in onnx.load(path).graph.node}
    found = case.compare(path)
    assert found["rows"]["ar"]["snr_db"] > 35  # not the result before the Relu that it dropped
    assert found["rows"]["y"]["snr_db"] == pytest.approx(case.snr(path, "y"), abs=0.05)
    assert len(found["layers"]) == 4

    quantization.quantize_dynamic(case.model, path, per_channel=True)
    layers = case.compare(path, "--batch", str(SAMPLES))["layers"]
    assert len(layers) == 4 and layers[0]["name"].startswith("sensitive")

    form = quantization.QuantFormat.QOperator
    quantization.quantize_static(case.model, path, Reader(case.inputs), quant_format=form)
    found = case.compare(path)
    assert found["rows"]["y"]["snr_db"] == pytest.approx(case.snr(path, "y"), abs=0.05)
    assert found["layers"] == [] and "4 of 4 quantized layers" in found["notes"][-1]


def test_harm_is_measured_before_a_selection(tmp_path):
    tail = "k = Constant <value_ints = [3]> ()  best, y = TopK(d, k)"
    model = planted(tail=tail, outputs="float[N,3] best, int64[N,3] y")
    case = Case(tmp_path, model, x=normal(0, SAMPLES, 16))
    found = case.compare(case.quantize())
    assert {layer["tensor"] for layer in found["layers"]} == {"d"}
    assert "last layers" in found["notes"][0]
    assert found["rows"]["best"]["top_class_agreement"] is None
    assert case.snr(case.quantize("--min-snr", "30"), "d") >= 30
    assert "last layers" in case.said


def test_layers_after_nms_are_not_ranked(tmp_path):
    tail = """front = Constant <value_ints = [0]> ()  most = Constant <value_ints = [3]> ()
        column = Constant <value_int = 2> ()  overlap = Constant <value_float = 0.5> ()
        [boxes] e = MatMul(x, w5)  corners = Unsqueeze(e, front)
        t = Transpose(d)  scores = Unsqueeze(t, front)
        kept = NonMaxSuppression(corners, scores, most, overlap)
        index = Gather <axis = 1> (kept, column)  rows = Gather(x, index)
        [refine] y = MatMul(rows, w1)"""
    model = planted(tail=tail, outputs="float[M,16] y")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(5, 16, 4), "w5"))
    case = Case(tmp_path, model, x=normal(0, 12, 16))
    found = case.compare(case.quantize("--batch", "12"), "--batch", "12")
    places = {layer["name"]: layer["tensor"] for layer in found["layers"]}
    assert places == {"first": "d", "second": "d", "sensitive": "d", "last": "d", "boxes": "e"}
    assert '1 of 6 quantized layers, such as "refine"' in found["notes"][-1]
    assert float_layers(case.quantize("--min-snr", "30", "--batch", "12")) == ["sensitive"]
    assert "does not cover the layers after a selection" in case.said


def test_results_too_many_to_keep_are_computed_again(tmp_path):
    case = Case(tmp_path, planted(), x=normal(0, 4200, 16))
    quantized = case.quantize("--include", "last", "--batch", "4200")
    (layer,) = case.compare(quantized, "--batch", "1", "--layer-samples", "4200")["layers"]
    assert layer["snr_db"] == pytest.approx(case.snr(quantized, "y"), abs=0.01)


@pytest.mark.parametrize("sizes", [(90, 90, 90, 90), (1, 5, 25, 125)])
def test_boxes_do_not_hide_the_scores_beside_them(tmp_path, sizes):
    model = planted(
        tail="s = Tanh(d)  [boxes] e = MatMul(x, w5)  y = Concat <axis = 1> (s, e)",
        outputs="float[N,20] y",
    )
    weight = normal(5, 16, 4, scale=0.5) * np.float32(sizes)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w5"))
    case = Case(tmp_path, model, x=normal(0, SAMPLES, 16))
    quantized = case.quantize()
    assert case.snr(quantized, "y") > 36 > case.snr(quantized, "y", slice(16))
    found = case.compare(quantized)
    assert found["layers"][0]["name"] == "sensitive"
    assert "4 of the 20 columns" in found["notes"][0]
    assert case.snr(case.quantize("--min-snr", "36"), "y", slice(16)) >= 36


# ---- The budget ----


def test_the_budget_returns_just_the_planted_layer(case):
    before = case.snr(case.quantize(), "y")
    path = case.quantize("--min-snr", "30", name="met")
    after = case.snr(path, "y")
    assert before < 30 <= after
    assert float_layers(path) == ["sensitive"]
    assert 'node "sensitive" (MatMul) returns to float' in case.said
    assert f"was {before:.1f} dB" in case.said and f"is {after:.1f} dB" in case.said
    assert path.read_bytes() == case.quantize("--exclude", "sensitive").read_bytes()


def test_a_budget_that_is_met_changes_nothing(case):
    assert case.quantize().read_bytes() == case.quantize("--min-snr", "1", name="met").read_bytes()
    assert "met as it is" in case.said


def test_a_budget_that_cannot_be_met_writes_nothing(case):
    assert not case.quantize("--min-snr", "90", status=1).exists()
    assert "cannot be met with any layer quantized: expected 90.0 dB" in case.said


def test_a_harmful_layer_stays_if_its_output_can_bear_it(tmp_path):
    """`lone` is worse than any layer of the chain, whose errors only add up to too much."""
    weights = {f"w{i}": np.linalg.qr(normal(i, 32, 32))[0] for i in range(5)}
    weights["v"] = np.linalg.qr(normal(9, 32, 32))[0]
    weights["gain"] = np.float32([2] + [1] * 31)
    chain = " ".join(f"[chain{i}] t{i + 1} = MatMul(t{i}, w{i})" for i in range(5))
    text = f"""g (float[N,32] t0) => (float[N,32] t5, float[N,32] z) {{
        {chain}  u = Mul(t0, gain)  [lone] z = MatMul(u, v) }}"""
    case = Case(tmp_path, parse_model(text, weights), t0=normal(7, 64, 32))
    quantized = case.quantize()
    assert case.compare(quantized, "--layer-samples", "64")["layers"][0]["name"] == "lone"
    budget = case.snr(quantized, "z") - 0.1
    assert case.snr(quantized, "t5") < budget
    path = case.quantize("--min-snr", f"{budget:.2f}", "--layer-samples", "64")
    assert "lone" not in float_layers(path) and case.snr(path, "t5") >= budget - 0.01


SPLITS = [("--batch", "1"), ("--batch", "7", "--devices", "cpu:0,cpu:1,cpu:2")]


@pytest.mark.parametrize("options, ranks", [*((split, None) for split in SPLITS), ((), 2)])
def test_batches_devices_and_ranks_leave_no_trace(case, options, ranks):
    budget = "--min-snr", "36", "--layer-samples", "9"
    whole = case.quantize(*budget, "--batch", str(SAMPLES), name="whole")
    assert len(float_layers(whole)) > 1
    assert case.quantize(*budget, *options, ranks=ranks).read_bytes() == whole.read_bytes()
    quantized = case.quantize()
    expected = case.compare(quantized, "--batch", str(SAMPLES))
    found = case.compare(quantized, *options, ranks=ranks)
    assert_same_findings(found, expected)


def test_samples_are_counted_along_their_own_axis(tmp_path):
    model = planted(batch="5,batch")
    case = Case(tmp_path, model, x=normal(0, 5, 9, 16))
    layer = case.compare(case.quantize(), "--layer-samples", "4", "--batch", "3")["layers"][0]
    alone = case.quantize("--include", layer["name"], name="alone")
    case.inputs = {"x": case.inputs["x"][:, :4]}
    assert layer["snr_db"] == pytest.approx(case.snr(alone, "y"), abs=0.01)
