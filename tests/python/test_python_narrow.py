"""The 8-bit floats and the types of fewer bits, against ml_dtypes and ONNX's reference."""

import ml_dtypes
import numpy as np
import onnx
import onnx.reference
import pytest
from built import random, weft
from conftest import parse_model, run_reference
from onnx import TensorProto, helper, numpy_helper

FLOAT8 = ["float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz"]
FLOATS = [*FLOAT8, "float4e2m1"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
ALL = [*FLOATS, "float8e8m0", *INTEGERS]


def number(name):
    return TensorProto.DataType.Value(name.upper())


def dtype(name):
    return helper.tensor_dtype_to_np_dtype(number(name))


def every_code(name):
    facts = ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo
    return np.arange(2 ** facts(dtype(name)).bits, dtype=np.uint8).view(dtype(name))


def model_of(nodes, feed, weights=None, opset=25):
    model = parse_model(f"g () => () {{ {nodes} }}", weights, opset)
    for name, array in feed.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
    model.graph.output.add(name="y")
    return model


def run(model, feed, devices="cpu"):
    session = weft.InferenceSession(model.SerializeToString(), devices=devices, verify=True)
    return session.run(None, feed)[0]


def cast(array, to, attributes=""):
    return run(model_of(f"y = Cast<to = {number(to)}{attributes}>(x)", {"x": array}), {"x": array})


def assert_same(found, expected):
    """Zeros have the same sign; NaNs need not."""
    assert found.dtype == expected.dtype
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(*(np.signbit(a[a == 0]) for a in (found, expected)))


def borders(name):
    """Each of the type's values, each tie between two, and the float32 on either side of those."""
    values = every_code(name).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    values = np.concatenate([values, values[[0, -1]] * 1.0625, values[[0, -1]] * 1.125])
    values.sort()
    ties = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(np.float32)
    ends = np.float32([np.inf, -np.inf, 3e38, -3e38, 1e-45, -1e-45, -0.0, np.nan])
    return np.concatenate([ties, *(np.nextafter(ties, end) for end in ends[:2]), ends])


@pytest.mark.parametrize("name", ALL)
def test_every_code_widens(name):
    assert_same(cast(every_code(name), "float"), every_code(name).astype(np.float32))


@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_to_the_nearest_even(name):
    x = borders(name)
    assert_same(cast(x, name, ", saturate = 0"), x.astype(dtype(name)))
    assert_same(cast(x, name), numpy_helper.saturate_cast(x, dtype(name)))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two(mode):
    x = borders("float8e8m0")
    x = x[np.isfinite(x) & (x >= 2.0**-126)]
    found = cast(x, "float8e8m0", f', round_mode = "{mode}"')
    assert_same(found, numpy_helper.to_float8e8m0(x, True, mode))


def test_the_ends_of_float8e8m0():
    """As the table in the definition of Cast has them."""
    x = np.float32([0, 1e-40, 2.0**-127, 2.0**127, 3e38, np.inf, np.nan])
    assert cast(x, "float8e8m0").view(np.uint8).tolist() == [0, 0, 0, 254, 254, 254, 255]
    plain = cast(x, "float8e8m0", ', saturate = 0, round_mode = "nearest"')
    assert plain.view(np.uint8).tolist() == [255, 255, 0, 254, 255, 255, 255]


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap(name):
    x = np.arange(-300, 300)
    assert cast(x, name).tobytes() == x.astype(dtype(name)).tobytes()
    assert_same(cast(np.float32(x / 4), name), np.rint(x / 4).astype(int).astype(dtype(name)))


@pytest.mark.parametrize("name", [*INTEGERS, "float4e2m1"])
def test_high_bits_are_ignored(name):
    codes = every_code(name)
    assert_same(cast((codes.view(np.uint8) | 0xF0).view(codes.dtype), "float"), np.float32(codes))


@pytest.mark.parametrize("storage", ["raw", "typed", "external", "constant"])
@pytest.mark.parametrize("name", ALL)
def test_storage(name, storage, tmp_path):
    codes = every_code(name)
    weight = np.resize(np.roll(codes[np.isfinite(np.float32(codes))], 1), (3, 5463))  # an odd count
    model = model_of("y = Transpose(w)", {}, {"w": weight})
    tensor = model.graph.initializer[0]
    if storage == "typed":
        tensor.int32_data.extend(tensor.raw_data)
        tensor.ClearField("raw_data")
    if storage == "constant":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=tensor))
        del model.graph.initializer[:]
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=storage == "external")
    loaded = weft.Model(tmp_path / "m.onnx")
    assert_same(weft.InferenceSession(loaded).run(None, {})[0], weight.T)

    loaded.save(tmp_path / "again.onnx")
    graph = onnx.load(tmp_path / "again.onnx").graph
    written = graph.node[0].attribute[0].t if storage == "constant" else graph.initializer[0]
    assert written.raw_data == numpy_helper.from_array(weight).raw_data
    assert written.data_type == number(name)


