"""ONNX's multi-device annotations: a model's pipeline stages are followed, and weft's placement is
written in them."""

import numpy as np
import onnx
import pytest
from conftest import (
    ROOT,
    assert_close,
    assert_same_bits,
    device_list,
    model_file,
    parse_model,
    relative_error,
    run_model,
    run_reference,
    weft,
)
from probed import (
    BRANCHING,
    ESCAPED,
    HOSTILE,
    NETWORK,
    PICTURES,
    command,
    copy,
    every_tensor,
    named,
    normal,
    rename,
    weights,
)

INPUTS = {"x": normal(6, 16)}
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
    model = copy(model)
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
    return command("run", model, INPUTS, folder, *options, status=status).stderr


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


def test_stages_may_go_backwards_between_ranks(answer):
    run = run_model(staged(CHAIN, by_letter("1100110"), 2), INPUTS, ranks=2)
    assert {args["device"] for args in run.nodes("Tanh")} == {"rank0/cpu"}
    assert_same_bits(run.outputs, answer)


def test_stages_on_simulated_gpus_and_a_cpu(answer, simulator):
    run = run_model(staged(CHAIN, by_letter("0011111"), 2), INPUTS, "cuda:0,cuda:1,cpu")
    assert {args["device"] for args in run.nodes("Relu")} == {"cuda:0", "cpu"}
    assert {args["device"] for args in run.nodes("Softmax")} == {"cuda:1"}
    assert_close(run.outputs, answer)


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


# ---- Writing the placement ----


def check_annotations(model, inputs):
    """The rules of ONNX's schema, which its checker does not test."""
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version >= 11
    counts = {entry.name: entry.num_devices for entry in model.configuration}
    assert len(counts) == len(model.configuration)
    assert all(len(entry.device) in (0, entry.num_devices) for entry in model.configuration)
    shapes = {name: array.shape for name, array in (every_tensor(model, inputs) | inputs).items()}
    for node in model.graph.node:
        for annotation in node.device_configurations:
            for spec in annotation.sharding_spec:
                assert spec.tensor_name in (*node.input, *node.output)
                assert set(sum(holders(spec), [])) <= set(
                    range(counts[annotation.configuration_id])
                )
                factors = [factor for axis in spec.sharded_dim for factor in axis.simple_sharding]
                assert len(spec.device) == np.prod([factor.num_shards for factor in factors])
                for axis in spec.sharded_dim:
                    stated = np.prod([factor.dim_value or 1 for factor in axis.simple_sharding])
                    assert shapes[spec.tensor_name][axis.axis] % stated == 0


def holders(spec):
    groups = {entry.key: list(entry.value) for entry in spec.index_to_device_group_map}
    return [groups.get(device, [device]) for device in spec.device]


def specs(model, name):
    """By tensor: the devices of each shard, and for each cut axis its factors."""
    (node,) = [node for node in model.graph.node if node.name == name]
    return {
        spec.tensor_name: (
            holders(spec),
            {
                axis.axis: [
                    (f.dim_param or f.dim_value, f.num_shards) for f in axis.simple_sharding
                ]
                for axis in spec.sharded_dim
            },
        )
        for annotation in node.device_configurations[:1]
        for spec in annotation.sharding_spec
    }


def stages_of(model):
    return {
        node.name: annotation.pipeline_stage
        for node in model.graph.node
        for annotation in node.device_configurations[:1]
        if annotation.HasField("pipeline_stage")
    }


def annotate(model, inputs, folder, devices, *options, **settings):
    path = folder / "annotated.onnx"
    options = "--devices", devices, "-o", path, *options
    said = command("annotate", model, inputs, folder, *options, **settings).stderr
    written = onnx.load(path)
    if "--rebatch" not in options:
        check_annotations(written, inputs)
        assert_same_bits(run_reference(written, inputs), run_reference(model, inputs))
    return written, said


def check_shards(model, inputs, axis=0):
    """Each device's shard, as the specs cut it, is what ONNX Runtime computes from that device's
    samples alone. It holds where the samples do not mix. Gives the number of specs."""
    wholes = every_tensor(model, inputs) | inputs
    halves = [{name: np.split(x, 2, axis)[half] for name, x in inputs.items()} for half in (0, 1)]
    parts = [every_tensor(model, half) | half for half in halves]
    annotations = [entry for node in model.graph.node for entry in node.device_configurations]
    cut = [spec for entry in annotations for spec in entry.sharding_spec if spec.sharded_dim]
    for spec in cut:
        (dim,), whole = spec.sharded_dim, wholes[spec.tensor_name]
        lengths = [f.dim_value if f.num_shards == 1 else -1 for f in dim.simple_sharding]
        factored = whole.reshape(*whole.shape[: dim.axis], *lengths, *whole.shape[dim.axis + 1 :])
        shards = np.split(factored, 2, dim.axis + lengths.index(-1))
        for shard, part in zip(shards, parts, strict=True):
            expected = part[spec.tensor_name]
            assert relative_error(shard.reshape(expected.shape), expected) < 1e-4, spec.tensor_name
    return len(cut)


