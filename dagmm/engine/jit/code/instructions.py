"""Turn a kernel's tree into LLVM instructions, with llvmlite, the back end of Numba.

The tree is already typed and vectorised, so Numba's front end would have nothing to add but the
second that it takes to start.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

from llvmlite import ir

from dagmm.engine.jit.code.builder import Function
from dagmm.engine.jit.code.entry import add_entry
from dagmm.engine.jit.code.functions import FUNCTIONS
from dagmm.engine.jit.code.machine import BODY, OUT_OF_BOUNDS
from dagmm.engine.jit.code.scalar_instructions import emit
from dagmm.engine.jit.code.tree import Buffer, Integer, Number, Size, Statement, spelt_out
from dagmm.engine.jit.code.vectors import DOUBLE, WORD, Vector, chunks

Pack = list[tuple[Vector, ...]]
"""A `Number`'s value: for each chunk of its width, a vector for each plane."""

_CACHE_LINE = 64  # bytes
_TRUTH = ir.IntType(1)
_EXACT = {"+": "add", "-": "sub", "*": "mul"}
_ARITHMETIC = {
    "//": "udiv",
    "%": "urem",
    "&": "and_",
    "|": "or_",
    "<<": "shl",
}


def module_of(function: Function, checked: bool) -> ir.Module:
    """Return the kernel with its entry from Python. If `checked`, each access tests its bounds."""
    module = ir.Module()
    kinds = [kind for each in function.arguments for kind in (_type_of(each), WORD)]
    body = ir.Function(module, ir.FunctionType(WORD, kinds), BODY)
    body.attributes.add("noinline")
    _Emitter(function, body, checked)
    add_entry(module, body, function.arguments)
    return module


def _type_of(argument: Buffer | str) -> Any:
    if isinstance(argument, str):
        return WORD
    return (DOUBLE if argument.arithmetic else ir.IntType(argument.bits)).as_pointer()


