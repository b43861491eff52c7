"""From a formula and its `variables` to a definition with no parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from dagmm.definition import Definition
from dagmm.definition.parameters import check_ties
from dagmm.errors import FormulaError
from dagmm.families import Categorical, Family, Input
from dagmm.graph import Template, parse_formula
from dagmm.support.limits import check_entries
from dagmm.support.wording import choices, show

Variables = Mapping[str, int | Iterable[Any] | Family]


def declare(
    formula: str, variables: Variables | None = None, condition_on: Mapping[str, int] | None = None
) -> Definition:
    """Return the model that a formula describes. A variable left out is categorical."""
    written = parse_formula(formula)
    for argument, value in ("variables", variables), ("condition_on", condition_on):
        if not isinstance(value, Mapping | None):
            raise FormulaError(f"{argument} is {show(value)}. Give a dict keyed by variable name.")
    names = dict.fromkeys(ref.name for factor in written for ref in (factor.child, *factor.parents))
    for name in variables or ():
        if name not in names:
            raise FormulaError(
                f"variables names {show(name)}, which is not in the formula. {choices(name, names)}"
            )
    families = {name: _family(name, (variables or {}).get(name)) for name in names}
    inputs = [name for name, family in families.items() if isinstance(family, Input)]
    definition = Definition(Template(written, inputs, condition_on), families)
    check_table_sizes(definition)
    return definition


def with_families(definition: Definition, families: Mapping[str, Family]) -> Definition:
    """Return the definition with families that have learnt their labels or shapes."""
    if families != definition.families:
        definition = replace(definition, families=families)
        check_table_sizes(definition)
        check_ties(definition)
    return definition


def check_table_sizes(definition: Definition) -> None:
    """Raise `TooLarge` if the labels known so far make a factor too large."""
    for factor in definition.template.written:
        check_entries(
            prod(len(definition.families[ref.name].labels or [None]) for ref in factor.refs),
            f"The table of {factor}",
            "Use fewer parents or fewer labels.",
        )


def _family(name: str, declared: Any) -> Family:
    """Return a variable's family. A count, a list of labels or None makes it categorical."""
    if isinstance(declared, Family):
        return declared
    if isinstance(declared, int | np.integer | Iterable | None) and not isinstance(
        declared, str | bool
    ):
        return Categorical(int(declared) if isinstance(declared, np.integer) else declared)
    raise FormulaError(
        f"variables[{name!r}] is {show(declared)}. Give a count such as 3, a list of labels such "
        "as ['A', 'C'], or a family such as dagmm.Gaussian(), with its parentheses."
    )


def forget_data(definition: Definition) -> Definition:
    """Return the definition without its parameters, and without labels that only data gave it."""
    fixed = {ref.name for factor in definition.supports for ref in factor.refs}
    fixed |= {tie.across.name for tie in definition.ties if tie.across and tie.states}
    families = dict(definition.families)
    for name, family in definition.families.items():
        if isinstance(family, Categorical) and not family.closed and name not in fixed:
            families[name] = copy(family)
            families[name].labels = None
    return replace(definition, families=families, params={}, frozen={}, hidden=frozenset())
