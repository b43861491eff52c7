"""The vocabulary of generated kernels: loads, stores and arithmetic on packs of numbers."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, reduce
from types import ModuleType
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from dagmm.engine.jit import arithmetic
from dagmm.engine.jit.bounds import Span, addresses
from dagmm.engine.jit.vectors import Pack, Vector, chunks

_UNARY = ("inverse", "settle", "positive", "finite")
_literal = intrinsic(prefer_literal=True)


def _are_literal(*arguments: Any) -> bool:
    return all(isinstance(argument, types.IntegerLiteral) for argument in arguments)


def _chunk_addresses(
    context: Any, builder: Any, buffer: Any, index: Any, width: int, stride: int
) -> list[list[Any]]:
    """Return where each chunk of a pack starts in each plane."""
    planes = cgutils.unpack_tuple(builder, buffer)
    firsts = addresses(context, builder, planes, index, (width - 1) * stride)
    return [
        [builder.gep(first, [index.type(start * stride)]) for first in firsts]
        for start, _ in chunks(width)
    ]


@cache
def pointers(checked: bool) -> tuple[Any, Any, Any]:
    """Return the intrinsics that make pointers: raw ones, or spans if every access is `checked`."""
    pointer_type = Span if checked else types.CPointer

    def pointer_value(builder: Any, start: Any, size: Any) -> Any:
        return cgutils.make_anonymous_struct(builder, [start, size]) if checked else start

    def buffer_value(builder: Any, starts: list[Any], size: Any) -> Any:
        return cgutils.pack_array(builder, [pointer_value(builder, at, size) for at in starts])

    @intrinsic
    def pointer(typing: Any, array: Any) -> Any:
        """Return an array's address, to index without Numba's check for negative indexes."""

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            fields = context.make_array(array)(context, builder, values[0])
            return pointer_value(builder, fields.data, fields.nitems)

        return pointer_type(array.dtype)(array), build

    @_literal
    def planes(typing: Any, array: Any, count: Any) -> Any:
        """Return a flat array as a buffer of `count` equal planes."""
        if not _are_literal(count):
            return None

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            fields = context.make_array(array)(context, builder, values[0])
            size = builder.sdiv(fields.nitems, fields.nitems.type(count.literal_value))
            starts = [builder.mul(size, size.type(plane)) for plane in range(count.literal_value)]
            return buffer_value(builder, [builder.gep(fields.data, [at]) for at in starts], size)

        return types.UniTuple(pointer_type(types.float64), count.literal_value)(array, count), build

    @_literal
    def stack(typing: Any, size: Any, count: Any) -> Any:
        """Return a buffer on the stack, which the compiler may keep in registers."""
        if not _are_literal(size, count):
            return None

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind = ir.ArrayType(ir.DoubleType(), size.literal_value)
            spaces = [cgutils.alloca_once(builder, kind) for _ in range(count.literal_value)]
            starts = [cgutils.gep(builder, space, 0, 0) for space in spaces]
            return buffer_value(builder, starts, cgutils.intp_t(size.literal_value))

        return types.UniTuple(pointer_type(types.float64), count.literal_value)(size, count), build

    return pointer, planes, stack


@_literal
def load(typing: Any, buffer: Any, index: Any, width: Any, stride: Any) -> Any:
    """Return `width` numbers from `index` on. Stride 0 repeats one."""
    if not _are_literal(width, stride):
        return None
    result, step = Pack(width.literal_value, len(buffer)), stride.literal_value

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = _chunk_addresses(context, builder, values[0], values[1], result.width, step)
        numbers = [
            tuple(Vector.load(builder, address, length, step) for address in chunk)
            for chunk, (_, length) in zip(places, chunks(result.width), strict=True)
        ]
        return result.pack(builder, numbers)

    return result(buffer, types.intp, width, stride), build


@intrinsic
def store(typing: Any, buffer: Any, index: Any, pack: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = _chunk_addresses(context, builder, values[0], values[1], pack.width, 1)
        for chunk, number in zip(places, pack.unpack(builder, values[2]), strict=True):
            for address, plane in zip(chunk, number, strict=True):
                plane.store(address)
        return context.get_dummy_value()

    return types.none(buffer, types.intp, pack), build


@intrinsic
def first(typing: Any, pack: Any) -> Any:
    """Return the first lane of a one-plane pack, as a float."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return pack.unpack(builder, values[0])[0][0].first()

    return types.float64(pack), build


