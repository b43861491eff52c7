"""A discrete variable's labels: learning them, and going between labels and codes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dagmm.data.tables.coding import as_ascii, encode, factorize
from dagmm.data.tables.columns import Column
from dagmm.errors import DataError
from dagmm.families import Family
from dagmm.support.arrays import Ints
from dagmm.support.wording import listing

_UNSIGNED = {np.dtype(np.int64): np.uint64, np.dtype(np.int32): np.uint32}
_FEWEST_COUNTS = 10  # distinct values; fewer may well be codes, whatever their spread
_STRANGER = 255  # in place of the code of a letter that has none, or none that fits in a byte
PROBE = 1000
"""Rows tried first, so that millions of stray measurements are refused without being indexed."""


class Alphabet:
    """Labels, and their codes: their places in the list."""

    def __init__(self, labels: Sequence[Hashable]) -> None:
        self.labels = labels
        self.index = {label: code for code, label in enumerate(labels)}
        self._own_codes = self.array.dtype == np.int64 and list(labels) == list(range(len(labels)))

    @cached_property
    def array(self) -> np.ndarray:
        """The labels as numbers if they are all of one numeric type, else as objects."""
        if set(map(type, self.labels)) in ({int}, {float}, {bool}):
            array = np.array(self.labels)
            if array.tolist() == list(self.labels) and type(array.item(0)) is type(self.labels[0]):
                return array
        return np.fromiter(self.labels, object, len(self.labels))

    @cached_property
    def _by_letter(self) -> bytes:
        return bytes(min(self.index.get(chr(point), _STRANGER), _STRANGER) for point in range(256))

    def already_coded(self, column: Column) -> bool:
        """Whether a column is its own codes, with no gap. Read unsigned, a negative one is huge."""
        unsigned = self._own_codes and type(column) is np.ndarray and _UNSIGNED.get(column.dtype)
        return bool(unsigned and np.maximum.reduce(column.view(unsigned)) < len(self.labels))

    def encode(self, column: Column) -> tuple[Ints, list[Any]]:
        """Return codes, and the values that are no label, whose codes follow the labels'."""
        if (letters := as_ascii(column)) and _STRANGER not in (
            coded := letters.translate(self._by_letter)
        ):
            return np.frombuffer(coded, np.uint8).astype(np.int32), []
        others: dict[Hashable, int] = {}

        def code_of(value: Hashable) -> int:
            code = self.index.get(value)
            return (
                len(self.labels) + others.setdefault(value, len(others)) if code is None else code
            )

        return encode(column, code_of), list(others)

    def decode(self, codes: Ints) -> np.ndarray:
        return codes.astype(np.int64, copy=False) if self._own_codes else self.array.take(codes)


_alphabets: WeakKeyDictionary[Family, Alphabet] = WeakKeyDictionary()


def alphabet(family: Family) -> Alphabet:
    """Return the alphabet of a family whose labels are known."""
    found = _alphabets.get(family)
    if found is None or found.labels is not family.labels:
        found = _alphabets[family] = Alphabet(family.labels or ())
    return found


def learn_labels(
    name: str, column: Column, unknown: Hashable | None
) -> tuple[Ints, list[int], list[Any]]:
    """Return a column's provisional codes, the final code of each, and its sorted labels."""
    codes, counts = tally(name, column)
    labels = choose_labels(name, counts, unknown)
    index = {label: code for code, label in enumerate(labels)}
    return codes, [index[value] for value in counts], labels


def tally(name: str, column: Column) -> tuple[Ints, dict[Hashable, int]]:
    """Return a column's provisional codes, and the rows that have each value, in their order."""
    if len(column) > PROBE:
        tally(name, column[:PROBE])
    codes, values = factorize(column)
    values = [_plain(value) for value in values]
    if any(isinstance(value, Real) and not isinstance(value, Integral) for value in values):
        raise _needs_family(name, values, "measurements", "Gaussian")
    counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
    return codes, dict(zip(values, counts.tolist(), strict=True))


def choose_labels(name: str, counts: Mapping[Any, int], unknown: Hashable | None) -> list[Any]:
    """Return the sorted labels of a variable whose values occur this often."""
    values = list(counts)
    if all(isinstance(value, Integral) for value in values) and _like_counts(counts):
        raise _needs_family(name, values, "counts", "Poisson" if min(values) >= 0 else "Gaussian")
    return list(dict.fromkeys([*sort_labels(values), *([] if unknown is None else [unknown])]))


def _plain(value: Any) -> Any:
    """Return a Python value. Whole floats become integers: a gap makes a column of them floats."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def sort_labels(values: list[Any]) -> list[Any]:
    try:
        return sorted(values)
    except TypeError:
        return sorted(values, key=lambda v: (0, v) if isinstance(v, Real) else (1, repr(v)))


def _needs_family(name: str, values: list[Any], kind: str, family: str) -> DataError:
    return DataError(
        f"Column {name!r} looks like {kind} ({listing(values, 5)}), but {name!r} has no family. "
        f"Declare one, as in variables={{{name!r}: dagmm.{family}()}}, or declare its labels if "
        "they are categories."
    )


def _like_counts(counts: Mapping[int, int]) -> bool:
    """Codes for categories run from 0 or 1 with few holes. Counts leave holes, or thin out."""
    values = sorted(counts)
    if len(values) < _FEWEST_COUNTS:
        return False
    if min(values) < -1 or len(values) < 0.8 * max(values):
        return True
    frequencies = np.array([counts[value] for value in values])
    return bool(frequencies[-(len(values) // 4) :].sum() < 0.03 * frequencies.sum())
