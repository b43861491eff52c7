"""Weights over named axes, in each form that the compiler knows."""

from dagmm.potentials.dense import Dense, WeightTable, align, contract, project
from dagmm.potentials.density import Density, Quadratic

__all__ = ["Dense", "Density", "Quadratic", "WeightTable", "align", "contract", "project"]
