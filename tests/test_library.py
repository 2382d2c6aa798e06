"""The built libraries, as a program outside the project meets them."""

import re
import subprocess

import numpy as np
import pytest
from conftest import ROOT, WEFT, run_reference

BUILD = WEFT.parent
DETECTOR = ROOT / "examples" / "detector" / "detector.onnx"


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize(("library", "table"), [("libweft.a", "-g"), ("libweft.so", "-D")])
def test_exactly_the_header_is_exported(library, table):
    listing = output_of("nm", table, "--defined-only", BUILD / "api" / library)
    exported = set(re.findall(r"^[0-9a-f]+ [A-Z] (\w+)$", listing, re.MULTILINE))
    header = (ROOT / "api" / "weft.h").read_text()
    assert exported == set(re.findall(r"^WEFT_API [^(;]*?(weft_\w+)\(", header, re.MULTILINE))


def test_the_example_prints_what_onnx_runtime_finds():
    images = np.zeros((2, 3, 128, 128), np.float32)
    images[0, :, 20:50, 20:50] = images[1, :, 20:50, 70:100] = 0.8
    expected = run_reference(DETECTOR, {"images": images})["detections"][:, [0, 5, 1, 2, 3, 4]]
    lines = output_of(BUILD / "examples" / "detect", DETECTOR).splitlines()
    found = [[int(number) for number in re.findall(r"-?\d+", line)] for line in lines]
    assert len(expected) >= 2
    np.testing.assert_allclose(found, expected, atol=0.501)
