"""Fitting with real unknowns, against the dense joint Gaussian, statsmodels and published fits."""

import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import dagmm
from dagmm import Gaussian, Input, zoo
from dagmm.engine import Method
from dagmm.graph import Node
from dagmm.learning.direct import FreeParameters, unpenalised
from tests.state_space.joint import Joint, random_data, random_model

STATE_SPACE = "P(x[t] | x[t-1]) P(y[t] | x[t])"
EINSUM = {"engine": "einsum"}
RNG = np.random.default_rng(0)
WALK = RNG.normal(size=150).cumsum() + RNG.normal(0, 2, 150)


@pytest.fixture(scope="module")
def tsa():
    return pytest.importorskip("statsmodels.api").tsa


def variances(model, *names):
    return [model.params[name]["cov"] for name in names]


def assert_exact_gradient(model, data, score, rng):
    problem, start = unpenalised(model.definition, model.read(data, {}).dataset, Method("einsum"))
    space = FreeParameters(problem, problem.evaluate(start))
    space.recentre()
    step = rng.normal(size=space.size) * 1e-5
    up, down = (score(dagmm.Model.from_definition(space.definition(x))) for x in (step, -step))
    assert_allclose(space.objective(0 * step)[1] @ step, (up - down) / 2, rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DAGMM_TEMPLATES", 16))))
def test_the_gradient_of_a_random_template_is_that_of_the_dense_joint(seed):
    rng = np.random.default_rng(seed)
    while True:
        data = random_data(model := random_model(rng), 7, rng)
        if (joint := Joint(model, data)).is_regular() and joint.score() > -1000:
            break
    assert_exact_gradient(model, data, lambda own: Joint(own, data).score(), rng)


@pytest.mark.parametrize(
    "formula, starts",
    [
        ("P(x[t] | x[t-1], u[t]) P(y[t]; ~ x[t] * u[t])", ["diffuse"]),
        ("P(x[t] | x[t-1], x[t-2]) P(y[t] | x[t], u[t])", ["stationary"] * 2),
        ("P(x[t] | x[t-1], x[t-2]) P(y[t] | x[t], u[t], y[t-1])", ["diffuse"] * 2),
    ],
)
def test_the_gradient_allows_for_the_start(formula, starts):
    rng = np.random.default_rng(0)
    model = dagmm.Model(formula, {"x": Gaussian(size=2), "y": Gaussian(), "u": Input()})
    model.params.update(dict(zip(model.factors, starts, strict=False)))
    data = [{"y": rng.normal(size=n), "u": rng.normal(size=n)} for n in (9, 12)]
    data[0]["y"][[1, 6]] = np.nan
    model.randomize(0)
    assert_exact_gradient(model, data, lambda own: own.log_likelihood(data, **EINSUM), rng)


def test_one_update_is_that_of_the_textbook():
    variables = {"x": Gaussian(size=2, covariance="full"), "y": Gaussian()}
    model, data = dagmm.Model(STATE_SPACE, variables).randomize(1), {"y": WALK[:12]}
    mean, cov = (joint := Joint(model, data)).given()
    mean, cov = np.append(mean, 1), np.pad(cov, (0, 1))
    places = (
        [*joint.places[Node("x", t)], *joint.places[Node("x", t - 1)], -1] for t in range(1, 12)
    )
    products = sum((cov + np.outer(mean, mean))[np.ix_(at, at)] for at in places)
    line = products[:2, 2:] @ np.linalg.inv(products[2:, 2:])
    found = model.fit(data, prior=0, tol=0, max_iter=1, **EINSUM).params["x"]
    assert_allclose(np.column_stack([found["slope"], found["intercept"]]), line, atol=1e-9)
    assert_allclose(found["cov"], (products[:2, :2] - line @ products[2:, :2]) / 11, atol=1e-9)


def test_default_fits_of_the_nile():
    flow = dagmm.datasets.nile()["volume"].to_numpy()
    by_hand = dagmm.Model(STATE_SPACE, {"x": Gaussian(), "y": Gaussian()}, {"P(x[0])": "diffuse"})
    by_hand.params = {name: {"intercept": 0, "slope": 1} for name in "xy"}
    by_hand.fit(flow, freeze=[(name, part) for name in "xy" for part in ("intercept", "slope")])
    for model, output in (zoo.local_level().fit(flow), "o"), (by_hand, "y"):
        assert_allclose(model.log_likelihood(flow), -632.545625, atol=1e-6, rtol=0)
        assert_allclose(variances(model, "x", output), [1469.18, 15098.5], rtol=1e-4)
        assert_allclose(
            model.smooth(flow)["x"].mean[[0, 27, 99]], [1111.669, 999.586, 798.367], 1e-5
        )
        assert model.n_parameters == 2


def test_default_fits_of_the_sleep_study(real_data):
    table = pd.read_csv(real_data / "sleepstudy" / "sleepstudy.csv")
    variables = {"b": Gaussian(), "Reaction": Gaussian(), "Days": Input()}
    model = dagmm.Model("P(b) P(Reaction[t]; ~ Days[t] + offset(b))", variables)
    summary = model.fit(table, by="Subject").summary(table, by="Subject")
    assert_allclose([summary.log_likelihood, summary.aic], [-897.039322, 1802.078644], 0, 1e-5)
    assert_allclose(np.sqrt(variances(model, "b", "Reaction")), [36.0121, 30.8954], 1e-4)
    formula = "P(a) P(b | a) P(Reaction[t]; ~ Days[t] + offset(a + b * Days[t]))"
    model = dagmm.Model(formula, variables | {"a": Gaussian()}).fit(table, by="Subject")
    assert_allclose(model.log_likelihood(table, by="Subject"), -875.969672, 0, 1e-5)
    assert model.n_parameters == 6


@pytest.mark.parametrize(
    "terms, freeze, held",
    [
        ("offset(b)", [], True),
        ("b", [], True),
        ("0 + k[t] + offset(b)", [], True),
        ("u[t] + offset(b * u[t])", [], True),
        ("0 + u[t] + offset(b)", [], False),
        ("offset(b * u[t])", [], False),
        ("offset(b)", [("y", "intercept")], False),
    ],
)
def test_an_effects_mean_is_held_only_where_it_is_redundant(terms, freeze, held):
    rng, rows = np.random.default_rng(0), np.arange(48)
    table = pd.DataFrame({"id": rows // 4, "k": rows % 2, "u": rng.normal(2, 1, 48)})
    table["y"] = rng.normal(5, 2, 12).repeat(4) * table["u"] + rng.normal(size=48)
    variables = {"y": Gaussian(), "u": Input(), "k": Input(2)}
    variables = {n: kind for n, kind in variables.items() if f"{n}[" in f"y[{terms}"}
    model = dagmm.Model(f"P(b) P(y[t]; ~ {terms})", variables | {"b": Gaussian()})
    model.params = {"b": {"mean": 1}} | ({"y": {"intercept": 0}} if freeze else {})
    model.fit(table, by="id", freeze=freeze, max_iter=3, **EINSUM)
    assert (model.params["b"]["mean"] == 0) == held


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_trend_and_season_match_statsmodels(tsa):
    series = WALK + np.resize([6, -1, -8, 3], 150) + 0.3 * np.arange(150)
    series[[20, 21, 90]] = np.nan
    model = zoo.structural(4).fit(series)
    peer = tsa.UnobservedComponents(series, "lltrend", seasonal=4, use_exact_diffuse=True)
    same = peer.smooth(variances(model, "o", "level", "trend", "season"))
    assert_allclose(model.log_likelihood(series), same.llf_obs[5:].sum(), rtol=1e-9)
    assert model.log_likelihood(series) > peer.fit(disp=0).llf_obs[5:].sum() - 1e-4
    for place, states in enumerate(model.smooth(series).values()):
        assert_allclose(states.mean, same.smoothed_state[place], atol=1e-6)
        assert_allclose(states.variance, same.smoothed_state_cov[place, place], atol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arma_matches_statsmodels_and_keeps_its_form(tsa, tmp_path):
    series = 50 + lfilter([1, 0.5], [1, -1.1, 0.4], np.random.default_rng(1).normal(size=200))
    series[[3, 50, 51]] = np.nan
    zoo.arma(2, 1).fit(series, max_iter=2, restarts=1).save(tmp_path / "arma.json")
    model = dagmm.load(tmp_path / "arma.json").fit(series, freeze=[])
    state, output = model.params["x"], model.params["o"]
    assert (state["slope"][1].tolist(), state["cov"][1], output["cov"]) == ([1, 0], 0, 0)
    assert model.n_parameters == model.copy(params=False).n_parameters == 5
    peer = tsa.SARIMAX(series, np.ones(200), (2, 0, 1), hamilton_representation=True)
    ours = [output["intercept"], *state["slope"][0], output["slope"][1], state["cov"][0]]
    same = peer.smooth(ours, cov_type="approx")
    assert_allclose(model.log_likelihood(series), same.llf, rtol=1e-8)
    assert same.llf > peer.fit(disp=0).llf - 1e-4
    assert_allclose(model.smooth(series)["x"].mean, same.smoothed_state.T, atol=1e-6)
    assert_allclose(
        model.summary(series).to_frame().query("error > 0")["error"],
        same.bse[[1, 2, 4, 0, 3]],
        1e-3,
    )
    with pytest.raises(dagmm.ParameterError, match="fixed"):
        model.params["o"] = {"slope": [2, 0.5]}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_dynamic_factor_matches_statsmodels(tsa):
    rng = np.random.default_rng(0)
    factor = lfilter([1], [1, -0.5, -0.3], rng.normal(size=120))
    table = np.outer(factor, [1, -2, 0.5]) + rng.normal(size=(120, 3))
    table[rng.random(table.shape) < 0.1] = np.nan
    model = zoo.dynamic_factor(1, Gaussian(fixed={"intercept": 0}), order=2).fit(table)
    peer, output = tsa.DynamicFactor(table, 1, 2), model.params["o"]
    same = peer.smooth([*output["slope"][:, 0], *output["cov"], *model.params["x"]["slope"][0]])
    assert_allclose(model.log_likelihood(table), same.llf, rtol=1e-8)
    assert same.llf > peer.fit(disp=0).llf - 1e-4
    assert_allclose(model.smooth(table)["x"].mean[:, 0], same.smoothed_state[0], atol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_autoregression_with_gaps_matches_statsmodels(tsa):
    series = np.where(np.arange(150) % 3 == 1, np.nan, WALK)
    model = dagmm.Model("P(y[t] | y[t-1])", {"y": Gaussian()}, {"P(y[0])": "stationary"})
    best = tsa.SARIMAX(series, order=(1, 0, 0), trend="c").fit(disp=0)
    assert_allclose(model.fit(series, prior=0).log_likelihood(series), best.llf, atol=1e-4)


def test_a_free_system_is_found_from_no_values():
    truth, turn = zoo.linear_gaussian(2, 3).randomize(0), [[0.6, -0.7], [0.7, 0.6]]
    truth.params["x"] = {"slope": turn}
    data = truth.sample(30, 15, seed=0, **EINSUM)[["sequence", "o"]]
    model = zoo.linear_gaussian(2, 3).fit(data, by="sequence", restarts=1, max_iter=40)
    assert np.diff(model.report.history).min() >= 0
    assert model.report.log_likelihood > truth.log_likelihood(data, by="sequence")
    roots = np.linalg.eigvals(model.params["x"]["slope"])
    assert_allclose(np.sort(roots), [0.6 - 0.7j, 0.6 + 0.7j], atol=0.06)


def test_a_variance_can_reach_zero_and_leave_it():
    flat = np.resize([1.0, -1.0, 2.0, -2.0], 60)
    model = zoo.local_level().fit(flat)
    assert model.report.converged and 0 < model.params["x"]["cov"] < 1e-6
    assert_allclose(model.params["o"]["cov"], flat.var(ddof=1), rtol=1e-3)
    assert "on a bound" in str(model.summary(flat))
    fresh = zoo.local_level().fit(WALK)
    assert_allclose(variances(model.fit(WALK), "x", "o"), variances(fresh, "x", "o"), rtol=1e-3)


def test_zeros_ties_weights_and_units():
    smooth = zoo.structural()
    smooth.params["level"] = {"cov": 0}
    assert (smooth.fit(WALK).params["level"]["cov"], smooth.n_parameters) == (0, 2)
    tied = zoo.local_level().tie("x", "o", parameter="cov").fit(WALK)
    assert (tied.params["x"]["cov"], tied.n_parameters) == (tied.params["o"]["cov"], 1)
    table = pd.DataFrame({"id": np.arange(150) // 50, "o": 1e6 + WALK * 1e-3}).eval("w = id")
    weighted = zoo.local_level().fit(table, by="id", weights="w")
    copied = zoo.local_level().fit([WALK[50:100], WALK[100:], WALK[100:]])
    assert_allclose(np.multiply(variances(weighted, *"xo"), 1e6), variances(copied, *"xo"), 1e-3)


def test_select_scores_diffuse_models_on_the_same_rows():
    # In these units a row that is not scored would be worth 14 nats.
    best = dagmm.select({"level": zoo.local_level(), "trend": zoo.structural()}, WALK * 1e6)
    level, trend = best.report.candidates
    assert level.name == "level"
    assert_allclose(level.log_likelihood, best.log_likelihood(WALK * 1e6, per="step")[2:].sum())
    assert_allclose(trend.log_likelihood, trend.model.log_likelihood(WALK * 1e6))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: Gaussian(fixed=[1]), "Give a dict"),
        (lambda: zoo.local_level(Gaussian(fixed={"mean": 0})).fit(WALK), "lacks it"),
        (lambda: zoo.local_level(Gaussian(fixed={"cov": [1, 2]})).fit(WALK), "has shape"),
        (lambda: zoo.local_level(Gaussian(fixed={"cov": -1})).fit(WALK), "not negative"),
        (lambda: zoo.structural(1), "period is 1"),
        (lambda: zoo.arma(1, 1, 2), "one column"),
        (lambda: zoo.structural(4).fit(WALK[:3], **EINSUM), "does not settle"),
        (lambda: zoo.switching_linear(2).fit(WALK), "switched by"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises(dagmm.DagmmError, match=message):
        call()
