"""Training takes PyTorch's steps on simulated GPUs."""

import pytest
from test_training import assert_divided, train, train_on_targets
from test_training_layouts import BLOCKS, OWN_LOSS, PICTURES, assert_same_bits, memory_of, tower

pytestmark = pytest.mark.usefixtures("simulator")


def test_ragged_targets_on_three_gpus():
    assert_divided(train_on_targets("--devices", "cuda:0,cuda:1,cuda:2"), 3)


def test_ragged_targets_on_ranks():
    assert_divided(train_on_targets("--devices", "cuda", ranks=2), 2)


@pytest.mark.parametrize("strategy", ["split", "pipeline"])
def test_ragged_targets_on_a_gpu_and_the_cpu(strategy):
    train_on_targets("--devices", "cuda:0,cpu", "--strategy", strategy)


@pytest.mark.parametrize(
    "options", [("--micro-batch", 2), ("--strategy", "pipeline")], ids=["pieces", "stages"]
)
def test_so_they_do_in_pieces_and_stages(simulator, options):
    train_on_targets("--devices", "cuda:0,cuda:1", *options)


def test_recomputation_changes_no_bit(simulator):
    model, batch = tower(BLOCKS["batch norm"], blocks=4), {"x": PICTURES["x"][:2]}
    options = *OWN_LOSS, "--devices", "cuda:0,cuda:1", "--batch-norm", "batch"
    free = train(model, [batch], *options)
    peak, activations = memory_of(free)
    lean = train(model, [batch], *options, "--memory-limit", f"{peak - activations / 8:.3f}M")
    assert "computed again" in lean.messages
    assert_same_bits(free, lean)
