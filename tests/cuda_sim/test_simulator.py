"""The simulator computes what CUDA would, and each of its rules fires.

Every case is a script that runs in a process of its own, with the names of application.py.
"""

import json
import os
import platform
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import HANG_SECONDS, simulated_environment

HERE = Path(__file__).resolve().parent
VIOLATION = 70
OUT_OF_MEMORY, INVALID_IMAGE, NO_BINARY, NOT_READY, LAUNCH_FAILED = 2, 200, 209, 600, 719
START = """
from application import *
second = use(1); t = new_stream(); z = device(2048)
first = use(0); s = new_stream(); u = new_stream()
x = upload("512i", *range(512)); y = device(2048)
"""


def simulate(script, status=0, start=START, **settings):
    """Settings are variables without their CUDA_SIM_, unless they are in capitals."""
    named = {k if k.isupper() else f"CUDA_SIM_{k.upper()}": str(v) for k, v in settings.items()}
    done = subprocess.run(
        [sys.executable, "-S", "-c", f"{start}\n{script}\nfinish()"],
        env=simulated_environment() | named,
        cwd=HERE,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )
    assert done.returncode == status, done.stderr
    return done


def printed(script, **settings):
    return [json.loads(line) for line in simulate(script, **settings).stdout.splitlines()]


def test_run_keeps_the_folder_and_the_status(tmp_path):
    simulated_environment()
    command = [HERE / "run", "sh", "-c", 'echo "$PWD ${WEFT_CUDA_PATH-none} $WEFT_CACHE"; exit 7']
    given = os.environ | {"WEFT_CUDA_PATH": "/real", "WEFT_CACHE": "mine"}
    done = subprocess.run(command, cwd=tmp_path, env=given, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, f"{tmp_path} none mine\n")


@pytest.mark.parametrize(
    ("settings", "count"),
    [({}, 4), ({"gpus": 2}, 2), ({"gpus": 0}, 0), ({"CUDA_VISIBLE_DEVICES": "3,1,9,0"}, 2)],
)
def test_number_of_gpus(settings, count):
    script = "print(0 if status('Init', 0) else make('DeviceGetCount'))"
    assert printed(script, start="from application import *", **settings) == [count]


def test_a_sum_is_right_only_with_its_barrier():
    script = """
for lacks_barrier in 0, 1:
    launch(kernel("sum"), s, y, x, lacks_barrier, blocks=4, threads=128)
    print(read(y, "4i"))
"""
    with_barrier, without = printed(script)
    assert with_barrier == np.arange(512).reshape(4, 128).sum(axis=1).tolist()
    assert without != with_barrier


def test_warp_operations():
    [found] = printed("launch(kernel('exchange'), s, y, threads=32); print(read(y, '288i'))")
    lane = np.arange(32)
    expected = np.broadcast_arrays(
        lane // 8 * 8 + 3,
        np.where(lane % 16 >= 2, lane - 2, lane),
        np.where(lane < 27, lane + 5, lane),
        2 * (lane ^ 1) + 1,
        11,
        1,
        105,
        np.where(lane < 16, 15, 16),
        lane // 4 * 4 + 1,
    )
    np.testing.assert_array_equal(np.reshape(found, (9, 32)), expected)


def test_every_thread_runs_once_in_an_order_that_the_seed_gives():
    script = """
cu("MemsetD8Async", y, 0, 4, s)
launch(kernel("visit"), s, y, blocks=(2, 3, 2), threads=40)
print(read(y + 4, "480i"))
"""
    [order], [again], [other] = (printed(script, seed=seed) for seed in (1, 1, 2))
    assert sorted(order) == list(range(480)) != order
    assert order == again != other


def test_ptx_conversions_round_to_nearest_even():
    halves = np.arange(0, 0x7C00, 61, dtype=np.uint16).view(np.float16)
    ties = (halves.astype("f") + np.nextafter(halves, np.float16(np.inf)).astype("f")) / 2
    edges = [65504, 65519.9, 65520, 1e38, np.inf, 2**-25, 1.0001 * 2**-25, 1e-40, 1 + 2**-8]
    x = np.concatenate([ties, np.nextafter(ties, np.float32(0)), np.float32(edges)])
    x = np.concatenate([x, -x])
    [bits] = printed(f"""
x = upload("{x.size}I", *{x.view("I").tolist()}); y = device({8 * x.size})
launch(kernel("convert"), s, y, x, blocks={x.size}); print(read(y, "{2 * x.size}I"))
""")
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(bits[0::2], x.astype("e").astype("f").view("I"))
    word = x.view("I")
    np.testing.assert_array_equal(bits[1::2], (word + 0x7FFF + (word >> 16 & 1)) & 0xFFFF0000)


