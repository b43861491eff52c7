"""Render the kernels that work out a slot's weights, and the sums of a `Quadratic` term.

A quadratic is evaluated a tile of rows at a time. Vectors run across the rows, so they are full
however few the states are.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from dagmm.compiler import Axis
from dagmm.engine.jit import loops
from dagmm.engine.jit.arithmetic import LOGS, SCALED, Arithmetic
from dagmm.engine.jit.source import Rendered, Source, View

ROWS = 32
PITCH = ROWS + 8  # a power of two would crowd a column into a few sets of the cache
_STATE, _FEATURE, _ROW = Axis("state", 0), Axis("feature", 0), Axis("row", 0)


class Shape(NamedTuple):
    states: int
    parts: int
    features: int
    columns: int


class _Tile:
    """Source for the lines of the working space: 1, centred columns, features and parts' logs."""

    def __init__(self, source: Source, shape: Shape) -> None:
        self.source, self.shape = source, shape
        self.work = source.buffer("work")
        self.features = (1 + shape.columns) * ROWS
        self.parts = self.features + shape.features * ROWS

    def line(self, index: str) -> str:
        return f"load(work, {index}, {ROWS}, 1)"

    def part_index(self, part: int | str) -> str:
        return f"{self.parts} + (state * {self.shape.parts} + {part}) * {ROWS}"

    @contextmanager
    def each(self, *, with_parts: bool) -> Iterator[None]:
        """Loop over the tiles, working out the features and each part's log weight."""
        source, (states, parts, features, columns) = self.source, self.shape
        values, centre = (source.array(name, "float64") for name in ("values", "centre"))
        left, right = (f"{source.array(n, 'int64')}[f] * {ROWS}" for n in ("left", "right"))
        source.line(f"store(work, 0, from_log(zeros({ROWS})))")
        with source.block(f"for tile in range(0, {source.integer('rows')}, {ROWS})"):
            source.line(f"filled = min(rows - tile, {ROWS})")
            with source.block(f"for row in range({ROWS})"):
                source.line(f"at = (tile + min(row, filled - 1)) * {columns}")
                with source.block(f"for d in range({columns})"):
                    source.line(f"work[0][(d + 1) * {ROWS} + row] = {values}[at + d] - {centre}[d]")
            with source.block(f"for f in range({features})"):
                product = f"times({self.line(left)}, {self.line(right)})"
                source.line(f"store(work, {self.features} + f * {ROWS}, {product})")
            if with_parts:
                operands = [
                    View(source.buffer("coefficients"), "0", {_STATE: features, _FEATURE: 1}),
                    View("work", str(self.features), {_FEATURE: ROWS, _ROW: 1}),
                ]
                result = View("work", str(self.parts), {_STATE: ROWS, _ROW: 1})
                extents = {_STATE: states * parts, _FEATURE: features, _ROW: ROWS}
                loops.contraction(source, extents, [result], [operands], "add", source.store)
            yield


@lru_cache(maxsize=64)
def evaluation(shape: Shape, target: Arithmetic) -> Rendered:
    source, kind = Source(SCALED), type(target).__name__.lower()
    tile, planes = _Tile(source, shape), len(target.zero)
    turned, result = source.buffer("turned", planes), source.buffer("weights", planes)
    source.line(f"low = zeros({ROWS})")
    with tile.each(with_parts=True):
        source.line(f"peak = zeros({ROWS})")
        if target is not LOGS:
            source.line(f"peak = logs.finite({tile.line(str(tile.parts))})")
            with source.block(f"for part in range(1, {shape.states * shape.parts})"):
                source.line(f"peak = maximum({tile.line(f'{tile.parts} + part * {ROWS}')}, peak)")
            source.line(f"store(work, {ROWS}, peak)")
            with source.block("for row in range(filled)"):
                shifts = source.array("shifts", "float64")
                source.line(f"{shifts}[tile + row] = work[0][{ROWS} + row]")
        with source.block(f"for state in range({shape.states})"):
            for part, loop in (("0", "if True"), ("part", f"for part in range(1, {shape.parts})")):
                with source.block(loop):
                    weight = f"{kind}.from_log(below)"
                    source.line(
                        f"below = add({tile.line(tile.part_index(part))}, logs.inverse(peak))",
                        "low = minimum(low, logs.positive(below))",
                        f"total = {weight if part == '0' else f'{kind}.add(total, {weight})'}",
                    )
            source.line(f"store({turned}, state * {PITCH}, total)")
        with source.block("for row in range(filled)"):
            origin = View(turned, "row", {_STATE: PITCH})
            goal = View(result, f"(tile + row) * {shape.states}", {_STATE: 1})
            loops.contraction(
                source, {_STATE: shape.states}, [goal], [[origin]], "add", source.store
            )
    source.line(f"store({source.buffer('lowest')}, 0, minimum_across(low))")
    return source.finish()


