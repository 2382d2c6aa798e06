"""PyTorch's tensors, data loaders and autograd."""

import numpy as np
import onnx
import pytest
from built import DETECTOR, classifier, identity, pictures, random, weft
from conftest import assert_close, run_reference

torch = pytest.importorskip("torch", reason="PyTorch is not among the tests' requirements")
DataLoader, TensorDataset = torch.utils.data.DataLoader, torch.utils.data.TensorDataset


@pytest.mark.parametrize("element", ["float", "float16", "bfloat16", "bool", "int64", "uint8"])
def test_tensors_pass_both_ways_without_a_copy(element):
    x = torch.arange(12).reshape(3, 4).to(getattr(torch, element))
    session, room = weft.InferenceSession(identity(element)), torch.zeros_like(x)
    assert weft.Tensor(x).data_ptr() == x.data_ptr()
    (y,) = session.run_tensors(None, {"x": x})
    assert torch.from_dlpack(y).data_ptr() == y.data_ptr()
    assert torch.equal(torch.from_dlpack(y), x)
    session.run_tensors(None, {"x": x}, out={"y": room})
    assert torch.equal(room, x)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: x.requires_grad_() * 1,
        lambda x: x.T,
        lambda x: x[1:],
        lambda x: x[:0],
        lambda x: x[:1].expand(5, 4),
        lambda x: torch.complex(x, x).conj().imag[:1, :1],
    ],
)
def test_any_view_gives_its_values(disguise):
    x = disguise(torch.from_numpy(random(3, 4)))
    assert weft.InferenceSession(identity()).run(None, {"x": x})[0].tolist() == x.tolist()


def test_what_weft_cannot_read_is_named():
    for x in torch.eye(2).to_sparse(), torch.eye(2, device="meta"), torch.eye(2) * 1j:
        with pytest.raises(weft.Error, match='input "x"'):
            weft.InferenceSession(identity()).run(None, {"x": x})


def test_a_shuffling_loader_with_workers_calibrates_as_a_list_does(tmp_path):
    images = torch.from_numpy(pictures())
    busy = weft.InferenceSession(DETECTOR, threads=2)  # the workers are forked beside it
    expected = run_reference(DETECTOR, {"images": pictures()})
    assert_close({"detections": busy.run(None, {"images": images})[0]}, expected)
    loader = DataLoader(TensorDataset(images, torch.arange(5)), 2, shuffle=True, num_workers=1)
    weft.quantize(DETECTOR, loader, devices=[torch.device("cpu")]).save(tmp_path / "a.onnx")
    weft.quantize(DETECTOR, [pictures()]).save(tmp_path / "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_training_takes_the_steps_of_pytorch(tmp_path):
    samples = [{"x": random(6, seed=i), "labels": i % 3, "path": f"{i}.png"} for i in range(10)]
    loader, options = DataLoader(samples, 4), {"lr": 0.01, "devices": "cpu:0,cpu:1"}
    tensors = classifier().graph.initializer
    w = {t.name: torch.tensor(onnx.numpy_helper.to_array(t), requires_grad=True) for t in tensors}
    optimizer = torch.optim.Adam(w.values(), lr=0.01)
    external = weft.Trainer(classifier(), "external", **options)
    for batch in [*loader, *loader]:
        optimizer.zero_grad()
        scores = torch.from_numpy(external.forward(batch)["scores"]).requires_grad_()
        for found in scores, torch.relu(batch["x"] @ w["w1"] + w["b1"]) @ w["w2"]:
            torch.nn.functional.cross_entropy(found, batch["labels"]).backward()
        optimizer.step()
        external.step(batch, {"scores": scores.grad})
    expected = {name: np.asarray(tensor.detach()) for name, tensor in w.items()}
    assert_close(external.weights(), expected)

    weft.train(classifier(), loader, "cross-entropy:labels", epochs=2, **options).save(
        path := tmp_path / "trained.onnx"
    )
    trained = onnx.load(path).graph.initializer
    assert_close({t.name: onnx.numpy_helper.to_array(t) for t in trained}, expected)
