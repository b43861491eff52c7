"""Guessing the hidden labels of a sample, in several styles, so that starts differ in kind."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from math import prod

import numpy as np

from dagmm.data.dataset import MISSING
from dagmm.definition import Definition
from dagmm.families.clusters import cluster, means, relocate
from dagmm.graph import Factor, Ref
from dagmm.learning.rows import Positions
from dagmm.learning.starts.arrangement import MOST_CELLS, arrange
from dagmm.learning.starts.points import Points, embed, exact_rows, pooled
from dagmm.learning.starts.regrouping import Shown, regroupings
from dagmm.support.arrays import Floats, Ints

_SAME = 0.9  # the share of their rows that two clusters must have in common to count as one
_SPELL = 10  # rows, on average, in a random spell: enough to tilt a regression


class Style(Enum):
    """What a guess takes the states to be. The values name the starts in a report."""

    GIVEN = "the parameters given"
    VALUES = "clusters"  # of the outputs
    SPELLS = "spells"  # stretches of time with their own level, spread or dynamics
    SPREADS = "spreads"  # the same, with no regard to the mean
    CHANCE = "random rows"  # the rows nearest to outputs drawn at random
    SCATTERED = "random spells"  # for states that no clusters show, such as lines that cross
    SHAKEN = "a shake"  # those of the best fit so far, but random spells for half of the time
    MOVED = "a random split"  # those of the best fit so far, with two merged and one split
    SPLIT = "a promising split"  # the same, where the rows of a state call for it


def outputs(definition: Definition, name: str, observed: Iterable[str]) -> list[Factor]:
    """Return the main factors of the observed variables that `name` is a parent of."""
    template = definition.template
    mains = [template.main_factor(n) for n in template.modelled if n != name and n in observed]
    return [factor for factor in mains if any(ref.name == name for ref in factor.parents)]


class Labeller:
    """Clusters the rows of a dataset by what each hidden variable's children show.

    Attributes:
        children: for each variable that has any, the factors of its observed children.
        unnamed: those of them whose states neither labels nor forbidden moves tell apart.
    """

    def __init__(self, positions: Positions, names: list[str], rng: np.random.Generator) -> None:
        self.positions, self.rng = positions, rng
        self.definition, self.dataset = positions.definition, positions.dataset
        found = {name: outputs(self.definition, name, self.dataset.columns) for name in names}
        self.children = {name: factors for name, factors in found.items() if factors}
        self.points = {f: embed(positions, f) for factors in found.values() for f in factors}
        self.rows: dict[Factor, Shown] = {}
        self.first = True
        self.unnamed = [n for n in self.children if self._known(n) is None and self._moves(n).all()]

    def splits(self, best: Mapping[str, Ints]) -> list[dict[str, Ints]]:
        """Return variants of a fit's labels in which a state that holds two kinds is split."""
        labels, found = self.observed() | dict(best), []
        for group in self._groups(jointly=True):
            if group[0] in self.definition.template.statics:
                continue
            sizes = [self.definition.size(name) for name in group]
            parts = [self._aligned(group[0], f, self.exact(f)) for f in self.children[group[0]]]
            rows = Shown(*map(np.hstack, zip(*parts, strict=True)))
            cells = np.ravel_multi_index([best[name] for name in group], sizes)
            for moved in regroupings(rows, cells, prod(sizes)):
                codes = np.unravel_index(self._named(group, moved), sizes)
                found.append(labels | dict(zip(group, codes, strict=True)))
        return found

    def labels(self, style: Style, best: Mapping[str, Ints]) -> dict[str, Ints]:
        """Return the observed labels, with a guess for each variable that its children allow."""
        labels = self.observed()
        left = dict(self.points)
        groups = self._groups(jointly=style in (Style.VALUES, Style.MOVED, Style.SHAKEN))
        moved = groups[self.rng.integers(len(groups))] if groups else None
        for group in groups:
            factors, sizes = self.children[group[0]], [self.definition.size(n) for n in group]
            symbolic = all(self.definition.families[factor.name].discrete for factor in factors)
            if symbolic and style is Style.CHANCE and self._known(group[0]) is None:
                continue  # random tables serve better than random clusters
            points = self._points(group[0], [left[factor] for factor in factors], style, symbolic)
            cells: Ints
            if group[0] in self.definition.template.statics and best and group is not moved:
                cells = best[group[0]]
            elif group[0] in best and group[0] not in self.definition.template.statics:
                cells = np.ravel_multi_index([best[name] for name in group], sizes)
                cells = self._moved(group, points, cells, style) if group is moved else cells
            else:
                cells = self._guess(group, points, style)
            labels |= zip(group, np.unravel_index(cells, sizes), strict=True)
            if len(points) == len(cells) and len(groups) > 1:  # the next parent explains the rest
                for factor in factors:
                    values, details = left[factor]
                    left[factor] = Points(
                        values - means(values, cells, prod(sizes))[0][cells], details
                    )
        self.first = False
        return labels

    def repeats(
        self, labels: Mapping[str, Ints], tried: list[dict[str, Ints]], unknown: list[str]
    ) -> bool:
        """Tell whether these labels settle a start, and are all but those of an earlier one."""

        def alike(name: str, other: Ints) -> bool:
            size = self.definition.size(name)
            both = np.bincount(labels[name] * size + other, minlength=size**2).reshape(size, size)
            either = both.sum(0) + both.sum(1)[:, None] - both
            same = both >= _SAME * either
            return bool((same.any(1) if name in self.unnamed else same.diagonal()).all())

        return all(name in self.children and name in labels for name in unknown) and any(
            all(name in other and alike(name, other[name]) for name in unknown) for other in tried
        )

    def observed(self) -> dict[str, Ints]:
        return {name: column for name, column in self.dataset.columns.items() if column.ndim == 1}

    def _by_row(self, codes: Ints) -> Ints:
        """Repeat a static variable's codes on every row of their sequences."""
        whole = len(codes) == self.dataset.rows
        return codes if whole else codes.repeat(np.diff(self.dataset.bounds))

    def exact(self, factor: Factor) -> Shown:
        """Return `exact_rows` of a factor, worked out once."""
        if factor not in self.rows:
            self.rows[factor] = exact_rows(self.positions, factor)
        return self.rows[factor]

    def _aligned(self, name: str, factor: Factor, arrays: Iterable[Floats]) -> list[Floats]:
        """Move what a child shows to the rows of its parent `name`."""
        offsets = [ref.at or 0 for ref in factor.parents if ref.name == name and ref.relative]
        return [np.roll(array, min(offsets, key=abs, default=0), axis=0) for array in arrays]

    def _groups(self, jointly: bool) -> list[tuple[str, ...]]:
        """Return the variables in random order. Those that share all their children go together."""
        groups: dict[object, tuple[str, ...]] = {}
        names = list(self.children)
        for name in names if self.first else [names[i] for i in self.rng.permutation(len(names))]:
            key: object = tuple(self.children[name])
            cells = prod(map(self.definition.size, (*groups.get(key, ()), name)))
            alone = name in self.definition.template.statics or self._known(name) is not None
            key = name if alone or not jointly or cells > MOST_CELLS else key
            groups[key] = (*groups.get(key, ()), name)
        return list(groups.values())

    def _points(self, name: str, parts: list[Points], style: Style, symbolic: bool) -> Floats:
        """Return what to cluster: a point for each row, or each sequence if `name` is static."""
        shifted = [
            self._aligned(name, *pair) for pair in zip(self.children[name], parts, strict=True)
        ]
        points = Points(*map(np.hstack, zip(*shifted, strict=True)))
        if name in self.definition.template.statics:
            return pooled(self.positions, points, None)
        if style is Style.MOVED:
            style = (Style.VALUES, Style.VALUES, Style.SPELLS, Style.SPREADS)[self.rng.integers(4)]
        if style is Style.SPREADS and not symbolic:
            points = Points(points.values[:, :0], points.details)
        if style in (Style.SPELLS, Style.SPREADS):
            return pooled(self.positions, points, int(2 ** self.rng.uniform(2, 5)))
        return pooled(self.positions, points, 3) if symbolic else points.values

    def _guess(self, group: tuple[str, ...], points: Floats, style: Style) -> Ints:
        """Return fresh labels for a group, as indices into the product of its variables' labels."""
        size, known = prod(map(self.definition.size, group)), self._known(group[0])
        rough = style in (Style.CHANCE, Style.SCATTERED)
        if group[0] in self.definition.template.statics:
            bounds = self.dataset.bounds
            known = None if known is None else known[bounds[:-1]]
            return cluster(points, size, self.rng, known, rough).repeat(np.diff(bounds))
        if known is not None:
            return cluster(points, size, self.rng, known, rough)
        if style is Style.SCATTERED and not self._one_way(group):
            return self._spells(size)
        if self._one_way(group) and (self.first or rough):
            shares = np.ones(size) if self.first else self.rng.gamma(3, size=size)
            return np.searchsorted(shares.cumsum()[:-1] / shares.sum(), self.positions.progress)
        return self._named(group, cluster(points, size, self.rng, None, rough))

    def _spells(self, size: int) -> Ints:
        """Return random labels that last a few rows."""
        rows = self.dataset.rows
        return self.rng.integers(size, size=rows)[np.cumsum(self.rng.random(rows) < 1 / _SPELL) - 1]

    def _moved(self, group: tuple[str, ...], points: Floats, cells: Ints, style: Style) -> Ints:
        """Return the labels of the best fit so far, disturbed in this style."""
        if self._known(group[0]) is not None:
            return self._guess(group, points, Style.CHANCE)
        size = prod(map(self.definition.size, group))
        if style is Style.SHAKEN and not self._one_way(group):
            return np.where(self._spells(2), cells, self._spells(size))
        if len(group) > 1:  # the clusters may be right, and only their names wrong
            renamed = self._named(group, cells)
            if not np.array_equal(renamed, cells) and self.rng.random() < 0.5:
                return renamed
        return self._named(group, relocate(points, cells, size, self.rng))

    def _named(self, group: tuple[str, ...], clusters: Ints) -> Ints:
        """Give each cluster the labels whose allowed moves suit it."""
        if not self._one_way(group):
            return arrange(clusters, [self._moves(name) for name in group], self.rng)
        times, _ = means(self.positions.progress[:, None], clusters, self.definition.size(group[0]))
        return times[:, 0].argsort().argsort()[clusters]

    def _known(self, name: str) -> Ints | None:
        """Return the labels that the data gives, or that its soft evidence clearly favours."""
        if name in self.dataset.columns or name not in self.dataset.soft:
            return self.dataset.columns.get(name)
        weights = self.dataset.soft[name]
        clear = weights.max(1) > 0.6 * weights.sum(1)
        return self._by_row(np.where(clear, weights.argmax(1), MISSING))

    def _one_way(self, group: tuple[str, ...]) -> bool:
        return len(group) == 1 and not np.tril(self._moves(group[0]), -1).any()

    def _moves(self, name: str) -> np.ndarray:
        """Return which label may follow which."""
        main, previous = self.definition.template.main_factor(name), Ref(name, -1, True)
        parents = self.definition.discrete_parents(main)
        others = tuple(axis for axis, ref in enumerate(parents) if ref != previous)
        return np.broadcast_to(
            self.definition.support(main).any(others), [self.definition.size(name)] * 2
        )
