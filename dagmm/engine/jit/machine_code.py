"""Compile a kernel's source to an object file that runs without Numba.

Numba's own cache needs Numba imported, which takes longer than most jobs. It also unpickles what it
reads, and never frees what it loads.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, compiler, config, types
from numba.core.codegen import JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from dagmm.engine.jit.source import ENTRY, OVERRUN, WRONG_TYPE, Rendered

_ADDRESS, _SIZE, _INT = cgutils.voidptr_t, cgutils.intp_t, cgutils.int32_t
# Python's `Py_buffer`, the fields of it that are read, and PyBUF_C_CONTIGUOUS | PyBUF_FORMAT.
_BUFFER = ir.LiteralStructType([_ADDRESS, _ADDRESS, _SIZE, _SIZE, _INT, _INT, *[_ADDRESS] * 5])
_DATA, _BYTES, _FORMAT = 0, 2, 6
_CONTIGUOUS_WITH_FORMAT = 0x3C
_NATIVE_ORDER = "=<" if sys.byteorder == "little" else "=>"  # what may precede a format's letter


@global_compiler_lock
def object_code(rendered: Rendered) -> bytes:
    """Return an object file whose function `ENTRY` takes a Python tuple of the arguments."""
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile(rendered.text, "<dagmm kernel>", "exec"), namespace)
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.nrt = "numpy", False
    # Whatever Numba's shared code generator compiles stays in memory for good.
    library = JITCPUCodegen("dagmm").create_library("kernel")
    library.enable_object_caching()
    contexts = cpu_target.typing_context, cpu_target.target_context
    arguments = [_numba_type(kind) for _, kind in rendered.arguments]
    with _jit_enabled():
        kernel = compiler.compile_extra(
            *contexts, namespace["kernel"], arguments, types.int64, flags, {}, library
        )
    library.add_ir_module(_entry(kernel, rendered))
    library.get_function(kernel.fndesc.mangled_name).linkage = "internal"  # leaves one copy of it
    library.finalize()
    # What Numba links in, or an address in this process, would be wrong where the file is loaded.
    assert not re.search("@(numba_|PyExc_)", library.get_llvm_str())
    assert not library.has_dynamic_globals
    _, _, (code, _) = library.serialize_using_object_code()
    return code


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Override `NUMBA_DISABLE_JIT`. Kernels are made of intrinsics, which Python cannot run."""
    config.reload_config()
    settings = vars(config)
    disabled, settings["DISABLE_JIT"] = settings["DISABLE_JIT"], 0
    try:
        yield
    finally:
        settings["DISABLE_JIT"] = disabled


def _numba_type(kind: str) -> Any:
    scalar = getattr(types, kind.removesuffix("[]"))
    return types.Array(scalar, 1, "C", readonly=True) if kind.endswith("[]") else scalar


def _entry(kernel: Any, rendered: Rendered) -> Any:
    """Return the module that checks and unpacks the arguments, and calls without the GIL."""
    context = kernel.target_context
    module = context.create_module(ENTRY)
    function = ir.Function(module, ir.FunctionType(ir.IntType(64), [_ADDRESS]), ENTRY)
    builder = ir.IRBuilder(function.append_basic_block())
    python, values = context.get_python_api(builder), []
    for i, (_, kind) in enumerate(rendered.arguments):
        item = python.tuple_getitem(function.args[0], i)
        _leave_if(builder, cgutils.is_null(builder, item))
        if kind.endswith("[]"):
            values.append(_array(context, builder, item, kind))
        else:
            values.append(python.long_as_longlong(item))
            _leave_if(builder, python.c_api_error())
    thread = python.save_thread()
    callee = context.declare_function(module, kernel.fndesc)
    status, result = context.call_conv.call_function(
        builder, callee, types.int64, kernel.signature.args, values
    )
    python.restore_thread(thread)
    _leave_if(builder, status.is_error, OVERRUN)  # only a bounds check raises
    builder.ret(result)
    return module


def _array(context: Any, builder: Any, item: Any, kind: str) -> Any:
    """Return a Python object as Numba's array, with only the fields that kernels read."""
    dtype = np.dtype(kind.removesuffix("[]"))
    view = cgutils.alloca_once(builder, _BUFFER)
    failed = _call(builder, "PyObject_GetBuffer", _INT, item, view, _INT(_CONTIGUOUS_WITH_FORMAT))
    _leave_if(builder, cgutils.is_not_null(builder, failed))
    fields = builder.load(view)
    text = builder.extract_value(fields, _FORMAT)
    skipped = builder.zext(_is_among(builder, builder.load(text), _NATIVE_ORDER), _SIZE)
    letters = "".join(code for code in np.typecodes["All"] if np.dtype(code) == dtype)
    wrong = builder.not_(_is_among(builder, builder.load(builder.gep(text, [skipped])), letters))
    _call(builder, "PyBuffer_Release", ir.VoidType(), view)  # the tuple keeps the array alive
    _leave_if(builder, wrong, WRONG_TYPE)
    array = context.make_array(_numba_type(kind))(context, builder)
    array.data = builder.bitcast(builder.extract_value(fields, _DATA), array.data.type)
    array.nitems = builder.udiv(builder.extract_value(fields, _BYTES), _SIZE(dtype.itemsize))
    return array._getvalue()


def _is_among(builder: Any, letter: Any, letters: str) -> Any:
    matches = [builder.icmp_signed("==", letter, letter.type(ord(one))) for one in letters]
    return reduce(builder.or_, matches)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _leave_if(builder: Any, failed: Any, result: int = 0) -> None:
    """Return early. If Python's API has set an error, ctypes raises it."""
    with builder.if_then(failed, likely=False):
        builder.ret(ir.IntType(64)(result))
