"""A question about some nodes of a network, as a chain for the engine.

The template's chain serves as it is, with the factors of replaced and intervened nodes silenced.
Tables of single nodes are further slots, and a node needed far from its own row rides along.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from dagmm import engine
from dagmm.compiler import Axis, Lookup, Slot, Step, maximisation_delays, silence
from dagmm.data import Dataset
from dagmm.definition import Definition
from dagmm.engine import Chain, Method
from dagmm.errors import TooLarge, Unsupported
from dagmm.graph import Factor, Node
from dagmm.inference.binding import bind
from dagmm.network.evidence import NodeValues, as_dataset, relevant_nodes
from dagmm.network.structure import Structure
from dagmm.potentials import Dense
from dagmm.support.arrays import Floats, Ints, logarithm
from dagmm.support.limits import check_entries


class Question:
    """The chain in which the unobserved nodes `asked` can be read, given `values`.

    The `intervened` nodes have values too, and lose their factors.
    """

    def __init__(
        self,
        structure: Structure,
        asked: Sequence[Node],
        values: NodeValues,
        intervened: Collection[Node],
        method: Method,
    ) -> None:
        self.structure, self.asked, self.values, self.method = structure, asked, values, method
        self.data = Dataset(np.array([0, structure.length]), {})
        self.sizes: dict[str, int] = {}
        self.slots: list[Slot] = []
        self.known: Any = {}
        self.weights: Any = {}
        self.riders: dict[str, str] = {}
        definition = structure.definition
        own = structure.tables if definition else structure.ancestors([*asked, *values], intervened)
        kept = (Dense(*structure.logs(node, values)) for node in own if node not in intervened)
        tables = [table.condition(values) for table in kept]
        if definition:
            wanted = {node.name for nodes in (asked, *(t.axes for t in tables)) for node in nodes}
            self._add_template(definition, wanted, intervened)
        self._add_tables(tables)

    def cost(self) -> float:
        """Return roughly how many multiplications an answer takes."""
        return self.structure.length * engine.plan(self._chain().step).cost

    def joint(self) -> Floats:
        """Return the posterior of the asked nodes, with an axis for each."""
        size = prod(map(self.structure.size, self.asked))
        check_entries(size, "This joint", "Ask about fewer nodes at a time.")
        if is_local(self.structure, self.asked):
            row = max([0, *(node.position or 0 for node in self.asked)])
            scope = tuple(self._axis(node, row, row) for node in self.asked)
            chain = self._chain()
            return engine.smoothed(chain, self.data, [scope], self.method)[0][row].copy()
        row = self.structure.length - 1
        scope = tuple(self._axis(node, row, 0) for node in self.asked)
        chain = self._chain()
        return engine.filtered(chain, self.data, [scope], self.method)[0][row].copy()

    def best(self) -> list[int]:
        """Return the jointly best codes: by decoding if they make up whole variables."""
        names = {node.name for node in self.asked}
        statics = {node.name for node in self.asked if node.position is None}
        whole = len(statics) + len(names - statics) * self.structure.length
        if names and len(self.asked) + sum(node.name in names for node in self.values) == whole:
            with suppress(Unsupported, TooLarge):  # the sums link too many rows
                return self._decoded(names)
        joint = self.joint()
        return [*map(int, np.unravel_index(joint.argmax(), joint.shape))]

    def _decoded(self, names: set[str]) -> list[int]:
        """Return the asked codes from the best path of the variables `names`."""
        chain, data = self._chain(), self.data
        names |= set(data.columns).intersection(self.sizes) - data.gappy
        names |= {rider for rider, name in self.riders.items() if name in names}
        kept = maximisation_delays(chain.step.scopes, names, (), 0)
        states = engine.decoded(chain, data, names, self.method, kept)[1]
        return [states[name][position or 0] for name, position in self.asked]

    def _add_template(
        self, definition: Definition, wanted: set[str], intervened: Collection[Node]
    ) -> None:
        """Take the template's slots, silenced at the nodes that are replaced or do not count."""
        structure = self.structure
        silent = {*intervened, *structure.tables}
        if structure.needed:
            silent.update(self._unscorable(intervened))
        self.data = as_dataset(definition, structure.length, self.values, structure.needed)
        chain = bind(definition, self.data, wanted)
        step, self.weights = chain.step, chain.weights
        self.sizes, self.known = dict(step.sizes), step.known
        self.riders = {axis.name: ref.name for ref, axis in step.copies.items()}

        rows: dict[Factor | None, list[int]] = {}
        for node in silent:
            rows.setdefault(structure.factor(node), []).append(node.position or 0)
        silenced = {}
        for factor, placed in step.placed.items():
            if factor in rows:
                term = step.terms[factor]
                own = np.sort(rows[factor]) + placed.delay
                where = term.where if factor.child.static else partial(_constant, own)
                silenced[term] = silence(where)
        for slot in step.slots:
            self.slots.append((*slot, *(silenced[term] for term in slot if term in silenced)))

    def _unscorable(self, intervened: Collection[Node]) -> Iterator[Node]:
        """Yield the nodes that may lack a real parent's value, and do not matter."""
        structure = self.structure
        relevant = relevant_nodes(structure, self.asked, self.values, intervened)
        reals = structure.real_parents
        for node in structure.nodes() if reals else ():
            if node not in relevant and any(p.name in reals for p in structure.parents(node)):
                yield node

    def _add_tables(self, tables: list[Dense]) -> None:
        """Put each table at its last row. Tables with one scope and different rows share a slot."""
        definition = self.structure.definition
        near = definition.template.horizon if definition else 0
        shared: dict[Any, dict[int, Floats]] = {}
        for nodes, logs in tables:
            row = max([0, *(node.position or 0 for node in nodes)])
            by_row = shared.setdefault(tuple(self._axis(node, row, near) for node in nodes), {})
            by_row[row] = by_row.get(row, 0) + logs
        for scope, by_row in shared.items():
            rows = np.array(sorted(by_row))
            stacked = np.array([by_row[row] for row in rows])
            everywhere = len(rows) == self.structure.length == 1
            own = Lookup(scope, stacked, partial(_rank, rows), where=partial(_constant, rows))
            self.slots.append((Lookup(scope, stacked) if everywhere else own,))

    def _axis(self, node: Node, row: int, near: int) -> Axis:
        """Return the axis that holds `node` at `row`: its own if that is `near`, or else a copy."""
        size = self.sizes[node.name] = self.structure.size(node)
        if node.position is None or row - node.position <= near:
            return Axis(node.name, None if node.position is None else node.position - row)
        rider = Axis(f"`{node}", None)
        if rider.name not in self.riders:
            self.riders[rider.name], self.sizes[rider.name] = node.name, size
            same, rows = logarithm(np.eye(size))[None], np.array([node.position])
            scope = (rider, Axis(node.name, 0))
            self.slots.append((Lookup(scope, same, where=partial(_constant, rows)),))
        return rider

    def _chain(self) -> Chain:
        step = Step.over(self.sizes, self.slots or [(silence(),)])
        return Chain(replace(step, known=self.known), self.weights)


def is_local(structure: Structure, nodes: Sequence[Node]) -> bool:
    """Whether `nodes` are close enough in time for one step to hold them with no rider."""
    positions = [node.position for node in nodes if node.position is not None] or [0]
    horizon = structure.definition.template.horizon if structure.definition else 1
    return max(positions) - min(positions) < horizon


def _constant(rows: Ints, data: Dataset) -> Ints:
    return rows


def _rank(own: Ints, data: Dataset, rows: Any) -> Ints:
    return own.searchsorted(rows)
