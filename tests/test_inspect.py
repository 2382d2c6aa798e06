"""`weft inspect`: the summary, JSON and DOT, and what can be said of the page without a browser."""

import json
import re
import subprocess
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from conftest import ROOT, model_file, parse_model, run_model, weft
from inspected import (
    BRANCHES,
    HOSTILE_IN_JSON,
    TWO_DEVICES,
    foreign_model,
    hostile_shape,
    network,
    tied_model,
    write_hostile_model,
)
from onnx import TensorProto, helper

DETECTOR = ROOT / "examples" / "detector" / "detector.onnx"
GATHERED = *TWO_DEVICES, "--shape", "4x3x8x8", "--batch-axis", "x=0"
CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@pytest.fixture
def inspect(tmp_path):
    def run(model, *options, **settings):
        return weft("inspect", model_file(model, tmp_path), *options, **settings).stdout

    return run


@pytest.fixture
def describe(inspect):
    return lambda model, *options: json.loads(inspect(model, "--json", *options))


def fields(summary):
    """The summary's texts by label, each on one line."""
    pairs = re.findall(r"^(\S.{11}) (.*(?:\n {13}.*)*)", summary, re.MULTILINE)
    return {label.strip(): " ".join(text.split()) for label, text in pairs}


def by_name(items):
    return {item.get("name"): item for item in items}


def drawn_texts(dot):
    """The lines that Graphviz itself makes of the labels."""
    done = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    assert done.stderr == b""
    return [text.text for text in ElementTree.fromstring(done.stdout).findall(".//{*}text")]


# ---- The summary ----


def test_the_summary(inspect):
    found = fields(inspect(network()))
    assert found["opsets"] == "ai.onnx 17"
    assert found["inputs"] == "x: float32[batch,3,8,8]"
    assert found["outputs"] == "y: float32[batch,10]"
    assert found["assumed"].startswith("batch=1 ")
    assert found["operators"] == "5 nodes: Conv 1, Flatten 1, MatMul 1, Relu 1, Softmax 1"
    assert found["parameters"] == "2,672 in 3 tensors, 10.4 KiB: 100.0% float32"
    assert re.fullmatch(r"19\.\d k in a run", found["FLOPs"])
    assert re.fullmatch(r".* KiB on cpu: weights .*, activations .*", found["peak memory"])
    assert found["quantized"] == "0 of 2 layers"
    assert found["unsupported"] == "nothing"
    assert "assumed" not in fields(inspect(network(), "--shape", "2x3x8x8"))


def test_the_summary_tells_how_the_work_is_divided(inspect):
    found = fields(inspect(network(), *GATHERED))
    assert re.match(r"cpu:0: 50\.\d% of the work, .* cpu:1: 49\.\d% ", found["devices"])
    assert "from the host: 3.0 KiB by Scatter between devices: 80 bytes by Gather" in found["moved"]
    assert found["gathers"] == '80 bytes gathered because softmax "across" needs all of axis 0'


def test_many_ports_and_operators_fit_one_screen(inspect):
    names = [f"x{index}" for index in range(60)]
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in names]
    results = [helper.make_tensor_value_info(f"{name}y", TensorProto.FLOAT, [2]) for name in names]
    nodes = [helper.make_node(f"Op{name}", [name], [f"{name}y"]) for name in names]
    model = helper.make_model(helper.make_graph(nodes, "g", ports, results))
    short, whole = inspect(model), inspect(model, "--all")
    assert len(short.splitlines()) <= 30
    assert "x59: float32[2]" in whole and "x59: float32[2]" not in short
    assert "and 56 more (--all lists them)" in short
    assert "Opx59 (opset" in whole


def test_peak_memory_is_what_a_run_takes(describe):
    shape = "--shape", "2x3x64x64"
    figures = json.loads(weft("bench", DETECTOR, *shape, "--runs", 1, "--json").stdout)
    (device,) = describe(DETECTOR, *shape)["placement"]["devices"]
    assert device["run_time_sizes"]
    assert 0.9 < (device["weight_bytes"] + device["arena_bytes"]) / figures["peak_bytes"] <= 1


# ---- Models that weft cannot run ----


def test_a_model_with_unknown_operators(inspect, describe):
    found = fields(inspect(foreign_model(), "--shape", "4x8"))
    assert found["opsets"] == "ai.onnx 17, acme 2"
    assert found["unsupported"] == "acme::Warp (opset 2, 1 node), acme::Woof (opset 2, 2 nodes)"
    assert found["FLOPs"] == "at least 1.0 k in a run; 4 nodes are not counted"
    assert found["peak memory"].startswith("about 512 bytes ")
    description = describe(foreign_model(), "--shape", "4x8")
    nodes = description["nodes"]
    flops = {node["name"]: node["flops"] for node in nodes if "flops" in node}
    assert flops == {"known": 512, "declared": 512}
    assert [node["name"] for node in nodes if "problem" in node] == ["warp", "woof", "late"]
    assert "Warp" in description["problem"]
    assert "Warp" in drawn_texts(inspect(foreign_model(), "--dot"))


