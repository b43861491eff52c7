"""One column of any library, in a few plain forms."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from dagmm.support.arrays import Floats

Column = Any
"""A NumPy array, a list, a string of symbols, `Text`, or a narwhals Series for anything else."""

BLOCK = 2**17
"""Rows converted at a time, so that temporary arrays stay small whatever the input."""


class Text:
    """Strings that Arrow holds, as pandas' do. narwhals would cost more than a small query."""

    def __init__(self, strings: Any) -> None:
        self._strings = strings

    def __len__(self) -> int:
        return len(self._strings)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice):
            return Text(self._strings[rows])
        return Text(self._strings.take(rows)) if np.ndim(rows) else self._strings[rows].as_py()

    def __iter__(self) -> Iterator[str | None]:
        return iter(self._strings.to_pylist())

    def to_arrow(self) -> Any:
        return self._strings


def blocks(rows: int) -> list[slice]:
    """Cut the rows evenly, into a number of blocks that two threads can share."""
    count = 1 if rows < 2 * BLOCK else 2 * -(-rows // (2 * BLOCK))
    return [slice(i * rows // count, (i + 1) * rows // count) for i in range(count)]


def as_column(values: Any) -> Column | None:
    """Return `values` as a column, without a copy if possible, or None if it is a single value."""
    if isinstance(values, list | str | Text):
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
    if hasattr(values, "iloc") and values.ndim == 1:
        if isinstance(dtype := values.dtype, np.dtype) and dtype.kind in "iuf":
            return values.to_numpy()
        if dtype.kind in "OU" and getattr(dtype, "storage", None) == "pyarrow":
            strings = _readable(values.array.__arrow_array__())
            values = strings if _holds_strings(strings) else values
    if _holds_strings(values := _readable(values)):
        return Text(values.chunk(0) if values.num_chunks == 1 else values)
    import narwhals as nw

    series = nw.from_native(values, allow_series=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return as_column(np.asarray(values))
    dtype = series.dtype
    if dtype.is_float() or dtype.is_integer():
        array = series.to_numpy()  # a gap would make integers floats, and round large ones
        return array if dtype.is_float() or array.dtype.kind in "iu" else series
    return series.to_list() if isinstance(dtype, nw.List | nw.Array) else series


def _readable(values: Any) -> Any:
    """Return an Arrow column in the form that narwhals and Arrow's own kernels take."""
    pa = sys.modules.get("pyarrow")
    if pa is None or not isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    column = pa.chunked_array([values]) if isinstance(values, pa.Array) else values
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column


def _holds_strings(values: Any) -> bool:
    pa = sys.modules.get("pyarrow")
    arrow = pa is not None and isinstance(values, pa.ChunkedArray)
    return arrow and str(values.type) in ("string", "large_string")


def is_series(column: Column) -> bool:
    return not isinstance(column, np.ndarray | list | str | Text)


def is_text(column: Column) -> bool:
    """Whether a column is typed as strings, and so can be handed to Arrow."""
    if not is_series(column):
        return isinstance(column, Text)
    import narwhals as nw

    objects = column.implementation.is_pandas_like() and column.to_native().dtype == object
    return not objects and isinstance(column.dtype, nw.String)


def category_order(column: Column) -> list[Any] | None:
    """Return the categories of a column that gives them an order."""
    if not is_series(column):
        return None
    import narwhals as nw

    if isinstance(column.dtype, nw.Enum):
        return list(column.dtype.categories)
    native = column.to_native()
    if hasattr(getattr(native, "dtype", None), "pyarrow_dtype"):  # pandas, holding Arrow's column
        native = native.array.__arrow_array__()
    if not getattr(getattr(native, "type", None), "ordered", False):
        return None
    return _widest([chunk.dictionary.to_pylist() for chunk in native.chunks])


def _widest(orders: Sequence[list[Any] | None]) -> list[Any] | None:
    """Return the order of which all the others are parts, if there is one."""
    widest = max(orders, key=lambda order: len(order or ()), default=None)
    for order in orders:
        rest = iter(widest or ())
        if order is None or not all(category in rest for category in order):
            return None
    return widest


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
        if len(dtypes) == 1 or all(map(_exact_as_floats, parts)):
            try:
                return np.concatenate(parts)
            except ValueError:  # (rows,) beside (rows, 1); other mixtures fail again
                return np.concatenate([part.reshape(len(part), -1) for part in parts])
    if not kinds <= {list, tuple}:
        columns = list(map(as_column, parts))
        if kinds != {np.ndarray} and set(map(type, columns)) == {np.ndarray}:
            return concatenate(columns)
        parts = list(map(as_list, columns))
        if categories := _widest(list(map(category_order, columns))):
            import pandas as pd

            joined = pd.Categorical(list(chain.from_iterable(parts)), categories, ordered=True)
            return as_column(pd.Series(joined))
    return list(chain.from_iterable(parts))


def _exact_as_floats(array: np.ndarray) -> bool:
    """Whether an array is of numbers that keep their values beside those of another type."""
    if array.dtype.kind not in "iu":
        return array.dtype.kind == "f"
    return array.min(initial=0).item() >= -(2**53) and array.max(initial=0).item() <= 2**53


def is_missing(value: object) -> bool:
    if isinstance(value, str | int):
        return False
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and value is pandas.NA) or value != value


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
