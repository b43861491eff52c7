"""SequenceClassifier and VectorQuantizer."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import dagmm
from dagmm import DataError, Gaussian, ParameterError, SequenceClassifier, VectorQuantizer, zoo

CHAIN = "P(o[t] | o[t-1])"


def ramps(count, seed):
    """Two classes with the same frames, in opposite orders."""
    rng = np.random.default_rng(seed)
    labels = ["up", "down", "up"] * count
    levels = [np.linspace(-2, 2, rng.integers(6, 12))[:: 1 if c == "up" else -1] for c in labels]
    return [x[:, None] + rng.normal(0, 0.4, (len(x), 2)) for x in levels], labels


TRAIN, TEST = ramps(6, 0), ramps(4, 1)


def left_to_right(family=None, **options):
    return SequenceClassifier(zoo.left_to_right(3, family or Gaussian()), **options)


@pytest.mark.parametrize("score_by", ["likelihood", "viterbi"])
def test_scores_are_hmmlearns_and_probabilities_follow_bayes_rule(score_by):
    classifier = left_to_right(score_by=score_by).fit(*TRAIN)
    sequences = [*TEST[0], np.zeros((1, 2))]
    expected = []
    for label in "down", "up":
        params, peer = classifier.models_[label].params, GaussianHMM(3)
        peer.startprob_, peer.transmat_ = params["P(s[0])"], params["P(s[t] | s[t-1])"]
        peer.means_, peer.covars_ = (params["P(o[t] | s[t])"][name] for name in ("mean", "cov"))
        best = score_by == "viterbi"
        expected.append([peer.decode(s)[0] if best else peer.score(s) for s in sequences])
    np.testing.assert_allclose(classifier.log_likelihood(sequences).T, expected, rtol=1e-9)
    posterior = softmax(np.transpose(expected) + np.log([1 / 3, 2 / 3]), axis=1)
    np.testing.assert_allclose(classifier.predict_proba(sequences), posterior, rtol=1e-6)
    assert classifier.predict(TEST[0]).tolist() == TEST[1]


def test_each_class_is_counted_from_its_own_sequences_over_one_alphabet():
    model = dagmm.Model(CHAIN)
    classifier = SequenceClassifier(model, {"prior": 1}).fit(["aab", "cc", "ab"], [7, "7", 7])
    assert classifier.classes_.tolist() == [7, "7"]
    assert [m.labels["o"] for m in classifier.models_.values()] == [["a", "b", "c"]] * 2
    np.testing.assert_allclose(classifier.models_[7].params[CHAIN][0], [2 / 6, 3 / 6, 1 / 6])
    assert classifier.predict(["c", "a"]).tolist() == ["7", 7]
    assert model.labels == {}
    with pytest.warns(UserWarning, match="never saw") as caught:
        assert classifier.predict(["ccz"]).tolist() == ["7"]
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("prior", "expected"),
    [(None, [1 / 3, 2 / 3]), ("uniform", [0.5, 0.5]), ({"y": 1, "x": 3}, [0.75, 0.25])],
)
def test_the_prior_decides_when_the_models_agree(prior, expected):
    classifier = SequenceClassifier(dagmm.Model(CHAIN), {"prior": 0}, class_prior=prior)
    found = classifier.fit(["ab"] * 3, ["x", "y", "y"]).predict_proba(["ab"])
    np.testing.assert_allclose(found, [expected])


@pytest.mark.parametrize("score_by", ["likelihood", "viterbi"])
def test_a_sequence_may_be_impossible_in_some_classes_but_not_in_all(score_by):
    classifier = SequenceClassifier(zoo.standard(2), {"prior": 0}, score_by=score_by)
    classifier.fit(["aab", "ccb"], ["x", "y"])
    np.testing.assert_array_equal(classifier.predict_proba(["aa", "cc"]), np.eye(2))
    with pytest.raises(dagmm.ImpossibleEvidence, match="Sequence 1 "):
        classifier.predict(["aa", "ac"])


def drifting(count, seed):
    """Channel 0 tells the classes apart. Channel 1 is still, at a level that is new each time."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 6
    frames = rng.normal(0, [0.3, 1e-3], (count, 8, 2))
    return list(frames + np.column_stack([labels, rng.normal(size=count)])[:, None]), labels


