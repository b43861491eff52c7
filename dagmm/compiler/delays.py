"""How long a maximised variable must wait for the sums around it.

Sums and maxima do not commute. A maximised value can be eliminated only once every summed value
that is linked to it, directly or through other summed values, has gone.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from dagmm.compiler.plan import Axis, Scope
from dagmm.compiler.sites import RowFunction, Sequences, values_at
from dagmm.compiler.step import Lookup, Step
from dagmm.errors import Unsupported
from dagmm.graph import Ref
from dagmm.support.arrays import MISSING, Ints, Rows, listed, logarithm


def maximisation_delays(
    scopes: tuple[Scope, ...], maximised: Collection[str], gappy: Collection[str], gap_span: int
) -> Scope:
    """Return the axes to keep in the message so that every sum precedes its maxima.

    Summed variables are unknown on all rows, but the `gappy` ones only in separate stretches of at
    most `gap_span` rows. Raises `Unsupported` if a maximised value would wait for ever.
    """
    axes = {axis for scope in scopes for axis in scope}
    summed = {axis.name for axis in axes} - set(maximised)
    oldest = {name: min(0, *(a.offset or 0 for a in axes if a.name == name)) for name in summed}
    # Summed values that lead this far from a stretch of gaps must lead on without end.
    bound = gap_span + sum(1 - offset for offset in oldest.values()) + 1

    def unknown(node: Axis) -> bool:
        if node.name in gappy and node.offset is not None:
            return node.name in summed and 0 <= node.offset < gap_span
        return node.name in summed

    delays: dict[str, int] = {}
    riders = {axis for axis in axes if axis.offset is None}
    starts = [Axis(name, row) for name in summed for row in range(max(1, gap_span))]
    seen: set[Axis] = set()
    for start in (Axis(a.name, None) if Axis(a.name, None) in riders else a for a in starts):
        if start in seen or not unknown(start):
            continue
        group, neighbours, frontier = {start}, set(), [start]
        while frontier:
            for node in _linked(frontier.pop(), scopes):
                if node.name in maximised and node.offset is not None:
                    neighbours.add(node)
                elif unknown(node) and node not in group:
                    group.add(node)
                    frontier += [node] if abs(node.offset or 0) <= bound else []
        seen |= group
        if neighbours and any(n.offset is None or abs(n.offset) > bound for n in group):
            raise Unsupported(", ".join(sorted({node.name for node in group})))
        last_step = max((node.offset or 0) - oldest[node.name] for node in group)
        for node in neighbours:
            delays[node.name] = max(delays.get(node.name, 0), last_step - (node.offset or 0))
    return tuple(Axis(name, 1 - delay) for name, delay in sorted(delays.items()) if delay)


def delayed(
    step: Step, maximised: frozenset[str], gappy: tuple[str, ...], gap_span: int
) -> tuple[Step, frozenset[str], Scope]:
    """Return a step for decoding, what to maximise in it, and the axes to keep meanwhile.

    The arguments are those of `maximisation_delays`. A value that waits only because of gaps does
    so in a copy, which is held at state 0 away from them, so that other rows cost no more.
    """
    kept = maximisation_delays(step.scopes, maximised, gappy, 0)
    waiting = maximisation_delays(step.scopes, maximised, gappy, gap_span) if gap_span else ()
    for oldest in (axis for axis in waiting if axis.offset and axis not in kept):
        name, copy, size = oldest.name, f"`waiting {oldest.name}", step.sizes[oldest.name]
        near = partial(_near_gap, _linked_gaps(step.scopes, oldest, maximised, gappy))
        tables = logarithm(np.stack([np.eye(1, size).repeat(size, 0), np.eye(size)]))
        step = step.extended(
            [(Lookup((Axis(name, -1), Axis(copy, 0)), tables, near),)], {copy: size}
        )
        step = replace(step, known={**step.known, copy: partial(_negated, near)})
        maximised, kept = maximised | {copy}, (*kept, Axis(copy, (oldest.offset or 0) + 1))
    return step, maximised, (*kept, *(Axis(axis.name, 0) for axis in waiting))


def _linked_gaps(
    scopes: tuple[Scope, ...], oldest: Axis, maximised: Collection[str], gappy: Collection[str]
) -> list[Ref]:
    """Return the values that, if they are gaps, the previous value of a variable must wait for."""
    reach = {
        node.offset or 0 for node in _linked(Axis(oldest.name, 0), scopes) if node.name in gappy
    }
    if any(axis.name not in (*gappy, *maximised) for scope in scopes for axis in scope):
        widest = 1 - (oldest.offset or 0) + max(map(abs, reach), default=0)
        reach = set(range(-widest, widest + 1))  # sums over hidden values may link it to others
    return [Ref(name, at - 1, True) for name in gappy for at in reach]


def _near_gap(refs: list[Ref], data: Sequences, rows: Rows) -> Ints:
    return np.any([values_at(data, ref, listed(rows)) == MISSING for ref in refs], 0).astype(
        np.int8
    )


def _negated(read: RowFunction, data: Sequences, rows: Rows) -> Ints:
    return -read(data, rows)


def _linked(node: Axis, scopes: tuple[Scope, ...]) -> set[Axis]:
    """Return the nodes that share a weight with `node`. Here an offset counts rows from row 0."""
    return {
        other.shifted((node.offset or 0) - (axis.offset or 0))
        for scope in scopes
        for axis in scope
        if axis.name == node.name
        for other in scope
    }
