"""The manual is current: its links lead somewhere, and the commands in its guides work.

A page in GUIDES is run from top to bottom, in an empty folder with links to the checkout's `api`,
`build` and `examples`, and with `weft` on the PATH. Later blocks see the files of earlier ones.

    ```sh       is run by `bash -e -o pipefail`, and must succeed
    ```python   is run with the built package, and sees the names of the page's earlier blocks
    ```text     directly after one of those, has lines that it prints, in their order; "..." stands
                for any part of a line, and runs of spaces count as one

Any other block, such as an indented one, is only shown. That is for what a test cannot do, such as
installing. Blocks should use the demo detector, and a page should take a few seconds.
"""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass

import pytest
from conftest import HANG_SECONDS, ROOT, WEFT, mpirun, weft

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
GUIDES = [*sorted(DOCS.glob("guides/*.md")), DOCS / "c-api.md", DOCS / "python.md"]
PACKAGE = WEFT.parent / "python"

FENCED = re.compile(r"^```(sh|python)\n(.*?)^```\n(?:\n*```text\n(.*?)^```\n)?", re.M | re.S)
BORDER = "-- the end of a block --\n"


def page_name(page):
    return str(page.relative_to(ROOT))


def test_the_operator_list_is_the_one_that_weft_prints():
    assert (DOCS / "operators.md").read_text().endswith(weft("operators").stdout)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        if not (anchor and target.is_file()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
        return anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    printed: str

    def as_python(self):
        """One interpreter runs a whole page, so that its Python blocks share their names."""
        if self.language == "python":
            return self.code
        code = self.code
        if re.search(r"\bmpirun\b", code):
            launcher = shlex.join(mpirun(1)[:-2])
            code = f'mpirun() {{ {launcher} "$@"; }}\n{code}'
        words = ["bash", "-e", "-o", "pipefail", "-c", code]
        return f"__import__('subprocess').run({words!r}, check=True)\n"


def first_missing_line(expected, printed):
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in filter(str.strip, expected.splitlines()):
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        if not any(re.fullmatch(pattern, candidate) for candidate in lines):
            return line
    return None


def run_page(text, folder):
    blocks = [Block(*parts) for parts in FENCED.findall(text)]
    assert blocks, "the page has no block to run"
    for name, target in {"api": ROOT / "api", "examples": ROOT / "examples"}.items():
        (folder / name).symlink_to(target)
    (folder / "build").symlink_to(WEFT.parent)
    if "import weft" in text and not (PACKAGE / "weft").is_dir():
        pytest.skip("this page needs a build with -DWEFT_PYTHON=ON")
    paths = {"PATH": f"{WEFT.parent}:{os.environ['PATH']}", "PYTHONPATH": str(PACKAGE)}
    environment = os.environ | paths
    script = "".join(f"{block.as_python()}print({BORDER!r}, end='')\n" for block in blocks)
    (folder / "page.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "-u", "page.py"],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=HANG_SECONDS,
    )
    *outputs, rest = done.stdout.split(BORDER)
    assert len(outputs) == len(blocks), f"this failed:\n{blocks[len(outputs)].code}\n{rest}"
    assert done.returncode == 0, rest
    for block, output in zip(blocks, outputs, strict=True):
        missing = first_missing_line(block.printed, output)
        assert missing is None, f"this did not print {missing!r}:\n{block.code}\n{output}"


@pytest.mark.parametrize("page", GUIDES, ids=page_name)
def test_the_commands_of_a_guide_work(page, tmp_path):
    if re.search(rb"__[at]san_init", WEFT.read_bytes()):
        pytest.skip("other tests run the same commands under the sanitizers")
    run_page(page.read_text(), tmp_path)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("    weft --version\n", "no block"),
        ("```sh\nweft run missing.onnx | cat\ntrue\n```\n", "this failed"),
        ("```python\nx = 1\n```\n```python\nassert x == 2\n```\n", "this failed:\n *assert"),
        ("```sh\necho a 1; echo b 2\n```\n\n```text\nb ...\na ...\n```\n", "not print 'a ...'"),
    ],
)
def test_a_wrong_guide_is_noticed(text, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        run_page(text, tmp_path)
