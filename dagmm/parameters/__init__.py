"""What stands behind `model.params` and `model.tie`."""

from dagmm.parameters.access import assign, clear, read
from dagmm.parameters.keys import Key, find
from dagmm.parameters.mapping import Parameters
from dagmm.parameters.shapes import expected_shapes, unset_names
from dagmm.parameters.ties import check_ties, tie

__all__ = [
    "Key",
    "Parameters",
    "assign",
    "check_ties",
    "clear",
    "expected_shapes",
    "find",
    "read",
    "tie",
    "unset_names",
]
