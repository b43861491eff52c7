"""Every slip in the data gives an error that says where."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dagmm
from dagmm import DataError, Gaussian, Input, Model
from tests.data.reading import coded, w
from tests.worked_example import HMM

REAL = Model(HMM, {"s": 2, "o": Gaussian().with_shape(())})
DRIVEN = Model("P(o[t] | o[t-1], x[t])", {"o": Gaussian(), "x": Input()})
COUNTS = Model("P(o[t] | o[t-1])", {"o": dagmm.Poisson()})
NAMED = Model(
    "P(state[t] | state[t-1]) P(count[t] | state[t])", {"state": 2, "count": dagmm.Poisson()}
)
GIVEN = Model("P(o[t] | o[t-1]) P(x[t] | o[t])", {"o": 2, "x": 2}, condition_on={"o": 1})


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (DRIVEN, {"o": [1, 2], "x": [1, None]}, "'x' is missing at row 1.*an Input"),
        (COUNTS, {"o": [np.nan, 2]}, "'o' is missing at row 0.*a real parent"),
        (GIVEN, [{"o": o, "x": [0, 0]} for o in ([0, None], [None, 1])], "missing at row 2"),
    ],
)
def test_a_gap_that_a_factor_reads_is_named(model, data, message):
    for call in (model.copy().randomize(0).log_likelihood, model.copy().fit):
        with pytest.raises(DataError, match=message):
            call(data)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (w(), np.array([0, 2]), {}, r"'o' is 2 at row 1 \(sequence 0, position t=1\)"),
        (w(), np.array([0, -1]), {}, "is -1 at row 1"),
        (w(), [0, "1"], {}, "is '1' at row 1"),
        (w(), [0, 0.5], {}, "is 0.5 at row 1"),
        (w(), np.array([0, np.inf]), {}, "is inf at row 1"),
        (
            w(),
            {"id": list("aba"), "o": [0, 1, 5]},
            {"by": "id"},
            r"row 2 \(sequence 'a', position t=1",
        ),
        (w(), np.arange(200_000) / 2, {}, "is 0.5 at row 1"),
        (w(), np.arange(200_000) // 99_999, {}, "is 2 at row 199998"),
        (w(), np.zeros((3, 2), int), {}, r"shape \(3, 2\)"),
        (w(), {"o": [[0, 1], [1, 0]]}, {}, "cannot be a label"),
        (w(), [], {}, "empty"),
        (w(), "", {}, "empty"),
        (w(), pd.DataFrame({"o": []}), {}, "empty"),
        (w(), [[0], []], {}, "Sequence 1 has 0 rows"),
        (w(), {}, {}, "no column"),
        (w(), pd.DataFrame({"o": [0]}).groupby("o"), {}, "Cannot read"),
        (w(), pl.LazyFrame({"o": [0]}), {}, "Cannot read a LazyFrame"),
        (w(), None, {}, "Cannot read None"),
        (w(), [[0], 1], {}, "mixes"),
        (Model(HMM), ["sunny", "cloudy", "sunny"], {}, "labels or sequences of letters"),
        (w(), {"s": pd.Series([0, 1]), "o": pd.Series([0, 1])[::-1]}, {}, "different orders"),
        (w(), [{"o": [0]}, [1]], {}, "mixes"),
        (w(), pd.DataFrame([[0, 1]], columns=["o", "o"]), {}, "two columns of one name"),
        (w(), {"s": [0], "o": [0, 1]}, {}, "'o' has 2 rows, but 's' has 1"),
        (w(), {"O": [0]}, {}, "no column 'o'.*Rename 'O'"),
        (w(), {"s": [0]}, {}, r"hidden=\['o'\]"),
        (w(), {"S ": [0], "o": [0]}, {}, "Rename 'S '"),
        (w(), [{"o": [0]}, {"oo": [0]}], {}, "no column 'o'"),
        (w(), [0], {"hidden": ["z"]}, "hidden= cannot apply to 'z'"),
        (w(), {"id": [1], "o": [0]}, {"by": "idd"}, "Did you mean 'id'"),
        (w(), {"id": [1, np.nan], "o": [0, 1]}, {"by": "id"}, "missing at row 1"),
        (w(), {"t": [1, None], "o": [0, 1]}, {"order": "t"}, "missing at row 1"),
        (w(), {"t": [1, "a"], "o": [0, 1]}, {"order": "t"}, "cannot be compared"),
        (w(), [0, 1], {"lengths": [1, 2]}, "add up to 3, but the data has 2"),
        (w(), [0, 1], {"lengths": [3, -1]}, "Sequence 1 has -1"),
        (w(), [0, 1], {"lengths": [1.5, 0.5]}, "whole numbers"),
        (w(), [[0], [1]], {"lengths": [1, 1]}, "marked twice"),
        (w(), [0, 1], {"soft": {"s": [[1, 1]]}}, r"\(1, 2\), but needs \(2, 2\)"),
        (w(), [0, 1], {"soft": {"s": [[1, 1], [-1, 1]]}}, "at row 1"),
        (w(), [0, 1], {"soft": {"s": [[1, 1], [np.nan, 1]]}}, "at row 1"),
        (REAL, np.array([0, np.nan, -np.inf]), {}, "infinite at row 2"),
        (REAL, pd.DataFrame({"o": ["1", "n/a"]}), {}, "'n/a' at row 1"),
        (REAL, np.zeros((3, 2)), {}, r"\(3, 2\), but \(3,\)"),
        (REAL, np.array([1j]), {}, "real number"),
        (REAL, [np.zeros((1, 2)), np.zeros((1, 3))], {}, "shape of a row"),
        (DRIVEN, {"o": [1, 2]}, {}, "no column 'x'"),
        (NAMED, {"sttae": [0], "count": [1]}, {}, "Rename 'sttae'"),
        (NAMED, {"date": [0, 1], "count": [1, 1.5]}, {}, "'count' at row 1.*whole number"),
    ],
)
def test_errors_say_where(model, data, options, message):
    with pytest.raises(DataError, match=message):
        coded(model, data, **options)


def test_hidden_excuses_a_near_match():
    data = {"states": [0], "count": [1]}
    assert list(coded(NAMED, data, hidden=["state"]).dataset.columns) == ["count"]


CELLS = (
    st.none() | st.integers(-1, 2) | st.floats() | st.sampled_from(["a", "ab", "", b"a", 10**400])
)
NAMES = st.sampled_from(["s", "o", "id", "sequence"])
JUNK = st.recursive(
    CELLS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(NAMES, inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(max_examples=400)
@given(
    st.sampled_from(
        [w(), REAL, Model(HMM), Model("P(s) P(o[t] | s)", {"s": 2, "o": Gaussian(["o", "id"])})]
    ),
    JUNK,
    st.dictionaries(
        st.sampled_from(["by", "order", "lengths", "hidden", "soft"]), NAMES | JUNK, max_size=1
    ),
)
def test_any_junk_is_read_or_refused(model, data, options):
    try:
        dataset = coded(model, data, learn=True, **options).dataset
    except dagmm.DagmmError:
        return
    assert all(len(column) == dataset.rows for column in dataset.columns.values())


def test_errors_name_the_step_that_makes_a_table_readable():
    with pytest.raises(DataError, match="reset_index"):
        w().smooth(pd.DataFrame({"o": [0], "id": [1]}).set_index("id"), by="id")
    with pytest.raises(DataError, match="collect"):
        w().smooth(pl.LazyFrame({"o": [0]}))
    with pytest.raises(DataError, match="'n/a' at row 1"):
        Model("P(o[t])", {"o": Gaussian()}).fit(["1.5", "n/a"])
