"""What stands behind `model.params` and `model.tie`."""

from dagmm.definition.parameters.access import assign, clear, read
from dagmm.definition.parameters.keys import Key, find
from dagmm.definition.parameters.mapping import Parameters
from dagmm.definition.parameters.shapes import expected_shapes, unset_names
from dagmm.definition.parameters.ties import check_ties, tie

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
