"""The picture of real hidden variables over time, each with its band."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Unpack

import numpy as np

from dagmm.data.targets import real_unknowns
from dagmm.definition import Definition
from dagmm.families import flatten
from dagmm.graph import Ref
from dagmm.inference.calls import QueryOptions
from dagmm.model import Model
from dagmm.plot.canvas import BLUE, INK, Axes, Figure, panels, thinned, tidy
from dagmm.plot.timeline import Timeline, check_column, one_of
from dagmm.proofs.linear.factors import are_linear, regression_on
from dagmm.reporting.intervals import deviations
from dagmm.support.arrays import Floats

_MOST_POINTS = 4_000  # about four for each pixel across
_MOST_PANELS = 6  # that fit on a page


def hidden(
    model: Model,
    data: Any,
    variable: str | None = None,
    *,
    level: float = 0.95,
    column: int | None = None,
    sequence: Hashable | None = None,
    axes: Sequence[Axes] | None = None,
    **options: Unpack[QueryOptions],
) -> Figure:
    """Draw the smoothed mean of real hidden variables, or of one with gaps, inside a band.

    There is a panel for each entry, up to six. Data that measures one directly is drawn on it.

    Args:
        variable: the one to draw. By default, all.
        level: the probability of the band. A darker one holds half.
        column: the one entry of a vector to draw.
    """
    deviations(level)
    line = Timeline(model, data, options, sequence)
    first = one_of(
        variable, names := unknown_reals(line), "a real variable that is hidden or has gaps"
    )
    smoothed, entries = model.smooth(data, **line.options), []
    for name in names if variable is None and column is None else [first]:
        found: Any = smoothed.in_time_order(name)[line.rows]
        size = found.means.shape[1]
        shown = range(size) if column is None else [check_column(name, column, size)]
        entries += [(name, found, i) for i in shown]
    count, (times, axis) = min(len(entries), _MOST_PANELS), line.clock
    figure, axes = panels(axes, (9, 1.7 + 1.7 * count), (count, 1))
    for ax, (name, found, i) in zip(axes, entries, strict=False):
        mean, spread = found.means[:, i], np.sqrt(found.variance.reshape(len(found), -1)[:, i])
        rows = np.union1d(thinned(mean, _MOST_POINTS), thinned(spread, _MOST_POINTS))
        draw: Any = ax.fill_between if len(rows) > 1 else ax.vlines
        for share in level, min(level, 0.5):
            half = deviations(share) * spread[rows]
            draw(
                times[rows],
                mean[rows] - half,
                mean[rows] + half,
                color=BLUE,
                alpha=0.2,
                lw=6 * (len(rows) == 1),
            )
        ax.plot(times[rows], mean[rows], color=BLUE, lw=1.4)
        if (values := _measurements(line, name, i)) is not None:
            rows = thinned(values, _MOST_POINTS)
            ax.scatter(times[rows], values[rows], float(np.clip(1000 / len(rows), 1, 8)), INK, lw=0)
        if ax is not axes[-1]:
            ax.sharex(axes[-1])
            ax.tick_params(labelbottom=False)
        tidy(ax, axis * (ax is axes[-1]), line.titles(name)[i])
    line.entitle(axes[0])
    return figure


def unknown_reals(line: Timeline) -> list[str]:
    """Return the Gaussian parents that change with time, and are hidden or have gaps."""
    absent, holed = real_unknowns(line.definition, line.dataset)
    return [name for name in (*absent, *holed) if name not in line.definition.template.statics]


def _measurements(line: Timeline, name: str, entry: int) -> Floats | None:
    """Return an entry's own values, or those of an output that it leads."""
    columns = line.dataset.columns
    if name in columns:
        return columns[name][line.rows, entry]
    for output in (other for other in line.definition.template.modelled if other in columns):
        if len(found := _led(line.definition, output, name, entry)):
            return columns[output][line.rows, found[0]]
    return None


def _led(definition: Definition, output: str, name: str, entry: int) -> Sequence[int]:
    """Return the output's columns whose mean has no constant, and this entry as its first term."""
    factor = definition.template.main_factor(output)
    parents = definition.real_parents(factor)
    if parents[:1] != (Ref(name, 0, True),) or not are_linear(definition, [output]):
        return []
    own = regression_on(definition, factor, parents)
    level, weights = own.coefficients(flatten(definition.params[factor], own.leading))
    slopes = weights @ own.slopes(None, np.arange(1))
    leads = (level == 0) & (slopes[..., entry] == 1) & ~slopes[..., :entry].any(-1)
    return np.flatnonzero(leads.all(0)).tolist()
