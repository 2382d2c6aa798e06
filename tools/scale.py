"""Measures how weft copes with models that are huge in nodes or in weights.

    scale.py nodes [KIND...]   CPU seconds of each command for 10,000 and 100,000 nodes
    scale.py weights           peak memory for a model with 2.25 GiB of external data

It fails if ten times the nodes take over twenty times as long, or a device holds its weights twice.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

WEFT = Path(os.environ.get("WEFT", Path(__file__).resolve().parent.parent / "build" / "weft"))
SMALL_STACK = 256 << 10
MOST_SECONDS = 300
TWO = "--devices", "cpu:0,cpu:1"
X = np.arange(16, dtype=np.float32).reshape(4, 4) / 8 - 1


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int


# A child's peak memory starts at that of its parent, which must therefore be small.
MEASURE = """import resource, subprocess, sys
def limit():
    resource.setrlimit(resource.RLIMIT_STACK, (int(sys.argv[1]),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[2]),) * 2)
status = subprocess.run(sys.argv[3:], stdout=subprocess.DEVNULL, preexec_fn=limit).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)"""


def measure(*arguments: object) -> Usage:
    """Runs the command with a small stack for each of its threads."""
    words = [sys.executable, "-S", "-c", MEASURE, SMALL_STACK, MOST_SECONDS, WEFT, *arguments]
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=True)
    status, seconds, kibibytes = done.stdout.split()
    if status != "0":
        raise RuntimeError(f"weft {arguments[0]} ended with status {status}\n{done.stderr}")
    return Usage(float(seconds), int(kibibytes) << 10)


# ---- Many nodes. Each kind gives the text of about so many, from x or v0 to y. ----


def chain(count: int, steps: list[str]) -> Iterator[str]:
    """In a step, `@` is the latest value, `$` the next, and `#` the number of this step."""
    yield "v0 = Identity(x)"
    nodes = index = 0
    while nodes < count:
        step = steps[index % len(steps)]
        yield step.replace("@", f"v{index}").replace("$", f"v{index + 1}").replace("#", str(index))
        nodes, index = nodes + step.count(") ") + 1, index + 1
    yield f"y = Identity(v{index})"


def mixed(count: int) -> Iterator[str]:
    steps = [
        "$ = MatMul(@, eye)",
        "$ = Add(@, x)",
        "a# = Reshape(@, image) b# = Conv(a#, filter) c# = Relu(b#) $ = Reshape(c#, rows)",
        "$ = LayerNormalization(@, ones)",
        "a# = Transpose(@) b# = Softmax<axis = 0>(a#) $ = Transpose(b#)",
        "a#, b# = Split<axis = 1, num_outputs = 2>(@) $ = Concat<axis = 1>(b#, a#)",
        "a# = Shape(@) $ = Reshape(@, a#)",
        "a# = ReduceMean(@, first) $ = Sub(@, a#)",
    ]
    return chain(count, steps)


def backwards(count: int) -> Iterator[str]:
    return reversed(list(mixed(count)))


def elementwise(count: int) -> Iterator[str]:
    return chain(count, ["$ = Sin(@)", "$ = Add(@, x)", "$ = Mul(@, ones)", "$ = Neg(@)"])


def movement(count: int) -> Iterator[str]:
    turn = "a# = Slice(@, first, second, second) b# = Slice(@, second, last, second) "
    steps = ["$ = Transpose(@)", "a# = Unsqueeze(@, first) $ = Flatten<axis = 2>(a#)"]
    return chain(count, [*steps, turn + "$ = Concat<axis = 1>(b#, a#)"])


def constants(count: int) -> Iterator[str]:
    steps = chain(count, ["$ = Sin(@)", "$ = MatMul(@, v0)", "$ = Transpose(@)"])
    for step in steps:
        yield step.replace("Identity(x)", "Tile(eye, twice)").replace(
            "y = Identity", "c = Identity"
        )
    yield "s = ReduceSum(c) y = Add(x, s)"


def weights(count: int) -> Iterator[str]:
    return chain(count, ["$ = Add(@, w#)", "$ = PRelu(@, w#)", "$ = LayerNormalization(@, w#)"])


def fan(count: int) -> Iterator[str]:
    yield from (f"a{n} = Add(x, w{n}) b{n} = Softmax(a{n})" for n in range(count // 2))
    parts = ", ".join(f"b{n}" for n in range(count // 2))
    yield f"c = Concat<axis = 1>({parts}) s = Sum({parts}) y = Concat<axis = 1>(c, s)"


def ports(count: int) -> Iterator[str]:
    """One node in a hundred has an input and an output of its own."""
    return chain(count, ["out# = Add(@, in#) $ = Sin(out#)", *["$ = Cos(@)"] * 98])


def sizes(count: int) -> Iterator[str]:
    rows = "a# = Greater(@, ones) b# = NonZero(a#) c# = Cast<to = 1>(b#) d# = ReduceSum(c#) "
    return chain(count, [rows + "$ = Add(@, d#)", "$ = Sin(@)"])


def branches(count: int) -> Iterator[str]:
    test = "a# = ReduceMax(@) b# = Cast<to = 9>(a#) "
    then, otherwise = "t () => (r#) { r# = Sin(@) }", "e () => (s#) { s# = Cos(@) }"
    return chain(count, [f"{test}$ = If(b#) <then_branch = {then}, else_branch = {otherwise}>"])


KINDS: dict[str, Callable[[int], Iterator[str]]] = {
    kind.__name__: kind
    for kind in (
        mixed,
        backwards,
        elementwise,
        movement,
        constants,
        weights,
        fan,
        ports,
        sizes,
        branches,
    )
}

SHARED = """
    float[4,4] eye = {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1}, float[4] ones = {1, 1, 1, 1},
    float[1,1,1,1] filter = {2}, int64[4] image = {-1, 1, 2, 2}, int64[2] rows = {-1, 4},
    int64[1] first = {0}, int64[1] second = {1}, int64[1] last = {4}, int64[2] twice = {2, 2}"""


def write_nodes(kind: str, count: int, folder: Path) -> tuple[Path, Path]:
    """The model and its inputs. Values called wN are weights, inN inputs and outN outputs."""
    body = "\n".join(KINDS[kind](count))

    def numbered(prefix: str) -> list[str]:
        return list(dict.fromkeys(re.findall(rf"\b{prefix}\d+", body)))

    inputs, outputs = ["x", *numbered("in")], ["y", *numbered("out")]
    own = "".join(f", float[4] {w} = {{1, 0.5, 0.25, 0.{w[1:]}}}" for w in numbered("w"))
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 18]>
        g ({", ".join(f"float[N,4] {name}" for name in inputs)}) => ({", ".join(outputs)})
        <{SHARED}{own}> {{ {body} }}"""
    )
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", allow_pickle=False, **dict.fromkeys(inputs, X))
    return folder / "model.onnx", folder / "inputs.npz"


