"""Operators that draw random numbers: their distributions, and what the draws depend on."""

import math

import numpy as np
import pytest
from conftest import assert_same_bits, device_list, parse_model, run_model

X = np.random.default_rng(0).uniform(1, 2, (5, 4000)).astype(np.float32)
LOGITS = np.log(np.float32([[1, 2, 3, 4], [1e-30, 5, 1e-30, 5]] * 2 + [[7, 1, 1, 1]])) + 50

ALL = parse_model(
    """g (float[batch,4000] x, float[batch,4] logits, bool trains) => (
        float[?,?] uniform, float[?,?] normal, double[?,?] wide, float16[?,?] half,
        float[?,?] twin, float[?,?] seeded, float[?,?] same, bool[?,?] coin, int64[?,?] classes,
        float[?,?] dropped, bool[?,?] mask) {
        uniform = RandomUniformLike<low=-1.0, high=3.0>(x)
        normal = RandomNormalLike<mean=2.0, scale=0.5>(x)
        wide = RandomNormal<shape=[2,10000], dtype=11>()
        half = RandomUniform<shape=[2,10000], dtype=10>()
        twin = RandomUniformLike<low=-1.0, high=3.0>(x)
        seeded = RandomUniformLike<seed=5.0>(x)
        same = RandomUniformLike<seed=5.0>(x)
        chance = Sub(x, one)
        coin = Bernoulli<dtype=9>(chance)
        classes = Multinomial<sample_size=4000, dtype=7>(logits)
        dropped, mask = Dropout<seed=3>(x, ratio, trains) }""",
    {"one": np.float32(1), "ratio": np.float32(0.25)},
)
INPUTS = {"x": X, "logits": LOGITS, "trains": np.bool_(True)}


@pytest.fixture(scope="module")
def drawn():
    return run_model(ALL, INPUTS).outputs


def assert_uniform(numbers):
    """Kolmogorov and Smirnov's test, which a true sample fails once in 10,000 times."""
    ordered = np.sort(np.float64(numbers), axis=None)
    distance = np.abs(ordered - (np.arange(ordered.size) + 0.5) / ordered.size).max()
    assert distance * math.sqrt(ordered.size) < 2.3


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / math.sqrt(a.size)


def normal_share(z):
    return np.vectorize(lambda z: (1 + math.erf(z / math.sqrt(2))) / 2)(z)


def test_continuous_distributions(drawn):
    assert_uniform((drawn["uniform"] + 1) / 4)
    assert_uniform(drawn["half"])
    assert drawn["half"].min() >= 0 and drawn["half"].max() < 1
    assert_uniform(normal_share((drawn["normal"] - 2) / 0.5))
    assert_uniform(normal_share(drawn["wide"]))


def test_discrete_distributions(drawn):
    for part in X < 1.3, X > 1.7:
        assert abs(drawn["coin"][part].mean() - (X[part] - 1).mean()) < 2 / math.sqrt(part.sum())
    shares = np.exp(np.float64(LOGITS))
    shares /= shares.sum(axis=1, keepdims=True)
    found = np.stack([np.bincount(row, minlength=4) / 4000 for row in drawn["classes"]])
    assert (np.abs(found - shares) <= 4 * np.sqrt(shares / 4000)).all()


def test_dropout_follows_its_mode(drawn):
    assert abs(drawn["mask"].mean() - 0.75) < 2 / math.sqrt(X.size)
    np.testing.assert_allclose(drawn["dropped"], X * drawn["mask"] / 0.75, rtol=1e-6)
    idle = run_model(ALL, INPUTS | {"trains": np.bool_(False)}).outputs
    np.testing.assert_array_equal(idle["dropped"], X)
    assert idle["mask"].all()


def test_nodes_seeds_and_neighbours_are_independent(drawn):
    uniform = drawn["uniform"]
    reseeded = run_model(ALL, INPUTS, "cpu", "--seed", 1).outputs["uniform"]
    for other in drawn["twin"], reseeded, np.roll(uniform, 1, 0), np.roll(uniform, 1, 1):
        assert_unrelated(uniform, other)
    np.testing.assert_array_equal(drawn["seeded"], drawn["same"])


@pytest.mark.parametrize("options", [(), ("--micro-batch", 1), ("--strategy", "pipeline")])
def test_devices_draw_the_same(drawn, options):
    run = run_model(ALL, INPUTS, device_list(3), *options)
    assert_same_bits(run.outputs, drawn)
    if not options:
        assert max(node["shape"][0] for node in run.nodes("Bernoulli") if node["shape"]) == 2


def test_ranks_draw_the_same(drawn):
    assert_same_bits(run_model(ALL, INPUTS, ranks=2).outputs, drawn)


def test_each_part_of_a_rebatched_model_draws_anew():
    model = parse_model("g (float[1,4000] x) => (float[1,4000] y) { y = RandomNormalLike(x) }")
    one, two = (run_model(model, {"x": X}, device_list(n), "--rebatch").outputs for n in (1, 2))
    assert_same_bits(two, one)
    assert one["y"].shape == X.shape
    assert_unrelated(one["y"][1:], one["y"][:-1])


def test_each_trip_draws_anew_whether_unrolled_or_not():
    def draw(count):
        model = parse_model(
            f"""g (int64 given, bool flag) => (float[?,?] y) {{
            y = Loop({count}, ) <body = b (int64 i, bool on) => (bool next, float[?] z) {{
                next = Identity(on)
                z = If(flag) <
                    then_branch = t () => (float[?] u) {{ u = RandomUniform<shape=[4000]>() }},
                    else_branch = e () => (float[?] v) {{ v = RandomNormal<shape=[4000]>() }}>
            }}> }}""",
            {"fixed": np.int64(4)},
        )
        return run_model(model, {"given": np.int64(4), "flag": np.bool_(True)}).outputs

    unrolled = draw("fixed")
    assert_same_bits(draw("given"), unrolled)
    assert_uniform(unrolled["y"])
    assert_unrelated(unrolled["y"][1:], unrolled["y"][:-1])
