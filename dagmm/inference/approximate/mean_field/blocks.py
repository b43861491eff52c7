"""Which variables are solved together, and the step of each such block."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import numpy as np

from dagmm import engine
from dagmm.compiler import Computed, Scope, Slot, Step, Term
from dagmm.compiler.placement import Placed
from dagmm.data.dataset import Dataset, row_weights
from dagmm.engine import Chain, Method
from dagmm.families import Statistics
from dagmm.graph import Factor, Ref
from dagmm.potentials import Density
from dagmm.support.arrays import Floats, Ints, Rows
from dagmm.support.disjoint import DisjointSets

_MOST_JOINED = 64  # joint labels of the variables with no past that a chain takes in

Fields = Mapping[Scope, Floats]
Sums = dict[Term, Statistics]


class Partition(DisjointSets):
    """A step's variables, in the sets that are solved together."""

    def parts(self, scope: Scope) -> list[Scope]:
        """Return the axes of a scope that each set has, if any."""
        found: dict[frozenset[str], list[Any]] = {}
        for axis in sorted(scope, key=lambda axis: (axis.name, axis.offset or 0)):
            found.setdefault(self._sets[axis.name], []).append(axis)
        return [*map(tuple, found.values())]

    def attach(self, sizes: Mapping[str, int], scopes: Sequence[Scope]) -> None:
        """Join the variables with no past, such as a mixture's component, to their one chain."""
        pairs = [(a, b) for scope in scopes for a in scope for b in scope]
        chains = {n for a, b in pairs if a.name == b.name and a != b for n in self._sets[a.name]}
        loose = Partition(name for name in self._sets if name not in chains)
        for a, b in pairs:
            if a.name not in chains and b.name not in chains:
                loose.join([a.name, b.name])
        for own in loose.sets:
            near = {self._sets[b.name] for a, b in pairs if a.name in own and b.name in chains}
            if len(near) <= 1 and prod(sizes[name] for name in own) <= _MOST_JOINED:
                self.join(own.union(*near))


class _Field:
    """The place of a field, which each sweep fills anew."""

    is_factor = False

    def __init__(self, scope: Scope) -> None:
        self.scope, self.placed = scope, Placed(Factor(Ref(scope[0].name)), 0, {})


@dataclass(eq=False)
class Block:
    """Some variables, and the slots that no other block has a part in. It holds no numbers."""

    step: Step
    _fielded: dict[tuple[Scope, ...], Step] = field(default_factory=dict)

    @classmethod
    def of(cls, whole: Step, names: Collection[str], slots: Iterable[Slot]) -> Block:
        def own(by_name: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in by_name.items() if name in names}

        return cls(Step(own(whole.types), tuple(slots), own(whole.known), own(whole.axes)))

    def chain(self, weights: Mapping[Any, Any], fields: Fields) -> FieldedChain:
        """Return the block with the model's numbers, and one more slot for each field."""
        if (scopes := tuple(fields)) not in self._fielded:
            places: list[Any] = [_Field(scope) for scope in scopes]
            slots = [(Computed(place.scope, place, title="mean field"),) for place in places]
            self._fielded[scopes] = self.step.extended(slots)
        return FieldedChain(self._fielded[scopes], weights, fields)


class FieldedChain(Chain):
    """A chain whose last slots are fields.

    Attributes:
        beliefs: the posterior over each field's scope, once `solve` or `decode` has run.
    """

    def __init__(self, step: Step, weights: Mapping[Any, Any], fields: Fields) -> None:
        self.fields = fields
        self.beliefs = {scope: np.zeros(logs.shape) for scope, logs in fields.items()}
        densities = {
            term.source: Density(
                partial(_read, fields[term.scope], [step.sizes[a.name] for a in term.scope]),
                partial(_write, self.beliefs[term.scope]),
            )
            for term in step.open_terms
            if isinstance(term.source, _Field)
        }
        own = {t.source: weights[t.source] for t in step.open_terms if t.source not in densities}
        super().__init__(step, own | densities)

    def solve(self, data: Dataset, method: Method) -> tuple[Floats, Sums]:
        """Return each sequence's score, and the posterior sums of the block's own terms."""
        scores, sums = engine.expected(self, data, method)
        if (weights := row_weights(data)) is not None:
            for belief in self.beliefs.values():
                belief /= weights
        return scores, sums

    def decode(self, data: Dataset, method: Method) -> tuple[Floats, dict[str, Any]]:
        """Return each sequence's best score and path. The beliefs are then certain of that path."""
        scores, path = engine.decoded(self, data, self.step.sizes, method)
        for scope, belief in self.beliefs.items():
            belief[joint_codes(self.step, path, scope, data), np.arange(data.rows)] = 1
        return scores, path


def joint_codes(step: Step, path: Mapping[str, Ints], scope: Scope, data: Dataset) -> Ints:
    """Return the joint state of some axes on each row. Before a sequence's start it is state 0."""
    rows, first = np.arange(data.rows), data.bounds[:-1].repeat(np.diff(data.bounds))
    places = [rows + (axis.offset or 0) for axis in scope]
    codes = [
        np.where(at >= first, path[axis.name].take(at, mode="clip"), 0)
        for axis, at in zip(scope, places, strict=True)
    ]
    return np.ravel_multi_index(codes, [step.sizes[axis.name] for axis in scope])


def _read(logs: Floats, shape: list[int], data: Dataset, rows: Rows) -> Floats:
    return logs[:, rows].T.copy().reshape(-1, *shape)


def _write(belief: Floats, data: Dataset, rows: Rows, posterior: Floats) -> Statistics:
    belief[:, rows] = posterior.reshape(len(posterior), -1).T
    return {}
