"""Whole models give their CPU results on simulated GPUs, wherever and however they are placed.

Floats agree to rounding, and all else exactly: no decision is excused for being close. The inputs
are fixed and the simulator's rounding is repeatable, so a near-tie would fail every time.
"""

import itertools
import json
import subprocess
import sys
import zlib

import looping
import numpy as np
import pytest
import test_detector
import test_exports
from conftest import (
    ROOT,
    assert_close,
    load_arrays,
    model_file,
    parse_model,
    relative_error,
    run_model,
    run_reference,
    weft,
)
from scenarios import (
    CPU_AND_GPUS,
    GPU_AND_CPU,
    LOGICAL,
    SWEEP,
    TWO_RANKS,
    Place,
    floats,
    gpus,
)
from test_cases import CASES, NAMES
from test_memory import LAYER_BYTES, WIDTH, chain, layers_by_device
from test_ranks import own_lines
from test_rebatch import classifier
from test_routing import LOOKUPS, OWNERS, SAMPLES, WEIGHTS

PLACES = [
    *(gpus(count) for count in (1, 2, 3, 4)),
    TWO_RANKS,
    LOGICAL,
    GPU_AND_CPU,
    CPU_AND_GPUS,
    Place("cuda,cpu", 2),
]
LAYOUTS = {
    "split": (),
    "single samples": ("--micro-batch", 1),
    "stages": ("--strategy", "pipeline", "--micro-batch", 2),
}


def on(*quick):
    """Runs a test in these places, and in a sweep in all."""
    return pytest.mark.parametrize("place", PLACES if SWEEP else quick, ids=str)


def each(name, quick, all_values):
    return pytest.mark.parametrize(name, all_values if SWEEP else quick)


@pytest.fixture(autouse=True)
def streams(request, simulator):
    """Each test has a seed and a number of streams of its own."""
    number = zlib.crc32(request.node.name.encode())
    simulator.set(seed=number % 1000)
    return "--streams", 1 + number // 1000 % 4


@pytest.fixture
def run(place, streams):
    def run_there(model, inputs, *options):
        return run_model(model, inputs, place.devices, *streams, *options, ranks=place.ranks)

    return run_there


def devices_of(nodes):
    return {args["device"] for args in nodes}


# ---- The placement cases ----


@on(CPU_AND_GPUS)
@each("layout", ["split"], LAYOUTS)
@each("name", ["rois", "scores", "targets"], NAMES)
def test_cases(run, place, name, layout):
    folder = CASES / name
    found = run(folder / "model.onnx", load_arrays(folder / "inputs.npz"), *LAYOUTS[layout])
    assert_close(found.outputs, load_arrays(folder / "expected.npz"))
    assert devices_of(found.nodes()) <= set(place.names())
    for op in json.loads((folder / "case.json").read_text())["split"]:
        assert len(devices_of(found.nodes(op))) > 1 or layout != "split" or place == gpus(1), op


@on(gpus(1), CPU_AND_GPUS)
@each("layout", ["split"], LAYOUTS)
@each("name", ["rois"], ["rois", "targets"])
def test_a_bad_index_gets_the_message_of_the_cpu(place, streams, name, layout):
    arguments = "run", CASES / name / "model.onnx", "-i", CASES / name / "bad_index.npz"
    options = "--devices", place.devices, *streams, *LAYOUTS[layout]
    found = weft(*arguments, *options, status=1, ranks=place.ranks).stderr
    assert own_lines(found)[-1] == own_lines(weft(*arguments, status=1).stderr)[-1]


@on(gpus(2))
def test_the_demo_detector(run, place):
    pictures = test_detector.read_pictures()
    inputs = {"images": pictures if SWEEP else pictures[:2]}
    expected = run_model(test_detector.MODEL, inputs).outputs["detections"]
    found = run(test_detector.MODEL, inputs)
    assert devices_of(found.nodes("Conv")) == set(place.names())
    detections, exact = found.outputs["detections"], [test_detector.PICTURE, test_detector.CLASS]
    assert len(expected) > 0
    np.testing.assert_array_equal(detections[:, exact], expected[:, exact])
    for columns in test_detector.BOX, test_detector.SCORE:
        assert relative_error(detections[:, columns], expected[:, columns]) < 1e-4


