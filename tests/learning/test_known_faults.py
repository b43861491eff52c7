"""Faults that users of other libraries meet when they fit, each with its exact answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dagmm
from tests.learning.models import (
    EMIT,
    HMM,
    MOVE,
    ONE_STEP,
    START,
    assert_rising,
    flat,
    hmm,
    regimes,
    two_coins,
)


def test_a_row_with_no_counts_keeps_its_values():
    data = np.array([0, 0, 0, 1])
    model = two_coins(np.eye(2)).fit(data, **ONE_STEP)
    assert_allclose(model.params[MOVE], [[2 / 3, 1 / 3], [0.4, 0.6]], rtol=1e-12)
    assert model.log_likelihood(data) == pytest.approx(np.log(4 / 27), abs=1e-12)


def test_an_unused_state_keeps_its_parameters_and_is_reported():
    model = hmm(dagmm.Gaussian(), {"mean": [0, 1000], "cov": [1, 1]})
    model.fit(np.array([-1.0, 0, 1]), **ONE_STEP)
    assert_allclose(model.params[EMIT]["mean"], [0, 1000], atol=1e-12)
    assert_allclose(model.params[EMIT]["cov"], [2 / 3, 1], rtol=1e-12)
    assert model.report.unused_states == {"s": [1]}
    assert model.report.hidden == ["s"]


@pytest.mark.parametrize("method", ["em", "direct", "viterbi"])
def test_the_variance_floor_holds(method):
    data = np.full(4, 5.0)
    model = dagmm.Model(HMM, {"s": 1, "o": dagmm.Gaussian(min_variance=0.25)})
    model.fit(data, prior=0, method=method)
    assert_allclose(model.params[EMIT]["cov"], [0.25], rtol=1e-9)
    assert model.log_likelihood(data) == pytest.approx(-2 * np.log(np.pi / 2), abs=1e-8)


def test_the_iteration_cap_is_not_convergence():
    report = two_coins().fit(np.array([1, 1, 0, 1, 1, 1]), max_iter=1).report
    assert (report.converged, report.reason, len(report.history)) == (False, "iteration cap", 1)


def test_a_fall_is_not_convergence_and_is_undone():
    class Drifting(dagmm.Poisson):
        def estimate(self, mean):
            self.calls = getattr(self, "calls", 0) + 1
            return {"rate": mean * self.calls}

    data = np.array([3, 4, 5, 4])
    model = dagmm.Model("P(o[t])", {"o": Drifting()}, {"P(o[t])": {"rate": 1.0}}).fit(data, prior=0)
    assert (model.report.converged, model.report.reason) == (False, "objective fell")
    assert model.params["P(o[t])"]["rate"] == pytest.approx(4)


def test_parameters_set_by_hand_are_the_start():
    history = two_coins().fit(np.array([0, 1, 1]), prior=0).report.history
    assert history[0] == pytest.approx(np.log(0.0705), abs=1e-12)
    assert_rising(history)


def test_a_seed_fixes_the_result_and_the_global_generator_is_left_alone():
    def fitted(global_seed):
        np.random.seed(global_seed)  # noqa: NPY002
        before = np.random.get_state()[1].copy()  # noqa: NPY002
        model = dagmm.zoo.standard(2, dagmm.Gaussian()).fit(np.array([0, 0.1, 5, 5.1]), seed=3)
        assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002
        return model

    assert_array_equal(flat(fitted(1)), flat(fitted(2)))
    assert_allclose(np.sort(fitted(1).params[EMIT]["mean"]), [0.05, 5.05], rtol=1e-6)


@pytest.mark.parametrize(("prior", "expected"), [(0, -np.inf), (1, np.log(1 / 6))])
def test_a_declared_label_that_training_lacks(prior, expected):
    model = dagmm.zoo.standard(1, 3).fit(np.array([0, 0, 1]), prior=prior)
    assert model.log_likelihood(np.array([2])) == pytest.approx(expected)


@pytest.mark.parametrize("method", ["em", "direct"])
def test_a_frozen_entry_leaves_the_rest_its_share(method):
    model = dagmm.Model("P(o[t])", {"o": 3}, {"P(o[t])": [0.5, 0.25, 0.25]})
    freeze = [("P(o[t])", [True, False, False])]
    model.fit(np.array([0, 0, 1, 1, 1, 2]), prior=0, freeze=freeze, method=method)
    assert_allclose(model.params["P(o[t])"], [0.5, 0.375, 0.125], atol=1e-4 * (method != "em"))
    assert model.n_parameters == 1


def test_tied_rows_pool_their_counts():
    model = dagmm.zoo.standard(2, 2).tie(EMIT, across="s")
    model.fit({"s": [0] * 4 + [1] * 4, "o": [0, 0, 0, 1, 1, 1, 1, 1]}, prior=0)
    assert_allclose(model.params[EMIT], [[3 / 8, 5 / 8]] * 2, rtol=1e-12)
    assert model.n_parameters == 1 + 2 + 1


def test_a_variance_is_taken_about_a_frozen_mean():
    data = np.array([1.0, 3.0])
    model = hmm(dagmm.Gaussian(), {"mean": [0], "cov": [1]}, states=1)
    model.fit(data, prior=0, freeze=[(EMIT, "mean")])
    assert_allclose(model.params[EMIT]["cov"], [5], rtol=1e-12)
    assert model.aic(data) == pytest.approx(2 - 2 * model.log_likelihood(data))
    assert model.bic(data) == pytest.approx(np.log(2) - 2 * model.log_likelihood(data))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": -1}, "negative"),
        ({"prior": {EMIT: np.nan}}, "prior is nan"),
        ({"prior": {"P(x[t])": 1}}, "no factor"),
        ({"prior": {EMIT: [1, 2, 3]}}, r"shape \(3,\)"),
        ({"method": "EM"}, "method is 'EM'"),
        ({"max_iter": -1}, "max_iter"),
        ({"restarts": 1.5}, "restarts"),
        ({"tol": -1}, "tol"),
        ({"seed": "a"}, "seed"),
        ({"freeze": [(EMIT, "mean")]}, "no parameter 'mean'"),
        ({"freeze": [(EMIT, [True] * 3)]}, r"shape \(3,\)"),
        ({"freeze": [3]}, "freeze lists 3"),
    ],
)
def test_a_bad_option_is_named_and_changes_nothing(options, message):
    model = two_coins()
    with pytest.raises(dagmm.DagmmError, match=message):
        model.fit(np.array([0, 1, 1]), **options)
    assert_array_equal(flat(model), flat(two_coins()))


def test_impossible_training_data_is_located():
    with pytest.raises(dagmm.ImpossibleEvidence, match="t=1"):
        two_coins([[1, 0], [1, 0]]).fit(np.array([0, 1]))


@pytest.mark.parametrize("prior", [0, None])
def test_a_zero_left_by_a_fit_is_not_structural(prior):
    model = dagmm.zoo.standard(2, 2).fit({"s": [0, 0, 1], "o": [0, 0, 0]}, prior=0)
    model.fit({"s": [1, 0, 0, 1], "o": [1, 1, 1, 1]}, prior=prior)
    assert model.params[EMIT][:, 1].min() > 0.9
    assert np.isfinite(model.report.history).all()


@pytest.mark.parametrize("method", ["em", "direct", "viterbi"])
def test_an_interrupt_leaves_the_last_complete_iteration(method):
    _, data = regimes()
    start, seen = hmm(dagmm.Gaussian(), {"mean": [-1, 1], "cov": [9, 9]}), []

    def press_ctrl_c(objective):
        seen.append(objective)
        if len(seen) == 2:
            raise KeyboardInterrupt

    model = start.copy()
    with pytest.raises(KeyboardInterrupt):
        model.fit(data, method=method, progress=press_ctrl_c)
    assert (model.report.reason, model.report.history) == ("interrupted", seen)
    assert_array_equal(flat(model), flat(start.fit(data, method=method, max_iter=2)))


def test_a_bar_goes_to_standard_error_only_if_asked(capsys):
    two_coins().fit(np.array([0, 1, 1]))
    assert capsys.readouterr() == ("", "")
    two_coins().fit(np.array([0, 1, 1]), progress=True)
    out, err = capsys.readouterr()
    assert (out, "objective" in err) == ("", True)


def test_counting_takes_one_pass_and_leaves_unseen_rows_uniform():
    model = dagmm.Model(HMM, {"s": ["a", "b", "c"]}).fit(
        {"s": list("aab"), "o": list("xyy")}, prior=0
    )
    assert (model.report.reason, model.report.converged, model.report.hidden) == (
        "counted",
        True,
        [],
    )
    assert_allclose(model.params[START], [1, 0, 0])
    assert_allclose(model.params[MOVE], [[0.5, 0.5, 0], [1 / 3] * 3, [1 / 3] * 3])
    assert_allclose(model.params[EMIT], [[0.5, 0.5], [0, 1], [0.5, 0.5]])


def test_the_catch_all_label_learns_from_labels_seen_once():
    model = dagmm.Model(HMM, {"o": dagmm.Categorical(unknown="?")})
    words = ["the"] * 20 + [f"noun{i}" for i in range(20)]
    model.fit({"s": ["article"] * 20 + ["noun"] * 20, "o": words})
    article, noun = model.params[EMIT][:, model.labels["o"].index("?")]
    assert article < 0.01 and noun == pytest.approx(0.5, abs=0.01)


def test_a_family_that_ignores_a_tie_or_a_freeze_is_refused():
    class Careless(dagmm.Poisson):
        def update(self, params, statistics, prior, constraints):
            return super().update(params, statistics, prior, type(constraints)())

    model, counts = hmm(Careless(), {"rate": [1, 5]}), [0, 1, 0, 7, 9, 8]
    with pytest.raises(dagmm.Unsupported, match="tied or frozen"):
        model.fit(counts, freeze=[EMIT])
    with pytest.raises(dagmm.Unsupported, match="tied or frozen"):
        model.tie(EMIT, across="s").fit([*counts, 0], soft={"s": [[1, 0], [0, 1]] * 3 + [[1, 1]]})


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (f"{MOVE} P(x[t] | s[t]) P(o[t] | s[t], x[t])", dagmm.Gaussian()),
        (f"{MOVE} P(o[t] | s[t], x[t])", dagmm.Input()),
        (f"P(s[t] | s[t-1], x[t-1]) P(x[t] | s[t]) {EMIT}", dagmm.Gaussian()),
    ],
)
def test_a_real_parent_cannot_be_hidden(formula, family):
    model = dagmm.Model(formula, {"s": 2, "x": family, "o": dagmm.Gaussian()})
    with pytest.raises(dagmm.DagmmError, match="'x'"):
        model.fit({"x": regimes()[1], "o": regimes(seed=1)[1]}, hidden=["x"])


@pytest.mark.parametrize(
    "formula", [f"{HMM} P(x[t] | s[t])", f"{HMM} P(x[t] | s[t], x[t-1], o[t])"]
)
def test_a_hidden_real_variable_that_no_data_depends_on_changes_nothing(formula):
    data = {"x": regimes(seed=1)[1], "o": regimes()[1]}
    model = dagmm.Model(formula, {"s": 2, "x": dagmm.Gaussian(), "o": dagmm.Gaussian()})
    alone = dagmm.zoo.standard(2, dagmm.Gaussian()).fit(data["o"])
    model.fit(data, hidden=["x"])
    assert model.report.log_likelihood == pytest.approx(alone.report.log_likelihood, abs=1e-3)


@pytest.mark.parametrize("huge", [1e9, 1e15, 9.97e36, -1e140])
@pytest.mark.parametrize("place", [0, 150])
@pytest.mark.parametrize("prior", [0, None])
def test_a_huge_value_never_makes_the_objective_fall(huge, place, prior):
    path, values = regimes(300, (0, 4, 8), (1, 1, 1))
    values[place] = huge
    model = dagmm.zoo.standard(3, dagmm.Gaussian()).fit({"s": path, "o": values}, prior=prior)
    for state in {0, 1, 2} - {path[place]}:
        own = values[path == state]
        assert model.params[EMIT]["mean"][state] == pytest.approx(own.mean(), abs=1e-9)
        assert model.params[EMIT]["cov"][state] == pytest.approx(own.var(), rel=0.01)
    assert_rising(model.fit(values, prior=prior).report.history)
    assert model.report.converged
