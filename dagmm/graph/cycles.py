"""Whether a template is acyclic at every length."""

from __future__ import annotations

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from dagmm.errors import FormulaError, TooLarge

if TYPE_CHECKING:
    from dagmm.graph.template import Template

_MAX_UNROLLED_NODES = 1_000_000


def check_acyclic(template: Template) -> None:
    """Raise `FormulaError`, showing a cycle, if any length has one."""
    edges = [
        (parent.name, factor.name, parent.at or 0)
        for factor in template.written
        for parent in factor.parents
        if parent.relative
    ]
    if _repeats_into_a_cycle(edges):
        length = 1
        while True:
            _check_lengths(template, [length])
            length = length + 1 if length < 8 else 2 * length
    if not _fixed_nodes_can_close_a_cycle(template):
        _check_lengths(template, [template.horizon] if template.statics else [])
        return
    # A path from one end to the other exists at some length if it does at one of these: past the
    # largest gap that steps of up to `reach` cannot fill, lengths only repeat.
    reach = max([1, *(abs(offset) for _, _, offset in edges)])
    longest = 2 * template.horizon + reach * (reach + len({child for _, child, _ in edges}))
    _check_lengths(template, range(1, longest + 1))


def _fixed_nodes_can_close_a_cycle(template: Template) -> bool:
    """Whether some edge with a static or positional end does more than follow the repeating ones."""
    for factor in template.written:
        repeating = template.main_factor(factor.name).parents
        for parent in factor.parents:
            if parent.relative or parent.name in template.inputs:
                continue
            if parent.static:
                roots = template.main_factor(parent.name).parents
                if any(not root.static for root in roots):
                    return True
                continue
            same_end = factor.child.positional and (parent.at or 0) * (factor.child.at or 0) >= 0
            offset = (parent.at or 0) - (factor.child.at or 0)
            mirrored = (parent.name, offset, True) in repeating
            if not (
                same_end and mirrored and ((parent.at or 0) < 0) == ((factor.child.at or 0) < 0)
            ):
                return True
    return False


def _repeats_into_a_cycle(edges: list[tuple[str, str, int]]) -> bool:
    """Whether a strongly connected component has a cycle of offset zero, or cycles of both signs."""
    if all(offset <= 0 for _, _, offset in edges):
        within: TopologicalSorter[str] = TopologicalSorter()
        for parent, child, offset in edges:
            if offset == 0:
                within.add(child, parent)
        return _cycle(within) is not None
    import networkx as nx  # slow to import, and only leads need it

    graph = nx.MultiDiGraph((parent, child, {"offset": offset}) for parent, child, offset in edges)
    for component in nx.strongly_connected_components(graph):
        inner = graph.subgraph(component).edges(data="offset")
        # The -1 makes a cycle of offset zero negative too, and cannot outweigh one whole step.
        scale = len(component) + 1
        signed = (
            nx.MultiDiGraph((u, v, {"weight": sign * scale * at - 1}) for u, v, at in inner)
            for sign in (1, -1)
        )
        if inner and all(nx.negative_edge_cycle(weighted) for weighted in signed):
            return True
    return False


def _check_lengths(template: Template, lengths: Iterable[int]) -> None:
    lengths = list(lengths)
    budget = _MAX_UNROLLED_NODES
    for length in lengths:
        budget -= length * len(template.names)
        if budget < 0 or (length > 20 and sum(lengths) * len(template.names) > _MAX_UNROLLED_NODES):
            raise TooLarge(
                "This formula's lags and positions reach too far to rule out a cycle at every "
                "length. Shorten them."
            )
        graph = {node: template.parents(node, length) for node in template.nodes(length)}
        if cycle := _cycle(TopologicalSorter(graph)):
            shown = cycle if len(cycle) <= 12 else [*cycle[:6], "...", *cycle[-5:]]
            raise FormulaError(
                f"The formula has a cycle at length {length}: {' -> '.join(map(str, shown))}. "
                "Remove one of these edges, or point it to an earlier time."
            )


def _cycle(sorter: TopologicalSorter) -> list[object] | None:
    try:
        sorter.prepare()
    except CycleError as error:
        return list(error.args[1])
    return None
