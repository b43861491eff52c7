import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import dagmm
from dagmm import zoo
from dagmm.inference.prediction import folding
from tests.families.catalogue import SINGLE
from tests.oracle import Enumeration
from tests.strategies import draw_sequence, random_case, random_spec

CLOSE = {"rtol": 0, "atol": 1e-9}
START, MOVES = np.array([0.75, 0.25]), np.array([[0.8, 0.2], [0.4, 0.6]])
CHAIN = {"P(s[0])": START, "P(s[t] | s[t-1])": MOVES}


def split_case(case, steps):
    """The longest sequence's past, its future inputs, and its enumeration with a blank future."""
    case = case.sequence(int(np.argmax(case.lengths)))
    (length,), variables = case.lengths, case.spec.variables
    past, inputs, blanked = {}, {}, {}
    for name, column in case.data.items():
        past[name], blanked[name] = column[:-steps], column.copy()
        if variables[name].input:
            inputs[name] = column[-steps:]
        elif not variables[name].static:
            blanked[name][-steps:] = np.nan
    return past, inputs, Enumeration(case.spec, length, blanked)


def test_forecasts_match_enumeration():
    labels = reals = simulated = 0
    for seed in range(110):
        case, steps = random_case(seed, without=["soft"]), 1 + seed % 2
        past, inputs, table = split_case(case, steps)
        autoregressive = "y[t-" in case.spec.formula
        if np.isinf(table.log_likelihood()) or (autoregressive and "y" not in past):
            continue
        print(seed, case.spec.formula)
        found = case.model.forecast(
            past, steps, inputs, hidden=case.hidden, draws=2000, engine="einsum"
        )
        for name in case.discrete:
            assert_allclose(found[name], table.smooth(name)[-steps:], **CLOSE)
            labels += 1
        if "y" in found:
            means, variances = case.spec.conditional(
                ("y", table.length - steps), table.length, table.values
            )
            weights = np.exp(table.log_weights() - table.log_likelihood())
            mean = np.sum(weights * means)
            variance = np.sum(weights * (variances + (means - mean) ** 2))
            level = np.sum(
                weights * stats.norm.cdf(found["y"].quantile(0.3)[0], means, variances**0.5)
            )
            error = 5 / 2000**0.5 if autoregressive else 1e-9
            assert_allclose(found["y"].mean[0], mean, rtol=0, atol=error * variance**0.5)
            assert_allclose(found["y"].variance[0], variance, rtol=2 * error)
            assert_allclose(level, 0.3, rtol=0, atol=error / 2)
            reals, simulated = reals + 1, simulated + autoregressive
    assert labels > 150
    assert reals > 25
    assert simulated > 5


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_long_ragged_pasts(engine):
    model = zoo.standard(2, dagmm.Poisson())
    model.params = {**CHAIN, "P(o[t] | s[t])": {"rate": [0.2, 9]}}
    pasts = [np.random.default_rng(0).poisson(3, length) for length in (300, 1, 40)]
    found = model.forecast(pasts, 3, engine=engine)
    assert found.to_frame().loc[2, 3]["o mean"] == found["o"].mean[-1]
    for past, part in zip(pasts, found.split(), strict=True):
        last = model.filter(past)["s"][-1]
        states = np.array([last @ np.linalg.matrix_power(MOVES, step) for step in (1, 2, 3)])
        assert_allclose(part["s"], states, **CLOSE)
        assert_allclose(part["o"].mean, states @ [0.2, 9], **CLOSE)
        cdf = states @ stats.poisson.cdf(np.arange(50), [[0.2], [9]])
        expected = [(cdf < level).sum(axis=1) for level in (0.1, 0.9)]
        assert part["o"].quantile([0.1, 0.9]).tolist() == np.array(expected).tolist()


def test_an_autoregression_spreads_as_it_should():
    model = dagmm.Model("P(y[t] | y[t-1])", {"y": dagmm.Gaussian()}, condition_on={"y": 1})
    model.params["P(y[t] | y[t-1])"] = {"intercept": 1.0, "slope": [0.5], "cov": 3.0}
    past, decay = {"y": [0.0] * 20 + [10.0]}, 0.5 ** np.arange(1, 6)
    found = model.forecast(past, 5, engine="einsum")["y"]
    assert_allclose(found.mean, 2 + 8 * decay, rtol=0, atol=0.05)
    assert_allclose(found.variance, 4 * (1 - decay**2), rtol=0.04)
    assert np.array_equal(found.mean, model.forecast(past, 5, engine="einsum")["y"].mean)


