"""Scripts for ONNX Runtime work with weft in its place, and give its answers."""

import json
import logging
import os
import pickle
import re
import subprocess
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest
from built import DETECTOR, classifier, identity, pictures, random, weft
from conftest import ROOT, WEFT, assert_close, assert_same_bits, parse_model, run_reference

CPU = "CPUExecutionProvider"
TWO_OUTPUTS = parse_model(
    "g (float[batch,?,3] x, int64[1] k) => (float[batch,?,3] y, int64[1] n) "
    "{ y = Relu(x) n = Neg(k) }"
)
FEED = {"x": random(2, 4, 3), "k": np.array([7])}


def both(model):
    data = model.SerializeToString()
    return weft.InferenceSession(data), onnxruntime.InferenceSession(data, providers=[CPU])


def test_the_detector_on_two_devices_gives_the_answer_of_one_and_of_onnx_runtime():
    feed = {"images": pictures()}
    two = weft.InferenceSession(DETECTOR, devices=["cpu:0", "cpu:1"])
    (found,) = two.run(None, feed)
    (alone,) = weft.InferenceSession(DETECTOR, devices="cpu").run(["detections"], feed)
    assert len(found) > 30 and two.statistic("divided_share") > 0.9
    assert two.devices == ["cpu:0", "cpu:1"]
    assert_close({"detections": found}, run_reference(DETECTOR, feed))
    assert_same_bits({"": found}, {"": alone})


def usual_script(ort, path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert CPU in ort.get_available_providers()
    session = ort.InferenceSession(path, sess_options=options, providers=[CPU])
    meta = session.get_modelmeta()
    binding = session.io_binding()
    binding.bind_cpu_input("x", FEED["x"])
    binding.bind_input("k", "cpu", 0, np.int64, [1], FEED["k"].ctypes.data)
    kept = np.zeros((2, 4, 3), np.float32)
    binding.bind_output("y", "cpu", 0, np.float32, kept.shape, kept.ctypes.data)
    binding.bind_output("n")
    session.run_with_iobinding(binding)
    return [
        ort.get_device(),
        session.get_providers(),
        session.get_provider_options(),
        session.get_session_options().intra_op_num_threads,
        session.get_overridable_initializers(),
        [(a.name, a.shape, a.type) for a in session.get_inputs() + session.get_outputs()],
        [meta.producer_name, meta.graph_name, meta.domain, meta.description, meta.version],
        [meta.graph_description, meta.custom_metadata_map],
        [a.tolist() for n in (map(str, "ny"), np.array(["y"])) for a in session.run(n, FEED)],
        [[a.tolist() for a in session.run(n, FEED)] for n in (None, [], ["n", "y", "n"])],
        [a.tolist() for a in session.run(output_names=["n"], input_feed=FEED)],
        [a.tolist() for a in session.run(("n",), FEED, ort.RunOptions())],
        [a.tolist() for a in (kept, *binding.copy_outputs_to_cpu())],
        binding.get_outputs()[1].numpy().tolist(),
    ]


def test_a_script_needs_only_another_import(tmp_path):
    model = onnx.ModelProto()
    model.CopyFrom(TWO_OUTPUTS)
    model.producer_name, model.domain, model.doc_string, model.model_version = "a", "b", "c\n", 4
    model.graph.doc_string = "d"
    onnx.helper.set_model_props(model, {"names": "{0: 'cät'}", "stride": "32"})
    onnx.save(model, path := tmp_path / "model.onnx")
    assert usual_script(weft, path) == usual_script(onnxruntime, path)


def script_with_values(ort):
    ort.disable_telemetry_events()
    ort.set_default_logger_verbosity(0)
    assert set(ort.get_available_providers()) <= set(ort.get_all_providers())
    options = ort.SessionOptions()
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 2)
    data = TWO_OUTPUTS.SerializeToString()
    session = ort.InferenceSession(
        data, options, [CPU], disabled_optimizers=["ConstantFolding"], enable_fallback=False
    )
    session.enable_fallback()
    feed = {name: ort.OrtValue.ortvalue_from_numpy(array.copy()) for name, array in FEED.items()}
    room = ort.OrtValue.ortvalue_from_shape_and_type([2, 4, 3], np.float32)
    binding, run_options = ort.IOBinding(session), ort.RunOptions()
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "")
    for name, value in feed.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output("y", room)
    binding.bind_output("n")
    feed["x"].update_inplace(-FEED["x"])
    session.run_with_iobinding(binding, run_options)
    values = [room, *binding.get_outputs(), *session.run_with_ort_values(["n"], feed)]
    return [
        [(v.shape(), v.data_type(), v.element_type(), v.device_name()) for v in values],
        [(v.is_tensor(), v.has_value(), v.numpy().tolist()) for v in values],
        binding.get_outputs()[0].data_ptr() == room.data_ptr(),
        session.run(["y"], feed)[0].tolist(),
        run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage"),
        ort.OrtValue.ortvalue_from_shape_and_type([1], onnx.TensorProto.INT8).data_type(),
        ort.OrtValue.from_dlpack(np.arange(3)).shape(),
    ]