@pytest.mark.parametrize("format", [(), ("--json",), ("--dot",), ("--html", "-")])
def test_a_stage_that_it_does_not_reach(format, inspect):
    assert inspect(foreign_model(), *format, "--after", "fuse", status=1) == ""
    assert "Warp" in inspect(foreign_model(), *format, "--after", "load")


def test_types_that_weft_lacks(describe):
    weight = helper.make_tensor("w", TensorProto.INT4, [4, 4], [1] * 16)
    model = parse_model(
        """g (string[N] words, float[2,4] x, seq(float) list) => (string[N] same, float[2,4] y) {
            same = Identity(words)
            f = DequantizeLinear(w, s)
            y = MatMul(x, f) }""",
        {"s": np.float32(1)},
        opset=21,
    )
    model.graph.initializer.append(weight)
    found = describe(model)
    assert [port["type"] for port in found["inputs"]] == ["string", "float32", "sequence"]
    assert found["parameters"] == {
        "count": 17,
        "bytes": 12,
        "tensors": 2,
        "types": {"int4": 16, "float32": 1},
    }
    assert found["quantization"]["weight_only_layers"] == 1


def test_an_input_of_open_rank(inspect):
    model = parse_model("g (float[] x) => (float[] y) { y = Relu(x) }")
    assert fields(inspect(model))["FLOPs"].endswith("1 node is not counted")
    assert fields(inspect(model, "--shape", "5x2"))["FLOPs"] == "10 in a run"


def test_sizes_that_do_not_fit_are_an_error_only_if_the_user_gave_them(inspect):
    text = "g (float[1,length] x) => (float[1,2] y) { [product] y = MatMul(x, m) }"
    model = parse_model(text, {"m": np.ones((7, 2), np.float32)})
    assert 'node "product"' in fields(inspect(model))["cannot run"]
    assert 'node "product"' in fields(inspect(model, "--shape", "1x9", status=1))["cannot run"]
    assert "cannot run" not in inspect(model, "--shape", "1x7")


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (("--json", "--dot"), 2, "only one of"),
        (("--profile",), 2, "goes with --html"),
        (("--json", "--after", "lunch"), 2, "expected one of load, "),
        (("--shape", "1x3"), 1, "the model expects float32 [batch,3,8,8]"),
        (("--devices", "cuda:7"), 1, "cuda"),
        (("--html", "model.onnx"), 2, "would be overwritten"),
        (("--html", "missing/page.html"), 1, "missing/page.html"),
    ],
)
def test_mistakes(options, status, words, tmp_path):
    model_file(network(), tmp_path)
    done = weft("inspect", "model.onnx", *options, status=status, cwd=tmp_path)
    assert words in done.stderr
    assert done.stdout == ""


# ---- JSON ----


@pytest.mark.parametrize("name", ["classifier-dynamo", "encoder-torchscript", "detector-dynamo"])
def test_json_has_what_onnx_reads(name, describe):
    path = ROOT / "tests" / "exports" / f"{name}.onnx"
    graph, found = onnx.load(path).graph, describe(path)
    assert (found["version"], found["stage"]) == (1, "load")
    assert found["operators"] == Counter(node.op_type for node in graph.node)
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer]
    assert found["parameters"]["count"] == sum(array.size for array in arrays)
    assert found["parameters"]["bytes"] == sum(array.nbytes for array in arrays)
    names = {tensor["id"]: tensor.get("name", "") for tensor in found["tensors"]} | {None: ""}
    for node, expected in zip(found["nodes"], graph.node, strict=True):
        assert (node["op"], node["name"]) == (expected.op_type, expected.name)
        assert [names[id] for id in node["inputs"]] == list(expected.input)
        assert [names[id] for id in node["outputs"]] == list(expected.output)
        assert node["attributes"].keys() == {attribute.name for attribute in expected.attribute}


def test_shapes_and_flops(describe):
    found = describe(network(), "--shape", "5x3x8x8")
    model = network()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 5
    tensors = by_name(found["tensors"])
    for value in onnx.shape_inference.infer_shapes(model).graph.value_info:
        expected = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        assert tensors[value.name]["shape"] == expected
    nodes = by_name(found["nodes"])
    assert (
        nodes["stem"]["flops"] == 2 * (5 * 4 * 8 * 8) * (3 * 3 * 3) + 5 * 4 * 8 * 8
    )  # with the bias
    assert nodes["head"]["flops"] == 2 * 5 * 256 * 10
    assert found["flops"] == sum(node["flops"] for node in nodes.values())
    # The Relu's input and result are the most that is live at once.
    assert found["activation_bytes"] == 2 * 5 * 4 * 8 * 8 * 4
    assert describe(network())["assumed"] == {"batch": 1}


