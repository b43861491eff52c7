"""Data as inference sees it: coded columns, with each sequence's rows adjacent and in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from dagmm.compiler.scores import Scored
from dagmm.families import Family
from dagmm.graph import Template
from dagmm.support.arrays import MISSING, Floats, Ints, gaps, ranges

__all__ = ["MISSING", "Dataset", "bounds_of", "says_nothing", "stretches"]


def bounds_of(lengths: Ints) -> Ints:
    """Return where each sequence starts, and where the last one ends."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=bounds[1:])
    return bounds


def stretches(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Return the rows of some stretches of data, and their bounds once they are put end to end."""
    return ranges(starts, lengths), bounds_of(lengths)


class Counted(Protocol):
    """Sequences, and how many times each counts."""

    @property
    def bounds(self) -> Ints: ...
    @property
    def weights(self) -> Floats | None: ...


def weighted_rows(data: Counted) -> float:
    """Return how many rows there would be if each sequence were repeated by its weight."""
    bounds = data.bounds
    return float(bounds[-1] if data.weights is None else data.weights @ np.diff(bounds))


def row_weights(data: Counted) -> Floats | None:
    """Return how many times each row counts, unless all count once."""
    return None if data.weights is None else data.weights.repeat(np.diff(data.bounds))


def says_nothing(template: Template, name: str, column: NDArray[Any]) -> bool:
    """Whether a column has only gaps, and its variable can be hidden instead."""
    real_parent = column.ndim > 1 and name not in template.childless
    given = name in template.inputs or real_parent or template.condition_on.get(name)
    return not given and bool(gaps(column).all())


@dataclass(frozen=True, eq=False)
class Dataset:
    """Checked data. Its arrays may be the user's own, and are never written to.

    Attributes:
        bounds: int64; sequence i is rows `bounds[i]` to `bounds[i + 1]`, and is never empty.
        columns: each variable that has at least one value. A discrete one is (rows,) signed
            integer codes with `MISSING` for a gap; a real one is (rows, D) float64 with NaN.
            A static variable has its sequence's value on every row.
        gappy: the columns with a gap. A shard of a larger table has that table's `gappy`, and
            all its columns.
        soft: likelihood weights, (rows, K), or (sequences, K) for a static variable.
        ids: what the user calls each sequence, if not its number.
        unseen: for a variable with learnt labels, the rows whose gap stands for a new value.
        weights: how many times each sequence counts, (sequences,), if not once.
        scores: log weights, as `Scored.per` says: (rows, *shape), (sequences, *shape) or shape.
        memo: what inference has derived from this value.
    """

    bounds: Ints
    columns: Mapping[str, NDArray[Any]]
    gappy: frozenset[str] = frozenset()
    soft: Mapping[str, Floats] = field(default_factory=dict)
    ids: Sequence[Any] | None = None
    unseen: Mapping[str, Ints] = field(default_factory=dict)
    weights: Floats | None = None
    scores: Mapping[Scored, Floats] = field(default_factory=dict)
    memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "memo": {}}

    @property
    def rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def weighed(self) -> set[str]:
        """The variables that have soft evidence or scores."""
        return {*self.soft, *(ref.name for scored in self.scores for ref in scored.refs)}

    def last_rows(self, count: int) -> Ints:
        """Return so many rows from the end of each sequence, which is at least that long."""
        return (self.bounds[1:, None] + np.arange(-count, 0)).ravel()

    def weighted(self, logs: Floats) -> Floats:
        """Return scores of the sequences, or of the rows, times their weights. 0 beats -inf."""
        if (weights := self.weights) is None:
            return logs
        weights = weights if len(weights) == len(logs) else weights.repeat(np.diff(self.bounds))
        return np.where(weights > 0, logs, 0) * weights

    def copied(self, families: Mapping[str, Family]) -> Dataset:
        """Return the same data in arrays of its own, with a few labels' codes in one byte each."""
        small = {name for name, f in families.items() if f.labels and len(f.labels) <= 2**7}
        columns = {n: x.astype(np.int8 if n in small else x.dtype) for n, x in self.columns.items()}
        soft = {name: weights.copy() for name, weights in self.soft.items()}
        scores = {scored: array.copy() for scored, array in self.scores.items()}
        return replace(self, columns=columns, soft=soft, scores=scores)

    def take(self, rows: Ints, bounds: Ints, owners: Ints | None = None) -> Self:
        """Return these rows as sequences with these bounds. All columns stay, and `gappy` too.

        Args:
            owners: the sequence that each new one comes from, if the caller knows.
        """
        if owners is None:
            owners = self.bounds.searchsorted(rows[bounds[:-1]], side="right") - 1
        return replace(
            self,
            bounds=bounds,
            columns={name: column.take(rows, axis=0) for name, column in self.columns.items()},
            soft={n: w[rows if len(w) == self.rows else owners] for n, w in self.soft.items()},
            ids=owners if self.ids is None else [self.ids[owner] for owner in owners.tolist()],  # type: ignore[arg-type]
            unseen={name: np.flatnonzero(np.isin(rows, own)) for name, own in self.unseen.items()},
            weights=None if self.weights is None else self.weights[owners],
            scores={key: key.taken(array, rows, owners) for key, array in self.scores.items()},
        )

    def sequences(self, chosen: Ints, lengths: Ints | None = None) -> Self:
        """Return the sequences with these numbers, which may repeat; or their first rows."""
        starts = self.bounds[chosen]
        lengths = self.bounds[chosen + 1] - starts if lengths is None else lengths
        return self.take(*stretches(starts, lengths), chosen)

    def trimmed(self, template: Template) -> Self:
        """Return a part of the data with the columns and `gappy` that reading it alone gives."""
        columns, gappy = dict(self.columns), set(self.gappy)
        for name in self.gappy:
            if not gaps(columns[name]).any():
                gappy.remove(name)
            elif says_nothing(template, name, columns[name]):
                gappy.remove(name)
                del columns[name]
        unseen = {name: rows for name, rows in self.unseen.items() if len(rows)}
        return replace(self, columns=columns, gappy=frozenset(gappy), unseen=unseen)

    def is_open(self, rows: Ints) -> NDArray[np.bool_]:
        """Return which rows have weights of their own: here, all."""
        return np.ones(len(rows), bool)

    def locate(self, row: int) -> str:
        """Name a row by its sequence and its position there."""
        sequence = int(np.searchsorted(self.bounds, row, side="right")) - 1
        name = sequence if self.ids is None else self.ids[sequence]
        name = name.item() if isinstance(name, np.generic) else name
        return f"sequence {name!r}, position t={row - self.bounds[sequence]}"
