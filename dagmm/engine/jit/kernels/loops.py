"""Build one contraction as a nest of loops around vector arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from math import prod
from operator import mul
from typing import Any, NamedTuple

from dagmm.compiler import TILE, Axis
from dagmm.engine.jit.code import Buffer, Builder, Number, Size, constant
from dagmm.engine.jit.code.machine import target
from dagmm.engine.jit.code.tree import Combine

WIDEST = 64
"""The most numbers in a vector loop's tile: eight registers, which hide any latency."""
_FEWEST_SIDES = 3  # with fewer, loading a vector takes longer than its multiplications
_UNROLLED = 256  # products; LLVM would take minutes to unroll a chain of larger contractions


class View(NamedTuple):
    """Where a tensor's numbers are: a buffer, a first index, and each axis's stride.

    The index is `Lanes` if each lane's numbers lie apart, where a contraction cannot reach them.
    """

    buffer: Buffer
    base: Any
    strides: Mapping[Axis, Size]


class Loop(NamedTuple):
    """A loop's length, and how far it moves the result and then each operand."""

    extent: Size
    strides: tuple[Size, ...]


Write = Callable[[View, Any, Number], None]
"""Adds the statements that put a finished value at an index of a view."""
Products = Callable[[Sequence[Size], int], list[Number]]
"""From an index for each view and a width: each side's product of operands there."""


def storing(code: Builder, convert: Callable[[Number], Number] = lambda value: value) -> Write:
    """Return the usual way to write."""
    return lambda view, index, value: code.store(view.buffer, index, convert(value))


