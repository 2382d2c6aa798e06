"""The command and the threshold example under mpirun, and runs that are stopped."""

import contextlib
import json
import os
import signal
import subprocess

import numpy as np
import onnx
import pytest
from conftest import (
    HANG_SECONDS,
    ROOT,
    WEFT,
    assert_close,
    assert_same_bits,
    load_arrays,
    model_file,
    mpirun,
    parse_model,
    run_model,
    run_reference,
    weft,
)
from test_cases import CASES, NAMES, device_list

DETECTOR = ROOT / "examples" / "detector" / "detector.onnx"
RANDOM = np.random.default_rng(5)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def own_lines(stderr, program="weft"):
    """Without what mpirun has to say."""
    return [line for line in stderr.splitlines() if line.startswith(program + ": ")]


def launch(command, status):
    command = [str(word) for word in command]
    done = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert done.returncode == status, done.stderr
    return done


def launches(run, op, device):
    """The shapes that the device's kernels make for an operator."""
    events = [args for args in run.nodes(op) if args["device"] == device]
    return sorted(args["shape"] for args in events if args["kernel"] != "copy")


@pytest.mark.parametrize(("ranks", "devices"), [(3, "cpu"), (2, "cpu:0,cpu:1")])
@pytest.mark.parametrize("name", NAMES)
def test_ranks_are_one_set_of_devices(name, ranks, devices):
    model, inputs = CASES / name / "model.onnx", load_arrays(CASES / name / "inputs.npz")
    names = [f"rank{rank}/{device}" for rank in range(ranks) for device in devices.split(",")]
    spread = run_model(model, inputs, devices, ranks=ranks)
    together = run_model(model, inputs, device_list(len(names)))
    assert_close(spread.outputs, load_arrays(CASES / name / "expected.npz"))
    assert_same_bits(spread.outputs, together.outputs)
    for op in json.loads((CASES / name / "case.json").read_text())["split"]:
        assert len({args["device"].split("/")[0] for args in spread.nodes(op)}) > 1, op
        for index, device in enumerate(names):
            assert launches(spread, op, device) == launches(together, op, f"cpu:{index}")


def test_each_rank_takes_its_own_branches():
    steps = "".join(
        f"""{p}s = ReduceSum<keepdims=0>({p}) {p}c = Greater({p}s, zero)
        {p}r = If({p}c) <then_branch = t () => ({p}a) {{ {p}a = Tanh({p}) }},
                         else_branch = e () => ({p}b) {{ {p}b = Concat<axis=0>({p}, {p}) }}>
        """
        for p in "abc"
    )
    text = f"""g (float[3,4,6] x) => (z, mean) {{ y = MatMul(x, w) a, b, c = Split(y) {steps}
        joined = Concat<axis=0>(ar, br, cr) z = Softmax(joined) mean = ReduceMean(joined) }}"""
    model = parse_model(text, {"w": floats(6, 6), "zero": np.float32(0)})
    x = floats(3, 4, 6)
    x[1] = -x[0]
    run = run_model(model, {"x": x}, ranks=3)
    assert_close(run.outputs, run_reference(model, {"x": x}))
    assert len({args["device"] for args in run.nodes("ReduceSum")}) == 3


@pytest.mark.parametrize("name", ["rois", "targets"])
def test_a_bad_index_gets_the_message_of_one_device_once(name):
    arguments = "run", CASES / name / "model.onnx", "-i", CASES / name / "bad_index.npz"
    expected = weft(*arguments, status=1).stderr.splitlines()
    assert own_lines(weft(*arguments, status=1, ranks=3).stderr) == expected


