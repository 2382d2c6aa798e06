"""Threads, cancellation, Ctrl-C and fork."""

import asyncio
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from built import classifier, random, script, slow_model, weft
from conftest import HANG_SECONDS, run_reference

LONG, SHORT = {"t0": np.eye(1500, dtype="f")}, {"t0": np.eye(2, dtype="f")}


@pytest.fixture(scope="module")
def slow():
    return weft.InferenceSession(slow_model(), threads=1, timeout=60)


def test_threads_share_a_session():
    session = weft.InferenceSession(classifier(), devices="cpu:0,cpu:1")
    feeds = [{"x": random(1 + seed % 3, 6, seed=seed)} for seed in range(8)]
    expected = [run_reference(classifier(), feed)["scores"] for feed in feeds]

    def work(index):
        for _ in range(50):
            np.testing.assert_allclose(session.run(None, feeds[index])[0], expected[index], 0, 1e-4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_another_thread_goes_on_during_a_run_and_can_cancel_it(slow):
    """With the interpreter lock held, the run would end by its timeout."""
    running = slow.run_async(None, LONG)
    while not running.done():
        time.sleep(0.02)
        slow.cancel()
    assert type(running.exception()) is weft.CancelledError
    slow.cancel()
    np.testing.assert_array_equal(slow.run(None, SHORT)[0], SHORT["t0"])


def test_terminate_stops_only_the_runs_that_were_given_it(slow):
    first, second = weft.RunOptions(), weft.RunOptions()
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(slow.run, None, LONG, options) for options in (first, second)]
        time.sleep(0.2)
        second.terminate = True
        time.sleep(0.2)
        assert not runs[0].done()
        first.terminate = True
    assert [type(run.exception()) for run in runs] == [weft.CancelledError] * 2
    with pytest.raises(weft.CancelledError):
        slow.run(None, SHORT, first)
    first.terminate = False
    assert slow.run(None, SHORT, first)[0].trace() == 2


def test_a_late_run_is_a_timeout(slow):
    with pytest.raises(TimeoutError, match="0.05") as raised:
        slow.run(None, LONG, weft.RunOptions(timeout=0.05))
    assert raised.type is weft.TimedOutError


def test_run_async_calls_back_and_can_be_awaited():
    session, feed, calls = weft.InferenceSession(classifier()), {"x": random(2, 6)}, queue.Queue()

    def callback(*arguments):
        calls.put((*arguments, threading.current_thread()))

    async def serve():
        return await asyncio.wrap_future(session.run_async(None, feed, callback, "mine"))

    np.testing.assert_array_equal(asyncio.run(serve()), session.run(None, feed))
    (scores,), user_data, message, _ = calls.get(timeout=HANG_SECONDS)
    assert (scores.shape, user_data, message) == ((2, 3), "mine", "")
    session.run_async(None, {}, callback, None)
    outputs, _, message, _ = calls.get(timeout=HANG_SECONDS)
    assert outputs == [] and 'missing input "x"' in message


def test_started_runs_outlast_close_and_their_thread_then_ends():
    feed, closed, workers = {"x": random(2, 6)}, threading.Event(), []

    class Late:
        def __array__(self, dtype=None, copy=None):
            workers.append(threading.current_thread())
            closed.wait(HANG_SECONDS)
            return feed["x"]

    with weft.InferenceSession(classifier()) as session:
        expected = session.run(None, feed)
        futures = [session.run_async(None, given) for given in ({"x": Late()}, feed)]
    closed.set()
    for future in futures:
        np.testing.assert_array_equal(future.result(HANG_SECONDS), expected)
    workers[0].join(20)
    assert not workers[0].is_alive()
    with pytest.raises(weft.BadArgumentError, match="closed"):
        session.run_async(None, feed)


def test_ctrl_c_interrupts_a_run_and_the_wait_for_one():
    script("""
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = weft.InferenceSession(slow_model(), threads=2, timeout=60)
        long, short = {"t0": np.eye(1500, dtype="f")}, {"t0": np.eye(2, dtype="f")}

        def interrupted(feed):
            start = time.monotonic()
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                while True:
                    session.run(None, feed)
            assert time.monotonic() - start < 50, "the timeout has ended the run"

        interrupted(long)
        assert session.run(None, short)[0].trace() == 2

        stop = weft.RunOptions()
        other = session.run_async(None, long, run_options=stop)
        time.sleep(0.5)
        interrupted(short)
        assert not other.done()
        stop.terminate = True
    """)


def test_a_handler_that_does_not_raise_leaves_the_run_its_result():
    script("""
        import os, signal, threading
        session = weft.InferenceSession(slow_model(), threads=1)
        x, heard = np.eye(150, dtype="f"), []
        for handler in lambda *_: heard.append(1), signal.SIG_IGN:
            signal.signal(signal.SIGINT, handler)
            timer = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
            timer.start()
            assert (session.run(None, {"t0": x})[0] == x).all()
            timer.join()
        assert heard == [1]
    """)


def test_a_child_gets_an_error_and_can_make_its_own_session():
    printed = script("""
        import os
        model, feed = weft.Model(DETECTOR), {"images": pictures()}
        session = weft.InferenceSession(model, devices="cpu:0,cpu:1", threads=4)
        trainer = weft.Trainer(classifier(), "cross-entropy:labels", threads=2)
        (expected,) = session.run_async(None, feed).result()
        if os.fork() == 0:
            for call in (
                lambda: session.run(None, feed),
                lambda: session.run_async(None, feed),
                session.notes,
                session.cancel,
                trainer.weights,
            ):
                with pytest.raises(weft.ForkError, match="make a new one"):
                    call()
            del call, session, trainer
            print((weft.InferenceSession(model).run(None, feed)[0] == expected).all(), flush=True)
            os._exit(0)  # ONNX Runtime, which the tests import, cannot end in a child
        assert os.wait()[1] == 0
        print((session.run(None, feed)[0] == expected).all())
    """)
    assert printed == "True\nTrue\n"


def test_a_child_that_was_forked_during_a_run_hears_ctrl_c():
    printed = script("""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model, stop = weft.Model(slow_model()), weft.RunOptions()
        long = {"t0": np.eye(1500, dtype="f")}

        def fork():
            if os.fork() == 0:
                try:
                    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                    weft.InferenceSession(model, threads=1, timeout=60).run(None, long)
                except KeyboardInterrupt:
                    os._exit(0)
                finally:
                    os._exit(1)
            print(os.wait()[1])
            stop.terminate = True

        session = weft.InferenceSession(model, threads=1)
        threading.Timer(0.3, fork).start()
        with pytest.raises(weft.CancelledError):
            session.run(None, long, stop)
    """)
    assert printed == "0\n"
