"""Conversions between single floats and integers, calls of C functions, and atomic accesses.

`scalar_instructions` lists their names.
"""

from __future__ import annotations

from dagmm.engine.jit.code.arithmetic import SCALED
from dagmm.engine.jit.code.tree import Integer, Number, Size


def scalar(name: str, *operands: Number | Size) -> Number:
    """Return an operation whose result is a float."""
    return Number("scalar", (name, *operands), SCALED, 1)


def whole(name: str, *operands: Number | Size) -> Integer:
    """Return an operation whose result is an integer or a truth value."""
    return Integer("scalar", (name, *operands))
