"""Log-likelihoods, and the expected statistics that fitting needs."""

from __future__ import annotations

from typing import NamedTuple

from dagmm import engine as engines
from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.families import Statistics, total
from dagmm.graph import Factor
from dagmm.inference.binding import bind
from dagmm.inference.lookahead import beliefs, needs_beliefs
from dagmm.inference.unseen import unseen_by_row, unseen_by_sequence
from dagmm.support.arrays import Floats


class Expectation(NamedTuple):
    """The total log-likelihood, and each reached factor's statistics under the posterior."""

    log_likelihood: float
    statistics: dict[Factor, Statistics]


def log_likelihood(definition: Definition, dataset: Dataset, engine: str = "auto") -> Floats:
    """Return each sequence's log-likelihood."""
    scores = engines.log_likelihood(bind(definition, dataset, absorb=True).chain, dataset, engine)
    return scores + unseen_by_sequence(definition, dataset) if dataset.unseen else scores


def step_log_likelihood(definition: Definition, dataset: Dataset, engine: str = "auto") -> Floats:
    """Return each row's log-likelihood given the earlier rows; -inf once they are impossible."""
    if needs_beliefs(definition, dataset, ()):
        steps = beliefs(definition, dataset, (), engine).increments
    else:
        steps = engines.increments(bind(definition, dataset, absorb=True).chain, dataset, engine)
    return steps + unseen_by_row(definition, dataset) if dataset.unseen else steps


def expectation(definition: Definition, dataset: Dataset, engine: str = "auto") -> Expectation:
    """Return the E-step. A table's statistics are its "counts"; a gap in a leaf adds none."""
    binding = bind(definition, dataset, absorb=True)
    scores, sums = engines.expected(binding.chain, dataset, engine)
    statistics: dict[Factor, Statistics] = {}
    for source in binding.factors.values():
        for factor, found in source.statistics(sums[source.term]) if source.term in sums else ():
            statistics[factor] = total([statistics.get(factor, {}), found])
    return Expectation(float(scores.sum()), statistics)
