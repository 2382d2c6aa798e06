"""Models for the tests of `weft inspect` and of its page."""

import numpy as np
from conftest import parse_model
from onnx import TensorProto, helper

TWO_DEVICES = "--devices", "cpu:0,cpu:1"

# The softmax runs along the samples, so two devices must gather for it.
NETWORK = """g (float[batch,3,8,8] x) => (float[batch,10] y) {
    [stem] c = Conv<pads=[1,1,1,1]>(x, w, b)
    [activation] r = Relu(c)
    [flatten] f = Flatten(r)
    [head] s = MatMul(f, m)
    [across] y = Softmax<axis=0>(s)
}"""


def network():
    shapes = {"w": (4, 3, 3, 3), "b": (4,), "m": (256, 10)}
    weights = {name: np.full(shape, 0.01, np.float32) for name, shape in shapes.items()}
    return parse_model(NETWORK, weights)


def tied_model():
    """qa, qb and qc are tied through the Concat. qd has their scale only by chance."""
    text = """g (float[2,2,4,4] a, float[2,2,4,4] b) => (float[2,3,4,4] y) {
        [qa] a8 = QuantizeLinear(a, s, z)   [da] af = DequantizeLinear(a8, s, z)
        [qb] b8 = QuantizeLinear(b, s, z)   [db] bf = DequantizeLinear(b8, s, z)
        [join] c = Concat<axis=1>(af, bf)
        [qc] c8 = QuantizeLinear(c, s, z)   [dc] cf = DequantizeLinear(c8, s, z)
        [dw] wf = DequantizeLinear<axis=0>(w, ws)
        [first] d = Conv(cf, wf)
        [qd] d8 = QuantizeLinear(d, s, z)   [dd] df = DequantizeLinear(d8, s, z)
        [second] y = Conv(df, v)
    }"""
    weights = {
        "s": np.float32(0.125),
        "z": np.int8(0),
        "w": np.ones((3, 4, 1, 1), np.int8),
        "ws": np.float32([0.5, 0.25, 2]),
        "v": np.ones((3, 3, 1, 1), np.float32),
    }
    return parse_model(text, weights)


BRANCHES = """g (float[2,4] x, bool flag) => (float[2,4] y) {
    [before] r = Relu(x)
    [choice] y = If(flag) <
        then_branch = t () => (float[2,4] p) { [grow] p = Exp(r) },
        else_branch = e () => (float[2,4] q) { [flip] q = Neg(r) }>
}"""

# weft lacks Warp, whose result is declared, and Woof, whose result is not.
FOREIGN = """<ir_version: 10, opset_import: ["" : 17, "acme" : 2]>
g (float[N,8] x) => (float[N,8] y) <float[N,8] w> {
    [known] a = MatMul(x, m)
    [warp] w = acme.Warp(a)
    [declared] b = MatMul(w, m)
    [woof] u = acme.Woof(b)
    [unknown] v = MatMul(u, m)
    [late] y = acme.Woof(v)
}"""


def foreign_model():
    return parse_model(FOREIGN, {"m": np.ones((8, 8), np.float32)})


# A name that tries every output: markup, a script's end, DOT's escapes, printf, the terminal, the
# page's own placeholders and, in place of the mark, bytes that are not UTF-8.
MARK, BAD_BYTES = "~~", b"\xff\xc0"
HOSTILE = (
    '"\'</script><!--<script><img src=x onerror="document.title=1">&lt;\\N\\'
    f"%s%n@SCRIPT@\x1b[2J\n\x7f\x9b\u202e\u2028\u2067é€{MARK}\\"
)
HOSTILE_IN_JSON = HOSTILE.replace(MARK, r"\xff\xc0")


def write_hostile_model(path, runs=True):
    """Every text of the model begins with HOSTILE. Unless it `runs`, so does an operator's."""
    x, flag, r, s, y, p, q = (HOSTILE + name for name in ("x", "flag", "r", "s", "y", "p", "q"))

    def tensor(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [HOSTILE + "batch", 8])

    def branch(op, result):
        node = helper.make_node(op, [s], [result], HOSTILE + op)
        return helper.make_graph([node], HOSTILE, [], [tensor(result)])

    branches = {"then_branch": branch("Exp", p), "else_branch": branch("Neg", q)}
    odd = {"domain": HOSTILE, HOSTILE: HOSTILE, HOSTILE + "graph": branch("Abs", p)}
    nodes = [
        helper.make_node("Relu", [x], [r], HOSTILE + "Relu"),
        helper.make_node("Softmax", [r], [s], HOSTILE + "Softmax", axis=0),
        helper.make_node("If", [flag], [y], HOSTILE + "If", **branches)
        if runs
        else helper.make_node(HOSTILE, [s], [y], HOSTILE + "Odd", **odd),
    ]
    inputs = [tensor(x), helper.make_tensor_value_info(flag, TensorProto.BOOL, [])]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(HOSTILE, 1)]
    graph = helper.make_graph(nodes, HOSTILE, inputs, [tensor(y)])
    model = helper.make_model(graph, opset_imports=opsets, producer_name=HOSTILE)
    helper.set_model_props(model, {HOSTILE: HOSTILE})
    path.write_bytes(model.SerializeToString().replace(MARK.encode(), BAD_BYTES))
    return path


def hostile_shape():
    """The options that give that model four samples, which two devices divide."""
    name = (HOSTILE + "x").encode().replace(MARK.encode(), BAD_BYTES)
    return "--shape", name.decode(errors="surrogateescape") + "=4x8"
