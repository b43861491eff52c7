"""Variable elimination on the tables of single nodes.

A plan pays for itself by being repeated along a chain. In an imported or a short network nothing
repeats, and planning would cost more than the answer, so the nodes are eliminated as they come.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, count
from math import prod
from typing import Any

import numpy as np

from dagmm.errors import ImpossibleEvidence
from dagmm.graph import Node
from dagmm.network.evidence import NodeValues, relevant_nodes
from dagmm.network.structure import Structure
from dagmm.potentials.dense import Dense, product, sum_product
from dagmm.support import limbs
from dagmm.support.arrays import Floats, logarithm
from dagmm.support.limits import check_entries

Adjacent = dict[int, set[int]]
_Merge = Callable[[list[Dense], int], Dense]
# Floats add logarithms to about 1e-10 while the total is within this many nats of the tables'
# peaks. A long network falls further by its length alone, so each table adds an allowance.
_FLOAT_DEPTH, _DEPTH_PER_TABLE = 1e5, 30
_HUB = 64  # neighbours, which are more than an array can have axes
_MOST_IN_LIMBS = 2**22  # entries; the largest floats need 33 limbs, which makes 1 GiB


def neighbours_in(scopes: Iterable[Sequence[int]]) -> Adjacent:
    """Return the graph that joins the nodes of each scope."""
    adjacent: Adjacent = defaultdict(set)
    for scope in scopes:
        for node in scope:
            adjacent[node].update(scope)
    for node, around in adjacent.items():
        around.remove(node)
    return dict(adjacent)


def greedy_order(adjacent: Adjacent, cost: Callable[[int], Any]) -> Iterator[tuple[int, set[int]]]:
    """Empty the graph, cheapest node first, and yield each node with its neighbours at the time."""
    costs = {node: cost(node) for node in adjacent}
    queue = sorted((own, node) for node, own in costs.items())
    while adjacent:
        own, node = heapq.heappop(queue)
        if node in adjacent and own == costs[node]:
            neighbours = adjacent.pop(node)
            for other in neighbours:
                around = adjacent[other]
                around |= neighbours
                around -= {node, other}
            for other in neighbours:
                costs[other] = cost(other)
                heapq.heappush(queue, (costs[other], other))
            yield node, neighbours


class Elimination:
    """The log tables that bear on the unobserved nodes `asked`, cut down to the given `values`.

    Nodes are numbered, and `asked` come first.

    A real value far from a mean has a log density so large that adding to it loses the other
    tables' digits. So each density is measured from its own peak. If the rest of the network rules
    that peak out, the total is still huge, and the answer is worked again in exact limbs.
    """

    def __init__(
        self,
        structure: Structure,
        asked: Sequence[Node],
        values: NodeValues,
        intervened: Collection[Node],
    ) -> None:
        self.asked = len(asked)
        self.potentials: list[Dense] = []
        numbers, observed = {node: number for number, node in enumerate(asked)}, values.keys()
        for nodes, logs in _factors(structure, asked, values, intervened):
            if not observed.isdisjoint(nodes):
                logs = logs[tuple([values.get(node, slice(None)) for node in nodes])]
            axes = tuple([numbers.setdefault(n, len(numbers)) for n in nodes if n not in values])
            self.potentials.append(Dense(axes, logs))
        self.sizes = [*map(structure.size, numbers)]

    def cost(self) -> float:
        """Return roughly how many multiplications an answer takes."""
        return sum(self._order.values())

    def joint(self) -> Floats:
        """Return the posterior of the asked nodes, with an axis for each."""
        return self._solved(self._joint, prod(self.sizes[: self.asked]))

    def best(self) -> list[int]:
        """Return the jointly best codes of the asked nodes."""
        return self._solved(self._best_codes, 1)

    @np.errstate(invalid="ignore", over="ignore")  # an answer that meets these is not returned
    def _solved(self, solve: Callable[[list[Dense]], tuple[Any, Any]], size: int) -> Any:
        """Return the answer of `solve`, which on floats also gives the largest log weight."""
        peak, answer = solve(self.potentials)
        if peak >= -_FLOAT_DEPTH - _DEPTH_PER_TABLE * len(self.potentials):
            return answer
        if peak == -np.inf:
            raise ImpossibleEvidence(
                "The evidence has probability zero. Check it against the zeros of the network's "
                "tables."
            )
        check_entries(
            max([size, *self._order.values()]),
            "With evidence this far from every possible state, a table",
            "Leave out the outlying value, or ask about fewer nodes.",
            _MOST_IN_LIMBS,
        )
        powers = sorted(limbs.places(logs for _, logs in self.potentials), reverse=True)
        cut = [Dense(own, limbs.split([x[None]], powers)[:, 0]) for own, x in self.potentials]
        return solve(cut)[1]

    def _joint(self, potentials: list[Dense]) -> tuple[Any, Floats]:
        order = [node for node in self._order if node >= self.asked]
        joint = product(self._eliminate(potentials, order, sum_product), range(self.asked))
        return joint.logs.max(), joint.moments(joint.axes)

    def _best_codes(self, potentials: list[Dense]) -> tuple[Any, list[int]]:
        """Sum out the other nodes, maximise over the asked ones, and trace the choices back."""
        choices = []

        def remove(bucket: list[Dense], node: int) -> Dense:
            if node >= self.asked:
                return sum_product(bucket, node)
            whole = product(bucket, [node])
            logs = whole.logs if potentials is self.potentials else whole.from_peak([node])
            choices.append((whole.axes, logs.argmax(axis=0)))
            return whole.project(whole.axes[1:], "max")

        peak = product(self._eliminate(potentials, self._order, remove)).logs.max()
        codes = [0] * self.asked
        for (node, *later), best in reversed(choices):
            codes[node] = int(best[tuple(codes[other] for other in later)])
        return peak, codes

    def _eliminate(self, potentials: list[Dense], order: Collection[int], remove: _Merge) -> Any:
        """Return what is left once `remove` has merged the tables of each node in turn.

        Each table waits in the bucket of its first node to go.
        """
        last = len(order)
        turns = dict.fromkeys(range(len(self.sizes)), last) | dict(zip(order, count()))
        turn_of, buckets = turns.__getitem__, defaultdict[int, list[Dense]](list)
        # Each merged table is made only once all those before it are in their buckets.
        merged = (remove(buckets.pop(turn), node) for turn, node in enumerate(order))
        for table in chain(potentials, merged):
            buckets[min(map(turn_of, table.axes)) if table.axes else last].append(table)
        return buckets[last]

    @cached_property
    def _order(self) -> dict[int, int]:
        """The size of each node's product, smallest first, but with the asked nodes last."""
        adjacent = neighbours_in(nodes for nodes, _ in self.potentials)
        size_of = self.sizes.__getitem__

        def cost(node: int) -> tuple[bool, float]:
            around = adjacent[node]
            return node < self.asked, prod(map(size_of, around)) if len(around) < _HUB else np.inf

        order, remedy = {}, "Ask about fewer nodes or give more evidence."
        for node, neighbours in greedy_order(adjacent, cost):
            order[node] = size_of(node) * prod(map(size_of, neighbours))
            check_entries(order[node], "A table on the way to this answer", remedy)
        return order


def _factors(
    structure: Structure, asked: Sequence[Node], values: NodeValues, intervened: Collection[Node]
) -> Iterator[tuple[Sequence[Node], Floats]]:
    """Yield the nodes and log table of each factor that bears on the answer."""
    for node, weights in structure.ends.items():
        yield (node,), logarithm(weights)
    for node in relevant_nodes(structure, asked, values, intervened):
        if node not in intervened and not (structure.needed and structure.is_given(node)):
            yield structure.logs(node, values)
