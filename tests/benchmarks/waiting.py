"""What a user waits for on a first call, each in a process of its own. `costs` prints these."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import dagmm
from dagmm import zoo
from tests.benchmarks.problems import random_problem
from tests.benchmarks.timing import compared, duration, timed

# Each defines `fit`, which returns the log-likelihood that it reaches.
FITS = {
    "dagmm": """
import dagmm
fit = lambda: dagmm.zoo.standard(states, dagmm.Gaussian()).fit(x).report.log_likelihood
""",
    "hmmlearn": """
from hmmlearn import hmm
options = {"n_iter": 1000, "implementation": "scaling", "random_state": 0}
fit = lambda: hmm.GaussianHMM(states, **options).fit(x).monitor_.history[-1]
""",
}
PROGRAM = """
import sys, numpy
from tests.benchmarks.timing import timed
x, states, fits = numpy.load(sys.argv[3]), int(sys.argv[1]), int(sys.argv[2])
{}
for _ in range(fits):
    result = timed(fit)
print(*result)
"""


def process(library, folder, states, fits=1, cache=None):
    """Return a whole process's seconds, its log-likelihood and its last fit's seconds."""
    with tempfile.TemporaryDirectory() as empty:
        arguments = states, fits, Path(folder, "x.npy")
        printed, seconds = timed(
            subprocess.check_output,
            [sys.executable, "-c", PROGRAM.format(FITS[library]), *map(str, arguments)],
            env=os.environ | {"DAGMM_CACHE": cache or empty},
        )
        return seconds, *map(float, printed.split())


def whole_processes():
    for states, rows in (2, 5000), (3, 5000), (8, 1000):
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "x.npy"), random_problem(states, "gaussian", rows, False).values)
            cold, peer = (min(process(x, folder, states) for _ in range(3)) for x in FITS)
            later, peer_later = (process(x, folder, states, 3, folder)[2] for x in FITS)
            warm = min(process("dagmm", folder, states, cache=folder) for _ in range(3))
        for case, ours, theirs in (
            ("a process with an empty cache", cold[0], peer[0]),
            ("a process with its kernels cached", warm[0], peer[0]),
            ("a later fit in the process", later, peer_later),
        ):
            row = compared(f"{states} states, {rows:,} rows: {case}", ours, "hmmlearn", theirs)
            yield *row, f"{cold[1] - peer[1]:z.1f}"


def seconds_of(call, *arguments, **options):
    return timed(call, *arguments, **options)[1]


def new_sizes():
    values = np.random.default_rng(0).normal(size=700)
    for build in zoo.standard, zoo.left_to_right:
        build(20, dagmm.Gaussian()).randomize(0).decode(values)
        for sizes in (3, 7, 12, 37, 64), (150, 300):
            models = [build(states, dagmm.Gaussian()).randomize(0) for states in sizes]
            title = f"Decoding 700 rows of `{build.__name__}` at a new size: the slowest of {sizes}"
            yield title, duration(max(seconds_of(model.decode, values) for model in models))


def many_outputs():
    names, rng = [f"o{i}" for i in range(200)], np.random.default_rng(0)
    formula = "P(s[t] | s[t-1]) " + " ".join(f"P({name}[t] | s[t])" for name in names)
    model = dagmm.Model(formula, {"s": 4} | dict.fromkeys(names, 3)).randomize(0)
    data = {name: rng.integers(3, size=20_000) for name in names}
    seconds = seconds_of(model.fit, data, max_iter=1)
    yield "The first EM step with 200 outputs, on 20,000 rows", duration(seconds)


def many_chains():
    model = zoo.factorial(2, 4, chains=15).randomize(0)
    seconds = seconds_of(model.decode, np.random.default_rng(0).integers(4, size=700))
    yield "The first decoding of 15 chains, on 700 rows", duration(seconds)


def standard_errors():
    rng, states = np.random.default_rng(0), 10
    path = np.repeat(rng.integers(states, size=2000), 10)
    counts = rng.poisson(rng.uniform(0.5, 5, (states, 50))[path])
    model = zoo.standard(states, dagmm.Poisson())
    fit = seconds_of(model.fit, counts)
    errors = seconds_of(model.standard_errors, counts)
    title = f"`standard_errors` of {model.n_parameters} parameters, on 20,000 rows of 50 counts"
    yield f"{title}; their fit", f"{duration(errors)}; {duration(fit)}"


def with_empty_cache(measure):
    with tempfile.TemporaryDirectory() as os.environ["DAGMM_CACHE"]:
        return list(measure())


def first_calls():
    for measure in new_sizes, many_outputs, many_chains, standard_errors:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield from pool.submit(with_empty_cache, measure).result()
