"""Operators for which ONNX's node tests have few cases or none."""

import numpy as np
import pytest
from conftest import assert_close, run_model
from one_node import BATCH, Case, Weight, integers, normal
from onnx.reference import ReferenceEvaluator


def test_determinants():
    x = normal(BATCH, 4, 4)
    x[1, :, 0] = 0  # no pivot at all
    x[2] = np.eye(4)[[1, 2, 3, 0]]  # zeros on the diagonal
    x[3, 3] = x[3, 1]
    found = Case("Det", x).run()["y0"]
    np.testing.assert_allclose(found, np.linalg.det(np.float64(x)), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("scale", [1.0, 0.25])
def test_max_roi_pool(scale):
    """Boxes may be turned over, or lie partly or wholly outside."""
    corners = integers(-12, 40, 40, 4) / (2 * scale)
    boxes = np.float32(np.column_stack([integers(0, BATCH, 40), corners]))
    x = normal(BATCH, 2, 16, 13)
    case = Case("MaxRoiPool", x, boxes, pooled_shape=[3, 2], spatial_scale=scale)
    for devices in "cpu", "cpu:0,cpu:1":
        assert_close(run_model(case.model, case.inputs, devices).outputs, case.reference(), 1e-7)


@pytest.mark.parametrize("bands, length", [(80, 400), (40, 2048)])
def test_mel_filters(bands, length):
    sizes = [Weight(np.int64(number)) for number in (bands, length, 16000)]
    case = Case("MelWeightMatrix", *sizes, np.float32(20), np.float32(7600))
    assert_close(run_model(case.model, case.inputs).outputs, case.reference(), 1e-6)


def test_linear_attention_divides_the_batch():
    query, key, value = normal(BATCH, 6, 16), normal(BATCH, 6, 8) / 2, normal(BATCH, 6, 6)
    operands = normal(BATCH, 2, 4, 3), -np.abs(normal(BATCH, 6, 8)), normal(BATCH, 6, 2) / 4
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    case = Case("LinearAttention", query, key, value, *operands, outputs="11", opset=27, **heads)
    output, state = ReferenceEvaluator(case.model).run(None, case.inputs)
    assert_close(case.run(), {"y0": output, "y1": state}, 1e-5)
