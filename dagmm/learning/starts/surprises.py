"""Finding the stretches of long data that are unlike anything in its excerpt."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dagmm import inference
from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.errors import Unsupported
from dagmm.learning.source import Excerpt, Source
from dagmm.support.arrays import Floats, Ints

_MOST_STRETCHES = 2  # for each signal, from one shard
_SLACK = 0.5  # deviations; the usual allowance of Page's cumulative sum
_CHANCE = 4.0  # deviations; about the most that more data of the same kind adds to a record
_BLOCK = 1_000  # rows, of which only the strangest stretch counts
_LOWEST = -1e6  # a row's score is cut off here, so that sums keep the other rows' digits
_STILL = 1e-4  # nats; scores closer than this count as equal


class Usual(NamedTuple):
    """A signal in the excerpt: the level that it seldom keeps up, and its most excess over that."""

    level: float
    record: float


def surprising_rows(
    definition: Definition, source: Source, excerpt: Excerpt, backend: Method
) -> Ints:
    """Return a row from each stretch that is stranger than any in the excerpt."""
    try:
        usual = source.on_excerpt(excerpt, _usual, definition, backend)
        return source.find_rows(partial(_beyond, usual, definition, backend))
    except Unsupported:  # some models with leads cannot be scored row by row
        return np.empty(0, np.int64)


def _signals(dataset: Dataset, definition: Definition, backend: Method) -> Iterator[Floats]:
    """Yield how unlikely each row is, how likely, and how like the last one in that."""
    scores = inference.step_log_likelihood(definition, dataset, method=backend).clip(_LOWEST)
    yield -scores
    yield scores
    yield -np.log(abs(np.diff(scores, prepend=0)) + _STILL)


def _usual(dataset: Dataset, definition: Definition, backend: Method) -> list[Usual]:
    """Return what is usual for each signal in the excerpt."""
    found = []
    for signal in _signals(dataset, definition, backend):
        ordinary = signal.clip(*np.quantile(signal, [0.001, 0.999]))
        level = ordinary.mean() + _SLACK * ordinary.std()
        found.append(Usual(level, _excess(signal, level).max() + _CHANCE * ordinary.std()))
    return found


def _beyond(usual: list[Usual], definition: Definition, backend: Method, dataset: Dataset) -> Ints:
    """Return the peaks of the stretches in a shard that break a signal's record."""
    found = []
    for signal, (level, record) in zip(_signals(dataset, definition, backend), usual, strict=True):
        excess = _excess(signal, level)
        peaks = excess.max(1)
        blocks = np.argsort(-peaks)[:_MOST_STRETCHES]
        found += [b * _BLOCK + excess[b].argmax() for b in blocks if peaks[b] > record]
    return np.array(found, np.int64)


def _excess(signal: Floats, level: float) -> Floats:
    """Return, in blocks, the largest total above `level` of a stretch that ends at each row."""
    sums = np.append(signal - level, np.zeros(-len(signal) % _BLOCK)).reshape(-1, _BLOCK).cumsum(1)
    sums -= np.minimum.accumulate(np.minimum(sums, 0), axis=1)
    return sums
