"""Cut a model into parts that share no unknown, and so are independent given the data."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from dagmm.compiler.pattern import relevant_variables
from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.graph import Factor
from dagmm.inference.approximate.particles.roles import Roles, evidence
from dagmm.inference.binding import pattern_of
from dagmm.inference.gaps import check_gaps, scored
from dagmm.inference.linear.binding import with_unknowns_filled
from dagmm.inference.submodels import submodel
from dagmm.support.arrays import Ints
from dagmm.support.disjoint import linked


class Part(NamedTuple):
    """Some variables, and those of them that are hidden, or have gaps that matter."""

    names: tuple[str, ...]
    unknown: tuple[str, ...]


def parts(definition: Definition, dataset: Dataset, wanted: Collection[str] = ()) -> list[Part]:
    """Return the parts that the data, or the `wanted` variables, depend on."""
    template, pattern = definition.template, pattern_of(definition, dataset)
    if (key := (parts, pattern, frozenset(wanted))) not in definition.structure:
        names = relevant_variables(template, pattern, {*wanted, *definition.end_weights})
        factors = [factor for factor in template.written if factor.name in names]
        weighed = [[ref.name for ref in each.refs] for each in evidence(definition, pattern)]
        read = {ref.name for factor in factors for ref in factor.parents}.union(*weighed)
        open_ = (read & pattern.gappy).union(wanted)
        unknown = [name for name in names if name in open_ or name not in pattern.observed]
        groups = [[f.name, *(r.name for r in f.parents if r.name in unknown)] for f in factors]
        if pattern.scored & template.inputs:
            groups.append(names)
        definition.structure[key] = [
            Part(tuple(own), tuple(name for name in own if name in unknown))
            for own in linked(names, groups + weighed)
        ]
    return definition.structure[key]


def alone(
    definition: Definition, dataset: Dataset, part: Part, every: Sequence[Part]
) -> tuple[Definition, Dataset]:
    """Return the model of one of some parts, and its data."""
    return submodel(definition, dataset, part.names) if every[1:] else (definition, dataset)


def check_suits(definition: Definition, dataset: Dataset) -> None:
    """Raise `Unsupported` if particles could not follow a model. It needs no parameters."""
    for part in parts(definition, dataset):
        Roles(definition, pattern_of(definition, dataset), *part)
        check_values(definition, dataset, part)


def check_values(definition: Definition, dataset: Dataset, part: Part) -> None:
    """Raise `DataError` if a part reads a gap that has no factor to be drawn from."""

    def counts(factor: Factor, rows: Ints) -> np.ndarray:
        return scored(dataset, part.unknown, factor, rows) & (factor.name in part.names)

    if dataset.gappy:
        reals = [name for name in part.unknown if not definition.families[name].discrete]
        check_gaps(definition, with_unknowns_filled(definition, dataset, reals), counts)