def contraction(
    code: Builder,
    extents: Mapping[Axis, Size],
    result: View,
    operands: Sequence[View],
    combine: Combine,
    write: Write,
    convert: Callable[[Number], Number] = lambda product: product,
) -> None:
    """Add `result = combine(convert(product of operands))`, over the axes that the result lacks."""
    views = [result, *operands]
    kept = _loops(extents, views, list(result.strides))
    reduced = _loops(extents, views, [axis for axis in extents if axis not in result.strides])
    # Vectors run along the result's last axis, unless only an eliminated one is contiguous.
    across = bool(reduced) and _contiguous(reduced[-1]) and not (kept and _contiguous(kept[-1]))
    inner = reduced if across else kept
    fixed = inner and (isinstance(inner[-1].extent, int) or _contiguous(inner[-1]))
    vector = inner.pop() if fixed else Loop(1, (1,) * len(views))
    arithmetic = operands[0].buffer.arithmetic
    planes = len(arithmetic.zero) if arithmetic else 1
    room = target().register_floats // planes
    widest, most = min(WIDEST, max(room // 4 * 4, 2)), 1
    if reduced and kept and not across:
        widest, most = _block(kept[-1], vector, widest, room)
    beside = kept.pop() if most > 1 else Loop(1, (0,) * len(views))

    def product(at: Sequence[Size], width: int) -> Number:
        return convert(_product(operands, at[1:], vector.strides[1:], width))

    def products(sides: int, at: Sequence[Size], width: int) -> list[Number]:
        return [product(moved(at, beside, side), width) for side in range(sides)]

    large = prod(x for x in extents.values() if isinstance(x, int)) > _UNROLLED
    with nest(code, kept, [0] * len(views), rolled=large) as outer:
        if across:
            total = _fold(code, reduced, vector, widest, outer, combine, product)
            write(result, result.base + outer[0], total)
            return
        for corner, sides in _tiles(code, beside, most, outer):
            for at, width in _tiles(code, vector, widest, corner):
                chains, own = _chains(sides * width * planes), partial(products, sides)
                totals = _accumulate(code, reduced, at, combine, width, chains, own)
                for side, total in enumerate(totals):
                    write(result, result.base + moved(at, beside, side)[0], total)


def _block(beside: Loop, vector: Loop, widest: int, room: int) -> tuple[int, int]:
    """Return a tile's width, and how many turns of another loop to sum side by side with it.

    They share their loads. The turns are dealt evenly, so that few are left over.
    """
    if not (isinstance(beside.extent, int) and isinstance(vector.extent, int)):
        return widest, 1
    width = min(vector.extent, max(room // _FEWEST_SIDES // TILE, 1) * TILE)
    most = max(room // (TILE * (width // TILE + (width % TILE).bit_count())), 1)
    return width, -(-beside.extent // -(-beside.extent // most))


def _product(
    views: Sequence[View], at: Sequence[Size], strides: Sequence[Size], width: int
) -> Number:
    """Multiply the operands that stay the same along the vector first, since that is cheaper."""
    steady, varying = list[Number](), list[Number]()
    for view, index, stride in zip(views, at, strides, strict=True):
        assert isinstance(stride, int)
        if stride:
            varying.append(view.buffer.load(view.base + index, width, stride))
        else:
            repeats = 1 if steady or any(strides) else width
            steady.append(view.buffer.load(view.base + index, repeats, 0))
    return reduce(mul, [*steady, *varying])


def _identity(combine: Combine, like: Number) -> Number:
    zero = constant(like.arithmetic, like.arithmetic.zero, like.width)
    return zero.positive() if combine == "minimum" else zero


def _chains(floats: int) -> int:
    """Return how many partial sums hide the four cycles that adding to one of this size takes."""
    return 4 if floats <= 16 else 2 if floats <= 32 else 1


def _fold(
    code: Builder,
    loops: Sequence[Loop],
    vector: Loop,
    widest: int,
    at: Sequence[Size],
    combine: Combine,
    product: Callable[[Sequence[Size], int], Number],
) -> Number:
    """Reduce over `loops` and along the vector itself, to one number."""
    if not loops and isinstance(vector.extent, int) and vector.extent <= widest:
        return code.let("folded", product(at, vector.extent).across(combine))
    # Whole tiles are folded lane by lane, and their lanes only at the end.
    full = _full_width(vector.extent, widest)
    rest, lanes = (code.variable("sum", _identity(combine, product(at, n))) for n in (1, full))
    with nest(code, loops, at) as middle:
        for index, width in _tiles(code, vector, widest, middle):
            value = product(index, width)
            total, own = (lanes, value) if width == full else (rest, value.across(combine))
            code.set(total, total.combined(combine, own))
    return code.let("folded", rest.combined(combine, lanes.across(combine)))


def _accumulate(
    code: Builder,
    loops: Sequence[Loop],
    at: Sequence[Size],
    combine: Combine,
    width: int,
    chains: int,
    products: Products,
) -> list[Number]:
    """Reduce over `loops` in several chains of partial sums, to a vector for each side."""
    if not loops:
        return products(at, width)
    *outer, last = loops
    extent = last.extent
    chains = min(chains, extent // 2 or 1) if isinstance(extent, int) else 1
    # With one loop, each chain starts from its first term.
    sums = [
        [
            code.variable("sum", _identity(combine, value) if outer else value)
            for value in products(moved(at, last, chain), width)
        ]
        for chain in range(chains)
    ]

    def add(chain: int, index: Sequence[Size], counter: Size) -> None:
        values = products(moved(index, last, counter), width)
        for total, value in zip(sums[chain], values, strict=True):
            code.set(total, total.combined(combine, value))

    with nest(code, outer, at) as index:
        rest = range(extent - extent % chains, extent) if isinstance(extent, int) else range(0)
        with code.loop("k", 0 if outer else chains, extent - len(rest), chains) as counter:
            for chain in range(chains):
                add(chain, index, counter + chain)
        for chain, term in enumerate(rest):
            add(chain, index, term)
    return [_balanced(combine, own) for own in zip(*sums, strict=True)]


def _balanced(combine: Combine, values: Sequence[Number]) -> Number:
    half = len(values) // 2
    if not half:
        return values[0]
    return _balanced(combine, values[:half]).combined(combine, _balanced(combine, values[half:]))


def _loops(extents: Mapping[Axis, Size], views: Sequence[View], axes: Sequence[Axis]) -> list[Loop]:
    """Return a loop for each axis, merging neighbours that all views lay out as one."""
    loops: list[Loop] = []
    for axis in axes:
        loop = Loop(extents[axis], tuple(view.strides.get(axis, 0) for view in views))
        if loop.extent == 1:
            continue
        spans = tuple(stride * loop.extent for stride in loop.strides)
        if loops and isinstance(loops[-1].extent, int) and loops[-1].strides == spans:
            loop = Loop(loops.pop().extent * loop.extent, loop.strides)
        loops.append(loop)
    return loops


def _contiguous(loop: Loop) -> bool:
    return set(loop.strides) <= {0, 1}


def moved(at: Sequence[Size], loop: Loop, counter: Size) -> list[Size]:
    return [index + counter * stride for index, stride in zip(at, loop.strides, strict=True)]


@contextmanager
def nest(
    code: Builder, loops: Sequence[Loop], at: Sequence[Size], rolled: bool = False
) -> Iterator[Sequence[Size]]:
    """Open the loops, and yield each view's index inside them. The first may stay `rolled`."""
    with ExitStack() as stack:
        for place, loop in enumerate(loops):
            counter = code.loop("i", 0, loop.extent, rolled=rolled and not place)
            at = moved(at, loop, stack.enter_context(counter))
        yield at


def tiles(
    code: Builder, extent: Size, widest: int, unknown: int = TILE
) -> Iterator[tuple[Size, int]]:
    """Cover a range with a loop of full tiles and then the rest. Yield each start and width.

    If the range is not known yet, tiles are at most `unknown` wide, to keep the rest short.
    """
    if isinstance(extent, int) and extent <= widest:
        yield 0, extent
        return
    widest = _full_width(extent, widest, unknown)
    whole = extent - extent % widest
    with code.loop("j", 0, whole, widest) as counter:
        yield counter, widest
    if not isinstance(extent, int):  # the rest, whose length is not known yet, goes one by one
        with code.loop("j", whole, extent) as counter:
            yield counter, 1
    elif extent % widest:
        yield whole, extent % widest


def pairs(code: Builder, extent: int) -> Iterator[tuple[Size, int]]:
    """Cover a range as `tiles` does, by the two numbers at a time that lanes gather and scatter."""
    return tiles(code, extent, 2)


def _full_width(extent: Size, widest: int, unknown: int = TILE) -> int:
    return min(widest, extent if isinstance(extent, int) else unknown)


def _tiles(
    code: Builder, loop: Loop, widest: int, at: Sequence[Size]
) -> Iterator[tuple[Sequence[Size], int]]:
    return ((moved(at, loop, start), width) for start, width in tiles(code, loop.extent, widest))
