"""Sum a variable's gaps out of the tables beforehand, so that they cost nothing on the rows.

If x has one child y, and y's factor holds all of x's parents, then at a gap the two factors make
one table over y's other parents: the sum over x of P(x | ...) P(y | x, ...). That is one more entry
of y's table, and x stays an index.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dagmm.definition import Definition
from dagmm.graph import Factor
from dagmm.inference.pattern import Pattern, end_weights
from dagmm.support.arrays import Floats, logarithm


class Absorbed(NamedTuple):
    """A gappy parent of a table.

    Attributes:
        factor: the parent's own factor.
        axes: for each axis of its table, that of the child's table. The parent's own is last.
        logs: its table's logarithms.
    """

    factor: Factor
    axes: tuple[int, ...]
    logs: Floats

    @property
    def axis(self) -> int:
        return self.axes[-1]

    def at_gap(self, child: Floats) -> Floats:
        """Return the entry for a gap, from the logs of the child's table."""
        return np.logaddexp.reduce(self._joint(child), self.axis, keepdims=True)

    def share_out(self, child: Floats, counts: Floats) -> tuple[Floats, Floats]:
        """Return what the counts of that entry add to the child's table, and to the parent's."""
        shares = counts * np.exp(self._joint(child) - np.maximum(self.at_gap(child), -1e308))
        own = np.moveaxis(shares, self.axes, range(len(self.axes)))
        return shares, own.reshape(*self.logs.shape, -1).sum(-1)

    def _joint(self, child: Floats) -> Floats:
        padded = self.logs[(..., *[None] * (child.ndim - len(self.axes)))]
        return child + np.moveaxis(padded, range(len(self.axes)), self.axes)


def absorptions(
    definition: Definition, pattern: Pattern, wanted: Collection[str]
) -> dict[Factor, Absorbed]:
    """Return the tables that can take in a gappy parent which is not `wanted`."""
    template, found = definition.template, {}
    special = {
        *wanted,
        *pattern.soft,
        *end_weights(definition),
        *template.condition_on,
        *template.inputs,
    }
    special |= {factor.name for factor in template.written if not factor.repeats}
    for name in sorted(pattern.gappy - special):
        uses = [(f, ref) for f in template.factors for ref in f.parents if ref.name == name]
        if len(uses) != 1:
            continue
        own, (child, ref) = template.main_factor(name), uses[0]
        refs = [each.shifted(ref.at or 0) for each in own.refs]
        covered = child.repeats and ref.relative and set(refs) <= set(child.parents)
        if covered and definition.is_table(child) and child not in found:
            logs = logarithm(definition.params[own]["table"])
            found[child] = Absorbed(own, tuple(map(child.refs.index, refs)), logs)
    return found
