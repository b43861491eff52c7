"""Random effects, against sums over every path on a fine grid of the effects."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp

import dagmm

START, MOVES = np.array([0.6, 0.4]), np.array([[0.8, 0.2], [0.3, 0.7]])
LOG_RATES, DEVIATION = np.array([0.0, 1.8]), 1.3
GRID = np.linspace(-12, 12, 6001)
STEP = GRID[1] - GRID[0]
COUNTS = [[0, 0, 0, 0], [3, 25, 31], [40], [1, 7, 0, 2]]
TABLE = pd.DataFrame([(i, y) for i, own in enumerate(COUNTS) for y in own], columns=["id", "y"])
CLOSE = {"rtol": 0, "atol": 1e-6}


@pytest.fixture
def counts():
    formula = "P(b) P(s[t] | s[t-1]) P(y[t] | s[t]; ~ offset(b))"
    model = dagmm.Model(formula, {"b": dagmm.Gaussian(), "s": 2, "y": dagmm.Poisson()})
    effect = {"mean": 0, "cov": DEVIATION**2}
    model.params = {"b": effect, "P(s[0])": START, "s": MOVES, "y": {"intercept": LOG_RATES}}
    return model


def joint(values):
    """Return every path, and its density at each point of the grid. None is a gap."""
    paths = np.array(list(product(range(2), repeat=len(values))))
    weights = START[paths[:, 0]] * MOVES[paths[:, :-1], paths[:, 1:]].prod(1)
    weights = weights[:, None] * stats.norm.pdf(GRID, 0, DEVIATION)
    for states, value in zip(paths.T, values, strict=True):
        if value is not None:
            weights = weights * stats.poisson.pmf(value, np.exp(LOG_RATES[states, None] + GRID))
    return paths, weights


def score(values):
    return np.log(joint(values)[1].sum() * STEP) if values else 0.0


def second_state(values, t):
    paths, weights = joint(values)
    return weights[paths[:, t] == 1].sum() / weights.sum()


def by_row(function):
    return [function(own, t) for own in COUNTS for t in range(len(own))]


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_scores_and_states(counts, engine):
    options = {"by": "id", "engine": engine}
    found = counts.log_likelihood(TABLE, per="sequence", **options)
    assert_allclose(found, [*map(score, COUNTS)], **CLOSE)
    steps = by_row(lambda own, t: score(own[: t + 1]) - score(own[:t]))
    assert_allclose(counts.log_likelihood(TABLE, per="step", **options), steps, **CLOSE)
    assert_allclose(counts.smooth(TABLE, **options)["s"][:, 1], by_row(second_state), **CLOSE)
    filtered = by_row(lambda own, t: second_state(own[: t + 1], t))
    assert_allclose(counts.filter(TABLE, **options)["s"][:, 1], filtered, **CLOSE)


def test_the_effects_own_posterior(counts):
    densities = np.array([joint(own)[1].sum(0) for own in COUNTS])
    densities /= densities.sum(1, keepdims=True)
    found, mean = counts.smooth(TABLE, by="id")["b"], densities @ GRID
    assert_allclose(found.mean, mean, atol=1e-5)
    assert_allclose(found.variance, densities @ GRID**2 - mean**2, atol=5e-5)
    for level in 0.025, 0.5, 0.9:
        expected = [np.interp(level, own.cumsum() - own / 2, GRID) for own in densities]
        assert_allclose(found.quantile(level), expected, atol=2e-3)


def test_the_jointly_best_effect_and_path(counts):
    for own in COUNTS:
        paths, weights = joint(own)
        path, point = np.unravel_index(weights.argmax(), weights.shape)
        best = counts.decode({"y": own})
        assert list(best["s"]) == list(paths[path])
        assert_allclose(best["b"], GRID[point], atol=STEP)
        assert 0 <= best.log_prob - np.log(weights.max()) < 1e-3


def test_posterior_draws_follow_the_density(counts):
    paths, weights = joint(COUNTS[1])
    drawn = counts.sample_posterior({"y": COUNTS[1]}, 1500, seed=0)
    levels = weights.sum(0).cumsum() / weights.sum()
    assert stats.kstest(drawn["b"].ravel(), lambda b: np.interp(b, GRID, levels)).pvalue > 0.01
    assert abs(drawn["s"][:, 0].mean() - weights[paths[:, 0] == 1].sum() / weights.sum()) < 0.04


def test_predictions_use_what_the_earlier_rows_say_of_the_effect(counts):
    def rates(past):
        paths, weights = joint([*past, None])
        return np.exp(LOG_RATES[paths[:, -1], None] + GRID), weights / weights.sum()

    def level(own, t):
        rate, weights = rates(own[:t])
        return (stats.poisson.cdf([[[own[t] - 1]], [[own[t]]]], rate) * weights).sum() / 2

    predicted = counts.predict(TABLE, by="id")
    assert_allclose(predicted["y"].mean, by_row(lambda x, t: np.vdot(*rates(x[:t]))), rtol=1e-4)
    states = by_row(lambda own, t: second_state([*own[:t], None], t))
    assert_allclose(predicted["s"][:, 1], states, **CLOSE)
    assert_allclose(stats.norm.cdf(counts.residuals(TABLE, by="id")["y"]), by_row(level), **CLOSE)
    ahead = counts.forecast(TABLE, 2, by="id")
    pasts = [[*own, *[None] * gap] for own in COUNTS for gap in range(2)]
    assert_allclose(ahead["y"].mean, [np.vdot(*rates(past)) for past in pasts], rtol=1e-5)
    assert_allclose(ahead["s"][:, 1], [second_state([*x, None], -1) for x in pasts], **CLOSE)


def test_a_shift_that_swaps_states_gives_several_narrow_peaks():
    means, moves = np.array([0, 2, 5]), np.eye(3) * 0.97 + 0.01
    formula = "P(b) P(s[t] | s[t-1]) P(y[t] | s[t]; ~ offset(b))"
    model = dagmm.Model(formula, {"b": dagmm.Gaussian(), "s": 3, "y": dagmm.Gaussian()})
    outputs = {"intercept": means, "cov": [0.3] * 3}
    model.params = {"b": {"mean": 1, "cov": 16}, "P(s[0])": [1 / 3] * 3, "s": moves, "y": outputs}
    data, grid = model.sample(40, 25, seed=1), np.linspace(-25, 25, 1251)
    logs = np.log(0.04 / 3) + stats.norm.logpdf(grid, 1, 4)[:, None]
    for column in data["y"].to_numpy().reshape(25, 40).T:
        logs = logs + stats.norm.logpdf(column[:, None, None], grid[:, None] + means, 0.3**0.5)
        peaks = logs.max(2, keepdims=True)
        logs = np.log(np.exp(logs - peaks) @ moves) + peaks
    found = model.log_likelihood(data[["sequence", "y"]], by="sequence", per="sequence")
    assert_allclose(found, logsumexp(logs, (1, 2)), **CLOSE)


def test_three_effects_on_an_output_and_on_the_moves():
    model = dagmm.Model(
        "P(a) P(b | a) P(c) P(s[t] | s[t-1]; ~ offset(c)) P(y[t] | s[t]; ~ offset(a + b * x[t]))",
        {name: dagmm.Gaussian() for name in "abc"}
        | {"s": 2, "y": dagmm.Binomial(3), "x": dagmm.Input()},
    )
    model.params = {
        "a": {"mean": 0, "cov": 0.8**2},
        "b": {"intercept": 0.2, "slope": [0.5], "cov": 0.4**2},
        "c": {"mean": 0, "cov": 1},
        "P(s[0])": START,
        "s": {"intercept": [[0, -1], [0, 1]]},
        "y": {"intercept": [-1, 1]},
    }
    x, y = np.array([-1, 0, 1.5]), np.array([0, 3, 2])
    nodes, weights = np.polynomial.hermite_e.hermegauss(32)
    z = np.array(list(product(nodes, repeat=3))).T[..., None]
    a, c, total = 0.8 * z[0], z[2], 0
    for path in map(np.array, product(range(2), repeat=3)):
        signs, shift = 2 * path - 1, a + (0.2 + 0.5 * a + 0.4 * z[1]) * x
        outputs = stats.binom.pmf(y, 3, expit(signs + shift)).prod(1)
        total += START[path[0]] * expit(signs[1:] * (signs[:-1] + c)).prod(1) * outputs
    expected = np.prod(list(product(weights / weights.sum(), repeat=3)), 1) @ total
    assert_allclose(model.log_likelihood({"x": x, "y": y}), np.log(expected), **CLOSE)


def test_a_default_fit_of_cbpp_matches_lme4(real_data):
    herds = pd.read_csv(real_data / "cbpp" / "cbpp.csv")
    model = dagmm.Model(
        "P(b) P(incidence[t]; ~ period[t] + offset(b))",
        {
            "b": dagmm.Gaussian(),
            "incidence": dagmm.Binomial("size"),
            "period": dagmm.Input([1, 2, 3, 4]),
        },
    )
    assert (
        abs(model.copy().fit(herds, by="herd").log_likelihood(herds, by="herd") + 91.983369) < 0.02
    )
    model.fit(herds, by="herd", prior=0)
    assert_allclose(model.log_likelihood(herds, by="herd"), -91.983369, atol=1e-5)
    assert (model.params["b"]["mean"], model.n_parameters) == (0, 5)
    assert_allclose(np.sqrt(model.params["b"]["cov"]), 0.64752, atol=1e-3)
    effects = np.append(*map(model.params["incidence"].get, ["intercept", "slope"]))
    assert_allclose(effects, [-1.39922, -0.99141, -1.12781, -1.57948], atol=1e-3)


def test_a_fit_finds_the_states_under_effects_that_are_far_larger():
    formula = "P(b) P(s[t] | s[t-1]) P(y[t] | s[t]; ~ offset(b))"
    truth = dagmm.Model(formula, {"b": dagmm.Gaussian(), "s": 2, "y": dagmm.Gaussian()})
    outputs = {"intercept": [5000, 5300], "cov": [100**2] * 2}
    truth.params = {"b": {"mean": 0, "cov": 1e6}, "P(s[0])": START, "s": MOVES, "y": outputs}
    data = truth.sample(40, 20, seed=0)[["sequence", "y"]]
    model = truth.copy(params=False).fit(data, by="sequence")
    assert model.report.converged
    assert 0 < model.report.log_likelihood - truth.log_likelihood(data, by="sequence") < 15


def test_standard_errors_are_the_curvature_of_the_likelihood():
    model = dagmm.Model("P(b) P(y[t]; ~ offset(b))", {"b": dagmm.Gaussian(), "y": dagmm.Poisson()})
    model.fit(TABLE.assign(n=TABLE["id"] + 1), by="id", weights="n", prior=0)

    def height(level, variance):
        prior = stats.norm.pdf(GRID, 0, np.sqrt(variance))
        each = [stats.poisson.pmf(np.c_[own], np.exp(level + GRID)).prod(0) for own in COUNTS]
        return np.log(each @ prior) @ np.arange(1, 5)

    top = np.array([model.params["y"]["intercept"], model.params["b"]["cov"]])
    steps = np.eye(2) * 1e-3
    bends = [
        [
            sum(i * j * height(*top + i * a + j * b) for i, j in product((1, -1), repeat=2))
            for a in steps
        ]
        for b in steps
    ]
    errors = model.standard_errors(TABLE.assign(n=TABLE["id"] + 1), by="id", weights="n")
    expected = np.sqrt(np.linalg.inv(np.array(bends) / -4e-6).diagonal())
    assert_allclose([errors["y"]["intercept"], errors["b"]["cov"]], expected, rtol=2e-3)


def test_what_quadrature_cannot_do_is_refused(counts):
    variables = {name: dagmm.Gaussian() for name in "abcd"} | {"y": dagmm.Poisson()}
    wide = dagmm.Model("P(a) P(b) P(c) P(d) P(y[t]; ~ offset(a + b + c + d))", variables)
    with pytest.raises(dagmm.Unsupported, match="4 dimensions"):
        wide.randomize(0).log_likelihood({"y": [1, 2]})
    with pytest.raises(dagmm.Unsupported, match="random effect"):
        counts.stream().update({"y": 1})
    with pytest.raises(dagmm.Unsupported, match="random effect"):
        counts.best_paths({"y": [1, 2]}, 2)
    counts.params["P(s[0])"], counts.params["y"] = [1, 0], {"intercept": [0, 0]}
    with pytest.raises(dagmm.ImpossibleEvidence, match="position t=0"):
        counts.smooth({"y": [1, 2], "s": [1, None]})


def test_an_effect_on_the_noise_of_a_real_chain():
    model = dagmm.Model(
        "P(b) P(x[t] | x[t-1]) P(y[t]; ~ 0 + offset(x[t]); cov ~ offset(b))",
        {name: dagmm.Gaussian() for name in "bxy"},
    )
    model.params = {
        "b": {"mean": 0, "cov": 1},
        "P(x[0])": {"mean": 0, "cov": 1},
        "x": {"intercept": 0, "slope": [1], "cov": 1},
        "y": {"cov.intercept": 0},
    }
    y, walk = np.array([0.5, 3, -1]), np.minimum.outer(*[np.arange(1, 4)] * 2)
    covs = walk + np.exp(GRID[::10, None, None]) * np.eye(3)
    weights = np.array([stats.multivariate_normal.pdf(y, cov=cov) for cov in covs])
    weights *= stats.norm.pdf(GRID[::10]) * 10 * STEP
    assert_allclose(model.log_likelihood({"y": y}), np.log(weights.sum()), **CLOSE)
    gains, weights = np.linalg.solve(covs, walk[None]).mT, weights / weights.sum()
    means, variances = gains @ y, (walk - gains @ walk).diagonal(0, 1, 2)
    found = model.smooth({"y": y})["x"]
    assert_allclose(found.mean, weights @ means, **CLOSE)
    assert_allclose(found.variance, weights @ (variances + means**2) - found.mean**2, **CLOSE)
    levels = stats.norm.cdf(found.quantile(0.9), means, variances**0.5)
    assert_allclose(weights @ levels, 0.9, **CLOSE)


def test_sequences_that_do_not_differ_have_no_effect():
    model = dagmm.Model("P(b) P(k[t]; ~ offset(b))", {"b": dagmm.Gaussian(), "k": dagmm.Poisson()})
    table = pd.DataFrame({"id": np.arange(30).repeat(4), "k": [3, 1, 5, 2] * 30})
    model.fit(table, by="id")
    plain = stats.poisson.logpmf(table["k"], 2.75).sum()
    assert model.report.converged and abs(model.report.log_likelihood - plain) < 0.01
    assert "on a bound" in str(model.summary(table, by="id"))
