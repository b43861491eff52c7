"""The junction tree of an unrolled model or of a network."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import networkx as nx

from dagmm.model import Model
from dagmm.network import Network
from dagmm.plot.canvas import Axes, Figure, check_legible
from dagmm.plot.diagram import Box, Diagram, Link, text_width
from dagmm.plot.grid import as_model
from dagmm.support.arguments import check_count

MAX_CLIQUES = 150  # more cannot be read on a page
_CLIQUE = "#e6f0f6"


def junction_tree(
    model: Model | Network | str, length: int = 4, *, ax: Axes | None = None
) -> Figure:
    """Draw the cliques as boxes, and each separator on its edge.

    Args:
        model: a network, or a model or formula to unroll to `length`.
    """
    if not isinstance(model, Network):
        length = check_count("length", length)
        check_legible(length, MAX_CLIQUES, "positions", "Draw a shorter sequence.")
        model = as_model(model).unroll(length)
    tree = model.junction_tree()
    check_legible(len(tree), MAX_CLIQUES, "cliques", "Draw a smaller network.")
    texts = {clique: _listed(clique) for clique in tree}
    separators = {(a, b): _listed(set(a) & set(b)) for a, b in tree.edges}
    across = max(map(text_width, texts.values())) + 0.55
    across += max(map(text_width, separators.values()), default=0)
    down = 0.7 + 0.3 * max(text.count("\n") + 1 for text in texts.values())
    boxes = {
        clique: Box(
            complex(column * across, -depth * down),
            texts[clique],
            text_width(texts[clique]) + 0.2,
            _CLIQUE,
            square=True,
        )
        for clique, (column, depth) in _places(tree).items()
    }
    links = [Link(*edge, text=text, arrow=False) for edge, text in separators.items()]
    return Diagram(boxes, links).draw(ax)


def _listed(names: Iterable[Any]) -> str:
    """Return names two to a line, with `s[9]` before `s[10]`."""
    texts = sorted(map(str, names), key=lambda text: (text.partition("[")[0], len(text), text))
    return "\n".join(", ".join(texts[i : i + 2]) for i in range(0, len(texts), 2))


def _places(tree: nx.Graph) -> dict[Any, tuple[int, int]]:
    """Lay the longest path along the top, which for a chain is time, and hang the rest below."""
    places: dict[Any, tuple[int, int]] = {}

    def hang(clique: Any, column: int, depth: int, spine: list[Any]) -> int:
        places[clique] = column, depth
        free = column
        for other in tree[clique]:
            if other not in places and other not in spine:
                free = hang(other, free, depth + 1, spine)
        return max(free, column + 1)

    column = 0
    for start in tree:
        if start not in places:
            ends = [_farthest(tree, start)]
            ends = sorted([*ends, _farthest(tree, ends[0])], key=_listed)
            spine = nx.shortest_path(tree, *ends)
            for clique in spine:
                column = hang(clique, column, 0, spine)
    return places


def _farthest(tree: nx.Graph, start: Any) -> Any:
    return list(nx.bfs_tree(tree, start))[-1]
