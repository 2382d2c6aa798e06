"""The command on several simulated GPUs and on ranks: where NCCL serves, and how it fails."""

import collections
import json
import os
import subprocess

import numpy as np
import pytest
from conftest import (
    HANG_SECONDS,
    WEFT,
    assert_close,
    load_arrays,
    model_file,
    mpirun,
    parse_model,
    run_model,
    run_reference,
    simulated_environment,
    weft,
)
from test_cases import CASES, NAMES
from test_ranks import own_lines, pick_threshold

SWEEP = "WEFT_SWEEP" in os.environ
RANDOM = np.random.default_rng(11)
CALLS = "ncclAllReduce", "ncclAllGather", "ncclBroadcast"

# Two sums, one of which counts the large samples; a maximum; and gathers of run-time lengths.
MIXING = parse_model(
    """g (float[batch] x) => (centred, below, running) {
        total = ReduceSum(x) centred = Sub(x, total) peak = ReduceMax(x) below = Sub(x, peak)
        is_large = Greater(x, one) large = Compress(x, is_large)
        sums = CumSum(large, zero) running = Sub(large, sums) }""",
    {"one": np.float32(1), "zero": np.int64(0)},
)
SUMS = 2


def samples(count):
    """The first half has nothing large, so the first device has an empty shard."""
    x = RANDOM.random(count, np.float32)
    x[(count + 1) // 2 :] += 1
    return {"x": x}


def gpus(count):
    return ",".join(f"cuda:{index}" for index in range(count))


@pytest.fixture(autouse=True)
def counters(tmp_path, monkeypatch):
    """Puts the test on the simulator. Gives the counters of the processes since the last call."""
    for name, value in simulated_environment().items():
        if name in ("LD_LIBRARY_PATH", "WEFT_CACHE"):
            monkeypatch.setenv(name, value)
    for name in "WEFT_CUDA_PATH", "CUDA_VISIBLE_DEVICES":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CUDA_SIM_REPORT", str(tmp_path / "report%p.json"))

    def take():
        total = collections.Counter()
        for report in tmp_path.glob("report*.json"):
            total.update({k: v for k, v in json.loads(report.read_text()).items() if k != "gpus"})
            report.unlink()
        return total

    yield take
    assert not list(tmp_path.glob("cuda_sim_nccl_*"))


def arguments(folder, count=4):
    np.savez(folder / "in.npz", **samples(count))
    return model_file(MIXING, folder), "-i", folder / "in.npz"


@pytest.mark.parametrize(
    ("devices", "ranks", "count", "options"),
    [
        (gpus(2), None, 2, ()),
        (gpus(3), None, 7, ("--streams", 1)),
        (gpus(4), None, 5, ("--streams", 8)),
        ("cuda", 2, 3, ()),
    ],
)
def test_collectives_give_the_result_of_one_device(counters, devices, ranks, count, options):
    inputs = samples(count)
    run = run_model(MIXING, inputs, devices, *options, ranks=ranks)
    assert_close(run.outputs, run_reference(MIXING, inputs))
    size, counted = ranks or devices.count("cuda"), counters()
    assert (counted["ncclCommInitRankConfig"], counted["ncclCommAbort"]) == (size, 0)
    assert all(counted[call] >= size for call in CALLS), counted
    sums = [args["device"] for args in run.nodes("AllReduce") if args["kernel"] == "all-reduce"]
    assert len(set(sums)) == size


PLACES = [(gpus(2), None), ("cuda", 2)]
MORE_PLACES = [(gpus(3), None), (gpus(4), None), ("cuda", 4)]


@pytest.mark.parametrize(("devices", "ranks"), PLACES + MORE_PLACES if SWEEP else PLACES)
@pytest.mark.parametrize("name", NAMES if SWEEP else ["across_batch"])
def test_cases(counters, name, devices, ranks):
    folder = CASES / name
    run = run_model(folder / "model.onnx", load_arrays(folder / "inputs.npz"), devices, ranks=ranks)
    assert_close(run.outputs, load_arrays(folder / "expected.npz"))
    counted = counters()
    kernels = {args["kernel"] for args in run.nodes("AllReduce") + run.nodes("AllGather")}
    assert (sum(counted[call] for call in CALLS) > 0) == bool(kernels)
    assert kernels or name != "across_batch"


def test_ranks_may_have_several_gpus_each(counters, tmp_path):
    model, _, given = arguments(tmp_path, 6)
    own_gpus = 'n=$((2 * OMPI_COMM_WORLD_RANK)); CUDA_VISIBLE_DEVICES=$n,$((n + 1)) exec "$@"'
    run = WEFT, "run", model, "-i", given, "-o", tmp_path / "out.npz", "--devices", gpus(2)
    subprocess.run([*mpirun(2), "sh", "-c", own_gpus, "", *run], check=True, timeout=HANG_SECONDS)
    assert_close(load_arrays(tmp_path / "out.npz"), run_reference(MIXING, load_arrays(given)))
    assert counters()["ncclAllReduce"] == 4 * SUMS


def test_repeated_runs_share_communicators_and_replay_what_lies_between(counters, tmp_path):
    counts = []
    for runs in 6, 9:
        weft("bench", *arguments(tmp_path), "--devices", gpus(2), "--warmup", 0, "--runs", runs)
        counts.append(counters())
    assert counts[0]["ncclCommInitRankConfig"] == counts[1]["ncclCommInitRankConfig"] == 2
    assert counts[1]["ncclAllReduce"] - counts[0]["ncclAllReduce"] == 3 * 2 * SUMS
    assert counts[1]["graph_launches"] > counts[0]["graph_launches"]
    assert counts[1]["allocations"] == counts[0]["allocations"]


def test_the_default_memory_limit_leaves_room_for_nccl(monkeypatch, tmp_path):
    """Of each GPU's 8 GiB, half of one is a margin in any case."""
    monkeypatch.setenv("CUDA_SIM_MEMORY_MB", "8192")
    text = "g (float[1,1] x) => (z) { wide = Expand(x, shape) z = CumSum(wide, zero) }"
    model = parse_model(text, {"shape": np.int64([1 << 20, 1 << 14]), "zero": np.int64(0)})
    for devices, limit in (gpus(1), "7.5 GiB"), (gpus(2), "6.5 GiB"):
        done = weft("inspect", model_file(model, tmp_path), "--devices", devices, status=1)
        assert limit in done.stderr


# ---- Without NCCL ----


@pytest.mark.parametrize(
    ("devices", "ranks", "count"),
    [
        ("cuda:0.0,cuda:0.1", None, 5),
        ("cuda:0,cuda:1,cpu", None, 5),
        (gpus(3), None, 2),
        ("cuda:0", 2, 5),
        ("cuda,cpu", 2, 5),
    ],
)
def test_copies_serve_where_nccl_cannot(counters, devices, ranks, count):
    inputs = samples(count)
    run = run_model(MIXING, inputs, devices, ranks=ranks)
    assert_close(run.outputs, run_reference(MIXING, inputs))
    assert run.nodes("AllReduce")
    assert counters()["ncclCommInitRankConfig"] == 0


def test_a_library_that_cannot_be_used_gets_a_note(counters, monkeypatch, tmp_path):
    assert "NCCL 2." in weft("devices").stdout
    monkeypatch.setenv("CUDA_SIM_INJECT", "old-nccl")
    why = "NCCL 2.12.10 is too old: weft needs 2.14 or later"
    assert why in weft("devices").stdout
    model, _, given = arguments(tmp_path)
    done = weft("run", model, "-i", given, "-o", tmp_path / "out.npz", "--devices", gpus(2))
    assert f"AllReduce and AllGather use plain copies: {why}" in done.stderr
    assert_close(load_arrays(tmp_path / "out.npz"), run_reference(MIXING, load_arrays(given)))
    assert counters()["ncclCommInitRankConfig"] == 0


def test_all_ranks_do_without_nccl_if_one_lacks_it(counters, tmp_path):
    run = WEFT, "run", *arguments(tmp_path), "--devices", "cuda"
    command = *mpirun(1), *run, ":", "-n", "1", "env", "CUDA_SIM_INJECT=old-nccl", *run
    done = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS, check=True)
    assert "use plain copies: NCCL 2.12.10 is too old" in done.stderr
    assert counters()["ncclCommInitRankConfig"] == 0


