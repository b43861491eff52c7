"""Normal outputs, with linear regression on any real parents."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from dagmm.errors import FormulaError, ParameterError
from dagmm.families import predictor
from dagmm.families.base import (
    Expansion,
    Family,
    Params,
    Prior,
    Shapes,
    Statistics,
    column_names,
    total,
)
from dagmm.families.constraints import Constraints
from dagmm.families.domains import Domain
from dagmm.families.normal.densities import Normals, normals, pieces
from dagmm.families.spread import Spread, fill_gaps, spread, unexplained
from dagmm.families.table import ratio
from dagmm.support.arrays import Floats, Ints

COVARIANCES = ("diag", "full", "spherical")
NO_WEIGHT = 1e-250
_NARROW = 0.1  # of the typical variance; the default prior would resist anything less
_LUCKY_ROWS = 3  # for each parameter: about the most that chance puts on one line
_ROUNDING = 1e-10  # the error of a sum of squares, relative to it or to its variance


class Gaussian(Family):
    """A normal distribution of a number or a vector, whose entries may be partly missing.

    The parameters are `mean` and `cov`; with real parents, `intercept`, `slope` and `cov`.
    Pseudo-observations lie about each state's own mean, so they steady only the covariance.

    Args:
        columns: the data columns that make up the vector, if not the variable's own.
        covariance: "diag", "full" or "spherical".
        min_variance: the least variance that fitting may give, as one number or one a column.
            By default it is a tiny fraction of the data's spread.
    """

    def __init__(
        self,
        columns: str | Iterable[str] | None = None,
        covariance: str = "diag",
        min_variance: ArrayLike | None = None,
    ) -> None:
        if covariance not in COVARIANCES:
            raise FormulaError(
                f"covariance={covariance!r} is not known. Choose from {COVARIANCES}."
            )
        self.columns = column_names(columns)
        if self.columns:
            self.value_shape = () if isinstance(columns, str) else (len(self.columns),)
        self.covariance = covariance
        self.min_variance = _checked_floor(min_variance)

    @property
    def domains(self) -> dict[str, Domain]:  # type: ignore[override]
        cov = Domain.COVARIANCE if self._full else Domain.POSITIVE
        return {"mean": Domain.REAL, "intercept": Domain.REAL, "slope": Domain.REAL, "cov": cov}

    def shapes(self, n_inputs: int) -> Shapes:
        shape = self.value_shape or ()
        cov = {"diag": shape, "full": shape * 2, "spherical": ()}[self.covariance]
        if n_inputs:
            return {"intercept": shape, "slope": (*shape, n_inputs), "cov": cov}
        return {"mean": shape, "cov": cov}

    def random(self, count: int, n_inputs: int, rng: np.random.Generator) -> Params:
        params = dict(super().random(count, n_inputs, rng))
        if n_inputs:  # small slopes keep an autoregression from exploding
            params["slope"] = np.tanh(params["slope"]) * 0.9 / n_inputs
        return params

    def prepare(self, params: Params) -> Normals:
        return normals(params, *self._canonical(params))

    def log_density(self, prepared: Normals, values: Floats, inputs: Floats) -> Floats:
        return prepared.by_row(values, inputs)

    def exact_log_density(self, prepared: Normals, values: Floats, inputs: Floats) -> Floats:
        return prepared.exact_log_density(values, inputs)

    def expansion(self, prepared: Normals) -> Expansion | None:
        return prepared.expansion()

    def sample(
        self, params: Params, configurations: Ints, inputs: Floats, rng: np.random.Generator
    ) -> Floats:
        level, cov = self._canonical(params)
        means = level[configurations]
        if "slope" in params:
            slope = params["slope"].reshape(*level.shape, -1)
            means += np.einsum("ndr,nr->nd", slope[configurations], inputs)
        noise = rng.standard_normal(means.shape)
        if not self._full:
            return means + noise * np.sqrt(cov)[configurations]
        roots = np.linalg.cholesky(cov)
        for rows in pieces(len(means), cov[0].size):
            means[rows] += np.einsum("nij,nj->ni", roots[configurations[rows]], noise[rows])
        return means

    def cdf(self, params: Params, values: Floats, inputs: Floats) -> Floats:
        from scipy.special import ndtr

        mean, variance = self.moments(params, inputs)
        return ndtr((values[:, None] - mean) / np.sqrt(variance))

    def survival(self, params: Params, values: Floats, inputs: Floats) -> Floats:
        mirrored = {name: x if name == "cov" else -x for name, x in params.items()}
        return self.cdf(mirrored, -values, inputs)

    def moments(self, params: Params, inputs: Floats) -> tuple[Floats, Floats]:
        level, cov = self._canonical(params)
        mean = np.broadcast_to(level, (len(inputs), *level.shape))
        if "slope" in params:
            mean = mean + (inputs @ params["slope"].reshape(level.size, -1).T).reshape(mean.shape)
        return mean, np.broadcast_to(_variances(cov), mean.shape)

    def statistics(
        self, prepared: Normals, values: Floats, inputs: Floats, weights: Floats
    ) -> Statistics:
        return total(
            prepared.moments(values[rows], inputs[rows], weights[rows].T)
            for rows in pieces(len(values), prepared.width)
        )

    def summarize(self, values: Floats, inputs: Floats, count: int) -> Spread:
        found = spread(values, inputs, count)
        if self.min_variance is None:
            return found
        if np.shape(self.min_variance) not in ((), found.floor.shape):
            raise ParameterError(
                f"min_variance has shape {np.shape(self.min_variance)}, but the data has "
                f"{len(found.floor)} columns. Give one number, or one for each column."
            )
        given = np.asarray(self.min_variance)
        return found._replace(floor=np.where(given > 0, given, found.floor * 1e-6))

    def embed(self, values: Floats, inputs: Floats) -> Floats:
        return unexplained(values, inputs)

    def initial(
        self,
        values: Floats,
        inputs: Floats,
        weights: Floats,
        prior: Prior,
        rng: np.random.Generator,
    ) -> Params:
        values, count = fill_gaps(values), weights.shape[1]
        shapes = self.shapes(inputs.shape[1])
        params = {name: np.zeros((count, *shape)) for name, shape in shapes.items()}
        middle = np.median(values, axis=0)
        centres = middle + weights.T @ (values - middle) / weights.sum(0)[:, None]
        params[_level(params)] = centres.reshape(count, *(self.value_shape or ()))
        params["cov"] += self._as_cov(np.maximum(prior.summary.variance, prior.summary.floor))
        if inputs.shape[1]:
            params |= predictor.scaling(inputs, count)
        statistics = self.statistics(self.prepare(params), values, inputs, weights)
        return self.update(params, statistics, prior, Constraints())

    def update(
        self, params: Params, statistics: Statistics, prior: Prior, constraints: Constraints
    ) -> Params:
        """Move the means to their best given the covariances, and then the covariances."""
        name, (level, cov) = _level(params), self._canonical(params)
        zz, rz, rr = statistics["zz"], statistics["rz"], statistics["rr"]
        used = zz[:, 0, 0] > NO_WEIGHT
        if constraints.touch(name) or constraints.touch("slope"):
            precision = np.linalg.inv(cov) if self._full else _diagonal(1 / cov)
            curvature = np.einsum("cab,cij->caibj", precision, zz)
            raw = predictor.newton_step(params, name, precision @ rz, curvature, constraints)
            step = raw @ np.linalg.inv(predictor.to_raw(params, zz.shape[1])).T
        elif name == "mean":
            raw = step = rz / np.where(used[:, None, None], zz, np.inf)
        else:
            step = predictor.solve(zz, rz.mT).mT
            raw = step @ predictor.to_raw(params, zz.shape[1]).T
        new = {name: constraints.keep(name, level + raw[..., 0], params[name])}
        if name == "intercept":
            slope = params["slope"] + raw[..., 1:].reshape(params["slope"].shape)
            new["slope"] = constraints.keep("slope", slope, params["slope"])
        half_gain = rz - step @ zz / 2
        if self._full:
            gain = half_gain @ step.mT
            scatter = (rr + rr.mT) / 2 - (gain + gain.mT)
        else:
            scatter = rr - 2 * np.vecdot(half_gain, step)
        # A state that sheds or takes an outlier leaves only rounding in that difference. Too large
        # a variance is put right by the next update, where too small a one would lose likelihood.
        doubt = _ROUNDING * (abs(_variances(rr)) + zz[:, 0, :1] * _variances(cov))
        doubt *= _variances(scatter) < doubt
        scatter = scatter + (_diagonal(2 * doubt) if self._full else 2 * doubt)
        scatter, count = self._with_prior(scatter, zz[:, 0, 0], prior)
        scatter, count = constraints.pool("cov", scatter), constraints.pool("cov", count)
        estimate = self.floored(ratio(scatter, count), prior.summary.floor)
        seen = constraints.pool("cov", used.astype(float)).reshape(count.shape) > 0
        old = params["cov"]
        estimate = np.where(seen, estimate, old.reshape(estimate.shape))
        return new | {"cov": constraints.keep("cov", estimate, old)}

    def log_prior(self, params: Params, prior: Prior) -> float:
        """Return minus the divergence from the pseudo-observations: it has no units."""
        _, cov = self._canonical(params)
        target = prior.summary.variance
        unit = np.maximum(target, prior.summary.floor)
        if self._full:
            cov = cov / np.sqrt(unit) / np.sqrt(unit)[:, None]
            each = np.linalg.slogdet(cov)[1] + _variances(np.linalg.inv(cov)) @ (target / unit)
        else:
            each = (np.log(cov) - np.log(unit) + target / cov).sum(1)
        return float(-0.5 * prior.weight @ (each - len(unit)))

    def gradient(self, params: Params, statistics: Statistics, prior: Prior) -> Params:
        _, cov = self._canonical(params)
        scatter, count = self._with_prior(statistics["rr"], statistics["zz"][:, 0, 0], prior)
        if self._full:
            precision = np.linalg.inv(cov)
            pull = precision @ statistics["rz"]
            stretch = precision @ (scatter - count * cov) @ precision / 2
        else:
            pull, cov = statistics["rz"] / cov[..., None], params["cov"].reshape(scatter.shape)
            stretch = (scatter / cov - count) / cov / 2
        level, slope = predictor.raw_gradient(params, pull)
        found = {_level(params): level, "slope": slope, "cov": stretch}
        return {name: found[name].reshape(params[name].shape) for name in found if name in params}

    def counts(self, statistics: Statistics) -> Floats:
        return statistics["zz"][:, 0, 0]

    def floors(self, prior: Prior) -> Params:
        return {"cov": self._as_cov(prior.summary.floor)}

    def units(self, params: Params, prior: Prior) -> Params:
        name = _level(params)
        deviation = np.sqrt(_variances(self._canonical(params)[1]))
        units = {name: deviation.reshape(params[name].shape)}
        if name == "intercept":
            slope = deviation[..., None] / params["unit"][:, None]
            units["slope"] = slope.reshape(params["slope"].shape)
        return units

    def collapsed(self, params: Params, prior: Prior) -> int:
        if self.min_variance is not None:
            return 0
        _, cov = self._canonical(params)
        floor = prior.summary.floor
        relative = np.linalg.eigvalsh(cov / _outer_root(floor)) if self._full else cov / floor
        return int((relative < 1.001).sum() - len(cov) * (prior.summary.variance == 0).sum())

    def windfall(self, params: Params, statistics: Statistics, prior: Prior) -> float:
        """With no prior, charge for a few rows that happen to lie very close to one mean.

        The charge is twice their gain, as a search has very many such sets of rows to pick from.
        """
        variances, zz = _variances(self._canonical(params)[1]), statistics["zz"]
        narrowness = np.log(np.maximum(_NARROW * prior.summary.variance / variances, 1)).sum(1)
        rows = np.minimum(zz[:, 0, 0], _LUCKY_ROWS * (zz.shape[1] + 1)) * (prior.weight == 0)
        return super().windfall(params, statistics, prior) + float(rows @ narrowness)

    def __repr__(self) -> str:
        columns = f"columns={list(self.columns)}, " if self.columns else ""
        floor = "" if self.min_variance is None else f", min_variance={self.min_variance}"
        return f"Gaussian({columns}covariance={self.covariance!r}{floor})"

    @property
    def _full(self) -> bool:
        return self.covariance == "full" and bool(self.value_shape)

    def _canonical(self, params: Params) -> tuple[Floats, Floats]:
        """Return the means or intercepts as (C, D), and the covariances as (C, D) or (C, D, D)."""
        level, cov = params[_level(params)], params["cov"]
        level = level.reshape(len(level), -1)
        if self._full or cov.size == level.size:
            return level, cov if self._full else cov.reshape(level.shape)
        return level, np.repeat(cov[:, None], level.shape[1], axis=1)

    def _as_cov(self, variances: Floats) -> Floats:
        """Return the smallest covariance of this form that has at least these variances."""
        if self._full:
            return np.diag(variances)
        return variances if self.covariance == "diag" and self.value_shape else variances.max()

    def _with_prior(self, scatter: Floats, count: Floats, prior: Prior) -> tuple[Floats, Floats]:
        """Add the pseudo-observations; the covariance's estimate is then scatter / count."""
        imagined, count = prior.weight[:, None] * prior.summary.variance, count + prior.weight
        if self._full:
            return scatter + _diagonal(imagined), count[:, None, None]
        if self.covariance == "spherical":
            return (scatter + imagined).sum(1, keepdims=True), count[:, None] * scatter.shape[1]
        return scatter + imagined, count[:, None]

    def floored(self, cov: Floats, floor: Floats) -> Floats:
        """Return the likeliest covariance that is at least the floor in every direction."""
        if not self._full:
            return np.maximum(cov, self._as_cov(floor))
        floor = np.maximum(floor, 1e-13 * _variances(cov))  # keeps it invertible
        unit = _outer_root(floor)
        low = np.linalg.eigvalsh(cov / unit)[:, 0] < 1
        if low.any():
            sizes, axes = np.linalg.eigh(cov[low] / unit[low])
            lift = (axes * np.maximum(1 - sizes, 0)[:, None]) @ axes.mT
            cov[low] += (lift + lift.mT) / 2 * unit[low]
        return cov


def _level(params: Params) -> str:
    return "mean" if "mean" in params else "intercept"


def _variances(cov: Floats) -> Floats:
    return np.diagonal(cov, axis1=1, axis2=2) if cov.ndim == 3 else cov


def _diagonal(variances: Floats) -> Floats:
    return variances[..., None] * np.eye(variances.shape[-1])


def _outer_root(variances: Floats) -> Floats:
    deviations = np.sqrt(variances)
    return deviations[..., None] * deviations[..., None, :]


def _checked_floor(min_variance: ArrayLike | None) -> float | tuple[float, ...] | None:
    if min_variance is None:
        return None
    floor = np.asarray(min_variance)
    if (
        floor.dtype.kind not in "iuf"
        or floor.ndim > 1
        or Domain.NON_NEGATIVE.violations(floor).any()
    ):
        raise ParameterError(
            f"min_variance={min_variance!r} must be a number of at least 0, or one for each column."
        )
    return tuple(map(float, floor)) if floor.ndim else float(floor)
