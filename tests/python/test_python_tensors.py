"""Tensors pass without a copy where they can, with one where they must, and live long enough."""

import gc
import sys
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest
from built import identity, random, script, weft
from conftest import assert_same_bits, parse_model

ELEMENTS = {
    **{name: name for name in ("bool", "float16", "int8", "int16", "int32", "int64")},
    **{name: name for name in ("uint8", "uint16", "uint32", "uint64")},
    "float": "float32",
    "double": "float64",
    "bfloat16": ml_dtypes.bfloat16,
}


class Foreign:
    """A tensor of another library, which has only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Old(Foreign):
    """From before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def read_only(array):
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"x" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.fixture(scope="module")
def session():
    return weft.InferenceSession(identity())


@pytest.mark.parametrize("element", ELEMENTS)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_type_comes_back(element, shape):
    x = np.asarray(np.arange(np.prod(shape)).reshape(shape) + 2).astype(ELEMENTS[element])
    session = weft.InferenceSession(identity(element, "[]"))
    (y,) = session.run(None, {"x": x})
    assert_same_bits({"": y}, {"": x})
    assert type(y) is np.ndarray and y.flags.writeable
    (tensor,) = session.run_tensors(None, {"x": x.tolist() if x.size else x})
    assert (tensor.dtype, tensor.shape, tensor.device) == (x.dtype.name, shape, "cpu")
    assert_same_bits({"": session.run(None, {"x": Foreign(tensor)})[0]}, {"": x})


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        read_only,
        unaligned,
        np.ndarray.tolist,
        memoryview,
        np.ma.array,
        weft.Tensor,
        Foreign,
        Old,
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: list(x),
        lambda x: Foreign(np.asfortranarray(x)),
        lambda x: Foreign(read_only(x)),
    ],
)
def test_any_form_of_an_input_gives_its_values(session, disguise):
    np.testing.assert_array_equal(session.run(None, {"x": disguise(random(3, 4))})[0], random(3, 4))


def test_a_scalar_may_be_a_number():
    session = weft.InferenceSession(identity("float", ""))
    assert [session.run(None, {"x": x})[0].item() for x in (2, 2.0, np.float32(2))] == [2, 2, 2]


@pytest.mark.parametrize("disguise", [np.asarray, read_only, Foreign, Old])
def test_nothing_is_copied(session, disguise):
    x = random(500, 500)
    assert weft.Tensor(disguise(x)).data_ptr() == x.ctypes.data
    tracemalloc.start()  # it sees NumPy's memory, and not weft's
    (y,) = session.run(None, {"x": disguise(x)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 20
    np.testing.assert_array_equal(y, x)


def test_every_view_of_an_output_has_its_memory(session):
    (tensor,) = session.run_tensors(None, {"x": random(3, 4)})
    for view in (
        tensor.numpy(),
        np.asarray(tensor),
        np.from_dlpack(tensor),
        np.from_dlpack(Old(tensor)),
    ):
        assert view.ctypes.data == tensor.data_ptr()
    for copy in np.array(tensor), np.from_dlpack(tensor, copy=True):
        assert copy.ctypes.data != tensor.data_ptr()
        np.testing.assert_array_equal(copy, random(3, 4))


def test_outputs_outlive_their_session_and_later_runs():
    session = weft.InferenceSession(identity())
    arrays = [session.run(None, {"x": random(600, 600, seed=seed)})[0][1:] for seed in range(3)]
    shared = np.from_dlpack(session.run_tensors(None, {"x": random(600, 600, seed=3)})[0])[1:]
    del session
    gc.collect()
    for seed, array in enumerate([*arrays, shared]):
        np.testing.assert_array_equal(array, random(600, 600, seed=seed)[1:])


@pytest.mark.parametrize("disguise", [np.asarray, Foreign, Old])
@pytest.mark.parametrize("view", [np.asarray, np.from_dlpack, lambda t: t.__dlpack__()])
def test_a_view_keeps_the_callers_memory_for_just_as_long(session, disguise, view):
    room = np.zeros(20, np.float32)
    alive = weakref.ref(room)
    kept = view(session.run_tensors(None, {"x": random(3, 4)}, out={"y": disguise(room)})[0])
    del room
    assert alive() is not None
    del kept
    assert alive() is None


def test_runs_keep_no_references(session):
    x, bad, name = random(3, 4), random(3), "".join(["x"] * 2)
    before = [sys.getrefcount(item) for item in (x, bad, name)]
    for disguise in np.asarray, Foreign, Old, np.transpose:
        session.run(None, {"x": disguise(x)})
        for feed in {"x": disguise(bad)}, {name: disguise(x)}, {"x": x, name: None}:
            with pytest.raises(weft.BadInputError):
                session.run(None, feed)
    del feed
    gc.collect()
    assert [sys.getrefcount(item) for item in (x, bad, name)] == before


def test_many_runs_keep_no_memory(session):
    feeds = [{"x": disguise(random(3, 4))} for disguise in (np.asarray, Foreign, np.ndarray.tolist)]

    def blocks_after(rounds):
        for feed in feeds * rounds:
            np.from_dlpack(session.run_tensors(["y"], feed)[0])
        return sys.getallocatedblocks()

    before = blocks_after(200)
    assert blocks_after(1000) - before < 100


def test_an_output_goes_to_the_callers_memory():
    positive = "g (float[N] x) => (int64[1,K] y) { y = NonZero(x) }"
    session, room = weft.InferenceSession(parse_model(positive)), np.full(4, -1)
    shared = weft.Tensor(room)
    for x, expected in ([0, 5, 0, 6], [[1, 3]]), ([1, 1, 1, 0], [[0, 1, 2]]):
        (y,) = session.run_tensors(None, {"x": x}, out={"y": shared})
        assert y.numpy().tolist() == expected and y.data_ptr() == room.ctypes.data
    assert room.tolist() == [0, 1, 2, -1] and shared.shape == (4,)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"y": np.zeros(3, "f")}, "room for 3 elements"),
        ({"y": np.zeros(12, "d")}, "float64"),
        ({"y": np.zeros((3, 4), "f").T}, "dense"),
        ({"y": Foreign(np.zeros((3, 4), "f").T)}, "dense"),
        ({"y": read_only(np.zeros(12, "f"))}, "read-only"),
        ({"y": Foreign(read_only(np.zeros(12, "f")))}, "read-only"),
        ({"y": [0.0] * 12}, "expected a tensor"),
        ({"z": np.zeros(12, "f")}, "the outputs are"),
    ],
)
def test_memory_that_cannot_take_an_output_is_refused(session, out, message):
    with pytest.raises(weft.Error, match=message):
        session.run_tensors(None, {"x": random(3, 4)}, out=out)