class _Emitter:
    """Writes a function that takes each argument as a value or an address, and then its bytes."""

    def __init__(self, function: Function, target: ir.Function, checked: bool) -> None:
        self.checked = checked
        self.prologue = ir.IRBuilder(target.append_basic_block())
        start = target.append_basic_block()
        self.builder = ir.IRBuilder(start)
        self.values: dict[str, Any] = {}
        self.cells: dict[str, Any] = {}  # on the stack, for what can change
        self.buffers: dict[str, tuple[list[Any], Any]] = {}
        for place, argument in enumerate(function.arguments):
            self._take(argument, *target.args[2 * place : 2 * place + 2])
        self._block(function.body)
        self.builder.ret(WORD(0))
        self.prologue.branch(start)

    def _take(self, argument: Buffer | str, first: Any, size: Any) -> None:
        if isinstance(argument, str):
            self.values[argument] = first
            return
        first.add_attribute("noalias")  # so that a store does not make the loops load all again
        setup, count = self.prologue, len(argument.arithmetic.zero) if argument.arithmetic else 1
        length = setup.udiv(size, WORD(count * argument.bits // 8))
        later = [setup.gep(first, [setup.mul(length, WORD(plane))]) for plane in range(1, count)]
        self.buffers[argument.name] = [first, *later], length

    # Statements

    def _block(self, statements: list[Statement]) -> None:
        """Emit the instructions of some statements."""
        builder = self.builder
        for statement in statements:
            _, _, body, otherwise = statement
            match spelt_out(statement):
                case "let", name, value:
                    self.values[name.operands[0]] = self._value(value)
                case "variable" | "set", name, value:
                    self._set(name, value)
                case "store", buffer, index, value:
                    self._store(buffer, index, value)
                case "scatter", buffer, value, adds, *indexes:
                    self._scatter(buffer, indexes, value, adds)
                case "call", address, *values:
                    self._call(address, values)
                case "return", code:
                    builder.ret(WORD(code))
                case "if", condition, rarely:
                    with builder.if_else(
                        self._truth(condition), False if rarely else None
                    ) as branches:
                        for branch, inner in zip(branches, (body, otherwise), strict=True):
                            with branch:
                                self._block(inner)
                case "while", condition:
                    self._repeat(condition, body)
                case "for" | "rolled" as kind, counter, start, stop, step:
                    self._set(counter, start)
                    end = Integer("name", (f"{counter.operands[0]} end",))
                    self.values[end.operands[0]] = self._integer(stop)
                    onward = Statement("set", (counter, counter + step), [], [])
                    going = counter < end if step > 0 else counter > end
                    self._repeat(going, [*body, onward], kind == "rolled")

    def _call(self, address: Integer, values: list[Buffer | Size]) -> None:
        builder, words = self.builder, []
        for value in values:
            if isinstance(value, Buffer):
                planes, length = self.buffers[value.name]
                words += [planes[0], builder.mul(length, WORD(len(planes) * value.bits // 8))]
            else:
                words += [self._integer(value), WORD(0)]
        kind = ir.FunctionType(WORD, [word.type for word in words]).as_pointer()
        failure = builder.call(builder.inttoptr(self._integer(address), kind), words)
        with builder.if_then(builder.icmp_signed("!=", failure, WORD(0)), likely=False):
            builder.ret(failure)

    def _repeat(self, condition: Integer, body: list[Statement], rolled: bool = False) -> None:
        builder = self.builder
        test, inside, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(self._truth(condition), inside, after)
        builder.position_at_end(inside)
        self._block(body)
        again, module = builder.branch(test), builder.module
        if rolled:  # LLVM knows a loop's options by a node whose first operand is itself
            option = module.add_metadata(["llvm.loop.unroll.disable"])
            node = ir.MDValue(module, [], str(len(module.metadata)))
            node.operands = (node, option)
            again.set_metadata("llvm.loop", node)
        builder.position_at_end(after)

    def _set(self, variable: Integer | Number, value: Any) -> None:
        if isinstance(variable, Integer):
            parts = [self._integer(value)]
        else:
            parts = [
                plane.value for chunk in self._spread(value, variable.width) for plane in chunk
            ]
        name = variable.operands[0]
        if name not in self.cells:
            self.cells[name] = [self.prologue.alloca(part.type) for part in parts]
        for part, cell in zip(parts, self.cells[name], strict=True):
            self.builder.store(part, cell)

    def _store(self, buffer: Buffer, index: Size, value: Any) -> None:
        if not isinstance(value, Number):
            item = self.builder.trunc(self._integer(value), ir.IntType(buffer.bits))
            self.builder.store(item, self._addresses(buffer, index, 0)[0])
            return
        pack, addresses = self._pack(value), self._addresses(buffer, index, value.width - 1)
        for (start, _), chunk in zip(chunks(value.width), pack, strict=True):
            for address, plane in zip(addresses, chunk, strict=True):
                plane.store(self._after(address, start))

    def _scatter(self, buffer: Buffer, indexes: list[Size], value: Number, adds: bool) -> None:
        pack = self._pack(value)
        by_lane = zip(
            *(Vector.apart(list(plane)) for plane in zip(*pack, strict=True)), strict=True
        )
        for index, parts in reversed(list(zip(indexes, by_lane, strict=True))):
            for address, part in zip(
                self._addresses(buffer, index, len(pack) - 1), parts, strict=True
            ):
                (part + Vector.load(self.builder, address, len(pack), 1) if adds else part).store(
                    address
                )

    # Memory

    def _addresses(self, buffer: Buffer, index: Size, reach: int) -> list[Any]:
        """Return an item's address in each plane, to access it and `reach` items more."""
        builder, place = self.builder, self._integer(index)
        if buffer.name not in self.buffers:
            assert buffer.arithmetic and buffer.size
            kind, setup = ir.ArrayType(DOUBLE, buffer.size), self.prologue
            spaces = [setup.alloca(kind) for _ in buffer.arithmetic.zero]
            for space in spaces:
                space.align = _CACHE_LINE
            planes = [setup.gep(space, [WORD(0)] * 2) for space in spaces]
            self.buffers[buffer.name] = planes, WORD(buffer.size)
        planes, length = self.buffers[buffer.name]
        if self.checked:  # as an unsigned number, a negative index is too large as well
            ends = (place, builder.add(place, WORD(reach)))
            outside = builder.or_(*(builder.icmp_unsigned(">=", end, length) for end in ends))
            with builder.if_then(outside, likely=False):
                builder.ret(WORD(OUT_OF_BOUNDS))
        return [builder.gep(plane, [place], inbounds=True) for plane in planes]

    def _after(self, address: Any, items: int) -> Any:
        return self.builder.gep(address, [WORD(items)], inbounds=True) if items else address

    # Expressions

    def _value(self, node: Integer | Number) -> Any:
        return self._pack(node) if isinstance(node, Number) else self._integer(node)

    def _truth(self, node: Integer) -> Any:
        value = self._scalar(node)
        return value if value.type == _TRUTH else self.builder.icmp_signed("!=", value, WORD(0))

    def _integer(self, node: Size) -> Any:
        value = self._scalar(node)
        return self.builder.zext(value, WORD) if value.type == _TRUTH else value

    def _scalar(self, node: Size) -> Any:
        """Return a 64-bit integer, or for a comparison one bit."""
        if not isinstance(node, Integer):
            return WORD(int(node))
        builder = self.builder
        match spelt_out(node):
            case "name", name:
                return self.values[name] if name in self.values else builder.load(*self.cells[name])
            case "item", buffer, index:
                return builder.sext(builder.load(self._addresses(buffer, index, 0)[0]), WORD)
            case "choose", condition, *options:
                return builder.select(self._truth(condition), *map(self._integer, options))
            case "find", weights, wanted:
                first = builder.cttz(self._bits("==", weights, wanted), _TRUTH(0))
                return builder.and_(first, WORD(63))
            case "above", weights, others:
                return self._bits(">", weights, others)
            case "scalar", name, *operands:
                return self._apply(name, operands)
            case sign, Number() as left, right if left.width > 1:
                return self._bits(sign, left, right)
            case sign, Number() as left, right:
                return builder.fcmp_ordered(
                    sign, *(self._pack(x)[0][0].first() for x in (left, right))
                )
        operation, (left, right) = node.operation, map(self._integer, node.operands)
        if operation == "probably":
            return self._probably(left, right)
        if operation in ("min", "max"):
            wins = builder.icmp_signed("<" if operation == "min" else ">", left, right)
            return builder.select(wins, left, right)
        if operation in _EXACT:  # promising no overflow lets loops count in addresses
            return getattr(builder, _EXACT[operation])(left, right, flags=["nsw"])
        if operation in _ARITHMETIC:
            return getattr(builder, _ARITHMETIC[operation])(left, right)
        return builder.icmp_signed(operation, left, right)

    def _apply(self, name: str, operands: list[Any]) -> Any:
        values = [
            self._pack(x)[0][0].first() if isinstance(x, Number) else self._integer(x)
            for x in operands
        ]
        return emit(self.builder, name, values)

    def _bits(self, sign: str, weights: Number, others: Number) -> Any:
        """Return a bit for each weight, set where the comparison holds."""
        builder, found = self.builder, WORD(0)
        sides = self._pack(weights), self._spread(others, weights.width)
        for (start, length), (left,), (right,) in zip(chunks(weights.width), *sides, strict=True):
            holds = builder.fcmp_ordered(sign, left.value, right.value)
            bits = builder.zext(builder.bitcast(holds, ir.IntType(length)), WORD)
            found = builder.or_(found, builder.shl(bits, WORD(start)))
        return found

    def _probably(self, value: Any, guess: Any) -> Any:
        builder, result = self.builder, self.prologue.alloca(WORD)

        def hidden(number: Any) -> Any:  # or the optimiser would remove the branch
            return builder.asm(ir.FunctionType(WORD, [WORD]), "", "=r,0", [number], True)

        builder.store(guess, result)
        with builder.if_then(builder.icmp_signed("!=", hidden(value), guess), likely=False):
            builder.store(hidden(value), result)
        return builder.load(result)

    def _pack(self, node: Number) -> Pack:
        """Return the vectors that hold a number: for each chunk of its width, one a plane."""
        builder, arithmetic, spans = self.builder, node.arithmetic, chunks(node.width)
        match spelt_out(node):
            case "name", name if name in self.values:
                return self.values[name]
            case "name", name:
                planes = (Vector(builder, builder.load(cell)) for cell in self.cells[name])
                return list(zip(*[planes] * len(arithmetic.zero), strict=True))
            case "constant", *parts:
                return [tuple(Vector.filled(builder, n, x) for x in parts) for _, n in spans]
            case "load", buffer, index, stride:
                addresses = self._addresses(buffer, index, (node.width - 1) * stride)
                return [
                    tuple(
                        Vector.load(builder, self._after(a, at * stride), n, stride)
                        for a in addresses
                    )
                    for at, n in spans
                ]
            case "gather", buffer, *indexes:
                count = node.width // len(indexes)
                by_lane = (self._addresses(buffer, index, count - 1) for index in indexes)
                by_plane = zip(*by_lane, strict=True)
                return list(
                    zip(
                        *(Vector.gather(builder, list(own), count) for own in by_plane), strict=True
                    )
                )
            case "where", lanes, *options:
                bits, sides = self._integer(lanes), (self._spread(x, node.width) for x in options)
                return [
                    tuple(yes.where(bits, no) for yes, no in zip(*chunk, strict=True))
                    for chunk in zip(*sides, strict=True)
                ]
            case "scalar", name, *operands:
                lone, value = ir.VectorType(DOUBLE, 1)(None), self._apply(name, operands)
                return [(Vector(builder, builder.insert_element(lone, value, WORD(0))),)]
            case "across", operation, weights:
                return [_folded(getattr(arithmetic, operation), self._pack(weights))]
            case "register", weights, number:
                return [self._pack(weights)[number]]
            case "registers", weights:
                return [reduce(arithmetic.add, self._pack(weights))]
            case "function", name, *operands:
                chunked = zip(*(self._spread(x, node.width) for x in operands), strict=True)
                return [(FUNCTIONS[name](*(planes[0] for planes in own)),) for own in chunked]
            case "from_log", logs:
                return [arithmetic.from_log(*chunk) for chunk in self._pack(logs)]
        formula = getattr(node.operands[0].arithmetic, node.operation)
        results = map(formula, *(self._spread(operand, node.width) for operand in node.operands))
        return [(result,) if isinstance(result, Vector) else result for result in results]

    def _spread(self, node: Number, width: int) -> Pack:
        pack = self._pack(node)
        if node.width == width:
            return pack
        if node.width > 1:
            return pack * (width // node.width)
        repeated = {
            n: tuple(plane.pick([0] * n) for plane in pack[0]) for n in dict(chunks(width)).values()
        }
        return [repeated[length] for _, length in chunks(width)]


def _folded(formula: Any, pack: Pack) -> tuple[Vector, ...]:
    """Combine chunks of a length, and halve the result, until one number is left."""
    for length in (8, 4, 2):
        if same := [chunk for chunk in pack if chunk[0].length == length]:
            merged, half = reduce(formula, same), length // 2
            pack = [chunk for chunk in pack if chunk[0].length < length]
            for lanes in (range(half), range(half, length)):
                pack.append(tuple(plane.pick(lanes) for plane in merged))
    return reduce(formula, pack)
