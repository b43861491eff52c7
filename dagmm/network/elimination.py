"""Variable elimination on the tables of single nodes.

A plan pays for itself by being repeated along a chain. In an imported or a short network nothing
repeats, and planning would cost more than the answer, so the nodes are eliminated as they come.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Context, Decimal, localcontext
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from dagmm.errors import ImpossibleEvidence
from dagmm.graph import Node
from dagmm.network.evidence import Values, relevant_nodes
from dagmm.network.structure import Structure
from dagmm.support.arrays import Floats, log_sum, logarithm
from dagmm.support.limits import check_entries

Adjacent = dict[int, set[int]]
_Potential = tuple[Sequence[int], Floats]
_LARGE = 400  # entries
_SAFE_RANGE = 600  # nats
# Floats add logarithms to about 1e-10 while the total is within this many nats of the tables'
# peaks. A long network falls further by its length alone, so each table adds an allowance.
_FLOAT_DEPTH, _DEPTH_PER_TABLE = 1e5, 30
_DIGITS = 340  # those of the largest float, and 30 more after the point
_MOST_DECIMALS = 2**22  # each takes up to 250 bytes
_as_decimals = np.vectorize(Decimal, [object])


def neighbours_in(scopes: Iterable[Sequence[int]]) -> Adjacent:
    """Return the graph that joins the nodes of each scope."""
    adjacent: Adjacent = {}
    for scope in scopes:
        for node in scope:
            adjacent.setdefault(node, set()).update(scope)
    for node, around in adjacent.items():
        around.remove(node)
    return adjacent


def greedy_order(adjacent: Adjacent, cost: Callable[[int], Any]) -> Iterator[tuple[int, set[int]]]:
    """Empty the graph, cheapest node first, and yield each node with its neighbours at the time."""
    costs = {node: cost(node) for node in adjacent}
    queue = sorted((own, node) for node, own in costs.items())
    while adjacent:
        own, node = heapq.heappop(queue)
        if node in adjacent and own == costs[node]:
            neighbours = adjacent.pop(node)
            for other in neighbours:
                adjacent[other] |= neighbours
                adjacent[other] -= {node, other}
            for other in neighbours:
                costs[other] = cost(other)
                heapq.heappush(queue, (costs[other], other))
            yield node, neighbours


def no_chance() -> ImpossibleEvidence:
    return ImpossibleEvidence(
        "The evidence has probability zero. Check it against the zeros of the network's tables."
    )


class Elimination:
    """The log tables that bear on the unobserved nodes `asked`, cut down to the given `values`.

    Nodes are numbered, and `asked` come first.

    A real value far from a mean has a log density so large that adding to it loses the other
    tables' digits. So each density is measured from its own peak. If the rest of the network rules
    that peak out, the total is still huge, and the answer is worked again in long decimals.
    """

    def __init__(
        self,
        structure: Structure,
        asked: Sequence[Node],
        values: Values,
        intervened: Collection[Node],
    ) -> None:
        self.asked = len(asked)
        self.numbers = {node: number for number, node in enumerate(asked)}
        self.sizes: dict[int, int] = {}
        self.potentials: list[_Potential] = []
        for node, weights in structure.ends.items():
            self._add([node], logarithm(weights), values)
        for node in relevant_nodes(structure, asked, values, intervened):
            if node not in intervened and not (structure.needed and structure.is_given(node)):
                self._add(*structure.logs(node, values), values, structure.has_density(node))

    def cost(self) -> float:
        """Return roughly how many multiplications an answer takes."""
        return sum(self._order.values())

    def joint(self) -> Floats:
        """Return the posterior of the asked nodes, with an axis for each."""
        size = prod(self.sizes[node] for node in range(self.asked))
        weights = np.exp(np.asarray(self._solved(self._log_joint, size), float))
        return weights / weights.sum()

    def best(self) -> list[int]:
        """Return the jointly best codes of the asked nodes."""
        return self._solved(self._best_codes, 1)

    @np.errstate(divide="ignore", over="ignore")
    def _solved(self, solve: Callable[[list[_Potential]], tuple[Any, Any]], size: int) -> Any:
        """Return the answer of `solve`, which also gives the largest log weight that it reached."""
        peak, answer = solve(self.potentials)
        if peak >= -_FLOAT_DEPTH - _DEPTH_PER_TABLE * len(self.potentials):
            return answer
        if peak == -np.inf:
            raise no_chance()
        check_entries(
            max([size, *self._order.values()]),
            "With evidence this far from every possible state, a table",
            "Leave out the outlying value, or ask about fewer nodes.",
            _MOST_DECIMALS,
        )
        with localcontext(Context(prec=_DIGITS)):
            return solve([(nodes, _as_decimals(logs)) for nodes, logs in self.potentials])[1]

    def _log_joint(self, potentials: list[_Potential]) -> tuple[Any, Floats]:
        order = [node for node in self._order if node >= self.asked]
        buckets = _buckets(potentials, [*order, *range(self.asked)])
        for bucket in buckets[: len(order)]:
            _file(buckets, _summed(bucket))
        logs = _product([potential for bucket in buckets[len(order) :] for potential in bucket])[1]
        return logs.max(), _from_peak(logs)

    def _best_codes(self, potentials: list[_Potential]) -> tuple[Any, list[int]]:
        order = list(self._order)
        buckets, choices = _buckets(potentials, order), []
        for node, bucket in zip(order, buckets, strict=False):
            if node >= self.asked:
                _file(buckets, _summed(bucket))
                continue
            turns, logs = _product(bucket)
            choices.append((node, turns[1:], logs.argmax(axis=0)))
            _file(buckets, (turns[1:], np.asarray(logs.max(axis=0))))
        codes = [0] * self.asked
        for node, turns, best in reversed(choices):
            codes[node] = int(best[tuple(codes[order[turn]] for turn in turns)])
        return _product(buckets[-1])[1].max(), codes

    def _add(
        self, nodes: Sequence[Any], logs: Floats, values: Values, rebase: bool = False
    ) -> None:
        logs = logs[tuple([values.get(node, slice(None)) for node in nodes])]
        numbers = self.numbers
        free = [numbers.setdefault(node, len(numbers)) for node in nodes if node not in values]
        self.sizes.update(zip(free, logs.shape, strict=True))
        self.potentials.append((free, _from_peak(logs) if rebase else logs))

    @cached_property
    def _order(self) -> dict[int, int]:
        """The size of each node's product, smallest first, but with the asked nodes last."""
        adjacent = neighbours_in(nodes for nodes, _ in self.potentials)

        def cost(node: int) -> tuple[bool, float]:
            around = adjacent[node]
            size = prod(map(self.sizes.__getitem__, around)) if len(around) < 64 else np.inf
            return node < self.asked, size

        order = {}
        for node, neighbours in greedy_order(adjacent, cost):
            order[node] = self.sizes[node] * prod(map(self.sizes.__getitem__, neighbours))
            check_entries(
                order[node],
                "A table on the way to this answer",
                "Ask about fewer nodes or give more evidence.",
            )
        return order


