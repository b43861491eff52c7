"""The compiled simulator draws what NumPy does, and both follow the model."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, special, stats

import dagmm
from dagmm.graph import Node
from dagmm.inference.prediction.simulation import simulator
from dagmm.inference.prediction.simulation.kernel import RecurrenceKernel
from tests.families.catalogue import SINGLE
from tests.strategies import random_case

FEEDBACK = "P(s[t] | s[t-1], y[t-1]) P(y[t] | s[t])"


def same_on_both_engines(model, length=25, sequences=3, inputs=None, compiles=True):
    """Return a sample that both engines give, with "jit" not falling back on NumPy."""

    def in_numpy(definition, data, recurrence, times, chance):
        if times:
            RecurrenceKernel(definition, recurrence)  # raises the reason, if it is in the tracing
            pytest.fail("The kernel refused a value.")

    with pytest.MonkeyPatch.context() as patch:
        if compiles:
            patch.setattr(simulator, "_in_numpy", in_numpy)
        frame = model.sample(length, sequences, 1, inputs, engine="jit")
    expected = model.sample(length, sequences, 1, inputs, engine="einsum")
    pd.testing.assert_frame_equal(frame, expected, rtol=1e-9, atol=1e-9)
    return frame


@pytest.mark.parametrize("seed", range(10))
def test_random_templates(seed):
    case = random_case(seed, without=["end"]).sequence(0)
    variables = case.spec.variables
    inputs = {n: np.resize(x, 30) for n, x in case.data.items() if variables[n].input}
    same_on_both_engines(case.model, 30, inputs=inputs)


FAMILIES = [
    dagmm.Gaussian(),
    dagmm.Gaussian(["a", "b", "c"], "full"),
    dagmm.Gaussian(["a", "b"], "spherical"),
    dagmm.GaussianMixture(3, ["a", "b"], "full"),
    dagmm.Poisson(["a", "b"]),
    dagmm.Gamma(zeros=True),
    dagmm.VonMises(),
    dagmm.Binomial("n"),
    dagmm.Multinomial(columns=["a", "b", "c"], trials="n"),
    dagmm.Dirichlet(["a", "b", "c"]),
    dagmm.Truncated(dagmm.NegativeBinomial(), 1, 40),
    *(entry.family for entry in SINGLE.values()),
]


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_every_family_compiles_with_and_without_terms(family):
    inputs = {"n": np.arange(25), "u": np.linspace(-1, 1, 25)}
    for factor in ("P(y[t] | s[t])", "P(y[t] | s[t]; ~ u[t] + s[t-1])"):
        variables = {"s": 3, "y": family, "u": dagmm.Input()}
        model = dagmm.Model(f"P(s[t] | u[t]) {factor}", variables)
        same_on_both_engines(model.randomize(0), inputs=inputs)


@pytest.mark.parametrize(
    "terms",
    [
        "~ log(y[t-1]) * g[t] + offset(u[t])",
        "~ 0 + I(y[t-1] > 1 or g[t] == 'b') + shared(I(y[t-1] % 0.3 ^ 2))",
        "~ spline(y[t-1], 3) + cyclic(u[t], 4, 2)",
    ],
)
def test_terms_on_simulated_values_compile(terms):
    variables = {"s": 2, "y": dagmm.Gamma(), "g": ["a", "b"], "u": dagmm.Input()}
    formula = f"P(s[t] | s[t-1]; {terms}) P(g[t]) P(y[t] | s[t]; shape ~ u[t])"
    model = dagmm.Model(formula, variables)
    model.definition = replace(model.definition, knots={"spline(y[t-1], 3)": (0.1, 0.4, 1, 2)})
    same_on_both_engines(model.randomize(0), inputs={"u": np.linspace(-1, 1, 25)})


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_an_undefined_term_is_named_with_its_row(engine):
    formula = "P(s[t] | s[t-1]; ~ log(y[t-1])) P(y[t] | s[t]; ~ 0 + offset(u[t]))"
    model = dagmm.Model(formula, {"s": 2, "y": dagmm.Gaussian(), "u": dagmm.Input()}).randomize(0)
    with pytest.raises(dagmm.DataError, match=r"log\(y\[t-1\]\).*position t=4"):
        model.sample(9, inputs=[99, 99, 99, -99, 99, 99, 99, 99, 99], engine=engine)


def test_continuous_time_moves_by_its_intervals():
    model = dagmm.Model("P(s[t] | s[t-1])", {"s": dagmm.ContinuousTime(3, "time", exact=[2])})
    rates = np.array([[-0.5, 0.4, 0.1], [0.3, -0.6, 0.3], [0, 0, 0]])
    model.params = {"P(s[0])": {"table": [0.5, 0.5, 0]}, "s": {"rate": rates}}
    frame = same_on_both_engines(model, 3, 3000, {"time": [0, 0.5, 3.5]})
    check_moves(frame[frame["time"] < 1], "s", linalg.expm(0.5 * rates))
    check_moves(frame[frame["time"] > 0], "s", linalg.expm(3 * rates))


@pytest.mark.parametrize(
    "formula",
    [
        "P(x[t] | y[t+1]) P(y[t] | x[t-2])",
        "P(x[t] | y[t-1]) P(y[t] | x[t+3])",
        "P(x[t] | x[t+2], y[-1]) P(y[t] | y[t-1])",
        "P(x[t] | x[t-1], y[t+2], c) P(y[t] | x[t-3], y[0]) P(y[0]) P(c | y[0])",
    ],
)
@pytest.mark.parametrize("length", [1, 5, 40])
def test_every_value_follows_its_parents(formula, length):
    names = [name for name in "xyc" if name in formula]
    model = dagmm.Model(formula, dict.fromkeys(names, dagmm.Gaussian())).randomize(0)
    template = model.definition.template
    for factor in model.factors:
        if "|" in factor:
            model.params[factor] = {**model.params[factor], "cov": 1e-24}
    frame = same_on_both_engines(model, length, 2)[length:]
    for (name, t), factor in template.instances(length):
        if factor.parents:
            params = model.params[str(factor)]
            parents = [frame[n].iloc[p or 0] for n, p in template.parents(Node(name, t), length)]
            expected = params["intercept"] + params["slope"] @ parents
            assert_allclose(frame[name].iloc[t or 0], expected, rtol=0, atol=1e-9)


class Laplace(dagmm.Family):
    domains = {"centre": dagmm.families.Domain.REAL}  # noqa: RUF012

    def sample(self, params, configurations, inputs, rng):
        return rng.laplace(params["centre"][configurations])[:, None]


class LaplaceBySciPy(Laplace):
    def sample(self, params, configurations, inputs, rng):
        centres = params["centre"][configurations]
        return stats.laplace.rvs(centres, size=len(centres), random_state=rng)[:, None]


@pytest.mark.parametrize("family", [Laplace, LaplaceBySciPy])
def test_a_family_of_the_users_own(family):
    model = dagmm.Model(FEEDBACK, {"s": 2, "y": family()}).randomize(0)
    frame = same_on_both_engines(model, 30, 100, compiles=family is Laplace)
    shocks = frame["y"] - model.params["P(y[t] | s[t])"]["centre"][frame["s"]]
    assert stats.kstest(shocks, "laplace").pvalue > 1e-3
    lagged = dagmm.Model("P(y[t]; ~ y[t-1])", {"y": family()}).randomize(0)
    same_on_both_engines(lagged, compiles=family is Laplace)


FORMULAS = [
    lambda x: np.stack([x % -0.7, x // 0.3, np.sign(x), np.clip(x, -0.5, 1)], 2).sum(2),
    lambda x: np.logaddexp(x, -x) + np.tanh(x) * np.arctan2(x, 2) - special.expit(x) ** 1.5,
    lambda x: np.where((x > 0) & ~(x > 1) | (x < -1), np.rint(x * 3), np.ceil(x).astype(int)),
    lambda x: x[:, ::-1].cumsum(1) @ np.arange(9.0).reshape(3, 3) + x.max(1, keepdims=True),
    lambda x: np.take_along_axis(x, (x[:, [2, 0, 0]] > 0) * 2, 1) + special.xlogy(x > 0, abs(x)),
    lambda x: ((x[:, :, None] * x[:, None]) @ np.exp(x)[..., None])[..., 0] / (1 + x**2),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_traced_code_means_what_it_does_in_numpy(formula):
    class Shaped(Laplace):
        def sample(self, params, configurations, inputs, rng):
            noise = rng.uniform(-2, 2, size=(len(inputs), 3))
            noise += params["centre"][configurations]
            return formula(noise)

    model = dagmm.Model(FEEDBACK, {"s": 2, "y": Shaped().with_shape((3,))}).randomize(0)
    same_on_both_engines(model)


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_growth_without_bound_is_an_error(engine):
    model = dagmm.Model("P(y[t] | y[t-1])", {"y": dagmm.Gaussian()}, condition_on={"y": 1})
    model.params["P(y[t] | y[t-1])"] = {"intercept": 0, "slope": [1e10], "cov": 1}
    with pytest.raises(dagmm.ParameterError, match=r"'y' has no finite value.*t=31\."):
        model.sample(50, seed=0, inputs={"y": [1.0]}, engine=engine)


def check_moves(frame, name, expected, lag=1):
    """The frequencies of a variable's moves fit these probabilities, and none is impossible."""
    before = frame.groupby("sequence")[name].shift(lag).to_numpy()
    known = ~np.isnan(before)
    counts = np.zeros(expected.shape)
    np.add.at(counts, (before[known].astype(int), frame[name][known]), 1)
    means = counts.sum(1, keepdims=True) * expected
    assert not counts[expected == 0].any()
    assert (abs(counts - means) <= 4.5 * means**0.5).all()


