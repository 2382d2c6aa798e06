"""A quick share of check.py: the real cuDNN and NVRTC on small models."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from check import HERE, SIMULATE, TOOLKIT, Checker, find_libraries
from conftest import HANG_SECONDS, WEFT, model_file, parse_model
from real_nvrtc import Nvrtc


@pytest.fixture(autouse=True)
def libraries():
    if any(mark in WEFT.read_bytes() for mark in (b"__asan_init", b"__tsan_init")):
        pytest.skip("the plain build has sent the same to NVIDIA's compilers")
    if b"libcudnn.so" not in WEFT.read_bytes():
        pytest.skip("this weft was built without CUDA")
    try:
        return find_libraries(TOOLKIT)
    except FileNotFoundError as missing:
        pytest.skip(str(missing))


def report_of(folder, text, shapes, precision, *options, own=0):
    """`shapes` are those of the input x and of the weights."""
    random = np.random.default_rng(0)
    arrays = {name: random.random(shape, np.float32) for name, shape in shapes.items()}
    np.savez(folder / "inputs.npz", x=arrays.pop("x"))
    model = model_file(parse_model(text, arrays, opset=23), folder)
    command = [sys.executable, HERE / "check.py", model, "--precision", precision, "--json"]
    command += options
    done = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)[0]
    assert report["plans"] > 0 and report["kernels"] > 0 and report["own"] == own
    return report


def cudnn_steps(report):
    return {name: count for name, count in report["steps"].items() if name.startswith("cudnn")}


def check(*arguments, **options):
    return cudnn_steps(report_of(*arguments, **options))


CONVOLUTIONS = """g (float[1,8,8,8] x) => (float[1,8,16,16] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w, b)
    c = Add(a, x)
    d = Relu(c)
    e = Conv<pads = [1, 1, 1, 1]>(d, w, b)
    f = Sigmoid(e)
    y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]>(f, w)
}"""


def test_true_float32_fuses_relu_but_avoids_the_generic_engine(tmp_path):
    shapes = {"x": (1, 8, 8, 8), "w": (8, 8, 3, 3), "b": 8}
    report = report_of(tmp_path, CONVOLUTIONS, shapes, "fp32")
    assert report["wide"] == report["kernels"]
    kernels = cudnn_steps(report)
    assert kernels == {"cudnn_conv": 1, "cudnn_unfused_conv": 1, "cudnn_conv_transpose": 1}


NARROW_LAYER = """g (float[1,64,192,192] x) => (float[1,64,192,192] y) {
    a = Conv(x, w, b)
    s = Sigmoid(a)
    m = Mul(a, s)
    y = Conv(m, w)
}"""


def test_a_layer_of_64_channels_gets_no_wider_tile(tmp_path):
    shapes = {"x": (1, 64, 192, 192), "w": (64, 64, 1, 1), "b": 64}
    (tile,) = report_of(tmp_path, NARROW_LAYER, shapes, "fp16")["tiles"]
    assert tile.endswith("x64")


ATTENTION = """g (float[2,8,32] x) => (float[2,8,32] y) {
    p = MatMul(x, w)
    q = Gelu(p)
    t = Transpose<perm = [0, 2, 1]>(q)
    s = MatMul(q, t)
    masked = Add(s, mask)
    weights = Softmax<axis = -1>(masked)
    y = MatMul(weights, q)
}"""


def test_float16_fuses_gelu_and_attention(tmp_path):
    kernels = check(
        tmp_path, ATTENTION, {"x": (2, 8, 32), "w": (32, 32), "mask": (2, 1, 8)}, "fp16"
    )
    assert kernels == {"cudnn_matmul": 1, "cudnn_attention": 1}


def test_cudnn_gets_its_own_parts_whatever_the_library_path_holds(tmp_path, libraries):
    """It ends the process if it finds a part without its functions."""
    decoy = tmp_path / "libcudnn_graph.so.9"
    subprocess.run(["cc", "-shared", "-o", decoy, "-xc", os.devnull], check=True)
    settings = {"WEFT_CUDA_PATH": libraries[-1].parent, "LD_LIBRARY_PATH": tmp_path}
    done = subprocess.run(
        [WEFT, "devices"], env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0 and "cuDNN 9." in done.stdout, done.stderr


QUANTIZED = """g (float[1,16,8,8] x) => (float[1,16,8,8] y, float[1,16,8,8] side)
    <float s = {0.01}, int8 z = {0}, uint8 u = {3}> {
    wq = QuantizeLinear(w, s, z)
    wd = DequantizeLinear(wq, s, z)
    xq = QuantizeLinear(x, s, z)
    xd = DequantizeLinear(xq, s, z)
    a = Conv<pads = [1, 1, 1, 1]>(xd, wd, b)
    sum = Add(a, xd)
    gate = Sigmoid(sum)
    silu = Mul(sum, gate)
    q = QuantizeLinear(silu, s, z)
    d = DequantizeLinear(q, s, z)
    y = Conv<pads = [1, 1, 1, 1]>(d, wd)
    unsigned = QuantizeLinear(x, s, u)
    shifted = DequantizeLinear(unsigned, s, u)
    side = Conv<pads = [1, 1, 1, 1]>(shifted, wd)
}"""


def test_symmetric_int8_fuses_whole_layers(tmp_path):
    shapes = {"x": (1, 16, 8, 8), "w": (16, 16, 3, 3), "b": 16}
    assert check(tmp_path, QUANTIZED, shapes, "fp32", own=1) == {"cudnn_integer_conv": 2}


TWO_LAYERS = """g (float[1,16,8,8] x) => (float[1,16,4,4] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w)
    r = Relu(a)
    y = Conv<strides = [2, 2]>(r, v)
}"""


def test_a_step_of_distillation_gets_all_its_plans(tmp_path):
    shapes = {"x": (1, 16, 8, 8), "w": (16, 16, 3, 3), "v": (16, 16, 1, 1)}
    kernels = check(tmp_path, TWO_LAYERS, shapes, "fp32", "--train")
    assert kernels.pop("cudnn_conv", 0) + kernels.pop("cudnn_unfused_conv", 0) == 2
    parts = "integer_conv", "conv_transpose", "conv_weight_gradient"
    assert kernels == {f"cudnn_{part}": 2 for part in parts}


def test_weight_gradients_get_plans(tmp_path):
    program = WEFT.parent / "tests" / "cuda" / "test_weight_gradient"
    if not program.is_file():
        pytest.skip(f"{program} is not built")
    counters = tmp_path / "counters.json"
    settings = Checker(WEFT, TOOLKIT, tmp_path).settings
    settings |= {"WEFT_CACHE": tmp_path / "cache", "CUDA_SIM_REPORT": counters}
    command = [SIMULATE, "env", *(f"{key}={value}" for key, value in settings.items())]
    command += [program, "cudnn_plans_common_layers"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr
    found = json.loads(counters.read_text())
    assert found["real_plans_built"] >= 16 and not found.get("real_refusals")


def test_the_adjoints_build_without_spills(tmp_path, libraries):
    """No model's forward pass has them. With WEFT_SWEEP these are all modes and types."""
    program = WEFT.parent / "tests" / "cuda" / "test_own_adjoints"
    if not program.is_file():
        pytest.skip(f"{program} is not built")
    settings = {"WEFT_CACHE": tmp_path / "cache", "CUDA_SIM_DUMP": tmp_path / "kernels"}
    subprocess.run([SIMULATE, program], env=os.environ | settings, check=True)
    builtins, nvrtc, _ = libraries
    compiler, dumps = Nvrtc(nvrtc, builtins), list(tmp_path.glob("kernels/*"))
    assert any("roi_align_adjoint.cu" in (dump / "program.cu").read_text() for dump in dumps)
    assert [fault for dump in dumps for fault in compiler.faults(dump)] == []


def test_wide_loads_are_told_from_narrow_ones(tmp_path, libraries):
    builtins, nvrtc, _ = libraries
    compiler = Nvrtc(nvrtc, builtins)
    for element in "float", "float4":
        (tmp_path / element).mkdir()
        (tmp_path / element / "options.txt").touch()
        source = f'extern "C" __global__ void run({element} *x) {{ x[0] = x[1]; }}'
        (tmp_path / element / "program.cu").write_text(source)
        assert compiler.faults(tmp_path / element) == []
    assert compiler.wide == {"float4"}


SPILLS = """extern "C" __global__ __launch_bounds__(1024, 2) void run(volatile float *x) {
    float kept[48];
    _Pragma("unroll") for (int i = 0; i < 48; i++) kept[i] = x[i];
    _Pragma("unroll") for (int i = 0; i < 48; i++) x[i] = kept[47 - i];
}"""


@pytest.mark.parametrize(("source", "words"), [(SPILLS, "bytes spill"), ("int x = y;", "error")])
def test_a_spill_or_an_error_is_found(tmp_path, libraries, source, words):
    (tmp_path / "program.cu").write_text(source)
    (tmp_path / "options.txt").write_text("--gpu-architecture=sm_90\n")
    builtins, nvrtc, _ = libraries
    (fault,) = Nvrtc(nvrtc, builtins).faults(tmp_path)
    assert words in fault
