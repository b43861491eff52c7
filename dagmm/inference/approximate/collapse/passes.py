"""Run Kim's filter on a model, and hand what it finds to the discrete chain as scores.

The discrete part then answers its own queries, exactly, as it would for any other scores.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from dagmm.compiler import Axis, Scope, Step, Structured, Tensor
from dagmm.compiler.scores import Scored
from dagmm.compiler.sites import at_position, conditioned_rows, leading_gaps
from dagmm.data.dataset import Dataset
from dagmm.data.normal_rows import NormalRows
from dagmm.definition import Definition
from dagmm.engine import Chain, Method, kalman
from dagmm.engine.banks import Bank
from dagmm.engine.kalman.collapse import Collapsing, Settings
from dagmm.errors import Unsupported
from dagmm.families import Statistics, total
from dagmm.graph import Factor
from dagmm.inference.binding import bind
from dagmm.inference.linear.moments import statistics
from dagmm.inference.linear.switching import Switched
from dagmm.inference.prediction.normals import NormalParts
from dagmm.potentials import align
from dagmm.support.arrays import Floats, log_sum, ravel
from dagmm.support.limits import MAX_RESULT_ENTRIES, check_entries

_MOST_ENTRIES = MAX_RESULT_ENTRIES // 4  # in one array, as a pass holds several


class Branches:
    """The joint labels that a row of the discrete chain reads. A switch stays for a row at least.

    Attributes:
        scope, shape: the axes of the state that the row leaves, and then those that it drops.
        passing: the axes that are in neither, and are summed out.
        origins, cases: for each state and each branch into it, the state before and the case.
    """

    def __init__(self, step: Step, switches: Scope) -> None:
        if step.copies or any(isinstance(term, Structured) for slot in step.slots for term in slot):
            raise Unsupported(
                "Collapse keeps a Gaussian for each joint label of the discrete chain, so that "
                "must be small, have no silent labels, and read no fixed position on every row."
            )
        read = [*(axis for scope in step.scopes for axis in scope), *switches]
        read += [Axis(axis.name, -1) for axis in switches if axis.offset is not None]
        names = [name for name, axis in step.axes.items() if axis.offset is not None]
        lags = {name: -min([0, *(a.offset or 0 for a in read if a.name == name)]) for name in names}
        state = [axis for axis in step.axes.values() if axis.offset is None]
        state += [Axis(name, -lag) for name in names for lag in range(lags[name])]
        self.scope = (*state, *(Axis(name, -lag) for name, lag in lags.items() if lag))
        self.passing = tuple(Axis(name, 0) for name, lag in lags.items() if not lag)
        self.sizes, self.shape = step.sizes, tuple(step.sizes[axis.name] for axis in self.scope)
        self.states, self.lag = prod(self.shape[: len(state)]), max([0, *lags.values()])
        self.check(1)
        labels = dict(zip(self.scope, np.indices(self.shape, sparse=True), strict=True))

        def numbered(axes: Collection[Axis]) -> Any:
            sizes = [self.sizes[axis.name] for axis in axes]
            return ravel([labels[a] for a in axes], sizes, self.shape).reshape(self.states, -1)

        self.origins, self.cases = numbered([a.shifted(-1) for a in state]), numbered(switches)
        first = numbered([axis for axis in state if axis.offset is not None])[:, 0] == 0
        self.starts = np.where(first, 0, -np.inf)[None]

    def check(self, rows: int) -> None:
        count = prod(self.sizes[axis.name] for axis in (*self.scope, *self.passing))
        what = f"The weights of the {count:,} joint labels that Collapse follows on each row"
        check_entries(rows * count, what, "Use fewer labels, lags or rows.", _MOST_ENTRIES)

    def weights(self, chain: Chain, data: Dataset, evidence: bool = True) -> Floats:
        """Return each branch's log weight on each row: with that row's evidence, or without."""
        self.check(data.rows)
        axes = (*self.passing, *self.scope)
        logs = np.zeros((data.rows, *(self.sizes[axis.name] for axis in axes)))
        for slot, scope in zip(chain.step.slots, chain.step.scopes, strict=True):
            if evidence or not slot[0].evidence:
                own = tuple(axis for axis in axes if axis in scope)
                bank = Bank(slot, Tensor("", own), tuple(self.sizes[axis.name] for axis in own))
                logs += align(bank.log_weights(chain, data, slice(0, data.rows)), own, axes)
        logs = log_sum(np.moveaxis(logs, 0, len(self.passing)), len(self.passing))
        return logs.reshape(data.rows, self.states, -1)

    def scored(self, data: Dataset, logs: Floats) -> Dataset:
        """Return the data with these log weights as scores. First rows have fewer labels."""
        scores, logs = dict(data.scores), logs.reshape(data.rows, *self.shape)
        for lag in range(self.lag + 1):
            inside = [-(axis.offset or 0) <= lag for axis in self.scope]
            own = logs[:, *(slice(None) if kept else 0 for kept in inside)]
            if lag < self.lag:
                rows, whole, own = at_position(lag)(data), own, np.zeros(own.shape)
                own[rows] = whole[rows]
            axes = (axis for axis, kept in zip(self.scope, inside, strict=True) if kept)
            refs = tuple(axis.ref for axis in axes)
            key = Scored(refs, own.shape[1:], "row")
            scores[key] = scores[key] + own if key in scores else own
        return replace(data, scores=scores)


class Collapsed:
    """One pass, of a kind that `Settings` names.

    Attributes:
        switches: the discrete variables that the real unknowns' factors read.
        rest: the discrete part, and its data with scores that stand for the real values.
        distortion: the share of a deviation that merging made, on an average row of the sequence
            where that is greatest.
    """

    def __init__(
        self,
        switched: Switched,
        definition: Definition,
        dataset: Dataset,
        method: Method,
        kind: Any = "score",
        names: Collection[str] = (),
        moments: bool = False,
    ) -> None:
        self._switched, self._dataset = switched, dataset
        self._model = model = switched.linear(definition, method)
        self._plan = plan = kalman.Stacking.of(switched.part.step, names, moments)
        self._system = system = switched.system(plan, model.chain, kind == "smooth")
        others, data = switched.part.rest(definition, dataset) or (definition, dataset)
        self.switches = list(dict.fromkeys(axis.name for axis in switched.axes))
        chain = bind(others, data, self.switches)
        if (branches := chain.step.memo.get(key := (Branches, switched.axes))) is None:
            branches = chain.step.memo[key] = Branches(chain.step, switched.axes)
        settings = Settings(kind, moments or kind == "predict", *branches.origins.shape)
        cells = (switched.copies if settings.by_case else data).rows * (kind != "score")
        kept = int(np.diff(data.bounds).max()) + 1 if kind == "smooth" else 2
        states, k, shown = branches.states, system.carried, system.shown
        entries = max(cells * shown**2, kept * states * k**2)
        check_entries(entries, "The covariances", "Pass fewer rows at a time.", _MOST_ENTRIES)
        priors = branches.weights(chain, data)
        self._found = found = {
            "bounds": data.bounds,
            "phases": switched.phases,
            "copies": switched.offsets[:, branches.cases],
            "origins": branches.origins,
            "starts": branches.starts,
            "priors": priors,
            "blind_priors": branches.weights(chain, data, False) if kind == "predict" else priors,
            "masses": np.full(cells, -np.inf),
        }
        shapes = {
            "evidence": priors.shape, "distortions": (data.rows,), "centres": (cells, shown),
            "scatters": (cells, shown, shown), "filtered": (kept, states), "smoothed": (2, states),
            "kept_means": (kept, states, k), "kept_roots": (kept, states, k, k),
            "shifts_back": (2, states, k), "shrinkages": (2, states, k, k),
            "doubts": (2, states, k, k),
        }  # fmt: skip
        found |= {name: np.ascontiguousarray(array) for name, array in found.items()}
        found |= {name: np.zeros(shape) for name, shape in shapes.items()}
        steps = priors.size * {"score": 2, "smooth": 6}.get(
            kind, 3
        )  # merging is as much work again
        Collapsing.walker(system, found, settings, steps, method)()
        self.rest = others, branches.scored(data, found["evidence"])
        means = np.add.reduceat(found["distortions"], data.bounds[:-1]) / np.diff(data.bounds)
        self.distortion = float(means.max())

    def normals(self, name: str) -> NormalRows:
        """Return the mean and covariance of a variable on each row, or a static's on each last."""
        axis, data = self._plan.step.axes[name], self._dataset
        at, shape = self._plan.shown[axis], self._model.definition.families[name].value_shape
        means = self._found["centres"][:, at]
        if (column := data.columns.get(name)) is not None:  # which the filter matches to rounding
            means = np.where(np.isnan(column), means, column)
            means[leading_gaps(self._model.definition.template, name, data)] = np.nan
        own = NormalRows(
            means, self._found["scatters"][:, at, at], np.arange(data.rows), shape or ()
        )
        return own[data.bounds[1:] - 1] if axis.offset is None else own

    def parts(self, name: str) -> NormalParts:
        """Return a variable's prediction, a part for each case, wherever it has a factor."""
        at, data = self._plan.shown[self._plan.step.axes[name]], self._dataset
        given = conditioned_rows(self._model.definition.template, name, data)
        rows, logs = (
            np.delete(np.arange(data.rows), given),
            self._found["masses"].reshape(-1, data.rows),
        )
        moments = self._found["centres"], self._found["scatters"].diagonal(0, 1, 2).clip(0)
        each = (x[:, at].reshape(*logs.shape, -1).swapaxes(0, 1)[rows] for x in moments)
        return NormalParts(rows, np.exp(logs - log_sum(logs, 1)).T[rows], *each)

    def statistics(self) -> dict[Factor, Statistics]:
        """Return the expected statistics of the linear part's factors."""
        found, which = self._found, np.arange(self._switched.copies.rows)
        nothing: Any = np.zeros(0)
        moments = found["centres"], found["scatters"], which
        answer = kalman.Answer(nothing, nothing, nothing, nothing, *moments, self._system)
        sums: dict[Factor, list[Statistics]] = {}
        for factor, own in statistics(self._model, self._plan, answer, np.exp(found["masses"])):
            sums.setdefault(factor, []).append(own)
        return {factor: total(own) for factor, own in sums.items()}