TWO, BATCH = [[0], [1]], [("batch", 2)]


def test_a_split_is_written_along_the_model_s_own_axes(tmp_path):
    model = copy(NETWORK)
    model.doc_string = "mine"
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(2), "unread"))
    written, said = annotate(model, PICTURES, tmp_path, device_list(2))
    assert [(c.name, list(c.device)) for c in written.configuration] == [
        ("weft-2", ["cpu:0", "cpu:1"])
    ]
    split, whole = (TWO, {0: BATCH}), ([[0, 1]], {})
    assert specs(written, "conv") == {"x": split, "w0": whole, "conv": split}
    assert specs(written, "tokens") == {"flat": split, "tokens": split}
    assert specs(written, "rows")["rows"] == (TWO, {0: [*BATCH, (64, 1)]})
    assert "sharding specs for 16 of 16 nodes" in said and "uneven" in said
    assert not stages_of(written)
    for node in written.graph.node:
        del node.device_configurations[:]
        node.domain = ""
    assert list(written.graph.node) == list(model.graph.node)
    assert (written.doc_string, written.graph.initializer[-1].name) == ("mine", "unread")


def test_the_shards_are_those_that_each_device_s_samples_give(tmp_path):
    inputs = {"x": PICTURES["x"][:4]}
    written, _ = annotate(NETWORK, inputs, tmp_path, device_list(2))
    assert check_shards(written, inputs) > 2 * len(NETWORK.graph.node)


def test_specs_follow_the_samples_to_other_axes_and_into_sums(tmp_path):
    model = parse_model(
        """g (float[T,batch,8] x) => (float[8,M] y, float[T,8] total, float[T,batch,batch] pairs) {
            a = MatMul(x, w)  flat = Reshape(a, rows)  y = Transpose(flat)
            total = ReduceSum<keepdims = 0>(a, axes)
            b = Transpose<perm = [0, 2, 1]>(a)  pairs = MatMul(a, b)
        }""",
        weights(w=(8, 8)) | {"rows": [-1, 8], "axes": [1]},
    )
    inputs = {"x": normal(3, 4, 8)}
    written, _ = annotate(named(model), inputs, tmp_path, device_list(2), "--batch-axis", "x=1")
    assert specs(written, "a")["a"] == (TWO, {1: BATCH})
    assert specs(written, "y")["y"] == (TWO, {1: [(3, 1), *BATCH]})
    assert specs(written, "total")["a"] == (TWO, {1: BATCH})
    assert specs(written, "total")["total"] == ([[0, 1]], {})
    assert sorted(len(axes) for _, axes in specs(written, "pairs").values()) == [0, 1, 1]


def test_routed_rows_are_said_to_be_left_out(tmp_path):
    model = onnx.load(ROOT / "examples" / "detector" / "detector.onnx")
    inputs = {"images": np.zeros((4, 3, 128, 128), np.float32)}
    inputs["images"][::2, :, 20:50, 20:50] = 0.8
    written, said = annotate(model, inputs, tmp_path, device_list(2))
    assert "not expressed" in said and "NonMaxSuppression" in said
    for node in written.graph.node:
        if node.op_type in ("Conv", "NonMaxSuppression"):
            assert bool(node.device_configurations) == (node.op_type == "Conv")


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (2, ("--strategy", "pipeline")),
        (3, ("--strategy", "pipeline")),
        (2, ("--pin", "*=cpu:1", "--pin", "[cng]*=cpu:0", "--pin", "silu=cpu:0")),
    ],
)
def test_a_written_pipeline_loads_back_to_the_same_stages(tmp_path, count, options):
    devices = device_list(count)
    written, _ = annotate(NETWORK, PICTURES, tmp_path, devices, *options)
    stages = stages_of(written)
    assert stages.keys() == {node.name for node in NETWORK.graph.node}
    assert set(stages.values()) == set(range(count))
    before, after = (
        run_model(NETWORK, PICTURES, devices, *options),
        run_model(written, PICTURES, devices),
    )
    assert_same_bits(after.outputs, before.outputs)
    for name in "conv", "second", "scores", "dense":
        assert devices_of(before, name) == devices_of(after, name) == {stages[name]}
    again, _ = annotate(written, PICTURES, tmp_path, devices)
    assert stages_of(again) == stages and len(again.configuration) == 1


def test_a_dequantization_that_two_stages_share_is_in_the_first(tmp_path):
    model = parse_model(
        """g (float[batch,16] x) => (float[batch,16] a, float[batch,64] y) {
            q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)
            u = DequantizeLinear(small, scale)  a = MatMul(d, u)
            v = DequantizeLinear(large, scale)  y = MatMul(d, v)
        }""",
        {"scale": np.float32(0.25), "zero": np.uint8(128)}
        | {"small": np.eye(16, dtype=np.int8), "large": np.eye(16, 64, dtype=np.int8)},
    )
    written, _ = annotate(
        staged(named(model), {"a": 0, "y": 1}, 2), INPUTS, tmp_path, "cpu:0,cpu:1"
    )
    assert stages_of(written) == {"q": 0, "d": 0, "u": 0, "a": 0, "v": 1, "y": 1}


