"""The junction tree of a whole network, in time linear in its length."""

from __future__ import annotations

from functools import partial
from itertools import combinations

import networkx as nx

from dagmm.network.elimination import Adjacent, greedy_order, neighbours_in

_BUSY = 24  # a node with more neighbours than this waits, without its fill-in being counted


def junction_tree(graph: nx.DiGraph) -> nx.Graph:
    """Return a tree of maximal cliques, each a tuple of nodes. Edges have a `separator`."""
    names = list(graph)
    numbers = {name: number for number, name in enumerate(names)}
    adjacent = neighbours_in([numbers[n] for n in (name, *graph.pred[name])] for name in names)
    eliminated = list(greedy_order(adjacent, partial(_fill_in, adjacent)))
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


def _fill_in(adjacent: Adjacent, node: int) -> tuple[int, int]:
    """Return how many edges eliminating a node would add, and then its degree."""
    around = adjacent[node]
    if len(around) > _BUSY:
        return len(around) ** 2, len(around)
    return sum(b not in adjacent[a] for a, b in combinations(around, 2)), len(around)
