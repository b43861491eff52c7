"""Each state's share of an output's distribution, over the histogram of the data."""

from __future__ import annotations

from math import prod
from typing import Any, Unpack

import numpy as np

from dagmm import inference
from dagmm.compiler.sites import rows_by_factor, values_at
from dagmm.data import DataOptions
from dagmm.definition.regressions import design_of, family_of
from dagmm.errors import DataError
from dagmm.families import flatten
from dagmm.graph import Factor
from dagmm.graph.cases import Grid
from dagmm.model import Model
from dagmm.plot.canvas import INK, SHADE, Axes, Figure, add_legend, panels, state_colours, tidy
from dagmm.plot.timeline import Timeline, check_column, one_of
from dagmm.support.arrays import Floats, Ints

_FINE = 240  # pieces of a curve
_MOST_BINS = 60
_SAMPLED_ROWS = 256  # whose covariates stand for all the rows'
_TAIL = 0.04  # of the values at each end; those far beyond would leave the rest too little room


def densities(
    model: Model,
    data: Any,
    output: str | None = None,
    *,
    variable: str | None = None,
    column: int = 0,
    ax: Axes | None = None,
    **options: Unpack[DataOptions],
) -> Figure:
    """Draw a real output's histogram, under each state's density times its share, and their sum.

    The shares are the posterior's. With covariates, a density is averaged over their values.

    Args:
        variable: the state. By default, the output's first discrete parent.
        column: which column of a vector.
    """
    line = Timeline(model, data, options)
    definition, dataset = line.definition, line.dataset
    real = [n for n in definition.template.modelled if not definition.families[n].discrete]
    name = one_of(output, [n for n in real if n in dataset.columns], "a real output")
    factor, family = definition.template.main_factor(name), definition.families[name]
    column = check_column(name, column, len(columns := line.columns(name)))
    rows = rows_by_factor(definition.template, name, dataset).get(factor, np.arange(0))
    rows = rows[~np.isnan(dataset.columns[name][rows, column])]
    for ref in definition.real_parents(factor):
        rows = rows[~np.isnan(values_at(dataset, ref, rows)).any(1)]
    if not len(rows):
        raise DataError(f"Column {column} of {name!r} has no value that {factor} scores.")
    values = dataset.columns[name][rows, column]
    if (degrees := getattr(family, "degrees", None)) is not None:
        half = 180 if degrees else np.pi
        values = (values + half) % (2 * half) - half
    bins, fine = _edges(values)
    parents = [ref for ref in factor.parents if definition.families[ref.name].discrete]
    counts = np.broadcast_to(dataset.weighted(np.ones(dataset.rows)), dataset.rows)[rows]
    masses = _masses(line, factor, rows, counts, fine, column)
    figure, (ax,) = panels(ax, (7, 3.6))
    heights = np.histogram(values, bins, weights=counts)[0] / counts.sum() / np.diff(bins)
    ax.stairs(heights, bins, fill=True, color=SHADE)
    middles, curves = (fine[1:] + fine[:-1]) / 2, masses / np.diff(fine)
    style: dict[str, Any] = {"marker": ".", "ms": 4, "lw": 1} if fine is bins else {"lw": 1.6}
    if parents:
        state = one_of(variable, [ref.name for ref in parents], f"a parent of {name!r}")
        own = np.moveaxis(curves, [ref.name for ref in parents].index(state), 0)
        colours = state_colours(len(own))
        for colour, curve in zip(colours, own.reshape(len(own), -1, len(middles)), strict=True):
            ax.plot(middles, curve.sum(0), color=colour, **style)
        add_legend(ax, colours, [f"{state} = {label}" for label in definition.labels(state)])
    total = curves.reshape(-1, len(middles)).sum(0)
    ax.plot(middles, total, color=INK, lw=1, ls="--")
    # A mass at one point, or a density without bound, would flatten all the rest.
    ax.set(
        xlim=bins[[0, -1]],
        ylim=(0, 1.08 * np.clip(total.max(), *heights.max() * np.array([1, 1.5]))),
    )
    tidy(ax, columns[column][0], "density")
    return figure


def _edges(values: Floats) -> tuple[Floats, Floats]:
    """Return the edges of the histogram's bins, and of the curves' pieces. Counts get one each."""
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL])
    reach = (high - low) / 2 or 0.5
    low, high = max(values.min(), low - reach), min(values.max(), high + reach)
    if not (values % 1).any() and high - low < _FINE:
        bins = np.arange(np.floor(low) - 0.5, high + 1)
        return bins, bins
    low, high = (low - 0.5, high + 0.5) if low == high else (np.nextafter(low, -np.inf), high)
    count = int(np.clip(1.5 * len(values) ** 0.5, 8, _MOST_BINS))
    return np.linspace(low, high, count + 1), np.linspace(low, high, _FINE + 1)


def _masses(
    line: Timeline, factor: Factor, rows: Ints, counts: Floats, edges: Floats, column: int
) -> Floats:
    """Return the joint chance of the discrete parents' labels and each piece, in that order."""
    definition, dataset = line.definition, line.dataset
    design, family = design_of(definition, factor), family_of(definition, factor)
    refs = [ref for ref in factor.parents if definition.families[ref.name].discrete]
    hidden = [ref for ref in refs if ref.name not in definition.template.inputs]
    weights = np.ones(dataset.rows)
    if hidden:
        weights = inference.smoothed_joint(definition, dataset, hidden, line.method)
    axes = [factor.child, *refs]  # the child's place holds the rows
    weights = Grid((factor.child, *hidden), weights[rows]).over(axes) * Grid(
        (factor.child,), counts
    ).over(axes)
    for ref in set(refs) - set(hidden):
        own = values_at(dataset, ref, rows)[:, None] == np.arange(definition.size(ref.name))
        weights = weights * Grid((factor.child, ref), own).over(axes)
    real = [ref for ref in design.refs if ref not in design.discrete]
    # Rows with like covariates are pooled, and the middle one of each pool stands for it.
    order = np.lexsort([values_at(dataset, ref, rows)[:, 0] for ref in real[::-1]] or [rows])
    starts = np.unique(np.linspace(0, len(rows), _SAMPLED_ROWS if real else 1, False, dtype=int))
    pooled = np.add.reduceat(weights[order], starts) / counts.sum()
    chosen = rows[order[(starts + np.append(starts[1:], len(rows))) // 2]]
    values = {ref: values_at(dataset, ref, chosen) for ref in real}
    inputs = design.crossed(values, design.discrete, len(chosen))
    params = flatten(definition.params[factor], definition.leading_shape(factor))
    points = np.repeat(edges[:, None], prod(family.value_shape or ()), axis=1)
    masses = np.zeros((prod(definition.leading_shape(factor)), inputs.shape[1], len(edges) - 1))
    for share, own in zip(pooled.reshape(len(pooled), *masses.shape[:2], 1), inputs, strict=True):
        below = family.cdf(params, np.tile(points, (len(own), 1)), own.repeat(len(edges), 0))
        masses += share * np.diff(below[..., column].T.reshape(*masses.shape[:2], -1))
    return masses.reshape(*pooled.shape[1:], -1)