def test_fresh_memory_is_nan():
    [[word]] = printed("print(read(y, 'I'))")
    assert np.isnan(struct.unpack("f", struct.pack("I", word))[0])


@pytest.mark.parametrize("in_graph", [False, True])
def test_a_dropped_wait_gives_a_wrong_result(in_graph):
    script = f"""
add, middle = kernel("add_one"), device(4)
for waits in True, False:
    results = set()
    for _ in range(20):
        cu("MemsetD8Async", middle, 0, 4, s)
        if {in_graph}: cu("StreamBeginCapture", s, THREAD_LOCAL)
        follow(u, s)
        launch(add, s, middle, x + 28, 1)
        if waits: follow(u, s)
        launch(add, u, y, middle, 1)
        follow(s, u)
        if {in_graph}: cu("GraphLaunch", end_capture(s), s)
        results.update(read(y, "i"))
    print(sorted(results))
"""
    assert printed(script) == [[9], [1, 9]]


def test_work_runs_only_when_the_host_waits_or_polls():
    script = """
host = pinned(4); value = c_int.from_address(host); value.value = -1
cu("MemcpyDtoHAsync", host, x + 20, 4, s); print(value.value)
while status("StreamQuery", s): pass
print(value.value)
"""
    assert printed(script) == [-1, 5]


def test_work_that_others_may_wait_for_runs_without_the_host():
    script = """
import threading
ran = threading.Event()
is_ready = ctypes.CFUNCTYPE(ctypes.c_bool, c_void_p)(lambda _: True)
run = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: ran.set())
members = (ctypes.cast(member, c_void_p) for member in (b"a meeting", None, is_ready, run, None))
driver.sim_enqueue(c_size_t(s), (c_void_p * 5)(*members))
print(int(ran.wait(60)))
"""
    assert printed(script) == [1]


def test_a_graph_replays_and_is_counted(tmp_path):
    script = """
add = kernel("add_one")
cu("StreamBeginCapture", s, THREAD_LOCAL)
launch(add, s, x, x, 1); launch(add, s, x, x, 1)
graph = end_capture(s); print(read(x, "i"))
for stream in s, u, s: cu("GraphLaunch", graph, stream)
launch(add, s, x, x, 1); print(read(x, "i")); print(counter("launches", 0))
"""
    assert printed(script, report=tmp_path / "report.json") == [[0], [7], 7]
    report = json.loads((tmp_path / "report.json").read_text())
    expected = {"launches": 7, "graph_launches": 3, "launches_outside_graphs": 1, "compilations": 1}
    assert {name: report[name] for name in expected} == expected
    assert [gpu["allocations"] for gpu in report["gpus"]] == [2, 1, 0, 0]


def test_rows_are_copied_with_their_pitch():
    script = """
cu("MemsetD8Async", y, 0, 2048, s)
source, target = (4, 1, 2, 0, x, 0, 40), (0, 0, 2, 0, y, 0, 12)
cu("Memcpy2DAsync", struct.pack("16Q", *source, *target, 8, 2), s); print(read(y, "6i"))
"""
    assert printed(script) == [[11, 12, 0, 21, 22, 0]]


def test_staging_through_pinned_memory_is_no_change_by_the_host():
    script = """
host = pinned(8); cu("MemcpyDtoHAsync", host, x + 4, 8, s); follow(t, s)
use(1); cu("MemcpyHtoDAsync", z, host, 8, t); print(read(z, "2i"))
"""
    assert printed(script) == [[1, 2]]


def test_a_kernel_reaches_a_peer_and_pinned_memory():
    script = """
cu("CtxEnablePeerAccess", second, 0); host = pinned(4); add = kernel("add_one")
launch(add, s, z, x, 1); launch(add, s, host, z, 1); cu("StreamSynchronize", s)
print(c_int.from_address(host).value)
"""
    assert printed(script) == [2]


def test_the_legacy_stream_waits_for_blocking_streams():
    script = """
blocking = make("StreamCreate", 0, undo="StreamDestroy"); value = c_int()
for i in range(10):
    cu("MemsetD32Async", y, i, 1, blocking); cu("MemcpyDtoH", byref(value), y, 4)
    print(value.value)
"""
    assert printed(script) == list(range(10))


