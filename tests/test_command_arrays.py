"""The command reads and writes NumPy's and ONNX's tensor files as NumPy and ONNX do."""

import io
import struct
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from conftest import assert_same_bits, load_arrays, model_file, weft
from echo import echo, echo_model, model_for

TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool"]
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def sample(dtype, shape=(2, 3, 4)):
    generator = np.random.default_rng(0)
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values = np.asarray(generator.standard_normal(shape))
    return np.asarray(values > 0 if dtype == "bool" else values.astype(dtype))


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def npy_with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode() + data


def echo_file(folder, contents, like):
    """The file's name says nothing about its format."""
    (folder / "input").write_bytes(contents)
    return echo(folder, model_for({"x": like}), "-i", folder / "input")


def refusal(folder, contents):
    (folder / "input").write_bytes(contents)
    model = model_file(model_for({"x": MATRIX}), folder)
    done = weft("run", model, "-i", folder / "input", status=1)
    assert done.stdout == ""
    assert str(folder / "input") in done.stderr
    return done.stderr


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("axis_order", "CF")
def test_every_type_in_every_order(tmp_path, save, byte_order, axis_order):
    arrays = {dtype: sample(dtype) for dtype in TYPES}
    stored = {
        name: array.astype(array.dtype.newbyteorder(byte_order), order=axis_order)
        for name, array in arrays.items()
    }
    save(tmp_path / "in.npz", **stored)
    assert_same_bits(echo(tmp_path, model_for(arrays), "-i", tmp_path / "in.npz"), arrays)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0, 2), (70001,)])
def test_scalar_empty_and_long_arrays(tmp_path, shape):
    array = sample("f4", shape)
    assert_same_bits(echo_file(tmp_path, npy_bytes(array), array), {"x": array})


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(tmp_path, version):
    assert_same_bits(echo_file(tmp_path, npy_bytes(MATRIX, version), MATRIX), {"x": MATRIX})


def test_header_of_another_writer(tmp_path):
    header = '{"shape":(2L,3L),"fortran_order":False,"descr":"<f4"}\n'
    contents = npy_with_header(header, MATRIX.tobytes())
    assert_same_bits(echo_file(tmp_path, contents, MATRIX), {"x": MATRIX})


def test_any_byte_but_zero_is_true(tmp_path):
    flags = np.array([0, 1, 2, 255], np.uint8).view(bool)
    assert echo_file(tmp_path, npy_bytes(flags), flags)["x"].tobytes() == b"\0\1\1\1"


def test_bfloat16_is_read_and_written_as_float32(tmp_path):
    array = np.array([0, -1.5, 3e38, 1e-40, np.inf], ml_dtypes.bfloat16)
    assert_same_bits(echo_file(tmp_path, npy_bytes(array), array), {"x": array.astype(np.float32)})


def test_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 8)
    np.savez(tmp_path / "in.npz", x=MATRIX)
    monkeypatch.undo()
    contents = (tmp_path / "in.npz").read_bytes()
    assert b"PK\6\6" in contents
    assert_same_bits(echo_file(tmp_path, contents, MATRIX), {"x": MATRIX})


def test_tensor_proto(tmp_path):
    contents = onnx.numpy_helper.from_array(MATRIX).SerializeToString()
    assert_same_bits(echo_file(tmp_path, contents, MATRIX), {"x": MATRIX})


def test_unusual_names(tmp_path):
    names = ["/model/Conv_output_0", "input.1", "x.npy.1", "../up", "a=b", "größe", "a b:0"]
    arrays = {name: MATRIX + index for index, name in enumerate(names)}
    np.savez(tmp_path / "in.npz", **arrays)
    assert_same_bits(echo(tmp_path, model_for(arrays), "-i", tmp_path / "in.npz"), arrays)


def test_names_and_paths_with_equals_signs(tmp_path):
    arrays = {"a": MATRIX, "a=b": MATRIX + 1, "c": MATRIX + 2, "d": MATRIX + 3}
    np.save(tmp_path / "lr=1.npy", arrays["a"])
    np.savez(tmp_path / "unnamed.npz", arrays["a=b"])
    np.savez(tmp_path / "several.npz", c=arrays["c"], unused=MATRIX)
    np.savez(tmp_path / "lr=2.npz", d=arrays["d"])
    given = "-ia=lr=1.npy", "-ia=b=unnamed.npz", "--input=c=several.npz", "-ilr=2.npz"
    assert_same_bits(echo(tmp_path, model_for(arrays), *given), arrays)


