"""What the manual copies from the product, or points at, is current."""

import re

import pytest
from conftest import ROOT, weft

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_operator_list_is_the_one_that_weft_prints():
    assert (ROOT / "docs" / "operators.md").read_text().endswith(weft("operators").stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
