"""ONNX's multi-device annotations: a model's pipeline stages are followed, and weft's placement is
written in them."""

import numpy as np
import onnx
import pytest
from conftest import (
    assert_close,
    assert_same_bits,
    device_list,
    model_file,
    parse_model,
    run_model,
    run_reference,
    weft,
)

RANDOM = np.random.default_rng(0)
INPUTS = {"x": RANDOM.standard_normal((6, 16), np.float32)}
HOSTILE = 'a"<b>\x1b[31m'


def weights(**shapes):
    return {name: RANDOM.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}


def named(model):
    for node in model.graph.node:
        node.name = node.output[0]
    return model


CHAIN = named(
    parse_model(
        """g (float[batch,16] x) => (float[batch,16] y) {
            a = MatMul(x, w0)  b = Relu(a)  c = MatMul(b, w1)  d = Tanh(c)
            e = MatMul(d, w2)  f = Softmax(e)  y = Add(f, b)
        }""",
        weights(w0=(16, 16), w1=(16, 16), w2=(16, 16)),
    )
)


def staged(model, stages, devices, name="mine", declared=True):
    """A copy with one more configuration. `stages` is by the node's name."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    model.ir_version = 11
    if declared:
        model.configuration.add(name=name, num_devices=devices)
    for node in model.graph.node:
        if node.name in stages:
            node.device_configurations.add(configuration_id=name, pipeline_stage=stages[node.name])
    return model


def by_letter(digits):
    return {name: int(digit) for name, digit in zip("abcdefy", digits, strict=True) if digit != "."}


def devices_by_type(run):
    found = {}
    for args in run.nodes():
        for op in args["ops"]:
            found.setdefault(op, set()).add(int(args["device"][-1]))
    return found


def devices_of(run, name):
    events = [event for event in run.trace if event["name"] == name]
    return {int(event["args"]["device"][-1]) for event in events}


def notes(model, folder, *options, status=0):
    np.savez(folder / "in.npz", **INPUTS)
    return weft(
        "run", model_file(model, folder), "-i", folder / "in.npz", *options, status=status
    ).stderr


@pytest.fixture(scope="module")
def answer():
    outputs = run_model(CHAIN, INPUTS).outputs
    assert_close(outputs, run_reference(CHAIN, INPUTS))
    return outputs


# ---- Following stages ----


@pytest.mark.parametrize(
    ("stages", "count", "expected"),
    [
        ("0011111", 2, [{0}, {1}, {1}, {1}]),
        ("0000011", 2, [{0}, {0}, {0}, {1}]),
        ("1155999", 3, [{0}, {1}, {2}, {2}]),  # only the order of the numbers counts
        ("0011223", 2, [{0}, {0}, {1}, {1}]),  # neighbours are merged
        ("0011111", 4, [{0, 2}, {1, 3}, {1, 3}, {1, 3}]),  # two pipelines
        ("0011111", 3, [{0, 2}, {1}, {1}, {1}]),  # no device is left over
        ("..0.1..", 2, [{0}, {0}, {1}, {1}]),  # the others follow their neighbours
        ("1100110", 2, [{1}, {0}, {1}, {1}]),  # backwards
    ],
)
def test_nodes_run_on_the_devices_of_their_stages(answer, stages, count, expected):
    run = run_model(staged(CHAIN, by_letter(stages), 2), INPUTS, device_list(count))
    assert [devices_of(run, name) for name in "acef"] == expected
    assert_same_bits(run.outputs, answer)


def test_nodes_of_different_stages_are_not_fused(answer):
    run = run_model(staged(CHAIN, by_letter("0111111"), 2), INPUTS, device_list(2))
    assert (devices_of(run, "a"), devices_by_type(run)["Relu"]) == ({0}, {1})
    assert_same_bits(run.outputs, answer)
    chain = named(parse_model("g (float[N,16] x) => (float[N,16] y) { a = Sin(x) y = Cos(a) }"))
    found = devices_by_type(run_model(staged(chain, {"a": 0, "y": 1}, 2), INPUTS, device_list(2)))
    assert (found["Sin"], found["Cos"]) == ({0}, {1})


def test_stages_span_ranks(answer):
    run = run_model(staged(CHAIN, by_letter("0000011"), 2), INPUTS, ranks=2)
    softmax = {args["device"] for args in run.nodes("Softmax")}
    assert softmax == {"rank1/cpu"}
    assert_same_bits(run.outputs, answer)


def test_the_configuration_for_as_many_devices_is_taken_unless_one_is_named(answer):
    model = staged(staged(CHAIN, by_letter("0000011"), 2, "two"), by_letter("0011222"), 3, "three")
    for count, options, expected in [
        (2, (), {0}),
        (3, (), {2}),
        (5, (), {2}),
        (2, ("--configuration", "three"), {1}),
        (2, ("--configuration", "none"), {0, 1}),
        (2, ("--strategy", "split"), {0, 1}),
        (2, ("--strategy", "pipeline"), {0}),
        (2, ("--pin", "e=cpu:1"), {1}),
        (1, (), {0}),
    ]:
        run = run_model(model, INPUTS, device_list(count), *options)
        assert devices_of(run, "e") == expected, (count, options)
        assert_same_bits(run.outputs, answer)


def test_weft_says_what_became_of_the_stages(tmp_path):
    two = "--devices", "cpu:0,cpu:1"
    model = staged(CHAIN, by_letter("0011223"), 4, HOSTILE)
    said = notes(model, tmp_path, *two)
    assert '"a"<b>\\x1b[31m": its 4 stages are merged into 2' in said
    assert 'stage 2 on cpu:1, from node "e"' in said
    assert "yield to the option strategy" in notes(model, tmp_path, *two, "--strategy", "pieces")
    said = notes(model, tmp_path, *two, "--configuration", "mine", status=2)
    assert 'no "mine"; the choices are: "a"<b>\\x1b[31m", none' in said
    assert "configuration none" in notes(model, tmp_path, *two, "--memory-limit", "1K", status=1)
    backwards = staged(CHAIN, by_letter("1100110"), 2)
    assert 'node "c" reads "b" from a later stage' in notes(backwards, tmp_path, *two)


def spoil(model, fault):
    annotation = model.graph.node[2].device_configurations[0]
    if fault == "the model does not declare it":
        del model.configuration[:]
    elif fault == "the model declares it twice":
        model.configuration.add(name="mine", num_devices=3)
    elif fault == "expected at least 1 device, found 0":
        model.configuration[0].num_devices = 0
    elif fault == "expected the names of 2 devices, found 1":
        model.configuration[0].device.append("gpu")
    elif fault == 'node "c": expected a pipeline stage of 0 or more, found -3':
        annotation.pipeline_stage = -3
    elif fault == 'node "c": it is annotated twice':
        model.graph.node[2].device_configurations.add(configuration_id="mine", pipeline_stage=0)
    elif fault == 'node "c": the sharded tensor "x" is not among its inputs and outputs':
        annotation.sharding_spec.add(tensor_name="x", device=[0])
    else:
        annotation.sharding_spec.add(tensor_name="b", device=[0, 7])


@pytest.mark.parametrize(
    "fault",
    [
        "the model does not declare it",
        "the model declares it twice",
        "expected at least 1 device, found 0",
        "expected the names of 2 devices, found 1",
        'node "c": expected a pipeline stage of 0 or more, found -3',
        'node "c": it is annotated twice',
        'node "c": the sharded tensor "x" is not among its inputs and outputs',
        'node "c": expected devices from 0 to 1 for "b", found 7',
    ],
)
def test_a_bad_configuration_is_ignored_unless_it_is_named(tmp_path, answer, fault):
    model = staged(CHAIN, by_letter("0011111"), 2)
    spoil(model, fault)
    two = "--devices", "cpu:0,cpu:1"
    said = notes(model, tmp_path, *two)
    assert fault in said and "ignored" in said and "pipeline:" not in said
    assert fault in notes(model, tmp_path, *two, "--configuration", "mine", status=1)


def test_functions_and_branches_inherit_their_stage():
    model = parse_model(
        """<ir_version: 11, opset_import: ["" : 17, "own" : 1]>
        g (float[N,16] x) => (float[N,16] y) {
            a = Sin(x)
            b = own.Wave(a)
            yes = Constant<value = bool {1}>()
            y = If(yes) <then_branch = t () => (float[N,16] r) { r = Softmax(b) },
                         else_branch = e () => (float[N,16] s) { s = Identity(b) }>
        }
        <domain: "own", opset_import: ["" : 17]>
        Wave (p) => (q) { o = Cos(p)  q = Exp(o) }"""
    )
    model = staged(named(model), {"a": 0, "b": 1, "y": 2}, 3)
    run = run_model(model, INPUTS, device_list(3))
    found = devices_by_type(run)
    assert [found[op] for op in ("Sin", "Cos", "Exp", "Softmax")] == [{0}, {1}, {1}, {2}]
    assert_close(run.outputs, run_reference(model, INPUTS))


def test_stages_hold_for_rows_that_depend_on_the_data():
    model = parse_model(
        """g (float[N,16] x) => (float[K] y, float[16] m) {
            a = MatMul(x, w)  p = Greater(a, zero)  i = NonZero(p)  t = Transpose(i)
            b = GatherND(a, t)  y = Exp(b)  m = ReduceMax<axes = [0], keepdims = 0>(a)
        }""",
        weights(w=(16, 16)) | {"zero": np.float32(0)},
    )
    expected = run_model(named(model), INPUTS).outputs
    assert_close(expected, run_reference(model, INPUTS))
    for stages in {"a": 0, "i": 1, "y": 2}, {"a": 1, "b": 0, "m": 2}:
        for count in 2, 3, 4:
            run = run_model(staged(model, stages, 3), INPUTS, device_list(count))
            assert_same_bits(run.outputs, expected)
