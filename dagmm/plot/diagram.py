"""Boxes and arrows at given places. One unit is an inch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.patches import Ellipse, Polygon, Rectangle
from numpy.typing import NDArray

from dagmm.plot.canvas import INK, PLAIN, Axes, Figure, panels

FONT = 9.5  # points
_CHARACTER = 0.078  # inches for an average character of that font
_LINE = 0.17  # inches for a line of it
# To try for a link, straightest first.
_BENDS = (0.0, *(side * bend for bend in np.arange(0.1, 0.8, 0.05) for side in (1, -1)))


def text_width(text: str) -> float:
    return _CHARACTER * max(map(len, text.split("\n")))


class Box(NamedTuple):
    """A node. Its centre is a complex number, which keeps the geometry short."""

    centre: complex
    text: str
    width: float
    fill: Any = "white"
    square: bool = False

    @property
    def height(self) -> float:
        lines = self.text.count("\n") + 1
        return 0.16 + _LINE * lines if self.square else 0.56


class Link(NamedTuple):
    """An edge, which bends around the boxes in its way unless `bend` is given."""

    tail: Hashable
    head: Hashable
    colour: Any = INK
    width: float = 1.1
    text: str = ""
    arrow: bool = True
    bend: float | None = None


@dataclass
class Diagram:
    boxes: dict[Hashable, Box] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    title: str = ""

    def draw(self, ax: Axes | None = None) -> Figure:
        return draw_together([self], None if ax is None else [ax])

    def route(self, link: Link) -> NDArray[np.complex128]:
        """Return points along a link, from the rim of one box to the rim of the other."""
        tail, head = self.boxes[link.tail], self.boxes[link.head]
        along = np.linspace(0, 1, 400)
        centres = np.array([box.centre for box in self.boxes.values()])
        outwards = (tail.centre + head.centre) / 2 - centres.mean()
        if link.tail == link.head:
            away = outwards / abs(outwards) if abs(outwards) > 1e-9 else 1j
            rim = away.real * tail.width / 2 + 1j * away.imag * tail.height / 2
            points = tail.centre + rim + away * (0.1 - 0.2 * np.exp(-2j * np.pi * along))
        else:
            span = head.centre - tail.centre
            side = 1 if ((outwards + 1e-3j) / (1j * span)).real > 0 else -1
            others = [box for box in self.boxes.values() if box is not tail and box is not head]
            bends = np.array(_BENDS) * side if link.bend is None else np.array([link.bend])
            curves = tail.centre + span * (along + 2j * bends[:, None] * along * (1 - along))
            near = [b for b in others if abs(b.centre - tail.centre - span / 2) < abs(span)]
            room = 0.04 * abs(span)  # Longer edges keep further off, and so clear shorter ones.
            hits = sum((_inside(box, curves[:, ::4], room).sum(axis=1) for box in near), 0 * bends)
            points = curves[np.argmin(hits)]
        return points[~_inside(tail, points, 0.0) & ~_inside(head, points, 0.0)]


def draw_together(diagrams: Sequence[Diagram], axes: Sequence[Axes] | None) -> Figure:
    """Draw diagrams side by side, on one scale."""
    routes = [[diagram.route(link) for link in diagram.links] for diagram in diagrams]
    corners = [
        box.centre + side * complex(box.width, box.height) / 2
        for diagram in diagrams
        for box in diagram.boxes.values()
        for side in (-1, 1)
    ]
    points = np.concatenate([corners, *(route for each in routes for route in each)])
    margin = 0.25
    xlim = points.real.min() - margin, points.real.max() + margin
    ylim = points.imag.min() - margin, points.imag.max() + margin
    width = max(xlim[1] - xlim[0], *(text_width(diagram.title) for diagram in diagrams))
    title_lines = max(len(diagram.title.splitlines()) for diagram in diagrams)
    size = (width + 0.15) * len(diagrams), ylim[1] - ylim[0] + 0.15 + 0.2 * title_lines
    figure, axes = panels(axes, size, (1, len(diagrams)))
    for diagram, each, ax in zip(diagrams, routes, axes, strict=True):
        ax.set(xlim=xlim, ylim=ylim, aspect="equal")
        ax.set_axis_off()
        ax.set_title(diagram.title, fontsize=FONT, pad=2, color=INK, **PLAIN)
        for link, route in zip(diagram.links, each, strict=True):
            _draw_link(ax, link, route)
        for box in diagram.boxes.values():
            _draw_box(ax, box)
    return figure


def _inside(box: Box, points: NDArray[np.complex128], margin: float) -> NDArray[np.bool_]:
    x = abs(points.real - box.centre.real) / (box.width / 2 + margin)
    y = abs(points.imag - box.centre.imag) / (box.height / 2 + margin)
    return np.maximum(x, y) < 1 if box.square else x**2 + y**2 < 1


def _draw_box(ax: Axes, box: Box) -> None:
    x, y = box.centre.real, box.centre.imag
    style: dict[str, Any] = {"facecolor": box.fill, "edgecolor": INK, "lw": 1.1, "zorder": 3}
    if box.square:
        corner = x - box.width / 2, y - box.height / 2
        ax.add_patch(Rectangle(corner, box.width, box.height, label=box.text, **style))
    else:
        ax.add_patch(Ellipse((x, y), box.width, box.height, label=box.text, **style))
    ax.text(x, y, box.text, ha="center", va="center", size=FONT, color=INK, zorder=4, **PLAIN)


def _draw_link(ax: Axes, link: Link, route: NDArray[np.complex128]) -> None:
    shaft = route
    if link.arrow:
        length = 0.085 + 0.02 * link.width
        shaft = route[: np.flatnonzero(abs(route - route[-1]) > length)[-1] + 1]
        back = (shaft[-1] - route[-1]) / abs(shaft[-1] - route[-1]) * length
        tip = route[-1] + back * np.array([0, 1.1 + 0.4j, 1.1 - 0.4j])
        ax.add_patch(Polygon(np.c_[tip.real, tip.imag], color=link.colour, lw=0, zorder=2))
    name = f"{link.tail} -> {link.head}"
    ax.plot(shaft.real, shaft.imag, color=link.colour, lw=link.width, label=name, zorder=1)
    if link.text:
        middle = route[len(route) // 2]
        backing = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none"}
        style = {"ha": "center", "va": "center", "size": FONT - 1.5, "bbox": backing, **PLAIN}
        ax.text(middle.real, middle.imag, link.text, color=INK, zorder=5, **style)
