"""The only way that fitting reaches data, so that a cluster can stand in for local memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from dagmm.data.dataset import MISSING, Counted, Dataset, bounds_of, stretches
from dagmm.graph import Template
from dagmm.support.arrays import Floats, Ints

EXCERPT_ROWS = 20_000  # enough to tell dozens of states apart, and few enough to try many starts
_RUN = 1_000  # rows in a piece of a long sequence, so that cutting it loses few transitions
_MOST_COPIES = 2**24  # of a sequence, so that the rows of all the copies can be numbered

Out = TypeVar("Out")


class Excerpt(NamedTuple):
    """Some rows of the data, which may repeat, and the bounds of the sequences they make.

    Attributes:
        weights: those of its sequences, if not all 1.
        whole: whether it counts for exactly what all the data does.
    """

    rows: Ints
    bounds: Ints
    weights: Floats | None = None
    whole: bool = False


class Source(Counted, Protocol):
    """Data held in shards of whole sequences. Functions go to the data; small results come back.

    A shard may lack a column that others have. Rows are numbered as if all the sequences stood in
    one `Dataset` with these `bounds`.
    """

    def map(self, function: Callable[..., Out], *args: Any) -> list[Out]:
        """Return `function(dataset, *args)` for each shard."""

    def on_excerpt(self, excerpt: Excerpt, function: Callable[..., Out], *args: Any) -> Out:
        """Return `function(dataset, *args)` for the excerpt, as a dataset of its own."""

    def find_rows(self, which: str | Callable[[Dataset], Ints]) -> Ints:
        """Return the few rows where a variable has a label, or that a function picks in a shard."""


class Local:
    """One dataset in memory. Given the model's template, an excerpt of it is `trimmed`."""

    def __init__(self, dataset: Dataset, template: Template | None = None) -> None:
        self.dataset, self.template = dataset, template
        self.bounds, self.weights = dataset.bounds, dataset.weights

    def map(self, function: Callable[..., Out], *args: Any) -> list[Out]:
        return [function(self.dataset, *args)]

    def on_excerpt(self, excerpt: Excerpt, function: Callable[..., Out], *args: Any) -> Out:
        if excerpt.whole and self.weights is None:
            return function(self.dataset, *args)
        part = replace(self.dataset.take(excerpt.rows, excerpt.bounds), weights=excerpt.weights)
        return function(part.trimmed(self.template) if self.template else part, *args)

    def find_rows(self, which: str | Callable[[Dataset], Ints]) -> Ints:
        if callable(which):
            return np.sort(which(self.dataset))
        return np.flatnonzero(self.dataset.columns[which] != MISSING)


def choose_excerpt(data: Counted, splice: bool = False, anchors: Ints | None = None) -> Excerpt:
    """Choose about `EXCERPT_ROWS` rows, as whole sequences or long runs, from all over the data.

    They are chosen as if each sequence were written out as often as its weight says, rounded up,
    so a weight starts a fit exactly as copies would.

    Args:
        splice: join the runs of one sequence, for models that must see its start and its end.
        anchors: rows that half of the runs should cover.
    """
    bounds, weights, lengths = data.bounds, data.weights, np.diff(data.bounds)
    if weights is None and bounds[-1] <= EXCERPT_ROWS:
        return Excerpt(np.arange(bounds[-1]), bounds, whole=True)
    weights = np.ones(len(lengths)) if weights is None else weights
    shrink = min(_MOST_COPIES / weights.max(), 1)
    copies = np.ceil(weights * shrink).astype(np.int64)
    written = bounds_of(copies * lengths)
    if whole := bool(written[-1] <= EXCERPT_ROWS):
        owners = np.arange(len(lengths)).repeat(copies)
        rows, edges = stretches(bounds[owners], lengths[owners])
    else:
        anchors = np.empty(0, np.int64) if anchors is None else anchors
        owners = bounds.searchsorted(anchors, side="right") - 1
        anchors = (anchors + (written - bounds)[owners])[copies[owners] > 0]
        starts, stops = _runs(written, lengths, int(copies.sum()), splice, anchors)
        owners = written.searchsorted(starts, side="right") - 1
        positions = (starts - written[owners]) % lengths[owners]
        rows, edges = stretches(bounds[owners] + positions, stops - starts)
        last = np.diff(starts - positions, append=-1) != 0 if splice else slice(None)
        edges, owners = np.append(0, edges[1:][last]), owners[last]
    shares = weights[owners] * shrink / copies[owners]
    return Excerpt(rows, edges, None if (shares == 1).all() else shares, whole)


def _runs(
    written: Ints, lengths: Ints, sequences: int, splice: bool, anchors: Ints
) -> tuple[Ints, Ints]:
    """Return the starts and stops of runs, where each sequence's copies lie within `written`."""
    total = int(written[-1])
    count = min(EXCERPT_ROWS // min(total // sequences, _RUN), EXCERPT_ROWS)
    # Steps of the golden ratio cover the data evenly, and fall in with no period that it may have.
    places = np.arange(count) * (5**0.5 - 1) / 2 % 1
    picks = (places * total).astype(np.int64)
    if len(anchors):
        picks[1::2] = anchors[np.linspace(0, len(anchors) - 1, count // 2).round().astype(np.int64)]
    owners = written.searchsorted(picks, side="right") - 1
    length = lengths[owners]
    first = picks - (picks - written[owners]) % length
    if splice:
        picks = np.column_stack([picks, first, first + length - 1]).ravel()
        first, length = first.repeat(3), length.repeat(3)
    runs = np.maximum(length // _RUN, 1)
    run = ((picks - first + 1) * runs - 1) // length
    starts, stops = first + run * length // runs, first + (run + 1) * length // runs
    _, kept = np.unique(starts, return_index=True)
    if not splice:  # the first picks are as well spread as all of them
        kept.sort()
        kept = kept[np.cumsum((stops - starts)[kept]) <= EXCERPT_ROWS]
        kept = kept[np.argsort(starts[kept])]
    return starts[kept], stops[kept]
