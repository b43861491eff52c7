"""Labels as HTK's discrete symbols, which start at 1. Models and features share this numbering."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from dagmm.errors import DataError
from dagmm.families import Categorical
from dagmm.support.limits import check_entries
from dagmm.support.wording import choices, show

_SYMBOLS = range(1, 2**15)  # a symbol is stored as a signed 16-bit number


def symbol_numbers(labels: Iterable[Any]) -> dict[Hashable, int]:
    """Return each label's symbol: itself if all are symbols already, or else its place from 1."""
    labels = list(labels)
    if all(label in _SYMBOLS for label in labels):
        return {label: int(label) for label in labels}
    check_entries(len(labels), "An HTK codebook", "Use fewer labels.", len(_SYMBOLS))
    return dict(zip(labels, _SYMBOLS, strict=False))


def as_symbols(frames: Any, labels: int | Iterable[Hashable]) -> np.ndarray:
    """Return the symbols of an array of labels, in its shape."""
    numbers = symbol_numbers(Categorical(labels).labels or ())
    given = np.asarray(list(frames) if isinstance(frames, str) else frames, object)
    for value in given.flat:
        if not isinstance(value, Hashable) or value not in numbers:
            raise DataError(f"{show(value)} is not one of `labels`. {choices(value, numbers)}")
    return np.reshape([numbers[value] for value in given.flat], given.shape)
