"""One huge value in one sequence leaves the answers for the others alone."""

import numpy as np
import pytest

from dagmm import VectorQuantizer
from tests.estimators.test_classifier import TEST, TRAIN, left_to_right

pytestmark = pytest.mark.parametrize("huge", [-9999, 1e9, 9.97e36, 1e150])


def spoilt(sequences, value, row=0):
    first = sequences[0].copy()
    first[row, 0] = value
    return [first, *sequences[1:]]


@pytest.mark.parametrize("score_by", ["likelihood", "viterbi"])
def test_in_a_sequence_to_classify(huge, score_by):
    classifier = left_to_right(score_by=score_by).fit(*TRAIN)
    found = classifier.predict_log_proba(spoilt(TEST[0], huge, 2))
    np.testing.assert_allclose(found[1:], classifier.predict_log_proba(TEST[0][1:]), atol=1e-9)
    assert np.exp(found[0]).sum() == pytest.approx(1)


def test_in_another_class_of_the_training_set(huge):
    def scores(value):
        classifier = left_to_right(shrinkage=0.2).fit(spoilt(TRAIN[0], value), TRAIN[1])
        return classifier.models_["down"].log_likelihood(TEST[0], per="sequence")

    np.testing.assert_allclose(scores(huge), scores(np.nan), rtol=1e-9)


def test_in_a_frame_to_quantise(huge):
    quantizer = VectorQuantizer(5).fit(TRAIN[0])
    found = np.concatenate(quantizer.transform(spoilt(TEST[0], huge)))
    np.testing.assert_array_equal(found[1:], np.concatenate(quantizer.transform(TEST[0]))[1:])
    assert found[0] == (np.sign(huge) * quantizer.codebook_[0]).argmax()


def test_in_the_frames_of_a_codebook(huge):
    without = VectorQuantizer(5).fit([TRAIN[0][0][1:], *TRAIN[0][1:]])
    found = VectorQuantizer(5).fit(spoilt(TRAIN[0], huge))
    np.testing.assert_allclose(found.codebook_, without.codebook_)


def test_a_burst_of_them_is_a_cluster(huge):
    burst = np.full((8, 2), huge)
    codes = VectorQuantizer(2).fit_transform([*TRAIN[0], burst])
    assert set(codes[-1]).isdisjoint(np.concatenate(codes[:-1]))
