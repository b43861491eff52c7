"""Each row's forecast from the rows before it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import dagmm
from dagmm import zoo
from tests.oracle import Enumeration
from tests.strategies import random_case

CLOSE = {"rtol": 0, "atol": 1e-9}


def test_predictions_match_enumeration():
    labels = reals = 0
    for seed in range(45):
        case = random_case(seed, without=["soft"])
        case = case.sequence(int(np.argmax(case.lengths)))
        (length,), spec = case.lengths, case.spec
        if np.isinf(case.enumerations[0].log_likelihood()):
            continue
        print(seed, spec.formula)
        found = case.model.predict(case.data, engine="einsum", **case.options)
        for t in range(length):
            earlier = {name: column.copy() for name, column in case.data.items()}
            for name, column in earlier.items():
                if not spec.variables[name].input:
                    column[length if t and spec.variables[name].static else t :] = np.nan
            table = Enumeration(spec, length, earlier)
            for name in set(case.discrete).intersection(found):
                assert_allclose(found[name][t], table.smooth(name)[t], **CLOSE)
                labels += 1
            if "y" in case.data:
                means, variances = spec.conditional(("y", t), length, table.values)
                weights = np.exp(table.log_weights() - table.log_likelihood())
                mean = np.sum(weights * means)
                variance = np.sum(weights * (variances + (means - mean) ** 2))
                assert_allclose(found["y"].mean[t], mean, **CLOSE)
                assert_allclose(found["y"].variance[t], variance, **CLOSE)
                reals += 1
    assert labels > 120
    assert reals > 20


def forward(start, moves, likelihoods):
    """Return each row's state probabilities given the rows before it."""
    found = [np.asarray(start)]
    for table, likelihood in zip(moves, likelihoods[:-1], strict=True):
        found.append(found[-1] * likelihood / (found[-1] @ likelihood) @ table)
    return np.array(found)


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_terms_on_transitions_and_outputs(engine):
    formula = "P(s[t] | s[t-1]; ~ u[t]) P(y[t] | g[t]; ~ s[t] + log(u[t]); shape ~ s[t])"
    variables = {"s": 2, "y": dagmm.Gamma(), "u": dagmm.Input(), "g": dagmm.Input(["a", "b"])}
    model, rng = dagmm.Model(formula, variables).randomize(0), np.random.default_rng(0)
    u, g, y = rng.uniform(1, 2, 12), rng.integers(2, size=12), rng.gamma(2, size=12)
    moves, own = model.params["s"], model.params["y"]
    tables = special.softmax(moves["intercept"] + moves["slope"][..., 0] * u[1:, None, None], -1)
    states, slope = np.arange(2), own["slope"][g]
    scale = np.exp(own["intercept"][g, None] + slope[:, :1] * states) * u[:, None] ** slope[:, 1:]
    shape = np.exp(own["shape.intercept"][g, None] + own["shape.slope"][g] * states)
    law = stats.gamma(shape, scale=scale)
    weights = forward(model.params["P(s[0])"], tables, law.pdf(y[:, None]))

    data = pd.DataFrame({"u": u, "g": np.array(["a", "b"])[g], "y": y})
    found = model.predict(data, engine=engine)
    assert_allclose(found["s"], weights, **CLOSE)
    assert_allclose(found["y"].mean, (weights * law.mean()).sum(1), **CLOSE)
    assert_allclose((weights * law.cdf(found["y"].quantile(0.3)[:, None])).sum(1), 0.3, **CLOSE)
    scores = stats.norm.ppf((weights * law.cdf(y[:, None])).sum(1))
    assert_allclose(model.residuals(data, engine=engine)["y"], scores, **CLOSE)
    ahead = model.forecast(data[:-1], 1, data[-1:], engine=engine)["y"]
    assert_allclose(ahead.quantile([0.3]), found["y"].quantile([0.3])[:, -1:], **CLOSE)
    stream = model.stream(engine=engine)
    filtered = weights * law.pdf(y[:, None])
    streamed = [stream.update(row)["s"] for row in data.itertuples()]
    assert_allclose(streamed, filtered / filtered.sum(1, keepdims=True), **CLOSE)


