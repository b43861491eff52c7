"""Maximising the likelihood over any function from a vector to a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import filterfalse

import numpy as np

from dagmm import inference
from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.families.identity import description
from dagmm.learning.bundles import with_scaling
from dagmm.learning.direct import Space, unpenalised, via_starts
from dagmm.learning.entries import fitted_family
from dagmm.learning.problem import Point
from dagmm.support.arrays import Floats

_STEP = 1e-4  # in scales; a central difference of `build` is then good to about 1e-8
_SCALE_TRIES = 12  # each changes the step by up to 10 or 1/1000, which reaches any usual units


class Parametrised(Space):
    """The log-likelihood as a function of theta.

    Its gradient in the model's parameters is exact, from one E-step. Only `build`, which never
    sees the data, is differenced. Where theta moves something else, such as the weights of an
    `end`, the log-likelihood itself is differenced.
    """

    round = 100  # longer than usual, as measuring the scales takes passes over the data

    def __init__(
        self,
        build: Callable[[Floats], Definition],
        start: Floats,
        dataset: Dataset,
        backend: Method,
    ) -> None:
        self.build, self.theta, self.dataset, self.backend = build, start, dataset, backend
        problem, definition = unpenalised(_plain(build(start.copy())), dataset, backend)
        super().__init__(problem, problem.evaluate(definition))
        self.origin, self.size, self.scale = start, len(start), np.ones(len(start))

    def recentre(self) -> None:
        self.origin, self.scale = self.theta, np.ones(self.size)
        self.scale = np.array([self._scale(axis) for axis in range(self.size)])

    def definition(self, vector: Floats) -> Definition:
        built = self.build(self.origin + self.scale * vector)
        return with_scaling(_plain(built), self.problem.bundles)

    def alike(self, one: Definition, other: Definition) -> bool:
        ours, theirs = (description([d.supports, d.sparse, d.families]) for d in (one, other))
        return ours == theirs

    def accept(self, vector: Floats) -> None:
        super().accept(vector)
        self.theta = self.origin + self.scale * vector

    def gradient(self, vector: Floats, point: Point) -> Floats:
        gradient, definition = np.zeros(self.size), point.definition
        pulls = []
        for bundle, params, statistics in self.problem.reached(point):
            family = fitted_family(definition, bundle.first)
            pull = family.gradient(params, statistics, bundle.prior)
            pulls.append((bundle, via_starts(bundle, point, pull)))
        for axis, step in enumerate(np.eye(self.size) * _STEP):
            up, down = self.attempt(vector + step), self.attempt(vector - step)
            width = _STEP * ((up is not None) + (down is not None)) or np.inf
            if not all(self.alike(side or definition, definition) for side in (up, down)):
                ends = np.array([self._score(up), self._score(down)])
                valid = np.isfinite(ends)
                rise = np.subtract(*np.where(valid, ends, point.objective))
                gradient[axis] = rise / (_STEP * max(valid.sum(), 1))
                continue
            for bundle, pull in pulls:
                high, low = (bundle.gather((side or definition).params) for side in (up, down))
                for name, slope in pull.items():
                    moved = high[name] != low[name]
                    gradient[axis] += slope[moved] @ (high[name][moved] - low[name][moved]) / width
        return gradient

    def _scale(self, axis: int) -> float:
        """Return a step in one coordinate that bends the log-likelihood by about one."""
        step = 0.01 * abs(self.theta[axis]) or 0.01
        for _ in range(_SCALE_TRIES):
            shift = np.where(np.arange(self.size) == axis, step, 0)
            scores = np.array([self._score(self.attempt(side)) for side in (shift, -shift)])
            changes = scores - self.best.objective
            valid = changes[np.isfinite(changes)]
            bend = abs(valid.sum()) if len(valid) else np.inf
            # Where the likelihood is flat, a fifth of theta's own size is far enough.
            if 0.1 < bend < 10 or (
                bend < 10 and (step > 0.2 * max(abs(self.theta[axis]), 1) and len(valid))
            ):
                break
            step *= float(np.clip((bend + 1e-12) ** -0.5, 1e-3, 10))
        return step

    def _score(self, definition: Definition | None) -> float:
        """Return the log-likelihood, which is -inf for a model that was refused."""
        if definition is None:
            return -np.inf
        scores = inference.log_likelihood(definition, self.dataset, method=self.backend)
        return float(self.dataset.weighted(scores).sum())


def _plain(definition: Definition) -> Definition:
    """Let every table stand for itself: `build` has already applied the constraints."""
    computed = frozenset(filterfalse(definition.is_table, definition.stationary))
    return replace(definition, stationary=computed, ties=(), frozen={})
