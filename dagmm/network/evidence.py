"""Values given for single nodes, checked and coded."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from math import prod
from typing import Any

import numpy as np

from dagmm.data import Dataset
from dagmm.data.tables.columns import is_missing
from dagmm.definition import Definition
from dagmm.errors import DataError
from dagmm.graph import Node
from dagmm.inference.prediction.folding import blank
from dagmm.network.structure import Structure
from dagmm.support.arrays import gaps
from dagmm.support.wording import listing, show

NodeValues = dict[Node, Any]
"""A code for a discrete node, and (D,) numbers for a real one."""


def read_values(structure: Structure, given: Any, argument: str) -> NodeValues:
    """Return the coded values of a dict from node to label or number. None and NaN say nothing."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise DataError(f"{argument} is {show(given)}. Give a dict from node to value.")
    values: NodeValues = {}
    for title, value in given.items():
        node = structure.find(title)
        if node in values:
            raise DataError(f"{argument} names {structure.title(node)} twice. Give it one value.")
        try:
            values[node] = structure.codes[node.name][value]
        except (KeyError, TypeError):  # it is no label
            if not isinstance(value, Hashable) or not is_missing(value):
                coded = _unlabelled(structure, node, value)
                if not np.isnan(coded).all():
                    values[node] = coded
    return values


def relevant_nodes(
    structure: Structure, asked: Iterable[Node], values: NodeValues, intervened: Collection[Node]
) -> Collection[Node]:
    """Return the nodes that an answer depends on, once sure that the unknown ones can be summed."""
    relevant = structure.ancestors([*asked, *values, *structure.ends], intervened)
    for node in relevant if structure.needed else ():
        needed = node.name in structure.real_parents or structure.is_given(node)
        if needed and np.isnan(values.get(node, np.nan)).any():
            raise DataError(
                f"The answer depends on {node}, which is real or only conditioned on, and so "
                "cannot be summed out. Give its value in evidence."
            )
    return relevant


def as_dataset(
    definition: Definition, length: int, values: NodeValues, complete: Collection[str]
) -> Dataset:
    """Return the values as one sequence, with a column for each of `complete` too.

    An input with no value is set to 0, so nothing that matters may depend on it.
    """
    template = definition.template
    names = dict.fromkeys([*complete, *(node.name for node in values)])
    columns = {name: blank(definition, name, length) for name in names}
    for name in template.inputs:
        columns[name][:] = 0
    for (name, position), value in values.items():
        columns[name][slice(None) if position is None else position] = value
    gappy = frozenset(name for name, column in columns.items() if gaps(column).any())
    return Dataset(np.array([0, length]), columns, gappy)


def _unlabelled(structure: Structure, node: Node, value: Any) -> Any:
    """Return the numbers of a real node, or the code that stands for unknown labels."""
    family = structure.families[node.name]
    if family.discrete:
        index = structure.codes[node.name]
        if (code := index.get(getattr(family, "unknown", None))) is not None:
            return code
        remedy = f"Choose from its labels: {listing(index)}."
    else:
        size = prod(family.value_shape or ())
        try:
            numbers = np.asarray(value).ravel()
        except ValueError:  # lists of unequal lengths
            numbers = np.empty(0)
        if numbers.dtype.kind not in "biuf" or numbers.size != size or np.isinf(numbers).any():
            remedy = f"Give {size} finite number{'s' * (size > 1)}."
        elif outside := family.check_values(numbers[None].astype(float)):
            remedy = outside[1]
        else:
            return numbers.astype(float)
    raise DataError(f"{structure.title(node)} cannot be {show(value)}. {remedy}")
