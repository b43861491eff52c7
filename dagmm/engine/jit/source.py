"""Assemble a kernel's Python source. Only integers and generated names go into it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from dagmm.compiler import Axis
from dagmm.engine.jit.arithmetic import Arithmetic

Size = int | str

ENTRY = "dagmm_entry"
"""The symbol by which a compiled kernel is called."""

OVERRUN, WRONG_TYPE = -(2**63), 1 - 2**63
"""What it returns in place of the kernel's result, after a failed bounds check or argument."""

_HEADER = """\
from math import inf
from dagmm.engine.jit.intrinsics import find, first, load, operations, pointers, probably, store

pointer, planes, stack = pointers(checked={checked})
globals().update(vars(operations({arithmetic!r})) | {{"__name__": __name__}})
scaled, wide, logs = operations("SCALED"), operations("WIDE"), operations("LOGS")

def kernel({arguments}):
"""


class Rendered(NamedTuple):
    """A kernel's source, with the name and type of each argument."""

    text: str
    arguments: tuple[tuple[str, str], ...]


class View(NamedTuple):
    """Where a tensor's numbers are: source for a buffer, a first index, and each axis's stride."""

    buffer: str
    base: str
    strides: Mapping[Axis, Size]


class Source:
    """A function body under construction. Arguments and set-up lines are added where first used."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.planes = len(arithmetic.zero)
        self._arguments: dict[str, str] = {}
        self._setup: dict[str, str] = {}
        self._lines: list[str] = []
        self._depth = 1
        self._serial = count()

    def line(self, *texts: str) -> None:
        self._lines += ["    " * self._depth + text for text in texts]

    def store(self, view: View, index: str, value: str, width: int = 0) -> None:
        self.line(f"store({view.buffer}, {index}, {value})")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        count = len(self._lines)
        yield
        if len(self._lines) == count:
            self.line("pass")
        self._depth -= 1

    def fresh(self, prefix: str) -> str:
        return f"{prefix}_{next(self._serial)}"

    def local(self, name: str, value: str) -> str:
        """Set `name` once, at the top of the function."""
        return self._setup.setdefault(name, value) and name

    def integer(self, name: str) -> str:
        self._arguments[name] = "int64"
        return name

    def array(self, name: str, dtype: str) -> str:
        """Declare an array argument, indexed as usual."""
        self._arguments[name] = f"{dtype}[]"
        return self.local(name, f"pointer({name}_)")

    def buffer(self, name: str, planes: int | None = None) -> str:
        """Declare an array argument of numbers, for `load` and `store`."""
        self._arguments[name] = "float64[]"
        return self.local(name, f"planes({name}_, {planes or self.planes})")

    def finish(self) -> Rendered:
        names = [name + "_" * kind.endswith("[]") for name, kind in self._arguments.items()]
        arithmetic = type(self.arithmetic).__name__.upper()
        setup = [f"    {name} = {value}" for name, value in self._setup.items()]
        body = "\n".join([*setup, *self._lines, "    return 0\n"])
        checked = os.environ.get("NUMBA_BOUNDSCHECK") == "1"
        header = _HEADER.format(arithmetic=arithmetic, arguments=", ".join(names), checked=checked)
        return Rendered(header + body, tuple(self._arguments.items()))


def total(*terms: str | int) -> str:
    """Return source for a sum, without its zeros."""
    return " + ".join(str(term) for term in terms if str(term) != "0") or "0"


def product(*factors: str | int) -> str | int:
    """Return source for a product, or an integer if it is one."""
    number, names = 1, []
    for factor in factors:
        if re.fullmatch(r"\d+", str(factor)):
            number *= int(factor)
        else:
            names.append(f"({factor})" if re.search("[-+]", str(factor)) else str(factor))
    return " * ".join(names + [str(number)] * (number > 1)) if names and number else number
