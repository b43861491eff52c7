"""The way into a kernel from Python: check and unpack a tuple of arguments, and drop the GIL.

Through ctypes each array would cost a microsecond, which a small query cannot spare.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from dagmm.engine.jit.code.machine import ENTRY, RUN, WRONG_ARGUMENT
from dagmm.engine.jit.code.tree import Buffer
from dagmm.engine.jit.code.vectors import WORD

_BYTE, _INT = ir.IntType(8), ir.IntType(32)
_ADDRESS = _BYTE.as_pointer()
# Python's `Py_buffer`, and the fields of it that are read.
_VIEW = ir.LiteralStructType([_ADDRESS, _ADDRESS, WORD, WORD, _INT, _INT, *[_ADDRESS] * 5])
_DATA, _BYTES, _ITEM_BYTES, _FORMAT = 0, 2, 3, 6
_CONTIGUOUS_WITH_FORMAT = 0x3C  # PyBUF_C_CONTIGUOUS | PyBUF_FORMAT
_FOREIGN_ORDER = ">" if sys.byteorder == "little" else "<"
_FLOATS = 1  # added to the bytes of an item, to make an argument's kind. An integer's is 0


def add_entry(module: ir.Module, body: ir.Function, arguments: Sequence[Buffer | str]) -> None:
    """Add the functions `ENTRY` and `RUN`.

    The first makes two words of each of a tuple's items, and the second hands those to `body`.
    Given an address for the words, the first only writes them there, for another thread to run.
    """
    run = _add_run(module, body)
    kinds = [
        0 if isinstance(each, str) else each.bits // 8 + _FLOATS * bool(each.arithmetic)
        for each in arguments
    ]
    table = ir.GlobalVariable(module, ir.ArrayType(_BYTE, len(kinds)), "kinds")
    table.initializer, table.linkage = table.value_type(kinds), "internal"
    table.global_constant = True
    function = ir.Function(module, ir.FunctionType(WORD, [_ADDRESS, WORD.as_pointer()]), ENTRY)
    # Unrolling this loop would only lengthen the wait.
    function.attributes.update(["noinline", "optnone"])
    start, each, done = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(start)
    later, view = (
        builder.icmp_unsigned("!=", function.args[1], WORD.as_pointer()(None)),
        builder.alloca(_VIEW),
    )
    words = builder.select(later, function.args[1], builder.alloca(WORD, 2 * len(kinds)))
    builder.branch(each)

    builder.position_at_end(each)
    place = builder.phi(WORD)
    item = _call(builder, "PyTuple_GetItem", _ADDRESS, function.args[0], place)
    _leave_if(builder, builder.icmp_unsigned("==", item, _ADDRESS(None)))
    kind = builder.zext(builder.load(builder.gep(table, [WORD(0), place])), WORD)
    own = builder.gep(words, [builder.add(place, place)])
    with builder.if_else(builder.icmp_signed("==", kind, WORD(0))) as (integer, array):
        with integer:
            builder.store(_call(builder, "PyLong_AsLongLong", WORD, item), own)
        with array:
            _unpack_array(builder, item, kind, view, own)
    following = builder.add(place, WORD(1))
    place.add_incoming(WORD(0), start)
    place.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, WORD(len(kinds))), each, done)

    builder.position_at_end(done)
    error = _call(builder, "PyErr_Occurred", _ADDRESS)
    _leave_if(builder, builder.icmp_unsigned("!=", error, _ADDRESS(None)))
    with builder.if_then(later):
        builder.ret(WORD(0))
    thread = _call(builder, "PyEval_SaveThread", _ADDRESS)
    result = builder.call(run, [words])
    _call(builder, "PyEval_RestoreThread", ir.VoidType(), thread)
    builder.ret(result)


def _add_run(module: ir.Module, body: ir.Function) -> ir.Function:
    function = ir.Function(module, ir.FunctionType(WORD, [WORD.as_pointer()]), RUN)
    function.attributes.update(["noinline", "optnone"])
    builder, words = ir.IRBuilder(function.append_basic_block()), function.args[0]
    values = (builder.load(builder.gep(words, [WORD(i)])) for i in range(len(body.args)))
    typed = (
        value if own.type == WORD else builder.inttoptr(value, own.type)
        for value, own in zip(values, body.args, strict=True)
    )
    builder.ret(builder.call(body, list(typed)))
    return function


def _unpack_array(builder: Any, item: Any, kind: Any, view: Any, own: Any) -> None:
    """Store an array's address and bytes in `own`, or leave if its type is not `kind`."""

    def field(number: int) -> Any:
        return builder.load(builder.gep(view, [_INT(0), _INT(number)]))

    failed = _call(builder, "PyObject_GetBuffer", _INT, item, view, _INT(_CONTIGUOUS_WITH_FORMAT))
    _leave_if(builder, builder.icmp_signed("!=", failed, _INT(0)))
    builder.store(builder.ptrtoint(field(_DATA), WORD), own)
    builder.store(field(_BYTES), builder.gep(own, [WORD(1)]))
    # The format is a letter, after a sign for the order of the bytes if the array is unaligned.
    text = field(_FORMAT)
    signed = builder.icmp_unsigned("<", builder.load(text), _BYTE(ord("A")))
    letter = builder.load(builder.gep(text, [builder.zext(signed, WORD)]))
    foreign = builder.icmp_unsigned("==", builder.load(text), _BYTE(ord(_FOREIGN_ORDER)))
    floats = builder.zext(builder.icmp_unsigned("<", letter, _BYTE(ord("h"))), WORD)  # d, e, f, g
    found = builder.add(field(_ITEM_BYTES), floats)
    _call(builder, "PyBuffer_Release", ir.VoidType(), view)  # the tuple keeps the array alive
    _leave_if(builder, builder.or_(foreign, builder.icmp_signed("!=", found, kind)))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(ir.Function(builder.module, kind, name), arguments)


def _leave_if(builder: Any, failed: Any) -> None:
    """Return early. If Python has set an error, ctypes then raises it."""
    with builder.if_then(failed, likely=False):
        builder.ret(WORD(WRONG_ARGUMENT))