def test_the_stages_of_a_pipeline_take_turns_with_their_pieces():
    text = "g (float[N,64] x) => (z) { a = MatMul(x, v) b = Tanh(a) z = MatMul(b, w) }"
    model, inputs = parse_model(text, {"v": floats(64, 64), "w": floats(64, 64)}), floats(4, 64)
    run = run_model(model, {"x": inputs}, "cpu", "--strategy=pipeline", "--micro-batch=1", ranks=2)
    assert_same_bits(run.outputs, run_model(model, {"x": inputs}).outputs)
    first = [args for args in run.nodes() if args["device"] == "rank0/cpu"]
    turns = [args["ops"] for args in first if args["kernel"] == "send" or "MatMul" in args["ops"]]
    assert ["MatMul" in ops for ops in turns] == [True, False] * 4


def test_rebatching_blames_the_same_sample(tmp_path):
    text = "g (int64[1,2] at) => (z) { z = Gather(table, at) }"
    at = np.ones((200, 2), np.int64)
    model = parse_model(text, {"table": floats(5, 3)})
    expected = run_model(model, {"at": at}, "cpu", "--rebatch").outputs
    assert_same_bits(run_model(model, {"at": at}, "cpu", "--rebatch", ranks=3).outputs, expected)
    at[151, 1] = 5
    np.save(tmp_path / "at.npy", at)
    arguments = "run", model_file(model, tmp_path), "-i", tmp_path / "at.npy", "--rebatch"
    expected = weft(*arguments, status=1).stderr.splitlines()
    assert "151" in expected[-1]
    assert own_lines(weft(*arguments, status=1, ranks=3).stderr) == expected


def test_bench_and_inspect_speak_once():
    arguments = CASES / "quantized" / "model.onnx", "--shape", "4x3x32x32"
    figures = json.loads(weft("bench", *arguments, "--runs", 3, "--json", ranks=3).stdout)
    assert (figures["devices"], figures["runs"]) == (3, 3)
    assert figures["threads"] <= max(3, len(os.sched_getaffinity(0)))
    listing = weft("inspect", *arguments, ranks=3).stdout
    assert listing.count("opsets") == 1
    assert "rank2/cpu" in listing


MODEL = CASES / "quantized" / "model.onnx"


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ((CASES / "across_batch" / "model.onnx",), "the ranks disagree on the model: rank 0 has"),
        ((MODEL, "--devices", "cpu:0"), 'devices: rank 0 has the default, but rank 1 has "cpu:0"'),
        ((MODEL, "--shape", "2x3x32x32"), "[1,3,32,32], but rank 1 has float32 [2,3,32,32]"),
        ((CASES / "absent.onnx",), f"rank 1: {CASES / 'absent.onnx'}"),
        ((MODEL, "-i", CASES / "absent.npz"), "rank 1: cannot"),
    ],
)
def test_ranks_that_differ_are_told_how(second, words):
    bench = WEFT, "bench", "--runs", 1, "--warmup", 0
    done = launch([*mpirun(1), *bench, MODEL, ":", "-n", 1, *bench, *second], 1)
    assert words in own_lines(done.stderr)[-1]
    assert done.stdout == ""


def test_a_weft_without_mpi_refuses_to_be_a_rank(tmp_path):
    copy = tmp_path / "weft"
    copy.write_bytes(WEFT.read_bytes())
    copy.chmod(0o755)
    done = launch(["env", "OMPI_COMM_WORLD_SIZE=2", copy, "bench", MODEL], 1)
    assert "mpirun has started 2 ranks, but this weft has no MPI" in done.stderr


