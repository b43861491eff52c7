"""The questions that any chain can be asked. Rows of results are rows of the data."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from dagmm.arrays import Floats, Ints
from dagmm.compiler import Plan, Scope
from dagmm.engine.banks import Totals, project
from dagmm.engine.chain import Chain, Sequences, Term
from dagmm.engine.driver import drive
from dagmm.engine.program import Program, Query, Run, plan_of
from dagmm.engine.selection import choose
from dagmm.errors import DataError, ImpossibleEvidence
from dagmm.limits import MAX_RESULT_ENTRIES, check_entries

_SCORE = Query("score")


class Filtered(NamedTuple):
    """The forward messages' marginals, and what each row adds to its sequence's score."""

    marginals: list[Floats]
    increments: Floats


def plan(chain: Chain, maximised: Collection[str] = (), kept: Scope = ()) -> Plan:
    """Return the plan that scores the chain, or with `maximised` and `kept` decodes it."""
    return plan_of(chain, Query("score", (), frozenset(maximised), kept))


def log_likelihood(chain: Chain, data: Sequences, engine: str = "auto") -> Floats:
    """Return the log of each sequence's total weight, which may be -inf."""
    return _answer(Program.of(chain, _SCORE), Run(data), engine)[0]


def filtered(
    chain: Chain, data: Sequences, scopes: Iterable[Scope], engine: str = "auto"
) -> list[Floats]:
    """Return (rows, *scope) probabilities under the weights of the rows so far."""
    return _marginals(chain, data, Query("filter", tuple(scopes)), engine)


def log_filtered(
    chain: Chain,
    data: Sequences,
    scopes: Iterable[Scope] = (),
    engine: str = "auto",
    maximised: Collection[str] = (),
) -> Filtered:
    """Return what `filtered` does as logarithms, exact however small, with each row's increment.

    Both are -inf from the row where a sequence becomes impossible. With every variable
    `maximised`, maxima replace sums throughout.
    """
    scopes = tuple(scopes)
    query = Query("filter", scopes, frozenset(maximised), increments=True, logs=bool(scopes))
    program = Program.of(chain, query)
    run = Run(data, _marginal_arrays(program, data), np.empty(int(data.bounds[-1])))
    _answer(program, run, engine)
    assert run.increments is not None
    return Filtered(_shaped(program, run), run.increments)


def smoothed(
    chain: Chain, data: Sequences, scopes: Iterable[Scope], engine: str = "auto"
) -> list[Floats]:
    """Return (rows, *scope) probabilities under the weights of all rows."""
    return _marginals(chain, data, Query("smooth", tuple(scopes)), engine)


def log_smoothed(
    chain: Chain, data: Sequences, scopes: Iterable[Scope], engine: str = "auto"
) -> list[Floats]:
    """Return what `smoothed` does as logarithms, exact however small."""
    return _marginals(chain, data, Query("smooth", tuple(scopes), logs=True), engine)


def expected(
    chain: Chain, data: Sequences, engine: str = "auto"
) -> tuple[Floats, dict[Term, dict[str, Floats]]]:
    """Return the scores, and each term's posterior sums.

    A `Lookup` gets "counts", shaped like its table; a `Computed` gets what it collected.
    """
    program = Program.of(chain, Query("expect"))
    scores, totals = _answer(program, Run(data), engine)
    _require_possible(chain, data, scores, engine)
    sums: dict[Term, dict[str, Floats]] = {}
    for key, total in totals.items():
        if isinstance(key, int):
            for term, counts in program.banks[key].split_counts(total):
                sums[term] = {"counts": counts}
        else:
            sums.setdefault(key[0], {})[key[1]] = total
    return scores, sums


def decoded(
    chain: Chain, data: Sequences, names: Collection[str], engine: str = "auto", kept: Scope = ()
) -> tuple[Floats, dict[str, Ints]]:
    """Return each sequence's best score, and the states of `names` there.

    Other variables are summed out. That is exact if `kept` comes from `maximisation_delays`.
    """
    return _path(chain, Run(data), Query("decode", (), frozenset(names), kept), engine)


def sampled(
    chain: Chain, data: Sequences, rng: np.random.Generator, engine: str = "auto"
) -> dict[str, Ints]:
    """Return one joint draw of every variable for each sequence, in proportion to its weight."""
    query = Query("sample")
    uniforms = rng.random((int(data.bounds[-1]), Program.of(chain, query).draws))
    return _path(chain, Run(data, uniforms=uniforms), query, engine)[1]


def _answer(program: Program, run: Run, engine: str) -> tuple[Floats, Totals]:
    bounds = run.data.bounds
    runner = choose(program, engine, run.data)
    scores, totals = drive(runner, program.query, run)
    if not scores.max() < np.inf:
        place = run.data.locate(int(bounds[np.argmin(scores < np.inf)]))
        raise DataError(
            f"A density is infinite or undefined somewhere from {place} on. "
            "Check that sequence for values at the edge of their family's range."
        )
    return scores, totals


def _marginals(chain: Chain, data: Sequences, query: Query, engine: str) -> list[Floats]:
    program = Program.of(chain, query)
    run = Run(data, _marginal_arrays(program, data))
    _require_possible(chain, data, _answer(program, run, engine)[0], engine)
    return _shaped(program, run)


def _marginal_arrays(program: Program, data: Sequences) -> list[Any]:
    rows, plan = int(data.bounds[-1]), program.plan
    sizes = [plan.size(scope) for scope in program.query.scopes]
    check_entries(rows * sum(sizes), "The result", "Pass fewer rows at a time.", MAX_RESULT_ENTRIES)
    if not plan.known:
        return [np.empty((rows, size)) for size in sizes]
    # An engine may skip the states that the data rules out.
    return [np.full((rows, size), -np.inf if program.query.logs else 0.0) for size in sizes]


def _shaped(program: Program, run: Run) -> list[Floats]:
    plan = program.plan
    return [
        project(output.reshape(-1, *plan.shape(step.result.axes)), step.result.axes, scope)
        for output, step, scope in zip(
            run.outputs, program.marginals, program.query.scopes, strict=True
        )
    ]


def _path(chain: Chain, run: Run, query: Query, engine: str) -> tuple[Floats, dict[str, Ints]]:
    program = Program.of(chain, query)
    run.outputs = [np.empty(int(run.data.bounds[-1]), np.int64) for _ in program.traced]
    scores = _answer(program, run, engine)[0]
    _require_possible(chain, run.data, scores, engine)
    return scores, {a.name: states for a, states in zip(program.traced, run.outputs, strict=True)}


def _require_possible(chain: Chain, data: Sequences, scores: Floats, engine: str) -> None:
    if scores.min() == -np.inf:
        increments = log_filtered(chain, data, engine=engine).increments
        raise impossible(data, int(np.argmax(increments == -np.inf)))


def impossible(data: Sequences, row: int) -> ImpossibleEvidence:
    """Return the error for data that first has probability zero at `row`."""
    return ImpossibleEvidence(
        f"The data has probability zero at {data.locate(row)}. Check that row, and the model's "
        "zeros, `allowed`, `start` and `end`; fitting with a prior avoids accidental zeros."
    )
