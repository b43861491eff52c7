"""How often a default fit reaches the optimum that EM finds from the true parameters.

Usage: python -m tests.benchmarks.starts [TRIALS] [PATTERN], where PATTERN picks problems.
"""

import re
import sys
from functools import partial

import numpy as np

import dagmm
from dagmm import zoo
from tests.benchmarks.timing import timed

MOVE, EMIT = "P(s[t] | s[t-1])", "P(o[t] | s[t])"
MARGIN = 5.0  # in log-likelihood


def truth(model, rng, stay=0.0, apart=1.0):
    """Random parameters, with chains made sticky and means spread."""
    model.randomize(rng)
    for factor in (own for each in model.definition.template.written for own in each.sources):
        value = model.params[factor]
        previous = factor.child.shifted(-1)
        if isinstance(value, dict):
            for name in value.keys() & {"mean", "intercept", "rate", "shape"}:
                value[name] = value[name] * apart
        elif factor.repeats and previous in factor.parents:
            others = [axis for axis, ref in enumerate(factor.parents) if ref != previous]
            keep = np.expand_dims(np.eye(value.shape[-1]), others)
            model.params[factor] = (1 - stay) * value + stay * keep
        elif factor.name.startswith("o"):
            model.params[factor] = value**2 / (value**2).sum(-1, keepdims=True)
    return model


def vector(size, covariance="diag"):
    return dagmm.Gaussian([f"x{i}" for i in range(size)], covariance)


# Each entry: the model, how its parameters are drawn, and the length and number of sequences.
STRUCTURES = {
    "3 Gaussian states": (zoo.standard(3, dagmm.Gaussian()), (0.8, 3), 1000, 1),
    "4 Gaussian states, not sticky": (zoo.standard(4, dagmm.Gaussian()), (0, 5), 1000, 1),
    "3 states that differ in variance": (zoo.standard(3, vector(4, "full")), (0.95, 0), 2000, 1),
    "12 states in 3 dimensions": (zoo.standard(12, vector(3)), (0.8, 3), 200, 20),
    "4 Poisson states": (zoo.standard(4, dagmm.Poisson()), (0.9, 20), 1000, 1),
    "4 states, 8 symbols": (zoo.standard(4, 8), (0.85,), 3000, 1),
    "3 states, 6 symbols, not sticky": (zoo.standard(3, 6), (0,), 100, 30),
    "3 states of 2-component mixtures": (
        zoo.standard(3, dagmm.GaussianMixture(2, ["a", "b"])),
        (0.9, 3),
        2000,
        1,
    ),
    "5 left-to-right states": (zoo.left_to_right(5, vector(2)), (0.8, 2), 60, 30),
    "3 autoregressive states": (zoo.autoregressive(3, order=2), (0.95, 0.3), 2000, 1),
    "2 factorial chains of 3": (zoo.factorial(3, vector(2)), (0.9, 4), 2000, 1),
    "2 coupled chains of 2": (zoo.coupled(2, 4), (0.8,), 2000, 1),
    "a mixture of 2 HMMs": (zoo.mixture(2, dagmm.Gaussian()), (0.7, 3), 50, 40),
    "the HMMSDO": (zoo.output_dependent(3, 5), (0.8,), 3000, 1),
    "explicit durations": (
        zoo.explicit_duration(3, dagmm.Gaussian(), max_duration=6),
        (0, 3),
        1000,
        1,
    ),
    "two levels": (zoo.hierarchical(2, vector(2)), (0, 3), 1500, 1),
}


def mixture(centres, variances):
    """Two components a state, a deviation and a half either side of its centre."""
    variances = np.outer(variances, [1.0, 1.0])
    means = np.c_[centres] + np.sqrt(variances) * [-1.5, 1.5]
    return {"weight": np.full(means.shape, 0.5), "mean": means, "cov": variances}


def symbols(*rows):
    return np.array(rows) / np.sum(rows, axis=1, keepdims=True)


