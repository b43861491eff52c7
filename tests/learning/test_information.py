"""The observed information is the slope of the gradient that whole E-steps give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dagmm
from dagmm.data import read
from dagmm.engine import AUTO, Method
from dagmm.learning.assessment import information
from dagmm.learning.direct import FreeParameters, unpenalised
from tests.learning.models import EMIT, HMM, MOVE, START, regimes
from tests.learning.test_objective import LENGTHS, MODELS, STATIONARY, sample
from tests.strategies import random_case


def assert_is_curvature(model, data, backend=AUTO, atol=1e-5, **options):
    definition = model.definition
    dataset = read(definition.template, definition.families, data, **options).dataset
    problem, start = unpenalised(definition, dataset, backend)
    space = FreeParameters(problem, problem.evaluate(start))
    space.recentre()
    found, _ = information.observed_information(space, dataset)
    for direction in np.random.default_rng(0).normal(size=(2, space.size)):
        up, down = (space.objective(step * direction)[1] for step in (1e-5, -1e-5))
        assert_allclose(found @ direction, (down - up) / 2e-5, rtol=1e-4, atol=atol)


@pytest.mark.parametrize("name", MODELS | STATIONARY)
def test_every_family_and_tie(name):
    kind, model = (MODELS | STATIONARY)[name]
    data = sample(kind)
    assert_is_curvature(model.copy().fit(data, restarts=1, max_iter=3, **LENGTHS), data, **LENGTHS)


@pytest.mark.parametrize("seed", range(40))
def test_random_templates(seed, monkeypatch):
    monkeypatch.setattr(information, "STEP", 1e-3)  # a standard error is long, with so few rows
    case = random_case(seed, without=["end"])  # its draws ignore `end`
    model = case.model.copy().fit(case.data, max_iter=1, prior=1, **case.options)
    assert_is_curvature(model, case.data, Method("einsum"), **case.options)


def test_one_long_sequence_with_outliers_in_several_blocks_and_batches(monkeypatch):
    monkeypatch.setattr(information, "_BLOCK_ENTRIES", 2**14)
    monkeypatch.setattr(information, "_BATCH_ENTRIES", 2**17)
    data = regimes(30_000, (0, 1))[1]
    data[[5, 9_000]] = 90, -150
    model = dagmm.zoo.standard(2, dagmm.Gaussian()).fit(data, restarts=1, max_iter=5, prior=1)
    assert_is_curvature(model, data)


@pytest.mark.parametrize("small", [1e-3, 1e-6, 1e-7, 1e-9])
def test_parameters_near_their_bounds(small):
    path = regimes()[0]
    data = np.random.default_rng(0).poisson(3.0 * path)
    start = np.where(np.arange(2) == path[0], 1 - small, small)
    params = {START: start, MOVE: [[0.9, 0.1]] * 2, EMIT: {"rate": [small, 3]}}
    assert_is_curvature(dagmm.Model(HMM, {"s": 2, "o": dagmm.Poisson()}, params), data, atol=1e-3)


def test_scores_too_many_to_store_give_the_same_errors(monkeypatch):
    data = regimes(means=(0, 2))[1]
    model = dagmm.zoo.standard(2, dagmm.Gaussian()).fit(data, prior=0)
    expected = model.standard_errors(data)[EMIT]["mean"]
    monkeypatch.setattr(information, "MAX_TABLE_ENTRIES", 0)
    assert_allclose(model.standard_errors(data)[EMIT]["mean"], expected, rtol=1e-5)
