"""Giving each bundle its pseudo-observations, scaled to the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from dagmm.data.dataset import MISSING, Dataset, row_weights
from dagmm.definition import Definition
from dagmm.definition.reals import causes
from dagmm.definition.regressions import design_of
from dagmm.errors import DataError
from dagmm.families import Params, Prior
from dagmm.families.predictor import ORIGIN, UNIT, scaling
from dagmm.families.spread import FAR, MAX_SIZE, NO_SURVEY, Survey, check_sizes, drawn_in
from dagmm.graph import Factor
from dagmm.learning.bundles import Bundle
from dagmm.learning.entries import (
    at_entries,
    is_logit,
    possible_labels,
    row_layout,
    table_family,
    unused_configurations,
)
from dagmm.learning.reals.filling import filled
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
        surveys = source.on_excerpt(choose_excerpt(source), _survey, definition, real)
        source.map(_check_extremes, definition, {factor: own[1] for factor, own in surveys.items()})
        few = [factor for *_, own in surveys.values() for factor in own]
        given = {**_with_hidden_reals(definition, real, few), **given}
    result = []
    for bundle in bundles:
        survey, own_scaling, scarce = surveys.get(bundle.first, (NO_SURVEY, {}, ()))
        weights = {f: _weight(definition, f, given.get(f), f in scarce) for f in bundle.leading}
        for factor in weights if catch_all and bundle.first not in surveys else ():
            if (label := unseen_catch_all(definition, source, factor.name)) is not None:
                weights[factor] += _catch_all(definition, source, factor, label)
        weight = bundle.stack(weights)
        # Configurations that share everything share one prior.
        if bundle.constraints.leaders:
            names, ones = bundle.shapes[bundle.first], np.ones(bundle.count)
            weight = (weight.T / np.min([bundle.constraints.pool(n, ones) for n in names], 0)).T
        result.append(replace(bundle, prior=Prior(weight, survey), scaling=own_scaling))
    return result


def _with_hidden_reals(
    definition: Definition, bundles: list[Bundle], scarce: list[Factor]
) -> dict[Factor, Floats]:
    """Return the defaults of the factors that have a hidden real variable, and no states to lose.

    Their variances are known so loosely that any prior would move them, and may rightly be zero.
    But a chain's first value with few rows could match them exactly, so it and the outputs keep
    theirs. Unless something fixes the chain's scale, its noise then needs one too, or the fit would
    inflate that scale to escape the first.
    """
    hidden, weights = definition.hidden.intersection(causes(definition)), {}
    firsts = [factor for factor in scarce if factor.child.positional]
    loose = hidden.intersection(factor.name for factor in firsts)
    exposed = bool(loose)
    for bundle in bundles if loose else ():
        offset = any(predictor.offsets for predictor in bundle.family.predictors)
        if offset or "slope" in bundle.constraints.frozen:
            loose -= {r.name for f in bundle.leading for r in f.parents if r.name != f.name}
    for factor in (factor for bundle in bundles for factor in bundle.leading):
        kept = factor in firsts or (exposed and factor.name not in hidden)
        if factor.name in loose:
            weights[factor] = np.array(SCARCE_WEIGHT)
        elif any(ref.name in hidden for ref in factor.refs):
            weights |= (
                {} if kept or definition.discrete_parents(factor) else {factor: np.array(0.0)}
            )
    return weights


def _weight(definition: Definition, factor: Factor, given: Floats | None, scarce: bool) -> Floats:
    """Return the pseudo-observations of each configuration, or of each entry of a table."""
    used = ~unused_configurations(definition, factor)
    if not definition.families[factor.name].discrete:
        default = SCARCE_WEIGHT if scarce else DEFAULT_WEIGHT
        return np.where(used, default if given is None else given, 0.0)
    possible = possible_labels(definition, factor) & ~definition.frozen.get(
        (factor, table_family(definition, factor).name), np.False_
    )
    possible &= used if factor in definition.sparse else used[..., None]
    if given is None:
        sizes = row_layout(definition, factor).over_rows(np.add, possible.astype(int))
        given = DEFAULT_WEIGHT / sizes.clip(1)
    return possible * given


def _survey(
    dataset: Dataset, definition: Definition, bundles: list[Bundle]
) -> dict[Factor, tuple[Survey, Params, list[Factor]]]:
    """Return each bundle's survey, its scaling, and those of its factors that have few rows."""
    dataset = filled(definition, dataset)
    positions, surveys = Positions(definition, dataset), {}
    for bundle in bundles:
        first, design = bundle.first, design_of(definition, bundle.first)
        rows = {factor: positions.governed(factor) for factor in bundle.leading}
        scarce = [f for f in rows if len(rows[f]) < _ENOUGH_ROWS * prod(bundle.leading[f])]
        if first.name not in dataset.columns and not bundle.family.discrete:
            width = prod(bundle.family.value_shape or ())
            values, inputs = np.ones((1, width)), np.zeros((1, design.width))
        else:
            _, values, inputs = positions.sample(first, rows[first], _SAMPLE_ROWS)
            if len(values) < _ENOUGH_ROWS or (first in scarce and not first.repeats):
                _, values, inputs = positions.sample(first, np.arange(dataset.rows), _SAMPLE_ROWS)
        count = 1 if first in scarce and not first.repeats else prod(bundle.leading[first])
        # Each joint label of the hidden terms is a state of its own.
        hidden = [ref.name for ref in design.discrete if ref.name not in dataset.columns]
        count *= min(prod(map(definition.size, hidden)), _SAMPLE_ROWS)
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
        seen = all(ref.name in dataset.columns for ref in definition.real_parents(factor))
        if own and seen and is_logit(definition, factor):
            positions = Positions(definition, dataset)
            rows, _, inputs = positions.sample(factor, positions.governed(factor))
            if (far := abs(inputs - own[ORIGIN]) > _FARTHEST_INPUT * own[UNIT]).any():
                raise DataError(
                    f"A real parent of {factor} is {inputs[far][0]:.6g} for "
                    f"{dataset.locate(rows[far.any(1)][0])}, over a million deviations from its "
                    "other values, so no slope can be fitted. Correct it, or take logarithms."
                )