@intrinsic
def find(typing: Any, pack: Any, wanted: Any) -> Any:
    """Return the first lane that equals the `wanted` number, or 0. A pack has at most 64."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        number, found = wanted.unpack(builder, values[1])[0][0], word(0)
        for (start, length), (lanes,) in zip(
            chunks(pack.width), pack.unpack(builder, values[0]), strict=True
        ):
            equal = builder.fcmp_ordered("==", lanes.value, number.pick([0] * length).value)
            bits = builder.zext(builder.bitcast(equal, ir.IntType(length)), word)
            found = builder.or_(found, builder.shl(bits, word(start)))
        return builder.and_(builder.cttz(found, ir.IntType(1)(0)), word(63))

    return types.int64(pack, wanted), build


@intrinsic
def probably(typing: Any, value: Any, guess: Any) -> Any:
    """Return `value`, by a branch that lets the processor run on with `guess` meanwhile."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def hidden(number: Any) -> Any:  # or the optimiser would remove the branch
            return builder.asm(
                ir.FunctionType(number.type, [number.type]), "", "=r,0", [number], True
            )

        result = cgutils.alloca_once_value(builder, values[1])
        with builder.if_then(builder.icmp_signed("!=", hidden(values[0]), values[1]), likely=False):
            builder.store(hidden(values[0]), result)
        return builder.load(result)

    return types.int64(types.int64, types.int64), build


def _elementwise(formula: Callable[..., Any], result_planes: int, operands: int) -> Any:
    """Return an intrinsic that applies `formula` lane by lane. A pack of width 1 is repeated."""

    def typed(*packs: Any) -> Any:
        result = Pack(max(pack.width for pack in packs), result_planes)
        lengths = [length for _, length in chunks(result.width)]

        def spread(builder: Any, pack: Pack, value: Any) -> list[Any]:
            numbers = pack.unpack(builder, value)
            if pack.width == result.width:
                return numbers
            return [tuple(plane.pick([0] * n) for plane in numbers[0]) for n in lengths]

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            columns = [spread(builder, *pair) for pair in zip(packs, values, strict=True)]
            return result.pack(builder, [formula(*row) for row in zip(*columns, strict=True)])

        return result(*packs), build

    if operands == 1:
        return intrinsic(lambda typing, a: typed(a))
    return intrinsic(lambda typing, a, b: typed(a, b))


def _across(formula: Callable[..., Any]) -> Any:
    """Return an intrinsic that folds a pack's lanes into one with `formula`."""

    @intrinsic
    def fold(typing: Any, pack: Any) -> Any:
        result = Pack(1, pack.planes)

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            numbers = pack.unpack(builder, values[0])
            for length in (8, 4, 2):
                if same := [number for number in numbers if number[0].length == length]:
                    merged, half = reduce(formula, same), length // 2
                    numbers = [number for number in numbers if number[0].length < length]
                    for lanes in (range(half), range(half, length)):
                        numbers.append(tuple(plane.pick(lanes) for plane in merged))
            return result.pack(builder, [reduce(formula, numbers)])

        return result(pack), build

    return fold


def _zeros(zero: tuple[float, ...]) -> Any:
    @_literal
    def zeros(typing: Any, width: Any) -> Any:
        if not _are_literal(width):
            return None
        result = Pack(width.literal_value, len(zero))

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            numbers = [
                tuple(Vector.filled(builder, length, ir.DoubleType()(part)) for part in zero)
                for _, length in chunks(result.width)
            ]
            return result.pack(builder, numbers)

        return result(width), build

    return zeros


@cache
def operations(name: str) -> ModuleType:
    """Return the intrinsics of the arithmetic with this name. Those it lacks fail if used."""
    system = getattr(arithmetic, name)
    count = len(system.zero)

    def method(name: str) -> Callable[..., Any]:
        return lambda *numbers: getattr(system, name)(*numbers)

    def to_float(name: str) -> Callable[..., Any]:
        return lambda number: (method(name)(number),)

    module = ModuleType(name)  # Numba can look up a module's attributes
    vars(module).update(
        zeros=_zeros(system.zero),
        from_log=_elementwise(lambda logs: system.from_log(logs[0]), count, 1),
        **{n: _elementwise(method(n), count, 2) for n in ("times", "add", "maximum", "minimum")},
        **{n: _elementwise(method(n), count, 1) for n in _UNARY},
        **{n: _elementwise(to_float(n), 1, 1) for n in ("plain", "logarithm", "magnitude")},
        **{f"{n}_across": _across(method(n)) for n in ("add", "maximum", "minimum")},
    )
    return module
