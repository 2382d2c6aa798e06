"""weft run --stop-at-nan."""

import re

import numpy as np
import pytest
from conftest import assert_same_bits, device_list, parse_model, run_model
from probed import (
    BRANCHING,
    ESCAPED,
    HOSTILE,
    NETWORK,
    PICTURES,
    command,
    copy,
    every_tensor,
    named,
    normal,
    rename,
    weights,
)

STOP = "--stop-at-nan"


def complaint(model, inputs, folder, *options, **settings):
    done = command("run", model, inputs, folder, STOP, *options, status=1, **settings)
    assert done.stdout == ""
    (line,) = [line for line in done.stderr.splitlines() if line.startswith("weft: ")]
    return line


def position(index):
    return "[" + ",".join(map(str, index)) + "]"


def as_onnx_runtime_has_it(model, inputs):
    """The words for the first tensor in which it finds a NaN."""
    tensors = every_tensor(model, inputs)
    name = next(name for name, array in tensors.items() if np.isnan(array).any())
    node = next(node for node in model.graph.node if name in node.output)
    array, places = tensors[name], np.argwhere(np.isnan(tensors[name]))
    count = "1 NaN" if len(places) == 1 else f"{len(places)} NaNs, the first"
    return (
        f'node "{node.name}" ({node.op_type}): its result "{name}", {array.dtype} '
        f"{position(array.shape)}, has {count} at {position(places[0])};"
    )


def with_logarithm():
    """Only the last picture has a negative number under the logarithm, which lies between fused
    nodes in another layout. The first picture gets a NaN too, but later."""
    model = parse_model(
        """g (float[batch,3,6,6] x) => (float[batch,4,6,6] y) {
            conv = Conv(x, ones)  shifted = Add(conv, one)  log = Log(shifted)
            second = Conv(log, w)  less = Sub(second, large)  y = Sqrt(less)
        }""",
        weights(w=(4, 4, 1, 1))
        | {"ones": np.ones((4, 3, 1, 1), np.float32), "large": np.float32(100)}
        | {"one": np.array([9, 9, 1, 1], np.float32).reshape(4, 1, 1)},
    )
    x = np.ones((5, 3, 6, 6), np.float32)
    x[4, 1, 3, 2] = x[4, 0, 5, 1] = -5
    return named(model, " node"), {"x": x}


def test_the_earliest_node_is_named_alike_however_the_work_is_divided(tmp_path):
    model, inputs = with_logarithm()
    said = complaint(model, inputs, tmp_path, "-o", tmp_path / "out.npz")
    assert as_onnx_runtime_has_it(model, inputs) in said
    assert said.endswith('its inputs are finite; there "shifted" is -2')
    assert not (tmp_path / "out.npz").exists()
    for options in (
        ("--devices", device_list(2)),
        ("--devices", device_list(3), "--streams", "3", "--verify"),
        ("--devices", device_list(2), "--strategy", "pipeline", "--pin", "y*=cpu:0"),
        ("--memory-limit", "6K"),
        ("--tensor", "conv"),
    ):
        assert complaint(model, inputs, tmp_path, *options) == said
    assert complaint(model, inputs, tmp_path, ranks=2) == said


def test_on_simulated_gpus(tmp_path, simulator):
    model, inputs = with_logarithm()
    said = complaint(model, inputs, tmp_path, "--devices", "cuda:0,cuda:1")
    assert as_onnx_runtime_has_it(model, inputs) in said


def test_a_sound_model_gives_what_it_gives_without_the_check():
    checked = run_model(NETWORK, PICTURES, device_list(2), STOP).outputs
    assert_same_bits(checked, run_model(NETWORK, PICTURES).outputs)


