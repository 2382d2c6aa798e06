"""ONNX's node tests and the random graphs, on simulated GPUs."""

import re
import subprocess
from pathlib import Path

import onnx
import pytest
from conftest import HANG_SECONDS, ROOT, WEFT
from scenarios import CPU_AND_GPUS, GPU_AND_CPU, LOGICAL, SWEEP, gpus

NODE_DATA = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
QUICK_NODES = [
    "test_argmax_keepdims_random",
    "test_averagepool_2d_ceil",
    "test_cast_FLOAT_to_FLOAT16",
    "test_convtranspose_pads",
    "test_cumsum_2d_axis_1",
    "test_dynamicquantizelinear",
    "test_gridsample",
    "test_layer_normalization_2d_axis1",
    "test_qlinearconv",
    "test_reflect_pad",
    "test_resize_upsample_scales_linear",
    "test_top_k",
]
GRAPHS = 60 if SWEEP else 2
GRAPH_PLACES = [gpus(1), gpus(2), gpus(3), gpus(4), LOGICAL, GPU_AND_CPU, CPU_AND_GPUS]


def launch(program, *arguments):
    """Gives the last line that it prints."""
    path = WEFT.parent / "tests" / program
    if not path.is_file():
        pytest.skip(f"{path} has not been built")
    done = subprocess.run(
        [path, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS * (20 if SWEEP else 1),
    )
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize("place", [gpus(1), gpus(2)], ids=str)
@pytest.mark.parametrize("pattern", ["test_*"] if SWEEP else QUICK_NODES)
def test_onnx_nodes(simulator, pattern, place):
    """The list of failures is the CPU's."""
    listed = ROOT / "tests" / "node" / "expected_failures.txt"
    summary = launch("node/node_tests", listed, place.devices, NODE_DATA, pattern)
    assert re.fullmatch(r"[1-9]\d* passed, \d+ failed as listed, 0 surprises", summary)
    assert simulator.most("launches") > [0]


@pytest.mark.parametrize("place", GRAPH_PLACES if SWEEP else [gpus(4), CPU_AND_GPUS], ids=str)
def test_random_graphs(simulator, place):
    """On GPUs alone, every third graph also runs on ranks. Places share half of their graphs with
    the next, and so half of their kernels."""
    number = GRAPH_PLACES.index(place)
    simulator.set(seed=number)
    first = number * GRAPHS // 2 if SWEEP else 0
    summary = launch("property/random_graphs", "--devices", place.devices, GRAPHS, first)
    assert summary == f"{GRAPHS} of {GRAPHS} graphs agree"
    assert simulator.most("graph_launches") > [0]


@pytest.mark.parametrize("seed", [78, 105, 150, 162] if SWEEP else [78])
def test_ranks_get_the_bits_of_one_process_where_threads_add_to_one_pixel(simulator, seed):
    """These graphs have a gradient of RoiAlign or GridSample."""
    summary = launch("property/random_graphs", "--devices", gpus(3).devices, 1, seed)
    assert summary == "1 of 1 graphs agree"