def test_stages_on_ranks_hand_over_through_the_host(counters):
    text = "g (float[N,8] x) => (z) { a = MatMul(x, v) b = Tanh(a) z = MatMul(b, w) }"
    v, w, x = RANDOM.standard_normal((3, 8, 8), np.float32)
    model = parse_model(text, {"v": v, "w": w})
    run = run_model(model, {"x": x}, "cuda", "--strategy=pipeline", "--micro-batch=2", ranks=2)
    assert_close(run.outputs, run_reference(model, {"x": x}))
    assert sum(args["kernel"] == "send" for args in run.nodes()) >= 4
    assert counters()["ncclCommInitRankConfig"] == 0


def test_ranks_feed_their_own_shares(counters, tmp_path):
    text = "g (float[batch] x) => (scores) { total = ReduceSum(x) scores = Sub(x, total) }"
    model, x = parse_model(text), samples(17)["x"]
    expected = np.sort(run_reference(model, {"x": x})["scores"], axis=None)[-11]
    for cuts, sums in ([5], 2), ([3, 3], 0):
        lines = pick_threshold(tmp_path, model, np.split(x, cuts)).stdout.splitlines()
        assert float(lines[-1].split(": ")[1]) == pytest.approx(expected, rel=1e-5)
        assert counters()["ncclAllReduce"] == sums


