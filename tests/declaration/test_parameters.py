"""Declaring a model, and reading, assigning and tying its parameters."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dagmm
from dagmm import Categorical, FormulaError, Gaussian, Input, Model, ParameterError
from tests.worked_example import EMITS, HMM, MOVES, START, W


@pytest.fixture
def w():
    return Model(HMM, {"s": 2, "o": 2}, W)


def random_table(*shape):
    return np.random.default_rng(0).dirichlet(np.ones(shape[-1]), shape[:-1])


def test_a_formula_alone_lists_its_factors():
    model = Model("P(s[t]|s[t-1],s[t-2]) * P(o[t-1]|s[t])  # a lead")
    assert set(model.factors) == {
        *("P(s[0])", "P(s[1] | s[0])", "P(s[t] | s[t-1], s[t-2])"),
        *("P(o[t] | s[t+1])", "P(o[-1])"),
    }
    assert model.labels == {}
    assert len(model.params) == 0


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"ss": 2}, "Did you mean 's'"),
        ({"o": "gaussian"}, r"dagmm.Gaussian\(\)"),
        ({"o": Gaussian}, "parentheses"),
        ({"o": 2.5}, "Give a count"),
        (["s", "o"], "Give a dict"),
    ],
)
def test_wrong_declarations(variables, message):
    with pytest.raises(FormulaError, match=message):
        Model(HMM, variables)


def test_a_huge_table_is_refused_unless_it_could_be_sparse():
    with pytest.raises(dagmm.TooLarge, match=r"P\(s\[t\] \| s\[t-1\], s\[t-2\]\)"):
        Model("P(s[t] | s[t-1], s[t-2])", {"s": 20_000})
    with pytest.raises(dagmm.TooLarge, match=r"P\(s\[t\] \| s\[t-1\]\).*a sparse table"):
        Model("P(s[t] | s[t-1])", {"s": 20_000}).randomize(0)


def test_the_key_orders_the_axes_at_any_shift():
    model = Model("P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t])", {"s": 2, "o": 3})
    table = random_table(3, 2, 2)
    model.params["P( s[t+4]|o[t+3],s[t+3] )"] = table
    np.testing.assert_array_equal(model.params["P(s[t] | s[t-1], o[t-1])"], table.swapaxes(0, 1))
    np.testing.assert_array_equal(model.params["P(s[t] | o[t-1], s[t-1])"], table)


def test_the_key_orders_real_parents_too():
    variables = {"s": 2, "y": Gaussian(["a", "b"]), "x": Input()}
    model = Model("P(s[t]) P(y[t] | x[t], s[t], y[t-1])", variables)
    slope = np.arange(12.0).reshape(2, 2, 3)
    values = {"intercept": np.zeros((2, 2)), "slope": slope, "cov": np.ones((2, 2))}
    model.params["P(y[t] | y[t-1], x[t], s[t])"] = values
    found = model.params["P(y[t] | x[t], s[t], y[t-1])"]["slope"]
    np.testing.assert_array_equal(found, slope[..., [2, 0, 1]])


def test_the_model_keeps_its_own_read_only_copy(w):
    table = np.array(W[MOVES])
    w.params[MOVES] = table
    table[0] = 0
    for model in w, copy.deepcopy(w), pickle.loads(pickle.dumps(w)):
        np.testing.assert_array_equal(model.params[MOVES], W[MOVES])
        with pytest.raises(ValueError, match="read-only"):
            model.params[MOVES][0, 0] = 1


@pytest.mark.parametrize(
    "clone", [Model.copy, copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_copies_are_independent(w, clone):
    w.log_likelihood([0])
    twin = clone(w)
    w.params[START] = [0, 1]
    assert twin.log_likelihood([0, 1, 1]) == pytest.approx(-2.652142569)


def test_a_copy_without_parameters_learns_labels_afresh():
    fresh = Model("P(o[t])").fit("ab").copy(params=False)
    assert len(fresh.params) == 0
    assert fresh.fit("xyz").labels == {"o": ["x", "y", "z"]}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (MOVES, [[0.5, 0.5]], r"shape \(1, 2\), but needs \(2, 2\)"),
        (MOVES, [[0.5, 0.5], [0.5, 0.4]], r"sums to 0.9 where s\[t-1\] = 1"),
        (MOVES, [[0.5, 0.5], [1.5, -0.5]], "negative"),
        (MOVES, [[0.5, 0.5], [np.inf, 0]], "sums to inf"),
        (MOVES, [[0.5, 0.5], [np.nan, 1]], "NaN"),
        (MOVES, [[0.5, 0.5], [1]], "array of numbers"),
        (MOVES, "stationary", "not the start"),
        (MOVES, {"mean": [0, 1]}, "no parameter 'mean'"),
        (START, "uniform", "array of numbers"),
        ("P(o[t] | s[t-1])", np.eye(2), r"Choose from: 'P\(o\[t\] \| s\[t\]\)'"),
    ],
)
def test_a_refused_assignment_changes_nothing(w, key, value, message):
    before = w.definition
    with pytest.raises(ParameterError, match=message):
        w.params.update({EMITS: np.eye(2), key: value})
    assert w.definition is before


def test_rounded_rows_are_scaled_to_one(w):
    w.params[START] = [0.333333, 0.666666]
    np.testing.assert_allclose(w.params[START], [1 / 3, 2 / 3], rtol=1e-15)


def test_allowed_is_enforced():
    model = Model(HMM, {"s": Categorical(2, allowed="left-to-right"), "o": 2})
    with pytest.raises(ParameterError, match=r"s\[t-1\] = 1, s\[t\] = 0"):
        model.params[MOVES] = W[MOVES]


def test_wrong_shapes_are_named_and_the_round_trip_changes_nothing():
    model = Model(HMM, {"s": 2, "o": Gaussian()}, {START: "stationary", MOVES: W[MOVES]})
    with pytest.raises(ParameterError, match=r"\(2, 3\), but needs \(2, 2\)"):
        model.params[EMITS] = {"mean": np.zeros((2, 2)), "cov": np.ones((2, 3))}
    model.params[EMITS] = {"mean": np.eye(2), "cov": np.full((2, 2), 1 / 3)}
    before = model.log_likelihood(np.eye(2)), model.n_parameters
    for factor in model.factors:
        model.params[factor] = model.params[factor]
    assert (model.log_likelihood(np.eye(2)), model.n_parameters) == before


def test_one_named_parameter_can_be_set_alone():
    model = Model(HMM, {"s": 2, "o": Gaussian()})
    with pytest.raises(ParameterError, match="is empty"):
        model.params[EMITS] = {}
    with pytest.raises(ParameterError, match="positive"):
        model.params[EMITS] = {"cov": [1, 0]}
    model.params[EMITS] = {"mean": [0, 1]}
    assert list(model.params[EMITS]) == ["mean"]
    model.params[EMITS]["cov"] = [1, 1]
    model.params[EMITS]["mean"] = [2, 3]
    model.params[EMITS] = {"cov": [4, 5]}
    assert {k: v.tolist() for k, v in model.params[EMITS].items()} == {
        "mean": [2, 3],
        "cov": [4, 5],
    }
    with pytest.raises(ParameterError, match="positive"):
        model.params[EMITS]["cov"] = [1, 0]


def test_sizes_follow_from_the_first_assignment():
    assert Model(HMM, params={EMITS: random_table(2, 3)}).labels == {"s": [0, 1], "o": [0, 1, 2]}
    model = Model("P(y[t] | x[t])", {"y": Gaussian(), "x": Input()})
    model.params["P(y[t] | x[t])"] = {"intercept": 0, "slope": [1, 2, 3], "cov": 1}
    score = model.log_likelihood({"y": [6], "x": np.ones((1, 3))})
    assert score == pytest.approx(-np.log(2 * np.pi) / 2)


def test_missing_parameters_are_named(w):
    del w.params[MOVES]
    assert MOVES not in w.params
    with pytest.raises(ParameterError, match=r"P\(s\[t\] \| s\[t-1\]\)"):
        w.log_likelihood([0, 1])


def test_assigned_zeros_are_structural(w):
    w.params[MOVES] = [[0.5, 0.5], [0, 1]]
    assert w.randomize(0).fit([1, 0, 1, 0], prior=5).params[MOVES][1, 0] == 0
    w.params[MOVES] = W[MOVES]
    assert w.randomize(0).params[MOVES].all()


def test_a_stationary_start_follows_the_transitions():
    model = Model(HMM, {"s": 2}, {START: "stationary", MOVES: W[MOVES]})
    np.testing.assert_allclose(model.params[START], [2 / 3, 1 / 3], rtol=1e-14)
    model.params[MOVES] = [[1, 1e-200], [0.5, 0.5]]
    np.testing.assert_allclose(model.params[START], [1, 2e-200], rtol=1e-14)
    model.params[MOVES] = [[0.5, 0.5], [0, 1]]
    assert model.params[START].tolist() == [0, 1]
    with pytest.raises(ParameterError, match="no single stationary"):
        model.params[MOVES] = np.eye(2)
    model.params[START] = [0, 1]
    model.params[MOVES] = W[MOVES]
    assert model.params[START].tolist() == [0, 1]


def test_a_stationary_start_of_second_order_with_a_static_parent():
    moves = random_table(3, 2, 3, 3)
    params = {
        "P(s[t] | s[t-2], c, s[t-1])": moves,
        "P(s[0] | c)": "stationary",
        "P(s[1] | s[0], c)": "stationary",
    }
    model = Model("P(c) P(s[t] | s[t-1], c, s[t-2])", {"s": 3, "c": 2}, params)
    pair = np.einsum("ci,cij->cij", model.params["P(s[0] | c)"], model.params["P(s[1] | c, s[0])"])
    np.testing.assert_allclose(np.einsum("cij,icjk->cjk", pair, moves), pair, rtol=1e-12)


def test_a_driven_chain_has_no_stationary_start():
    with pytest.raises(ParameterError, match="its own past"):
        Model("P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t])", params={START: "stationary"})


def test_tied_factors_stay_equal():
    keys = [f"P({name}[t] | s[t])" for name in "abc"]
    model = Model("P(s[t]) " + " ".join(keys), dict.fromkeys("sabc", 2), {keys[1]: W[EMITS]})
    model.tie(keys[0], keys[1]).tie(keys[1], keys[2])
    np.testing.assert_array_equal(model.params[keys[2]], W[EMITS])
    model.params[keys[0]] = np.eye(2)
    np.testing.assert_array_equal(model.randomize(1).params[keys[2]], np.eye(2))


def test_a_tie_across_some_states():
    model = Model("P(s[t]) P(o[t-1] | s[t])", {"s": list("xyz"), "o": Gaussian()})
    key = "P(o[t-1] | s[t])"
    model.params[key] = {"mean": [1, 2, 3], "cov": [4, 5, 6]}
    model.tie(key, parameter="cov", across="s[t]", states=["z", "x"])
    assert {k: v.tolist() for k, v in model.params[key].items()} == {
        "mean": [1, 2, 3],
        "cov": [4, 5, 4],
    }
    with pytest.raises(ParameterError, match="tied across"):
        model.params[key]["cov"] = [4, 5, 6]


@pytest.mark.parametrize(
    ("factors", "options", "message"),
    [
        ([MOVES], {}, "needs two factors"),
        ([MOVES, START], {}, r"\(2, 2\) and \(2,\)"),
        ([EMITS], {"across": "o"}, "one discrete parent"),
        ([EMITS], {"across": "s", "parameter": "cov"}, "no parameter 'cov'"),
        ([EMITS], {"across": "s", "states": [0, 2]}, "labels of 's'"),
    ],
)
def test_wrong_ties(w, factors, options, message):
    with pytest.raises(ParameterError, match=message):
        w.tie(*factors, **options)


def test_scoring_needs_no_heavy_or_optional_library():
    script = f"""