def test_two_pipelines_have_stages_and_shards_and_other_configurations_stay(tmp_path):
    written, said = annotate(
        staged(CHAIN, by_letter("0011111"), 2), INPUTS, tmp_path, device_list(4)
    )
    assert [entry.name for entry in written.configuration] == ["weft-4", "mine"]
    assert stages_of(written) == by_letter("0011111")
    assert specs(written, "c")["c"] == ([[1], [3]], {0: BATCH})
    assert specs(written, "a")["w0"] == ([[0, 2]], {})
    assert all(len(node.device_configurations) == 2 for node in written.graph.node)
    assert "a piece at a time" in said


def test_ranks_branches_rounds_and_rebatching(tmp_path):
    written, _ = annotate(CHAIN, INPUTS, tmp_path, "cpu", ranks=2)
    assert list(written.configuration[0].device) == ["rank0/cpu", "rank1/cpu"]
    written, _ = annotate(named(copy(BRANCHING)), {"x": normal(4, 3)}, tmp_path, device_list(2))
    assert specs(written, "y") == {"negative": ([[0]], {}), "y": ([[0]], {})}
    written, _ = annotate(
        CHAIN, {"x": normal(200, 16)}, tmp_path, device_list(2), "--micro-batch", "1"
    )
    assert specs(written, "c")["c"] == (TWO, {0: BATCH})
    fixed = named(parse_model("g (float[1,4] x) => (float[1,4] y) { y = Sin(x) }"))
    written, said = annotate(fixed, {"x": normal(4, 4)}, tmp_path, device_list(2), "--rebatch")
    assert "not expressed: how the parts of a rebatched model" in said and not specs(written, "y")


def test_names_stay_text(tmp_path):
    model = parse_model("g (float[N,4] x) => (int64[2,K] y) { a = Relu(x)  y = NonZero(a) }")
    model = named(rename(rename(model, "y", HOSTILE), "a", HOSTILE + "2"))
    written, said = annotate(model, {"x": normal(4, 4)}, tmp_path, device_list(2))
    assert HOSTILE + "2" in specs(written, HOSTILE + "2")
    assert ESCAPED in said and "\x1b" not in said


def test_the_model_is_not_overwritten(tmp_path):
    path = model_file(CHAIN, tmp_path)
    assert "would be overwritten" in weft("annotate", path, "-o", path, status=2).stderr


# ---- Saving ----


@pytest.mark.parametrize(
    "words",
    [
        ("quantize",),
        ("train", "--loss", "distill", "--steps", "2"),
        ("train", "--loss", "output:y"),
    ],
    ids=" ".join,
)
def test_annotations_outlast_quantizing_and_training(tmp_path, words):
    two = device_list(2)
    model, _ = annotate(NETWORK, PICTURES, tmp_path, two, "--strategy", "pipeline")
    model, _ = annotate(model, PICTURES, tmp_path, device_list(3), "--configuration", "none")
    np.savez(tmp_path / "data.npz", **PICTURES)
    files = (
        model_file(model, tmp_path),
        "--data",
        tmp_path / "data.npz",
        "-o",
        tmp_path / "out.onnx",
    )
    weft(*words, *files, "--devices", two)
    saved = onnx.load(tmp_path / "out.onnx")
    check_annotations(saved, PICTURES)
    (second,) = [node for node in saved.graph.node if node.name == "second"]
    assert specs(saved, "second").keys() == {*second.input, *second.output}
    run = run_model(saved, PICTURES, two)
    convolutions = {args["device"] for args in run.nodes("Conv")}
    assert (convolutions, {args["device"] for args in run.nodes("Softmax")}) == (
        {"cpu:0"},
        {"cpu:1"},
    )
    assert_same_bits(run.outputs, run_model(saved, PICTURES).outputs)


def test_what_an_upgrade_or_a_fault_makes_wrong_is_not_saved(tmp_path):
    model = parse_model(
        "g (float[N,4,4] x) => (float[N,4,4] y) { a = MatMul(x, w)  y = Softmax<axis = 1>(a) }",
        weights(w=(4, 4)),
        opset=11,
    )
    model = staged(staged(named(model), {"a": 0, "y": 1}, 2), {"a": 0}, 2, "lost", declared=False)
    spec = (
        model.graph.node[1]
        .device_configurations[0]
        .sharding_spec.add(tensor_name="a", device=[0, 1])
    )
    spec.sharded_dim.add(axis=2).simple_sharding.add(num_shards=2)
    inputs = {"x": normal(4, 4, 4)}
    np.savez(tmp_path / "data.npz", **inputs)
    weft(
        "quantize",
        model_file(model, tmp_path),
        "--data",
        tmp_path / "data.npz",
        "-o",
        tmp_path / "out.onnx",
    )
    saved = onnx.load(tmp_path / "out.onnx")
    check_annotations(saved, inputs)
    assert stages_of(saved) == {"a": 0, "y": 1} and not specs(saved, "y")