def test_attributes_keep_their_values(describe):
    values = {"i": -(2**63), "f": 0.1, "odd": [float("nan"), float("-inf")], "s": ["a", "b"]}
    model = parse_model("g (float[1] x) => (float[1] y) { y = Odd(x) }")
    for name, value in (values | {"long": list(range(100))}).items():
        model.graph.node[0].attribute.append(helper.make_attribute(name, value))
    (node,) = describe(model)["nodes"]
    long = {"count": 100, "values": list(range(64))}
    assert node["attributes"] == values | {"odd": ["nan", "-inf"], "long": long}


def test_scales_and_ties(inspect, describe):
    found = describe(tied_model())
    quantizers = {node["name"]: node["quantizer"] for node in found["nodes"] if "quantizer" in node}
    tied = {name for name, quantizer in quantizers.items() if "tie" in quantizer}
    assert tied == {"qa", "da", "qb", "db", "qc", "dc"}
    assert quantizers["qa"] == {"scale": 0.125, "zero_point": 0, "tie": 1}
    channels = {"count": 3, "min": 0.25, "max": 2}
    assert quantizers["dw"] == {"scale": channels, "zero_point": 0, "axis": 0}
    nodes = by_name(found["nodes"])
    assert (nodes["first"]["precision"], nodes["second"]["precision"]) == ("int8", "float32")
    assert found["quantization"]["quantized_flops"] == 2 * (2 * 3 * 4 * 4) * 4
    assert fields(inspect(tied_model()))["quantized"].startswith("1 of 2 layers, ")


def test_json_after_a_stage(describe, inspect):
    found = describe(network(), *GATHERED, "--after", "place")
    assert (found["stage"], found["operators"]["Conv"]) == ("place", 1)
    moves = [
        (node["op"], node.get("device"), node["bytes"])
        for node in found["nodes"]
        if "bytes" in node
    ]
    half = 2 * 3 * 8 * 8 * 4
    assert moves == [
        ("Scatter", "cpu:0", half),
        ("Scatter", "cpu:1", half),
        ("Gather", "cpu:0", 2 * 10 * 4),
        ("Transfer", None, 4 * 10 * 4),
    ]
    text = inspect(network(), *GATHERED, "--after", "place")
    for node in found["nodes"]:
        assert f"%{node['outputs'][0]} = {node['op']} " in text


@pytest.mark.parametrize("strategy", ["pieces", "pipeline"])
def test_pieces_are_not_taken_for_devices(strategy, describe, inspect):
    options = *GATHERED, "--strategy", strategy, "--micro-batch", 1, "--after"
    pieces = [f"piece {index}" for index in range(4)]
    for stage, names in ("fuse", pieces), ("assign", ["cpu:0", "cpu:1"]):
        found = describe(network(), *options, stage)
        assert [device["name"] for device in found["placement"]["devices"]] == names
        assert {node.get("device") for node in found["nodes"]} == {None, *names}
        assert f"# {names[-1]}: " in inspect(network(), *options, stage)


def test_a_trace_names_the_nodes_of_the_plan(describe):
    inputs = {"x": np.ones((2, 4), np.float32), "flag": np.array(False)}
    run = run_model(parse_model(BRANCHES), inputs)
    plan = describe(parse_model(BRANCHES), "--after", "plan")
    assert run.nodes("Neg") and not run.nodes("Exp")
    for args in run.nodes("Relu") + run.nodes("Neg"):
        graph, path = plan, args["node"]
        node = next(node for node in graph["nodes"] if node["id"] == path[0])
        if len(path) > 1:
            node = next(n for n in node["subgraphs"][path[1]]["nodes"] if n["id"] == path[2])
        assert node["name"] == {"Relu": "before", "Neg": "flip"}[args["ops"][0]]
        assert (node["kernel"], node["device"]) == (args["kernel"], args["device"])


def test_buffers_fill_the_arena(describe):
    plan = describe(network(), *GATHERED, "--after", "plan")
    for device in plan["placement"]["devices"]:
        own = [buffer for buffer in plan["buffers"] if buffer["device"] == device["name"]]
        end = max(buffer["offset"] + buffer["bytes"] for buffer in own)
        assert end <= device["arena_bytes"] < end + 4096


# ---- DOT ----


def test_dot_names_the_devices(inspect):
    texts = drawn_texts(inspect(network(), *GATHERED, "--dot"))
    assert {"Scatter", "1.5 KiB", "stem", "cpu:0, stream 0, split", "cpu:1, stream 0, split"} < set(
        texts
    )
    assert 'gathered because softmax "across" needs all of axis 0' in texts
    assert "Conv+Relu" in texts and "pack" not in texts
    loaded = drawn_texts(inspect(network(), *GATHERED, "--dot", "--after", "load"))
    assert "Conv" in loaded and "Scatter" not in loaded


