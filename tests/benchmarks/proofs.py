"""The time that rewrites and proofs take. No peer has these calls, so each answer is only checked.

python -m tests.benchmarks.proofs            # every row
python -m tests.benchmarks.proofs 1,000      # the rows whose title has one of these texts
"""

import sys
from functools import partial
from itertools import permutations

import numpy as np

import dagmm
from dagmm import Gaussian, Model, zoo
from tests.benchmarks.timing import best_time, duration, print_table
from tests.proofs.joints import FORMULAS
from tests.proofs.test_real_outputs import sparse_tables
from tests.proofs.test_rewrites import DURATIONS, hmm
from tests.worked_example import HMM


def sparse_pair(size, family, same):
    """A chain with three moves a state, and a shuffled copy, with one row changed unless `same`."""
    start, moves, outputs = sparse_tables(size, family, ring=False)
    first, moves = hmm(start, moves, outputs, family), moves.copy()
    moves.data[moves.indptr[size // 2] :][:2] += 0 if same else [1e-4, -1e-4]
    order = np.random.default_rng(1).permutation(size)
    outputs = outputs[order] if family == 4 else {k: v[order] for k, v in outputs.items()}
    second = hmm(start[order], moves[order][:, order], outputs, family)
    return lambda: bool(dagmm.same_distribution(first, second, "o")) == same


def durations(proved):
    model = Model(DURATIONS, {"s": 3, "d": range(1, 5001), "o": 4}).randomize(0)
    if proved:
        return partial(dagmm.same_distribution, model, model.flatten(), "o")
    return lambda: len(model.flatten().labels["s"]) == 15_000


def merging(size):
    start, moves, outputs = sparse_tables(size, 4, ring=False)
    copies = np.arange(size).repeat(2)
    model = hmm(start[copies] / 2, moves[copies][:, copies] / 2, outputs[copies], 4)
    return lambda: len(model.minimize().labels["s"]) == size


def lattice():
    pairs = list(permutations([HMM, *FORMULAS.values()], 2))
    return lambda: sum(bool(dagmm.contains(a, b)) for a, b in pairs) == 7


def distance():
    a, b = (zoo.standard(8, Gaussian()).randomize(seed) for seed in (0, 1))
    return lambda: dagmm.divergence(a, b, 100, "o").value > 0


def rows():
    for size in 1000, 20_000:
        for name, family in ("4 labels", 4), ("Gaussian", Gaussian()):
            for same in True, False:
                title = f"same_distribution, {size:,} sparse states, {name}, {same}"
                yield title, partial(sparse_pair, size, family, same)
    yield "flatten, 3 states with durations to 5,000", partial(durations, False)
    yield "same_distribution of that and its flat form", partial(durations, True)
    yield "minimize, 40,000 states to half as many", partial(merging, 20_000)
    yield "contains, the paper's 20 pairs", lattice
    settled = zoo.standard(10, 10).randomize(0)
    yield "identifiable, 189 parameters", lambda: partial(dagmm.identifiable, settled, "o")
    yield "divergence, 8 Gaussian states, 100 rows", distance
    memm = "sum_i log P(s[i] | s[i-1], O)", "log P(S | O)", HMM
    yield "same_decision, a MEMM under the HMM", lambda: partial(dagmm.same_decision, *memm)


def measured(wanted):
    for title, prepare in rows():
        if not wanted or any(text in title for text in wanted):
            right, seconds = best_time(prepare())
            assert right, title
            yield title, duration(seconds)


if __name__ == "__main__":
    print_table(["Call", "Time"], measured(sys.argv[1:]))
