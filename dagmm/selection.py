"""`select`: choosing among models by an information criterion or by cross-validation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dagmm import inference, learning
from dagmm.arrays import Ints
from dagmm.data import DataOptions, read
from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.errors import DataError, ParameterError
from dagmm.graph import Template
from dagmm.learning.assessment import n_parameters
from dagmm.learning.source import Excerpt, take
from dagmm.model import Model
from dagmm.wording import choices, show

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
    layout = {key: options.pop(key) for key in DataOptions.__annotations__ if key in options}
    given: dict[str, int] = {}
    for model in named.values():
        for variable, count in model.definition.template.condition_on.items():
            given[variable] = max(count, given.get(variable, 0))

    candidates, explained = [], set()
    for name, model in named.items():
        template, families = model.definition.template, model.definition.families
        dataset, _, families = read(template, families, data, learn=True, **layout)
        explained.add(frozenset(dataset.columns).intersection(template.modelled))
        start = replace(model.definition, families=families)
        definition, report = learning.fit(start, dataset, **options)
        fitted = Model.from_definition(definition)
        fitted.report = report
        log_likelihood, count = _score(definition, dataset, given), n_parameters(definition)
        if criterion == "cv":
            score = -2 * sum(_held_out(start, dataset, folds, given, options))
        else:
            score = learning.information_criterion(criterion, log_likelihood, count, dataset.rows)
        candidates.append(Candidate(name, fitted, score, log_likelihood, count))
    if len({len(variables) for variables in explained}) > 1:
        raise DataError(
            f"The models explain different columns, {sorted(map(sorted, explained))}, so their "
            "likelihoods cannot be compared. Give every model a factor for each."
        )
    candidates.sort(key=lambda candidate: candidate.score)
    best = candidates[0].model.copy()
    best.report = best.report and replace(best.report, candidates=tuple(candidates))
    return best


def _score(definition: Definition, dataset: Dataset, given: Mapping[str, int]) -> float:
    """Return the log-likelihood, given all the first values that any candidate conditions on."""
    template = definition.template
    own = {name: count for name, count in given.items() if name in template.modelled}
    if own != template.condition_on:
        written = [
            factor
            for factor in template.written
            if not (
                factor.child.positional and 0 <= (factor.child.at or 0) < own.get(factor.name, 0)
            )
        ]
        definition = replace(definition, template=Template(written, template.inputs, own))
    return float(inference.log_likelihood(definition, dataset).sum())


def _held_out(
    start: Definition,
    dataset: Dataset,
    folds: int,
    given: Mapping[str, int],
    options: dict[str, Any],
) -> Iterator[float]:
    """Yield the log-likelihood of each fold, under the model fitted without it."""
    lengths = np.diff(dataset.bounds)
    if len(lengths) >= folds:
        for fold in range(folds):
            held = np.arange(len(lengths)) % folds == fold
            fitted, _ = learning.fit(start, _prefixes(dataset, lengths * ~held), **options)
            yield _score(fitted, _prefixes(dataset, lengths * held), given)
        return
    cuts = [np.ceil(lengths * share).astype(int) for share in np.linspace(0.5, 1, folds + 1)]
    for known, longer in pairwise(_prefixes(dataset, cut) for cut in cuts):
        fitted, _ = learning.fit(start, known, **options)
        yield _score(fitted, longer, given) - _score(fitted, known, given)


def _prefixes(dataset: Dataset, kept: Ints) -> Dataset:
    """Return the first `kept` rows of each sequence."""
    ends = np.cumsum(kept)
    rows = np.arange(ends[-1]) + np.repeat(dataset.bounds[:-1] - ends + kept, kept)
    return take(dataset, Excerpt(rows, np.append(0, ends[kept > 0])))
