"""The linear model that stands behind a family's parameter when a factor has real parents.

A family supplies the derivatives of its log density in the predictor's outputs. All that concerns
coefficients is here: their names and shapes, the design matrix, ties, and Newton's step.

Sums of squares of inputs far from zero lose their digits. So while a model is fitted, its
parameters carry a *scaling*, an origin and a unit for each input, and the design is standardised.
Coefficients are laid out as (C, outputs, 1 + R): the intercept, and then the slopes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dagmm.families.constraints import FROZEN, Constraints
from dagmm.families.domains import NO_WEIGHT, Params, Shapes
from dagmm.support.arrays import Floats, Ints

SCALING = ORIGIN, UNIT = "input origin", "input unit"  # no parameter's name has a space
_RANK_TOLERANCE = 1e-12  # of the largest curvature; any less is the rounding of collinear inputs
_LEAST_CURVATURE = 1e-290  # the product of two inverse roots of less would overflow
_POWER = 16  # a sum of such powers adds across blocks, and its root bounds the largest term


class Displacement(NamedTuple):
    """One change of the coefficients: in the inputs' own units, and on the design."""

    raw: Floats
    standard: Floats


@dataclass(frozen=True)
class Predictor:
    """parameter = inverse_link(intercept + slope . inputs), for each configuration.

    With no inputs the parameter stands for itself, as an intercept with no slope.

    Attributes:
        parameter, intercept, slope: the names of those arrays among a factor's parameters.
        inverse_link: it finds the outputs on axis 1, and may overwrite them. None is the identity.
    """

    parameter: str
    inverse_link: Callable[[Floats], Floats] | None = None
    intercept: str = "intercept"
    slope: str = "slope"

    def shapes(self, shape: tuple[int, ...], n_inputs: int) -> Shapes:
        """Return the arrays that stand for a parameter of this shape."""
        if not n_inputs:
            return {self.parameter: shape}
        return {self.intercept: shape, self.slope: (*shape, n_inputs)}

    def level(self, names: Mapping[str, object]) -> str:
        """Return the name that the constant term has among these parameters."""
        return self.intercept if self.intercept in names else self.parameter

    def constant(self, level: Floats, n_inputs: int) -> dict[str, Floats]:
        """Return parameters under which the inputs change nothing."""
        if not n_inputs:
            return {self.parameter: level}
        return {self.intercept: level, self.slope: np.zeros((*level.shape, n_inputs))}

    # Evaluation

    def levels(self, params: Params) -> Floats:
        """Return the constant terms as (C, outputs)."""
        level = params[self.level(params)]
        return level.reshape(len(level), -1)

    def trend(self, params: Params, inputs: Floats) -> Floats:
        """Return slope . inputs as (C, outputs, rows): operations then run along a long axis."""
        shape = self.levels(params).shape
        flat = params[self.slope].reshape(-1, inputs.shape[1]) @ inputs.T
        return flat.reshape(*shape, len(inputs))

    def predict(self, params: Params, inputs: Floats) -> Floats:
        """Return the parameter on every row under every configuration, (C, outputs, rows)."""
        levels = self.levels(params)[..., None]
        if self.slope not in params:
            return np.broadcast_to(levels, (*levels.shape[:2], len(inputs)))
        scores = self.trend(params, inputs)
        scores += levels
        return self.inverse_link(scores) if self.inverse_link else scores

    def predict_each(self, params: Params, configurations: Ints, inputs: Floats) -> Floats:
        """Return the parameter on each row under that row's configuration, (rows, outputs)."""
        levels = self.levels(params)
        scores = levels[configurations]
        if self.slope not in params:
            return scores
        slopes = params[self.slope].reshape(*levels.shape, -1)
        scores += np.einsum("nor,nr->no", slopes[configurations], inputs)
        return self.inverse_link(scores) if self.inverse_link else scores

    # Fitting

    def gradient(self, params: Params, on_design: Floats) -> dict[str, Floats]:
        """Turn a gradient in the design's coefficients into those of the parameters."""
        if ORIGIN not in params:
            return self._named(params, on_design)
        return self._named(params, on_design @ _to_standard(params, on_design.shape[2]))

    def units(self, params: Params, change: Floats) -> dict[str, Floats]:
        """Return the size of each coefficient that would `change` the outputs, (C, outputs)."""
        spreads = np.append(1, params[UNIT][0] if self.slope in params else [])
        return self._named(params, change[..., None] / spreads)

    def moved(self, params: Params, raw: Floats, constraints: Constraints) -> dict[str, Floats]:
        """Return the coefficients after a move."""
        return {
            name: constraints.keep(name, params[name] + change, params[name])
            for name, change in self._named(params, raw).items()
        }

    def newton(
        self, params: Params, gradient: Floats, curvature: Floats, constraints: Constraints
    ) -> Displacement:
        """Return the move to the top of a quadratic, within the constraints.

        Args:
            gradient: (C, outputs, 1 + R), on the design.
            curvature: minus the Hessian, (C, outputs, 1 + R, outputs, 1 + R).
        """
        count, outputs, width = gradient.shape
        level = self.level(params)
        numbers = constraints.number(level, params[level].shape).reshape(count, outputs, 1)
        if width > 1:
            slopes = constraints.number(self.slope, params[self.slope].shape)
            slopes = np.where(slopes == FROZEN, FROZEN, slopes + numbers.size)
            numbers = np.dstack([numbers, slopes.reshape(count, outputs, -1)])
        linked, back = constraints.linked((level, self.slope), count), _to_standard(params, width)
        if _centrable(numbers):
            standard = _constrained_top(gradient, curvature, numbers, linked)
            return Displacement(standard @ _to_raw(params, width).T, standard)
        curvature = np.einsum("ij,caibk,kl->cajbl", back, curvature, back, optimize=True)
        raw = _constrained_top(gradient @ back, curvature, numbers, linked)
        return Displacement(raw, raw @ back.T)

    def least_squares(
        self, params: Params, zz: Floats, rz: Floats, cov: Floats, constraints: Constraints
    ) -> Displacement:
        """Return Newton's move where all rows have one covariance, (C, D) or (C, D, D).

        It needs only weighted sums of products of the design z and the residuals r, or their
        expectations. The covariance cancels, unless coefficients are tied or frozen.
        """
        if constraints.touch(self.level(params)) or constraints.touch(self.slope):
            full = cov if cov.ndim == 3 else None
            precision = np.eye(cov.shape[1]) / cov[:, None] if full is None else np.linalg.inv(full)
            curvature = np.einsum("cab,cij->caibj", precision, zz)
            return self.newton(params, precision @ rz, curvature, constraints)
        if self.slope not in params:
            shift = rz / np.where(zz > NO_WEIGHT, zz, np.inf)
            return Displacement(shift, shift)
        standard = solve(zz, rz.mT).mT
        return Displacement(standard @ _to_raw(params, zz.shape[1]).T, standard)

    def shortened(self, move: Displacement, reach: Floats, constraints: Constraints) -> Floats:
        """Return as much of a move in log odds as is sure to gain, given the design's `extent`.

        If the move changes no row's log odds by more than r, the curvature grows by at most
        exp(r t) at fraction t of it, and t = log(1 + r) / r maximises the resulting lower bound.
        """
        change = (np.ptp(move.standard, axis=1) * reach ** (1 / _POWER)).sum(1)
        linked = constraints.linked((self.intercept, self.slope), len(change))
        largest = np.full(len(change), np.finfo(float).tiny)
        np.maximum.at(largest, linked, change)
        return move.raw * (np.log1p(largest) / largest)[linked, None, None]

    def anchored(
        self, frozen: Mapping[str, np.ndarray], absent: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Freeze one label too, as adding the same to every label's score changes nothing.

        The `absent` labels, (C, K), are frozen already, but cannot serve as that reference.
        """
        result = {}
        for name, ruled_out in (self.intercept, absent), (self.slope, absent[..., None]):
            mask = frozen[name]
            held = (mask & ~ruled_out).any(1, keepdims=True)
            result[name] = mask | (((~mask).cumsum(1) == 1) & ~held)
        return result

    def pivot(self, params: Params, numbers: Mapping[str, Ints]) -> Floats | None:
        """Return the inputs' origin, if slopes whose entries are so numbered may turn about it."""
        if ORIGIN not in params or not {self.intercept, self.slope} <= numbers.keys():
            return None
        joined = np.concatenate([numbers[self.intercept][..., None], numbers[self.slope]], -1)
        return params[ORIGIN][0] if _centrable(joined) else None

    def _named(self, params: Params, coefficients: Floats) -> dict[str, Floats]:
        """Split (C, outputs, 1 + R) into arrays with the names and shapes of the parameters."""
        level = self.level(params)
        named = {level: coefficients[..., 0].reshape(params[level].shape)}
        if self.slope in params:
            named[self.slope] = coefficients[..., 1:].reshape(params[self.slope].shape)
        return named


def scaling(inputs: Floats, count: int) -> Params:
    """Return the origin and unit of a sample's inputs, each (count, R), if it has any."""
    if not inputs.shape[1]:
        return {}
    origin = np.median(inputs, axis=0)
    unit = np.sqrt(np.square(inputs - origin).mean(0))
    unit = np.where(unit > 0, unit, np.where(origin != 0, abs(origin), 1))
    return {ORIGIN: np.tile(origin, (count, 1)), UNIT: np.tile(unit, (count, 1))}


def design(params: Params, inputs: Floats) -> Floats:
    """Return a row of ones over the standardised inputs, (1 + R, rows)."""
    rows = np.ones((1 + inputs.shape[1], len(inputs)))
    rows[1:] = inputs.T
    if ORIGIN in params:
        rows[1:] -= params[ORIGIN][0, :, None]
        rows[1:] /= params[UNIT][0, :, None]
    return rows


def extent(rows: Floats, used: np.ndarray) -> Floats:
    """Return a statistic, (C, 1 + R), that bounds a design on the `used` rows, (C, rows)."""
    return used @ (rows**_POWER).T


def typical_inputs(params: Params) -> Floats:
    """Return the points one unit either side of the origin along each input, (2 R, R)."""
    steps = np.diag(params[UNIT][0])
    return params[ORIGIN][0] + np.vstack([steps, -steps])


def solve(curvature: Floats, gradient: Floats) -> Floats:
    """Solve positive semi-definite systems, without moving along directions of no curvature."""
    diagonal = np.diagonal(curvature, axis1=-2, axis2=-1)
    scale = np.where(diagonal > _LEAST_CURVATURE, diagonal, np.inf)[..., None] ** -0.5
    inverse = np.linalg.pinv(scale * curvature * scale.mT, _RANK_TOLERANCE, hermitian=True)
    return scale * (inverse @ (scale * gradient))


def _to_raw(params: Params, width: int) -> Floats:
    """Return the matrix that takes coefficients on the design to (intercept, slopes)."""
    matrix = np.eye(width)
    if ORIGIN in params:
        matrix[0, 1:] = -params[ORIGIN][0] / params[UNIT][0]
        matrix[1:, 1:] /= params[UNIT][0]
    return matrix


def _to_standard(params: Params, width: int) -> Floats:
    """Return the inverse of `_to_raw`."""
    matrix = np.eye(width)
    if ORIGIN in params:
        matrix[0, 1:] = params[ORIGIN][0]
        matrix[1:, 1:] *= params[UNIT][0]
    return matrix


def _constrained_top(gradient: Floats, curvature: Floats, numbers: Ints, linked: Ints) -> Floats:
    """Solve for a step whose entries of one number are equal, and whose `FROZEN` ones are zero.

    Configurations that are not `linked` to any other are solved all at once.
    """
    shape, count = gradient.shape, len(gradient)
    gradient, numbers = gradient.reshape(count, -1), numbers.reshape(count, -1)
    curvature = curvature.reshape(*gradient.shape, -1)
    alone = np.bincount(linked, minlength=count)[linked] == 1
    free = numbers[alone, :, None] != FROZEN
    step = np.zeros(gradient.shape)
    step[alone] = solve(curvature[alone] * (free & free.mT), gradient[alone, :, None])[..., 0]
    for leader in np.unique(linked[~alone]):
        group = linked == leader
        distinct, places = np.unique(numbers[group], return_inverse=True)
        total, pull = np.zeros((len(distinct),) * 2), np.zeros((len(distinct), 1))
        np.add.at(total, (places[:, :, None], places[:, None, :]), curvature[group])
        np.add.at(pull[:, 0], places, gradient[group])
        moving = distinct[:, None] != FROZEN
        step[group] = solve(total * (moving & moving.T), pull)[places, 0]
    return step.reshape(shape)


def _centrable(numbers: np.ndarray) -> bool:
    """Tell whether constraints mean the same when the intercept is taken at the inputs' origin.

    `numbers` is (..., 1 + R), from `Constraints.number`: the intercept's, then the slopes'.
    """
    rows = numbers.reshape(-1, numbers.shape[-1])
    _, first, places = np.unique(rows[:, 0], return_index=True, return_inverse=True)
    still = (rows[rows[:, 0] == FROZEN] == FROZEN).all()
    return bool(still and (rows == rows[first[places]]).all())
