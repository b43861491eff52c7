"""Parameter counts, standard errors, `select` and `maximize`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import dagmm
from tests.learning.models import EMIT, HMM, MOVE, START, hmm, regimes


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (dagmm.zoo.standard(3, 4), 2 + 6 + 9),
        (dagmm.zoo.left_to_right(3, dagmm.Poisson()), 0 + 2 + 3),
        (dagmm.zoo.standard(2, dagmm.Gaussian(list("abc"), "full")), 1 + 2 + 2 * (3 + 6)),
        (dagmm.zoo.standard(2, dagmm.GaussianMixture(3, list("ab"), "spherical")), 3 + 2 * (2 + 9)),
        (dagmm.zoo.autoregressive(2, order=2), 3 + 2 * 4),
        (dagmm.zoo.input_output(3, dagmm.Gaussian()), 2 * 2 + 3 * 2 * 2 + 3 * 3),
        (dagmm.Model(HMM, {"s": 3, "o": dagmm.Gamma(zeros=True)}, {START: "stationary"}), 6 + 9),
        (dagmm.zoo.standard(3, 4).tie(EMIT, across="s", states=[0, 2]), 2 + 6 + 6),
    ],
)
def test_only_free_parameters_count(model, expected):
    assert model.n_parameters == model.copy().randomize(0).n_parameters == expected


def test_standard_errors_of_observed_states_are_the_textbook_ones():
    path, values = regimes(deviations=(1, 300))
    data = {"s": path, "o": values + 1e6}
    model = dagmm.zoo.standard(2, dagmm.Gaussian()).fit(data, prior=0)
    errors, variance = model.standard_errors(data), model.params[EMIT]["cov"]
    rows, moves = np.bincount(path), model.params[MOVE]
    assert_allclose(errors[EMIT]["mean"], np.sqrt(variance / rows), rtol=1e-4)
    assert_allclose(errors[EMIT]["cov"], variance * np.sqrt(2 / rows), rtol=1e-4)
    expected = np.sqrt(moves * (1 - moves) / np.bincount(path[:-1])[:, None])
    assert_allclose(errors["P(s[t+1]|s[t])"], expected, rtol=1e-4)


def test_standard_errors_of_a_regression_match_scipy():
    rng = np.random.default_rng(0)
    x = rng.normal(50, 2, 80)
    data = {"x": x, "y": rng.normal(3 * x)}
    model = dagmm.Model("P(y[t] | x[t])", {"x": dagmm.Input(), "y": dagmm.Gaussian()})
    errors = model.fit(data, prior=0).standard_errors(data)["P(y[t] | x[t])"]
    line, bias = stats.linregress(x, data["y"]), np.sqrt(78 / 80)
    found = [errors["slope"][0], errors["intercept"]]
    assert_allclose(found, bias * np.array([line.stderr, line.intercept_stderr]), rtol=1e-4)


def test_standard_errors_with_hidden_states_match_the_likelihoods_curvature():
    def build(theta):
        a, b, *rates = theta
        params = {START: "stationary", MOVE: [[1 - a, a], [b, 1 - b]], EMIT: {"rate": rates}}
        return dagmm.Model(HMM, {"s": 2, "o": dagmm.Poisson()}, params)

    data = np.random.default_rng(0).poisson(3 + 4 * regimes(200)[0])
    best = dagmm.maximize(build, [0.5, 0.5, 1, 9], data)
    theta, steps = best.report.theta, np.eye(4) * 1e-4
    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [
            sum(i * j * build(theta + i * a + j * b).log_likelihood(data) for i, j in corners)
            for a in steps
        ]
        for b in steps
    ]
    expected = np.sqrt(np.diag(np.linalg.inv(np.array(hessian) / -4e-8)))
    errors = best.standard_errors(data)
    assert_allclose([*errors[MOVE][:, 0], *errors[EMIT]["rate"]], expected, rtol=1e-3)
    fitted = build([0.5, 0.5, 1, 9]).fit(data, prior=0)
    assert best.report.converged and fitted.report.method == "direct"
    assert fitted.log_likelihood(data) == pytest.approx(best.log_likelihood(data), abs=1e-5)


def test_frozen_parameters_have_no_error_and_undetermined_ones_no_bound():
    data = {"s": [0] * 5, "o": [1.0, 2, 4, 3, 0]}
    model = hmm(dagmm.Gaussian(), {"mean": [0, 9], "cov": [1, 1]})
    errors = model.fit(data, prior=0, freeze=(EMIT, "cov")).standard_errors(data)[EMIT]
    assert_allclose(errors["mean"], [5**-0.5, np.inf], rtol=1e-6)
    assert_allclose(errors["cov"], [0, 0])


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_maximize_takes_any_units_and_turns_back_from_invalid_models(scale):
    def build(theta):
        params = {"P(o[t])": {"mean": theta[0], "cov": theta[1]}}
        return dagmm.Model("P(o[t])", {"o": dagmm.Gaussian()}, params)

    data = np.random.default_rng(0).normal(3, 0.1, 100) * scale
    theta = dagmm.maximize(build, [0, 25 * scale**2], data).report.theta
    assert_allclose(theta, [data.mean(), data.var()], rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"criterion": "cv", "folds": 2}, {"criterion": "cv", "folds": 2, "lengths": [50] * 6}],
)
def test_select_finds_the_number_of_states_and_leaves_the_models_alone(options):
    _, data = regimes(300, (0, 4, 8), (1, 1, 1))
    models = {states: dagmm.zoo.standard(states, dagmm.Gaussian()) for states in (1, 2, 3, 6)}
    best = dagmm.select(models, data, restarts=1, max_iter=30, **options)
    assert len(best.labels["s"]) == best.report.candidates[0].name == 3
    assert not any(model.params for model in models.values())
    if not options:
        assert best.report.candidates[0].score == pytest.approx(best.bic(data))


def test_select_scores_every_order_of_autoregression_on_the_same_rows():
    noise = np.random.default_rng(0).normal(size=200) * 1e9  # each row scored costs 22
    models = [dagmm.zoo.autoregressive(1, order=order) for order in (3, 1)]
    assert dagmm.select(models, noise).report.candidates[0].name == 1


def test_after_maximize_only_theta_is_free():
    path, values = regimes(means=(-3, 3))
    data = {"s": path, "o": values}

    def build(theta):
        return hmm(dagmm.Gaussian(), {"mean": [-theta[0], theta[0]], "cov": [1, 1]})

    model = dagmm.maximize(build, [1], data)
    assert model.aic(data) == pytest.approx(2 - 2 * model.log_likelihood(data))
    errors = model.standard_errors(data)[EMIT]
    assert errors["mean"] == pytest.approx([len(values) ** -0.5] * 2)
    assert errors["cov"].tolist() == [0, 0]
    assert pickle.loads(pickle.dumps(model)).n_parameters == 1
    assert model.fit(data).n_parameters == 7


def test_maximize_follows_the_weights_of_an_end():
    def build(theta):
        (q,) = theta
        state = dagmm.Categorical(2, end={0: q})
        params = {START: [1, 0], MOVE: [[1 - q, q], [0, 1]], EMIT: [[1.0], [1.0]]}
        return dagmm.Model(HMM, {"s": state, "o": 1}, params)

    data, rows = [np.zeros(length, int) for length in (3, 9, 4, 14)], 30
    model = dagmm.maximize(build, [0.5], data)
    q = len(data) / rows
    assert model.report.theta == pytest.approx([q], rel=1e-5)
    error = model.standard_errors(data)[MOVE][0, 1]
    assert error == pytest.approx(np.sqrt(q * (1 - q) / rows), rel=1e-3)


def test_maximize_follows_an_argument_of_a_family():
    class Shifted(dagmm.Poisson):
        def __init__(self, extra):
            super().__init__()
            self.extra = extra

        def natural(self, params):
            return super().natural({"rate": params["rate"] + self.extra})

    def build(theta):
        return dagmm.Model("P(o[t])", {"o": Shifted(theta[0])}, {"P(o[t])": {"rate": 1}})

    assert dagmm.maximize(build, [1], [3, 4, 8]).report.theta == pytest.approx([4], rel=1e-5)


@pytest.mark.parametrize("conditions", [(0, 0, 0), (0, 0, 2), (0, 1, 2)])
def test_select_ranks_autoregressions_as_if_all_were_conditioned_alike(conditions):
    data = np.random.default_rng(0).normal(size=400)
    for t in range(1, 400):
        data[t] += 0.35 * data[t - 1]

    def ranked(conditions):
        models = [
            dagmm.Model(
                f"{MOVE} P(o[t] | s[t]{lags})", {"s": 2, "o": dagmm.Gaussian()}, {}, {"o": n}
            )
            for lags, n in zip(["", ", o[t-1]", ", o[t-1], o[t-2]"], conditions, strict=True)
        ]
        return dagmm.select(models, data, prior=0, restarts=2, max_iter=20).report.candidates

    found, expected = ranked(conditions), ranked((2, 2, 2))
    assert found[0].name == 1
    assert [(c.name, c.score, c.n_parameters) for c in found] == [
        (c.name, pytest.approx(c.score), c.n_parameters) for c in expected
    ]
    for candidate in found:
        assert candidate.model.definition.template.condition_on == {"o": conditions[candidate.name]}
        assert np.isfinite(candidate.model.log_likelihood(data))


def test_an_unknown_option_is_named():
    model, data = hmm(dagmm.Poisson(), {"rate": [1, 5]}), [1, 2, 7]
    for call in (
        lambda: model.fit(data, max_itr=3),
        lambda: dagmm.select([model], data, max_itr=3),
        lambda: dagmm.maximize(lambda theta: model, [1], data, max_itr=3),
    ):
        with pytest.raises(dagmm.ParameterError, match=r"no option 'max_itr'.*max_iter"):
            call()


def test_standard_errors_are_refused_away_from_a_maximum():
    with pytest.raises(dagmm.ParameterError, match="Fit the model"):
        hmm(dagmm.Gaussian(), {"mean": [1, 3], "cov": [1, 1]}).standard_errors(regimes()[1])


def test_an_estimate_on_a_bound_has_no_standard_error():
    data = [0, 0, 0, 1]
    model = dagmm.Model("P(o[t])", {"o": 3}).fit(data, prior=0)
    expected = [np.sqrt(3 / 64), np.sqrt(3 / 64), np.nan]
    assert_allclose(model.standard_errors(data)["P(o[t])"], expected, rtol=1e-3)
