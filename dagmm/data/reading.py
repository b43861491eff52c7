"""Match a user's data to a model's variables."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, NamedTuple, TypedDict

import numpy as np

from dagmm.data.dataset import MISSING, Dataset, says_nothing
from dagmm.data.layout import Layout, check_sequence_column, key_names, lay_out, spaced_out
from dagmm.data.scores import blank_table, named_scores, read_scores
from dagmm.data.tables.forms import as_table, is_output
from dagmm.data.tables.table import Families, Table
from dagmm.data.variables import (
    Variable,
    as_days,
    check_reads,
    clock_columns,
    read_discrete,
    read_real,
    read_soft,
    read_weights,
    spread_static,
)
from dagmm.errors import DataError, ParameterError
from dagmm.families import Family
from dagmm.graph import Template
from dagmm.support.arguments import one_or_several
from dagmm.support.wording import choices, listing, show, warn


class DataOptions(TypedDict, total=False):
    """How to read data. Every call that takes data takes these.

    Attributes:
        by: the column, or columns, that tell sequences apart; False for one sequence.
        lengths: the rows of each sequence, in place of `by`.
        order: the column that sorts each sequence in time; False to take the rows as they are.
        hidden: variables to treat as unobserved, whether or not the data has them.
        soft: likelihood weights, (rows, K), for discrete variables.
        scores: log weights to add, by keys such as "s[t-1], s[t]": (rows, *axes), or (*axes) for
            every row. With them, the data may be None.
        weights: how many times each sequence counts: a column, or a number for each.
        every: the spacing of `order`, such as 1 or "1h". The times that it skips become gaps.
    """

    by: Any
    lengths: Any
    order: Any
    hidden: str | Iterable[str] | None
    soft: Mapping[str, Any] | None
    scores: Mapping[str, Any] | None
    weights: Any
    every: Any


def take_data_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the `DataOptions` from some keywords, and return them."""
    return {key: options.pop(key) for key in DataOptions.__annotations__ if key in options}


class Reading(NamedTuple):
    """Coded data, the way back to the user's rows, and the families with what they learnt."""

    dataset: Dataset
    layout: Layout
    families: Families


def read(
    template: Template,
    families: Families,
    data: Any,
    *,
    by: Any = None,
    lengths: Any = None,
    order: Any = None,
    hidden: str | Iterable[str] | None = None,
    soft: Mapping[str, Any] | None = None,
    scores: Mapping[str, Any] | None = None,
    weights: Any = None,
    every: Any = None,
    learn: bool = False,
    **unknown: Any,
) -> Reading:
    """Check and code `data`. With `learn`, variables that have no labels yet take the data's."""
    check_options(unknown)
    scored = {} if scores is None else named_scores(scores, template, families)
    blank = scored and (data is None or (isinstance(data, Mapping) and not data))
    table = blank_table(scored, lengths) if blank else as_table(data, template, families)
    layout = lay_out(table, by, lengths, order)
    ignored = () if hidden is None else _named(hidden, "hidden", template.modelled)
    weighted = () if soft is None else _soft_names(soft, template, families)
    excused = [ref.name for refs in scored for ref in refs if ref.name not in template.inputs]
    _check_columns(template, families, table, (*ignored, *weighted, *excused), by, order)
    unused_ids = by is None and lengths is None and "sequence" in table.names
    if unused_ids and "sequence" not in (*template.names, *key_names(order)):
        check_sequence_column(table, layout)
    if every is not None:
        layout = spaced_out(table, layout, order, every)
    readers = {name: family for name, family in families.items() if family.reads}
    clocks = {*clock_columns(readers.values()), *key_names(order)}

    learnt, columns, gappy, unseen, unseen_rows = dict(families), {}, [], {}, {}
    for name, family in families.items():
        if name in ignored or not (sources := _sources(name, family, table.names)):
            continue
        if not family.discrete and name in clocks and name in template.inputs:
            variable = _read_clock(name, family, table, layout, name in key_names(order))
        elif not family.discrete:
            variable = read_real(name, family, {key: table.column(key) for key in sources}, layout)
        elif learn or family.labels is not None:
            variable = read_discrete(name, family, table.column(name), layout)
        else:
            raise ParameterError(
                f"The labels and parameters of {name!r} are not known yet. Fit the model, or "
                f"declare its labels and assign {listing(template.usual_factors)}."
            )
        if name in template.statics:
            variable = spread_static(name, variable, layout)
        learnt[name] = variable.family
        if variable.unseen:
            if learn:
                raise _relearn(name, variable, layout)
            unseen[name], rows = variable.unseen, variable.unseen_rows
            if name in template.statics:  # its one value counts once
                rows = np.unique(layout.bounds[layout.bounds.searchsorted(rows, "right") - 1])
            unseen_rows[name] = rows
        if variable.gappy:
            if says_nothing(template, name, variable.values):
                continue
            gappy.append(name)
        columns[name] = variable.values
    if unseen:
        _warn_unseen(unseen)
    for name, family in readers.items():
        check_reads(name, family, columns, layout)
    counts = None if weights is None else read_weights(weights, table, layout)
    evidence = {
        name: read_soft(name, learnt[name], (soft or {})[name], name in template.statics, layout)
        for name in weighted
    }
    dataset = Dataset(
        layout.bounds, columns, frozenset(gappy), evidence, layout.ids, unseen_rows, counts
    )
    if scored:
        dataset = replace(dataset, scores=read_scores(scored, template, learnt, dataset, layout))
    dataset.memo[Layout] = layout  # which is true of no data set derived from this one
    return Reading(dataset, layout, learnt)


