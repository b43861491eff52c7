"""A huge value costs no other row, and no other chain, its digits."""

import itertools

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dagmm
from dagmm import zoo
from tests.worked_example import HMM

ENGINES = pytest.mark.parametrize("engine", ["einsum", "jit"])
pytestmark = pytest.mark.usefixtures("checked")  # `test_generated_kernels` has optimised limbs
CLOSE = {"rtol": 0, "atol": 1e-9}
STEPS = [[0.7, 0.3, 0], [0, 0.6, 0.4], [0, 0, 1]]
CYCLE = [[0, 1, 0], [0, 0.5, 0.5], [0.9, 0, 0.1]]
DENSE = [[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.3, 0.3, 0.4]]


def hmm(start, moves, emission, family=None, states=None):
    params = {"P(s[0])": start, "P(s[t] | s[t-1])": moves, "P(o[t] | s[t])": emission}
    return dagmm.Model(HMM, {"s": states or len(start), "o": family or dagmm.Gaussian()}, params)


@mpmath.workdps(340)
def every_path(start, moves, means, variances, data):
    """Return the possible paths, best first, with how far each is behind the best."""
    logs = [
        [
            -((mpmath.mpf(x) - mean) ** 2) / (2 * variance) - mpmath.log(variance) / 2
            for mean, variance in zip(means, variances, strict=True)
        ]
        for x in data
    ]
    scored = []
    for path in itertools.product(range(len(start)), repeat=len(data)):
        chance = start[path[0]] * np.prod([moves[a][b] for a, b in itertools.pairwise(path)])
        if chance:
            scored.append((sum(map(list.__getitem__, logs, path)) + np.log(chance), path))
    scored.sort(reverse=True)
    return np.array([p for _, p in scored]), np.array([float(s - scored[0][0]) for s, _ in scored])


def marginals(paths, behind):
    weights = np.exp(behind) / np.exp(behind).sum()
    return np.einsum("p,ptk->tk", weights, np.eye(3)[paths])


@ENGINES
@pytest.mark.parametrize("variances", [[1, 2, 4], [1, 1, 1], [2, 2, 4]])
def test_several_huge_values_match_340_digit_enumeration(engine, variances):
    rng, means = np.random.default_rng(0), [0, 3, -2]
    for moves, _ in itertools.product([STEPS, CYCLE, DENSE], range(5)):
        data = rng.normal(size=6)
        data[rng.choice(6, 3)] = rng.choice([1e4, -1e9, 1e9, 1e12, 9.97e36, 1e150, -1e150], 3)
        print(moves, data.tolist())
        model = hmm([0.6, 0.4, 0], moves, {"mean": means, "cov": variances})
        problem = ([0.6, 0.4, 0], moves, means, variances)
        paths, behind = every_path(*problem, data)
        filtered = [marginals(*every_path(*problem, data[:t]))[-1] for t in range(1, 7)]
        assert_allclose(model.smooth(data, engine=engine)["s"], marginals(paths, behind), **CLOSE)
        assert_allclose(model.filter(data, engine=engine)["s"], filtered, **CLOSE)
        stream = model.stream(engine=engine)
        assert_allclose([stream.update(x)["s"] for x in data], filtered, **CLOSE)
        ranks = dict(zip(map(tuple, paths), behind, strict=True))
        found = [ranks[tuple(path["s"])] for path in model.best_paths(data, 3, engine=engine)]
        assert_allclose(found, behind[:3], rtol=1e-12, atol=1e-9)


@ENGINES
@pytest.mark.parametrize("build", [zoo.explicit_duration, zoo.hierarchical])
def test_structured_models_treat_any_huge_value_alike(engine, build):
    model = build(3, dagmm.Gaussian()).randomize(0)
    data, options = np.random.default_rng(0).normal(size=60), {"engine": engine}
    answers = []
    for value in (1e3, 1e9, 1e150):
        data[30] = value
        steps = model.log_likelihood(data, per="step", **options)
        answers.append(
            [
                *model.smooth(data, **options).values(),
                *model.decode(data, **options).values(),
                model.sample_posterior(data, 2, seed=0, **options)["s"],
                model.forecast(data, 2, **options)["s"],
                np.delete(steps, 30),
                np.delete(model.residuals(data, **options)["o"], 30),
            ]
        )
    for found in answers[1:]:
        for own, expected in zip(found, answers[0], strict=True):
            assert_allclose(own, expected, rtol=0, atol=1e-8)


