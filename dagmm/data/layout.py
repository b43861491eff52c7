"""Which rows form each sequence, and in what order."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from dagmm.data.dataset import MISSING, Dataset, bounds_of
from dagmm.data.spacing import places_on_grid
from dagmm.data.tables.coding import factorize, recode
from dagmm.data.tables.columns import Column, as_column, as_floats, blocks, is_text
from dagmm.data.tables.table import Table
from dagmm.data.tables.times import read_times, runs_backwards
from dagmm.data.tables.written_times import DATE_LIKE
from dagmm.errors import DataError
from dagmm.support.arrays import Ints
from dagmm.support.threads import parallel_map
from dagmm.support.wording import choices, show

_INDEX = object()  # stands for a pandas index among the names of columns
_GLANCE = 16
"""Rows, evenly spread, that show which way a column of dates runs."""


class Layout(NamedTuple):
    """How the user's rows map to a `Dataset`'s.

    Attributes:
        bounds, ids: as in `Dataset`.
        order: the user's rows in the dataset's order, unless that is theirs.
        indexes: the pandas indexes of the user's tables.
        places: if `every` has added rows, the dataset's row for each of those in `order`.
        clock: the name and the column that seem to hold the user's times.
    """

    bounds: Ints
    ids: Sequence[Any] | None = None
    order: Ints | None = None
    indexes: Sequence[Any] = ()
    places: Ints | None = None
    clock: tuple[Hashable, Column] | None = None

    @property
    def given_bounds(self) -> Ints:
        """The bounds of the sequences among the user's own rows, in `order`."""
        return self.bounds if self.places is None else self.places.searchsorted(self.bounds)

    def arrange(self, values: np.ndarray, gap: Any = None) -> np.ndarray:
        """Return the user's rows in the dataset's order. An added row holds `gap`, if given."""
        values = values if self.order is None else values.take(self.order, axis=0)
        if self.places is None:
            return values
        if gap is None:
            gap = np.int8(MISSING) if values.dtype.kind in "iu" else np.nan
        spaced = np.full((self.bounds[-1], *values.shape[1:]), gap, np.result_type(values, gap))
        spaced[self.places] = values
        return spaced

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Return the user's rows among the dataset's, in the user's order."""
        values = values if self.places is None else values[self.places]
        if self.order is None:
            return values
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    def restore_sums(self, values: np.ndarray) -> np.ndarray:
        """As `restore`, but each row also takes in the added rows before it."""
        if self.places is not None:
            values = np.add.reduceat(values, np.append(0, self.places[:-1] + 1))
        return self._replace(places=None).restore(values)

    def locate(self, row: int) -> str:
        """Name a row of the dataset by its place in the user's data and in its sequence."""
        place, added = Dataset(self.bounds, {}, ids=self.ids).locate(row), ""
        if self.places is not None:
            given = int(self.places.searchsorted(row))
            added = "a time that the data skips, before " if self.places[given] != row else ""
            row = given
        return f"{added}row {row if self.order is None else self.order[row]} ({place})"

    def dataset_row(self, given: int) -> int:
        """Return the dataset's row for one of the user's."""
        row = given if self.order is None else int(np.argmax(self.order == given))
        return row if self.places is None else int(self.places[row])


def key_names(keys: Any) -> list[Hashable]:
    """Return the columns that `by` or `order` names."""
    if keys is None or keys is False:
        return []
    names = list(keys) if isinstance(keys, list | tuple) else [keys]
    if not _hashable(names):
        raise DataError("by= and order= take column names. Add these values as a column.")
    return names


def _hashable(values: Iterable[Any]) -> bool:
    try:
        set(values)
    except TypeError:
        return False
    return True


def lay_out(table: Table, by: Any, lengths: Any, order: Any) -> Layout:
    """Cut a table into sequences, and put each in time order. `order=False` trusts the rows'."""
    if not table.rows:
        raise DataError("The data is empty. Give at least one row.")
    keys = key_names(by)
    if bool(keys) + (lengths is not None) + (table.lengths is not None) > 1:
        raise DataError(
            "The sequences are marked twice. Use one of: a list of sequences, by=, or lengths=."
        )
    ids = rows = None
    if keys:
        bounds, ids, rows = _group([key_column(table, key, "by") for key in keys], keys)
    elif lengths is not None or table.lengths is not None:
        bounds = _cut(table.lengths if lengths is None else lengths, table.rows)
    else:
        bounds = np.array((0, table.rows), np.int64)
    layout = Layout(bounds, ids, rows, table.indexes)
    if order is not None:
        names = key_names(order)
        clock = (names[0], key_column(table, names[0], "order")) if len(names) == 1 else None
        return layout._replace(order=_sort(table, names, layout), clock=clock)
    if layout.indexes:
        _check_index(layout)
    clock = _rising_dates(table, layout)
    return layout._replace(clock=clock) if clock else layout


