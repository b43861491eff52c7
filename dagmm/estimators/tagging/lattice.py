"""A weighted sum of terms, as a chain that the engine runs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from itertools import islice
from operator import iadd
from typing import Any

import numpy as np

from dagmm import engine
from dagmm.compiler import Axis, Computed, Lookup, Step, Term
from dagmm.data import Dataset
from dagmm.engine import AUTO, Chain
from dagmm.estimators.tagging.corpus import BOUNDARY, Corpus
from dagmm.inference.best_paths import ranked_paths
from dagmm.potentials import Density
from dagmm.support.arrays import Floats, Ints, Rows

Terms = Mapping[str, Floats]
"""Finite log scores, each (rows, ..., s[i-1], s[i]); `TRANSITION` has one row that serves all."""

TRANSITION = "transition"
_TAG = "s"
_PASSES = 20  # about how many L-BFGS takes to learn the weights


def _scope(axes: int) -> tuple[Axis, ...]:
    return tuple(Axis(_TAG, offset) for offset in range(1 - axes, 1))


def path_score(table: Floats, corpus: Corpus, states: Ints) -> float:
    """Return what one term gives a path."""
    rows = np.arange(corpus.rows) % len(table)
    return table[rows, *(corpus.shifted(states, lag) for lag in range(2 - table.ndim, 1))].sum()


def _weighted_sum(terms: Terms, weights: Mapping[str, float], axes: int) -> Computed:
    """Return the sum of some terms of one shape, which collects the posterior mean of each."""

    def log_weights(data: Dataset, rows: Rows) -> Floats:
        return reduce(iadd, (weights[name] * table[rows] for name, table in terms.items()))

    def collect(data: Dataset, rows: Rows, posterior: Floats) -> dict[str, Floats]:
        return {name: np.asarray(np.vdot(table[rows], posterior)) for name, table in terms.items()}

    return Computed(_scope(axes), Density(log_weights, collect))


class Lattice:
    """The paths through some sentences, each scored by `weights` times its `terms`."""

    def __init__(self, corpus: Corpus, terms: Terms, weights: Mapping[str, float]) -> None:
        self.corpus, self.terms, self.data = corpus, terms, Dataset(corpus.bounds, {})
        size = next(iter(terms.values())).shape[-1]
        on_boundary = np.arange(size) == BOUNDARY
        allowed = np.where([on_boundary, ~on_boundary], 0, -np.inf)
        slots: dict[str | int, Term] = {
            "allowed": Lookup(_scope(1), allowed, lambda _, rows: corpus.is_token[rows].astype(int))
        }
        if (table := terms.get(TRANSITION)) is not None:
            slots[TRANSITION] = Lookup(_scope(table.ndim - 1), weights[TRANSITION] * table)
        for axes in (1, 2):
            alike = {n: t for n, t in terms.items() if t.ndim == axes + 1 and n != TRANSITION}
            if alike:
                slots[axes] = _weighted_sum(alike, weights, axes)
        self.chain = Chain(Step.over({_TAG: size}, ((term,) for term in slots.values())))
        self._transition = slots.get(TRANSITION)

    def best(self) -> Ints:
        """Return each row's state on its sentence's best path."""
        return engine.decoded(self.chain, self.data, [_TAG])[1][_TAG]

    def marginals(self) -> Floats:
        """Return each row's probabilities, with a path's in proportion to exp(score)."""
        return engine.smoothed(self.chain, self.data, [_scope(1)])[0]

    def best_paths(self, k: int) -> list[tuple[Ints, float]]:
        """Return the `k` best paths of a single sentence, with their log probabilities."""
        total = float(engine.log_likelihood(self.chain, self.data)[0])
        ranked = islice(ranked_paths(self.chain, self.data, [_TAG]), k)
        return [(path[_TAG], score - total) for score, path in ranked]

    def expected(self) -> tuple[float, Floats]:
        """Return the log of the paths' total weight, and its gradient: each term's mean."""
        scores, sums = engine.expected(self.chain, self.data, AUTO.repeated(_PASSES))
        means: dict[str, Any] = {
            name: value for found in sums.values() for name, value in found.items()
        }
        if self._transition:
            means[TRANSITION] = np.vdot(self.terms[TRANSITION], sums[self._transition]["counts"])
        return scores.sum(), np.array([means[name] for name in self.terms])
