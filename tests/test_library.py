"""The built libraries, as a program outside the project meets them."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from conftest import ROOT, WEFT, mpirun, run_reference

BUILD = WEFT.parent
IS_SANITIZED = re.search(rb"__[at]san_init", WEFT.read_bytes())
HEADER = ROOT / "api" / "weft.h"
DETECTOR = ROOT / "examples" / "detector" / "detector.onnx"


def output_of(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def declared_in(header):
    return set(re.findall(r"^WEFT_API [^(;]*?(weft_\w+)\(", header.read_text(), re.MULTILINE))


def exported_by(library):
    listing = output_of("nm", "-g" if library.suffix == ".a" else "-D", "--defined-only", library)
    return set(re.findall(r"^[0-9a-f]+ [A-Z] (\w+)$", listing, re.MULTILINE))


@pytest.mark.parametrize("library", ["libweft.a", "libweft.so"])
def test_exactly_the_header_is_exported(library):
    assert exported_by(BUILD / "api" / library) == declared_in(HEADER)


def test_the_exported_symbols_are_those_on_record():
    """A released function lasts for ever, so adding or dropping one takes a line in the record."""
    record = set((ROOT / "tests" / "exported_symbols.txt").read_text().split())
    exported = exported_by(BUILD / "api" / "libweft.so")
    assert not record - exported, "programs that were linked with these would no longer start"
    assert not exported - record, "add a line for each of these to tests/exported_symbols.txt"


def test_libweft_mpi_exports_exactly_its_header():
    mpirun(1)
    assert exported_by(BUILD / "api/mpi/libweft_mpi.so") == declared_in(ROOT / "api/mpi/weft_mpi.h")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("standard", ["c99", "c11", "c2x", "c++11", "c++20"])
def test_the_header_compiles_alone_with_c_linkage(compiler, standard, tmp_path):
    is_c = "+" not in standard
    compiler = compiler if is_c else {"gcc": "g++", "clang": "clang++"}[compiler]
    if not shutil.which(compiler):
        pytest.skip(f"this needs {compiler}")
    warnings = "-Wall -Wextra -Wconversion -Wshadow -Wundef -Wredundant-decls -pedantic-errors"
    warnings += " -Wstrict-prototypes" if is_c else " -Wold-style-cast"
    source = tmp_path / ("user.c" if is_c else "user.cpp")
    source.write_text("#include <weft.h>\n" * 2 + "int main(void) { return !weft_version(); }\n")
    flags = f"-std={standard}", *warnings.split(), "-Werror", "-I", BUILD / "include"
    output_of(compiler, *flags, "-c", source, "-o", tmp_path / "user.o")
    assert output_of("nm", "--undefined-only", tmp_path / "user.o").split()[-1] == "weft_version"


def test_the_stripped_library_is_under_3_mb(tmp_path):
    if IS_SANITIZED:
        pytest.skip("a sanitized library is larger")
    output_of("strip", BUILD / "api" / "libweft.so", "-o", tmp_path / "stripped.so")
    assert (tmp_path / "stripped.so").stat().st_size < 3_000_000


def detections_of(*corners):
    """By ONNX Runtime: rows of picture, class and box, for one bright square in each picture."""
    images = np.zeros((len(corners), 3, 128, 128), np.float32)
    for image, (x, y) in zip(images, corners, strict=True):
        image[:, y : y + 30, x : x + 30] = 0.8
    return run_reference(DETECTOR, {"images": images})["detections"][:, [0, 5, 1, 2, 3, 4]]


def numbers_in(lines):
    return [[int(number) for number in re.findall(r"-?\d+", line)] for line in lines]


def test_the_example_prints_what_onnx_runtime_finds():
    expected = detections_of((20, 20), (70, 20))
    lines = output_of(BUILD / "examples" / "detect", DETECTOR).splitlines()
    assert len(expected) >= 2
    np.testing.assert_allclose(numbers_in(lines), expected, atol=0.501)


def test_the_server_answers_each_request_as_onnx_runtime_does():
    corners = [(x, y) for x in (5, 30, 90) for y in (10, 40, 70, 95)]
    requests = "no numbers\n" + "".join(f"{x} {y}\n" for x, y in corners)
    lines = output_of(BUILD / "examples" / "serve", DETECTOR, input=requests).splitlines()
    assert "no numbers: error: expected two numbers from 0 to 98" in lines
    for x, y in corners:
        found = np.array(numbers_in(line for line in lines if line.startswith(f"{x} {y}:")))
        np.testing.assert_allclose(found[:, 2:], detections_of((x, y))[:, 1:], atol=0.501)


def test_the_benchmark_of_a_run_s_cost_works():
    if IS_SANITIZED:
        pytest.skip("its 400,000 runs are slow under a sanitizer, and test_shared_session has them")
    assert len(re.findall(r"weft \d+\.\d+ us", output_of(BUILD / "tools" / "overhead"))) == 2
