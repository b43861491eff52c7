"""Lower the factors of real unknowns to a step whose axes are `Real`, and whose slots are linear.

They are placed as any others are. A term then says that its child, an axis or a value in the data,
is a linear function of the axes in its scope, plus normal noise.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dagmm.compiler.placement import Placed, place, reach
from dagmm.compiler.plan import Axis
from dagmm.compiler.sites import (
    at_position,
    at_sites,
    conditioned_rows,
    delayed_rows,
    lacking,
    starts_late,
)
from dagmm.compiler.step import Real, Slot, Step, Term
from dagmm.graph import Factor, Ref, Template
from dagmm.graph.expressions import Expression, Operation, references


class Regressed(NamedTuple):
    """The place of a factor's coefficients and covariance."""

    placed: Placed


@dataclass(frozen=True, eq=False)
class Linear(Term):
    """An equation. With no source it is exact: it copies its one axis, or else `value`, or else 0.

    Attributes:
        child: the axis on its left-hand side. Without one, the data's `value` stands there.
        defines: whether this is the row on which the child enters the step. An axis that no term
            defines enters flat, with equal weight on all values, and is settled by later terms.
    """

    source: Regressed | None
    child: Axis | None = None
    value: Ref | None = None
    defines: bool = False

    @property
    def name(self) -> str | None:
        """The variable on the left, or None for a term that only silences its slot."""
        left = self.child or self.value
        return left and left.name


@dataclass(frozen=True, eq=False)
class LinearStep(Step):
    """A step of `Linear` terms.

    Attributes:
        onward: whether a row's terms follow from its position, whatever its sequence's length.
        head: a position from which, if so, all rows have the same terms. It is at least 1.
    """

    types: Mapping[str, Real]  # type: ignore[assignment]
    onward: bool = False
    head: int = 1


def lower_linear(
    template: Template,
    types: Mapping[str, Real],
    unknown: Collection[str],
    observed: Collection[str],
    short: frozenset[int],
) -> LinearStep:
    """Return the step of the variables in `types`. The `unknown` ones are its axes."""
    placement = place(template, types, unknown, short, early=False)
    axes = {name: Axis(name, None if name in template.statics else 0) for name in unknown}
    slots: list[Slot] = []
    for group in placement.groups:
        first = group[0]
        terms = [_term(template, placed) for placed in group]
        if vacant := placement.vacant.get(first.factor):
            terms.append(Linear((), None, where=at_sites(vacant, reach(template))))
        if starts_late(template, name := first.factor.name):
            given = delayed_rows(conditioned_rows, template, name, first.delay)
            terms.append(Linear((), None, where=given))
        slots.append(tuple(terms))
    slots += [slot for n, a in axes.items() if n in observed for slot in _values(template, a)]
    for ref, axis in placement.copies.items():
        at = ref.at or 0
        copy = partial(Linear, source=None, child=axis, title=f"remember {ref}")
        slots.append(
            (
                copy((), defines=True, where=lacking(at)),
                copy((axes[ref.name],), defines=at == 0, where=at_position(at)),
            )
        )
    riders = {axis.name: types[ref.name] for ref, axis in placement.copies.items()}
    head = max([1, template.head, *template.condition_on.values()])
    return LinearStep(
        {**types, **riders},
        tuple(slots),
        {},
        axes,
        placement.copies,
        not template.looks_ahead,
        head,
    )


def _term(template: Template, placed: Placed) -> Linear:
    factor, sites = placed.factor, placed.sites
    child = placed.axes.get(factor.child)
    at_once = child and (child.offset == 0 or all(at == 0 for _, at in sites or [(1, 1)]))
    return Linear(
        tuple(placed.axes[ref] for ref in factor.parents if ref in placed.axes),
        Regressed(placed),
        child,
        None if child else placed.seen_from_row(factor.child),
        bool(at_once),
        where=None if sites is None else at_sites(sites, reach(template)),
        title=str(factor),
    )


def _values(template: Template, axis: Axis) -> Iterator[Slot]:
    """Yield the evidence on an axis. A value that is conditioned on defines it, and weighs 1."""
    name, static = axis.name, axis.offset is None
    value, title = Ref(name) if static else Ref(name, 0, True), f"value of {name}"
    seen = Linear((axis,), None, None, value, where=at_position(0) if static else None, title=title)
    if not template.condition_on.get(name):
        yield (seen,)
        return
    given = partial(conditioned_rows, template, name)
    yield seen, Linear((), None, axis, value, True, where=given, title=title)


def products(factor: Factor) -> Iterator[Expression]:
    """Yield each of a factor's terms as one expression. A basis counts as a function."""
    for regression in factor.regressions:
        yield from regression.offsets
        for effect in regression.effects:
            parts = (Operation(c.basis, c[:1]) if c.basis else c[0] for c in effect.covariates)
            yield Operation("*", tuple(parts))


def noise_reads(factor: Factor) -> set[Ref]:
    """Return the variables in the terms of a Gaussian's variance."""
    own = (each for each in factor.regressions if each.parameter not in (None, "mean"))
    return {ref for each in own for term in each.expressions() for ref in references(term)}


def degree(expression: Expression, counts: Callable[[Ref], bool]) -> float:
    """Return an expression's degree in the variables that count: infinite if no polynomial."""
    if not isinstance(expression, Operation) or not any(map(counts, references(expression))):
        return isinstance(expression, Ref) and counts(expression)
    first, *rest = (degree(operand, counts) for operand in expression.operands)
    match expression.name:
        case "+" | "-" | "negative":
            return max([first, *rest])
        case "*":
            return first + sum(rest)
        case "/" if not rest[0]:
            return first
        case "if" if not first:
            return max(rest)
    return np.inf


def multipliers(expression: Expression, unknown: Callable[[Ref], bool]) -> set[Ref]:
    """Return the known variables on which a linear expression's slopes in the others depend."""
    if not isinstance(expression, Operation) or not degree(expression, unknown):
        return set()
    added = expression.name in ("+", "-", "negative")
    return {
        ref
        for part in expression.operands
        for ref in (
            multipliers(part, unknown) if added or degree(part, unknown) else references(part)
        )
    }
