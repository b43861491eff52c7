"""One place decides whether to compile."""

import numpy as np
import pytest

from dagmm import ParameterError, inference, zoo
from dagmm.data import Dataset
from dagmm.engine import AUTO, Method, method
from dagmm.engine.jit.code import cache
from dagmm.engine.program import Program, Query


@pytest.fixture(autouse=True)
def no_history(monkeypatch):
    monkeypatch.setattr(method, "_spent", method.defaultdict(float))


def choices(states, rows, how, calls):
    data = Dataset(np.array([0, rows]), {"o": np.zeros(rows, int)})
    step = inference.binding.bind(zoo.standard(states, 2).randomize(0).definition, data).step
    runners = [how.runner(Program.of(step, Query("score"), how.limits), data) for _ in range(calls)]
    return [hasattr(runner, "blueprint") and not runner.blueprint.any_size for runner in runners]


def test_a_job_that_says_how_often_it_repeats_owes_nothing_to_earlier_calls():
    assert all(choices(3, 100, AUTO.repeated(1000), 2))
    assert all(choices(3, 100, Method("jit"), 2))
    assert not any(choices(3, 100, AUTO.repeated(1), 1000))


def test_small_calls_compile_once_they_have_added_up_to_the_wait():
    compiled = choices(3, 1, AUTO, 900)
    assert not compiled[0] and compiled[-1] and compiled == sorted(compiled)


@pytest.mark.parametrize("build", [zoo.standard, zoo.left_to_right])
def test_a_formula_met_before_needs_no_kernel_at_a_new_size(build, monkeypatch):
    data = np.random.default_rng(0).integers(3, size=700)
    build(40, 3).randomize(0).decode(data)
    monkeypatch.setattr(cache, "_machine_code", pytest.fail)
    for states in (23, 57, 130):
        model = build(states, 3).randomize(0)
        expected = model.decode(data, engine="einsum").log_prob
        assert model.decode(data).log_prob == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("engine", ["numba", "repeatable", None, ["jit"]])
def test_an_unknown_engine_is_named(engine):
    with pytest.raises(ParameterError, match="Choose 'auto'"):
        Method.of(engine)