@lru_cache(maxsize=64)
def summation(shape: Shape) -> Rendered:
    """Render the kernel that sums each feature, weighted by each part's share of the posterior."""
    source = Source(SCALED)
    tile, (states, parts, features, _) = _Tile(source, shape), shape
    turned, sums = source.buffer("turned"), source.array("sums", "float64")
    posterior, own = source.array("posterior", "float64"), tile.part_index("part")
    with tile.each(with_parts=parts > 1):
        with source.block(f"for row in range({ROWS})"):
            source.line(f"at = (tile + min(row, filled - 1)) * {states}")
            with source.block(f"for state in range({states})"):
                weight = f"{posterior}[at + state] if row < filled else 0.0"
                source.line(f"{turned}[0][state * {PITCH} + row] = {weight}")
        with source.block(f"for state in range({states})"):
            source.line(f"weight = load({turned}, state * {PITCH}, {ROWS}, 1)")
            if parts > 1:
                source.line(f"peak = logs.zeros({ROWS})", f"total = zeros({ROWS})")
                with source.block(f"for part in range({parts})"):
                    source.line(f"peak = maximum({tile.line(own)}, peak)")
                with source.block(f"for part in range({parts})"):
                    source.line(
                        f"share = from_log(add({tile.line(own)}, logs.inverse(peak)))",
                        f"store(work, {own}, share)",
                        "total = add(total, share)",
                    )
                # The total is at least one, unless every part is impossible.
                source.line("weight = times(weight, inverse(maximum(total, from_log(zeros(1)))))")
            with source.block(f"for part in range({parts})"):
                source.line(
                    "share = " + (f"times(weight, {tile.line(own)})" if parts > 1 else "weight")
                )
                with source.block(f"for f in range({features})"):
                    feature = tile.line(f"{tile.features} + f * {ROWS}")
                    place = f"{sums}[(state * {parts} + part) * {features} + f]"
                    source.line(f"{place} += first(add_across(times(share, {feature})))")
    return source.finish()


@lru_cache(maxsize=64)
def conversion(size: int, target: Arithmetic) -> Rendered:
    """Render the kernel that scales each row of given log weights and exponentiates it."""
    source = Source(LOGS)
    logs, values = source.buffer("given"), source.buffer("weights", len(target.zero))
    row = View(logs, f"row * {size}", {_STATE: 1})

    def keep_peak(view: View, index: str, value: str, width: int) -> None:
        source.line(f"{source.array('shifts', 'float64')}[row] = first(logs.finite({value}))")

    def lower(view: View, index: str, value: str, width: int) -> None:
        source.line(f"store({logs}, {index}, times({value}, inverse(load((shifts,), row, 1, 0))))")

    with source.block(f"for row in range({source.integer('rows')})"):
        extents = {_STATE: size}
        loops.contraction(source, extents, [View("", "0", {})], [[row]], "maximum", keep_peak)
        loops.contraction(source, extents, [row], [[row]], "add", lower)
    source.line(f"whole = rows * {size} // 32 * 32")
    for width, span in ((32, "0, whole, 32"), (1, f"whole, rows * {size}")):
        source.line(f"low{width} = scaled.zeros({width})")
        with source.block(f"for at in range({span})"):
            source.line(
                f"pack{width} = load({logs}, at, {width}, 1)",
                f"low{width} = minimum(low{width}, positive(pack{width}))",
                f"store({values}, at, {type(target).__name__.lower()}.from_log(pack{width}))",
            )
    source.line(f"store({source.buffer('lowest')}, 0, minimum(minimum_across(low32), low1))")
    return source.finish()
