"""Models with loops and sequences. Each has the input x [N,3], and outputs named y, y1, y2..."""

import numpy as np
from test_operators import build, ints, random

WEIGHTS = {
    "w": random(3, 3) / 2,
    "yes": np.True_,
    "one": np.float32(1),
    "minus": np.float32(-1.5),
    "half": np.float32(0.5),
    "many": np.int64(300),
    "forever": np.int64(np.iinfo(np.int64).max),
    "back": np.int64(-1),
    "none": np.zeros((0, 3), np.float32),
    "column": ints(-1, 1),
}


def loop(outputs, operands, states, results, body, trip="i"):
    """A Loop. `states` names the body's inputs after the condition, and `results` its outputs.

    Unless the body sets `{trip}_next`, the condition is passed on.
    """
    passes = "" if f"{trip}_next =" in body else f"{trip}_next = Identity({trip}_goes)"
    inputs = ", ".join([f"int64 {trip}", f"bool {trip}_goes", *states])
    gives = ", ".join([f"{trip}_next", *results])
    return f"{outputs} = Loop({operands}) <body = b ({inputs}) => ({gives}) {{ {body} {passes} }}> "


def branch(output, condition, then_nodes, else_nodes):
    """The branches call their results `t_{output}` and `e_{output}`."""
    return f"""{output} = If({condition}) <then_branch = t () => (t_{output}) {{ {then_nodes} }},
        else_branch = e () => (e_{output}) {{ {else_nodes} }}> """


STEP = "p = MatMul(h, w) q = Add(p, x) g = Tanh(q) "
EVEN = "r = Mod(i, i2) even = Equal(r, i0) "
ROWS = "k = Add(i, i1) upto = Unsqueeze(k, v0) rows = Slice(x, v0, upto, v0) "  # i + 1 of them
RAGGED = "empty = SequenceEmpty() " + loop(
    "list", "n, yes, empty", ["s"], ["s2"], ROWS + "s2 = SequenceInsert(s, rows)"
)

# They make n trips, and are valid for none.
COUNTED = {
    "recurrence": loop("y, y1", "n, yes, x", ["h"], ["g", "o"], STEP + "o = Neg(g)"),
    "no_condition": loop("y", 'n, "", x', ["h"], ["g"], STEP),
    "swapped_states": "m = Neg(x) "
    + loop("y, y1, y2", "n, yes, x, m, w", ["a", "b", "c"], ["a2", "b2", "c2"],
           "a2 = Identity(b) b2 = Identity(a) c2 = Identity(c)"),
    "growing_and_read": loop(
        "y", "n, yes, x", ["h"], ["g"],
        "m = ReduceMean(h, v0) t = MatMul(m, w) g = Concat<axis = 0>(h, t)",
    ),
    "growing_rows": loop("y", "n, yes, none", ["h"], ["g"], ROWS + "g = Concat<axis = 0>(h, rows)"),
    "growing_columns": loop(
        "y", "n, yes, w", ["h"], ["g"], ROWS + "t = Transpose(rows) g = Concat<axis = -1>(h, t)"
    ),
    "shrinking": loop("y", "n, yes, x", ["h"], ["g"], "g = Slice(h, v1, end, v0)"),
    "filtering": "flat = Reshape(x, minus1) "
    + loop(
        "y, y1", "n, yes, flat", ["h"], ["g", "count"],
        "d = Sub(h, half) keep = Greater(d, minus) g = Compress(d, keep) count = Size(g)",
    ),
    "with_if": loop(
        "y", "n, yes, x", ["h"], ["g"],
        EVEN + branch("g", "even", "t_g = Concat<axis = 0>(h, x)", "e_g = MatMul(h, w)"),
    ),
    "in_if": "total = ReduceSum<keepdims = 0>(x) some = Less(total, one) "
    + branch("z", "some", loop("t_z", "n, yes, x", ["h"], ["g"], STEP), "e_z = Neg(x)")
    + "y = Relu(z)",
    "nested": loop(
        "y, y1", "n, yes, x", ["u"], ["v", "o"],
        loop("v, all", "i, yes, u", ["h"], ["g", "e"], STEP + "e = Abs(g)", trip="j")
        + "o = ReduceSum<keepdims = 0>(all)",
    ),
    "list_read_in_the_loop": "first = SequenceConstruct(x) "
    + loop("list", "n, yes, first", ["s"], ["s2"],
           "h = SequenceAt(s, back) " + STEP + "s2 = SequenceInsert(s, g)")
    + "y = ConcatFromSequence<axis = 1>(list) y1 = SequenceLength(list)",
    "list_filled_from_the_front": "first = SequenceConstruct(w, x) "
    + loop("list", "n, yes, first", ["s"], ["s2"], ROWS + "s2 = SequenceInsert(s, rows, i1)")
    + "less = SequenceErase(list, i0) y = ConcatFromSequence<axis = 0>(less)",
    "list_filled_on_even_trips": "first = SequenceConstruct(x) "
    + loop("list", "n, yes, first", ["s"], ["s2"],
           ROWS + EVEN
           + branch("s2", "even", "t_s2 = SequenceInsert(s, rows)", "e_s2 = Identity(s)"))
    + "y = ConcatFromSequence<axis = 0>(list)",
}  # fmt: skip

