"""Tables at covariates, stationary distributions and stays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import dagmm
from dagmm import Input, Model


def test_covariates_give_tables_long_runs_and_stays():
    model = Model(
        "P(s[t] | s[t-1]; ~ x[t] + g[t]) P(y[t] | s[t]; shape ~ x[t])",
        {"s": 2, "x": Input(), "g": Input(["a", "b"]), "y": dagmm.Gamma()},
    ).randomize(0)
    x, own = np.array([-1, 0.5, 2]), model.params["s"]
    tables = special.softmax(
        own["intercept"] + np.multiply.outer(x, own["slope"][..., 0]) + own["slope"][..., 1], -1
    )
    values = {"x": x, "g": "b"}
    assert_allclose(model.at("s", pd.DataFrame(values)), tables)
    assert_allclose(model.stationary("s", values), np.linalg.matrix_power(tables, 4000)[:, 0])
    assert_allclose(model.dwell("s", {"x": 2, "g": "b"}), 1 / (1 - tables[2].diagonal()))
    own = model.params["y"]
    shapes = np.exp(own["shape.intercept"] + np.outer(x, own["shape.slope"]))
    assert_allclose(model.at("y", {"x": x})["shape"], shapes)
    with pytest.raises(dagmm.DataError, match="depends on 'g'"):
        model.stationary("s", {"x": 1})


@pytest.mark.parametrize(
    "formula",
    [
        "P(s[t] | s[t-1], s[t-2])",
        "P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t])",
        "s[t] = s[t-1] if o[t-1] > 0 else P(s[t] | s[t-1]);"
        "o[t] = o[t-1] - 1 if o[t-1] else P(o[t] | s[t])",
    ],
)
def test_the_long_run_of_a_chain_with_memory_is_that_of_a_long_sample(formula):
    model = Model(formula, {name: 3 for name in "so" if f"{name}[" in formula}).randomize(3)
    path = model.sample(400_000, seed=0)["s"].to_numpy()
    stays = np.bincount(path) / np.bincount(path[np.flatnonzero(np.diff(path))])
    assert_allclose(model.stationary("s"), np.bincount(path) / len(path), 0.03)
    assert_allclose(model.dwell("s"), stays, 0.03)


def test_a_stay_that_is_passed_once_has_the_mean_of_its_duration():
    model = Model(
        "s[t] = s[t-1] if d[t-1] > 1 else P(s[t] | s[t-1]);"
        "d[t] = d[t-1] - 1 if d[t-1] > 1 else P(d[t] | s[t])",
        {"s": 3, "d": [1, 2, 3]},
        {
            "P(s[0])": [1, 0, 0],
            "s": [[0, 1, 0], [0, 0, 1], [0, 0, 1]],
            "d": [[0.2, 0.3, 0.5], [0.5, 0.5, 0], [1, 0, 0]],
        },
    )
    assert_allclose(model.dwell("s"), [2.3, 1.5, np.inf])
    model.params["s"] = [[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]]
    with pytest.raises(dagmm.ParameterError, match="separate closed groups"):
        model.stationary("s")