def test_packed_data_that_is_too_short():
    model = model_of("y = Identity(w)", {}, {"w": np.zeros(5, ml_dtypes.int4)})
    model.graph.initializer[0].raw_data = b"\0\0"
    with pytest.raises(weft.Error, match=r'"w": int4\[5\] needs 3 bytes, but its data has 2'):
        run(model, {})


@pytest.mark.parametrize("blocks", ["axis = 0", "axis = 1, block_size = 4"])
@pytest.mark.parametrize("name", FLOATS + INTEGERS)
def test_quantization(name, blocks):
    shape = (5, 3) if "block" in blocks else (5,)
    zero = np.resize(every_code(name) if name in INTEGERS else np.zeros(1, dtype(name)), shape)
    feed, weights = {"x": 9 * random(5, 10)}, {"s": 0.1 + np.abs(random(*shape)), "z": zero}
    quantize = f"QuantizeLinear<{blocks}>(x, s, z)"
    for nodes in f"y = {quantize}", f"q = {quantize} y = DequantizeLinear<{blocks}>(q, s, z)":
        model = model_of(nodes, feed, weights)
        (expected,) = onnx.reference.ReferenceEvaluator(model).run(None, feed)
        found = run(model, feed, "cpu:0,cpu:1")
        assert found.dtype == expected.dtype
        np.testing.assert_array_equal(np.float32(found), np.float32(expected))


def test_microscaling():
    feed = {"x": 20 * random(4, 8)}
    scales = (2.0 ** np.arange(-3, 5).reshape(4, 2)).astype(ml_dtypes.float8_e8m0fnu)
    nodes = """q = QuantizeLinear<block_size = 4, output_dtype = 23>(x, s)
        y = DequantizeLinear<block_size = 4, output_dtype = 10>(q, s)"""
    steps = np.float32(scales).repeat(4, 1)
    expected = np.float32((feed["x"] / steps).astype(ml_dtypes.float4_e2m1fn)) * steps
    assert_same(run(model_of(nodes, feed, {"s": scales}), feed), np.float16(expected))


@pytest.mark.parametrize("name", FLOAT8)
def test_a_product_of_8_bit_floats(name):
    a, b = (random(*shape).astype(dtype(name)) for shape in [(3, 4), (4, 5)])
    weights = {"b": b, "z": np.zeros((), dtype(name)), "s": np.float32(2), "t": np.float32(0.25)}
    model = model_of("y = QLinearMatMul(a, s, z, b, s, z, t, z)", {"a": a}, weights)
    expected = numpy_helper.saturate_cast(16 * np.float32(a) @ np.float32(b), dtype(name))
    np.testing.assert_array_equal(np.float32(run(model, {"a": a})), np.float32(expected))


