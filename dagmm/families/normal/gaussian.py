"""Normal outputs, with linear regression on any real parents."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dagmm.errors import FormulaError, ParameterError
from dagmm.families.base import Expansion, Family, Prior, Statistics, column_names, pieces, total
from dagmm.families.coefficients import least_squares, weighted_products
from dagmm.families.constraints import Constraints
from dagmm.families.domains import NO_WEIGHT, Domain, Params, Shapes
from dagmm.families.normal.densities import Normals, normals
from dagmm.families.normal.entrywise import Normal
from dagmm.families.normal.regression import regression
from dagmm.families.predictor import Terms, scaling
from dagmm.families.spread import Spread, fill_gaps, spread, unexplained
from dagmm.support.arguments import check_count
from dagmm.support.arrays import Floats, Ints
from dagmm.support.roots import root
from dagmm.support.symbols import Linear
from dagmm.support.wording import show

COVARIANCES = ("diag", "full", "spherical")
_LONGEST = 2**13  # a full covariance of this size takes half a gigabyte
_NARROW = 0.1  # of the typical variance; the default prior would resist anything less
_LUCKY_ROWS = 3  # for each parameter: about the most that chance puts on one line
_AT_FLOOR = 1.001  # times the floor: rounding keeps a floored variance from being exactly on it
_ZERO_FLOOR = 1e-6  # of the default floor, for min_variance=0: a density needs some variance
_ROUNDING = 1e-10  # the error of a sum of squares, relative to it or to its variance
_INVERTIBLE = 1e-13  # the least variance in any direction, relative to the variances themselves


class Gaussian(Family):
    """A normal distribution of a number or a vector, whose entries may be partly missing.

    The parameters are `mean` and `cov`; with real parents, `intercept`, `slope` and `cov`.
    Pseudo-observations lie about each state's own mean, so they steady only the covariance.

    Args:
        columns: the data columns that make up the vector, if not the variable's own.
        covariance: "diag", "full" or "spherical".
        min_variance: the least variance that fitting may give, as one number or one a column.
            By default it is a tiny fraction of the data's spread.
        size: the length of the vector, for a hidden one that no data or parameter shows.
        fixed: by name, parameters of its main factor that are part of the model's form, so that no
            fit moves them. Each is a number, or an array with None for the entries that are free.
    """

    fixed: dict[str, Any] | None = None

    def __init__(
        self,
        columns: str | Iterable[str] | None = None,
        covariance: str = "diag",
        min_variance: ArrayLike | None = None,
        size: int | None = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        if covariance not in COVARIANCES:
            raise FormulaError(
                f"covariance={covariance!r} is not known. Choose from {COVARIANCES}."
            )
        self.columns = column_names(columns)
        if self.columns:
            self.value_shape = () if isinstance(columns, str) else (len(self.columns),)
        self.size = size if size is None else check_count("size", size, most=_LONGEST)
        if self.size and self.columns and self.size != len(self.columns):
            raise FormulaError(f"size={size} differs from the number of columns. Leave it out.")
        if self.size and not self.columns:
            self.value_shape = (self.size,)
        self.covariance = covariance
        self.min_variance = _checked_floor(min_variance)
        self.fixed = _checked_fixed(fixed)

    @property
    def domains(self) -> dict[str, Domain]:  # type: ignore[override]
        cov = Domain.COVARIANCE if self._full else Domain.POSITIVE
        return {"mean": Domain.REAL, "intercept": Domain.REAL, "slope": Domain.REAL, "cov": cov}

    def with_terms(self, terms: Terms) -> Family | None:
        """Least squares serves for terms on the mean alone."""
        if terms.bare or terms.predictors.keys() != {"mean"}:
            return self if terms.bare else None
        twin = copy(self)
        twin.predictor = terms.predictors["mean"]
        return twin

    def entrywise(self) -> Family:
        if self.value_shape and self.covariance != "diag":
            return self
        return Normal(self).with_shape(self.value_shape or ())

    def shapes(self, n_inputs: int) -> Shapes:
        shape = self.value_shape or ()
        cov = {"diag": shape, "full": shape * 2, "spherical": ()}[self.covariance]
        return self.predictor.shapes(shape, n_inputs) | {"cov": cov}

    def random(self, count: int, n_inputs: int, rng: np.random.Generator) -> Params:
        params = dict(super().random(count, n_inputs, rng))
        if "slope" in params:  # small slopes keep an autoregression from exploding
            params["slope"] = np.tanh(params["slope"]) * 0.9 / max(n_inputs, 1)
        return params

    def prepare(self, params: Params) -> Normals:
        return normals(self.predictor, params, self.covariances(params))

    def log_density(self, prepared: Normals, values: Floats, inputs: Floats) -> Floats:
        return prepared.by_row(values, inputs)

    def exact_log_density(self, prepared: Normals, values: Floats, inputs: Floats) -> Floats:
        return prepared.exact_log_density(values, inputs)

    def expansion(self, prepared: Normals) -> Expansion | None:
        return prepared.expansion()

    def linear(self, prepared: Normals, observed: bool) -> Linear | None:
        return regression(prepared)

    def sample(
        self, params: Params, configurations: Ints, inputs: Floats, rng: np.random.Generator
    ) -> Floats:
        means, cov = (
            self.predictor.scores_each(params, configurations, inputs),
            self.covariances(params),
        )
        noise = rng.standard_normal(means.shape)
        if not self._full:
            return means + noise * np.sqrt(cov)[configurations]
        for column, roots in enumerate(root(cov).transpose(2, 0, 1)):
            means = means + roots[configurations] * noise[:, column, None]
        return means

    def cdf(self, params: Params, values: Floats, inputs: Floats) -> Floats:
        from scipy.special import ndtr

        mean, variance = self.moments(params, inputs)
        return ndtr((values[:, None] - mean) / np.sqrt(variance))

    def survival(self, params: Params, values: Floats, inputs: Floats) -> Floats:
        from scipy.special import ndtr

        mean, variance = self.moments(params, inputs)
        return ndtr((mean - values[:, None]) / np.sqrt(variance))

    def moments(self, params: Params, inputs: Floats) -> tuple[Floats, Floats]:
        mean = self.predictor.predict(params, inputs).transpose(2, 0, 1)
        return mean, np.broadcast_to(_variances(self.covariances(params)), mean.shape)

    def statistics(
        self, prepared: Normals, values: Floats, inputs: Floats, weights: Floats
    ) -> Statistics:
        return total(
            prepared.moments(values[rows], inputs[rows], weights[rows].T)
            for rows in pieces(len(values), prepared.width)
        )

    def without_terms(self) -> Family:
        twin = copy(self)
        twin.predictor = Gaussian.predictor
        return twin

    def folded(self, params: Params, inputs: Floats, statistics: Statistics) -> Statistics:
        rows = self.predictor.design(params, inputs)
        zz, rz, rr = (
            statistics[name].reshape(-1, len(inputs), *statistics[name].shape[1:])
            for name in ("zz", "rz", "rr")
        )
        return {
            "zz": weighted_products(zz[..., 0, 0], rows, rows),
            "rz": rz[..., 0].mT @ rows.T,
            "rr": rr.sum(1),
        }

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
        return found._replace(floor=np.where(given > 0, given, found.floor * _ZERO_FLOOR))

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
        middle = np.median(values, axis=0)
        centres = middle + weights.T @ (values - middle) / weights.sum(0)[:, None]
        centres = centres.reshape(count, *(self.value_shape or ()))
        params = self.predictor.constant(centres, inputs.shape[1])
        cov = self._as_cov(np.maximum(prior.summary.variance, prior.summary.floor))
        params |= {"cov": np.zeros((count, *self.shapes(0)["cov"])) + cov, **scaling(inputs, count)}
        statistics = self.statistics(self.prepare(params), values, inputs, weights)
        return self.update(params, statistics, prior, Constraints(shared=self.shared))

    def update(
        self, params: Params, statistics: Statistics, prior: Prior, constraints: Constraints
    ) -> Params:
        """Move the means to their best given the covariances, and then the covariances."""
        zz, rz, rr = statistics["zz"], statistics["rz"], statistics["rr"]
        cov, old, rows = self.covariances(params), params["cov"], zz[:, 0, :1]
        raw, step, _ = least_squares(self.predictor, params, statistics, cov, constraints)
        pull = rz + rz - step @ zz
        if cov.ndim == 3:
            scatter = rr - pull @ step.mT
            scatter = (scatter + scatter.mT) / 2
        else:
            scatter = rr - np.vecdot(pull, step)
        # A state that sheds or takes an outlier leaves only rounding in that difference. Too large
        # a variance is put right by the next update, where too small a one would lose likelihood.
        doubt = _ROUNDING * (abs(_variances(rr)) + rows * _variances(cov))
        if np.count_nonzero(lost := _variances(scatter) < doubt):
            scatter += _diagonal(2 * doubt * lost) if cov.ndim == 3 else 2 * doubt * lost
        scatter, count = self._with_prior(scatter, rows, prior)
        count = np.maximum(constraints.pool("cov", count), NO_WEIGHT)
        estimate = constraints.pool("cov", scatter) / count
        if self.min_variance is not None or not _clears(estimate, prior.survey.highest_floor):
            estimate = self.floored(estimate, prior.summary.floor)
        if np.count_nonzero(unseen := constraints.pool("cov", rows)[:, 0] <= NO_WEIGHT):
            estimate[unseen] = old.reshape(estimate.shape)[unseen]
        new = self.predictor.moved(params, raw, constraints)
        return new | {"cov": constraints.keep("cov", estimate, old)}

    def log_prior(self, params: Params, prior: Prior) -> float:
        """Return minus the divergence from the pseudo-observations: it has no units."""
        cov = self.covariances(params)
        target, floor = prior.summary
        unit = np.maximum(target, floor)
        if self._full:
            cov = cov / np.sqrt(unit) / np.sqrt(unit)[:, None]
            each = np.linalg.slogdet(cov)[1] + _variances(np.linalg.inv(cov)) @ (target / unit)
        else:
            each = (np.log(cov) - np.log(unit) + target / cov).sum(1)
        return float(-0.5 * prior.weight @ (each - len(unit)))

    def gradient(self, params: Params, statistics: Statistics, prior: Prior) -> Params:
        cov = self.covariances(params)
        scatter, count = self._with_prior(statistics["rr"], statistics["zz"][:, 0, :1], prior)
        if self._full:
            precision = np.linalg.inv(cov)
            pull = precision @ statistics["rz"]
            stretch = precision @ (scatter - count * cov) @ precision / 2
        else:
            pull, cov = statistics["rz"] / cov[..., None], params["cov"].reshape(scatter.shape)
            stretch = (scatter / cov - count) / cov / 2
        return self.predictor.gradient(params, pull) | {"cov": stretch.reshape(params["cov"].shape)}

    def counts(self, statistics: Statistics) -> Floats:
        return statistics["zz"][:, 0, 0]

    def floors(self, prior: Prior) -> Params:
        return {"cov": self._as_cov(prior.summary.floor)}

    def units(self, params: Params, prior: Prior) -> Params:
        return self.predictor.units(params, np.sqrt(_variances(self.covariances(params))))

    def collapsed(self, params: Params, prior: Prior) -> int:
        if self.min_variance is not None:
            return 0
        cov = self.covariances(params)
        floor = prior.summary.floor
        relative = np.linalg.eigvalsh(cov / _outer_root(floor)) if self._full else cov / floor
        return int((relative < _AT_FLOOR).sum() - len(cov) * (prior.summary.variance == 0).sum())

    def windfall(self, params: Params, statistics: Statistics, prior: Prior) -> float:
        """With no prior, charge for a few rows that happen to lie very close to one mean.

        The charge is twice their gain, as a search has very many such sets of rows to pick from.
        """
        variances, zz = _variances(self.covariances(params)), statistics["zz"]
        narrowness = np.log(np.maximum(_NARROW * prior.summary.variance / variances, 1)).sum(1)
        rows = np.minimum(zz[:, 0, 0], _LUCKY_ROWS * (zz.shape[1] + 1)) * (prior.weight == 0)
        return super().windfall(params, statistics, prior) + float(rows @ narrowness)

    def __repr__(self) -> str:
        columns = f"columns={list(self.columns)}, " if self.columns else ""
        floor = "" if self.min_variance is None else f", min_variance={self.min_variance}"
        size = f", size={self.size}" if self.size else ""
        fixed = f", fixed={self.fixed}" if self.fixed else ""
        return f"Gaussian({columns}covariance={self.covariance!r}{floor}{size}{fixed})"

    @property
    def _full(self) -> bool:
        return self.covariance == "full" and bool(self.value_shape)

    def covariances(self, params: Params) -> Floats:
        """Return the covariances as (C, D, D), or their diagonals as (C, D)."""
        cov = params["cov"]
        if cov.ndim > 1:
            return cov
        shape = self.predictor.shape(params)
        return cov[:, None] if len(shape) == 1 else cov[:, None].repeat(shape[1], 1)

    def _as_cov(self, variances: Floats) -> Floats:
        """Return the smallest covariance of this form that has at least these variances."""
        if self._full:
            return np.diag(variances)
        return variances if self.covariance == "diag" and self.value_shape else variances.max()

    def _with_prior(self, scatter: Floats, count: Floats, prior: Prior) -> tuple[Floats, Floats]:
        """Add the pseudo-observations to a count, (C, 1); the estimate is then scatter / count."""
        if np.count_nonzero(prior.weight):
            weight = prior.weight[:, None]
            imagined, count = weight * prior.summary.variance, count + weight
            scatter = scatter + (_diagonal(imagined) if scatter.ndim == 3 else imagined)
        if scatter.ndim == 3:
            return scatter, count[..., None]
        if self.covariance == "spherical":
            return scatter.sum(1, keepdims=True), count * scatter.shape[1]
        return scatter, count

    def floored(self, cov: Floats, floor: Floats) -> Floats:
        """Return the likeliest covariance that is at least the floor in every direction."""
        if not self._full:
            return np.maximum(cov, self._as_cov(floor))
        floor = np.maximum(floor, _INVERTIBLE * _variances(cov))
        unit = _outer_root(floor)
        low = np.linalg.eigvalsh(cov / unit)[:, 0] < 1
        if low.any():
            sizes, axes = np.linalg.eigh(cov[low] / unit[low])
            lift = (axes * np.maximum(1 - sizes, 0)[:, None]) @ axes.mT
            cov[low] += (lift + lift.mT) / 2 * unit[low]
        return cov


def _clears(cov: Floats, floor: float) -> bool:
    """Say whether every covariance is well above a floor in every direction."""
    if cov.ndim == 3:
        sizes = np.linalg.eigvalsh(cov)
        cov = sizes[:, 0] - 2 * _INVERTIBLE * sizes[:, -1]
    return bool(np.minimum.reduce(cov, None) > floor)


def _variances(cov: Floats) -> Floats:
    return np.diagonal(cov, axis1=1, axis2=2) if cov.ndim == 3 else cov


def _diagonal(variances: Floats) -> Floats:
    return variances[..., None] * np.eye(variances.shape[-1])


def _outer_root(variances: Floats) -> Floats:
    """Return the products of the deviations, by which a covariance becomes a correlation."""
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


def _checked_fixed(fixed: Any) -> dict[str, Any] | None:
    """Return plain numbers and lists, as a model file holds them."""
    if fixed is None:
        return None
    with suppress(AttributeError, TypeError, ValueError):
        arrays = {name: np.array(value, float) for name, value in fixed.items()}
        if not any(np.isinf(array).any() for array in arrays.values()):
            return {n: np.where(np.isnan(x), np.array(None), x).tolist() for n, x in arrays.items()}
    raise ParameterError(
        f"fixed is {show(fixed)}. Give a dict of finite numbers or arrays, such as "
        '{"intercept": 0, "slope": [1, None]}.'
    )
