"""The page of `weft inspect --html`, used in headless Chromium."""

import json
import re
import shutil

import numpy as np
import pytest
from conftest import ROOT, WEFT, model_file, parse_model, weft
from inspected import (
    BRANCHES,
    TWO_DEVICES,
    foreign_model,
    hostile_shape,
    network,
    tied_model,
    write_hostile_model,
)
from playwright.sync_api import expect, sync_playwright

GATHERED = *TWO_DEVICES, "--shape", "4x3x8x8", "--batch-axis", "x=0"


@pytest.fixture(scope="module")
def browser():
    if re.search(rb"__[at]san_init", WEFT.read_bytes()):
        pytest.skip(
            "the sanitizers cannot see into a browser; test_inspect.py writes pages under them"
        )
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("this needs Chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens a model's page, which must log nothing and ask for nothing but itself."""
    page, file = browser.new_page(viewport={"width": 1400, "height": 1000}), tmp_path / "page.html"
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on(
        "request", lambda request: request.url == file.as_uri() or complaints.append(request.url)
    )

    def show(model, *options):
        weft("inspect", model_file(model, tmp_path), "--html", file, *options)
        page.goto(file.as_uri())
        page.wait_for_selector("#stages:not([aria-busy])")
        return page

    yield show
    page.close()
    assert complaints == []


def box(page, text):
    return page.locator(".box", has=page.locator(f"text:text-is({text!r})"))


def stage(page, name):
    return page.locator(f"[data-stage={name}]")


def colour_by(page, name):
    """Gives the legend."""
    page.locator("#colourings").get_by_role("button", name=name, exact=True).click()
    rows = page.locator("#legend .row").all_inner_texts()
    return {label: int(count) for label, count in (row.rsplit(maxsplit=1) for row in rows)}


def fact(page, name):
    return page.locator(f"#panel dt:text-is({name!r}) + dd").first


def test_search_select_and_switch_stage(open_page):
    page = open_page(network())
    expect(stage(page, "load")).to_have_attribute("aria-current", "true")
    expect(page.locator(".box")).to_have_count(7)
    expect(fact(page, "parameters")).to_contain_text("2,672")

    page.keyboard.press("/")
    page.keyboard.type("ACTIV")
    expect(page.locator("#results button")).to_have_text([re.compile("Relu *activation")])
    page.keyboard.press("Enter")
    expect(page.locator("#panel h3")).to_have_text("Relu")
    page.keyboard.press("Escape")

    box(page, "stem").click()
    expect(page.locator("#panel h3")).to_have_text("Conv")
    expect(fact(page, "pads")).to_have_text("[1, 1, 1, 1]")
    expect(page.locator("#panel")).to_contain_text("float32[1,4,8,8]")

    stage(page, "fuse").click()
    expect(page.locator("#panel h3")).to_have_text("conv")
    expect(fact(page, "activation")).to_have_text("relu")
    expect(fact(page, "this stage")).to_have_text("changed its attributes, inputs, ONNX nodes")
    page.keyboard.press("Escape")
    expect(page.locator("#panel section", has_text="Removed: 2")).to_contain_text("activation")
    assert colour_by(page, "change")["changed"] == 1

    for button in page.locator("#stages button").all():
        button.click()
        expect(page.locator("#panel h3")).to_have_text(button.get_attribute("data-stage"))
        # Every stage says what it is for.
        expect(page.locator("#panel h3 + p")).not_to_be_empty()


def test_pan_and_zoom(open_page):
    page = open_page(network())
    start = box(page, "stem").bounding_box()
    page.mouse.move(300, 300)
    page.mouse.down()
    page.mouse.move(340, 350, steps=2)
    page.mouse.up()
    moved = box(page, "stem").bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((40, 50), abs=1)
    page.click("#zoom-in")
    assert box(page, "stem").bounding_box()["height"] > 1.3 * start["height"]
    page.click("#zoom-fit")
    assert box(page, "stem").bounding_box() == pytest.approx(start, abs=1)


def test_devices_moves_and_the_run(open_page):
    page = open_page(network(), *GATHERED, "--profile")
    expect(stage(page, "plan")).to_have_attribute("aria-current", "true")
    expect(box(page, "Scatter").locator(".badge")).to_have_text(["1.5 KiB"] * 2)
    assert colour_by(page, "device").keys() == {"cpu:0", "cpu:1", "host, or no work"}
    fills = (
        box(page, "Scatter")
        .locator("rect")
        .evaluate_all("all => all.map(r => getComputedStyle(r).fill)")
    )
    assert len(set(fills)) == 2
    assert {"cpu:0 stream 0", "cpu:1 stream 0"} <= colour_by(page, "stream").keys()
    assert any(label.startswith("over ") for label in colour_by(page, "time"))

    box(page, "Gather").click()
    expect(page.locator("#panel .callout")).to_contain_text('softmax "across" needs all of axis 0')
    expect(fact(page, "moves")).to_have_text("80 bytes")


def test_the_timeline(open_page, tmp_path):
    page = open_page(network(), "--shape", "4x3x8x8", "--streams", 1, "--profile")
    # Real times would make the kernels too narrow to hit now and then, so each gets 10 us.
    text = page.locator("#data").text_content()
    data = json.loads(text)
    events = [event for event in data["events"] if event["ph"] == "X"]
    for index, event in enumerate(events):
        event |= {"ts": 10 * index, "dur": 10}
    file = tmp_path / "page.html"
    file.write_text(file.read_text().replace(text, json.dumps(data)))
    page.reload()

    timeline, labels = page.locator("#timeline"), 150
    conv = next(index for index, event in enumerate(events) if "conv" in event["args"]["kernel"])
    x = labels + (conv + 0.5) / len(events) * (timeline.bounding_box()["width"] - labels)
    timeline.click(position={"x": x, "y": 34})
    expect(page.locator("#panel h3")).to_have_text("conv")
    expect(fact(page, "time")).to_have_text(f"10.0 µs, {100 / len(events):.1f}% of all")
    timeline.hover(position={"x": x, "y": 70})
    live = re.fullmatch(r"(.*) KiB of live .*", timeline.get_attribute("title"))
    # The convolution's input and result, beside its workspace.
    assert float(live[1]) * 1024 >= 4 * (3 + 4) * 8 * 8 * 4


def test_routes_and_sums_have_their_bytes(open_page):
    case = ROOT / "tests" / "cases" / "targets"
    page = open_page(case / "model.onnx", "-i", case / "inputs.npz", *TWO_DEVICES)
    for op, label in ("Route", "indices"), ("AllReduce", "moves"):
        page.fill("#search", op)
        page.locator("#results button").first.click()
        expect(page.locator("#panel h3")).to_have_text(op)
        expect(fact(page, label)).to_have_text(re.compile(r"[1-9]\d* bytes"))
        expect(page.locator(".ring.selected")).to_be_in_viewport()


def test_scales_and_ties(open_page):
    page = open_page(tied_model())
    expect(box(page, "qa").locator(".badge")).to_have_text("0.125")
    box(page, "qa").click()
    tied = page.locator("#panel section", has_text="Scale tied to").locator(".wide")
    expect(tied).to_have_text(["qb", "qc"])
    expect(page.locator(".ring.tied")).to_have_count(6)
    box(page, "first").click()
    expect(page.locator("#panel")).to_contain_text("scale 3 from 0.25 to 2")
    assert colour_by(page, "precision") == {"int8": 9, "float32": 2}
    assert colour_by(page, "ties") == {"tie 1: 0.125": 6, "not tied": 5}


def test_subgraphs(open_page):
    page = open_page(parse_model(BRANCHES), "--profile", "--after", "load")
    expect(page.locator(".group text")).to_have_text(["If: then_branch", "If: else_branch"])
    stage(page, "plan").click()
    box(page, "grow").click()
    expect(fact(page, "within")).to_have_text("then of choice")
    expect(fact(page, "time")).to_be_visible()
    box(page, "flip").click()
    expect(fact(page, "time")).to_have_count(0)

    loop = """g (int64 n, float[2] x) => (float[2] y) {
        [repeat] y = Loop(n, , x) <body = b (int64 i, bool c, float[2] t) => (bool d, float[2] u) {
            d = Identity(c)
            [step] u = Add(t, one) }>
    }"""
    page = open_page(parse_model(loop, {"one": np.float32(1)}), "--after", "load")
    box(page, "step").click()
    expect(fact(page, "within")).to_have_text("body of repeat")


def test_a_model_that_weft_cannot_run(open_page):
    page = open_page(foreign_model())
    expect(page.locator("#stages button")).to_have_count(1)
    expect(page.locator("#panel .problem")).to_contain_text("Warp")
    expect(page.locator(".box.flawed .title")).to_have_text(["Warp", "Woof", "Woof"])


@pytest.mark.parametrize("runs", [True, False])
def test_names_stay_text(runs, open_page, tmp_path):
    model = write_hostile_model(tmp_path / "<b>.onnx", runs)
    page = open_page(model, *TWO_DEVICES, *hostile_shape(), *["--profile"] * runs)
    for name in ["plan", "load"] if runs else ["load"]:
        stage(page, name).click()
        page.fill("#search", "</script> relu")
        page.keyboard.press("Enter")
        shown = page.locator("#panel .name").text_content()
        assert shown.startswith("\"'</script><!--<script><img src=x onerror=")
        assert shown.endswith(r"\x1b[2J\x0a\x7f\x9b\u202e\u2028\u2067é€\xff\xc0\Relu")
        page.fill("#search", "script")
        for _ in range(page.locator("#results button").count()):
            page.keyboard.press("Enter")
    expect(page.locator("img")).to_have_count(0)
    assert page.title() == "<b>.onnx – weft inspect"
