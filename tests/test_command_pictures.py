"""The command turns pictures into tensors as Pillow and NumPy do."""

import io
import struct
import zlib

import ml_dtypes
import numpy as np
import pytest
from conftest import model_file, weft
from echo import echo, echo_model
from PIL import Image, ImageOps

ORIENTATION_TAG = 0x0112
OPEN_NHWC = ("n", "h", "w", 3)


def noise(width=13, height=9, channels=3, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)
    return Image.fromarray(pixels[..., 0] if channels == 1 else pixels)


def encode(picture, kind="PNG", **options):
    stream = io.BytesIO()
    picture.save(stream, kind, **options)
    return stream.getvalue()


def decode(contents, mode="RGB"):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(contents))).convert(mode))


def resized(picture, size):
    """Pillow's bilinear filter on floats, which leaves out its rounding to whole levels."""
    bands = [band.convert("F").resize(size, Image.Resampling.BILINEAR) for band in picture.split()]
    return np.stack(bands, axis=-1)


def tensor_of(folder, contents, *options, dtype="u1", shape=OPEN_NHWC):
    """The file's name says nothing about its format."""
    (folder / "picture").write_bytes(contents)
    return echo(folder, echo_model({"x": (dtype, shape)}), "-i", "picture", *options)["x"]


def refusal(folder, *arguments, shape=OPEN_NHWC, status=1):
    model = model_file(echo_model({"x": ("f4", shape)}), folder)
    return weft("run", model, *arguments, status=status, cwd=folder).stderr