# ---- Failures. The simulator ends a process that leaks with a status of its own. ----


@pytest.mark.parametrize(("devices", "ranks"), PLACES)
def test_a_bad_index_before_a_sum_gets_the_message_of_one_device(
    counters, tmp_path, devices, ranks
):
    text = """g (int64[batch] at) => (z) {
        x = Gather(table, at) total = ReduceSum(x) z = Sub(x, total) }"""
    np.save(tmp_path / "at.npy", np.int64([0, 1, 2, 7, 1]))
    model = model_file(parse_model(text, {"table": samples(3)["x"]}), tmp_path)
    run = "run", model, "-i", tmp_path / "at.npy"
    expected = weft(*run, "--devices", "cpu", status=1).stderr.splitlines()
    assert own_lines(weft(*run, "--devices", devices, status=1, ranks=ranks).stderr) == expected
    counted = counters()
    assert counted["ncclCommAbort"] == 0
    # When one rank has exited with 1, mpirun may kill the other before it writes its counters.
    assert counted["ncclAllReduce"] in ((1, 2) if ranks else (2,))


LATE = "the run did not end within the timeout of 2 s: "


@pytest.mark.parametrize(
    ("fault", "ranks", "words"),
    [
        ("hung-peer@1", None, LATE + "a collective of cuda:0 and cuda:1 had not ended"),
        ("nccl-hung-start@1", None, LATE + "NCCL's initialization of cuda:0 and cuda:1 had not"),
        ("nccl-error:2@1", None, "cuda:1, in a collective of cuda:0 and cuda:1: NCCL failed: "),
        ("hung-peer:2@1", 2, LATE + "a collective of rank0/cuda:0 and rank1/cuda:1 had not"),
        ("nccl-error@1", 2, "rank 1: rank1/cuda:1, in a collective of rank0/cuda:0 and rank1/"),
        ("lost-device:2@1", None, "cuda:1: "),
        ("lost-device:2@1", 2, "rank 1: "),
    ],
)
def test_a_fault_is_named_and_aborts_all(counters, monkeypatch, tmp_path, fault, ranks, words):
    run = "run", *arguments(tmp_path), "--devices", "cuda" if ranks else gpus(2)
    limit = ("--timeout", 2) if "hung" in fault else ()
    if limit:  # so that compiling the kernels does not use it up
        weft(*run, ranks=ranks)
        counters()
    monkeypatch.setenv("CUDA_SIM_INJECT", fault)
    stderr = weft(*run, *limit, status=1, ranks=ranks).stderr
    assert words in own_lines(stderr)[-1]
    assert "cuda_sim" not in stderr
    assert ranks or counters()["ncclCommAbort"] == 2
