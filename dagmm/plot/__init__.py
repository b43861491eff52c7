"""Pictures of models and results. Each function returns a matplotlib `Figure`."""

from dagmm.support.extras import require_extra

require_extra("plot", "A picture")

from dagmm.plot.bands import hidden
from dagmm.plot.courses import forecast, raster, series, track
from dagmm.plot.densities import densities
from dagmm.plot.effects import effect
from dagmm.plot.fits import convergence, residuals
from dagmm.plot.grid import rewrite, template, unrolled
from dagmm.plot.states import transitions
from dagmm.plot.trees import junction_tree

__all__ = [
    "convergence",
    "densities",
    "effect",
    "forecast",
    "hidden",
    "junction_tree",
    "raster",
    "residuals",
    "rewrite",
    "series",
    "template",
    "track",
    "transitions",
    "unrolled",
]