# Each family: four states, of which the last will be rare; and three that differ only in scale.
FAMILIES = {
    "Gaussian": (
        dagmm.Gaussian(),
        {"mean": [0, 4, 8, 30], "cov": [1, 1, 1, 1]},
        {"mean": [0, 0, 0], "cov": [1, 30**2, 900**2]},
    ),
    "full Gaussian": (
        vector(2, "full"),
        {"mean": [[0, 0], [9, 0], [0, 9], [5, 5]], "cov": [np.eye(2)] * 4},
        {"mean": np.zeros((3, 2)), "cov": np.multiply.outer([1, 1e2, 1e4], [[1, 0.6], [0.6, 1]])},
    ),
    "GaussianMixture": (
        dagmm.GaussianMixture(2),
        mixture([0, 8, 16, -30], [1, 1, 1, 1]),
        mixture([0, 0, 0], [1, 20**2, 400**2]),
    ),
    "Poisson": (dagmm.Poisson(), {"rate": [20, 50, 100, 1]}, {"rate": [0.2, 5, 3000]}),
    "Gamma": (
        dagmm.Gamma(),
        {"shape": [8, 8, 8, 8], "scale": [1, 4, 16, 0.01]},
        {"shape": [1, 1, 1], "scale": [1, 50, 2500]},
    ),
    "VonMises": (
        dagmm.VonMises(),
        {"mean": [-1, 0, 1, 3], "concentration": [20, 20, 20, 20]},
        {"mean": [1, 1, 1], "concentration": [1, 100, 10_000]},
    ),
    "StudentT": (
        dagmm.StudentT(),
        {"mean": [0, 5, 10, 60], "scale": [1, 1, 1, 1], "df": [3, 5, 10, 10]},
        {"mean": [0, 0, 0], "scale": [1, 20, 400], "df": [4, 4, 4]},
    ),
    "NegativeBinomial": (
        dagmm.NegativeBinomial(),
        {"mean": [20, 60, 150, 0.5], "dispersion": [10, 10, 20, 5]},
        {"mean": [0.2, 8, 3000], "dispersion": [1, 2, 1]},
    ),
    "ZeroInflated": (
        dagmm.ZeroInflated(dagmm.Poisson()),
        {"rate": [2, 10, 25, 200], "zero": [0.5, 0.3, 0.1, 0.05]},
        {"rate": [3, 3, 300], "zero": [0.9, 0.05, 0.5]},
    ),
    "Binomial": (dagmm.Binomial(40), {"p": [0.1, 0.3, 0.55, 0.99]}, {"p": [0.002, 0.08, 0.995]}),
    "Beta": (
        dagmm.Beta(),
        {"mean": [0.15, 0.4, 0.7, 0.999], "precision": [40, 40, 40, 3000]},
        {"mean": [0.5, 0.5, 0.5], "precision": [2, 60, 3000]},
    ),
    "Weibull": (
        dagmm.Weibull(),
        {"shape": [3, 3, 3, 3], "scale": [1, 4, 16, 0.001]},
        {"shape": [0.5, 5, 80], "scale": [1, 1, 1]},
    ),
    "Exponential": (dagmm.Exponential(), {"rate": [4, 0.1, 1, 1e-4]}, {"rate": [1, 50, 2500]}),
    "WrappedCauchy": (
        dagmm.WrappedCauchy(),
        {"mean": [-1, 0, 1, 3], "concentration": [0.9, 0.9, 0.9, 0.999]},
        {"mean": [1, 1, 1], "concentration": [0.1, 0.9, 0.998]},
    ),
    "Categorical": (
        dagmm.Categorical(6),
        symbols([8, 1, 1, 1, 1, 0], [1, 8, 1, 1, 1, 0], [1, 1, 8, 4, 1, 0], [1, 0, 0, 0, 0, 9]),
        symbols([200, 1, 1, 1, 1, 1], [9, 9, 1, 0.1, 0.1, 0.1], [1, 1, 1, 1, 1, 1]),
    ),
}


def structure(name, seed):
    """Return a model to fit, the true one, and data."""
    declared, draw, length, sequences = STRUCTURES[name]
    true = truth(declared.copy(), np.random.default_rng(seed), *draw)
    given = true.definition.template.condition_on
    inputs = {name: np.zeros(length) for name in given} or None
    return declared.copy(), true, true.sample(length, sequences, seed=seed, inputs=inputs)


