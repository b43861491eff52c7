import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import dagmm
from dagmm import zoo
from tests.oracle import Enumeration
from tests.strategies import random_case

DRAWS = 1500


def check_draws(table, draws):
    """No draw is impossible, and every pair of nodes has the right joint frequencies."""
    nodes = table.nodes(*draws)
    codes = np.hstack(list(draws.values())).T
    assert table.posterior(nodes)[tuple(codes)].min() > 0
    indicators = np.vstack([row == np.arange(3)[:, None] for row in codes]).astype(float)
    exact = np.vstack([table.values[node] == np.arange(3)[:, None] for node in nodes])
    weights = np.exp(table.log_weights() - table.log_likelihood())
    found = indicators @ indicators.T / DRAWS
    assert_allclose(found, exact * weights @ exact.T, rtol=0, atol=2.6 / DRAWS**0.5)


@pytest.mark.parametrize("seed", range(50))
def test_draws_follow_enumeration(seed):
    case = random_case(seed).sequence(0)
    (length,), (table,), variables = case.lengths, case.enumerations, case.spec.variables
    print(case.spec.formula, variables)
    inputs = {name: column for name, column in case.data.items() if variables[name].input}
    prior = Enumeration(case.spec, length, inputs)
    if np.isinf(prior.log_likelihood()):
        with pytest.raises(dagmm.ImpossibleEvidence, match="`end`"):
            case.model.sample(length, inputs=inputs)
        return
    frame = case.model.sample(length, DRAWS, seed, inputs, engine="einsum")
    columns = {name: frame[name].to_numpy().reshape(DRAWS, length) for name in variables}
    check_draws(
        prior, {n: columns[n][:, : 1 if variables[n].static else None] for n in case.discrete}
    )
    if "y" in variables:
        shocks = []
        for row in range(100):
            values = {
                (n, t): x[row, t or 0] for n, x in columns.items() for t in (None, *range(length))
            }
            laws = np.array(
                [case.spec.conditional(("y", t), length, values) for t in range(length)]
            )
            shocks.extend((columns["y"][row] - laws[:, 0]) / laws[:, 1] ** 0.5)
        assert stats.kstest(shocks, "norm").pvalue > 1e-4
    if set(case.discrete) & {*case.hidden, *case.gappy} and table.log_likelihood() > -np.inf:
        check_draws(
            table,
            case.model.sample_posterior(case.data, DRAWS, seed, engine="einsum", **case.options),
        )


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_state_frequencies_of_a_known_chain(engine):
    model = zoo.standard(["dry", "wet"], 2).randomize(0)
    model.params = {"P(s[0])": [0.75, 0.25], "P(s[t] | s[t-1])": [[0.8, 0.2], [0.4, 0.6]]}
    frame = model.sample(3, 40_000, seed=0, engine=engine)
    wet = (frame["s"] == "wet").to_numpy().reshape(-1, 3).mean(axis=0)
    assert_allclose(wet, [0.25, 0.30, 0.32], rtol=0, atol=0.01)
    with pytest.raises(dagmm.ParameterError, match="length"):
        model.sample(None)


def test_seeds_repeat_and_leave_the_global_generator_alone():
    model, state = zoo.standard(3, dagmm.Gaussian()).randomize(0), np.random.get_state()[1].copy()  # noqa: NPY002
    pd.testing.assert_frame_equal(model.sample(20, 2, seed=1), model.sample(20, 2, seed=1))
    assert not model.sample(20, seed=1).equals(model.sample(20, seed=2))
    assert np.array_equal(state, np.random.get_state()[1])  # noqa: NPY002


def test_posterior_draws_line_up_with_shuffled_rows():
    model = zoo.mixture(["a", "b"], 2).randomize(0)
    data = {"id": [1, 2, 1, 2, 1], "o": [0, 1, 1, 0, 0], "s": ["a", "b", None, None, "b"]}
    draws = model.sample_posterior(data, 7, seed=0, by="id")
    assert draws["c"].shape == (7, 2)
    assert (draws["s"][:, [0, 1, 4]] == ["a", "b", "b"]).all()
    assert [part["s"].shape for part in draws.split()] == [(7, 3), (7, 2)]
    assert draws.to_frame().shape == (5, 14)


def test_a_vector_autoregression_follows_its_equation():
    formula = "P(s[t] | s[t-1]) P(y[t] | s[t], y[t-3], u[t], y[t-1])"
    variables = {"s": 2, "y": dagmm.Gaussian(["a", "b"]), "u": dagmm.Input()}
    model = dagmm.Model(formula, variables, condition_on={"y": 3}).randomize(0)
    key, rng = "P(y[t] | s[t], y[t-3], u[t], y[t-1])", np.random.default_rng(0)
    params = {**model.params[key], "cov": np.full((2, 2), 1e-24)}
    model.params[key] = params
    first, u = rng.normal(size=(3, 2)), rng.normal(size=30)
    for _, part in model.sample(30, 3, seed=0, inputs={"y": first, "u": u}).groupby("sequence"):
        y, s = part[["a", "b"]].to_numpy(), part["s"].to_numpy()[3:]
        regressors = np.column_stack([y[:-3], u[3:], y[2:-1]])
        expected = params["intercept"][s] + np.einsum("tdr,tr->td", params["slope"][s], regressors)
        assert_allclose(y, np.vstack([first, expected]), rtol=0, atol=1e-9)
    with pytest.raises(dagmm.DataError, match="conditioned on 'y'"):
        model.sample(30, inputs={"u": u})


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("P(s[t] | s[t-1]) P(y[t] | s[t], y[t-1])", dagmm.GaussianMixture(2)),
        ("P(s[t] | s[t-1], y[t-1]) P(y[t] | s[t])", dagmm.Gaussian()),
        ("P(s[t] | s[t-1]) P(y[t] | s[t], y[t-1], y[0]) P(y[0]) P(y[1])", dagmm.Gaussian()),
    ],
)
def test_feedback_through_real_values_leaves_white_residuals(formula, family):
    model = dagmm.Model(formula, {"s": 2, "y": family}).randomize(0)
    data = model.sample(30, 100, seed=0, engine="einsum")
    assert (
        stats.kstest(
            model.residuals(data, by="sequence", hidden="s", engine="einsum")["y"], "norm"
        ).pvalue
        > 0.001
    )


def test_an_end_that_depends_on_a_real_variable():
    variables = {"s": dagmm.Categorical(2, end=[1]), "y": dagmm.Gaussian()}
    model = dagmm.Model("P(y[t]) P(s[t] | y[t])", variables)
    model.params["P(y[t])"] = {"mean": 0.0, "cov": 1.0}
    model.params["P(s[t] | y[t])"] = {"intercept": [0, 0], "slope": [[0], [1000]]}
    last = model.sample(2, 4000, seed=0)[1::2]
    assert (last["s"] == 1).all()
    assert_allclose(last["y"].mean(), (2 / np.pi) ** 0.5, rtol=0, atol=0.04)


def test_a_sample_of_unnamed_vectors_can_be_read_back():
    model = zoo.standard(2, dagmm.Gaussian()).copy()
    model.params = {
        "P(s[0])": [1, 0],
        "P(s[t] | s[t-1])": np.eye(2),
        "P(o[t] | s[t])": {"mean": np.zeros((2, 3)), "cov": np.ones((2, 3))},
    }
    data = model.sample(5, 2, seed=0)
    expected = stats.norm.logpdf(np.stack(data["o"])).sum()
    assert_allclose(model.log_likelihood(data, by="sequence"), expected, rtol=0, atol=1e-9)
