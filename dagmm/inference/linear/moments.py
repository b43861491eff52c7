"""The E-step of a linear part: the sums that a Gaussian regression is fitted from, in expectation.

A factor's design z and its residual r are linear in the unknowns. So each expected product is that
of the means, plus a share of the row's covariance.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from dagmm.compiler import linear
from dagmm.compiler.sites import values_at
from dagmm.data.dataset import Dataset, row_weights
from dagmm.engine import Chain, kalman
from dagmm.engine.kalman.kinds import Kinds
from dagmm.families import Statistics, flatten, total
from dagmm.families.base import pieces
from dagmm.families.normal.linear import LinearGaussian, is_diffuse
from dagmm.graph import Factor
from dagmm.inference.linear.binding import Regression
from dagmm.inference.linear.mirror import reflected
from dagmm.inference.linear.queries import Linear
from dagmm.inference.linear.split import split
from dagmm.support.arrays import Floats, Ints

_LIFT = 1e-8  # where the error of lifting a variance meets that of dividing by it


def expected(model: Linear) -> tuple[Floats, dict[Factor, Statistics]]:
    """Return each sequence's score, and each factor's statistics.

    With a diffuse start, the score is that of all the rows less that of the first ones, so the
    statistics are a difference too. Their gradient is then exact, but an M-step may not gain.
    """
    if model.mirrored:
        scores, each = expected(model.mirrored[0])
        return scores, {factor.substituted(reflected): own for factor, own in each.items()}
    data, count = model.dataset, len(model.dataset.bounds) - 1
    for _ in range(2):  # the first rows are known from the last pass, unless this shows otherwise
        settling, both, signs = data.memo.get(expected) or (0, data, 1)
        part = split(model.definition, both) or model.part  # so few rows may count as short
        own = model if both is data else Linear(part, model.definition, both, model.method)
        plan, (chain, lifts) = kalman.Stacking.of(own.part.step, moments=True), _lifted(own)
        answer = own.run("smooth", plan, chain)
        if (answer.settled[:count] == settling).all():
            break
        data.memo[expected] = _with_first_rows(data, answer.settled[:count])
    found: dict[Factor, Statistics] = {}
    for factor, sums in statistics(own, plan, answer, signs):
        found[factor] = total([found[factor], sums]) if factor in found else sums
    for factor, (marked, cov) in lifts.items():
        if sums := found.get(factor, {}):
            rz = sums["rz"]
            pull = np.linalg.solve(cov, rz) if cov.ndim == 3 else rz / cov[..., None]
            sums["pull"], sums["rz"] = pull * marked[..., None], rz * ~marked[..., None]
    return model.scores() if lifts else answer.scores[:count], found


def _with_first_rows(data: Dataset, counts: Ints) -> tuple[Ints, Dataset, Floats]:
    """Return the counts; the data, then so many rows of each sequence again; and their signs."""
    every, again = np.arange(len(counts)), np.flatnonzero(counts)
    both = data.sequences(np.append(every, again), np.append(np.diff(data.bounds), counts[again]))
    return counts, both, np.where(np.arange(both.rows) < data.rows, 1.0, -1.0)


def _lifted(model: Linear) -> tuple[Chain, dict[Factor, tuple[np.ndarray, Floats]]]:
    """Give a trace of noise to the factors that have coefficients but none, to find their slope."""
    chain, definition, lifts = model.chain, model.definition, {}
    weights = dict(chain.weights)
    for place, own in chain.weights.items():
        factor = place.placed.factor
        family, params = Regression.of(definition, place.placed).family, definition.params[factor]
        if not isinstance(family, LinearGaussian) or own.cov.flat[0] == np.inf:
            continue
        sloped = any(x.size for name, x in params.items() if name != "cov")
        if sloped and (marked := family.degenerate(own.cov)).any():
            above = definition.template.ancestors([factor.name])
            covs = (x.cov for p, x in chain.weights.items() if p.placed.factor.name in above)
            scale = max(cov.max(where=cov < np.inf, initial=0) for cov in covs) or 1.0
            full = own.cov.ndim == 3
            cov = own.cov + marked * _LIFT * scale * (np.eye(own.cov.shape[1]) if full else 1)
            weights[place] = own._replace(cov=cov)
            lifts[factor] = marked[..., 0] if full else marked, cov
    return Chain(chain.step, weights), lifts


def statistics(
    model: Linear, plan: kalman.Stacking, answer: kalman.Answer, shares: Floats | int
) -> Iterator[tuple[Factor, Statistics]]:
    """Yield parts of the factors' statistics, in which each row counts by its share."""
    data = model.dataset
    weights = shares * (np.ones(data.rows) if (given := row_weights(data)) is None else given)
    for kinds in answer.system.moves, answer.system.reads:
        for _, term, own in kinds.terms:
            if term.placed and not is_diffuse(model.definition.params[term.placed.factor]):
                sums = _Sums(model, plan, answer, term)
                places = np.arange(data.rows)[kinds.governed(own)[0]]
                if term.value and term.value.name in data.gappy:
                    places = places[~np.isnan(values_at(data, term.value, places)).all(1)]
                for part in pieces(len(places), sums.width) if len(places) else ():
                    rows = places[part]
                    yield term.placed.factor, sums.over(rows, weights[rows], kinds)


