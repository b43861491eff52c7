"""Checks that the estimators share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import exceptions
from sklearn.utils import check_random_state

from dagmm.arrays import Ints
from dagmm.data.alphabet import Alphabet, sort_labels
from dagmm.data.coding import factorize
from dagmm.errors import DataError, ParameterError
from dagmm.wording import choices, show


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
    except ValueError:
        raise ParameterError(
            f"random_state is {show(random_state)}. Give None, a generator or a seed of 0 or more."
        ) from None


def as_items(items: Any, what: str, count: int | None = None) -> list[Any]:
    """Return a new list of `items`, of which there must be `count` if that is given."""
    single = isinstance(items, str | bytes | Mapping) or hasattr(items, "columns")
    if single or not isinstance(items, Iterable):
        raise DataError(f"Cannot read {what} from {show(items)}. Give a list.")
    listed = list(items)
    if count is not None and len(listed) != count:
        raise DataError(f"Found {len(listed)} items in {what}. Give exactly {count}, one for each.")
    return listed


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
    classes = Alphabet(sort_labels(plain))
    return classes.array, np.array([classes.index[value] for value in plain])[codes]
