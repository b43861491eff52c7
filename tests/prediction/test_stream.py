import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dagmm
from dagmm import zoo
from tests.strategies import Case, draw_sequence, random_spec

CLOSE = {"rtol": 0, "atol": 1e-9}
LENGTH, FAR = 16, 30


def long_case(spec, rng):
    """A sequence that goes on well past the streamed rows, with gaps wherever they may be."""
    data = draw_sequence(spec, LENGTH + FAR, rng)
    for name, variable in spec.variables.items():
        if variable.size and not variable.input:
            data[name][
                rng.random(1 if variable.static else LENGTH + FAR).repeat(
                    LENGTH + FAR if variable.static else 1
                )
                < 0.6
            ] = np.nan
    return Case(spec, [LENGTH + FAR], data, {})


def smoothed_with_blank_future(model, case, rows):
    data = {name: column.copy() for name, column in case.data.items()}
    for name, variable in case.spec.variables.items():
        if not (variable.input or variable.static):
            data[name][rows:] = np.nan
    return model.smooth(data, engine="einsum")


def test_streams_equal_batches():
    checked = ahead = 0
    for seed in range(60):
        spec, lag = random_spec(seed, without=["reals"]), seed % 3
        case = long_case(spec, np.random.default_rng(seed))
        whole = {name: column[:LENGTH] for name, column in case.data.items()}
        print(seed, spec.formula, lag)
        try:
            stream = case.model.stream(lag, engine="einsum")
        except dagmm.Unsupported:
            assert "t+" in spec.formula or "[-" in spec.formula or "u[1]" in spec.formula
            continue
        endless = {name: replace(variable, end=None) for name, variable in spec.variables.items()}
        going_on = replace(spec, variables=endless).model()
        for t in range(LENGTH):
            answer = stream.update({name: column[t] for name, column in whole.items()})
            assert (answer is None) == (t < lag)
            if answer and t in (lag, 3, LENGTH - 1):
                expected = smoothed_with_blank_future(going_on, case, t + 1)
                for name, found in answer.items():
                    row = 0 if spec.variables[name].static else t - lag
                    assert_allclose(found, expected[name][row], **CLOSE)
        if case.model.log_likelihood(whole, engine="einsum") > -np.inf:
            expected = case.model.smooth(whole, engine="einsum")
            for name, found in stream.close().items():
                rows = [0] * lag if spec.variables[name].static else range(LENGTH - lag, LENGTH)
                assert_allclose(found, expected[name][list(rows)], **CLOSE)
        checked, ahead = checked + 1, ahead + ("t+" in spec.formula)
    assert checked > 30
    assert ahead > 3


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_bare_values_filter_like_a_batch(engine):
    model = zoo.standard(3, ["sun", "rain"]).randomize(0)
    x = ["sun", "rain", None, "rain", "sun"] * 4
    stream = model.stream(engine=engine)
    assert_allclose([stream.update(row)["s"] for row in x], model.filter({"o": x})["s"], **CLOSE)


def test_rows_of_a_table_drive_an_autoregression():
    model = zoo.autoregressive(2, order=2).randomize(0)
    table = pd.DataFrame({"o": np.random.default_rng(0).normal(size=12)})
    one_row_tables = [table[t : t + 1] for t in range(12)]
    for rows in (table.itertuples(), (row for _, row in table.iterrows()), one_row_tables):
        stream = model.stream()
        assert_allclose(
            [stream.update(row)["s"] for row in rows], model.filter(table)["s"], **CLOSE
        )


def test_vectors_stream():
    model = zoo.standard(2, dagmm.Gaussian(["a", "b"])).randomize(0)
    x = np.random.default_rng(0).normal(size=(6, 2))
    for rows in (x, [{"a": a, "b": b} for a, b in x], [{"o": row} for row in x]):
        stream = model.stream()
        assert_allclose([stream.update(row)["s"] for row in rows], model.filter(x)["s"], **CLOSE)