def test_precision_of_the_division():
    feed = {"x": np.float32([2049, 4099])}
    nodes = "y = QuantizeLinear<precision = 10, output_dtype = 5>(x, s)"
    assert run(model_of(nodes, feed, {"s": np.float32(1)}), feed).tolist() == [2048, 4100]


def test_blocked_weights_are_prepared_once():
    generator = np.random.default_rng(0)
    weights = {
        "w": generator.integers(0, 16, (70, 48)).astype(ml_dtypes.uint4),
        "s": random(3, 48),
        "z": generator.integers(0, 16, (3, 48)).astype(ml_dtypes.uint4),
    }
    feed = {"x": random(5, 70)}
    nodes = "f = DequantizeLinear<axis = 0, block_size = 32>(w, s, z) y = MatMul(x, f)"
    model = model_of(nodes, feed, weights, opset=21)
    session = weft.InferenceSession(model.SerializeToString(), devices="cpu", trace=True)
    np.testing.assert_allclose(session.run(None, feed)[0], run_reference(model, feed)["y"], 0, 1e-4)
    events = [event.get("args", {}) for event in session.trace()["traceEvents"]]
    (kernel,) = [args["kernel"] for args in events if args.get("ops")]
    assert kernel.startswith("packed_matmul")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Add(x, x)",
        "y = Equal(x, x)",
        "y = MatMul(x, x)",
        "y = ReduceMax(x)",
        "y = ArgMax(x)",
        "y, i = TopK(x, k)",
        "y = NonZero(x)",
        "y = CumSum(x, k)",
        "y = Softmax(x)",
        "y = Gather(x, x)",
        'y = ScatterND<reduction = "add">(x, places, x)',
        'y = Resize<mode = "linear">(x, "", scales)',
    ],
)
def test_arithmetic_is_refused(nodes):
    feed = {"x": np.ones((2, 2), ml_dtypes.int4)}
    weights = {"k": np.int64([1]), "places": np.int64([[0], [1]]), "scales": np.float32([2, 2])}
    with pytest.raises(weft.Error, match=r'node "y".*int4'):
        run(model_of(nodes, feed, weights), feed)


@pytest.mark.parametrize(
    ("source", "target"),
    [("int4", "float4e2m1"), ("uint2", "int2"), ("float8e5m2", "int8"), ("float8e8m0", "uint8")],
)
def test_bit_cast(source, target):
    feed = {"x": every_code(source)}
    found = run(model_of(f"y = BitCast<to = {number(target)}>(x)", feed, opset=26), feed)
    assert found.dtype == dtype(target) and found.tobytes() == feed["x"].tobytes()


def test_bit_cast_of_a_half_that_was_computed():
    feed = {"x": np.float16(random(40))}
    found = run(model_of("s = Mul(x, x) y = BitCast<to = 4>(s)", feed, opset=26), feed)
    np.testing.assert_array_equal(found, (feed["x"] * feed["x"]).view(np.uint16))


def test_bit_cast_to_another_width():
    feed = {"x": every_code("int4")}
    with pytest.raises(weft.Error, match="4 bits like the input's int4, found int8"):
        run(model_of("y = BitCast<to = 3>(x)", feed, opset=26), feed)


def test_ports_numbers_and_dlpack():
    for name in ALL:
        model = parse_model(f"g ({name}[1] x) => ({name}[1] y) {{ y = Identity(x) }}", opset=25)
        session = weft.InferenceSession(model.SerializeToString())
        (port,) = session.get_inputs()
        assert (port.type, port.dtype) == (f"tensor({name})", dtype(name).name)
        (tensor,) = session.run_tensors(None, {"x": [1]})
        if name.startswith("float8"):
            shared = weft.Tensor(type("Foreign", (), {"__dlpack__": tensor.__dlpack__})())
            assert_same(shared.numpy(), np.ones(1, dtype(name)))
        else:
            with pytest.raises(weft.Error, match=f"{name} has no DLPack form"):
                tensor.__dlpack__()
