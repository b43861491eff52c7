"""Silent states: what a chain must be like to have them."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from dagmm.definition.value import Definition
from dagmm.errors import FormulaError, ParameterError
from dagmm.graph import Ref
from dagmm.support.arrays import ravel, unravel
from dagmm.support.joins import reachable
from dagmm.support.wording import listing


def check_chain(definition: Definition, name: str) -> None:
    """Raise unless it is plain what passing through a silent label of this variable means."""
    template = definition.template
    moves, before = template.main_factor(name), Ref(name, -1, True)
    own = [ref for ref in moves.parents if ref.name == name]
    ahead = [ref for ref in moves.parents if ref.positional or (ref.at or 0) > 0]
    written = [f for f in template.written if f.name == name and f.child.positional and f.child.at]
    if own != [before] or ahead or written or not definition.is_table(moves):
        raise FormulaError(
            f"{name!r} has silent labels, so it must be a first-order chain with a table for its "
            f"moves, as in P({moves.child} | {before}), but it has {(written or [moves])[0]}. "
            "Simplify that, or drop `silent`."
        )
    silent, end = definition.silent[name], definition.end_weights.get(name)
    if end is not None and end[silent].any() and moves.parents != (before,):
        raise FormulaError(
            f"`end` names a silent label of {name!r}, but the moves that reach it after the last "
            f"row would depend on the other parents of {moves}. End on labels that are not silent."
        )


def check_escapes(definition: Definition, name: str) -> None:
    """Raise if some silent states can only ever lead to each other."""
    moves, silent = definition.template.main_factor(name), definition.silent[name]
    pattern, shape = definition.sparse.get(moves), definition.leading_shape(moves)
    entries: Any = definition.support(moves).nonzero() if pattern is None else pattern.codes()
    *parents, after = entries
    axis, count = moves.parents.index(Ref(name, -1, True)), prod(shape)
    origins = ravel(parents, shape, after.shape)
    parents[axis] = after
    # The nodes are the table's rows, and one more that stands for every way out.
    targets = np.where(silent[after], ravel(parents, shape, after.shape), count)
    codes = unravel(np.arange(count), shape)
    ends = definition.end_weights.get(name, np.zeros(len(silent))) > 0
    exits = np.flatnonzero(ends[codes[axis]] | (np.bincount(origins, minlength=count) == 0))
    escaping = reachable([targets, np.full(len(exits), count)], [origins, exits], count)
    trapped = silent[codes[axis]] & ~escaping[:-1]
    if trapped.any():
        labels = definition.families[name].labels or ()
        loop = dict.fromkeys(labels[code] for code in codes[axis][trapped].tolist())
        raise ParameterError(
            f"In {moves}, the silent labels {listing(loop)} lead only to each other, so the chain "
            "would never reach another row. Give one of them a move to a label that is not silent."
        )
