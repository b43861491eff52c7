"""Four ways to hold a weight, each written once for a vector of any width.

A number is a tuple of planes. The formulas run while a kernel is compiled, on `Vector`s that record
them. Zero is exact in all four, and no flag lets the compiler assume away infinities.
"""

from __future__ import annotations

from functools import cache, reduce
from math import inf, log
from operator import add
from typing import TYPE_CHECKING

from dagmm.engine.jit.code.elementary import exp, logarithm, polynomial, split_exp

if TYPE_CHECKING:
    from dagmm.engine.jit.code.vectors import Vector

    Planes = tuple[Vector, ...]


def _log(x: Vector) -> Vector:
    return logarithm(x) if x.length > 1 else x.call("log")


def _log1p(x: Vector) -> Vector:
    """Return log(1 + x) for x from 0 to 1, as twice the inverse tanh of x / (x + 2)."""
    ratio = x * (x + 2.0).reciprocal()
    return polynomial(ratio * ratio, [2 / order for order in range(1, 35, 2)]) * ratio


class Arithmetic:
    """What a kernel may do with numbers. `magnitude` grows with the number; see `STEADY`."""

    name: str
    zero: tuple[float, ...]
    one: tuple[float, ...]
    STEADY: tuple[float, float]
    """A message is rescaled when its largest entry's magnitude leaves this range."""
    shifted = True
    """Whether weights are given with their peak taken out, as a separate logarithm."""

    def add(self, a: Planes, b: Planes) -> Planes:
        raise NotImplementedError

    def from_log(self, x: Vector) -> Planes:
        raise NotImplementedError

    def maximum(self, a: Planes, b: Planes) -> Planes:
        return (a[0].max(b[0]),)

    def settle(self, a: Planes) -> Planes:
        """Return the same number in a form that is safe to carry to the next row."""
        return a

    def magnitude(self, a: Planes) -> Vector:
        return a[-1]


class Scaled(Arithmetic):
    """Plain probabilities, with a scale kept on the side. The fastest, but it can underflow."""

    name, zero, one = "scaled", (0.0,), (1.0,)
    STEADY = (2.0**-64, 2.0**64)  # wide enough that rescaling is rare
    LOWEST_PEAK = 2.0**-200
    """A message's peak may fall to this in one row. Floats end at 2**-1022, so after rescaling,
    whatever underflowed on the way was below 2**-822."""
    TRUSTED = 2.0**-560
    """An entry this large would not have been changed by such a loss."""
    GENTLE_LOG_RANGE = 130.0
    """Weights that span no more nats than this cannot take a `TRUSTED` entry to zero in a row."""
    NEGLIGIBLE_LOG = -590.0
    """Two messages that differ only this many nats below their peaks lead to the same answers,
    since the next row's entries are all `TRUSTED`, and so e**200 times larger."""

    def times(self, a: Planes, b: Planes) -> Planes:
        return (a[0] * b[0],)

    def add(self, a: Planes, b: Planes) -> Planes:
        return (a[0] + b[0],)

    def inverse(self, a: Planes) -> Planes:
        return (a[0].reciprocal(),)

    def settle(self, a: Planes) -> Planes:
        # Only the backward weight of an unreachable state grows this far, and it meets a zero.
        return (a[0].min(2.0**660),)

    def minimum(self, a: Planes, b: Planes) -> Planes:
        return (a[0].min(b[0]),)

    def positive(self, a: Planes) -> Planes:
        """Return `a` with its zeros out of the way of `minimum`."""
        return (a[0].where_above(0.0, inf),)

    def from_log(self, x: Vector) -> Planes:
        return (exp(x),)

    def plain(self, a: Planes) -> Vector:
        return a[0]

    def logarithm(self, a: Planes) -> Vector:
        return _log(a[0])