def test_explicit_durations():
    model = dagmm.Model(
        """s[t] = s[t-1] if d[t-1] > 1 else P(s[t] | s[t-1])
        d[t] = d[t-1] - 1 if d[t-1] > 1 else P(d[t] | s[t])""",
        {"s": 2, "d": range(1, 3001)},
    )
    lengths = np.zeros((2, 3000))
    lengths[0, [1, 2999]], lengths[1, [0, 4]] = [0.999, 0.001], [0.3, 0.7]
    model.params = {
        "P(s[0])": [1, 0],
        "P(s[t] | s[t-1])": [[0, 1], [1, 0]],
        "P(d[t] | s[t])": lengths,
    }
    same_on_both_engines(model)
    states = model.sample(100_000, seed=0)["s"].to_numpy()
    runs = np.diff(np.flatnonzero(np.diff(states, prepend=1)))
    assert set(runs[::2]) == {2, 3000}
    assert set(runs[1::2]) == {1, 5}
    assert abs((runs[1::2] == 1).mean() - 0.3) < 0.02


def test_rules_that_read_real_values_and_text():
    model = dagmm.Model(
        """s[t] = 'up' if y[t-1] > 0 or s[t-1] == 'flat' else P(s[t] | s[t-1])
        n[t] = min(abs(y[t]) // 1, 2)
        P(y[t] | s[t])""",
        {"s": ["up", "flat", "down"], "n": 3, "y": dagmm.Gaussian()},
    ).randomize(0)
    model.params["y"] = {"mean": [-1, -1, -1], "cov": [1, 1, 1]}
    frame = same_on_both_engines(model, 200, 1)
    forced = (frame["y"].shift() > 0) | (frame["s"].shift() == "flat")
    assert (frame["s"][forced] == "up").all()
    assert frame["s"][~forced].nunique() == 3
    assert frame["n"].tolist() == (frame["y"].abs() // 1).clip(upper=2).tolist()


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_a_rule_that_gives_no_label_names_the_row(engine):
    formula = "s[t] = s[t-1] if log(u[t]) > 0 else 1 - s[t-1]"
    model = dagmm.Model(formula, {"s": 2, "u": dagmm.Input()}).randomize(0)
    with pytest.raises(dagmm.DataError, match="no label at sequence 1, position t=2"):
        model.sample(4, 2, inputs=[1, 2, 3, 0.5, 1, 2, -3, 4], engine=engine)


def test_sparse_rows_of_any_length():
    rng = np.random.default_rng(0)
    moves = rng.random((9, 9)) * np.tri(9)[::-1]
    moves /= moves.sum(1, keepdims=True)
    model = dagmm.Model("P(s[t] | s[t-1])", {"s": 9}).randomize(0)
    model.params["s"] = sparse.csr_array(moves)
    check_moves(same_on_both_engines(model, 20, 1000), "s", moves)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_silent_states_are_passed_through(form):
    rng = np.random.default_rng(0)
    moves = rng.dirichlet(np.ones(5), 5)
    moves[4] = [0, 1e-9, 0, 1e-9, 1 - 2e-9]
    model = dagmm.Model("P(s[t] | s[t-1])", {"s": dagmm.Categorical(5, silent=[3, 4])})
    model.params = {"P(s[0])": [0, 0, 0, 1, 0], "s": form(moves)}
    exits = np.linalg.solve(np.eye(2) - moves[3:, 3:], moves[3:, :3])
    frame = same_on_both_engines(model, 5, 800)
    check_moves(frame, "s", moves[:3, :3] + moves[:3, 3:] @ exits)
    assert_allclose(np.bincount(frame["s"][::5]) / 800, exits[0], rtol=0, atol=0.06)


def test_a_stationary_start_reads_the_first_rows_inputs():
    model = dagmm.Model("P(s[t] | s[t-1]; ~ x[t])", {"s": 2, "x": dagmm.Input()}).randomize(0)
    model.params["s"] = {"intercept": [[0, -3], [0, 0]], "slope": [[[0], [1]], [[0], [0.5]]]}
    model.params["P(s[0])"] = "stationary"
    share = 0.5 / (0.5 + special.expit(-1.5))
    assert abs(model.sample(1, 4000, 0, [3.0])["s"].mean() - share) < 0.03


def test_a_kernel_holds_no_text_or_number_of_the_formula():
    formula = "mood[t] = 'calm' if pulse[t-1] < 61.25 else P(mood[t]); P(pulse[t]; ~ mood[t])"
    variables = {"mood": ["calm", "cross"], "pulse": dagmm.Gaussian()}
    model = dagmm.Model(formula, variables).randomize(0)
    model.sample(5, engine="jit")
    (kernel,) = (x for x in model.definition.memo.values() if isinstance(x, RecurrenceKernel))
    assert not re.search("mood|pulse|calm|cross|61.25", kernel._function.text)
