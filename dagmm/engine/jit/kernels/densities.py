"""Build the kernels that work out a slot's weights for each row, and collect their sums.

A quadratic is evaluated a tile of rows at a time. Vectors run across the rows, so they are full
however few the states are. A kernel that is given no size takes it as an argument.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from dagmm.compiler import TILE, Axis
from dagmm.engine.jit.code import (
    LOGS,
    SCALED,
    Arithmetic,
    Builder,
    Function,
    Integer,
    Lanes,
    Number,
    Size,
    real,
)
from dagmm.engine.jit.kernels.loops import WIDEST, View, contraction, pairs, storing, tiles

ROWS = 32  # four registers, which hide the latency of an exponential's series
PITCH = ROWS + 8  # a power of two would crowd a column into a few sets of the cache
_STATE, _FEATURE, _ROW = Axis("state", 0), Axis("feature", 0), Axis("row", 0)


class Shape(NamedTuple):
    states: int
    parts: int
    features: int
    columns: int


class _Tile:
    """The lines of the working space: 1, the centred columns, the features and each part's logs."""

    first: Integer
    filled: Integer

    def __init__(self, code: Builder, shape: Shape) -> None:
        self.code, self.shape = code, shape
        self.features = 1 + shape.columns
        self.parts = self.features + shape.features
        self.work = code.space("work", (self.parts + shape.states * shape.parts) * ROWS)

    def line(self, number: Size) -> Number:
        return self.work.load(number * ROWS, ROWS)

    def part(self, state: Size, part: Size) -> Size:
        return self.parts + state * self.shape.parts + part

    @contextmanager
    def by_eights(self) -> Iterator[tuple[Integer, Lanes]]:
        """Loop over the tile's rows, a register at a time. Yield the place, and the rows."""
        with self.code.loop("eight", 0, ROWS, TILE, rolled=True) as at:
            rows = (self.first + (at + lane).at_most(self.filled - 1) for lane in range(TILE))
            yield at, Lanes(tuple(self.code.let("row", row) for row in rows))

    @contextmanager
    def each(self, *, with_parts: bool) -> Iterator[None]:
        """Loop over the tiles, working out the features and each part's log weight."""
        code, work, (states, parts, features, columns) = self.code, self.work, self.shape
        values, centre, rows = code.numbers("values"), code.numbers("centre"), code.integer("stop")
        code.store(work, 0, real(1, ROWS))
        with code.loop("tile", code.integer("first"), rows, ROWS) as self.first:
            self.filled = code.let("filled", (rows - self.first).at_most(ROWS))
            with code.loop("d", 0, columns) as d:
                shift, at = code.let("shift", -centre.load(d)), self.first * columns + d
                with code.when(self.filled.equals(ROWS)):
                    code.store(work, (d + 1) * ROWS, values.load(at, ROWS, columns) + shift)
                with code.otherwise(), code.loop("row", 0, ROWS) as row:  # repeat the last row
                    value = values.load(at + row.at_most(self.filled - 1) * columns)
                    code.store(work, (d + 1) * ROWS + row, value + shift)
            with code.loop("f", 0, features) as f:
                left, right = (
                    self.line(code.integers("pairs").item(f + at)) for at in (0, features)
                )
                code.store(work, (self.features + f) * ROWS, left * right)
            if with_parts:
                operands = [
                    View(code.numbers("coefficients"), 0, {_STATE: features, _FEATURE: 1}),
                    View(work, self.features * ROWS, {_FEATURE: ROWS, _ROW: 1}),
                ]
                result = View(work, self.parts * ROWS, {_STATE: ROWS, _ROW: 1})
                extents = {_STATE: states * parts, _FEATURE: features, _ROW: ROWS}
                contraction(code, extents, result, operands, "add", storing(code))
            yield


def _peak(code: Builder, tile: _Tile, first: Size, count: int) -> Number:
    """Return minus the largest of some lines of logs, which is finite even if none of them is."""
    peak = code.variable("peak", real(-1e308, ROWS))
    with code.loop("part", 0, count) as part:
        code.set(peak, tile.line(first + part).combined("maximum", peak))
    return code.let("lowered", -peak)


def _lowest(low: Number, logs: Number) -> Number:
    return low.combined("minimum", logs.exponential(LOGS).positive().logarithm())


