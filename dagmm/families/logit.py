"""The multinomial logit: a categorical variable with real parents."""

from __future__ import annotations

import numpy as np

from dagmm.families import predictor
from dagmm.families.base import Family, Params, Prior, Statistics, choose
from dagmm.families.constraints import Constraints
from dagmm.support.arrays import Floats, Ints

_POWER = 16  # a sum of such powers adds across blocks, and its root bounds the largest term


class Logit(Family):
    """P(label k) is proportional to exp(intercept[k] + slope[k] . inputs).

    An intercept of -inf rules its label out. The prior sees every possible label equally often,
    one standard deviation either side of each input's centre, which keeps slopes finite.
    """

    discrete = True

    def log_density(self, prepared: Params, values: Floats, inputs: Floats) -> Floats:
        return np.ascontiguousarray(_log_probabilities(prepared, inputs).transpose(2, 0, 1))

    def sample(
        self, params: Params, configurations: Ints, inputs: Floats, rng: np.random.Generator
    ) -> Floats:
        scores = params["intercept"][configurations]
        scores = scores + np.einsum("nkr,nr->nk", params["slope"][configurations], inputs)
        return choose(np.exp(scores - scores.max(1, keepdims=True)), rng)[:, None].astype(float)

    def statistics(
        self, prepared: Params, values: Floats, inputs: Floats, weights: Floats
    ) -> Statistics:
        """Return the gradient and curvature, as a logit has no sufficient statistics."""
        chances = np.exp(_log_probabilities(prepared, inputs))
        count, labels, rows = chances.shape
        design = predictor.design(prepared, inputs)
        weights = np.ascontiguousarray(weights.transpose(1, 2, 0))
        totals = weights.sum(1, keepdims=True)
        spread = (chances[:, :, None] * design).reshape(count, -1, rows)
        weighted = spread * totals
        curvature = -(weighted @ spread.mT).reshape(count, labels, len(design), labels, -1)
        diagonal = np.einsum("ckikj->ckij", curvature)
        diagonal += (weighted @ design.T).reshape(diagonal.shape)
        return {
            "counts": weights.sum(2),
            "gradient": (weights - totals * chances) @ design.T,
            "curvature": curvature,
            "reach": (totals[:, 0] > 0) @ (design**_POWER).T,
        }

    def update(
        self, params: Params, statistics: Statistics, prior: Prior, constraints: Constraints
    ) -> Params:
        """Take a Newton step, shortened just enough to be sure of a gain.

        If the step changes no row's log odds by more than r, the curvature grows by at most
        exp(r t) at fraction t of it, and t = log(1 + r) / r maximises the resulting lower bound.
        """
        total = self._with_prior(params, statistics, prior)
        step = predictor.newton_step(
            params, "intercept", total["gradient"], total["curvature"], constraints
        )
        on_design = step @ np.linalg.inv(predictor.to_raw(params, step.shape[2])).T
        reach = (np.ptp(on_design, axis=1) * total["reach"] ** (1 / _POWER)).sum(1)
        linked = constraints.linked(("intercept", "slope"), len(step))
        largest = np.full(len(step), 1e-300)
        np.maximum.at(largest, linked, reach)
        step *= (np.log1p(largest) / largest)[linked, None, None]
        return {
            "intercept": params["intercept"] + step[..., 0],
            "slope": params["slope"] + step[..., 1:],
        }

    def log_prior(self, params: Params, prior: Prior) -> float:
        inputs, weights = _pseudo_observations(params, prior)
        logs = self.log_density(params, inputs, inputs)
        return float((weights * np.where(weights > 0, logs, 0)).sum())

    def gradient(self, params: Params, statistics: Statistics, prior: Prior) -> Params:
        gradient = self._with_prior(params, statistics, prior)["gradient"]
        return dict(
            zip(("intercept", "slope"), predictor.raw_gradient(params, gradient), strict=True)
        )

    def units(self, params: Params, prior: Prior) -> Params:
        return {"intercept": np.array(2.0), "slope": 2 / params["unit"][:, None]}

    def _with_prior(self, params: Params, statistics: Statistics, prior: Prior) -> Statistics:
        if not prior.weight.any():
            return statistics
        inputs, weights = _pseudo_observations(params, prior)
        imagined = self.statistics(params, inputs, inputs, weights)
        return {name: statistics[name] + imagined[name] for name in statistics}


def _log_probabilities(params: Params, inputs: Floats) -> Floats:
    """Return (C, K, rows): with the rows last, every operation runs along a long axis."""
    slope = params["slope"]
    scores = (slope.reshape(-1, slope.shape[2]) @ inputs.T).reshape(*slope.shape[:2], -1)
    scores += params["intercept"][..., None]
    scores -= scores.max(1, keepdims=True)
    scores -= np.log(np.exp(scores).sum(1, keepdims=True))
    return scores


def _pseudo_observations(params: Params, prior: Prior) -> tuple[Floats, Floats]:
    steps = np.diag(params["unit"][0])
    inputs = params["origin"][0] + np.vstack([steps, -steps])
    return inputs, np.repeat(prior.weight[None] / len(inputs), len(inputs), axis=0)
