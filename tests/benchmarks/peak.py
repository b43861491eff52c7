"""How near the dense kernels come to the machine's limits: `python -m tests.benchmarks.peak`.

The arithmetic peak is that of a loop on registers alone, and the memory peak that of a large copy,
each on every core. The calls are the public ones, on ragged categorical data.
"""

import numpy as np

from dagmm.engine.jit.arithmetic import LOGS, SCALED
from dagmm.engine.jit.cache import compiled
from dagmm.engine.jit.loops import register_floats
from dagmm.engine.jit.source import Source
from dagmm.support.threads import parallel_map, thread_count
from tests.benchmarks.contenders import TASKS, dagmm_calls
from tests.benchmarks.grid import rows_for
from tests.benchmarks.problems import random_problem
from tests.benchmarks.timing import best_time, print_table

STATES = (2, 4, 16, 64, 256)
PASSES = {"likelihood": 1, "smooth": 2, "decode": 1, "em": 3}  # over the transitions, for each row
ROUNDS = 5_000_000


def terms_a_second(arithmetic, combine):
    """Return the peak rate of multiply-adds, or of add-maxima."""
    source, width = Source(arithmetic), register_floats()
    numbers = source.buffer("numbers")
    source.line(f"total = load({numbers}, 0, {width}, 1)", f"factor = load({numbers}, 0, 1, 1)")
    with source.block(f"for _ in range({ROUNDS})"):
        source.line(f"total = {combine}(times(total, factor), factor)")
    source.line(f"store({numbers}, 0, total)")
    kernel, cores = compiled(source.finish()), thread_count()
    _, seconds = best_time(lambda: parallel_map(kernel, list(np.full((cores, width), 0.5))))
    return cores * ROUNDS * width / seconds


def bytes_a_second():
    pairs = np.ones((thread_count(), 2, 2**24))
    return pairs.nbytes / best_time(lambda: parallel_map(lambda p: np.copyto(*p), pairs))[1]


def shares(task, arithmetic_peak, memory_peak):
    for states in STATES:
        problem = random_problem(states, "categorical", rows_for(states), ragged=True)
        rate = len(problem.values) / best_time(dagmm_calls(problem)[task])[1]
        moved = 8 * (1 + {"smooth": states, "decode": 1}.get(task, 0))
        arithmetic = rate * PASSES[task] * states**2 / arithmetic_peak
        yield f"{arithmetic:.0%}, {rate * moved / memory_peak:.0%}"


def main():
    sums, maxima = terms_a_second(SCALED, "add"), terms_a_second(LOGS, "maximum")
    memory = bytes_a_second()
    print(
        f"Peaks, in billions a second: {sums / 1e9:.0f} multiply-adds, {maxima / 1e9:.0f} "
        f"add-maxima, {memory / 1e9:.0f} bytes.\n"
    )
    rows = ([task, *shares(task, maxima if task == "decode" else sums, memory)] for task in TASKS)
    print_table(["Share of arithmetic, of memory", *map(str, STATES)], rows)


if __name__ == "__main__":
    main()
