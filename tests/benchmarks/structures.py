"""Models with structure to exploit, beside the peers: `python -m tests.benchmarks.structures`."""

import numpy as np
from numpy.testing import assert_allclose

from dagmm import zoo
from dagmm.graph import parse_factor
from tests.benchmarks.contenders import TASKS, dagmm_calls, dynamax_calls, hmmlearn_calls
from tests.benchmarks.grid import check
from tests.benchmarks.problems import random_problem
from tests.benchmarks.timing import best_time, compared, print_table


def pyagrum_smoother(model, symbols, targets):
    """Return a call that smooths with `KTBNInference`, for a model with lags of one step."""
    import pyagrum
    from pyagrum.ktbn import KTBN, KTBNInference

    network = KTBN(2)
    for name, labels in model.labels.items():
        network.addTemporal(pyagrum.RangeVariable(name, name, 0, len(labels) - 1))
    tables = {}
    for text in model.factors:
        factor = parse_factor(text)
        slices = [0] if not factor.repeats else [1] if any(r.at for r in factor.refs) else [0, 1]
        for t in slices:
            nodes = [f"{ref.name}[{ref.at + t}]" for ref in factor.refs]
            tables[nodes[-1]] = nodes, model.params[text]
            for parent in nodes[:-1]:
                network.addArc(parent, nodes[-1])
    for child, (nodes, table) in tables.items():
        theirs = network.cpt(child)
        theirs.fillWith(table.transpose([*map(nodes.index, theirs.names[::-1])]).ravel().tolist())

    def smooth():
        inference = KTBNInference(network)
        for name in targets:
            inference.addTarget(name)
        inference.addObservations({("o", t): symbol for t, symbol in enumerate(symbols.tolist())})
        inference.makeInference(len(symbols))
        return [[row.tolist() for row in inference.posteriors(name)] for name in targets]

    return smooth


def beside_pyagrum(title, model, rows, targets):
    symbols = model.sample(rows, seed=0)["o"].to_numpy()
    ours, seconds = best_time(lambda: list(model.smooth(symbols).values()))
    theirs, peer_seconds = best_time(pyagrum_smoother(model, symbols, targets))
    assert_allclose(ours, theirs, atol=1e-9)
    return compared(f"{title}, smoothing {rows:,} rows", seconds, "pyAgrum", peer_seconds)


def beside_dense_peers(title, problem, peers):
    ours = dagmm_calls(problem)
    for task in TASKS:
        answer, seconds = best_time(ours[task], warm_up=0.15)
        times = {}
        for peer, calls in peers.items():
            theirs, times[peer] = best_time(calls[task])
            check(task, peer, problem, answer, theirs)
        fastest = min(times, key=times.get)
        yield compared(f"{title}: {task}", seconds, fastest, times[fastest])


def band(states, weights, first=0):
    moves = sum(np.eye(states, k=k) * weight for k, weight in enumerate(weights, first))
    return moves / moves.sum(1, keepdims=True)


def left_to_right(states, dimensions, ragged, rows=100_000):
    moves = band(states, [1, states / (30 if ragged else rows)])
    problem = random_problem(
        states, "gaussian", rows, ragged, dimensions=dimensions, transition=moves
    )
    title = f"Left-to-right, {states} states, {dimensions}-D, {'ragged' if ragged else 'long'}"
    return beside_dense_peers(title, problem, {"hmmlearn, log": hmmlearn_calls(problem, "log")})


def banded():
    problem = random_problem(1000, "categorical", 2000, False, transition=band(1000, [1] * 5, -2))
    problem.start = np.full(1000, 1e-3)
    peers = {"hmmlearn": hmmlearn_calls(problem), "dynamax": dynamax_calls(problem)}
    return beside_dense_peers("1,000 states in a band of 5, 2,000 rows", problem, peers)


def gaps():
    model = zoo.output_dependent(3, 20).randomize(0)
    whole = model.sample(1_000_000, seed=0)["o"].to_numpy(float)
    gappy = np.where(np.random.default_rng(0).random(len(whole)) < 0.01, np.nan, whole)
    calls = {"likelihood": model.log_likelihood, "smooth": model.smooth, "decode": model.decode}
    for task, call in calls.items():
        seconds = [best_time(lambda call=call, data=data: call(data))[1] for data in (gappy, whole)]
        yield compared(
            f"HMMSDO, 1,000,000 rows, 1% gaps: {task}", seconds[0], "no gaps", seconds[1]
        )


def durations():
    models = zoo.explicit_duration(5, 20, max_duration=50), zoo.standard(250, 20)
    symbols = np.random.default_rng(0).integers(20, size=100_000)
    for model in models:
        model.randomize(0)
    seconds = [best_time(lambda m=m: m.copy().fit(symbols, max_iter=1, tol=0))[1] for m in models]
    title = "5 states with durations to 50, 100,000 rows: em"
    return compared(title, seconds[0], "250 dense states", seconds[1])


def rows():
    yield beside_pyagrum("HMMSDO", zoo.output_dependent(3, 20).randomize(0), 20_000, ["s"])
    factorial = zoo.factorial(8, 20, chains=3).randomize(0)
    yield beside_pyagrum("Three chains of 8", factorial, 2000, ["s1", "s2", "s3"])
    yield from left_to_right(5, 12, ragged=True)
    yield from left_to_right(10, 12, ragged=False)
    yield from left_to_right(4, 1, ragged=False)
    yield from banded()
    yield from gaps()
    yield durations()


if __name__ == "__main__":
    print_table(["Work", "dagmm", "Against", "Its time", "Ratio"], rows())
