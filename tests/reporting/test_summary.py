"""Summaries and intervals, against closed forms, statsmodels and msm's published figures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import dagmm
from dagmm import Gaussian, Input, Model, datasets

Z = stats.norm.ppf(0.975)
WALK = np.random.default_rng(0).choice(3, 400, p=[0.6, 0.3, 0.1])


def rows(summary, parameter):
    frame = summary.to_frame()
    return frame[frame.parameter == parameter]


def test_a_counted_chain_has_the_binomials_errors_and_logit_intervals():
    model = Model("P(s[t] | s[t-1])", {"s": 3}, condition_on={"s": 1}).fit(WALK, prior=0)
    counts = pd.crosstab(WALK[:-1], WALK[1:]).to_numpy()
    p, n = counts / counts.sum(1, keepdims=True), counts.sum(1, keepdims=True)
    summary = model.summary(WALK)
    frame = summary.to_frame()
    assert list(frame) == [
        "factor",
        "parameter",
        "given",
        "term",
        "estimate",
        "error",
        "low",
        "high",
    ]
    assert frame.iloc[1, :4].tolist() == ["P(s[t] | s[t-1])", "table", "s[t-1]=0", "s[t]=1"]
    assert_allclose(frame.error, np.sqrt(p * (1 - p) / n).ravel(), 1e-4)
    low = special.expit(special.logit(p) - Z / np.sqrt(n * p * (1 - p)))
    assert_allclose(frame.low, low.ravel(), 1e-4)
    score = special.xlogy(counts, p).sum()
    assert_allclose([summary.aic, summary.bic], -2 * score + 6 * np.array([2, np.log(400)]))
    covariance = model.covariance(WALK)
    assert covariance.shape == (6, 6)
    assert covariance.iloc[0, 1] == pytest.approx(-p[0, 1] * p[0, 2] / n[0, 0], 1e-4)
    assert abs(covariance.iloc[0, 2]) < 1e-9


def test_an_interval_keeps_to_the_range_of_any_function():
    counts = np.array([0, 1, 0, 0, 2, 0])
    model = Model("P(y[t])", {"y": dagmm.Poisson()}).fit(counts, prior=0)
    rates = 0.5 * np.exp(np.array([0, -Z, Z]) / np.sqrt(3))
    assert_allclose(model.interval(lambda m: m.params["y"]["rate"], counts), rates, 1e-4)
    none = model.interval(lambda m: np.exp(-m.params["y"]["rate"]), counts)
    assert_allclose(none, np.exp(-rates[[0, 2, 1]]), 1e-4)
    _, low, high = model.interval(lambda m: (m.params["y"]["rate"] - 0.6) ** 2, counts)
    assert (low, high) == (pytest.approx(0, abs=1e-4), pytest.approx((rates[2] - 0.6) ** 2, 1e-3))
    with pytest.raises(dagmm.ParameterError, match="return a number"):
        model.interval(lambda m: m.labels, counts)
    with pytest.raises(dagmm.ParameterError, match="level is 95"):
        model.summary(counts, 95)


def test_a_probability_on_its_bound_gets_the_likelihood_ratios_one_sided_interval():
    data = [0] * 200 + [1] * 100
    summary = Model("P(y[t])", {"y": 3}).fit(data, prior=0).summary(data)
    never = summary.to_frame().iloc[2]
    assert (never.estimate, never.low, np.isnan(never.error)) == (0, 0, True)
    assert never.high == pytest.approx(1 - np.exp(-(Z**2) / 2 / 300), 0.02)
    assert "on a bound" in str(summary)


def test_what_the_data_does_not_determine_is_marked_and_zeros_are_left_out():
    rng = np.random.default_rng(1)
    x = rng.normal(size=300)
    data = {"x": x, "twice": 2 * x, "y": x + rng.normal(size=300), "c": WALK[:300]}
    model = Model(
        "P(y[t]; ~ x[t] + twice[t]) P(c[t]; ~ x[t])",
        {"x": Input(), "twice": Input(), "y": Gaussian(), "c": 3},
    ).fit(data, prior=0)
    slopes = rows(model.summary(data), "slope")
    assert slopes.term.tolist() == ["x[t]", "twice[t]", "c[t]=1: x[t]", "c[t]=2: x[t]"]
    assert np.isinf(slopes.error).tolist() == [True, True, False, False]
    assert str(model.summary(data)).count("not determined") == 2


def test_a_model_that_is_not_fitted_gives_estimates_and_the_reason():
    model = Model("P(y[t])", {"y": Gaussian()}, {"y": {"mean": 50, "cov": 1}})
    summary = model.summary(WALK * 1.0)
    assert summary.to_frame().estimate.tolist() == [50, 1]
    assert summary.to_frame().error.isna().all()
    assert "far from one" in summary.notes[0]


def test_a_large_model_prints_briefly_and_text_stays_text():
    labels = [f"<b>{k}" for k in range(60)]
    model = dagmm.zoo.standard(labels, 500).randomize(0)
    summary = model.summary(WALK)
    assert len(summary.to_frame()) == 60 * (1 + 60 + 500)
    assert max(str(shown).count("\n") for shown in (summary, model, model.params)) < 260
    assert "<b>" not in summary._repr_html_()
    assert "&lt;b&gt;0" in summary._repr_html_()


def test_printing_a_model_labels_its_numbers():
    model = Model("P(s[t] | s[t-1]) P(y[t] | s[t])", {"s": ["lo", "hi"], "y": Gaussian()})
    model.params = {
        "s": sparse.csr_array([[1, 0], [0.25, 0.75]]),
        "y": {"mean": [1, 2], "cov": [3, 4]},
    }
    lines = [line.split() for line in str(model).splitlines()]
    for expected in "P(s[0]) is not set", "hi lo 0.25", "s[t] mean cov", "hi 2 4":
        assert expected.split() in lines


def test_intervals_match_msm_on_heart_transplants(real_data):
    data = pd.read_csv(real_data / "cav/cav.csv")
    allowed = [[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]]
    chain = dagmm.ContinuousTime([1, 2, 3, 4], "years", allowed, exact=[4])
    model = Model("P(state[t] | state[t-1])", {"state": chain}, condition_on={"state": 1})
    model.fit(data, by="PTNUM", prior=0)
    first = model.summary(data, by="PTNUM").to_frame().iloc[0]
    assert (first.given, first.term) == ("state[t-1]=1", "state[t]=2")
    expected = [0.12787, 0.11136, 0.14684]
    assert_allclose(first[["estimate", "low", "high"]].astype(float), expected, 2e-4)
    found = model.interval(lambda m: m.params["state"]["rate"][0, 1], data, by="PTNUM")
    assert_allclose(found, expected, 2e-4)


def test_errors_match_statsmodels_on_the_funds_rate():
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    data = datasets.fedfunds()[["rate"]]
    model = Model("P(s[t] | s[t-1]) P(rate[t] | s[t])", {"s": 2, "rate": Gaussian()})
    model.params["P(s[0])"] = "stationary"
    model = (
        model.tie("rate", parameter="cov", across="s").fit(data, prior=0).sort_states("s", "rate")
    )
    theirs = MarkovRegression(data.rate.to_numpy(), 2).fit()
    ours = model.summary(data).to_frame().iloc[[0, 2, 4, 5, 6]]
    assert_allclose(ours.estimate, theirs.params, 1e-3)
    assert_allclose(ours.error, theirs.bse, 2e-3)