def commands(model: Path, inputs: Path) -> dict[str, tuple[object, ...]]:
    run = "run", model, "-i", inputs, "-o", model.with_name("outputs.npz")
    return {
        "load": ("inspect", model, "--after", "load"),
        "run": (*run, "--devices", "cpu", "--threads", 1),
        "run on two": (*run, *TWO, "--threads", 2),
        "inspect": ("inspect", model, "-i", inputs, "--json", "--devices", "cpu"),
        "write": ("annotate", model, "-i", inputs, *TWO, "-o", model.with_name("written.onnx")),
    }


def compare_nodes(kinds: list[str], few: int, folder: Path) -> bool:
    is_linear = True
    for kind in kinds:
        times: dict[str, list[float]] = {}
        for count in few, 10 * few:
            for name, words in commands(*write_nodes(kind, count, folder)).items():
                times.setdefault(name, []).append(measure(*words).seconds)
        cells = (f"{name} {short:.2f} {long:.2f}" for name, (short, long) in times.items())
        print(f"{kind:12}", " | ".join(cells), flush=True)
        is_linear &= all(long <= 20 * short for short, long in times.values())
    return is_linear


# ---- Large weights ----


def write_weights(layers: int, width: int, folder: Path) -> tuple[Path, Path]:
    """Layer n moves the columns n + 1 places to the right. The zeros take no room on disk."""
    nodes = " ".join(f"v{n + 1} = MatMul(v{n}, w{n})" for n in range(layers))
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    model = onnx.parser.parse_model(f"{header} g (float[N,{width}] v0) => (v{layers}) {{{nodes}}}")
    size = 4 * width * width
    with (folder / "weights.bin").open("wb") as file:
        file.truncate(layers * size)
        for n in range(layers):
            for row in range(width):
                place = n * size + 4 * (row * width + (row + n + 1) % width)
                os.pwrite(file.fileno(), np.float32(1).tobytes(), place)
            weight = model.graph.initializer.add(name=f"w{n}", dims=[width, width], data_type=1)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in ("location", "weights.bin"), ("offset", n * size), ("length", size):
                weight.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    np.savez(folder / "inputs.npz", v0=np.arange(2 * width, dtype=np.float32).reshape(2, width))
    return folder / "model.onnx", folder / "inputs.npz"


def copies_of_weights(model: Path, inputs: Path, *options: object) -> float:
    """The peak resident memory of a run over the size of the weights. The answer must be right."""
    outputs = model.with_name("outputs.npz")
    usage = measure("run", model, "-i", inputs, "-o", outputs, *options)
    with np.load(inputs) as given, np.load(outputs) as found:
        layers = int(found.files[0][1:])
        moved = np.roll(given["v0"], layers * (layers + 1) // 2, axis=1)
        np.testing.assert_array_equal(found[found.files[0]], moved)
    return usage.peak_bytes / model.with_name("weights.bin").stat().st_size


def compare_weights(folder: Path) -> bool:
    files = write_weights(36, 4096, folder)
    cases = [("--devices", "cpu"), TWO, (*TWO, "--strategy", "pipeline")]
    copies = [copies_of_weights(*files, *options) for options in cases]
    for options, ratio in zip(cases, copies, strict=True):
        print(f"{' '.join(options):45} {2.25 * ratio:.2f} GiB, {ratio:.2f} times the weights")
    return copies[0] < 1.1 and copies[1] < 2.1 and copies[2] < 1.1


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["nodes", "weights"])
    parser.add_argument("kinds", nargs="*", help=f"of {', '.join(KINDS)}; default: all")
    parser.add_argument("--nodes", type=int, default=10_000, help="of the smaller model")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.what == "weights":
            is_good = compare_weights(Path(name))
        else:
            is_good = compare_nodes(options.kinds or list(KINDS), options.nodes, Path(name))
    raise SystemExit(0 if is_good else "a figure is past its bound")


if __name__ == "__main__":
    main()