@pytest.mark.skipif(not SWEEP, reason="it takes long, and WEFT_SWEEP is not set")
@on(gpus(1))
def test_real_exports(run):
    for name, exporter in itertools.product(test_exports.INPUTS, ["torchscript", "dynamo"]):
        model, inputs = test_exports.path(name, exporter), test_exports.INPUTS[name][0]
        assert_close(run(model, inputs).outputs, run_reference(model, inputs))


# ---- Run-time sizes, empty shards and branches ----


@on(LOGICAL)
@each("owners", ["one picture", "absent"], OWNERS)
@each("lookup", ["GatherND"], LOOKUPS)
def test_routed_rows(run, lookup, owners):
    text = f"""g (float[N,4,6] x, int64[K] b, int64[K] i) => (z) {{
        y = MatMul(x, w) {LOOKUPS[lookup]} }}"""
    model = parse_model(text, {name: WEIGHTS[name] for name in WEIGHTS if name in text})
    b = OWNERS[owners]
    inputs = {"x": floats(SAMPLES, 4, 6), "b": b, "i": np.arange(len(b)) % 4}
    assert_close(run(model, inputs).outputs, run_reference(model, inputs))


@on(gpus(4))
@pytest.mark.parametrize("samples", [0, 1, 3])
def test_fewer_samples_than_devices(run, samples):
    text = """g (float[N,6] x) => (total, centred) {
        y = Neg(x) total = ReduceSum(y, first) centred = Sub(y, total) }"""
    model, x = parse_model(text, {"first": np.int64([0])}), floats(samples, 6)
    total = -x.sum(0, keepdims=True)
    found = run(model, {"x": x}, "--batch-axis", "x=0")
    assert_close(found.outputs, {"total": total, "centred": -x - total})


BRANCHING = """g (float[1,6] x) => (float[K,6] y) {
    head = Slice(x, origin, ones) c = Greater(head, zero)
    r = If(c) <
        then_branch = a () => (float[2,6] p) { n = Neg(x) p = Concat<axis=0>(x, n) },
        else_branch = b () => (float[1,6] q) { q = MatMul(x, w) }>
    y = MatMul(r, w) }"""


@on(GPU_AND_CPU, TWO_RANKS)
@each("layout", ["split"], ["split", "stages"])
def test_each_sample_takes_its_own_branch(run, layout):
    constants = {"origin": np.int64([0, 0]), "ones": np.int64([1, 1]), "zero": np.float32(0)}
    model, x = parse_model(BRANCHING, constants | {"w": floats(6, 6)}), floats(9, 6)
    parts = [run_reference(model, {"x": sample[None]})["y"] for sample in x]
    assert {len(part) for part in parts} == {1, 2}
    found = run(model, {"x": x}, "--rebatch", *LAYOUTS[layout][:2])
    assert_close(found.outputs, {"y": np.concatenate(parts)})


@on(LOGICAL)
@each("name", ["nested", "list_filled_on_even_trips", "growing_columns"], looping.COUNTED)
def test_loops(run, name):
    model, inputs = looping.example(looping.COUNTED[name], 5)
    assert_close(run(model, inputs).outputs, run_reference(model, inputs))


# ---- Rounds, which replay graphs on new data, and memory ----


@on(gpus(2))
def test_rounds_of_a_rebatched_model(run):
    model, inputs = classifier(), {"x": floats(400, 3, 8, 8), "t": floats(1)}
    expected = run_model(model, inputs, "cpu", "--rebatch").outputs
    assert_close(run(model, inputs, "--rebatch").outputs, expected)


@on(gpus(1), GPU_AND_CPU)
@each("layout", ["split"], ["split", "stages"])
def test_rounds_without_a_trace_replay_graphs(simulator, place, streams, layout, tmp_path):
    model, inputs = chain(4, sample=1), {"x": floats(600, 1, WIDTH)}
    np.savez(tmp_path / "in.npz", **inputs)
    files = model_file(model, tmp_path), "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz"
    options = "--devices", place.devices, *streams, *LAYOUTS[layout][:2], "--micro-batch", 2
    weft("run", *files, *options, "--verify", ranks=place.ranks)
    assert_close(load_arrays(tmp_path / "out.npz"), run_reference(model, inputs))
    assert simulator.most("graph_launches") > [0]


