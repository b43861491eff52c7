"""The commands give the library's answers, and fail without a traceback or a damaged file."""

import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dagmm
from tests.cli.running import run
from tests.worked_example import HMM, W

HMMSDO = "P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t])"


def table(result):
    return pd.read_csv(io.StringIO(result.stdout))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dagmm.Model(HMM, {"s": 2, "o": 2}, W).save("w.json")
    (tmp_path / "x.csv").write_text('id,o,note\n07,0,"a, b"\n7,0,\n07,1,NA\n07,1,1.50\n')
    return tmp_path


def test_score_prints_the_total_or_a_table():
    parts = np.log([0.0705, 0.75])
    assert float(run("score", "w.json", "x.csv", "--by", "id").stdout) == pytest.approx(parts.sum())
    each = run("score", "w.json", "x.csv", "--by", "id", "--per", "sequence")
    assert [line.split(",")[0] for line in each.stdout.split()] == ["id", "07", "7"]
    assert_allclose(table(each)["log_likelihood"], parts)
    steps = table(run("score", "w.json", "x.csv", "--by", "id", "--per", "step"))
    assert steps["log_likelihood"][[0, 2, 3]].sum() == pytest.approx(parts[0])


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_decode_keeps_every_cell_as_it_was_written(name):
    assert run("decode", "w.json", "x.csv", "--by", "id", "-o", name).stdout == ""
    text = {"dtype": str, "keep_default_na": False, "sep": "\t" if "tsv" in name else ","}
    found = pd.read_parquet(name) if "parquet" in name else pd.read_csv(name, **text)
    assert found.astype(str).to_dict("list") == {
        "id": ["07", "7", "07", "07"],
        "o": ["0", "0", "1", "1"],
        "note": ["a, b", "", "NA", "1.50"],
        "s": ["0", "0", "1", "1"],
    }


def test_a_result_never_overwrites_a_column():
    found = table(run("decode", "w.json", "-", "--hidden", "s", input="s,o\n1,0\n0,1\n0,1\n"))
    assert found.to_dict("list") == {"s": [1, 0, 0], "o": [0, 1, 1], "s_decoded": [0, 1, 1]}


def test_smooth_and_filter():
    smoothed = table(run("smooth", "w.json", "-", input="o\n0\n1\n1\n"))
    assert_allclose(smoothed["s=1"], [0.214893617, 0.822127660, 0.863829787], atol=1e-9)
    filtered = table(run("smooth", "w.json", "-", "--filter", input="o\n0\n1\n1\n"))
    assert_allclose(filtered["s=1"], [0.1, 0.688524590, 0.863829787], atol=1e-9)


def test_fit_declares_what_python_would(folder):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 2)) + np.repeat([[0], [4]], 30, 0), columns=["a", "b"])
    data.to_csv("v.csv", index=False)
    formula = "P(s[t] | s[t-1]) P(x[t] | s[t])"
    declared = ["--var", "s=low,high:allowed=left-to-right"]
    declared += ["--var", "x=gaussian:columns=a,b:covariance=full"]
    result = run("fit", formula, "v.csv", *declared, "--prior", "0", "--seed", "3")
    assert "converged" in result.stderr
    (folder / "m.json").write_text(result.stdout)
    variables = {
        "s": dagmm.Categorical(["low", "high"], allowed="left-to-right"),
        "x": dagmm.Gaussian(["a", "b"], "full"),
    }
    expected = dagmm.Model(formula, variables).fit(data, prior=0, seed=3)
    assert dagmm.load("m.json").log_likelihood(data) == pytest.approx(expected.log_likelihood(data))


def test_fit_goes_on_from_a_model_file():
    run("fit", "w.json", "x.csv", "--freeze", "P(o[t]|s[t])", "--max-iter", "1", "-o", "new.json")
    old, new = dagmm.load("w.json").params, dagmm.load("new.json").params
    assert_allclose(new["P(o[t] | s[t])"], old["P(o[t] | s[t])"])
    assert not np.allclose(new["P(s[t] | s[t-1])"], old["P(s[t] | s[t-1])"])


