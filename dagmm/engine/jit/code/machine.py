"""The processor that kernels are for, and their machine code. Numba's settings for it apply."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding as llvm

ENTRY, RUN, BODY = "dagmm_kernel", "dagmm_run", "dagmm_body"
"""The functions that Python calls, that a team's threads do, and that other kernels do."""
WRONG_ARGUMENT, OUT_OF_BOUNDS = -1, -2
"""What a kernel returns for a fault in dagmm itself."""


class Target(NamedTuple):
    """A processor, and whether each access to memory is checked."""

    name: str
    features: str
    checked: bool

    @property
    def effort(self) -> int:
        """LLVM's level of optimisation. Checks make kernels large, and are not meant for speed."""
        return 0 if self.checked else 3

    @property
    def register_floats(self) -> int:
        """How many floats a loop can hold in registers and still have some to spare."""
        return 128 if "+avx512f" in self.features.split(",") else 48


@cache
def target() -> Target:
    """Return this processor, or the one that `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` describe."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    name = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name else None)
    return Target(
        name or llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten() if features is None else features,
        os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0"),
    )


def object_code(module: Any) -> bytes:
    """Optimise an llvmlite module, and return it as an object file."""
    machine, context = _machine(), llvm.create_context()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = llvm.parse_assembly(str(module), context)
    options = llvm.create_pipeline_tuning_options(speed_level=target().effort)
    options.loop_vectorization = options.slp_vectorization = False  # the kernel has its vectors
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(parsed, passes)
    return machine.emit_object(parsed)


class Kernel:
    """A kernel's machine code, which leaves memory when this object does."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        signature = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_void_p)
        self._entry = signature(self._engine.get_function_address(ENTRY))
        self.run_address, self.address = map(self._engine.get_function_address, (RUN, BODY))

    def __call__(self, arguments: tuple[Any, ...], words: int | None = None) -> int:
        """Run it, or with `words` only unpack its arguments to that address."""
        return code if (code := self._entry(arguments, words)) >= 0 else outcome(code)


def outcome(code: int) -> int:
    """Return what a kernel has returned, unless that is a fault in dagmm itself."""
    if code == OUT_OF_BOUNDS:
        raise IndexError("A kernel reached outside a buffer.")
    if code == WRONG_ARGUMENT:
        raise TypeError("A kernel was given an array of the wrong type.")
    return code


def _machine() -> Any:
    name, features, effort = *target()[:2], target().effort
    native = llvm.Target.from_triple(llvm.get_process_triple())
    return native.create_target_machine(
        name, features, opt=effort, codemodel="jitdefault", jit=True
    )
