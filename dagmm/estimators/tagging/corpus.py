"""Sentences as columns of hashed values.

Each sentence is followed by one extra row, whose tag is `BOUNDARY`. The engine holds the tags
before a sentence at that same state, so neither end of a sentence needs a case of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from dagmm.data.dataset import stretches
from dagmm.support.arrays import Ints

Keys = NDArray[np.uint64]
"""Values and their combinations, as 64-bit hashes. Outside a sentence every key is 0."""

BOUNDARY = 0  # the code of the row that stands between two sentences
_ODD = np.uint64(0x9E3779B97F4A7C15)


def hashed(texts: Iterable[str]) -> Keys:
    """Return keys that, unlike Python's own hashes, are the same in every process."""
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    return np.frombuffer(b"".join(blake2b(b, digest_size=8).digest() for b in encoded), np.uint64)


def joined(*parts: Ints) -> Keys:
    """Return one key for each combination of values. The parts broadcast."""
    key = np.ones(1, np.uint64)
    for part in parts:
        key = (key + part.astype(np.uint64, copy=False)) * _ODD
        key ^= key >> np.uint64(32)
    return key


@dataclass(frozen=True, eq=False)
class Corpus:
    """Coded sentences.

    Attributes:
        bounds: sentence i is rows `bounds[i]` to `bounds[i + 1]`, its extra row included.
        columns: the word's spellings by name, and the token's other columns.
        closed, open: the other columns that have few distinct values, and many.
        features: a row of the user's own features for each row, if there are any.
    """

    bounds: Ints
    columns: Mapping[str, Keys]
    closed: tuple[str, ...] = ()
    open: tuple[str, ...] = ()
    features: csr_array | None = None

    @property
    def rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def sentences(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def sentence(self) -> Ints:
        """The sentence that each row belongs to."""
        return np.repeat(np.arange(self.sentences), np.diff(self.bounds))

    @cached_property
    def is_token(self) -> NDArray[np.bool_]:
        """False on each sentence's extra row."""
        return np.diff(self.sentence, append=-1) == 0

    def shifted(self, values: np.ndarray, offset: int) -> np.ndarray:
        """Return the value `offset` rows later, or 0 if that is outside the sentence."""
        if not offset:
            return values
        rows = np.arange(offset, self.rows + offset)
        inside = self.sentence.take(rows, mode="clip") == self.sentence
        return values.take(rows, mode="clip") * (inside & (rows >= 0) & (rows < self.rows))

    def runs(self, count: int) -> Ints:
        """Number the sentences by cutting them into `count` runs, which keeps topics together."""
        return np.arange(self.sentences) * min(count, self.sentences) // self.sentences

    def take(self, sentences: Ints) -> tuple[Corpus, Ints]:
        """Return some of the sentences, and the rows that they had here."""
        starts = self.bounds[sentences]
        rows, bounds = stretches(starts, self.bounds[sentences + 1] - starts)
        columns = {name: values[rows] for name, values in self.columns.items()}
        features = None if self.features is None else self.features[rows]
        return Corpus(bounds, columns, self.closed, self.open, features), rows

    def batches(self, rows: int) -> Iterator[Corpus]:
        """Yield the sentences in order, about `rows` rows at a time."""
        cuts = np.flatnonzero(np.diff(self.bounds[:-1] // rows, prepend=-1))
        for start, stop in pairwise([*cuts, self.sentences]):
            yield self.take(np.arange(start, stop))[0]

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Return the values of each sentence's tokens."""
        return [values[start : stop - 1] for start, stop in pairwise(self.bounds.tolist())]
