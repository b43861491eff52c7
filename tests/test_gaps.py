"""Gaps that are summed out of the tables give what gaps on an axis do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dagmm

FORMULAS = [
    "P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t]) P(y[t] | s[t])",
    "P(s[t] | s[t-1]) P(o[t] | s[t]) P(y[t] | o[t], s[t])",
    "P(s[t] | s[t-1]) P(o[t] | s[t], s[t-1]) P(y[t] | s[t-1], o[t], s[t])",
    "P(c) P(s[t] | o[t-1], c, s[t-1], y[t-1]) P(o[t] | s[t], c) P(y[t] | s[t])",
    "P(s[t] | s[t-1]) P(o[t]) P(y[t] | o[t+1], s[t])",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_gaps_equal_soft_evidence_that_says_the_same(formula):
    sizes = {name: size for name, size in zip("csoy", (2, 3, 4, 2), strict=True) if name in formula}
    model, rng = dagmm.Model(formula, sizes).randomize(1), np.random.default_rng(0)
    table = model.sample(12, 5, seed=0)
    # Not on a first or last row, where a gap may have no child, and then adds no counts.
    inner = ~np.isin(np.arange(60) % 12, [0, 1, 11])
    data = {name: np.where(inner & (rng.random(60) < 0.3), np.nan, table[name]) for name in "oy"}
    indicators = np.isnan(data["o"])[:, None] | (data["o"][:, None] == np.arange(4))

    def answers(**options):
        options |= {"lengths": [1, 11, *[12] * 4], "engine": "einsum"}
        fitted = model.copy().fit(data, max_iter=1, tol=0, prior=0, **options)
        return [
            model.log_likelihood(data, "step", **options),
            model.smooth(data, **options)["s"],
            model.filter(data, **options)["s"],
            *(fitted.params[factor] for factor in fitted.factors),
        ]

    softly = answers(hidden=["o"], soft={"o": indicators.astype(float)})
    for found, expected in zip(answers(), softly, strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
