"""Moving rows between a table's partitions and shards of whole sequences, and back again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask import delayed
from dask.delayed import Delayed

from dagmm.data import Layout
from dagmm.errors import DataError
from dagmm.support.arrays import Ints


class Piece(NamedTuple):
    """Some of one partition's sequences, whose rows stand from `start` to `stop` in one shard."""

    partition: int
    shard: int
    sequences: Ints
    start: int
    stop: int


class Routes:
    """Where each sequence goes. It stays put unless it straddles partitions.

    Args:
        layouts: each partition's `Layout`, on the workers.
        censuses: each partition's sequence ids and their row counts.

    Attributes:
        ids, bounds: as in the `Dataset` of the whole table.
        members: each shard's sequences, by number.
        sizes: each partition's rows.
    """

    def __init__(
        self, layouts: Sequence[Delayed], censuses: Sequence[tuple[Sequence[Hashable], Ints]]
    ) -> None:
        counts = np.concatenate([counts for _, counts in censuses])
        if not len(counts):
            raise DataError("The data is empty. Give at least one row.")
        listed = np.concatenate([np.fromiter(ids, object, len(ids)) for ids, _ in censuses])
        numbers, ids = pd.factorize(listed)
        holders = np.repeat(np.arange(len(censuses)), [len(ids) for ids, _ in censuses])
        # Taking turns among a sequence's holders spreads the load when sequences are interleaved.
        spread = np.bincount(numbers)
        turns = np.cumsum(spread) - spread + np.arange(len(ids)) % spread
        used, homes = np.unique_inverse(holders[np.argsort(numbers, kind="stable")][turns])

        self._layouts = layouts
        self.ids = ids.tolist()
        self.bounds = np.append(0, np.cumsum(np.bincount(numbers, counts), dtype=np.int64))
        self.members = np.split(
            np.argsort(homes, kind="stable"), np.cumsum(np.bincount(homes))[:-1]
        )
        self.sizes = [int(counts.sum()) for _, counts in censuses]
        self._to_shard: list[list[Piece]] = [[] for _ in used]
        self._to_partition: list[list[Piece]] = [[] for _ in censuses]
        edges = np.cumsum([len(ids) for ids, _ in censuses])[:-1]
        for partition, shards in enumerate(np.split(homes[numbers], edges)):
            for shard in np.unique(shards).tolist():
                chosen, earlier = shards == shard, self._to_shard[shard]
                start = earlier[-1].stop if earlier else 0
                stop = start + int(censuses[partition][1][chosen].sum())
                earlier.append(Piece(partition, shard, np.flatnonzero(chosen), start, stop))
                self._to_partition[partition].append(earlier[-1])

    def to_shards(self, partitions: Sequence[Delayed]) -> list[Delayed]:
        """Return each shard's table. A sequence's rows keep their order."""
        return [
            delayed(_join)(*(self._task(_take, partitions[p.partition], p) for p in pieces))
            for pieces in self._to_shard
        ]

    def to_partitions(self, shards: Sequence[Delayed]) -> list[Delayed]:
        """Return arrays or tables with a row for each of a shard's, as the partitions have them."""
        return [
            delayed(_restore)(*(self._task(_cut, shards[p.shard], p) for p in pieces))
            if pieces
            else delayed(no_rows)(shards[0])
            for pieces in self._to_partition
        ]

    def in_sequence_order(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Join arrays that have an entry for each of a shard's sequences."""
        return _restore(*zip(parts, self.members, strict=True))

    def _task(self, function: Callable[..., Any], values: Delayed, piece: Piece) -> Delayed:
        """Return the task `function(piece, values, layout)`, with the piece's own layout."""
        return delayed(partial(function, piece))(values, self._layouts[piece.partition])


def _rows(piece: Piece, layout: Layout) -> Ints:
    """Return where a piece's rows are in its partition."""
    chosen = np.isin(np.arange(len(layout.bounds) - 1), piece.sequences)
    return np.flatnonzero(layout.restore(np.repeat(chosen, np.diff(layout.bounds))))


def _take(piece: Piece, table: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    return table if piece.stop - piece.start == len(table) else table.take(_rows(piece, layout))


def no_rows(values: Any) -> Any:
    return values.take([], axis=0)


def _cut(piece: Piece, values: Any, layout: Layout) -> tuple[Any, Ints]:
    """Return a piece's values in its shard, and their places in its partition."""
    return getattr(values, "iloc", values)[piece.start : piece.stop], _rows(piece, layout)


def _join(*parts: Any) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pd.concat(parts)


def _restore(*placed: tuple[Any, Ints]) -> Any:
    """Join arrays or tables, each given with the places of its rows in the whole."""
    parts, places = zip(*placed, strict=True)
    return _join(*parts).take(np.argsort(np.concatenate(places), kind="stable"), axis=0)
