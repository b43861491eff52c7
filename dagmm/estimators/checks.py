"""Checks that the estimators share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import exceptions
from sklearn.utils import check_random_state, column_or_1d

from dagmm.data.alphabet import Alphabet, sort_labels
from dagmm.data.tables.coding import factorize
from dagmm.errors import DataError, ParameterError
from dagmm.support.arrays import Ints
from dagmm.support.wording import choices, show


class NotFitted(ParameterError, exceptions.NotFittedError):
    """An estimator was used before `fit`."""


def check_fitted(estimator: Any, attribute: str) -> None:
    if not hasattr(estimator, attribute):
        raise NotFitted(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


def check_choice(name: str, value: Any, valid: Collection[Any]) -> None:
    if not isinstance(value, str | Integral | None) or value not in valid:
        raise ParameterError(f"{name} is {show(value)}. {choices(value, valid)}")


def draw_seed(random_state: Any) -> int:
    """Return a seed by scikit-learn's conventions, but never from NumPy's global generator."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except (TypeError, ValueError):
        raise ParameterError(
            f"random_state is {show(random_state)}. Give None, a generator or a seed of 0 or more."
        ) from None


def as_items(items: Any, what: str, count: int | None = None) -> list[Any]:
    """Return a new list of `items`, of which there must be `count` if that is given."""
    if issparse(items):
        raise DataError(f"Cannot read {what} from a sparse matrix. Give a list.")
    if hasattr(items, "columns"):
        raise DataError(
            f"Cannot read {what} from one table. Give a list, such as one of its columns, or "
            '[part for _, part in table.groupby("id")].'
        )
    if hasattr(items, "__array__") and not isinstance(items, Iterable):
        items = np.asarray(items)
    if isinstance(items, str | bytes | Mapping) or not np.iterable(items):
        raise DataError(f"Cannot read {what} from {show(items)}. Give a list.")
    listed = list(items)
    if count is not None and len(listed) != count:
        raise DataError(f"Found {len(listed)} items in {what}. Give exactly {count}, one for each.")
    return listed


def as_targets(y: Any, count: int) -> list[Any]:
    """Return a label for each of `count` samples. As in scikit-learn, one column will do."""
    if y is None:
        raise DataError("fit requires y to be passed, but the target y is None. Give the labels.")
    if hasattr(y, "__array__") and np.asarray(y).shape[1:] == (1,):
        y = column_or_1d(y, warn=True)
    return as_items(y, "labels", count)


def check_classes(labels: Iterable[Any]) -> None:
    """Refuse measurements, each of which would become a class of its own."""
    for label in labels:
        if isinstance(label, Real) and not (
            isinstance(label, Integral) or float(label).is_integer()
        ):
            raise DataError(
                f"The labels are continuous, as {show(label)} is. Give classes: strings or whole "
                "numbers. Cut measurements into ranges first."
            )


def code_labels(labels: list[Any], locate: Callable[[int], str]) -> tuple[np.ndarray, Ints]:
    """Return the distinct labels, sorted and with their types kept, and each item's place there."""
    try:
        codes, values = factorize(labels)
    except TypeError as error:
        raise DataError(f"A label is an {error}. Give strings or numbers.") from None
    if codes.min() < 0:
        raise DataError(
            f"{locate(int(codes.argmin()))} is missing. Give it, or leave that one out."
        )
    plain = [value.item() if isinstance(value, np.generic) else value for value in values]
    check_classes(plain)
    classes = Alphabet(sort_labels(plain))
    return classes.array, np.array([classes.index[value] for value in plain])[codes]
