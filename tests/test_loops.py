"""Loop, Scan and sequences against ONNX Runtime, unrolled and as loops that the executor runs."""

import json

import numpy as np
import onnx
import pytest
from conftest import (
    assert_close,
    assert_same_bits,
    model_file,
    parse_model,
    run_model,
    run_reference,
    weft,
)
from looping import COUNTED, LISTS, RAGGED, ROWS, STEP, UNCOUNTED, branch, example, loop
from test_operators import build, ints, random
from test_training import PLAIN, train

TWO = "cpu:0,cpu:1"


def check(model, inputs):
    alone = run_model(model, inputs).outputs
    assert_close(alone, run_reference(model, inputs))
    assert_close(run_model(model, inputs, TWO).outputs, alone, 1e-6)


def command(verb, folder, model, inputs, *options, status=0):
    np.savez(folder / "in.npz", **inputs)
    return weft(verb, model_file(model, folder), "-i", folder / "in.npz", *options, status=status)


def loop_count(folder, model, inputs):
    return command("inspect", folder, model, inputs, "--after", "lower").stdout.count(" = loop ")


def failure(folder, model, inputs, *options):
    return command("run", folder, model, inputs, *options, status=1).stderr


# ---- Loop ----


@pytest.mark.parametrize("known", [True, False], ids=["unrolled", "run_time"])
@pytest.mark.parametrize("name", COUNTED | LISTS)
def test_trips(name, known):
    check(*example((COUNTED | LISTS)[name], 4, known))


@pytest.mark.parametrize("name", COUNTED)
def test_no_trips(name):
    """ONNX Runtime takes the shape of an empty result from the file, where these state none."""
    model, inputs = example(COUNTED[name], 0)
    found, expected = run_model(model, inputs, TWO).outputs, run_reference(model, inputs)
    for output, array in expected.items():
        if array.shape == (0,):
            expected[output] = array.reshape(0, *found[output].shape[1:])
    assert_close(found, expected)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("trips", [0, -2])
def test_an_empty_result_has_the_shape_of_a_trips(trips, known):
    found = run_model(*example(COUNTED["recurrence"], trips, known)).outputs
    assert found["y1"].shape == (0, 5, 3)
    np.testing.assert_array_equal(found["y"], random(5, 3))


@pytest.mark.parametrize("name", UNCOUNTED)
def test_trips_that_follow_from_the_data(name):
    check(*example(UNCOUNTED[name]))


def test_few_known_trips_are_unrolled_and_divided(tmp_path):
    model, inputs = example(COUNTED["recurrence"], 4, known=True)
    assert loop_count(tmp_path, model, inputs) == 0
    products = run_model(model, inputs, TWO).nodes("MatMul")
    assert sorted(args["shape"][0] for args in products) == [2] * 4 + [3] * 4
    assert loop_count(tmp_path, *example(UNCOUNTED["counted_by_the_condition"])) == 0
    assert loop_count(tmp_path, *example(UNCOUNTED["too_many_to_unroll"])) == 1


def test_inspect_shows_a_loop_and_why_its_inputs_are_gathered(tmp_path):
    model, inputs = example("z = MatMul(x, w) " + loop("y", "n, yes, z", ["h"], ["g"], STEP), 4)

    def inspect(*options):
        return command("inspect", tmp_path, model, inputs, "--devices", TWO, *options).stdout

    assert "gathered because loop" in inspect("--after", "place")
    assert "MatMul" in inspect("--after", "plan").split("body\n")[1]
    stage = json.loads(inspect("--json", "--after", "plan"))
    assert '"name": "body"' in json.dumps(stage)
    assert "cluster" in inspect("--dot")
    assert "Loop" in inspect()


def test_a_body_may_declare_its_trip_as_a_vector():
    nodes = """y = Loop(n, yes) <body = b (int64[1] i, bool c) => (bool c2, o) {
        c2 = Identity(c) o = Concat<axis = 0>(i, v3) }>"""
    for known in True, False:
        check(*example(nodes, 3, known))


def test_what_must_be_known_in_a_body_is_had_by_unrolling(tmp_path):
    body = "r = Mod(i, i2) axes = Unsqueeze(r, v0) m = ReduceMax(h, axes) g = Sub(h, m)"
    model, inputs = example(loop("y", "n, yes, x", ["h"], ["g"], body), 3)
    check(model, inputs)
    assert loop_count(tmp_path, model, inputs) == 0


def test_a_first_trip_may_change_a_rank_though_the_data_counts_the_trips(tmp_path):
    nodes = "keep = Greater(x, zero) at = NonZero(keep) size = Shape<start = 1>(at) "
    nodes += "n = Squeeze(size) " + loop("y", "n, yes, one", ["h"], ["g"], "g = Add(h, x)")
    model, inputs = example(nodes, samples=30)
    check(model, inputs)
    assert "makes no trip" in failure(tmp_path, model, {"x": -abs(inputs["x"])})


