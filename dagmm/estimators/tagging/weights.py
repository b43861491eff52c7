"""Learn how much each term should count."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy.optimize import minimize

from dagmm.estimators.tagging.corpus import Corpus
from dagmm.estimators.tagging.lattice import Lattice, Terms, path_score
from dagmm.support.arrays import Floats, Ints

_RUNS = 100  # the fewest, so that what is held out comes from all over the corpus
_SHARE = 0.1  # held out; the rest must train terms nearly as good as the final ones
_MOST_HELD_ROWS = 6_000  # plenty for a few weights
_MOST_ROWS = 80_000  # in both parts, which bounds the cost of this extra fit
_PRECISION = 100.0
"""Of a normal prior about the starting weights, which keeps them sane when little is held out."""


def hold_out(corpus: Corpus, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the sentences to train on, and those to learn weights on, which may be none.

    Whole runs of sentences are held out, so that they have unseen words as new text does.
    A few weights need little text, so most of a large corpus is in neither part.
    """
    wanted = min(_SHARE * corpus.rows, _MOST_HELD_ROWS)
    runs = corpus.runs(max(_RUNS, int(10 * corpus.rows / wanted)))
    shuffled = np.argsort(rng.permutation(runs[-1] + 1)[runs], kind="stable")
    rows = np.cumsum(np.diff(corpus.bounds)[shuffled])
    held, used = np.searchsorted(rows, [wanted, _MOST_ROWS], side="right")
    return np.sort(shuffled[held : used + 1]), np.sort(shuffled[:held])


def learn_weights(
    corpus: Corpus, states: Ints, terms: Terms, start: Mapping[str, float]
) -> dict[str, float]:
    """Return the weights under which the true paths are most probable: a convex problem."""
    observed = np.array([path_score(table, corpus, states) for table in terms.values()])
    origin = np.array([start[name] for name in terms])

    def loss(weights: Floats) -> tuple[float, Floats]:
        total, expected = Lattice(corpus, terms, dict(zip(terms, weights, strict=True))).expected()
        pull = _PRECISION * (weights - origin)
        value = total - weights @ observed + pull @ (weights - origin) / 2
        return value / corpus.rows, (expected - observed + pull) / corpus.rows

    options = {"maxiter": 25, "ftol": 1e-5}
    found = minimize(loss, origin, jac=True, method="L-BFGS-B", options=options)
    return dict(zip(terms, found.x.tolist(), strict=True))
