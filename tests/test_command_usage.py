"""The command's options, messages, exit statuses and printed results."""

import json
import re

import numpy as np
import pytest
from conftest import ROOT, model_file, parse_model, weft
from echo import echo_model, model_for

COMMANDS = "run", "bench", "inspect", "annotate", "quantize", "train", "devices", "operators"
ADD = "g (float[N,3] left, float[N,3] right) => (float[N,3] sum) { sum = Add(left, right) }"
UNSUPPORTED = """<ir_version: 10, opset_import: ["" : 17, "acme" : 1]>
    g (float[2] x) => (float[2] y) { t = acme.Warp(x)  y = acme.Woof(t) }"""
ONES = np.ones((2, 3), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with model.onnx and its inputs."""
    monkeypatch.chdir(tmp_path)
    model_file(parse_model(ADD), tmp_path)
    np.savez("in.npz", left=ONES, right=2 * ONES)
    np.save("ones.npy", ONES)


def use(model):
    return model_file(model, ".")


def printed(array, *options, name="x"):
    np.save("x.npy", array)
    return weft("run", use(model_for({name: array})), "-i", "x.npy", *options).stdout.splitlines()


def test_version():
    version = re.search(r"project\(weft VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert weft("--version").stdout == f"weft {version}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_the_reference_cover_each_option(command):
    assert f"\n  {command} " in weft("--help").stdout
    text = weft(command, "--help").stdout
    assert text.startswith(f"Usage: weft {command}")
    assert text == weft("help", command).stdout
    reference = (ROOT / "docs" / "command.md").read_text()
    options = set(re.findall(r"--[a-z-]+", text))
    assert "--help" in options
    assert options <= set(re.findall(r"--[a-z-]+", reference))


def test_listings():
    assert re.search(r"^cpu\t\S", weft("devices").stdout, re.MULTILINE)
    assert "NonMaxSuppression" in weft("operators").stdout


@pytest.mark.parametrize(
    "line",
    [
        "run model.onnx -i in.npz --threads 1",
        "--threads=1 -iin.npz run model.onnx",
        "run --input in.npz --verify -- model.onnx",
        "run model.onnx -i in.npz --batch-axis left=0 --batch-axis=right=0 --devices cpu:0,cpu:1",
        "run model.onnx -i in.npz --isa generic --streams 2",
    ],
)
def test_options_stand_anywhere(line):
    done = weft(*line.split())
    assert done.stdout.splitlines()[1:] == ["  [0,:]  3  3  3", "  [1,:]  3  3  3"]
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "expected a command"),
        ("walk model.onnx", 2, "unknown command 'walk'"),
        ("run", 2, "needs a model"),
        ("run model.onnx in.npz", 2, "unexpected argument 'in.npz'"),
        ("devices now", 2, "unexpected argument 'now'"),
        ("run model.onnx --thread 1", 2, "unknown option '--thread'"),
        ("run model.onnx --runs 3", 2, "run has no option --runs"),
        ("run model.onnx -o", 2, "--output needs a value"),
        ("run model.onnx -o --all", 2, "--output needs a value"),
        ("run model.onnx -i left=", 2, "expected a file"),
        ("run model.onnx --all=1", 2, "--all takes no value"),
        ("run model.onnx --threads 0", 2, "found '0'"),
        ("run model.onnx --threads 2x", 2, "found '2x'"),
        ("run model.onnx --size 64x", 2, "found '64x'"),
        ("run model.onnx --size 99999x99999", 2, "found '99999x99999'"),
        ("run model.onnx --scale nan", 2, "found 'nan'"),
        ("run model.onnx --scale 1/0", 2, "found '1/0'"),
        ("run model.onnx --std 1,0,1", 2, "found '1,0,1'"),
        ("run model.onnx -i in.npz --streams 9", 2, "streams"),
        ("run model.onnx -i in.npz --isa mmx", 2, "mmx"),
        ("run model.onnx -i in.npz --batch-axis left", 2, "left"),
        ("bench model.onnx --runs 99999999999999999999", 2, "--runs: expected"),
        ("bench model.onnx --shape left=-1x3", 2, "--shape: expected"),
        ("inspect model.onnx --after lunch", 2, "expected one of load, "),
        ("run missing.onnx", 1, "missing.onnx"),
        ("run in.npz", 1, "in.npz"),
        ("run model.onnx -i missing.npz", 1, "cannot read missing.npz"),
        ("run model.onnx -i in.npz --devices cuda:99", 1, "cuda"),
        ("run model.onnx -i ones.npy", 1, "takes left: float32[N,3], right: float32[N,3]"),
        ("run model.onnx -i left=ones.npy", 1, "right"),
        ("run model.onnx -i left=ones.npy -i wrong=ones.npy", 1, "wrong"),
        ("run model.onnx -i in.npz -i left=ones.npy", 1, "'left' is given twice"),
        ("run model.onnx -i other=in.npz", 1, "none of its 2 arrays is named 'other'"),
        ("bench model.onnx --shape 2x3", 1, "--shape NAME=SHAPE"),
        ("bench model.onnx --shape wrong=2x3", 1, "wrong: no such input; the model takes left"),
        ("bench model.onnx --shape left=9999999999x9999999999", 1, "input 'left'"),
    ],
)
def test_failure(line, status, message):
    done = weft(*line.split(), status=status)
    assert done.stdout == ""
    assert done.stderr.startswith("weft: ")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("array", "words"),
    [(ONES.astype(np.int32), ("float32", "int32")), (np.ones((2, 7), np.float32), ("3", "7"))],
)
def test_a_wrong_tensor_is_told_what_the_model_expects(array, words):
    np.savez("in.npz", left=ONES, right=array)
    message = weft("run", "model.onnx", "-i", "in.npz", status=1).stderr
    assert all(word in message for word in ("right", *words))


def test_names_stay_text():
    name = "a\x1b[2J\n\x9bé"
    escaped = r"a\x1b[2J\x0a\xc2\x9bé"
    assert printed(ONES, name=name)[0].startswith(f"{escaped}_out: ")
    assert escaped in weft("bench", "model.onnx", "--shape", "x=1", status=1).stderr
    for arguments in (("inspect",), ("inspect", "--after=load"), ("bench", "--runs=1")):
        text = weft(*arguments, "model.onnx").stdout
        assert escaped in text
        assert "\x1b" not in text


def test_a_table():
    assert printed(np.array([[[1.5, -2]], [[np.nan, 1e7]]], np.float32)) == [
        "x_out: float32[2,1,2]  min -2, mean 3.33333e+06, max 1e+07 at [1,0,1], 1 NaN",
        "  [0,0,:]  1.5     -2",
        "  [1,0,:]  nan  1e+07",
    ]


@pytest.mark.parametrize(
    ("array", "last_line"),
    [
        (np.array(0.1, np.float16), "x_out: float16[]  0.0999756"),
        (np.zeros((0, 7), np.float32), "x_out: float32[0,7]  empty"),
        (np.array([True, False]), "  [:]  true  false"),
        (np.array([-(2**63), 2**53 + 1]), "  [:]  -9223372036854775808  9007199254740993"),
        (np.array([2**64 - 1], np.uint64), "x_out: uint64[1]  18446744073709551615"),
    ],
)
def test_values_of_each_kind(array, last_line):
    assert printed(array)[-1] == last_line


def test_large_outputs_are_abridged():
    array = np.arange(2000, dtype=np.int32).reshape(100, 20)
    lines = printed(array)
    assert lines[1].split() == ["[0,:]", "0", "1", "2", "3", "...", "16", "17", "18", "19"]
    assert [line.split()[0] for line in lines[5:8]] == ["[4,:]", "...", "[95,:]"]
    assert "--all" in lines[-1]
    everything = [line.split()[1:] for line in printed(array, "--all")[1:]]
    np.testing.assert_array_equal(np.array(everything, int), array)
    assert printed(array, "-o", "out.npz") == lines[:1]


def test_bench_json():
    options = "--runs", 7, "--warmup", 0, "--devices", "cpu:0,cpu:1", "--threads", 4, "--json"
    done = weft("bench", "model.onnx", "-i", "in.npz", *options)
    figures = json.loads(done.stdout)
    times = {f"{name}_ms" for name in ["median", "min", "mean", "p90", "load", "first_run", "plan"]}
    sizes = {f"{name}_bytes" for name in ["weight", "arena", "peak", "resident", "peak_resident"]}
    assert figures.keys() == times | sizes | {"runs", "devices", "threads"}
    assert (figures["runs"], figures["devices"], figures["threads"]) == (7, 2, 4)
    assert 0 < figures["min_ms"] <= figures["median_ms"] <= figures["p90_ms"]
    assert 0 < figures["resident_bytes"] <= figures["peak_resident_bytes"]
    assert done.stderr == ""


def test_bench_states_the_sizes_that_it_assumes():
    ports = {
        "pictures": ("f4", ("n", None, "h", "w")),
        "last": ("u1", ("n", None, 8, 3)),
        "ids": ("i8", ("sequence", "batch_size")),
    }
    done = weft("bench", use(echo_model(ports)), "--runs", 1)
    assumed = "n=1, pictures[1]=3, h=224, w=224, last[1]=224, sequence=128, batch_size=1"
    assert f"assuming {assumed};" in done.stderr
    shapes = ["pictures: float32[1,3,224,224]", "last: uint8[1,224,8,3]", "ids: int64[128,1]"]
    assert done.stdout.splitlines()[:3] == shapes


@pytest.mark.parametrize("given", [("--shape", "right=2x3"), ("-i", "right=ones.npy")])
def test_one_input_settles_the_sizes_that_others_share(given):
    done = weft("bench", "model.onnx", *given, "--runs", 1)
    assert "left: float32[2,3]" in done.stdout
    assert done.stderr == ""


def test_an_input_of_open_rank_needs_a_shape():
    model = use(echo_model({"x": ("f4", None)}))
    assert "--shape x=SHAPE" in weft("bench", model, status=1).stderr
    assert "x: float32[4,5]" in weft("bench", model, "--shape", "4x5", "--runs", 1).stdout


def test_generated_indices_and_masks_are_safe():
    # The first table has one row, and the second is only in range where the mask is 1.
    text = """g (int64[N,S] ids, int64[N,S] attention_mask) => (float[N,S] a, float[N,S] b) {
        a = Gather(table, ids)
        shifted = Sub(attention_mask, two)
        b = Gather(table, shifted) }"""
    model = use(parse_model(text, {"table": np.ones(1, np.float32), "two": np.int64(2)}))
    assert "ids: int64[1,128]" in weft("bench", model, "--runs", 1).stdout


def test_inspect_shows_every_stage():
    message = weft("inspect", "model.onnx", "--after", "?", status=2).stderr
    stages = re.search("one of (.*); found", message)[1].split(", ")
    texts = [weft("inspect", "model.onnx", "--after", stage).stdout for stage in stages]
    for stage, text in zip(stages, texts, strict=True):
        header, graph = text.split("\n\n", 1)
        assert header.startswith("# input   left: float32[N,3]\n")
        assert "# output  sum: float32[N,3]\n" in header
        assert ("# assumed N=1" in header) == (stage != "load")
        assert header.endswith(f"# after   {stage}")
        assert "add" in graph.lower()


def test_inspect_shows_an_unsupported_model():
    model = use(parse_model(UNSUPPORTED))
    loaded = weft("inspect", model, "--after", "load").stdout
    assert "Warp" in loaded
    done = weft("inspect", model, "--after", "plan", status=1)
    assert "Warp" in done.stderr
    assert "Woof" in done.stderr
    assert weft("run", model, status=1).stderr == done.stderr
