"""Run a chain of weights on arrays. Nothing here knows of labels or families."""

from dagmm.compiler import Axis
from dagmm.engine.chain import Chain, Computed, Lookup, Quadratic, Sequences, Slot, Term
from dagmm.engine.queries import (
    decoded,
    expected,
    filtered,
    impossible,
    increments,
    log_filtered,
    log_likelihood,
    log_smoothed,
    plan,
    sampled,
    smoothed,
)

__all__ = [
    "Axis",
    "Chain",
    "Computed",
    "Lookup",
    "Quadratic",
    "Sequences",
    "Slot",
    "Term",
    "decoded",
    "expected",
    "filtered",
    "impossible",
    "increments",
    "log_filtered",
    "log_likelihood",
    "log_smoothed",
    "plan",
    "sampled",
    "smoothed",
]