def spaced_out(table: Table, layout: Layout, order: Any, every: Any) -> Layout:
    """Return the layout with a row for each time that `order`, or else the index, skips."""
    names, indexed = key_names(order), [*map(_index_times, layout.indexes)]
    if len(names) == 1:
        times, spaced = read_times(key_column(table, names[0], "order"), names[0])
    elif indexed and not names and all(part is not None for part in indexed):
        times, spaced = np.concatenate(indexed), True
    else:
        raise DataError("every= needs one column of times. Name it with order=.")
    if not spaced:
        raise DataError(
            f"Column {show(names[0])} shows the order of the rows, but not the time between them, "
            "which every= needs. Use numbers, or dates like 2024-01-31."
        )
    places = places_on_grid(layout.arrange(times), layout.bounds, every, layout.locate)
    if places[-1] < len(places):
        return layout
    return layout._replace(
        bounds=np.append(places[layout.bounds[:-1]], places[-1] + 1), places=places
    )


def check_sequence_column(table: Table, layout: Layout) -> None:
    """Refuse to run sequences together that a column named `sequence` tells apart."""
    codes = layout.arrange(factorize(key_column(table, "sequence", "by"))[0])
    if np.any(codes != np.repeat(codes[layout.bounds[:-1]], np.diff(layout.bounds))):
        raise DataError(
            "The column 'sequence' has several values, but is not used. Pass by='sequence' to "
            "split the rows by it, or by=False to read them as one sequence."
        )


def key_column(table: Table, name: Hashable, argument: str) -> Column:
    """Return a column that an option such as `by` names."""
    if name not in table.names:
        if any(name in index.names for index in table.indexes):
            raise DataError(
                f"{argument}= names {show(name)}, which is in the table's index. Call "
                "reset_index() to make it a column."
            )
        raise DataError(
            f"{argument}= names the column {show(name)}, which the data lacks. "
            + choices(name, table.names)
        )
    column = table.column(name)
    column = list(column) if isinstance(column, str) else column
    if not _hashable(column if isinstance(column, list) else [column[0]]):
        raise DataError(f"Column {show(name)} has several values a row. Give {argument}= one.")
    return column


def _cut(lengths: Any, rows: int) -> Ints:
    """Return the bounds of sequences of these lengths, which must cover the rows."""
    if type(lengths) is np.ndarray and lengths.dtype.kind == "i" and lengths.ndim == 1:
        bounds = bounds_of(lengths)
        if bounds[-1] == rows and lengths.min() > 0 and lengths.max() <= rows:
            return bounds
    try:
        counts = as_floats(as_column(lengths))
    except (TypeError, ValueError, AttributeError, OverflowError):
        counts = np.array(np.nan)
    if counts.ndim != 1 or np.any(counts != np.floor(counts)):
        raise DataError(f"lengths is {show(lengths)}. Give a list of whole numbers.")
    if len(counts) and counts.min() < 1:
        raise DataError(
            f"Sequence {counts.argmin()} has {counts.min():.0f} rows. Every sequence needs "
            "one: leave the empty ones out."
        )
    if (total := counts.clip(max=2**53).sum()) != rows:
        raise DataError(f"lengths add up to {total:.0f}, but the data has {rows} rows.")
    return bounds_of(counts.astype(np.int64))


def _group(columns: list[Column], names: list[Hashable]) -> tuple[Ints, list[Any], Ints | None]:
    """Return bounds, ids and order. Only the first row of each run of an id is looked up."""
    rows = len(columns[0])
    bounds = np.concatenate([[0], reduce(np.union1d, map(changes, columns)) + 1, [rows]])
    starts = bounds[:-1]
    coded = [factorize(_take(column, starts), many=True) for column in columns]
    if len(coded) == 1 and (coded[0][0] == np.arange(len(starts))).all():
        return bounds, coded[0][1], None
    runs: Ints = np.zeros(len(starts), np.int64)
    for name, (codes, values) in zip(names, coded, strict=True):
        if codes.min() == MISSING:
            raise DataError(
                f"The id in column {show(name)} is missing at row {starts[codes.argmin()]}. "
                "Give every row an id, or drop the row."
            )
        runs = codes if len(names) == 1 else np.unique_inverse(runs * len(values) + codes)[1]
    first_runs = np.full(runs.max() + 1, len(runs))
    np.minimum.at(first_runs, runs, np.arange(len(runs)))
    first_runs.sort()
    parts = [[*map(values.__getitem__, codes[first_runs].tolist())] for codes, values in coded]
    ids = parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
    if len(first_runs) == len(runs):
        return bounds, ids, None
    sequences = np.repeat(recode(runs, np.argsort(runs[first_runs])), np.diff(bounds))
    order = np.argsort(sequences.astype(np.min_scalar_type(len(ids))), kind="stable")
    return np.append(0, np.cumsum(np.bincount(sequences))), ids, order


