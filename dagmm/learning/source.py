"""The only way that fitting reaches data, so that a cluster can stand in for local memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from dagmm.data.dataset import MISSING, Dataset
from dagmm.support.arrays import Ints

EXCERPT_ROWS = 20_000
_RUN = 1_000

Result = TypeVar("Result")


class Excerpt(NamedTuple):
    """Some rows of the data, in increasing order, and the bounds of the sequences they make."""

    rows: Ints
    bounds: Ints


class Source(Protocol):
    """Data held in shards of whole sequences. Functions go to the data; small results come back.

    A shard may lack a column that others have. Rows are numbered as if all the sequences stood in
    one `Dataset` with these `bounds`.
    """

    @property
    def bounds(self) -> Ints: ...

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """Return `function(dataset, *args)` for each shard."""

    def on_excerpt(self, excerpt: Excerpt, function: Callable[..., Result], *args: Any) -> Result:
        """Return `function(dataset, *args)` for the dataset that `take` makes of the excerpt."""

    def find_rows(self, which: str | Callable[[Dataset], Ints]) -> Ints:
        """Return the few rows where a variable has a label, or that a function picks in a shard."""


class Local:
    """One dataset in memory."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.bounds = dataset, dataset.bounds

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return [function(self.dataset, *args)]

    def on_excerpt(self, excerpt: Excerpt, function: Callable[..., Result], *args: Any) -> Result:
        return function(take(self.dataset, excerpt), *args)

    def find_rows(self, which: str | Callable[[Dataset], Ints]) -> Ints:
        if callable(which):
            return np.sort(which(self.dataset))
        return np.flatnonzero(self.dataset.columns[which] != MISSING)


def choose_excerpt(bounds: Ints, splice: bool = False, anchors: Ints | None = None) -> Excerpt:
    """Choose about `EXCERPT_ROWS` rows, as whole sequences or long runs, from all over the data.

    Args:
        splice: join the runs of one sequence, for models that must see its start and its end.
        anchors: rows that half of the runs should cover.
    """
    total = int(bounds[-1])
    if total <= EXCERPT_ROWS:
        return Excerpt(np.arange(total), bounds)
    count = min(EXCERPT_ROWS // min(total // (len(bounds) - 1), _RUN), EXCERPT_ROWS)
    # Steps of the golden ratio cover the data evenly, and fall in with no period that it may have.
    places = np.arange(count) * (5**0.5 - 1) / 2 % 1
    picks = (places * total).astype(np.int64)
    if anchors is not None and len(anchors):
        picks[1::2] = anchors[np.linspace(0, len(anchors) - 1, count // 2).round().astype(np.int64)]
    owners = np.searchsorted(bounds, picks, side="right") - 1
    if splice:
        picks = np.column_stack([picks, bounds[owners], bounds[owners + 1] - 1]).ravel()
        owners = owners.repeat(3)
    first, length = bounds[owners], bounds[owners + 1] - bounds[owners]
    runs = np.maximum(length // _RUN, 1)
    run = ((picks - first + 1) * runs - 1) // length
    starts, stops = first + run * length // runs, first + (run + 1) * length // runs
    _, kept = np.unique(starts, return_index=True)
    if not splice:  # the first picks are as well spread as all of them
        kept.sort()
        kept = kept[np.cumsum((stops - starts)[kept]) <= EXCERPT_ROWS]
        kept = kept[np.argsort(starts[kept])]
    starts, sizes = starts[kept], (stops - starts)[kept]
    ends = np.cumsum(sizes)
    rows = np.arange(ends[-1]) + np.repeat(starts - ends + sizes, sizes)
    last = np.diff(owners[kept], append=-1) != 0 if splice else slice(None)
    return Excerpt(rows, np.append(0, ends[last]))


def take(dataset: Dataset, excerpt: Excerpt) -> Dataset:
    """Return the excerpt as a dataset of its own."""
    rows, bounds = excerpt
    if len(rows) == dataset.rows and len(bounds) == len(dataset.bounds):
        return dataset
    columns, gappy = {}, set()
    for name, column in dataset.columns.items():
        column = column.take(rows, axis=0)
        gaps = missing(column) if name in dataset.gappy else np.False_
        if not gaps.all():
            columns[name] = column
            gappy |= {name} if gaps.any() else set()
    owners = np.searchsorted(dataset.bounds, rows[bounds[:-1]], side="right") - 1
    soft = {name: w[rows if len(w) == dataset.rows else owners] for name, w in dataset.soft.items()}
    return Dataset(bounds, columns, frozenset(gappy), soft)


def missing(column: np.ndarray) -> np.ndarray:
    return column == MISSING if column.ndim == 1 else np.isnan(column)
