"""Direct maximisation. By Fisher's identity, one E-step gives the exact gradient."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np

from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.errors import ImpossibleEvidence, ParameterError
from dagmm.families import Params, flatten
from dagmm.families.coordinates import Coordinates, ascend
from dagmm.graph import Factor
from dagmm.learning.bundles import Bundle, assemble, make_bundles, with_scaling
from dagmm.learning.equilibrium import transition_gradient
from dagmm.learning.options import read_prior
from dagmm.learning.priors import with_priors
from dagmm.learning.problem import Point, Problem
from dagmm.learning.run import CONVERGED, ITERATION_CAP, STALLED, Run, Watcher
from dagmm.learning.source import Local
from dagmm.support.arrays import Floats

_ROUND = 50  # iterations before the coordinates are scaled afresh


class Space:
    """The free parameters of a whole model as one vector, with its origin at a point."""

    def __init__(self, problem: Problem, origin: Point) -> None:
        self.problem, self.origin, self.latest = problem, origin, origin
        self.parts = {
            bundle: Coordinates(
                bundle.family,
                params,
                bundle.constraints,
                bundle.prior,
                bundle.family.counts(statistics),
            )
            for bundle, params, statistics in problem.reached(origin)
        }
        ends = list(accumulate((part.size for part in self.parts.values()), initial=0))
        self.spans = {b: slice(*span) for b, span in zip(self.parts, pairwise(ends), strict=True)}
        self.size = ends[-1]

    def definition(self, vector: Floats) -> Definition:
        updates: dict[Factor, Params] = {}
        for bundle, part in self.parts.items():
            updates |= bundle.scatter(part.params(vector[self.spans[bundle]]))
        return assemble(self.origin.definition, updates)

    def objective(self, vector: Floats) -> tuple[float, Floats]:
        """Return the objective and its gradient, and keep the point as `latest`."""
        gradient = np.zeros(self.size)
        try:
            with np.errstate(all="ignore"):
                self.latest = point = self.problem.evaluate(self.definition(vector))
        except (ImpossibleEvidence, ParameterError, np.linalg.LinAlgError):
            return -np.inf, gradient
        for bundle, params, statistics in self.problem.reached(point):
            raw = bundle.family.gradient(params, statistics, bundle.prior)
            span = self.spans[bundle]
            gradient[span] = self.parts[bundle].pull_back(
                vector[span], _via_starts(bundle, point, raw)
            )
        return point.objective, gradient


def _via_starts(bundle: Bundle, point: Point, gradient: Params) -> Params:
    """Add what a transition table gains through the stationary starts that follow from it."""
    definition = point.definition
    for start in definition.stationary & point.statistics.keys():
        main = definition.template.main_factor(start.name)
        if main in bundle.spans:
            extra = transition_gradient(definition, start, point.statistics[start]["counts"])
            gradient["table"][bundle.spans[main]] += flatten({"": extra}, bundle.leading[main])[""]
    return gradient


def unpenalised(
    definition: Definition, dataset: Dataset, backend: Method
) -> tuple[Problem, Definition]:
    """Return the problem whose objective is the plain log-likelihood, and its starting point."""
    source, plain = Local(dataset), read_prior(definition, 0)
    bundles = make_bundles(definition, definition.params)
    bundles = with_priors(definition, bundles, source, plain, catch_all=False)
    return Problem(source, bundles, backend), with_scaling(definition, bundles)


def climb(run: Run, problem: Problem, max_iter: int, tol: float, watch: Watcher) -> None:
    """Continue a run by L-BFGS."""
    point = problem.evaluate(run.definition)
    if point.objective == -np.inf:  # a value on its bound, which the prior rules out
        point = problem.evaluate(problem.update(point))

    def on_step(vector: Floats, value: float) -> None:
        nonlocal point
        run.advance(point, space.latest.definition)
        watch(point.objective)
        point = space.latest

    run.reason = ITERATION_CAP
    while (done := len(run.history)) < max_iter:
        space = Space(problem, point)
        _, top = ascend(space.objective, space.size, min(max_iter - done, _ROUND), tol, on_step)
        if top or len(run.history) == done:
            if not run.history:
                run.advance(point, point.definition)
            run.reason = CONVERGED if top else STALLED
            return
