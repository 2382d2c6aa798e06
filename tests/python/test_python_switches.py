"""An input that chooses between two networks, as a sample rate or a decoder's use_cache_branch."""

import numpy as np
import pytest
from built import random, weft
from conftest import assert_close, parse_model, run_reference


def network(prefix, activation):
    layer = "{p}m{i} = MatMul({x}, w) {p}{i} = {f}({p}m{i})"
    sources = ["x", *(f"{prefix}{i}" for i in range(4))]
    nodes = [layer.format(p=prefix, i=i, x=x, f=activation) for i, x in enumerate(sources)]
    return f"{prefix} () => (float[batch,8] {prefix}4) {{ {' '.join(nodes)} }}"


def two_networks(switch, condition):
    branches = f"then_branch = {network('t', 'Tanh')}, else_branch = {network('e', 'Sin')}"
    text = f"""g (float[batch,8] x, {switch}) => (float[batch,8] y) {{
        {condition}
        y = If(c) <{branches}>
    }}"""
    return parse_model(text, {"w": random(8, 8) / 3, "two": np.array(2)})


def run_each(model, settings):
    """The number of plans, and for each run the devices that multiplied."""
    session = weft.InferenceSession(model, devices="cpu:0,cpu:1", trace=True, verify=True)
    devices = []
    for seed, setting in enumerate(settings):
        feed = {"x": random(5, 8, seed=seed), "s": np.array(setting)}
        assert_close({"y": session.run(None, feed)[0]}, run_reference(model, feed))
        nodes = [event.get("args", {}) for event in session.trace()["traceEvents"]]
        devices.append({node["device"] for node in nodes if "MatMul" in node.get("ops", ())})
    return session.statistic("plans_built"), devices


@pytest.mark.parametrize(
    "switch, condition, settings",
    [("int64 s", "c = Equal(s, two)", [2, 7]), ("bool[1] s", "c = Not(s)", [[True], [False]])],
)
def test_each_setting_gets_a_plan_that_divides_its_branch(switch, condition, settings):
    plans, devices = run_each(two_networks(switch, condition), settings * 3)
    assert plans == 2
    assert devices == [{"cpu:0", "cpu:1"}] * 6


def test_a_counter_soon_gets_one_plan_for_all_its_values():
    model = two_networks("int64 s", "odd = Mod(s, two) c = Cast<to = 9>(odd)")
    assert run_each(model, range(12))[0] == 5


def test_a_condition_on_data_makes_no_plans():
    model = two_networks("float s", "c = Cast<to = 9>(s)")
    assert run_each(model, np.float32([0, 1, 2, 0]))[0] == 1
