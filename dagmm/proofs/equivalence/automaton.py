"""Two discrete models as one weighted automaton, which reads one observed node at a time.

Between two readings it is at a junction. There it holds a context, the observed nodes that later
factors need, and for each model a message over the hidden nodes that they need.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from dagmm.definition import Definition
from dagmm.graph import Node
from dagmm.potentials import WeightTable, contract
from dagmm.proofs.discrete import unrolled_tables
from dagmm.support.arrays import Floats, Ints
from dagmm.support.limits import check_entries

Alphabets = Mapping[str, Sequence[Hashable]]
"""The labels of each observed variable, in the order that both models use here."""
_NodeRead = tuple[int, Node | None]


@dataclass(frozen=True, eq=False)
class Move:
    """One reading, from junction `source` to junction `target`.

    Attributes:
        reads: the node read, if any. A negative position counts from the end; the position of one
            read in turn means nothing, as a loop reads many.
        closes: whether this is the last reading of its position.
        targets, values: the next context and the value read, as (contexts, options).
        weights: for each model, (contexts, options, hidden before, hidden after).
    """

    source: int
    target: int
    reads: Node | None
    closes: bool
    targets: Ints
    values: Ints
    weights: tuple[Floats, ...]

    @cached_property
    def matrices(self) -> list[Floats]:
        """For each model, (contexts x hidden before, options x hidden after)."""
        return [w.transpose(0, 2, 1, 3).reshape(w.shape[0] * w.shape[2], -1) for w in self.weights]

    def backwards(self) -> Move:
        """Return the same reading, taken from its target to its source."""
        pairs = np.argsort(self.targets, axis=None, kind="stable")
        contexts, options = np.divmod(
            pairs.reshape(self.targets.max() + 1, -1), self.targets.shape[1]
        )
        return replace(
            self,
            source=self.target,
            target=self.source,
            targets=contexts,
            values=self.values[contexts, options],
            weights=tuple(w[contexts, options].swapaxes(2, 3) for w in self.weights),
        )


class Automaton(NamedTuple):
    """Moves that lead from junction 0 to `end`, along one route for each sequence."""

    moves: list[Move]
    end: int


def loop_position(models: Sequence[Definition], alphabets: Alphabets) -> tuple[int, int]:
    """Return a position whose readings stand for any number of middle ones, and a length with it.

    A factor applies once its last node is read. With h special positions at the start and t at the
    end, the readings from position 2h + t until h + t before the end all apply the same factors
    and leave the same nodes waiting. A model that works ahead meets the end one position sooner.
    """
    head = max(1, *(model.template.head for model in models))
    tail = max(model.template.tail for model in models)
    ahead = any(_works_ahead(model, alphabets) for model in models)
    return 2 * head + tail, 3 * head + 2 * tail + 1 + ahead


def build(
    models: Sequence[Definition], alphabets: Alphabets, length: int, loop: int | None = None
) -> Automaton:
    """Return the automaton of one length, or of all that take position `loop` 0, 1, 2... times."""
    readings = list(_readings(models, alphabets, length))
    read = {node for _, node in readings}
    schedules = [_schedule(model, alphabets, length, readings) for model in models]
    last_turns = [
        {node: turn for turn, tables in enumerate(schedule) for t in tables for node in t.axes}
        for schedule in schedules
    ]
    context: list[Node] = []
    hidden: list[list[Node]] = [[] for _ in models]
    moves = []
    for turn, (t, node) in enumerate(readings):
        seen = [*context, node] if node else context
        sizes = [len(alphabets[each.name]) for each in seen]
        shape = prod(sizes[: len(context)]), prod(sizes[len(context) :])
        weights = []
        for side, model in enumerate(models):
            tables, before = schedules[side][turn], hidden[side]
            touched = {*before, *(axis for table in tables for axis in table.axes)} - read
            hidden[side] = _in_order([n for n in touched if last_turns[side][n] > turn])
            array = _weights(model, tables, seen, sizes, before, hidden[side])
            weights.append(array.reshape(*shape, *array.shape[-2:]))
        context = _in_order([n for n in seen if any(last.get(n, 0) > turn for last in last_turns)])
        kept = [len(alphabets[each.name]) for each in context]
        numbering = WeightTable(tuple(context), np.arange(prod(kept)).reshape(kept))
        targets = np.broadcast_to(numbering.over(seen), sizes).reshape(shape)
        values = np.broadcast_to(np.arange(shape[1]), shape)
        closes = t >= 0 and (turn + 1 == len(readings) or readings[turn + 1][0] > t)
        if node and t < 0 and node.position is not None:
            node = Node(node.name, node.position - length)
        moves.append(Move(turn, turn + 1, node, closes, targets, values, tuple(weights)))
    if looped := [turn for turn, (t, _) in enumerate(readings) if t == loop]:
        first, last = looped[0], looped[-1]
        moves[last] = replace(moves[last], target=first)
        moves[last + 1] = replace(moves[last + 1], source=first)
    return Automaton(moves, len(moves))


def _readings(
    models: Sequence[Definition], alphabets: Alphabets, length: int
) -> Iterator[_NodeRead]:
    """Yield each observed node with the position at which it is read; -1 is before the first.

    Static nodes go first, and so do those at the end that a repeating factor needs throughout.
    """
    statics = {name for model in models for name in model.template.statics}
    early = [Node(name, None) for name in alphabets if name in statics]
    early += [node for node in _riders(models, length) if node.name in alphabets]
    yield from ((-1, node) for node in early)
    for t in range(length):
        nodes = [Node(n, t) for n in alphabets if n not in statics and Node(n, t) not in early]
        yield from ((t, node) for node in nodes)
        if not nodes:
            yield t, None


def _riders(models: Sequence[Definition], length: int) -> list[Node]:
    repeating = [factor for model in models for factor in model.template.written if factor.repeats]
    refs = {ref for f in repeating for ref in f.parents if ref.positional and (ref.at or 0) < 0}
    return _in_order([node for ref in refs if (node := ref.node(0, length))])


def _schedule(
    model: Definition, alphabets: Alphabets, length: int, readings: Sequence[_NodeRead]
) -> list[list[WeightTable]]:
    """Return the tables that each reading applies."""
    turn_of = _timing(model, length, readings, _works_ahead(model, alphabets))
    schedule: list[list[WeightTable]] = [[] for _ in readings]
    for axes, values in unrolled_tables(model, length):
        schedule[turn_of(axes)].append(
            WeightTable(axes, _relabelled(model, alphabets, axes, values))
        )
    return schedule


def _timing(
    model: Definition, length: int, readings: Sequence[_NodeRead], ahead: bool
) -> Callable[[Sequence[Node]], int]:
    """Give a table to the first reading that has reached its nodes and its child's position.

    If `ahead`, a position's hidden nodes are reached with the last reading of the one before.
    """
    opens = {t: max(turn - ahead, 0) for turn, (t, _) in reversed(list(enumerate(readings)))}
    turns = dict.fromkeys(_riders([model], length), 0)
    turns |= {node: turn for turn, (_, node) in enumerate(readings) if node}

    def turn_of(nodes: Sequence[Node]) -> int:
        reached = [turns.get(node, opens[node.position or 0]) for node in nodes]
        return max(opens[nodes[-1].position or 0], *reached)

    return turn_of


def _works_ahead(model: Definition, alphabets: Alphabets) -> bool:
    """Whether that leaves less waiting, as when an output matters only to the next hidden state."""
    template = model.template
    length = 2 * template.horizon
    own = {name: labels for name, labels in alphabets.items() if name in template.names}
    readings = list(_readings([model], own, length))
    scopes = [(*template.parents(node, length), node) for node, _ in template.instances(length)]

    def widest(ahead: bool) -> float:
        turn_of = _timing(model, length, readings, ahead)
        uses = defaultdict(list, {node: [turn] for turn, (_, node) in enumerate(readings) if node})
        for scope in scopes:
            for node in scope:
                uses[node].append(turn_of(scope))
        bits = np.zeros(len(readings))
        for node, turns in uses.items():
            bits[min(turns) : max(turns)] += np.log2(model.size(node.name))
        return bits.max()

    return bool(widest(True) + 1 < widest(False))


def _relabelled(
    model: Definition, alphabets: Alphabets, nodes: Sequence[Node], table: Floats
) -> Floats:
    """Put the observed axes in the shared order. A label that the model lacks has weight 0."""
    for axis, (name, _) in enumerate(nodes):
        own = model.families[name].labels or ()
        if name in alphabets and tuple(alphabets[name]) != own:
            codes = {label: code for code, label in enumerate(own)}
            order = [codes.get(label, -1) for label in alphabets[name]]
            table = np.insert(table, len(own), 0.0, axis).take(order, axis)
    return table


def _weights(
    model: Definition,
    tables: list[WeightTable],
    seen: list[Node],
    sizes: list[int],
    before: list[Node],
    after: list[Node],
) -> Floats:
    """Return one model's weights for a reading, as (*seen, hidden before, hidden after)."""
    counts = [[model.size(node.name) for node in nodes] for nodes in (before, after)]
    shape = (*sizes, *counts[0], *counts[1])
    check_entries(
        prod(shape), "One step of the comparison", "Use fewer labels, or name fewer in `over`."
    )
    # A node that passes through needs an axis on each side.
    copies = [("before", node) if node in after else node for node in before]
    links = [
        WeightTable((c, n), np.eye(k))
        for c, n, k in zip(copies, before, counts[0], strict=True)
        if c != n
    ]
    product = contract([*tables, *links], [*seen, *copies, *after])
    return np.broadcast_to(product, shape).reshape(*sizes, prod(counts[0]), prod(counts[1]))


def _in_order(nodes: list[Node]) -> list[Node]:
    """Sort by time, so that a junction and the next in the loop lay their nodes out alike."""
    return sorted(
        nodes, key=lambda node: (-1 if node.position is None else node.position, node.name)
    )
