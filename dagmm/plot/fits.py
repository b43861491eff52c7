"""Pictures that judge a fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.ticker import MaxNLocator

from dagmm.data import DataOptions
from dagmm.errors import DataError, ParameterError
from dagmm.model import Model
from dagmm.plot.canvas import ACCENT, BLUE, FAINT, Axes, Figure, panels, thinned, tidy
from dagmm.plot.timeline import Timeline, check_column
from dagmm.proofs.discrete import definition_of
from dagmm.support.wording import choices, show

_MOST_POINTS = 5_000  # more only overlap, and swell a vector file
_LAGS = 20  # of autocorrelation; a missed dependence shows in the first few


def convergence(model: Model, *, axes: Sequence[Axes] | None = None) -> Figure:
    """Draw the objective of the last `fit`, and the gain of each iteration on a log scale."""
    definition_of(model)
    if model.report is None:
        raise ParameterError("This model has no record of a fit. Call fit() on it first.")
    history = np.asarray(model.report.history)
    gains = np.diff(history)
    figure, (level, change) = panels(axes, (8, 3), (1, 2))
    level.plot(history, ".-", color=BLUE, lw=1, ms=4)
    level.set_title(f"stopped: {model.report.reason}", loc="left", size=10)
    change.set_yscale("log")
    change.plot(np.flatnonzero(gains > 0) + 1, gains[gains > 0], ".-", color=BLUE, lw=1, ms=4)
    for ax, quantity in (level, "objective"), (change, "gain"):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        tidy(ax, "iteration", quantity)
    return figure


def residuals(
    model: Model,
    data: Any,
    variable: str | None = None,
    *,
    column: int = 0,
    axes: Sequence[Axes] | None = None,
    **options: Unpack[DataOptions],
) -> Figure:
    """Draw pseudo-residuals in order, against normal quantiles, and their autocorrelation.

    Under a good model they are independent and standard normal.

    Args:
        variable: whose residuals to draw. By default the first that has them.
        column: which column of a vector.
    """
    from scipy.special import ndtri

    line = Timeline(model, data, options)
    found = model.residuals(data, **options)
    name = next(iter(found)) if variable is None else variable
    if not isinstance(name, str) or name not in found:
        raise ParameterError(f"There are no residuals for {show(name)}. {choices(name, found)}")
    layout, table = line.layout, found.in_time_order(name)
    values = table[:, check_column(name, column, table.shape[1])]
    rows = np.flatnonzero(np.isfinite(values))
    if not len(rows):
        raise DataError(f"Column {column} of {name!r} has only gaps. Choose one with values.")
    figure, (along, quantiles, lags) = panels(axes, (10, 3.1), (1, 3))

    shown = rows[thinned(values[rows], _MOST_POINTS)]
    times, title = line.clock if len(line.ids) == 1 else (np.arange(len(values)), "t")
    along.plot(times[shown], values[shown], ".", color=BLUE, ms=4 if len(shown) < 500 else 1.5)
    for level in -1.96, 0, 1.96:
        along.axhline(level, color=FAINT, lw=0.8, ls="--" if level else "-")
    tidy(along, "row" if title == "t" else title, f"residual of {name}")

    ranks = np.unique(np.linspace(0, len(rows) - 1, _MOST_POINTS).round().astype(int))
    expected = ndtri((ranks + 0.5) / len(rows))
    quantiles.plot(expected, np.sort(values[rows])[ranks], ".", color=BLUE, ms=4)
    quantiles.axline((0, 0), slope=1, color=ACCENT, lw=1)
    tidy(quantiles, "normal quantile", "residual")

    # Only pairs within one sequence count.
    sequence = np.repeat(np.arange(len(layout.bounds) - 1), np.diff(layout.bounds))
    centred = np.where(np.isfinite(values), values - values[rows].mean(), 0)
    steps = np.arange(1, _LAGS + 1)
    sums = [(centred[k:] * centred[:-k]) @ (sequence[k:] == sequence[:-k]) for k in steps]
    lags.bar(steps, np.divide(sums, centred @ centred or 1), width=0.4, color=BLUE)
    lags.axhspan(*np.array([-1.96, 1.96]) / np.sqrt(len(rows)), color=FAINT, alpha=0.25, lw=0)
    lags.set_xticks(steps[4::5])
    tidy(lags, "lag", "autocorrelation")
    return figure
