"""EM never falls, its fixed points are maxima, and the gradient is that of the likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dagmm
from dagmm.data import read
from dagmm.engine import AUTO
from dagmm.learning.direct import FreeParameters, unpenalised
from tests.learning.models import (
    EMIT,
    HMM,
    MOVE,
    ONE_STEP,
    START,
    assert_rising,
    chain,
    flat,
    hmm,
    regimes,
)
from tests.strategies import random_case

N = 150
AR = "P(o[t] | s[t], o[t-1])"
DRIVEN = "P(s[t] | s[t-1], u[t])"


def sample(kind):
    rng = np.random.default_rng(1)
    path = chain(rng, N)
    vectors = rng.normal(size=(N, 2)) @ [[1, 0.6], [0, 2]] + 3 * path[:, None]
    columns = {
        "vector": vectors,
        "gappy": np.where(rng.random((N, 2)) < 0.2, np.nan, vectors),
        "scalar": vectors[:, 0],
        "count": rng.poisson(2 + 5 * path),
        "amount": rng.gamma(2 + 4 * path) * (rng.random(N) > 0.1),
        "angle": rng.vonmises(2 * path, 4),
        "symbol": rng.binomial(2, 0.2 + 0.6 * path),
    }
    return {"o": columns[kind], "u": rng.normal(size=N) + path}


def declared(formula, family, *ties, stationary=(), **more):
    inputs = {"u": dagmm.Input()} if "u[" in formula else {}
    model = dagmm.Model(formula, {"s": 2, "o": family, **inputs, **more})
    for *factors, options in ties:
        model.tie(*factors, **options)
    model.params.update(dict.fromkeys(stationary, "stationary"))
    return model


def across(factor, parameter=None, parent="s"):
    return factor, {"parameter": parameter, "across": parent}


full = dagmm.Gaussian(covariance="full")
MODELS = {
    "table": ("symbol", declared(HMM, 3)),
    "diagonal with gaps": ("gappy", declared(HMM, dagmm.Gaussian())),
    "full with gaps": ("gappy", declared(HMM, full)),
    "spherical": ("vector", declared(HMM, dagmm.Gaussian(covariance="spherical"))),
    "tied covariance": ("vector", declared(HMM, full, across(EMIT, "cov"))),
    "tied mean": ("vector", declared(HMM, full, across(EMIT, "mean"))),
    "vector autoregression": ("vector", declared(f"{MOVE} {AR}", full)),
    "tied slope": ("scalar", declared(f"{MOVE} {AR}", dagmm.Gaussian(), across(AR, "slope"))),
    "tied intercept": (
        "scalar",
        declared(f"{MOVE} {AR}", dagmm.Gaussian(), across(AR, "intercept")),
    ),
    "variance tied to the first value's": (
        "scalar",
        declared(f"{MOVE} {AR}", dagmm.Gaussian(), (AR, "P(o[0] | s[0])", {"parameter": "cov"})),
    ),
    "mixture": ("gappy", declared(HMM, dagmm.GaussianMixture(2), across(EMIT, "cov"))),
    "mixture of regressions": (
        "scalar",
        declared(f"{MOVE} P(o[t] | s[t], u[t])", dagmm.GaussianMixture(2)),
    ),
    "poisson": ("count", declared(HMM, dagmm.Poisson())),
    "gamma": ("amount", declared(HMM, dagmm.Gamma(zeros=True))),
    "tied shape": ("amount", declared(HMM, dagmm.Gamma(zeros=True), across(EMIT, "shape"))),
    "von mises": ("angle", declared(HMM, dagmm.VonMises())),
    "logit": ("scalar", declared(f"{START} {DRIVEN} {EMIT}", dagmm.Gaussian())),
    "tied logit": (
        "scalar",
        declared(f"{START} {DRIVEN} {EMIT}", dagmm.Gaussian(), across(DRIVEN, "slope")),
    ),
    "logit output": ("symbol", declared(f"{MOVE} P(o[t] | s[t], u[t])", 3)),
}
STATIONARY = {
    "stationary": ("count", declared(HMM, dagmm.Poisson(), stationary=[START])),
    "second-order stationary": (
        "count",
        declared(
            f"P(c) P(s[t] | s[t-1], c, s[t-2]) {EMIT}",
            dagmm.Poisson(),
            stationary=["P(s[0] | c)", "P(s[1] | s[0], c)"],
            c=2,
        ),
    ),
}
LENGTHS = {"lengths": [6] * (N // 6)}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("prior", [0, 2])
def test_em_rises_to_a_point_that_lbfgs_cannot_improve(name, prior):
    kind, model = MODELS[name]
    data, options = sample(kind), {"prior": prior, **LENGTHS}
    model = model.copy().fit(data, restarts=1, **options)
    assert_rising(model.report.history)
    assert model.report.converged
    reached = model.report.history[-1]
    model.fit(data, method="direct", max_iter=20, **options)
    assert model.report.history[-1] == pytest.approx(reached, abs=2e-3)


@pytest.mark.parametrize("name", MODELS | STATIONARY)
def test_the_gradient_is_that_of_the_likelihood(name):
    kind, model = (MODELS | STATIONARY)[name]
    data = sample(kind)
    definition = model.copy().fit(data, restarts=1, max_iter=1, **LENGTHS).definition
    dataset = read(definition.template, definition.families, data, **LENGTHS).dataset
    problem, start = unpenalised(definition, dataset, AUTO)
    space = FreeParameters(problem, problem.evaluate(start))
    space.recentre()
    assert space.size == dagmm.Model.from_definition(definition).n_parameters
    point, direction = np.random.default_rng(0).normal(size=(2, space.size)) * 0.3
    up, down = (space.objective(point + step * direction)[0] for step in (1e-5, -1e-5))
    assert space.objective(point)[1] @ direction == pytest.approx(
        (up - down) / 2e-5, rel=1e-6, abs=1e-7
    )


@pytest.mark.parametrize("seed", range(40))
def test_em_never_falls_on_random_templates(seed):
    case = random_case(seed, without=["end"])  # its draws ignore `end`
    options = {"max_iter": 5, "tol": 0, "prior": [0, None, 1.5][seed % 3], **case.options}
    model = case.model.copy().fit(case.data, **options)
    assert len(model.report.history) == 5
    assert_rising(model.report.history)
    if options["prior"] == 0:
        expected = sum(each.log_likelihood() for each in case.enumerations)
        assert model.report.history[0] == pytest.approx(expected, abs=1e-9)
    assert_array_equal(flat(model)[flat(case.model) == 0], 0)
    model.copy().params.update({key: model.params[key] for key in model.params})
    fresh = case.model.copy(params=False).fit(case.data, restarts=2, **options)
    assert_rising(fresh.report.history)


@pytest.mark.parametrize(
    "kind", ["categorical", "poisson", "diag", "full", "spherical", "tied", "mixture"]
)
def test_em_follows_hmmlearn(kind):
    from hmmlearn import hmm

    shared = {"n_iter": 1, "init_params": "", "implementation": "scaling"}
    if kind == "categorical":
        data, peer = sample("symbol")["o"][:, None], hmm.CategoricalHMM(2, **shared)
        peer.emissionprob_ = np.array([[0.5, 0.3, 0.2], [0.1, 0.4, 0.5]])
    elif kind == "poisson":
        data, peer = sample("count")["o"][:, None], hmm.PoissonHMM(2, **shared)
        peer.lambdas_ = np.array([[1.0], [4.0]])
    elif kind == "mixture":
        # hmmlearn takes a mixture's variances about the old means, so those are held still.
        data, peer = sample("vector")["o"], hmm.GMMHMM(2, 2, params="stcw", **shared)
        peer.weights_, peer.covars_ = np.array([[0.3, 0.7], [0.6, 0.4]]), np.ones((2, 2, 2))
        peer.means_ = np.array([[[-1.0, 0], [1, 1]], [[2, 2], [4, 3]]])
    else:
        data, peer = sample("vector")["o"], hmm.GaussianHMM(2, kind, covars_prior=0, **shared)
        forms = {"diag": np.ones((2, 2)), "full": [np.eye(2)] * 2, "tied": np.eye(2)}
        peer.means_, peer.covars_ = np.array([[0.0, 1], [2, 1]]), forms.get(kind, np.ones(2))
    peer.startprob_, peer.transmat_ = np.array([0.6, 0.4]), np.array([[0.7, 0.3], [0.2, 0.8]])
    peer.n_features = 3 if kind == "categorical" else data.shape[1]
    model, lengths = dagmm.from_hmmlearn(peer), [100, 1, 49]
    freeze = [(EMIT, "mean")] if kind == "mixture" else []
    for _ in range(6):
        peer.fit(data, lengths)
        model.fit(data, lengths=lengths, freeze=freeze, **ONE_STEP)
        assert model.report.history[0] == pytest.approx(peer.monitor_.history[-1], abs=1e-8)
        assert_allclose(flat(model), flat(dagmm.from_hmmlearn(peer)), atol=1e-8)


def test_viterbi_training_counts_the_best_path():
    _, data = regimes(means=(0, 2))
    start = dagmm.zoo.standard(2, dagmm.Gaussian()).fit(data, max_iter=1, restarts=1)
    best = start.decode(data)
    expected = start.copy().fit({"s": best["s"], "o": data}, **ONE_STEP)
    trained = start.copy().fit(data, method="viterbi", **ONE_STEP)
    assert_allclose(flat(trained), flat(expected), atol=1e-12)
    assert trained.report.history == [pytest.approx(best.log_prob)]
    report = start.fit(data, method="viterbi").report
    assert_rising(report.history)
    assert report.converged


def test_one_iteration_is_one_pass_over_the_data(monkeypatch):
    _, data = regimes()
    model = dagmm.zoo.standard(2, dagmm.Gaussian()).randomize(0)
    passes, expectation = [], dagmm.inference.expectation
    monkeypatch.setattr(
        dagmm.inference, "expectation", lambda *a, **k: passes.append(1) or expectation(*a, **k)
    )
    model.fit(data, max_iter=1, tol=0)
    assert len(passes) == 1


def test_slow_em_leaps_to_the_same_optimum_and_keeps_its_constraints():
    values = regimes(300, means=(0, 1))[1]
    move = [[0.5, 0.5, 0], [0.2, 0.4, 0.4], [0.3, 0.3, 0.4]]
    start = hmm(dagmm.Gaussian(), {"mean": [-1, 0.5, 2], "cov": [1, 1, 1]}, states=3)
    start.params[MOVE] = move
    start.tie(EMIT, parameter="cov", across="s")
    freeze = [(MOVE, np.equal(move, 0.2))]
    plain, fast = (start.copy().fit(values, freeze=freeze, tol=tol) for tol in (3e-6, None))
    assert_rising(fast.report.history)
    assert fast.report.iterations < plain.report.iterations / 2
    assert fast.report.history[-1] == pytest.approx(plain.report.history[-1], abs=1e-2)
    assert fast.params[MOVE][[0, 1], [2, 0]].tolist() == [0, 0.2]
    assert np.ptp(fast.params[EMIT]["cov"]) == 0