@lru_cache(maxsize=64)
def evaluation(shape: Shape, target: Arithmetic) -> Function:
    """Build the kernel that gives each row's weights, scaled to a peak of one if `target` asks."""
    code = Builder()
    tile, turned = _Tile(code, shape), code.space("turned", shape.states * ROWS, target)
    low = code.variable("low", real(0, ROWS))
    with tile.each(with_parts=True):
        lowered = (
            _peak(code, tile, tile.parts, shape.states * shape.parts) if target.shifted else None
        )
        if lowered:
            code.store(tile.work, ROWS, -lowered)

        def weight(state: Size, part: Size) -> Number:
            logs = tile.line(tile.part(state, part))
            if lowered:
                logs = code.let("below", logs + lowered)
                code.set(low, _lowest(low, logs))
            return logs.exponential(target)

        with code.loop("state", 0, shape.states) as state:
            total = code.variable("total", weight(state, 0))
            if shape.parts > 1:
                with code.loop("part", 1, shape.parts) as part:
                    code.set(total, total + weight(state, part))
            for i in range(ROWS // TILE):
                code.store(turned, (state + i * shape.states) * TILE, total.register(i))
        with tile.by_eights() as (at, rows):
            if lowered:
                code.store(code.numbers("shifts"), rows, tile.work.load(ROWS + at, TILE))
            for first, count in pairs(code, shape.states):
                weights = turned.load(at * shape.states + first * TILE, count * TILE)
                code.store(code.numbers("weights", target), rows * shape.states + first, weights)
    code.store(code.numbers("lowest"), 0, low.across("minimum"))
    return code.finish()


@lru_cache(maxsize=64)
def summation(shape: Shape) -> Function:
    """Build the kernel that sums each feature, weighted by each part's share of the posterior."""
    code, (states, parts, features, _) = Builder(), shape
    tile, turned = _Tile(code, shape), code.space("turned", states * PITCH)
    count = states * parts * features
    sums = code.space("partial", count * TILE)
    with code.loop("sum", 0, count) as place:
        code.store(sums, place * TILE, real(0, TILE))
    with tile.each(with_parts=parts > 1):
        with tile.by_eights() as (at, rows):
            inside = code.let("inside", (1 << (tile.filled - at).at_least(0)) - 1)
            for state, width in pairs(code, states):
                found = code.numbers("posterior").load(rows * states + state, width)
                found = code.let("found", found.where(inside, real(0)))
                for i in range(width):
                    code.store(turned, (state + i) * PITCH + at, found.register(i))
        with code.loop("state", 0, states) as state:
            weight = code.let("weight", turned.load(state * PITCH, ROWS))
            if parts > 1:
                lowered = _peak(code, tile, tile.part(state, 0), parts)
                total = code.variable("total", real(0, ROWS))
                with code.loop("part", 0, parts) as part:
                    share = code.let(
                        "share", (tile.line(tile.part(state, part)) + lowered).exponential(SCALED)
                    )
                    code.store(tile.work, tile.part(state, part) * ROWS, share)
                    code.set(total, total + share)
                # The total is at least one, unless every part is impossible.
                weight = code.let("weight", weight / total.combined("maximum", real(1)))
            with code.loop("part", 0, parts) as part:
                share = (
                    code.let("share", weight * tile.line(tile.part(state, part)))
                    if parts > 1
                    else weight
                )
                with code.loop("f", 0, features) as f:
                    entry = ((state * parts + part) * features + f) * TILE
                    added = (share * tile.line(tile.features + f)).in_one_register()
                    code.store(sums, entry, sums.load(entry, TILE) + added)
    with code.loop("sum", 0, count) as place:
        code.store(code.numbers("sums"), place, sums.load(place * TILE, TILE).across("add"))
    return code.finish()


@lru_cache(maxsize=64)
def conversion(fixed_size: int | None, target: Arithmetic) -> Function:
    """Build the kernel that scales each row of given log weights and exponentiates it.

    It works in place, unless `target` has more planes.
    """
    code = Builder()
    logs, shifts, rows = code.numbers("given"), code.numbers("shifts"), code.integer("rows")
    size = fixed_size or code.integer("size")
    weights = logs if target is SCALED else code.numbers("weights", target)
    with code.loop("row", 0, rows) as row:
        peak = code.variable("peak", real(-1e308))
        for start, width in tiles(code, size, WIDEST):
            own = logs.load(row * size + start, width).across("maximum")
            code.set(peak, own.combined("maximum", peak))
        code.store(shifts, row, peak)
        for start, width in tiles(code, size, WIDEST):
            code.store(logs, row * size + start, logs.load(row * size + start, width) + -peak)
    # The exponentials take no notice of where rows end, so that their vectors are full.
    low = code.variable("low", real(0, ROWS))
    for at, count in tiles(code, rows * size, ROWS, ROWS):
        below = code.let("below", logs.load(at, count))
        code.set(low, _lowest(low, below))
        code.store(weights, at, below.exponential(target))
    code.store(code.numbers("lowest"), 0, low.across("minimum"))
    return code.finish()


@lru_cache(maxsize=64)
def gathering(size: int | None) -> Function:
    """Build the kernel that adds to each row its entry of a table."""
    return _between_table_and_rows(size, to_rows=True)


@lru_cache(maxsize=64)
def scattering(size: int) -> Function:
    """Build the kernel that adds each row to its entry of a table."""
    return _between_table_and_rows(size, to_rows=False)


def _between_table_and_rows(fixed_size: int | None, to_rows: bool) -> Function:
    code = Builder()
    size = fixed_size or code.integer("size")
    with code.loop("row", 0, code.integer("rows")) as row:
        entry = code.let("entry", code.integers("entries", 32).item(row))
        ends = [(code.numbers("by_row"), row * size), (code.numbers("table"), entry * size)]
        (goal, place), (origin, index) = ends if to_rows else ends[::-1]
        for start, width in tiles(code, size, WIDEST):
            total = goal.load(place + start, width) + origin.load(index + start, width)
            code.store(goal, place + start, total)
    return code.finish()
