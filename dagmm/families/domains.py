"""The sets that parameters live in, with a check and a random member of each."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum

import numpy as np

from dagmm.support.arrays import Floats

Params = Mapping[str, Floats]
Shapes = dict[str, tuple[int, ...]]

NO_WEIGHT = 1e-250  # rows; sums with less weight are so near underflow that they estimate nothing
SUM_TOLERANCE = 1e-6  # lets through probabilities that were kept in single precision


class Domain(Enum):
    """Each value completes the sentence "The parameter must ..."."""

    REAL = "be finite"
    LOG_WEIGHT = "be finite, or -inf for a label that cannot occur"
    POSITIVE = "be positive and finite"
    NON_NEGATIVE = "be finite and not negative"
    PROBABILITY = "lie between 0 and 1"
    SIMPLEX = "hold probabilities that sum to one over its last axis"
    COVARIANCE = "be symmetric and positive definite"

    def violations(self, array: Floats) -> np.ndarray:
        """Return True for each entry, row or matrix that lies outside the domain."""
        finite = np.isfinite(array)
        match self:
            case Domain.LOG_WEIGHT:
                return np.logical_not((array < np.inf).all(-1) & finite.any(-1))
            case Domain.POSITIVE:
                return ~finite | (array <= 0)
            case Domain.NON_NEGATIVE:
                return ~finite | (array < 0)
            case Domain.PROBABILITY:
                return ~finite | (array < 0) | (array > 1)
            case Domain.SIMPLEX:
                total = np.where(finite & (array >= 0), array, np.inf).sum(-1)
                return abs(total - 1) > SUM_TOLERANCE
            case Domain.COVARIANCE:
                return _not_covariances(np.where(finite, array, 0)) | ~finite.all((-2, -1))
        return ~finite

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return a random member of moderate size."""
        match self:
            case Domain.POSITIVE | Domain.NON_NEGATIVE:
                return rng.uniform(0.5, 2, shape)
            case Domain.PROBABILITY:
                return rng.uniform(0.05, 0.5, shape)
            case Domain.SIMPLEX:
                weights = rng.standard_exponential(shape)
                return weights / weights.sum(-1, keepdims=True)
            case Domain.COVARIANCE:
                root = rng.normal(size=shape)
                return (root @ root.mT / shape[-1] + np.eye(shape[-1])) / 2
        return rng.normal(size=shape)


def _not_covariances(matrices: Floats) -> np.ndarray:
    """Return True for each matrix that is lopsided or singular by more than rounding explains."""
    variance = np.diagonal(matrices, axis1=-2, axis2=-1)
    deviation = np.sqrt(np.where(variance > 0, variance, 1))
    # Correlations make the test free of each column's units.
    correlation = matrices / deviation[..., None] / deviation[..., None, :]
    lopsided = abs(correlation - correlation.mT).max((-2, -1)) > 1e-8
    return lopsided | (np.linalg.eigvalsh(correlation)[..., 0] <= 1e-15)
