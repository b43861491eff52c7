"""How right and how quick intervals, posteriors and one-step forecasts are.

    python -m tests.benchmarks.reporting coverage [RUNS] | calibration [RUNS] | sampler | rolling

`sampler` reads the earthquakes from the folder that DAGMM_DATA names.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import dagmm
from tests.benchmarks.timing import best_time, compared, duration, print_table, timed

MOVES = [[0.9, 0.07, 0.03], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]]


def truths():
    """Yield a title, a model, and the inputs and data options of its samples."""
    counts = {"s": MOVES, "P(s[0])": "stationary", "y": {"rate": [2, 9, 20]}}
    formula = "P(s[t] | s[t-1]) P(y[t] | s[t])"
    yield "3 Poisson states", dagmm.Model(formula, {"s": 3, "y": dagmm.Poisson()}, counts), None
    logit = {"intercept": [[0, -2], [0, 1.5]], "slope": [[[0], [0.8]], [[0], [-0.5]]]}
    steps = {"shape": [1.5, 3], "intercept": [-1, 1], "slope": [[0.3], [-0.2]]}
    moving = dagmm.Model(
        "P(s[t] | s[t-1]; ~ x[t]) P(y[t] | s[t]; ~ x[t])",
        {"s": 2, "x": dagmm.Input(), "y": dagmm.Gamma()},
        {"s": logit, "P(s[0])": "stationary", "y": steps},
    )
    yield "gamma, with terms", moving, {"x": np.sin(np.arange(1000) / 7)}


def coverage(runs=400):
    """The share of 95% intervals that hold the truth, each from a fit to 1,000 rows."""

    def both(summary):
        frames = summary.to_frame(), summary.derived
        return [frame[["estimate", "low", "high"]].to_numpy() for frame in frames]

    def rows():
        for title, truth, inputs in truths():
            hits = []
            for seed in range(runs):
                data = truth.sample(1000, seed=seed, inputs=inputs).drop(columns="s")
                exact = both(truth.summary(data, errors=False))
                found = both(truth.copy().fit(data).summary(data))
                pairs = zip(exact, found, strict=True)
                hits.append([(f[:, 1] <= e[:, 0]) & (e[:, 0] <= f[:, 2]) for e, f in pairs])
            for kind, own in zip(("parameters", "derived"), zip(*hits, strict=True), strict=True):
                each = np.mean(own, axis=0)
                yield (
                    title,
                    kind,
                    len(each),
                    *(f"{x:.1%}" for x in (each.mean(), min(each), max(each))),
                )

    print_table(["model", "intervals for", "count", "cover", "least", "most"], rows())


def calibration(runs=200):
    """Simulation-based calibration: the truth's rank among the draws should be uniform."""
    priors = {"s": [[6, 1], [1, 6]], "y": stats.gamma([4, 24], scale=0.5)}
    model = dagmm.Model("P(s[t] | s[t-1]) P(y[t] | s[t])", {"s": 2, "y": dagmm.Poisson()})
    rng, ranks = np.random.default_rng(0), []

    def values(own):
        return np.array(
            [*own.params["y"]["rate"], *own.params["s"].diagonal(), own.params["P(s[0])"][0]]
        )

    for seed in range(runs):
        moves, rates = [*map(rng.dirichlet, priors["s"])], priors["y"].rvs(random_state=rng)
        model.params = {"P(s[0])": rng.dirichlet([1, 1]), "s": moves, "y": {"rate": rates}}
        data = model.sample(40, seed=rng)[["y"]]
        drawn = model.posterior(data, 95, seed, chains=1, warm_up=80, priors=priors).models[::5]
        ranks.append(np.sum([values(own) < values(model) for own in drawn], axis=0))
    names = "first rate", "second rate", "first stay", "second stay", "start"
    tallies = [np.bincount(own // 4, minlength=5) for own in np.transpose(ranks)]
    rows = [
        (n, t.tolist(), f"{stats.chisquare(t).pvalue:.2f}")
        for n, t in zip(names, tallies, strict=True)
    ]
    print_table(["parameter", "ranks in fifths", "p of uniform ones"], rows)


def sampler(draws=4000, vectorized=0):
    """The least effective size a second, from the data to the draws, with three states.

    NumPyro's four chains run one after another, as they do by default on a CPU, or `vectorized`.
    """
    import arviz
    import jax
    import numpyro
    import nutpie  # noqa: F401 (its import is not timed, as NumPyro's is not)
    from numpyro import distributions
    from numpyro.infer import MCMC, NUTS, init_to_value

    numpyro.enable_x64()
    counts = pd.read_csv(next(Path(os.environ["DAGMM_DATA"], "earthquakes").glob("*.csv")))[
        "count"
    ].to_numpy()

    def fit_and_draw():
        model = dagmm.zoo.standard(3, dagmm.Poisson()).fit(counts).sort_states("s", "o")
        return model.params["o"]["rate"], model.posterior(counts, draws).to_arviz().posterior

    (fitted, ours), seconds = timed(fit_and_draw)

    def marginal():
        belief = numpyro.sample("start", distributions.Dirichlet(np.ones(3)))
        moves = numpyro.sample("moves", distributions.Dirichlet(np.ones((3, 3))))
        rate = numpyro.sample(
            "rate", distributions.LogNormal(np.log(fitted.mean()), 2.5).expand([3])
        )

        def step(belief, chance):
            total = belief @ chance
            return belief * chance / total @ moves, total

        chances = jax.numpy.exp(distributions.Poisson(rate).log_prob(counts[:, None]))
        numpyro.factor("data", jax.numpy.log(jax.lax.scan(step, belief, chances)[1]).sum())

    def by_numpyro():
        run = MCMC(
            NUTS(marginal, init_strategy=init_to_value(values={"rate": fitted})),
            num_warmup=300,
            num_samples=draws // 4,
            num_chains=4,
            chain_method="vectorized" if vectorized else "sequential",
            progress_bar=False,
        )
        run.run(jax.random.key(0))
        return {name: np.asarray(x) for name, x in run.get_samples(group_by_chain=True).items()}

    theirs, peer_seconds = timed(by_numpyro)
    order = theirs["rate"].argsort(-1)
    theirs["moves"] = np.take_along_axis(theirs["moves"], order[..., None], 2)
    theirs = {
        n: np.take_along_axis(x, order[:, :, None] if x.ndim > 3 else order, -1)
        for n, x in theirs.items()
    }
    assert np.allclose(
        np.median(ours["P(o[t] | s[t]) rate"], (0, 1)), np.median(theirs["rate"], (0, 1)), 0.02
    )
    sizes = [min(float(x.min()) for x in arviz.ess(own).values()) for own in (ours, theirs)]
    rows = zip(("dagmm", "NumPyro"), sizes, (seconds, peer_seconds), strict=True)
    print_table(
        ["", "least effective size", "time", "a second"],
        [(name, round(size), duration(time), round(size / time)) for name, size, time in rows],
    )


def rolling():
    """1,000 one-step forecasts with their means and variances, beside one pass of the filter."""
    model = dagmm.zoo.autoregressive(3).randomize(0)
    values = np.random.default_rng(0).normal(size=1000)
    times = [
        best_time(call, 0.3)[1]
        for call in (lambda: model.predict(values)["o"].variance, lambda: model.filter(values)["s"])
    ]
    print_table(
        ["", "time", "beside", "time", "ratio"], [compared("predict", times[0], "filter", times[1])]
    )


if __name__ == "__main__":
    parts = {f.__name__: f for f in (coverage, calibration, sampler, rolling)}
    for name in sys.argv[1:2] or parts:
        parts[name](*map(int, sys.argv[2:]))
