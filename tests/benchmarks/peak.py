"""How near the dense kernels come to the machine's limits: `python -m tests.benchmarks.peak`.

The arithmetic peak is that of a loop on registers alone, and the memory peak that of a large copy,
each on every core. The calls are the public ones, on ragged categorical data.
"""

import numpy as np

from dagmm.engine.jit.code import LOGS, SCALED, Builder, compiled
from dagmm.engine.jit.code.machine import target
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
    code, width, cores = Builder(), target().register_floats, thread_count()
    numbers = code.numbers("numbers", arithmetic)
    total, factor = code.variable("total", numbers.load(0, width)), code.let("by", numbers.load(0))
    with code.loop("round", 0, ROUNDS):
        code.set(total, (total * factor).combined(combine, factor))
    code.store(numbers, 0, total)
    kernel, arguments = compiled(code.finish()), [(np.full(width, 0.5),) for _ in range(cores)]
    _, seconds = best_time(lambda: parallel_map(kernel, arguments))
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
