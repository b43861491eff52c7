"""Every accepted form of data, as named columns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence, Sized
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from dagmm.arrays import Ints
from dagmm.data.columns import Column, as_column, concatenate
from dagmm.errors import DataError
from dagmm.families import Family
from dagmm.graph import Template
from dagmm.wording import listing, show

_FORMS = "Give a DataFrame, a dict of columns, an array, a string of symbols, or a list of those."


class Table:
    """Columns of one length, converted only when asked for.

    Attributes:
        names: every column's name.
        headers: the names in each kind of part, if the table was joined from a list.
        lengths: the rows of each part, if the table was joined from a list.
        indexes: the pandas index of each part, if all have one.
    """

    def __init__(
        self,
        names: Collection[Hashable],
        rows: int,
        fetch: Callable[[Any], Column],
        lengths: Ints | None = None,
        indexes: Sequence[Any] = (),
        headers: Collection[Collection[Hashable]] = (),
    ) -> None:
        self.names, self.rows, self.column = names, rows, fetch
        self.lengths, self.indexes, self.headers = lengths, indexes, headers or (names,)


def as_table(data: Any, template: Template, families: Mapping[str, Family]) -> Table:
    """Return one sequence, one long table or a list of sequences as a single table."""
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and _is_nested(data)):
        if len(data) and _is_table(data[0]):
            return _join_tables(list(data), template)
        name = _bare_name(template)
        if _holds_sequences(data, families[name]):
            return _join_columns(name, list(data))
    elif not isinstance(data, np.ndarray) and _is_table(data):
        return _single(data, template)
    column = as_column(data)
    if column is None:
        raise DataError(f"Cannot read {show(data)} as data. {_FORMS}")
    columns = {_bare_name(template): column}
    return Table(columns, len(column), columns.__getitem__, indexes=_indexes(data))


def _indexes(data: Any) -> tuple[Any, ...]:
    """Return the index of a pandas table or series."""
    return (data.index,) if hasattr(data, "iloc") else ()


def _bare_name(template: Template) -> str:
    """Return the variable that a column with no name holds."""
    if len(template.childless) == 1:
        return template.childless[0]
    if "o" in template.names:
        return "o"
    causes = {p.name for f in template.written for p in f.parents if p.name != f.name}
    outputs = [name for name in template.modelled if name not in causes]
    if len(outputs) != 1:
        raise DataError(
            f"A bare column could be any of {listing(outputs or template.modelled)}. "
            f"Name it, as in {{{template.modelled[-1]!r}: values}}."
        )
    return outputs[0]


def _is_nested(array: np.ndarray) -> bool:
    """Whether an array stands for a list of arrays."""
    ragged = array.dtype == object and array.ndim == 1 and array.size > 0
    return array.ndim == 3 or (ragged and isinstance(array[0], np.ndarray | list))


def _is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(type(data), "columns")


def _holds_sequences(items: Any, family: Family) -> bool:
    """Whether a list's items are sequences, and not the rows of one."""
    first: Any = next((item for item in items if item is not None), None)
    if not hasattr(first, "__len__"):
        return False
    if family.discrete and isinstance(first, str):
        words = {item for item in items if isinstance(item, str) and len(item) != 1}
        labels = family.labels or ()
        letters = sum(isinstance(label, str) and len(label) == 1 for label in labels)
        return bool(words) and 2 * letters >= len(labels) and words.isdisjoint(labels)
    if family.discrete:
        return not (isinstance(first, tuple | bytes) and first in (family.labels or ()))
    if not family.value_shape or hasattr(next(iter(first), None), "__len__"):
        return True
    if family.value_shape == (1,):
        return not all(isinstance(item, list) and len(item) == 1 for item in items)
    return False


def _single(data: Any, template: Template) -> Table:
    if isinstance(data, Mapping):
        return _from_mapping(data, template)
    import narwhals as nw

    try:
        frame = nw.from_native(data, eager_only=True)
    except TypeError:
        raise DataError(f"Cannot read a {type(data).__name__} as data. {_FORMS}") from None
    except nw.exceptions.DuplicateError:
        raise DataError(
            f"The table has two columns of one name among {listing(data.columns)}. Rename one."
        ) from None
    return Table(
        frame.columns,
        len(frame),
        lambda name: as_column(frame.get_column(name)),
        indexes=_indexes(data),
    )


