"""`fit`: choose a start, climb from it, and report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dagmm.compiler import Pattern, Purpose
from dagmm.data.dataset import MISSING, Dataset, row_weights, weighted_rows
from dagmm.definition import Definition
from dagmm.definition.regressions import with_knots
from dagmm.engine import Approximation, Method
from dagmm.errors import ImpossibleEvidence
from dagmm.inference.binding import step_of
from dagmm.inference.gaps import check_gaps, scored
from dagmm.inference.terms import check_terms
from dagmm.learning.bundles import finished, make_bundles, with_scaling
from dagmm.learning.climbing import em_then_direct, rescale_then_direct
from dagmm.learning.counted import CountedTable, counted_tables
from dagmm.learning.direct import climb
from dagmm.learning.options import check_options, known_options, read_prior, with_frozen
from dagmm.learning.priors import with_priors
from dagmm.learning.problem import Problem
from dagmm.learning.progress import Progress
from dagmm.learning.reals.anchors import with_held_values
from dagmm.learning.reals.routes import Route, route_of
from dagmm.learning.report import Report, Trial
from dagmm.learning.run import (
    COUNTED,
    INTERRUPTED,
    ITERATION_CAP,
    MAX_ITER,
    Proceed,
    Run,
    Watcher,
)
from dagmm.learning.source import Local, Source, choose_excerpt
from dagmm.learning.starts.ascent import Ascent
from dagmm.learning.starts.estimates import revived, uniform, with_shapes
from dagmm.learning.starts.labelling import Style
from dagmm.learning.starts.race import Rules
from dagmm.learning.starts.reals import has_odd_variances
from dagmm.learning.starts.search import Search
from dagmm.support.arguments import generator

GAIN_PER_ROW = 1e-8  # far below what moves an estimate visibly, and far above rounding
_FEWEST_ROWS = 100  # tiny data counts as this much, or it would be fitted to needless digits
_PLAIN_UPDATES = 30  # most fits end sooner, and so have the history of textbook Baum-Welch
_NEWTON_UPDATES = 5  # with nothing hidden, Newton's steps have converged by then


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. It carries the result of the last complete iteration."""

    def __init__(self, definition: Definition, report: Report) -> None:
        super().__init__()
        self.definition, self.report = definition, report


@known_options
def fit(
    definition: Definition,
    data: Dataset | Source,
    *,
    method: str = "em",
    max_iter: int | None = None,
    tol: float | None = None,
    restarts: int | None = None,
    prior: Any = None,
    freeze: Any = None,
    seed: Any = 0,
    progress: bool | Callable[[float], None] | None = None,
    engine: str = "auto",
    approximate: Approximation | None = None,
) -> tuple[Definition, Report]:
    """Return the fitted definition and a report. Parameters already set are the starting point.

    Args:
        method: "em" (Baum-Welch), "viterbi", or "direct" (L-BFGS on the exact gradient). With a
            stationary start or continuous time, "em" becomes "direct".
        max_iter: the most updates; 1,000 by default.
        tol: stop when an update gains less than this; by default 1e-8 for each row, and EM that
            proves slow is then extrapolated. With 0, all `max_iter` updates run.
        restarts: how many starts to try. The first has the parameters already set, and the others
            redraw all that is not frozen. By default only unset parameters are drawn, again and
            again until the best optimum keeps recurring; and the others too, if they lead to a
            saddle.
        prior: pseudo-observations for each entry of a table and each state of another family: a
            number, or a dict by factor. The default is weak; 0 is plain maximum likelihood.
        freeze: factors, `(factor, "mean")`, `(factor, mask)` or `(factor, "mean", mask)`. They
            stay frozen in later fits, until another `freeze` replaces them.
        seed: for the starts. NumPy's global generator is never used.
        progress: whether to show a bar, or a function to call with each objective. By default a
            bar appears on a terminal after two seconds.
        engine: as for inference, except that "auto" counts only this fit's own work. The engines
            round differently, and earlier calls must not change the result.
        approximate: an approximation for the E-step, whose log-likelihood is then the objective.
            If that may fall, the fit goes on through falls and ends at the highest point.
    """
    check_options(method, max_iter, tol, restarts)
    backend = Method.of(engine, approximate)
    if approximate:
        approximate.require("decode" if method == "viterbi" else "expectation")
    source = Local(data, definition.template) if isinstance(data, Dataset) else data
    rows, max_iter = weighted_rows(source), max_iter or MAX_ITER
    definition = with_frozen(with_shapes(definition), freeze)
    route = next(filter(None, source.map(route_of, definition, backend)), None)
    template, (seen, gappy, soft) = definition.template, _census(source, definition, backend, route)
    definition = definition.with_hidden(name for name in template.modelled if name not in seen)
    if any(factor.regressions for factor in template.factors):
        definition = _with_terms(definition, source, route)
    definition = with_held_values(definition)
    priors = read_prior(definition, prior)
    for table in (tables := counted_tables(definition, source, priors)):
        definition, priors[table.factor] = table.opened(definition), table.prior
    bundles = with_priors(definition, make_bundles(definition), source, priors)
    # A stationary start has no M-step, and EM creeps towards the rates of a continuous chain.
    timed = any(bundle.family.coupled and bundle.family.discrete for bundle in bundles)
    stuck = not approximate and has_odd_variances(definition)
    stuck |= route is Route.QUADRATURE and tol is None
    method = "direct" if method == "em" and (definition.stationary or timed or stuck) else method
    leaps = method == "em" and tol is None and backend.monotone
    textbook = all(bundle.family.sure for bundle in bundles)
    leaps_after = (_PLAIN_UPDATES if textbook else _NEWTON_UPDATES) if leaps else np.inf
    proceed: Any = climb if method == "direct" else partial(Run.iterate, leaps_after=leaps_after)
    if route is Route.FILTER and (leaps or method == "direct"):
        proceed = em_then_direct if leaps else rescale_then_direct
    definition = with_scaling(definition, bundles)
    parents = [name for name in definition.inferable if name not in template.childless]
    unknown = [name for name in parents if seen[name] < rows / 2]
    labelled = [name for name in unknown if seen[name]]
    counted = (
        all(name in seen and name not in gappy for name in parents)
        and all(map(definition.is_table, template.factors))
        and not (soft or definition.silent or method == "direct" or tol == 0)
    )
    restarts = None if restarts is None else max(restarts, 1)
    # Even a fit of one iteration is seldom the only one, unless it is a count.
    problem = Problem(
        source, bundles, backend.repeated(1 if counted else MAX_ITER), method == "viterbi"
    )
    rules = Rules(bundles, problem.backend, problem.viterbi, max_iter, leaps)
    search = Search(definition, rules, unknown, restarts, generator(seed), redraw=bool(restarts))
    gain = max(GAIN_PER_ROW, approximate.resolution if approximate else 0)
    tol = gain * max(rows, _FEWEST_ROWS) if tol is None else tol

    with Progress(progress) as watch:
        ascent = Ascent(problem, search, labelled, watch, proceed if route else None)
        finish = partial(_finish, problem, proceed, 1 if counted else max_iter, tol, watch)
        try:
            if counted:
                finish(ascent.begin(uniform(definition, bundles, search.unset)))
            else:
                ascent.climb(finish, resume=method != "direct")
        except KeyboardInterrupt:
            if not (run := ascent.latest):
                raise
            run.reason = INTERRUPTED
            report = run.report(seen, method, approximation=approximate, trials=ascent.trials)
            raise Interrupted(_result(run, report, tables), report) from None
    run = ascent.latest
    assert run and run.last
    if counted:
        run.reason, run.last = COUNTED, problem.recounted(run.last, run.definition)
    start = "a guess" if search.unset else Style.GIVEN.value
    only = Trial(start, run.last.objective, len(run.history), run.reason, round(rows))
    report = run.report(seen, method, approximation=approximate, trials=ascent.trials or (only,))
    return _result(run, report, tables), report


