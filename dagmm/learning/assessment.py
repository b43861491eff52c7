"""How many parameters are free, and how well the data fixes them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dagmm.arrays import Floats
from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.families.constraints import FROZEN
from dagmm.families.coordinates import free_numbers
from dagmm.families.linear import FRAME
from dagmm.learning.blocks import make_blocks
from dagmm.learning.direct import Space, unpenalised
from dagmm.learning.starts import with_shapes
from dagmm.limits import check_entries

_STEP = 0.01  # in coordinates, whose unit is at most one standard error
_FLAT = 1e-6  # the share of information below which a direction is not identified
_MAX_ENTRIES = 2**22


def n_parameters(definition: Definition) -> int:
    """Count the degrees of freedom of the factors that long sequences use."""
    definition, total = with_shapes(definition), 0
    for block in make_blocks(definition, definition.template.usual_factors):
        blank = {f: {n: np.zeros(s) for n, s in own.items()} for f, own in block.shapes.items()}
        for name, array in block.gather(blank).items():
            numbers = free_numbers(block.family.domains[name], name, array, block.constraints)
            total += len(np.unique(numbers[numbers != FROZEN]))
    return total


def information_criterion(kind: str, log_likelihood: float, parameters: int, rows: int) -> float:
    """Return "aic" or "bic". Lower is better."""
    return float(-2 * log_likelihood + parameters * (2 if kind == "aic" else np.log(rows)))


def standard_errors(definition: Definition, dataset: Dataset, engine: str = "auto") -> Definition:
    """Return a definition that holds each parameter's standard error in its place.

    They come from the observed information, which is differences of the exact gradient, and the
    delta method. A parameter that is frozen has 0, and one that the data does not fix has inf.
    """
    problem, start = unpenalised(definition, dataset, engine)
    space = Space(problem, problem.evaluate(start))
    remedy = "Tie or freeze some parameters."
    check_entries(space.size**2, "The information matrix", remedy, _MAX_ENTRIES)
    layout = [
        (factor, name, array)
        for factor, arrays in start.params.items()
        for name, array in arrays.items()
        if name not in FRAME
    ]
    ends = np.cumsum([array.size for *_, array in layout])
    check_entries(space.size * int(ends[-1]), "The parameters' Jacobian", remedy)

    def values(vector: Floats) -> Floats:
        params = space.definition(vector).params
        return np.nan_to_num(np.concatenate([params[f][name].ravel() for f, name, _ in layout]))

    information, jacobian = np.zeros((space.size,) * 2), np.zeros((space.size, ends[-1]))
    for row, step in enumerate(np.eye(space.size) * _STEP):
        information[row] = (space.objective(-step)[1] - space.objective(step)[1]) / (2 * _STEP)
        jacobian[row] = (values(step) - values(-step)) / (2 * _STEP)
    sizes, axes = np.linalg.eigh((information + information.T) / 2)
    along, firm = np.square(axes.T @ jacobian), sizes > _FLAT
    errors = np.sqrt((along[firm] / sizes[firm, None]).sum(0))
    errors[along[~firm].sum(0) > 1e-4 * along.sum(0)] = np.inf
    unreached = {f for block in problem.blocks if block not in space.parts for f in block.leading}
    params: dict = {factor: {} for factor in start.params}
    for (factor, name, array), own in zip(layout, np.split(errors, ends[:-1]), strict=True):
        params[factor][name] = own.reshape(array.shape)
        if factor in unreached:
            np.copyto(
                params[factor][name],
                np.inf,
                where=~definition.frozen.get((factor, name), np.False_),
            )
    return replace(definition, params=params)