def test_a_read_only_tensor_stays_so():
    tensor = weft.Tensor(read_only(random(3)))
    assert not tensor.numpy().flags.writeable and not np.from_dlpack(tensor).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()


def test_bfloat16_without_ml_dtypes_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    cast = "g (float[1] x) => (bfloat16[1] y) { y = Cast<to=16>(x) }"
    session = weft.InferenceSession(parse_model(cast))
    with pytest.raises(weft.UnsupportedError, match="ml_dtypes"):
        session.run(None, {"x": [1]})
    assert session.run_tensors(None, {"x": [1]})[0].dtype == "bfloat16"


GPU_SCRIPT = """
import os
os.environ.pop("CUDA_VISIBLE_DEVICES")
import application as cuda
from conftest import assert_close, run_reference
from test_python_tensors import Foreign

class OnGpu:
    def __init__(self, array, stream):
        self.address, self.count = cuda.device(array.nbytes), array.size
        staged = cuda.upload(f"{array.size}f", *array.ravel())
        cuda.cu("CtxSynchronize")
        # The simulator runs this only if weft waits for the stream.
        cuda.cu("MemcpyDtoDAsync", self.address, staged, array.nbytes, stream)
        self.__cuda_array_interface__ = dict(
            shape=array.shape, typestr="<f4", data=(self.address, False), stream=stream, version=3
        )

    def values(self):
        return np.float32(cuda.read(self.address, f"{self.count}f"))

cuda.use(1)
model, x, legacy_stream = classifier(), random(40, 6), 1
expected = run_reference(model, {"x": x})
assert weft.get_available_providers()[0] == "CUDAExecutionProvider"
session = weft.InferenceSession(model, devices=["cuda:0", "cuda:1"])
by_dlpack = lambda tensor: Foreign(weft.Tensor(tensor))
for disguise, stream in (lambda tensor: tensor, cuda.new_stream()), (by_dlpack, legacy_stream):
    room = OnGpu(np.zeros(200, "f"), stream)
    given = OnGpu(x, stream)
    (y,) = session.run_tensors(None, {"x": disguise(given)}, out={"scores": disguise(room)})
    assert (y.shape, y.device, y.__dlpack_device__()) == ((40, 3), "cuda:1", (2, 1))
    assert weft.Tensor(Foreign(y)).data_ptr() == room.address
    assert_close({"scores": room.values()[:120].reshape(40, 3)}, expected)
with pytest.raises(weft.BadArgumentError, match="cuda:1"):
    y.numpy()
with pytest.raises(weft.BadInputError, match="lies on cuda:1"):
    weft.InferenceSession(model, devices="cpu").run(None, {"x": given})

session = weft.InferenceSession(model, providers=[("CUDAExecutionProvider", {"device_id": 1})])
assert session.get_provider_options()["CUDAExecutionProvider"] == {"device_id": "1"}
binding = session.io_binding()
binding.bind_input("x", "cuda", 1, np.float32, x.shape, given.address)
binding.bind_output("scores")
session.run_with_iobinding(binding)
assert_close({"scores": binding.copy_outputs_to_cpu()[0]}, expected)

class Copyable(OnGpu):
    def cpu(self):
        return self.values().reshape(-1, 6)

spooled = weft.quantize(model, iter([Copyable(x, legacy_stream)]), devices="cpu")
assert spooled.inspect() == weft.quantize(model, [x], devices="cpu").inspect()
session.close()
cuda.finish()
"""


def test_tensors_on_simulated_gpus_stay_there(simulator):
    script(GPU_SCRIPT)
