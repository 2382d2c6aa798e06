"""Models and references for the tests of inner tensors, NaNs, profiles and annotations."""

import numpy as np
import onnx
from conftest import model_file, parse_model, run_reference, weft

HOSTILE = 'a"<b>\x1b[31m'
ESCAPED = 'a"<b>\\x1b[31m'
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def weights(**shapes):
    return {name: normal(*shape) / 4 for name, shape in shapes.items()}


def copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def named(model, suffix=""):
    """Calls each node after its first output."""
    for node in model.graph.node:
        node.name = node.output[0] + suffix
    return model


def rename(model, old, new):
    """Renames a tensor, and the nodes of that name."""
    for node in model.graph.node:
        node.name = new if node.name == old else node.name
        for names in node.input, node.output:
            names[:] = [new if name == old else name for name in names]
    for port in (*model.graph.input, *model.graph.output):
        port.name = new if port.name == old else port.name
    return model


def every_tensor(model, inputs):
    """What ONNX Runtime computes for each result of each node, in the graph's order."""
    model = copy(model)
    del model.graph.output[:]
    names = [name for node in model.graph.node for name in node.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return run_reference(model, inputs)


def command(verb, model, inputs, folder, *options, **settings):
    np.savez(folder / "in.npz", **inputs)
    return weft(verb, model_file(model, folder), "-i", folder / "in.npz", *options, **settings)


# Batch norm is folded, the layout is changed, and activation, residual and attention are fused.
NETWORK = named(
    parse_model(
        """g (float[batch,3,8,8] x) => (float[batch,64,4] y) {
            conv = Conv<pads = [1, 1, 1, 1]>(x, w0)
            norm = BatchNormalization(conv, gain, shift, mean, variance)
            gate = Sigmoid(norm)
            silu = Mul(norm, gate)
            second = Conv<pads = [1, 1, 1, 1]>(silu, w1, shift)
            sum = Add(second, silu)
            relu = Relu(sum)
            flat = Reshape(relu, flat_shape)
            tokens = Transpose<perm = [0, 2, 1]>(flat)
            scores = MatMul(tokens, flat)
            scaled = Mul(scores, scale)
            attention = Softmax(scaled)
            mixed = MatMul(attention, tokens)
            rows = Reshape(mixed, row_shape)
            dense = MatMul(rows, w2)
            y = Reshape(dense, last_shape)
        }""",
        weights(w0=(8, 3, 3, 3), w1=(8, 8, 3, 3), w2=(8, 4), gain=(8,), shift=(8,), mean=(8,))
        | {"variance": np.full(8, 2, np.float32), "scale": np.float32(0.3)}
        | {"flat_shape": [0, 8, 64], "row_shape": [-1, 8], "last_shape": [-1, 64, 4]},
    )
)
PICTURES = {"x": normal(5, 3, 8, 8)}

BRANCHING = parse_model(
    """g (float[batch,3] x) => (float[batch,3] y) {
        a = Abs(x)
        low = ReduceMin<keepdims = 0>(x)
        negative = Less(low, zero)
        y = If(negative) <
            then_branch = t () => (float[batch,3] r) {
                root = Sqrt(x)  both = Neg(x)  r = Cos(both)
            },
            else_branch = e () => (float[batch,3] s) { both = Exp(a)  s = Sin(both) }>
    }""",
    {"zero": np.float32(0)},
)
