"""Real exports by both of PyTorch's exporters, made by exports/export.py: their results, and that
the passes see through the way each exporter spells things."""

import numpy as np
import pytest
from conftest import ROOT, assert_close, assert_same_bits, run_model, run_reference

pytestmark = pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])


def pictures(*shape):
    return {"images": np.random.default_rng(0).standard_normal(shape, np.float32)}


def text(*lengths):
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    tokens = np.random.default_rng(0).integers(50, size=mask.shape)
    return {"tokens": tokens, "mask": mask.astype(np.int64)}


INPUTS = {
    "classifier": [pictures(3, 3, 17, 22), pictures(1, 3, 40, 32)],
    "detector": [pictures(3, 3, 16, 24), pictures(1, 3, 40, 12)],
    "encoder": [text(9, 4, 1), text(20)],
}


def path(name, exporter):
    return ROOT / "tests" / "exports" / f"{name}-{exporter}.onnx"


def run(name, exporter):
    return run_model(path(name, exporter), INPUTS[name][0])


def kernels(nodes):
    """Their names without the instruction set."""
    return sorted(args["kernel"].rsplit("_", 1)[0] for args in nodes)


@pytest.mark.parametrize("shape", [0, 1])
@pytest.mark.parametrize("name", INPUTS)
def test_results_on_one_and_two_devices(name, shape, exporter):
    model, inputs = path(name, exporter), INPUTS[name][shape]
    one = run_model(model, inputs).outputs
    assert_close(one, run_reference(model, inputs))
    assert_same_bits(run_model(model, inputs, "cpu:0,cpu:1").outputs, one)


def test_batch_norm_residual_and_activations_are_part_of_the_convolutions(exporter):
    others = ["map", "packed_matmul", "pool", "reduce", "transpose"]  # the map ends the mean
    assert kernels(run("classifier", exporter).nodes()) == ["conv"] * 4 + others


def test_silu_is_part_of_the_convolutions_and_concat_copies_nothing(exporter):
    detector = run("detector", exporter)
    assert kernels(detector.nodes("Sigmoid")) == ["conv"] * 5
    assert kernels(detector.nodes()).count("transpose") == 1
    assert detector.nodes("Concat") == []


def test_attention_layer_norm_and_gelu_are_recognized(exporter):
    maps = ["map"] * 2  # the positions and the mask
    layer = ["attention", *maps, *["normalize"] * 2, *["packed_matmul"] * 6]
    assert kernels(run("encoder", exporter).nodes()) == [*layer, "portable"]  # and the embedding