def test_a_state_far_behind_survives_in_constant_memory():
    model = zoo.left_to_right(2, dagmm.Gaussian())
    model.params["P(s[0])"] = [1, 0]
    model.params["P(s[t] | s[t-1])"] = [[0.9, 0.1], [0, 1]]
    model.params["P(o[t] | s[t])"] = {"mean": [0, 4], "cov": [1, 1]}
    stream, sizes = model.stream(engine="einsum"), []
    for value in np.repeat([0.0, 4.0, 0.0], [1, 200, 400]):
        answer = stream.update(value)
        sizes.append(len(pickle.dumps(stream)))
    assert answer["s"][0] > 0.999
    assert sizes[-1] < sizes[20] + 16


def test_a_refused_row_is_located_and_changes_nothing():
    model = zoo.standard(2, 3).randomize(0)
    model.params["P(o[t] | s[t])"] = [[0.5, 0.5, 0], [0.1, 0.9, 0]]
    stream, x = model.stream(), [0, 1] * 10
    for value in x:
        stream.update(value)
    with pytest.raises(dagmm.ImpossibleEvidence, match="t=20"):
        stream.update(2)
    with pytest.raises(dagmm.DataError, match="t=20"):
        stream.update(7)
    assert_allclose(stream.update(1)["s"], model.filter([*x, 1])["s"][-1], **CLOSE)
    stream.close()
    with pytest.raises(dagmm.ParameterError, match="closed"):
        stream.update(0)


@pytest.mark.parametrize(
    "formula", ["P(s[t] | s[t+1]) P(o[t] | s[t])", "P(s[t] | s[t-1]) P(o[t] | s[t], s[-1])"]
)
def test_a_past_that_depends_on_the_end_is_refused(formula):
    with pytest.raises(dagmm.Unsupported, match="distance to the end"):
        dagmm.Model(formula, {"s": 2, "o": 2}).randomize(0).stream()


def test_rows_that_change_their_form_are_read_like_any_data():
    variables = {"s": 2, "a": ["x", "y"], "n": dagmm.Poisson()}
    model = dagmm.Model("P(s[t] | s[t-1]) P(a[t] | s[t]) P(n[t] | s[t])", variables).randomize(0)
    usual = [{"s": None, "a": "x", "n": 1}, {"s": None, "a": "y", "n": 0.0}] * 3
    rows = [*usual, {"s": 1, "a": "x", "n": 2}, {"s": 0, "a": None, "n": np.nan}, *usual]
    rows += [{"a": "y", "n": count} for count in range(6)] + [{"n": 1, "s": 1, "a": "x"}]
    stream = model.stream()
    found = [stream.update(row)["s"] for row in rows]
    assert_allclose(found, model.filter(pd.DataFrame(rows))["s"], **CLOSE)
    for wrong in [{"n": -1}, {"n": np.inf}, {"a": "z"}]:
        with pytest.raises(dagmm.DataError, match="t=21"):
            stream.update(rows[-1] | wrong)
    assert_allclose(
        pickle.loads(pickle.dumps(stream)).update(rows[0])["s"], stream.update(rows[0])["s"]
    )


def test_an_undefined_term_is_refused_however_late_it_comes():
    variables = {"s": 2, "y": dagmm.Poisson(), "u": dagmm.Input()}
    model = dagmm.Model("P(s[t] | s[t-1]) P(y[t] | s[t]; ~ log(u[t]))", variables).randomize(0)
    stream = model.stream()
    for count in range(10):
        stream.update({"y": count, "u": 2.0})
    with pytest.raises(dagmm.DataError, match=r"log\(u\[t\]\).*t=10"):
        stream.update({"y": 1, "u": -2.0})


def test_a_variable_that_only_names_the_states_is_reported():
    formula = "P(s[t] | s[t-1]) P(o[t] | s[t]) odd[t] = s[t] % 2"
    model = dagmm.Model(formula, {"s": 3, "o": 2, "odd": 2}).randomize(0)
    stream, x = model.stream(), [0, 1, 1]
    assert_allclose([stream.update(o)["odd"] for o in x], model.filter(x)["odd"], **CLOSE)
