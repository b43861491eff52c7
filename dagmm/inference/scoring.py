"""Log-likelihoods, and the expected statistics that fitting needs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dagmm import engine
from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.engine import AUTO, Method
from dagmm.families import Statistics, totals
from dagmm.graph import Factor
from dagmm.inference.binding import bind
from dagmm.inference.filling import statistics
from dagmm.inference.lookahead import beliefs, needs_beliefs
from dagmm.inference.unseen import unseen_by_row, unseen_by_sequence
from dagmm.support.arrays import Floats


class Expectation(NamedTuple):
    """The total log-likelihood, and each reached factor's statistics under the posterior."""

    log_likelihood: float
    statistics: dict[Factor, Statistics]


def log_likelihood(definition: Definition, dataset: Dataset, method: Method = AUTO) -> Floats:
    """Return each sequence's log-likelihood."""
    scores = engine.log_likelihood(bind(definition, dataset, absorb=True), dataset, method)
    return scores + unseen_by_sequence(definition, dataset) if dataset.unseen else scores


def step_log_likelihood(definition: Definition, dataset: Dataset, method: Method = AUTO) -> Floats:
    """Return each row's log-likelihood given the earlier rows; -inf once they are impossible."""
    if needs_beliefs(definition, dataset, ()):
        steps = beliefs(definition, dataset, (), method).increments
    else:
        steps = engine.increments(bind(definition, dataset, absorb=True), dataset, method)
    return steps + unseen_by_row(definition, dataset) if dataset.unseen else steps


def expectation(definition: Definition, dataset: Dataset, method: Method = AUTO) -> Expectation:
    """Return the E-step. A table's statistics are its "counts"; a gap in a leaf adds none.

    Each sequence counts as often as its weight says.
    """
    dataset = counted(dataset)
    if not dataset.rows:
        return Expectation(0.0, {})
    chain = bind(definition, dataset, absorb=True)
    scores, sums = engine.expected(chain, dataset, method)
    found = totals(statistics(definition, chain, sums))
    return Expectation(float(np.add.reduce(dataset.weighted(scores))), found)


def counted(dataset: Dataset) -> Dataset:
    """Return the data without its sequences of weight 0, which may even be impossible."""
    if dataset.weights is None or dataset.weights.all():
        return dataset
    if counted not in dataset.memo:
        dataset.memo[counted] = dataset.sequences(np.flatnonzero(dataset.weights))
    return dataset.memo[counted]
