"""The shipped series are those that statsmodels ships."""

import numpy as np
from statsmodels.datasets import nile
from statsmodels.tsa.regime_switching.tests import test_markov_regression as theirs

from dagmm import datasets


def test_the_nile():
    ours, expected = datasets.nile(), nile.load_pandas().data
    assert ours.index.year.tolist() == expected["year"].tolist()
    assert ours["volume"].tolist() == expected["volume"].tolist()


def test_the_funds_rate():
    ours = datasets.fedfunds()
    assert [str(quarter) for quarter in ours.index[[0, -1]]] == ["1954Q3", "2010Q4"]
    np.testing.assert_allclose(ours, np.c_[theirs.fedfunds, theirs.ogap, theirs.inf], atol=1e-6)
