"""The GPU check from its unpacked bundle on the simulator, and that its verdicts can fail."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import arrays
import numpy as np
import pack
import pytest
import speed
import suites
from conftest import HANG_SECONDS, ROOT, WEFT
from processes import Done, Failed, Skipped

BUILD = WEFT.parent
SIMULATE = ROOT / "tests" / "cuda_sim" / "run"
ONE_CASE = "placement", "--only", "scores on cuda:0"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    if not (BUILD / "tests" / "cuda").is_dir():
        pytest.skip("weft was built without its CUDA tests")
    if re.search(rb"__[at]san_init", WEFT.read_bytes()):
        pytest.skip("programs with sanitizers are too large for a bundle")
    folder = tmp_path_factory.mktemp("a bundle")
    archive = folder / "bundle.tar.gz"
    subprocess.run([sys.executable, pack.__file__, archive, "--build", BUILD], check=True)
    # Of the thousands of node tests, only test_abs and a few after it.
    others = "*/node/test_[!a]*", "*/node/test_a[!bc]*"
    subprocess.run(
        ["tar", "xf", archive, *(f"--exclude={o}" for o in others)], cwd=folder, check=True
    )
    archive.unlink()
    yield folder / pack.TOP
    shutil.rmtree(folder)


@pytest.fixture
def check(bundle, tmp_path):
    """Runs the check without Python's installed packages, unless told otherwise."""

    def run(*arguments, status=0, python=("-S",), **variables):
        command = SIMULATE, sys.executable, *python, bundle / "check", *map(str, arguments)
        options = {"cwd": tmp_path, "env": os.environ | variables, "timeout": HANG_SECONDS}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads((tmp_path / "gpu-report" / "report.json").read_text())

    return run


def steps(report, part):
    return report["parts"][part]["steps"]


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_a_share_passes_on_one_gpu_with_the_standard_library_alone(check, tmp_path):
    names = "test_caller*", "from test_abs", "scores on cuda:0.0,cuda:0.1", "classifier in fp16"
    report = check(*(f"--only={name}" for name in (*names, "resnet50*fp32")), CUDA_SIM_GPUS="1")
    passed = [name for name, part in report["parts"].items() if part["status"] == "passed"]
    assert passed == ["operators", "nodes", "placement", "models"]
    assert "needs numpy and onnx and torch" in report["parts"]["speed"]["reason"]
    assert steps(report, "models")["resnet50 at side 32 in fp32"]["status"] == "skipped"
    assert "NVRTC" in report["machine"]["cuda"]
    assert report["simulated"]
    assert (tmp_path / "gpu-report" / "report.txt").read_text().startswith("SIMULATED")


def test_the_bundle_needs_only_the_c_library_and_nothing_of_the_checkout(bundle):
    programs = [bundle / "build" / name for name in pack.PROGRAMS]
    programs += bundle.glob("build/tests/cuda/*")
    environment = os.environ | {"LD_LIBRARY_PATH": str(bundle / "lib")}
    listing = subprocess.check_output(["ldd", *programs], env=environment, text=True)
    found = {Path(path) for path in re.findall(r"=> (.+) \(0x", listing)}
    assert all(pack.C_LIBRARY.match(path.name) for path in found if path.parent != bundle / "lib")
    assert any(path.name.startswith("libprotobuf-c") for path in found)
    paths = re.compile(re.escape(bytes(ROOT)) + rb"/[\w/.-]+")
    named = {path for program in programs for path in paths.findall(program.read_bytes())}
    assert [path for path in named if not path.endswith((b".c", b".h"))] == []
    assert [path.name for path in bundle.rglob("*") if path.is_symlink()] == ["check"]


def test_a_bundle_that_is_too_large_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(pack, "contents", lambda build: {Path("file"): Path(__file__)})
    monkeypatch.setattr(pack, "MOST_BYTES", 100)
    monkeypatch.setattr(sys, "argv", ["pack.py", str(tmp_path / "bundle.tar.xz")])
    with pytest.raises(SystemExit, match="must stay under 100"):
        pack.main()
    assert not list(tmp_path.iterdir())