def test_a_script_with_ort_values_needs_only_another_import():
    assert script_with_values(weft) == script_with_values(onnxruntime)


def test_a_value_for_a_gpu_is_a_copy_on_the_host_and_says_so():
    x = random(2, 3)
    with pytest.warns(UserWarning, match="on the host, not on cuda"):
        value = weft.OrtValue.ortvalue_from_numpy(x, "cuda", 0)
    assert value.device_name() == "cpu" and not np.shares_memory(value.numpy(), x)
    np.testing.assert_array_equal(value, x)
    with pytest.raises(weft.BadArgumentError, match="6 elements of float32, found 6 of float64"):
        value.update_inplace(np.zeros((2, 3)))


@pytest.mark.parametrize("element", ["double", "float16", "bool", "uint8", "int32", "bfloat16"])
@pytest.mark.parametrize("shape", ["", "[]", "[0,n,?]"])
def test_ports_are_described_as_by_onnx_runtime(element, shape):
    ours, theirs = (
        [(a.shape, a.type) for a in s.get_inputs()] for s in both(identity(element, shape))
    )
    assert ours == theirs


def test_the_classes_of_onnx_runtime_serve_as_options():
    options, stopped = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    options.intra_op_num_threads = 3
    assert weft.InferenceSession(TWO_OUTPUTS, options, threads=5).statistic("threads") == 5
    session = weft.InferenceSession(TWO_OUTPUTS, options)
    assert session.statistic("threads") == 3
    assert session.run(["n"], FEED, stopped) == [-7]
    stopped.terminate = True
    with pytest.raises(weft.CancelledError):
        session.run(None, FEED, stopped)


def test_the_values_of_onnx_runtime_can_be_bound():
    session, room = weft.InferenceSession(identity()), np.zeros((2, 3), np.float32)
    binding, value_of = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
    binding.bind_ortvalue_input("x", value_of(x := random(2, 3)))
    binding.bind_ortvalue_output("y", value_of(room))
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(room, x)


def test_a_missing_provider_is_a_warning_but_a_missing_device_an_error():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available") as warned:
        providers = [("CUDAExecutionProvider", {"device_id": 1}), CPU]
        session = weft.InferenceSession(TWO_OUTPUTS, providers=providers)
    assert warned[0].filename == __file__
    assert session.get_providers() == [CPU]
    with pytest.raises(weft.DeviceError, match="cuda:0"):
        weft.InferenceSession(TWO_OUTPUTS, devices=["cuda:0"])
    session = weft.InferenceSession(TWO_OUTPUTS, providers=[CPU], devices=["cpu:0", "cpu:1"])
    assert session.statistic("devices") == 2
    session.set_providers([CPU], [{}])
    assert session.statistic("devices") == 1


