import re
from pathlib import Path

import pytest

from ic_tool.core.messages import Doubt
from ic_tool.metrics.catalogue import METRICS

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("demo/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_and_anchor_resolves(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_verdict_describes_every_doubt():
    assert set(re.findall(r"^\*\*`(\w+)`\*\*", prose(ROOT / "docs/verdict.md"), re.MULTILINE)) == set(Doubt)


def test_every_metric_is_in_the_manual():
    manual = "".join(map(prose, ROOT.glob("docs/*.md")))
    assert [name for name in METRICS if f"`{name}`" not in manual] == []
