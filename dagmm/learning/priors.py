"""Giving each bundle its pseudo-observations, scaled to the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from dagmm.data.dataset import MISSING, Dataset
from dagmm.definition import Definition
from dagmm.errors import DataError
from dagmm.families import Params, Prior
from dagmm.families.predictor import ORIGIN, UNIT, scaling
from dagmm.families.spread import FAR, MAX_SIZE, NO_SURVEY, Survey, check_sizes, drawn_in
from dagmm.graph import Factor
from dagmm.learning.bundles import Bundle, possible_labels
from dagmm.learning.rows import Positions
from dagmm.learning.source import Source, choose_excerpt
from dagmm.support.arrays import Floats

DEFAULT_WEIGHT = 0.1
"""Pseudo-observations for each configuration of the parents; a table shares them among a row."""
SCARCE_WEIGHT = 1.0
"""The same for a real factor with too few rows to show its own spread, such as a first value."""
_SAMPLE_ROWS = 1_000  # they give a scale to within about a fifth, which is all a prior needs
_ENOUGH_ROWS = 10  # for each configuration; a variance from fewer may be out by half
_FARTHEST_INPUT = 1e6  # deviations; beyond this, one row shortens a logit's steps to nothing


def with_priors(
    definition: Definition,
    bundles: list[Bundle],
    source: Source,
    given: Mapping[Factor, Floats],
    catch_all: bool = True,
) -> list[Bundle]:
    """Return the bundles with their priors and scalings. Tables alone need no look at the data."""
    real = [bundle for bundle in bundles if not definition.is_table(bundle.first)]
    surveys = {}
    if real:
        surveys = source.on_excerpt(choose_excerpt(source.bounds), _survey, definition, real)
        source.map(_check_extremes, definition, {factor: own[1] for factor, own in surveys.items()})
    result = []
    for bundle in bundles:
        survey, own_scaling, scarce = surveys.get(bundle.first, (NO_SURVEY, {}, ()))
        weights = {f: _weight(definition, f, given.get(f), f in scarce) for f in bundle.leading}
        for factor in weights if catch_all and bundle.first not in surveys else ():
            if getattr(definition.families[factor.name], "unknown", None) is not None:
                weights[factor] += _catch_all(definition, source, factor)
        weight = bundle.stack(weights)
        # Configurations that share everything share one prior.
        if bundle.constraints.leaders:
            names, ones = bundle.shapes[bundle.first], np.ones(bundle.count)
            weight = (weight.T / np.min([bundle.constraints.pool(n, ones) for n in names], 0)).T
        result.append(replace(bundle, prior=Prior(weight, survey), scaling=own_scaling))
    return result


def _weight(definition: Definition, factor: Factor, given: Floats | None, scarce: bool) -> Floats:
    """Return the pseudo-observations of each configuration, or of each entry of a table."""
    if not definition.families[factor.name].discrete:
        default = SCARCE_WEIGHT if scarce else DEFAULT_WEIGHT
        return np.full(definition.leading_shape(factor), default if given is None else given)
    possible = possible_labels(definition, factor)
    if (factor, "table") in definition.frozen:
        possible = possible & ~definition.frozen[factor, "table"]
    if given is None:
        given = DEFAULT_WEIGHT / possible.sum(-1, keepdims=True).clip(1)
    return possible * given


def _survey(
    dataset: Dataset, definition: Definition, bundles: list[Bundle]
) -> dict[Factor, tuple[Survey, Params, list[Factor]]]:
    """Return each bundle's survey, its scaling, and those of its factors that have few rows."""
    positions, surveys = Positions(definition, dataset), {}
    for bundle in bundles:
        first = bundle.first
        rows = {factor: positions.governed(factor) for factor in bundle.leading}
        scarce = [f for f in rows if len(rows[f]) < _ENOUGH_ROWS * prod(bundle.leading[f])]
        if first.name not in dataset.columns and not bundle.family.discrete:
            width = prod(bundle.family.value_shape or ())
            values, inputs = np.ones((1, width)), np.zeros((1, definition.n_inputs(first)))
        else:
            _, values, inputs = positions.sample(first, rows[first], _SAMPLE_ROWS)
            if len(values) < _ENOUGH_ROWS or (first in scarce and not first.repeats):
                _, values, inputs = positions.sample(first, np.arange(dataset.rows), _SAMPLE_ROWS)
        count = 1 if first in scarce and not first.repeats else prod(bundle.leading[first])
        survey = Survey(values, inputs, count, bundle.family.summarize)
        own_scaling = scaling(drawn_in(inputs, FAR), 1) if inputs.shape[1] else {}
        surveys[first] = survey, own_scaling, [factor for factor in scarce if not factor.repeats]
    return surveys


def _check_extremes(
    dataset: Dataset, definition: Definition, scalings: Mapping[Factor, Params]
) -> None:
    """Refuse values, in rows that the survey may not have seen, that an update could not handle."""
    for name in dataset.columns.keys() & definition.template.modelled:
        if (column := dataset.columns[name]).ndim == 2:
            ends = [extreme.reduce(column, axis=None, initial=0) for extreme in (np.fmin, np.fmax)]
            if max(map(abs, ends)) > MAX_SIZE:
                check_sizes(np.array(ends)[:, None])
    for factor, own in scalings.items():
        if definition.families[factor.name].discrete:
            positions = Positions(definition, dataset)
            rows, _, inputs = positions.sample(factor, positions.governed(factor))
            if (far := abs(inputs - own[ORIGIN]) > _FARTHEST_INPUT * own[UNIT]).any():
                raise DataError(
                    f"A real parent of {factor} is {inputs[far][0]:.6g} for "
                    f"{dataset.locate(rows[far.any(1)][0])}, over a million deviations from its "
                    "other values, so no slope can be fitted. Correct it, or take logarithms."
                )


def _catch_all(definition: Definition, source: Source, factor: Factor) -> Floats | float:
    """Return counts for an `unknown` label that the data lacks: those of labels seen once.

    That is Good and Turing's estimate of how often the next value is a new one.
    """
    family: Any = definition.families[factor.name]
    labels, unknown = family.labels, family.unknown
    seen = np.sum(source.map(_frequencies, factor.name, len(labels)), axis=0)
    if seen[labels.index(unknown)]:
        return 0.0
    leading = definition.leading_shape(factor)
    counts = np.zeros((*leading, len(labels)))
    rare = sum(source.map(_rare_counts, definition, factor, seen == 1))
    counts[..., labels.index(unknown)] = rare + DEFAULT_WEIGHT
    return counts * definition.support(factor)


def _frequencies(dataset: Dataset, name: str, size: int) -> Any:
    """Count how often each label of a variable is seen."""
    codes = dataset.columns.get(name, np.array([MISSING]))
    return np.bincount(codes[codes != MISSING], minlength=size)


def _rare_counts(dataset: Dataset, definition: Definition, factor: Factor, rare: np.ndarray) -> Any:
    """Count rare labels by their parents, evenly over the states of a hidden one."""
    if factor.name not in dataset.columns:
        return 0.0
    positions = Positions(definition, dataset)
    rows = positions.governed(factor)
    rows = rows[np.append(rare, False)[dataset.columns[factor.name][rows]]]
    counts = positions.tally(definition.discrete_parents(factor), rows, dataset.columns)
    return counts * counts.size / prod(definition.leading_shape(factor))
