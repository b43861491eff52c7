"""The keys that training saw, numbered."""

from __future__ import annotations

import numpy as np
import pandas as pd

from dagmm.estimators.tagging.corpus import Keys
from dagmm.support.arrays import Ints


class Vocabulary:
    """A hash table from keys to their numbers. Any other key gets -1."""

    def __init__(self, keys: Keys) -> None:
        self.index = pd.Index(keys)

    @classmethod
    def learn(cls, keys: Keys, least: int = 1) -> tuple[Vocabulary, Ints]:
        """Return the keys that occur at least `least` times, and the number of each of `keys`."""
        codes, distinct = pd.factorize(keys.ravel(), size_hint=min(keys.size, 2**16))
        kept = np.bincount(codes) >= least
        numbers = np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, -1)
        return cls(distinct[kept]), numbers[codes].reshape(keys.shape)

    def __len__(self) -> int:
        return len(self.index)

    def find(self, keys: Keys) -> Ints:
        return self.index.get_indexer(keys.ravel()).reshape(keys.shape)
