"""The walk through the paper's equations runs, and every claim in it holds."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_every_equation_is_checked_and_every_picture_drawn(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["paper.py", str(tmp_path)])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(str(ROOT / "examples/paper.py"), run_name="__main__")
    report = capsys.readouterr().out
    assert not stopped.value.code, report
    claims = " ".join(re.findall(r"^  ok +(.*)$", report, re.MULTILINE))
    assert set(map(int, re.findall(r"(?<![\w.-])\d+(?![\w.])", claims))) >= set(range(1, 26))
    shown = re.findall(r"\(images/(.*?)\)", (ROOT / "docs/paper.md").read_text("utf-8"))
    assert {path.name for path in tmp_path.iterdir()} == set(shown)
