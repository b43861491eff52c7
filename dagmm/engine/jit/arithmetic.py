"""Four ways to hold a weight, each written once for a vector of any width.

A number is a tuple of planes. The formulas run while Numba compiles, on `Vector`s that record
them. Zero is exact in all four, and no flag lets the compiler assume away infinities.
"""

from __future__ import annotations

from functools import cache, reduce
from math import factorial, inf, log
from operator import add
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagmm.engine.jit.vectors import Vector

    Number = tuple[Vector, ...]

_LN2_HIGH = 0.6931471803691238  # has 32 significant bits, so multiples of it are exact
_LN2_LOW = 1.9082149292705877e-10


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """Return m near 1 and a whole number e with exp(x) = m * 2**e."""
    exponent = (x * (1 / log(2))).call("rint")
    rest = (x - exponent * _LN2_HIGH - exponent * _LN2_LOW).max(-0.5).min(0.5)
    series = rest * (1 / factorial(13)) + 1 / factorial(12)
    for order in reversed(range(12)):
        series = series * rest + 1 / factorial(order)
    return series, exponent


def _exp(x: Vector) -> Vector:
    mantissa, exponent = _split_exp(x)
    return mantissa * exponent.power_of_two()


def _log1p(x: Vector) -> Vector:
    """Return log(1 + x) for x from 0 to 1, as twice the inverse tanh of x / (x + 2)."""
    ratio = x * (x + 2.0).reciprocal()
    square = ratio * ratio
    series = square * (2 / 33) + 2 / 31
    for order in range(29, 0, -2):
        series = series * square + 2 / order
    return series * ratio


class Arithmetic:
    """What a kernel may do with numbers. `magnitude` grows with the number; see `STEADY`."""

    zero: tuple[float, ...]
    one: tuple[float, ...]
    STEADY: tuple[float, float]
    """A message is rescaled when its largest entry's magnitude leaves this range."""
    shifted = True
    """Whether weights are given with their peak taken out, as a separate logarithm."""

    def maximum(self, a: Number, b: Number) -> Number:
        return (a[0].max(b[0]),)

    def settle(self, a: Number) -> Number:
        """Return the same number in a form that is safe to carry to the next row."""
        return a

    def magnitude(self, a: Number) -> Vector:
        return a[-1]


class Scaled(Arithmetic):
    """Plain probabilities, with a scale kept on the side. The fastest, but it can underflow."""

    zero, one = (0.0,), (1.0,)
    STEADY = (2.0**-64, 2.0**64)
    # Underflow in one step, magnified by the largest rescaling, is far below `TRUSTED`.
    LOWEST_PEAK = 2.0**-200
    TRUSTED = 2.0**-560
    # A trusted entry times weights that span no more than this cannot round to zero.
    GENTLE_LOG_RANGE = 130.0
    # An entry this far below a forward message's peak is nothing beside a trusted one.
    NEGLIGIBLE_LOG = -590.0

    def times(self, a: Number, b: Number) -> Number:
        return (a[0] * b[0],)

    def add(self, a: Number, b: Number) -> Number:
        return (a[0] + b[0],)

    def inverse(self, a: Number) -> Number:
        return (a[0].reciprocal(),)

    def settle(self, a: Number) -> Number:
        # Only the backward weight of an unreachable state grows this far, and it meets a zero.
        return (a[0].min(2.0**660),)

    def minimum(self, a: Number, b: Number) -> Number:
        return (a[0].min(b[0]),)

    def positive(self, a: Number) -> Number:
        """Return `a` with its zeros out of the way of `minimum`."""
        return (a[0].where_above(0.0, inf),)

    def from_log(self, x: Vector) -> Number:
        return (_exp(x),)

    def plain(self, a: Number) -> Vector:
        return a[0]

    def logarithm(self, a: Number) -> Vector:
        return a[0].call("log")


