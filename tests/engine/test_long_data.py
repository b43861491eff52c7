"""Blocks, lanes, threads, guesses, checkpoints and sparse tables change no answer."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dagmm
from dagmm import zoo
from dagmm.engine import long_sequence
from dagmm.engine.jit import runner, windows
from dagmm.engine.runner import Underflow
from tests.benchmarks.problems import random_problem
from tests.engine.textbook import Textbook, log_densities
from tests.strategies import draw_sequence, random_spec

CLOSE = {"rtol": 1e-9, "atol": 1e-9}
TRANSITION = "P(s[t] | s[t-1])"


@pytest.fixture(autouse=True)
def attempts(monkeypatch):
    """Make a few thousand rows count as long, and record whether each guessed stretch stood."""
    monkeypatch.setattr(runner, "_CACHED_ENTRIES", 1)
    monkeypatch.setattr(runner, "_SHARE_WORK", 2**15)
    monkeypatch.setattr(long_sequence, "KEPT_BYTES", 2**17)
    monkeypatch.setenv("DAGMM_THREADS", "3")
    stood, attempt = [], windows.Windows._attempt

    def recorded(self, stretch):
        guess = attempt(self, stretch)
        stood.append(guess is not None)
        return guess

    monkeypatch.setattr(windows.Windows, "_attempt", recorded)
    return stood


def check_against_textbook(problem, densities=None):
    model, options = problem.model(), {"lengths": problem.lengths, "engine": "jit"}
    data, cuts = problem.values, np.cumsum(problem.lengths)[:-1]
    densities = log_densities(problem.emission, data) if densities is None else densities
    books = [Textbook(problem.start, problem.transition, d) for d in np.split(densities, cuts)]
    scores = model.log_likelihood(data, "sequence", **options)
    assert_allclose(scores, [book.log_likelihood for book in books], rtol=1e-11)
    smoothed = np.concatenate([book.smoothed for book in books])
    assert_allclose(model.smooth(data, **options)["s"], smoothed, **CLOSE)
    decoded = model.decode(data, **options)
    assert_allclose(decoded.log_probs, [book.best for book in books], rtol=1e-11)
    for book, path in zip(books, np.split(decoded["s"], cuts), strict=True):
        assert_allclose(book.path_score(path), book.best, rtol=1e-11)

    counts = sum(book.move_counts() for book in books)
    step = {"max_iter": 1, "tol": 0, "prior": 0}
    fitted = model.copy().fit(data, **step, **options)
    used = counts.sum(1) > 1e-6
    expected = counts[used] / counts[used].sum(1, keepdims=True)
    assert_allclose(fitted.params[TRANSITION][used], expected, rtol=1e-7, atol=1e-9)
    if "mean" in problem.emission:
        twin = model.copy().fit(data, **step, lengths=problem.lengths, engine="einsum")
        for name, values in twin.params["P(o[t] | s[t])"].items():
            assert_allclose(fitted.params["P(o[t] | s[t])"][name], values, rtol=1e-7, atol=1e-9)
    return books


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(("states", "output"), [(3, "mixture"), (11, "full"), (67, "categorical")])
def test_dense_models_match_the_textbook(states, output, ragged, attempts):
    check_against_textbook(random_problem(states, output, 2000 if ragged else 6000, ragged))
    assert ragged or (attempts and all(attempts))


def test_a_wrong_guess_is_run_again(attempts):
    """Over a long run of gaps a sticky chain forgets nothing, so guesses there are wrong."""
    transition = np.full((3, 3), 0.002) + np.eye(3) * 0.994
    problem = random_problem(3, "gaussian", 15_000, False, transition=transition)
    problem.start = np.full(3, 1 / 3)
    densities = log_densities(problem.emission, problem.values)
    for gap in (slice(1000, 2400), slice(9990, 10_400)):
        problem.values[gap], densities[gap] = np.nan, 0
    (book,) = check_against_textbook(problem, densities)
    filtered = problem.model().filter(problem.values, engine="jit")["s"]
    assert_allclose(filtered, book.filtered, **CLOSE)
    assert any(attempts) and not all(attempts)


def test_many_threads_leave_each_stretch_room_for_its_warm_up(monkeypatch):
    attempt, shortest = windows.Windows.attempt, []

    def checked(self, stretch):
        assert stretch.size >= self.warm_up  # or the kernel would run outside its arrays
        shortest.append(stretch.size / self.warm_up)
        return attempt(self, stretch)

    monkeypatch.setattr(windows.Windows, "attempt", checked)
    monkeypatch.setattr(runner, "_SHARE_WORK", 2**10)
    monkeypatch.setenv("DAGMM_THREADS", "128")
    check_against_textbook(random_problem(3, "gaussian", 6000, False))
    assert min(shortest) < 2


def test_an_underflow_on_the_way_back_counts_nothing_twice(monkeypatch):
    backward, calls = long_sequence.LongSequence._backward, []

    def underflows_once(self, *arguments):
        calls.append(self)
        if len(calls) == 2:
            raise Underflow
        return backward(self, *arguments)

    problem = random_problem(3, "gaussian", 6000, False)
    step = {"max_iter": 1, "tol": 0, "engine": "jit"}
    expected = problem.model().fit(problem.values, **step).params[TRANSITION]
    monkeypatch.setattr(long_sequence.LongSequence, "_backward", underflows_once)
    found = problem.model().fit(problem.values, **step).params[TRANSITION]
    assert len(calls) > 2
    assert_allclose(found, expected, **CLOSE)


def test_a_band_that_never_forgets_matches_the_textbook(attempts):
    band = sum(np.eye(45, k=k) * p for k, p in enumerate([0.99, 0.007, 0.003]))
    band /= band.sum(1, keepdims=True)
    check_against_textbook(random_problem(45, "gaussian", 4500, False, transition=band))


@pytest.mark.parametrize("seed", range(100, 100 + int(os.environ.get("DAGMM_TEMPLATES", 3))))
def test_the_engines_agree_on_long_data_from_random_templates(seed):
    spec = random_spec(seed, without=["statics", "positions", "end"])
    rng = np.random.default_rng(seed)
    data, model = draw_sequence(spec, 4500, rng), spec.model()
    discrete = [name for name, v in spec.variables.items() if v.size and not v.input]
    unobserved = discrete[:2]
    data[unobserved[-1]][rng.random(4500) < 0.05] = np.nan
    print(spec.formula)

    def answers(engine):
        options = {"hidden": unobserved[:-1], "engine": engine}
        smoothed = model.smooth(data, **options)
        step = model.copy().fit(data, max_iter=2, tol=0, **options)
        return [
            model.log_likelihood(data, "step", **options),
            *(smoothed[name] for name in unobserved),
            model.decode(data, unobserved, **options).log_prob,
            step.report.history,
        ]

    for found, expected in zip(answers("jit"), answers("einsum"), strict=True):
        assert_allclose(found, expected, **CLOSE)


def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    model = zoo.output_dependent(3, 5).randomize(0)
    data = model.sample(20_000, seed=0)[["o"]].astype(float)
    data[::97] = np.nan

    def answers(threads):
        monkeypatch.setenv("DAGMM_THREADS", threads)
        draws = model.sample_posterior(data, 1, seed=0, engine="jit")["s"]
        return model.log_likelihood(data), model.smooth(data)["s"], draws

    for alone, shared in zip(answers("1"), answers("5"), strict=True):
        assert_allclose(alone, shared, rtol=1e-10, atol=1e-10)


def test_an_impossible_row_deep_in_a_long_sequence_is_named():
    model = zoo.standard(3, 3).randomize(0)
    model.params["P(o[t] | s[t])"] = [[0.9, 0.1, 0], [0.5, 0.5, 0], [0.2, 0.8, 0]]
    data = np.random.default_rng(0).integers(2, size=9000)
    data[7001] = 2
    assert model.log_likelihood(data, engine="jit") == -np.inf
    with pytest.raises(dagmm.ImpossibleEvidence, match="t=7001"):
        model.decode(data, engine="jit")


def test_a_subclass_with_its_own_density_is_not_compiled_as_its_parent():
    class Doubled(dagmm.Gaussian):
        def log_density(self, prepared, values, inputs):
            return super().log_density(prepared, values, inputs) + np.log(2)

    data = np.linspace(-1, 1, 50)
    plain, doubled = (
        zoo.standard(3, family()).randomize(0).log_likelihood(data, engine="jit")
        for family in (dagmm.Gaussian, Doubled)
    )
    assert_allclose(doubled - plain, 50 * np.log(2))


def test_a_model_with_no_discrete_variable_runs_compiled():
    model = dagmm.Model("P(y[t] | y[t-1])", {"y": dagmm.Gaussian()}, condition_on={"y": 1})
    model.params["P(y[t] | y[t-1])"] = {"intercept": 1, "slope": [0.5], "cov": 1}
    y = np.random.default_rng(0).normal(size=20_000)
    expected = -0.5 * ((y[1:] - 1 - 0.5 * y[:-1]) ** 2 + np.log(2 * np.pi)).sum()
    assert_allclose(model.log_likelihood(y, engine="jit"), expected, rtol=1e-12)
    ahead = model.forecast([0, 4.0], 2, engine="jit")["y"]
    assert_allclose(ahead.mean, [3, 2.5], atol=0.05)