def _from_mapping(data: Mapping[Any, Any], template: Template) -> Table:
    # The length comes from a variable's column if there is one, and never from a static's.
    timed = [name for name in template.names if name in data and name not in template.statics]
    others = (name for name in data if name not in template.names and not np.isscalar(data[name]))
    ruler = next((name for name in chain(timed, others) if _is_sized(data[name])), None)
    if ruler is None:
        raise DataError(
            f"The dict has no column of values (its keys: {listing(data)}). "
            f"Give a list for each variable, as in {{{template.modelled[-1]!r}: [0, 1, 1]}}."
        )
    rows = len(data[ruler])

    def fetch(name: Hashable) -> Column:
        value = data[name]
        static, column = name in template.statics, as_column(value)
        single = column is None or (isinstance(value, str) and (static or len(value) != rows))
        if single and name not in timed:
            return [value] * rows
        if static and column is not None and len(column) == 1:
            return [column[0]] * rows
        if column is None or len(column) != rows:
            found = "a single value" if column is None else f"{len(column)} rows"
            raise DataError(
                f"Column {name!r} has {found}, but {ruler!r} has {rows}. "
                "Give every column one value a row, with None for a gap."
            )
        return column

    return Table(data, rows, fetch, indexes=_indexes(data[ruler]))


def _is_sized(value: Any) -> bool:
    return (
        isinstance(value, Sized)
        and not isinstance(value, Mapping)
        and getattr(value, "ndim", 1) > 0
    )


def _join_columns(name: str, parts: Sequence[Any]) -> Table:
    try:
        lengths = np.fromiter(map(len, parts), np.int64, len(parts))
    except TypeError:
        raise DataError(f"The list mixes sequences with single values. {_FORMS}") from None
    return Table((name,), int(lengths.sum()), partial(_joined, parts), lengths)


def _joined(parts: Sequence[Any], name: Hashable) -> Column:
    try:
        return concatenate(parts)
    except (TypeError, ValueError, AttributeError):
        shapes = dict.fromkeys(getattr(part, "shape", (0,))[1:] for part in parts)
        raise DataError(
            f"The sequences of {name!r} differ in kind, or in the shape of a row "
            f"({listing(shapes)}). Give them all in one form."
        ) from None


def _join_tables(items: Sequence[Any], template: Template) -> Table:
    if set(map(type, items)) == {dict} and (table := _join_plain_dicts(items)):
        return table
    if not all(map(_is_table, items)):
        raise DataError(f"The list mixes tables with other things. {_FORMS}")
    if all(map(_indexes, items)) and (table := _join_pandas(items, template)):
        return table
    parts = [_single(item, template) for item in items]
    lengths = np.array([part.rows for part in parts], np.int64)
    headers = dict.fromkeys(tuple(part.names) for part in parts)

    def fetch(name: Hashable) -> Column:
        return _joined(
            [p.column(name) if name in p.names else [None] * p.rows for p in parts], name
        )

    indexes = [index for part in parts for index in part.indexes]
    names = dict.fromkeys(name for header in headers for name in header)
    complete = len(indexes) == len(parts)
    return Table(names, int(lengths.sum()), fetch, lengths, indexes if complete else (), headers)


def _join_pandas(items: Sequence[Any], template: Template) -> Table | None:
    """Join pandas tables of one header in a single call, which spares a `Table` for each."""
    import pandas as pd

    if not all(item.columns.equals(items[0].columns) for item in items):
        return None
    table = _single(pd.concat(items), template)
    table.lengths = np.fromiter(map(len, items), np.int64, len(items))
    return table


def _join_plain_dicts(items: Sequence[Any]) -> Table | None:
    """Join dicts of like arrays a column at a time, which spares a `Table` for each."""
    if len(set(map(tuple, items))) > 1 or not items[0]:
        return None
    columns = {name: list(map(itemgetter(name), items)) for name in items[0]}
    if any(not set(map(type, parts)) <= {np.ndarray, list} for parts in columns.values()):
        return None
    try:
        lengths, *others = {tuple(map(len, parts)) for parts in columns.values()}
    except TypeError:
        return None
    if others:
        return None
    return Table(
        columns, sum(lengths), lambda name: _joined(columns[name], name), np.array(lengths)
    )
