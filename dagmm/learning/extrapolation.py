"""Leaping ahead where EM creeps, by Varadhan and Roland's squared extrapolation (SQUAREM)."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from dagmm.definition import Definition
from dagmm.errors import DagmmError
from dagmm.families import Domain, Params
from dagmm.families.predictor import SCALING
from dagmm.graph import Factor
from dagmm.learning.bundles import assemble
from dagmm.learning.problem import Point, Problem
from dagmm.support.arrays import Floats

# Strides: 1 is plain EM, and past 1,000 the stride's square magnifies rounding into the leap.
_SHORTEST, _LONGEST = 2.0, 1000.0
_MOST_LOG_CHANGE = 3.0  # so that no leap all but rules out a label


class Extrapolation:
    """Follows the curve through three successive updates, further than EM would.

    The stride grows while leaps gain and shrinks when one fails, so it is free of all units.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.stride = problem, 2 * _SHORTEST
        self.trail: list[Definition] = []

    def leap(self, definition: Definition, least: float) -> Point | None:
        """Note an update. At every third, return a point above `least`, if the curve has one."""
        self.trail.append(definition)
        if len(self.trail) < 3:
            return None
        problem, trail, self.trail = self.problem, self.trail, []
        with np.errstate(all="ignore"), suppress(DagmmError, np.linalg.LinAlgError):
            # One update puts the parameters back above their floors.
            landed = problem.update(problem.evaluate(self._ahead(trail)))
            if (point := problem.evaluate(landed)).objective > least:
                self.stride = min(self.stride * 2, _LONGEST)
                return point
        self.stride = max(self.stride / 4, _SHORTEST)
        return None

    def _ahead(self, trail: list[Definition]) -> Definition:
        """Return the parameters one stride along the curve through three updates."""
        updates: dict[Factor, Params] = {}
        for bundle in self.problem.bundles:
            curve = [bundle.gather(each.params) for each in trail]
            ahead = {
                name: _along(bundle.family.domains[name], self.stride, *(p[name] for p in curve))
                for name in curve[-1]
                if name not in SCALING
            }
            updates |= bundle.scatter(bundle.conform(ahead, curve[-1]))
        return assemble(trail[-1], updates)


def _along(domain: Domain, stride: float, *curve: Floats) -> Floats:
    """Return a parameter further along its curve, or as it is where that leaves its domain."""
    signed = domain in (Domain.REAL, Domain.LOG_WEIGHT, Domain.COVARIANCE)
    first, second, third = curve if signed else np.log(curve)
    change = 2 * (stride - 1) * (second - first) + (stride**2 - 1) * (third - 2 * second + first)
    change, last = np.where(np.isfinite(change), change, 0), curve[-1]
    if signed:
        ahead = last + change
    else:
        ahead = last * np.exp(change.clip(-_MOST_LOG_CHANGE, _MOST_LOG_CHANGE))
    if domain is not Domain.SIMPLEX:  # whose rows are scaled later
        wrong = domain.violations(ahead)
        ahead[wrong] = last[wrong]
    return ahead
