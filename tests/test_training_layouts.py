"""How a training step is laid out: recomputation, buckets of gradients, pieces and stages."""

import re

import numpy as np
import pytest
from conftest import device_list, load_arrays, model_file, parse_model, relative_error, weft
from quantized import normal
from test_training import PLAIN, REFERENCES, TARGETS, initializers, train

CHANNELS, SIDE, SAMPLES = 8, 24, 8
OWN_LOSS = "--loss", "output:loss", *PLAIN, 0.01, "--steps", 2


def tower(block, blocks=12):
    """A deep, narrow network of the given blocks, whose activations outweigh its weights."""
    lines, weights = ["h0 = Identity(x)"], {}
    for i in range(blocks):
        lines.append(block.format(i=i, next=i + 1))
        weights[f"w{i}"] = normal(CHANNELS, CHANNELS, 3, 3) / np.float32(10 + i)
        if "gain" in block:
            for name in "gain", "shift", "mean", "variance":
                weights[f"{name}{i}"] = np.full(CHANNELS, 0.5, np.float32)
    text = f"""g (float[N,{CHANNELS},{SIDE},{SIDE}] x) => (float[N,C,H,W] loss)
        <int64[2] halves = {{{CHANNELS // 2}, {CHANNELS // 2}}}, float rate = {{0.2}},
         bool yes = {{1}}>
        {{ {" ".join(lines)} loss = Mul(h{blocks}, h{blocks}) }}"""
    return parse_model(text, weights)


CONV = "c{i} = Conv<pads=[1,1,1,1]>(h{i}, w{i}) "
BLOCKS = {
    "residual": CONV + "r{i} = Relu(c{i}) h{next} = Add(r{i}, h{i})",
    "batch norm": CONV
    + "n{i} = BatchNormalization(c{i}, gain{i}, shift{i}, mean{i}, variance{i}) "
    + "s{i} = Add(n{i}, h{i}) h{next} = Relu(s{i})",
    "concat": CONV
    + "g{i} = Sigmoid(c{i}) s{i} = Mul(c{i}, g{i}) a{i}, b{i} = Split<axis=1>(s{i}, halves) "
    + "p{i} = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(a{i}) "
    + "h{next} = Concat<axis=1>(b{i}, p{i})",
    "dropout": CONV + "t{i} = Tanh(c{i}) h{next} = Dropout(t{i}, rate, yes)",
}
PICTURES = {"x": normal(SAMPLES, CHANNELS, SIDE, SIDE)}


def memory_of(trained):
    """The peak on a device and the activations on all, in MiB."""
    found = re.search(r"was (\S+) MiB; activations \D* (\S+) MiB", trained.messages)
    return float(found[1]), float(found[2])


def assert_same_bits(a, b):
    assert a.losses == b.losses
    for name, weight in a.weights.items():
        np.testing.assert_array_equal(b.weights[name], weight, name)


def assert_same_steps(model, a, b):
    for name, before in initializers(model).items():
        if name.startswith(("w", "b")):
            assert relative_error(b.weights[name] - before, a.weights[name] - before) < 1e-3, name


def count(trained, kernel):
    return sum(kernel in args["kernel"] for args in trained.trace)


@pytest.mark.parametrize("devices, ranks", [(1, None), (2, None), (1, 2)])
@pytest.mark.parametrize("block", BLOCKS)
def test_recomputation_halves_the_memory_and_changes_no_bit(block, devices, ranks):
    model = tower(BLOCKS[block])
    options = *OWN_LOSS, "--devices", device_list(devices), "--batch-norm", "batch"
    free = train(model, [PICTURES], *options, ranks=ranks)
    peak, activations = memory_of(free)
    limit = peak - activations / devices / 2
    lean = train(model, [PICTURES], *options, "--memory-limit", f"{limit:.3f}M", ranks=ranks)
    assert "computed again" in lean.messages and "computed again" not in free.messages
    assert "strategy split" in lean.messages
    assert memory_of(lean)[0] <= limit + 0.005
    assert_same_bits(free, lean)


def test_no_more_is_recomputed_than_the_limit_asks():
    model, options = tower(BLOCKS["batch norm"]), (*OWN_LOSS, "--batch-norm", "batch")
    free = train(model, [PICTURES], *options)
    peak, activations = memory_of(free)
    mild, hard = (
        train(model, [PICTURES], *options, "--memory-limit", f"{peak - share * activations:.3f}M")
        for share in (0.2, 0.55)
    )
    assert count(free, "conv") == count(mild, "conv") < count(hard, "conv")
    assert count(hard, "conv") <= count(free, "conv") + 12
    assert len(free.trace) < len(mild.trace)