def test_the_published_earthquake_fit(real_data):
    quakes = str(real_data / "earthquakes" / "earthquakes.csv")
    declared = ["--var", "s=3", "--var", "count=poisson", "--prior", "0", "--stationary", "s"]
    run("fit", "P(s[t]|s[t-1]) P(count[t]|s[t])", quakes, *declared, "-o", "q.json")
    assert float(run("score", "q.json", quakes).stdout) == pytest.approx(-329.46028, abs=1e-4)


def test_sample_is_seeded_and_can_be_scored():
    drawn = run("sample", "w.json", "-n", "5", "--sequences", "3", "--seed", "1")
    model = dagmm.load("w.json")
    expected = model.sample(5, 3, seed=1)
    assert table(drawn).to_dict("list") == expected.to_dict("list")
    score = run("score", "w.json", "-", "--by", "sequence", input=drawn.stdout).stdout
    assert float(score) == pytest.approx(model.log_likelihood(expected, by="sequence"))
    assert "--by sequence" in run("score", "w.json", "-", input=drawn.stdout, status=2).stderr


@pytest.mark.parametrize("name", ["drawn.csv", "drawn.parquet"])
def test_sampled_vectors_are_read_back_exactly(name):
    emission = {"mean": [[0, 1], [2, 3]], "cov": np.ones((2, 2))}
    model = dagmm.Model(HMM, {"s": 2, "o": dagmm.Gaussian()}, {"P(o[t] | s[t])": emission})
    model.randomize(0).save("m.json")
    run("sample", "m.json", "-n", "4", "--seed", "1", "-o", name)
    expected = model.log_likelihood(model.sample(4, seed=1))
    assert float(run("score", "m.json", name).stdout) == pytest.approx(expected, rel=1e-14)


def test_an_unusable_output_is_refused_before_the_work():
    assert "no folder 'no'" in run("fit", HMM, "absent.csv", "-o", "no/m.json", status=2).stderr
    assert ".parquet" in run("decode", "w.json", "x.csv", "-o", "x.xlsx", status=2).stderr


def test_explain_prints_the_plan():
    plan = dagmm.Model(HMMSDO, {"s": 3, "o": 2}).compile(["o"])
    assert str(plan) in run("explain", HMMSDO, "--var", "s=3").stdout
    assert "observed: aa\n" in run("explain", HMMSDO.replace("o", "aa")).stdout
    assert "observed: s\n" in run("explain", HMMSDO, "--observed", "s").stdout


def test_reverse_and_equiv():
    formula = run("reverse", HMMSDO, "o[t-1] -> s[t]").stdout.splitlines()[-1]
    assert "s[t+1]" in formula
    run("equiv", HMMSDO, formula)
    run("equiv", HMMSDO, HMM, status=1)
    run("equiv", HMMSDO, "P(s[t]", status=2)
    run("reverse", "w.json", "s[t] -> o[t]", "-o", "r.json")
    run("equiv", "w.json", "r.json")
    run("equiv", "w.json", "r.json", "--same", "independencies", status=1)
    dagmm.load("w.json").randomize(0).save("other.json")
    run("equiv", "w.json", "other.json", "--over", "o", status=1)


def test_equiv_of_criteria():
    pair = "log P(S | O)", "log P(S) + sum_i log P(o[i] | S)"
    run("equiv", *pair, "--assuming", "log P(O | S) = sum_i log P(o[i] | S)")
    run("equiv", *pair, "--same", "decision", status=1)


@pytest.mark.parametrize("kind", ["unrolled", "template", "tree", "transitions"])
def test_draw(kind, folder):
    run("draw", "w.json", "--kind", kind, "-o", "w.svg")
    assert "s[" in (folder / "w.svg").read_text()


def test_draw_asks_for_a_chains_other_parents(folder):
    dagmm.Model(HMMSDO, {"s": 2, "o": 2}).randomize(0).save("m.json")
    command = ["draw", "m.json", "--kind", "transitions", "-o", "m.svg"]
    assert '--given "o[t-1]=0"' in run(*command, status=2).stderr
    run(*command, "--given", "o[t - 1]=1")
    assert "o[t-1] = 1" in (folder / "m.svg").read_text()


