"""A list of sequences, as one long table."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from dagmm.data.tables.columns import Column, concatenate
from dagmm.data.tables.table import (
    FORMS,
    Families,
    Table,
    find_dates,
    is_table,
    pandas_index,
    single_table,
)
from dagmm.errors import DataError
from dagmm.graph import Template
from dagmm.support.wording import listing


def join_columns(name: str, parts: Sequence[Any]) -> Table:
    """Return the table of one variable, from each sequence's values."""
    try:
        lengths = np.fromiter(map(len, parts), np.int64, len(parts))
    except TypeError:
        raise DataError(f"The list mixes sequences with single values. {FORMS}") from None
    indexes = [part.index for part in parts] if all(map(pandas_index, parts)) else ()
    return Table((name,), int(lengths.sum()), partial(_joined, parts), lengths, indexes)


def join_tables(items: Sequence[Any], template: Template, families: Families) -> Table:
    """Return one table from a table for each sequence. A column that one lacks is a gap there."""
    if set(map(type, items)) == {dict} and (table := _join_plain_dicts(items, template, families)):
        return table
    if not all(map(is_table, items)):
        raise DataError(f"The list mixes tables with other things. {FORMS}")
    if any(hasattr(kind, "__dask_graph__") for kind in set(map(type, items))):
        raise DataError("A list cannot hold Dask tables. Join them, with a column of ids for by=.")
    if all(map(pandas_index, items)) and (table := _join_pandas(items, template, families)):
        return table
    parts = [single_table(item, template, families) for item in items]
    lengths = np.array([part.rows for part in parts], np.int64)
    headers = dict.fromkeys(tuple(part.names) for part in parts)

    def fetch(name: Hashable) -> Column:
        return _joined(
            [p.column(name) if name in p.names else [None] * p.rows for p in parts], name
        )

    indexes = [index for part in parts for index in part.indexes]
    names = dict.fromkeys(name for header in headers for name in header)
    complete = len(indexes) == len(parts)
    rows, kept = int(lengths.sum()), indexes if complete else ()

    def dates() -> dict[Hashable, Column]:
        with suppress(DataError):  # Columns that nothing uses need not be alike.
            return {name: fetch(name) for name in parts[lengths.argmax()].dates()}
        return {}

    return Table(names, rows, fetch, lengths, kept, headers, dates)


def _join_pandas(items: Sequence[Any], template: Template, families: Families) -> Table | None:
    """Join pandas tables of one header in a single call, which spares a `Table` for each."""
    import pandas as pd

    if not all(item.columns.equals(items[0].columns) for item in items):
        return None
    table = single_table(pd.concat(items), template, families)
    table.lengths = np.fromiter(map(len, items), np.int64, len(items))
    return table


def _join_plain_dicts(items: Sequence[Any], template: Template, families: Families) -> Table | None:
    """Join dicts of like arrays a column at a time, which spares a `Table` for each."""
    if len(set(map(tuple, items))) > 1 or not items[0]:
        return None
    columns = {name: list(map(itemgetter(name), items)) for name in items[0]}
    for name, parts in columns.items():
        spelt = name in template.names and name not in template.statics
        if not set(map(type, parts)) <= ({np.ndarray, list, str} if spelt else {np.ndarray, list}):
            return None
    try:
        lengths, *others = {tuple(map(len, parts)) for parts in columns.values()}
    except TypeError:
        return None
    if others:
        return None

    def fetch(name: Hashable) -> Column:
        return _joined(columns[name], name)

    dates = partial(find_dates, columns, families, items[0].__getitem__, fetch)
    return Table(columns, sum(lengths), fetch, np.array(lengths), dates=dates)


def _joined(parts: Sequence[Any], name: Hashable) -> Column:
    """Concatenate the parts of a column, or say how they differ."""
    try:
        return concatenate(parts)
    except (TypeError, ValueError, AttributeError):
        shapes = dict.fromkeys(getattr(part, "shape", (0,))[1:] for part in parts)
        raise DataError(
            f"The sequences of {name!r} differ in kind, or in the shape of a row "
            f"({listing(shapes)}). Give them all in one form."
        ) from None
