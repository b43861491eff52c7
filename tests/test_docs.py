"""The manual's code runs as it is written."""

import doctest
import re
import shutil
import sys
import types
from pathlib import Path

import pytest

import dagmm
from tests.cli.running import run_line

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# What these pages print is all shown on them.
WORKED = [ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/studies/*.md"))]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if page not in WORKED and BLOCK.search(page.read_text("utf-8"))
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


@pytest.mark.parametrize("page", WORKED, ids=lambda page: page.name)
def test_a_worked_page_prints_the_figures_that_it_shows(page, request, monkeypatch, capsys):
    text = page.read_text("utf-8")
    for name in re.findall(r'read_csv\("(\w+)\.csv"', text):
        shutil.copy(request.getfixturevalue("real_data") / name / f"{name}.csv", ".")
    test_a_pages_python_blocks_run_in_order(page, monkeypatch)
    shown = "".join(re.findall(r"^```text\n(.*?)^```$", text, re.M | re.S))
    for ours, theirs in zip(capsys.readouterr().out.split(), shown.split(), strict=True):
        assert ours == theirs or float(ours) == pytest.approx(float(theirs), rel=0.01, abs=0.002)


def test_the_commands_print_what_their_page_shows():
    text = (ROOT / "docs/command.md").read_text("utf-8").replace("\\\n", "")
    for name, content in re.findall(r'^```text title="(.*?)"\n(.*?)^```$', text, re.M | re.S):
        Path(name).write_text(content, "utf-8")
    examples = re.findall(r"^\$ dagmm (.*?)(?:# status (\d))?\n((?:[^$`\n].*\n)*)", text, re.M)
    assert len(examples) == text.count("\n$ ")
    for command, status, shown in examples:
        result = run_line(command, int(status or 0))
        agrees = doctest.OutputChecker().check_output(shown, result.output, doctest.ELLIPSIS)
        assert agrees, f"dagmm {command}\n{result.output}"


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: dagmm\.(?:\S+\.)?(\w+)$", (ROOT / "docs/api.md").read_text(), re.M)
    assert set(dir(dagmm)) - set(listed) == set()