class _Sums:
    """One term's "zz", "rz" and "rr", as `Normals.moments` has them, and "unseen".

    Attributes:
        plain: whether they need only the noise itself, and none of the parents.
    """

    def __init__(
        self, model: Linear, plan: kalman.Stacking, answer: kalman.Answer, term: linear.Linear
    ) -> None:
        self.data, self.answer, self.term = model.dataset, answer, term
        self.regression = own = Regression.of(model.definition, term.placed)  # type: ignore[arg-type]
        self.params = flatten(model.definition.params[own.factor], own.leading)
        self.level, self.weights = own.coefficients(self.params)
        self.cov = own.family.covariances(self.params)
        self.plain = term.defines and not any(
            x.size for n, x in self.params.items() if n == "slope"
        )
        self.parents = plan.indices(() if self.plain else term.scope)
        places: Any = plan.residuals if term.defines else plan.places
        at = places[term.child] if term.child else slice(0, 0)
        self.unknowns = np.append(self.parents, np.arange(at.start, at.stop))
        self.width = self.level.shape[1] + self.weights.shape[2] + len(self.unknowns)

    def over(self, rows: Ints, weights: Floats, kinds: Kinds) -> Statistics:
        own, data, term, count = self.regression, self.data, self.term, len(self.parents)
        means = self.answer.means[rows[:, None], self.unknowns]
        inputs = means[:, :0] if self.plain else own.inputs(data, rows, means[:, :count])
        chosen = own.configuration(data, rows)
        z = own.family.predictor.design(self.params, inputs).T
        r = values_at(data, term.value, rows) if term.value else means[:, count:]
        if not term.defines:
            r = r - self.level[chosen] - own.predicted(self.weights, data, rows, inputs)
        seen = r == r
        r, parts = np.where(seen, r, 0), []
        for c in np.unique(chosen) if own.entry else [0]:
            at = chosen == c if own.entry else slice(None)
            weighted = r[at].T * weights[at]
            squares = weighted @ r[at] if self.cov.ndim == 3 else np.vecdot(weighted, r[at].T)
            zz, rz, unseen = self._spreads(c, rows[at], weights[at], seen[at], kinds)
            if self.cov.ndim == 2:
                unseen += (weights[at] @ ~seen[at]) * self.cov[c]
            zz, rz = zz + (z[at].T * weights[at]) @ z[at], rz + weighted @ z[at]
            parts.append((c, (zz, rz, squares + unseen, unseen)))
        sums = [np.zeros((len(self.level), *part.shape)) for part in parts[0][1]]
        for c, own_sums in parts:
            for whole, part in zip(sums, own_sums, strict=True):
                whole[c] = part
        return dict(zip(("zz", "rz", "rr", "unseen"), sums, strict=True))

    def _spreads(
        self, c: int, rows: Ints, weights: Floats, seen: np.ndarray, kinds: Kinds
    ) -> tuple[Floats, Floats, Floats]:
        """Return what the covariances add. Rows of one kind and one covariance count together."""
        own, count, size = self.regression, len(self.parents), len(self.unknowns)
        which, slopes = self.answer.which[rows], own.slopes(self.data, rows[:1])
        if whole := not own.multipliers and seen.all():
            weight = np.bincount(which - (lowest := which.min()), weights)
            which = np.arange(lowest, lowest + len(weight))[weight != 0]
            weight = weight[weight != 0]
        else:
            keys = which * len(kinds.examples) + kinds.of[rows]
            order = keys.argsort()
            firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
            which, weight = which[order[firsts]], np.add.reduceat(weights[order], firsts)
            entries = np.add.reduceat((seen * weights[:, None])[order], firsts)
            slopes = own.slopes(self.data, rows[order[firsts]]) if own.multipliers else slopes
        covs = self.answer.covs[which[:, None, None], self.unknowns[:, None], self.unknowns]
        if whole:
            covs = (weight @ covs.reshape(len(weight), size * size)).reshape(1, size, size)
            weight = np.ones(1, weight.dtype)
            entries = weight[:, None]
        predictor = own.family.predictor
        on_z = np.zeros((len(slopes), predictor.width(self.params), size))
        if on_z.shape[1] > 1:
            units = predictor.to_standard(self.params).diagonal()[1:, None]
            on_z[:, 1:, :count] = slopes[:, predictor.span] / units
        on_r = np.zeros((len(slopes), self.level.shape[1], size))
        on_r[..., count:] = np.eye(on_r.shape[1], size - count)
        if not self.term.defines:
            on_r[..., :count] = -self.weights[c] @ slopes
        pulled = on_r @ covs * entries[..., None]
        squares = pulled @ on_r.mT if self.cov.ndim == 3 else np.vecdot(pulled, on_r)
        return (
            (on_z @ covs @ on_z.mT * weight[:, None, None]).sum(0),
            (pulled @ on_z.mT).sum(0),
            squares.sum(0),
        )
