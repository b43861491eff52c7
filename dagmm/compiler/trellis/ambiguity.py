"""Make a trellis fit for decoding, where some of its ways must add up and not compete.

Two ways between the same decoded states may differ in silent states, or in variables that are
summed out. The pair of states then gets nodes of its own, which add up all its ways. That sum is at
least any one of them, so the ways that are already there can stay, and the maximum is right. Pairs
with a single way, which are usually all of them, cost nothing more.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from dagmm.compiler.trellis.arcs import SINK, UNIT, Draft, check_arcs
from dagmm.support.arrays import Ints
from dagmm.support.joins import Index


def add_sums(draft: Draft, sources: Ints, origins: Ints) -> None:
    """Add the sums. Sources that differ only on summed axes share one of `origins`."""
    nodes, arcs = draft.so_far()
    count, final = len(nodes.levels), nodes.levels[arcs.heads] == SINK
    early, last = arcs.where(~final), arcs.where(final)
    origin = np.full(count, -1)
    origin[sources] = origins
    # A goal is a sink, with the decoded states that only the arc into it tells.
    goal_keys = last.heads.astype(np.int64) << 32 | last.labels
    _, leading, goals = np.unique(goal_keys, return_index=True, return_inverse=True)
    members = _counted(origins, sources, (count, count))
    ways = _inner_ways(members, _counted(early.tails, early.heads, (count, count)))
    starts, ends = _ambiguous(members, ways, _counted(last.tails, goals, (count, len(leading))))
    if not len(starts):
        return

    # Each origin of such a pair gets its own copy of the inner nodes that it leads to.
    owners, originals = ways[chosen := np.unique(starts)].nonzero()
    owners = chosen[owners]
    copies = Index(owners.astype(np.int64) * count + originals)
    first = draft.add_nodes(nodes.sections[originals], nodes.levels[originals], summed=True)

    def copied(own: Ints, of: Ints) -> tuple[Ints, Ints]:
        """Return which of these origins have a copy of these nodes, and the copies."""
        found, places = copies.matches(own.astype(np.int64) * count + of).pairs()
        return found, first + places

    entering = early.where(origin[early.tails] >= 0)
    found, heads = copied(origin[entering.tails], entering.heads)
    draft.add_arcs(*entering.where(found)._replace(heads=heads))
    tails, onward = _pairs(Index(early.tails), originals)
    heads = copied(owners[tails], early.heads[onward])[1]
    draft.add_arcs(*early.where(onward)._replace(tails=first + tails, heads=heads))

    sinks = last.where(leading[ends])
    level = nodes.levels[nodes.levels < SINK].max() + 1
    sums = draft.add_nodes(nodes.sections[sinks.heads], level, summed=True) + np.arange(len(ends))
    draft.add_arcs(sums, sinks.heads, UNIT, 0, sinks.labels)
    direct = origin[last.tails] >= 0
    keys = Index(np.where(direct, origin[last.tails] * len(leading) + goals, -1))
    pairs, own = _pairs(keys, starts.astype(np.int64) * len(leading) + ends)
    draft.add_arcs(*last.where(own)._replace(heads=sums[pairs]))
    pairs, own = _pairs(Index(np.where(direct, -1, goals)), ends)
    found, tails = copied(starts[pairs], last.tails[own])
    draft.add_arcs(*last.where(own[found])._replace(tails=tails, heads=sums[pairs[found]]))


def _pairs(index: Index, keys: Ints) -> tuple[Ints, Ints]:
    check_arcs((matches := index.matches(keys)).size)
    return matches.pairs()


def _counted(rows: Ints, columns: Ints, shape: tuple[int, int]) -> Any:
    return csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _product(left: Any, right: Any) -> Any:
    """Multiply counts of ways. Only whether there are none, one or several matters."""
    check_arcs(int(np.diff(right.indptr)[left.indices].sum()) // 4)  # ways meet, so this is ample
    product = left @ right
    np.minimum(product.data, 2, out=product.data)
    return product


def _inner_ways(members: Any, moves: Any) -> Any:
    """Return how many ways lead from each origin to each inner node."""
    rows = np.flatnonzero(np.diff(members.indptr))
    fronts, held = [_product(members[rows], moves)], 0
    while fronts[-1].nnz:
        check_arcs(held := held + fronts[-1].nnz)
        fronts.append(_product(fronts[-1], moves))
    every = vstack(fronts, "coo")
    return csr_array((every.data, (rows[every.row % len(rows)], every.col)), moves.shape)


def _ambiguous(members: Any, ways: Any, last: Any) -> tuple[Ints, Ints]:
    """Return the origins and goals with several ways between them.

    Origins that lead to the same inner nodes are taken once, or a hub would cost all their pairs.
    """
    prints = ways @ np.random.default_rng(0).random((ways.shape[1], 2))
    _, leaders, classes = np.unique(prints.view(complex)[:, 0], True, True)
    through, direct = _product(ways[leaders], last), _product(members, last).tocoo()
    several = direct.data > 1
    if direct.nnz:
        several |= through[classes[direct.row], direct.col] > 0
    kinds, goals = (through > 1).nonzero()
    owners, origins = _pairs(Index(classes), kinds)
    starts = np.append(direct.row[several], origins).astype(np.int64)
    ends = np.append(direct.col[several], goals[owners])
    return np.divmod(np.unique(starts * last.shape[1] + ends), last.shape[1])
