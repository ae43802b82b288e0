"""The manual's links lead somewhere, and each page's Python runs."""

import re
from pathlib import Path

import pytest

from fastimpl.backends.devices import DeviceError

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def program(page):
    """A page's snippets, each of which may build on those before."""
    return "\n".join(
        re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    )


@pytest.mark.parametrize("page", list(filter(program, PAGES)), ids=name_of)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        exec(compile(program(page), page.name, "exec"), {"__name__": "__main__"})
    except DeviceError as error:
        if "is not available" not in str(error):
            raise
        pytest.skip(str(error))