def changes(column: Column) -> Ints:
    """Return the rows that may differ from the next one."""
    if isinstance(column, np.ndarray) and column.dtype.kind != "O":
        return np.flatnonzero(column[1:] != column[:-1])
    if not is_text(column):
        return changes(factorize(column, many=True)[0])
    import pyarrow.compute as pc

    text = column.to_arrow()

    def within(block: slice) -> Ints:
        differs = pc.not_equal(text[block.start + 1 : block.stop + 1], text[block])
        differs = differs.fill_null(True) if differs.null_count else differs
        return pc.indices_nonzero(differs).to_numpy().astype(np.int64) + block.start

    return np.concatenate(parallel_map(within, blocks(len(text) - 1)))


def _take(column: Column, rows: Ints) -> Column:
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column[rows]


def _sort(table: Table, names: list[Hashable], layout: Layout) -> Ints | None:
    """Return the order that sorts each sequence by some columns. Equal times keep their order."""
    if not names:
        return layout.order
    times = [layout.arrange(read_times(key_column(table, n, "order"), n).values) for n in names]
    if len(times) == 1 and not len(steps_back(times[0], layout)):
        return layout.order
    sequences = np.repeat(np.arange(len(layout.bounds) - 1), np.diff(layout.bounds))
    rows = np.lexsort([*reversed(times), sequences])
    return rows if layout.order is None else layout.order[rows]


def steps_back(times: np.ndarray, layout: Layout) -> Ints:
    """Return the dataset's rows that are earlier than the row before them in their sequence."""
    descents = np.flatnonzero(times[1:] < times[:-1]) + 1
    return descents[~np.isin(descents, layout.bounds)] if len(descents) else descents


def _check_index(layout: Layout) -> None:
    """Refuse rows that a pandas index of times shows to be out of order."""
    parts = [*map(_index_times, layout.indexes)]
    if any(part is None for part in parts):
        return
    times = np.concatenate([part.view("m8[us]") for part in parts])
    if len(back := steps_back(layout.arrange(times), layout)):
        raise DataError(
            f"The table's index goes back in time at {layout.locate(int(back[0]))}. Call "
            "sort_index() first, mark the sequences with by= if there are several, or pass "
            "order=False if the rows are in the order that you mean."
        )


def _index_times(index: Any) -> Any:
    """Return the times in an index, or in its first level that has any. Otherwise None."""
    if index.dtype.kind in "iu":
        return None
    for level in map(index.get_level_values, range(index.nlevels)):
        level = getattr(level, "start_time", level)  # of periods
        if level.dtype.kind in "Mm":
            return level.to_numpy(f"{level.dtype.kind}8[us]")
    return None


def _rising_dates(table: Table, layout: Layout) -> tuple[Hashable, Column] | None:
    """Return a column of rising dates. Refuse dates that all run newest first, as exports do."""
    columns = table.dates()
    index = layout.indexes[0] if len(layout.indexes) == 1 else None
    if index is not None and index.dtype.kind == "O" and DATE_LIKE.search(str(index[0])[:40]):
        columns = {**columns, _INDEX: as_column(index.to_series())}
    if not columns:
        return None
    longest = int(np.diff(layout.bounds).argmax())
    first, stop = layout.bounds[longest : longest + 2]
    rows: Ints = np.unique(np.linspace(first, stop - 1, _GLANCE).astype(np.int64))
    rows = rows if layout.order is None else layout.order[rows]
    backwards = {name: runs_backwards(_take(column, rows)) for name, column in columns.items()}
    names = [name for name, answer in backwards.items() if answer]
    if names and False not in backwards.values():
        where, remedy = f"column {show(names[0])}", f"Pass order={names[0]!r} to sort the rows"
        if names[0] is _INDEX:
            where, remedy = "the index", "Reverse the rows with iloc[::-1]"
        raise DataError(
            f"The dates in {where} run newest first, but rows are read from the top. {remedy}, "
            "or pass order=False to read them as they are."
        )
    rising = (name for name, answer in backwards.items() if answer is False)
    return next(((None if name is _INDEX else name, columns[name]) for name in rising), None)