def test_a_hidden_term_of_an_angle_is_a_hidden_parent():
    family, turns = dagmm.VonMises(), np.random.default_rng(0).uniform(-3, 3, 20)
    plain = zoo.standard(2, family).randomize(0)
    plain.params["o"] = {"mean": [0.5, 2], "concentration": [3, 3]}
    terms = dagmm.Model("P(s[t] | s[t-1]) P(o[t]; ~ s[t])", {"s": 2, "o": family})
    terms.params = {key: plain.params[key] for key in ("P(s[0])", "s")}
    terms.params["o"] = {"intercept": 0.5, "slope": [1.5], "concentration": 3}
    assert_allclose(terms.residuals(turns)["o"], plain.residuals(turns)["o"], **CLOSE)
    assert_allclose(terms.predict(turns)["o"].mean, plain.predict(turns)["o"].mean, **CLOSE)


def test_an_exact_entry_counts_only_once_its_row_is_past():
    rates = np.array([[-0.5, 0.4, 0.1], [0.3, -0.6, 0.3], [0.2, 0, -0.2]])
    variables = {"s": dagmm.ContinuousTime(3, "time", exact=[2]), "y": dagmm.Gaussian()}
    model = dagmm.Model("P(s[t] | s[t-1]) P(y[t] | s[t])", variables).randomize(0)
    model.params["s"] = {"rate": rates}
    data = pd.DataFrame({"time": [0, 0.5, 2, 2.2, 5], "y": [0.1, -1, 0.4, 2, 0]})
    steps = linalg.expm(np.diff(data["time"])[:, None, None] * rates)
    expected = [model.filter(data[: t + 1])["s"][-1] @ steps[t] for t in range(4)]
    assert_allclose(model.predict(data)["s"][1:], expected, **CLOSE)
    assert_allclose(model.forecast(data[:-1], 1, [5.0])["s"], expected[-1:], **CLOSE)


def test_results_line_up_with_shuffled_and_unevenly_spaced_rows():
    model = zoo.standard(2, dagmm.Gaussian()).randomize(0)
    columns = {"id": list("ababa"), "day": [4, 2, 0, 1, 1], "o": [0.3, -1, 2, 0.5, 1]}
    data = pd.DataFrame(columns, index=list("vwxyz"))
    found = model.predict(data, by="id", order="day", every=1)
    ahead = model.forecast([2.0, 1.0], 3)
    frame = found.to_frame()
    assert frame.index.tolist() == list("vwxyz")
    assert_allclose(frame.loc["v", "o mean"], ahead["o"].mean[2], **CLOSE)
    assert_allclose(found["s"][0], ahead["s"][2], **CLOSE)
    first, second = found.split()
    assert first.to_frame().index.tolist() == list("xzv")
    assert_allclose(second["o"].quantile(0.9), found["o"].quantile(0.9)[[3, 1]], **CLOSE)
    scores = model.residuals(data, by="id", order="day", every=1)["o"]
    assert_allclose(found["o"].quantile(stats.norm.cdf(scores[0]))[0], 0.3, **CLOSE)


def test_an_autoregression_is_exact_and_blank_where_conditioned_on():
    model = zoo.autoregressive(1, order=1)
    own = {"intercept": [1], "slope": [[0.5]], "cov": [2]}
    model.params = {"P(s[0])": [1], "s": [[1]], "o": own}
    found = model.predict([4.0, 2.0, np.nan, np.nan])["o"]
    assert_allclose(found.mean, [np.nan, 3, 2, np.nan])
    assert_allclose(found.quantile(0.5), found.mean)


def test_a_real_parent_in_the_same_row_is_never_used():
    variables = {"s": 2, "x": dagmm.Gaussian(), "y": dagmm.Gaussian()}
    model = dagmm.Model("P(s[t] | s[t-1]) P(x[t] | s[t]) P(y[t] | x[t])", variables).randomize(0)
    found = model.predict({"x": [0.0, 1.0], "y": [1.0, 2.0]})
    assert list(found) == ["s", "x"]
    with pytest.raises(dagmm.DagmmError, match="real variable in its own row"):
        found["y"]
