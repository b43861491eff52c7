"""Conditional distributions of a tag, counted in ever narrower contexts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from dagmm.estimators.tagging.corpus import Keys, joined
from dagmm.estimators.tagging.vocabulary import Vocabulary
from dagmm.support.arrays import Floats, Ints


class BackOff:
    """P(outcome | context) by Witten-Bell interpolation, so that no outcome is ever impossible.

    Each context gives the next wider one the weight of the distinct outcomes that it has seen.

    Args:
        contexts: keys for each event, from the widest context to the narrowest.
        outcomes: each event's outcome, below `size`.
        by_type: the levels that count each distinct event once. They then describe the rare
            contexts, which are the ones that need them.
    """

    def __init__(
        self, contexts: Sequence[Keys], outcomes: Ints, size: int, by_type: range = range(0)
    ) -> None:
        counts = np.bincount(outcomes, minlength=size) + 1 / size
        self.prior: Floats = counts / counts.sum()
        self.levels: list[tuple[Vocabulary, csr_array]] = []
        types = np.unique(joined(contexts[-1], outcomes), return_index=True)[1] if by_type else None
        for level, keys in enumerate(contexts):
            events = types if level in by_type else slice(None)
            vocabulary, codes = Vocabulary.learn(keys[events])
            shape = (len(vocabulary) + 1, size)  # the last row, for unseen contexts, stays empty
            table = csr_array((np.ones(len(codes)), (codes, outcomes[events])), shape)
            self.levels.append((vocabulary, table))

    def __call__(self, contexts: Sequence[Keys]) -> Floats:
        """Return the probabilities, on one more axis than the keys, which broadcast."""
        probabilities = self.prior
        for (vocabulary, table), keys in zip(self.levels, contexts, strict=True):
            seen = table[vocabulary.find(keys).ravel()]
            wider = np.maximum(np.diff(seen.indptr), 1).reshape(*keys.shape, 1)
            total = seen.sum(axis=1).reshape(wider.shape) + wider
            probabilities = (
                seen.toarray().reshape(*keys.shape, -1) + wider * probabilities
            ) / total
        return probabilities
