"""Rewrites that save work: joined convolutions, hoisted slices and stacked pools."""

import numpy as np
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

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return (RANDOM.normal(size=shape) / 2).astype(np.float32)


def checked_run(model, inputs):
    run = run_model(model, inputs)
    assert_close(run.outputs, run_reference(model, inputs), 1e-5)
    assert_same_bits(run_model(model, inputs, "cpu:0,cpu:1").outputs, run.outputs)
    return run


def pairs(run):
    return [node for node in run.nodes() if "conv_pair" in node["kernel"]]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(3, 8, 14, 14), (1, 8, 45, 70)])
def test_an_inverted_block_is_joined_and_keeps_its_bits(shape, stride):
    text = f"""g (float[n,8,h,w] x) => (float[n,?,?,?] y RESULTS) {{
        a = Conv(x, widen, bias)
        wide = HardSwish(a)
        b = Conv<group=72, pads=[1,1,1,1], strides=[{stride},{stride}]>(wide, slide, bias)
        c = Relu(b)
        y = Concat<axis=1>(c, c) }}"""
    weights = {"widen": normal(72, 8, 1, 1), "slide": normal(72, 1, 3, 3), "bias": normal(72)}
    inputs = {"x": normal(*shape)}
    joined = checked_run(parse_model(text.replace("RESULTS", ""), weights), inputs)
    apart = run_model(
        parse_model(text.replace("RESULTS", ", float[n,?,?,?] wide"), weights), inputs
    )
    assert (len(pairs(joined)), len(pairs(apart))) == (1, 0)
    assert_same_bits(joined.outputs, {"y": apart.outputs["y"]})


ENCODER = """g (float[n,12,16] x, float[n,1,12,12] mask) => (float[n,16] y RESULTS) {
    heads = Constant<value_ints=[0,0,2,8]>()
    joined = Constant<value_ints=[0,0,16]>()
    token = Constant<value_int=TOKEN>()
    q0 = MatMul(x, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm=[0,2,1,3]>(q1)
    k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm=[0,2,3,1]>(k1)
    v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm=[0,2,1,3]>(v1)
    scores = MatMul(q, k)  masked = Add(scores, mask)  shares = Softmax(masked)
    a0 = MatMul(shares, v)  a1 = Transpose<perm=[0,2,1,3]>(a0)  a = Reshape(a1, joined)
    mixed = Add(a, x)
    normal = LayerNormalization(mixed, scale)
    wide = MatMul(normal, up)  active = Tanh(wide)  narrow = MatMul(active, down)
    tokens = Add(narrow, mixed)
    y = Gather<axis=1>(tokens, token) }"""


@pytest.mark.parametrize("token", [0, 5, -1])
def test_only_the_token_that_is_read_goes_through_the_last_layer(token):
    weights = {name: normal(16, 16) for name in ("wq", "wk", "wv")}
    weights |= {"scale": normal(16), "up": normal(16, 40), "down": normal(40, 16)}
    inputs = {"x": normal(3, 12, 16), "mask": normal(3, 1, 12, 12)}
    text = ENCODER.replace("TOKEN", str(token))
    one = checked_run(parse_model(text.replace("RESULTS", ""), weights), inputs)
    every = run_model(
        parse_model(text.replace("RESULTS", ", float[n,?,?] tokens"), weights), inputs
    )
    assert sorted(node["shape"][1] for node in one.nodes("MatMul")) == [1, 1, 1, 1, 12, 12]
    assert_same_bits(one.outputs, {"y": every.outputs["y"]})


def test_a_hoisted_slice_keeps_its_node(tmp_path):
    model = parse_model(
        """g (float[2,9,4] x) => (float[2,4] y) {
            token = Constant<value_int=3>()
            rows = MatMul(x, w)
            y = Gather<axis=1>(rows, token) }""",
        {"w": normal(4, 4)},
    )
    lines = weft("inspect", model_file(model, tmp_path), "--after", "fold").stdout.splitlines()
    first, second = (line for line in lines if " = slice " in line or " = matmul " in line)
    assert " = slice " in first and first.endswith("Gather") and second.endswith("MatMul")


@pytest.mark.parametrize("side", [3, 20])
def test_a_pyramid_of_pools(side):
    model = parse_model(
        """g (float[n,6,h,w] x) => (float[n,?,h,w] y) {
            a = MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>(x)
            b = MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>(x)
            c = MaxPool<kernel_shape=[9,9], pads=[4,4,4,4]>(x)
            d = MaxPool<kernel_shape=[3,11], pads=[1,5,1,5]>(x)
            y = Concat<axis=1>(x, a, b, c, d) }"""
    )
    inputs = {"x": normal(2, 6, side, side + 1)}
    assert_same_bits(checked_run(model, inputs).outputs, run_reference(model, inputs))
