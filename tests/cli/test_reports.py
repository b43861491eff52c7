"""A whole analysis from the command gives what the library gives."""

import json

import numpy as np
import pandas as pd
import pytest

import dagmm
from tests.cli.running import run_line as run

FORMULA = '"P(s[t]|s[t-1]) P(y[t]|s[t]; ~ x[t])" data.csv --var y=gaussian --var x=input'
READ = "--by who --order day --every 1D --weights w"
OPTIONS = {"by": "who", "order": "day", "every": "1D", "weights": "w"}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, rows = np.random.default_rng(0), np.arange(120)
    table = pd.DataFrame({"who": rows // 60, "w": 1 + rows // 60, "x": rng.normal(size=120)})
    table["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(rows % 60, "D")).astype(str)
    table["y"] = 5 * (rows // 15 % 2) + table.x + rng.normal(size=120)
    table.drop(index=[7, 70]).to_csv("data.csv", index=False)
    return pd.read_csv("data.csv")


def test_fit_summary_forecast_residuals_and_pictures(data):
    shown = run(
        f"fit {FORMULA} --var s=2 {READ} --tie y:across=s:parameter=cov --sort s=y -o m.json"
    )
    model = dagmm.load("m.json")
    own, summary = model.params["y"], model.summary(data, **OPTIONS)
    assert own["cov"][0] == own["cov"][1]
    assert own["intercept"][0] < own["intercept"][1]
    assert shown.stdout == run(f"summary m.json data.csv {READ}").stdout == f"{summary}\n"
    found = json.loads(run(f"summary m.json data.csv {READ} --json").stdout)
    assert (found["rows"], found["bic"]) == (180, pytest.approx(summary.bic))
    assert np.allclose(pd.DataFrame(found["parameters"]).high, summary.to_frame().high)

    pd.DataFrame({"x": [0.0, 1]}).to_csv("next.csv", index=False)
    run(f"forecast m.json data.csv {READ} -n 2 --inputs next.csv -o ahead.csv")
    ahead, expected = pd.read_csv("ahead.csv"), model.forecast(data, 2, {"x": [0, 1]}, **OPTIONS)
    assert np.allclose(ahead["y high"], expected["y"].quantile(0.975))
    assert ahead.time.str[:10].tolist() == ["2024-03-01", "2024-03-02"] * 2
    run(f"residuals m.json data.csv {READ} -o left.csv")
    assert np.allclose(pd.read_csv("left.csv").y_residual, model.residuals(data, **OPTIONS)["y"])

    for kind in "effect --covariate x", "track --x x --y y", "series --sequence 1", "densities":
        run(f"plot m.json data.csv {READ} --kind {kind} -o picture.svg")
    assert "needs --steps" in run("plot m.json data.csv --kind forecast -o p.svg", 2).output


def test_select_ranks_numbers_of_states(data):
    ranked = json.loads(run(f"select {FORMULA} --states s=1-3 {READ} --json -o best.json").stdout)
    assert ranked[0]["model"] == "s=2"
    assert ranked[0]["bic"] == pytest.approx(dagmm.load("best.json").bic(data, **OPTIONS))
    assert "'q=2'" in run(f"select {FORMULA} --var q=2", 2).output


def test_a_wrapped_family_and_continuous_time_are_declared_by_options(data):
    data.assign(n=(data.y > 2) * 2, s=(data.index % 60 > 40) * 1).to_csv("data.csv", index=False)
    run(
        'fit "P(s[t]|s[t-1]) P(n[t]|s[t])" data.csv --by who -o m.json --var '
        "s=continuous-time:states=2:time=day:allowed=01/10 "
        "--var n=zero-inflated:family=binomial:trials=3"
    )
    families = dagmm.load("m.json").definition.families
    assert (families["s"].time, families["n"].family.trials) == ("day", 3)
