"""The rows at which boundary factors apply, and the rows that a reference points to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dagmm.graph import Factor, Node, Ref, Template
from dagmm.support.arrays import Floats, Ints, Rows, blank_rows, listed


class Sequences(Protocol):
    """What a step reads of the data, which `Dataset` describes."""

    @property
    def bounds(self) -> Ints: ...
    @property
    def columns(self) -> Mapping[str, NDArray[Any]]: ...
    @property
    def gappy(self) -> frozenset[str]: ...
    @property
    def soft(self) -> Mapping[str, Floats]: ...
    @property
    def weights(self) -> Floats | None: ...
    @property
    def memo(self) -> dict[Any, Any]: ...
    @property
    def rows(self) -> int: ...

    def locate(self, row: int) -> str: ...


Where = Callable[[Any], Ints]
"""From the data, some of its rows in order."""
RowFunction = Callable[[Any, Rows], NDArray[Any]]
"""From the data and some rows, a value for each."""
Site = tuple[int, int]
"""A length and a position in sequences of that length. A negative position counts from the end."""


def site_of(length: int, t: int, template: Template) -> Site:
    """Return a position's site: counted from the end if it is in the template's tail."""
    return length, t - length if t >= length - template.tail else t


def at_sites(sites: frozenset[Site], horizon: int) -> Where:
    """Return a function that finds these sites' rows. Length `horizon` stands for longer too."""

    def where(data: Sequences) -> Ints:
        if len(data.bounds) == 2:
            return _in_one_sequence(sites, horizon, data.rows)
        if (key := (sites, horizon)) not in data.memo:
            data.memo[key] = _rows(sites, horizon, data.bounds)
        return data.memo[key]

    return where


def length_with(position: int) -> int:
    """Return the length of the shortest sequence that has a position."""
    return position + 1 if position >= 0 else -position


def at_position(position: int) -> Where:
    """Return a function that finds one position in every sequence that has it."""
    return at_sites(frozenset([(length_with(position), position)]), length_with(position))


def lacking(position: int) -> Where:
    """Return a function that finds the first row of every sequence too short for a position."""
    needed = length_with(position)
    return at_sites(frozenset((length, 0) for length in range(1, needed)), needed)


def delayed_rows(
    find: Callable[[Template, str, Sequences], Ints], template: Template, name: str, delay: int
) -> Where:
    """Return a function that finds the rows `delay` after some others, within their sequences."""

    def where(data: Sequences) -> Ints:
        if (key := (find, template, name, delay)) not in data.memo:  # each block asks
            rows = find(template, name, data)
            data.memo[key] = rows[rows + delay < data.bounds[sequence_of(data, rows) + 1]] + delay
        return data.memo[key]

    return where


@lru_cache(maxsize=4096)
def _in_one_sequence(sites: frozenset[Site], horizon: int, length: int) -> Ints:
    return _rows(sites, horizon, np.array([0, length]))


def _rows(sites: frozenset[Site], horizon: int, bounds: Ints) -> Ints:
    starts, stops = bounds[:-1], bounds[1:]
    classes = np.minimum(stops - starts, horizon)
    found = [(stops if at < 0 else starts)[classes == length] + at for length, at in sites]
    return found[0] if len(found) == 1 else np.sort(np.concatenate([bounds[:0], *found]))


def rows_by_factor(template: Template, name: str, data: Sequences) -> dict[Factor, Ints]:
    """Return the rows that each factor of a variable governs. A static's is its first row."""
    lengths = [min(data.rows, template.horizon)]
    if len(data.bounds) > 2:
        classes = np.minimum(data.bounds[1:] - data.bounds[:-1], template.horizon)
        lengths = np.bincount(classes).nonzero()[0].tolist()
    known = template.memo.setdefault(rows_by_factor, {})
    if (key := (name, *lengths)) not in known:
        known[key] = _boundaries(template, name, lengths)
    found = {factor: where(data) for factor, where in known[key].items()}
    if name not in template.statics:
        others = np.ones(data.rows, bool)
        for rows in found.values():
            others[rows] = False
        found[template.main_factor(name)] = others.nonzero()[0]
    return {factor: rows for factor, rows in found.items() if factor and len(rows)}


def _boundaries(template: Template, name: str, lengths: list[int]) -> dict[Factor | None, Where]:
    """Return where a variable has a factor that does not repeat, or none, at these lengths."""
    sites: dict[Factor | None, set[Site]] = {}
    static = name in template.statics
    for length in lengths:
        for t in range(1 if static else length):
            factor = template.factor_at(Node(name, None if static else t), length)
            if factor is None or not factor.repeats:
                sites.setdefault(factor, set()).add(site_of(length, t, template))
    return {factor: at_sites(frozenset(own), template.horizon) for factor, own in sites.items()}


def conditioned_rows(template: Template, name: str, data: Sequences) -> Ints:
    """Return the rows with no factor under `condition_on`, which counts from the first value.

    That is the first value present if the count covers every lag, as after `diff`.
    """
    if (key := ("conditioned", template, name)) not in data.memo:
        count = template.condition_on.get(name, 0)
        starts, stops = data.bounds[:-1], data.bounds[1:]
        firsts = starts
        if starts_late(template, name):
            present = np.append(np.flatnonzero(~blank_rows(data.columns[name])), data.rows)
            firsts = present[present.searchsorted(starts)]
        edges = np.zeros(data.rows + 1, np.int8)
        edges[starts] += 1
        edges[np.minimum(firsts + count, stops)] -= 1
        data.memo[key] = np.flatnonzero(edges.cumsum(dtype=np.int8))
    return data.memo[key]


def leading_gaps(template: Template, name: str, data: Sequences) -> Ints:
    """Return the gaps among `conditioned_rows`."""
    rows = conditioned_rows(template, name, data)
    return rows[blank_rows(data.columns[name][rows])]


def starts_late(template: Template, name: str) -> bool:
    """Whether a variable is conditioned on so that it needs no factor for its first positions."""
    own = (factor for factor in template.usual_factors if factor.name == name)
    return bool(template.condition_on.get(name)) and all(factor.repeats for factor in own)


def sequence_of(data: Sequences, rows: Rows) -> Ints:
    """Return the number of each row's sequence."""
    return data.bounds.searchsorted(listed(rows), side="right") - 1


def reader(ref: Ref) -> RowFunction:
    return lambda data, rows: values_at(data, ref, rows)


def rows_of(data: Sequences, ref: Ref, rows: Any) -> Ints:
    """Return the rows that `ref` means, as seen from these."""
    at = ref.at or 0
    return data.bounds[sequence_of(data, rows) + (at < 0)] + at if ref.positional else rows + at


def values_at(data: Sequences, ref: Ref, rows: Rows) -> NDArray[Any]:
    """Return the values of `ref` as seen from each row.

    Where it falls outside the sequence the result is some other row's value, never to be used.
    """
    column = data.columns[ref.name]
    if ref.positional:
        return column.take(rows_of(data, ref, rows), 0, mode="clip")
    if not ref.at:
        return column[rows]
    if not isinstance(rows, slice):
        return column.take(rows + ref.at, 0, mode="clip")
    start, stop = rows.start + ref.at, rows.stop + ref.at
    inside = column[max(start, 0) : max(stop, 0)]
    if len(inside) == stop - start:
        return inside
    outside = column[rows][len(inside) :]
    return np.concatenate([outside, inside] if ref.at < 0 else [inside, outside])
