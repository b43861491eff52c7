"""The LLVM instructions of the operations in `scalars`."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from dagmm.engine.jit.code.vectors import DOUBLE, WORD


def emit(builder: Any, name: str, values: list[Any]) -> Any:
    """Return an operation's result. A name that is not listed here is one of C's <math.h>."""
    match name:
        case "ashr":
            return builder.ashr(*values)
        case "==":
            return builder.fcmp_ordered(name, *values)
        case "!=":
            return builder.fcmp_unordered(name, *values)
        case "float":
            return builder.sitofp(*values, DOUBLE)
        case "int":  # a plain conversion of NaN, or of a huge float, would be undefined
            return _call(builder, "llvm.fptosi.sat.i64.f64", WORD, values)
        case "peek":  # these three act on the int64 at an address, in one order for all threads
            return builder.load_atomic(_word_at(builder, *values), "seq_cst", 8)
        case "swap":
            return builder.atomic_rmw("xchg", _word_at(builder, values[0]), values[1], "seq_cst")
        case "swap_if":  # returns whether it held the first number, and so now holds the second
            found = builder.cmpxchg(_word_at(builder, values[0]), *values[1:], "seq_cst")
            return builder.extract_value(found, 1)
        case "call" | "call_int":  # the C function at an address, which returns a float or an int64
            address, *arguments = values
            result = DOUBLE if name == "call" else WORD
            kind = ir.FunctionType(result, [each.type for each in arguments])
            return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
    return _call(builder, name, DOUBLE, values)


def _word_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, WORD.as_pointer())


def _call(builder: Any, name: str, result: Any, values: list[Any]) -> Any:
    module, kind = builder.module, ir.FunctionType(result, [each.type for each in values])
    return builder.call(module.globals.get(name) or ir.Function(module, kind, name), values)
