"""What `weft inspect` reports about the devices, and what `weft run` says about idle ones."""

import re

from conftest import ROOT, model_file, parse_model, weft

TWO = "cpu:0,cpu:1"


def report(text, folder, *options):
    listing = weft(
        "inspect", model_file(parse_model(text), folder), "--after=plan", *options
    ).stdout
    return listing.rsplit("\n\n", 1)[1].splitlines()


def test_an_uneven_split(tmp_path):
    text = "g (float[3,64] x) => (float[3,64] y) { y = Softmax(x) }"
    lines = report(text, tmp_path, "--devices", TWO)
    assert re.match(r"# cpu:0: 66\.7% of the work .*, weights 0 bytes, activations ", lines[0])
    assert lines[1].startswith("# cpu:1: 33.3% of the work")
    assert lines[2:] == [
        "# divided: 100.0% of the work",
        "# moved from the host: 768 bytes by Scatter",
        "# moved between devices: nothing",
        "# moved to the host: 768 bytes by Gather",
    ]


def test_a_gather_has_its_reason_and_bytes(tmp_path):
    text = "g (float[4,8] x) => (float[4,8] y) { r = Relu(x) y = Softmax<axis=0>(r) }"
    lines = report(text, tmp_path, "--devices", TWO, "--batch-axis", "x=0", "--after", "place")
    assert "# moved between devices: 64 bytes by Gather" in lines
    reason = 'gathered because softmax "y" needs all of axis 0'
    assert lines[-1] == f"# Gather of [4,8] to cpu:0 moves 64 bytes: {reason}"
    assert 20 < float(re.match(r"# divided: (.*)%", lines[2])[1]) < 50


def test_routed_rows_are_estimated_from_their_total():
    folder = ROOT / "tests" / "cases" / "rois"
    arguments = folder / "model.onnx", "-i", folder / "inputs.npz", "--devices", TWO
    listing = weft("inspect", *arguments, "--after=plan").stdout
    assert '"images": 5 samples on axis 0' in weft("inspect", *arguments, "--after=place").stdout
    # The second device has 2 of the 5 pictures, and so about 5 of the 13 rows of 4 floats.
    assert re.search(r"Gather of \[s\d+,4\] to cpu:0 moves about 80 bytes", listing)


def test_an_idle_device_is_named_with_the_cause():
    folder = ROOT / "tests" / "cases" / "quantized"
    arguments = folder / "model.onnx", "-i", folder / "inputs.npz", "--devices"
    cause = "cpu:3 idles: there are 3 samples for 4 devices"
    assert cause in weft("run", *arguments, f"{TWO},cpu:2,cpu:3").stderr
    assert (
        f"# {cause}\n" in weft("inspect", *arguments, f"{TWO},cpu:2,cpu:3", "--after=plan").stdout
    )
    assert cause in weft("inspect", *arguments, f"{TWO},cpu:2,cpu:3").stdout
    assert weft("run", *arguments, f"{TWO},cpu:2").stderr == ""
