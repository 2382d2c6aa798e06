"""A model with a number at the edge of its type runs, or gets an error that names the place."""

import os
import re
import subprocess

import pytest
from conftest import HANG_SECONDS, WEFT, model_file, parse_model, weft
from fuzz.extremes import variants

SHARE = 7  # one in so many variants is run; `tests/fuzz/run extremes` runs all, for all operators

NODES = {
    "Conv<strides = [2, 1], pads = [1, 0, 0, 1], dilations = [1, 2], group = 1>(x, x2)": {},
    "ConvTranspose<strides = [2, 2], output_padding = [1, 0], pads = [0, 1, 1, 0]>(x, x)": {},
    "MaxPool<kernel_shape = [2, 2], strides = [2, 1], pads = [1, 0, 1, 0], ceil_mode = 1>(x)": {},
    "Slice(x, a, b, c, d)": {"a": [0, 1], "b": [2, 4], "c": [1, 3], "d": [1, 2]},
    'Pad<mode = "reflect">(x, a, "", b)': {"a": [1, 2, 0, 1], "b": [2, 3]},
    'Resize<mode = "linear", antialias = 1>(x, "", "", a)': {"a": [2, 2, 3, 9]},
    "Tile(x, a)": {"a": [1, 2, 1, 3]},
    "Reshape(x, a)": {"a": [0, -1, 5]},
    "Gather<axis = 2>(x, a)": {"a": [3, -1]},
    "DepthToSpace<blocksize = 1>(x)": {},
}


def outcome(path):
    options = "--runs", "1", "--memory-limit", "16M", "--threads", "1"
    command = [WEFT, "bench", path, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)


@pytest.mark.parametrize("node", NODES, ids=lambda node: node.replace("<", "(").partition("(")[0])
def test_numbers_at_the_edge(node, tmp_path):
    inputs = "float[2,2,4,5] x" + ", float[3,2,2,2] x2" * ("x2" in node)
    model = parse_model(f"g ({inputs}) => (y) {{ [hostile] y = {node} }}", NODES[node], 19)
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    assert outcome(path).returncode == 0

    refusals = []
    for variant in list(variants(model))[::SHARE]:
        path.write_bytes(variant)
        done = outcome(path)
        assert done.returncode in (0, 1), done.stderr
        refusals += [done.stderr] * done.returncode
    assert refusals
    for message in refusals:
        assert "internal" not in message
        assert '"hostile"' in message or "memory limit" in message, message


@pytest.mark.skipif(
    re.search(rb"__[at]san_init", WEFT.read_bytes()) is not None,
    reason="a sanitizer would fill the shadow of the outputs that are granted",
)
@pytest.mark.parametrize("devices", ["cpu", "cpu:0,cpu:1"])
def test_outputs_that_together_outgrow_the_host(devices, tmp_path):
    """The system would grant each, and end the process when they are filled."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    names = [f"y{n}" for n in range(installed // 2**30 + 1)]
    nodes = " ".join(f"{name} = Expand(x, shape{name})" for name in names)
    shapes = {f"shape{name}": [2, 2**27 + n] for n, name in enumerate(names)}
    model = parse_model(f"g (float[2,1] x) => ({', '.join(names)}) {{ {nodes} }}", shapes)
    said = weft("bench", model_file(model, tmp_path), "--devices", devices, status=1).stderr
    assert re.search(
        r'"y\d+" \(Expand\): with its result the outputs take .*iB, but the host has', said
    )
