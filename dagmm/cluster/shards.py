"""A Dask table, read on the workers into shards of whole sequences."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed
from dask.delayed import Delayed
from dask.utils import natural_sort_key

from dagmm.cluster.routes import Routes
from dagmm.cluster.tasks import Workers, each, whole
from dagmm.data import DataOptions, Layout, Reading, read
from dagmm.data.alphabet import choose_labels, tally
from dagmm.data.layout import key_names, lay_out
from dagmm.data.reading import conformed
from dagmm.data.tables.columns import as_column
from dagmm.data.tables.forms import as_table
from dagmm.data.tables.times import read_times, text_forms
from dagmm.definition import Definition
from dagmm.definition.declaration import with_families
from dagmm.errors import DataError, FileError, Unsupported
from dagmm.support.arguments import one_or_several
from dagmm.support.arrays import Ints
from dagmm.support.wording import choices, listing, show


@dataclass(frozen=True)
class Shards:
    """Coded data on the workers.

    Attributes:
        definition: the model, with any labels and shapes that it learnt from this data.
        readings: each shard's `Reading`. All have the same columns.
        divisions: those of the user's table.
    """

    workers: Workers
    definition: Definition
    routes: Routes
    readings: Sequence[Delayed]
    divisions: tuple[Any, ...]


def distribute(
    definition: Definition, data: Any, client: Any, options: DataOptions, learn: bool = False
) -> Shards:
    """Read a Dask DataFrame or Parquet files. Only ids, counts and labels reach the caller."""
    if any(options.get(name) is not None for name in ("lengths", "soft", "scores")):
        raise Unsupported(
            "lengths=, soft= and scores= need the rows in memory. Mark the sequences with a column "
            "and by=, or call compute() on the table first."
        )
    workers, table, by = Workers(client), _open(data), options.get("by")
    order = key_names(options.get("order"))
    for key in (*key_names(by), *order):
        if key not in table.columns:
            indexed = key == table.index.name
            remedy = "Call reset_index() first." if indexed else choices(key, table.columns)
            raise DataError(f"The data has no column {show(key)}. {remedy}")
    wanted = {*key_names(by), *order, *definition.families, "sequence"}
    if (weights := options.get("weights")) is not None:
        if not isinstance(weights, Hashable):
            raise Unsupported("With a Dask table, weights= must name a column. Add them as one.")
        wanted.add(weights)
    wanted.update(c for family in definition.families.values() for c in family.columns or ())
    others = [column for column in table.columns if column not in wanted]
    partitions = workers.persist(table[[c for c in table.columns if c in wanted]].to_delayed())
    layouts = workers.persist(_numbered(_lay_out, partitions, definition, by, False))
    routes = Routes(layouts, workers.map(_census, layouts))
    dated = [column for column in others if table.dtypes[column].kind in "MO"]
    if dated and options.get("order") is None:  # One partition shows whether they run backwards.
        glance = table[[*key_names(by), *dated]].partitions[0].to_delayed()
        workers.map(_census, _numbered(_lay_out, glance, definition, by, None))
    frames = workers.persist(routes.to_shards(partitions))
    for key in order:
        if key not in (*definition.families, *key_names(by)):
            frames = _with_times(workers, frames, key)
    if learn:
        definition = _with_labels(definition, workers, frames, set(table.columns), options)

    found = workers.persist(_numbered(_read, frames, definition, others, options, learn))
    summaries = workers.map(_summary, found)
    shapes = {n: f for families, *_ in summaries for n, f in families.items() if f.value_shape}
    for name, family in shapes.items():
        if any(own[name].value_shape not in (None, family.value_shape) for own, *_ in summaries):
            raise DataError(f"{name!r} has vectors of several lengths. Give them all one length.")
    present = Counter(name for _, columns, _ in summaries for name in columns)
    gappy = {name for _, _, names in summaries for name in names}
    gappy.update(name for name, count in present.items() if count < len(summaries))
    if learn:
        definition = with_families(definition, {**definition.families, **shapes})
    families = {**definition.families, **shapes}
    readings = workers.persist(each(conformed, found, families, set(present), frozenset(gappy)))
    return Shards(workers, definition, routes, readings, table.divisions)


def _open(data: Any) -> dd.DataFrame:
    """Return the table, or that of the Parquet files in the order given."""
    if isinstance(data, dd.DataFrame):
        return data
    if not isinstance(data, str | os.PathLike | list | tuple):
        raise DataError(f"Cannot read a Dask {type(data).__name__}. Give a Dask DataFrame.")
    paths = [*map(os.fspath, data)] if isinstance(data, list | tuple) else os.fspath(data)
    try:
        # Dask sorts a list by name, so one in any other order is read a file at a time.
        at_once = isinstance(paths, str) or paths == sorted(set(paths), key=natural_sort_key)
        tables = [dd.read_parquet(path) for path in ([paths] if at_once else paths)]
    except (OSError, ValueError, IndexError, ImportError) as error:
        cause = error.__cause__ or error  # Dask wraps it in talk of its backends.
        raise FileError(
            f"Cannot read {show(paths)} as Parquet: {cause!r}. Check the path."
        ) from None
    for path, table in zip(paths, tables, strict=False):
        if not len(table.columns):
            raise FileError(f"There is no Parquet table at {show(paths)}. Check the path.")
        if unshared := set(table.columns) ^ set(tables[0].columns):
            raise DataError(
                f"Only one of {show(paths[0])} and {show(path)} has {listing(unshared)}. Give "
                "every file the same columns."
            )
    return tables[0] if at_once else dd.concat(tables)


def _numbered(function: Any, items: Sequence[Delayed], *args: Any) -> list[Delayed]:
    """As `each`, but an error in the data says which item it was in."""
    shared = whole(args)
    return [delayed(_in_part)(function, item, number, shared) for number, item in enumerate(items)]


def _in_part(function: Any, item: Any, number: int, args: Sequence[Any]) -> Any:
    """Call `function` on one item, naming that item in any error about the data."""
    try:
        return function(item, *args)
    except DataError as error:
        raise DataError(f"In part {number} of the table, counting its own rows: {error}") from None


def _lay_out(frame: pd.DataFrame, definition: Definition, by: Any, order: Any) -> Layout:
    """Return where one partition's sequences are."""
    if not len(frame):
        return Layout(np.zeros(1, np.int64), [])
    layout = lay_out(as_table(frame, definition.template, definition.families), by, None, order)
    return layout._replace(ids=layout.ids or [0], indexes=())