@pytest.mark.parametrize(
    "model, batch, loss",
    [
        (TARGETS / "model.onnx", TARGETS / "inputs.npz", "output:loss"),
        (REFERENCES / "resnet.onnx", REFERENCES / "resnet-batch.npz", "cross-entropy:scores"),
        (
            REFERENCES / "transformer.onnx",
            REFERENCES / "transformer-batch.npz",
            "cross-entropy:scores",
        ),
    ],
    ids=["targets", "resnet", "transformer"],
)
@pytest.mark.parametrize("strategy", ["split", "pieces", "pipeline"])
def test_the_limit_that_a_refusal_suggests_works(model, batch, loss, strategy, tmp_path):
    options = "--loss", loss, *PLAIN, 0.01, "--steps", 2, "--devices", device_list(2)
    options += "--strategy", strategy
    files = "--data", batch, "-o", tmp_path / "out.onnx", "--batch", 64
    refusal = weft("train", model, *files, *options, "--memory-limit", "1K", status=1).stderr
    kibibytes = int(re.search(r"a memory-limit of (\d+)K", refusal)[1])
    limit = f"{kibibytes + 64 * ('on top' in refusal)}K"  # for the sizes that depend on the data
    free = train(model, [load_arrays(batch)], *options)
    lean = train(model, [load_arrays(batch)], *options, "--memory-limit", limit)
    np.testing.assert_allclose(lean.losses, free.losses, rtol=1e-5)


@pytest.mark.parametrize(
    "limit, devices, frozen",
    [("820K", 3, ()), ("1600K", 3, ()), ("760K", 2, ("--freeze", "w[1-4]"))],
    ids=["no room for all weights", "just room", "frozen weights on both devices"],
)
def test_validation_leaves_the_steps_the_room_that_they_need(limit, devices, frozen, tmp_path):
    layers = " ".join(f"a{i} = MatMul(h{i}, w{i}) h{i + 1} = Tanh(a{i})" for i in range(6))
    model = parse_model(
        f"g (float[N,128] h0) => (float[N,128] h6) {{ {layers} }}",
        {f"w{i}": normal(128, 128, seed=i) / np.float32(11) for i in range(6)},
    )
    batch = {"h0": normal(3, 128), "labels": np.arange(3)}
    np.savez(tmp_path / "held-out.npz", **batch)
    options = "--loss", "cross-entropy:labels", "--steps", 2, "--devices", device_list(devices)
    options += "--validation", tmp_path / "held-out.npz", *frozen
    staged = train(model, [batch], *options, "--memory-limit", limit)
    assert "stages" in staged.messages
    np.testing.assert_allclose(staged.losses, train(model, [batch], *options).losses, rtol=1e-5)


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
def test_the_suggested_limit_leaves_room_for_the_optimizer(optimizer, tmp_path):
    model = parse_model(
        """g (int64[N] x) => (float[N,8] loss) {
            a = Gather(one, x) b = Gather(two, x) s = Mul(a, b) loss = MatMul(s, w) }""",
        {"one": normal(2048, 8), "two": normal(2048, 8, seed=1), "w": normal(8, 8)},
    )
    batch = {"x": np.arange(2)}
    np.savez(tmp_path / "data.npz", **batch)
    options = "--loss", "output:loss", "--optimizer", optimizer, "--steps", 2, "--accumulate", 2
    options += "--lr", 0.1, "--weight-decay", 0.1
    files = model_file(model, tmp_path), "--data", tmp_path / "data.npz", "-o", tmp_path / "o.onnx"
    refusal = weft("train", *files, *options, "--memory-limit", "1K", status=1).stderr
    limit = re.search(r"a memory-limit of (\d+K)", refusal)[1]
    lean = train(model, [batch], *options, "--memory-limit", limit)
    np.testing.assert_allclose(lean.losses, train(model, [batch], *options).losses, rtol=1e-6)


def test_the_first_bad_tensor_is_named_under_the_least_limit(tmp_path):
    x = PICTURES["x"].copy()
    x[-1] *= 1e30
    np.savez(tmp_path / "data.npz", x=x)
    model = model_file(tower(BLOCKS["residual"], 2), tmp_path)
    line = "train", model, "--data", tmp_path / "data.npz", *OWN_LOSS, "-o", tmp_path / "out.onnx"
    refusal = weft(*line, "--memory-limit", "1K", status=1).stderr
    limit = re.search(r"a memory-limit of (\d+K)", refusal)[1]
    message = weft(*line, "--memory-limit", limit, status=1).stderr
    assert 'the first tensor that is not finite is "loss"' in message


