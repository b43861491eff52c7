"""Ordinary mistakes in calls to the pictures, networks, proofs, formats and estimators."""

import numpy as np
import pytest

import dagmm
from dagmm import Gaussian, SparseNetwork, Tagger, VectorQuantizer, htk, plot, zoo

SYMBOLS, REALS = zoo.standard(2, 3).randomize(0), zoo.standard(2, Gaussian()).randomize(0)
X = np.arange(9.0)
MANY = {f"o[{t}]": 0 for t in range(40)}
SCORE = dagmm.Criterion("log P(S, O)").score


class Wide(Gaussian):
    def log_density(self, prepared, values, inputs):
        return super().log_density(prepared, values / 2, inputs) - np.log(2)


MISTAKES = {
    "Axes": lambda: plot.template(SYMBOLS, ax="left"),
    "not a variable": lambda: plot.unrolled(SYMBOLS, observed=1),
    "length": lambda: plot.junction_tree(SYMBOLS, "4"),
    "Expected a Model": lambda: plot.series(X, REALS),
    "not None": lambda: plot.convergence(None),
    "given": lambda: plot.transitions(SYMBOLS, given="o[t-1]"),
    "threshold": lambda: plot.transitions(SYMBOLS, threshold=None),
    "column": lambda: plot.residuals(REALS, X, column="x"),
    "fewer nodes": lambda: SYMBOLS.unroll(40).query(list(MANY), MANY),
    "finite number": lambda: REALS.unroll(2).query("s[0]", {"o[0]": [[1], 2]}),
    "hidden": lambda: SCORE(SYMBOLS, {"s": [0], "o": [0]}, hidden=1),
    "no Wide output": lambda: zoo.standard(2, Wide()).randomize(0).to_hmmlearn(),
    "not a path": lambda: htk.read_models(["macros", "hmmdefs"]),
    "exit_probability": lambda: htk.write_models("unused", {"m": REALS}, exit_probability="0.1"),
    "period": lambda: htk.write_features("unused", X, period="10ms"),
    "kind 6": lambda: htk.write_features("unused", X, kind=6),
    "dropout": lambda: SparseNetwork(dropout=None).fit(np.eye(2), [0, 1]),
    "65,536": lambda: SparseNetwork(10**8).fit(np.eye(2), [0, 1]),
    "inconsistent": lambda: SparseNetwork().fit(np.eye(2), [0]),
    "mixed types": lambda: SparseNetwork().fit(np.eye(2), ["a", None]),
    "sentence, position": lambda: Tagger(features=lambda word: [word]).fit([["a"]], [["X"]]),
    "flat list": lambda: Tagger(features=lambda *_: [["a"]]).fit([["a"]], [["X"]]),
    "no column 3": lambda: VectorQuantizer(columns=3).fit([X]),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_the_cause_is_named(cause):
    with pytest.raises(dagmm.DagmmError, match=cause):
        MISTAKES[cause]()
