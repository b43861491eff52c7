"""A fitted model as a page of a paper: its scores, and its estimates with errors and intervals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from dagmm import inference
from dagmm.data import Dataset
from dagmm.data.dataset import weighted_rows
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.errors import ParameterError, TooLarge, Unsupported
from dagmm.families import Domain
from dagmm.graph import Factor
from dagmm.learning.assessment.errors import Uncertainty, information_criterion, n_parameters
from dagmm.reporting.covariates import Settings
from dagmm.reporting.derived import Quantity, quantities
from dagmm.reporting.estimates import (
    Estimates,
    as_frame,
    as_html,
    as_text,
    domain_of,
    parameter_estimates,
    sections,
    tails,
)
from dagmm.reporting.intervals import deviations, interval, parameter_ends
from dagmm.support.arrays import Floats
from dagmm.support.marks import Marked, caption, marked
from dagmm.support.wording import aligned, html_table

if TYPE_CHECKING:
    import pandas as pd

_NUMBERS = ("estimate", "error", "low", "high")


@dataclass(frozen=True, repr=False)
class Summary(Marked):
    """Print it, show it in a notebook, or take its tables as DataFrames.

    An error is 0 for a frozen value, inf for one that the data does not determine, and NaN for one
    on a bound, whose interval is then one-sided. With no errors at all, `notes` says why.

    Attributes:
        rows, sequences: how many the data has, counted by their weights if it has any.
        level: the confidence of the intervals.
    """

    formula: str
    rows: float
    sequences: float
    n_parameters: int
    log_likelihood: float
    aic: float
    bic: float
    level: float
    notes: tuple[str, ...]
    _parameters: Sequence[Estimates]
    _derived: Sequence[Estimates]

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each parameter. `given` has its parents' labels, and `term` the rest."""
        return as_frame(self._parameters, ["factor", "parameter", "given", "term", *_NUMBERS])

    @property
    def derived(self) -> pd.DataFrame:
        """The outputs' means and deviations, and each chain's mean stays and long-run shares."""
        return as_frame(self._derived, ["variable", "quantity", "given", "term", *_NUMBERS])

    def __repr__(self) -> str:
        tables = [as_text(found, self._header()) for found in self._sections() if found]
        scores = aligned([*zip(*self._scores().items(), strict=True)], 0)
        return "\n\n".join([f"{self.formula}\n\n{scores}", *tables, *self.notes])

    def _repr_html_(self) -> str:
        scores = html_table(self._scores(), [self._scores().values()])
        tables = "".join(as_html(found, self._header()) for found in self._sections())
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<div><p><code>{escape(self.formula)}</code></p>{scores}{tables}{notes}</div>"

    def _scores(self) -> dict[str, str]:
        counts = {"rows": self.rows, "sequences": self.sequences, "parameters": self.n_parameters}
        scores = {"log-likelihood": self.log_likelihood, "AIC": self.aic, "BIC": self.bic}
        return {n: f"{x:,.10g}" for n, x in counts.items()} | {
            n: f"{x:.3f}" for n, x in scores.items()
        }

    def _header(self) -> list[str]:
        return ["", "", "", "estimate", "error", *tails(self.level)]

    def _sections(self) -> Iterator[list[tuple[str, list[list[str]]]]]:
        return (list(sections(own, _remark)) for own in (self._parameters, self._derived))


