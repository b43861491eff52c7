"""The stages of a fit: search an excerpt, look for what it missed, climb, and leave a saddle."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dagmm.definition import Definition
from dagmm.learning.problem import Problem
from dagmm.learning.report import Trial
from dagmm.learning.run import CONVERGED, STALLED, Proceed, Run, Watcher
from dagmm.learning.source import Excerpt, choose_excerpt
from dagmm.learning.starts.estimates import revived
from dagmm.learning.starts.labelling import Style
from dagmm.learning.starts.race import Race
from dagmm.learning.starts.reals import explore_reals
from dagmm.learning.starts.saddles import on_saddle
from dagmm.learning.starts.search import Search, explore
from dagmm.learning.starts.surprises import surprising_rows
from dagmm.support.arrays import Ints

_SURPRISING_ANCHORS, _LABELLED_ANCHORS = 8, 2  # an excerpt has ten runs that are placed on purpose
_MOST_ROUNDS = 4  # strange rows may hide less strange ones, but each round reads all the data
_WORTH_A_PASS = 20.0  # nats; a model gains less than this just by adapting to another excerpt


class Ascent:
    """A fit in progress. Whenever it is interrupted, `latest` is the best that it has.

    Args:
        sparse: the unknown variables that have some labels.
        reals: the way to climb, if some real variables are unknown.
    """

    def __init__(
        self,
        problem: Problem,
        search: Search,
        sparse: list[str],
        watch: Watcher,
        reals: Proceed | None,
    ) -> None:
        self.problem, self.source, self.sparse, self.watch = problem, problem.source, sparse, watch
        self.search, self.reals = search, reals
        self.races: list[Race] = []
        self.run: Run | None = None
        self.first_state = search.rng.bit_generator.state

    @cached_property
    def seeds(self) -> np.random.SeedSequence:
        """Seeds for searches after the first, which on a worker draws from a copy of its own."""
        rng = deepcopy(self.search.rng)
        rng.bit_generator.state = self.first_state
        return np.random.SeedSequence(int(rng.integers(2**63)))

    @property
    def latest(self) -> Run | None:
        leaders = [race.leader for race in self.races if race.leader]
        return self.run or (leaders[-1] if leaders else None)

    @property
    def trials(self) -> tuple[Trial, ...]:
        return tuple(trial for race in self.races for trial in race.trials)

    def begin(self, definition: Definition) -> Run:
        self.run = Run(definition)
        return self.run

    def climb(self, finish: Callable[[Run], None], resume: bool) -> None:
        """Choose a start and `finish` its run, which with `resume` may go on from its trial."""
        search = self.search
        given = not search.unset and (search.restarts or 1) == 1
        self.run = run = Run(search.definition) if given else self._best_start(resume)
        finish(run)
        # Only outputs that were set can hold states together: a search would have parted them.
        guessed = (factor.name in search.unknown for factor in search.definition.params)
        if search.restarts or run.reason not in (CONVERGED, STALLED) or all(guessed) or self.reals:
            return
        arguments = run.definition, search.unknown, run.unused()
        if self.source.on_excerpt(self._excerpt(), on_saddle, *arguments):
            other = self._best_start(resume, definition=run.definition, redraw=True)
            finish(other)
            if self._score(other) > self._score(run) + self.races[-1].margin:
                self.run = other

    def _best_start(self, resume: bool, **changes: Any) -> Run:
        """Race starts on an excerpt, and return the run that the whole data should go on with."""
        excerpt = self._excerpt()
        race = self._explore(excerpt, **changes)
        assert race.leader
        if excerpt.whole:
            return race.leader if resume else Run(race.leader.definition)
        best = race.leader.definition
        if race.trials and not (self.search.restarts or self.reals):
            best = self._with_rare_states(best, excerpt)
        return Run(best)

    def _with_rare_states(self, best: Definition, excerpt: Excerpt) -> Definition:
        """Search again with the rows that surprise the best start, for as long as that helps."""
        anchors: Ints = np.empty(0, np.int64)
        searched, record = excerpt, -np.inf
        for _ in range(_MOST_ROUNDS):
            best = revived(best, self.problem.bundles)
            rows = surprising_rows(best, self.source, excerpt, self.problem.backend)
            rows = rows[~np.isin(rows, searched.rows)]
            if not len(rows):
                break
            anchors = np.append(rows, anchors)[:_SURPRISING_ANCHORS]
            searched = self._excerpt(anchors)
            race = self._explore(searched, definition=best, redraw=True, polish=True)
            if not race.leader or race.record < race.opening + _WORTH_A_PASS:
                break
            # That excerpt makes too much of the rare rows, so the whole data has the last word.
            self.races.append(final := Race())
            for style, start in (Style.SPLIT, race.leader.definition), (Style.GIVEN, best):
                possible = revived(start, self.problem.bundles)
                final.enter(possible, style, self.source, self.search.rules, self.watch)
            assert final.leader
            best = final.leader.definition
            if final.record < record + _WORTH_A_PASS:
                break
            record = final.record
        return best

    def _explore(self, excerpt: Excerpt, **changes: Any) -> Race:
        """Run one more race on an excerpt, with these changes to the search."""
        rng = np.random.default_rng(self.seeds.spawn(1)[0]) if self.races else self.search.rng
        search = replace(self.search, rng=rng, **changes)
        for earlier in [race for race in self.races if race.leader][:-1]:
            earlier.leader, earlier.optima = None, []  # which may be large
        self.races.append(search.race)
        racing = partial(explore_reals, proceed=self.reals) if self.reals else explore
        self.races[-1] = self.source.on_excerpt(excerpt, racing, search, self.watch)
        return self.races[-1]

    def _score(self, run: Run) -> float:
        return run.objective - self.problem.windfall(run.definition, run.last)

    def _excerpt(self, surprising: Ints | None = None) -> Excerpt:
        """Choose rows that hold some of any scarce labels, and keep any required start and end."""
        definition = self.search.definition
        discrete = [f for f in definition.template.factors if definition.families[f.name].discrete]
        splice = any(not definition.support(f).all() for f in discrete if not f.repeats) or any(
            getattr(family, "end", None) for family in definition.families.values()
        )
        anchors = np.concatenate([np.empty(0, int), *map(self.source.find_rows, self.sparse)])
        if surprising is not None:
            anchors = np.append(surprising, anchors[:: len(anchors) // _LABELLED_ANCHORS + 1])
        return choose_excerpt(self.source, splice, anchors)
