"""Memory limits, pieces, pipelines and pins: each gives the answer of one device."""

import json
import re

import numpy as np
import pytest
from conftest import (
    ROOT,
    assert_close,
    assert_same_bits,
    device_list,
    load_arrays,
    model_file,
    parse_model,
    run_model,
    run_reference,
    weft,
)

CASES = ROOT / "tests" / "cases"
NAMES = sorted(folder.name for folder in CASES.iterdir() if (folder / "case.json").exists())
WIDTH, KIB = 256, 1024
LAYER_BYTES = WIDTH * WIDTH * 4


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def chain(layers, tail="y = Identity(h)", sample="4"):
    """Equal layers of 256 KiB of weights, named layer0 and so on."""
    names = ["x", *(f"h{i}" for i in range(1, layers)), "h"]
    body = " ".join(
        f"[layer{i}] p{i} = MatMul({names[i]}, w{i}) [tanh{i}] {names[i + 1]} = Tanh(p{i})"
        for i in range(layers)
    )
    weights = {f"w{i}": random(WIDTH, WIDTH, seed=i) / 16 for i in range(layers)}
    header = f"g (float[N,{sample},{WIDTH}] x) => (float[N,{sample},{WIDTH}] y)"
    return parse_model(f"{header} {{ {body} {tail} }}", weights)


def bench(model, folder, shape, *options, status=0):
    arguments = "--shape", shape, "--runs", 1, "--warmup", 0, "--json", "--verify"
    return weft("bench", model_file(model, folder), *arguments, *options, status=status)


def layers_by_device(run):
    found = {}
    for event in run.trace:
        if "MatMul" in event.get("args", {}).get("ops", []):
            found.setdefault(event["args"]["device"], set()).add(int(event["name"][len("layer") :]))
    return found