def test_a_model_loads_from_any_source(tmp_path):
    model, feed = classifier(), {"x": random(4, 6)}
    expected, data = run_reference(model, feed), model.SerializeToString()
    path = tmp_path / os.fsdecode(b"mod\xe8le.onnx")
    path.write_bytes(data)
    sources = [path, str(path), data, bytearray(data), memoryview(data), classifier()]
    onnx.save(
        model, tmp_path / "a.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    bare, weights = (tmp_path / "a.onnx").read_bytes(), (tmp_path / "w").read_bytes()
    sources += [weft.Model(bare, tmp_path), weft.Model(bare, {"w": weights})]
    for source in sources:
        assert_close({"scores": weft.InferenceSession(source).run(None, feed)[0]}, expected)
    with pytest.raises(weft.Error, match='"w"'):
        weft.Model(bare)
    with pytest.raises(TypeError, match="expected a path, bytes or an onnx.ModelProto, found int"):
        weft.InferenceSession(3)


def test_a_name_that_is_not_utf8_finds_its_tensor():
    data = parse_model("g (float[1] xQx) => (float[1] y) { y = Neg(xQx) }").SerializeToString()
    session = weft.InferenceSession(data.replace(b"xQx", b"x\xffx"))
    assert session.run(None, {session.get_inputs()[0].name: [2]}) == [-2]


# ---- Failures ----


def test_every_status_has_an_exception_of_its_name():
    statuses = re.search(r"enum weft_status \{(.*?)\}", (ROOT / "api/weft.h").read_text(), re.S)
    for name, number in re.findall(r"WEFT_(\w+) = ([1-9]\d*)", statuses[1]):
        expected = name.title().replace("_", "").removesuffix("Error") + "Error"
        assert weft._errors.class_of(int(number)) is getattr(weft, expected)


UNKNOWN = parse_model("g (float[1] x) => (float[1] y) { y = Frobnicate(x) }")


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("absent.onnx", {}, weft.FileError, "absent.onnx"),
        (b"not a model", {}, weft.BadModelError, "ONNX"),
        (UNKNOWN, {}, weft.UnsupportedError, "Frobnicate"),
        (TWO_OUTPUTS, {"thread": 2}, weft.BadArgumentError, "thread"),
        (TWO_OUTPUTS, {"devices": []}, weft.BadArgumentError, "device"),
        (TWO_OUTPUTS, {"pin": {"a,b": "cpu"}}, weft.BadArgumentError, "commas"),
        (TWO_OUTPUTS, {"providers": CPU}, weft.BadArgumentError, "must be a list"),
        (TWO_OUTPUTS, {"memory_limit": 16}, weft.OutOfMemoryError, "limit"),
        (TWO_OUTPUTS, {"timeout": 1e-7}, weft.BadArgumentError, '"0.0000001"'),
    ],
)
def test_a_failure_has_its_class_and_message(source, options, error, message):
    with pytest.raises(error, match=message) as raised:
        weft.InferenceSession(source, **options).run(None, FEED)
    assert type(pickle.loads(pickle.dumps(raised.value))) is error


@pytest.mark.parametrize(
    ("names", "feed", "error", "message"),
    [
        (None, {"x": FEED["x"]}, weft.BadInputError, 'missing input "k"'),
        (None, FEED | {"z": [1]}, weft.BadInputError, 'no input "z"'),
        (["z"], FEED, weft.BadInputError, 'no output "z"'),
        (None, FEED | {"k": np.array([1.0])}, weft.BadInputError, "float64.*expects int64"),
        (None, FEED | {"k": np.array(["a"])}, weft.BadInputError, 'input "k" is string.*int64'),
        (None, FEED | {"k": None}, weft.BadInputError, 'input "k".*NoneType'),
        (None, FEED | {"k": [1.5]}, weft.BadInputError, 'input "k".*fit int64'),
        (None, FEED | {"k": [[1], [1, 2]]}, weft.BadInputError, 'input "k"'),
        (None, FEED | {"x": np.zeros((1,) * 30, "f")}, weft.UnsupportedError, '"x".*30 axes'),
        (None, {"x": FEED["x"], "k\0": FEED["k"]}, ValueError, "null character"),
        (None, {1: FEED["x"]}, TypeError, "expected a name"),
        (None, [FEED["x"]], TypeError, "expected a dict"),
        ("y", FEED, TypeError, "must be a list"),
    ],
)
def test_a_bad_call_leaves_the_session_usable(names, feed, error, message):
    session = weft.InferenceSession(TWO_OUTPUTS)
    with pytest.raises(error, match=message):
        session.run(names, feed)
    assert session.run(["n"], FEED) == [-7]


