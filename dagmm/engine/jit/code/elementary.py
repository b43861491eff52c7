"""The exponential and the logarithm of vectors, which the C library takes one float at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import inf, log, nan, sqrt
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagmm.engine.jit.code.vectors import Vector

_LN2_HIGH = 0.6931471803691238  # has 32 significant bits, so multiples of it are exact
_LN2_LOW = 1.9082149292705877e-10
# 1 + x times the Chebyshev fit of (exp(x) - 1) / x, for |x| up to log(2) / 2. It is off by 6e-18.
_EXP_SERIES = (
    *(1.0, 1.0, 0.5000000000000006, 0.1666666666666667, 0.041666666666573066),
    *(0.008333333333326136, 0.001388888893251478, 0.00019841269874820627, 2.480150431378554e-05),
    *(2.7557255400206422e-06, 2.7626371065696354e-07, 2.5105217004720745e-08),
)
_TINY, _LIFT = 2.0**-1000, 64  # a number that small may lack an exponent, until lifted by 2**64


def select(a: Vector, sign: str, b: Vector | float, yes: Vector, no: Vector | float) -> Vector:
    """Return `yes` where a comparison holds. With NaN, only "!=" does."""
    b, no = (a.constant(x) if isinstance(x, float | int) else x for x in (b, no))
    compare = a.builder.fcmp_unordered if sign == "!=" else a.builder.fcmp_ordered
    chosen = a.builder.select(compare(sign, a.value, b.value), yes.value, no.value)
    return type(a)(a.builder, chosen)


def divide(a: Vector, b: Vector) -> Vector:
    return type(a)(a.builder, a.builder.fdiv(a.value, b.value))


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Return the sum of coefficients times 1, x, x², ..., by Horner's rule."""
    return reduce(
        lambda total, c: total * x + c, coefficients[-2::-1], x.constant(coefficients[-1])
    )


def split_exp(x: Vector) -> tuple[Vector, Vector]:
    """Return m near 1 and a whole number e with exp(x) = m * 2**e."""
    exponent = (x * (1 / log(2))).call("rint")
    rest = (x - exponent * _LN2_HIGH - exponent * _LN2_LOW).max(-0.5).min(0.5)
    square = rest * rest  # the odd and the even terms need not wait for each other
    odd, even = (polynomial(square, _EXP_SERIES[first::2]) for first in (1, 2))
    return (even * rest + odd) * rest + 1.0, exponent


def exp(x: Vector) -> Vector:
    """Return the exponential of numbers up to 709, and zero for NaN."""
    mantissa, exponent = split_exp(x)
    return mantissa * exponent.power_of_two()


def logarithm(x: Vector) -> Vector:
    """Take out the power of two, and use that log m is twice the inverse tanh of (m-1) / (m+1)."""
    lift = select(x, "<", _TINY, x.constant(_LIFT), 0.0)
    mantissa, exponent = (x * lift.power_of_two()).split()
    exponent = select(mantissa, ">", sqrt(2), exponent + 1.0, exponent) - lift
    mantissa = select(mantissa, ">", sqrt(2), mantissa * 0.5, mantissa)
    ratio = divide(mantissa - 1.0, mantissa + 1.0)
    series = polynomial(ratio * ratio, [2 / order for order in range(1, 21, 2)])
    found = select(x, "<", inf, series * ratio + exponent * log(2), x)
    return select(x, ">", 0.0, found, select(x, "==", 0.0, x.constant(-inf), nan))
