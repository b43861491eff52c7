"""Trying several starts on an excerpt of the data, and keeping the most promising."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, cycle, islice

import numpy as np

from dagmm import inference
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

MOST_STARTS = 40
_RECURRENCES = 4  # the search ends when so many starts have reached the best optimum,
_PATIENCE = 14  # or when so many in a row for each unknown have not bettered it
_TRIAL_ITERATIONS = 100
_TRIAL_GAIN = 1e-5  # for each row
_STRIDE = 4
_HOPE = 50  # a trial goes on while this many more gains like its last would make it the best
_FRESH = (Style.VALUES, Style.SPELLS, Style.CHANCE)


@dataclass
class Search:
    """A search for a good start.

    Attributes:
        unknown: the discrete variables with children that have few values or none.
        restarts: how many starts to try; None tries until the best optimum keeps recurring.
        runs: the trials so far, the best first.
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

    def starts(self, dataset: Dataset) -> Iterator[Definition]:
        """Yield the given parameters, completed; then others, if asked or if that was a guess."""
        positions, factors = Positions(self.definition, dataset), self.unset
        guessed = self._guessed(factors, dataset)
        labeller = Labeller(positions, guessed, self.rng)
        labels = labeller.labels(Style.VALUES, {})
        yield estimate(self.definition, self.blocks, factors, positions, labels, guessed, self.rng)

        families = (self.definition.families[factor.name] for factor in factors)
        if not (self.restarts or guessed or any(isinstance(f, GaussianMixture) for f in families)):
            return
        if self.restarts:
            factors = [f for b in self.blocks for f in b.leading if not self._frozen(b, f)]
            labeller = Labeller(positions, self._guessed(factors, dataset), self.rng)
        for style in chain(_FRESH[1:], cycle(s for fresh in _FRESH for s in (Style.MOVED, fresh))):
            best = {}
            names = [n for n in labeller.children if n not in self.definition.template.statics]
            if style is Style.MOVED and self.runs and names:
                leader = self.runs[0].definition
                found = inference.smoothed(leader, dataset, names, engine=self.engine)
                best = {name: found[name].round(6).argmax(1) for name in names}
            labels = labeller.labels(style if best or style in _FRESH else Style.CHANCE, best)
            yield estimate(
                self.definition, self.blocks, factors, positions, labels, self.unknown, self.rng
            )

    def _guessed(self, redrawn: list[Factor], dataset: Dataset) -> list[str]:
        """Return the unknowns whose states are not told apart by parameters that stay."""
        parents = {parent.name for f in redrawn if f.repeats for parent in f.parents}
        parents |= {parent.name for f in redrawn for parent in f.parents if parent.static}
        return [
            name
            for name in self.unknown
            if name in parents
            if all(factor in redrawn for factor in outputs(self.definition, name, dataset.columns))
        ]

    def _frozen(self, block: Block, factor: Factor) -> bool:
        masks = (self.definition.frozen.get((factor, name), False) for name in block.shapes[factor])
        return all(map(np.all, masks))


def explore(dataset: Dataset, search: Search, watch: Watcher) -> list[Run]:
    """Return a run from each start, the best first. A lone start is returned untried."""
    problem = Problem(Local(dataset), search.blocks, search.engine, search.viterbi)
    starts = islice(search.starts(dataset), search.restarts or MOST_STARTS)
    opening = list(islice(starts, 2))
    tol, cap = _TRIAL_GAIN * max(dataset.rows, 100), min(search.max_iter, _TRIAL_ITERATIONS)
    runs, margin = search.runs, 30 * tol + 0.05
    patience = _PATIENCE * max(len(search.unknown), 1)
    fewest, record, recurrences, waited = np.inf, -np.inf, 0, 0
    for start in chain(opening, starts) if len(opening) > 1 else ():
        try:
            run = _trial(start, problem, cap, tol, -np.inf if fewest else record, watch)
        except (ImpossibleEvidence, ParameterError):  # the whole data will say so, if it is so
            continue
        # A state that has collapsed onto a point wins any likelihood, so such runs rank last.
        collapsed = problem.collapsed(run.definition)
        lead = run.objective - record if collapsed == fewest else (fewest - collapsed) * np.inf
        recurrences, waited = (
            (1, 0) if lead > margin else (recurrences + (lead > -margin), waited + 1)
        )
        runs.insert(0 if lead > 1e-3 else len(runs), run)
        if lead > 1e-3:
            fewest, record = collapsed, run.objective
        if not search.restarts and (recurrences == _RECURRENCES or waited == patience):
            break
    return runs or [Run(opening[0])]


def _trial(
    start: Definition, problem: Problem, cap: int, tol: float, record: float, watch: Watcher
) -> Run:
    run = Run(start)
    while run.reason == ITERATION_CAP and len(run.history) < cap:
        run.iterate(problem, min(len(run.history) + _STRIDE, cap), tol, watch)
        if len(run.history) > _STRIDE and run.objective + _HOPE * run.gain < record:
            break
    return run