def assert_one_graph_launch_a_run(simulator, model, gpu_count, *options):
    counters = "graph_launches", "launches_outside_graphs", "allocations", "pinned_allocations"
    counts = []
    for runs in 3, 8:
        exactly = "--warmup", 0, "--runs", runs
        weft("bench", model, "--devices", gpus(gpu_count).devices, *options, *exactly)
        counts.append(np.array(simulator.most(*counters)))
    assert list(counts[1] - counts[0]) == [5 * gpu_count, 0, 0, 0]


@each("stream_count", [3], [1, 2, 3, 4])
@each("precision", ["fp16"], ["fp32", "fp16"])
def test_a_network_is_one_graph_launch_on_each_gpu(simulator, stream_count, precision):
    model = test_exports.path("classifier", "dynamo")
    options = "--shape", "4x3x16x16", "--streams", stream_count, "--precision", precision
    for count in 1, 2:
        assert_one_graph_launch_a_run(simulator, model, count, *options)


@pytest.mark.skipif(not SWEEP, reason="it takes long, and WEFT_SWEEP is not set")
def test_yolov7_is_one_graph_launch(simulator, tmp_path):
    """On small pictures, since the simulator computes every run."""
    model, writer = tmp_path / "yolov7.onnx", ROOT / "tests" / "gpu_check" / "write_network.py"
    subprocess.run([sys.executable, writer, "yolov7", "32", model], check=True)
    assert_one_graph_launch_a_run(simulator, model, 1, "--precision", "fp16")


@on(gpus(2))
def test_a_bad_index_names_its_sample(place, streams, tmp_path):
    text = "g (int64[1,2] i) => (float[1,2] y) { [pick] y = Gather(table, i) }"
    indices = np.zeros((300, 2), np.int64)
    indices[[277, 290], 1] = 12, 13
    np.save(tmp_path / "i.npy", indices)
    model = model_file(parse_model(text, {"table": floats(10)}), tmp_path)
    arguments = "run", model, "-i", tmp_path / "i.npy", "--rebatch"
    found = weft(*arguments, "--devices", place.devices, *streams, status=1, ranks=place.ranks)
    assert own_lines(found.stderr)[-1] == own_lines(weft(*arguments, status=1).stderr)[-1]


@on(gpus(1))
def test_a_limit_on_activations_makes_pieces(run):
    model, inputs = chain(2, sample=16), {"x": floats(32, 16, WIDTH)}
    found = run(model, inputs, "--memory-limit", 2 * LAYER_BYTES + 6 * 16 * WIDTH * 4)
    assert_close(found.outputs, run_reference(model, inputs))
    assert max(np.prod(args["shape"]) for args in found.nodes("MatMul")) <= 6 * 16 * WIDTH


@pytest.mark.parametrize("place", PLACES[1:] if SWEEP else [CPU_AND_GPUS, TWO_RANKS], ids=str)
def test_a_limit_on_weights_makes_stages(run):
    model, inputs = chain(4), {"x": floats(8, 4, WIDTH)}
    found = run(model, inputs, "--memory-limit", 3 * LAYER_BYTES)
    assert_close(found.outputs, run_reference(model, inputs))
    assert all(len(layers) <= 2 for layers in layers_by_device(found).values())


def test_a_gpu_that_is_too_small_for_the_batch_runs_it_in_pieces(simulator):
    """No option says so: the limit is what the driver reports as free."""
    simulator.set(memory_mb=24)
    model = parse_model("g (float[N,65536] x) => (y) { y = Neg(x) }")
    x = floats(64, 65536)
    found = run_model(model, {"x": x}, "cuda:0")
    assert_close(found.outputs, {"y": -x})
    assert len(found.nodes("Neg")) > 1


@pytest.mark.parametrize("place", [CPU_AND_GPUS], ids=str)
def test_pinned_nodes_move_between_the_cpu_and_gpus(run):
    model, inputs = chain(4), {"x": floats(6, 4, WIDTH)}
    pins = "layer0=cuda:1", "layer1=cpu", "layer2=cuda:0", "layer3=cuda:1"
    found = run(model, inputs, *(word for pin in pins for word in ("--pin", pin)))
    assert layers_by_device(found) == {"cuda:1": {0, 3}, "cpu": {1}, "cuda:0": {2}}
    assert_close(found.outputs, run_reference(model, inputs))
