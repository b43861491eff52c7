"""NumPy's and SciPy's functions of floats, on vectors. Each is good to a few units of rounding.

The formulas run while a kernel is compiled, on `Vector`s that record them. Truth is 1 or 0.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf, log, nan, pi
from operator import add, mul, sub
from typing import TYPE_CHECKING

from dagmm.engine.jit.code.arithmetic import SCALED
from dagmm.engine.jit.code.elementary import divide, logarithm, polynomial, select, split_exp
from dagmm.engine.jit.code.tree import Number

if TYPE_CHECKING:
    from dagmm.engine.jit.code.vectors import Vector

_LARGEST_LOG = 709.78  # of a float
_SHIFT = 10  # from here on, the seven terms of Stirling's series reach full precision
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def function(name: str, *operands: Number) -> Number:
    """Return one of `FUNCTIONS` of ordinary floats, as part of a kernel's tree."""
    return Number("function", (name, *operands), SCALED, max(each.width for each in operands))


def _compare(sign: str, a: Vector, b: Vector) -> Vector:
    return select(a, sign, b, a.constant(1.0), 0.0)


def _exp(x: Vector) -> Vector:
    mantissa, exponent = split_exp(x)
    found = (mantissa + mantissa) * (exponent - 1.0).power_of_two()
    return select(x, "<", _LARGEST_LOG, found, x * inf)


def _log1p(x: Vector) -> Vector:
    """Add back what rounding 1 + x has lost."""
    rounded = x + 1.0
    return logarithm(rounded) + _finite(divide(x - (rounded - 1.0), rounded))


def _logaddexp(a: Vector, b: Vector) -> Vector:
    apart = select(a, "==", b, a.constant(0.0), (a - b).call("fabs"))
    return a.max(b) + _log1p(_exp(apart * -1.0))


def _power(a: Vector, b: Vector) -> Vector:
    half = b * 0.5
    odd = select(b, "==", b.call("rint"), a.constant(-1.0), nan)
    sign = select(a, "<", 0.0, select(half, "==", half.call("rint"), a.constant(1.0), odd), 1.0)
    return select(b, "!=", 0.0, sign * _exp(b * logarithm(a.call("fabs"))), 1.0)


def _shifted(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Return x, or if small x + 10; the product of the numbers passed over; and its derivative."""
    product, slope = x, x.constant(1.0)
    for step in range(1, _SHIFT):
        product, slope = product * (x + step), slope * (x + step) + product
    small = partial(select, x, "<", _SHIFT)
    return small(x + _SHIFT, x), small(product, 1.0), small(slope, 0.0)


def _gammaln(x: Vector) -> Vector:
    z, product, _ = _shifted(x)
    inverse = z.reciprocal()
    terms = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
    series = polynomial(inverse * inverse, terms) * inverse + log(2 * pi) / 2
    return (z - 0.5) * logarithm(z) - z + series - logarithm(product.call("fabs"))


def _digamma(x: Vector) -> Vector:
    z, product, slope = _shifted(x)
    inverse = z.reciprocal()
    terms = [0.0, *(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1))]
    return (
        logarithm(z) - inverse * 0.5 - polynomial(inverse * inverse, terms) - divide(slope, product)
    )


def _finite(x: Vector) -> Vector:
    return select(x.call("fabs"), "<", inf, x, 0.0)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "add": add,
    "subtract": sub,
    "multiply": mul,
    "divide": divide,
    "negative": lambda x: x * -1.0,
    "absolute": lambda x: x.call("fabs"),
    "sqrt": lambda x: x.call("sqrt"),
    "sin": lambda x: x.call("sin"),
    "cos": lambda x: x.call("cos"),
    "maximum": lambda a, b: a.max(b),
    "minimum": lambda a, b: a.min(b),
    "exp": _exp,
    "log": logarithm,
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "expit": lambda x: (_exp(x * -1.0) + 1.0).reciprocal(),
    "power": _power,
    "gammaln": _gammaln,
    "psi": _digamma,
    "where": lambda condition, yes, no: select(condition, "!=", 0.0, yes, no),
    "less": partial(_compare, "<"),
    "less_equal": partial(_compare, "<="),
    "greater": partial(_compare, ">"),
    "greater_equal": partial(_compare, ">="),
    "equal": partial(_compare, "=="),
    "not_equal": partial(_compare, "!="),
    "finite_or_zero": _finite,
}
"""By the names of NumPy's functions. Gamma functions are for arguments of at least 0."""
