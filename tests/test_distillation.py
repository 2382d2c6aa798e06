"""The loss distill of models that select rows, against the same sums in NumPy."""

import numpy as np
import onnx
import pytest
from conftest import ROOT, device_list, parse_model, relative_error, run_reference
from quantized import normal, quantize_to_bytes
from test_training import PLAIN, initializers, train

# Each of a sample's six rows has a box and a score.
HEAD = """g (float[N,6,8] x) => (float[M,5] found)
    <int64[1] zero = {0}, int64[1] two = {2}, int64[1] four = {4}, int64[1] five = {5},
     int64[2] as_rows = {-1, 5}, float overlap = {0.1}> {
    rows = MatMul(x, w)
    boxes = Slice(rows, zero, four, two)
    column = Slice(rows, four, five, two)
    scores = Squeeze(column, two)
    """
SELECTIONS = {
    "NonMaxSuppression": """
        by_class = Transpose<perm = [0, 2, 1]>(column)
        kept = NonMaxSuppression(boxes, by_class, four, overlap, least)
        outer = Constant<value_ints = [0, 2]>()
        places = Gather<axis = 1>(kept, outer)
        found = GatherND(rows, places) }""",
    "NonZero": """
        passes = Greater(scores, least)
        by_axis = NonZero(passes)
        places = Transpose(by_axis)
        found = GatherND(rows, places) }""",
    "Compress": """
        passes = Greater(scores, least)
        flat = Constant<value_ints = [-1]>()
        mask = Reshape(passes, flat)
        table = Reshape(rows, as_rows)
        found = Compress<axis = 0>(table, mask) }""",
    "TopK": """
        best, places = TopK<axis = 1>(column, two)
        their_boxes = GatherND<batch_dims = 1>(boxes, places)
        joined = Concat<axis = 2>(their_boxes, best)
        found = Reshape(joined, as_rows) }""",
}
X, TAUGHT = normal(5, 6, 8), normal(8, 5)
OWN = TAUGHT + normal(8, 5, seed=1, scale=0.5)


def selector(tail, weight, least=0.5):
    return parse_model(HEAD + tail, {"w": weight, "least": np.float32(least)})


def first_step(tmp_path, tail, *options, least=0.5, **settings):
    """The loss, and its gradient."""
    teacher = tmp_path / "teacher.onnx"
    onnx.save(selector(tail, TAUGHT, least), teacher)
    step = "--loss", "distill", "--teacher", teacher, *PLAIN, 1, "--steps", 1
    trained = train(selector(tail, OWN, least), [{"x": X}], *step, *options, **settings)
    return trained.losses[0], OWN - trained.weights["w"]


def chosen_rows(tail, weight):
    """Their numbers among all samples' rows, as ONNX Runtime selects them."""
    found = run_reference(selector(tail, weight), {"x": X})["found"]
    table = (X @ weight).reshape(-1, 5)
    return [int(np.abs(table - row).sum(1).argmin()) for row in found]


def assert_step(found, rows):
    inputs = X.reshape(-1, 8).astype(np.float64)
    errors = inputs @ (OWN - TAUGHT)
    loss, gradient = (errors**2).mean(), inputs.T @ errors * 2 / errors.size
    if rows:
        loss += np.abs(errors[rows]).mean()
        gradient += inputs[rows].T @ np.sign(errors[rows]) / errors[rows].size
    assert found[0] == pytest.approx(loss, rel=1e-5)
    assert relative_error(found[1], gradient) < 1e-5


@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize("name", SELECTIONS)
def test_outputs_are_compared_at_the_rows_that_the_teacher_selects(name, devices, tmp_path):
    tail = SELECTIONS[name]
    rows = chosen_rows(tail, TAUGHT)
    assert rows and sorted(rows) != sorted(chosen_rows(tail, OWN))
    assert_step(first_step(tmp_path, tail, "--devices", device_list(devices)), rows)


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        (("--micro-batch", 2), None),
        (("--devices", device_list(2), "--strategy", "pipeline"), None),
        ((), 2),
    ],
    ids=["pieces", "stages", "ranks"],
)
def test_so_they_are_in_any_layout(options, ranks, tmp_path):
    tail = SELECTIONS["NonMaxSuppression"]
    assert_step(first_step(tmp_path, tail, *options, ranks=ranks), chosen_rows(tail, TAUGHT))


@pytest.mark.parametrize("devices", [1, 2])
def test_a_batch_without_detections_has_only_the_blocks_loss(devices, tmp_path):
    tail = SELECTIONS["NonMaxSuppression"]
    assert_step(first_step(tmp_path, tail, "--devices", device_list(devices), least=1e6), [])


def test_infinite_padding_adds_no_error(tmp_path):
    tail = SELECTIONS["NonZero"].replace("found = GatherND(rows, places) }", """
        real = GatherND(rows, places)
        endless = Constant<value = float[1,1] {1}>()
        nothing = Sub(endless, endless)
        infinity = Div(endless, nothing)
        same = Mul(real, nothing)
        found = Add(same, infinity) }""")  # fmt: skip
    assert_step(first_step(tmp_path, tail), [])


def test_a_selection_within_a_branch_leaves_the_output_out(tmp_path):
    """The model cannot follow the teacher there, and keeps another number of rows."""
    tail = """
        passes = Greater(scores, least)
        by_axis = NonZero(passes)
        places = Transpose(by_axis)
        first = GatherND(rows, places)
        on = Greater(least, overlap)
        found = If(on) <
            then_branch = a () => (float[K,5] kept) {
                lefts = ReduceMax<axes = [1], keepdims = 0>(first)
                large = Add(least, least)
                larger = Mul(large, large)
                wide = Add(larger, large)
                mask = Greater(lefts, wide)
                kept = Compress<axis = 0>(first, mask) },
            else_branch = b () => (float[K,5] all) { all = Identity(first) }> }"""
    assert_step(first_step(tmp_path, tail), [])


def test_the_demo_detector_takes_the_same_steps_on_two_devices():
    folder = ROOT / "examples" / "detector"
    batch = {"images": np.random.default_rng(0).random((3, 3, 64, 64), np.float32)}
    batch["images"][:, :, 16:48, 20:44] = 1
    student = onnx.load_from_string(
        quantize_to_bytes(folder / "detector.onnx", batch, "--float-weights")
    )
    assert len(run_reference(folder / "detector.onnx", batch)["detections"]) > 0
    options = "--loss", "distill", *PLAIN, 0.01, "--steps", 1
    one, two = (train(student, [batch], *options, "--devices", device_list(n)) for n in (1, 2))
    assert two.losses == pytest.approx(one.losses, rel=1e-5)
    before = initializers(student)["head8.predict.bias"]
    changes = [trained.weights["head8.predict.bias"] - before for trained in (one, two)]
    assert relative_error(*changes) < 1e-3
    assert len({args["device"] for args in two.trace if "weight_gradient" in args["kernel"]}) == 2