def test_input_from_a_pipe_and_output_to_one(tmp_path):
    model = model_file(model_for({"x": MATRIX}), tmp_path)
    pipes = "-i", "/dev/stdin", "-o", "/dev/stdout"
    done = weft("run", model, *pipes, input=npy_bytes(MATRIX), text=False)
    assert_same_bits(load_arrays(io.BytesIO(done.stdout)), {"x_out": MATRIX})
    assert done.stderr.startswith(b"x_out: float32[2,3]")


def test_npz_is_stored_and_reproducible(tmp_path):
    echo_file(tmp_path, npy_bytes(np.zeros(1000, np.float32)), np.zeros(1000, np.float32))
    with zipfile.ZipFile(tmp_path / "out.npz") as archive:
        (entry,) = archive.infolist()
        assert archive.testzip() is None
    assert entry.compress_type == zipfile.ZIP_STORED
    assert entry.date_time == (1980, 1, 1, 0, 0, 0)


def test_npy_output(tmp_path):
    np.save(tmp_path / "x.npy", MATRIX)
    files = "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy"
    weft("run", model_file(model_for({"x": MATRIX}), tmp_path), *files)
    assert_same_bits({"y": np.load(tmp_path / "y.npy")}, {"y": MATRIX})
    two = model_file(echo_model({"a": ("f4", [1]), "b": ("f4", [1])}), tmp_path)
    assert "2 outputs" in weft("run", two, *files, status=2).stderr


def header_with(shape):
    return npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


