"""`select`: choosing among models by an information criterion or by cross-validation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dagmm import inference, learning
from dagmm.data import read
from dagmm.data.dataset import Dataset, weighted_rows
from dagmm.data.reading import take_data_options
from dagmm.definition import Definition
from dagmm.definition.declaration import with_families
from dagmm.engine import AUTO, Method
from dagmm.errors import DataError, ParameterError
from dagmm.families.normal.linear import is_diffuse
from dagmm.graph import Template
from dagmm.inference.linear.queries import Linear
from dagmm.inference.linear.split import NotLinear, split
from dagmm.inference.scoring import counted
from dagmm.learning.assessment.errors import n_parameters
from dagmm.learning.options import narrowed_prior, with_frozen
from dagmm.model import Model
from dagmm.support.arrays import Ints
from dagmm.support.wording import choices, show

CRITERIA = ("bic", "aic", "cv")


class Candidate(NamedTuple):
    """A fitted model with its key or place among those given. A lower score is better."""

    name: Any
    model: Model
    score: float
    log_likelihood: float
    n_parameters: int


def select(
    models: Iterable[Model] | Mapping[Any, Model],
    data: Any,
    *,
    criterion: str = "bic",
    folds: int = 5,
    **options: Any,
) -> Model:
    """Fit a copy of each model and return the best. `report.candidates` ranks them all.

    Args:
        criterion: "bic", "aic", or "cv": minus twice the log-likelihood of held-out sequences.
            With fewer sequences than `folds`, stretches of their second halves are held out, each
            predicted from all that comes before it.
        options: the data arguments, and those of `Model.fit`.
    """
    if criterion not in CRITERIA:
        raise ParameterError(f"criterion is {show(criterion)}. {choices(criterion, CRITERIA)}")
    if not isinstance(folds, int) or folds < 2:
        raise ParameterError(f"folds is {show(folds)}. Give a whole number, at least 2.")
    listed = enumerate(models) if isinstance(models, Iterable) else ()
    named = dict(models.items() if isinstance(models, Mapping) else listed)
    if not named or not all(isinstance(model, Model) for model in named.values()):
        raise ParameterError(f"models is {show(models)}. Give a list or a dict of models.")
    layout = take_data_options(options)
    readings = {
        name: read(model.definition.template, model.definition.families, data, learn=True, **layout)
        for name, model in named.items()
    }
    shown = [
        (with_families(named[name].definition, reading.families), reading.dataset)
        for name, reading in readings.items()
    ]
    explained = {frozenset(seen.columns).intersection(d.template.modelled) for d, seen in shown}
    if len({len(variables) for variables in explained}) > 1:
        raise DataError(
            f"The models explain different columns, {sorted(map(sorted, explained))}, so their "
            "likelihoods cannot be compared. Give every model a factor for each."
        )
    given, candidates = _given(shown), []
    method = Method.of(options.get("engine", "auto"), options.get("approximate"))
    unscored = np.max([_settling_rows(*each, given) for each in shown], axis=0)
    for name, (dataset, _, families) in readings.items():
        whole = with_frozen(
            replace(named[name].definition, families=families), options.get("freeze")
        )
        start, own = _conditioned(whole, given), options.copy()
        own.pop("freeze", None)  # which is now part of the definition
        own["prior"] = narrowed_prior(own.get("prior"), whole, start)
        definition, report = learning.fit(start, dataset, **own)
        log_likelihood, count = (
            _score(definition, dataset, unscored, method),
            n_parameters(definition),
        )
        if criterion == "cv":
            score = -2 * sum(_held_out(start, dataset, unscored, method, folds, own))
        else:
            score = learning.information_criterion(
                criterion, log_likelihood, count, weighted_rows(dataset)
            )
        if start is not whole:  # the model that is returned explains its own first rows too
            shared = {f: p for f, p in definition.params.items() if f in whole.template.factors}
            whole, trials = replace(whole, params={**whole.params, **shared}), report.trials
            once: dict[str, Any] = options | {"restarts": 1}
            definition, report = learning.fit(whole, dataset, **once)
            report = replace(report, trials=trials)
        fitted = Model.from_definition(definition)
        fitted.report = report
        candidates.append(Candidate(name, fitted, score, log_likelihood, count))
    candidates.sort(key=lambda candidate: candidate.score)
    best = candidates[0].model.copy()
    best.report = best.report and replace(best.report, candidates=tuple(candidates))
    return best


def _given(candidates: list[tuple[Definition, Dataset]]) -> dict[str, int]:
    """Return how many first values of each variable no candidate is scored on.

    They are those that any candidate conditions on; and, where regressions on earlier rows differ
    in order, those before the longest has all its parents.
    """
    counts: defaultdict[str, list[int]] = defaultdict(list)
    orders: defaultdict[str, set[int]] = defaultdict(set)
    for definition, dataset in candidates:
        template = definition.template
        for name, count in template.condition_on.items():
            counts[name].append(count)
        for name in (dataset.columns.keys() & template.modelled) - template.statics:
            real = definition.real_parents(template.main_factor(name))
            parents = [ref for ref in real if ref.name in dataset.columns]
            orders[name].add(max([0, *(-(ref.at or 0) for ref in parents if ref.relative)]))
    for name, found in orders.items():
        counts[name].append(max(found) if len(found) > 1 else 0)
    return {name: max(found) for name, found in counts.items() if max(found)}


def _settling_rows(definition: Definition, dataset: Dataset, given: Mapping[str, int]) -> Ints:
    """Return how many first rows of each sequence go to settling a diffuse start."""
    if any(map(is_diffuse, definition.params.values())):
        drawn = learning.randomize(_conditioned(definition, given), 0)
        with suppress(NotLinear):  # which a fit will report
            if part := split(drawn, dataset):
                return Linear(part, drawn, dataset, AUTO).run("score").settled
    return np.zeros(len(dataset.bounds) - 1, np.int64)


def _conditioned(definition: Definition, given: Mapping[str, int]) -> Definition:
    """Return the model with no factors for the given first values, and so no parameters either."""
    template = definition.template
    own = {name: count for name, count in given.items() if name in template.modelled}
    if own == {name: count for name, count in template.condition_on.items() if count}:
        return definition
    written = [
        factor
        for factor in template.written
        if not (factor.child.positional and 0 <= (factor.child.at or 0) < own.get(factor.name, 0))
    ]
    template = Template(written, template.inputs, own)
    kept = set(template.factors)
    ties = (
        t._replace(factors=tuple(filter(kept.__contains__, t.factors))) for t in definition.ties
    )
    return replace(
        definition,
        template=template,
        params={factor: own for factor, own in definition.params.items() if factor in kept},
        stationary=definition.stationary & kept,
        ties=tuple(tie for tie in ties if tie.factors),
    )


def _score(definition: Definition, dataset: Dataset, unscored: Ints, method: Method) -> float:
    """Return the log-likelihood given so many first rows of each sequence."""
    if not unscored.any():
        return float(dataset.weighted(inference.log_likelihood(definition, dataset, method)).sum())
    steps = dataset.weighted(inference.step_log_likelihood(definition, dataset, method))
    firsts = (dataset.bounds[:-1] + unscored).repeat(np.diff(dataset.bounds))
    return float(steps[np.arange(dataset.rows) >= firsts].sum())


def _held_out(
    start: Definition,
    dataset: Dataset,
    unscored: Ints,
    method: Method,
    folds: int,
    options: dict[str, Any],
) -> Iterator[float]:
    """Yield the log-likelihood of each fold, under the model fitted without it."""
    unscored = unscored if dataset.weights is None else unscored[dataset.weights > 0]
    dataset = counted(dataset)
    lengths = np.diff(dataset.bounds)
    every = np.arange(len(lengths))

    def part(chosen: Ints, kept: Ints | None = None) -> Dataset:
        return dataset.sequences(chosen, kept).trimmed(start.template)

    if len(lengths) >= folds:
        for fold in range(folds):
            held = every % folds == fold
            fitted, _ = learning.fit(start, part(every[~held]), **options)
            yield _score(fitted, part(every[held]), unscored[held], method)
        return
    cuts = [np.ceil(lengths * share).astype(int) for share in np.linspace(0.5, 1, folds + 1)]
    for known, longer in pairwise(part(every, cut) for cut in cuts):
        fitted, _ = learning.fit(start, known, **options)
        yield _score(fitted, longer, unscored, method) - _score(fitted, known, unscored, method)
