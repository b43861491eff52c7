"""A file that is read in parts gives what it gives when read whole."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import dagmm
from dagmm.cli import main, sources

FORMULA = "P(s[t] | s[t-1]) P(x[t] | s[t]) P(sky[t] | s[t])"
MODEL = dagmm.Model(FORMULA, {"s": ["a", "b"], "x": dagmm.Gaussian(), "sky": ["sun", "rain"]})


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = MODEL.copy().randomize(0)
    model.save("model.json")
    parts = [model.sample(n, seed=n).assign(id=f"n{n}") for n in (*range(1, 40), 400, 41)]
    return pd.concat(parts, ignore_index=True)[["id", "x", "sky", "s"]].round(3)


@pytest.fixture
def run(monkeypatch):
    """Return a command's outcome on the whole file and in parts, and the rows of those parts."""
    sheets = sources.TableFile.sheets

    def run(*words, **options):
        rows = []

        def counted(self, by):
            for sheet in sheets(self, by):
                rows.append(sheet.cells.num_rows)
                yield sheet

        whole = CliRunner().invoke(main, [*words, "--by", "id"], **options)
        with monkeypatch.context() as patch:
            patch.setattr(sources, "PART_BYTES", 2000)
            patch.setattr(sources, "PART_ROWS", 100)
            patch.setattr(sources.TableFile, "sheets", counted)
            parts = CliRunner().invoke(main, [*words, "--by", "id"], **options)
        assert (parts.exit_code, parts.stderr) == (whole.exit_code, whole.stderr)
        if not whole.exit_code:
            read = [pd.read_csv(io.StringIO(x.stdout), header=None) for x in (whole, parts)]
            pd.testing.assert_frame_equal(*(x.apply(numeric) for x in read), rtol=1e-9)
        return parts, rows

    return run


def numeric(column):
    return pd.to_numeric(column, errors="coerce").astype(object).fillna(column).map(rounded)


def rounded(cell):
    return round(cell, 8) if isinstance(cell, float) else cell


SAVED = {
    "a.csv": lambda table, path: table.to_csv(path, index=False),
    "a.csv.gz": lambda table, path: table.to_csv(path, index=False),
    "german.csv": lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False),
    "mac.csv": lambda table, path: table.to_csv(path, lineterminator="\r", index=False),
    "windows.csv": lambda table, path: table.to_csv(path, lineterminator="\r\n", index=False),
    "notes.csv": lambda table, path: table.assign(note="one\ntwo").to_csv(path, index=False),
    "a.parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize(
    "query", ["decode", "smooth", "score", "score --per sequence", "residuals --seed 1"]
)
def test_parts_give_the_whole_files_result(table, run, name, query):
    SAVED[name](table.drop(columns="s"), name)
    result, rows = run(*query.split(), "model.json", name)
    assert result.exit_code == 0
    if name != "notes.csv":  # whose lines are not rows, so that no cut need be found
        assert sum(rows) == len(table) and len(rows) > 4


def test_sequences_that_are_not_adjacent_are_read_whole(table, run):
    mixed = pd.concat([table[3:], table[:3].assign(id="n20")]).drop(columns="s")
    result, rows = run("smooth", "model.json", "-", input=mixed.to_csv(index=False))
    assert result.exit_code == 0 and rows[-1] == len(table)


@pytest.mark.parametrize("blank", [slice(None, 700), slice(-20, None)])
def test_a_part_is_asked_what_the_whole_file_is(table, run, blank):
    table.loc[table.index[blank], "s"] = None
    table.to_csv("a.csv", index=False)
    result, rows = run("decode", "model.json", "a.csv")
    assert result.exit_code == 0 and max(rows) < len(table)


@pytest.mark.parametrize("name", ["a.csv", "mac.csv", "a.parquet"])
def test_a_late_error_names_its_place_and_writes_nothing(table, run, name):
    table.loc[1200, "sky"] = "fog"
    SAVED[name](table.drop(columns="s"), name)
    result, _ = run("decode", "model.json", name)
    place = "row 1201" if name == "a.parquet" else "line 1202"
    assert result.exit_code == 2 and place in result.stderr and not result.stdout


def test_a_decimal_mark_holds_for_later_parts(table, run):
    table.loc[600:, "x"] = 1.234
    table.drop(columns="s").to_csv("a.csv", sep="\t", decimal=",", index=False)
    assert run("score", "model.json", "a.csv")[0].exit_code == 0


@pytest.mark.parametrize("name", ["out.parquet", "out.csv.gz"])
def test_parts_are_written_to_one_file(table, monkeypatch, name):
    monkeypatch.setattr(sources, "PART_BYTES", 2000)
    table.drop(columns="s").to_csv("a.csv", index=False)
    CliRunner().invoke(main, ["decode", "model.json", "a.csv", "--by", "id", "-o", name])
    found = pd.read_parquet(name) if name == "out.parquet" else pd.read_csv(name)
    best = dagmm.load("model.json").decode(table, by="id", hidden="s")
    np.testing.assert_array_equal(found["s"], best["s"])
