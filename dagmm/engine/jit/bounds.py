"""Pointers that know their length, for runs with `NUMBA_BOUNDSCHECK=1`.

Numba checks only the indexing of arrays, and kernels index raw pointers. With that setting they
get a `Span` in place of each pointer, and an access outside it raises `IndexError`.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable


class Span(types.Type):
    """The Numba type of an address with the number of items that follow it."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Span({dtype})")


@register_model(Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: Span) -> None:
        members = [("data", types.CPointer(span.dtype)), ("length", types.intp)]
        super().__init__(manager, span, members)


def addresses(
    context: Any, builder: Any, pointers: Sequence[Any], index: Any, reach: int = 0
) -> list[Any]:
    """Return an item's address in planes of one length, to access it and `reach` items more."""
    if isinstance(pointers[0].type, ir.LiteralStructType):  # spans
        length = builder.extract_value(pointers[0], 1)
        pointers = [builder.extract_value(pointer, 0) for pointer in pointers]
        inside = builder.call(_inside(builder.module), [index, index.type(reach), length])
        with builder.if_then(builder.not_(inside), likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("outside a kernel's buffer",))
    return [builder.gep(pointer, [index]) for pointer in pointers]


def _inside(module: Any) -> Any:
    """Return the check as a function. Inlined at every access, it takes minutes to optimise."""
    kind = ir.FunctionType(ir.IntType(1), [cgutils.intp_t] * 3)
    function = cgutils.get_or_insert_function(module, kind, "dagmm_inside")
    if not function.blocks:
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        builder, (index, reach, length) = ir.IRBuilder(function.append_basic_block()), function.args
        # As an unsigned number, a negative index is too large as well.
        ends = (
            builder.icmp_unsigned("<", end, length) for end in (index, builder.add(index, reach))
        )
        builder.ret(builder.and_(*ends))
    return function


@type_callable(operator.getitem)
def _type_read(typing: Any) -> Any:
    return lambda span, index: span.dtype(span, types.intp) if isinstance(span, Span) else None


@type_callable(operator.setitem)
def _type_write(typing: Any) -> Any:
    return lambda span, index, value: (
        types.none(span, types.intp, span.dtype) if isinstance(span, Span) else None
    )


@lower_builtin(operator.getitem, Span, types.intp)
def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(addresses(context, builder, values[:1], values[1])[0])


@lower_builtin(operator.setitem, Span, types.intp, types.Any)
def _write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[2], addresses(context, builder, values[:1], values[1])[0])
    return context.get_dummy_value()
