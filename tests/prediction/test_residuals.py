import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import dagmm
from dagmm import zoo
from tests.strategies import random_case


def predicted_levels(table):
    for t in range(table.length):
        logs = table.log_weights(t - 1)
        mean, variance = table.spec.conditional(("y", t), table.length, table.values)
        levels = stats.norm.cdf(table.values["y", t], mean, variance**0.5)
        yield np.sum(np.exp(logs - np.logaddexp.reduce(logs)) * levels)


def test_residuals_match_enumeration():
    checked = 0
    for case in map(random_case, range(150)):
        if "y" in case.data and all(t.log_likelihood() > -np.inf for t in case.enumerations):
            print(case.spec.formula, case.spec.variables)
            found = case.model.residuals(case.data, engine="einsum", **case.options)["y"]
            expected = [level for table in case.enumerations for level in predicted_levels(table)]
            assert_allclose(stats.norm.cdf(found), expected, rtol=0, atol=1e-9)
            checked += 1
    assert checked > 30


@pytest.mark.parametrize(
    "family",
    [
        dagmm.Gaussian(["a", "b"]),
        dagmm.GaussianMixture(2),
        dagmm.Poisson(),
        dagmm.Gamma(zeros=True),
        dagmm.VonMises(),
    ],
    ids=repr,
)
def test_the_true_model_leaves_white_noise(family):
    model = zoo.standard(3, family).randomize(0)
    data = model.sample(500, sequences=6, seed=1, engine="einsum")
    found = model.residuals(data, by="sequence", hidden=["s"], seed=0, engine="einsum").to_frame()
    for _, scores in found.items():
        assert stats.kstest(scores, "norm").pvalue > 0.001
        assert abs(scores.autocorr()) < 0.07


def test_a_count_takes_the_middle_of_its_step():
    model = dagmm.Model("P(o[t])", {"o": dagmm.Poisson()}, {"P(o[t])": {"rate": 3.0}})
    counts = np.array([0, 2, 7])
    middle = stats.poisson.cdf(counts, 3) - stats.poisson.pmf(counts, 3) / 2
    assert_allclose(model.residuals(counts)["o"], stats.norm.ppf(middle), rtol=0, atol=1e-9)


def test_labels_have_no_residuals():
    with pytest.raises(dagmm.DataError, match="ordered values"):
        zoo.standard(2, 2).randomize(0).residuals([0, 1])


@pytest.mark.parametrize(
    ("family", "params", "value", "expected"),
    [
        (dagmm.Gaussian(), {"mean": 1, "cov": 4}, 61, 30),
        (dagmm.Gaussian(), {"mean": 1, "cov": 4}, -59, -30),
        (dagmm.GaussianMixture(1), {"weight": [1], "mean": [0], "cov": [1]}, 12, 12),
        (dagmm.Gamma(), {"shape": 1, "scale": 1}, 100, stats.norm.isf(np.exp(-100))),
        (dagmm.Poisson(), {"rate": 2}, 40, stats.norm.isf(stats.poisson.sf([39, 40], 2).mean())),
    ],
)
def test_outliers_keep_their_size_in_either_tail(family, params, value, expected):
    model = dagmm.Model("P(o[t])", {"o": family}, {"P(o[t])": params})
    assert model.residuals([value])["o"] == pytest.approx([expected])
