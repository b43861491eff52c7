"""The command declares, fits and queries a model with a real hidden variable."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dagmm
from tests.cli.running import run_line as run

ONE = "gaussian:fixed-intercept=0:fixed-slope=1"


@pytest.fixture
def series(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"day": range(60), "y": rng.normal(size=60).cumsum() + rng.normal(size=60)}
    )
    table.drop(index=9).to_csv("data.csv", index=False)
    return table["y"].mask(table["day"] == 9).to_numpy()


def table_of(command):
    return pd.read_csv(io.StringIO(run(f"{command} m.json data.csv --order day --every 1").stdout))


def test_a_local_level(series):
    declared = f'"P(x[t]|x[t-1]) P(y[t]|x[t])" data.csv --var x={ONE} --var y={ONE} --diffuse x'
    shown = run(f"fit {declared} --order day --every 1 -o m.json").stdout
    model, kept = dagmm.zoo.local_level().fit(series), ~np.isnan(series)
    assert f"{model.log_likelihood(series):.3f}" in shown
    assert run("summary m.json data.csv --order day --every 1").stdout == shown
    level = model.smooth(series)["x"]
    assert_allclose(table_of("smooth")["x.variance"], level.variance[kept], rtol=1e-3)
    assert_allclose(table_of("decode")["x"], level.mean[kept], atol=1e-3)
    ahead = table_of("forecast -n 2")
    assert_allclose(ahead["y high"], model.forecast(series, 2)["o"].quantile(0.975), atol=1e-3)


def test_a_stationary_start_covers_every_lag(series):
    declared = '"P(x[t]|x[t-1],x[t-2]) P(y[t]|x[t])" data.csv --var y=gaussian --stationary x'
    run(f"fit {declared} --var x=gaussian:size=2 --max-iter 2 --restarts 1 -o m.json")
    assert str(dagmm.load("m.json")).count("is stationary") == 2
    assert {"x.0.mean", "x.1.variance"} < set(table_of("smooth"))
