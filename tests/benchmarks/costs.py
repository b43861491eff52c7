"""Fixed costs, a genome, memory and Ctrl-C.

DAGMM_DATA=FOLDER python -m tests.benchmarks.costs
"""

import gzip
import os
import signal
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd

from dagmm import zoo
from tests.benchmarks.contenders import TASKS, dagmm_calls, hmmlearn_calls
from tests.benchmarks.grid import check
from tests.benchmarks.problems import random_problem
from tests.benchmarks.timing import best_time, compared, duration, print_table

DATA = "import numpy; x = numpy.load('x.npy')"
PROGRAMS = {
    "dagmm": "import dagmm; dagmm.zoo.standard({}, dagmm.Gaussian()).fit(x).decode(x)",
    "hmmlearn": "from hmmlearn import hmm; hmm.GaussianHMM({}, random_state=0).fit(x).predict(x)",
}


def short_calls():
    for output in ("categorical", "gaussian"):
        problem = random_problem(4, output, 20, False)
        for task in TASKS:
            (ours, seconds), (theirs, peer_seconds) = (
                best_time(calls(problem)[task], warm_up=1.5)
                for calls in (dagmm_calls, hmmlearn_calls)
            )
            check(task, "hmmlearn", problem, ours, theirs)
            yield compared(
                f"20 rows, 4 states, {output}: {task}", seconds, "hmmlearn", peer_seconds
            )


def whole_process(states):
    """Each library fits with its own defaults, and dagmm's kernel cache is empty every time."""
    values = random_problem(states, "gaussian", 1000, False).values

    def run(program):
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "x.npy"), values)
            command = [sys.executable, "-c", f"{DATA}; {program.format(states)}"]
            subprocess.run(
                command, cwd=folder, env=os.environ | {"DAGMM_CACHE": folder}, check=True
            )

    ours, theirs = (best_time(lambda p=p: run(p), 0, 3)[1] for p in PROGRAMS.values())
    title = f"A process that imports, fits {states} states to 1,000 rows and decodes"
    return compared(title, ours, "hmmlearn", theirs)


def genome(folder):
    with gzip.open(next(Path(folder, "genomes").glob("*.fna.gz")), "rt") as lines:
        table = pd.DataFrame({"o": [b for line in lines if line[0] != ">" for b in line.strip()]})
    model = zoo.standard(["AT-rich", "GC-rich"], list("ACGT")).fit(table)
    _, seconds = best_time(lambda: table.assign(s=model.decode(table)["s"]))
    return f"{len(table):,} bases, from a DataFrame to a decoded column", duration(seconds)


def memory(title, call):
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"Memory beyond the input: {title}", f"{peak / 1e6:.1f} MB"


def interrupt(model, data):
    model.smooth(data[:20_000])
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = perf_counter()
    try:
        while True:
            model.smooth(data)
    except KeyboardInterrupt:
        return "Ctrl-C, smoothing 1,000 dense states", duration(perf_counter() - start - 0.5)


def others():
    if folder := os.environ.get("DAGMM_DATA"):
        yield genome(folder)
    model = zoo.standard(16, 20).randomize(0)
    symbols = np.random.default_rng(0).integers(20, size=10_000_000)
    yield memory("the likelihood of 10 million rows", lambda: model.log_likelihood(symbols))
    for count in (2000, 200_000):
        data, options = symbols[: 50 * count], {"lengths": np.full(count, 50), "max_iter": 1}
        title = f"EM on {count:,} sequences of 50"
        yield memory(title, lambda data=data, options=options: model.copy().fit(data, **options))
    yield interrupt(zoo.standard(1000, 20).randomize(0), symbols[:200_000])


if __name__ == "__main__":
    header = ["Work", "dagmm", "Against", "Its time", "Ratio"]
    print_table(header, [*short_calls(), *map(whole_process, (3, 8))])
    print()
    print_table(["Measure", "Result"], others())
