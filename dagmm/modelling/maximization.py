"""`maximize`: maximum likelihood for any parametrisation of a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from dagmm.data import DataOptions, read
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.errors import ParameterError
from dagmm.learning.options import check_names, check_options
from dagmm.learning.parametrised import Parametrised
from dagmm.learning.progress import Progress
from dagmm.learning.run import MAX_ITER, Run
from dagmm.model import Model
from dagmm.support.arrays import Floats
from dagmm.support.wording import show


def maximize(
    build: Callable[[Floats], Model],
    start: ArrayLike,
    data: object,
    *,
    max_iter: int = MAX_ITER,
    tol: float = 1e-9,
    progress: bool | Callable[[float], None] | None = None,
    engine: str = "auto",
    **options: Unpack[DataOptions],
) -> Model:
    """Return the model `build(theta)` that makes the data likeliest; `report.theta` is its theta.

    Its `n_parameters`, `aic`, `bic` and `standard_errors` take theta to be all that is free.

    Args:
        build: from a vector to a model with all its parameters set, and always the same formula.
            Where it sets invalid ones, the search turns back.
        start: the first theta.
    """
    check_names(options, ["max_iter", "tol", "progress", "engine", *DataOptions.__annotations__])
    check_options("direct", max_iter, tol, None)
    theta, backend = np.atleast_1d(start), Method.of(engine).repeated(MAX_ITER)
    if theta.dtype.kind not in "iuf" or theta.ndim != 1 or not np.isfinite(theta).all():
        raise ParameterError(f"start is {show(start)}. Give a vector of finite numbers.")

    def definition(vector: Floats) -> Definition:
        if not isinstance(model := build(vector), Model):
            raise ParameterError(f"build returned {show(model)}. It must return a dagmm.Model.")
        return model.definition

    first = definition(theta.astype(float))
    dataset = read(first.template, first.families, data, **options).dataset
    search, run = Parametrised(definition, theta.astype(float), dataset, backend), Run(first)
    with Progress(progress) as watch:
        search.climb(run, max_iter, tol, watch)
    hidden = frozenset(first.template.modelled).difference(dataset.columns)
    best = replace(definition(search.theta.copy()), hidden=hidden)
    model = Model.from_definition(best.built(definition, search.theta))
    model.report = run.report(dataset.columns, "direct", theta=search.theta)
    return model