def test_a_real_output_may_steer_the_state():
    formula = "P(s[t] | s[t-1], y[t-1]) P(y[t] | s[t], u[t])"
    model = dagmm.Model(formula, {"s": 2, "y": dagmm.Gaussian(), "u": dagmm.Input(2)}).randomize(3)
    past = model.sample(20, seed=0, inputs=[0, 1] * 10)[["y", "u"]]
    found = model.forecast(past, 2, {"u": [1, 0]}, engine="einsum")
    next_row = {"y": [*past["y"], 0.0], "u": [*past["u"], 1]}
    params = model.params["P(y[t] | s[t], u[t])"]
    expected = (
        model.filter(next_row)["s"][-1]
        / stats.norm.pdf(0, params["mean"], params["cov"] ** 0.5)[:, 1]
    )
    expected /= expected.sum()
    assert_allclose(found["s"][0], expected, rtol=0, atol=0.012)
    assert_allclose(found["y"].mean[0], expected @ params["mean"][:, 1], rtol=0, atol=0.06)


def test_angles_average_on_the_circle():
    model = zoo.standard(2, dagmm.VonMises())
    model.params = {
        "P(s[0])": START,
        "P(s[t] | s[t-1])": np.full((2, 2), 0.5),
        "P(o[t] | s[t])": {"mean": [3.0, -3.0], "concentration": [5, 5]},
    }
    found = model.forecast([0.0], 1)["o"]
    assert_allclose(np.cos(found.mean), -1, **CLOSE)
    assert found.quantile(0.2) < -2.5 < 2.5 < found.quantile(0.8)


def test_refusals():
    model = zoo.input_output(2, 2).randomize(0)
    past = {"o": [0, 1], "u": [0.5, 1.0]}
    with pytest.raises(dagmm.DataError, match="inputs="):
        model.forecast(past, 2)
    with pytest.raises(dagmm.DataError, match="3 values"):
        model.forecast(past, 2, {"u": [0, 1, 2]})
    with pytest.raises(dagmm.ParameterError, match="steps"):
        model.forecast(past, 0)
    with pytest.raises(dagmm.TooLarge):
        model.forecast(past, 10**12)


def test_a_long_past_is_folded_in_parts(monkeypatch):
    checked = 0
    for seed in range(14):
        spec, rng = random_spec(seed, without=["end"]), np.random.default_rng(seed)
        pasts = [draw_sequence(spec, length, rng) for length in (30, 2, 3, 17)]
        inputs = {n: x[:2] for n, x in pasts[0].items() if spec.variables[n].input}
        options = {"hidden": [n for n in "s" if n in spec.variables], "engine": "einsum"}
        model = spec.model()
        answers = []
        for entries in (10**9, 40):
            monkeypatch.setattr(folding, "_MESSAGE_ENTRIES", entries)
            try:
                answers.append(model.forecast(pasts, 2, inputs, draws=5, **options).to_frame())
            except dagmm.ImpossibleEvidence as error:
                answers.append(str(error))
        if isinstance(answers[0], str):
            assert answers[0] == answers[1]
        else:
            assert_allclose(*answers, **CLOSE)
            checked += 1
    assert checked > 6