def test_a_lost_gpu_fails_the_check(check):
    report = check(*ONE_CASE, status=1, CUDA_SIM_INJECT="lost-device")
    assert report["status"] == "failed"
    assert "cuda:0" in steps(report, "placement")["scores on cuda:0"]["detail"]


def test_a_choice_of_no_step_fails_the_check(check):
    assert "no step matches" in check("placement", "--only", "nothing", status=1)["error"]


def test_pythons_nvidia_packages_are_offered_to_weft(check, tmp_path):
    (tmp_path / "site" / "nvidia").mkdir(parents=True)
    script(tmp_path / "weft", r'printf "cuda\tlooked in %s\n" "$WEFT_CUDA_PATH"')
    report = check("--build", tmp_path, status=1, PYTHONPATH=str(tmp_path / "site"))
    assert report["error"] == f"weft finds no GPU: looked in {tmp_path}/site/nvidia"


BESIDE_ANOTHER_CUDNN = """
import ctypes, pathlib, sys, loading
ctypes.CDLL(sys.argv[1])
text = ctypes.c_char_p()
loading.load_weft(pathlib.Path(sys.argv[2]), sys.argv[3] == "True").weft_devices(ctypes.byref(text))
print(text.value.decode())
"""


@pytest.mark.parametrize(("apart", "words"), [(False, "cuDNN is too old"), (True, "cuDNN 9.")])
def test_weft_takes_the_cudnn_of_the_process_unless_it_is_apart(bundle, tmp_path, apart, words):
    """An empty library stands for PyTorch's."""
    other = tmp_path / "libcudnn.so.9"
    compiler = "cc", "-shared", f"-Wl,-soname,{other.name}"
    subprocess.run([*compiler, "-o", other, "-xc", os.devnull], check=True)
    arguments = other, bundle / "build" / "api" / "libweft.so", str(apart)
    command = SIMULATE, sys.executable, "-c", BESIDE_ANOTHER_CUDNN, *arguments
    options = {"cwd": bundle / "tests" / "gpu_check", "timeout": HANG_SECONDS}
    assert words in subprocess.check_output(command, text=True, **options)


# ---- compute-sanitizer, as a mock ----

MOCK_SANITIZER = """
echo "$@" >> calls
echo "========= COMPUTE-SANITIZER"
case "$2 $*" in
*detector*) echo "========= Error: Device not supported. Please refer to the manual"; exit 99 ;;
memcheck*) echo "========= ERROR SUMMARY: 0 errors" ;;
racecheck*) echo "========= Warning: Race reported between Write access at reduce+0x80"
    echo "========= RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)" ;;
synccheck*) echo "========= ERROR SUMMARY: 0 errors"; exit 3 ;;
initcheck*) echo "========= Error: Target application terminated before first API call" ;;
esac"""


def test_the_sanitizers_summaries_are_read(check, bundle, tmp_path):
    mock = script(tmp_path / "mock", MOCK_SANITIZER)
    report = check("sanitizer", "--quick", "--sanitizer", mock, status=1)
    expected = {
        "memcheck of test_own_reductions": ("passed", "0 errors"),
        "racecheck of test_own_reductions": ("failed", "the first: Warning: Race reported"),
        "synccheck of test_own_reductions": ("failed", "exit status 3"),
        "initcheck of test_own_reductions": ("failed", "no summary"),
        "memcheck of detector": ("skipped", "Device not supported"),
    }
    assert steps(report, "sanitizer").keys() == expected.keys()
    for name, step in steps(report, "sanitizer").items():
        assert step["status"] == expected[name][0]
        assert expected[name][1] in step["detail"]
    call = f"--tool racecheck --error-exitcode 99 {bundle}/build/tests/cuda/test_own_reductions"
    assert call in (tmp_path / "calls").read_text().splitlines()


def test_without_a_sanitizer_that_part_is_skipped(check):
    part = check("sanitizer")["parts"]["sanitizer"]
    assert part["status"] == "skipped"
    assert "compute-sanitizer" in part["reason"]


