"""A step of a decoder with a key-value cache, as exporters spell it and as one operator."""

import numpy as np
import pytest
from conftest import assert_close, assert_same_bits, parse_model, run_model, run_reference

BATCH, HEADS, PAST, DEPTH = 3, 4, 9, 8

SPELT_OUT = """
    keys = Concat<axis = 2>(past_keys, k)
    values = Concat<axis = 2>(past_values, v)
    turned = Transpose<perm = [0, 1, 3, 2]>(keys)
    scores = MatMul(q, turned)
    masked = Add(scores, mask)
    weights = Softmax(masked)
    y = MatMul(weights, values)"""
ONE_OPERATOR = "y, keys, values = Attention(q, k, v, mask, past_keys, past_values)"


@pytest.mark.parametrize("nodes", [SPELT_OUT, ONE_OPERATOR], ids=["spelt_out", "one_operator"])
@pytest.mark.parametrize("queries, masks", [(1, (BATCH, 1)), (2, (1, HEADS)), (2, (1, 1))])
def test_the_cache_is_not_transposed_and_the_batch_is_divided(nodes, queries, masks):
    shapes = dict.fromkeys("qkv", (BATCH, HEADS, queries, DEPTH))
    shapes |= dict.fromkeys(("past_keys", "past_values"), (BATCH, HEADS, PAST, DEPTH))
    shapes["mask"] = (*masks, queries, PAST + queries)
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    ports = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    model = parse_model(f"g ({ports}) => (y, keys, values) {{ {nodes} }}", opset=23)

    one, two = (run_model(model, inputs, devices) for devices in ("cpu", "cpu:0,cpu:1"))
    assert_close(one.outputs, run_reference(model, inputs))
    assert_same_bits(two.outputs, one.outputs)
    moved = [node["shape"] for node in one.nodes() if node["kernel"].startswith("transpose")]
    assert all(np.prod(shape) <= inputs["q"].size for shape in moved)
    shares = {n["device"]: n["shape"][0] for n in two.nodes() if "attention" in n["kernel"]}
    assert shares == {"cpu:0": 2 * HEADS, "cpu:1": HEADS}