def test_providers_in_the_place_of_the_options_are_named():
    with pytest.raises(TypeError, match="sess_options must be a SessionOptions.*CPUExec"):
        weft.InferenceSession(TWO_OUTPUTS, [CPU])


def test_feeding_an_initializer_is_explained():
    text = "g (float[1] x) => (float[1] y) { y = Add(x, w) }"
    session = weft.InferenceSession(parse_model(text, {"w": np.float32([2])}))
    with pytest.raises(weft.BadInputError, match='"w" is an initializer'):
        session.run(None, {"x": [1], "w": [1]})
    assert session.run(None, {"x": [1]}) == [3]


def test_a_session_gives_its_threads_back():
    def threads():
        return set(os.listdir("/proc/self/task"))

    before = threads()
    with weft.InferenceSession(DETECTOR, threads=6) as session:
        session.run(None, {"images": pictures()})
        assert len(threads() - before) >= 5
    with pytest.raises(weft.BadArgumentError, match="closed"):
        session.run(None, {})
    assert len(threads() - before) <= 1  # the kernel lists a joined thread for a moment longer
    gone = weakref.ref(session := weft.InferenceSession(TWO_OUTPUTS))
    del session
    assert gone() is None


# ---- What weft has beyond ONNX Runtime ----


def test_options_of_every_kind_arrive():
    fixed = parse_model("g (float[3,1] x) => (float[3,1] y) { [n] y = Softmax<axis=0>(x) }")
    options = {"rebatch": True, "batch_axis": {"x": 1}, "streams": np.int64(2), "timeout": 99.5}
    session = weft.InferenceSession(fixed, verify=np.True_, isa=None, **options)
    x = random(3, 5)
    y, rows = session.run(["y", "y:rows"], {"x": x})
    np.testing.assert_allclose(y.ravel("K").sum(), 5, rtol=1e-5)
    assert len(rows) == 5


def test_notes_are_also_logged(caplog):
    session = weft.InferenceSession(DETECTOR, devices=["cpu:0", "cpu:1"])
    with caplog.at_level(logging.INFO, "weft"):
        for _ in range(2):
            session.run(None, {"images": pictures()[:1]})
    warnings = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert warnings == session.notes() and "cpu:1" in warnings[0]
    assert any(record.levelno == logging.INFO for record in caplog.records)


def test_a_trace_shows_both_devices(tmp_path):
    options = weft.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = weft.InferenceSession(classifier(), options, devices="cpu:0,cpu:1")
    assert session.end_profiling() == ""
    session.run(None, {"x": random(4, 6)})
    events = session.trace()["traceEvents"]
    assert {e["args"]["device"] for e in events if "Gemm" in e.get("args", {}).get("ops", ())} == {
        "cpu:0",
        "cpu:1",
    }
    with open(session.end_profiling()) as file:
        assert json.load(file) == events


def test_inspection_agrees_with_the_command():
    def command(*words):
        return subprocess.check_output([WEFT, *words], text=True)

    session = weft.InferenceSession(DETECTOR, devices="cpu:0,cpu:1")
    shapes = {"images": (5, 3, 128, 128)}
    text = session.inspect(shapes=shapes, after="place")
    words = "--shape", "5x3x128x128", "--devices", "cpu:0,cpu:1", "--after", "place"
    assert "cpu:1" in text and text in command("inspect", DETECTOR, *words)
    assert session.inspect({"images": pictures()}, after="place") == text
    assert "cpu:1" in json.dumps(session.describe(shapes=shapes))
    convolutions = sum(node.op_type == "Conv" for node in onnx.load(DETECTOR).graph.node)
    assert session.model.operator_count("Conv") == convolutions
    assert session.model.describe(shapes=shapes)["flops"] > 3e8
    assert "Frobnicate" in weft.Model(UNKNOWN).inspect()
    assert "place" in weft.stages() and "threads" in weft.devices()["cpu"]
    assert weft.operators() == command("operators")
    assert weft.__version__ in command("--version")


def test_an_inner_tensor_is_the_one_of_onnx_runtime():
    model, feed = classifier(), {"x": random(4, 6)}
    (found,) = weft.InferenceSession(weft.Model(model).with_outputs(["hid*"])).run(None, feed)
    model.graph.output[0].CopyFrom(onnx.helper.make_empty_tensor_value_info("hidden"))
    assert_close({"hidden": found}, run_reference(model, feed))


