"""What an engine runs: unnormalised log weights on a chain of identical steps.

There is one step a row. It multiplies one weight from each slot into the message. Boundary factors,
observed values and gaps only change which weight a slot supplies, so one step serves every row.
Axes that reach before a sequence's first row are held at state 0.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from dagmm.compiler import Axis
from dagmm.support.arrays import Floats, Ints, Rows


class Sequences(Protocol):
    """The data of a run. An engine reads only this much, and passes the rest on to the terms."""

    @property
    def bounds(self) -> Ints: ...

    def locate(self, row: int) -> str: ...


@dataclass(frozen=True, eq=False)
class Lookup:
    """Weights taken from a table.

    Attributes:
        scope: the axes, relative to the row that the term applies to.
        table: log weights, as (entries, *scope).
        entry: the entry for each of some rows of the data. Without it, entry 0.
        where: the sorted rows of the data that the term applies to. Without it, all.
    """

    scope: tuple[Axis, ...]
    table: Floats
    entry: Callable[[Any, Rows], Ints] | None = None
    where: Callable[[Any], Ints] | None = None


class Quadratic(NamedTuple):
    """Weights that are sums, over parts, of the exponentials of quadratics in a row's values.

    Attributes:
        values: (rows, D) for some rows of the data.
        centre: with z = (1, *(values - centre)), feature f is z[i] z[j] for (i, j) = `pairs[:, f]`.
        coefficients: (states, parts, features), with the states of the scope flattened.
    """

    values: Callable[[Any, Rows], Floats]
    centre: Floats
    pairs: Ints
    coefficients: Floats


@dataclass(frozen=True, eq=False)
class Computed:
    """Weights worked out for a block of rows at a time.

    Attributes:
        log_weights: a new (rows, *scope) array for some rows of the data.
        collect: sums over those rows, given posterior weights of the same shape.
        quadratic: the same weights in a form that an engine may compile. It then collects
            "quadratic": the posterior sum of each part's features, shaped like the coefficients.
        width: how many numbers it reads for each row, so that wide data gets short blocks.
        addends: arrays whose exact sum is `log_weights`, for where rounding it would lose digits.
    """

    scope: tuple[Axis, ...]
    log_weights: Callable[[Any, Rows], Floats]
    collect: Callable[[Any, Rows, Floats], dict[str, Floats]] | None = None
    where: Callable[[Any], Ints] | None = None
    quadratic: Quadratic | None = None
    width: int = 1
    addends: Callable[[Any, Rows], Iterable[Floats]] | None = None

    def exactly(self, data: Any, rows: Rows) -> Iterable[Floats]:
        return self.addends(data, rows) if self.addends else [self.log_weights(data, rows)]


Term = Lookup | Computed
Slot = tuple[Term, ...]
"""Alternatives: a row takes the last term that applies to it, or weight 1 if none does."""


@dataclass(frozen=True, eq=False)
class Chain:
    """Slots over named variables. A chain holds no data, so it serves many runs.

    Attributes:
        sizes: each variable's number of states.
        known: for a variable that the data mostly fixes, the state on some rows, or -1.
            It lets an engine skip the other states, to which a slot must give weight 0.
        memo: what the engines have derived from this value.
    """

    sizes: Mapping[str, int]
    slots: tuple[Slot, ...]
    known: Mapping[str, Callable[[Any, Rows], Ints]] = field(default_factory=dict)
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def scopes(self) -> tuple[tuple[Axis, ...], ...]:
        """The axes of each slot."""
        return tuple(
            tuple(dict.fromkeys(axis for term in slot for axis in term.scope))
            for slot in self.slots
        )
