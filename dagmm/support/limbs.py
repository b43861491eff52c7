"""Logarithms that keep their small digits beside a huge part.

A value 1e9 deviations from every mean has a log density near -5e17, where floats are 64 apart, so
whatever is added to it is lost. Here such a logarithm is cut into limbs: multiples of fixed powers
of two, the largest first, and then a small remainder. Limbs add and cancel without rounding.

The limbs of an array lie along its first axis. An ordinary array of logarithms has just one.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from dagmm.support.arrays import Floats

FAR = 2.0**20
"""A logarithm of this size rounds what is added to it to 2e-10."""
ROUNDED = 2.0**30
"""Past this, rounding a log density may hide how it differs between states."""

_LOWEST = 8  # the remainder is under 2**8, so its sums keep about 13 decimals
_BITS = 32  # leaves 21 bits of a float's 53, for two million such rows to add up exactly


class Extreme(Exception):
    """A row's weights are so far from one that ordinary floats would lose other rows' digits."""


def places(addends: Iterable[Floats]) -> set[int]:
    """Return the powers of two whose limbs these logarithms need."""
    exponents: set[int] = set()
    for logs in addends:
        large = logs[(abs(logs) >= 2.0**_LOWEST) & np.isfinite(logs)]
        exponents.update(np.unique(np.frexp(large)[1]).tolist())
    return {p for e in exponents for p in range(_LOWEST, e, _BITS) if p + _BITS > e - 53}


def split(addends: Iterable[Floats], powers: Sequence[int]) -> Floats:
    """Return the exact sum of `addends`, with a limb for each of the descending `powers`."""

    def cut(logs: Floats) -> Floats:
        limbs = np.zeros((len(powers) + 1, *logs.shape))
        limbs[-1] = logs
        large = (abs(logs) >= 2.0**_LOWEST) & np.isfinite(logs)
        rest = logs[large]
        for limb, power in zip(limbs, powers, strict=False):
            limb[large] = part = np.trunc(rest / 2.0**power) * 2.0**power
            rest = rest - part
        limbs[-1, large] = rest
        return limbs

    return reduce(np.add, map(cut, addends))


def aligned(addends: Sequence[Floats]) -> Floats:
    """Return the exact sum of `addends`, with the limbs that it needs."""
    return split(addends, sorted(places(addends), reverse=True))


def collapse(limbs: Floats) -> Floats:
    """Return the nearest ordinary logarithms. The largest limbs go first, as they may cancel."""
    return reduce(np.add, limbs)


@np.errstate(divide="ignore", invalid="ignore")
def eliminate(limbs: Floats, operator: str = "sum") -> Floats:
    """Sum or maximise the weights along the axis after the limbs'."""
    relative = collapse(limbs)
    for _ in limbs:  # each round settles at least one more limb of the leader
        leader = np.take_along_axis(limbs, relative.argmax(0)[None, None], 1)
        leader[~np.isfinite(leader)] = 0
        relative = collapse(limbs - leader)
        if not (relative > 0).any():
            break
    peak = relative.max(0)
    leader[-1, 0] += peak if operator == "max" else np.log(np.exp(relative).sum(0))
    return leader[:, 0]
