"""Guessing the hidden labels of a sample, in several styles, so that starts differ in kind."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from itertools import combinations

import numpy as np

from dagmm.arrays import Floats, Ints
from dagmm.data.dataset import MISSING
from dagmm.definition import Definition
from dagmm.families.clusters import cluster, standardize
from dagmm.graph import Factor, Ref
from dagmm.learning.rows import Positions

_SYMBOL_COLUMNS = 32
_MOST_ARRANGED = 20


class Style(Enum):
    """What a guess takes the states to be."""

    VALUES = "clusters of the outputs"
    SPELLS = "stretches of time with their own level, spread or dynamics"
    CHANCE = "the rows nearest to outputs drawn at random"


def outputs(definition: Definition, name: str, observed: Iterable[str]) -> list[Factor]:
    """Return the main factors of the observed variables that `name` is a parent of."""
    template = definition.template
    mains = [template.main_factor(n) for n in template.modelled if n != name and n in observed]
    return [factor for factor in mains if any(ref.name == name for ref in factor.parents)]


class Labeller:
    """Clusters the rows of a dataset by what each hidden variable's children show."""

    def __init__(self, positions: Positions, names: list[str]) -> None:
        self.positions, self.definition = positions, positions.definition
        self.dataset, self.names = positions.dataset, names
        self.children = {n: outputs(self.definition, n, self.dataset.columns) for n in names}
        self.points = {f: self._embed(f) for factors in self.children.values() for f in factors}

    def labels(self, style: Style, first: bool, rng: np.random.Generator) -> dict[str, Ints]:
        """Return the observed labels, with a guess for each variable that its children allow."""
        labels = {name: column for name, column in self.dataset.columns.items() if column.ndim == 1}
        left = {factor: points for factor, (points, _) in self.points.items()}
        for name in self.names if first else rng.permutation(self.names).tolist():
            factors = self.children[name]
            symbolic = all(self.definition.families[factor.name].discrete for factor in factors)
            static = name in self.definition.template.statics
            if not factors or (symbolic and style is Style.CHANCE and name not in labels):
                continue
            points = np.hstack([self._at_parent(left[f], f, name) for f in factors])
            if static or symbolic or style is Style.SPELLS:
                details = [self._at_parent(self.points[f][1], f, name) for f in factors]
                width = 3 if style is Style.VALUES else int(2 ** rng.uniform(2, 5))
                points = self._pooled(points, np.hstack(details), None if static else width)
            labels[name] = guess = self._guess(name, points, style, first, rng)
            for factor in factors:  # a second parent is left to explain the rest
                left[factor] = _unexplained(left[factor], guess) if not static else left[factor]
        return labels

    def _guess(
        self, name: str, points: Floats, style: Style, first: bool, rng: np.random.Generator
    ) -> Ints:
        size, bounds = self.definition.size(name), self.dataset.bounds
        known = self.dataset.columns.get(name)
        if name in self.dataset.soft and known is None:
            weights = self.dataset.soft[name]
            clear = weights.max(1) > 0.6 * weights.sum(1)
            known = np.where(clear, weights.argmax(1), MISSING)
            known = known if len(known) == self.dataset.rows else known.repeat(np.diff(bounds))
        if name in self.definition.template.statics:
            known = None if known is None else known[bounds[:-1]]
            return cluster(points, size, rng, known, style is Style.CHANCE).repeat(np.diff(bounds))
        moves = self._moves(name)
        progress = (self.positions.time + 0.5) / self.positions.length
        one_way = moves is not None and not np.tril(moves, -1).any()
        if one_way and known is None and (first or style is Style.CHANCE):
            shares = np.ones(size) if first else rng.gamma(3, size=size)
            return np.searchsorted(shares.cumsum()[:-1] / shares.sum(), progress)
        guess = cluster(points, size, rng, known, style is Style.CHANCE)
        if known is not None or moves is None:
            return guess
        if one_way:
            typical = np.bincount(guess, progress, size) / np.bincount(guess, None, size).clip(1)
            return typical.argsort().argsort()[guess]
        return _arranged(guess, moves)

    def _moves(self, name: str) -> np.ndarray | None:
        """Return which label may follow which, if the model rules any move out."""
        main, previous = self.definition.template.main_factor(name), Ref(name, -1, True)
        parents = self.definition.discrete_parents(main)
        if previous not in parents:
            return None
        others = tuple(axis for axis, ref in enumerate(parents) if ref != previous)
        moves = self.definition.support(main).any(others)
        return None if moves.all() else moves

    def _embed(self, factor: Factor) -> tuple[Floats, Floats]:
        """Return each row's output as a point, and details that only a stretch of rows shows."""
        family, rows = self.definition.families[factor.name], np.arange(self.dataset.rows)
        if family.discrete:
            size = self.definition.size(factor.name)
            rng = np.random.default_rng(0)
            wide = size > _SYMBOL_COLUMNS
            corners = (
                rng.choice([-0.25, 0.25], (size, _SYMBOL_COLUMNS)) if wide else np.eye(size) * 2
            )
            codes = self.dataset.columns[factor.name]
            points = corners[codes]
            points[codes == MISSING] = points[codes != MISSING].mean(0)
            return points - points.mean(0), points[:, :0]
        seen, values, inputs = self.positions.sample(factor, rows)
        found = standardize(family.embed(values, inputs))
        found -= np.round(found.mean(0), 3)
        products = [found * column[:, None] for column in standardize(inputs).T[:4]]
        details = standardize(np.hstack([abs(found), *products]))
        whole = np.zeros((len(rows), found.shape[1] + details.shape[1]))
        whole[seen] = np.hstack([found, details - details.mean(0)])
        return whole[:, : found.shape[1]], whole[:, found.shape[1] :]

    def _at_parent(self, points: Floats, factor: Factor, name: str) -> Floats:
        """Move a child's points to the rows of its nearest parent called `name`."""
        offsets = [ref.at or 0 for ref in factor.parents if ref.name == name and ref.relative]
        offset = min(offsets, key=abs, default=0)
        return np.roll(points, offset, axis=0) if offset else points

    def _pooled(self, points: Floats, details: Floats, width: int | None) -> Floats:
        """Average over a window about each row; or with no width, over each sequence."""
        if width is None:  # sequences may differ only in how they move
            before = np.roll(points, 1, axis=0)
            few = points.shape[1] <= 8
            pairs = (points[:, :, None] * before[:, None]) if few else points * before
            details = np.hstack([details, pairs.reshape(len(points), -1)])
            starts, stops = self.dataset.bounds[:-1], self.dataset.bounds[1:]
        else:
            rows, first = np.arange(len(points)), self.positions.first
            starts = np.maximum(rows - width // 2, first)
            stops = np.minimum(rows + width // 2 + 1, first + self.positions.length)
        sums = np.zeros((len(points) + 1, points.shape[1] + details.shape[1]))
        np.cumsum(np.hstack([points, details]), axis=0, out=sums[1:])
        return (sums[stops] - sums[starts]) / (stops - starts)[:, None]


def _unexplained(points: Floats, labels: Ints) -> Floats:
    sizes = np.bincount(labels).clip(1)
    means = np.column_stack([np.bincount(labels, column) / sizes for column in points.T])
    return points - means[labels]


def _arranged(labels: Ints, moves: np.ndarray) -> Ints:
    """Rename clusters, two at a time, so that few of their moves are ones the model rules out."""
    size = len(moves)
    if size > _MOST_ARRANGED:
        return labels
    counts = np.bincount(labels[:-1] * size + labels[1:], minlength=size**2).reshape(size, size)
    order = np.arange(size)
    swaps = np.tile(order, (size * (size - 1) // 2 + 1, 1))
    for row, (a, b) in enumerate(combinations(range(size), 2), start=1):
        swaps[row, [a, b]] = b, a
    while True:
        orders = order[swaps]
        best = (moves[orders[:, :, None], orders[:, None]] * counts).sum((1, 2)).argmax()
        if not best:
            return order[labels]
        order = orders[best]
