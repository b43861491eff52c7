"""Build the chain of a model for one pattern of data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dagmm.data.dataset import MISSING, Dataset
from dagmm.definition import Definition
from dagmm.definition.parameters.shapes import require_set
from dagmm.engine import Axis, Chain, Computed, Lookup, Slot, Term
from dagmm.graph import Factor, Ref
from dagmm.inference.absorption import absorptions
from dagmm.inference.gaps import check_gaps, conditioned_rows, leading_gaps, scored, starts_late
from dagmm.inference.pattern import (
    Pattern,
    end_weights,
    hidden_variables,
    pattern_of,
    relevant_variables,
)
from dagmm.inference.placement import Placed, Placement, place, reach
from dagmm.inference.sites import Where, at_position, at_sites, reader, sequence_of
from dagmm.inference.terms import FamilyFactor, TableFactor, entry_of
from dagmm.support.arrays import Floats, Ints, Rows, logarithm

_MAX_INDICATOR_TABLE = 1024


@dataclass(frozen=True, eq=False)
class Binding:
    """A chain, and what its parts mean.

    Attributes:
        axes: each hidden variable's axis at the current row.
        copies: riding axes that stand for one position of a variable.
        factors: the source of each factor's term.
        evidence: the slots that would weigh 1 if their row were blank.
        placed: where each factor applies.
    """

    chain: Chain
    axes: dict[str, Axis]
    copies: dict[Ref, Axis]
    factors: dict[Factor, TableFactor | FamilyFactor]
    evidence: frozenset[Slot]
    placed: dict[Factor, Placed]


def bind(
    definition: Definition,
    dataset: Dataset,
    wanted: Iterable[str] = (),
    *,
    early: bool = False,
    absorb: bool = False,
) -> Binding:
    """Return the chain for this data's pattern, in which the `wanted` variables are axes.

    With `early`, each row's step holds exactly that row's factors and evidence, and every discrete
    parent is an axis, so that later rows can be summed out. With `absorb`, a factor's term may
    hold a gappy parent's factor too.
    """
    key = (pattern_of(definition, dataset), frozenset(wanted), early, absorb)
    if key not in definition.memo:
        require_parameters(definition, key[0])
        definition.memo[key] = _Binder(definition, *key).binding()
    binding = definition.memo[key]
    if dataset.gappy and (checked := (definition.template, *binding.axes)) not in dataset.memo:
        check_gaps(definition, dataset, partial(scored, dataset, binding.axes))
        dataset.memo[checked] = True
    return binding


def arrange(
    definition: Definition,
    pattern: Pattern,
    wanted: frozenset[str],
    early: bool = False,
    absorbed: Iterable[str] = (),
) -> tuple[tuple[str, ...], Placement]:
    """Return the hidden variables and the placed factors. This needs no parameters."""
    template = definition.template
    relevant = relevant_variables(definition, pattern, wanted)
    uncertain = set(relevant) - template.statics | pattern.gappy if early else pattern.gappy
    hidden = hidden_variables(definition, pattern, relevant, wanted, uncertain.difference(absorbed))
    return hidden, place(template, relevant, hidden, pattern.short, early=early)


def require_parameters(definition: Definition, pattern: Pattern) -> None:
    """Raise `ParameterError` unless every factor that such data uses has parameters."""
    template = definition.template
    rare = (factor for length in pattern.short for factor in template.factors_of_length(length))
    require_set(definition, [*template.usual_factors, *rare])


class _Binder:
    def __init__(
        self,
        definition: Definition,
        pattern: Pattern,
        wanted: frozenset[str],
        early: bool,
        absorb: bool,
    ) -> None:
        self.definition = definition
        self.template = template = definition.template
        self.pattern = pattern
        self.early = early
        self.absorbed = absorptions(definition, pattern, wanted) if absorb and pattern.gappy else {}
        indexes = [parent.factor.name for parent in self.absorbed.values()]
        hidden, self.placement = arrange(definition, pattern, wanted, early, indexes)
        self.axes = {name: Axis(name, None if name in template.statics else 0) for name in hidden}
        self.sizes = {name: definition.size(name) for name in hidden}
        self.sizes |= {axis.name: self.sizes[r.name] for r, axis in self.placement.copies.items()}
        self.factors: dict[Factor, TableFactor | FamilyFactor] = {}

    def binding(self) -> Binding:
        groups = {group: self._slot(group) for group in self.placement.groups}
        observations = [(term,) for term in self._observations()]
        slots = (*groups.values(), *observations, *self._constraints())
        leaves = [slot for group, slot in groups.items() if group[0].factor.name not in self.axes]
        mostly = self.pattern.observed - self.pattern.gappy | self.pattern.few_gaps
        known = {name: reader(Ref(name)) for name in self.axes if name in mostly}
        chain = Chain(self.sizes, slots, known)
        evidence = frozenset([*leaves, *observations])
        placed = {one.factor: one for group in groups for one in group}
        return Binding(chain, self.axes, self.placement.copies, self.factors, evidence, placed)

    def _slot(self, group: tuple[Placed, ...]) -> Slot:
        terms = [self._term(placed, group[0]) for placed in group]
        if vacant := self.placement.vacant.get(group[0].factor):
            terms.append(Lookup((), np.zeros(1), where=at_sites(vacant, reach(self.template))))
        if (name := group[0].factor.name) in self.pattern.gappy and starts_late(
            self.definition, name
        ):
            terms += self._late_start(group[0])
        return tuple(terms)

    def _late_start(self, placed: Placed) -> Iterator[Term]:
        """Yield the terms that leave a variable unscored until its first values have come."""
        # A copy, since a term that held the definition would keep its memo alive in a cycle.
        definition, name = replace(self.definition), placed.factor.name

        def delayed(find: Callable[[Definition, str, Dataset], Ints], data: Dataset) -> Ints:
            rows = find(definition, name, data)
            return (
                rows[rows + placed.delay < data.bounds[sequence_of(data, rows) + 1]] + placed.delay
            )

        yield Lookup((), np.zeros(1), where=partial(delayed, conditioned_rows))
        if name in self.axes:  # a gap is summed over, and must still weigh one
            evenly = np.full(1, -np.log(self.sizes[name]))
            yield Lookup((), evenly, where=partial(delayed, leading_gaps))

    def _term(self, placed: Placed, first: Placed) -> Term:
        factor, gappy = placed.factor, self.pattern.gappy
        where = None if placed.sites is None else at_sites(placed.sites, reach(self.template))
        source: TableFactor | FamilyFactor
        if self.definition.is_table(factor):
            row = max(at % length for length, at in placed.sites or [(1, 0)])
            from_start = factor.child.positional and (factor.child.at or 0) >= 0
            unused = {
                axis: self.sizes[axis.name]
                for axis in first.axes.values()
                if from_start and row + (axis.offset or 0) < 0 and axis not in placed.axes.values()
            }
            table = self.definition.params[factor]["table"]
            source = TableFactor(table, placed, gappy, where, unused, self.absorbed.get(factor))
        else:
            source = FamilyFactor(self.definition, placed, gappy, where)
        self.factors[factor] = source
        return source.term

    def _observations(self) -> Iterator[Term]:
        """Yield the evidence on hidden variables. A static variable's counts once a sequence."""
        for name, axis in self.axes.items():
            where = at_position(0) if axis.offset is None else None
            if name in self.pattern.observed:
                yield self._indicator(axis, where)
            if name in self.pattern.soft:
                yield Computed((axis,), partial(_soft_weights, axis), where=where)

    def _indicator(self, axis: Axis, where: Where | None) -> Term:
        size = self.sizes[axis.name]
        if size > _MAX_INDICATOR_TABLE:
            return Computed((axis,), partial(_indicators, axis.name, size), where=where)
        table = logarithm(np.vstack([np.ones(size), np.eye(size)]))
        return Lookup((axis,), table, entry_of([Ref(axis.name)], [size], gaps=[0]), where)

    def _constraints(self) -> Iterator[Slot]:
        for name, weights in end_weights(self.definition).items():
            last = Ref(name, -1)
            axes = {last: self.axes[name]} if name in self.axes else {}
            yield (
                TableFactor(weights, Placed(Factor(last), 0, axes), (), at_position(-1), {}).term,
            )
        for ref, axis in self.placement.copies.items():
            # A copy of a position that a short sequence lacks is held at state 0.
            same = logarithm(np.eye(self.sizes[ref.name]))
            yield (
                Lookup((axis,), same[:1], where=_shorter_than(ref)),
                Lookup((axis, Axis(ref.name, 0)), same[None], where=at_position(ref.at or 0)),
            )
        if self.early:
            yield from self._early_constraints()

    def _early_constraints(self) -> Iterator[Slot]:
        placed = [placed for group in self.placement.groups for placed in group]
        for name, axis in self.axes.items():
            # Leads reach past the last row, and are held at state 0 there.
            lead = max(
                [0, *(a.offset or 0 for p in placed for a in p.axes.values() if a.name == name)]
            )
            first = logarithm(np.eye(1, self.sizes[name]))
            for offset in range(1, lead + 1):
                yield (Lookup((Axis(name, offset),), first, where=at_position(-1)),)
            # Values that are conditioned on stay, even when their row is blank.
            if count := self.template.condition_on.get(name):
                yield tuple(self._indicator(axis, at_position(t)) for t in range(count))


def _shorter_than(ref: Ref) -> Where:
    needed = (ref.at or 0) + 1 if (ref.at or 0) >= 0 else -(ref.at or 0)
    return at_sites(frozenset((length, 0) for length in range(1, needed)), needed)


def _soft_weights(axis: Axis, data: Dataset, rows: Rows) -> Floats:
    return logarithm(data.soft[axis.name][sequence_of(data, rows) if axis.offset is None else rows])


def _indicators(name: str, size: int, data: Dataset, rows: Rows) -> Floats:
    codes = data.columns[name][rows][:, None]
    return np.where((codes == np.arange(size)) | (codes == MISSING), 0.0, -np.inf)
