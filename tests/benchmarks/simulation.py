"""Sampling, beside hmmlearn, dynamax, statsmodels and a plain Numba loop of the same model.

    python -m tests.benchmarks.simulation [--models NAME ...] [--peers NAME ...] [--rows N ...]

"first" is a first call with an empty kernel cache, so it includes compiling, but not importing.
"again" is the best of the later calls. Each peer's mean and variance are checked against dagmm's.
"""

import argparse
import os
import tempfile
from functools import partial

import numba
import numpy as np
import pandas as pd  # noqa: F401  (so that no first call pays for importing it)

import dagmm
from dagmm import zoo
from tests.benchmarks.timing import duration, first_and_best, print_table

K = 4
START = np.full(K, 1 / K)
MOVES = 0.8 * np.eye(K) + 0.05
MEANS, SLOPES = np.linspace(-2, 4, K), np.linspace(-0.5, 0.7, K)
PULLS = np.linspace(-0.3, 0.3, K)  # of the last value on each state's logit
LENGTHS = np.full((K, 1000), 1 / 1000)
SWITCHES = (1 - np.eye(K)) / (K - 1)
NORMALS = {"mean": MEANS, "cov": np.ones(K)}
REGRESSIONS = {"intercept": MEANS, "slope": SLOPES[:, None], "cov": np.ones(K)}


def gaussian():
    model = zoo.standard(K, dagmm.Gaussian())
    model.params = {"P(s[0])": START, "s": MOVES, "o": NORMALS}
    return model, None


def autoregression():
    model = dagmm.Model("P(o[t] | o[t-1])", {"o": dagmm.Gaussian()}, condition_on={"o": 1})
    model.params["o"] = {"intercept": 1, "slope": [0.7], "cov": 1}
    return model, [0.0]


def feedback():
    formula = "P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t], o[t-1])"
    model = dagmm.Model(formula, {"s": K, "o": dagmm.Gaussian()}, condition_on={"o": 1})
    logits = {"intercept": np.log(MOVES), "slope": np.tile(PULLS[:, None], (K, 1, 1))}
    model.params = {"P(s[0])": START, "s": logits, "o": REGRESSIONS}
    return model, [0.0]


def durations():
    formula = """s[t] = s[t-1] if d[t-1] > 1 else P(s[t] | s[t-1])
        d[t] = d[t-1] - 1 if d[t-1] > 1 else P(d[t] | s[t])
        P(o[t] | s[t])"""
    model = dagmm.Model(formula, {"s": K, "d": range(1, 1001), "o": dagmm.Gaussian()})
    model.params = {"P(s[0])": START, "s": SWITCHES, "d": LENGTHS, "o": NORMALS}
    return model, None


@numba.extending.register_jitable
def pick(weights, level):
    for label in range(len(weights) - 1):
        level -= weights[label]
        if level < 0:
            return label
    return len(weights) - 1


def gaussian_loop(rows, rng):
    s, o = np.empty(rows, np.int64), np.empty(rows)
    for t in range(rows):
        s[t] = pick(MOVES[s[t - 1]] if t else START, rng.random())
        o[t] = MEANS[s[t]] + rng.standard_normal()
    return o


def autoregression_loop(rows, rng):
    o = np.zeros(rows)
    for t in range(1, rows):
        o[t] = 1 + 0.7 * o[t - 1] + rng.standard_normal()
    return o


def feedback_loop(rows, rng):
    s, o, weights = np.empty(rows, np.int64), np.zeros(rows), np.empty(K)
    s[0] = pick(START, rng.random())
    for t in range(1, rows):
        for k in range(K):
            weights[k] = MOVES[s[t - 1], k] * np.exp(PULLS[k] * o[t - 1])
        s[t] = pick(weights, rng.random() * weights.sum())
        o[t] = MEANS[s[t]] + SLOPES[s[t]] * o[t - 1] + rng.standard_normal()
    return o


def durations_loop(rows, rng):
    s, d, o = np.empty(rows, np.int64), np.empty(rows, np.int64), np.empty(rows)
    for t in range(rows):
        if t and d[t - 1] > 1:
            s[t], d[t] = s[t - 1], d[t - 1] - 1
        else:
            s[t] = pick(SWITCHES[s[t - 1]] if t else START, rng.random())
            d[t] = 1 + pick(LENGTHS[s[t]], rng.random())
        o[t] = MEANS[s[t]] + rng.standard_normal()
    return o


MODELS = {
    "gaussian": (gaussian, gaussian_loop),
    "autoregression": (autoregression, autoregression_loop),
    "feedback": (feedback, feedback_loop),
    "durations": (durations, durations_loop),
}


def with_numba(name, rows):
    loop, rng = numba.njit(MODELS[name][1]), np.random.default_rng(1)
    return lambda: loop(rows, rng)


def with_hmmlearn(name, rows):
    if name != "gaussian" or rows > 100_000:  # it takes half a minute for a million
        return None
    peer = gaussian()[0].to_hmmlearn()
    return lambda: peer.sample(rows, random_state=1)[0]


def with_statsmodels(name, rows):
    """Its Markov-switching models cannot simulate, so this is its plain autoregression."""
    if name != "autoregression":
        return None
    from statsmodels.tsa.arima_process import arma_generate_sample

    noise = np.random.default_rng(1).standard_normal
    return lambda: 1 / 0.3 + arma_generate_sample([1, -0.7], [1], rows, distrvs=noise)


def with_dynamax(name, rows):
    if name != "gaussian":
        return None
    import jax
    from dynamax.hidden_markov_model import DiagonalGaussianHMM

    jax.config.update("jax_enable_x64", True)
    peer, key = DiagonalGaussianHMM(K, 1), jax.random.key(1)
    given = map(jax.numpy.asarray, (START, MOVES, MEANS[:, None], np.ones((K, 1))))
    params, _ = peer.initialize(key, "prior", *given)
    draw = jax.jit(lambda key: peer.sample(params, key, rows)[1])
    return lambda: np.asarray(draw(key))


PEERS = {
    "numba": with_numba,
    "hmmlearn": with_hmmlearn,
    "statsmodels": with_statsmodels,
    "dynamax": with_dynamax,
}


def cells(names, peers, sizes):
    for name in names:
        for rows in sizes:
            model, inputs = MODELS[name][0]()
            ours, *seconds = first_and_best(partial(model.sample, rows, 1, 0, inputs), 0.2)
            ours = ours["o"].to_numpy()
            for peer in peers:
                if call := PEERS[peer](name, rows):
                    theirs, *others = first_and_best(call, 0.2)
                    error = 5 * ours.std() * (1000 / rows) ** 0.5  # runs last up to 1,000 rows
                    assert abs(ours.mean() - theirs.mean()) < error
                    assert abs(ours.std() - theirs.std()) < error
                    ratios = (f"{b / a:.3g}x" for a, b in zip(seconds, others, strict=True))
                    yield (
                        name,
                        f"{rows:,}",
                        *map(duration, seconds),
                        peer,
                        *map(duration, others),
                        *ratios,
                    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--peers", nargs="+", default=list(PEERS), choices=PEERS)
    parser.add_argument("--rows", nargs="+", default=[100, 10_000, 1_000_000], type=int)
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["DAGMM_CACHE"]:
        zoo.standard(2, 2).randomize(0).sample(2)  # imports
        numba.njit(lambda: 0)()  # and Numba's own start
        header = ["Model", "Rows", "first", "again", "Peer", "first", "again", "first", "again"]
        print_table(header, cells(chosen.models, chosen.peers, chosen.rows))


if __name__ == "__main__":
    main()
