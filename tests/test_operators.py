"""Operators against ONNX Runtime, where ONNX's node tests leave gaps: sizes that depend on the
data, branches, sequences, old opsets and unusual attributes."""

import numpy as np
import onnx
import pytest
from conftest import assert_close, model_file, parse_model, run_model, run_reference, weft


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


CONSTANTS = {
    "zero": np.float32(0),
    **{f"i{n}": np.int64(n) for n in range(4)},
    **{f"v{n}": ints(n) for n in range(4)},
    "minus1": ints(-1),
    "minus2": ints(-2),
    "end": ints(np.iinfo(np.int64).max),
    "front": ints(np.iinfo(np.int64).min),
}


def build(nodes, inputs, weights=None, opset=18):
    """A model of these nodes whose outputs are the values named y, y1, y2..."""
    model = parse_model(f"g () => () {{ {nodes} }}", CONSTANTS | (weights or {}), opset)
    for name, array in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        dims = [f"{name}{axis}" for axis in range(array.ndim)]
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, dims))
    for node in model.graph.node:
        for name in node.output:
            if name.startswith("y"):
                model.graph.output.add(name=name)
    return model


def check(nodes, inputs, weights=None, opset=18, devices="cpu"):
    model = build(nodes, inputs, weights, opset)
    assert_close(run_model(model, inputs, devices).outputs, run_reference(model, inputs))


# ---- Run-time sizes ----

# r is [K, 6], with a K that only the run reveals; k is [K] and n is K.
KEPT_ROWS = "r = Compress<axis = 0>(x, keep) k = Shape<end = 1>(r) n = Squeeze(k) "

ON_KEPT_ROWS = {
    "reshape": "s = Concat<axis = 0>(k, v2, v3) y = Reshape(r, s)",
    "flatten": "y = Reshape(r, minus1) y1 = Flatten<axis = 0>(r)",
    "slice": "y = Slice(r, v1, v3, v0) y1 = Slice(r, minus2, end, v0)",
    "reverse": "y = Slice(r, minus1, front, v0, minus2)",
    "expand": "s = Concat<axis = 0>(k, v1, v1) y = Expand(x, s)",
    "tile": "s = Concat<axis = 0>(v2, k) y = Tile(r, s)",
    "range": "y = Range(i0, n, i1) y1 = Range(i1, n, i2)",
    "float_range": "f = Cast<to = 1>(n) d = Constant<value_float = 0.75>() y = Range(zero, f, d)",
    "fill": "y = ConstantOfShape<value = int32[1] {7}>(k) y1 = Size(r)",
    "top_k": "m = Min(k, v2) y, y1 = TopK<axis = 0>(r, m)",
    "pad": "p = Concat<axis = 0>(k, v0, v1, v2) y = Pad(r, p)",
    "split": "c = Concat<axis = 0>(r, x) s = Concat<axis = 0>(k, v2, v3) y, y1, y2 = Split(c, s)",
    "reduce": "y = ReduceSum(r, v0) y1 = CumSum(r, i0)",
    "matmul": "t = Transpose(r) y = MatMul(r, t) y1 = Softmax(y)",
    "twice": "g = Greater(r, zero) y = NonZero(g) t = Transpose(y) y1 = GatherND(r, t)",
    "one_hot": "a = ArgMax<axis = 1, keepdims = 0>(x) d = Add(n, i1) "
    "v = Constant<value_floats = [0.5, 2.0]>() y = OneHot(a, d, v)",
}


@pytest.mark.parametrize("keep", ["00000", "00100", "11011"])
@pytest.mark.parametrize("case", ON_KEPT_ROWS)
def test_run_time_sizes(case, keep):
    inputs = {"x": random(5, 6), "keep": np.array([bit == "1" for bit in keep])}
    check(KEPT_ROWS + ON_KEPT_ROWS[case], inputs)