def _from_peak(logs: Floats) -> Floats:
    peak = np.maximum.reduce(logs, axis=None)
    return logs if peak == -np.inf else logs - peak


def _buckets(potentials: list[_Potential], order: Sequence[int]) -> list[list[_Potential]]:
    """Sort each table's axes by turn, and file it under its first. Constants go last."""
    turn_of = {node: turn for turn, node in enumerate(order)}
    buckets: list[list[_Potential]] = [[] for _ in range(len(order) + 1)]
    for nodes, logs in potentials:
        turns = [turn_of[node] for node in nodes]
        if len(turns) > 1:
            logs = logs.transpose(sorted(range(len(turns)), key=turns.__getitem__))
        _file(buckets, (sorted(turns), logs))
    return buckets


def _file(buckets: list[list[_Potential]], potential: _Potential) -> None:
    buckets[potential[0][0] if potential[0] else -1].append(potential)


def _summed(bucket: Sequence[_Potential]) -> _Potential:
    """Multiply the tables and sum out their first axis."""
    if bucket[0][1].dtype == object:
        axes, logs = _product(bucket)
        peak = logs.max(axis=0, keepdims=True)
        peak[peak == -np.inf] = 0
        rest = log_sum((logs - peak).astype(float), 1)
        return axes[1:], np.asarray(peak[0] + _as_decimals(rest))
    if len(bucket) > 1 and any(logs.size >= _LARGE for _, logs in bucket):
        *others, largest = sorted(bucket, key=lambda potential: potential[1].size)
        bucket = [_product(others), largest]
        ranges = [x.max() - x.min(initial=np.inf, where=x > -np.inf) for _, x in bucket]
        if 0 <= sum(ranges) < _SAFE_RANGE:
            return _matrix_product(*bucket)
    axes, logs = _product(bucket)
    return axes[1:], log_sum(logs, 1)


def _matrix_product(*pair: _Potential) -> _Potential:
    """Sum out the first axis of two tables outside the logarithms, which must not underflow."""
    shared = [axis for axis in pair[0][0][1:] if axis in pair[1][0]]
    sizes = {a: size for axes, logs in pair for a, size in zip(axes, logs.shape, strict=True)}
    kept, matrices, scale = list(shared), [], 0.0
    for axes, logs in pair:
        own, peak = [axis for axis in axes[1:] if axis not in shared], logs.max()
        weights = np.exp(logs - peak).transpose([axes.index(a) for a in (*shared, axes[0], *own)])
        matrices.append(weights.reshape(prod(sizes[axis] for axis in shared), len(logs), -1))
        kept, scale = kept + own, scale + peak
    logs = np.log(matrices[0].mT @ matrices[1]).reshape([sizes[axis] for axis in kept]) + scale
    return sorted(kept), logs.transpose(sorted(range(len(kept)), key=kept.__getitem__))


def _product(potentials: Sequence[_Potential]) -> _Potential:
    axes = sorted({axis for own, _ in potentials for axis in own})
    total: Any = 0
    for own, logs in sorted(potentials, key=lambda potential: potential[1].size):
        spread = len(own) < len(axes)
        total = total + (
            logs[tuple([slice(None) if a in own else None for a in axes])] if spread else logs
        )
    return axes, np.asarray(total)
