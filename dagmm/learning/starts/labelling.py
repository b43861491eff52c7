"""Guessing the hidden labels of a sample, in several styles, so that starts differ in kind."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from functools import cached_property
from math import prod

import numpy as np

from dagmm.data.dataset import MISSING
from dagmm.data.scores import label_weights
from dagmm.definition import Definition
from dagmm.families.clusters import cluster, means, relocate
from dagmm.graph import Factor
from dagmm.learning.rows import Positions
from dagmm.learning.starts.arrangement import MOST_CELLS, arrange
from dagmm.learning.starts.moves import Moves
from dagmm.learning.starts.points import Points, embed, exact_rows, pooled, telling_rows
from dagmm.learning.starts.regrouping import Shown, regroupings
from dagmm.support.arrays import Floats, Ints

_SAME = 0.9  # the share of their rows that two clusters must have in common to count as one
_MOST_LABELS, _MOST_MEMBERSHIPS = 2**11, 2**26  # clustering holds labels times rows, and squared
_MOST_PARTED = 2  # states that are tried as the one which should have had a wasted label
_MOST_SWAPPED = 6  # labels; each pair of neighbours costs a start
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
    STEPS = "steps"  # chains whose effects add up, each with the jumps that recur in the outputs
    RESEEDED = "a reseeding"  # those of the best fit so far, with a weak chain given other jumps
    REFILLED = "a refill"  # the same, with its small chains guessed afresh from what is left
    SIGNALS = "the outputs"  # for real hidden variables: what the outputs say of each row
    FAINT = "the states alone"  # the same, but faintly, so that discrete states explain the most
    MIXED = "a random filter"  # the same, averaged and mixed at random
    SPLIT = "a promising split"  # the same, where the rows of a state call for it


def outputs(definition: Definition, name: str, observed: Iterable[str]) -> list[Factor]:
    """Return the main factors of the observed variables that `name` is a parent of.

    For a rule they are its factors, or itself if it has none.
    """
    template = definition.template
    mains = [template.main_factor(n) for n in template.modelled if n != name and n in observed]
    mains = [main for main in mains if any(ref.name == name for ref in main.parents)]
    return [template.spelling(own) or own for main in mains for own in main.sources or [main]]


def too_large(definition: Definition, name: str, rows: int) -> bool:
    """Tell whether a variable has too many labels for rows to be clustered into them."""
    return definition.size(name) > min(_MOST_LABELS, _MOST_MEMBERSHIPS // rows)


class Labeller:
    """Clusters the rows of a dataset by what each hidden variable's children show.

    Attributes:
        children: for each variable that has any, the factors of its observed children.
        paced: one-way chains whose labels are shared out along each sequence, with no clusters.
        unnamed: those of them whose states neither labels nor forbidden moves tell apart.
    """

    def __init__(self, positions: Positions, names: list[str], rng: np.random.Generator) -> None:
        self.positions, self.rng = positions, rng
        self.definition, self.dataset = positions.definition, positions.dataset
        found = {name: outputs(self.definition, name, self.dataset.columns) for name in names}
        self.moves = {name: Moves(self.definition, name) for name in names if found[name]}
        large = [name for name in self.moves if too_large(self.definition, name, self.dataset.rows)]
        self.paced = [
            name
            for name, moves in self.moves.items()
            if moves.one_way and (name in large or moves.silent.any()) and self._known(name) is None
        ]
        self.children = {n: found[n] for n in self.moves if n not in (*large, *self.paced)}
        self.rows: dict[Factor, Shown] = {}
        self.first = True
        self.unnamed = [n for n in self.children if self._known(n) is None and self.moves[n].free]

    @cached_property
    def points(self) -> dict[Factor, Points]:
        return {f: embed(self.positions, f) for own in self.children.values() for f in own}

    def splits(self, best: Mapping[str, Ints]) -> list[dict[str, Ints]]:
        """Return variants of a fit's labels in which a state that holds two kinds is split."""
        labels, found = self.observed() | dict(best), []
        for group in self._groups(jointly=True):
            if group[0] in self.definition.template.statics:
                continue
            sizes = [self._size(name) for name in group]
            cells = self._cells(group, best)
            for moved in regroupings(self.shown(group[0]), cells, prod(sizes)):
                found.append(labels | self._codes(group, self._named(group, moved)))
            # Where some moves are forbidden, the states may be right and only their names wrong.
            if len(group) == 1 and sizes[0] <= _MOST_SWAPPED and self._known(group[0]) is None:
                swaps = self.moves[group[0]].swaps()
                found += [labels | self._codes(group, names[cells]) for names in swaps]
        return found

    def parted(
        self, name: str, best: Mapping[str, Ints], twins: tuple[int, int]
    ) -> list[dict[str, Ints]]:
        """Return a fit's labels with two alike merged, and each of the largest others split."""
        labels, factors = (
            np.where(best[name] == twins[1], twins[0], best[name]),
            self.children[name],
        )
        symbolic = all(self.definition.families[factor.name].discrete for factor in factors)
        points = self._points(name, [self.points[f] for f in factors], Style.SPELLS, symbolic)
        sizes, found = np.bincount(labels, minlength=twins[1] + 1), []
        sizes[[*twins]] = 0
        for state in np.argsort(-sizes, kind="stable")[
            : min(np.count_nonzero(sizes), _MOST_PARTED)
        ]:
            rows, split = np.flatnonzero(labels == state), labels.copy()
            split[rows[cluster(points[rows], 2, self.rng) == 1]] = twins[1]
            found.append(self.observed() | {**best, name: split})
        return found

    def labels(self, style: Style, best: Mapping[str, Ints]) -> dict[str, Ints]:
        """Return the observed labels, with a guess for each variable that its children allow."""
        labels = self.observed()
        for name in self.paced:
            labels |= self._codes((name,), self._along(self._size(name)))
        groups = self._groups(jointly=style in (Style.VALUES, Style.MOVED, Style.SHAKEN))
        moved = groups[self.rng.integers(len(groups))] if groups else None
        if self.first and len(groups) == 1 and self._needs_no_points(groups[0]):
            labels |= self._codes(groups[0], self._along(self._size(groups[0][0])))
            groups = []
        left = dict(self.points) if groups else {}
        for group in groups:
            factors, sizes = self.children[group[0]], [self._size(n) for n in group]
            symbolic = all(self.definition.families[factor.name].discrete for factor in factors)
            if symbolic and style is Style.CHANCE and self._known(group[0]) is None:
                continue  # random tables serve better than random clusters
            points = self._points(group[0], [left[factor] for factor in factors], style, symbolic)
            cells: Ints
            if group[0] in self.definition.template.statics and best and group is not moved:
                cells = self._cells(group, best)
            elif group[0] in best and group[0] not in self.definition.template.statics:
                cells = self._cells(group, best)
                cells = self._moved(group, points, cells, style) if group is moved else cells
            else:
                cells = self._guess(group, points, style)
            labels |= self._codes(group, cells)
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

    def shown(self, name: str) -> Shown:
        """Return what a variable's children show of each of its rows."""
        parts = [self._aligned(name, factor, self.exact(factor)) for factor in self.children[name]]
        return Shown(*map(np.hstack, zip(*parts, strict=True)))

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
            cells = prod(map(self._size, (*groups.get(key, ()), name)))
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
        if symbolic:
            return pooled(self.positions, points, 3)
        if style is Style.VALUES and (width := telling_rows(points.values)) > 1:
            return pooled(self.positions, Points(points.values, points.details[:, :0]), width)
        return points.values

    def _guess(self, group: tuple[str, ...], points: Floats, style: Style) -> Ints:
        """Return fresh labels for a group, as indices into the product of its variables' labels."""
        size, known = prod(map(self._size, group)), self._known(group[0])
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
            return self._along(size)
        return self._named(group, cluster(points, size, self.rng, None, rough))

    def _along(self, size: int) -> Ints:
        """Return labels that rise along each sequence: evenly at first, and then at random."""
        shares = np.ones(size) if self.first else self.rng.gamma(3, size=size)
        return np.searchsorted(shares.cumsum()[:-1] / shares.sum(), self.positions.progress)

    def _spells(self, size: int) -> Ints:
        """Return random labels that last a few rows."""
        rows = self.dataset.rows
        return self.rng.integers(size, size=rows)[np.cumsum(self.rng.random(rows) < 1 / _SPELL) - 1]

    def _moved(self, group: tuple[str, ...], points: Floats, cells: Ints, style: Style) -> Ints:
        """Return the labels of the best fit so far, disturbed in this style."""
        if self._known(group[0]) is not None:
            return self._guess(group, points, Style.CHANCE)
        size = prod(map(self._size, group))
        if style is Style.SHAKEN and not self._one_way(group):
            return np.where(self._spells(2), cells, self._spells(size))
        if len(group) > 1:  # the clusters may be right, and only their names wrong
            renamed = self._named(group, cells)
            if not np.array_equal(renamed, cells) and self.rng.random() < 0.5:
                return renamed
            if self.rng.random() < 0.6:
                return self._vacated(cells, size)
        return self._named(group, relocate(points, cells, size, self.rng))

    def _vacated(self, cells: Ints, size: int) -> Ints:
        """Empty a few rare joint states. They start wide, and the chains' moves find their rows."""
        counts = np.bincount(cells, minlength=size) * self.rng.lognormal(size=size)
        kept = ~np.isin(cells, counts.argsort()[: self.rng.integers(1, size // 2 + 1)])
        return cells[np.maximum.accumulate(np.arange(len(cells)) * kept).clip(kept.argmax())]

    def _named(self, group: tuple[str, ...], clusters: Ints) -> Ints:
        """Give each cluster the labels whose allowed moves suit it."""
        if not self._one_way(group):
            return arrange(
                clusters, [self.moves[name] for name in group], self.dataset.bounds, self.rng
            )
        times, _ = means(self.positions.progress[:, None], clusters, self._size(group[0]))
        return times[:, 0].argsort().argsort()[clusters]

    def _known(self, name: str) -> Ints | None:
        """Return the labels that the data gives, or that its soft evidence clearly favours."""
        if (codes := self.dataset.columns.get(name)) is None:
            if (weights := label_weights(self.dataset, name)) is None:
                return None
            clear = weights.max(1) > 0.6 * weights.sum(1)
            codes = self._by_row(np.where(clear, weights.argmax(1), MISSING))
        return np.where(codes == MISSING, MISSING, self._cells((name,), {name: codes}))

    def _needs_no_points(self, group: tuple[str, ...]) -> bool:
        """Whether a first guess would only share the labels out along each sequence."""
        timed = group[0] not in self.definition.template.statics
        return timed and self._one_way(group) and self._known(group[0]) is None

    def _one_way(self, group: tuple[str, ...]) -> bool:
        return len(group) == 1 and self.moves[group[0]].one_way

    def _size(self, name: str) -> int:
        return len(self.moves[name].shown)

    def _cells(self, group: tuple[str, ...], labels: Mapping[str, Ints]) -> Ints:
        """Return a group's labels as indices into the product of those that guesses give."""
        places = [self.moves[name].places[labels[name]] for name in group]
        return np.ravel_multi_index(places, [self._size(name) for name in group])

    def _codes(self, group: tuple[str, ...], cells: Ints) -> dict[str, Ints]:
        """Undo `_cells`."""
        places = np.unravel_index(cells, [self._size(name) for name in group])
        return {name: self.moves[name].shown[own] for name, own in zip(group, places, strict=True)}
