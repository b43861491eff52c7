"""Which states of a weighted graph have the same future: its coarsest lumping."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dagmm.support.arrays import Floats, Ints
from dagmm.support.joins import Index, numbered

ROUNDING = 1e-12
"""Weights that differ by no larger a share count as equal."""


class Links(NamedTuple):
    """Weighted edges between numbered states. Only edges of one kind are ever added or compared."""

    sources: Ints
    kinds: Ints
    targets: Ints
    weights: Floats

    def take(self, edges: np.ndarray) -> Links:
        return Links._make(column[edges] for column in self)


def lumped(classes: Ints, links: Links) -> Ints:
    """Split classes until each one's states send equal weights, of each kind, into every class.

    A round looks only at the edges into states that have just changed their class. Those that stay
    could hide a tiny weight beside a large one, so the last round looks at all.
    """
    links = links.take(links.weights > 0)
    entering = Index(links.targets)
    classes = classes.copy()
    sizes = np.bincount(classes, minlength=classes.max() + 1 + len(classes))
    while len(moved := _split(classes, sizes, links)):
        while len(moved):
            edges = entering.matches(moved).pairs()[1]
            moved = _split(classes, sizes, links.take(edges))
    return classes


def _split(classes: Ints, sizes: Ints, links: Links) -> Ints:
    """Part the sources of some edges by those edges, in place, and return the states that move."""
    states = np.unique(links.sources)
    if not len(states):
        return states
    marks = _signatures(links._replace(targets=classes[links.targets]), states)
    parts, firsts = numbered([classes[states], marks], len(states))
    old, members = classes[states[firsts]], np.bincount(parts)
    np.subtract.at(sizes, old, members)
    # Where no state is left in a class, its largest part keeps the number.
    order = np.lexsort((-members, old))
    largest = order[np.unique(old[order], return_index=True)[1]]
    moving = np.ones(len(old), bool)
    moving[largest] = sizes[old[largest]] > 0
    new = np.where(moving, classes.max() + moving.cumsum(), old)
    np.add.at(sizes, new, members)
    classes[states] = new[parts]
    return states[moving[parts]]


def rounded(values: Floats, share: float = ROUNDING) -> Ints:
    """Number some values so that equal numbers mean values within this share of each other."""
    distinct, places = np.unique(values, return_inverse=True)
    with np.errstate(invalid="ignore"):
        starts = np.append(True, ~(np.diff(distinct) <= share * abs(distinct[:-1])))
        starts |= ~np.isfinite(distinct) | np.roll(~np.isfinite(distinct), 1)
        # Small gaps may add up to a large one. Such values stay apart.
        runs = starts.cumsum() - 1
        starts |= distinct - distinct[starts][runs] > share * abs(distinct)
    return (starts.cumsum() - 1)[places]


def _signatures(links: Links, states: Ints) -> Ints:
    """Number the edges' sources, given in order, by the weight of each kind to each target."""
    groups, firsts = numbered(links[:3], len(links.weights))
    totals = rounded(np.bincount(groups, links.weights).astype(float))
    facts, _ = numbered([links.kinds[firsts], links.targets[firsts], totals], len(firsts))
    # A set is known by the sum of its members' random marks: two agree by chance once in 2^64.
    marks, each = np.zeros(len(states), np.uint64), np.random.PCG64(0).random_raw(len(firsts))
    np.add.at(marks, states.searchsorted(links.sources[firsts]), each[facts])
    return np.unique(marks, return_inverse=True)[1]