@contextlib.contextmanager
def endless_ranks(folder, *launch_options):
    """Gives mpirun's process once the ranks have their session, and the id of rank 2."""
    note_id = f'echo $$ >"{folder}/rank$OMPI_COMM_WORLD_RANK"; exec "$@"'
    bench = WEFT, "bench", DETECTOR, "--runs", 100000000, "--timeout", 5
    command = [str(word) for word in (*mpirun(3), *launch_options, "sh", "-c", note_id, "", *bench)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            assert any("assuming" in line for line in launcher.stderr)
            yield launcher, int((folder / "rank2").read_text())
        finally:
            launcher.terminate()


def test_a_stopped_rank_ends_the_others(tmp_path):
    with endless_ranks(tmp_path) as (launcher, victim):
        os.kill(victim, signal.SIGSTOP)
        stderr = launcher.communicate(timeout=HANG_SECONDS)[1]
    assert launcher.returncode == 1
    assert "rank 2 did not answer within the timeout of 5 s" in "".join(own_lines(stderr))


def test_a_killed_rank_ends_the_others(tmp_path):
    with endless_ranks(tmp_path) as (launcher, victim):
        os.kill(victim, signal.SIGKILL)
        stderr = launcher.communicate(timeout=HANG_SECONDS)[1]
    assert launcher.returncode != 0
    assert "rank 2" in stderr


def test_weft_finds_a_killed_rank_where_the_launcher_does_not(tmp_path):
    with endless_ranks(tmp_path, "--enable-recovery") as (launcher, victim):
        os.kill(victim, signal.SIGKILL)
        stderr = launcher.communicate(timeout=HANG_SECONDS)[1]
    assert sum("rank 2" in line for line in own_lines(stderr)) == 2


def slow_job(folder):
    """The arguments of a run that has some teraflops to do, in small kernels."""
    chain = " ".join(f"v{index + 1} = MatMul(v{index}, v0)" for index in range(2000))
    model = parse_model(f"g (float[1024,1024] v0) => (v2000) {{ {chain} }}")
    np.save(folder / "x.npy", np.eye(1024, dtype=np.float32))
    return "run", model_file(model, folder), "-i", folder / "x.npy", "-o", folder / "out.npz"


def test_the_timeout_bounds_a_single_process(tmp_path):
    done = weft(*slow_job(tmp_path), "--threads", 1, "--timeout", "0.25", status=1)
    assert done.stderr == "weft: the run did not end within the timeout of 0.25 s\n"
    assert not (tmp_path / "out.npz").exists()
    for value in "0", "soon", "1e3":
        assert "timeout" in weft("bench", MODEL, "--timeout", value, status=2).stderr


def test_ctrl_c_leaves_no_file(tmp_path):
    """The input comes through a pipe, so the command is under way once that has been read."""
    run, model, _, given, *output = slow_job(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    before = set(tmp_path.iterdir())
    command = WEFT, run, model, "-i", tmp_path / "pipe", *output, "--threads", "1"
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        (tmp_path / "pipe").write_bytes(given.read_bytes())
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert set(tmp_path.iterdir()) == before


def pick_threshold(folder, model, shares, status=0):
    files = [folder / f"share{rank}.pb" for rank in range(len(shares))]
    for file, share in zip(files, shares, strict=True):
        file.write_bytes(b"\xff" if share is None else onnx_tensor(share))
    program = WEFT.parent / "examples" / "threshold" / "threshold"
    return launch([*mpirun(len(shares)), program, model_file(model, folder), 10, *files], status)


def onnx_tensor(array):
    return onnx.numpy_helper.from_array(array).SerializeToString()


def test_the_example_picks_the_threshold_of_one_process(tmp_path):
    text = """g (float[batch,3,16,16] images) => (scores) {
        logits = Conv(images, kernel) all = Sigmoid(logits) flat = Reshape(all, line)
        likely = Greater(flat, floor) scores = Compress(flat, likely) }"""
    weights = {"kernel": floats(2, 3, 3, 3) / 5, "line": np.int64([-1]), "floor": np.float32(0.8)}
    model, images = parse_model(text, weights), floats(9, 3, 16, 16)
    alone = pick_threshold(tmp_path, model, [images]).stdout
    assert pick_threshold(tmp_path, model, np.split(images, [7, 7])).stdout == alone

    scores = run_reference(model, {"images": images})["scores"]
    printed = dict(line.split(": ") for line in alone.splitlines())
    assert int(printed["scores"]) == len(scores)
    assert float(printed["threshold"]) == pytest.approx(np.sort(scores)[-11], rel=1e-5)

    done = pick_threshold(tmp_path, model, [images, None], status=1)
    (message,) = own_lines(done.stderr, "threshold")
    assert "rank 1: " in message
    assert "share1.pb" in message
