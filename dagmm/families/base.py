"""What the rest of dagmm asks of a conditional distribution."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from dagmm.errors import FormulaError, ParameterError, Unsupported
from dagmm.families.constraints import Constraints
from dagmm.families.domains import Domain, Params, Shapes
from dagmm.families.predictor import SCALING, Predictor, Terms
from dagmm.families.spread import NO_SURVEY, Survey
from dagmm.support.arrays import Floats, Ints
from dagmm.support.symbols import Linear

Key = TypeVar("Key")
Statistics = dict[str, Floats]

_COLLAPSE_GAIN = 10.0  # nats; about what a row gains when its variance falls to the floor
_CACHED_ENTRIES = 2**16  # half a megabyte, which a core's second cache holds
_FEWEST_ROWS = 128  # with fewer in a piece, NumPy's cost for each call would outweigh the cache


class Prior(NamedTuple):
    """Pseudo-observations: how many each configuration gets, and the rows that set their scale."""

    weight: Floats
    survey: Survey = NO_SURVEY

    @property
    def summary(self) -> Any:
        """What the family's `summarize` makes of those rows."""
        return self.survey.summary


class Expansion(NamedTuple):
    """A density as a sum, over parts, of the exponentials of quadratics in the value.

    Attributes:
        centre: with z = (1, *(value - centre)), feature f is z[i] z[j] for (i, j) = `pairs[:, f]`.
        coefficients: (C, parts, features).
        statistics: those of the family, from each part's weighted sums of the features.
    """

    centre: Floats
    pairs: Ints
    coefficients: Floats
    statistics: Callable[[Floats], Statistics]


class Tally(NamedTuple):
    """The counts from 0 to some bound, each scored once.

    Attributes:
        logs: their log densities, (C, counts, D).
        statistics: those of the family, from the weight of each, in the same shape.
    """

    logs: Floats
    statistics: Callable[[Floats], Statistics]


