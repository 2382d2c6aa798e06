"""weft bench --profile. Times are only checked against each other; flops come from the shapes."""

import json

import numpy as np
import pytest
from conftest import device_list, parse_model
from probed import (
    BRANCHING,
    ESCAPED,
    HOSTILE,
    NETWORK,
    PICTURES,
    command,
    copy,
    named,
    normal,
    rename,
    weights,
)

QUICK = "--profile", "--runs", "3", "--warmup", "0"
# Multiplications and additions, for 5 pictures of 8 x 8.
FLOPS = {"conv": 2 * 5 * 64 * 8 * 27, "second": 2 * 5 * 64 * 8 * 72, "dense": 2 * 5 * 64 * 8 * 4}


def profile(model, inputs, folder, *options, **settings):
    printed = command("bench", model, inputs, folder, *QUICK, "--json", *options, **settings).stdout
    assert printed.isascii() and "\x1b" not in printed
    return json.loads(printed)["profile"]


def by_name(rows):
    return {row["name"]: row for row in rows}


def check(found, devices):
    nodes = by_name(found["nodes"])
    for name, flops in FLOPS.items():
        assert nodes[name]["flops"] == pytest.approx(flops, rel=0.1)
    assert [row["name"] for row in found["devices"]] == devices
    assert all(row["median_ms"] > 0 and row["steps"] > 0 for row in found["devices"])
    for rows in found.values():
        assert sum(row["share"] for row in rows) == pytest.approx(1, rel=1e-4)
        assert sum(row["flops"] for row in rows) == sum(row["flops"] for row in found["nodes"])
    for row in found["nodes"]:
        assert row["gflops_per_second"] * row["median_ms"] * 1e6 == pytest.approx(
            row["flops"], rel=1e-4
        )
    times = [row["median_ms"] for row in found["nodes"]]
    assert times == sorted(times, reverse=True)
    convolutions = nodes["conv"]["median_ms"] + nodes["second"]["median_ms"]
    assert by_name(found["op_types"])["Conv"]["median_ms"] == pytest.approx(convolutions, rel=1e-4)
    return nodes


def test_rows_have_the_model_s_names_and_what_was_fused(tmp_path):
    nodes = check(profile(NETWORK, PICTURES, tmp_path), ["cpu"])
    types = {node.name: node.op_type for node in NETWORK.graph.node}
    for row in nodes.values():
        assert row["is_added"] or types[row["name"]] == row["op_type"]
    fused = {
        name: {other["name"]: other["op_type"] for other in row["fused"]}
        for name, row in nodes.items()
    }
    assert fused["conv"] == {"norm": "BatchNormalization", "gate": "Sigmoid", "silu": "Mul"}
    assert fused["second"] == {"sum": "Add", "relu": "Relu"}
    assert fused["scores"].keys() >= {"attention", "mixed"}


@pytest.mark.parametrize("strategy", ["split", "pipeline"])
def test_devices_add_up(tmp_path, strategy):
    found = profile(
        NETWORK, PICTURES, tmp_path, "--devices", device_list(2), "--strategy", strategy
    )
    nodes = check(found, ["cpu:0", "cpu:1"])
    assert nodes["dense"]["steps"] == (2 if strategy == "split" else 5)
    assert any(row["is_added"] for row in nodes.values())


def test_ranks_add_up(tmp_path):
    check(profile(NETWORK, PICTURES, tmp_path, ranks=2), ["rank0/cpu", "rank1/cpu"])


def test_on_simulated_gpus(tmp_path, simulator):
    check(profile(NETWORK, PICTURES, tmp_path, "--devices", "cuda:0,cuda:1"), ["cuda:0", "cuda:1"])


def test_all_rounds_count(tmp_path):
    model = parse_model(
        "g (float[1,8] x) => (float[1,8] y) { y = MatMul(x, w) }", weights(w=(8, 8))
    )
    found = profile(model, {"x": normal(256, 8)}, tmp_path, "--rebatch")
    row = by_name(found["nodes"])["y"]
    assert (row["flops"], row["steps"]) == (256 * 2 * 8 * 8, 256)


def test_the_branch_that_is_taken_has_rows(tmp_path):
    nodes = by_name(profile(BRANCHING, {"x": np.ones((4, 3), np.float32)}, tmp_path)["nodes"])
    assert nodes["both"]["op_type"] == "Exp" and "r" not in nodes


def test_a_long_table_is_abridged(tmp_path):
    layers = " ".join(f"t{i + 1} = MatMul(t{i}, w)" for i in range(40))
    model = parse_model(f"g (float[4,8] t0) => (float[4,8] t40) {{ {layers} }}", weights(w=(8, 8)))
    short, whole = (
        command("bench", model, {"t0": normal(4, 8)}, tmp_path, *QUICK, *more).stdout
        for more in ((), ("--all",))
    )
    assert "GFLOP/s" in short and "10 more, which --all lists" in short
    assert (short.count("MatMul"), whole.count("MatMul")) == (31, 41)


def test_names_stay_text(tmp_path):
    model = named(rename(rename(copy(NETWORK), "conv", HOSTILE), "gate", HOSTILE + "2"))
    row = by_name(profile(model, PICTURES, tmp_path)["nodes"])[HOSTILE]
    assert HOSTILE + "2" in by_name(row["fused"])
    table = command("bench", model, PICTURES, tmp_path, *QUICK).stdout
    assert ESCAPED in table and "\x1b" not in table