class Wide(Arithmetic):
    """A mantissa and an exponent of its own. As safe as logarithms, with no exp in a sum."""

    zero, one = (0.0, -inf), (1.0, 0.0)
    STEADY = (-(2.0**20), 2.0**20)

    def times(self, a: Number, b: Number) -> Number:
        return a[0] * b[0], a[1] + b[1]

    def add(self, a: Number, b: Number) -> Number:
        top = a[1].max(b[1])
        return a[0] * (a[1] - top).power_of_two() + b[0] * (b[1] - top).power_of_two(), top

    def maximum(self, a: Number, b: Number) -> Number:
        """Return a power of two near the larger, which is all that rescaling needs."""
        return a[0].constant(1.0), a[1].max(b[1])

    def inverse(self, a: Number) -> Number:
        return a[0].reciprocal(), a[1] * -1.0

    def settle(self, a: Number) -> Number:
        mantissa, exponent = a[0].split()
        return mantissa, a[1] + exponent

    def from_log(self, x: Vector) -> Number:
        return _split_exp(x)

    def plain(self, a: Number) -> Vector:
        return a[0] * a[1].power_of_two()

    def logarithm(self, a: Number) -> Vector:
        return a[0].call("log") + a[1] * log(2)


class Logs(Arithmetic):
    """Logarithms, for maxima."""

    zero, one = (-inf,), (0.0,)
    STEADY = (-(2.0**12), 2.0**12)
    shifted = False

    def times(self, a: Number, b: Number) -> Number:
        return (a[0] + b[0],)

    def add(self, a: Number, b: Number) -> Number:
        top = a[0].max(b[0])
        return (top + _log1p(_exp(a[0].min(b[0]) - top)),)

    def inverse(self, a: Number) -> Number:
        return (a[0] * -1.0,)

    def from_log(self, x: Vector) -> Number:
        return (x,)

    def minimum(self, a: Number, b: Number) -> Number:
        return (a[0].min(b[0]),)

    def positive(self, a: Number) -> Number:
        return (a[0].where_above(-inf, inf),)

    def finite(self, a: Number) -> Number:
        """Return `a`, with something that can be subtracted in place of log 0."""
        return (a[0].max(-1e308),)

    def plain(self, a: Number) -> Vector:
        return _exp(a[0])

    def logarithm(self, a: Number) -> Vector:
        return a[0]


class Limbs(Arithmetic):
    """Logarithms cut into limbs, for data with huge values. See `dagmm.support.limbs`."""

    STEADY = (0.0, 0.0)
    shifted = False

    def __init__(self, count: int) -> None:
        self.one = (0.0,) * count
        self.zero = (*self.one[1:], -inf)

    def times(self, a: Number, b: Number) -> Number:
        return tuple(map(add, a, b))

    def add(self, a: Number, b: Number) -> Number:
        lead, (*large, small) = self._lead(a, b), self.maximum(a, b)
        return *large, small + _log1p(_exp(lead.min(lead * -1.0)))

    def maximum(self, a: Number, b: Number) -> Number:
        lead = self._lead(a, b)
        return tuple(lead.if_positive(*pair) for pair in zip(a, b, strict=True))

    def inverse(self, a: Number) -> Number:
        return tuple(limb * -1.0 for limb in a)

    def from_log(self, x: Vector) -> Number:
        return *map(x.constant, self.one[1:]), x

    def plain(self, a: Number) -> Vector:
        return _exp(self.logarithm(a))

    def logarithm(self, a: Number) -> Vector:
        return reduce(add, a)

    magnitude = logarithm

    def _lead(self, a: Number, b: Number) -> Vector:
        return self.logarithm(tuple(x - y for x, y in zip(a, b, strict=True)))


SCALED, WIDE, LOGS = Scaled(), Wide(), Logs()


@cache
def in_limbs(count: int) -> Arithmetic:
    return type(f"Limbs{count}", (Limbs,), {})(count)


def __getattr__(name: str) -> Arithmetic:
    """Find an arithmetic in limbs by the name that a kernel's source gives it."""
    if not name.startswith("LIMBS"):
        raise AttributeError(name)
    return in_limbs(int(name.removeprefix("LIMBS")))
