"""Turn a slot's computed log weights into an arithmetic's numbers, and collect its sums.

A `Quadratic` term is evaluated here too, a tile of rows at a time. Vectors run across the rows, so
they are full however few the states are.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dagmm.arrays import Floats
from dagmm.compiler import Axis
from dagmm.engine.banks import Bank, Totals
from dagmm.engine.jit import loops
from dagmm.engine.jit.arithmetic import LOGS, SCALED, Arithmetic
from dagmm.engine.jit.cache import compiled
from dagmm.engine.jit.source import Rendered, Source, View
from dagmm.engine.jit.tables import aligned

_ROWS = 32
_PITCH = _ROWS + 8  # a power of two would crowd a column into a few sets of the cache
_STATE, _FEATURE, _ROW = Axis("state", 0), Axis("feature", 0), Axis("row", 0)


class _Shape(NamedTuple):
    states: int
    parts: int
    features: int
    columns: int


def weights(bank: Bank, data: Any, rows: slice, target: Arithmetic) -> tuple[Floats, Floats, float]:
    """Return the rows' weights, each row's shift, and the log of the smallest positive weight.

    Each row is scaled to a peak of about one, unless the numbers are logarithms.
    """
    count, planes = rows.stop - rows.start, len(target.zero)
    shifts, lowest = np.empty(count), np.zeros(1)
    if bank.quadratic:
        shape, arguments = _quadratic_arguments(bank, data, rows)
        values = aligned(planes * count * shape.states)
        arguments["turned"] = aligned(planes * shape.states * _PITCH)
        kernel = _evaluation(shape, target)
    else:
        values = logs = bank.log_weights(data, rows).reshape(-1)
        if target is LOGS:
            return logs, shifts, 0.0
        values = logs if planes == 1 else aligned(planes * len(logs))
        kernel, arguments = _conversion(len(logs) // count, target), {"given": logs, "rows": count}
    _call(kernel, arguments | {"weights": values, "shifts": shifts, "lowest": lowest})
    return values, shifts, float(lowest[0])


def collect(bank: Bank, data: Any, rows: slice, posterior: Floats) -> Totals:
    """Return what `Bank.collect` does, or a `Quadratic` term's sums."""
    if not bank.quadratic:
        return bank.collect(data, rows, posterior)
    shape, arguments = _quadratic_arguments(bank, data, rows)
    sums = np.zeros(shape[:3])
    own = {"posterior": posterior.ravel(), "turned": aligned(shape.states * _PITCH)}
    _call(_summation(shape), arguments | own | {"sums": sums.ravel()})
    return {(bank.terms[0], "quadratic"): sums[np.argsort(bank.state_order)]}


def _call(rendered: Rendered, arguments: dict[str, Any]) -> None:
    compiled(rendered)(*[arguments[name] for name, _ in rendered.arguments])


def _quadratic_arguments(bank: Bank, data: Any, rows: slice) -> tuple[_Shape, dict[str, Any]]:
    assert bank.quadratic
    values, centre, (left, right), coefficients = bank.quadratic
    shape = _Shape._make((*coefficients.shape, len(centre)))
    lines = 1 + shape.columns + shape.features + shape.states * shape.parts
    return shape, {
        "values": values(data, rows).ravel(),
        "rows": rows.stop - rows.start,
        "centre": centre,
        "left": left,
        "right": right,
        "coefficients": coefficients.ravel(),
        "work": aligned(lines * _ROWS),
    }


