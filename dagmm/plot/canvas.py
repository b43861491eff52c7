"""Figures, colours and text, shared by every picture."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dagmm.errors import ParameterError, TooLarge
from dagmm.support.arrays import Floats, Ints
from dagmm.support.wording import show

INK = "#22262b"
FAINT = "#a4aab2"
SHADE = "#cfd5dc"
ACCENT = "#d1495b"
BLUE = "#2a6f97"
_MOST_COLOURS = 20  # in matplotlib's longest palette of distinct ones

# Names and labels are the user's text, so `$` and `\` must not start mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


class Picture(Figure):
    """A figure that a notebook shows once, and that pyplot never holds on to."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def panels(
    given: Axes | Sequence[Axes] | None,
    size: tuple[float, float],
    shape: tuple[int, int] = (1, 1),
    **grid: Any,
) -> tuple[Figure, list[Axes]]:
    """Return the caller's axes, or a grid of new ones, with their figure. `size` is in inches."""
    if given is None:
        figure = Picture(figsize=size, dpi=130, layout="compressed")
        return figure, list(figure.subplots(*shape, squeeze=False, **grid).flat)
    axes = list(np.asarray(given, object).flat)
    if strangers := [ax for ax in axes if not isinstance(ax, Axes)]:
        raise ParameterError(f"Cannot draw on {show(strangers[0])}. Give matplotlib Axes.")
    if len(axes) != shape[0] * shape[1]:
        raise ParameterError(f"This picture has {shape[0] * shape[1]} panels. Give as many axes.")
    owner = axes[0].get_figure(root=True)
    assert owner is not None
    return owner, axes


def state_colours(count: int) -> list[Any]:
    """Return a colour for each state, the same in every picture."""
    if count <= _MOST_COLOURS:
        return [colormaps["tab10" if count <= 10 else "tab20"](k) for k in range(count)]
    return [colormaps["turbo"](k / (count - 1)) for k in range(count)]


def thinned(values: Floats, most: int) -> Ints:
    """Return about `most` rows to draw: each stretch's lowest and highest, so no spike is lost."""
    if len(values) <= most:
        return np.arange(len(values))
    width = -(-2 * len(values) // most)
    stretches = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    extremes = [np.fmax(side * stretches, -np.inf).argmax(axis=1) for side in (-1, 1)]
    return np.unique(np.arange(0, len(values), width) + extremes)


def add_legend(ax: Axes, colours: Sequence[Any], names: Sequence[str]) -> None:
    """Name some colours to the right of a chart, if they are few enough to tell apart."""
    if len(names) <= _MOST_COLOURS:
        place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False}
        swatches = [Patch(color=colour) for colour in colours]
        legend = ax.legend(swatches, names, ncols=-(-len(names) // 6), fontsize=9, **place)
        for text in legend.get_texts():
            text.update(PLAIN)


def check_legible(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise TooLarge(f"{count:,} {what} cannot be drawn legibly; the limit is {limit}. {remedy}")


def tidy(ax: Axes, xlabel: str = "", ylabel: str = "") -> None:
    """Label a chart and take away its frame."""
    ax.spines[["top", "right"]].set_visible(False)
    if isinstance(locator := ax.xaxis.get_major_locator(), AutoDateLocator):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    ax.set_xlabel(xlabel, **PLAIN)
    ax.set_ylabel(ylabel, **PLAIN)
