"""The states of a flat chain that can be reached, and the moves between them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from dagmm.definition.tables import dense_end, entries_of
from dagmm.graph import Factor, Node
from dagmm.potentials.entries import UNIT, Entries, product
from dagmm.proofs.rewrites.flat.contents import ENDLESS
from dagmm.proofs.rewrites.flat.layout import STATE, Layout, Place, Stage
from dagmm.support.arrays import Floats, Ints
from dagmm.support.joins import reachable

_STAGE = "stage"


class States:
    """The numbered states, in the order of their parts' labels, and the tables of the chain.

    Attributes:
        table: each state's stage, and its code for each part. One past the last label is no value.
        moves: for each of the chain's factors, its entries.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout, self._contents = layout, layout.contents
        self._definition = layout.contents.definition
        places = {key: place for key, place in layout.places.items() if key[0].name == STATE}
        stages = {layout.stage(place.t) for place in places.values()}
        self._stages = sorted(stages, key=lambda stage: (-sum(stage.filled), -stage.rows, stage))
        steps = {key: self._step(place) for key, place in places.items()}
        reached = Entries.stacked([self._after(steps[key], places[key].t) for key in places])
        numbers, firsts = reached.numbered(reached.codes)
        self.table = reached.take(firsts)
        ends = np.cumsum([len(step.weights) for step in steps.values()])
        parts: dict[Factor, list[Entries]] = {}
        for key, after in zip(places, np.split(numbers, ends[:-1]), strict=True):
            parts.setdefault(key[0], []).append(self._rows(*key, places[key], steps[key], after))
        self.moves = {factor: Entries.stacked(own) for factor, own in parts.items()}
        self._drop_unreachable()

    def holding(self, stage: Stage, t: int, axis: Any) -> Entries:
        """Return the states of a stage along `axis`, with the nodes that they hold at `t`."""
        numbers = np.flatnonzero(self.table.codes[_STAGE] == self._stages.index(stage))
        parts = zip(self._contents.parts, self._contents.nodes(t), strict=True)
        held = [(node, self.table.codes[part][numbers]) for part, node in parts if node]
        axes, codes = zip((axis, numbers), *held, strict=True)
        return Entries.of(axes, codes, np.ones(len(numbers)))

    def labels(self) -> list[Hashable]:
        """Return each state's label: those of its parts, after the count of rows if it has one."""
        columns: list[list[Any]] = []
        if self._layout.counted:
            columns.append([self._stages[i].rows for i in self.table.codes[_STAGE].tolist()])
        for part in self._contents.parts:
            own = [*self._definition.labels(part.name), None]
            columns.append([own[code] for code in self.table.codes[part].tolist()])
        if len(columns) < 2:
            return columns[0] if columns else [0]
        return list(zip(*columns, strict=True))

    def end(self) -> Floats | None:
        """Return the weight of each state as the last, if a hidden variable has an `end`."""
        contents, definition = self._contents, self._definition
        hidden = definition.end_weights.keys() & set(contents.held).difference(contents.copied)
        now = (part for part in contents.parts if part.static or (part.relative and not part.at))
        ends = [dense_end(definition, p.name)[self.table.codes[p]] for p in now if p.name in hidden]
        return np.prod(ends, axis=0) if ends else None

    def _step(self, place: Place) -> Entries:
        """Return the weight of all that a move draws, with what the new state keeps of the old."""
        definition, tables = self._definition, []
        for node, factor in place.sources:
            nodes = [ref.node(node.position or 0, ENDLESS) for ref in factor.refs]
            tables.append(
                entries_of(definition, factor).renamed(dict(zip(factor.refs, nodes, strict=True)))
            )
        step = product(tables, {axis for table in tables for axis in table.codes})
        for node in [node for node in step.codes if node.name not in self._contents.held]:
            if node not in place.names:  # past the end, so any value will do
                step = step.take(step.codes[node] == 0).summed(step.codes.keys() - {node})
        kept = filter(None, self._contents.nodes(place.t))
        return step.spread({node: definition.size(node.name) for node in kept})

    def _after(self, step: Entries, t: int) -> Entries:
        """Return the state that each entry of a step leads to."""
        count = len(step.weights)
        codes: dict[Any, Ints] = {_STAGE: np.full(count, self._stages.index(self._layout.stage(t)))}
        for part, node in zip(self._contents.parts, self._contents.nodes(t), strict=True):
            size = self._definition.size(part.name)
            codes[part] = step.codes[node] if node else np.full(count, size)
        return Entries(codes, step.weights)

    def _rows(
        self, factor: Factor, stage: Stage | None, place: Place, step: Entries, after: Ints
    ) -> Entries:
        """Return the entries of a factor of the chain for the states of one stage."""
        before = self.holding(stage, place.t - 1, factor.parents[0]) if stage else UNIT
        rows = before.times(Entries({**step.codes, factor.child: after}, step.weights))
        observed = {n: place.names[n] for n in rows.codes if type(n) is Node and n in place.names}
        sizes = {
            ref: self._definition.size(ref.name) for ref in factor.parents if ref.name != STATE
        }
        rows = rows.renamed(observed).spread(sizes)
        return Entries({ref: rows.codes[ref] for ref in factor.refs}, rows.weights)

    def _drop_unreachable(self) -> None:
        count = len(self.table.weights)  # this one stands for the start
        sources, targets = [], []
        for factor, (codes, weights) in self.moves.items():
            first = factor.child.positional and factor.child.at == 0
            sources.append(np.full(len(weights), count) if first else codes[factor.parents[0]])
            targets.append(codes[factor.child])
        kept = reachable(sources, targets, count)
        self.table, numbers = self.table.take(kept[:count]), kept.cumsum() - 1
        for (factor, table), source in zip(self.moves.items(), sources, strict=True):
            codes, weights = table.take(kept[source])
            renumbered = {ref: numbers[own] for ref, own in codes.items() if ref.name == STATE}
            self.moves[factor] = Entries(codes | renumbered, weights)