def spells(family, emission, rows, seed, bursts=()):
    """As `structure`, for three states in spells of about 15 rows, and bursts of a fourth."""
    rng, states = np.random.default_rng(seed), 3 + bool(bursts)
    changes = np.maximum.accumulate(np.arange(rows) * (rng.random(rows) < 0.1))
    path = rng.integers(3, size=rows)[changes]
    for length in bursts:
        path[(first := rng.integers(rows - length)) : first + length] = 3
    moves = np.full((states, states), 0.01)
    np.add.at(moves, (path[:-1], path[1:]), 1)
    true = zoo.standard(states, family)
    true.params = {"P(s[0])": np.full(states, 1 / states), MOVE: symbols(*moves), EMIT: emission}
    data = true.sample(rows, seed=seed)
    for state in range(states):
        alone = zoo.standard(1, family).randomize(0)
        alone.params[EMIT] = states_of(true, [state])
        drawn = alone.sample(rows, seed=rng)
        for column in drawn.columns.difference(["sequence", "s"]):
            data[column] = data[column].where(path != state, drawn[column])
    return zoo.standard(states, family), true, data


def states_of(model, states):
    emission = model.params[EMIT]
    if isinstance(emission, dict):
        return {name: array[states] for name, array in emission.items()}
    return emission[states]


def saddle(family, emission, seed):
    """A start at which the states are all alike."""
    model, true, data = spells(family, emission, 1000, seed)
    model.params = {"P(s[0])": [1 / 3] * 3, MOVE: np.full((3, 3), 1 / 3)}
    model.params[EMIT] = states_of(true, [2, 2, 2])
    return model, true, data


def partial_start(family, common, scaled, seed):
    """A start of one true parameter. Seeds take the parameters and the two truths in turn."""
    emission, bursts = (scaled, ()) if seed % 2 else (common, [20])
    model, true, data = spells(family, emission, 1000, seed, bursts)
    name = list(emission)[seed // 2 % len(emission)]
    model.params[EMIT] = {name: emission[name]}
    return model, true, data


def appliances(seed, count=10):
    """Machines of random powers that are switched at their own rates, and their summed power."""
    rng, names = np.random.default_rng(seed), [f"a{number}" for number in range(count)]
    moves = " ".join(f"P({name}[t] | {name}[t-1])" for name in names)
    output = f"P(o[t]; ~ {' + '.join(f'{name}[t]' for name in names)})"
    model = dagmm.Model(f"{moves} {output}", dict.fromkeys(names, 2) | {"o": dagmm.Gaussian()})
    true = model.copy().randomize(rng)
    true.params["o"] = {"intercept": 50, "slope": 40 * 50 ** rng.random(count), "cov": 10**2}
    for name in names:
        on, off = rng.uniform(0.005, 0.05, 2)
        true.params[name] = [[1 - on, on], [off, 1 - off]]
    return model, true, true.sample(3000, seed=seed)


PROBLEMS = {name: partial(structure, name) for name in STRUCTURES} | {"10 appliances": appliances}
for name, (family, common, scaled) in FAMILIES.items():
    PROBLEMS |= {
        f"{name}: a rare burst": partial(spells, family, common, 3000, bursts=[12]),
        f"{name}: three rare rows": partial(spells, family, common, 2000, bursts=[1, 1, 1]),
        f"{name}: a burst in long data": partial(spells, family, common, 60_000, bursts=[100]),
        f"{name}: only scales differ": partial(spells, family, scaled, 2000),
        f"{name}: from a saddle": partial(saddle, family, scaled),
    }
    if isinstance(common, dict) and len(common) > 1:
        PROBLEMS[f"{name}: a partial start"] = partial(partial_start, family, common, scaled)


def attempt(model, true, data):
    """Return how far a default fit ends below EM from the truth, its starts, updates and time."""
    hidden = [name for name in true.definition.template.modelled if not name.startswith("o")]
    options, steps = {"by": "sequence", "hidden": hidden, "engine": "jit"}, []
    best = true.fit(data, **options).report.history[-1]
    _, seconds = timed(model.fit, data, progress=steps.append, **options)
    return best - model.report.history[-1], model.report.starts, len(steps), seconds


def main(trials=20, pattern=""):
    def show(name, results):
        short, *costs = np.transpose(results)
        starts, steps, spent = np.mean(costs, axis=1)
        reached = np.mean(short < MARGIN)
        print(f"| {name} | {reached:.1%} | {starts:.0f} | {steps:.0f} | {spent:.2f} |", flush=True)

    print(
        "| Problem | Reached | Mean starts | Mean iterations | Mean seconds |\n" + "|---" * 5 + "|"
    )
    everything = []
    for name in (name for name in PROBLEMS if re.search(pattern, name)):
        results = [attempt(*PROBLEMS[name](seed=seed)) for seed in range(int(trials))]
        everything += results
        show(name, results)
    show("all", everything)


if __name__ == "__main__":
    main(*sys.argv[1:])