@ENGINES
@pytest.mark.parametrize("end", [None, [0]], ids=["unreachable", "ruled out by the end"])
def test_another_chain_keeps_its_answers(engine, end):
    alone = hmm([0.2, 0.3, 0.5], DENSE, {"mean": [-1, 0, 1], "cov": [1, 1, 1]})
    both = dagmm.Model(
        f"{HMM} P(a[t] | a[t-1]) P(x[t] | a[t])",
        {"s": 3, "o": dagmm.Gaussian(), "a": dagmm.Categorical(2, end=end), "x": dagmm.Gaussian()},
        {
            **alone.params,
            "P(a[0])": [1, 0],
            "P(a[t] | a[t-1])": [[0.9, 0.1] if end else [1, 0], [0, 1]],
            "P(x[t] | a[t])": {"mean": [0, 0], "cov": [1, 4]},
        },
    )
    output, other = np.random.default_rng(1).normal(size=(2, 40))
    other[[11, 12, 25]] = 1e9, 1e150, 9.97e36
    data, options = {"o": output, "x": other}, {"engine": engine}
    for query in ("smooth", "filter", "decode"):
        expected = getattr(alone, query)(output, engine="einsum")["s"]
        assert_allclose(getattr(both, query)(data, **options)["s"], expected, **CLOSE)
    steps = [
        both.log_likelihood(x, per="step", **options)
        for x in (data, {**data, "x": other.clip(-9, 9)})
    ]
    assert_allclose(*np.delete(steps, [11, 12, 25], 1), **CLOSE)
    stream = both.stream(lag=2, **options)
    lagged = [stream.update({"o": o, "x": x}) for o, x in zip(output, other, strict=True)]
    assert_allclose(lagged[-1]["s"], alone.smooth(output, engine="einsum")["s"][-3], **CLOSE)

    once = {"max_iter": 1, "tol": 0, "prior": 0, "restarts": 1, **options}
    fitted = both.fit(data, freeze=["P(x[t] | a[t])"], **once).params["P(s[t] | s[t-1])"]
    assert_allclose(fitted, alone.fit(output, **once).params["P(s[t] | s[t-1])"], **CLOSE)


@ENGINES
@pytest.mark.parametrize("value", [1e12, 9.97e36])
def test_a_fill_value_changes_only_its_own_row_of_a_path(engine, value):
    model = hmm([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], {"mean": [0, 10], "cov": [1, 2]})
    states = np.tile([0, 0, 1, 1], 5000 if engine == "jit" else 5)
    data = 10.0 * states
    data[9], states[9] = value, 1
    assert_array_equal(model.decode(data, engine=engine)["s"], states)


@ENGINES
def test_states_that_agree_on_the_huge_column_are_told_apart_by_the_others(engine):
    means = np.array([[5, -1], [5, 1]])
    for covariance, cov in [("diag", np.ones((2, 2))), ("full", [np.eye(2)] * 2)]:
        family = dagmm.Gaussian(covariance=covariance)
        model = hmm([0.5, 0.5], [[0.5, 0.5]] * 2, {"mean": means, "cov": cov}, family)
        found = model.smooth({"o": np.array([[1e100, 0.3], [5, 0.3]])}, engine=engine)["s"]
        assert_allclose(found[:, 1], 1 / (1 + np.exp(-0.6)), **CLOSE)


@ENGINES
def test_huge_counts_and_mixtures(engine):
    parts = {"weight": [[0.5, 0.5]] * 2, "mean": [[0, 1], [0, 2]], "cov": np.ones((2, 2))}
    for family, emission in [
        (dagmm.Poisson(), {"rate": [2, 3]}),
        (dagmm.GaussianMixture(2), parts),
    ]:
        model = hmm([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission, family)
        found, expected = (model.smooth([1, 2, x, 0, 1], engine=engine)["s"] for x in (1e150, 1e3))
        assert_allclose(found, expected, **CLOSE)


@mpmath.workdps(60)
@pytest.mark.parametrize("size", [3e4, 1e8, 1e12, 1e15])
def test_densities_keep_their_digits_at_large_parameters(size):
    big, root = mpmath.mpf(size), size**0.5
    cases = [
        (
            dagmm.Poisson(),
            {"rate": size},
            [0, 3, size, np.rint(size - 2 * root), 3 * size],
            lambda x: x * mpmath.log(big) - big - mpmath.loggamma(x + 1),
        ),
        (
            dagmm.Gamma(),
            {"shape": size, "scale": 2},
            [3, 2 * size, 2 * size + 3 * root],
            lambda x: (big - 1) * mpmath.log(x / 2) - x / 2 - mpmath.loggamma(big) - mpmath.log(2),
        ),
        (
            dagmm.VonMises(),
            {"mean": 1, "concentration": size},
            [1, 1 + 2 / root, -2],
            lambda x: big * mpmath.cos(x - 1) - mpmath.log(2 * mpmath.pi * mpmath.besseli(0, big)),
        ),
    ]
    for family, params, values, exact in cases:
        model = dagmm.Model("P(x[t])", {"x": family}, {"P(x[t])": params})
        expected = [float(exact(mpmath.mpf(x))) for x in values]
        assert_allclose(model.log_likelihood(values, per="step"), expected, rtol=1e-11)