def test_a_profile_has_the_nodes_and_their_work():
    found = weft.profile(classifier(), {"x": random(4, 6)}, devices="cpu:0,cpu:1", runs=3)
    first = next(row for row in found.nodes if row.name == "first")
    assert (first.op_type, first.fused_types, first.is_added) == ("Gemm", ["Relu"], False)
    assert first.flops >= 2 * 4 * 6 * 8 and first.ms > 0 and first.steps >= 2
    assert sum(row.share for row in found.op_types) == pytest.approx(1)
    assert [row.name for row in found.devices] == ["cpu:0", "cpu:1"]


def test_a_model_that_lists_an_output_twice_is_profiled_and_compared():
    model = parse_model("g (float[N,2] x) => (float[N,2] y, float[N,2] y) { [n] y = Neg(x) }")
    feed = {"x": random(3, 2)}
    assert "n" in [row.name for row in weft.profile(model, feed, runs=1).nodes]
    rows = weft.compare(model, model, [feed]).tensors
    assert [(row.name, row.elements, row.diverges) for row in rows] == [("y", 6, False)]


def test_the_first_nan_is_found():
    model = parse_model("g (float[N,2] x) => (float[N,2] y) { [root] r = Sqrt(x) y = Neg(r) }")
    assert weft.find_nan(model, {"x": [[1, 4]]}) is None
    nan = weft.find_nan(model, {"x": [[1, 4], [-1, -9]]})
    assert (nan.node, nan.op_type, nan.tensor, nan.count) == ("root", "Sqrt", "r", 2)
    assert nan.position == [1, 0] and not nan.inputs_have_nan and "root" in nan.message


def test_a_placement_is_written_as_annotations(tmp_path):
    model = weft.annotate(classifier(), shapes={"x": (4, 6)}, devices=["cpu:0", "cpu:1"])
    model.save(tmp_path / "placed.onnx")
    assert [c.num_devices for c in onnx.load(tmp_path / "placed.onnx").configuration] == [2]


def test_overridable_initializers():
    text = "g (float[N,3] x, float[3] b, float c) => (float[N,3] y) { h = Add(x, b) y = Mul(h, c) }"
    model = parse_model(text, {"b": random(3), "c": np.float32(2)})
    session = weft.InferenceSession(model.SerializeToString())
    assert [port.name for port in session.get_inputs()] == ["x"]
    ports = session.get_overridable_initializers()
    assert [(port.name, port.shape) for port in ports] == [("b", [3]), ("c", [])]
    for more in {}, {"b": random(3, seed=1)}, {"c": np.float32(5)}, {"b": random(3, seed=2)}, {}:
        feed = {"x": random(2, 3), **more}
        np.testing.assert_array_equal(session.run(None, feed)[0], run_reference(model, feed)["y"])
    assert [port.name for port in session.model.with_inputs("c").get_inputs()] == ["x", "c"]
    with pytest.raises(weft.BadInputError, match='"h" is not among the 2 initializers'):
        session.model.with_inputs("h")


def test_each_run_draws_anew_and_a_new_session_repeats_the_draws():
    model = parse_model(
        "g (float[4,50] x) => (float[4,50] y) { y = RandomNormalLike<seed=1.0>(x) }"
    )

    def draws(**options):
        session = weft.InferenceSession(model.SerializeToString(), **options)
        assert [port.name for port in session.get_inputs()] == ["x"]
        runs = [session.run(None, {"x": random(4, 50)})[0] for _ in range(3)]
        assert session.statistic("plans_built") == 1
        return np.stack(runs)

    first = draws(devices="cpu")
    np.testing.assert_array_equal(draws(devices="cpu:0,cpu:1"), first)
    assert len(np.unique([first, draws(devices="cpu", seed=1)])) > 0.99 * 2 * first.size


def test_describing_an_input_that_is_declared_past_the_limit():
    model = weft.Model(identity(shape=f"[3,{2**61 - 1},5]"))
    with pytest.raises(weft.BadInputError, match='input "x": the shape .* is past the limit'):
        model.describe()
