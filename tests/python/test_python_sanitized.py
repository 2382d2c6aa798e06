"""The interpreter is not built with ASan, so the package's tests need one that starts with it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import HANG_SECONDS, WEFT


def test_the_package_under_asan():
    runtime = re.search(r"=> (\S*libasan\S*)", subprocess.check_output(["ldd", WEFT], text=True))
    if not runtime or not (WEFT.parent / "python").is_dir():
        pytest.skip("this is for a build with GCC's ASan and -DWEFT_PYTHON=ON")
    settings = {
        # ONNX Runtime throws, which ASan allows only if it finds the C++ library at the start.
        "LD_PRELOAD": f"{runtime[1]} libstdc++.so.6",
        "ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":detect_leaks=0",  # the interpreter has some
        "PYTHONMALLOC": "malloc",
    }
    # The others have long runs, or need PyTorch.
    names = "tensors", "data", "session", "training", "strings", "operators"
    files = [Path(__file__).with_name(f"test_python_{name}.py") for name in names]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qs", "-k", "not simulated", *files],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr
