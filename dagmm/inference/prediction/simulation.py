"""Draw variables given their parents, for many sequences of one length at once.

Variables that depend on each other form a group, and groups are drawn parents first. A group of
discrete variables is a chain for the engine, and a linear autoregression is one triangular solve.
Only other kinds of feedback through a real variable are drawn a position at a time.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cache, partial
from graphlib import TopologicalSorter
from math import prod
from typing import Any

import numpy as np

from dagmm.compiler.sites import rows_by_factor
from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.families import Gaussian, GaussianMixture, flatten
from dagmm.families.base import choose
from dagmm.graph import Node, Template
from dagmm.inference.lookahead import is_later
from dagmm.inference.posteriors import sample_hidden
from dagmm.inference.prediction.conditionals import Conditional
from dagmm.support.arrays import Floats, Ints


class Simulation:
    """Fills in the columns of `data` in place, from position `start` of each sequence on."""

    def __init__(
        self,
        definition: Definition,
        data: Dataset,
        rng: np.random.Generator,
        method: Method,
        start: int = 0,
    ) -> None:
        self.definition, self.template = definition, definition.template
        self.data, self.rng, self.method, self.start = data, rng, method, start
        self.firsts, self.length = data.bounds[:-1], int(data.bounds[1])
        self.conditional = cache(partial(Conditional, definition))

    def draw(self, names: Collection[str]) -> None:
        """Draw these variables. The data must hold any other that they depend on."""
        above = {name: frozenset(self.template.ancestors([name])) for name in names}
        groups = {line: [name for name in names if above[name] == line] for line in above.values()}
        for line in sorted(groups, key=len):
            name, *others = group = groups[line]
            own = [
                (p, f) for f in self.template.written for p in f.parents if p.name == f.name == name
            ]
            family = self.definition.families[name]
            if not (others or own):
                self._at_once(name)
            elif not self.start and all(self.definition.families[n].discrete for n in group):
                self.draw_chain(group)
            elif (
                not others
                and type(family) in (Gaussian, GaussianMixture)
                and not any(is_later(p, f) or (f.repeats and p.positional) for p, f in own)
            ):
                self._autoregression(name)
            else:
                self._in_turn(group, range(self.length))

    def draw_chain(self, names: Collection[str]) -> None:
        """Draw discrete variables together on the engine, conditioned on their `end`."""
        part = _part(self.definition, frozenset(names))
        given = {*part.template.inputs, *part.template.condition_on}
        data = Dataset(
            self.data.bounds,
            {name: self.data.columns[name] for name in given},
            frozenset(part.template.condition_on),
        )
        for name, codes in sample_hidden(part, data, names, self.rng, self.method).items():
            self.data.columns[name][:] = codes

    def _at_once(self, name: str) -> None:
        for factor, rows in rows_by_factor(self.template, name, self.data).items():
            rows = rows[rows % self.length >= self.start] if self.start else rows
            self._store(name, rows, self.conditional(factor).draw(self.data, rows, self.rng))

    def _in_turn(self, names: Collection[str], positions: range) -> None:
        """Draw these positions node by node, each after its parents, in all sequences at once."""
        nodes = [
            Node(name, t)
            for name in names
            for t in ([None] if name in self.template.statics else positions)
            if (t or 0) >= self.start
        ]
        graph = {node: self.template.parents(node, self.length) for node in nodes}
        for node in TopologicalSorter(graph).static_order():
            if node in graph and (factor := self.template.factor_at(node, self.length)):
                rows = self.firsts + (node.position or 0)
                self._store(
                    node.name, rows, self.conditional(factor).draw(self.data, rows, self.rng)
                )

    def _store(self, name: str, rows: Ints, values: np.ndarray) -> None:
        if name in self.template.statics:
            rows, values = rows[:, None] + np.arange(self.length), values[:, None]
        self.data.columns[name][rows] = values

    def _autoregression(self, name: str) -> None:
        first = min(max(self.start, self.template.head), self.length)
        stop = max(first, self.length - self.template.tail)
        self._in_turn([name], range(first))
        if first < stop:
            rows = (self.firsts[:, None] + np.arange(first, stop)).ravel()
            self.data.columns[name][rows] = self._solve(name, rows, stop - first)
        self._in_turn([name], range(stop, self.length))

    def _solve(self, name: str, rows: Ints, span: int) -> Floats:
        """Draw the rows with their own lags at zero, then add the lags by forward substitution."""
        from scipy.linalg.lapack import dtbtrs

        each, column = self.conditional(self.template.main_factor(name)), self.data.columns[name]
        family: Any = each.family
        params, states = each.params, each.configurations(self.data, rows)
        if "weight" in params:  # each component of a mixture is a regression of its own
            states = states * family.components + choose(params["weight"][states], self.rng)
            family, params = family.part, flatten(params, params["weight"].shape)
        column[rows] = 0
        shocks = family.sample(params, states, each.inputs(self.data, rows), self.rng)

        size = column.shape[1]
        slopes = params[family.predictor.slope]
        slopes = slopes.reshape(len(slopes), size, -1)
        lags = [-(ref.at or 0) for ref in each.real_parents if ref.name == name]
        # LAPACK's lower band, transposed: entry (j, i - j) is the weight of unknown j in row i.
        band = np.zeros((len(self.firsts), span, size, (max([0, *lags]) + 1) * size))
        states, offset = states.reshape(-1, span), 0
        for ref in each.real_parents:
            lag = -(ref.at or 0)
            for j in range(size if ref.name == name and lag < span else 0):
                diagonals = slice(lag * size - j, (lag + 1) * size - j)
                band[:, : span - lag, j, diagonals] = -slopes[states[:, lag:], :, offset + j]
            offset += prod(self.definition.families[ref.name].value_shape or ())
        flat = band.reshape(shocks.size, -1).T
        return dtbtrs(flat, shocks.reshape(-1, 1), "L", diag="U")[0].reshape(shocks.shape)


def _part(definition: Definition, names: frozenset[str]) -> Definition:
    """Return the model of `names` alone, with their other parents as inputs."""
    if (key := ("part", names)) not in definition.memo:
        whole = definition.template
        written = [factor for factor in whole.written if factor.name in names]
        inputs = {parent.name for factor in written for parent in factor.parents} - names
        given = {
            name: count for name, count in whole.condition_on.items() if name in names and count
        }
        template = Template(written, inputs, given)
        families = {name: definition.families[name] for name in template.names}
        definition.memo[key] = Definition(template, families, definition.params)
    return definition.memo[key]
