"""Fitting and scoring whole graphs, and the record of all that a search tried."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple

from dagmm import engine, inference, learning
from dagmm.compiler import Purpose
from dagmm.data import Dataset
from dagmm.data.dataset import weighted_rows
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.inference.binding import pattern_of, step_of
from dagmm.learning import Report
from dagmm.learning.options import narrowed_prior
from dagmm.learning.run import COUNTED, ITERATION_CAP, MAX_ITER
from dagmm.model import Model
from dagmm.modelling.graph_search.edges import Edges, Graph, restricted
from dagmm.modelling.graph_search.scores import Scores
from dagmm.modelling.selection import Candidate
from dagmm.support.limits import check_entries

# A graph is passed over if a row takes more multiplications than the first of these, which makes a
# fit of 20,000 rows last minutes, and also this many times as many as a row of the model given.
_MOST_PRODUCTS, _MOST_GROWTH = 2**20, 100


class Attempt(NamedTuple):
    """A graph that a search came to. A lower score is better.

    Attributes:
        change: how it differs from the graph that it was reached from.
        outcome: "fitted"; "fitted in part", and then left behind; "scored", from its factors one
            by one; "same model", as one that was fitted before; or "too large".
    """

    formula: str
    change: str
    score: float
    outcome: str

    def __str__(self) -> str:
        return f"{self.score:.3f} ({self.outcome}): {self.change}"


@dataclass(frozen=True)
class SearchReport(Report):
    """The report of the best model's fit, and of the search that found it.

    Attributes:
        attempts: each graph, in the order tried. `candidates` has those that were fitted.
        fixed: why each of some variables had to keep its parents.
    """

    attempts: tuple[Attempt, ...] = ()
    fixed: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"{name} keeps its parents, as {why}" for name, why in self.fixed.items()]
        lines += [f"graph {number}: {each}" for number, each in enumerate(self.attempts, 1)]
        lines += [f"best: {best.name}, score {best.score:.3f}" for best in self.candidates[:1]]
        return "\n".join([*lines, Report.__str__(replace(self, candidates=()))])


@dataclass(eq=False)
class Visit:
    """An attempt as the search holds it: with its graph, and its fit so far if it has one."""

    graph: Graph
    change: str
    outcome: str = "fitted"
    score: float = inf
    iterations: int = 0
    last_gain: float = 0.0
    candidate: Candidate = field(init=False)

    @property
    def definition(self) -> Definition:
        return self.candidate.model.definition


class Record:
    """Fits graphs to one data set, and keeps what came of each.

    Args:
        options: those of `fit`.
    """

    def __init__(self, edges: Edges, dataset: Dataset, options: dict[str, Any]) -> None:
        self.edges, self.dataset, self.options = edges, dataset, options
        self.penalty = learning.information_criterion("bic", 0, 1, weighted_rows(dataset))
        self.method = Method.of(options.get("engine", "auto")).repeated(1)
        self.visits: list[Visit] = []
        self.fitted: list[Visit] = []

    @property
    def leader(self) -> Visit:
        """The best fit so far."""
        return min(self.fitted, key=lambda visit: visit.score)

    def scores(self, complete: Dataset, copies: int = 1) -> Scores:
        """Return the scores of single factors, on so many completed copies of the data."""
        options = {"seed": self.options["seed"], "progress": False}
        if not isinstance(prior := self.options.get("prior"), Mapping):
            options["prior"] = prior
        return Scores(self.edges, complete, self.penalty * copies, options)

    def scored(self, definition: Definition, fit: float | None = None) -> tuple[float, float, int]:
        """Return a model's score, log-likelihood and number of parameters."""
        data, count = restricted(self.dataset, definition), learning.n_parameters(definition)
        if fit is None:
            fit = float(
                data.weighted(inference.log_likelihood(definition, data, self.method)).sum()
            )
        return self.penalty * count - 2 * fit, fit, count

    def fit(self, start: Definition, graph: Graph, change: str, **options: Any) -> Visit:
        """Fit a graph's model, with some options in the place of the user's.

        After the first, one whose inference would take far longer raises `TooLarge`.
        """
        if self.fitted:
            most = max(_MOST_PRODUCTS, _MOST_GROWTH * self._cost(self.fitted[0].definition))
            check_entries(self._cost(start), "A row of this graph's plan", "", most)
        visit = self._run(Visit(graph, change), start, options)
        self.visits.append(visit)
        self.fitted.append(visit)
        return visit

    def resume(self, visit: Visit, iterations: int | None = None) -> Visit:
        """Go on with a fit that was cut short: by default, for as long as the user allows."""
        most = (self.options.get("max_iter") or MAX_ITER) - visit.iterations
        most = most if iterations is None else min(most, iterations)
        if visit.outcome == "fitted" or most < 1:
            return visit
        return self._run(visit, visit.definition, {"restarts": 1, "max_iter": most})

    def note(self, graph: Graph, change: str, score: float, outcome: str) -> Visit:
        self.visits.append(Visit(graph, change, outcome, score))
        return self.visits[-1]

    def best(self) -> Model:
        """Return the best fitted model, whose report holds this record."""
        candidates = tuple(sorted((each.candidate for each in self.fitted), key=lambda c: c.score))
        attempts = tuple(
            Attempt(" ".join(map(str, self.edges.written(v.graph))), v.change, v.score, v.outcome)
            for v in self.visits
        )
        model = candidates[0].model.copy()
        own: dict[str, Any] = vars(model.report) | {"candidates": candidates}
        model.report = SearchReport(**own, attempts=attempts, fixed=self.edges.fixed)
        return model

    def _cost(self, definition: Definition) -> int:
        """Return the multiplications that a row of the data takes."""
        pattern = pattern_of(definition, restricted(self.dataset, definition))
        return engine.described(step_of(definition, pattern, Purpose(absorb=True))).cost

    def _run(self, visit: Visit, start: Definition, changed: dict[str, Any]) -> Visit:
        options = self.options | changed
        if limit := self.options.get("max_iter"):
            options["max_iter"] = min(options["max_iter"], limit)
        options["prior"] = narrowed_prior(options.get("prior"), self.edges.definition, start)
        definition, report = learning.fit(start, restricted(self.dataset, start), **options)
        model = Model.from_definition(definition)
        model.report = report
        exact = report.log_likelihood if report.reason == COUNTED else None
        visit.candidate = Candidate(model.formula, model, *self.scored(definition, exact))
        visit.score, visit.iterations = visit.candidate.score, visit.iterations + report.iterations
        visit.outcome = "fitted in part" if report.reason == ITERATION_CAP else "fitted"
        visit.last_gain = sum(b - a for a, b in pairwise(report.history[-2:]))
        return visit