def test_an_overflow_is_traced_to_its_start(tmp_path):
    model = parse_model(
        """g (float[N,3] x) => (float[N,3] y) {
            e = Exp(x)  s = ReduceSum(e, axes)  y = Div(e, s)
        }""",
        {"axes": [1]},
    )
    x = np.zeros((4, 3), np.float32)
    x[2, 1] = 100
    said = complaint(named(model), {"x": x}, tmp_path, "--devices", device_list(2))
    assert as_onnx_runtime_has_it(model, {"x": x}) in said
    assert 'its input "s" already has 1 infinity at [2,0], from node "e" (Exp)' in said
    assert said.endswith('there "e" is inf and "s" is inf')


def test_a_nan_that_was_given_is_blamed_on_the_input_or_the_weight(tmp_path):
    text = "g (float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }"
    x, w = normal(4, 3), normal(3, 3)
    bad_x, bad_w = x.copy(), w.copy()
    bad_x[3, 1] = bad_w[0, 2] = np.nan
    for x_, w_, words in [
        (bad_x, w, 'its input "x" already has 1 NaN at [3,1], from the model\'s input "x"'),
        (x, bad_w, 'its input "w" already has 1 NaN at [0,2], from the model\'s weight "w"'),
    ]:
        model = named(parse_model(text, {"w": w_}))
        said = complaint(model, {"x": x_}, tmp_path)
        assert as_onnx_runtime_has_it(model, {"x": x_}) in said and words in said


MASKED = """g (float[N,4] x, bool[N,4] mask) => (float[N,4] y) {
    scores = Where(mask, x, lowest)  p = Softmax(scores)  %s
}"""
CONSTANTS = {"lowest": np.float32(-np.inf), "zero": np.float32(0)}


def test_a_mask_of_minus_infinity_is_no_alarm_unless_it_covers_a_row(tmp_path):
    model = named(parse_model(MASKED % "y = Neg(p)", CONSTANTS))
    inputs = {"x": normal(3, 4), "mask": np.tri(3, 4, dtype=bool)}
    assert command("run", model, inputs, tmp_path, STOP).stderr == ""
    inputs["mask"][1] = False
    said = complaint(model, inputs, tmp_path)
    assert as_onnx_runtime_has_it(model, inputs) in said
    assert 'from node "scores" (Where)' in said
    handled = parse_model(MASKED % "bad = IsNaN(p)  y = Where(bad, zero, p)", CONSTANTS)
    assert command("run", handled, inputs, tmp_path, STOP).stderr == ""


@pytest.mark.parametrize(
    "rest",
    ["y = Abs(x)", "small = Less(log, x)  y = Where(small, x, x)"],
    ids=["unread", "swallowed"],
)
def test_a_nan_that_reaches_no_output_is_found(tmp_path, rest):
    model = named(parse_model(f"g (float[N,3] x) => (float[N,3] y) {{ log = Log(x)  {rest} }}"))
    inputs = {"x": normal(4, 3)}
    assert np.isfinite(run_model(model, inputs).outputs["y"]).all()
    assert as_onnx_runtime_has_it(model, inputs) in complaint(model, inputs, tmp_path)


def test_a_nan_in_an_input_that_is_replaced_is_only_noted(tmp_path):
    model = parse_model(
        "g (float[2] x) => (bool[2] y) { y = Less(x, zero) }", {"zero": np.float32(0)}
    )
    said = command("run", model, {"x": np.float32([1, np.nan])}, tmp_path, STOP).stderr
    assert 'input "x" has a NaN, but no node passes it on' in said


def test_an_output_that_is_a_nan_constant_fails_too(tmp_path):
    model = parse_model(
        "g (float[1] x) => (float[1] y, float[1] w) { y = Neg(x) }", {"w": np.float32([np.nan])}
    )
    assert 'output "w" has a NaN' in complaint(model, {"x": normal(1)}, tmp_path)


def test_only_the_branch_that_is_taken_counts(tmp_path):
    x = np.ones((4, 3), np.float32)
    command("run", BRANCHING, {"x": x}, tmp_path, STOP)
    x[3, 1] = -4
    for count in 1, 2:
        said = complaint(BRANCHING, {"x": x}, tmp_path, "--devices", device_list(count))
        assert '(Sqrt): its result "root", float32 [4,3], has 1 NaN at [3,1]' in said
        assert said.endswith('there "x" is -4')


