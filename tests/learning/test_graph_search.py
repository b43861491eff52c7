"""Learning a graph: against every graph of small problems, and on data from known models."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from itertools import chain, combinations, product
from math import log, prod

import numpy as np
import pandas as pd
import pytest

import dagmm
from dagmm import search
from tests.benchmarks.graph_search import edges_of, formula, is_recovered, random_model
from tests.cli.running import run


def counted_bic(data, sizes, child, parents, first, apart=0):
    """A variable's part of BIC, with a table for each position that a parent falls before."""
    counts, deepest = Counter(), max([first, apart, *(lag for _, lag in parents)])
    for rows in data:
        for t in range(first, len(rows[child])):
            given = tuple(rows[name][t - lag] for name, lag in parents if lag <= t)
            counts[min(t, deepest), given, rows[child][t]] += 1
    totals = Counter()
    for key, count in counts.items():
        totals[key[:2]] += count
    fit = sum(count * log(count / totals[key[:2]]) for key, count in counts.items())
    size = sum(prod(sizes[n] for n, lag in parents if lag <= t) for t in range(first, deepest + 1))
    return size * (sizes[child] - 1) * log(sum(len(rows[child]) for rows in data)) - 2 * fit


def least_bic(data, sizes, max_lag, given):
    """The best score of any graph."""
    best = {}
    for child in sizes:
        pool = [parent for parent in product(sizes, range(max_lag + 1)) if parent != (child, 0)]
        for parents in chain.from_iterable(combinations(pool, count) for count in range(5)):
            key = child, frozenset(name for name, lag in parents if not lag)
            score = min(
                counted_bic(data, sizes, child, parents, given.get(child, 0), apart)
                for apart in range(max_lag + 1 if len(data) >= 10 else 1)
            )
            best[key] = min(score, best.get(key, np.inf))
    totals = []
    for keys in product(*([key for key in best if key[0] == child] for child in sizes)):
        try:
            TopologicalSorter(dict(keys)).prepare()
        except CycleError:
            continue
        totals.append(sum(map(best.get, keys)))
    return min(totals)


def empty(variables, **options):
    return dagmm.Model(formula(dict.fromkeys(variables, ())), variables, **options)


def parents(model):
    """Each factor of a formula, with its parents in any order."""
    return {(str(f.child), *sorted(map(str, f.parents))) for f in model.definition.template.written}


@pytest.mark.parametrize("seed", range(8))
def test_the_best_of_all_graphs_is_found(seed):
    rng, max_lag = np.random.default_rng(seed), 1 + seed % 2
    sizes = {name: int(rng.integers(2, 4)) for name in "abc"[: 4 - max_lag]}
    graph = {"a": [("b", max_lag)], "b": [("a", 0), ("b", 1)], "c": [("a", 0), ("b", 0)]}
    truth = dagmm.Model(formula({name: graph[name] for name in sizes}), sizes).randomize(seed)
    table = truth.sample(6 if seed < 4 else 150, sequences=150 if seed < 4 else 6, seed=seed)
    table = table[rng.random(len(table)) < 0.97]
    given = {"a": 1} if seed % 3 == 0 else {}
    found = search(empty(sizes, condition_on=given), table, max_lag, by="sequence", prior=0)
    data = [rows.to_dict("list") for _, rows in table.groupby("sequence")]
    best = least_bic(data, sizes, max_lag, given)
    assert found.bic(table, by="sequence") == pytest.approx(best, abs=1e-6)
    start, *_, last = found.report.attempts
    parts = (counted_bic(data, sizes, name, (), given.get(name, 0)) for name in sizes)
    assert (start.score, last.score) == pytest.approx((sum(parts), best), abs=1e-6)
    assert last.formula == found.formula == found.report.candidates[0].name


@pytest.mark.parametrize("seed", range(6))
def test_a_sparse_template_is_recovered_from_a_wrong_graph(seed):
    truth, sizes = random_model("observed", seed)
    names = list(sizes)
    wrong = {
        name: [(name, 3), *((other, 0) for other in names[:i][-2:])] for i, name in enumerate(names)
    }
    found = search(dagmm.Model(formula(wrong)), truth.sample(20_000, seed=seed))
    assert is_recovered(edges_of(found), edges_of(truth))


def test_the_benchmark_tells_equivalent_graphs_from_others():
    chained = {"a": [], "b": [("a", 0)], "c": [("b", 0)]}
    assert is_recovered({"a": [("b", 0)], "b": [], "c": [("b", 0)]}, chained)
    assert not is_recovered({"a": [], "b": [("a", 0), ("c", 0)], "c": []}, chained)
    assert not is_recovered({"a": [], "b": [("a", 1)], "c": [("b", 0)]}, chained)