class Family:
    """The distribution of one variable given its parents.

    A family sees its discrete parents as C configurations: every parameter and statistic has one
    leading axis of that length. `values` is (rows, D) for a real variable, with no wholly missing
    row. `inputs` is (rows, R): the columns of its terms and then those that it `reads`, if any.

    A discrete family is handed no values. It returns a log density for each label, as
    (rows, C, K), and receives weights of that shape.

    Only `domains` and `log_density` are needed: such a family is fitted, and given terms, by
    numerical derivatives. `statistics`, `initial` and `update` put a closed form in their place.
    Methods are called from several threads, and on any subset of the configurations, so they keep
    no state.
    """

    discrete: bool = False
    labels: tuple[Hashable, ...] | None = None
    """A discrete variable's labels, once known."""
    columns: tuple[str, ...] | None = None
    """The data columns that hold a real variable, if not the one of its own name."""
    value_shape: tuple[int, ...] | None = None
    """A real variable's shape, () or (D,), once known."""
    domains: Mapping[str, Domain] = {}
    """The set that each parameter lives in."""
    predictor = Predictor("mean")
    """The linear model that takes a parameter's place, in a family that has real parents."""
    reads: tuple[tuple[str, int], ...] = ()
    """Further columns that it needs, such as a count of trials, and their offsets from its row."""
    tabular: bool = True
    """Whether a discrete variable that has no terms and no real parents has a free table."""
    coupled: bool = False
    """Whether a configuration's density depends on the others, so that it is handed them all."""
    whole_numbers: bool = False
    """Whether the values are counts, with independent columns."""
    sure: bool = True
    """Whether `update` never lowers what it should raise. If not, it needs `halfway`."""
    components: int = 1
    """How many distributions each configuration is a mixture of."""

    def __init_subclass__(cls) -> None:
        # An inherited expansion would describe the parent's density, not this one.
        own = vars(cls).keys()
        if own & {"log_density", "statistics"}:
            for name in {"expansion", "linear", "tally", "exact_log_density"} - own:
                setattr(cls, name, getattr(Family, name))

    # Declaration

    @cached_property
    def main(self) -> str:
        """The parameter that real parents, and terms with no name, stand behind."""
        return "mean" if "mean" in self.domains else next(iter(self.domains))

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return (self.predictor,)

    @property
    def shared(self) -> dict[str, np.ndarray]:
        """For slopes, masks of the columns that are the same in all configurations."""
        own = {p.slope: p.columns.shared for p in self.predictors if p.columns}
        return {name: np.array(mask) for name, mask in own.items() if any(mask)}

    def with_terms(self, terms: Terms) -> Family | None:
        """Return the family of a factor with these terms, or None to leave it to Newton steps."""
        if terms.predictors:
            return self if terms.bare and type(self).shapes is not Family.shapes else None
        return None if type(self).update is Family.update else self

    def entrywise(self) -> Family:
        """Return the same distribution as a `PointwiseFamily`, if it has such a form."""
        return self

    def with_labels(self, labels: Iterable[Hashable]) -> Self:
        """Return a copy that has these labels."""
        twin = copy(self)
        twin.labels = tuple(labels)
        return twin

    def with_shape(self, value_shape: tuple[int, ...]) -> Self:
        """Return a copy whose values have this shape."""
        twin = copy(self)
        twin.value_shape = tuple(value_shape)
        return twin

    def shapes(self, n_inputs: int) -> Shapes:
        """Return each parameter's shape for one configuration: by default, that of a value."""
        return dict.fromkeys(self.domains, self.value_shape or ())

    def check(self, params: Params) -> None:
        """Raise `ParameterError` if any of these parameters is outside its domain."""
        for name, array in params.items():
            domain = self.domains[name]
            if (wrong := domain.violations(array)).any():
                place = np.unravel_index(wrong.argmax(), wrong.shape)
                found = np.array2string(np.asarray(array[place]), threshold=12, separator=", ")
                if domain is Domain.SIMPLEX:
                    found += f", which sums to {array[place].sum():.9g}"
                raise ParameterError(f"{name!r} must {domain.value}; row {place[0]} has {found}.")
        for name, mask in self.shared.items():
            if name in params and (params[name] != params[name][0])[..., mask].any():
                raise ParameterError(
                    f"Columns {np.flatnonzero(mask).tolist()} of {name!r} are shared terms, so "
                    "give them the same values for every value of the parents."
                )

    def check_values(self, values: Floats) -> tuple[int, str] | None:
        """Return the first row outside the support and the reason, if any. NaN is a gap."""
        return None

    def check_reads(self, values: Floats, *columns: Floats) -> tuple[int, str] | None:
        """Return the first row whose value cannot go with the columns that it `reads`, and why."""
        return None

    def stored(self, params: Params) -> Params:
        """Return assigned parameters as they are kept. The discrete parents' axes still lead."""
        return params

    def shown(self, params: Params) -> Params:
        """Undo `stored`."""
        return params

    def random(self, count: int, n_inputs: int, rng: np.random.Generator) -> Params:
        """Return random parameters for `count` configurations."""
        shapes = self.shapes(n_inputs)
        drawn = {name: self.domains[name].draw((count, *shapes[name]), rng) for name in shapes}
        for name, mask in self.shared.items():
            drawn[name] = np.where(mask, drawn[name][0], drawn[name])
        return drawn

    # Inference

    def at(self, params: Params, inputs: Floats) -> dict[str, Floats]:
        """Return the parameters that the terms give, (C, rows, ...), with one row if all agree."""
        found = {name: array[:, None] for name, array in params.items() if name not in SCALING}
        for own in self.predictors:
            if coefficients := found.keys() & {own.intercept, own.slope}:
                scores, shape = own.scores(params, inputs).mT, own.shape(params)[1:]
                found[own.parameter] = own.link.inverse(scores.reshape(*scores.shape[:2], *shape))
                found = {name: array for name, array in found.items() if name not in coefficients}
        return found

    def prepare(self, params: Params) -> Any:
        """Return what `log_density` needs. Called once for each set of parameters."""
        return params

    def log_density(self, prepared: Any, values: Floats, inputs: Floats) -> Floats:
        """Return the log density of each row under each configuration, as (rows, C)."""
        raise self._lacks("log_density", "inference")

    def exact_log_density(self, prepared: Any, values: Floats, inputs: Floats) -> Floats:
        """Return `log_density` as arrays that sum to it, (any, rows, C), for huge values.

        Override it to keep terms apart, where rounding their sum would hide how states differ.
        """
        return self.log_density(prepared, values, inputs)[None]

    def chances(self, params: Params, inputs: Floats) -> Floats:
        """Return a discrete variable's probabilities, as (rows, C, K)."""
        return np.exp(self.log_density(self.prepare(params), inputs[:, :0], inputs))

    def equilibrium_inputs(self, inputs: Floats) -> Floats:
        """Return inputs under which a chain's moves have the equilibrium that it has at these."""
        return inputs

    def expansion(self, prepared: Any) -> Expansion | None:
        """Return the density in a form that can be compiled, for rows with no gap or input."""
        return None

    def linear(self, prepared: Any, observed: bool) -> Linear | None:
        """Return the density in a form that can be compiled with its terms.

        If a discrete variable is `observed`, that form takes its label's number as the value.
        """
        return None

    def tally(self, prepared: Any, size: int) -> Tally | None:
        """Return the density of the counts below `size`, for `whole_numbers` with no inputs."""
        return None

    def sample(
        self, params: Params, configurations: Ints, inputs: Floats, rng: np.random.Generator
    ) -> Floats:
        """Return one draw for each row's configuration, as (rows, D)."""
        raise self._lacks("sample", "sampling")

    def cdf(self, params: Params, values: Floats, inputs: Floats) -> Floats:
        """Return P(X <= value) for each row, configuration and column, as (rows, C, D)."""
        raise self._lacks("cdf", "residuals and quantiles")

    def survival(self, params: Params, values: Floats, inputs: Floats) -> Floats:
        """Return P(X > value), as `cdf` is laid out. Override it to keep the far tail's digits."""
        return 1 - self.cdf(params, values, inputs)

    def moments(self, params: Params, inputs: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the variance of each column, each (rows, C, D)."""
        raise self._lacks("moments", "forecasts")

    def mixed_moments(
        self, weights: Floats, means: Floats, spreads: Floats
    ) -> tuple[Floats, Floats]:
        """Return the `moments` of mixtures, from those of their parts, which lie along axis 1."""
        mean = (weights * means).sum(axis=1)
        return mean, (weights * (spreads + (means - mean[:, None]) ** 2)).sum(axis=1)

    def quantile_bounds(
        self, mean: Floats, variance: Floats, level: float
    ) -> tuple[Floats, Floats]:
        """Return values either side of a quantile of distributions that have these `moments`."""
        radius = 2 * np.sqrt(variance / min(level, 1 - level))  # by Chebyshev's inequality
        return mean - radius, mean + radius

    def mixed_tails(
        self, params: Params, weights: Floats, values: Floats, inputs: Floats
    ) -> tuple[Floats, np.ndarray] | None:
        """Return the mass beyond each value in a mixture, and whether that is its upper tail.

        Only values with no order, such as angles, need it. None leaves the answer to `cdf`.
        """
        return None

    # Fitting

    def statistics(
        self, prepared: Any, values: Floats, inputs: Floats, weights: Floats
    ) -> Statistics:
        """Return sums over the rows, weighted by (rows, C). They add across blocks of data."""
        raise self._lacks("statistics", "fitting")

    def without_terms(self) -> Family | None:
        """Return a family that takes the parameters of `at`, if its statistics can be `folded`."""
        return None

    def folded(self, params: Params, inputs: Floats, statistics: Statistics) -> Statistics:
        """Return statistics from those of `without_terms`, taken for each configuration and input.

        So terms in hidden variables alone cost nothing for each row.
        """
        raise self._lacks("folded", "terms in hidden variables")

    def summarize(self, values: Floats, inputs: Floats, count: int) -> Any:
        """Return what the prior needs to know of a sample that `count` configurations share."""
        return None

    def embed(self, values: Floats, inputs: Floats) -> Floats:
        """Return the rows as points whose clusters suggest states, (rows, any)."""
        return values

    def initial(
        self,
        values: Floats,
        inputs: Floats,
        weights: Floats,
        prior: Prior,
        rng: np.random.Generator,
    ) -> Params:
        """Return starting parameters for a sample with weights, (rows, C): some in each column."""
        raise self._lacks("initial", "fitting from no parameters")

    def update(
        self, params: Params, statistics: Statistics, prior: Prior, constraints: Constraints
    ) -> Params:
        """Return parameters that raise the weighted log density plus `log_prior`.

        `statistics` were taken at `params`. A configuration with no weight keeps its values.
        """
        raise self._lacks("update", "fitting")

    def halfway(self, old: Params, new: Params) -> Params:
        """Return a shorter step than the update from `old` to `new`, if that was not `sure`."""
        return new

    def ruled_out(self, params: Params) -> Mapping[str, np.ndarray]:
        """Return masks of the entries that say "impossible", which fitting leaves as they are.

        It names the same parameters whatever `params` holds, which may be only some, or none.
        """
        logs = [n for n, domain in self.domains.items() if domain is Domain.LOG_WEIGHT]
        return {name: np.isneginf(params.get(name, 0)) for name in logs if self.discrete}

    def log_prior(self, params: Params, prior: Prior) -> float:
        """Return the log density of the pseudo-observations, up to a constant."""
        return 0.0

    def gradient(self, params: Params, statistics: Statistics, prior: Prior) -> Params:
        """Return the gradient at `params` of what `update` raises."""
        raise self._lacks("gradient", "direct fitting and standard errors")

    def counts(self, statistics: Statistics) -> Floats:
        """Return how many rows each configuration has, (C,), to scale the steps of L-BFGS."""
        counts = statistics.get("counts", np.ones(len(next(iter(statistics.values())))))
        return counts.reshape(len(counts), -1).sum(1)

    def seen_shares(self, params: Params, statistics: Statistics) -> Params:
        """Return, for some parameters, how much of what those rows would tell is not hidden."""
        return {}

    def component_counts(self, statistics: Statistics) -> Floats:
        """Return how many rows each component of each configuration has, (C, `components`)."""
        return self.counts(statistics)[:, None]

    def floors(self, prior: Prior) -> Params:
        """Return lower bounds for positive parameters, where they are not zero."""
        return {}

    def units(self, params: Params, prior: Prior) -> Params:
        """Return, for real parameters that have units, a change that one observation would show."""
        return {}

    def collapsed(self, params: Params, prior: Prior) -> int:
        """Count the configurations that have shrunk onto a point, where likelihood has no bound."""
        return 0

    def windfall(self, params: Params, statistics: Statistics, prior: Prior) -> float:
        """Return about the most log-likelihood that configurations gain by collapsing.

        A search leaves that gain out, so that such a state wins only by what it does for the rest.
        """
        if not self.collapsed(params, prior):
            return 0.0
        charge = 0.0
        for c, rows in enumerate(self.counts(statistics)):
            own = {name: array[c : c + 1] for name, array in params.items()}
            charge += rows * self.collapsed(own, prior._replace(weight=prior.weight[c : c + 1]))
        return _COLLAPSE_GAIN * charge

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _lacks(self, method: str, purpose: str) -> Unsupported:
        return Unsupported(f"{type(self).__name__} has no `{method}` method, needed for {purpose}.")


def flatten(params: Params, leading_shape: tuple[int, ...]) -> dict[str, Floats]:
    """Merge the axes of the discrete parents into one axis of configurations."""
    if len(leading_shape) == 1:
        return dict(params)
    count, axes = prod(leading_shape), len(leading_shape)
    return {name: array.reshape(count, *array.shape[axes:]) for name, array in params.items()}


def unflatten(params: Params, leading_shape: tuple[int, ...]) -> dict[str, Floats]:
    """Undo `flatten`."""
    return {name: array.reshape(leading_shape + array.shape[1:]) for name, array in params.items()}


def total(parts: Iterable[Statistics]) -> Statistics:
    """Add up the statistics of several blocks."""
    result: Statistics = {}
    for part in parts:
        result = {name: result[name] + part[name] for name in part} if result else part
    return result


def totals(parts: Iterable[tuple[Key, Statistics]]) -> dict[Key, Statistics]:
    """Add up the statistics that have the same key, such as a factor."""
    found: dict[Key, Statistics] = {}
    for key, own in parts:
        found[key] = total([found[key], own]) if key in found else own
    return found


def pieces(rows: int, width: int) -> Iterator[slice]:
    """Cut the rows so that a (width, rows) array stays in the processor's cache."""
    step = max(_CACHED_ENTRIES // width, _FEWEST_ROWS)
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))


def first_row(wrong: np.ndarray, reason: str) -> tuple[int, str] | None:
    """Return what `check_values` should, given a mask of wrong values."""
    return (int(wrong.any(1).argmax()), reason) if wrong.any() else None


def first_non_count(values: Floats, what: str) -> tuple[int, str] | None:
    """Return what `check_values` should, where the values must be counts."""
    wrong = (values < 0) | (values > np.floor(values))
    return first_row(wrong, f"{what} a whole number, at least 0")


def column_names(columns: str | Iterable[str] | None) -> tuple[str, ...] | None:
    """Check a family's `columns` argument."""
    if columns is None:
        return None
    listed = isinstance(columns, Iterable) and not isinstance(columns, str)
    names: tuple[Any, ...] = tuple(columns) if listed else (columns,)
    if not names or len(set(names)) < len(names) or not (listed or isinstance(columns, str)):
        raise FormulaError(f"columns={columns!r} must be a list of distinct column names.")
    return names


def choose(probabilities: Floats, rng: np.random.Generator) -> Ints:
    """Draw one index from each row of probabilities."""
    cumulative = probabilities.cumsum(-1)
    return (cumulative <= rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(-1)
