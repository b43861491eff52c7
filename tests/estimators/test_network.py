import numpy as np
import pytest
from scipy.sparse import csr_array

from dagmm import ParameterError, SparseNetwork


def test_it_learns_a_conjunction_whatever_the_units():
    bits = np.random.default_rng(0).integers(2, size=(600, 2))
    indicators, parity = np.hstack([bits, 1 - bits]) * [1e-4, 1, 1e4, 1], bits.sum(axis=1) % 2
    network = SparseNetwork(dropout=0, epochs=10, random_state=0).fit(indicators, parity)
    assert network.score(csr_array(indicators), parity) == 1


def test_without_dropout_its_probabilities_are_the_frequencies():
    rng = np.random.default_rng(0)
    table = np.array([[0.5, 0.3, 0.2], [0.05, 0.15, 0.8]])
    kinds = rng.integers(2, size=6000)
    drawn = (rng.random((6000, 1)) > table.cumsum(axis=1)[kinds]).sum(axis=1)
    pairs = np.array([["a", "x"], ["a", "y"], ["b", "y"]])
    network = SparseNetwork(dropout=0, random_state=0).fit(np.eye(2)[kinds], pairs[drawn])
    np.testing.assert_array_equal(network.classes_, pairs)
    np.testing.assert_allclose(network.predict_proba(np.eye(2)), table, atol=0.04)


@pytest.mark.parametrize("options", [{"hidden": 0}, {"dropout": 1}, {"epochs": 0.5}])
def test_bad_options_are_named(options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        SparseNetwork(**options).fit(np.eye(2), [0, 1])
