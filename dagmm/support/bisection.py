"""Many quantiles at once, from their distribution functions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dagmm.support.arrays import Floats

_HALVINGS = 40  # of a range of some deviations, which leaves twelve digits


def bisected(below: Callable[[Floats], Floats], low: Floats, high: Floats, level: float) -> Floats:
    """Return the least values between the bounds at which a rising function reaches a level."""
    for _ in range(_HALVINGS):
        reached = below(middle := (low + high) / 2) >= level
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