ADD = "add = kernel('add_one'); "
CAPTURE = "cu('StreamBeginCapture', s, THREAD_LOCAL); "
RECORD = "e = new_event(); cu('EventRecord', e, s); "
ALONE = (
    "text = 'typedef struct {{ int *out, *in; long n; {} }} A; __global__ void k(A a) {{ {} }}'; "
    "module = make('ModuleLoadData', compile_text(text)); "
    "launch(make('ModuleGetFunction', module, b'k'), s)"
)
SYNC = "; cu('StreamSynchronize', s)"
RULES = {
    ADD + "launch(add, s, device(19), x, 5, threads=5)": "writes 4 bytes at offset 16 of a device",
    ADD + "launch(add, s, y, x - 4, 1)": "reads 4 bytes at offset -4 ",
    ADD + "launch(add, s, z, x, 1)": "on GPU 1, which is the wrong device",
    ADD + "use(1); cu('CtxEnablePeerAccess', first, 0); use(0); launch(add, s, z, x, 1)": "wrong",
    ADD + "v = c_int(); launch(add, s, y, ctypes.addressof(v), 1)": "pageable host memory",
    ADD + "p = make('MemAlloc', 4); launch(add, s, p, x, 1); cu('MemFree', p)": "has been freed",
    ADD + "launch(add, t)": "uses a stream of GPU 1, but the current context is GPU 0's",
    ADD + "use(1); launch(add, t)": "uses a function of GPU 0",
    ADD + "launch(add, 0)": "the null stream",
    ADD + "launch(add, s, blocks=0)": "impossible grid of 0 x 1 x 1",
    ADD + "launch(add, s, blocks=(1, 65536, 1))": "impossible grid",
    ADD + "launch(add, s, threads=129)": "its bound is 128",
    ADD + "launch(add, s); cu(*owned.pop())": "add_one uses a destroyed module",
    "launch(kernel('copy_vector'), s, y, x + 8)": "misaligned for",
    "launch(kernel('index_shared'), s, y, 0, 8)": "index out of bounds of 'int",
    "launch(kernel('point_into_shared'), s, y, 0, 8)": "out of bounds of a shared array",
    ALONE.format(
        "", "__shared__ char x[49153]; x[a.n] = 1; a.out[0] = x[1];"
    ): "49153 bytes of shared",
    ALONE.format("char pad[4073];", ""): "has 4104 bytes of arguments",
    "launch(kernel('two_barriers'), s, threads=2)": "diverges: it is at the barrier at",
    "launch(kernel('lonely_shuffle'), s, y, threads=2)": "diverge and never come",
    "launch(kernel('wrong_mask'), s, threads=2)": "not in its own mask",
    "launch(kernel('shift'), s, y, 0, 32)": "by its width or more",
    "ctypes.string_at(x + 8, 1)": "the host reads or writes device memory, at offset 8",
    ADD + "launch(add, s, y, x, 1)" + SYNC + "; ctypes.memset(y, 0, 1)": "host reads or writes",
    "p = make('MemAlloc', 4); cu('MemFree', p); cu('MemFree', p)": "twice",
    "cu('MemcpyDtoDAsync', z, x, 4, s)": "which is the wrong device",
    "cu('MemcpyPeerAsync', z, first, x, first, 4, s)": "which is the wrong device",
    "cu('MemcpyDtoDAsync', y, x + 1, 2048, s)": "out of bounds",
    "cu('MemcpyDtoDAsync', x, x + 4, 8, s)": "overlap",
    "cu('MemcpyHtoDAsync', y, b'1234', 4, s)": "pageable host memory",
    "p = pinned(4); cu('MemcpyHtoDAsync', y, p, 4, s); ctypes.memset(p, 0, 1)": "changed pinned",
    "cu('EventRecord', new_event(), t)": "uses a stream of GPU 1",
    "cu('StreamWaitEvent', s, new_event(), 0)": "has not been recorded",
    "cu(*owned[-3]); cu('StreamQuery', u)": "uses a destroyed stream",
    CAPTURE + "cu('StreamQuery', s)": "illegal during the capture of its stream",
    CAPTURE + "cu('StreamSynchronize', u)": "illegal during capture",
    CAPTURE + "device(4)": "cuMemAlloc_v2 is illegal during capture",
    RECORD + CAPTURE + "cu('StreamWaitEvent', s, e, 0)": "from outside its capture",
    CAPTURE + RECORD + "end_capture(s); cu('EventQuery', e)": "recorded in a capture",
    CAPTURE + RECORD + "end_capture(s); cu('StreamWaitEvent', u, e, 0)": "capture that has ended",
    CAPTURE + "follow(u, s); cu('MemsetD8Async', y, 0, 4, u); end_capture(s)": "not rejoined",
    ADD + "driver.sim_inject(b'hung-stream'); launch(add, s)": "deadlock: cuStreamSynchronize",
    "driver.sim_inject(b'gremlins')": "has no fault 'gremlins'",
    "make('MemAlloc', 4); make('EventCreate', 0)": "at exit: 1 x device allocation, 1 x event",
}


