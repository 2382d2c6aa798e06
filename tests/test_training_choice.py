"""What is trained by default in the forms that exporters write, and what shared tensors come to."""

import numpy as np
import pytest
from conftest import device_list, parse_model
from quantized import normal
from test_training import PLAIN, initializers, train

X = normal(3, 4, 4)
ANGLES = np.outer(np.arange(4), [1, 0.1]).astype(np.float32)
ONES, ZEROS = np.ones(4, np.float32), np.zeros(4, np.float32)


def between_layers(middle, weights):
    text = f"""g (float[N,4,4] x) => (float[N,4,4] loss) {{
        h = MatMul(x, first) {middle} z = MatMul(y, last) loss = Mul(z, z) }}"""
    return parse_model(text, weights | {"first": normal(4, 4), "last": normal(4, 4, seed=1)})


def take_step(model, *options):
    return train(model, [{"x": X}], "--loss", "output:loss", *PLAIN, 0.01, "--steps", 1, *options)


# The nodes from h to y, the initializers that were learned, and the others.
FORMS = {
    "einsum": ('y = Einsum<equation="btc,cd->btd">(h, w)', {"w": normal(4, 4)}, {}),
    "weight norm": (
        "n = ReduceL2<axes=[0]>(v) d = Div(v, n) w = Mul(d, g) y = MatMul(h, w)",
        {"v": normal(4, 4), "g": normal(1, 4)},
        {},
    ),
    "pruned, with an adapter": (
        """p = Mul(base, mask) d = MatMul(down, up) s = Mul(d, alpha) sum = Add(p, s)
        w = Transpose(sum) y = MatMul(h, w)""",
        {"base": normal(4, 4), "down": normal(4, 2), "up": normal(2, 4)},
        {"mask": np.eye(4, dtype=np.float32), "alpha": np.float32(2)},
    ),
    "group norm": (
        """r = Reshape(h, groups) n = InstanceNormalization(r, ones, zeros) s = Shape(h)
        b = Reshape(n, s) y = Mul(b, gain)""",
        {"gain": normal(4, 1)},
        {"groups": np.int64([0, 2, -1]), "ones": ONES[:2], "zeros": ZEROS[:2]},
    ),
    "tables of positions": (
        "a = Add(h, waves) b = Mul(a, cosines) y = Add(b, positions)",
        {"positions": np.vstack([ZEROS, normal(3, 4) / np.float32(50)])},
        {
            "waves": np.stack([np.sin(ANGLES), np.cos(ANGLES)], -1).reshape(1, 4, 4),
            "cosines": np.tile(np.cos(ANGLES), 2),
        },
    ),
    "frequencies": (
        """p = ReduceMean<axes=[2]>(x) f = MatMul(p, rates) a = Concat<axis=2>(f, f)
        s = Sin(a) c = Cos(a) t = Mul(h, c) y = Add(t, s)""",
        {},
        {"rates": ANGLES[1:2]},
    ),
    "branch": (
        """m = ReduceMax<keepdims=0>(x) c = Greater(m, zero)
        y = If(c) <then_branch = t () => (float[N,4,4] u) { p = MatMul(h, w) u = Add(p, b) },
                   else_branch = e () => (float[N,4,4] v) { v = Identity(h) }>""",
        {"w": normal(4, 4), "b": normal(4)},
        {"zero": np.float32(0)},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_what_was_learned_is_trained(form):
    middle, learned, written = FORMS[form]
    model = between_layers(middle, learned | written)
    after = take_step(model).weights
    changed = {name for name, old in initializers(model).items() if (old != after[name]).any()}
    assert changed == {"first", "last", *learned}


STATISTICS = {"g": ONES, "b": ZEROS, "m": ZEROS, "v": ONES}


@pytest.mark.parametrize("devices", [1, 2])
def test_a_batch_norm_that_is_called_twice_moves_its_statistics_twice(devices):
    middle = """p = BatchNormalization(x, g, b, m, v) q = BatchNormalization(h, g, b, m, v)
        y = Add(p, q)"""
    model = between_layers(middle, STATISTICS)
    trained = take_step(model, "--batch-norm", "batch", "--devices", device_list(devices))
    mean, variance = ZEROS, ONES
    for seen in X, X @ initializers(model)["first"]:
        mean = 0.9 * mean + 0.1 * seen.mean((0, 2))
        variance = 0.9 * variance + 0.1 * seen.var((0, 2))
    np.testing.assert_allclose(trained.weights["m"], mean, atol=1e-6)
    np.testing.assert_allclose(trained.weights["v"], variance, rtol=1e-5)
    assert "stored statistics" not in trained.messages


def test_tensors_that_an_exporter_has_merged_are_pointed_out():
    middle = """g2 = Identity(g) m2 = Identity(m)
        p = BatchNormalization(h, g, b, m, v) y = BatchNormalization(p, g2, b, m2, v)"""
    trained = take_step(between_layers(middle, STATISTICS), "--batch-norm", "batch")
    assert '"g2" is trained as one with "g"' in trained.messages
    assert "the stored statistics of 2 batch norm nodes stay as they are" in trained.messages
    np.testing.assert_array_equal(trained.weights["m"], ZEROS)
