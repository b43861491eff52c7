"""Lower a template to the step that one pattern of data needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dagmm.compiler.absorption import Absorbed, absorptions
from dagmm.compiler.arguments import Arguments, is_lookup
from dagmm.compiler.indexing import Ending, Indexing, entry_of
from dagmm.compiler.pattern import Declared, Pattern, hidden_variables, relevant_variables
from dagmm.compiler.placement import Placed, Placement, place, reach
from dagmm.compiler.plan import Axis
from dagmm.compiler.scores import score_slot
from dagmm.compiler.sites import (
    Sequences,
    Where,
    at_position,
    at_sites,
    conditioned_rows,
    delayed_rows,
    lacking,
    leading_gaps,
    reader,
    sequence_of,
    starts_late,
    values_at,
)
from dagmm.compiler.step import Computed, Finite, Lookup, Slot, Step, Term, silence
from dagmm.compiler.structure.factors import Structure, is_structured
from dagmm.compiler.structure.places import (
    Expanded,
    Listed,
    Rowwise,
    SilentEnding,
    fits_table,
    needs_trellis,
)
from dagmm.graph import Factor, Ref, Template
from dagmm.potentials import Density
from dagmm.support.arrays import MISSING, Floats, Ints, Rows, logarithm

_MAX_INDICATOR_TABLE = 1024  # labels; the table of a larger alphabet would pass 8 MB
_MOST_STEPS = 32  # kept for each template: a fit's patterns, and a user's usual queries


class Purpose(NamedTuple):
    """What a query needs of its step.

    Attributes:
        wanted: variables that must be axes.
        early: whether each row holds exactly that row's factors and evidence, and every discrete
            parent is an axis, so that later rows can be summed out.
        absorb: whether a factor's term may hold a gappy parent's factor too.
    """

    wanted: frozenset[str] = frozenset()
    early: bool = False
    absorb: bool = False


def lower(template: Template, declared: Declared, pattern: Pattern, purpose: Purpose) -> Step:
    """Return the step, which lasts as long as the template does."""
    key, steps = (declared, pattern, purpose), template.memo
    if (step := steps.get(key)) is None:
        if len(steps) >= _MOST_STEPS:
            steps.clear()
        step = steps[key] = _lowered(template, declared, pattern, purpose)
    return step


def _lowered(template: Template, declared: Declared, pattern: Pattern, purpose: Purpose) -> Step:
    """Run the passes, in the order that the package lists them."""
    types, wanted = dict(zip(template.names, declared.types, strict=True)), purpose.wanted
    kept = wanted | declared.ending
    relevant = relevant_variables(template, pattern, kept)
    absorbed = absorptions(template, declared, pattern, kept) if purpose.absorb else {}

    uncertain = pattern.gappy | (set(relevant) - template.statics if purpose.early else set())
    uncertain -= {parent.factor.name for parent in absorbed.values()}
    parents = {p.name for f in template.written if f.name in relevant for p in f.parents}
    if not purpose.early:  # a table with a rest has a row for any new value: its base
        others = (f for f in template.governing if not (f.repeats and f in declared.resting))
        uncertain -= pattern.novel - pattern.scored - {p.name for f in others for p in f.parents}
    uncertain &= parents | declared.ending | pattern.scored
    # The weight of a move past silent states takes a sweep to find, even between known labels.
    uncertain |= set(dict(declared.silent))
    # A filter must not see a later position's value before its row, as an index would let it.
    uncertain |= {r.name for each in pattern.scores for r in each.riders(relevant) if r.at}
    hidden = hidden_variables(types, pattern, relevant, wanted, uncertain)
    riders = [ref for scored in pattern.scores for ref in scored.riders(hidden)]
    placement = place(template, relevant, hidden, pattern.short, early=purpose.early, riders=riders)

    slots = _Slots(template, declared, pattern, hidden, placement)
    mostly = pattern.observed - pattern.gappy | pattern.few_gaps
    return Step(
        hidden | {axis.name: hidden[ref.name] for ref, axis in placement.copies.items()},
        (
            *slots.factors(absorbed),
            *slots.observations(),
            *(score_slot(each, slots.sizes, hidden, placement.copies) for each in pattern.scores),
            *slots.constraints(),
            *(slots.early_constraints() if purpose.early else ()),
        ),
        {name: reader(Ref(name)) for name in hidden if name in mostly},
        slots.axes,
        placement.copies,
    )


class _Slots:
    """Makes each kind of slot, once the variables have their parts and the factors their rows."""

    def __init__(
        self,
        template: Template,
        declared: Declared,
        pattern: Pattern,
        hidden: dict[str, Finite],
        placement: Placement,
    ) -> None:
        self.template, self.declared = template, declared
        self.pattern, self.placement = pattern, placement
        self.types = dict(zip(template.names, declared.types, strict=True))
        self.sizes = {n: kind.size for n, kind in self.types.items() if isinstance(kind, Finite)}
        self.sizes |= {axis.name: self.sizes[ref.name] for ref, axis in placement.copies.items()}
        self.axes = {name: Axis(name, None if name in template.statics else 0) for name in hidden}

    def factors(self, absorbed: dict[Factor, Absorbed]) -> Iterator[Slot]:
        groups = self.placement.groups
        anyway = any(self._listed(group, False) for group in groups)
        for group in groups:
            first, listed = group[0], self._listed(group, anyway)
            terms = [self._term(each, first, absorbed.get(each.factor), listed) for each in group]
            if first.factor in self.declared.resting and first.sites is None:
                terms[:1] += self._after_new_values(first, listed)
            if vacant := self.placement.vacant.get(first.factor):
                terms.append(silence(at_sites(vacant, reach(self.template))))
            if first.factor.name in self.pattern.gappy and starts_late(
                self.template, first.factor.name
            ):
                terms += self._late_start(first)
            yield tuple(terms)

    def observations(self) -> Iterator[Slot]:
        """Yield the evidence on hidden variables. A static variable's counts once a sequence."""
        for name, axis in self.axes.items():
            where = at_position(0) if axis.offset is None else None
            if name in self.pattern.observed:
                yield (replace(self._indicator(axis, where), evidence=True),)
            if name in self.pattern.soft:
                weights, title = Density(partial(_soft_weights, axis)), f"soft weights of {name}"
                yield (Computed((axis,), weights, where=where, evidence=True, title=title),)

    def constraints(self) -> Iterator[Slot]:
        """Yield the weights of `end`, and what ties each riding copy to its position."""
        for name in filter(self.declared.ending.__contains__, self.template.names):
            last = Ref(name, -1)
            placed = Placed(Factor(last), 0, {last: self.axes[name]} if name in self.axes else {})
            ending = Ending(placed, (self.sizes[name],))
            if name in self.declared.silent_ends:
                ending = SilentEnding(placed, self._structure(self.template.main_factor(name)))
            yield (ending.term(at_position(-1), f"end of {name}"),)
        for ref, axis in self.placement.copies.items():
            # A copy of a position that a short sequence lacks is held at state 0.
            same, both = logarithm(np.eye(self.sizes[ref.name])), (axis, Axis(ref.name, 0))
            yield (
                Lookup((axis,), same[:1], where=lacking(ref.at or 0)),
                Lookup(both, same[None], where=at_position(ref.at or 0), title=f"remember {ref}"),
            )

    def early_constraints(self) -> Iterator[Slot]:
        axes = [axis for group in self.placement.groups for p in group for axis in p.axes.values()]
        for name, axis in self.axes.items():
            # Leads reach past the last row, and are held at state 0 there.
            lead = max([0, *(each.offset or 0 for each in axes if each.name == name)])
            first = logarithm(np.eye(1, self.sizes[name]))
            for offset in range(1, lead + 1):
                yield (Lookup((Axis(name, offset),), first, where=at_position(-1)),)
            # Values that are conditioned on stay, even when their row is blank.
            if count := self.template.condition_on.get(name):
                yield tuple(self._indicator(axis, at_position(t)) for t in range(count))

    def _structure(self, factor: Factor) -> Structure:
        """Return a factor's structure, which every step of the model shares."""
        known = self.template.memo.setdefault((Structure, self.declared), {})
        if factor not in known:
            known[factor] = Structure(self.template, self.declared, factor)
        return known[factor]

    def _listed(self, group: Sequence[Placed], anyway: bool) -> bool:
        """Whether a slot goes into a trellis, which the step may have `anyway`."""
        own = (placed for placed in group if is_structured(placed.factor, self.declared))
        return any(needs_trellis(self._structure(each.factor), each, anyway) for each in own)

    def _term(self, placed: Placed, first: Placed, absorbed: Absorbed | None, listed: bool) -> Term:
        """Return a factor's term. Axes that only `first` has, before row 0, are held at state 0."""
        factor, gappy = placed.factor, placed.factor.name in self.pattern.gappy
        where = None if placed.sites is None else at_sites(placed.sites, reach(self.template))
        leaf, title = factor.name not in self.axes, str(factor)
        if not listed and not is_lookup(factor, self.types):
            return Arguments(placed, self.types, gappy).term(where, title, leaf)
        row = max(at % length for length, at in placed.sites or [(1, 0)])
        from_start = factor.child.positional and (factor.child.at or 0) >= 0
        unused = {
            axis: self.sizes[axis.name]
            for axis in first.axes.values()
            if from_start and row + (axis.offset or 0) < 0 and axis not in placed.axes.values()
        }
        if listed:
            place = Listed(placed, self._structure(factor), gappy and leaf)
            return place.term(where, title, leaf, unused, self.types, dict(self.declared.labels))
        if is_structured(factor, self.declared):
            if fits_table(structure := self._structure(factor)):
                return Expanded(placed, structure, gappy and leaf, unused).term(where, title, leaf)
            return Rowwise(placed, structure, gappy and leaf).term(where, title, leaf)
        shape = tuple(self.sizes[ref.name] for ref in factor.refs)
        nonzero = dict(self.declared.sparse).get(factor)
        indexing = Indexing(placed, shape, gappy and leaf, unused, absorbed, nonzero)
        return indexing.term(where, title, leaf)

    def _after_new_values(self, placed: Placed, listed: bool) -> Iterator[Term]:
        """Yield the term of a table with a rest, for the rows where a parent has a new value."""
        name, new = placed.factor.name, self.pattern.novel - self.axes.keys()
        if refs := [placed.seen_from_row(ref) for ref in placed.factor.parents if ref.name in new]:
            where, leaf = partial(_rows_with_gaps, refs), name not in self.axes
            base, gaps = (
                self._structure(placed.factor).only_base(),
                name in self.pattern.gappy and leaf,
            )
            if listed:
                yield Listed(placed, base, gaps).term(where, "", leaf, (), self.types, {})
            else:
                yield Rowwise(placed, base, gaps).term(where, "", leaf)

    def _late_start(self, placed: Placed) -> Iterator[Term]:
        """Yield the terms that leave a variable unscored until its first values have come."""
        template, name = self.template, placed.factor.name
        yield silence(delayed_rows(conditioned_rows, template, name, placed.delay))
        if name in self.axes:  # a gap is summed over, and must still weigh one
            evenly = np.full(1, -np.log(self.sizes[name]))
            yield Lookup((), evenly, where=delayed_rows(leading_gaps, template, name, placed.delay))

    def _indicator(self, axis: Axis, where: Where | None) -> Term:
        size, title = self.sizes[axis.name], f"value of {axis.name}"
        if size > _MAX_INDICATOR_TABLE:
            weights = Density(partial(_indicators, axis.name, size))
            return Computed((axis,), weights, where=where, title=title)
        table = logarithm(np.vstack([np.ones(size), np.eye(size)]))
        entry = entry_of([Ref(axis.name)], [size], gaps=[0])
        return Lookup((axis,), table, entry, where=where, title=title)


def _rows_with_gaps(refs: list[Ref], data: Sequences) -> Ints:
    if (key := (_rows_with_gaps, *refs)) not in data.memo:
        gaps = [values_at(data, ref, slice(0, data.rows)) == MISSING for ref in refs]
        data.memo[key] = np.flatnonzero(np.any(gaps, 0))
    return data.memo[key]


def _soft_weights(axis: Axis, data: Sequences, rows: Rows) -> Floats:
    return logarithm(data.soft[axis.name][sequence_of(data, rows) if axis.offset is None else rows])


def _indicators(name: str, size: int, data: Sequences, rows: Rows) -> Floats:
    codes = data.columns[name][rows][:, None]
    return np.where((codes == np.arange(size)) | (codes == MISSING), 0.0, -np.inf)
