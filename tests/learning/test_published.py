"""Published fits, reached by the examples from no hand-picked start."""

import runpy
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dagmm
from examples import biofam, earthquakes, elk, geyser, hamilton, nile, speed, transplants
from tests.benchmarks import switching

HAMILTON = [
    0.754673,
    0.095915,
    -0.358811,
    1.163516,
    -0.262658,
    0.013486,
    -0.057521,
    -0.246983,
    -0.212923,
]


@pytest.mark.parametrize(
    ("states", "stationary", "expected"),
    [(2, False, -341.87870), (2, True, -342.31827), (3, False, -328.52748), (3, True, -329.46028)],
)
def test_earthquakes(real_data, states, stationary, expected):
    data = earthquakes.load(real_data)
    model = earthquakes.declare(states, stationary).fit(data, prior=0)
    assert model.log_likelihood(data) == pytest.approx(expected, abs=1e-5)
    assert model.report.converged


def test_earthquakes_iteration_by_iteration(real_data):
    model = earthquakes.declare(2)
    model.params = {
        "P(s[0])": [0.5, 0.5],
        "P(s[t] | s[t-1])": [[0.9, 0.1], [0.1, 0.9]],
        "P(count[t] | s[t])": {"rate": [10, 30]},
    }
    history = model.fit(earthquakes.load(real_data), prior=0, max_iter=3).report.history
    assert_allclose(history, [-413.27542, -343.76023, -343.13618], atol=1e-5)


def test_geyser(real_data):
    data = geyser.load(real_data)
    model = geyser.declare(3).fit(data, prior=0)
    assert model.log_likelihood(data) == pytest.approx(-1051.138, abs=2e-3)
    means = np.sort(model.params["P(waiting[t] | s[t])"]["mean"])
    assert_allclose(means, [55.30, 75.30, 84.93], atol=0.01)


@pytest.mark.parametrize(
    ("declare", "by", "expected"),
    [(speed.plain, False, -88.731), (speed.with_covariate, "sequence", -248.972)],
)
def test_speed(real_data, declare, by, expected):
    data = speed.load(real_data)
    model = declare().fit(data, by=by, prior=0)
    assert model.log_likelihood(data, by=by) == pytest.approx(expected, abs=1e-3)


def test_biofam(real_data):
    lives = biofam.load(real_data)
    assert dagmm.zoo.standard(5, 8).fit(lives, prior=0).log_likelihood(lives) > -16781.995


def test_hamilton(real_data):
    data = hamilton.load(real_data)
    assert hamilton.build(HAMILTON).log_likelihood(data) == pytest.approx(-181.26339, abs=1e-5)
    model = dagmm.maximize(hamilton.build, [0.7, 0.2, -0.5, 1, 0, 0, 0, 0, 0], data)
    assert_allclose(model.report.theta, HAMILTON, atol=2e-4)


def test_elk(real_data):
    data, model = elk.load(real_data), elk.declare()
    mean, deviation = np.array([0.355004560, 3.363565]), np.array([0.377971682, 4.328807])
    model.params = {
        "P(s[0])": [0.2483832, 0.7516168],
        "P(s[t] | s[t-1], water[t])": {
            "intercept": [[0, -2.0505161], [-0.6902015, 0]],
            "slope": [[[0], [-0.3598238]], [[1.0778177], [0]]],
        },
        "P(step[t] | s[t])": {
            "shape": (mean / deviation) ** 2,
            "scale": deviation**2 / mean,
            "zero": [0.001975657, 6.43e-9],
        },
        "P(angle[t] | s[t])": {
            "mean": [-2.9956557, 0.1251057],
            "concentration": [0.5997421, 0.2284823],
        },
    }
    assert model.log_likelihood(data, by="sequence") == pytest.approx(-1884.7805, abs=1e-4)
    fitted = elk.declare().fit(data, by="sequence", prior=0)
    assert fitted.log_likelihood(data, by="sequence") > -1884.7805


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        (biofam, "log L -1"),
        (earthquakes, "log L -329.46028"),
        (elk, "log L -1884.7"),
        (geyser, "log L -1051.13"),
        (hamilton, "log L -181.26339"),
        (nile, "the level fell fastest in 1899"),
        (speed, "log L -248.972"),
        (transplants, "-2 log L 3933.73"),
    ],
)
def test_an_example_runs_as_a_script(real_data, example, printed, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [example.__file__, str(real_data)])
    runpy.run_path(example.__file__, run_name="__main__")
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize(
    ("problem", "published"),
    [
        ("fedfunds, 2 means", -508.635918),
        ("fedfunds, 2 lines on the last rate", -264.710689),
        ("fedfunds, 2 lines on three columns", -229.256144),
        ("fedfunds, 3 lines on three columns", -180.805621),
    ],
)
def test_the_federal_funds_rate_reaches_statsmodels_best_from_every_seed(problem, published):
    regimes, make = switching.PROBLEMS[problem]
    reached = [switching.ours(regimes, *make(), seed=seed) for seed in range(5)]
    assert reached == pytest.approx([published] * 5, abs=1e-4)
