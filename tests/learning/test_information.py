"""The observed information is the slope of the gradient that whole E-steps give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dagmm
from dagmm import inference
from dagmm.data import read
from dagmm.engine import AUTO, Method
from dagmm.learning.assessment import information
from dagmm.learning.direct import FreeParameters, unpenalised
from dagmm.learning.parametrised import Parametrised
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


def test_the_number_of_whole_passes_does_not_grow_with_the_parameters(monkeypatch):
    data = np.random.default_rng(0).poisson(np.arange(1, 21) + 3 * regimes()[0][:, None])
    model, passes = dagmm.zoo.standard(2, dagmm.Poisson()).fit(data, restarts=1), []
    whole = inference.expectation
    monkeypatch.setattr(inference, "expectation", lambda *args: passes.append(1) or whole(*args))
    assert np.isfinite(model.standard_errors(data)[EMIT]["rate"]).all()
    assert 0 < len(passes) <= 3 < model.n_parameters


def test_a_model_with_nothing_free_has_no_errors():
    data = regimes()[1]
    model = dagmm.zoo.standard(2, dagmm.Gaussian()).fit(data, restarts=1)
    errors = model.fit(data, freeze=[START, MOVE, EMIT]).standard_errors(data)
    assert not errors[MOVE].any() and not errors[EMIT]["mean"].any()


def test_a_theta_on_a_bound_of_build_is_held_there():
    def build(theta):
        return dagmm.Model("P(o[t])", {"o": 3}, {"P(o[t])": [1 - sum(theta), *theta]})

    start = np.array([0.25, 1e-12])
    definition = build(start).definition
    dataset = read(definition.template, definition.families, [0, 0, 0, 1] * 10).dataset
    space = Parametrised(lambda theta: build(theta).definition, start, dataset, AUTO)
    space.scale = np.full(2, 0.05)
    found, free = information.observed_information(space, dataset)
    assert free.tolist() == [0]
    assert_allclose(found / 0.05**2, [[40 / (0.25 * 0.75)]], rtol=1e-4)
