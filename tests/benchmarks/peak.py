"""How near the dense kernels come to the machine's limits: `python -m tests.benchmarks.peak`.

The arithmetic peak is that of a loop on registers alone, and the memory peak that of a large copy,
each on every core. The calls are the public ones, on the grid's categorical data: ragged, and the
small cells of about 100 states.
"""

import numpy as np

from dagmm.engine.jit.code import LOGS, SCALED, Builder, compiled
from dagmm.engine.jit.code.machine import target
from dagmm.support.threads import parallel_map, thread_count
from tests.benchmarks.contenders import TASKS, dagmm_calls
from tests.benchmarks.grid import rows_for, small_problems
from tests.benchmarks.problems import random_problem
from tests.benchmarks.timing import best_time, print_table, race

STATES, WIDE = (2, 4, 16, 64, 256), 90
PASSES = {"likelihood": 1, "smooth": 2, "decode": 1, "em": 3}  # over the transitions, for each row
ROUNDS = 5_000_000


def peak_loop(arithmetic, combine):
    """Return a call that does nothing but multiply-adds, or add-maxima, and how many it does."""
    code, width, cores = Builder(), target().register_floats, thread_count()
    numbers = code.numbers("numbers", arithmetic)
    total, factor = code.variable("total", numbers.load(0, width)), code.let("by", numbers.load(0))
    with code.loop("round", 0, ROUNDS):
        code.set(total, (total * factor).combined(combine, factor))
    code.store(numbers, 0, total)
    kernel, arguments = compiled(code.finish()), [(np.full(width, 0.5),) for _ in range(cores)]
    return lambda: parallel_map(kernel, arguments), cores * ROUNDS * width


def bytes_a_second():
    pairs = np.ones((thread_count(), 2, 2**24))
    return pairs.nbytes / best_time(lambda: parallel_map(lambda p: np.copyto(*p), pairs))[1]


def share(problem, task, loop, terms, memory_peak):
    seconds, peak = race(dagmm_calls(problem)[task], {"loop": loop}, {"loop": terms})
    rate = len(problem.values) / seconds
    moved = 8 * (1 + {"smooth": problem.states, "decode": 1}.get(task, 0))
    arithmetic = rate * PASSES[task] * problem.states**2 * peak["loop"]
    return f"{arithmetic:.0%}, {rate * moved / memory_peak:.0%}"


def main():
    sums, maxima = peak_loop(SCALED, "add"), peak_loop(LOGS, "maximum")
    rates, memory = [terms / best_time(loop)[1] for loop, terms in (sums, maxima)], bytes_a_second()
    print(
        f"Peaks, in billions a second: {rates[0] / 1e9:.0f} multiply-adds, {rates[1] / 1e9:.0f} "
        f"add-maxima, {memory / 1e9:.0f} bytes.\n"
    )
    problems = {str(k): random_problem(k, "categorical", rows_for(k), ragged=True) for k in STATES}
    problems |= {
        name: own for _, name, own in small_problems("categorical", 0) if own.states > WIDE
    }

    def row(task):
        peak = maxima if task == "decode" else sums
        return [task, *(share(own, task, *peak, memory) for own in problems.values())]

    print_table(["Share of arithmetic, of memory", *problems], map(row, TASKS))


if __name__ == "__main__":
    main()
