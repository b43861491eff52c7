"""Maximising the likelihood over any function from a vector to a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dagmm import inference
from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.errors import ImpossibleEvidence, ParameterError
from dagmm.families import Family
from dagmm.families.coordinates import ascend
from dagmm.learning.bundles import with_scaling
from dagmm.learning.direct import unpenalised
from dagmm.learning.problem import Point
from dagmm.learning.run import CONVERGED, ITERATION_CAP, STALLED, Run, Watcher
from dagmm.support.arrays import Floats

_ROUND = 100  # iterations before the scales are measured afresh
_STEP = 1e-4  # in scales


class Parametrised:
    """The log-likelihood as a function of theta.

    Its gradient in the model's parameters is exact, from one E-step. Only `build`, which never
    sees the data, is differenced. Where theta moves something else, such as the weights of an
    `end`, the log-likelihood itself is differenced.
    """

    def __init__(
        self,
        build: Callable[[Floats], Definition],
        start: Floats,
        dataset: Dataset,
        backend: Method,
    ) -> None:
        self.build, self.theta, self.dataset, self.backend = build, start, dataset, backend
        self.problem, definition = unpenalised(_plain(build(start.copy())), dataset, backend)
        self.latest, self.scale = self.problem.evaluate(definition), np.ones(len(start))
        self.origin, self.size = start, len(start)

    def recentre(self, point: Point) -> None:
        """Put the origin of the coordinates at `theta`, with about one standard error as unit."""
        self.origin = self.theta
        self.scale = np.array([self._scale(axis, point) for axis in range(self.size)])

    def definition(self, vector: Floats) -> Definition:
        return self.build(self.origin + self.scale * vector)

    def climb(self, run: Run, max_iter: int, tol: float, watch: Watcher) -> None:
        """Move `theta` to a maximum."""
        point = self.latest

        def on_step(vector: Floats, value: float) -> None:
            nonlocal point
            run.advance(point, self.latest.definition)
            point, self.theta = self.latest, self.origin + self.scale * vector
            watch(run.objective)

        while (done := len(run.history)) < max_iter:
            self.recentre(point)
            _, top = ascend(self.objective, self.size, min(max_iter - done, _ROUND), tol, on_step)
            if top or len(run.history) == done:
                if not run.history:
                    run.advance(point, point.definition)
                run.reason = CONVERGED if top else STALLED
                return
        run.reason = ITERATION_CAP

    def _definition(self, theta: Floats) -> Definition | None:
        """Return the model at theta, or None where its parameters are refused."""
        try:
            with np.errstate(all="ignore"):
                return with_scaling(_plain(self.build(theta.copy())), self.problem.bundles)
        except (ParameterError, OverflowError):
            return None

    def objective(self, vector: Floats) -> tuple[float, Floats]:
        """Return the log-likelihood and its gradient, and keep the point as `latest`."""
        theta = self.origin + self.scale * vector
        gradient, definition = np.zeros(len(theta)), self._definition(theta)
        if definition is None:
            return -np.inf, gradient
        try:
            self.latest = point = self.problem.evaluate(definition)
        except ImpossibleEvidence:
            return -np.inf, gradient
        pulls = []
        for bundle, params, statistics in self.problem.reached(point):
            tabled = definition.is_table(bundle.first)
            family = bundle.family if tabled else definition.families[bundle.first.name]
            pulls.append((bundle, family.gradient(params, statistics, bundle.prior)))
        for axis, step in enumerate(np.diag(self.scale * _STEP)):
            up, down = self._definition(theta + step), self._definition(theta - step)
            width = _STEP * ((up is not None) + (down is not None)) or np.inf
            if not all(
                _same_apart_from_params(side or definition, definition) for side in (up, down)
            ):
                ends = np.array([self._score(theta + step), self._score(theta - step)])
                valid = np.isfinite(ends)
                rise = np.subtract(*np.where(valid, ends, point.objective))
                gradient[axis] = rise / (_STEP * max(valid.sum(), 1))
                continue
            for bundle, pull in pulls:
                high, low = (bundle.gather((side or definition).params) for side in (up, down))
                for name, slope in pull.items():
                    moved = high[name] != low[name]
                    gradient[axis] += slope[moved] @ (high[name][moved] - low[name][moved]) / width
        return point.objective, gradient

    def _scale(self, axis: int, point: Point) -> float:
        """Return a step in one coordinate that bends the log-likelihood by about one."""
        step = 0.01 * abs(self.theta[axis]) or 0.01
        for _ in range(12):
            shift = np.where(np.arange(len(self.theta)) == axis, step, 0)
            changes = (
                np.array([self._score(self.theta + s) for s in (shift, -shift)]) - point.objective
            )
            valid = changes[np.isfinite(changes)]
            bend = abs(valid.sum()) if len(valid) else np.inf
            if 0.1 < bend < 10 or (
                bend < 10 and (step > 0.2 * max(abs(self.theta[axis]), 1) and len(valid))
            ):
                break
            step *= float(np.clip((bend + 1e-12) ** -0.5, 1e-3, 10))
        return step

    def _score(self, theta: Floats) -> float:
        definition = self._definition(theta)
        if definition is None:
            return -np.inf
        return float(inference.log_likelihood(definition, self.dataset, method=self.backend).sum())


def _same_apart_from_params(a: Definition, b: Definition) -> bool:
    """Tell whether two models have the same zeros, and families with the same arguments."""
    return _equal(a.supports, b.supports) and _equal(a.families, b.families)


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, Family) and type(a) is type(b):
        a, b = vars(a), vars(b)
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_equal(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_equal, a, b))
    return a is b or np.array_equal(a, b)


def _plain(definition: Definition) -> Definition:
    """Let every table stand for itself: `build` has already applied the constraints."""
    return replace(definition, stationary=frozenset(), ties=(), frozen={})
