"""The part of a model that bears on some variables, as tables over unrolled nodes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from dagmm.definition import Definition
from dagmm.errors import ParameterError, Unsupported
from dagmm.graph import Factor, Node, Template
from dagmm.proofs.rewrites.bayes import Table
from dagmm.support.arrays import Floats
from dagmm.support.limits import check_entries
from dagmm.support.wording import choices, show


def definition_of(model: Any) -> Definition:
    """Return the value behind a `Model`."""
    if not isinstance(getattr(model, "definition", None), Definition):
        raise ParameterError(f"Expected a Model with its parameters set, not {show(model)}.")
    return model.definition


def restrict(definition: Definition, names: Sequence[str]) -> Definition:
    """Return the model without the variables that sum to one when only `names` are seen."""
    template = definition.template
    for name in names:
        if not isinstance(name, str) or name not in template.names:
            raise ParameterError(
                f"{show(name)} is not a variable of {template.formula}. "
                f"{choices(name, template.names)}"
            )
    needed = template.ancestors([*names, *definition.end_weights])
    if needed.issuperset(template.names):
        return definition
    if not needed - template.inputs:
        raise ParameterError(f"Name a variable that {template.formula} has a factor for.")
    kept = Template(
        [factor for factor in template.written if factor.name in needed],
        template.inputs & needed,
        {name: count for name, count in template.condition_on.items() if name in needed},
    )
    return Definition(
        kept,
        {name: definition.families[name] for name in kept.names},
        {factor: value for factor, value in definition.params.items() if factor.name in needed},
    )


def check_discrete(definition: Definition, purpose: str) -> None:
    """Raise unless every variable is discrete and long sequences have all their tables."""
    for name, family in definition.families.items():
        if not family.discrete:
            raise Unsupported(
                f"{purpose} needs discrete variables, but {name!r} is real. Leave it out of the "
                "question, or quantise it."
            )
    check_set(definition, definition.template.usual_factors)


def check_set(definition: Definition, factors: Iterable[Factor]) -> None:
    if unset := [str(factor) for factor in factors if factor not in definition.params]:
        raise ParameterError(
            f"No parameters are set for {', '.join(unset)}. Assign them, fit, or randomize."
        )


def unrolled_tables(definition: Definition, length: int) -> list[Table]:
    """Return the tables whose product is the weight of a sequence, `end` included."""
    template = definition.template
    check_set(definition, template.factors_of_length(length))
    tables = [
        Table((*template.parents(node, length), node), definition.params[factor]["table"])
        for node, factor in template.instances(length)
    ]
    for name, weights in definition.end_weights.items():
        tables.append(
            Table((Node(name, None if name in template.statics else length - 1),), weights)
        )
    return tables


def contract(tables: Sequence[Table], axes: Sequence[Hashable]) -> Floats:
    """Return the product of the tables, summed over all but `axes`. Absent ones have length 1."""
    import opt_einsum

    numbers: dict[Hashable, int] = {}
    operands: list[Any] = [np.ones(()), []]
    for table in tables:
        operands += [table.values, [numbers.setdefault(axis, len(numbers)) for axis in table.axes]]
    present = tuple(axis for axis in axes if axis in numbers)
    operands.append([numbers[axis] for axis in present])
    path, cost = opt_einsum.contract_path(*operands, optimize="greedy")
    check_entries(int(cost.largest_intermediate), "A product of tables", "Use fewer labels.")
    return Table(present, opt_einsum.contract(*operands, optimize=path)).over(axes)
