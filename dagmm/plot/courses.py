"""Pictures of data over time or space, coloured by state, and of what is to come."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.collections import LineCollection

from dagmm.data.calendar import later_times
from dagmm.data.layout import key_column
from dagmm.data.tables.forms import as_table
from dagmm.data.variables import read_real
from dagmm.errors import DataError
from dagmm.families import Input
from dagmm.inference.calls import QueryOptions
from dagmm.model import Model
from dagmm.plot.bands import hidden, unknown_reals
from dagmm.plot.canvas import (
    BLUE,
    FAINT,
    INK,
    PLAIN,
    Axes,
    Figure,
    add_legend,
    panels,
    state_colours,
    thinned,
    tidy,
)
from dagmm.plot.timeline import Timeline, cell_edges, chain_name, check_column, drawable, one_of
from dagmm.reporting.intervals import deviations
from dagmm.support.arguments import check_count
from dagmm.support.arrays import Floats, Ints

_MOST_POINTS = 20_000  # more only overlap, and swell a vector file
_MOST_BARS = 2_000  # about one for each pixel across
_MOST_CHANNELS = 6  # panels that fit on a page
_MOST_NAMES = 24  # on a raster's axis
_PAST = 6  # times the steps of a forecast: enough rows to show what it continues


def series(
    model: Model,
    data: Any,
    variable: str | None = None,
    *,
    sequence: Hashable | None = None,
    axes: Sequence[Axes] | None = None,
    **options: Unpack[QueryOptions],
) -> Figure:
    """Draw one sequence coloured by its decoded state, over the state's posterior.

    There is a panel for each observed channel, up to six. Of a long sequence each short stretch
    shows its extreme values and its mean posterior.

    Args:
        variable: the state. By default the first discrete variable that is its own parent. A
            real one is drawn as by `hidden`, as are all if there is no discrete one.
        sequence: the id of the sequence to draw. By default the first.
    """
    line = Timeline(model, data, options, sequence)
    reals, timed = (
        unknown_reals(line),
        {*line.definition.inferable} - line.definition.template.statics,
    )
    if variable in reals or (variable is None and reals and not timed):
        return hidden(model, data, variable, sequence=sequence, axes=axes, **options)
    name = chain_name(line.definition, variable)
    states, channels = line.path(name)[line.rows], line.channels(name)[:_MOST_CHANNELS]
    colours = np.array(state_colours(line.definition.size(name)))
    figure, axes = panels(axes, (9, 1.9 + 1.7 * len(channels)), (len(channels) + 1, 1))
    _draw_posterior(axes[-1], line, name)
    for ax, (title, values, labels) in zip(axes, channels, strict=False):
        ax.sharex(axes[-1])
        rows = _draw_channel(ax, line.clock[0], values, labels)
        size = float(np.clip(3000 / len(rows), 2, 20))
        ax.scatter(line.clock[0][rows], values[rows], size, colours[states[rows]], lw=0, zorder=2)
        ax.tick_params(labelbottom=False)
        tidy(ax, ylabel=title)
    line.entitle(axes[0])
    return figure


def raster(
    model: Model,
    data: Any,
    variable: str | None = None,
    *,
    sequence: Hashable | None = None,
    axes: Sequence[Axes] | None = None,
    **options: Unpack[QueryOptions],
) -> Figure:
    """Draw many outputs as rows of an image, over the state's posterior.

    Each is shaded from its own least value to its greatest, and they are grouped by the state in
    which they are highest. The arguments are those of `series`.
    """
    line = Timeline(model, data, options, sequence)
    name = chain_name(line.definition, variable)
    if not (channels := line.channels(name)):
        raise DataError(f"The data has no output besides {name!r}. Draw it with plot.series.")
    figure, (top, bottom) = panels(axes, (9, 5), (2, 1), height_ratios=[3, 1])
    posterior = _draw_posterior(bottom, line, name)
    values = np.column_stack([column for _, column, _ in channels])
    seen, filled = ~np.isnan(values), np.nan_to_num(values)
    with np.errstate(invalid="ignore", divide="ignore"):
        order = np.nan_to_num(filled.T @ posterior / (seen.T @ posterior), nan=-np.inf).argmax(1)
        order, starts = order.argsort(kind="stable"), _bars(len(values))
        means = np.add.reduceat(filled, starts[:-1]) / np.add.reduceat(seen, starts[:-1], dtype=int)
        means -= np.fmin.reduce(means)
        means /= np.fmax.reduce(means)
    top.sharex(bottom)
    edges = cell_edges(line.clock[0])[starts], np.arange(len(order) + 1) - 0.5
    top.pcolormesh(*edges, means.T[order], cmap="Greys", vmin=0, vmax=1, rasterized=True)
    named = np.arange(0, len(order), -(-len(order) // _MOST_NAMES))
    top.set_yticks(named, [str(channels[i][0]) for i in order[named]], size=7, **PLAIN)
    top.tick_params(labelbottom=False)
    top.invert_yaxis()
    tidy(top)
    line.entitle(top)
    return figure


def track(
    model: Model,
    data: Any,
    x: Hashable,
    y: Hashable,
    variable: str | None = None,
    *,
    sequence: Hashable | None = None,
    ax: Axes | None = None,
    **options: Unpack[QueryOptions],
) -> Figure:
    """Draw paths through the columns `x` and `y`, each step coloured by the state where it starts.

    Args:
        sequence: the id of one to draw. By default, all.
    """
    line = Timeline(model, data, options, sequence)
    name, definition = chain_name(line.definition, variable), line.definition
    table = as_table(data, definition.template, definition.families)
    columns = {key: key_column(table, key, axis) for key, axis in ((x, "x"), (y, "y"))}
    points = read_real("the track", Input().with_shape((2,)), columns, line.layout).values
    owners = np.repeat(np.arange(len(line.ids)), np.diff(line.layout.bounds))
    rows = np.flatnonzero(~np.isnan(points).any(1) & ((owners == line.number) | (sequence is None)))
    if not len(rows):
        raise DataError(f"The columns {x!r} and {y!r} have only gaps. Choose some with positions.")
    rows = rows[:: -(-len(rows) // _MOST_POINTS)]
    joined, palette = owners[rows[:-1]] == owners[rows[1:]], state_colours(definition.size(name))
    colours = np.array(palette)[line.path(name)[rows]]
    steps = np.stack([points[rows[:-1]], points[rows[1:]]], axis=1)[joined]
    figure, (ax,) = panels(ax, (7, 6))
    ax.add_collection(LineCollection(list(steps), colors=colours[:-1][joined], lw=0.9))
    ax.scatter(points[rows, 0], points[rows, 1], 5, colours, lw=0)
    ax.set_aspect("equal", "datalim")
    tidy(ax, str(x), str(y))
    add_legend(ax, palette, [f"{name} = {label}" for label in definition.labels(name)])
    if sequence is not None:
        line.entitle(ax)
    return figure


def forecast(
    model: Model,
    data: Any,
    steps: int,
    variable: str | None = None,
    *,
    inputs: Any = None,
    level: float = 0.95,
    column: int = 0,
    past: int | None = None,
    sequence: Hashable | None = None,
    ax: Axes | None = None,
    **options: Unpack[QueryOptions],
) -> Figure:
    """Draw a real variable's last values, and its forecast's mean with a band.

    Args:
        inputs: as for `Model.forecast`.
        level: the probability of the band. A darker one holds half.
        column: which column of a vector.
        past: how many rows of the data to show. By default, six times the steps.
    """
    deviations(level)
    line = Timeline(model, data, options, sequence)
    families, template = line.definition.families, line.definition.template
    real = [n for n in template.modelled if not families[n].discrete and n not in template.statics]
    name = one_of(variable, [n for n in real if n in line.dataset.columns], "a real output")
    column = check_column(name, column, len(columns := line.columns(name)))
    ahead = model.forecast(data, steps, inputs, **line.options).split()[line.number][name]
    (title, values, _), (times, axis) = columns[column], line.clock
    if (later := later_times(line.layout, steps)) is None:
        times, axis, coming = np.arange(len(times)), "t", len(times) + np.arange(steps)
    else:
        coming = drawable(later[line.number * steps :][:steps])
    shown = slice(-check_count("past", _PAST * steps if past is None else past), None)
    figure, (ax,) = panels(ax, (9, 3.4))
    rows = thinned(values[shown], _MOST_POINTS)
    ax.plot(times[shown][rows], values[shown][rows], ".-", color=INK, lw=0.9, ms=3)
    for share in level, min(level, 0.5):
        ends = ahead.quantile([(1 - share) / 2, (1 + share) / 2]).reshape(2, steps, -1)[..., column]
        draw: Any = ax.fill_between if steps > 1 else ax.vlines
        draw(coming, *ends, color=BLUE, alpha=0.2, lw=6 * (steps == 1))
    ax.plot(coming, ahead.mean.reshape(steps, -1)[:, column], ".-", color=BLUE, lw=1.4, ms=3)
    tidy(ax, axis, title)
    line.entitle(ax)
    return figure


def _draw_channel(ax: Axes, times: np.ndarray, values: Floats, labels: Any) -> Ints:
    """Draw a column's line or name its labels, and return the rows that are worth a dot."""
    if labels is None:
        rows = thinned(values, _MOST_POINTS)
        ax.plot(times[rows], values[rows], color=FAINT, lw=0.7, zorder=1)
        return rows
    if len(labels) <= 12:
        ax.set_yticks(range(len(labels)), [str(label) for label in labels], **PLAIN)
        ax.set_ylim(-0.5, len(labels) - 0.5)
    return np.arange(0, len(values), -(-len(values) // _MOST_POINTS))


def _draw_posterior(ax: Axes, line: Timeline, name: str) -> Floats:
    """Stack a state's probabilities, averaged over neighbouring rows if there are many."""
    posterior = line.model.smooth(line.data, **line.options).in_time_order(name)[line.rows]
    labels, starts = line.definition.labels(name), _bars(len(posterior))
    means = np.add.reduceat(posterior, starts[:-1]) / np.diff(starts)[:, None]
    edges, colours = cell_edges(line.clock[0])[starts], state_colours(len(labels))
    ax.stackplot(edges, np.vstack([means, means[-1]]).T, colors=colours, step="post", lw=0)
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1))
    tidy(ax, line.clock[1], f"P({name}[t] | data)")
    add_legend(ax, colours, [f"{name} = {label}" for label in labels])
    return posterior


def _bars(rows: int) -> Ints:
    """Return where each stretch of rows that is drawn as one starts, and where the last ends."""
    return np.append(np.arange(0, rows, -(-rows // _MOST_BARS)), rows)
