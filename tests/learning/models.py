"""Small models and data that the tests of learning share."""

import numpy as np

import dagmm

START, MOVE, EMIT = "P(s[0])", "P(s[t] | s[t-1])", "P(o[t] | s[t])"
HMM = f"{MOVE} {EMIT}"
ONE_STEP = {"max_iter": 1, "tol": 0, "prior": 0}


def two_coins(emission=((0.9, 0.1), (0.3, 0.7))):
    params = {START: [0.75, 0.25], MOVE: [[0.8, 0.2], [0.4, 0.6]], EMIT: emission}
    return dagmm.Model(HMM, {"s": 2, "o": 2}, params)


def sticky(states, stay=0.9):
    return np.full((states, states), (1 - stay) / states) + stay * np.eye(states)


def hmm(family, emission, states=2):
    params = {START: np.full(states, 1 / states), MOVE: sticky(states), EMIT: emission}
    return dagmm.Model(HMM, {"s": states, "o": family}, params)


def chain(rng, rows, states=2, stay=0.9):
    """A sticky path, drawn without the product's help."""
    fresh = np.maximum.accumulate(np.arange(rows) * (rng.random(rows) > stay))
    return rng.integers(states, size=rows)[fresh]


def regimes(rows=400, means=(0, 4), deviations=(1, 1), seed=0):
    rng = np.random.default_rng(seed)
    path = chain(rng, rows, len(means))
    return path, rng.normal(np.array(means, float)[path], np.array(deviations, float)[path])


def flat(model):
    """All of a model's parameters as one vector."""
    values = [v if isinstance(v, dict) else {"": v} for v in model.params.values()]
    return np.concatenate([array.ravel() for named in values for array in named.values()])


def assert_rising(history):
    history = np.array(history)
    assert np.isfinite(history).all()
    assert (np.diff(history) >= -1e-9 * (1 + abs(history[1:]))).all(), history
