"""Time the public calls beside hmmlearn, dynamax and pomegranate, after checking their answers.

python -m tests.benchmarks.grid [--parts small] [--outputs gaussian] [--chart grid.png]
"""

import argparse
import json
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from tests.benchmarks.contenders import PEERS, TASKS, dagmm_calls
from tests.benchmarks.problems import random_problem
from tests.benchmarks.timing import best_time, print_table, race

STATES = (2, 4, 7, 16, 33, 64, 256)
OUTPUTS = ("categorical", "letters", "gaussian", "full", "mixture")
SHAPES = ("long", "ragged")
SMALL = (  # sequences, the rows of each, and states
    (2000, 40, 5),
    (4000, 40, 8),
    (3000, 40, 12),
    (30, 150, 96),
    (50, 150, 110),
    (200, 100, 3),
    (100, 100, 24),
    (1, 20_000, 6),
    (1, 5000, 40),
)
TARGET = 5
# pomegranate steps through one sequence in Python, and holds rows × states² numbers for a batch.
STEPPING_ROWS, BATCH_ENTRIES = 1000, 2**27
PROBED_ROWS, SLOW_SECONDS = 3000, 0.01
SETTLING_SECONDS = 0.15  # the last peer's threads spin for a while


def rows_for(states):
    return 300_000 if states <= 16 else 100_000 if states <= 64 else 30_000


def large_problems(output, seed):
    """Yield the title of each problem's line of the table, that of its column, and the problem."""
    for shape, states in product(SHAPES, STATES):
        yield (
            shape,
            states,
            random_problem(states, output, rows_for(states), shape == "ragged", seed),
        )


def small_problems(output, seed):
    for count, rows, states in SMALL:
        problem = random_problem(states, output, count * rows, False, seed, sequences=count)
        yield "equal", f"{count:,} × {rows:,}, {states}", problem


PARTS = {"small": small_problems, "large": large_problems}


def check(task, peer, problem, ours, theirs):
    if task != "decode":
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-6, err_msg=f"{peer} {task}")
        return
    # Paths may tie, so their scores are compared. Padding changes dynamax's shorter paths.
    lengths, model = problem.lengths, problem.model()
    whole = lengths == lengths.max() if peer == "dynamax" else slice(None)
    values = problem.frame["o"] if problem.output == "letters" else problem.values
    scores = [
        model.log_likelihood({"o": values, "s": path}, "sequence", lengths=lengths)
        for path in (np.asarray(ours), theirs.astype(int))
    ]
    np.testing.assert_allclose(scores[0][whole], scores[1][whole], rtol=1e-9, err_msg=peer)


def prefix_for(peer, task, problem):
    """Return the rows to time a peer on: fewer where all would take minutes and cost it no less."""
    if peer == "hmmlearn":
        prefix = problem.first_rows(PROBED_ROWS)
        slow = best_time(PEERS[peer](prefix)[task], 0, 0.01, 0)[1] > SLOW_SECONDS
        return prefix if slow else problem
    if peer == "pomegranate" and len(problem.lengths) == 1:
        return problem.first_rows(STEPPING_ROWS)
    if peer == "pomegranate" and task in ("smooth", "em"):
        return problem.first_rows(BATCH_ENTRIES // problem.states**2)
    return problem


def measure(problem, task):
    """Return each library's nanoseconds a row."""
    calls, rows = {}, {}
    for peer in PEERS:
        own = prefix_for(peer, task, problem)
        calls[peer], rows[peer] = PEERS[peer](own)[task], len(own.values) / 1e9
        check(task, peer, own, dagmm_calls(own)[task](), calls[peer]())
    best_time(ours := dagmm_calls(problem)[task], SETTLING_SECONDS, 1e-9, 0)
    seconds, times = race(ours, calls, rows)
    return {"dagmm": seconds * 1e9 / len(problem.values), **times}


def speedup(record):
    return min(record[peer] for peer in PEERS) / record["dagmm"]


def tabulate(records):
    def cell(record):
        fastest = min(PEERS, key=record.get)
        return f"{speedup(record):.1f} ({record['dagmm']:,.0f}, {fastest[0]})"

    lines = {}
    for record in records:
        lines.setdefault((record["output"], record["shape"], record["task"]), []).append(record)
    columns = dict.fromkeys(str(record["column"]) for record in records)
    rows = ([*key, *map(cell, line)] for key, line in lines.items())
    print_table(["Output", "Sequences", "Task", *columns], rows)


def summarise(title, records):
    ratios = [speedup(record) for record in records]
    print(
        f"\n{title}, {len(ratios)} cells: geometric mean {geometric_mean(ratios):.1f}x, least "
        f"{min(ratios):.1f}x, {sum(ratio < TARGET for ratio in ratios)} under {TARGET}x.\n"
    )


def draw(records, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 6.5), layout="constrained")
    shapes = list(dict.fromkeys(record["shape"] for record in records))
    panels = figure.subplots(len(shapes), len(TASKS), sharex=True, sharey=True)
    for axes, (shape, task) in zip(panels.flat, product(shapes, TASKS), strict=True):
        for output in OUTPUTS:
            line = [
                r for r in records if (r["output"], r["shape"], r["task"]) == (output, shape, task)
            ]
            style = "." if shape == "equal" else ".-"
            axes.loglog([r["states"] for r in line], list(map(speedup, line)), style, label=output)
        axes.axhline(TARGET, color="grey", linestyle=":")
        axes.set_title(f"{task}, {shape}")
        axes.set_xticks(STATES, map(str, STATES))
        axes.set_yticks([1, 5, 10, 40, 100], ["1", "5", "10", "40", "100"])
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(OUTPUTS))
    figure.supxlabel("states")
    figure.supylabel("times faster than the fastest peer")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--outputs", choices=OUTPUTS, nargs="+", default=OUTPUTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="write every library's times here")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    records = []
    for part in options.parts:
        first = len(records)
        for output in options.outputs:
            for shape, column, problem in PARTS[part](output, options.seed):
                cell = {
                    "output": output,
                    "shape": shape,
                    "column": column,
                    "states": problem.states,
                }
                records += [cell | {"task": task} | measure(problem, task) for task in TASKS]
                if options.json:
                    options.json.write_text(json.dumps(records))
        tabulate(records[first:])
        summarise(part, records[first:])
    summarise("all", records)
    print(", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", *PEERS)))
    if options.chart:
        draw(records, options.chart)


if __name__ == "__main__":
    main()
