"""Fitting parameters to data: starting values, EM, direct maximisation and their assessment."""

from dagmm.learning.assessment.errors import information_criterion, n_parameters, standard_errors
from dagmm.learning.fitting import Interrupted, fit
from dagmm.learning.report import Report
from dagmm.learning.starts.estimates import randomize

__all__ = [
    "Interrupted",
    "Report",
    "fit",
    "information_criterion",
    "n_parameters",
    "randomize",
    "standard_errors",
]
