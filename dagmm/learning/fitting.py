"""`fit`: choose a start, climb from it, and report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dagmm.arguments import generator
from dagmm.data.dataset import MISSING, Dataset
from dagmm.definition import Definition
from dagmm.errors import ImpossibleEvidence
from dagmm.learning.blocks import finished, framed, make_blocks
from dagmm.learning.direct import climb
from dagmm.learning.options import check_options, read_prior, repeatable, with_frozen
from dagmm.learning.priors import with_priors
from dagmm.learning.problem import Problem
from dagmm.learning.progress import Progress
from dagmm.learning.run import (
    COUNTED,
    INTERRUPTED,
    ITERATION_CAP,
    MAX_ITER,
    Report,
    Run,
    Watcher,
)
from dagmm.learning.search import Search, explore
from dagmm.learning.source import Excerpt, Local, Source, choose_excerpt
from dagmm.learning.starts import revived, uniform, with_shapes

GAIN_PER_ROW = 1e-8


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. It carries the result of the last complete iteration."""

    def __init__(self, definition: Definition, report: Report) -> None:
        super().__init__()
        self.definition, self.report = definition, report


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
) -> tuple[Definition, Report]:
    """Return the fitted definition and a report. Parameters already set are the starting point.

    Args:
        method: "em" (Baum-Welch), "viterbi", or "direct" (L-BFGS on the exact gradient). With a
            stationary start, "em" becomes "direct".
        max_iter: the most updates; 1,000 by default.
        tol: stop when an update gains less than this; by default 1e-8 for each row, and EM that
            proves slow is then extrapolated. With 0, all `max_iter` updates run.
        restarts: how many starts to try. The first has the parameters already set, and the others
            redraw all that is not frozen. By default only unset parameters are drawn, again and
            again until the best optimum keeps recurring.
        prior: pseudo-observations for each entry of a table and each state of another family: a
            number, or a dict by factor. The default is weak; 0 is plain maximum likelihood.
        freeze: factors, `(factor, "mean")`, `(factor, mask)` or `(factor, "mean", mask)`. They
            stay frozen in later fits, until another `freeze` replaces them.
        seed: for the starts. NumPy's global generator is never used.
        progress: whether to show a bar, or a function to call with each objective. By default a
            bar appears on a terminal after two seconds.
        engine: as for inference, except that "auto" counts only this fit's own work. The engines
            round differently, and earlier calls must not change the result.
    """
    check_options(method, max_iter, tol, restarts)
    engine = repeatable(engine)
    source = Local(data) if isinstance(data, Dataset) else data
    rows, max_iter = int(source.bounds[-1]), max_iter or MAX_ITER
    method = "direct" if method == "em" and definition.stationary else method
    definition = with_frozen(with_shapes(definition), freeze)
    blocks = with_priors(definition, make_blocks(definition), source, read_prior(definition, prior))
    problem = Problem(source, blocks, engine, method == "viterbi")
    leaps = method == "em" and tol is None
    proceed = climb if method == "direct" else partial(Run.iterate, leaps=leaps)
    definition = framed(definition, blocks)
    template, seen = definition.template, _census(source)
    parents = [n for n in template.modelled if definition.families[n].discrete]
    parents = [name for name in parents if name not in template.childless]
    unknown = [name for name in parents if seen[name] < rows / 2]
    tables = all(definition.is_table(factor) for factor in template.factors)
    counted = tables and all(seen[name] == rows for name in parents) and method != "direct"
    counted = counted and not any(source.map(_has_soft_evidence)) and tol != 0
    restarts = None if restarts is None else max(restarts, 1)
    search = Search(
        definition, blocks, unknown, restarts, max_iter, engine, problem.viterbi, generator(seed)
    )
    tol = GAIN_PER_ROW * max(rows, 100) if tol is None else tol

    def result(run: Run, reason: str) -> tuple[Definition, Report]:
        run.reason = reason
        report = run.report(+seen, method, starts=max(len(runs), 1))
        return finished(run.definition), report

    runs, run = search.runs, None
    with Progress(progress) as watch:
        try:
            if counted:
                runs = [Run(uniform(definition, blocks, search.unset))]
            elif not search.unset and (restarts or 1) == 1:
                runs = [Run(definition)]
            else:
                excerpt = _excerpt(definition, source, [name for name in unknown if seen[name]])
                runs = source.on_excerpt(excerpt, explore, search, watch)
                if len(excerpt.rows) < rows or method == "direct":
                    runs[0] = Run(runs[0].definition)
            run = runs[0]
            _finish(run, problem, proceed, 1 if counted else max_iter, tol, watch)
        except KeyboardInterrupt:
            if not runs:
                raise
            raise Interrupted(*result(run or runs[0], INTERRUPTED)) from None
    return result(run, COUNTED if counted else run.reason)


def _finish(
    run: Run,
    problem: Problem,
    proceed: Callable[..., None],
    max_iter: int,
    tol: float,
    watch: Watcher,
) -> None:
    """Climb on the whole data. Zeros that an earlier fit left give way to a prior, or to data."""
    blocks = problem.blocks
    if not run.history:
        smoothed = [f for block in blocks if block.prior.weight.any() for f in block.leading]
        run.definition = revived(run.definition, blocks, smoothed)
    elif len(run.history) >= max_iter and not 0 <= run.gain < tol:
        run.reason = ITERATION_CAP
        return
    try:
        proceed(run, problem, max_iter, tol, watch)
    except ImpossibleEvidence:
        softened = revived(run.definition, blocks, [f for block in blocks for f in block.leading])
        if softened is run.definition or run.history:
            raise
        run.definition = softened
        proceed(run, problem, max_iter, tol, watch)


def _excerpt(definition: Definition, source: Source, sparse: list[str]) -> Excerpt:
    """Choose rows that hold some of any scarce labels, and keep any required start and end."""
    template = definition.template
    discrete = [f for f in template.factors if definition.families[f.name].discrete]
    splice = any(not definition.support(f).all() for f in discrete if not f.repeats) or any(
        getattr(family, "end", None) for family in definition.families.values()
    )
    anchors = np.concatenate([source.labelled_rows(name) for name in sparse]) if sparse else None
    return choose_excerpt(source.bounds, splice, anchors)


def _census(source: Source) -> Counter[str]:
    """Return how many rows have a value of each variable. Gaps in real ones are not counted."""
    return sum(source.map(_count_values), Counter())


def _count_values(dataset: Dataset) -> Counter[str]:
    gappy = {name for name in dataset.gappy if dataset.columns[name].ndim == 1}
    return Counter(
        {
            name: int(np.count_nonzero(column != MISSING)) if name in gappy else dataset.rows
            for name, column in dataset.columns.items()
        }
    )


def _has_soft_evidence(dataset: Dataset) -> bool:
    return bool(dataset.soft)
