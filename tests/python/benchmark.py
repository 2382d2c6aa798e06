"""What a call from Python costs on a model of one node, beside ONNX Runtime.

PYTHONPATH=tests .venv/bin/python tests/python/benchmark.py
"""

import os
import statistics
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import

import onnxruntime
from built import random, weft
from conftest import parse_model

ROUNDS, CALLS = 31, 5000


def microseconds(session, feed):
    start = time.thread_time()
    for _ in range(CALLS):
        session.run(None, feed)
    return (time.thread_time() - start) / CALLS * 1e6


def main():
    model = parse_model("g (float[1,8] x) => (float[1,8] y) { y = Relu(x) }").SerializeToString()
    feed, sessions = {"x": random(1, 8)}, []
    for engine in weft, onnxruntime:
        options = engine.SessionOptions()
        options.intra_op_num_threads = 1
        sessions.append(engine.InferenceSession(model, options, ["CPUExecutionProvider"]))
    rounds = [[microseconds(session, feed) for session in sessions] for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    low, middle, high = statistics.quantiles(peer / own for own, peer in rounds)
    print(f"weft {ours:.2f} us, ONNX Runtime {theirs:.2f} us of CPU time for each call")
    print(f"weft has {middle:.2f} times its speed; the quartiles are {low:.2f} and {high:.2f}")


if __name__ == "__main__":
    main()