LAYOUTS = {
    "pieces": (1, "--strategy", "pieces"),
    "single samples": (2, "--micro-batch", 1),
    "two stages": (2, "--strategy", "pipeline"),
    "four stages": (4, "--strategy", "pipeline", "--micro-batch", 2),
    "all pinned": (3, "--pin", "*=cpu:2"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", NAMES)
def test_the_cases_hold_in_every_layout(name, layout):
    count, *options = LAYOUTS[layout]
    folder = CASES / name
    inputs = load_arrays(folder / "inputs.npz")
    run = run_model(folder / "model.onnx", inputs, device_list(count), *options)
    assert_close(run.outputs, load_arrays(folder / "expected.npz"))


@pytest.mark.parametrize("options", [("--micro-batch", 1), ("--strategy", "pipeline")])
@pytest.mark.parametrize("name", ["across_batch", "rois", "scores"])
def test_pieces_and_stages_span_ranks(name, options):
    folder = CASES / name
    inputs = load_arrays(folder / "inputs.npz")
    run = run_model(folder / "model.onnx", inputs, "cpu", *options, ranks=2)
    assert_close(run.outputs, load_arrays(folder / "expected.npz"))
    assert {args["device"] for args in run.nodes()} == {"rank0/cpu", "rank1/cpu"}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["rois", "targets"])
def test_a_bad_index_gets_the_same_message_in_every_layout(name, layout):
    count, *options = LAYOUTS[layout]
    arguments = "run", CASES / name / "model.onnx", "-i", CASES / name / "bad_index.npz"
    found = weft(*arguments, "--devices", device_list(count), *options, status=1).stderr
    assert found.splitlines()[-1] == weft(*arguments, status=1).stderr.splitlines()[-1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_bits(layout):
    count, *options = LAYOUTS[layout]
    model, inputs = chain(4), {"x": random(7, 4, WIDTH)}
    alone = run_model(model, inputs).outputs
    assert_close(alone, run_reference(model, inputs))
    assert_same_bits(run_model(model, inputs, device_list(count), *options).outputs, alone)


def test_what_fits_is_simply_split(tmp_path):
    done = bench(chain(2), tmp_path, "8x4x256", "--devices", device_list(2), "--memory-limit", "1M")
    assert "strategy" not in done.stderr


def test_pieces_share_their_memory_and_keep_no_outputs(tmp_path):
    model, inputs = chain(2, sample="64"), {"x": random(32, 64, WIDTH)}
    sample_bytes = 64 * WIDTH * 4
    limit = 2 * LAYER_BYTES + 5 * sample_bytes
    done = bench(model, tmp_path, "32x64x256", "--memory-limit", limit)
    assert "strategy pieces" in done.stderr
    assert 2 * LAYER_BYTES + sample_bytes < json.loads(done.stdout)["peak_bytes"] <= limit
    run = run_model(model, inputs, "cpu", "--memory-limit", limit)
    assert max(args["shape"][0] for args in run.nodes("MatMul")) <= 5 * 64
    assert_same_bits(run.outputs, run_model(model, inputs).outputs)


@pytest.mark.parametrize(
    ("count", "ranks", "strategy"),
    [(1, None, "auto"), (2, None, "auto"), (2, None, "pipeline"), (1, 2, "auto")],
)
def test_pieces_do_not_keep_their_features_until_all_rows_are_routed(count, ranks, strategy):
    """The features of the whole batch take 2 MiB."""
    text = """g (float[N,64,256] x, int64[K,2] places) => (float[K,256] y) {
        p = MatMul(x, w)
        h = Tanh(p)
        y = GatherND(h, places)
    }"""
    model = parse_model(text, {"w": random(WIDTH, WIDTH) / 16})
    places = np.random.default_rng(0).integers(0, 32, (40, 2))
    inputs = {"x": random(32, 64, WIDTH), "places": places}
    options = "--memory-limit", "768K", "--strategy", strategy
    run = run_model(model, inputs, device_list(count), *options, ranks=ranks)
    assert_close(run.outputs, run_reference(model, inputs))


def test_weights_that_do_not_fit_are_cut_into_balanced_stages():
    model, inputs = chain(6), {"x": random(8, 4, WIDTH)}
    run = run_model(model, inputs, device_list(3), "--memory-limit", 5 * LAYER_BYTES)
    assert layers_by_device(run) == {"cpu:0": {0, 1}, "cpu:1": {2, 3}, "cpu:2": {4, 5}}
    assert_close(run.outputs, run_reference(model, inputs))


def test_devices_that_the_stages_leave_over_form_a_second_pipeline():
    model, inputs = chain(4), {"x": random(8, 4, WIDTH)}
    run = run_model(model, inputs, device_list(4), "--memory-limit", 3 * LAYER_BYTES)
    first, second = {0, 1}, {2, 3}
    expected = {"cpu:0": first, "cpu:1": second, "cpu:2": first, "cpu:3": second}
    assert layers_by_device(run) == expected
    assert_close(run.outputs, run_reference(model, inputs))


def test_one_sample_runs_through_the_stages():
    model, inputs = chain(4), {"x": random(1, 4, WIDTH)}
    run = run_model(model, inputs, device_list(2), "--memory-limit", 3 * LAYER_BYTES)
    assert layers_by_device(run) == {"cpu:0": {0, 1}, "cpu:1": {2, 3}}
    assert_close(run.outputs, run_reference(model, inputs))


def test_a_stage_does_not_keep_its_results_for_all_pieces(tmp_path):
    sample_bytes = 64 * WIDTH * 4
    options = "--devices", device_list(2), "--strategy", "pipeline", "--micro-batch", 1
    done = bench(chain(2, sample="64"), tmp_path, "32x64x256", *options)
    assert json.loads(done.stdout)["peak_bytes"] <= LAYER_BYTES + 5 * sample_bytes


@pytest.mark.parametrize("samples", [130, 1001])
@pytest.mark.parametrize("options", [(), ("--strategy", "pipeline")])
def test_more_pieces_than_a_plan_holds_run_in_rounds(samples, options):
    """The mean's divisor is the size of the whole batch, which no piece has."""
    text = """g (float[3,N,256] x, float[256] b)
        => (float[3,N,256] y, float[M,256] z, float[256] c) {
        s = Shape<start=1, end=2>(x)
        n = Cast<to=1>(s)
        p = MatMul(x, w)
        q = Add(p, b)
        y = Div(q, n)
        r = MatMul(y, w)
        z = Reshape(r, rows)
        c = Neg(b)
    }"""
    model = parse_model(text, {"w": random(WIDTH, WIDTH) / 16, "rows": np.array([-1, WIDTH])})
    inputs = {"x": random(3, samples, WIDTH), "b": random(WIDTH)}
    given = "--batch-axis", "x=1", "--micro-batch", 2
    run = run_model(model, inputs, device_list(2), *given, *options)
    assert_close(run.outputs, run_reference(model, inputs))
    assert_same_bits(run.outputs, run_model(model, inputs).outputs)


def test_a_limit_that_needs_more_than_64_pieces_is_kept(tmp_path):
    limit = 2 * LAYER_BYTES + 40 * KIB
    done = bench(chain(2), tmp_path, "2000x4x256", "--memory-limit", limit)
    assert "rounds" in done.stderr
    assert json.loads(done.stdout)["peak_bytes"] <= limit


@pytest.mark.parametrize(
    "tail",
    [
        "m = ReduceMean<axes=[0]>(h) y = Sub(h, m)",
        """s = Shape<end=1>(h) n = Squeeze(s) zero = Constant<value_int=0>()
           one = Constant<value_int=1>() i = Range(zero, n, one) f = Cast<to=1>(i)
           axes = Constant<value_ints=[1,2]>() u = Unsqueeze(f, axes) y = Add(h, u)""",
    ],
    ids=["mean over the batch", "position in the batch"],
)
def test_samples_that_cannot_be_computed_apart_never_run_in_rounds(tail, tmp_path):
    model, inputs = chain(1, tail), {"x": random(200, 4, WIDTH)}
    done = bench(model, tmp_path, "200x4x256", "--batch-axis", "x=0", "--micro-batch", 2, status=1)
    assert "at most 64" in done.stderr
    run = run_model(model, inputs, "cpu", "--batch-axis", "x=0", "--micro-batch", 4)
    assert_close(run.outputs, run_reference(model, inputs))


@pytest.mark.parametrize("count", [1, 2])
def test_a_refusal_names_a_limit_that_works(count, tmp_path):
    options = chain(6), tmp_path, "8x4x256", "--devices", device_list(count), "--memory-limit"
    message = bench(*options, "600K", status=1).stderr
    weights = r"1\.5 MiB" if count == 1 else r"768\S* KiB"
    for part in ("limit is 600 KiB", f"{weights} for weights", '"layer', "more devices"):
        assert re.search(part, message)
    enough = int(re.search(r"memory-limit of (\d+)K", message)[1])
    assert json.loads(bench(*options, f"{enough}K").stdout)["peak_bytes"] <= enough * KIB
    bench(*options, f"{enough - 1}K", status=1)


def test_a_bad_index_is_named_where_the_whole_batch_does_not_fit(tmp_path):
    text = """g (float[N,64,256] x, int64[K,2] at) => (float[K,256] y) {
        h = Tanh(x)
        y = GatherND(h, at)
    }"""
    places = np.zeros((9, 2), np.int64)
    places[7, 0] = 32
    np.savez(tmp_path / "in.npz", x=random(32, 64, WIDTH), at=places)
    arguments = model_file(parse_model(text), tmp_path), "-i", tmp_path / "in.npz"
    message = weft("run", *arguments, "--memory-limit", "512K", status=1).stderr
    for part in ("GatherND", "index 32 in row 7", "-32 to 31", "may count within a piece"):
        assert part in message


def test_a_forced_strategy_is_not_left_for_one_that_fits(tmp_path):
    options = chain(4), tmp_path, "8x4x256", "--devices", device_list(2), "--memory-limit", "800K"
    bench(*options)
    for strategy in ("split", "pieces"):
        assert "leaving strategy" in bench(*options, "--strategy", strategy, status=1).stderr


def test_the_allocator_bounds_what_only_the_data_decides(tmp_path):
    text = """g (float[N] x) => (float y) {
        i = NonZero(x)
        f = Cast<to=1>(i)
        y = ReduceSum<keepdims=0>(f)
    }"""
    model, file = model_file(parse_model(text), tmp_path), tmp_path / "x.npy"
    np.save(file, np.float32(np.arange(100000) < 10))
    weft("run", model, "-i", file, "--memory-limit", "256K")
    np.save(file, np.ones(100000, np.float32))
    message = weft("run", model, "-i", file, "--memory-limit", "256K", status=1).stderr
    assert "NonZero" in message
    assert "memory limit of 256 KiB" in message


def test_a_plan_that_the_data_outgrows_gives_way_to_a_leaner_one():
    tail = "i = NonZero(h) f = Cast<to=1>(i) y = ReduceMax<axes=[1]>(f)"
    model, inputs = chain(8, tail), {"x": random(8, 4, WIDTH)}
    model.graph.output[0].type.tensor_type.ClearField("shape")
    run = run_model(model, inputs, device_list(2), "--memory-limit", 8 * LAYER_BYTES + 80 * KIB)
    assert all(len(layers) < 8 for layers in layers_by_device(run).values())
    assert_close(run.outputs, run_reference(model, inputs))


def test_pinned_nodes_run_where_they_are_told():
    model, inputs = chain(4), {"x": random(6, 4, WIDTH)}
    pins = "--pin", "layer[0-2]=cpu:2", "--pin", "layer1=cpu:0"
    run = run_model(model, inputs, device_list(3), *pins)
    assert layers_by_device(run) == {"cpu:0": {1, 3}, "cpu:1": {3}, "cpu:2": {0, 2, 3}}
    assert_close(run.outputs, run_reference(model, inputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--pin", "head*=cpu"), 'pattern "head*" matches no node'),
        (("--pin", "layer0=cpu:7"), '"cpu:7" is not among the devices'),
        (("--pin", "layer0"), "PATTERN=DEVICE"),
        (("--strategy", "fast"), "auto, split, pieces or pipeline"),
        (("--strategy", "split", "--micro-batch", 2), "does not go with"),
        *((("--memory-limit", bad), "such as") for bad in ("0", "64MB", "M", "1e9", "9" * 400)),
    ],
)
def test_bad_options_are_named(options, message, tmp_path):
    assert message in bench(chain(1), tmp_path, "2x4x256", *options, status=2).stderr


def test_inspect_tells_the_stages(tmp_path):
    options = "--shape", "8x4x256", "--devices", device_list(2), "--memory-limit", "0.75MiB"
    text = weft("inspect", model_file(chain(4), tmp_path), *options).stdout
    assert "strategy pipeline: 2 stages, 8 pieces of up to 1 sample" in text
    assert 'stage 2 on cpu:1, from node "layer2": 50% of the work, 512' in text