def test_trials_and_times_are_future_inputs():
    variables = {"s": dagmm.ContinuousTime(2, "day"), "k": dagmm.Binomial("n")}
    model, rates = dagmm.Model("P(s[t] | s[t-1]) P(k[t] | s[t])", variables), [[-1, 1], [2, -2]]
    model.params = {"P(s[0])": {"table": START}, "s": {"rate": rates}, "k": {"p": [0.2, 0.7]}}
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta([0, 24, 30, 72], "h")
    past = {"day": days[:2], "n": [5, 8], "k": [1, 6]}
    found = model.forecast(past, 2, {"day": days[2:], "n": [10, 100]})
    states = model.filter(past)["s"][-1] @ linalg.expm(np.multiply.outer([0.25, 2], rates))
    assert_allclose(found["s"], states, **CLOSE)
    assert_allclose(found["k"].mean, states @ [0.2, 0.7] * [10, 100], **CLOSE)
    with pytest.raises(dagmm.DataError, match=r"runs backwards.*t=2"):
        model.forecast(past, 1, {"day": days[:1], "n": [3]})
    with pytest.raises(dagmm.DataError, match=r"t=3.*whole number"):
        model.forecast(past, 2, {"day": days[2:], "n": [3, 2.5]})
    with pytest.raises(dagmm.DataError, match="whole number"):
        model.sample(2, inputs={"day": days[2:], "n": [3, -1]})
    stream = model.stream()
    for row in pd.DataFrame(past).itertuples():
        answer = stream.update(row)
    assert_allclose(answer["s"], model.filter(past)["s"][-1], **CLOSE)
    with pytest.raises(dagmm.DataError, match=r"runs backwards.*t=2"):
        stream.update({"day": days[0], "n": 3, "k": 1})


@pytest.mark.parametrize("name", [name for name in SINGLE if name != "WrappedCauchy"])
def test_every_family_has_its_mixtures_moments_and_quantiles(name):
    entry = SINGLE[name]
    model = zoo.standard(2, entry.family)
    model.params = {**CHAIN, "o": entry.params}
    found = model.forecast(model.sample(3, seed=0)["o"], 1)
    (weights,), laws = found["s"], [entry.state(0), entry.state(1)]
    assert_allclose(found["o"].mean, weights @ [law.mean() for law in laws])
    (value,) = found["o"].quantile(0.7)
    below, upto = (weights @ [law.cdf(x) for law in laws] for x in (value - 1e-9, value + 1e-9))
    assert below <= 0.7 <= upto


def test_an_undefined_term_in_the_future_is_refused():
    model = dagmm.Model("P(y[t]; ~ log(u[t]))", {"y": dagmm.Poisson(), "u": dagmm.Input()})
    with pytest.raises(dagmm.DataError, match=r"log\(u\[t\]\).*t=4"):
        model.randomize(0).forecast({"y": [1, 2, 0], "u": [1, 2, 3]}, 2, [1, 0])


def test_a_decoded_column_stays_hidden():
    data = zoo.standard(2, dagmm.Gaussian()).randomize(0).sample(50, seed=0)[["o"]]
    model = zoo.standard(2, dagmm.Gaussian()).fit(data, restarts=1, max_iter=3, tol=1e9)
    decoded = data.assign(s=1 - model.decode(data)["s"])
    assert_allclose(model.forecast(decoded, 2)["s"], model.forecast(data, 2)["s"], **CLOSE)


def test_forecasts_carry_on_the_datas_times():
    model = zoo.standard(2, dagmm.Gaussian()).randomize(0)
    months = pd.date_range("2020-01-01", periods=6, freq="MS")
    found = model.forecast(pd.Series([0.0, 1, 0, 2], months[:4]), 2)
    assert found.times.tolist() == found.to_frame()["time"].tolist() == months[4:].tolist()
    data = {"id": list("aabb"), "day": [0, 4, 10, 12], "o": [0.0, 1, 0, 2]}
    parts = model.forecast(data, 2, by="id", order="day", every=2).split()
    assert [part.times.tolist() for part in parts] == [[6, 8], [14, 16]]
    assert model.forecast([0.0, 1.0], 2).times is None


def test_a_threshold_rule_switches_the_simulated_regime():
    formula = "s[t] = 1 if y[t-1] > 0 else 0; P(y[t] | s[t], y[t-1])"
    model = dagmm.Model(formula, {"s": 2, "y": dagmm.Gaussian()}, condition_on={"y": 1})
    own = {"intercept": [1, -0.5], "slope": [[0.2], [0.5]], "cov": [1, 1]}
    model.params = {"P(s[0])": [1, 0], "y": own}
    found = model.forecast({"y": [0.3, 2.0]}, 2)
    above = stats.norm.cdf(0.5)
    mean = (1 - above) * (1 + 0.2 * 0.5) + above * (-0.5 + 0.5 * 0.5) + 0.3 * stats.norm.pdf(0.5)
    assert_allclose(found["s"], [[0, 1], [1 - above, above]], rtol=0, atol=0.01)
    assert_allclose(found["y"].mean, [0.5, mean], rtol=0, atol=0.025)
