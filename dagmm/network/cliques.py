"""The junction tree of a whole network, in time linear in its length."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import combinations

import networkx as nx

_BUSY = 24  # a node with more neighbours than this waits, without its fill-in being counted


def junction_tree(graph: nx.DiGraph) -> nx.Graph:
    """Return a tree of maximal cliques, each a tuple of nodes. Edges have a `separator`."""
    names = list(graph)
    moral = nx.moral_graph(nx.convert_node_labels_to_integers(graph))
    eliminated = list(_eliminate({node: set(moral[node]) for node in range(len(names))}))
    turn = {node: step for step, (node, _) in enumerate(eliminated)}

    # Going backwards, a node either completes the clique that holds its neighbours, or starts one.
    cliques: list[set[int]] = []
    home: dict[int, int] = {}
    links = []
    for node, neighbours in reversed(eliminated):
        parent = home[min(neighbours, key=turn.__getitem__)] if neighbours else 0
        if cliques and cliques[parent] == neighbours:
            cliques[parent].add(node)
            home[node] = parent
        else:
            home[node] = len(cliques)
            links += [(parent, len(cliques), neighbours)] if cliques else []
            cliques.append({node, *neighbours})

    def named(nodes: set[int]) -> tuple[object, ...]:
        return tuple(names[node] for node in sorted(nodes))

    tree = nx.Graph()
    tree.add_nodes_from(map(named, reversed(cliques)))
    for parent, child, separator in links:
        tree.add_edge(named(cliques[parent]), named(cliques[child]), separator=named(separator))
    return tree


def _eliminate(adjacent: dict[int, set[int]]) -> Iterator[tuple[int, set[int]]]:
    """Remove the nodes, least fill-in first, and yield each with its neighbours at that time."""

    def cost(node: int) -> tuple[int, int, int]:
        around = adjacent[node]
        if len(around) > _BUSY:
            return len(around) ** 2, len(around), node
        return sum(b not in adjacent[a] for a, b in combinations(around, 2)), len(around), node

    queue = sorted(map(cost, adjacent))
    while adjacent:
        queued = heapq.heappop(queue)
        if (node := queued[-1]) not in adjacent:
            continue
        if (current := cost(node)) > queued:
            heapq.heappush(queue, current)
            continue
        neighbours = adjacent.pop(node)
        for other in neighbours:
            adjacent[other] |= neighbours
            adjacent[other] -= {node, other}
        for other in neighbours:
            heapq.heappush(queue, cost(other))
        yield node, neighbours
