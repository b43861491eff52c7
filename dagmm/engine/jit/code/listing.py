"""Print a kernel in the manner of Python. The text is for reading, and is never run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from dagmm.engine.jit.code.arithmetic import SCALED
from dagmm.engine.jit.code.tree import Buffer, Integer, Number, Statement, spelt_out

_OPERATORS = ("+", "-", "*", "//", "%", "<<", "&", "|", "<", ">", ">=", "==")
_SIGNS = {"times": "*", "add": "+", **{sign: sign for sign in _OPERATORS}}


def listing(arguments: Iterable[Buffer | str], body: list[Statement]) -> str:
    declared = (
        each if isinstance(each, str) else f"{each.name}: {_kind(each)}" for each in arguments
    )
    return "\n".join([f"def kernel({', '.join(declared)}):", *_lines(body, "    ")])


def _kind(buffer: Buffer) -> str:
    return buffer.arithmetic.name if buffer.arithmetic else f"int{buffer.bits}"


def _lines(body: list[Statement], margin: str) -> Iterator[str]:
    for statement in body:
        yield margin + _header(statement)
        yield from _lines(statement.body, margin + "    ")
        if statement.otherwise:
            yield margin + "else:"
            yield from _lines(statement.otherwise, margin + "    ")


def _header(statement: Statement) -> str:
    match spelt_out(statement):
        case "let" | "variable" | "set", name, value:
            return f"{_text(name)} = {_text(value)}"
        case "store", buffer, index, value:
            return f"{_place(buffer, index, getattr(value, 'width', 1), 1)} = {_text(value)}"
        case "scatter", buffer, value, adds, *indexes:
            return f"{_spots(buffer, indexes, value.width)} {'+' * adds}= {_text(value)}"
        case "for" | "rolled" as kind, counter, *span:
            kind = "range" if kind == "for" else kind
            return f"for {_text(counter)} in {kind}({', '.join(map(_text, span))}):"
        case "call", address, *values:
            shown = (each.name if isinstance(each, Buffer) else _text(each) for each in values)
            return f"{_text(address)}({', '.join(shown)})"
        case "return", code:
            return f"return {code}"
        case "if", condition, True:
            return f"if rarely({_text(condition)}):"
    return f"{statement.operation} {_text(statement.operands[0])}:"


def _text(node: Any) -> str:
    if not isinstance(node, Integer | Number):
        return str(node)
    operation, operands = node.operation, node.operands
    if operation in _SIGNS:
        left, right = (
            f"({_text(x)})" if _needs_brackets(node, x, i) else _text(x)
            for i, x in enumerate(operands)
        )
        return f"{left} {_SIGNS[operation]} {right}"
    if operation == "name":
        return operands[0]
    if isinstance(node, Integer):
        if operation == "item":
            return _place(operands[0], operands[1], 1, 1)
    elif operation == "load":
        return _place(operands[0], operands[1], node.width, operands[2])
    elif operation == "gather":
        return _spots(operands[0], operands[1:], node.width)
    elif operation == "constant" and node.arithmetic is SCALED and node.width == 1:
        return str(operands[0])
    elif operation in ("constant", "from_log"):
        operation = f"{node.arithmetic.name}.{operation}<{node.width}>"
    return f"{operation}({', '.join(map(_text, operands))})"


def _needs_brackets(node: Integer | Number, operand: Any, place: int) -> bool:
    outer, inner = _SIGNS[node.operation], _SIGNS.get(getattr(operand, "operation", ""))
    tighter = (inner == "*" and outer != "*") or (inner == "+" and outer in ("<", ">", ">=", "=="))
    return bool(inner) and not tighter and not (place == 0 and inner == outer)


def _spots(buffer: Buffer, indexes: Sequence[Any], width: int) -> str:
    return _place(buffer, f"[{', '.join(map(_text, indexes))}]", width // len(indexes), 1)


def _place(buffer: Buffer, index: Any, width: int, stride: int) -> str:
    """Write `width` numbers from an index as buffer[index, width], with any other stride after."""
    name = buffer.name if buffer.size is None else f"{buffer.name}<{buffer.size}>"
    shown = [_text(index), width, stride][: 1 if width == 1 else 2 if stride == 1 else 3]
    return f"{name}[{', '.join(map(str, shown))}]"
