"""Render one contraction as a nest of loops around vector arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from typing import NamedTuple

from dagmm.compiler import Axis
from dagmm.engine.jit.source import Size, Source, View, product, total


class Loop(NamedTuple):
    extent: Size
    strides: tuple[Size, ...]


Write = Callable[[View, str, str, int], None]
"""Emits the code that puts a value of some width at an index of a view."""


@cache
def register_floats() -> int:
    """Return how many floats a loop can hold in registers and still have some to spare."""
    from llvmlite.binding import get_host_cpu_features

    return 128 if get_host_cpu_features().get("avx512f") else 48


def contraction(
    source: Source,
    extents: Mapping[Axis, Size],
    results: Sequence[View],
    operands: Sequence[Sequence[View]],
    combine: str,
    write: Write,
) -> None:
    """Emit `result = combine(product of operands)` over the axes that the result lacks.

    Several results, each with its own operands in the same layout, are worked out side by side,
    so that what they share is loaded once. "scaled.add" sums the products as plain numbers.
    """
    views = [results[0], *operands[0]]
    kept = _loops(extents, views, list(results[0].strides))
    reduced = _loops(extents, views, [axis for axis in extents if axis not in results[0].strides])
    # Vectors run along the result's last axis, unless only an eliminated one is contiguous.
    across = bool(reduced) and _contiguous(reduced[-1]) and not (kept and _contiguous(kept[-1]))
    inner = reduced if across else kept
    vector = (
        inner.pop() if inner and isinstance(inner[-1].extent, int) else Loop(1, (1,) * len(views))
    )
    widest = min(64, register_floats() // (source.planes * len(results)) // 4 * 4)

    def term(side: int, at: Sequence[str], width: int) -> str:
        loads = [
            f"load({view.buffer}, {total(view.base, index)}, {width if stride else 1}, {stride})"
            for view, index, stride in zip(operands[side], at[1:], vector.strides[1:], strict=True)
        ]
        if not any(vector.strides[1:]):
            loads[0] = loads[0].removesuffix("1, 0)") + f"{width}, 0)"
        loads.sort(key=lambda text: not text.endswith(", 0)"))
        weight = reduce(lambda a, b: f"times({a}, {b})", loads)
        return f"plain({weight})" if combine == "scaled.add" else weight

    def finish(at: Sequence[str], values: Sequence[str], width: int) -> None:
        for result, value in zip(results, values, strict=True):
            write(result, total(result.base, at[0]), value, width)

    sides = range(len(results))
    with _nest(source, kept, ["0"] * len(views)) as outer:
        if across:
            sums = [source.fresh("acc") for _ in sides]
            whole = not reduced and int(vector.extent) <= widest
            source.line(*(f"{name} = {_identity(combine, 1)}" for name in sums if not whole))
            with _nest(source, reduced, outer) as middle:
                for at, width in _tiles(source, vector, widest, middle):
                    for side, name in enumerate(sums):
                        folded = f"{combine}_across({term(side, at, width)})"
                        source.line(
                            f"{name} = " + (folded if whole else f"{combine}({name}, {folded})")
                        )
            finish(outer, sums, 1)
            return
        for at, width in _tiles(source, vector, widest, outer):
            chains = 1 if len(results) > 1 else _chains(width * source.planes)
            values = _accumulate(
                source, reduced, at, combine, width, chains,
                lambda index, width=width: [term(side, index, width) for side in sides],  # type: ignore[misc]
            )  # fmt: skip
            finish(at, values, width)


def _identity(combine: str, width: int) -> str:
    forms = {"minimum": "positive(zeros({}))", "scaled.add": "scaled.zeros({})"}
    return forms.get(combine, "zeros({})").format(width)


def _chains(floats: int) -> int:
    """Return how many partial sums hide the latency of adding to one of this size."""
    return 4 if floats <= 16 else 2 if floats <= 32 else 1


def _accumulate(
    source: Source,
    loops: Sequence[Loop],
    at: Sequence[str],
    combine: str,
    width: int,
    chains: int,
    terms: Callable[[Sequence[str]], list[str]],
) -> list[str]:
    """Emit the reduction over `loops`, and return source for each side's total."""
    if not loops:
        return terms(at)
    *outer, last = loops
    extent = last.extent
    chains = min(chains, extent // 2 or 1) if isinstance(extent, int) else 1
    sums = [[source.fresh("acc") for _ in terms(at)] for _ in range(chains)]

    def emit(chain: int, index: Sequence[str], counter: Size, begin: bool = False) -> None:
        for name, value in zip(sums[chain], terms(_moved(index, last, counter)), strict=True):
            source.line(f"{name} = " + (value if begin else f"{combine}({name}, {value})"))

    for chain in range(chains):
        if outer:
            source.line(*(f"{name} = {_identity(combine, width)}" for name in sums[chain]))
        else:
            emit(chain, at, chain, begin=True)
    with _nest(source, outer, at) as index:
        stop = extent - extent % chains if isinstance(extent, int) else extent
        counter = source.fresh("k")
        with source.block(f"for {counter} in range({0 if outer else chains}, {stop}, {chains})"):
            for chain in range(chains):
                emit(chain, index, total(counter, chain))
        for chain, rest in enumerate(range(int(stop), extent) if isinstance(extent, int) else ()):
            emit(chain, index, rest)
    return [_balanced(combine, names) for names in zip(*sums, strict=True)]


def _balanced(combine: str, names: Sequence[str]) -> str:
    half = len(names) // 2
    if not half:
        return names[0]
    return f"{combine}({_balanced(combine, names[:half])}, {_balanced(combine, names[half:])})"


def _loops(extents: Mapping[Axis, Size], views: Sequence[View], axes: Sequence[Axis]) -> list[Loop]:
    """Return a loop for each axis, merging neighbours that all views lay out as one."""
    loops: list[Loop] = []
    for axis in axes:
        loop = Loop(extents[axis], tuple(view.strides.get(axis, 0) for view in views))
        if loop.extent == 1:
            continue
        spans = tuple(product(stride, loop.extent) for stride in loop.strides)
        if loops and isinstance(loops[-1].extent, int) and loops[-1].strides == spans:
            loop = Loop(product(loops.pop().extent, loop.extent), loop.strides)
        loops.append(loop)
    return loops


def _contiguous(loop: Loop) -> bool:
    return isinstance(loop.extent, int) and set(loop.strides) <= {0, 1}


def _moved(at: Sequence[str], loop: Loop, counter: Size) -> list[str]:
    return [total(index, product(counter, s)) for index, s in zip(at, loop.strides, strict=True)]


@contextmanager
def _nest(source: Source, loops: Sequence[Loop], at: Sequence[str]) -> Iterator[Sequence[str]]:
    with ExitStack() as stack:
        for loop in loops:
            counter = source.fresh("i")
            stack.enter_context(source.block(f"for {counter} in range({loop.extent})"))
            at = _moved(at, loop, counter)
        yield at


def _tiles(
    source: Source, loop: Loop, widest: int, at: Sequence[str]
) -> Iterator[tuple[Sequence[str], int]]:
    """Yield the indexes and width of each kind of tile that covers a vector loop."""
    extent = int(loop.extent)
    whole = extent - extent % widest if extent > widest else 0
    if whole:
        counter = source.fresh("j")
        with source.block(f"for {counter} in range(0, {whole}, {widest})"):
            yield _moved(at, loop, counter), widest
    if whole < extent:
        yield _moved(at, loop, whole), extent - whole
