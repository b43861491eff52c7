"""Pictures of models and results. Each function returns a matplotlib `Figure`."""

from dagmm.plot.fits import convergence, residuals
from dagmm.plot.grid import rewrite, template, unrolled
from dagmm.plot.states import series, transitions
from dagmm.plot.trees import junction_tree

__all__ = [
    "convergence",
    "junction_tree",
    "residuals",
    "rewrite",
    "series",
    "template",
    "transitions",
    "unrolled",
]