def summarise(
    definition: Definition, dataset: Dataset, level: float, errors: bool, backend: Method
) -> Summary:
    """Return the summary. Where errors cannot be had, it has the estimates and the reason."""
    deviations(level)
    score = float(dataset.weighted(inference.log_likelihood(definition, dataset, backend)).sum())
    count, rows = n_parameters(definition, dataset.columns), weighted_rows(dataset)
    notes, uncertainty = [], None
    mark = partial(marked, approximation=backend.approximation, quality=dict(backend.quality))
    if backend.approximation:
        notes.append(f"The scores are approximate, by {caption(mark(score))}.")
    try:
        if errors and backend.approximation:
            backend.approximation.require("uncertainty")
        uncertainty = Uncertainty(definition, dataset, backend) if errors else None
    except (ParameterError, TooLarge, Unsupported) as reason:
        notes.append(f"There are no errors or intervals. {reason}")
    derived, settings = quantities(definition, dataset)
    if derived and (held := _held(definition, settings)):
        notes.append(f"The derived quantities are at {held}.")
    summary = Summary(
        definition.template.formula,
        rows,
        len(dataset.bounds) - 1 if dataset.weights is None else float(dataset.weights.sum()),
        count,
        score,
        information_criterion("aic", score, count, rows),
        information_criterion("bic", score, count, rows),
        level,
        tuple(notes),
        list(_parameters(definition, uncertainty, level)),
        [_derived(definition, uncertainty, level, quantity) for quantity in derived],
    )
    return mark(summary)


def _parameters(
    definition: Definition, uncertainty: Uncertainty | None, level: float
) -> Iterator[Estimates]:
    errors = uncertainty and uncertainty.of_parameters(lambda own, factor: own.params[factor])
    for factor in definition.template.usual_factors:
        for name, values in (
            () if factor in definition.stationary else definition.params[factor].items()
        ):
            if uncertainty and errors:
                own = errors[factor][name]
                ends = _ends(uncertainty, factor, name, own, level)
            else:
                own, ends = np.where(values == 0, 0, np.nan), np.full((2, values.size), np.nan)
            yield parameter_estimates(definition, factor, name, [values, own, *ends])


def _ends(
    uncertainty: Uncertainty, factor: Factor, name: str, errors: Floats, level: float
) -> Floats:
    """Return the ends of a parameter's intervals, as (2, entries)."""
    values = uncertainty.definition.params[factor][name]
    domain, flat = domain_of(uncertainty.definition, factor, name), (values.ravel(), errors.ravel())
    ends = parameter_ends(domain, *flat, deviations(level))
    if domain is Domain.COVARIANCE:
        variances = np.broadcast_to(np.eye(values.shape[-1], dtype=bool), values.shape).ravel()
        positive = parameter_ends(Domain.POSITIVE, *flat, deviations(level))
        ends = np.where(variances, positive, parameter_ends(Domain.REAL, *flat, deviations(level)))
    if (bound := np.isnan(flat[1])).any():
        found, _ = interval(uncertainty, lambda own: own.params[factor][name].ravel()[bound], level)
        ends[:, bound] = found[1:]
    return ends


def _derived(
    definition: Definition, uncertainty: Uncertainty | None, level: float, quantity: Quantity
) -> Estimates:
    values = quantity.function(definition)
    numbers = np.full((len(values), len(_NUMBERS)), np.nan)
    numbers[:, 0] = values
    if uncertainty:
        (_, numbers[:, 2], numbers[:, 3]), numbers[:, 1] = interval(
            uncertainty, quantity.function, level
        )
    places = np.flatnonzero(~np.isnan(values))
    return Estimates(quantity.variable, quantity.name, places, quantity.names, numbers[places])


def _held(definition: Definition, settings: Settings) -> str:
    """Say at which values the covariates were held."""
    named = {r.name for f in definition.template.written for r in f.parents if r not in f.implied}

    def shown(name: str) -> object:
        (value,) = settings.columns[name]
        if not value.ndim:
            return definition.labels(name)[value]
        return np.array2string(value.squeeze(), precision=4, threshold=6)

    return ", ".join(f"{name} = {shown(name)}" for name in sorted(named & {*settings.columns}))


def _remark(numbers: Floats) -> str:
    estimate, error, low, _ = numbers
    if np.isnan(low) or np.isinf(estimate):
        return ""
    return {0: "fixed", np.inf: "not determined"}.get(error, "on a bound" * bool(np.isnan(error)))
