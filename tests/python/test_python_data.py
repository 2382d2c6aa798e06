"""Quantizing and comparing take any iterable, and agree with the command on the same samples."""

import collections
import itertools
import json
import os
import tempfile
import tracemalloc

import numpy as np
import onnx
import pytest
from built import classifier, random, script, weft
from conftest import model_file, parse_model, run_reference
from conftest import weft as command

BATCHES = [random(rows, 6, seed=rows) * rows for rows in (4, 7, 5, 1)]
LABELS = np.arange(3)
Sample = collections.namedtuple("Sample", "picture label")


def saved(model, folder):
    model.save(folder / "saved.onnx")
    return (folder / "saved.onnx").read_bytes()


def by_command(folder, batches, *options):
    np.savez(folder / "data.npz", x=np.concatenate(batches))
    files = "--data", folder / "data.npz", "-o", folder / "q.onnx"
    command("quantize", model_file(classifier(), folder), *files, *options)
    return (folder / "q.onnx").read_bytes()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return by_command(tmp_path_factory.mktemp("expected"), BATCHES)


def one_buffer():
    buffer = np.empty((7, 6), np.float32)
    for batch in BATCHES:
        buffer[: len(batch)] = batch
        yield buffer[: len(batch)]


class Reader:
    def __init__(self):
        self.rest = iter(BATCHES)

    def get_next(self):
        return next(({"x": x} for x in self.rest), None)


@pytest.mark.parametrize(
    "data",
    [
        lambda: BATCHES,
        lambda: iter(BATCHES),
        lambda: np.concatenate(BATCHES),
        lambda: {"x": np.concatenate(BATCHES)},
        lambda: [{"labels": LABELS, "x": x, "paths": ["a.png"]} for x in BATCHES],
        lambda: (collections.UserDict(picture=x, path="a.png") for x in BATCHES),
        lambda: ([x, LABELS, ("a.png",)] for x in BATCHES),
        lambda: [(x, [{"boxes": LABELS}]) for x in BATCHES],
        lambda: [({"x": x}, LABELS) for x in BATCHES],
        lambda: [Sample(x, LABELS) for x in BATCHES],
        lambda: (np.asfortranarray(x, np.float64) for x in BATCHES),
        lambda: [x.tolist() for x in BATCHES],
        one_buffer,
        Reader,
    ],
)
def test_any_iterable_gives_the_file_of_the_command(data, expected, tmp_path):
    assert saved(weft.quantize(classifier(), data(), devices="cpu:0,cpu:1"), tmp_path) == expected


def test_several_inputs_are_matched_by_name_or_order(tmp_path):
    text = """g (float[N,6] x, int64[N] row) => (float[N,6] y) {
        shift = Gather(w, row) sum = Add(x, shift) y = MatMul(sum, w) }"""
    model, x, row = parse_model(text, {"w": random(6, 6)}), random(3, 6), LABELS
    forms = {"row": row, "x": x}, (x, row, "more"), ({"row": row}, x), (x, row.astype("i4"))
    forms += ((x.tolist(), row.tolist()),)
    assert len({saved(weft.quantize(model, iter([batch])), tmp_path) for batch in forms}) == 1
    with pytest.raises(weft.BadInputError, match=r"batch 1: .*\['x', 'row'\].*\['x', 'rows'\]"):
        weft.quantize(model, [(x, row), {"x": x, "rows": row}])
    with pytest.raises(weft.BadInputError, match='batch 0: input "x" is int64'):
        weft.quantize(model, [(row, row)])


class Augmenting:
    """Gives other samples in every pass."""

    def __init__(self):
        self.given = []

    def __iter__(self):
        for _ in range(4):
            self.given.append(random(5, 6, seed=len(self.given)) * (1 + len(self.given)))
            yield self.given[-1]


def test_an_augmenting_loader_is_read_once(tmp_path):
    loader = Augmenting()
    model = weft.quantize(classifier(), loader, min_snr=20, target="cpu")
    assert len(loader.given) == 4
    options = "--min-snr", "20", "--target", "cpu"
    assert saved(model, tmp_path) == by_command(tmp_path, loader.given, *options)
    assert any("quantized" in note for note in model.report.notes)