@pytest.mark.parametrize("gaps", [0, 0.05])
def test_an_unusual_start_is_not_taken_for_an_edge(gaps):
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=(300, 8))
    b = a ^ (rng.random(a.shape) < 0.1)
    b[:, 0] = 1
    data = pd.DataFrame({"a": a.ravel(), "b": b.ravel()}).mask(rng.random((a.size, 2)) < gaps)
    found, layout = dagmm.Model("P(a[t]) P(b[t])", {"a": 2, "b": 2}), {"lengths": [8] * 300}
    for _ in range(2):
        found = search(found, data, 1, **layout)
        assert found.formula == "P(a[t]) P(b[0] | a[0]) P(b[t] | a[t])" and not found.report.fixed
    assert found.report.attempts[0].score == pytest.approx(found.bic(data, **layout), abs=0.01)


def test_two_parents_that_tell_nothing_alone():
    a, b = np.random.default_rng(0).integers(2, size=(2, 2000))
    found = search(
        empty(dict.fromkeys("abc", 2)), {"a": a, "b": b, "c": np.roll(a, 1) ^ np.roll(b, 2)}
    )
    assert found.formula == "P(a[t]) P(b[t]) P(c[t] | a[t-1], b[t-2])"


def test_real_variables_inputs_and_statics():
    rng, rows, count = np.random.default_rng(0), 30, 80
    kind, dose = rng.integers(2, size=(count, 1)), rng.normal(size=(count, rows))
    mood, level = rng.random((count, rows)) < 0.2 + 0.6 * kind, rng.normal(size=(count, rows))
    for t in range(1, rows):
        level[:, t] += 0.6 * level[:, t - 1] + dose[:, t - 1] + 2 * mood[:, t]
    columns = {"kind": kind, "dose": dose, "mood": mood, "level": level, "noise": dose[::-1]}
    columns |= {"age": (kind + (rng.random(kind.shape) < 0.1)) % 2, "id": np.c_[:count]}
    data = pd.DataFrame({n: np.broadcast_to(x, dose.shape).ravel() for n, x in columns.items()})
    variables = {"level": dagmm.Gaussian(), "dose": dagmm.Input(), "noise": dagmm.Input()}
    start = dagmm.Model("P(kind) P(age) P(mood[t]) P(level[t] | dose[t], noise[t])", variables)
    found = search(start, data, 1, by="id", forbid="age -> kind")
    expected = (
        "P(kind) P(age | kind) P(mood[t] | kind) P(level[t] | level[t-1], dose[t-1], mood[t])"
    )
    assert parents(found) == parents(dagmm.Model(expected, {"dose": dagmm.Input()}))
    assert found.report.candidates[0].score == pytest.approx(found.bic(data, by="id"))


def test_gaps_are_summed_over(linked):
    data = pd.DataFrame(linked).mask(np.random.default_rng(0).random((1500, 3)) < 0.2)
    found = search(empty(dict.fromkeys("abc", 2)), data, 1, forbid="b[t] -> a[t]")
    assert found.formula == "P(a[t]) P(b[t] | a[t]) P(c[t] | b[t-1])"
    assert found.report.candidates[0].score == pytest.approx(found.bic(data))


def test_a_hidden_chain_is_found_from_no_edges():
    moves, outputs = [[0.9, 0.1], [0.15, 0.85]], [[0.85, 0.15], [0.1, 0.9]]
    truth = dagmm.Model(
        "P(s[t] | s[t-1]) P(a[t] | s[t]) P(b[t] | s[t]) P(c[t] | s[t], a[t-1])",
        dict.fromkeys("sabc", 2),
    ).randomize(0)
    truth.params = {"P(s[t] | s[t-1])": moves, "P(a[t] | s[t])": outputs, "P(b[t] | s[t])": outputs}
    truth.params["P(c[t] | s[t], a[t-1])"] = [[[0.9, 0.1], [0.5, 0.5]], [[0.5, 0.5], [0.1, 0.9]]]
    data = truth.sample(3000, seed=0)
    found = search(empty(dict.fromkeys("sabc", 2)), data, 1, hidden="s")
    assert parents(found) == parents(truth) and found.report.converged
    assert found.report.candidates[0].score == pytest.approx(found.bic(data, hidden="s"))


def test_a_form_that_is_the_same_model_is_not_fitted():
    """With most values missing, turning the one edge is worth a try, but changes nothing."""
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=3000)
    data = pd.DataFrame({"a": a, "b": a ^ (rng.random(3000) < 0.1)}).mask(
        rng.random((3000, 2)) < 0.6
    )
    report = search(dagmm.Model("P(a[t]) P(b[t] | a[t])"), data, 0).report
    outcomes = {each.formula: each.outcome for each in report.attempts}
    assert outcomes["P(a[t] | b[t]) P(b[t])"] == "same model"
    assert "P(a[t] | b[t]) P(b[t])" not in [each.name for each in report.candidates]