def test_shrinkage_rescues_channels_that_stayed_still_and_has_no_units():
    (sequences, labels), test = drifting(18, 0), drifting(120, 1)
    model = zoo.left_to_right(1, Gaussian())
    plain = SequenceClassifier(model, shrinkage=None).fit(sequences, labels)
    shrunk = SequenceClassifier(model).fit(sequences, labels)
    assert shrunk.score(*test) > plain.score(*test) + 0.05
    rescaled = clone(shrunk).fit([s * [1e5, 1e-5] for s in sequences], labels)
    found = rescaled.predict_proba([s * [1e5, 1e-5] for s in test[0]])
    np.testing.assert_allclose(found, shrunk.predict_proba(test[0]), atol=1e-6)


def test_shrinkage_is_declined_where_small_variances_tell_the_classes_apart():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    sequences = [rng.normal(0, [0.01, 0.03, 1][label], 30) for label in labels]
    classifier = SequenceClassifier(zoo.standard(1, Gaussian())).fit(sequences[:30], labels[:30])
    assert classifier.shrinkage_ < 1e-4
    assert classifier.score(sequences[30:], labels[30:]) == 1


def test_the_floor_is_a_share_of_the_pooled_variance_unless_the_family_has_its_own():
    def covariances(family):
        fitted = left_to_right(family, shrinkage=0.5).fit(*TRAIN).models_["up"]
        return fitted.params["P(o[t] | s[t])"]["cov"]

    frames = pd.DataFrame(np.concatenate(TRAIN[0]))
    by_class = frames.groupby(np.repeat(TRAIN[1], list(map(len, TRAIN[0]))))
    pooled = ((frames - by_class.transform("mean")) ** 2).mean()
    np.testing.assert_allclose(covariances(Gaussian()), [pooled / 2] * 3)
    np.testing.assert_allclose(covariances(Gaussian(min_variance=9)), 9)


@pytest.mark.parametrize(
    "model",
    [
        zoo.left_to_right(2, Gaussian(covariance="full")),
        zoo.left_to_right(2, Gaussian(covariance="spherical")),
        zoo.left_to_right(2, dagmm.GaussianMixture(2, covariance="full")),
        dagmm.Model("P(o[t] | o[t-1])", {"o": Gaussian()}),
    ],
    ids=["full", "spherical", "mixture", "autoregression"],
)
def test_any_model_serves(model):
    assert SequenceClassifier(model, score_by="viterbi").fit(*TRAIN).score(*TEST) == 1


def test_tables_with_gaps_constant_columns_and_hidden_columns():
    def tables(sequences):
        found = [pd.DataFrame(s, columns=["x", "y"]).assign(z=5.0, s=99) for s in sequences]
        found[0].loc[1, "x"] = np.nan
        return found

    classifier = left_to_right(Gaussian(["x", "y", "z"]), fit_options={"hidden": ["s"]})
    assert classifier.fit(tables(TRAIN[0]), TRAIN[1]).score(tables(TEST[0]), TEST[1]) == 1


def test_a_codebook_pipeline_is_searched_cloned_and_pickled():
    pipeline = make_pipeline(VectorQuantizer(), SequenceClassifier(zoo.left_to_right(3)))
    search = GridSearchCV(pipeline, {"vectorquantizer__size": [1, 6]}, cv=2).fit(*TRAIN)
    assert search.best_params_ == {"vectorquantizer__size": 6}
    best = search.best_estimator_
    assert best.score(*TEST) == 1
    for twin in clone(best).fit(*TRAIN), pickle.loads(pickle.dumps(best)):
        np.testing.assert_allclose(twin.predict_proba(TEST[0]), best.predict_proba(TEST[0]))


