"""The 8-bit floats and the types of fewer bits through the command, and on simulated GPUs."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from conftest import assert_same_bits, model_file, parse_model, run_model, weft

TYPES = {
    name.lower(): onnx.helper.tensor_dtype_to_np_dtype(number)
    for name, number in onnx.TensorProto.DataType.items()
    if number > onnx.TensorProto.BFLOAT16
}
FLOATS = [name for name in TYPES if "float" in name]


def every_code(name):
    bits = (ml_dtypes.finfo if name in FLOATS else ml_dtypes.iinfo)(TYPES[name]).bits
    return np.arange(2**bits, dtype=np.uint8).view(TYPES[name])


def identities(names):
    ports = [", ".join(f"{name}[?] {side}_{name}" for name in names) for side in "xy"]
    nodes = " ".join(f"y_{name} = Identity(x_{name})" for name in names)
    return parse_model(f"g ({ports[0]}) => ({ports[1]}) {{ {nodes} }}", opset=25)


def assert_widened(outputs, expected):
    for name, array in expected.items():
        kind = np.float32 if name in FLOATS else np.uint8 if name[0] == "u" else np.int8
        np.testing.assert_array_equal(outputs[f"y_{name}"], array.astype(kind), name, strict=True)


def test_arrays_of_ml_dtypes_come_back_widened():
    codes = {name: every_code(name) for name in TYPES}
    outputs = run_model(identities(TYPES), {f"x_{n}": a for n, a in codes.items()}).outputs
    assert_widened(outputs, codes)


def test_wider_arrays_are_converted():
    given = {}
    for name in TYPES:
        values = np.float64(every_code(name))
        values = np.unique(values[np.isfinite(values)])
        steps = np.diff(values)
        between = [values[:-1] + part * steps for part in (0.25, 0.75)]
        if name != "float8e8m0":  # where ml_dtypes rounds ties up, and below 2**-126 all else too
            between.append(values[:-1] + steps / 2)
        else:
            between = [each[1:] for each in between]
        given[name] = np.concatenate([values, *between]) if name in FLOATS else np.int64(values)
    outputs = run_model(identities(TYPES), {f"x_{n}": a for n, a in given.items()}).outputs
    assert_widened(outputs, {name: array.astype(TYPES[name]) for name, array in given.items()})


@pytest.mark.parametrize(
    ("name", "array"),
    [("int4", np.int32([8])), ("uint2", np.uint8([4])), ("float8e4m3fn", np.float32([500]))],
)
def test_numbers_that_do_not_fit(name, array, tmp_path):
    np.save(tmp_path / "x.npy", array)
    done = weft("run", model_file(identities([name]), tmp_path), "-i", tmp_path / "x.npy", status=1)
    assert f"fit the input's {name}; found {int(array[0])}" in done.stderr


def test_values_are_printed(tmp_path):
    onnx.save_tensor(onnx.numpy_helper.from_array(every_code("int2")), tmp_path / "x.pb")
    text = weft("run", model_file(identities(["int2"]), tmp_path), "-i", tmp_path / "x.pb").stdout
    assert "int2[4]" in text
    assert text.splitlines()[-1].translate(str.maketrans("[],:", "    ")).split() == [
        "0",
        "1",
        "-2",
        "-1",
    ]


def test_simulated_gpus_agree_with_the_cpu(simulator):
    nodes = """a = Cast<to = 18>(x) ya = Transpose(a)
        b = QuantizeLinear<output_dtype = 22>(x, s) yb = Pad(b, pads)
        c = Cast<to = 24, round_mode = "nearest">(x) yc = Cast<to = 1>(c)
        d = BitCast<to = 23>(b) yd = DequantizeLinear(d, s)"""
    weights = {"s": np.float32(3), "pads": np.int64([0, 1, 0, 2])}
    model = parse_model(f"g (float[N,40] x) => (ya, yb, yc, yd) {{ {nodes} }}", weights, opset=26)
    generator = np.random.default_rng(0)
    inputs = {"x": np.float32(generator.normal(size=(6, 40)) * 2.0 ** np.arange(-20, 20))}
    expected = run_model(model, inputs).outputs
    assert_same_bits(run_model(model, inputs, "cuda:0,cuda:1").outputs, expected)