class Wide(Arithmetic):
    """A mantissa and an exponent of its own. As safe as logarithms, with no exp in a sum."""

    name, zero, one = "wide", (0.0, -inf), (1.0, 0.0)
    STEADY = (-(2.0**20), 2.0**20)  # about `limbs.FAR`, so that a huge weight is noticed

    def times(self, a: Planes, b: Planes) -> Planes:
        return a[0] * b[0], a[1] + b[1]

    def add(self, a: Planes, b: Planes) -> Planes:
        top = a[1].max(b[1])
        return a[0] * (a[1] - top).power_of_two() + b[0] * (b[1] - top).power_of_two(), top

    def maximum(self, a: Planes, b: Planes) -> Planes:
        """Return a power of two near the larger, which is all that rescaling needs."""
        return a[0].constant(1.0), a[1].max(b[1])

    def inverse(self, a: Planes) -> Planes:
        return a[0].reciprocal(), a[1] * -1.0

    def settle(self, a: Planes) -> Planes:
        mantissa, exponent = a[0].split()
        return mantissa, a[1] + exponent

    def from_log(self, x: Vector) -> Planes:
        return split_exp(x)

    def plain(self, a: Planes) -> Vector:
        return a[0] * a[1].power_of_two()

    def logarithm(self, a: Planes) -> Vector:
        return _log(a[0]) + a[1] * log(2)


class Logs(Arithmetic):
    """Logarithms, for maxima."""

    name, zero, one = "logs", (-inf,), (0.0,)
    STEADY = (-(2.0**12), 2.0**12)  # keeps twelve decimals
    shifted = False

    def times(self, a: Planes, b: Planes) -> Planes:
        return (a[0] + b[0],)

    def add(self, a: Planes, b: Planes) -> Planes:
        top = a[0].max(b[0])
        return (top + _log1p(exp(a[0].min(b[0]) - top)),)

    def inverse(self, a: Planes) -> Planes:
        return (a[0] * -1.0,)

    def from_log(self, x: Vector) -> Planes:
        return (x,)

    def minimum(self, a: Planes, b: Planes) -> Planes:
        return (a[0].min(b[0]),)

    def positive(self, a: Planes) -> Planes:
        return (a[0].where_above(-inf, inf),)

    def finite(self, a: Planes) -> Planes:
        """Return `a`, with something that can be subtracted in place of log 0."""
        return (a[0].max(-1e308),)

    def plain(self, a: Planes) -> Vector:
        return exp(a[0])

    def logarithm(self, a: Planes) -> Vector:
        return a[0]


class Limbs(Arithmetic):
    """Logarithms cut into limbs, for data with huge values. See `dagmm.support.limbs`."""

    STEADY = (0.0, 0.0)  # rescaled on every row
    shifted = False

    def __init__(self, count: int) -> None:
        self.name, self.one = f"limbs{count}", (0.0,) * count
        self.zero = (*self.one[1:], -inf)

    def times(self, a: Planes, b: Planes) -> Planes:
        return tuple(map(add, a, b))

    def add(self, a: Planes, b: Planes) -> Planes:
        lead, (*large, small) = self._lead(a, b), self.maximum(a, b)
        return *large, small + _log1p(exp(lead.min(lead * -1.0)))

    def maximum(self, a: Planes, b: Planes) -> Planes:
        lead = self._lead(a, b)
        return tuple(lead.if_positive(*pair) for pair in zip(a, b, strict=True))

    def inverse(self, a: Planes) -> Planes:
        return tuple(limb * -1.0 for limb in a)

    def from_log(self, x: Vector) -> Planes:
        return *map(x.constant, self.one[1:]), x

    def plain(self, a: Planes) -> Vector:
        return exp(self.logarithm(a))

    def logarithm(self, a: Planes) -> Vector:
        return reduce(add, a)

    magnitude = logarithm

    def _lead(self, a: Planes, b: Planes) -> Vector:
        return self.logarithm(tuple(x - y for x, y in zip(a, b, strict=True)))


SCALED, WIDE, LOGS = Scaled(), Wide(), Logs()
in_limbs = cache(Limbs)
