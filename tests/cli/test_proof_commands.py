"""The commands that rewrite and compare models."""

import pytest

import dagmm
from tests.cli.running import run
from tests.cli.test_cli import HMM, HMMSDO


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dagmm.zoo.higher_order(2, 2).randomize(0).save("second.json")
    dagmm.zoo.standard(2, 2).randomize(0).save("hmm.json")


def last_line(*arguments):
    return run(*arguments).stdout.splitlines()[-1]


def test_rewrites_print_the_formula_and_write_the_model(tmp_path):
    assert last_line("flatten", "second.json", "-o", "flat.json", "--draw", "flat.svg") == HMM
    assert "<svg" in (tmp_path / "flat.svg").read_text()
    assert "from 6 labels to 6" in run("minimize", "flat.json", "--observed", "o").stdout
    assert last_line("rename", "flat.json", "o=y", "-o", "y.json") == HMM.replace("o[", "y[")
    run("equiv", "second.json", "y.json", "--over", "o", "--rename", "o=y")
    assert last_line("marginalize", HMMSDO, "o") == "P(s[t] | s[t-1])"
    assert last_line("forms", HMMSDO).endswith("# reverse o[t-1] -> s[t]")
    assert "all its history" in run("marginalize", HMM, "s", status=2).stderr
    assert "like s=regime" in run("rename", HMM, "s", status=2).stderr


def test_contains_writes_the_conversion_or_the_witness():
    run("contains", HMMSDO, "hmm.json", "-o", "wide.json")
    assert dagmm.load("wide.json").formula == HMMSDO
    run("equiv", "wide.json", "hmm.json")
    run("contains", HMM, HMMSDO, "--var", "s=3", "-o", "witness.json", status=1)
    assert dagmm.load("witness.json").labels["s"] == [0, 1, 2]


def test_identifiable_and_divergence():
    run("identifiable", "hmm.json")
    assert "P(o[t] | s[t])" in run("identifiable", "hmm.json", "--over", "s", status=1).stdout
    expected = dagmm.divergence(dagmm.load("hmm.json"), dagmm.load("second.json"), 5, "o")
    assert last_line("divergence", "hmm.json", "second.json", "-n", "5", "--over", "o") == str(
        expected
    )
    run("equiv", "log P(S | O)", "sum_i log P(s[i] | s[i-1], O)", "--assuming", HMM)
