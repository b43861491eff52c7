"""Kernels as values: build a tree of loops and vector arithmetic, print it, compile it, keep it."""

from dagmm.engine.jit.code.arithmetic import LOGS, SCALED, WIDE, Arithmetic, in_limbs
from dagmm.engine.jit.code.builder import Builder, Function
from dagmm.engine.jit.code.cache import Kernel, compiled
from dagmm.engine.jit.code.tree import Buffer, Index, Integer, Lanes, Number, Size, constant, real

__all__ = [
    "LOGS",
    "SCALED",
    "WIDE",
    "Arithmetic",
    "Buffer",
    "Builder",
    "Function",
    "Index",
    "Integer",
    "Kernel",
    "Lanes",
    "Number",
    "Size",
    "compiled",
    "constant",
    "in_limbs",
    "real",
]
