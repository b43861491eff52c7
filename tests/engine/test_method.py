"""One place decides whether to compile."""

import pytest

from dagmm import ParameterError
from dagmm.engine import AUTO, Method


def test_a_job_that_says_how_often_it_repeats_owes_nothing_to_earlier_calls():
    once, often = AUTO.repeated(1), AUTO.repeated(1000)
    for runs in range(200):
        assert not once.compiles("kind", seconds=0.002, rows=100, contractions=2, runs=runs)
        assert often.compiles("kind", seconds=0.002, rows=100, contractions=2, runs=runs)


def test_small_calls_compile_once_they_have_added_up_to_the_wait():
    kind = object()
    choices = [AUTO.compiles(kind, 0.002, rows=1, contractions=2, runs=0) for _ in range(200)]
    assert not choices[0] and choices[-1] and choices == sorted(choices)


@pytest.mark.parametrize("engine", ["numba", "repeatable", None, ["jit"]])
def test_an_unknown_engine_is_named(engine):
    with pytest.raises(ParameterError, match="Choose 'auto'"):
        Method.of(engine)
