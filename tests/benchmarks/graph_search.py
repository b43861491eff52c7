"""How often `search` recovers a random sparse template from 20,000 rows, and how quickly.

    python -m tests.benchmarks.graph_search [KIND ...] [--first N] [--cases N]

| Kind | Templates |
|---|---|
| observed | 4 to 8 variables of 2 to 4 labels, with up to 3 parents each, at lags 0 to 2 |
| weak | the same, with no floor on an edge's strength |
| gaps | the same with 3 to 5 variables, and a tenth of the values missing |
| hidden | a hidden chain of 2 or 3 states, with 3 children among 4 sparsely linked variables |

The search starts from a graph with no edges.

Rows of tables are uniform draws, but a table is drawn again until each parent moves its child's
distribution by 0.2 on average, in total variation. A graph is recovered if its unrolled network has
the true one's skeleton and colliders, once a hidden chain is moved by a row if need be. On complete
data pyAgrum's `KTBNLearner` runs too, with BIC and greedy hill climbing. It reads a CSV file, which
is written beforehand.
"""

import argparse
import re
import tempfile
from itertools import combinations
from statistics import median

import numpy as np

import dagmm
from tests.benchmarks.timing import duration, print_table, timed

ROWS, MAX_LAG, STRENGTH, HIDDEN = 20_000, 2, 0.2, "s"


def formula(graph):
    """Spell a dict from each child to its parents, as (name, lag)."""
    given = {
        child: ", ".join(f"{name}[t-{lag}]".replace("-0", "") for name, lag in parents)
        for child, parents in graph.items()
    }
    return " ".join(f"P({child}[t] | {own})".replace(" | )", ")") for child, own in given.items())


def edges_of(model):
    """Undo `formula`."""
    factors = re.findall(r"P\((\w+)\[t\]([^)]*)\)", model.formula)
    return {
        child: [(name, int(lag or 0)) for name, lag in re.findall(r"(\w+)\[t-?(\d*)\]", given)]
        for child, given in factors
    }


def table(shape, strength, rng):
    while True:
        drawn = rng.dirichlet(np.ones(shape[-1]), shape[:-1])
        moves = (
            np.mean(
                [
                    abs(a - b).sum(-1).mean() / 2
                    for a, b in combinations(np.moveaxis(drawn, i, 0), 2)
                ]
            )
            for i in range(len(shape) - 1)
        )
        if all(move >= strength for move in moves):
            return drawn


def random_model(kind, seed):
    """Return a model of this kind, and its variables' sizes."""
    rng = np.random.default_rng(seed)
    count = {"hidden": 4, "gaps": rng.integers(3, 6)}.get(kind, rng.integers(4, 9))
    order = rng.permutation(list("abcdefgh"[:count])).tolist()
    sizes, graph = {name: int(rng.integers(2, 5)) for name in sorted(order)}, {}
    for place, name in enumerate(order):
        pool = [(other, 0) for other in order[:place]] * 2  # edges within a row are the hard ones
        pool += [(other, lag) for other in order for lag in range(1, MAX_LAG + 1)]
        many = rng.choice(4, p=[0.5, 0.5, 0, 0] if kind == "hidden" else [0.1, 0.4, 0.4, 0.1])
        graph[name] = sorted({pool[i] for i in rng.choice(len(pool), many, replace=False)})
    if kind == "hidden":
        sizes[HIDDEN], graph[HIDDEN] = int(rng.integers(2, 4)), [(HIDDEN, 1)]
        graph[HIDDEN] += [(order[rng.integers(count)], 1)] * int(rng.random() < 0.3)
        for name in rng.permutation(order)[:3].tolist():
            graph[name].append((HIDDEN, 0))
    model = dagmm.Model(formula(graph), sizes).randomize(seed)
    for name, parents in graph.items():
        shape = tuple(sizes[other] for other, _ in (*parents, (name, 0)))
        model.params[formula({name: parents})] = table(shape, STRENGTH * (kind != "weak"), rng)
    return model, sizes


def pattern(graph, shift=0):
    """Return the skeleton and the colliders of a graph's unrolled network, up to shifts in time."""

    def at_no_time(*nodes):
        nodes = [(name, lag + shift * (name == HIDDEN)) for name, lag in nodes]
        least = min(lag for _, lag in nodes)
        return [(name, lag - least) for name, lag in nodes]

    def link(*nodes):
        return frozenset(at_no_time(*nodes))

    skeleton = {link((child, 0), parent) for child, own in graph.items() for parent in own}
    colliders = (
        at_no_time((child, 0), *pair)
        for child, own in graph.items()
        for pair in combinations(own, 2)
        if link(*pair) not in skeleton
    )
    return skeleton, {(child, frozenset(pair)) for child, *pair in colliders}


def is_recovered(found, truth):
    return any(pattern(found, shift) == pattern(truth) for shift in (0, 1, -1))


def by_pyagrum(data):
    from pyagrum import ktbn

    def learn(folder):
        learner = ktbn.KTBNLearner(folder, "rows", 1, MAX_LAG + 1, set())
        learner.useScoreBIC().useGreedyHillClimbing().useSmoothingPrior(1e-3)
        return learner.learnKTBN().arcs()

    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(f"{folder}/rows1.csv", index=False)
        arcs, seconds = timed(learn, folder)
    return {
        name: [(parent, MAX_LAG - t) for (parent, t), child in arcs if child == (name, MAX_LAG)]
        for name in data
    }, seconds


def trial(kind, seed):
    """Return whether the graph was recovered, whether the score is as good, and the seconds."""
    truth, sizes = random_model(kind, seed)
    data = truth.sample(ROWS, seed=seed)[[name for name in sizes if name != HIDDEN]]
    if kind == "gaps":
        data = data.mask(np.random.default_rng(seed).random(data.shape) < 0.1)
    start, hidden = dagmm.Model(formula(dict.fromkeys(sizes, ())), sizes), sizes.keys() & {HIDDEN}
    found, seconds = timed(dagmm.search, start, data, MAX_LAG, hidden=hidden)
    result = [is_recovered(edges_of(found), edges_of(truth)), seconds]
    result.append(result[0] or found.bic(data) <= truth.fit(data, restarts=1).bic(data) + 1)
    if kind in ("observed", "weak"):
        graph, seconds = by_pyagrum(data)
        result += [is_recovered(graph, edges_of(truth)), seconds]
    return result


def row(kind, seeds):
    recovered, seconds, as_good, *peer = np.array([trial(kind, seed) for seed in seeds]).T
    cells = [kind, f"{recovered.sum():.0f} of {len(seeds)}", f"{as_good.sum():.0f}"]
    cells.append(duration(median(seconds)))
    if not peer:
        return [*cells, "", "", ""]
    ratios = peer[1] / seconds
    spread = f"{median(ratios):.1f}x, least {ratios.min():.1f}x"
    return [*cells, f"{peer[0].sum():.0f}", duration(median(peer[1])), spread]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("kinds", nargs="*", default=["observed", "weak", "gaps", "hidden"])
    parser.add_argument("--first", type=int, default=2000, help="Seeds below 2,000 were tuned on.")
    parser.add_argument("--cases", type=int, default=50)
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.cases)
    trial("observed", 0)  # the imports of both
    header = ["Kind", "Recovered", "BIC as good", "Median", "pyAgrum recovered", "Median", "Ratio"]
    print_table(header, (row(kind, seeds) for kind in arguments.kinds))
