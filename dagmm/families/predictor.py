"""What Gaussian regression and the multinomial logit share: a linear predictor and Newton's step.

Sums of squares of inputs far from zero lose their digits. So while a model is fitted, its
parameters carry an `origin` and a `unit` for each input, and statistics use standardised inputs.
"""

from __future__ import annotations

import numpy as np

from dagmm.families.base import Params
from dagmm.families.constraints import FROZEN, Constraints
from dagmm.support.arrays import Floats, Ints

SCALING = ("origin", "unit")
_RANK_TOLERANCE = 1e-12


def scaling(inputs: Floats, count: int) -> Params:
    """Return the origin and unit of a sample's inputs, each (count, R)."""
    origin = np.median(inputs, axis=0)
    unit = np.sqrt(np.square(inputs - origin).mean(0))
    unit = np.where(unit > 0, unit, np.where(origin != 0, abs(origin), 1))
    return {"origin": np.tile(origin, (count, 1)), "unit": np.tile(unit, (count, 1))}


def design(params: Params, inputs: Floats) -> Floats:
    """Return a row of ones over the standardised inputs, (1 + R, rows)."""
    rows = np.ones((1 + inputs.shape[1], len(inputs)))
    rows[1:] = inputs.T
    if "origin" in params:
        rows[1:] -= params["origin"][0, :, None]
        rows[1:] /= params["unit"][0, :, None]
    return rows


def to_raw(params: Params, width: int) -> Floats:
    """Return the matrix that takes coefficients on `design` to (intercept, slopes)."""
    matrix = np.eye(width)
    if "origin" in params:
        matrix[0, 1:] = -params["origin"][0] / params["unit"][0]
        matrix[1:, 1:] /= params["unit"][0]
    return matrix


def raw_gradient(params: Params, gradient: Floats) -> tuple[Floats, Floats]:
    """Turn a gradient on `design`, (C, outputs, 1 + R), into those of intercept and slope."""
    level, slope = gradient[..., 0], gradient[..., 1:]
    if "origin" in params:
        slope = slope * params["unit"][0] + level[..., None] * params["origin"][0]
    return level, slope


def solve(curvature: Floats, gradient: Floats) -> Floats:
    """Solve positive semi-definite systems, without moving along directions of no curvature."""
    diagonal = np.diagonal(curvature, axis1=-2, axis2=-1)
    scale = np.where(diagonal > 1e-290, diagonal, np.inf)[..., None] ** -0.5
    inverse = np.linalg.pinv(scale * curvature * scale.mT, _RANK_TOLERANCE, hermitian=True)
    return scale * (inverse @ (scale * gradient))


def newton_step(
    params: Params, level: str, gradient: Floats, curvature: Floats, constraints: Constraints
) -> Floats:
    """Return the step in (level, slopes) to the top of a quadratic, within the constraints.

    Args:
        level: the name of the constant term.
        gradient: (C, outputs, 1 + R), on `design`. The step has this shape.
        curvature: minus the Hessian, (C, outputs, 1 + R, outputs, 1 + R).
    """
    count, outputs, width = gradient.shape
    size = outputs * width
    numbers: Ints = constraints.number(level, params[level].shape).reshape(count, outputs, 1)
    if width > 1:
        slopes = constraints.number("slope", params["slope"].shape).reshape(count, outputs, -1)
        numbers = np.dstack([numbers, np.where(slopes == FROZEN, FROZEN, slopes + numbers.size)])
    raw = to_raw(params, width)
    if not centrable(numbers):
        back = np.linalg.inv(raw)
        gradient, raw = gradient @ back, np.eye(width)
        curvature = np.einsum("ij,caibk,kl->cajbl", back, curvature, back, optimize=True)
    gradient, curvature = gradient.reshape(count, size), curvature.reshape(count, size, size)
    numbers = numbers.reshape(count, size)
    linked = constraints.linked((level, "slope"), count)
    alone = np.bincount(linked, minlength=count)[linked] == 1
    free = numbers[alone, :, None] != FROZEN
    step = np.zeros((count, size))
    step[alone] = solve(curvature[alone] * (free & free.mT), gradient[alone, :, None])[..., 0]
    for leader in np.unique(linked[~alone]):
        group = linked == leader
        distinct, places = np.unique(numbers[group], return_inverse=True)
        total, pull = np.zeros((len(distinct),) * 2), np.zeros((len(distinct), 1))
        np.add.at(total, (places[:, :, None], places[:, None, :]), curvature[group])
        np.add.at(pull[:, 0], places, gradient[group])
        moving = distinct[:, None] != FROZEN
        step[group] = solve(total * (moving & moving.T), pull)[places, 0]
    return step.reshape(count, outputs, width) @ raw.T


def centrable(numbers: np.ndarray) -> bool:
    """Tell whether constraints mean the same when the intercept is taken at the inputs' origin.

    `numbers` is (..., 1 + R), from `Constraints.number`: the intercept's, then the slopes'.
    """
    rows = numbers.reshape(-1, numbers.shape[-1])
    _, first, places = np.unique(rows[:, 0], return_index=True, return_inverse=True)
    still = (rows[rows[:, 0] == FROZEN] == FROZEN).all()
    return bool(still and (rows == rows[first[places]]).all())
