"""Checking the labels that a discrete variable is declared with."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np

from dagmm.errors import FormulaError
from dagmm.support.arguments import one_or_several
from dagmm.support.limits import check_entries

MAX_LABELS = 2**24  # the tuple of labels alone then takes over half a gigabyte
Labels = int | Iterable[Hashable]


def declared_labels(states: Any) -> tuple[Hashable, ...]:
    """Return the labels that a count or a list declares."""
    if isinstance(states, Integral) and not isinstance(states, bool) and int(states) > 0:
        check_entries(int(states), "The list of labels", "Declare fewer.", MAX_LABELS)
        return tuple(range(int(states)))
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise FormulaError(
            f"{states!r} does not declare labels. Give a positive count, or a list such as "
            "['H', 'E', 'C']."
        )
    labels = some_labels(states, "The list of labels")
    if len(set(labels)) < len(labels):
        repeated = next(label for i, label in enumerate(labels) if label in labels[:i])
        raise FormulaError(f"The label {repeated!r} is listed twice. List each label once.")
    return labels


def some_labels(given: Any, argument: str) -> tuple[Hashable, ...]:
    """Return one label, or a list of them, as a tuple of plain Python values."""
    listed = one_or_several(given)
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in listed)
    if not labels:
        raise FormulaError(f"{argument} is empty. Give at least one label.")
    for label in labels:
        if not isinstance(label, Hashable) or label is None or label != label:
            raise FormulaError(f"{label!r} cannot be a label. Use a string or a number.")
    return labels