@pytest.mark.parametrize("name", ["nested", "growing_and_read"])
def test_loops_on_ranks(name):
    model, inputs = example("z = Relu(x) y9 = MatMul(z, w) " + COUNTED[name], 3)
    assert_same_bits(run_model(model, inputs, ranks=2).outputs, run_model(model, inputs).outputs)


def test_each_sample_of_a_rebatched_model_makes_its_own_trips():
    nodes = UNCOUNTED["until_small"].replace("y, y1 =", "y, tops =")
    model, _ = example(nodes)
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, [1, 3]))
    x = np.float32([[1, 0, 0], [90, 2, 3], [0, 7, 1]])
    expected = np.concatenate([run_reference(model, {"x": row[None]})["y"] for row in x])
    assert_close(run_model(model, {"x": x}, TWO, "--rebatch").outputs, {"y": expected})


# ---- Scan ----

SCAN_BODY = "body = b (h, a, c) => (g, o, p) { s = Mul(a, c) g = Add(h, s) o = Neg(g) p = Abs(a) }"


@pytest.mark.parametrize("length", [4, 300], ids=["unrolled", "run_time"])
def test_scan_axes_and_directions(length):
    nodes = f"""y, y1, y2 = Scan(first, x, z) <num_scan_inputs = 2, scan_input_axes = [1, -1],
        scan_input_directions = [0, 1], scan_output_axes = [-1, 1],
        scan_output_directions = [1, 0], {SCAN_BODY}>"""
    inputs = {"first": random(5, 2), "x": random(5, length, 2), "z": random(5, 2, length)}
    check(build(nodes, inputs), inputs)


@pytest.mark.parametrize("lengths", [None, "input", "constant"])
def test_the_scan_of_opset_8_has_a_batch_and_lengths(lengths):
    nodes = f"""y, y1, y2 = Scan({"lengths" if lengths else '""'}, first, x, z)
        <num_scan_inputs = 2, directions = [0, 1], {SCAN_BODY}>"""
    inputs = {"first": random(3, 2), "x": random(3, 4, 2), "z": random(3, 4, 2) + 1}
    weights = {}
    if lengths:
        (inputs if lengths == "input" else weights)["lengths"] = ints(4, 1, 3)
    model = build(nodes, inputs, weights, opset=8)
    for port in (*(body := model.graph.node[0].attribute[-1].g).input, *body.output):
        port.CopyFrom(onnx.helper.make_tensor_value_info(port.name, 1, [2]))
    check(model, inputs)


# ---- Sequences and optionals from branches ----

