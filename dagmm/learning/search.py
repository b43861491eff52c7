"""Trying several starts on an excerpt of the data, and keeping the most promising."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count, cycle, islice

import numpy as np

from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.errors import ImpossibleEvidence, ParameterError
from dagmm.families import GaussianMixture
from dagmm.graph import Factor
from dagmm.learning.blocks import Block
from dagmm.learning.labelling import Labeller, Style, outputs
from dagmm.learning.problem import Problem
from dagmm.learning.rows import Positions
from dagmm.learning.run import ITERATION_CAP, Run, Watcher
from dagmm.learning.source import Local
from dagmm.learning.starts import estimate

MOST_STARTS = 24
_TRIAL_ITERATIONS = 100
_TRIAL_GAIN = 1e-5  # for each row
_STRIDE = 5
_HOPE = 50  # a trial goes on while this many more gains like its last would make it the best


@dataclass
class Search:
    """A search for a good start.

    Attributes:
        unknown: the discrete variables with children that have few values or none.
        restarts: how many starts to try; None tries until the best optimum keeps recurring.
        runs: the trials so far.
    """

    definition: Definition
    blocks: list[Block]
    unknown: list[str]
    restarts: int | None
    max_iter: int
    engine: str
    viterbi: bool
    rng: np.random.Generator
    runs: list[Run] = field(default_factory=list)

    @property
    def unset(self) -> list[Factor]:
        return [
            f for block in self.blocks for f in block.leading if f not in self.definition.params
        ]

    def settled(self, redrawn: list[Factor], observed: list[str]) -> list[str]:
        """Return the unknowns whose states are told apart by parameters that are not redrawn."""
        definition, template = self.definition, self.definition.template

        def stays(name: str) -> bool:
            uses = [f for f in template.written if any(ref.name == name for ref in f.parents)]
            return any(f not in redrawn for f in outputs(definition, name, observed)) or not any(
                f in redrawn for f in uses
            )

        return [name for name in self.unknown if stays(name)]

    def starts(self, dataset: Dataset) -> Iterator[Definition]:
        """Yield the given parameters, completed; then, if that involved a guess, other guesses."""
        positions, factors = Positions(self.definition, dataset), self.unset
        for number, style in zip(count(), cycle(Style)):
            if number == 1 and self.restarts:
                factors = [f for b in self.blocks for f in b.leading if not self._frozen(f)]
            if number < 2:
                settled = self.settled(factors, list(dataset.columns))
                guessed = [name for name in self.unknown if name not in settled]
                labeller = Labeller(positions, guessed)
            labels = labeller.labels(style, number == 0, self.rng)
            calm = settled if number == 0 else []
            yield estimate(self.definition, self.blocks, factors, positions, labels, calm, self.rng)
            mixtures = (
                isinstance(self.definition.families[f.name], GaussianMixture) for f in factors
            )
            if not (self.restarts or guessed or any(mixtures)):
                self.restarts = 1
                return

    def _frozen(self, factor: Factor) -> bool:
        frozen, names = self.definition.frozen, self.definition.params.get(factor, {})
        return any(
            (factor, name) in frozen and frozen[factor, name].all() for name in names
        ) and all(np.all(frozen.get((factor, name), name in ("origin", "unit"))) for name in names)


def explore(dataset: Dataset, search: Search, watch: Watcher) -> list[Run]:
    """Return a run from each start, the best first. A lone start is returned untried."""
    problem = Problem(Local(dataset), search.blocks, search.engine, search.viterbi)
    starts = islice(search.starts(dataset), search.restarts or MOST_STARTS)
    first, second = next(starts), next(starts, None)
    if second is None:
        return [Run(first)]
    tol, cap = _TRIAL_GAIN * max(dataset.rows, 100), min(search.max_iter, _TRIAL_ITERATIONS)
    runs, collapsed = search.runs, {}
    for start in chain([first, second], starts):
        run, record = (
            Run(start),
            runs[0].objective if runs and not collapsed[id(runs[0])] else -np.inf,
        )
        try:
            while run.reason == ITERATION_CAP and len(run.history) < cap:
                if len(run.history) >= 2 * _STRIDE and run.objective + _HOPE * run.gain < record:
                    break
                run.iterate(problem, min(len(run.history) + _STRIDE, cap), tol, watch)
        except (ImpossibleEvidence, ParameterError):  # the whole data will say so, if it is so
            continue
        collapsed[id(run)] = problem.collapsed(run.definition)
        runs.append(run)
        runs.sort(key=lambda run: (collapsed[id(run)], -round(run.objective, 4)))
        if not search.restarts and _agreed(runs, 30 * tol + 0.05):
            break
    return runs or [Run(first)]


def _agreed(runs: list[Run], margin: float) -> bool:
    """Tell whether the best optimum has recurred so often that a better one is unlikely."""
    hits = sum(abs(run.objective - runs[0].objective) < margin for run in runs)
    return hits >= (4 if hits == len(runs) else 5 if len(runs) < 12 else 4)
