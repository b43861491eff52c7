"""Climbing from one start after another, each only for as long as it may still win."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from dagmm.definition import Definition
from dagmm.definition.regressions import family_of
from dagmm.engine import Method
from dagmm.learning.bundles import Bundle
from dagmm.learning.problem import Problem
from dagmm.learning.report import Trial
from dagmm.learning.run import Proceed, Run, Watcher
from dagmm.learning.source import Source
from dagmm.learning.starts.labelling import Style
from dagmm.support.arrays import Floats

DROPPED = "dropped"
JOINED = "joined"
PROGRESS = 1.0  # nats; a smaller gain is kept, but is no reason to search for longer
# Fitting the noise gains half a nat for each parameter. In a large model, optima that differ by a
# small share of that are as good as each other, and there is no end to them.
_FEW_PARAMETERS, _NOISE = 250, 1 / 25
_ITERATIONS = 100  # by then a trial is creeping, and only the winner needs to finish
_PLAIN_UPDATES = 8  # after which the path of EM is smooth enough to extrapolate
_GAIN = 1e-5  # for each row: a trial has converged when an update gains less
_LEAST_ITERATIONS = 4  # the first gains say more about the guess than about where it leads
HOPE = 50  # a trial goes on while this many more gains like its last would make it the best
_NEAR = 0.02  # the share of the expected counts in which two climbs to one optimum may differ
_MOST_MARKS = 2**14  # of one table, in the fingerprint that each optimum keeps
_AHEAD = 3.0  # a run is closing in when this many more gains, of at most as many nats, would do
_RIVAL = 25.0  # nats; optima this close are ways of fitting the noise, of which there may be many
# A race is over when so many guesses have reached the record, or so many in a row for each unknown
# have not bettered it: with no rival, with one, and with one in a regression, whose best optimum
# may draw only one guess in six.
_EASY, _RUGGED, _RUGGED_LINES = (3, 7), (3, 12), (18, 28)
_BESIDE_LEADER = (Style.SPLIT.value, Style.RESEEDED.value)  # such starts prove little


class Rules(NamedTuple):
    """How every start is climbed: what a `Problem` needs besides data, and whether EM may leap."""

    bundles: list[Bundle]
    backend: Method
    viterbi: bool
    max_iter: int
    leaps: bool


@dataclass
class Race:
    """Trials on one body of data.

    Attributes:
        record: the leader's objective, less any charge for collapsed states.
        scores: the same for every trial.
        opening: the same for the first start, before any update.
        margin: objectives closer than this are taken for one optimum.
        noise: objectives closer than this are equally good, though their optima differ.
        recurrences: how many guesses have reached the record.
        waited: how many guesses have been tried since it was set.
        optima: the objective, score and fingerprint at the end of each full climb.
    """

    trials: list[Trial] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    leader: Run | None = None
    record: float = -np.inf
    opening: float = -np.inf
    margin: float = 0.0
    noise: float = 0.0
    recurrences: int = 0
    waited: int = 0
    optima: list[tuple[float, float, Floats]] = field(default_factory=list)

    def enter(
        self,
        start: Definition,
        style: Style,
        source: Source,
        rules: Rules,
        watch: Watcher,
        done: int = 0,
        proceed: Proceed | None = None,
    ) -> None:
        """Climb from a start that has had `done` updates, and let it lead if it ends highest.

        Args:
            proceed: the way to climb, if not by EM that gives up when it falls behind.
        """
        problem = Problem(source, rules.bundles, rules.backend, rules.viterbi)
        rows = round(problem.rows)
        tol = _GAIN * max(rows, 100)
        self.margin = 30 * tol + 0.05  # what a creeping climb may still have to gain
        self.noise = _NOISE * (sum(bundle.size for bundle in rules.bundles) - _FEW_PARAMETERS)
        run = Run(start)
        most, plain = min(rules.max_iter, _ITERATIONS), _PLAIN_UPDATES if rules.leaps else np.inf
        # Rounding must not choose between climbs to one optimum, nor haste between its twins.
        decisive = self.margin if proceed else 1e-3
        proceed = proceed or partial(Run.iterate, leaps_after=plain, verdict=self._verdict)
        proceed(run, problem, most, tol, watch)
        score = self._destination(run) if run.reason == JOINED else None
        if score is None:
            score = run.objective - problem.windfall(run.definition, run.last)
            if run.reason != DROPPED:
                self.optima.append((run.objective, score, _fingerprint(run)))
        self.opening = self.opening if self.scores else run.history[0] + score - run.objective
        self.note(
            Trial(style.value, run.objective, done + len(run.history), run.reason, rows), score
        )
        if score > self.record + decisive:
            self.leader, self.record = run, score

    def note(self, trial: Trial, score: float) -> None:
        """Count a trial towards the end of the race."""
        self.trials.append(trial)
        self.scores.append(score)
        lead, margin = score - self.record, max(self.margin, self.noise)
        if lead > margin:
            self.recurrences, self.waited = 1, 0 if lead > PROGRESS else self.waited + 1
        elif trial.start not in _BESIDE_LEADER:
            self.recurrences += lead > -margin
            self.waited += 1

    def wanted(self, size: float, regression: bool) -> float:
        """Return the fewest more guesses after which a higher optimum is unlikely to be found.

        `size` is 1 for one hidden variable of few states, and more for a larger model.
        """
        margin = max(self.margin, self.noise)
        rivals = any(margin < self.record - score < _RIVAL for score in self.scores)
        enough, patience = (_EASY, _RUGGED, _RUGGED_LINES)[rivals * (1 + regression)]
        return min(enough - self.recurrences, patience * max(size, 1) - self.waited)

    def _verdict(self, run: Run) -> str | None:
        """Return a reason to end a trial early, if it has one."""
        if len(run.history) > 1 and self._destination(run) is not None:
            return JOINED
        if len(run.history) < _LEAST_ITERATIONS:
            return None
        return DROPPED if run.objective + HOPE * run.gain < self.record else None

    def _destination(self, run: Run) -> float | None:
        """Return the score of an optimum already found that the run is closing in on."""
        ahead = _AHEAD * min(run.gain, _AHEAD)
        for objective, score, fingerprint in self.optima:
            if 0 <= objective - run.objective < max(ahead, self.margin):
                own = _fingerprint(run)
                # Roots show a difference in a rare state, which the share of all counts does not.
                roots = abs(np.sqrt(own) - np.sqrt(fingerprint))
                if abs(own - fingerprint).sum() < _NEAR * own.sum() and roots.max() < 1:
                    return score
        return None


def _fingerprint(run: Run) -> Floats:
    """Return the expected counts of labels and components, sorted so that names do not matter."""
    counts = [
        found["counts"]
        if (family := family_of(run.definition, factor)).discrete
        else family.component_counts(found)
        for factor, found in (run.last.statistics.items() if run.last else ())
    ]
    # Sums of neighbouring counts stand for those of a large table.
    ordered = (np.sort(own, axis=None) for own in counts)
    parts = (
        np.add.reduceat(x, range(0, len(x), len(x) // _MOST_MARKS + 1)) for x in ordered if x.size
    )
    return np.concatenate([[], *parts])
