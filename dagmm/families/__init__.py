"""Conditional distributions, one a file. Nothing here knows of time or graphs.

`base` says what a family must do, and `exponential` does most of it for simple ones. `predictor`
puts a regression behind a parameter. `registry` lists the families for files and the command.
"""

from dagmm.families.base import Family, Prior, Statistics, flatten, total, unflatten
from dagmm.families.categorical import Categorical
from dagmm.families.constraints import Constraints
from dagmm.families.domains import Domain, Params
from dagmm.families.exponential import ExponentialFamily
from dagmm.families.gamma import Gamma
from dagmm.families.input import Input
from dagmm.families.normal.gaussian import Gaussian
from dagmm.families.normal.mixture import GaussianMixture
from dagmm.families.poisson import Poisson
from dagmm.families.von_mises import VonMises

__all__ = [
    "Categorical",
    "Constraints",
    "Domain",
    "ExponentialFamily",
    "Family",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "Input",
    "Params",
    "Poisson",
    "Prior",
    "Statistics",
    "VonMises",
    "flatten",
    "total",
    "unflatten",
]