@pytest.mark.parametrize("script", RULES)
def test_violation(script):
    assert RULES[script] in simulate(script + SYNC, status=VIOLATION).stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors do not trap it")
def test_a_division_by_zero_is_named():
    done = simulate("launch(kernel('divide'), s, y)" + SYNC, status=VIOLATION)
    assert "divides an integer by zero" in done.stderr


@pytest.mark.parametrize(("mode", "status"), [("THREAD_LOCAL", 0), ("GLOBAL", VIOLATION)])
def test_only_a_global_capture_binds_other_threads(mode, status):
    script = f"""
import threading
cu("StreamBeginCapture", s, {mode})
other = threading.Thread(target=lambda: (cu("CtxSetCurrent", first), print(int(device(4) > 0))))
other.start(); other.join(); end_capture(s)
"""
    done = simulate(script, status=status)
    assert "another thread's global capture" in done.stderr if status else done.stdout == "1\n"


def test_images_and_compilation_errors(tmp_path):
    script = """
image, loaded = compile_text(""), byref(c_size_t())
for bad in b"\\x7fELF", image[:-1] + b"!", image[:24] + b"!" + image[25:], compile_text("", 80):
    print(status("ModuleLoadData", loaded, bad))
compile_text(""); print(counter("host_compilations"))
for text, words in (
    ('void f(void) { asm("bar.sync 0;"); }', "not in the table"),
    ("\\nint f(void) { return nothing; }", "program.cu:2"),
    ("void f(double *p) { atomicMax(p, 1); }", "_Generic"),
    ("void f(float *p) { atomicAdd(p, 1); }", "_Generic"),
):
    try: compile_text(text)
    except SyntaxError as log: print(int(words in str(log)))
"""
    found = printed(script, cache=tmp_path / "cache", dump=tmp_path / "dump")
    assert found == [INVALID_IMAGE] * 3 + [NO_BINARY, 2] + [1] * 4
    options = [file.read_text() for file in tmp_path.glob("dump/*/options.txt")]
    assert sorted(options) == ["--gpu-architecture=sm_80\n"] + ["--gpu-architecture=sm_90\n"] * 5


def test_out_of_memory():
    script = """
for size in 4, 4, 4, 1 << 20:
    address = c_size_t(); print(status("MemAlloc", byref(address), size)); cu("MemFree", address)
"""
    found = printed(script, inject="out-of-memory:4@0", memory_mb=1)
    assert found == [0, OUT_OF_MEMORY, 0, OUT_OF_MEMORY]


def test_a_lost_device_stays_lost_and_can_be_released():
    script = """
add = kernel("add_one")
for _ in range(2):
    launch(add, s); print(status("StreamSynchronize", s))
print(status("MemAlloc", byref(c_size_t()), 4)); print(status("StreamSynchronize", t))
"""
    assert printed(script, inject="lost-device:2") == [0, LAUNCH_FAILED, LAUNCH_FAILED, 0]


def test_a_hung_stream_can_be_polled_and_given_up():
    script = """
launch(kernel("add_one"), s); print(list({status("StreamQuery", s) for _ in range(50)}))
owned.clear()
"""
    assert printed(script, inject="hung-stream:1") == [[NOT_READY]]
    freeing = simulate(script + "cu('MemFree', x)", status=VIOLATION, inject="hung-stream:1")
    assert "deadlock: cuMemFree" in freeing.stderr


def test_a_test_can_end_a_hang():
    script = """
launch(kernel("add_one"), s); print(list({status("StreamQuery", s) for _ in range(50)}))
driver.sim_inject(b""); print(status("StreamSynchronize", s))
"""
    assert printed(script, inject="hung-stream") == [[NOT_READY], 0]


@pytest.mark.parametrize(
    ("fault", "is_offered", "arrives"),
    [("", 1, True), ("no-peer-access@1", 0, True), ("corrupt-peer", 1, False)],
)
def test_peer_faults(fault, is_offered, arrives):
    script = """
print(make("DeviceCanAccessPeer", 0, 1)); status("CtxEnablePeerAccess", second, 0)
cu("MemcpyPeerAsync", y, first, x, first, 8, s); cu("MemcpyPeerAsync", z, second, y, first, 8, s)
cu("StreamSynchronize", s); use(1); print(read(z, "2i"))
"""
    offered, values = printed(script, inject=fault)
    assert (offered, values == [0, 1]) == (is_offered, arrives)
