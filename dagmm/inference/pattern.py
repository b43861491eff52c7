"""What a plan needs to know of the data, and the part that each variable then plays."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dagmm.data.dataset import MISSING, Dataset
from dagmm.definition import Definition
from dagmm.errors import DataError, Unsupported
from dagmm.families import Categorical
from dagmm.support.arrays import Floats

_FEW_GAPS = 0.3


class Pattern(NamedTuple):
    """Which variables the data holds. Data sets with one pattern share a chain.

    Attributes:
        few_gaps: the gappy discrete variables that are mostly observed.
        short: the lengths that occur and are too short for the usual factors.
    """

    observed: frozenset[str]
    gappy: frozenset[str] = frozenset()
    few_gaps: frozenset[str] = frozenset()
    soft: frozenset[str] = frozenset()
    short: frozenset[int] = frozenset()


def pattern_of(definition: Definition, dataset: Dataset) -> Pattern:
    horizon = definition.template.horizon
    key = ("pattern", horizon)
    if key not in dataset.memo:
        columns, bounds = dataset.columns, dataset.bounds
        few_gaps = frozenset(
            name
            for name in dataset.gappy
            if columns[name].ndim == 1
            and np.count_nonzero(columns[name] == MISSING) < _FEW_GAPS * dataset.rows
        )
        lengths = bounds[1:] - bounds[:-1]
        short = frozenset(lengths[lengths < horizon].tolist())
        dataset.memo[key] = Pattern(
            frozenset(columns), dataset.gappy, few_gaps, frozenset(dataset.soft), short
        )
    return dataset.memo[key]


def end_weights(definition: Definition) -> dict[str, Floats]:
    """Return the evidence that each variable with an `end` puts on its last position."""
    families = definition.families.items()
    found = {name: f.end_weights() for name, f in families if isinstance(f, Categorical)}
    return {name: weights for name, weights in found.items() if weights is not None}


def relevant_variables(
    definition: Definition, pattern: Pattern, wanted: Collection[str]
) -> tuple[str, ...]:
    """Return the modelled ancestors of the evidence and of `wanted`. The others sum to one."""
    template = definition.template
    found = template.ancestors(
        [*pattern.observed, *pattern.soft, *wanted, *end_weights(definition)]
    )
    for name in template.names:
        if name not in found or name in pattern.observed:
            continue
        if name in template.inputs or template.condition_on.get(name):
            raise DataError(f"The model is conditioned on {name!r}. Add its values to the data.")
        if not definition.families[name].discrete:
            raise Unsupported(
                f"{name!r} is real and hidden, but other variables depend on it. Only discrete "
                "variables can be summed out: give its values, or make it discrete."
            )
    return tuple(name for name in template.modelled if name in found)


def hidden_variables(
    definition: Definition,
    pattern: Pattern,
    relevant: Collection[str],
    wanted: Collection[str],
    uncertain: Collection[str],
) -> tuple[str, ...]:
    """Return the variables that become axes. Any other discrete variable is an index.

    An `uncertain` variable needs an axis only if something else depends on it.
    """
    written = definition.template.written
    parents = {parent.name for f in written if f.name in relevant for parent in f.parents}
    parents.update(end_weights(definition))
    return tuple(
        name
        for name in relevant
        if definition.families[name].discrete
        and (
            name in wanted
            or name in pattern.soft
            or name not in pattern.observed
            or (name in uncertain and name in parents)
        )
    )
