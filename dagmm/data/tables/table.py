"""A DataFrame or a dict, as named columns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from numbers import Number
from typing import Any

import numpy as np

from dagmm.data.tables.columns import Column, as_column
from dagmm.data.tables.written_times import DATE_LIKE
from dagmm.errors import DataError
from dagmm.families import Family
from dagmm.graph import Template
from dagmm.support.arrays import Ints
from dagmm.support.wording import listing

Families = Mapping[str, Family]

FORMS = "Give a DataFrame, a dict of columns, an array, a string of symbols, or a list of those."
_DATE_COLUMNS = 8  # Tables lead with their dates, and a wide one must not cost a look at each.


class Table:
    """Columns of one length, converted only when asked for.

    Attributes:
        names: every column's name.
        headers: the names in each kind of part, if the table was joined from a list.
        lengths: the rows of each part, if the table was joined from a list.
        indexes: the pandas index of each part, if all have one.
        dates: returns the columns that begin with a date and hold no variable.
    """

    def __init__(
        self,
        names: Collection[Hashable],
        rows: int,
        fetch: Callable[[Any], Column],
        lengths: Ints | None = None,
        indexes: Sequence[Any] = (),
        headers: Collection[Collection[Hashable]] = (),
        dates: Callable[[], Mapping[Hashable, Column]] = dict,
    ) -> None:
        self.names, self.rows, self.column, self.dates = names, rows, fetch, dates
        self.lengths, self.indexes, self.headers = lengths, indexes, headers or (names,)


def is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(type(data), "columns")


def pandas_index(data: Any) -> tuple[Any, ...]:
    """Return the index of a pandas table or series."""
    return (data.index,) if hasattr(data, "iloc") else ()


def single_table(data: Any, template: Template, families: Families) -> Table:
    """Return the table of a dict, or of a data frame of any library."""
    if isinstance(data, Mapping):
        return _from_mapping(data, template, families)
    # narwhals would only hand pandas its own columns back, and takes longer than a small query.
    native = hasattr(type(data), "iloc") and not hasattr(type(data), "__dask_graph__")
    frame = data if native and data.columns.is_unique else _in_narwhals(data)
    names = data.columns.tolist() if native else frame.columns

    def fetch(name: Any) -> Column:
        return as_column(data[name] if native else frame.get_column(name).to_native())

    dates = partial(find_dates, names, families, data.__getitem__, fetch)
    return Table(names, len(frame), fetch, indexes=pandas_index(data), dates=dates)


def _in_narwhals(data: Any) -> Any:
    import narwhals as nw

    try:
        return nw.from_native(data, eager_only=True)
    except TypeError:
        remedy = "Call its collect() first." if hasattr(type(data), "collect") else FORMS
        raise DataError(f"Cannot read a {type(data).__name__} as data. {remedy}") from None
    except nw.exceptions.DuplicateError:
        raise DataError(
            f"The table has two columns of one name among {listing(data.columns)}. Rename one."
        ) from None


def find_dates(
    names: Iterable[Hashable],
    families: Families,
    peek: Callable[[Any], Any],
    fetch: Callable[[Any], Column],
) -> dict[Hashable, Column]:
    """Return the columns that begin with a date. `peek` gives a column without converting it."""
    found = {}
    for name in islice((name for name in names if name not in families), _DATE_COLUMNS):
        values = peek(name)
        values = values.array[:1] if hasattr(values, "array") else values  # pandas would copy all
        first = next(iter(values), None) if _is_sized(values) else None
        if not isinstance(first, Number) and DATE_LIKE.search(str(first)[:40]):
            with suppress(DataError):  # A dict's unused columns may have any length.
                found[name] = fetch(name)
    return found


def _from_mapping(data: Mapping[Any, Any], template: Template, families: Families) -> Table:
    """Return the table of a dict, in which a single value stands for every row."""
    # The length comes from a variable's column if there is one, and never from a static's.
    timed = [name for name in template.names if name in data and name not in template.statics]
    parts = (c for n, f in families.items() if n not in template.statics for c in f.columns or ())
    timed += [column for column in parts if column in data]
    others = (name for name in data if name not in template.names and not np.isscalar(data[name]))
    ruler = next((name for name in chain(timed, others) if _is_sized(data[name])), None)
    if ruler is None:
        raise DataError(
            f"The dict has no column of values (its keys: {listing(data)}). "
            f"Give a list for each variable, as in {{{template.modelled[-1]!r}: [0, 1, 1]}}."
        )
    rows, indexes = len(data[ruler]), pandas_index(data[ruler])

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
        if value is not data[ruler] and _shuffled(pandas_index(value), indexes):
            raise DataError(
                f"{name!r} and {ruler!r} have the same index in different orders. Make a DataFrame "
                "of them to match rows by index, or give arrays to match them by position."
            )
        return column

    dates = partial(find_dates, data, families, data.__getitem__, fetch)
    return Table(data, rows, fetch, indexes=indexes, dates=dates)


def _shuffled(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two columns both have a pandas index, with the same labels in different orders."""
    return (
        bool(first and second)
        and not first[0].equals(second[0])
        and set(first[0]) == set(second[0])
    )


def _is_sized(value: Any) -> bool:
    return (
        isinstance(value, Sized)
        and not isinstance(value, Mapping)
        and getattr(value, "ndim", 1) > 0
    )
