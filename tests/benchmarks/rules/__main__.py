"""Structured models against loops written by hand for each: `python -m tests.benchmarks.rules`.

Each model is that of an example. Its rival is the textbook algorithm in plain Numba, with no
pruning, on one core. Both sides get their data as arrays, and must give the same answer.
Name models or tasks to pick some, as in `genes robot:decode --size 0.1`.
"""

import argparse
from importlib import import_module
from statistics import geometric_mean

from numpy.testing import assert_allclose

from tests.benchmarks.timing import duration, first_and_best, print_table

MODELS = ("genes", "haplotypes", "profile", "robot", "words")


def rows(picked, size, ratios):
    for name, _, wanted in (choice.partition(":") for choice in picked):
        for title, ours, loops in import_module(f"{__package__}.{name}").tasks(size):
            if wanted not in title:
                continue
            (found, first, seconds), (expected, their_first, theirs) = map(
                first_and_best, (ours, loops)
            )
            for one, other in zip(found, expected, strict=True):
                assert_allclose(one, other, rtol=1e-9, atol=1e-9, err_msg=title)
            ratios.append(theirs / seconds)
            times = map(duration, (first, their_first, seconds, theirs))
            yield title, *times, f"{ratios[-1]:.2f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picked", nargs="*", default=MODELS)
    parser.add_argument("--size", type=float, default=1, help="the share of the rows to use")
    options, ratios = parser.parse_args(), []
    header = ["Work", "dagmm, first call", "Loops, first call", "dagmm", "Loops", "dagmm is"]
    print_table(header, rows(options.picked, options.size, ratios))
    print(f"\nGeometric mean: {geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
