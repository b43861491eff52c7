"""Both engines against 60-digit arithmetic, on numbers that defeat scaling."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dagmm
from tests.worked_example import HMM

TINY = 1e-300
precise = np.vectorize(mpmath.mpf, otypes=[object])

STEPS = [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
APART = [[1, 0, 0], [0, 0.5, 0.5], [0, 0.3, 0.7]]
FAINT = [[1, TINY, TINY], [TINY, 1, TINY], [0.5, TINY, 0.5]]
DENSE = [[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.3, 0.3, 0.4]]
CASES = {
    "a state falls far behind and wins": ([1, 0, 0], STEPS, [0] + [8] * 60 + [0] * 130),
    "chains that never meet": ([0.5, 0.25, 0.25], APART, [0] * 150 + [6] * 120),
    "moves of 1e-300": ([1, TINY, 0], FAINT, [0] * 5 + [4] * 100 + [8] * 90 + [0] * 3),
    "outliers at 1,000 deviations": ([0.2, 0.3, 0.5], DENSE, [0, 1000, 4, -1000, -1000, 8, 1008]),
    "an outlier that only a later state fits": ([1, 0, 0], STEPS, [1000, 0, 0, 1000, -1000, 4]),
}


@mpmath.workdps(60)
def exact(start, transition, densities):
    """Return the log-likelihood, the best path's log joint, and filtered and smoothed rows."""
    transition = precise(transition)
    forward = [best := precise(start) * densities[0]]
    for row in densities[1:]:
        forward.append(forward[-1].dot(transition) * row)
        best = (best[:, None] * transition).max(0) * row
    backward = [precise([1] * len(start))]
    for row in densities[:0:-1]:
        backward.append(transition.dot(row * backward[-1]))
    forward, total = np.array(forward), forward[-1].sum()
    filtered = forward / forward.sum(1, keepdims=True)
    smoothed = forward * backward[::-1] / total
    logs = float(mpmath.log(total)), float(mpmath.log(best.max()))
    return *logs, filtered.astype(float), smoothed.astype(float)


def check(model, data, expected, engine):
    log_likelihood, best, filtered, smoothed = expected
    assert_allclose(model.log_likelihood(data, engine=engine), log_likelihood, rtol=1e-12)
    assert_allclose(model.decode(data, engine=engine).log_prob, best, rtol=1e-12)
    assert_allclose(model.filter(data, engine=engine)["s"], filtered, rtol=0, atol=1e-9)
    assert_allclose(model.smooth(data, engine=engine)["s"], smoothed, rtol=0, atol=1e-9)


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_gaussian_chains(engine):
    means = [0, 4, 8]
    for name, (start, transition, data) in CASES.items():
        print(name)
        emission = {"mean": means, "cov": [1, 1, 1]}
        params = {"P(s[0])": start, "P(s[t] | s[t-1])": transition, "P(o[t] | s[t])": emission}
        model = dagmm.Model(HMM, {"s": 3, "o": dagmm.Gaussian()}, params)
        with mpmath.workdps(60):
            densities = np.array([[mpmath.npdf(x, mean) for mean in means] for x in data])
        check(model, np.array(data, float), exact(start, transition, densities), engine)


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_tables_with_entries_of_1e_minus_300(engine):
    table = np.array([[1, TINY, TINY], [TINY, 1, 0], [TINY, 1e-150, 1]])
    data = np.random.default_rng(0).integers(3, size=40)
    for start, transition, _ in CASES.values():
        params = {"P(s[0])": start, "P(s[t] | s[t-1])": transition, "P(o[t] | s[t])": table}
        model = dagmm.Model(HMM, {"s": 3, "o": 3}, params)
        check(model, data, exact(start, transition, precise(table).T[data]), engine)


@pytest.mark.parametrize(("engine", "repeats"), [("einsum", 100_000), ("jit", 2_000_000)])
@pytest.mark.parametrize("transition", [DENSE, APART], ids=["forgetful", "reducible"])
@mpmath.workdps(60)
def test_millions_of_steps_match_a_matrix_power(engine, repeats, transition):
    start, table = [0.5, 0.25, 0.25], np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6]])
    period = np.array([0, 1, 2, 2, 1], np.int8)
    moves = mpmath.matrix(transition)
    one_period = mpmath.fprod(mpmath.diag(table[:, symbol].tolist()) * moves for symbol in period)
    # The last move sums to one, up to the rounding of its entries.
    total = sum(mpmath.matrix([start]) * one_period**repeats)
    params = {"P(s[0])": start, "P(s[t] | s[t-1])": transition, "P(o[t] | s[t])": table}
    model = dagmm.Model(HMM, {"s": 3, "o": 3}, params)
    found = model.log_likelihood(np.tile(period, repeats), engine=engine)
    assert_allclose(found, float(mpmath.log(total)), rtol=1e-11)
