"""Models of a single node. Every axis of length BATCH holds the samples, and no other may."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from conftest import assert_close, assert_same_bits, model_file, run_model, run_reference, weft
from onnx import helper, numpy_helper

BATCH = 5
GENERATOR = np.random.default_rng(0)


def normal(*shape):
    return GENERATOR.standard_normal(shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int32):
    return GENERATOR.integers(low, high, shape).astype(dtype)


@dataclass
class Weight:
    array: np.ndarray


def weight(*shape):
    return Weight(normal(*shape) / 3)


class Case:
    """An operand is an input, a Weight or None. `outputs` has a 1 for each that is wanted."""

    def __init__(self, op, *operands, outputs="1", opset=21, **attributes):
        domain, _, self.op = op.rpartition(".")
        names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
        results = [f"y{i}" if bit == "1" else "" for i, bit in enumerate(outputs)]
        node = helper.make_node(self.op, names, results, domain=domain, **attributes)
        graph = helper.make_graph([node], "g", [], [])
        self.inputs = {}
        for name, operand in zip(names, operands, strict=True):
            if isinstance(operand, Weight):
                graph.initializer.append(numpy_helper.from_array(np.asarray(operand.array), name))
            elif operand is not None:
                self.inputs[name] = operand
                kind = helper.np_dtype_to_tensor_dtype(operand.dtype)
                dims = ["batch" if length == BATCH else length for length in operand.shape]
                graph.input.append(helper.make_tensor_value_info(name, kind, dims))
        for name in filter(None, results):
            graph.output.add(name=name)
        opsets = [helper.make_opsetid(*pair) for pair in ({domain: 1} | {"": opset}).items()]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def reference(self):
        return run_reference(self.model, self.inputs)

    def run(self):
        """The outputs. Two devices must each do their share, and give the same bits."""
        outputs = run_model(self.model, self.inputs).outputs
        divided = run_model(self.model, self.inputs, "cpu:0,cpu:1")
        assert_same_bits(divided.outputs, outputs)
        nodes = divided.nodes(self.op)
        assert {node["device"] for node in nodes} == {"cpu:0", "cpu:1"}
        assert [node for node in nodes if BATCH in node["shape"] and node["shape"][1:]] == []
        return outputs

    def check(self, tolerance=1e-5):
        assert_close(self.run(), self.reference(), tolerance)

    def refusal(self):
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "in.npz"), **self.inputs)
            file = model_file(self.model, folder)
            return weft("run", file, "-i", Path(folder, "in.npz"), status=1).stderr
