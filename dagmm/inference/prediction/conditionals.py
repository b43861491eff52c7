"""A factor's distribution at rows of the data, for the queries that look past its density."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from dagmm.compiler import Scope
from dagmm.compiler.indexing import entry_of
from dagmm.compiler.placement import Placed
from dagmm.compiler.sites import values_at
from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.families import flatten
from dagmm.graph import Factor
from dagmm.support.arrays import Floats, Ints


class Conditional:
    """One factor with its parameters. `rows` are always the child's."""

    def __init__(self, definition: Definition, factor: Factor) -> None:
        self.factor, self.family = factor, definition.families[factor.name]
        self.parents = definition.discrete_parents(factor)
        self.real_parents = definition.real_parents(factor)
        self.shape = definition.leading_shape(factor)
        self.params = flatten(definition.params[factor], self.shape)

    def inputs(self, data: Dataset, rows: Ints) -> Floats:
        """Return the real parents side by side."""
        columns = [values_at(data, ref, rows) for ref in self.real_parents]
        return np.concatenate([np.empty((len(rows), 0)), *columns], axis=1)

    def configurations(self, data: Dataset, rows: Ints) -> Ints:
        """Number the values of the discrete parents, which the data must hold."""
        entry = entry_of(self.parents, self.shape)
        return entry(data, rows) if entry else np.zeros(len(rows), np.int32)

    def hidden_scope(self, placed: Placed) -> Scope:
        return tuple(placed.axes[ref] for ref in self.parents if ref in placed.axes)

    def weights(self, data: Dataset, rows: Ints, placed: Placed, joint: Floats) -> Floats:
        """Return each configuration's probability, given the joint over `hidden_scope`."""
        known = [axis for axis, ref in enumerate(self.parents, 1) if ref not in placed.axes]
        weights = np.expand_dims(joint, known)
        for axis in known:
            codes = values_at(data, self.parents[axis - 1], rows)
            others = [other for other in range(1, weights.ndim) if other != axis]
            matches = codes[:, None] == np.arange(self.shape[axis - 1])
            weights = weights * np.expand_dims(matches, others)
        return weights.reshape(len(rows), -1)

    def mixed_labels(self, weights: Floats, inputs: Floats) -> Floats:
        """Return a discrete child's probabilities under these weights on the configurations."""
        if not self.real_parents:
            return weights @ self.params["table"]
        logs = self.family.log_density(self.family.prepare(self.params), inputs[:, :0], inputs)
        return np.einsum("nc,nck->nk", weights, np.exp(logs))

    def mixed_cdf(
        self, weights: Floats, values: Floats, inputs: Floats, upper: bool = False
    ) -> Floats:
        """Return a real child's distribution function, or its `upper` tail, as (rows, D)."""
        tail = self.family.survival if upper else self.family.cdf
        return np.einsum("nc,ncd->nd", weights, tail(self.params, values, inputs))

    def draw(self, data: Dataset, rows: Ints, rng: np.random.Generator) -> np.ndarray:
        """Draw the child given the parents in `data`, in the form of a column."""
        configurations = self.configurations(data, rows)
        if "table" in self.params and self.family.discrete:
            return self._invert(configurations, rng.random(len(rows)))
        drawn = self.family.sample(self.params, configurations, self.inputs(data, rows), rng)
        return drawn[:, 0].astype(np.int32) if self.family.discrete else drawn

    @cached_property
    def _cumulative(self) -> Floats:
        sums = self.params["table"].cumsum(axis=1)
        return sums / sums[:, -1:]

    def _invert(self, configurations: Ints, uniforms: Floats) -> Ints:
        """Search all the rows' tables at once, so that a large alphabet costs its logarithm."""
        size = self._cumulative.shape[1]
        firsts = configurations.astype(np.intp) * size
        found, flat = firsts.copy(), self._cumulative.ravel()
        while size > 1:
            half = size // 2
            found += half * (flat[found + (half - 1)] <= uniforms)
            size -= half
        return found - firsts