import sys, dagmm
print(dagmm.Model({HMM!r}, {{"s": 2, "o": 2}}, {W!r}).log_likelihood([0, 1, 1]))
print(*sorted({{name.partition(".")[0] for name in sys.modules}}))
"""
    score, modules = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert float(score) == pytest.approx(-2.652142569)
    heavy = "dask hmmlearn matplotlib narwhals networkx numba pandas pgmpy pydantic scipy sklearn"
    assert not set(heavy.split()) & set(modules.split())


def test_every_export_resolves():
    assert all(getattr(dagmm, name) for name in dir(dagmm))
    assert not hasattr(dagmm, "no_such_name")


def test_a_tie_cannot_override_allowed():
    model = Model(MOVES, {"s": Categorical(2, allowed="left-to-right")}).randomize(0)
    with pytest.raises(ParameterError, match="rules out"):
        model.tie(MOVES, across="s")


def test_a_tied_factor_takes_its_size_from_the_other():
    model = Model("P(a[t]) P(b[t])", {"a": Gaussian(), "b": Gaussian()}).tie("P(a[t])", "P(b[t])")
    model.params["P(a[t])"] = {"mean": [0, 0], "cov": [1, 1]}
    with pytest.raises(dagmm.DataError, match=r"\(1, 2\) is needed"):
        model.log_likelihood({"a": [[0, 0]], "b": [[0, 0, 0]]})


def test_tied_factors_must_learn_labels_of_one_size():
    with pytest.raises(ParameterError, match="cannot be tied"):
        Model("P(a[t]) P(b[t])").tie("P(a[t])", "P(b[t])").fit({"a": "xy", "b": "uu"})


def test_pandas_values_are_matched_by_label():
    model = Model(HMM, {"s": ["wet", "dry"], "o": [1, 0]})
    model.params[START] = pd.Series({"dry": 0.25, "wet": 0.75})
    model.params[MOVES] = pd.DataFrame([[0.6, 0.4], [0.2, 0.8]], ["dry", "wet"], ["dry", "wet"])
    model.params[EMITS] = pd.DataFrame(W[EMITS])  # the default index names nothing
    assert {key: table.tolist() for key, table in model.params.items()} == W
