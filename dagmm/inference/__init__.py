"""The queries, on a `Definition` and a `Dataset`. Rows of results are in the data set's order."""

from dagmm.inference.binding import plan
from dagmm.inference.decoding import decode
from dagmm.inference.posteriors import filtered, sample_hidden, smoothed, smoothed_joint
from dagmm.inference.scoring import Expectation, expectation, log_likelihood, step_log_likelihood

__all__ = [
    "Expectation",
    "decode",
    "expectation",
    "filtered",
    "log_likelihood",
    "plan",
    "sample_hidden",
    "smoothed",
    "smoothed_joint",
    "step_log_likelihood",
]