BAD_FILES = {
    "short data": (npy_bytes(MATRIX)[:-1], "needs 24 bytes; found 23"),
    "long data": (npy_bytes(MATRIX) + b"\0", "needs 24 bytes; found 25"),
    "short header": (npy_bytes(MATRIX)[:40], "ends within"),
    "short length": (npy_bytes(MATRIX)[:9], "ends within"),
    "version": (b"\x93NUMPY\4\0" + npy_bytes(MATRIX)[8:], "version 1, 2 or 3; found 4"),
    "huge": (header_with((2**20, 2**20)), "needs 4398046511104 bytes; found 0"),
    "overflowing": (header_with((2**32, 2**32)), "too large"),
    "negative": (header_with((-1, 3)), "header"),
    "many axes": (header_with((1,) * 65), "header"),
    "no shape": (npy_with_header("{'descr': '<f4', 'fortran_order': False}"), "header"),
    "complex": (npy_bytes(MATRIX.astype(np.complex64)), "'<c8'"),
    "no character": (npy_bytes(np.uint32([0xD800]).view("U1")), "found U+D800"),
    "objects": (npy_bytes(np.array([{}])), "'|O'"),
    "records": (npy_bytes(np.zeros(2, [("a", "f4")])), "plain array"),
    "empty": (b"", "empty"),
    "text": (b"1, 2, 3\n4, 5, 6\n", "expected an .npz, an .npy"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_bad_file(tmp_path, case):
    contents, message = BAD_FILES[case]
    assert message in refusal(tmp_path, contents)


def test_damaged_archive(tmp_path):
    np.savez(tmp_path / "in.npz", x=MATRIX)
    contents = (tmp_path / "in.npz").read_bytes()
    assert "cut short" in refusal(tmp_path, contents[:-30])
    changed = contents.replace(MATRIX.tobytes(), (MATRIX + 1).tobytes())
    assert "array 'x': the data is damaged" in refusal(tmp_path, changed)
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("notes.txt", "no array at all")
    assert "'notes.txt': not an .npy" in refusal(tmp_path, (tmp_path / "other.zip").read_bytes())


def test_an_archive_that_holds_more_than_its_header_says(tmp_path):
    with zipfile.ZipFile(tmp_path / "in.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy_bytes(MATRIX) + bytes(1000))
    assert "needs 24 bytes; found 1024" in refusal(tmp_path, (tmp_path / "in.npz").read_bytes())


def test_a_tensor_saved_by_pytorch(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.pt", "w") as archive:
        archive.writestr("x/data.pkl", b"\x80\2")
        archive.writestr("x/data/0", MATRIX.tobytes())
    assert "a file of torch.save" in refusal(tmp_path, (tmp_path / "x.pt").read_bytes())


def test_an_array_saved_without_a_name(tmp_path):
    np.savez(tmp_path / "in.npz", MATRIX)
    assert_same_bits(echo(tmp_path, model_for({"x": MATRIX}), "-i", "in.npz"), {"x": MATRIX})
    two = model_file(model_for({"a": MATRIX, "b": MATRIX}), tmp_path)
    assert "say which input" in weft("run", two, "-i", tmp_path / "in.npz", status=1).stderr


def test_a_named_array_beside_ones_that_weft_cannot_read(tmp_path):
    np.savez(tmp_path / "in.npz", classes=np.array(["cat", "dog"]), x=MATRIX, settings={"a": 1})
    assert_same_bits(echo(tmp_path, model_for({"x": MATRIX}), "-i", "x=in.npz"), {"x": MATRIX})


# ---- Arrays that do not quite fit ----


def run_with(folder, array, dtype, shape, save=np.save, status=0):
    with open(folder / "given", "wb") as stream:
        save(stream, array)
    model = model_file(echo_model({"x": (dtype, shape)}), folder)
    return weft("run", model, "-i", "given", "-o", "out.npz", cwd=folder, status=status).stderr


@pytest.mark.parametrize("save", [np.save, np.savez])
@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.array([0.1, -1e38, 1e-42, 1e-300, np.inf, np.nan]), "float32"),
        (np.array([0.1, 65504, 1e-7], np.float32), "float16"),
        (np.array([-(2**31), 0, 2**31 - 1], np.int64), "int32"),
        (np.array([-(2**31), 7], np.int32), "int64"),
        (np.array(0.1), "float32"),
        (np.zeros((0, 2)), "float32"),
    ],
)
def test_kindred_types_are_converted_with_a_note(tmp_path, save, array, dtype):
    notes = run_with(tmp_path, array, dtype, array.shape, save)
    assert f"the {array.dtype} for input 'x' is converted to {dtype}" in notes
    assert_same_bits(load_arrays(tmp_path / "out.npz"), {"x_out": array.astype(dtype)})


@pytest.mark.parametrize(
    ("array", "dtype", "words"),
    [
        (np.array([1, 2**31]), "int32", "given: expected numbers that fit the input's int32"),
        (np.array([1, -(2**63)]), "int32", "found -9223372036854775808"),
        (np.array([1, 1e39]), "float32", "fit the input's float32; found 1e+39"),
        (np.array([1, 2], np.uint8), "float32", "is uint8 [2], but the model expects float32"),
        (np.array([1.0, 2.0]), "int64", "is float64 [2], but the model expects int64"),
    ],
)
def test_no_conversion_changes_the_meaning(tmp_path, array, dtype, words):
    assert words in run_with(tmp_path, array, dtype, [2], status=1)


MISSING, FIRST = "; the batch axis is missing", "; the model wants the channels first"


@pytest.mark.parametrize(
    ("given", "declared", "hint"),
    [
        ((3, 4, 5), (1, 3, 4, 5), MISSING),
        ((7,), ("n", 7), MISSING),
        ((2, 4, 5, 3), ("n", 3, "h", "w"), FIRST + " (NCHW)"),
        ((4, 5, 3), ("n", 3, 4, 5), MISSING + FIRST + " (NCHW)"),
        ((4, 5, 3), (3, 4, 5), FIRST + " (CHW)"),
        ((1, 3, 4, 5), (1, 4, 5, 3), "; the model wants the channels last (NHWC)"),
        ((1, 3, 4, 6), (1, 3, 4, 5), ""),
    ],
)
def test_a_wrong_shape_gets_a_hint(tmp_path, given, declared, hint):
    message = run_with(tmp_path, np.zeros(given, np.float32), "f4", declared, status=1)
    assert message.endswith(f"expects float32 [{','.join(map(str, declared))}]{hint}\n")
