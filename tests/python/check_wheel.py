"""The package as a user gets it: from a git URL and as a wheel, into clean environments.

It compiles the library once more, so it is a step of its own, `.ci/run wheel`.
"""

import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from conftest import ROOT, assert_close, assert_same_bits, load_arrays, mpirun, run_reference
from PIL import Image

DETECTOR = ROOT / "examples" / "detector"
UNSET = (
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "PIP_NO_CACHE_DIR",
    "WEFT_ONNX_PROTO",
    "WEFT_DLPACK_HEADERS",
)
CLEAN = {name: value for name, value in os.environ.items() if name not in UNSET}

PROGRAM = """
import sys
import numpy as np
import weft

assert weft.__file__.startswith(sys.prefix)
session = weft.InferenceSession("detector.onnx", devices=["cpu:0", "cpu:1"])
(detections,) = session.run(None, dict(np.load("inputs.npz")))
assert session.statistic("divided_share") > 0.9
np.savez("module.npz", detections=detections)
"""


def run(*words, cwd=None, status=0, **variables):
    done = subprocess.run(words, cwd=cwd, env=CLEAN | variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def install(folder, *what):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin" / "pip", "install", "--disable-pip-version-check", *what, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """From a repository with the working tree's files, which is gone afterwards."""
    folder = tmp_path_factory.mktemp("git")
    source = folder / "source"
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in [name for name in listing.split("\0") if (ROOT / name).is_file()]:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", source
    for words in ["init"], ["add", "."], ["commit", "--no-verify", "--no-gpg-sign", "-m", "All"]:
        run(*git, *words)
    commit = run(*git, "rev-parse", "HEAD").strip()
    install(folder / "venv", "--cache-dir", folder / "cache", f"git+file://{source}@{commit}")
    shutil.rmtree(source)
    return folder / "venv"


@pytest.fixture(scope="module")
def wheel(from_git):
    """pip keeps the wheel that it has built from a commit."""
    (file,) = (from_git.parent / "cache").rglob("weft-*.whl")
    return file


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"), wheel)


@pytest.fixture
def expected(tmp_path):
    files = sorted(DETECTOR.glob("pictures/*.png"))
    images = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files])
    inputs = {"images": np.ascontiguousarray(images.transpose(0, 3, 1, 2) / 255, np.float32)}
    np.savez(tmp_path / "inputs.npz", **inputs)
    return run_reference(shutil.copy(DETECTOR / "detector.onnx", tmp_path), inputs)


@pytest.mark.parametrize("origin", ["from_git", "from_wheel"])
def test_the_module_and_the_command_run_on_two_devices(origin, request, expected, tmp_path):
    programs = request.getfixturevalue(origin) / "bin"
    run(programs / "python", "-c", PROGRAM, cwd=tmp_path)
    words = "run", "detector.onnx", "-i", "inputs.npz", "--devices", "cpu:0,cpu:1"
    run(programs / "weft", *words, "-o", "command.npz", cwd=tmp_path)
    assert_close(load_arrays(tmp_path / "module.npz"), expected)
    assert_same_bits(load_arrays(tmp_path / "command.npz"), load_arrays(tmp_path / "module.npz"))


def test_the_command_runs_under_mpirun(from_wheel, expected, tmp_path):
    words = "run", "detector.onnx", "-i", "inputs.npz", "-o", "ranks.npz"
    run(*mpirun(2), from_wheel / "bin" / "weft", *words, cwd=tmp_path)
    assert_close(load_arrays(tmp_path / "ranks.npz"), expected)


def test_the_wheel_has_what_it_should(wheel):
    assert sys.version_info < (3, 11) or "-cp311-abi3-" in wheel.name
    names = zipfile.ZipFile(wheel).namelist()
    assert {"weft/py.typed", "weft/_native.pyi"} <= set(names)
    assert [name for name in names if name.endswith((".c", ".h", ".a", ".pyc"))] == []


def test_a_type_checker_sees_the_types(from_wheel, tmp_path):
    (tmp_path / "typed.py").write_text(PROGRAM + "session.run(3, {})\n")
    python = "--python-executable", from_wheel / "bin" / "python"
    found = run(
        sys.executable, "-m", "mypy", "--strict", *python, "typed.py", cwd=tmp_path, status=1
    )
    assert 'Argument 1 to "run"' in found and "Found 1 error" in found


def test_missing_packages_are_named_together(tmp_path):
    check = f"-DCMAKE_PROJECT_weft_INCLUDE={ROOT}/api/python/Prerequisites.cmake"
    words = "cmake", "-S", ROOT, "-B", tmp_path, check
    printed = run(*words, status=1, PKG_CONFIG_LIBDIR=str(tmp_path), PKG_CONFIG_PATH="")
    packages = "libprotobuf-c-dev libjansson-dev libjpeg-dev libpng-dev libzip-dev"
    assert f"apt-get install {packages}" in " ".join(printed.split())
