"""The Python package of the build that WEFT names, and what its tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from conftest import HANG_SECONDS, ROOT, WEFT, parse_model
from PIL import Image

PACKAGE = WEFT.parent / "python"
DETECTOR = ROOT / "examples" / "detector" / "detector.onnx"

if not (PACKAGE / "weft").is_dir():
    pytest.skip("this needs a build with -DWEFT_PYTHON=ON", allow_module_level=True)
if b"__tsan_init" in WEFT.read_bytes():
    pytest.skip("TSan cannot see the interpreter's locks", allow_module_level=True)
if b"__asan_init" in WEFT.read_bytes() and "asan" not in os.environ.get("LD_PRELOAD", ""):
    pytest.skip("test_python_sanitized.py runs this with ASan loaded", allow_module_level=True)

sys.path.insert(0, str(PACKAGE))
import weft  # noqa: E402, F401


def pictures():
    files = sorted((DETECTOR.parent / "pictures").glob("*.png"))
    levels = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files])
    return np.ascontiguousarray(levels.transpose(0, 3, 1, 2) / 255, np.float32)


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def identity(element="float", shape="[N,M]"):
    return parse_model(f"g ({element}{shape} x) => ({element}{shape} y) {{ y = Identity(x) }}")


def classifier():
    """From x [N,6] to the scores [N,3]."""
    weights = {"w1": random(6, 8, seed=1), "b1": random(8, seed=2), "w2": random(8, 3, seed=3)}
    text = """g (float[N,6] x) => (float[N,3] scores) {
        [first] hidden = Gemm(x, w1, b1)
        active = Relu(hidden)
        [second] scores = Gemm(active, w2)
    }"""
    return parse_model(text, weights)


def slow_model():
    """On 1,500 rows and columns a run would take minutes, but each of its kernels is short."""
    body = "".join(f"t{i + 1} = MatMul(t{i}, t0)\n" for i in range(2000))
    return parse_model(f"g (float[N,N] t0) => (float[N,N] t2000) {{ {body} }}")


def script(text, **options):
    """Runs Python in a process of its own, with this module's names, and gives what it prints."""
    start = "import numpy as np\nimport pytest\nfrom built import *\n"
    folders = (Path(__file__).parent, ROOT / "tests", ROOT / "tests" / "cuda_sim")
    done = subprocess.run(
        [sys.executable, "-c", start + textwrap.dedent(text)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