def test_the_demo_finds_the_niles_change_and_proves_its_rewrite():
    printed = run("demo").stdout
    assert "1871 to 1898: 110" in printed and "1899 to 1970: 85" in printed  # as in Cobb (1978)
    assert "True: " in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["decode", "w.json", "absent.csv"], "absent.csv"),
        (["decode", "absent.json", "x.csv"], "absent.json"),
        (["decode", "x.csv", "w.json"], "x.csv"),
        (["decode", "w.json", "x.csv", "--by", "idd"], "Did you mean 'id'"),
        (["decode", "w.json", "x.csv", "--encoding", "rot13"], "rot13"),
        (["fit", "P(s[t] | s[t-1]", "x.csv"], "column 16"),
        (["fit", HMM, "x.csv"], "--var s="),
        (["fit", HMM, "x.csv", "--var", "s"], "like s=3"),
        (["fit", HMM, "x.csv", "--var", "s=2", "--var", "o=poison"], "Did you mean 'poisson'"),
        (["fit", HMM, "x.csv", "--var", "o=mixture"], "components"),
        (["fit", HMM, "x.csv", "--var", "o=gaussian:min_variance=small"], "min_variance"),
        (["fit", HMM, "x.csv", "--var", "s=2", "--prior", "-1"], "prior"),
        (["fit", "w.json", "x.csv", "--var", "s=3"], "model file"),
        (["sample", "w.json", "-n", "0"], "length"),
        (["reverse", HMM, "o[t] -> s[t]"], "s[t] -> o[t]"),
        (["draw", HMM], ".png"),
    ],
)
def test_a_mistake_is_explained_and_leaves_the_output_alone(arguments, message, folder):
    (folder / "kept.csv").write_text("precious")
    before = set(folder.iterdir())
    result = run(*arguments, "-o", "kept.csv", status=2)
    assert message in result.stderr
    assert result.stdout == ""
    assert (folder / "kept.csv").read_text() == "precious"
    assert set(folder.iterdir()) == before


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dagmm", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "decode" in result.stdout
    assert "click" in result.stderr
    assert "numpy" not in result.stderr


def test_a_closed_pipe_is_no_error_message(folder):
    (folder / "long.csv").write_text("o\n" + "0\n" * 3000)
    command = [sys.executable, "-m", "dagmm", "smooth", "w.json", "long.csv", "--engine", "einsum"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(9) == b"o,s=0,s=1"
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


def test_the_verdict_survives_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "dagmm", "equiv", HMM, HMMSDO]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def test_a_name_that_the_terminal_cannot_show_is_escaped():
    command = [sys.executable, "-m", "dagmm", "explain", HMM.replace("s", "σ")]
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(command, capture_output=True, check=True, env=environment)
    assert rb"P(\u03c3[0])" in result.stdout


@pytest.mark.parametrize("name", ["drawn.csv", "drawn.tsv"])
def test_a_label_is_never_written_as_a_formula_and_reads_back(name):
    live, plain = ["=2+2", "'=2+2", "@A1", "-A1", "+f(1)", " =1"], ["+", "-", "-1.5", "'", "a=b"]
    model = dagmm.Model("P(`=o`[t])", {"=o": live + plain}, {"P(`=o`[t])": np.full(11, 1 / 11)})
    model.save("m.json")
    run("sample", "m.json", "-n", "200", "--seed", "0", "-o", name)
    written = pd.read_csv(name, sep="\t" if "tsv" in name else ",", dtype=str)
    assert set(written["'=o"]) == {*(f"'{label}" for label in live), *plain}
    expected = model.log_likelihood(model.sample(200, seed=0))
    assert float(run("score", "m.json", name).stdout) == pytest.approx(expected, rel=1e-12)


def test_decoded_labels_are_escaped_but_a_files_own_cells_are_not():
    dagmm.Model(HMM, {"s": ["=a", "=b"], "o": 2}).randomize(0).save("m.json")
    found = table(run("decode", "m.json", "-", input="o,note\n0,-x\n"))
    assert (found["note"][0], found["s"][0][:2]) == ("-x", "'=")