BRANCHES = {
    "lists_of_two_lengths": branch(
        "list", "flag", "t_list = SequenceConstruct(x, w)", "e_list = SplitToSequence(w)"
    )
    + "y = ConcatFromSequence<axis = 0>(list) y1 = SequenceAt(list, i1)",
    "lists_of_one_length": branch(
        "list", "flag", "t_list = SequenceConstruct(x, one)", "e_list = SequenceConstruct(w, one)"
    )
    + "y = SequenceAt(list, i0) y1 = SequenceAt(list, i1)",
    "optional": branch(
        "maybe", "flag", "t_maybe = Optional(x)", "e_maybe = Optional<type = float[N,3]>()"
    )
    + "y = OptionalHasElement(maybe) "
    + branch("z", "y", "t_z = OptionalGetElement(maybe)", "e_z = Identity(w)")
    + "y1 = Neg(z)",
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", BRANCHES)
def test_branches_give_sequences_and_optionals(name, sign):
    model, inputs = example("top = ReduceMax<keepdims = 0>(x) flag = Greater(top, zero) "
                            + BRANCHES[name], samples=30)  # fmt: skip
    check(model, {"x": sign * abs(inputs["x"])})


def test_the_command_names_the_items_of_sequences(tmp_path):
    model = parse_model("""g (seq(float[N]) list, optional(float[2]) extra)
        => (seq(float[M]) shorter, optional(float[2]) same) {
        shorter = SequenceErase(list) same = Identity(extra) }""")
    a, b = random(3), random(2)
    found = run_model(model, {"list[1]": b, "list[0]": np.float64(a), "extra": b}).outputs
    assert_same_bits(found, {"shorter[0]": a, "same": b})
    assert list(run_model(model, {"list[0]": a}, TWO).outputs) == ["shorter[]"]
    assert "outside a sequence of 0" in failure(tmp_path, model, {"list[]": a[:0]})
    assert "none is 'list[0]'" in failure(tmp_path, model, {"list[1]": a})
    assert "call its items 'list[0]'" in failure(tmp_path, model, {"list": a})
    assert '"list" sequence of float32 [N]' in failure(tmp_path, model, {"extra": b})
    assert "must be tensors" in failure(tmp_path, model, {"list[0]": a}, "--rebatch")
    weft("bench", tmp_path / "model.onnx", "--runs", 1)
    weft("inspect", tmp_path / "model.onnx", "--after", "plan")


# ---- Failures ----


@pytest.mark.parametrize(
    ("nodes", "trips", "words"),
    [
        (loop("y", "n, yes", [], ["o"], "[pick] o = Gather(x, i)"), 9, ["(Loop)", '"pick"']),
        (loop("y", "n, yes", [], ["o"], ROWS + "o = Neg(rows)"), 2, ["differ along axis 0"]),
        (RAGGED + "y = ConcatFromSequence<axis = 0>(list)", 0, ["the sequence is empty"]),
        (RAGGED + "y = SequenceAt(list, i3)", 3, ["(SequenceAt)", "outside the sequence"]),
        (loop("y", "n, yes, x", [], ["g"], "g = Neg(x)"), 2, ["a body with 3 inputs, found 2"]),
        (loop("y", "n, yes", [], ["g"], "g = Neg(x) i_next = Neg(x)"), 2, ["one bool"]),
    ],
    ids=["index", "uneven_results", "empty", "position", "inputs", "condition"],
)
def test_failures_name_their_cause(tmp_path, nodes, trips, words):
    message = failure(tmp_path, *example(nodes, trips), "--devices", TWO)
    assert all(word in message for word in words), message


def test_an_endless_loop_obeys_the_timeout(tmp_path):
    model, inputs = example(loop("y", '"", "", x', ["h"], ["g"], "g = Neg(h)"))
    assert "timeout of 0.3 s" in failure(tmp_path, model, inputs, "--timeout", 0.3)


@pytest.mark.parametrize(
    "nodes",
    [
        loop("y", '"", ""', [], ["o"], "o = Neg(x)"),
        loop("y", "forever, flag, x", ["h"], ["g"], "g = Concat<axis = 0>(h, h)"),
    ],
    ids=["collecting", "doubling"],
)
def test_an_endless_loop_obeys_the_memory_limit(tmp_path, nodes):
    start = "top = ReduceMax<keepdims = 0>(x) flag = Greater(top, zero) "
    model, inputs = example(start + nodes, samples=1000)
    message = failure(tmp_path, model, inputs, "--memory-limit", "8M")
    assert "(Loop)" in message and "memory limit of 8 MiB" in message


def test_nested_loops_are_planned_in_bounded_time(tmp_path):
    body = "g20 = Concat<axis = 0>(h20, x)"
    for depth in reversed(range(20)):
        outer, inner = f"h{depth}", f"h{depth + 1}"
        body = f"s{depth} = Slice({outer}, v0, v1, v0) m{depth} = Add({outer}, s{depth}) " + loop(
            f"g{depth}", f"i3, yes, m{depth}", [inner], [f"g{depth + 1}"], body, trip=f"t{depth}"
        )
    model, inputs = example(f"h0 = Neg(x) {body} y = Neg(g0)")
    message = failure(tmp_path, model, inputs)
    assert "loops come to more than" in message


# ---- Training and quantizing ----

SCORE = "sq = Mul(last, last) y = ReduceMean<keepdims = 0>(sq)"


def test_the_gradient_through_an_unrolled_loop():
    model, inputs = example(loop("last", "n, yes, x", ["h"], ["g"], STEP) + SCORE, 300, known=True)
    trained = train(model, [inputs], "--loss", "output:y", *PLAIN, 1, "--steps", 1)
    (weight,) = (item for item in model.graph.initializer if item.name == "w")
    start, expected = onnx.numpy_helper.to_array(weight), np.zeros((3, 3), np.float32)
    for index in np.ndindex(3, 3):
        for step in 0.01, -0.01:
            moved = start.copy()
            moved[index] += step
            weight.CopyFrom(onnx.numpy_helper.from_array(moved, "w"))
            expected[index] += run_reference(model, inputs)["y"] / (2 * step)
    assert_close({"w": start - trained.weights["w"]}, {"w": expected}, 1e-2)


def test_a_loop_that_is_not_unrolled_has_no_gradient():
    nodes = "[repeat] " + loop("last", "n, yes, x", ["h"], ["g"], STEP) + SCORE
    model, inputs = example(nodes, 3)
    with pytest.raises(AssertionError, match=r'"repeat" \(Loop\).*only if it is unrolled'):
        train(model, [inputs], "--loss", "output:y", *PLAIN, 1, "--steps", 1)


@pytest.mark.parametrize("name", ["until_small", "too_many_to_unroll"])
def test_quantizing_leaves_loops_in_float(tmp_path, name):
    nodes = "z = MatMul(x, w) " + UNCOUNTED[name].replace(", x)", ", z)") + "y2 = MatMul(y, w)"
    nodes += "y3 = SplitToSequence(y2)"
    model, inputs = example(nodes, samples=32)
    np.savez(tmp_path / "data.npz", **inputs)
    quantized = tmp_path / "quantized.onnx"
    data = "--data", tmp_path / "data.npz", "--batch", 32, "--batch-axis", "x=0"
    weft("quantize", model_file(model, tmp_path), *data, "-o", quantized)
    assert sum(node.op_type == "QuantizeLinear" for node in onnx.load(quantized).graph.node) >= 2
    found, expected = run_model(quantized, inputs).outputs, run_reference(quantized, inputs)
    expected |= {f"y3[{i}]": item for i, item in enumerate(expected.pop("y3"))}
    assert_close(found, expected, 2e-2)
