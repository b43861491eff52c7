"""Conditional distributions, one a file. Nothing here knows of time or graphs."""

from dagmm.families.base import Family, Params, Prior, Statistics, flatten, total, unflatten
from dagmm.families.categorical import Categorical, Input
from dagmm.families.constraints import Constraints
from dagmm.families.domains import Domain
from dagmm.families.exponential import ExponentialFamily
from dagmm.families.gamma import Gamma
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