class _Tile:
    """Source for the lines of the working space: 1, centred columns, features and parts' logs."""

    def __init__(self, source: Source, shape: _Shape) -> None:
        self.source, self.shape = source, shape
        self.work = source.buffer("work")
        self.features = (1 + shape.columns) * _ROWS
        self.parts = self.features + shape.features * _ROWS

    def line(self, index: str) -> str:
        return f"load(work, {index}, {_ROWS}, 1)"

    def part_index(self, part: int | str) -> str:
        return f"{self.parts} + (state * {self.shape.parts} + {part}) * {_ROWS}"

    @contextmanager
    def each(self, *, with_parts: bool) -> Iterator[None]:
        """Loop over the tiles, working out the features and each part's log weight."""
        source, (states, parts, features, columns) = self.source, self.shape
        values, centre = (source.array(name, "float64") for name in ("values", "centre"))
        left, right = (f"{source.array(n, 'int64')}[f] * {_ROWS}" for n in ("left", "right"))
        source.line(f"store(work, 0, from_log(zeros({_ROWS})))")
        with source.block(f"for tile in range(0, {source.integer('rows')}, {_ROWS})"):
            source.line(f"filled = min(rows - tile, {_ROWS})")
            with source.block(f"for row in range({_ROWS})"):
                source.line(f"at = (tile + min(row, filled - 1)) * {columns}")
                with source.block(f"for d in range({columns})"):
                    source.line(
                        f"work[0][(d + 1) * {_ROWS} + row] = {values}[at + d] - {centre}[d]"
                    )
            with source.block(f"for f in range({features})"):
                product = f"times({self.line(left)}, {self.line(right)})"
                source.line(f"store(work, {self.features} + f * {_ROWS}, {product})")
            if with_parts:
                operands = [
                    View(source.buffer("coefficients"), "0", {_STATE: features, _FEATURE: 1}),
                    View("work", str(self.features), {_FEATURE: _ROWS, _ROW: 1}),
                ]
                result = View("work", str(self.parts), {_STATE: _ROWS, _ROW: 1})
                extents = {_STATE: states * parts, _FEATURE: features, _ROW: _ROWS}
                loops.contraction(source, extents, [result], [operands], "add", source.store)
            yield


@lru_cache(maxsize=64)
def _evaluation(shape: _Shape, target: Arithmetic) -> Rendered:
    source, kind = Source(SCALED), type(target).__name__.lower()
    tile, planes = _Tile(source, shape), len(target.zero)
    turned, result = source.buffer("turned", planes), source.buffer("weights", planes)
    source.line(f"low = zeros({_ROWS})")
    with tile.each(with_parts=True):
        source.line(f"peak = zeros({_ROWS})")
        if target is not LOGS:
            source.line(f"peak = logs.finite({tile.line(str(tile.parts))})")
            with source.block(f"for part in range(1, {shape.states * shape.parts})"):
                source.line(f"peak = maximum({tile.line(f'{tile.parts} + part * {_ROWS}')}, peak)")
            source.line(f"store(work, {_ROWS}, peak)")
            with source.block("for row in range(filled)"):
                shifts = source.array("shifts", "float64")
                source.line(f"{shifts}[tile + row] = work[0][{_ROWS} + row]")
        with source.block(f"for state in range({shape.states})"):
            for part, loop in (("0", "if True"), ("part", f"for part in range(1, {shape.parts})")):
                with source.block(loop):
                    weight = f"{kind}.from_log(below)"
                    source.line(
                        f"below = add({tile.line(tile.part_index(part))}, logs.inverse(peak))",
                        "low = minimum(low, logs.positive(below))",
                        f"total = {weight if part == '0' else f'{kind}.add(total, {weight})'}",
                    )
            source.line(f"store({turned}, state * {_PITCH}, total)")
        with source.block("for row in range(filled)"):
            origin = View(turned, "row", {_STATE: _PITCH})
            goal = View(result, f"(tile + row) * {shape.states}", {_STATE: 1})
            loops.contraction(
                source, {_STATE: shape.states}, [goal], [[origin]], "add", source.store
            )
    source.line(f"store({source.buffer('lowest')}, 0, minimum_across(low))")
    return source.finish()


@lru_cache(maxsize=64)
def _summation(shape: _Shape) -> Rendered:
    """Render the kernel that sums each feature, weighted by each part's share of the posterior."""
    source = Source(SCALED)
    tile, (states, parts, features, _) = _Tile(source, shape), shape
    turned, sums = source.buffer("turned"), source.array("sums", "float64")
    posterior, own = source.array("posterior", "float64"), tile.part_index("part")
    with tile.each(with_parts=parts > 1):
        with source.block(f"for row in range({_ROWS})"):
            source.line(f"at = (tile + min(row, filled - 1)) * {states}")
            with source.block(f"for state in range({states})"):
                weight = f"{posterior}[at + state] if row < filled else 0.0"
                source.line(f"{turned}[0][state * {_PITCH} + row] = {weight}")
        with source.block(f"for state in range({states})"):
            source.line(f"weight = load({turned}, state * {_PITCH}, {_ROWS}, 1)")
            if parts > 1:
                source.line(f"peak = logs.zeros({_ROWS})", f"total = zeros({_ROWS})")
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
                    feature = tile.line(f"{tile.features} + f * {_ROWS}")
                    place = f"{sums}[(state * {parts} + part) * {features} + f]"
                    source.line(f"{place} += first(add_across(times(share, {feature})))")
    return source.finish()


@lru_cache(maxsize=64)
def _conversion(size: int, target: Arithmetic) -> Rendered:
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
