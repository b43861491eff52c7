"""Time default fits: of the heart-transplant models, and of a three-state HMM of each family.

    DAGMM_DATA=folder python -m tests.benchmarks.families [cav] [peers] [FAMILY ...]

With no arguments it runs them all. A fit counts only if it reaches the published likelihood, or
that of the model which made the data. `peers` times EM iterations beside hmmlearn and dynamax.
"""

import logging
import os
import sys
from functools import partial

import numpy as np

import dagmm
from examples import transplants
from tests.benchmarks.timing import best_time, compared, duration, first_and_best, print_table
from tests.families.catalogue import JOINT, SINGLE

ROWS, PEER_ROWS, ITERATIONS = 10_000, 50_000, 10
MSM = {"visits": 3986.0871, "deaths": 3968.7979, "misread": 3933.7379}  # -2 log L


def transplant_rows():
    data = transplants.load(os.environ["DAGMM_DATA"])
    for name, published in MSM.items():
        declare = getattr(transplants, name)
        model, *times = first_and_best(lambda d=declare: d().fit(data, by="PTNUM", prior=0))
        deviance = -2 * model.log_likelihood(data, by="PTNUM")
        assert abs(deviance - published) < 1e-3, (name, deviance)
        yield name, f"{deviance:.4f}", *map(duration, times)


def sticky(states, family):
    model = dagmm.zoo.standard(states, family)
    model.params = {
        "P(s[0])": np.full(states, 1 / states),
        "s": 0.1 / states + 0.9 * np.eye(states),
    }
    return model


def family_rows(entries):
    for name, entry in entries.items():
        truth = sticky(3, entry.family)
        truth.params["o"] = {n: [*own, np.mean(own, axis=0)] for n, own in entry.params.items()}
        data = {"o": np.stack(truth.sample(ROWS, seed=0)["o"])}
        model, *times = first_and_best(lambda t=truth, d=data: t.copy(params=False).fit(d))
        gain = model.log_likelihood(data) - truth.log_likelihood(data)
        assert gain > 0, (name, gain)
        yield name, f"{gain:.1f}", *map(duration, times)


def iterations(start, data):
    return start.copy().fit(data, prior=0, max_iter=ITERATIONS, tol=0).report.history[-1]


def by_hmmlearn(start, counts):
    from hmmlearn.hmm import MultinomialHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    options = {"n_iter": ITERATIONS, "tol": -np.inf, "init_params": "", "implementation": "scaling"}
    peer = MultinomialHMM(len(start.params["s"]), n_trials=int(counts[0].sum()), **options)
    peer.startprob_, peer.transmat_ = start.params["P(s[0])"].copy(), start.params["s"].copy()
    peer.emissionprob_ = start.params["o"]["p"].copy()
    return peer.fit(counts).monitor_.history[-1]


def dynamax_iterations(start, values):
    """Return a compiled function that runs them, with flat priors."""
    import jax
    from dynamax.hidden_markov_model import BernoulliHMM

    jax.config.update("jax_enable_x64", True)
    p, values = start.params["o"]["p"], jax.numpy.asarray(values)
    flat = dict.fromkeys(
        [
            "initial_probs_concentration",
            "transition_matrix_concentration",
            "emission_prior_concentration0",
            "emission_prior_concentration1",
        ],
        1 + 1e-12,
    )
    peer = BernoulliHMM(*p.shape, **flat)
    params, properties = peer.initialize(
        initial_probs=start.params["P(s[0])"], transition_matrix=start.params["s"], emission_probs=p
    )

    @jax.jit
    def step(params):
        sums, scores = jax.vmap(partial(peer.e_step, params))(values[None], None)
        state = peer.initialize_m_step_state(params, properties)
        return peer.m_step(params, properties, sums, state)[0], scores.sum()

    def run(own=params):
        for _ in range(ITERATIONS):
            own, score = step(own)
        return float(score)

    return run


def peer_rows():
    rng = np.random.default_rng(0)
    for title, family, p, peer in [
        ("Multinomial", dagmm.Multinomial(trials=30), rng.dirichlet([1] * 20, 8), "hmmlearn"),
        ("Binomial(1)", dagmm.Binomial(1), rng.uniform(0.1, 0.9, (8, 20)), "dynamax"),
    ]:
        start = sticky(8, family)
        start.params["o"] = {"p": p}
        values = np.stack(start.sample(PEER_ROWS, seed=0)["o"]).astype(int)
        ours, seconds = best_time(partial(iterations, start, {"o": values}))
        if peer == "hmmlearn":
            theirs, peer_seconds = best_time(partial(by_hmmlearn, start, values))
        else:
            theirs, peer_seconds = best_time(dynamax_iterations(start, values))
        assert np.isclose(ours, theirs, rtol=1e-8), (title, ours, theirs)
        yield compared(title, seconds / ITERATIONS, peer, peer_seconds / ITERATIONS)


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["cav", "peers", *SINGLE, *JOINT]
    if "cav" in chosen:
        print_table(["cav", "-2 log L", "First fit", "Later fits"], transplant_rows())
    if entries := {name: entry for name, entry in (SINGLE | JOINT).items() if name in chosen}:
        header = [f"3 states, {ROWS:,} rows", "Nats above the truth", "First fit", "Later fits"]
        print_table(header, family_rows(entries))
    if "peers" in chosen:
        header = [
            f"An iteration: 8 states, 20 columns, {PEER_ROWS:,} rows",
            "dagmm",
            "Peer",
            "",
            "",
        ]
        print_table(header, peer_rows())