@pytest.mark.parametrize("devices", ["cpu", "cpu:0,cpu:1"])
@pytest.mark.parametrize("threshold", [0.0, 1.5, 99.0])
def test_detection_head(threshold, devices):
    corners = 10 * np.abs(random(3, 40, 2))
    inputs = {
        "boxes": np.concatenate([corners, corners + 6], axis=2),
        "scores": random(3, 2, 40),
        "least": np.float32([threshold]),
    }
    nodes = """y = NonMaxSuppression(boxes, scores, limit, overlap, least)
        places = Gather<axis = 1>(y, picture_and_box)
        y1 = GatherND(boxes, places)
        y2 = GatherND(scores, y)"""
    weights = {"limit": ints(2**62), "overlap": np.float32([0.4]), "picture_and_box": ints(0, 2)}
    check(nodes, inputs, weights, devices=devices)


@pytest.mark.parametrize("shape", [(0, -1, 2), (-1, 0, 1), (2, 3, 4)])
def test_shape_as_an_input(shape):
    check("y = Reshape(x, s)", {"x": random(4, 6), "s": ints(*shape)})


def test_axes_that_depend_on_the_data(tmp_path):
    inputs = {"x": random(2, 100)}
    nodes = "s = ReduceSum<keepdims = 0>(x, v1) a = ArgMax(s) y = ReduceSum(x, a)"
    np.savez(tmp_path / "in.npz", **inputs)
    done = weft(
        "run", model_file(build(nodes, inputs), tmp_path), "-i", tmp_path / "in.npz", status=1
    )
    assert 'node "y" (ReduceSum): axes must be known in advance' in done.stderr


# ---- If ----


def branches(condition, outputs, then_nodes, else_nodes):
    """An If whose branches call their results like its outputs, with t and e for y."""
    return f"""{outputs} = If({condition}) <
        then_branch = a () => ({outputs.replace("y", "t")}) {{ {then_nodes} }},
        else_branch = b () => ({outputs.replace("y", "e")}) {{ {else_nodes} }}>"""


NESTED = """t = If(other) <then_branch = c () => (p) { p = MatMul(h, w) },
                           else_branch = d () => (q) { q = Identity(w) }>"""

BRANCHES = {
    "captures": branches(
        "flag", "y, y1", "t = MatMul(h, w) t1 = Neg(x)", "e = Sub(h, x) e1 = Abs(h)"
    ),
    "shapes_differ": branches("flag", "y", "t = Slice(h, v1, v3, v0)", "e = Transpose(h)")
    + " y1 = Concat<axis = 0>(y, y)",
    "sizes_inside": branches("flag", "y", "g = Greater(h, zero) t = NonZero(g)", "e = NonZero(x)"),
    "nested": "other = Not(flag) " + branches("flag", "y", NESTED, "e = Mul(h, h)"),
    "constants": "s = Shape(x) "
    + branches("flag", "y", "t = ConstantOfShape(s)", "e = Reshape(h, s)"),
    "sequence": "s = SplitToSequence(h) "
    + branches("flag", "y", "t = SequenceAt(s, i1)", "e = SequenceAt(s, i2)"),
    "ranks_differ": branches("flag", "y", "t = Unsqueeze(h, v0)", "e = Identity(h)"),
    "known": "n = Size(x) big = Greater(n, i3) "
    + branches("big", "y", "t = Neg(h)", "e = Reshape(h, v3)"),
}


@pytest.mark.parametrize("devices", ["cpu", "cpu:0,cpu:1"])
@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("case", BRANCHES)
def test_if(case, flag, devices):
    inputs = {"x": random(5, 40), "flag": np.array(flag)}
    check("h = Relu(x) " + BRANCHES[case], inputs, {"w": random(40, 40)}, devices=devices)


def test_a_branch_that_does_not_fit_fails_only_when_taken(tmp_path):
    nodes = branches("flag", "y", "t = Neg(x)", "e = MatMul(x, x)")
    check(nodes, {"x": random(2, 3), "flag": np.array(True)})
    inputs = {"x": random(2, 3), "flag": np.array(False)}
    np.savez(tmp_path / "in.npz", **inputs)
    done = weft(
        "run", model_file(build(nodes, inputs), tmp_path), "-i", tmp_path / "in.npz", status=1
    )
    assert 'node "e" (MatMul)' in done.stderr


# ---- Sequences ----


