"""The terms that come from a classifier: tags given the whole sentence."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from dagmm.estimators.tagging.corpus import BOUNDARY, Corpus
from dagmm.estimators.tagging.features import Features
from dagmm.support.arrays import Floats, Ints
from dagmm.support.limits import check_entries

_LEAST_PROBABILITY = 1e-10
"""A classifier's 0 means "not seen", and must not make every path impossible."""


class Posteriors:
    """A classifier, fitted to each token's tag or, with `pairs`, to that tag and the one before."""

    def __init__(
        self, corpus: Corpus, states: Ints, size: int, classifier: Any, pairs: bool
    ) -> None:
        self.size, self.pairs, self.features = size, pairs, Features()
        targets = np.column_stack([corpus.shifted(states, -1), states]) if pairs else states
        if not pairs and not np.ptp(states[corpus.is_token]):  # most classifiers refuse one class
            classifier = DummyClassifier()
        matrix = _as_accepted(self.features.fit_transform(corpus, states), classifier)
        self.classifier = classifier.fit(matrix, targets[corpus.is_token])

    def __call__(self, corpus: Corpus) -> dict[str, Floats]:
        """Return log P(s[i] | O), and with pairs log P(s[i-1], s[i] | O) and log P(s[i-1] | O)."""
        tokens = np.flatnonzero(corpus.is_token)
        shape = (self.size,) * (1 + self.pairs)
        table = np.zeros((corpus.rows, *shape))
        if len(tokens):
            cells = np.atleast_2d(self.classifier.classes_.T)
            table[tokens[:, None], *cells] = self._probabilities(self.features.transform(corpus))
        if not self.pairs:
            return {"posterior": _log(table, corpus)}
        # The next row's view of a tag belongs to that tag's own row.
        next_view = np.roll(_log(table.sum(axis=2), corpus), -1, axis=0)
        next_view[:, BOUNDARY] = 0
        return {
            "posterior": _log(table.sum(axis=1), corpus),
            "next posterior": next_view,
            "pair posterior": _log(table, corpus),
        }

    def _probabilities(self, matrix: Any) -> Floats:
        """Return class probabilities from the best that the classifier offers."""
        matrix = _as_accepted(matrix, self.classifier)
        if hasattr(self.classifier, "predict_proba"):
            return self.classifier.predict_proba(matrix)
        if not hasattr(self.classifier, "decision_function"):
            return self.classifier.predict(matrix)[:, None] == self.classifier.classes_
        margins = self.classifier.decision_function(matrix)
        return softmax(np.outer(margins, [0, 1]) if margins.ndim == 1 else margins, axis=1)


def _as_accepted(matrix: Any, classifier: Any) -> Any:
    """Return the features, dense if the classifier takes nothing else."""
    first = classifier
    while isinstance(first, Pipeline):  # a pipeline's own tags speak for all its steps at once
        first = first[0]
    if not isinstance(first, BaseEstimator) or get_tags(first).input_tags.sparse:
        return matrix
    check_entries(
        matrix.shape[0] * matrix.shape[1],
        "The dense matrix of features",
        "Use a classifier that takes sparse input, or pass fewer `features`.",
        2**29,
    )
    return matrix.toarray()


def _log(table: Floats, corpus: Corpus) -> Floats:
    logs = np.log(table + _LEAST_PROBABILITY)
    logs[~corpus.is_token] = 0
    return logs