def raw_png(width, height, depth, colour_type, interlace, scanlines):
    """For the kinds of PNG that Pillow reads but does not write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlace)
    contents = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(scanlines), b"IEND"):
        contents += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return contents


def interlaced_png(picture):
    pixels, scanlines = np.asarray(picture), b""
    adam7 = (0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)
    for x, y, x_step, y_step in (*adam7, (0, 1, 1, 2)):
        scanlines += b"".join(b"\0" + row.tobytes() for row in pixels[y::y_step, x::x_step])
    return raw_png(*picture.size, 8, 2, 1, scanlines)


PNGS = {
    "rgb": encode(noise()),
    "rgba": encode(noise(channels=4)),
    "grey": encode(noise(channels=1)),
    "grey and alpha": encode(noise(channels=2)),
    "one bit": encode(noise().convert("1")),
    "palette": encode(noise().quantize(200)),
    "small transparent palette": encode(noise().quantize(4), transparency=1),
    "interlaced": interlaced_png(noise()),
}
JPEGS = {
    "baseline": encode(noise(37, 21), "JPEG"),
    "progressive": encode(noise(37, 21), "JPEG", progressive=True),
    "full chroma": encode(noise(37, 21), "JPEG", subsampling=0),
    "grey": encode(noise(37, 21, 1), "JPEG"),
    "cmyk": encode(Image.merge("CMYK", noise(37, 21, 4).split()), "JPEG"),
}


@pytest.mark.parametrize("kind", PNGS)
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_png(tmp_path, kind, mode):
    found = tensor_of(tmp_path, PNGS[kind], shape=("n", "h", "w", len(mode)))
    np.testing.assert_array_equal(found, decode(PNGS[kind], mode)[None])


@pytest.mark.parametrize("kind", JPEGS)
def test_jpeg(tmp_path, kind):
    # The JPEG standard lets decoders differ by one level.
    expected = decode(JPEGS[kind]).astype(int)[None]
    np.testing.assert_allclose(tensor_of(tmp_path, JPEGS[kind]), expected, rtol=0, atol=1)


def test_sixteen_bits_keep_their_precision(tmp_path):
    samples = np.random.default_rng(0).integers(0, 65536, (4, 5, 3)).astype(">u2")
    contents = raw_png(5, 4, 16, 2, 0, b"".join(b"\0" + row.tobytes() for row in samples))
    np.testing.assert_allclose(tensor_of(tmp_path, contents, dtype="f4")[0], samples / 65535, 1e-6)
    whole = tensor_of(tmp_path, contents, "--scale", 257, dtype="u2")
    np.testing.assert_array_equal(whole[0], samples)


def test_sixteen_bits_of_grey(tmp_path):
    samples = np.random.default_rng(0).integers(0, 65536, (4, 5), np.uint16)
    found = tensor_of(tmp_path, encode(Image.fromarray(samples)), dtype="f4", shape=(1, 1, 4, 5))
    np.testing.assert_allclose(found[0, 0], samples / 65535, 1e-6)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("kind", "byte_order"), [("JPEG", ">"), ("PNG", "<")])
def test_exif_orientation(tmp_path, kind, byte_order, orientation):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[0x010F], exif[ORIENTATION_TAG] = "a camera's maker", orientation
    contents = encode(noise(), kind, exif=exif.tobytes())
    expected = decode(contents).astype(int)[None]
    np.testing.assert_allclose(tensor_of(tmp_path, contents), expected, rtol=0, atol=1)


@pytest.mark.parametrize(
    "tiff", [b"MM", b"MM\0*\xff\xff\xff\xff", b"MM\0*\0\0\0\x08\xff\xff\1\x12"]
)
def test_damaged_exif_is_ignored(tmp_path, tiff):
    plain = tensor_of(tmp_path, encode(noise(), "JPEG"))
    found = tensor_of(tmp_path, encode(noise(), "JPEG", exif=b"Exif\0\0" + tiff))
    np.testing.assert_array_equal(found, plain)


@pytest.mark.parametrize("size", [(16, 16), (7, 50), (150, 101), (1, 1), (61, 5)])
def test_resizing_matches_pillow(tmp_path, size):
    picture = noise(61, 47)
    options = "--size", f"{size[0]}x{size[1]}", "--scale", 1
    found = tensor_of(tmp_path, encode(picture), *options, dtype="f4")
    np.testing.assert_allclose(found[0], resized(picture, size), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("size", "inner", "corner"), [((64, 38), (32, 19), (0, 6)), ((5, 16), (10, 32), (11, 0))]
)
def test_letterbox(tmp_path, size, inner, corner):
    picture = noise(*size)
    expected = np.full((32, 32, 3), 114.0)
    (left, top), (width, height) = corner, inner
    expected[top : top + height, left : left + width] = resized(picture, inner)
    found = tensor_of(tmp_path, encode(picture), "--letterbox", "--size", 32, dtype="f4")
    np.testing.assert_allclose(found[0], expected / 255, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "arrange"),
    [
        (("n", 3, "h", "w"), lambda rgb: rgb.transpose(2, 0, 1)[None]),
        (("n", "c", "h", "w"), lambda rgb: rgb.transpose(2, 0, 1)[None]),
        (None, lambda rgb: rgb.transpose(2, 0, 1)[None]),
        ((1, 9, 13, 3), lambda rgb: rgb[None]),
        ((3, "h", "w"), lambda rgb: rgb.transpose(2, 0, 1)),
        (("h", "w", 3), lambda rgb: rgb),
    ],
)
def test_layout_comes_from_the_model(tmp_path, shape, arrange):
    found = tensor_of(tmp_path, encode(noise()), shape=shape)
    np.testing.assert_array_equal(found, arrange(np.asarray(noise())), strict=True)


@pytest.mark.parametrize("shape", [(1, 1, 9, 13), (1, 9, 13, 1), ("n", 9, 13)])
def test_one_channel_is_luma(tmp_path, shape):
    found = tensor_of(tmp_path, encode(noise()), "--scale=1", dtype="f4", shape=shape)
    assert found.ndim == len(shape)
    np.testing.assert_allclose(found.squeeze(), np.asarray(noise().convert("F")), 1e-5)


@pytest.mark.parametrize(("shape", "size"), [((1, 6, 8, 3), (8, 6)), ((1, 18, "w", 3), (26, 18))])
def test_size_comes_from_the_model(tmp_path, shape, size):
    found = tensor_of(tmp_path, encode(noise()), dtype="f4", shape=shape)
    np.testing.assert_allclose(found[0], resized(noise(), size) / 255, rtol=0, atol=1e-5)


def test_normalization_follows_the_models_channel_order(tmp_path):
    options = "--bgr", "--scale", "1/128", "--mean", "-0.5,0.25,1", "--std=2,4,0.5"
    found = tensor_of(tmp_path, encode(noise()), *options, dtype="f4")
    expected = (np.asarray(noise())[..., ::-1] / 128 - [-0.5, 0.25, 1]) / [2, 4, 0.5]
    np.testing.assert_array_equal(found[0], expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("scale", [1 / 255, 1e-7, 8.25, 600])
def test_floats_round_to_the_nearest(tmp_path, dtype, scale):
    options = "--scale", repr(scale), "--mean", repr(100 * scale)
    found = tensor_of(tmp_path, encode(noise(40, 40)), *options, dtype=dtype)
    with np.errstate(over="ignore"):
        expected = (np.asarray(noise(40, 40), np.float64) * scale - 100 * scale).astype(dtype)
    np.testing.assert_array_equal(found[0], expected.astype(np.float64))


def test_integers_saturate(tmp_path):
    found = tensor_of(tmp_path, encode(noise()), "--scale", 2, "--mean", 255, dtype="i1")
    np.testing.assert_array_equal(found[0], np.clip(np.asarray(noise(), int) * 2 - 255, -128, 127))


def test_files_and_folders_form_a_batch(tmp_path):
    (tmp_path / "album" / "nested").mkdir(parents=True)
    names = "z.png", "album/a.png", "album/b", "album/c.PNG"
    for seed, name in reversed(list(enumerate(names))):
        (tmp_path / name).write_bytes(encode(noise(seed=seed)))
    (tmp_path / "album" / "labels.txt").write_text("not a picture")
    (tmp_path / "album" / ".hidden.png").write_text("not a picture")
    found = echo(tmp_path, echo_model({"x": ("u1", OPEN_NHWC)}), "-i", "x=z.png", "-i", "album")
    np.testing.assert_array_equal(found["x"], np.stack([noise(seed=seed) for seed in range(4)]))


def test_a_folder_as_people_keep_it(tmp_path):
    album = tmp_path / "Mes photos d'été"
    album.mkdir()
    pictures = {"Café 1.JPG": JPEGS["progressive"], "DSC 2.JPEG": JPEGS["cmyk"]}
    clutter = {"._Café 1.JPG": b"\0\5\x16\7", "Thumbs.db": b"\xd0\xcf", "notes.txt": b""}
    for name, contents in (pictures | clutter).items():
        (album / name).write_bytes(contents)
    (album / "moved").symlink_to("nowhere")
    found = echo(tmp_path, echo_model({"x": ("u1", OPEN_NHWC)}), "-i", f"x={album}/")["x"]
    expected = np.stack([decode(contents) for contents in pictures.values()]).astype(int)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1)


@pytest.mark.parametrize("kind", ["WebP", "GIF", "TIFF", "BMP"])
@pytest.mark.parametrize("given", ["album", "album/saved.jpg"])
def test_another_format_is_named(tmp_path, kind, given):
    (tmp_path / "album").mkdir()
    (tmp_path / "album/saved.jpg").write_bytes(encode(noise(), kind))
    message = refusal(tmp_path, "-i", given)
    assert f"saved.jpg: expected a picture as PNG or JPEG; found {kind}" in message


def test_a_folder_hides_no_fault(tmp_path):
    (tmp_path / "album").mkdir()
    assert "album: the folder holds no PNG or JPEG" in refusal(tmp_path, "-i", "album")
    (tmp_path / "album" / "a.png").write_bytes(encode(noise()))
    (tmp_path / "album" / "b.gif").write_bytes(encode(noise(), "GIF"))
    assert "took 1 of 2 files" in refusal(tmp_path, "-i", "album", status=0)
    (tmp_path / "album" / "c.jpg").write_bytes(b"")
    assert "album/c.jpg: not a PNG or JPEG" in refusal(tmp_path, "-i", "album")


def test_pictures_that_do_not_fit(tmp_path):
    noise(13, 9).save(tmp_path / "a.png")
    noise(8, 8).save(tmp_path / "b.png")
    both = "-i", "a.png", "-i", "b.png"
    assert "a.png gives 13x9 but b.png gives 8x8" in refusal(tmp_path, *both)
    assert "no batch axis" in refusal(tmp_path, *both, shape=(3, 8, 8))
    assert "x: float32[n,784]" in refusal(tmp_path, "-i", "a.png", shape=("n", 784))
    assert "the model takes x: float32[n,h,w,3]" in refusal(tmp_path, "-i", "y=a.png")
    assert "2 numbers" in refusal(tmp_path, "-i", "a.png", "--mean", "1,2", status=2)


def test_picture_options_need_a_picture(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 2, 2, 3), np.float32))
    assert "--mean is for pictures" in refusal(tmp_path, "-i", "x.npy", "--mean", 1, status=2)


BAD_PICTURES = {
    "short png": PNGS["rgb"][:200],
    "changed png": PNGS["rgb"][:100] + bytes(8) + PNGS["rgb"][108:],
    "huge png": raw_png(100000, 100000, 8, 2, 0, b""),
    "short jpeg": JPEGS["baseline"][:-100],
    "short progressive jpeg": JPEGS["progressive"][:-100],
    "jpeg signature": JPEGS["baseline"][:3],
}


@pytest.mark.parametrize("case", BAD_PICTURES)
def test_bad_picture(tmp_path, case):
    (tmp_path / "bad").write_bytes(BAD_PICTURES[case])
    message = refusal(tmp_path, "-i", "bad")
    assert message.startswith("weft: bad: ")
    assert message.count("\n") == 1


def test_endless_scans(tmp_path):
    contents = JPEGS["progressive"]
    first = contents.index(b"\xff\xda")
    scan = contents[first : contents.index(b"\xff\xc4", first)]
    (tmp_path / "bad").write_bytes(contents[:first] + scan * 600 + contents[first:])
    assert "more than 500 scans" in refusal(tmp_path, "-i", "bad")