# ---- Hangs ----


def test_a_step_that_hangs_is_ended(check, tmp_path):
    mock = script(tmp_path / "mock", "exec sleep 1000")
    limits = "--time-limit", 1, "--jobs", 1
    report = check("sanitizer", "--quick", "--sanitizer", mock, *limits, status=1)
    first, *_, last = steps(report, "sanitizer").values()
    assert first["detail"].startswith("timed out")
    assert last["status"] == "not run"


def test_a_check_that_is_cut_off_leaves_a_report_and_no_process(bundle, tmp_path):
    mock = script(tmp_path / "mock", "echo $$ > new; mv new pid; exec sleep 1000")
    arguments = "sanitizer", "--sanitizer", mock, "--jobs", "1", "--report", "."
    command = SIMULATE, sys.executable, "-S", bundle / "check", *arguments
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while process.poll() is None and not (tmp_path / "pid").exists():
            time.sleep(0.05)
        meanwhile = json.loads((tmp_path / "report.json").read_text())
        process.terminate()
    assert process.returncode == 1
    assert meanwhile["status"] == "unfinished"
    assert [step["status"] for step in steps(meanwhile, "sanitizer").values()][:2] == [
        "running",
        "not run",
    ]
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()


# ---- Verdicts ----


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        ({"y": np.float32([3, 4.001]), "n": np.int64([10**6])}, "relative error is 0.0002"),
        ({"y": np.float32([3, math.nan]), "n": np.int64([10**6])}, "relative error is inf"),
        ({"y": np.float32([3, 4]), "n": np.int64([10**6 + 1])}, "integers differ"),
        ({"y": np.float32([[3, 4]]), "n": np.int64([10**6])}, r"found <f4 \(1, 2\)"),
        ({"y": np.float32([3, 4])}, "expected the outputs"),
    ],
)
def test_wrong_outputs_are_noticed(tmp_path, found, reason):
    np.savez(tmp_path / "found.npz", **found)
    expected = {"y": arrays.Array("<f4", (2,), (3, 4)), "n": arrays.Array("<i8", (1,), (10**6,))}
    assert arrays.compare(expected, expected, 1e-4) == 0
    with pytest.raises(Failed, match=reason):
        arrays.compare(arrays.load(tmp_path / "found.npz"), expected, 1e-4)


def test_a_program_that_fails_or_skips_everything_has_not_passed():
    with pytest.raises(Failed, match="test_b"):
        suites.judge_cmocka(Done(1, "[  PASSED  ] 1 test(s).\n[  FAILED  ] test_b\n", "status 1"))
    with pytest.raises(Skipped, match="this needs two GPUs"):
        suites.judge_cmocka(Done(0, "this needs two GPUs\n[  PASSED  ] 0 test(s).\n", "status 0"))


def test_ratios_are_taken_round_by_round():
    rounds = {"weft": [1, 2, 4], "compiled": [1.1, 2.6, 4], "eager": [3, 6, 12]}
    assert speed.in_words(speed.summarize(rounds)) == (
        "ratio 1.10 (1.00 to 1.30) to compiled, goal of 1.2 MISSED; 3.00 to eager; "
        "weft 2.000 ms, compiled 2.600 ms, eager 6.000 ms"
    )
    assert speed.summarize(rounds | {"weft": [0.9, 2, 4]})["meets_goal"]


def test_every_part_runs_at_its_quick_size_and_no_time_is_reported(check, tmp_path):
    if "WEFT_SWEEP" not in os.environ:
        pytest.skip("it takes minutes, and WEFT_SWEEP is not set")
    pytest.importorskip("torch")
    report = check("--quick", python=())
    assert [name for name, part in report["parts"].items() if part["status"] != "passed"] == [
        "sanitizer"
    ]
    assert steps(report, "speed")["resnet50 at batch 1"]["figures"].keys() == {"relative_errors"}
    assert " ms" not in (tmp_path / "gpu-report" / "report.txt").read_text()
