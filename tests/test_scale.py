"""Models that are huge in nodes or weights. tools/scale.py makes them, and measures the times."""

import os
import sys

import pytest
from conftest import ROOT, WEFT, assert_close, load_arrays, run_reference

sys.path.append(str(ROOT / "tools"))
import scale

SWEEPS = "WEFT_SWEEP" in os.environ

pytestmark = pytest.mark.skipif(
    any(name in WEFT.read_bytes() for name in (b"__asan_init", b"__tsan_init")),
    reason="a sanitizer multiplies stack frames and memory",
)


@pytest.mark.parametrize("kind", scale.KINDS)
def test_the_measured_models_give_the_right_answer(tmp_path, kind):
    model, inputs = scale.write_nodes(kind, 40, tmp_path)
    scale.measure(*scale.commands(model, inputs)["run on two"])
    expected = run_reference(model, load_arrays(inputs))
    assert_close(load_arrays(tmp_path / "outputs.npz"), expected)


@pytest.mark.parametrize("kind", scale.KINDS if SWEEPS else ["backwards", "constants"])
def test_a_long_chain_needs_no_more_stack(tmp_path, kind):
    """A frame of 32 bytes for each node would be too much."""
    commands = scale.commands(*scale.write_nodes(kind, 100_000 if SWEEPS else 10_000, tmp_path))
    for name in commands if SWEEPS else ["write"]:
        scale.measure(*commands[name])


def test_weights_are_held_once_on_each_device(tmp_path):
    """The sweep has 2.25 GiB. Besides the weights there are the program and one layer."""
    files = scale.write_weights(*(36, 4096) if SWEEPS else (40, 1024), tmp_path)
    assert scale.copies_of_weights(*files, "--devices", "cpu") < 1.25
    assert scale.copies_of_weights(*files, *scale.TWO) < 2.25
    assert scale.copies_of_weights(*files, *scale.TWO, "--strategy", "pipeline") < 1.25
