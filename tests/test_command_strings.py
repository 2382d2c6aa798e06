"""Strings in the command's files and displays, and across ranks and simulated GPUs."""

import numpy as np
import onnx
import pytest
from conftest import model_file, parse_model, run_model, run_reference, weft

ECHO = parse_model("g (string[N,M] x) => (string[N,M] y) { y = Identity(x) }")
WORDS = np.array([["a b", "", "Straße 1"], ["猫 🐈", 'say "\x1b"', "b\0c"]])

# Strings are made on one device, moved and compared on all, and made again from those.
PIPELINE = parse_model(
    """g (string[N] x) => (string[N,K] y, int64[N] n) {
        parts, n = StringSplit(x)
        is_dog = Equal(parts, dog)
        swapped = Where(is_dog, cat, parts)
        y = StringConcat(swapped, parts) }""",
    {"dog": np.array("dog", object), "cat": np.array("猫", object)},
    opset=20,
)
SENTENCES = np.array(["a dog", "dog dog ü", "one", "two words", "the last dog"])


def echoed(folder, *given):
    weft("run", model_file(ECHO, folder), "-i", *given, "-o", folder / "y.npy")
    return np.load(folder / "y.npy")


@pytest.mark.parametrize(
    "stored",
    [WORDS, np.asfortranarray(WORDS), WORDS.astype(">U9"), np.char.encode(WORDS, "utf-8")],
    ids=["plain", "fortran", "big-endian", "bytes"],
)
def test_arrays(tmp_path, stored):
    np.savez_compressed(tmp_path / "x.npz", x=stored)
    y = echoed(tmp_path, tmp_path / "x.npz")
    assert y.dtype.kind == "U" and y.tolist() == WORDS.tolist()


@pytest.mark.parametrize("x", [np.array([[b"\xff", b"ok"]]), np.empty((0, 2), "U1")], ids=str)
def test_what_is_not_utf8_or_is_empty(tmp_path, x):
    np.save(tmp_path / "x.npy", x)
    y = echoed(tmp_path, tmp_path / "x.npy")
    assert (y.dtype, y.shape, y.tolist()) == (x.dtype, x.shape, x.tolist())


def test_a_tensor_file(tmp_path):
    tensor = onnx.numpy_helper.from_array(WORDS.astype(object))
    onnx.save_tensor(tensor, tmp_path / "x.pb")
    assert echoed(tmp_path, f"x={tmp_path / 'x.pb'}").tolist() == WORDS.tolist()
    tensor.string_data.pop()
    onnx.save_tensor(tensor, tmp_path / "x.pb")
    done = weft("run", model_file(ECHO, tmp_path), "-i", f"x={tmp_path / 'x.pb'}", status=1)
    assert "needs 6 strings, but its data has 5" in done.stderr


def test_the_display_escapes(tmp_path):
    np.save(tmp_path / "x.npy", WORDS)
    assert weft("run", model_file(ECHO, tmp_path), "-i", tmp_path / "x.npy").stdout.split("\n") == [
        'y: string[2,3]  "a b" and 5 more',
        '  [0,:]  "a b"  ""  "Straße 1"',
        '  [1,:]  "猫 🐈"  "say \\"\\x1b\\""  "b\\x00c"',
        "",
    ]


def test_a_data_set_in_batches(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.asfortranarray(np.tile(WORDS, (3, 1))))
    other = parse_model("g (string[N,M] x) => (string[N,M] y) { y = StringConcat(x, x) }", opset=20)
    onnx.save(other, tmp_path / "other.onnx")
    data = "--data", tmp_path / "data.npz", "--batch", 4
    model = model_file(ECHO, tmp_path)
    assert "identical" in weft("compare", model, model, *data).stdout
    # One string in six is empty, and so stays as it is.
    assert "(0.8 dB)" in weft("compare", model, tmp_path / "other.onnx", *data).stdout


def check_pipeline(devices, *options, ranks=None):
    found = run_model(PIPELINE, {"x": SENTENCES}, devices, *options, ranks=ranks).outputs
    expected = run_reference(PIPELINE, {"x": SENTENCES.astype(object)})
    assert {name: array.tolist() for name, array in found.items()} == {
        name: array.tolist() for name, array in expected.items()
    }


@pytest.mark.parametrize("options", [(), ("--strategy", "pipeline")], ids=str)
def test_on_ranks(options):
    check_pipeline("cpu", *options, ranks=2)


def test_on_simulated_gpus(simulator):
    check_pipeline("cuda:0,cuda:1")
