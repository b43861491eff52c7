"""Conditional distributions, one a file. Nothing here knows of time or graphs.

`base` says what a family must do, and `pointwise` and `exponential` do most of it. `predictor`
puts a regression behind a parameter. `registry` lists the families for files and the command.
"""

from dagmm.families.amounts.exponential import Exponential
from dagmm.families.amounts.gamma import Gamma
from dagmm.families.amounts.log_normal import LogNormal
from dagmm.families.amounts.weibull import Weibull
from dagmm.families.angles.von_mises import VonMises
from dagmm.families.angles.wrapped_cauchy import WrappedCauchy
from dagmm.families.base import Family, Prior, Statistics, flatten, total, totals, unflatten
from dagmm.families.categorical import Categorical
from dagmm.families.constraints import Constraints
from dagmm.families.continuous_time.chain import ContinuousTime
from dagmm.families.counts.binomial import Binomial
from dagmm.families.counts.multinomial import Multinomial
from dagmm.families.counts.negative_binomial import NegativeBinomial
from dagmm.families.counts.poisson import Poisson
from dagmm.families.counts.truncated import Truncated
from dagmm.families.domains import Domain, Params
from dagmm.families.exponential import ExponentialFamily
from dagmm.families.input import Input
from dagmm.families.normal.gaussian import Gaussian
from dagmm.families.normal.mixture import GaussianMixture
from dagmm.families.normal.switching import SwitchingMean
from dagmm.families.pointwise import PointwiseFamily
from dagmm.families.shares.beta import Beta
from dagmm.families.shares.dirichlet import Dirichlet
from dagmm.families.student_t import StudentT
from dagmm.families.zero_inflated import ZeroInflated

__all__ = [
    "Beta",
    "Binomial",
    "Categorical",
    "Constraints",
    "ContinuousTime",
    "Dirichlet",
    "Domain",
    "Exponential",
    "ExponentialFamily",
    "Family",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "Input",
    "LogNormal",
    "Multinomial",
    "NegativeBinomial",
    "Params",
    "PointwiseFamily",
    "Poisson",
    "Prior",
    "Statistics",
    "StudentT",
    "SwitchingMean",
    "Truncated",
    "VonMises",
    "Weibull",
    "WrappedCauchy",
    "ZeroInflated",
    "flatten",
    "total",
    "totals",
    "unflatten",
]
