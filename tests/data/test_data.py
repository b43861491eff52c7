"""Every form of data gives the same answer."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dagmm
from dagmm import DataError, Gaussian, Model
from dagmm.data.tables import columns
from tests.data.reading import coded, sequences, w
from tests.worked_example import HMM, W

WHOLE, GAPPY = -2.652142569, -1.569256123  # of 0, 1, 1 and of 0, a gap, 1
SMOOTHED = [0.214893617, 0.822127660, 0.863829787]


NUMBER_FORMS = {
    "list": list,
    "tuple": tuple,
    "floats": lambda x: np.array(x, float),
    "objects": lambda x: np.array(x, object),
    "one column": lambda x: np.array(x, float)[:, None],
    "masked": lambda x: np.ma.masked_invalid(np.array(x, float)),
    "dict": lambda x: {"o": x, "note": "ignored", "other": [1]},
    "series": lambda x: pd.Series(x, dtype="Int64"),
    "pandas": lambda x: pd.DataFrame({"o": x}),
    "pandas nullable": lambda x: pd.DataFrame({"o": x}, dtype="boolean"),
    "polars": lambda x: pl.DataFrame({"o": x}),
    "arrow": lambda x: pa.table({"o": x}),
    "records": lambda x: pd.DataFrame({"o": x}).to_records(),
    "ragged": lambda x: np.array([x, [None]], object),
    "list of one": lambda x: [x],
    "list of a table": lambda x: [pd.DataFrame({"o": x})],
}
TEXT_FORMS = {
    "list": lambda x: x,
    "pandas": pd.DataFrame,
    "pandas object": lambda x: pd.DataFrame(x, dtype=object),
    "pandas nullable": lambda x: pd.DataFrame(x, dtype="string"),
    "pandas category": lambda x: pd.DataFrame(x, dtype="category"),
    "polars": pl.DataFrame,
    "polars categorical": lambda x: pl.DataFrame(x).cast(pl.Categorical),
    "arrow": pa.table,
    "arrow chunks": lambda x: pa.table(
        {k: pa.chunked_array([v[:1], v[1:]], "string") for k, v in x.items()}
    ),
    "arrow dictionary": lambda x: pa.table(
        {k: pa.array(["unused", *v], "string").dictionary_encode()[1:] for k, v in x.items()}
    ),
}


@pytest.mark.parametrize("form", NUMBER_FORMS.values(), ids=NUMBER_FORMS)
def test_every_form_of_numbers_scores_alike(form):
    assert w().log_likelihood(form([0, 1, 1])) == pytest.approx(WHOLE, abs=1e-9)
    assert w().log_likelihood(form([0, None, 1])) == pytest.approx(GAPPY, abs=1e-9)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", ">i4", "i8", "u8", "f4", bool])
def test_arrays_of_any_type(dtype):
    assert sequences(w(), np.array([0, 0, 1, 0, 1], dtype)[::2]) == [[0, 1, 1]]


def test_integers_at_the_ends_of_their_range():
    model = Model(HMM, {"s": 2, "o": [127, -128, 2**63 - 1, 2**63 - 2]})
    assert sequences(model, np.array([-128, 127], "i1")) == [[1, 0]]
    assert sequences(model, np.array([2**63 - 1, -128])) == [[2, 1]]
    assert sequences(model, pl.Series([2**63 - 2, None])) == [[3, -1]]


@pytest.mark.parametrize("form", TEXT_FORMS.values(), ids=TEXT_FORMS)
@settings(max_examples=15)
@given(
    rows=st.lists(
        st.tuples(st.sampled_from(["z", "y", "07", "7"]), st.sampled_from(["a", "bb", None])),
        min_size=1,
    )
)
def test_grouping_text_matches_a_plain_loop(form, rows):
    rows = [("y", "a"), *rows]
    expected = {}
    for id_, label in rows:
        expected.setdefault(id_, []).append({"bb": 0, "a": 1, None: -1}[label])
    table = form({"id": [row[0] for row in rows], "o": [row[1] for row in rows]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "BLOCK", 3)
        assert sequences(w(["bb", "a"]), table, by="id") == list(expected.values())
        assert coded(w(["bb", "a"]), table, by="id").dataset.ids == list(expected)


@pytest.mark.parametrize("form", TEXT_FORMS.values(), ids=TEXT_FORMS)
def test_a_missing_id_is_an_error(form):
    with pytest.raises(DataError, match="'id' is missing at row 2"):
        coded(w(["a", "b"]), form({"id": ["x", "x", None], "o": ["a", "b", "b"]}), by="id")


@pytest.mark.parametrize(
    ("labels", "data", "expected"),
    [
        (list("ab"), "abb", [[0, 1, 1]]),
        (list("aβ"), "aβ" * 200, [[0, 1] * 200]),
        (list("ab"), ["a", "b", None], [[0, 1, -1]]),
        (list("ab"), ["a", "ab", "b"], [[0], [0, 1], [1]]),
        (list("ab"), np.array(["b", "a"]), [[1, 0]]),
        (list("ab"), [{"o": "ab"}, pl.DataFrame({"o": ["b"]})], [[0, 1], [1]]),
        (["a", "b", "gap"], ["ab", "ba"], [[0, 1], [1, 0]]),
        (["walk", "shop"], ["shop", "walk"], [[1, 0]]),
        (["walk", "shop"], [["shop"], ["walk"]], [[1], [0]]),
        ([(0, 1), (1, 0)], [(1, 0), (0, 1)], [[1, 0]]),
        (["1", 1], [np.array([1]), np.array(["1"])], [[1], [0]]),
        (2, [np.array([1]), np.array([[0.0], [1.0]]), pd.Series([1])], [[1], [0, 1], [1]]),
        (2, [{"o": np.array([1])}, {"o": [0, 1]}], [[1], [0, 1]]),
        (2, np.array([[[0], [1]], [[1], [1]]]), [[0, 1], [1, 1]]),
    ],
)
def test_what_a_list_or_string_means(labels, data, expected):
    assert sequences(Model(HMM, {"s": 2, "o": labels}), data) == expected


@pytest.mark.parametrize(
    "data",
    [
        np.array([[1, 2], [np.nan, np.nan]]),
        [[1, 2], None],
        {"o": [[1, 2], [None, pd.NA]]},
        {"unused": [0], "b": [2, None], "a": [1, None]},
        pd.DataFrame({"b": [2, None], "a": [1, None]}),
        pd.DataFrame({"b": [2, None], "a": [True, None]}).convert_dtypes(),
        pa.table({"b": [2, None], "a": [True, None]}),
        pd.DataFrame({"o": [np.array([1, 2]), None]}),
        pl.DataFrame({"o": [[1, 2], None]}),
        pa.table({"o": [[1, 2], None]}),
    ],
)
def test_vectors(data):
    found = sequences(Model(HMM, {"s": 2, "o": Gaussian(["a", "b"])}), data)
    np.testing.assert_array_equal(found, [[[1, 2], [np.nan, np.nan]]])


def test_a_bare_column_belongs_to_the_only_output():
    assert list(coded(Model("P(z[t] | z[t-1]) P(x[t] | z[t])", {"x": 2}), [1]).dataset.columns) == [
        "x"
    ]
    assert list(coded(Model("P(s[t] | o[t-1]) P(o[t] | s[t])", {"o": 2}), [1]).dataset.columns) == [
        "o"
    ]
    with pytest.raises(DataError, match="any of 'a', 'b'"):
        coded(Model("P(s[t]) P(a[t] | s[t]) P(b[t] | s[t])"), [1])


def test_own_codes_and_floats_are_not_copied():
    codes, reals = np.array([0, 1, 1]), np.array([0.5, 1.5])
    assert np.shares_memory(coded(w(), codes).dataset.columns["o"], codes)
    assert np.shares_memory(coded(Model(HMM, {"o": Gaussian()}), reals).dataset.columns["o"], reals)


@pytest.mark.parametrize("make", [lambda n: "ab" * n, lambda n: np.tile([0.0, np.nan], n)])
def test_reading_needs_little_beyond_the_codes(make):
    data = make(10**6)
    model = w(list("ab") if isinstance(data, str) else 2)
    tracemalloc.start()
    coded(model, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7 * len(data)


@pytest.fixture
def shuffled():
    """Two sequences, 0 1 1 and 0 0 0, interleaved and out of time order."""
    rows = [
        ("b", 1, 2, 1),
        ("b", 2, 1, 0),
        ("b", 1, 0, 0),
        ("b", 2, 0, 0),
        ("b", 1, 1, 1),
        ("b", 2, 2, 0),
    ]
    return pd.DataFrame(rows, columns=["who", "trial", "time", "o"], index=list("uvwxyz"))


@pytest.mark.parametrize(
    "times",
    [
        lambda t: t,
        lambda t: pd.to_datetime(t, unit="D", utc=True),
        lambda t: t.map({0: "a", 1: "b", 2: "c"}),
        lambda t: pd.Categorical.from_codes(t, ["Mon", "Tue", "Fri"], ordered=True),
    ],
)
def test_results_line_up_with_the_input(shuffled, times):
    table = shuffled.assign(time=times(shuffled["time"]))
    before = table.copy()
    options = {"by": ["who", "trial"], "order": "time"}
    smoothed = w().smooth(table, **options)
    np.testing.assert_allclose(smoothed["s"][[2, 4, 0], 1], SMOOTHED, rtol=1e-8)
    assert smoothed.sequences == [("b", 1), ("b", 2)]
    np.testing.assert_allclose(smoothed.split()[0]["s"][:, 1], SMOOTHED, rtol=1e-8)
    assert list(smoothed.split()[0].to_frame().index) == ["w", "y", "u"]
    assert smoothed.to_frame().loc["w", "s=1"] == pytest.approx(SMOOTHED[0])
    steps = w().log_likelihood(table, per="step", **options)
    assert steps[[2, 4, 0]].sum() == pytest.approx(WHOLE)
    decoded = w(s=["off", "on"]).decode(table, **options)
    assert decoded.to_frame()["s"].to_dict() == dict(
        zip("uvwxyz", ["on", "off", "off", "off", "on", "off"], strict=True)
    )
    assert decoded.split()[0].log_prob == pytest.approx(-3.226656012)
    pd.testing.assert_frame_equal(table, before)


def test_a_list_of_tables_keeps_their_indexes(shuffled):
    parts = [shuffled[:2], shuffled[2:]]
    for tables in parts, [parts[0], parts[1][["o"]]]:
        decoded = w().decode(tables)
        assert decoded.sequences == [0, 1]
        assert decoded.to_frame().index.equals(shuffled.index)


@pytest.mark.parametrize(
    "labels",
    [["07", 7], [2.5, 1.0], [1, 2.5], [False, True], [(0, 1), (1, 0)], [2**63, -1], ["a", "b"]],
)
def test_labels_come_back_with_their_types(labels):
    decoded = w(s=labels).decode([0, 1, 1])
    for found in decoded["s"].tolist(), decoded.to_frame()["s"].tolist():
        assert [(type(x), x) for x in found] == [(type(labels[i]), labels[i]) for i in (0, 1, 1)]


def test_other_variables_are_computed_on_demand():
    smoothed = pickle.loads(pickle.dumps(w().smooth([[0, None, 1], [1]])))
    assert list(smoothed) == ["s"]
    hidden = 0.397694524
    assert smoothed.split()[0]["o"][1, 1] == pytest.approx(0.1 * (1 - hidden) + 0.7 * hidden)
    np.testing.assert_allclose(smoothed["o"][[0, 2, 3], 1], [0, 1, 1], atol=1e-12)
    with pytest.raises(dagmm.DagmmError, match="Choose from: 's', 'o'"):
        smoothed["state"]
    with pytest.raises(dagmm.DagmmError, match="one variable's name"):
        smoothed[["s"]]


def test_joint_posterior_of_a_factor():
    start, moves, emits = map(np.array, W.values())
    joint = np.einsum("i,i,ij,j->ij", start, emits[:, 0], moves, emits[:, 1])
    pair = w().smooth_joint([0, 1], "P(s[t] | s[t-1])")[1]
    np.testing.assert_allclose(pair, joint / joint.sum(), rtol=1e-12)
    np.testing.assert_allclose(w().smooth_joint([0, 1], ["s[t]", "s[t-1]"])[1], pair.T, rtol=1e-12)


def test_static_variables():
    model = Model("P(c) P(o[t] | c)", {"c": ["x", "why"], "o": 2})
    model.params = {"P(c)": [0.5, 0.5], "P(o[t] | c)": [[0.9, 0.1], [0.2, 0.8]]}
    table = pd.DataFrame({"id": [5, 3, 5], "c": [None, None, "why"], "o": [1, 0, 1]})
    assert sequences(model, table, "c", by="id") == [[1, 1], [-1]]
    for one in "why", ["why"]:
        assert sequences(model, {"c": one, "o": [0, 1, 1]}, "c") == [[1, 1, 1]]
    decoded = model.decode(table, by="id", hidden="c")
    assert decoded["c"].tolist() == ["why", "x"]
    assert decoded.to_frame()["c"].tolist() == ["why", "x", "why"]
    for weights in [[0, 1], [1, 0], [0, 1]], [[0, 1], [1, 0]]:
        score = model.log_likelihood(table, by="id", hidden="c", soft={"c": weights})
        assert score == pytest.approx(np.log(0.5 * 0.8**2 * 0.5 * 0.9))
    with pytest.raises(DataError, match=r"two values in one sequence.*row 0"):
        model.log_likelihood(table.assign(c=["x", "x", "why"]), by="id")


def test_soft_evidence_follows_its_rows(shuffled):
    weights = np.eye(2)[shuffled["o"]]
    options = {"by": "trial", "order": "time"}
    soft = w().log_likelihood(shuffled.drop(columns="o"), soft={"o": weights}, **options)
    assert soft == pytest.approx(w().log_likelihood(shuffled, **options), rel=1e-12)


def test_a_variable_is_hidden_in_the_tables_that_lack_it():
    data = [{"s": [0, 1], "o": [0, 1]}, {"o": [1]}]
    assert sequences(w(), data, "s") == [[0, 1], [-1]]


def test_the_sequence_column():
    table = pd.DataFrame({"sequence": [0, 0, 1], "o": [0, 1, 1]})
    with pytest.raises(DataError, match="by='sequence'"):
        coded(w(), table)
    assert sequences(w(), table, by=False) == [[0, 1, 1]]
    assert sequences(w(), table, lengths=[2, 1]) == sequences(w(), [table[:2], table[2:]])


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (["b", "a", None, "b"], ["a", "b"]),
        ([10.0, np.nan, 2.0], [2, 10]),
        (["07", 7, "7.0"], [7, "07", "7.0"]),
        (list(range(20)) * 3, list(range(20))),
        (pd.Series(["b", "a"], dtype=pd.CategoricalDtype(["z", "b", "a"])), ["a", "b"]),
    ],
)
def test_labels_are_learnt_in_sorted_order(column, labels):
    found = Model("P(o[t])").fit({"o": column}).labels["o"]
    assert [(type(x), x) for x in found] == [(type(x), x) for x in labels]


@pytest.mark.parametrize(
    ("column", "family"),
    [([0.5, 1.25, 3.0], "Gaussian")]
    + [(np.random.default_rng(0).poisson(rate, 400), "Poisson") for rate in (4, 8, 20, 500)],
)
def test_numbers_need_a_family(column, family):
    model = Model(HMM, {"s": 2})
    with pytest.raises(DataError, match=f"dagmm.{family}"):
        model.fit(column)
    assert "o" not in model.labels


def test_earthquake_counts_need_a_family(real_data):
    table = pd.read_csv(real_data / "earthquakes" / "earthquakes.csv")
    with pytest.raises(DataError, match="Poisson"):
        Model("P(s[t] | s[t-1]) P(count[t] | s[t])", {"s": 2}).fit(table)


def test_an_unseen_value_is_rare_with_one_warning():
    model = Model("P(o[t])").fit("aab", prior=0)
    with pytest.warns(UserWarning, match="'o'") as caught:
        assert model.log_likelihood(["axy", "zb"]) == pytest.approx(np.log(2 / 9 * 1e-6**3))
    assert [warning.filename for warning in caught] == [__file__]


def test_an_unseen_value_can_have_a_label():
    model = Model("P(o[t])", {"o": dagmm.Categorical(unknown="?")}).fit("aab?", prior=0)
    assert model.log_likelihood("ax") == pytest.approx(np.log(1 / 8))


def test_a_declared_symbol_absent_from_training():
    assert Model("P(o[t])", {"o": 3}).fit([0, 0, 1], prior=0).log_likelihood([2]) == -np.inf
    smoothed = Model("P(o[t])", {"o": 3}).fit([0, 0, 1], prior=1)
    assert smoothed.log_likelihood([2]) == pytest.approx(np.log(1 / 6))


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (np.array(["a", "", ""]), ["a", ""]),
        (pa.array([2**62 + 1, 2**62, 2**62, None]), [2**62 + 1, 2**62]),
        (pa.array(["ab", "c", "c"], pa.string_view()), ["ab", "c"]),
    ],
)
def test_unusual_columns_keep_their_values(column, labels):
    assert w(labels).log_likelihood(column) == pytest.approx(WHOLE)
    table = pa.table({"id": column[:3], "o": [0, 1, 1]})
    assert w().smooth(table, by="id").sequences == labels


def test_sequences_of_different_dtypes_keep_large_labels_apart():
    parts = [np.array([2**62 + 1]), np.array([2**62], np.uint64), np.array([np.nan])]
    assert sequences(w([2**62 + 1, 2**62]), parts) == [[0], [1], [-1]]