def test_pieces_hold_one_piece_at_a_time_although_the_loss_counts_all_labels():
    blocks = " ".join(BLOCKS["residual"].format(i=i, next=i + 1) for i in range(8))
    model = parse_model(
        f"""g (float[N,{CHANNELS},{SIDE},{SIDE}] h0, int64[N,{SIDE},{SIDE}] y) => (float loss)
        {{ {blocks} loss = SoftmaxCrossEntropyLoss<ignore_index=0>(h8, y) }}""",
        {f"w{i}": normal(CHANNELS, CHANNELS, 3, 3) / np.float32(10 + i) for i in range(8)},
    )
    labels = np.random.default_rng(0).integers(0, CHANNELS, (SAMPLES, SIDE, SIDE))
    batch = {"h0": PICTURES["x"], "y": labels}
    whole = train(model, [batch], *OWN_LOSS)
    pieces = train(model, [batch], *OWN_LOSS, "--micro-batch", 1)
    assert memory_of(pieces)[1] < memory_of(whole)[1] / 4
    assert_same_steps(model, whole, pieces)


def wide_layers(widths):
    lines = [f"m{i} = MatMul(h{i}, w{i}) s{i} = Add(m{i}, b{i}) h{i + 1} = Tanh(s{i})"
             for i in range(len(widths) - 1)]  # fmt: skip
    weights = {}
    for i, (rows, columns) in enumerate(zip(widths, widths[1:], strict=False)):
        weights[f"w{i}"] = normal(rows, columns) / np.float32(rows**0.5)
        weights[f"b{i}"] = normal(columns)
    text = f"""g (float[N,{widths[0]}] h0) => (float[N,M] loss)
        {{ {" ".join(lines)} loss = Mul(h{len(lines)}, h{len(lines)}) }}"""
    return parse_model(text, weights), {"h0": normal(SAMPLES, widths[0])}


def gradient_sums(trained, device):
    """The loss is the one sum of a single element."""
    return [
        args
        for args in trained.trace
        if args["ops"] == ["AllReduce"] and args["device"] == device and np.prod(args["shape"]) > 1
    ]


def test_small_gradients_travel_in_buckets_on_a_stream_of_their_own():
    model, batch = wide_layers([3, *[512] * 6, 1024, 5])
    one = train(model, [batch], *OWN_LOSS)
    two = train(model, [batch], *OWN_LOSS, "--devices", device_list(2))
    assert_same_steps(model, one, two)

    sums = gradient_sums(two, "cpu:0")
    sizes = [4 * int(np.prod(args["shape"])) for args in sums]
    assert sum(sizes) == sum(weight.nbytes for weight in initializers(model).values())
    _, alone, full = sorted(sizes)
    assert alone == 2 << 20 and 4 << 20 <= full < 5 << 20
    (track,) = {args["track"] for args in sums}
    assert not any("MatMul" in args["ops"] and args["flops"] for args in two.trace
                   if args["track"] == track)  # fmt: skip


def test_each_device_adds_up_its_pieces_before_they_travel():
    model, batch = wide_layers([3, 32, 32, 5])
    one = train(model, [batch], *OWN_LOSS)
    pieces = train(model, [batch], *OWN_LOSS, "--devices", device_list(2), "--micro-batch", 1)
    assert len(gradient_sums(pieces, "cpu:1")) == 1
    assert_same_steps(model, one, pieces)


@pytest.mark.parametrize("stages", [2, 3])
def test_stages_keep_their_layers_gradients_and_alternate_between_the_passes(stages):
    model = tower(BLOCKS["residual"], blocks=6)
    one = train(model, [PICTURES], *OWN_LOSS)
    piped = train(
        model, [PICTURES], *OWN_LOSS, "--devices", device_list(stages), "--strategy", "pipeline"
    )
    assert_same_steps(model, one, piped)
    layers = 6 // stages
    for stage in range(stages):
        kernels = [args["kernel"] for args in piped.trace if args["device"] == f"cpu:{stage}"]
        gradients = [i for i, kernel in enumerate(kernels) if "weight_gradient" in kernel]
        assert len(gradients) == layers * SAMPLES
        ahead = sum("conv" in kernel for kernel in kernels[: gradients[0]]) // layers
        assert ahead == stages - stage


def test_the_backward_pass_stays_channels_last_under_an_elementwise_loss():
    trained = train(tower(BLOCKS["batch norm"]), [PICTURES], *OWN_LOSS, "--batch-norm", "batch")
    moved = [args for args in trained.trace if args["kernel"].startswith("transpose")]
    assert sum(np.prod(args["shape"]) == PICTURES["x"].size for args in moved) == 1
