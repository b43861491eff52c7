"""Waiting, fixed costs, a genome, memory and Ctrl-C.

DAGMM_DATA=FOLDER python -m tests.benchmarks.costs
"""

import gzip
import os
import signal
import threading
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from dagmm import zoo
from tests.benchmarks.contenders import TASKS, dagmm_calls, hmmlearn_calls
from tests.benchmarks.grid import check
from tests.benchmarks.problems import random_problem
from tests.benchmarks.timing import (
    best_time,
    compared,
    duration,
    peak_megabytes,
    print_table,
    timed,
)
from tests.benchmarks.waiting import first_calls, whole_processes


def short_calls():
    for output, rows in product(("categorical", "gaussian"), (20, 200, 2000)):
        problem = random_problem(4, output, rows, False)
        for task in TASKS if rows == 20 else ["em"]:
            (ours, seconds), (theirs, peer_seconds) = (
                best_time(calls(problem)[task], warm_up=1.5)
                for calls in (dagmm_calls, hmmlearn_calls)
            )
            check(task, "hmmlearn", problem, ours, theirs)
            title = f"{rows:,} rows, 4 states, {output}: {task}"
            yield compared(title, seconds, "hmmlearn", peer_seconds)


def genome(folder):
    with gzip.open(next(Path(folder, "genomes").glob("*.fna.gz")), "rt") as lines:
        table = pd.DataFrame({"o": [b for line in lines if line[0] != ">" for b in line.strip()]})
    model = zoo.standard(["AT-rich", "GC-rich"], list("ACGT")).fit(table)
    _, seconds = best_time(lambda: table.assign(s=model.decode(table)["s"]))
    return f"{len(table):,} bases, from a DataFrame to a decoded column", duration(seconds)


def memory(title, call):
    call()
    return f"Memory beyond the input: {title}", f"{peak_megabytes(call):.1f} MB"


def interrupt(model, data):
    def until_interrupted():
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        with suppress(KeyboardInterrupt):
            while True:
                model.smooth(data)

    model.smooth(data[:20_000])
    return "Ctrl-C, smoothing 1,000 dense states", duration(timed(until_interrupted)[1] - 0.5)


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
    many = model.smooth(symbols[:5_000_000], lengths=np.full(1_000_000, 5))
    yield "`split()` of a million sequences", duration(timed(many.split)[1])
    wide, words = zoo.standard(10, 100_000), np.random.default_rng(0).zipf(1.2, 200_000) % 100_000
    yield memory("a default fit with 100,000 symbols", lambda: wide.copy().fit(words))
    yield interrupt(zoo.standard(1000, 20).randomize(0), symbols[:200_000])


if __name__ == "__main__":
    header = ["Work", "dagmm", "Against", "Its time", "Ratio"]
    print_table([*header, "Nats gained"], whole_processes())
    print()
    print_table(["With an empty cache", "Time"], first_calls())
    print()
    print_table(header, short_calls())
    print()
    print_table(["Measure", "Result"], others())
