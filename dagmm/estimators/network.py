"""A classifier for many sparse features that trains in seconds."""

from __future__ import annotations

from math import ceil, prod
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import column_or_1d, validate_data

from dagmm.errors import DataError, ParameterError
from dagmm.estimators.checks import check_classes, check_fitted, draw_seed
from dagmm.support.arguments import check_count
from dagmm.support.arrays import Floats, Ints
from dagmm.support.limits import check_entries
from dagmm.support.threads import stop_if_abandoned
from dagmm.support.wording import show

_OWN_UNITS = 64  # combinations of several labels with an output unit each; each slows a step
_HIDDEN_BIAS = 0.1  # the input weights start at zero, and would get no gradient without it
_MASKS = 4096  # dropout reads windows of one random array, as drawing for each row is slow
_MOST_HIDDEN = 2**16  # far more than one core can train


class _WrongType(DataError, TypeError):
    """Features that are not numbers, for which scikit-learn's users expect a `TypeError`."""


class SparseNetwork(ClassifierMixin, BaseEstimator):
    """One layer of rectified units and a softmax, trained by Adagrad with dropout.

    `y` may have several columns. The classes are then its distinct rows, and each shares output
    weights with the classes that agree with it in a column, so rare combinations are learnt too.

    Args:
        hidden: the number of hidden units.
        dropout: the chance that training leaves out a feature, or a hidden unit.
        epochs: passes over the data. By default 8 for 200,000 rows, and more for fewer.
        learning_rate: Adagrad's, for the input weights. It falls linearly to 0.
        random_state: as in scikit-learn.
    """

    def __init__(
        self,
        hidden: int = 64,
        dropout: float = 0.3,
        epochs: int | None = None,
        learning_rate: float = 0.2,
        random_state: Any = None,
    ) -> None:
        self.hidden = hidden
        self.dropout = dropout
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        from dagmm.estimators.descent import descend

        self._check_options()
        X, y = self._validated(X, y, multi_output=True)
        if y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        X = csr_array(X)
        classes, targets, units = _outputs(y)
        check_classes(classes.flat)
        weights = (X.shape[1] + units.size) * self.hidden
        check_entries(weights, "The network", "Use fewer features or classes.", 2**29)
        rng = np.random.default_rng(draw_seed(self.random_state))
        scales = np.zeros(X.shape[1], np.float32)
        np.maximum.at(scales, X.indices, np.abs(X.data))
        scales[scales == 0] = 1
        rows = (X.indptr.astype(np.int64), X.indices.astype(np.int32), X.data / scales[X.indices])

        inputs = np.zeros((X.shape[1], self.hidden), np.float32)
        outputs = rng.normal(0, 0.1, (units.max() + 1, self.hidden)).astype(np.float32)
        biases = np.log(np.bincount(targets)).astype(np.float32)
        squares = np.full(len(inputs), 0.1, np.float32)
        kept = rng.random(_MASKS + max(self.hidden, np.diff(X.indptr).max())) >= self.dropout
        masks = (kept / (1 - self.dropout)).astype(np.float32)
        epochs = self.epochs or max(4, ceil(8 * (2e5 / len(targets)) ** (1 / 3) - 0.5))
        for epoch in range(epochs):
            stop_if_abandoned()
            decay = np.linspace(epochs - epoch, epochs - epoch - 1, len(targets)) / epochs
            descend(
                *rows, targets, units, inputs, outputs, biases, squares, masks,
                rng.permutation(len(targets)), rng.integers(_MASKS, size=(len(targets), 2)),
                decay.astype(np.float32), np.float32(self.learning_rate), np.float32(_HIDDEN_BIAS),
            )  # fmt: skip
        inputs /= scales[:, None]
        self.inputs_, self.outputs_, self.biases_ = inputs, outputs[units].sum(axis=0), biases
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each of `classes_`."""
        check_fitted(self, "inputs_")
        X = self._validated(X, reset=False)
        entries = X.shape[0] * max(self.outputs_.shape)
        check_entries(entries, "The scores", "Predict fewer rows at a time.", 2**29)
        hidden = np.maximum(X @ self.inputs_ + _HIDDEN_BIAS, 0)
        return softmax((hidden @ self.outputs_.T + self.biases_).astype(np.float64), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _validated(self, *data: Any, **options: Any) -> Any:
        try:
            return validate_data(self, *data, accept_sparse="csr", dtype=np.float32, **options)
        except (TypeError, ValueError) as error:
            kind = _WrongType if isinstance(error, TypeError) else DataError
            raise kind(f"Cannot read the features or the labels. {error}") from None

    def _check_options(self) -> None:
        check_count("hidden", self.hidden, most=_MOST_HIDDEN)
        check_count("epochs", 1 if self.epochs is None else self.epochs)
        dropout, rate = self.dropout, self.learning_rate
        numbers = isinstance(dropout, Real) and isinstance(rate, Real)
        if not (numbers and 0 <= dropout < 1 and 0 < rate < np.inf):
            raise ParameterError(
                f"dropout is {show(dropout)} and learning_rate is {show(rate)}. Give a "
                "dropout from 0 to below 1, and a positive learning_rate."
            )


def _outputs(y: np.ndarray) -> tuple[np.ndarray, Ints, Ints]:
    """Return the classes, each row's class, and the output units that each class adds up."""
    try:
        columns = [np.unique(column, return_inverse=True)[1] for column in y.reshape(len(y), -1).T]
    except TypeError:
        raise DataError("The labels have gaps or mixed types. Give labels of one type.") from None
    sizes = [column.max() + 1 for column in columns]
    check_entries(prod(map(int, sizes)), "A table of y's columns", "Use fewer columns.", 2**62)
    _, first, targets, counts = np.unique(
        np.ravel_multi_index(columns, sizes),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    units = [column[first] for column in columns]
    if len(columns) > 1:  # the frequent combinations have a unit each, and the rest share one
        units.append(np.minimum(np.argsort(np.argsort(-counts, kind="stable")), _OWN_UNITS))
    numbered = np.array(units) + np.cumsum([0, *sizes])[: len(units), None]
    return y[first], targets, numbered.astype(np.uint32)
