"""One column of any library, as codes or as real numbers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from dagmm.arrays import Floats, Ints
from dagmm.data.dataset import MISSING

Column = Any
"""A NumPy array, a list, a string of symbols, or a narwhals Series for what is not numbers."""

BLOCK = 2**17
"""Rows converted at a time, so that temporary arrays stay small whatever the input."""


def blocks(rows: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, rows, BLOCK))


def as_column(values: Any) -> Column | None:
    """Return `values` as a column, without a copy if possible, or None if it is a single value."""
    if isinstance(values, list | str):
        return values
    if isinstance(values, np.ndarray):
        if hasattr(values, "filled"):  # a masked array
            gap = np.array(np.nan if values.dtype.kind == "f" else None)
            values = np.where(np.ma.getmaskarray(values), gap, values)
        return np.asarray(values) if values.ndim else None
    if isinstance(values, Sequence) and not isinstance(values, bytes):
        return list(values)
    if not (hasattr(values, "__array__") and hasattr(values, "__len__")):
        return None
    import narwhals as nw

    series = nw.from_native(values, allow_series=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return as_column(np.asarray(values))
    dtype = series.dtype
    if dtype.is_float() or dtype.is_integer():
        array = series.to_numpy()  # a gap would make integers floats, and round large ones
        return array if dtype.is_float() or array.dtype.kind in "iu" else series
    return series.to_list() if isinstance(dtype, nw.List | nw.Array) else series


def is_series(column: Column) -> bool:
    return not isinstance(column, np.ndarray | list | str)


def as_list(column: Column) -> list[Any]:
    if isinstance(column, np.ndarray):
        return column.tolist()
    return column.to_list() if is_series(column) else list(column)


def concatenate(parts: Sequence[Any]) -> Column:
    """Join columns end to end, keeping each value's type."""
    kinds = set(map(type, parts))
    if kinds == {str}:
        return "".join(parts)
    if kinds == {np.ndarray}:
        dtypes = set(map(attrgetter("dtype"), parts))
        if len(dtypes) == 1 or all(dtype.kind in "iuf" for dtype in dtypes):
            try:
                return np.concatenate(parts)
            except ValueError:  # (rows,) beside (rows, 1); other mixtures fail again
                return np.concatenate([part.reshape(len(part), -1) for part in parts])
    if not kinds <= {list, tuple}:
        columns = list(map(as_column, parts))
        if kinds != {np.ndarray} and set(map(type, columns)) == {np.ndarray}:
            return concatenate(columns)
        parts = list(map(as_list, columns))
    return list(chain.from_iterable(parts))


def is_missing(value: object) -> bool:
    if isinstance(value, str | int):
        return False
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and value is pandas.NA) or value != value


def encode(column: Column, code_of: Callable[[Hashable], int]) -> Ints:
    """Return each row's code, or `MISSING`. `code_of` sees distinct values, not rows."""
    codes = np.empty(len(column), np.int32)
    for block in blocks(len(codes)):
        local, values = _factorize(column[block])
        lookup = [MISSING if is_missing(value) else code_of(value) for value in values]
        np.array([*lookup, MISSING], np.int32).take(local, out=codes[block], mode="wrap")
    return codes


def factorize(column: Column) -> tuple[Ints, list[Any]]:
    """Return each row's place among the column's distinct values, and those values."""
    index: dict[Hashable, int] = {}
    return encode(column, lambda value: index.setdefault(value, len(index))), list(index)


def recode(codes: Ints, lookup: Sequence[int] | Ints) -> Ints:
    """Replace each code by its entry in `lookup`, in place. Gaps stay gaps."""
    table = np.append(lookup, MISSING).astype(codes.dtype)
    for block in blocks(len(codes)):
        codes[block] = table.take(codes[block], mode="wrap")
    return codes


def as_floats(column: Column) -> Floats:
    """Return real numbers with NaN for gaps, or raise `ValueError` or `TypeError`."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return column.astype(np.float64, copy=False)
    if isinstance(column, str) or (isinstance(column, np.ndarray) and column.dtype.kind in "Mm"):
        raise TypeError("not numbers")
    if is_series(column) and (column.dtype.is_integer() or column.dtype.is_boolean()):
        import narwhals as nw

        return column.cast(nw.Float64).to_numpy()
    rows = as_list(column)
    try:
        return np.array(rows, np.float64)
    except (TypeError, ValueError):  # pandas' NA, or None for a whole vector
        filled = [_without_na(row) for row in rows]
        gap = np.full(next((np.shape(row) for row in filled if row is not None), ()), np.nan)
        return np.array([gap if row is None else row for row in filled], np.float64)


def _without_na(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return [_without_na(entry) for entry in value]
    return None if is_missing(value) else value


def _factorize(column: Column) -> tuple[Ints, list[Any]]:
    """Return indices into a list of the distinct values; -1 may stand for a gap."""
    if isinstance(column, str) and len(column) > 200:
        return _factorize_array(np.array([column]).view("U1"))
    if isinstance(column, np.ndarray) and column.dtype.kind != "O":
        return _factorize_array(column)
    if not is_series(column):
        index = dict.fromkeys(column, 0)
        index.update(zip(index, range(len(index)), strict=True))
        return np.fromiter(map(index.__getitem__, column), np.intp, len(column)), list(index)
    if column.implementation.is_pandas_like():
        codes, distinct = column.to_native().factorize()
        return codes, distinct.tolist()
    import narwhals as nw

    if column.null_count() == len(column):
        return np.full(len(column), MISSING), []
    if column.implementation.is_pyarrow():
        coded = column.to_arrow().dictionary_encode()
        if isinstance(column.dtype, nw.Categorical):  # its dictionary may list values never used
            used = coded.indices.dictionary_encode()
            coded = coded.from_arrays(used.indices, coded.dictionary.take(used.dictionary))
        return coded.indices.fill_null(MISSING).to_numpy(), coded.dictionary.to_pylist()
    values = column.drop_nulls().unique().to_list()
    coded = column.replace_strict(values, range(len(values)), default=-1, return_dtype=nw.Int32)
    return coded.to_numpy(), values


def _factorize_array(array: np.ndarray) -> tuple[Ints, list[Any]]:
    if array.dtype == "U1":
        codes, points = _factorize_array(array.view(np.uint32))
        return codes, list(map(chr, points))
    if array.dtype.kind in "US":
        return _factorize(array.tolist())
    if array.dtype.kind in "iu":
        low = array.min()
        if int(array.max()) - int(low) <= min(4 * len(array) + 128, np.iinfo(array.dtype).max):
            offsets = (array - low).astype(np.intp, copy=False)
            present = np.bincount(offsets) > 0
            values = np.flatnonzero(present).astype(array.dtype) + low
            return (np.cumsum(present) - 1).take(offsets), values.tolist()
    values = np.unique(array)
    times = array.dtype.kind in "Mm"  # `tolist` would make nanoseconds plain integers
    return np.searchsorted(values, array), list(values) if times else values.tolist()
