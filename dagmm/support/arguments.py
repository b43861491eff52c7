"""Checks of the arguments that many calls share."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from dagmm.errors import ParameterError
from dagmm.support.wording import show


def check_count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int, or raise `ParameterError` if it is not one in range."""
    if not isinstance(value, Integral) or not least <= int(value) <= (most or int(value)):
        bounds = f"{least} or more" if most is None else f"from {least} to {most:,}"
        raise ParameterError(f"{name} is {show(value)}. Give a whole number, {bounds}.")
    return int(value)


def generator(seed: Any) -> np.random.Generator:
    """Return the random generator for a user's `seed`."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ParameterError(
            f"seed is {show(seed)}. Give a whole number from 0 up, a NumPy Generator or None."
        ) from None


def one_or_several(given: Any) -> list[Any]:
    """Return the items of a collection, or a list of the one thing given. Text is one thing."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