def _result(run: Run, report: Report, tables: list[CountedTable]) -> Definition:
    """Return the fitted definition, which remembers what was hidden."""
    definition = run.definition
    for table in tables:
        definition = table.closed(definition)
    return finished(definition).with_hidden(report.hidden)


def _finish(
    problem: Problem,
    proceed: Proceed,
    max_iter: int,
    tol: float,
    watch: Watcher,
    run: Run,
) -> None:
    """Climb on the whole data. Zeros that an earlier fit left give way to a prior, or to data."""
    if not run.history:
        run.definition = revived(run.definition, problem.penalised)
    elif len(run.history) >= max_iter and not 0 <= run.gain < tol:
        run.reason = ITERATION_CAP
        return
    try:
        proceed(run, problem, max_iter, tol, watch)
    except ImpossibleEvidence:
        softened = revived(run.definition, problem.bundles)
        if softened is run.definition or run.history:
            raise
        run.definition = softened
        proceed(run, problem, max_iter, tol, watch)


def _census(
    source: Source, definition: Definition, backend: Method, route: Route | None
) -> tuple[Counter[str], set[str], bool]:
    """Return how many rows have a value of each variable, which lack any, and if evidence is soft.

    Gaps in real variables are not counted. Data that lacks a value which a factor must read is
    refused here, before it can spoil a prior or a start.
    """
    seen: Counter[str] = Counter()
    shards = source.map(_count_values)
    for counts, *_ in shards:
        seen.update({name: count for name, count in counts.items() if count})
    gappy = {name for counts, gaps, _ in shards for name in gaps | (seen.keys() - counts.keys())}
    lacking = any(n not in seen and n not in definition.inferable for n in definition.families)
    if lacking and not (route or backend.approximation):
        step_of(definition, Pattern(frozenset(seen)), Purpose(absorb=True))
    if gappy and not route:
        source.map(_check_gaps, definition)
    return seen, gappy, any(soft for *_, soft in shards)


def _with_terms(definition: Definition, source: Source, route: Route | None) -> Definition:
    """Place the knots of any splines, and refuse data on which a term is undefined.

    Where real variables are unknown, their own `route` does that.
    """
    knots = source.on_excerpt(choose_excerpt(source), _knots, definition)
    definition = definition if knots == definition.knots else replace(definition, knots=knots)
    if not route:
        source.map(_check_terms, definition)
    return definition


def _knots(dataset: Dataset, definition: Definition) -> Mapping[str, tuple[float, ...]]:
    return with_knots(definition, dataset).knots


def _check_terms(dataset: Dataset, definition: Definition) -> None:
    check_terms(definition, dataset, ())


def _count_values(dataset: Dataset) -> tuple[dict[str, Any], frozenset[str], bool]:
    """Return one shard's counts, its columns with gaps, and whether it has soft evidence."""
    counts, weights = dict.fromkeys(dataset.columns, weighted_rows(dataset)), row_weights(dataset)
    for name in dataset.gappy:
        if dataset.columns[name].ndim == 1:
            present = dataset.columns[name] != MISSING
            counts[name] = float(present.sum() if weights is None else weights @ present)
    return counts, dataset.gappy, bool(dataset.weighed)


def _check_gaps(dataset: Dataset, definition: Definition) -> None:
    check_gaps(definition, dataset, partial(scored, dataset, ()))
