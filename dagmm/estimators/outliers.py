"""Stray values, such as a sensor's fill value, which must not set the scale of a whole column."""

import numpy as np
from numpy.typing import NDArray

from dagmm.support.arrays import Floats

_FURTHER = 10  # a gap that the tail of a smooth distribution next to never leaves
_MOST_STRAYS, _ROWS_PER_STRAY = 5, 1000  # more than this are a cluster, or a state, of their own
_ROWS_FOR_CENTRE = 256  # it only needs to lie among the ordinary values


def strays(values: Floats) -> NDArray[np.bool_]:
    """Mark the few values of each column that lie ten times as far out as all the rest."""
    sample = np.sort(values[:: len(values) // _ROWS_FOR_CENTRE + 1], axis=0)  # gaps sort last
    middle = (~np.isnan(sample)).sum(axis=0) // 2
    distances = np.abs(values - sample[middle, np.arange(values.shape[1])])
    # Values on the centre say nothing of the scale, and strays are at most a tenth of the others.
    moved = np.count_nonzero(distances > 0, axis=0)
    most = np.minimum(np.maximum(moved // _ROWS_PER_STRAY, _MOST_STRAYS), moved // 10)
    far = distances > np.fmax.reduce(distances) / _FURTHER
    found = np.zeros(values.shape, bool)
    for column in np.flatnonzero((np.count_nonzero(far, axis=0) <= most) & (most > 0)):
        own = distances[:, column]
        found[:, column] = own > _FURTHER * np.sort(own[own > 0])[-most[column] - 1]
    return found
