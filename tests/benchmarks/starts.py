"""How often a default fit reaches the optimum that EM finds from the true parameters.

Usage: python -m tests.benchmarks.starts [TRIALS] [WORD], where WORD picks some of the problems.
"""

import sys
import time

import numpy as np

import dagmm
from dagmm import zoo

MOVE, EMIT = "P(s[t] | s[t-1])", "P(o[t] | s[t])"
MARGIN = 1.0  # in log-likelihood


def truth(model, rng, stay=0.0, apart=1.0):
    """Random parameters, with chains made sticky and means spread."""
    model.randomize(rng)
    for factor in model.definition.template.written:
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


# Each problem: the model, how its parameters are drawn, and the length and number of sequences.
PROBLEMS = {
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


def main(trials=20, word=""):
    print(
        "| Problem | Reached | Mean starts | Mean iterations | Mean CPU s |\n|---|---|---|---|---|"
    )
    for name, (declared, draw, length, sequences) in PROBLEMS.items():
        if word not in name:
            continue
        results = []
        for seed in range(int(trials)):
            true = truth(declared.copy(), np.random.default_rng(seed), *draw)
            data, steps = sample(true, length, sequences, seed), []
            options = {"by": "sequence", "hidden": hidden(true), "engine": "jit"}
            began = time.process_time()
            fitted = declared.copy().fit(data, progress=steps.append, **options)
            spent = time.process_time() - began
            best = true.fit(data, **options).report.history[-1]
            reached = fitted.report.history[-1] > best - MARGIN
            results.append((reached, fitted.report.starts, len(steps), spent))
        reached, starts, steps, spent = np.mean(results, axis=0)
        print(f"| {name} | {reached:.0%} | {starts:.0f} | {steps:.0f} | {spent:.2f} |", flush=True)


def hidden(model):
    return [name for name in model.definition.template.modelled if not name.startswith("o")]


def sample(model, length, sequences, seed):
    given = model.definition.template.condition_on
    inputs = {name: np.zeros(length) for name in given} or None
    return model.sample(length, sequences, seed=seed, inputs=inputs)


if __name__ == "__main__":
    main(*sys.argv[1:])
