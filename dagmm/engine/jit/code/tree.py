"""The expressions of a kernel. Operators on them compute nothing: they build a tree."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, Literal, NamedTuple

from dagmm.compiler import TILE
from dagmm.engine.jit.code.arithmetic import SCALED, Arithmetic

Combine = Literal["add", "maximum", "minimum"]


@dataclass(frozen=True)
class Integer:
    """An index, a count or a truth value that is known only when the kernel runs."""

    operation: str
    operands: tuple[Any, ...]

    def __add__(self, other: Size) -> Integer:
        return self if other == 0 else Integer("+", (self, other))

    def __radd__(self, other: int) -> Integer:
        return self + other

    def __sub__(self, other: Size) -> Integer:
        return self if other == 0 else Integer("-", (self, other))

    def __rsub__(self, other: int) -> Integer:
        return Integer("-", (other, self))

    def __mul__(self, other: Size) -> Size:
        return 0 if other == 0 else self if other == 1 else Integer("*", (self, other))

    def __rmul__(self, other: int) -> Size:
        return self * other

    def __floordiv__(self, other: Size) -> Integer:
        return Integer("//", (self, other))

    def __mod__(self, other: Size) -> Integer:
        return Integer("%", (self, other))

    def __lshift__(self, other: Size) -> Integer:
        return Integer("<<", (self, other))

    def __rlshift__(self, other: int) -> Integer:
        return Integer("<<", (other, self))

    def __and__(self, other: Size) -> Integer:
        return Integer("&", (self, other))

    def __or__(self, other: Size) -> Integer:
        return Integer("|", (self, other))

    def __invert__(self) -> Integer:
        return self.equals(0)

    def __lt__(self, other: Size) -> Integer:
        return Integer("<", (self, other))

    def __gt__(self, other: Size) -> Integer:
        return Integer(">", (self, other))

    def __ge__(self, other: Size) -> Integer:
        return Integer(">=", (self, other))

    def __bool__(self) -> bool:
        raise TypeError("A kernel's value is not known while it is built. Use Builder.when.")

    def equals(self, other: Size) -> Integer:
        return Integer("==", (self, other))

    def at_most(self, other: Size) -> Integer:
        return Integer("min", (self, other))

    def at_least(self, other: Size) -> Integer:
        return Integer("max", (self, other))

    def choose(self, if_true: Size, otherwise: Size) -> Integer:
        return Integer("choose", (self, if_true, otherwise))

    def probably(self, guess: Size) -> Integer:
        """Return this value, by a branch that lets the processor run on with `guess` meanwhile."""
        return Integer("probably", (self, guess))


Size = int | Integer


@dataclass(frozen=True)
class Lanes:
    """An integer for each lane of a register. As an index, it gathers and scatters."""

    each: tuple[Size, ...]

    def __add__(self, other: Index) -> Lanes:
        others = other.each if isinstance(other, Lanes) else (other,) * len(self.each)
        return Lanes(tuple(a + b for a, b in zip(self.each, others, strict=True)))

    __radd__ = __add__

    def __mul__(self, other: Size) -> Lanes:
        return Lanes(tuple(own * other for own in self.each))

    __rmul__ = __mul__

    def __ge__(self, other: Size) -> Integer:
        return self.mask(lambda own: own >= other)

    def mask(self, holds: Callable[[Any], Integer]) -> Integer:
        """Return a bit for each lane, set where its integer passes a test."""
        return reduce(or_, (holds(own) << lane for lane, own in enumerate(self.each)))


Index = Size | Lanes


@dataclass(frozen=True, eq=False)
class Number:
    """`width` weights side by side in registers. A narrower number is repeated to meet a wider one.

    `*` and `+` multiply and add the weights, whichever way their arithmetic holds them. An ordinary
    float is a `SCALED` number, and only those can be compared, which gives a bit for each weight.
    """

    operation: str
    operands: tuple[Any, ...]
    arithmetic: Arithmetic
    width: int

    def __mul__(self, other: Number) -> Number:
        return self.combined("times", other)

    def __add__(self, other: Number) -> Number:
        return self.combined("add", other)

    def __truediv__(self, other: Number) -> Number:
        return self * other.inverse()

    def __neg__(self) -> Number:
        return self * real(-1.0)

    def __lt__(self, other: Number | float) -> Integer:
        return self._compared("<", other)

    def __gt__(self, other: Number | float) -> Integer:
        return self._compared(">", other)

    def __ge__(self, other: Number | float) -> Integer:
        return self._compared(">=", other)

    def combined(self, operation: Combine | Literal["times"], other: Number) -> Number:
        assert self.arithmetic is other.arithmetic
        return Number(operation, (self, other), self.arithmetic, max(self.width, other.width))

    def across(self, operation: Combine) -> Number:
        """Fold the weights into one."""
        return Number("across", (operation, self), self.arithmetic, 1) if self.width > 1 else self

    def in_one_register(self) -> Number:
        """Add up the registers that these weights fill, lane by lane, with no shuffling."""
        assert self.width % TILE == 0
        return Number("registers", (self,), self.arithmetic, TILE)

    def register(self, number: int) -> Number:
        """Return the weights in one of the registers that these fill."""
        return Number("register", (self, number), self.arithmetic, TILE)

    def find(self, wanted: Number) -> Integer:
        """Return the place of the first weight that equals `wanted`, or 0. At most 64 are held."""
        return Integer("find", (self, wanted))

    def above(self, other: Number) -> Integer:
        """Return a bit for each weight, set where it is the larger. Both have one plane."""
        return Integer("above", (self, other))

    def where(self, lanes: Size, otherwise: Number) -> Number:
        """Return these weights in the lanes whose bits are set, and the others elsewhere."""
        width = max(self.width, otherwise.width)
        return Number("where", (lanes, self, otherwise), self.arithmetic, width)

    def inverse(self) -> Number:
        return self._mapped("inverse", self.arithmetic)

    def settled(self) -> Number:
        return self._mapped("settle", self.arithmetic)

    def positive(self) -> Number:
        return self._mapped("positive", self.arithmetic)

    def finite(self) -> Number:
        return self._mapped("finite", self.arithmetic)

    def plain(self) -> Number:
        return self if self.arithmetic is SCALED else self._mapped("plain", SCALED)

    def logarithm(self) -> Number:
        return self._mapped("logarithm", SCALED)

    def magnitude(self) -> Number:
        return self if self.arithmetic is SCALED else self._mapped("magnitude", SCALED)

    def exponential(self, arithmetic: Arithmetic) -> Number:
        """Return the weights whose logarithms these ordinary floats are."""
        assert self.arithmetic is SCALED
        return self._mapped("from_log", arithmetic)

    def _mapped(self, operation: str, result: Arithmetic) -> Number:
        return Number(operation, (self,), result, self.width)

    def _compared(self, operation: str, other: Number | float) -> Integer:
        assert self.arithmetic is SCALED
        return Integer(operation, (self, other if isinstance(other, Number) else real(other)))


def constant(arithmetic: Arithmetic, planes: tuple[float, ...], width: int = 1) -> Number:
    return Number("constant", planes, arithmetic, width)


def real(value: float, width: int = 1) -> Number:
    """Return an ordinary float."""
    return constant(SCALED, (float(value),), width)


class Buffer(NamedTuple):
    """A flat array: of integers of some `bits`, or of an arithmetic's planes, one after another.

    Attributes:
        size: how many numbers it holds on the stack, or None for an argument.
    """

    name: str
    arithmetic: Arithmetic | None = None
    bits: int = 64
    size: int | None = None

    def load(self, index: Index, width: int = 1, stride: int = 1) -> Number:
        """Return `width` numbers from `index` on. With stride 0, one is repeated.

        From `Lanes` it returns each lane's first number, and with a width of 2 then their second.
        """
        assert self.arithmetic
        if isinstance(index, Lanes):
            return Number("gather", (self, *index.each), self.arithmetic, width * len(index.each))
        return Number("load", (self, index, stride), self.arithmetic, width)

    def item(self, index: Size) -> Integer:
        return Integer("item", (self, index))


def spelt_out(node: Integer | Number | Statement) -> tuple[Any, ...]:
    """Return a node's operation and then its operands, to match on."""
    return node.operation, *node.operands


class Statement(NamedTuple):
    """A let, set, store, scatter, call or return; or, with a body, a for, rolled, while or if."""

    operation: str
    operands: tuple[Any, ...]
    body: list[Statement]
    otherwise: list[Statement]