def unseen_catch_all(definition: Definition, source: Source, name: str) -> int | None:
    """Return the code of a variable's `unknown` label, if it has one that the data lacks."""
    if (unknown := getattr(definition.families[name], "unknown", None)) is None:
        return None
    code, size = definition.labels(name).index(unknown), definition.size(name)
    return None if any(seen[code] for seen in source.map(_frequencies, name, size)) else code


def _catch_all(definition: Definition, source: Source, factor: Factor, label: int) -> Floats:
    """Return counts for an `unknown` label that the data lacks: those of labels seen once.

    That is Good and Turing's estimate of how often the next value is a new one.
    """
    seen = sum(source.map(_frequencies, factor.name, size := definition.size(factor.name)))
    rare = sum(source.map(_rare_counts, definition, factor, (seen > 0) & (seen <= 1)))
    counts = at_entries(definition, factor, np.asarray(rare + DEFAULT_WEIGHT)[..., None])
    own = at_entries(definition, factor, np.arange(size) == label)
    return counts * own * possible_labels(definition, factor)


def _frequencies(dataset: Dataset, name: str, size: int) -> Any:
    """Count how often each label of a variable is seen."""
    codes = dataset.columns.get(name, np.full(dataset.rows, MISSING))
    return np.bincount(codes.astype(np.intp) - MISSING, row_weights(dataset), size + 1)[1:]


def _rare_counts(dataset: Dataset, definition: Definition, factor: Factor, rare: np.ndarray) -> Any:
    """Count rare labels by their parents, evenly over the states of a hidden one."""
    if factor.name not in dataset.columns:
        return 0.0
    positions = Positions(definition, dataset)
    rows = positions.governed(factor)
    rows = rows[np.append(rare, False)[dataset.columns[factor.name][rows]]]
    counts = positions.tally(definition.discrete_parents(factor), rows, dataset.columns)
    return counts * counts.size / prod(definition.leading_shape(factor))