def test_a_switching_autoregression_is_found_from_a_plain_hmm():
    variables = {"s": 2, "y": dagmm.Gaussian()}
    truth = dagmm.Model("P(s[t] | s[t-1]) P(y[t] | s[t], y[t-1])", variables).randomize(0)
    truth.params["P(s[t] | s[t-1])"] = [[0.95, 0.05], [0.05, 0.95]]
    truth.params["P(y[t] | s[t], y[t-1])"] = {
        "intercept": [-1, 2],
        "slope": [[0.7], [-0.4]],
        "cov": [1, 0.5],
    }
    start = dagmm.Model("P(s[t] | s[t-1]) P(y[t] | s[t])", variables)
    assert parents(search(start, truth.sample(1500, seed=0)[["y"]], 1)) == parents(truth)
    assert not start.definition.params


def test_weights_count_as_repeated_sequences():
    truth, sizes = random_model("weak", 3)
    data = truth.sample(40, sequences=12, seed=0).assign(times=lambda rows: rows.sequence % 4)
    copies = [
        data[data.times > i].assign(sequence=lambda rows, i=i: rows.sequence + 99 * i)
        for i in range(3)
    ]
    weighted = search(empty(sizes), data, by="sequence", weights="times", prior=0)
    repeated = search(empty(sizes), pd.concat(copies), by="sequence", prior=0)
    assert weighted.formula == repeated.formula != empty(sizes).formula
    assert weighted.report.attempts[-1].score == pytest.approx(repeated.report.attempts[-1].score)


@pytest.fixture(scope="module")
def linked():
    """Data in which b follows a, and c follows the b before."""
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=1500)
    b = a ^ (rng.random(1500) < 0.1)
    return {"a": a, "b": b, "c": np.roll(b, 1) ^ (rng.random(1500) < 0.1)}


def test_the_direction_given_wins_a_tie(linked):
    for given in "P(a[t] | b[t]) P(b[t])", "P(a[t]) P(b[t] | a[t])":
        assert (
            search(dagmm.Model(f"{given} P(c[t])"), linked).formula == f"{given} P(c[t] | b[t-1])"
        )


def test_edges_can_be_kept_and_forbidden(linked):
    found = search(
        dagmm.Model("P(a[t]) P(b[t] | a[t]) P(c[t])"),
        linked,
        keep="c[t] -> c[t+2]",
        forbid=["a[t] -> b[t]", "b[t-1] -> c[t]"],
    )
    assert ("a[t]", "b[t]") in parents(found)
    assert "c[t-2]" in found.formula and "b[t-1]" not in found.formula


@pytest.mark.parametrize(
    ("written", "variables", "change", "why"),
    [
        ("P(c[t] | c[t-1])", {"c": dagmm.Categorical(2, allowed=[[1, 1], [1, 1]])}, None, "moves"),
        ("P(c[t] | c[t-1])", {"c": 2}, {"P(c[0])": "stationary"}, "stationary"),
        ("P(c[t] | a[t+1])", {}, None, "lead"),
        ("P(c[0]) P(c[t] | a[t])", {}, None, "position"),
    ],
)
def test_a_declaration_holds_a_variables_parents(linked, written, variables, change, why):
    start = dagmm.Model(f"P(a[t]) P(b[t]) {written}", variables, change)
    found = search(start, linked, 1)
    assert found.formula.endswith(written) and why in found.report.fixed["c"]
    assert found.formula != start.formula and "c keeps its parents" in str(found.report)


def test_the_command(linked, tmp_path):
    rows, best = tmp_path / "rows.csv", tmp_path / "best.json"
    pd.DataFrame(linked).to_csv(rows, index=False)
    options = "--max-lag", 1, "--keep", "a[t] -> b[t]", "-o", best
    assert "add b[t-1] -> c[t]" in run("search", "P(a[t]) P(b[t]) P(c[t])", rows, *options).output
    assert dagmm.load(best).formula == "P(a[t]) P(b[t] | a[t]) P(c[t] | b[t-1])"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_lag": -1}, dagmm.ParameterError, "max_lag"),
        ({"restart": 2}, dagmm.ParameterError, "restarts"),
        ({"keep": "z[t] -> a[t]"}, dagmm.ParameterError, "'z'"),
        ({"keep": "a[t+1] -> b[t]"}, dagmm.FormulaError, "earlier"),
        ({"keep": "a -> b[t]"}, dagmm.FormulaError, "earlier"),
        ({"keep": ["a[t] -> b[t]", "b[t] -> a[t]"]}, dagmm.FormulaError, "cycle"),
        ({"keep": "a[t] -> b[t]", "forbid": "a[t] -> b[t]"}, dagmm.ParameterError, "also in keep"),
    ],
)
def test_refusals(linked, options, error, message):
    with pytest.raises(error, match=message):
        search(empty(dict.fromkeys("abc", 2)), linked, **options)