def conformed(
    found: Reading, families: Families, present: Collection[str], gappy: frozenset[str]
) -> Reading:
    """Give a part the whole table's columns, so that all parts are asked the same question."""
    dataset, layout, _ = found
    if dataset.gappy == gappy and dataset.columns.keys() == set(present):
        return Reading(dataset, layout, families)

    def gaps(family: Family) -> np.ndarray:
        if family.discrete:
            return np.full(dataset.rows, MISSING, np.int32)
        return np.full((dataset.rows, *(family.value_shape or (1,))), np.nan)

    columns = {
        name: dataset.columns[name] if name in dataset.columns else gaps(family)
        for name, family in families.items()
        if name in present
    }
    return Reading(replace(dataset, columns=columns, gappy=gappy), layout, families)


def _read_clock(name: str, family: Family, table: Table, layout: Layout, sorts: bool) -> Variable:
    """Read an input that holds times. If `every` spaces it, the rows that it adds have theirs."""
    variable = read_real(name, family, {name: as_days(name, table.column(name))}, layout)
    if layout.places is None or not sorts:
        return variable
    times = np.interp(
        np.arange(layout.bounds[-1]), layout.places, variable.values[layout.places, 0]
    )
    return variable._replace(values=times[:, None], gappy=False)


def _warn_unseen(unseen: Mapping[str, Iterable[Any]]) -> None:
    """Warn of the values of each variable that were read as gaps."""
    places = (f"{name!r} ({listing(values, 5)})" for name, values in unseen.items())
    warn(
        f"Values that fitting never saw score as very rare ones in {' and '.join(places)}, and say "
        "nothing of the other variables. Fit with Categorical(unknown=...) to learn what they say."
    )


def _relearn(name: str, variable: Variable, layout: Layout) -> DataError:
    return DataError(
        f"{name!r} has values that the first fit never saw ({listing(variable.unseen, 5)}), from "
        f"{layout.locate(int(variable.unseen_rows[0]))}, so this fit could not learn from them. "
        "Fit model.copy(params=False) afresh, or declare all the labels at the start."
    )


def check_options(options: Mapping[str, Any]) -> None:
    """Raise `ParameterError` for a keyword that is not one of `DataOptions`."""
    for name in options:
        if name not in DataOptions.__optional_keys__:
            offered = choices(name, [*DataOptions.__annotations__, "engine", "approximate"])
            raise ParameterError(f"This call has no option {name!r}. {offered}")


def _named(names: Any, argument: str, valid: Collection[str]) -> tuple[str, ...]:
    found = tuple(one_or_several(names))
    for name in found:
        if not isinstance(name, str) or name not in valid:
            raise DataError(f"{argument}= cannot apply to {show(name)}. {choices(name, valid)}")
    return found


def _soft_names(soft: Any, template: Template, families: Families) -> tuple[str, ...]:
    if not isinstance(soft, Mapping):
        raise DataError(f"soft is {show(soft)}. Give a dict from variable name to weights.")
    return _named(soft, "soft", [name for name in template.modelled if families[name].discrete])


def _sources(name: str, family: Family, present: Collection[Hashable]) -> tuple[Hashable, ...]:
    """Return the columns that hold a variable, or none if any is absent."""
    if family.columns and all(column in present for column in family.columns):
        return family.columns
    return (name,) if name in present else ()


def _check_columns(
    template: Template, families: Families, table: Table, excused: Collection[str], *keys: Any
) -> None:
    """Raise unless each absent variable is plainly meant to be hidden."""
    for header in table.headers:
        for name, family in families.items():
            if name in excused or _sources(name, family, header):
                continue
            absent = next(column for column in family.columns or (name,) if column not in header)
            unused = _unused(header, families, keys)
            near = _near_match(absent, unused) if unused else None
            given = name in template.inputs
            causes = (p.name for f in template.written for p in f.parents if p.name != f.name)
            needed = given or (
                is_output(template, name, family) if family.discrete else name not in causes
            )
            if near is None and not needed:
                continue
            remedies = ["Add it" if near is None else f"Rename {near!r} if that is it"]
            if not family.discrete and name not in template.inputs:
                remedies.append("give its family columns=[...]")
            if not given:
                remedies.append(f"pass hidden=[{name!r}] if it is not observed")
            raise DataError(
                f"The data has no column {absent!r}; it has {listing(header)}. "
                f"{', or '.join(remedies)}."
            )


def _unused(
    header: Iterable[Hashable], families: Families, keys: Iterable[Any]
) -> tuple[Hashable, ...]:
    """Return the columns that neither a variable nor `by` nor `order` reads."""
    unused = [column for column in header if column not in families]
    if not unused:
        return ()
    used = {column for key in keys for column in key_names(key)}
    used.update(*(family.columns or () for family in families.values()))
    return tuple(column for column in unused if column not in used)


@lru_cache(maxsize=256)
def _near_match(name: Hashable, columns: tuple[Hashable, ...]) -> Hashable | None:
    """Return a column that differs from `name` by case, padding, order or one letter in five."""
    wanted = str(name).strip().casefold()
    for column in columns:
        found = str(column).strip().casefold()
        if sorted(found) == sorted(wanted) or SequenceMatcher(None, wanted, found).ratio() >= 0.8:
            return column
    return None
