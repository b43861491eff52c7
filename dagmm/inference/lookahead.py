"""Filtering in models where the rows to come matter even when they are blank.

Leads and `end` make them matter. The forward message of the rows so far is then multiplied by the
backward message of a blank future, which is a forward message of the reversed chain.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dagmm import engine as engines
from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.engine import Axis, Chain, Computed, Lookup, Slot, Term
from dagmm.errors import Unsupported
from dagmm.graph import Factor, Ref
from dagmm.inference.binding import bind
from dagmm.inference.pattern import end_weights
from dagmm.support import limbs
from dagmm.support.arrays import Floats, Ints, Rows


class Beliefs(NamedTuple):
    """Each row's belief over `axes` given the rows so far, and its log-likelihood given them."""

    axes: tuple[Axis, ...]
    probabilities: Floats
    increments: Floats


def looks_ahead(definition: Definition) -> bool:
    """Whether blank later rows can change the probabilities of earlier ones."""
    template = definition.template
    return bool(end_weights(definition)) or any(
        is_later(parent, factor) and parent.name not in template.inputs
        for factor in template.written
        for parent in factor.parents
    )


def needs_beliefs(definition: Definition, dataset: Dataset, wanted: Collection[str]) -> bool:
    """Whether the plain forward message is not the filtered belief."""
    # A copy of a later position has no distribution until that position's row.
    return looks_ahead(definition) or any(
        ref.at for ref in bind(definition, dataset, wanted, absorb=True).copies
    )


def beliefs(
    definition: Definition, dataset: Dataset, wanted: Collection[str], engine: str
) -> Beliefs:
    check_summable(definition)
    binding = bind(definition, dataset, wanted, early=True)
    held = [
        (Lookup((a.shifted(-1),), np.zeros((1, 1))),) for a in map(binding.axes.get, wanted) if a
    ]
    chain = replace(binding.chain, slots=(*binding.chain.slots, *held))
    return chain_beliefs(chain, binding.evidence, dataset, engine)


def chain_beliefs(
    chain: Chain, evidence: Collection[Slot], dataset: Dataset, engine: str
) -> Beliefs:
    """Return the beliefs over a chain's interface, with `evidence` blank on the rows to come."""
    blank = [_blank(slot) if slot in evidence else slot for slot in chain.slots]
    axes = engines.plan(chain).interface
    (past,), growth = engines.log_filtered(chain, dataset, [axes], engine)

    mirror = _Mirror(dataset)
    backward = Chain(chain.sizes, tuple(tuple(map(_mirrored, slot)) for slot in blank))
    mirrored_axes = tuple(_opposite(axis.shifted(-1)) for axis in axes)
    (future,), future_growth = engines.log_filtered(backward, mirror, [mirrored_axes], engine)
    future = np.roll(limbs.collapse(future)[::-1], -1, axis=0)
    future_growth = limbs.collapse(future_growth)[::-1].copy()
    starts, lasts = dataset.bounds[:-1], dataset.bounds[1:] - 1
    future[lasts], future_growth[starts] = 0, 0

    past[-1] += future
    joint = past.reshape(*growth.shape, -1).swapaxes(1, 2)
    totals = limbs.eliminate(joint)
    earlier = np.roll(totals, 1, axis=1)
    earlier[:, starts] = 0
    future_growth[starts] = -np.add.reduceat(future_growth, starts)
    with np.errstate(invalid="ignore"):
        increments = limbs.collapse(growth + totals - earlier) - future_growth
        increments[totals[-1] == -np.inf] = -np.inf
        probabilities = np.exp(limbs.collapse(joint - totals[:, None]))
    return Beliefs(axes, probabilities.T.reshape(future.shape), increments)


def is_later(parent: Ref, factor: Factor) -> bool:
    if parent.at is None or parent.relative:
        return (parent.at or 0) > 0
    child = factor.child.at if factor.child.positional else None
    if child is None or (child < 0) != (parent.at < 0):
        return parent.at != 0
    return parent.at > child


def check_summable(definition: Definition) -> None:
    for factor in definition.template.written:
        for parent in definition.real_parents(factor):
            modelled = parent.name not in definition.template.inputs
            if modelled and (is_later(parent, factor) or definition.families[factor.name].discrete):
                raise Unsupported(
                    f"With leads or `end`, filtering sums out later rows, but {factor} would need "
                    f"an integral over the real variable {parent.name!r}. Use smooth, or declare "
                    f"a copy of {parent.name!r} as an Input."
                )


def _blank(slot: Slot) -> Slot:
    scope = tuple(dict.fromkeys(axis for term in slot for axis in term.scope))
    return (Lookup(scope, np.zeros((1,) * (1 + len(scope)))),)


def _opposite(axis: Axis) -> Axis:
    return axis if axis.offset is None else Axis(axis.name, -axis.offset)


class _Mirror:
    """A data set with its rows in reverse."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self.last = data.rows - 1
        self.bounds = data.rows - data.bounds[::-1]

    def locate(self, row: int) -> str:
        return self.data.locate(self.last - row)


def _mirrored(term: Term) -> Term:
    def reflected(function: Callable[[Dataset, Rows], Any]) -> Callable[[_Mirror, Rows], Any]:
        def on_mirror(mirror: _Mirror, rows: Rows) -> Any:
            listed = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            return function(mirror.data, mirror.last - listed)

        return on_mirror

    def where(mirror: _Mirror) -> Ints:
        assert term.where is not None
        return mirror.last - term.where(mirror.data)[::-1]

    scope, rows = tuple(map(_opposite, term.scope)), term.where and where
    if isinstance(term, Computed):
        return Computed(
            scope, reflected(term.log_weights), None, rows, addends=reflected(term.exactly)
        )
    return Lookup(scope, term.table, term.entry and reflected(term.entry), rows)
