"""A column's values, as integer codes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dagmm.data.tables.columns import Column, Text, blocks, is_missing, is_series, is_text
from dagmm.support.arrays import MISSING, Ints
from dagmm.support.threads import parallel_map, thread_count

_MOST_THREADS = 2  # each holds a block's temporary arrays


def encode(column: Column, code_of: Callable[[Hashable], int]) -> Ints:
    """Return each row's code, or `MISSING`. `code_of` sees distinct values, not rows."""
    codes = np.empty(len(column), np.int32)
    parts = blocks(len(codes))
    factorize_block: Callable[[Any], tuple[Ints, list[Any]]] = _factorize
    if is_text(column) and not (is_series(column) and column.implementation.is_polars()):
        column, factorize_block = column.to_arrow(), _factorize_arrow  # Polars would make a copy
    threads = (
        1 if len(parts) == 1 or isinstance(column, list) else min(thread_count(), _MOST_THREADS)
    )
    for wave in (parts[i : i + threads] for i in range(0, len(parts), threads)):
        found = parallel_map(lambda block: factorize_block(column[block]), wave)
        for block, (local, values) in zip(wave, found, strict=True):
            lookup = [MISSING if is_missing(value) else code_of(value) for value in values]
            np.array([*lookup, MISSING], np.int32).take(local, out=codes[block], mode="wrap")
        del found, local  # or they would stay in memory beside the next wave's
    return codes


def factorize(column: Column, many: bool = False) -> tuple[Ints, list[Any]]:
    """Return each row's place among the column's distinct values, and those values.

    If there may be `many`, as of ids, they are not looked at one by one.
    """
    if many:
        codes, values = _factorize(column)
        if set(map(type, values)) <= {str, int}:  # none is a gap
            return codes.astype(np.int32), values
    index: dict[Hashable, int] = {}
    return encode(column, lambda value: index.setdefault(value, len(index))), list(index)


def recode(codes: Ints, lookup: Sequence[int] | Ints) -> Ints:
    """Replace each code by its entry in `lookup`, in place. Gaps stay gaps."""
    table = np.append(lookup, MISSING).astype(codes.dtype)
    for block in blocks(len(codes)):
        codes[block] = table.take(codes[block], mode="wrap")
    return codes


def _factorize(column: Column) -> tuple[Ints, list[Any]]:
    """Return indices into a list that has each value once. -1 or None may stand for a gap."""
    if isinstance(column, str) and len(column) > 200:
        return _factorize_letters(np.array([column]).view(np.uint32))
    if isinstance(column, np.ndarray) and column.dtype.kind != "O":
        return _factorize_array(column)
    if is_text(column) or (is_series(column) and column.implementation.is_pyarrow()):
        return _factorize_arrow(column.to_arrow())
    if not is_series(column):
        index = dict.fromkeys(column, 0)
        index.update(zip(index, range(len(index)), strict=True))
        return np.fromiter(map(index.__getitem__, column), np.intp, len(column)), list(index)
    if column.implementation.is_pandas_like():
        return _factorize_pandas(column.to_native())
    import narwhals as nw

    if column.null_count() == len(column):
        return np.full(len(column), MISSING), []
    values = column.drop_nulls().unique().to_list()
    coded = column.replace_strict(values, range(len(values)), default=-1, return_dtype=nw.Int32)
    return coded.to_numpy(), values


def _factorize_pandas(series: Any) -> tuple[Ints, list[Any]]:
    if series.dtype == "category" and len(series) > len(series.dtype.categories):
        codes, used = _factorize_array(series.array.codes)
        labels = [*series.dtype.categories.tolist(), None]
        return codes, [code if code is None else labels[code] for code in used]
    codes, distinct = series.factorize()
    return codes, distinct.tolist()


def _factorize_arrow(array: Any) -> tuple[Ints, list[Any]]:
    import pyarrow as pa

    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if array.null_count == len(array):
        return np.full(len(array), MISSING), []
    if (letters := _letters(array)) is not None:
        return _factorize_letters(np.frombuffer(letters, np.uint8))
    coded = array.dictionary_encode()
    if pa.types.is_dictionary(array.type):  # its dictionary may list values never used
        used = coded.indices.dictionary_encode()
        coded = coded.from_arrays(used.indices, coded.dictionary.take(used.dictionary))
    indices = coded.indices.fill_null(MISSING) if coded.null_count else coded.indices
    return indices.to_numpy(), coded.dictionary.to_pylist()


def _letters(array: Any) -> Any:
    """Return the buffer of an Arrow array's bytes, if each of its rows is one ASCII letter."""
    offset_type = {"string": np.int32, "large_string": np.int64}.get(str(array.type))
    if not offset_type or array.null_count:
        return None
    _, offsets, text = array.buffers()
    ends = np.frombuffer(offsets, offset_type)[array.offset :][: len(array) + 1]
    single = ends[-1] - ends[0] == len(array) and not (ends[1:] == ends[:-1]).any()
    return text[ends[0] : ends[-1]] if single else None


def as_ascii(column: Column) -> bytes | None:
    """Return a byte for each row of a column of single letters, if it is held much like that."""
    if isinstance(column, str):
        return column.encode() if column.isascii() else None
    if not isinstance(column, Text):
        return None
    parts = [
        _letters(part)
        for part in getattr(column.to_arrow(), "chunks", [column.to_arrow()])
        if len(part)
    ]
    return None if any(part is None for part in parts) else b"".join(parts)


def _factorize_letters(points: Ints) -> tuple[Ints, list[Any]]:
    codes, values = _factorize_array(points)
    return codes, [point if point is None else chr(point) for point in values]


def _factorize_array(array: np.ndarray) -> tuple[Ints, list[Any]]:
    if array.dtype == "U1":
        codes, letters = _factorize_letters(array.view(np.uint32))
        return codes, ["" if letter == "\0" else letter for letter in letters]  # NumPy's padding
    if array.dtype.kind in "US":
        return _factorize(array.tolist())
    if array.dtype.kind in "iuf" and (found := _factorize_whole_numbers(array)):
        return found
    values = np.unique(array)
    times = array.dtype.kind in "Mm"  # `tolist` would make nanoseconds plain integers
    return np.searchsorted(values, array), list(values) if times else values.tolist()


@np.errstate(invalid="ignore")
def _factorize_whole_numbers(array: np.ndarray) -> tuple[Ints, list[Any]] | None:
    """Index whole numbers of a narrow range by their distance from the least, with no search."""
    low, high = np.fmin.reduce(array).item(), np.fmax.reduce(array).item()
    if not (high - low <= len(array) / 4 + 128 and max(-low, high) < 2**31):
        return None
    offsets, low = array.astype(np.intp), int(low)
    gaps = np.flatnonzero(offsets != array) if array.dtype.kind == "f" else np.empty(0, np.intp)
    if not np.isnan(array[gaps]).all():
        return None
    offsets[gaps] = low
    offsets -= low
    present = np.zeros(int(high) - low + 1, bool)
    present[offsets] = True
    offsets[gaps] = MISSING
    kind = type(high)
    return offsets, [kind(low + i) if seen else None for i, seen in enumerate(present.tolist())]