@pytest.mark.parametrize(
    ("options", "sequences", "labels", "error", "message"),
    [
        ({"model": "P(o[t])"}, *TRAIN, ParameterError, "dagmm.Model"),
        ({"fit_options": {"maxiter": 3}}, *TRAIN, ParameterError, "Did you mean 'max_iter'"),
        ({"score_by": "path"}, *TRAIN, ParameterError, "score_by"),
        ({"shrinkage": -1}, *TRAIN, ParameterError, "shrinkage"),
        ({"class_prior": {"up": 1}}, *TRAIN, ParameterError, "each of 'down', 'up'"),
        ({}, TRAIN[0], TRAIN[1][1:], DataError, "Found 17 items in labels"),
        ({}, TRAIN[0][:2], ["up", None], DataError, "sequence 1 is missing"),
        ({}, [], [], DataError, "empty"),
        ({}, [0.5, 1.5], ["up", "down"], DataError, "rows of one sequence"),
    ],
)
def test_bad_input_to_the_classifier_is_named(options, sequences, labels, error, message):
    with pytest.raises(error, match=message):
        left_to_right().set_params(**options).fit(sequences, labels)


def test_a_frame_gets_the_nearest_entry_in_standard_units_on_the_columns_that_it_has():
    sequences = [s * [1000, 0.001] for s in TRAIN[0]]
    quantizer = VectorQuantizer(5).fit(sequences)
    deviations = np.concatenate(sequences).std(axis=0)
    sequences[0][::2, 1] = np.nan
    for frames, codes in zip(sequences, quantizer.transform(sequences), strict=True):
        offsets = (frames[:, None] - quantizer.codebook_.to_numpy()) / deviations
        np.testing.assert_array_equal(codes, np.nansum(offsets**2, axis=2).argmin(axis=1))


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame])
def test_real_and_discrete_columns_share_a_codebook(form):
    frames = {"x": [0.0, 0.0, 9.0, 9.0] * 3, "kind": list("abab") * 3, "still": [0.1] * 12}
    quantizer = VectorQuantizer().fit([form(frames)])
    (codes,) = quantizer.transform([form(frames)])
    assert sorted(codes[:4]) == [0, 1, 2, 3]
    assert codes.tolist() == codes[:4].tolist() * 3
    (new,) = quantizer.transform([form({"still": [7.0, 7.0], "kind": ["b", "?"], "x": [8.0, 1.0]})])
    assert new[0] == codes[3]
    assert new[1] in codes[:2]


def test_numbers_can_be_named_as_labels_and_columns_left_out():
    frames = {"key": [1, 2, 50], "id": [7, 8, 9]}
    quantizer = VectorQuantizer(columns=["key"], discrete=["key"]).fit([frames])
    assert quantizer.codebook_.columns.tolist() == ["key=1", "key=2", "key=50"]


def test_bad_input_to_the_quantizer_is_named():
    quantizer = VectorQuantizer(2).fit(TRAIN[0])
    for sequences, message in (
        ([np.ones((2, 3))], "3 columns"),
        ([np.ones((2, 2)), np.ones((2, 3))], "Cannot join"),
        ([np.ones((1, 2)), np.array([[0, 0], [0, np.inf]])], "sequence 1, position t=1"),
        ([np.full((1, 2), np.nan)], "no value"),
        ([{"x": [1.0]}], "no column 0"),
        ([{0: [1.0], 1: [1.0]}, {0: [1.0]}], "columns differ"),
        (np.ones((4, 2)), "single array"),
    ):
        with pytest.raises(DataError, match=message):
            quantizer.transform(sequences)
    with pytest.raises(ParameterError, match="size"):
        VectorQuantizer(0).fit(TRAIN[0])
    for use in VectorQuantizer().transform, left_to_right().predict:
        with pytest.raises(NotFittedError):
            use(TRAIN[0])


def test_the_quantizer_reads_strings_of_symbols():
    first, second = VectorQuantizer(4).fit_transform(["aab", "ba"])
    assert first.tolist() == [second[1], second[1], second[0]]
    assert second[0] != second[1]


def test_the_quantizer_neither_guesses_a_frame_nor_takes_measurements_for_labels():
    with pytest.raises(DataError, match="t=1 has no value, or only labels that fit never saw"):
        VectorQuantizer(2).fit(["aab"]).transform(["az"])
    for column in [0.5, "n/a", 1.5], pd.date_range("2020", periods=3):
        with pytest.raises(DataError, match="Column 'x' holds"):
            VectorQuantizer(2).fit([{"x": column}])
    prices = VectorQuantizer(2).fit([{"x": [Decimal("0.5"), Decimal("9.5")]}])
    assert sorted(prices.codebook_["x"]) == [0.5, 9.5]
