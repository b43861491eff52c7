"""Two models as one weighted automaton, which reads one observed node at a time.

Between two readings it is at a junction. There it holds a context, the observed nodes that later
factors need, and for each model a message over the hidden nodes that they need.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dagmm.graph import Node
from dagmm.potentials.entries import Entries, product
from dagmm.proofs.equivalence.sides import Alphabets, Side
from dagmm.support.arrays import Floats, Ints
from dagmm.support.joins import numbered

_NodeRead = tuple[int, Node | None]
_Columns = list[Ints]
"""The codes of the nodes that wait at a junction, in each of some entries."""


class Transfer(NamedTuple):
    """One model's weights in a move: each has an arc, and a hidden state on either side."""

    arcs: Ints
    before: Ints
    after: Ints
    weights: Floats


@dataclass(frozen=True, eq=False)
class Move:
    """One reading, from junction `source` to junction `target`.

    Attributes:
        reads: the node read, if any. A negative position counts from the end; the position of one
            read in turn means nothing, as a loop reads many.
        closes: whether this is the last reading of its position.
        contexts, values, targets: the arcs. Each reads a value in a context, and leads to another.
    """

    source: int
    target: int
    reads: Node | None
    closes: bool
    contexts: Ints
    values: Ints
    targets: Ints
    transfers: tuple[Transfer, ...]

    def backwards(self) -> Move:
        """Return the same reading, taken from its target to its source."""
        return replace(
            self,
            source=self.target,
            target=self.source,
            contexts=self.targets,
            targets=self.contexts,
            transfers=tuple(t._replace(before=t.after, after=t.before) for t in self.transfers),
        )


class Automaton(NamedTuple):
    """Moves that lead from junction 0 to `end`, along one route for each sequence.

    Attributes:
        shapes: for each junction, how many contexts it has, and hidden states in each model.
        loop: where the moves that may be taken any number of times start and stop.
    """

    moves: list[Move]
    end: int
    shapes: dict[int, tuple[int, ...]]
    loop: tuple[int, int]

    @property
    def width(self) -> int:
        """The most hidden states that the two models have at one junction."""
        return max(sum(shape[1:]) for shape in self.shapes.values())


Word = list[tuple[Move, int]]
"""The moves of a route, each with the value that it reads."""


def loop_position(sides: Sequence[Side]) -> tuple[int, int]:
    """Return a position whose readings stand for any number of middle ones, and a length with it.

    A factor applies once its last node is read. With h special positions at the start and t at the
    end, the readings from position 2h + t until h + t before the end all apply the same factors
    and leave the same nodes waiting. A model that works ahead meets the end one position sooner.
    """
    head = max(1, *(side.template.head for side in sides))
    tail = max(side.template.tail for side in sides)
    return 2 * head + tail, 3 * head + 2 * tail + 1 + any(map(_works_ahead, sides))


def build(sides: Sequence[Side], length: int, loop: int | None = None) -> Automaton:
    """Return the automaton of one length, or of all that take position `loop` 0, 1, 2... times."""
    readings = list(_readings(sides, sides[0].alphabets, length))
    ends = [[turn, turn + 1] for turn in range(len(readings))]
    if looped := [turn for turn, (t, _) in enumerate(readings) if t == loop]:
        ends[looped[-1]][1] = ends[looped[-1] + 1][0] = looped[0]
    numbering, drafts = _Numbering(), []
    for junctions, (read, contexts, parts) in zip(
        ends, _steps(sides, readings, length), strict=True
    ):
        seen = [*contexts[0], *filter(None, [read])]
        both = Entries.stacked(
            [Entries({n: t.codes[n] for n in seen}, t.weights) for t, _ in parts]
        )
        numbers, firsts = both.numbered(seen)
        arcs, owners = both.take(firsts), np.split(numbers, [len(parts[0][0].weights)])
        transfers = [
            (own, *numbering.add(junctions, 1 + side, table, hidden), table.weights)
            for side, (own, (table, hidden)) in enumerate(zip(owners, parts, strict=True))
        ]
        before, after = numbering.add(junctions, 0, arcs, contexts)
        values = arcs.codes[read] if read else np.zeros(len(firsts), int)
        drafts.append((before, values, after, tuple(Transfer(*own) for own in transfers)))
    moves, shapes = [], numbering.finish()
    for turn, (t, node) in enumerate(readings):
        closes = t >= 0 and (turn + 1 == len(readings) or readings[turn + 1][0] > t)
        if node and t < 0 and node.position is not None:
            node = Node(node.name, node.position - length)
        moves.append(Move(ends[turn][0], ends[turn][1], node, closes, *drafts[turn]))
    return Automaton(moves, len(moves), shapes, (looped[0], looped[-1] + 1) if looped else (0, 0))