def _census(layout: Layout) -> tuple[Sequence[Hashable], Ints]:
    """Return the ids of a partition's sequences, and their rows there."""
    return layout.ids or (), np.diff(layout.bounds)


def _with_times(workers: Workers, frames: list[Delayed], name: Hashable) -> list[Delayed]:
    """Read a column of text as times, in a form that fits every shard: one may hold the 13th."""
    fitting = [forms for forms in workers.map(_forms, frames, name) if forms is not None]
    if not fitting:
        return frames
    return workers.persist(_numbered(_timed, frames, name, set.intersection(*fitting)))


def _forms(frame: pd.DataFrame, name: Hashable) -> set[str] | None:
    """Return the forms of time that a shard's column of text could be in."""
    return text_forms(as_column(frame[name]))


def _timed(frame: pd.DataFrame, name: Hashable, forms: Collection[str]) -> pd.DataFrame:
    """Return the shard with that column read as times."""
    timed = frame.copy(deep=False)
    timed[name] = read_times(as_column(frame[name]), name, forms).values
    return timed


def _with_labels(
    definition: Definition,
    workers: Workers,
    frames: Sequence[Delayed],
    columns: Collection[str],
    options: DataOptions,
) -> Definition:
    """Learn undeclared labels from how often each value occurs in the whole table."""
    hidden = one_or_several(options.get("hidden"))
    names = [
        name
        for name, family in definition.families.items()
        if family.discrete and family.labels is None and name in columns
        if name not in hidden
    ]
    families = dict(definition.families)
    tallies = workers.map(_tallies, frames, names) if names else []
    for name in names:
        counts: Counter[Hashable] = Counter()
        for own in tallies:
            counts.update(own[name])
        if counts:
            labels = choose_labels(name, counts, getattr(families[name], "unknown", None))
            families[name] = families[name].with_labels(labels)
    return with_families(definition, families)


def _tallies(frame: pd.DataFrame, names: Sequence[str]) -> dict[str, dict[Hashable, int]]:
    return {name: tally(name, as_column(frame[name]))[1] for name in names}


def _read(
    frame: pd.DataFrame,
    definition: Definition,
    others: Sequence[Hashable],
    options: DataOptions,
    learn: bool,
) -> Reading:
    # Unused columns were never loaded, but their names still show up a misspelling.
    named = frame.reindex(columns=[*frame.columns, *others], fill_value=False)
    return read(definition.template, definition.families, named, learn=learn, **options)


def _summary(found: Reading) -> tuple[Any, ...]:
    """Return a shard's real families, its columns, and those with gaps."""
    dataset, _, families = found
    real = {name: family for name, family in families.items() if not family.discrete}
    return real, list(dataset.columns), dataset.gappy