def test_sequences():
    nodes = """rows = SplitToSequence<keepdims = 0>(x)
        last = SequenceAt(rows, i2)
        fewer = SequenceErase(rows, i0)
        more = SequenceInsert(fewer, last, i1)
        scaled = SequenceMap(more, last) <
            body = f (float[] a, float[] b) => (float[] c) { d = Mul(a, b) c = Add(d, w) }>
        y = ConcatFromSequence<axis = -1, new_axis = 1>(scaled)
        pieces = SplitToSequence<axis = 1>(x, i3)
        y1 = SequenceLength(pieces)
        y2 = SequenceAt(pieces, i2)"""
    check(nodes, {"x": random(4, 7)}, {"w": random(7)})


# ---- Opsets and attributes ----

PICTURE_WEIGHTS = {
    "w": random(4, 2, 3, 2),
    "b": random(4),
    "scales": np.float32([1, 1, 2.5, 0.6]),
    "pads": ints(0, 0, -2, 3, 0, 0, 2, -1),
}


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (9, "y = Softmax<axis = 1>(x) y1 = LogSoftmax<axis = 2>(x) y2 = Hardmax(x)"),
        (9, "y = Slice<starts = [1, -4], ends = [100, -1], axes = [3, 2]>(x)"),
        (9, "y = Clip<min = -0.5>(x) y1 = Pad<pads = [0, 1, 0, 0, 0, 0, 2, 0], value = 3.0>(x)"),
        (9, "y, y1 = TopK<k = 2, axis = 1>(x) y2, y3 = Split<axis = 2, split = [2, 5]>(x)"),
        (9, "u = Unsqueeze<axes = [0, 3]>(x) y = Squeeze(u) y1 = ReduceSum<axes = [1, 2]>(x)"),
        (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)'),
        (10, 'y = Resize(x, scales) y1 = Resize<mode = "linear">(x, scales)'),
        (18, 'y = Resize(x, "", scales) y1 = Resize<mode = "cubic">(x, "", scales)'),
        (
            18,
            'y = Pad<mode = "reflect">(x, pads) y1 = Pad<mode = "edge">(x, pads) y2 = Pad(x, pads)',
        ),
        (18, 'y = Conv<group = 2, auto_pad = "SAME_LOWER", strides = [2, 3]>(x, w, b)'),
        (18, 'y = ConvTranspose<group = 2, auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w, b)'),
        (
            18,
            "y = ConvTranspose<strides = [3, 2], pads = [1, 0, 2, 1], "
            "output_padding = [2, 1]>(x, w)",
        ),
        (18, "y = ConvTranspose<strides = [2, 2], output_shape = [14, 15]>(x, w)"),
        (18, "y, y1 = MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(x)"),
        (18, "y, y1 = MaxPool<kernel_shape = [2, 3], storage_order = 1>(x)"),
        (
            19,
            "y = AveragePool<kernel_shape = [3, 3], strides = [3, 3], pads = [1, 1, 1, 1], "
            "ceil_mode = 1, count_include_pad = 1>(x)",
        ),
        (
            18,
            'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">'
            '(x, "", scales)',
        ),
        (18, "y = GlobalLpPool<p = 3>(x) y1 = LRN<size = 3, alpha = 0.5>(x)"),
        (
            18,
            "m, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) s = Shape(x) "
            "y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(m, i, s)",
        ),
        (
            18,
            "y = Mul(x, x) y1, y2, y3 = DynamicQuantizeLinear(y) "
            "z = Mul(x, zero) y4, y5, y6 = DynamicQuantizeLinear(z)",
        ),
    ],
)
def test_opsets_and_attributes(opset, nodes):
    check(nodes, {"x": random(2, 4, 7, 8)}, PICTURE_WEIGHTS, opset)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bqc,bchw->bqhw", [(2, 3, 4), (2, 4, 5, 6)]),
        ("...qd, ...kd -> ...kq", [(2, 1, 3, 4), (2, 6, 5, 4)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("iji,jb->bi", [(3, 4, 3), (4, 2)]),
        ("abc,cbd->", [(2, 3, 4), (4, 3, 5)]),
        ("a,B", [(2,), (3,)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = {f"x{i}": random(*shape) for i, shape in enumerate(shapes)}
    model = build(f'y = Einsum<equation = "{equation}">({", ".join(inputs)})', inputs)
    expected = np.asarray(np.einsum(equation, *inputs.values()))
    assert_close(run_model(model, inputs).outputs, {"y": expected})


@pytest.mark.parametrize(
    ("gates", "node"),
    [
        (
            1,
            'y, y1 = RNN<{}, activations = ["Softsign", "LeakyRelu"], '
            "activation_alpha = [0.3]>({})",
        ),
        (3, "y, y1 = GRU<{}>({})"),
        (3, "y, y1 = GRU<{}, linear_before_reset = 1>({})"),
        (4, "y, y1, y2 = LSTM<{}, clip = 1.5>({}, h, p)"),
    ],
)
def test_bidirectional_layers_with_lengths(gates, node):
    inputs = {"x": random(5, 3, 4), "lengths": np.int32([5, 1, 3]), "h": random(2, 3, 6)}
    weights = {
        "w": random(2, gates * 6, 4),
        "r": random(2, gates * 6, 6) / 3,
        "b": random(2, gates * 12),
        "p": random(2, 18),
    }
    nodes = node.format('hidden_size = 6, direction = "bidirectional"', "x, w, r, b, lengths, h")
    check(nodes, inputs, weights)


def test_deformable_convolution():
    inputs = {"x": random(2, 4, 7, 8), "offsets": random(2, 24, 4, 6), "mask": random(2, 12, 4, 6)}
    nodes = """y = DeformConv<group = 2, offset_group = 2, strides = [2, 1], dilations = [1, 2],
                              pads = [1, 0, 1, 0]>(x, w, offsets, b, mask)"""
    check(nodes, inputs, PICTURE_WEIGHTS, opset=19)


def test_negative_pads_as_an_input():
    check('y = Pad<mode = "wrap">(x, p)', {"x": random(3, 7), "p": ints(2, -1, -1, 3)}, opset=19)


def test_concat_with_an_empty_vector():
    inputs = {"x": random(2, 3), "nothing": random(0)}
    model = build("y = Concat<axis = 1>(nothing, x, x)", inputs)
    assert_close(run_model(model, inputs).outputs, {"y": np.tile(inputs["x"], 2)})


@pytest.mark.parametrize("softcap", [0.0, 5.0])
def test_attention_with_a_query_that_sees_no_key(softcap):
    inputs = {"q": random(2, 4, 3, 8), "k": random(2, 2, 5, 8), "mask": random(3, 5) > -0.5}
    inputs["mask"][1] = False
    check(f"y = Attention<softcap = {softcap}>(q, k, k, mask)", inputs, opset=23)


def test_long_integer_products_are_exact():
    generator = np.random.default_rng(0)
    x = generator.integers(200, 256, (2, 3, 1000), np.uint8)
    w = generator.integers(100, 128, (1000, 20), np.int8)
    zeros = generator.integers(-128, -100, 20, np.int8)
    model = build('y = MatMulInteger(x, w, "", zeros)', {"x": x}, {"w": w, "zeros": zeros})
    expected = x.astype(np.int32) @ (w.astype(np.int32) - zeros)
    assert_close(run_model(model, {"x": x}).outputs, {"y": expected})


def test_resize_that_keeps_the_size():
    scales = np.float32([1, 1, 1.1, 1])
    check('y = Resize<mode = "linear">(x, "", s)', {"x": random(1, 2, 4, 5)}, {"s": scales})


# ---- Attention ----

MASK_STEPS = {
    "fill": "Where({mask}, lowest, {scores})",
    "add": "Add({scores}, {mask}_addend)",
}


@pytest.mark.parametrize("second", MASK_STEPS)
@pytest.mark.parametrize("first", MASK_STEPS)
def test_causal_and_padding_masks_with_rows_that_see_nothing(first, second):
    lowest = np.finfo(np.float32).min
    masks = {
        "future": np.triu(np.ones((1, 1, 5, 5), bool), 1),
        "padding": np.arange(5) < ints(2, 5).reshape(2, 1, 1, 1),
    }
    inputs = {"q": random(2, 3, 5, 4), "k": random(2, 3, 4, 5), "v": random(2, 3, 5, 6)} | masks
    inputs |= {f"{name}_addend": mask * lowest for name, mask in masks.items()}
    nodes = f"""s = MatMul(q, k)
        t = {MASK_STEPS[first].format(mask="future", scores="s")}
        u = {MASK_STEPS[second].format(mask="padding", scores="t")}
        p = Softmax(u)
        y = MatMul(p, v)"""
    model = build(nodes, inputs, {"lowest": lowest})
    run = run_model(model, inputs)
    assert_close(run.outputs, run_reference(model, inputs))
    assert any(args["kernel"].startswith("attention") for args in run.nodes("Softmax"))


@pytest.mark.parametrize("bias", [(1, 5, 5), (6, 1, 5)])
@pytest.mark.parametrize(
    "weights",
    [
        "m = Reshape(u, merged) p = Softmax(m)",
        "m = Softmax(u) p = Reshape(m, merged)",
    ],
)
def test_attention_whose_heads_are_apart_only_for_the_mask(weights, bias):
    inputs = {"q": random(6, 5, 4), "k": random(6, 4, 5), "v": random(6, 5, 7)}
    inputs |= {"bias": random(*bias), "mask": random(2, 1, 1, 5)}
    nodes = f"""s = MatMul(q, k)
        t = Add(s, bias)
        h = Reshape(t, apart)
        u = Add(h, mask)
        {weights}
        y = MatMul(p, v)"""
    model = build(nodes, inputs, {"apart": ints(2, 3, 5, 5), "merged": ints(6, 5, 5)})
    run = run_model(model, inputs)
    assert_close(run.outputs, run_reference(model, inputs))
    assert any(args["kernel"].startswith("attention") for args in run.nodes("Softmax"))


# ---- Types without fast kernels of their own ----


def test_float16_is_computed_by_the_float32_kernels():
    nodes = """c = Conv<pads = [1, 1, 1, 1]>(x, w, b)
        r = Relu(c)
        p = MaxPool<kernel_shape = [2, 2]>(r)
        m = MatMul(p, n)
        y = Softmax(m)"""
    shapes = {"x": (2, 3, 6, 7), "w": (4, 3, 3, 3), "b": (4,), "n": (6, 5)}
    halves = {name: (random(*shape) / 2).astype(np.float16) for name, shape in shapes.items()}
    floats = {name: array.astype(np.float32) for name, array in halves.items()}
    narrow, wide = {"x": halves.pop("x")}, {"x": floats.pop("x")}
    run = run_model(build(nodes, narrow, halves), narrow, "cpu:0,cpu:1")
    expected = run_reference(build(nodes, wide, floats), wide)["y"]
    assert run.outputs["y"].dtype == np.float16
    np.testing.assert_allclose(run.outputs["y"], expected, rtol=2**-10, atol=2**-24)
    for op in ("Conv", "MaxPool", "MatMul", "Softmax"):
        assert {args["kernel"].startswith("portable") for args in run.nodes(op)} == {False}


def test_a_cast_to_float16_rounds():
    inputs = {"x": np.array([2049, 1e5, 1 + 2**-12], np.float32)}
    model = build("h = Cast<to = 10>(x) n = Neg(h) y = Cast<to = 1>(n)", inputs)
    assert run_model(model, inputs).outputs["y"].tolist() == [-2048, -np.inf, -1]


@pytest.mark.parametrize(
    ("channels", "groups", "side"), [(3, 1, 7), (70, 1, 3), (300, 1, 1), (8, 8, 3), (80, 2, 3)]
)
def test_integer_convolution_is_exact_beyond_float32(channels, groups, side):
    generator = np.random.default_rng(channels)
    inputs = {"x": generator.integers(250, 256, (2, channels, 8, 8), np.uint8)}
    weights = {
        "w": generator.integers(250, 256, (8, channels // groups, side, side), np.uint8),
        "x_zero": np.uint8(1),
    }
    nodes = f"y = ConvInteger<group = {groups}, pads = [1, 0, 1, 0]>(x, w, x_zero)"
    check(nodes, inputs, weights)


# ---- Weights ----


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_the_weight_of_a_transposed_convolution_is_packed_ahead(groups, tmp_path):
    inputs = {"x": random(3, 6, 4, 5)}
    nodes = f"y = ConvTranspose<group = {groups}, strides = [2, 2]>(x, w)"
    weights = {"w": random(6, 6 // groups, 3, 4)}
    check(nodes, inputs, weights, devices="cpu:0,cpu:1")
    model = model_file(build(nodes, inputs, weights), tmp_path)
    assert "= pack " in weft("inspect", model, "--shape", "3x6x4x5", "--after", "pack").stdout