def test_dot_has_subgraphs(inspect):
    dot = inspect(parse_model(BRANCHES), "--dot", "--after", "load")
    assert {"then_branch", "else_branch", "grow", "flip"} < set(drawn_texts(dot))
    names = dict(re.findall(r'"(\S+)" \[label="\w+\\n(\w+)', dot))
    edges = {(names[a], names[b]) for a, b in re.findall(r'"(\S+)" -> "(\S+)"', dot)}
    inner = {("before", "grow"), ("before", "flip"), ("grow", "choice"), ("flip", "choice")}
    assert edges == inner | {("x", "before"), ("flag", "choice"), ("choice", "y")}


# ---- The page as a file ----


def page_data(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.DOTALL)[1])


def test_the_page_says_that_it_needs_graphviz(tmp_path, monkeypatch):
    model, page = model_file(network(), tmp_path), tmp_path / "page.html"
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install the package graphviz" in weft("inspect", model, "--html", page, status=1).stderr
    assert "digraph" in weft("inspect", model, "--dot").stdout
    broken = tmp_path / "dot"
    broken.write_text("#!/bin/sh\necho 'no layout engine' >&2\nexit 1\n")
    broken.chmod(0o755)
    assert "no layout engine" in weft("inspect", model, "--html", page, status=1).stderr
    assert sorted(file.name for file in tmp_path.iterdir()) == ["dot", "model.onnx"]


def test_a_large_graph_is_laid_out_in_bands(inspect):
    """A chain that weft cannot run, so that there is one stage, and a mask that all of it reads."""
    steps = [f"t{index + 1} = Odd(t{index}{', mask' * (index % 50 == 0)})" for index in range(2500)]
    text = f"g (float[2] t0, float[2] mask) => (float[2] t2500) {{ {' '.join(steps)} }}"
    data = page_data(inspect(parse_model(text), "--html", "-"))
    (stage,) = data["stages"]
    boxes, (width, height) = stage["layout"]["boxes"], data["box"]
    assert len(boxes) == 2503 and len({band for *_, band in boxes}) > 1
    assert len(stage["layout"]["edges"]) == 2551
    for source, target, *_ in stage["layout"]["edges"]:
        assert boxes[target][2] - boxes[source][2] > height
    places = sorted((y, x) for _, x, y, _ in boxes)
    for (y, x), (next_y, next_x) in zip(places, places[1:], strict=False):
        assert next_y - y >= height or abs(next_x - x) >= width


def test_ranks_write_one_page(inspect, tmp_path):
    page = tmp_path / "page.html"
    inspect(network(), "--shape", "4x3x8x8", "--html", page, "--profile", ranks=2)
    events = page_data(page.read_text())["events"]
    assert {event["args"].get("device") for event in events} == {None, "rank0/cpu", "rank1/cpu"}
    assert inspect(foreign_model(), ranks=2).count("unsupported") == 1


# ---- Names ----


@pytest.mark.parametrize("runs", [True, False])
def test_names_stay_text(runs, inspect, tmp_path):
    model = write_hostile_model(tmp_path / "hostile.onnx", runs)
    options = model, *TWO_DEVICES, *hostile_shape()
    printed = HOSTILE_IN_JSON.translate(
        {0x1B: r"\x1b", 10: r"\x0a", 0x7F: r"\x7f", 0x9B: r"\xc2\x9b"}
        | {0x202E: r"\xe2\x80\xae", 0x2028: r"\xe2\x80\xa8", 0x2067: r"\xe2\x81\xa7"}
    )
    formats = [(), ("--json",), ("--dot",), ("--html", "-"), ("--after", "load")]
    formats += [("--after", "place"), ("--after", "plan")] if runs else []
    # Decoding fails on bytes that are not UTF-8.
    texts = [inspect(*options, *format, text=False).decode() for format in formats]
    assert not [text for text in texts if CONTROL_CHARACTERS.search(text)]
    summary, description, dot, page, *_ = texts

    assert f"{printed}x: float32[{printed}batch,8]" in summary
    found = json.loads(description)
    assert found["nodes"][0]["name"] == HOSTILE_IN_JSON + "Relu"
    assert found["metadata"] == {HOSTILE_IN_JSON: HOSTILE_IN_JSON}
    assert printed + "Relu" in drawn_texts(dot)
    assert page.count("</script>") == page.count("<script") == 2
    assert "<img" not in page and "<!--" not in page
    assert page_data(page)["stages"][0]["producer"] == HOSTILE_IN_JSON
    assert json.loads(inspect(model, "--json"))["assumed"] == {printed + "batch": 1}
