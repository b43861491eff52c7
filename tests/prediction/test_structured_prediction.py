"""Samples, forecasts, streams and residuals of rules, sparse tables and silent states."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import dagmm
from dagmm.compiler.structure import places
from tests.engine.structures import random_twins
from tests.engine.test_structure import FORMS, drawn_data

TEMPLATES = int(os.environ.get("DAGMM_TEMPLATES", "9"))
CLOSE = {"rtol": 0, "atol": 1e-9}
LENGTH, DRAWS = 7, 400


@pytest.fixture(params=range(TEMPLATES))
def pair(request, monkeypatch):
    """A structured model, its dense twin, some data, and the variables that the data lacks."""
    for name, value in list(FORMS.values())[request.param % 3].items():
        monkeypatch.setattr(places, name, value)
    twins = random_twins(request.param)
    model, twin = twins.models()
    print(model.formula)
    data = drawn_data(twins, twin, [LENGTH], gaps=["o"])
    return model, twin, data, [name for name in model.labels if name not in data]


def test_forecasts_match_the_dense_twin(pair):
    model, twin, data, hidden = pair
    inputs = {"u": [2, 0, 1]} if "u" in data else None
    for ask in (
        lambda m: m.forecast(data, 3, inputs, hidden=hidden, engine="einsum"),
        lambda m: m.predict(data, hidden=hidden, engine="einsum"),
    ):
        found, expected = ask(model), ask(twin)
        for name in expected:
            assert_allclose(found[name], expected[name], **CLOSE)


@pytest.mark.parametrize("lag", [0, 2])
def test_streams_match_the_dense_twin(pair, lag):
    *models, data, hidden = pair
    streams = [model.stream(lag, hidden=hidden, engine="einsum") for model in models]
    rows = [{name: column[t] for name, column in data.items()} for t in range(LENGTH)]
    answers = [[*map(stream.update, rows), stream.close()][lag:] for stream in streams]
    for found, expected in zip(*answers, strict=True):
        for name in expected:
            assert_allclose(found[name], expected[name], **CLOSE)


def test_draws_match_the_dense_twin(pair):
    model, twin, data, hidden = pair
    inputs = {name: data[name] for name in data.keys() - {"o"}}
    frame = model.sample(LENGTH, DRAWS, 0, inputs or None)
    assert twin.log_likelihood(frame, by="sequence", engine="einsum") > -np.inf
    posterior = model.sample_posterior(data, DRAWS, 0, hidden=hidden, engine="einsum")
    prior = {name: frame[name].to_numpy().reshape(DRAWS, LENGTH) for name in "abo"}
    for draws, given in [(prior, data | {"o": np.full(LENGTH, np.nan)}), (posterior, data)]:
        expected = twin.smooth(given, hidden=hidden, engine="einsum")
        for name in "abo":
            found = (draws[name][..., None] == np.arange(len(model.labels[name]))).mean(0)
            assert_allclose(found, expected[name], rtol=0, atol=2.2 / DRAWS**0.5)


def test_durations_of_thousands():
    formula = """s[t] = s[t-1] if d[t-1] > 1 else P(s[t] | s[t-1])
        d[t] = d[t-1] - 1 if d[t-1] > 1 else P(d[t] | s[t])
        P(y[t] | s[t])"""
    lengths = dagmm.Truncated(dagmm.Poisson(), 1, 4000)
    model = dagmm.Model(formula, {"s": 2, "d": lengths, "y": dagmm.Gaussian()})
    model.params = {
        "P(s[0])": [1, 0],
        "s": [[0, 1], [1, 0]],
        "d": {"rate": [12, 3000]},
        "y": {"mean": [0, 1], "cov": [1, 1]},
    }
    y = np.random.default_rng(0).normal(size=10)
    # Within 30 rows there is one switch at most, so the first length settles every state.
    switched = np.arange(30) >= np.arange(1, 99)[:, None]
    likelihoods = stats.norm.pdf(y, switched[:, :10]).cumprod(1)
    weights = stats.poisson.pmf(np.arange(98), 12)[:, None] * np.c_[np.ones(98), likelihoods]
    weights /= weights.sum(0)
    before = (weights[:, :10] * switched[:, :10]).sum(0)
    assert_allclose(model.forecast(y, 20)["y"].mean, weights[:, 10] @ switched[:, 10:], **CLOSE)
    assert_allclose(model.predict(y)["y"].mean, before, **CLOSE)
    levels = (1 - before) * stats.norm.cdf(y) + before * stats.norm.cdf(y, 1)
    assert_allclose(model.residuals(y)["y"], stats.norm.ppf(levels), **CLOSE)
    stream = model.stream()
    streamed = [stream.update(value)["s"][1] for value in y]
    assert_allclose(streamed, (weights[:, 1:] * switched[:, :10]).sum(0), **CLOSE)
    runs = np.diff(np.flatnonzero(np.diff(model.sample(10**5, seed=0)["s"], prepend=1)))
    assert abs(runs[1::2].mean() - 3001) < 50


def test_a_grid_of_90000_cells():
    side = 300
    line = sparse.eye_array(side) + sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1)
    line = sparse.diags_array(1 / line.sum(1)) @ line
    moves, place = sparse.kron(line, line, "csr"), np.arange(side**2) % side * 1.0
    start = np.full(side**2, 1 / side**2)
    model = dagmm.Model("P(s[t] | s[t-1]) P(y[t] | s[t])", {"s": side**2, "y": dagmm.Gaussian()})
    model.params = {"P(s[0])": start, "s": moves, "y": {"mean": place, "cov": np.ones(side**2)}}
    frame = model.sample(2000, seed=0)
    states, y = frame["s"].to_numpy(), frame["y"].to_numpy()[:3]
    assert moves[states[:-1], states[1:]].all()
    stream, belief, scores = model.stream(), start, []
    for value in y:
        scores.append(stats.norm.ppf(belief @ stats.norm.cdf(value, place)))
        belief = belief * stats.norm.pdf(value, place)
        assert_allclose(stream.update(value)["s"], belief := belief / belief.sum(), **CLOSE)
        belief = belief @ moves
    assert_allclose(model.residuals(y)["y"], scores, **CLOSE)
    assert_allclose(model.forecast(y, 2)["s"], [belief, belief @ moves], **CLOSE)
    paths = model.sample_posterior(y, 4, seed=0)["s"]
    assert moves[paths[:, 0], paths[:, 1]].all()


def test_a_counted_table_too_large_to_be_dense():
    words, rng = 30_000, np.random.default_rng(0)
    rows = np.arange(2 * words)
    entries = sparse.csr_array((np.full(2 * words, 0.7), (rows, (rows + rows // words) % words)))
    base = rng.dirichlet(np.ones(words))
    model = dagmm.Model("P(s[t] | s[t-1]) P(w[t] | s[t], w[t-1])", {"s": 2, "w": words})
    model.params = {
        "P(s[0])": [0.5, 0.5],
        "s": [[0.9, 0.1], [0.2, 0.8]],
        "P(w[0] | s[0])": [base, base],
        "w": {"entries": entries, "rest": np.full(2 * words, 0.3), "base": base},
    }
    frame = model.sample(20_000, seed=0)
    assert abs((frame["w"].diff() % words == frame["s"]).mean() - 0.7) < 0.015
    past = {"w": [5, 5, 6]}
    states = model.filter(past)["s"][-1] @ model.params["s"]
    expected = 0.3 * base + np.bincount([6, 7], 0.7 * states, words)
    assert_allclose(model.forecast(past, 2)["w"][0], expected, **CLOSE)
    assert_allclose(model.predict({"w": [5, 5, 6, 9]})["w"][3], expected, **CLOSE)
    stream = model.stream()
    found = [stream.update(word)["s"] for word in past["w"]]
    assert_allclose(found, model.filter(past)["s"], **CLOSE)


def test_a_silent_end_waits_until_a_stream_is_closed():
    states = dagmm.Categorical(["a", "b", "stop"], silent=["stop"], end=["stop"])
    model = dagmm.Model("P(s[t] | s[t-1]) P(o[t] | s[t])", {"s": states, "o": 2})
    model.params = {
        "P(s[0])": [0.6, 0.4, 0],
        "s": [[0.7, 0.2, 0.1], [0.1, 0.4, 0.5], [0, 0, 1]],
        "o": [[0.9, 0.1], [0.3, 0.7], [0.5, 0.5]],
    }
    stream, x = model.stream(), [0, 1, 1, 0]
    belief = np.array([0.6, 0.4, 0])
    for value in x:
        belief = belief * model.params["o"][:, value] * [1, 1, 0]
        assert_allclose(stream.update(value)["s"], belief / belief.sum(), **CLOSE)
        belief = belief @ model.params["s"]
    stream = model.stream(lag=1)
    for value in x:
        stream.update(value)
    assert_allclose(stream.close()["s"], model.smooth(x)["s"][-1:], **CLOSE)
