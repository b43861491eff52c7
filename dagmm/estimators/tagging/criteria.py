"""Each criterion as weights on named terms, and the models behind those terms."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.base import clone

from dagmm.estimators.network import SparseNetwork
from dagmm.estimators.tagging.corpus import Corpus
from dagmm.estimators.tagging.discriminative import Posteriors
from dagmm.estimators.tagging.generative import Emission, Window, transitions
from dagmm.estimators.tagging.lattice import TRANSITION
from dagmm.support.arrays import Floats, Ints
from dagmm.support.limits import check_entries

CRITERIA = {
    "hmm": {TRANSITION: 1.0, "emission": 1.0},
    "g-hmm": {TRANSITION: 1.0, "emission": 1.0, "window": 1.0},
    "pairwise": {TRANSITION: 1.0, "emission": 1.0, "neighbours": 1.0},
    "d-hmm": {TRANSITION: 1.0, "posterior": 1.0, "prior": -1.0},
    "mpm": {"posterior": 1.0},
    "combined": {TRANSITION: 0.5, "posterior": 1.0, "prior": -0.5, "emission": 0.1},
}
"""The weights of "combined" are only where learning starts."""

_WITH_PAIR_POSTERIOR = {
    TRANSITION: 0.15,
    "posterior": -0.2,
    "next posterior": -0.5,
    "pair posterior": 0.7,
    "prior": -0.1,
}
_MOST_TAGS_FOR_PAIRS = 32
"""Past this, terms with a number for each token and pair of tags cost too much."""


def starting_weights(criterion: str, classifier: Any, tags: int) -> dict[str, float]:
    """Return the terms of a criterion, with their weights."""
    weights = dict(CRITERIA[criterion])
    if criterion == "combined" and tags <= _MOST_TAGS_FOR_PAIRS:
        weights["window"] = 0.2
        if isinstance(classifier, SparseNetwork):
            weights |= _WITH_PAIR_POSTERIOR
    return weights


class Scorer:
    """The models that the terms in `names` need, fitted to some sentences.

    Attributes:
        width: how many numbers the widest term has for each row.
    """

    def __init__(
        self,
        corpus: Corpus,
        states: Ints,
        size: int,
        names: Collection[str],
        classifier: Any,
        order: int,
        window: int,
    ) -> None:
        self.names = [name for name in names if window or name != "neighbours"]
        self.transition = transitions(corpus, states, size, order)
        self.emission = Emission(corpus, states, size)
        distances = [d for d in range(-window, window + 1) if d and "neighbours" in names]
        self.neighbours = [Emission(corpus, states, size, d) for d in distances]
        self.sides = [Window(corpus, states, size, side) for side in (-1, 1) if "window" in names]
        pairs = "pair posterior" in names
        self.width = size**2 if pairs or self.sides else size
        self.posteriors = None
        if "posterior" in names:
            self.posteriors = Posteriors(corpus, states, size, clone(classifier), pairs)

    def __call__(self, corpus: Corpus) -> dict[str, Floats]:
        """Return the terms for some sentences."""
        check_entries(corpus.rows * self.width, "A sentence's scores", "Cut it into shorter ones.")
        terms = self.posteriors(corpus) if self.posteriors else {}
        terms[TRANSITION] = self.transition
        terms["prior"] = np.log(self.emission.tags.prior) * corpus.is_token[:, None]
        if "emission" in self.names:
            terms["emission"] = self.emission(corpus)
        for name, parts in ("neighbours", self.neighbours), ("window", self.sides):
            if parts:
                terms[name] = np.sum([part(corpus) for part in parts], axis=0)
        return {name: terms[name] for name in self.names}
