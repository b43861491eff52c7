"""The only way that fitting reaches data, so that a cluster can stand in for local memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from dagmm.data.dataset import MISSING, Dataset, stretches
from dagmm.graph import Template
from dagmm.support.arrays import Ints

EXCERPT_ROWS = 20_000  # enough to tell dozens of states apart, and few enough to try many starts
_RUN = 1_000  # rows in a piece of a long sequence, so that cutting it loses few transitions

Out = TypeVar("Out")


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

    def map(self, function: Callable[..., Out], *args: Any) -> list[Out]:
        """Return `function(dataset, *args)` for each shard."""

    def on_excerpt(self, excerpt: Excerpt, function: Callable[..., Out], *args: Any) -> Out:
        """Return `function(dataset, *args)` for the excerpt, as a dataset of its own."""

    def find_rows(self, which: str | Callable[[Dataset], Ints]) -> Ints:
        """Return the few rows where a variable has a label, or that a function picks in a shard."""


class Local:
    """One dataset in memory. Given the model's template, an excerpt of it is `trimmed`."""

    def __init__(self, dataset: Dataset, template: Template | None = None) -> None:
        self.dataset, self.bounds, self.template = dataset, dataset.bounds, template

    def map(self, function: Callable[..., Out], *args: Any) -> list[Out]:
        return [function(self.dataset, *args)]

    def on_excerpt(self, excerpt: Excerpt, function: Callable[..., Out], *args: Any) -> Out:
        if len(excerpt.rows) == self.dataset.rows and len(excerpt.bounds) == len(self.bounds):
            return function(self.dataset, *args)
        part = self.dataset.take(*excerpt)
        return function(part.trimmed(self.template) if self.template else part, *args)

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
    rows, edges = stretches(starts[kept], (stops - starts)[kept])
    last = np.diff(owners[kept], append=-1) != 0 if splice else slice(None)
    return Excerpt(rows, np.append(0, edges[1:][last]))
