"""Weights that are worked out from the values on each row, and never held as one table."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from dagmm.support.arrays import Floats, Ints, Rows


class Quadratic(NamedTuple):
    """Weights that are sums, over parts, of the exponentials of quadratics in a row's values.

    Attributes:
        values: (rows, D) for some rows of the data.
        centre: with z = (1, *(values - centre)), feature f is z[i] z[j] for (i, j) = `pairs[:, f]`.
        coefficients: (states, parts, features), with the states of the scope flattened.
    """

    values: Callable[[Any, Rows], Floats]
    centre: Floats
    pairs: Ints
    coefficients: Floats


class Density(NamedTuple):
    """Functions of the data and some of its rows.

    Attributes:
        log_weights: gives a new (rows, *scope) array.
        collect: gives sums over the rows, from posterior weights of that shape.
        quadratic: the same weights in a form that an engine may compile. It then collects
            "quadratic": the posterior sum of each part's features, shaped like the coefficients.
        addends: gives arrays whose exact sum is `log_weights`, where rounding would lose digits.
    """

    log_weights: Callable[[Any, Rows], Floats]
    collect: Callable[[Any, Rows, Floats], dict[str, Floats]] | None = None
    quadratic: Quadratic | None = None
    addends: Callable[[Any, Rows], Iterable[Floats]] | None = None
