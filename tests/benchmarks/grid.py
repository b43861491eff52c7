"""Time the public calls beside hmmlearn, dynamax and pomegranate, after checking their answers.

python -m tests.benchmarks.grid [--states 4 16] [--outputs gaussian] [--chart grid.svg]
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
from tests.benchmarks.timing import best_time, print_table

STATES = (2, 4, 7, 16, 33, 64, 256)
OUTPUTS = ("categorical", "letters", "gaussian", "full", "mixture")
SHAPES = ("long", "ragged")
# pomegranate steps through one sequence in Python, and holds rows × states² numbers for a batch.
STEPPING_ROWS, BATCH_ENTRIES = 1000, 2**27
PROBED_ROWS, SLOW_SECONDS = 3000, 0.01
SETTLING_SECONDS = 0.15  # the last peer's threads spin for a while


def rows_for(states):
    return 300_000 if states <= 16 else 100_000 if states <= 64 else 30_000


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
        slow = best_time(PEERS[peer](prefix)[task], most_seconds=0.01)[1] > SLOW_SECONDS
        return prefix if slow else problem
    if peer == "pomegranate" and len(problem.lengths) == 1:
        return problem.first_rows(STEPPING_ROWS)
    if peer == "pomegranate" and task in ("smooth", "em"):
        return problem.first_rows(BATCH_ENTRIES // problem.states**2)
    return problem


def measure(output, states, shape, seed):
    """Yield a record for each task, with each library's nanoseconds a row."""
    problem = random_problem(states, output, rows_for(states), shape == "ragged", seed)
    for task in TASKS:
        ours = dagmm_calls(problem)[task]
        times = {"dagmm": best_time(ours, SETTLING_SECONDS)[1] / len(problem.values)}
        for peer in PEERS:
            own = prefix_for(peer, task, problem)
            theirs, seconds = best_time(PEERS[peer](own)[task])
            check(task, peer, own, dagmm_calls(own)[task](), theirs)
            times[peer] = seconds / len(own.values)
        cell = {"output": output, "states": states, "shape": shape, "task": task}
        yield cell | {name: seconds * 1e9 for name, seconds in times.items()}


def speedup(record):
    return min(record[peer] for peer in PEERS) / record["dagmm"]


def summarise(records, states):
    def cell(record):
        fastest = min(PEERS, key=record.get)
        return f"{speedup(record):.1f} ({record['dagmm']:,.0f} ns, {fastest[0]})"

    lines = {}
    for record in records:
        lines.setdefault((record["output"], record["shape"], record["task"]), []).append(record)
    rows = ([*key, *map(cell, line)] for key, line in lines.items())
    print_table(["Output", "Sequences", "Task", *map(str, states)], rows)
    ratios = [speedup(record) for record in records]
    print(
        f"\n{len(ratios)} cells: geometric mean {geometric_mean(ratios):.1f}x, "
        f"least {min(ratios):.1f}x, {sum(ratio < 4 for ratio in ratios)} under 4x."
    )
    print(", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", *PEERS)))


def draw(records, states, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5), layout="constrained")
    panels = figure.subplots(len(SHAPES), len(TASKS), sharex=True, sharey=True)
    for axes, (shape, task) in zip(panels.flat, product(SHAPES, TASKS), strict=True):
        for output in OUTPUTS:
            line = [
                r for r in records if (r["output"], r["shape"], r["task"]) == (output, shape, task)
            ]
            axes.loglog([r["states"] for r in line], list(map(speedup, line)), ".-", label=output)
        axes.axhline(4, color="grey", linestyle=":")
        axes.set_title(f"{task}, {shape}")
        axes.set_xticks(states, map(str, states))
        axes.set_yticks([1, 4, 10, 40, 100], ["1", "4", "10", "40", "100"])
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(OUTPUTS))
    figure.supxlabel("states")
    figure.supylabel("times faster than the fastest peer")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, nargs="+", default=STATES)
    parser.add_argument("--outputs", choices=OUTPUTS, nargs="+", default=OUTPUTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="write every library's times here")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    records = []
    for cell in product(options.outputs, options.states, SHAPES):
        records += measure(*cell, options.seed)
        if options.json:
            options.json.write_text(json.dumps(records))
    summarise(records, options.states)
    if options.chart:
        draw(records, options.states, options.chart)


if __name__ == "__main__":
    main()
