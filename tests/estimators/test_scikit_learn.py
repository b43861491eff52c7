"""The estimators in scikit-learn's own checks and meta-estimators."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.exceptions import DataConversionWarning
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from dagmm import DataError, SequenceClassifier, SparseNetwork, Tagger, VectorQuantizer, zoo
from tests.estimators.test_classifier import TEST, TRAIN, left_to_right

SENTENCES = [line.split() for line in ["a cat", "a dog", "cats nap", "the cat naps"]] * 2
TAGS = [list(tags) for tags in ["DN", "DN", "NV", "DNV"]] * 2
CASES = {
    "tagger": (Tagger("hmm"), SENTENCES, TAGS),
    "classifier": (left_to_right(), *TRAIN),
    "network": (SparseNetwork(epochs=20), np.eye(2)[[0, 1] * 20], ["a", "b"] * 20),
}
# These take a matrix's columns for features. To the classifier a row is a sequence, of any length.
ABOUT_COLUMNS = {
    "check_classifier_data_not_an_array",
    "check_classifiers_train",
    "check_complex_data",
    "check_dtype_object",
    "check_estimators_empty_data_messages",
    "check_fit2d_predict1d",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "excused"),
    [(SparseNetwork(), set()), (left_to_right(fit_options={"max_iter": 2}), ABOUT_COLUMNS)],
    ids=["network", "classifier"],
)
def test_scikit_learns_checks(estimator, excused):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"] for r in results if r["status"] == "failed"} <= excused


@pytest.mark.parametrize(("estimator", "X", "y"), CASES.values(), ids=CASES)
def test_arguments_have_scikit_learns_names(estimator, X, y):
    fitted = clone(estimator).fit(X=X, y=y)
    assert fitted.score(X=X, y=y) == 1
    assert list(fitted.predict(X=X)) == y
    assert len(fitted.predict_proba(X=X)) == len(y)


@pytest.mark.parametrize("form", [list, pd.Series])
@pytest.mark.parametrize("count", [2, 4])
def test_held_out_tags_come_back_in_order(form, count):
    """With four folds, some hold sentences of one length and some of two."""
    expected = []
    for train, test in KFold(count).split(SENTENCES):
        tagger = Tagger("hmm").fit([SENTENCES[i] for i in train], [TAGS[i] for i in train])
        expected += tagger.predict([SENTENCES[i] for i in test])
    found = cross_val_predict(Tagger("hmm"), form(SENTENCES), form(TAGS), cv=count)
    assert found.tolist() == expected
    assert cross_val_score(Tagger("hmm"), form(SENTENCES), form(TAGS), cv=2).tolist() == [1, 1]


def test_held_out_codes_and_probabilities():
    sequences, labels = TRAIN
    codes = VectorQuantizer(4).fit(X=sequences, y=labels).transform(X=sequences)
    assert list(map(len, np.asarray(codes))) == list(map(len, sequences))
    pipeline = make_pipeline(VectorQuantizer(4), SequenceClassifier(zoo.left_to_right(3, 4)))
    found = cross_val_predict(pipeline, sequences, labels, cv=2, method="predict_proba")
    assert np.array(["down", "up"])[found.argmax(axis=1)].tolist() == labels


@pytest.mark.parametrize(
    "wrap",
    [
        OneVsRestClassifier,
        lambda own: CalibratedClassifierCV(own, cv=2),
        lambda own: VotingClassifier([("a", own), ("b", own)], voting="soft"),
        lambda own: StackingClassifier([("a", own)], cv=2),
    ],
    ids=["one against the rest", "calibration", "voting", "stacking"],
)
def test_the_classifier_inside_meta_estimators(wrap):
    assert wrap(left_to_right()).fit(*TRAIN).score(*TEST) == 1


@pytest.mark.parametrize("odd", [0.5, np.float32(2.5), np.inf])
@pytest.mark.parametrize("name", CASES)
def test_measurements_are_not_classes(name, odd):
    estimator, X, y = CASES[name]

    def targets(first):
        values = [first, *[1.0] * (len(y) - 1)]
        return [[v] * len(x) for v, x in zip(values, X, strict=True)] if y is TAGS else values

    with pytest.raises(DataError, match=r"continuous|infinity"):
        clone(estimator).fit(X, targets(odd))
    assert clone(estimator).fit(X, targets(2.0)).classes_.tolist() == [1, 2]


def test_labels_may_be_a_table_of_one_column():
    with pytest.warns(DataConversionWarning):
        classifier = left_to_right().fit(TRAIN[0], pd.DataFrame({"label": TRAIN[1]}))
    assert classifier.score(*TEST) == 1


@pytest.mark.parametrize("switched_off", ["1", "0"])
def test_the_network_needs_neither_numba_nor_a_shared_cache(switched_off, tmp_path):
    program = """
import numpy as np, dagmm
X, y = np.eye(2)[[0, 1] * 20], [0, 1] * 20
assert dagmm.SparseNetwork(8, 0, 20, random_state=0).fit(X, y).score(X, y) == 1
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": switched_off, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-W", "error", "-c", program], env=environment, check=True)
    assert not list(tmp_path.iterdir())