def test_the_spool_is_on_disk_and_leaves_nothing(tmp_path, monkeypatch):
    def open_files():
        links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
        return sum(link.startswith(str(tmp_path)) for link in links)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    batches, seen = (random(5000, 6, seed=seed) for seed in range(40)), []
    tracemalloc.start()
    weft.quantize(classifier(), batches, progress=lambda *at: seen.append((*at, open_files())))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 5000 * 6 * 4
    assert ("ranges", 1, 1) in seen and seen[-1] == ("histograms", 40, 1)
    assert open_files() == 0 and list(tmp_path.iterdir()) == []


def test_a_spool_that_finds_no_room_says_so():
    script("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        with pytest.raises(weft.FileError, match="cannot spool batch 2 in .*TMPDIR"):
            weft.quantize(classifier(), iter([random(20, 6)] * 5))
    """)


class Mine(Exception):
    pass


@pytest.mark.parametrize("error", [Mine(), KeyboardInterrupt(), OSError(), weft.BadInputError()])
@pytest.mark.parametrize("good", [0, 2])
def test_an_exception_in_the_data_reaches_the_caller_as_it_is(error, good):
    def data():
        yield from ((x, np.zeros(len(x), int)) for x in BATCHES[:good])
        raise error

    for job in (
        lambda: weft.quantize(classifier(), data()),
        lambda: weft.compare(classifier(), classifier(), data()),
        lambda: weft.train(classifier(), data(), "cross-entropy:labels", epochs=2),
    ):
        with pytest.raises(type(error)) as raised:
            job()
        assert raised.value is error and raised.traceback[-1].name == "data"


def test_ctrl_c_ends_a_calibration_without_end():
    script("""
        import itertools, os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            weft.quantize(classifier(), itertools.repeat(random(4, 6)), spool=False)
    """)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ([], {}, weft.BadInputError, "found none"),
        (iter([]), {}, weft.BadInputError, "found none"),
        (iter(BATCHES), {"spool": False}, weft.BadInputError, "only once"),
        ([BATCHES[0], BATCHES[1] * np.nan], {}, weft.BadInputError, "batch 1: .*NaN"),
        ([{"a": LABELS, "b": LABELS}], {}, weft.BadInputError, r"\['x'\].*\['a', 'b'\]"),
        (itertools.repeat(None), {}, weft.BadInputError, 'batch 0: input "x".*NoneType'),
        ("pictures/", {}, TypeError, "iterable of batches"),
        (3, {}, TypeError, "not iterable"),
        (BATCHES, {"method": "best"}, weft.BadArgumentError, "method"),
    ],
)
def test_bad_data_is_explained(data, options, error, message):
    with pytest.raises(error, match=message):
        weft.quantize(classifier(), data, **options)


def test_compare_agrees_with_onnx_runtime_and_the_command(tmp_path):
    quantized = weft.quantize(classifier(), BATCHES, exclude=["second"])
    report = weft.compare(classifier(), quantized, iter(BATCHES), trace=True)
    feed, file = {"x": np.concatenate(BATCHES)}, onnx.load_from_string(saved(quantized, tmp_path))
    a, b = (run_reference(model, feed)["scores"] for model in (classifier(), file))
    output = report.tensors[-1]
    assert (output.name, output.is_output, output.elements) == ("scores", True, a.size)
    assert output.snr_db == pytest.approx(10 * np.log10((a**2).sum() / ((a - b) ** 2).sum()), 1e-3)
    assert report.trace["traceEvents"] and quantized.report.trace is None

    np.savez(tmp_path / "data.npz", **feed)
    files = model_file(classifier(), tmp_path), tmp_path / "saved.onnx"
    printed = json.loads(
        command("compare", *files, "--data", tmp_path / "data.npz", "--json").stdout
    )
    row = printed["tensors"][-1]
    assert vars(output) == {k: pytest.approx(v) if type(v) is float else v for k, v in row.items()}
    assert [(h.name, h.op_type, h.tensor) for h in report.layers] == [("first", "Gemm", "scores")]