# These need a trip.
LISTS = {
    "stacked": "empty = SequenceEmpty() "
    + loop("last, list", "n, yes, x, empty", ["h", "s"], ["g", "s2"],
           STEP + "s1 = SequenceInsert(s, g) s2 = SequenceInsert(s1, q)")
    + "y = ConcatFromSequence<axis = 1, new_axis = 1>(list) y1 = SequenceAt(list, back)",
    "ragged": RAGGED + "y = ConcatFromSequence<axis = 0>(list) y1 = SequenceAt(list, back) "
    + "rest = SequenceErase(list) y2 = SequenceLength(rest)",
    "mapped": RAGGED
    + """turned = SequenceMap(list, w) <body = m (float[K,3] a, float[3,3] b) => (float[3,K] c) {
        p = MatMul(a, b) c = Transpose(p) }>
        y = ConcatFromSequence<axis = 1>(turned)""",
    "indexed_by_the_trip": "list = SplitToSequence(x) "
    + loop("y", "n, yes", [], ["o"], "o = SequenceAt(list, i)"),
    "result_of_a_run_time_shape": loop(
        "y", "n, yes", [], ["o"], "f = Cast<to = 1>(i) d = Mul(x, x) e = Add(d, f) "
        "keep = Greater(x, zero) at = NonZero(keep) t = Transpose(at) o = GatherND(e, t)",
    ),
    "a_scalar_that_becomes_a_matrix": loop("y", "n, yes, one", ["h"], ["g"], "g = Mul(h, x)"),
}  # fmt: skip

# Their trips follow from x alone.
UNCOUNTED = {
    "until_small": loop(
        "y, y1", '"", yes, x', ["h"], ["g", "top"],
        "g = Mul(h, half) top = ReduceMax<keepdims = 0>(g) limit = Mul(half, half) "
        "i_next = Greater(top, limit)",
    ),
    "never_entered": "top = ReduceMax<keepdims = 0>(x) negative = Less(top, zero) "
    + loop("y", "forever, negative, x", ["h"], ["g"], STEP),
    "counted_by_the_condition": loop(
        "y, y1", "forever, yes, x", ["h"], ["g", "o"], STEP + "o = Neg(g) i_next = Less(i, i3)"
    ),
    "too_many_to_unroll": loop("y, y1", "many, yes, x", ["h"], ["g", "o"], STEP + "o = Neg(g)"),
    "past_the_unrolled_trips": loop(
        "y, y1", "forever, yes, x", ["h"], ["g", "o"], STEP + "o = Neg(g) i_next = Less(i, many)"
    ),
    "for_each_positive": """flat = Reshape(x, minus1) keep = Greater(flat, zero)
        kept = Compress(flat, keep) table = Reshape(kept, column)
        list = SplitToSequence<keepdims = 0>(table) count = SequenceLength(list) """
    + loop("y, y1", "count, yes, w", ["h"], ["g", "o"], "o = SequenceAt(list, i) g = Add(h, o)"),
    "scan_of_the_positive": """flat = Reshape(x, minus1) keep = Greater(flat, zero)
        kept = Compress(flat, keep)
        y, y1 = Scan(one, kept) <num_scan_inputs = 1, scan_input_directions = [1],
            scan_output_directions = [1],
            body = b (h, e) => (g, o) { g = Add(h, e) o = Mul(g, e) }>""",
}  # fmt: skip


def example(nodes, trips=None, known=False, samples=5):
    """The model and its inputs. The trip count n is an input, unless it is to be `known`."""
    inputs, weights = {"x": random(samples, 3)}, dict(WEIGHTS)
    if trips is not None:
        (weights if known else inputs)["n"] = np.array(trips, np.int64)
    return build(nodes, inputs, weights), inputs
