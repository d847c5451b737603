import re

import pytest

import kernmeta
from tests import tiny_models
from tests.helpers import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def code(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(code, PAGES)), ids=lambda page: page.name)
def test_the_code_runs_and_its_assertions_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A folder of a model's name is preferred to the hub, so these stand in for the real ones.
    tiny_models.dinov2(tmp_path)
    tiny_models.minilm(tmp_path)
    exec(compile("\n".join(code(page)), str(page), "exec"), {})


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)


def test_the_api_page_has_every_top_level_name():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert not [name for name in kernmeta._HOMES if f"`{name}`" not in text]
