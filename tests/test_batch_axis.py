"""The choice of the batch axis where lengths alone do not tell it."""

import re

import numpy as np
import pytest
from conftest import device_list, model_file, parse_model, weft

WIDTH = 32


def weights(**shapes):
    return {name: np.full(shape, 0.01, np.float32) for name, shape in shapes.items()}


def placed(model, folder, **shapes):
    """What `weft inspect` prints for two devices, and the batch axis of each input that has one."""
    given = [word for name, shape in shapes.items() for word in ("--shape", f"{name}={shape}")]
    options = "--devices", device_list(2), "--after", "place"
    text = weft("inspect", model_file(model, folder), *given, *options).stdout
    found = re.findall(r'"(\w+)": \d+ samples on axis (\d)', text)
    return text, {name: int(axis) for name, axis in found}


@pytest.mark.parametrize("length", [2, 4])
def test_as_many_steps_as_samples(length, tmp_path):
    text = f"""g (float[{length},{length},32] x, float[2,{length},32] h) => (float[?,?,?,?] y) {{
        p = MatMul(x, m)
        y = GRU<hidden_size=32, direction="bidirectional", linear_before_reset=1>(p, w, r, , , h)
    }}"""
    gates = 2, 3 * WIDTH, WIDTH
    model = parse_model(text, weights(m=(WIDTH, WIDTH), w=gates, r=gates))
    text, axes = placed(model, tmp_path)
    assert axes["x"] == 1
    assert "moved between devices: nothing" in text


def test_one_sample_is_not_cut_along_its_steps(tmp_path):
    text = """g (float[steps,batch,32] x) => (float[?,?,?] y) {
        p = MatMul(x, m)
        heads = Reshape(p, four_heads)
        q = Transpose<perm=[1,0,2]>(heads)
        k = Transpose<perm=[1,2,0]>(heads)
        s = MatMul(q, k)
        a = Softmax(s)
        y = MatMul(a, q)
    }"""
    model = parse_model(text, weights(m=(WIDTH, WIDTH)) | {"four_heads": np.array([0, -1, 8])})
    text, axes = placed(model, tmp_path, x="8x1x32")
    assert not axes
    assert "cpu:1 idles: there is 1 sample for 2 devices" in text


def test_one_step_does_not_pass_for_the_batch(tmp_path):
    text = """g (float[steps,batch,32] x) => (float[?,?,?] y) {
        p = MatMul(x, m)
        y = Softmax<axis=1>(p)
    }"""
    _, axes = placed(parse_model(text, weights(m=(WIDTH, WIDTH))), tmp_path, x="1x6x32")
    assert axes == {"x": 1}