def test_a_nan_goes_before_the_bad_index_that_follows_from_it(tmp_path):
    model = parse_model(
        """g (float[N] x) => (float[N] y) {
            root = Sqrt(x)  fine = Less(root, nine)  index = Where(fine, first, beyond)
            picked = Gather(table, index)  y = Neg(picked)
        }""",
        weights(table=(4,)) | {"nine": np.float32(9), "first": np.int64(0), "beyond": np.int64(7)},
    )
    said = complaint(named(model), {"x": np.float32([1, 4, -1])}, tmp_path)
    assert 'node "root" (Sqrt)' in said and "1 NaN at [2]" in said
    inputs = {"x": np.float32([1, 4, 100])}
    plain = command("run", model, inputs, tmp_path, status=1).stderr
    assert complaint(model, inputs, tmp_path) == plain.strip()


@pytest.mark.parametrize("dtype", ["float16", "double"])
def test_other_float_types(tmp_path, dtype):
    model = named(
        parse_model(f"g ({dtype}[N,3] x) => ({dtype}[N,3] y) {{ a = Neg(x)  y = Sqrt(a) }}")
    )
    inputs = {"x": normal(4, 3).astype(dtype)}
    assert as_onnx_runtime_has_it(model, inputs) in complaint(model, inputs, tmp_path)


def test_an_overflow_of_a_reduced_precision_is_seen(tmp_path):
    model = parse_model(
        "g (float[N,8] x) => (float[N,8] y) { a = MatMul(x, w)  b = Relu(a)  y = MatMul(b, v) }",
        {"w": np.full((8, 8), 100, np.float32), "v": np.eye(8, dtype=np.float32)},
    )
    inputs = {"x": np.full((2, 8), 1000, np.float32)}  # "a" is 800,000, and float16 ends at 65,504
    command("run", model, inputs, tmp_path, STOP)
    said = complaint(model, inputs, tmp_path, "--precision", "fp16")
    assert 'node "y" (MatMul)' in said and 'from node "a" (MatMul)' in said


def test_positions_count_in_the_whole_of_a_rebatched_or_ragged_tensor(tmp_path):
    model = parse_model("g (float[1,3] x) => (float[1,3] y) { y = Log(x) }")
    x = np.ones((200, 3), np.float32)
    x[150, 2] = -1
    assert "[200,3], has 1 NaN at [150,2]" in complaint(model, {"x": x}, tmp_path, "--rebatch")
    ragged = parse_model(
        """g (float[N,3] x) => (float[K] y) {
            keep = Less(x, one)  i = NonZero(keep)  t = Transpose(i)
            rows = GatherND(x, t)  y = Log(rows)
        }""",
        {"one": np.float32(1)},
    )
    x[20, 0] = x[120, 1] = 0.5
    said = complaint(named(ragged), {"x": x}, tmp_path, "--devices", device_list(3))
    assert as_onnx_runtime_has_it(ragged, {"x": x}) in said


def test_the_search_needs_no_more_memory_for_a_deeper_model(tmp_path):
    """All its tensors together have 100 times the input's bytes, and the limit is 6 times."""
    layers = " ".join(f"t{i + 1} = Cos(t{i})" for i in range(100))
    model = parse_model(
        f"g (float[1,65536] t0) => (float[1,65536] y) {{ {layers} n = Neg(t100) y = Log(n) }}"
    )
    said = complaint(model, {"t0": normal(1, 65536)}, tmp_path, "--memory-limit", "1536K")
    assert re.search(r'node "y" \(Log\).* has 65536 NaNs', said)


def test_names_stay_text(tmp_path):
    model, inputs = with_logarithm()
    model = named(rename(rename(copy(model), "log", HOSTILE), "shifted", HOSTILE + "2"))
    said = complaint(model, inputs, tmp_path)
    assert said.count(ESCAPED) == 3 and "\x1b" not in said
