"""The manual's code and the examples run as they are written."""

import re
import runpy
import sys
import types
from pathlib import Path

import pytest

import dagmm

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_python_blocks_run_in_order(page, monkeypatch):
    monkeypatch.delenv("DAGMM_DATA", raising=False)
    module = types.ModuleType("page")  # a real module, so that classes defined there can be found
    monkeypatch.setitem(sys.modules, "page", module)
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so tracebacks give the page's lines
        exec(compile(padding + block[1], str(page), "exec"), module.__dict__)


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: dagmm\.(?:\S+\.)?(\w+)$", (ROOT / "docs/api.md").read_text(), re.M)
    assert set(dir(dagmm)) - set(listed) == set()
