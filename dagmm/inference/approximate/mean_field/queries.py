"""`MeanField`, and the answers that it reads off its blocks."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from dagmm import engine
from dagmm.compiler import Axis, Scope
from dagmm.data.dataset import Dataset, row_weights
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.engine.approximation import Approximation
from dagmm.errors import ParameterError
from dagmm.families import totals
from dagmm.graph import Ref
from dagmm.inference.approximate.mean_field.solving import Solver
from dagmm.inference.approximate.mean_field.splitting import check_sizes
from dagmm.inference.approximate.mean_field.sweeps import Sweeps
from dagmm.inference.decoding import decoding_targets
from dagmm.inference.filling import statistics
from dagmm.inference.posteriors import by_variable, joint_over
from dagmm.inference.scoring import Expectation, counted
from dagmm.potentials import align
from dagmm.support.arguments import check_count
from dagmm.support.arrays import Floats, Ints
from dagmm.support.limits import MAX_RESULT_ENTRIES, check_entries
from dagmm.support.wording import show

_CAUSAL = "step_log_likelihood", "filtered", "forecast", "predict", "residuals", "stream"


@dataclass(frozen=True, repr=False)
class MeanField(Approximation):
    """Treat linked chains as independent given the data, and solve each exactly given the others.

    Its `log_likelihood` is a lower bound, which `fit` then maximises. A result's `quality` has
    that `bound`, the number of `blocks` and `sweeps`, and whether those `converged`.

    Args:
        groups: lists of variables to solve together, which costs more and loses less.
        tol: stop when a sweep raises no sequence's bound by this much for each row.
        max_sweeps: the most sweeps, each of which solves every chain once.
    """

    groups: Sequence[Sequence[str]] = ()
    tol: float = 1e-5
    max_sweeps: int = 200

    refusals = {  # noqa: RUF012
        **dict.fromkeys(
            _CAUSAL,
            "it fits whole sequences at once, so it has no beliefs given only the rows so far.",
        ),
        "best_paths": "it finds one good path, and cannot rank others.",
    }
    measures = {"bound": sum, "converged": all, "sweeps": max, "blocks": max}  # noqa: RUF012

    def __post_init__(self) -> None:
        groups = tuple(self.groups) if isinstance(self.groups, Iterable) else (None,)
        if not all(map(_is_group, groups)):
            raise ParameterError(
                f"groups is {show(self.groups)}. Give lists of names, as in [['a', 'b']]."
            )
        object.__setattr__(self, "groups", tuple(map(tuple, groups)))
        if not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ParameterError(f"tol is {show(self.tol)}. Give a gain of at least 0.")
        check_count("max_sweeps", self.max_sweeps)

    @property
    def resolution(self) -> float:
        return self.tol

    @classmethod
    def suggested(cls, definition: Definition, dataset: Dataset) -> MeanField | None:
        check_sizes(definition, dataset)
        return cls()

    def log_likelihood(self, definition: Definition, dataset: Dataset, method: Method) -> Floats:
        """Return each sequence's bound."""
        return Solver(self, definition, dataset, method).bounds()

    def smoothed(
        self, definition: Definition, dataset: Dataset, names: Collection[str], method: Method
    ) -> dict[str, Floats]:
        sweeps = Solver(self, definition, dataset, method).solved(names).sweeps
        found: dict[str, Floats] = {}
        for block, chain in sweeps.chains.items():
            if own := {name: (axis,) for name, axis in block.step.axes.items() if name in names}:
                marginals = engine.smoothed(chain, sweeps.data, own.values(), sweeps.method)
                found.update(zip(own, marginals, strict=True))
        return by_variable(definition, dataset, {name: found[name] for name in names})

    def smoothed_joint(
        self, definition: Definition, dataset: Dataset, refs: Sequence[Ref], method: Method
    ) -> Floats:
        """Return the product of each block's own joint posterior."""

        def joint(scope: Scope) -> Floats:
            entries = dataset.rows * np.prod([definition.size(a.name) for a in scope], dtype=object)
            check_entries(entries, "The result", "Name fewer variables.", MAX_RESULT_ENTRIES)
            names = [axis.name for axis in scope]
            sweeps = Solver(self, definition, dataset, method).solved(names).sweeps
            product: Any = 1
            for block, chain in sweeps.chains.items():
                if part := tuple[Axis, ...](a for a in scope if a.name in block.step.axes):
                    (own,) = engine.smoothed(chain, sweeps.data, [part], sweeps.method)
                    product = product * align(own, part, scope)
            return product

        return joint_over(dataset, refs, joint)

    def sample_hidden(
        self,
        definition: Definition,
        dataset: Dataset,
        names: Collection[str],
        rng: np.random.Generator,
        method: Method,
    ) -> dict[str, Ints]:
        return Solver(self, definition, dataset, method).solved(names).sweeps.draw(names, rng)

    def sample_posterior(
        self, definition: Definition, dataset: Dataset, n: int, seed: Any, method: Method
    ) -> dict[str, Ints]:
        """Solve once, however many copies of the data are drawn from."""
        from dagmm.inference.prediction.sampling import sample_posterior

        @cache
        def solved(*names: str) -> Sweeps:
            return Solver(self, definition, dataset, method).solved(names).sweeps

        def draw(_: Definition, copies: Dataset, names: list[str], rng: Any, __: Method) -> Any:
            return solved(*names).draw(names, rng, copies)

        return sample_posterior(definition, dataset, n, seed, method, draw)

    def decode(
        self,
        definition: Definition,
        dataset: Dataset,
        variables: Iterable[str] | None,
        method: Method,
    ) -> tuple[dict[str, Ints], Floats]:
        """Return labels that no one block can better, and a bound on their log joint with the data.

        The bound is exact if no other variable is unknown.
        """
        names = decoding_targets(definition, dataset, variables)
        sweeps, bound, _ = Solver(self, definition, dataset, method).solved(names, decode=True)
        path = {n: sweeps.found[b][n] for n in names for b in sweeps.links if n in b.step.axes}
        return by_variable(definition, dataset, path), bound

    def expectation(self, definition: Definition, dataset: Dataset, method: Method) -> Expectation:
        """Return the bound, and the statistics under the beliefs."""
        if not (data := counted(dataset)).rows:
            return Expectation(0.0, {})
        sweeps, bound, _ = Solver(self, definition, data, method).resumed()
        weights = np.ones(data.rows) if (given := row_weights(data)) is None else given
        every = [*sweeps.found.values(), *(link.sums(weights) for link in sweeps.split.tables)]
        sums = {term: own for each in every for term, own in each.items()}
        parts = [
            *statistics(definition, sweeps.split.chain, sums),
            *((link.factor, link.statistics(weights)) for link in sweeps.split.sums),
        ]
        found = totals((factor, own) for factor, own in parts if own)
        return Expectation(float(data.weighted(bound).sum()), found)


def _is_group(names: Any) -> bool:
    listed = isinstance(names, Collection) and not isinstance(names, str)
    return listed and all(isinstance(name, str) for name in names)