class _Numbering:
    """Numbers the contexts, and each model's hidden states, that some entry has at a junction."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[int, int], list[tuple[_Columns, Ints]]] = defaultdict(list)

    def add(
        self, junctions: Sequence[int], part: int, table: Entries, nodes: Sequence[list[Node]]
    ) -> tuple[Ints, Ints]:
        """Return two arrays that `finish` fills: each entry's number before a move, and after."""
        arrays = np.zeros(len(table.weights), int), np.zeros(len(table.weights), int)
        for junction, own, numbers in zip(junctions, nodes, arrays, strict=True):
            if own:
                self._waiting[junction, part].append(([table.codes[n] for n in own], numbers))
            self._waiting.setdefault((junction, part), [])
        return arrays

    def finish(self) -> dict[int, tuple[int, ...]]:
        """Fill the arrays, and return how many numbers each junction has, in each part."""
        shapes: dict[int, list[int]] = defaultdict(lambda: [1, 1, 1])
        for (junction, part), waiting in self._waiting.items():
            columns = [np.concatenate(own) for own in zip(*(c for c, _ in waiting), strict=True)]
            numbers, firsts = numbered(columns, sum(len(array) for _, array in waiting))
            shapes[junction][part] = max(1, len(firsts))
            for _, array in waiting:
                array[:], numbers = np.split(numbers, [len(array)])
        return {junction: tuple(shape) for junction, shape in shapes.items()}


_Waiting = tuple[list[Node], list[Node]]
"""The nodes that wait before a reading, and after it."""


def _steps(
    sides: Sequence[Side], readings: Sequence[_NodeRead], length: int
) -> Iterator[tuple[Node | None, _Waiting, list[tuple[Entries, _Waiting]]]]:
    """Yield each reading's node and contexts, and for each model its weights and hidden nodes."""
    read = {node for _, node in readings}
    schedules = [_schedule(side, length, readings) for side in sides]
    last_turns = [
        {node: turn for turn, tables in enumerate(schedule) for t in tables for node in t.codes}
        for schedule in schedules
    ]
    context: list[Node] = []
    hidden: list[list[Node]] = [[] for _ in sides]
    for turn, (_, node) in enumerate(readings):
        seen, parts = [*context, node] if node else context, []
        for number, side in enumerate(sides):
            tables, before = schedules[number][turn], hidden[number]
            touched = {*before, *(axis for table in tables for axis in table.codes)} - read
            after = hidden[number] = _in_order([n for n in touched if last_turns[number][n] > turn])
            sizes = {each: side.size(each.name) for each in (*seen, *before, *after)}
            parts.append((product(tables, sizes).spread(sizes), (before, after)))
        kept = _in_order([n for n in seen if any(last.get(n, 0) > turn for last in last_turns)])
        yield node, (context, kept), parts
        context = kept


def _readings(sides: Sequence[Side], alphabets: Alphabets, length: int) -> Iterator[_NodeRead]:
    """Yield each observed node with the position at which it is read; -1 is before the first.

    Static nodes go first, and so do those at the end that a repeating factor needs throughout.
    """
    statics = {name for side in sides for name in side.template.statics}
    early = [Node(name, None) for name in alphabets if name in statics]
    early += [node for node in _riders(sides, length) if node.name in alphabets]
    yield from ((-1, node) for node in early)
    for t in range(length):
        nodes = [Node(n, t) for n in alphabets if n not in statics and Node(n, t) not in early]
        yield from ((t, node) for node in nodes)
        if not nodes:
            yield t, None


def _riders(sides: Sequence[Side], length: int) -> list[Node]:
    refs = {
        ref
        for side in sides
        for factor in side.template.written
        for ref in (factor.parents if factor.repeats else ())
        if ref.positional and (ref.at or 0) < 0 and side.definition.families[ref.name].discrete
    }
    return _in_order([node for ref in refs if (node := ref.node(0, length))])


def _schedule(side: Side, length: int, readings: Sequence[_NodeRead]) -> list[list[Entries]]:
    """Return the tables that each reading applies."""
    turn_of = _timing(side, length, readings, _works_ahead(side))
    schedule: list[list[Entries]] = [[] for _ in readings]
    for nodes, table in side.tables(length):
        schedule[turn_of(nodes)].append(table)
    return schedule


def _timing(
    side: Side, length: int, readings: Sequence[_NodeRead], ahead: bool
) -> Callable[[Sequence[Node]], int]:
    """Give a table to the first reading that has reached its nodes and its child's position.

    If `ahead`, a position's hidden nodes are reached with the last reading of the one before.
    """
    opens = {t: max(turn - ahead, 0) for turn, (t, _) in reversed(list(enumerate(readings)))}
    turns = dict.fromkeys(_riders([side], length), 0)
    turns |= {node: turn for turn, (_, node) in enumerate(readings) if node}

    def turn_of(nodes: Sequence[Node]) -> int:
        reached = [turns.get(node, opens[node.position or 0]) for node in nodes]
        return max(opens[nodes[-1].position or 0], *reached)

    return turn_of


def _works_ahead(side: Side) -> bool:
    """Whether that leaves less waiting, as when an output matters only to the next hidden state."""
    length = 2 * side.template.horizon
    readings = list(_readings([side], side.own, length))
    scopes = [list(nodes.values()) for _, nodes in side.scopes(length)]

    def widest(ahead: bool) -> float:
        turn_of = _timing(side, length, readings, ahead)
        uses = defaultdict(list, {node: [turn] for turn, (_, node) in enumerate(readings) if node})
        for scope in scopes:
            for node in scope:
                uses[node].append(turn_of(scope))
        bits = np.zeros(len(readings))
        for node, turns in uses.items():
            bits[min(turns) : max(turns)] += np.log2(side.size(node.name))
        return bits.max()

    return bool(widest(True) + 1 < widest(False))


def _in_order(nodes: list[Node]) -> list[Node]:
    """Sort by time, so that a junction and the next in the loop lay their nodes out alike."""
    return sorted(
        nodes, key=lambda node: (-1 if node.position is None else node.position, node.name)
    )
