"""SequenceClassifier beside a loop over hmmlearn: 5 left-to-right states, diagonal Gaussians.

    DAGMM_DATA=FOLDER python -m tests.benchmarks.classification

hmmlearn keeps its defaults: 10 iterations, in log space, as its scaling mode underflows on these
models. Times leave out compilation.
"""

import logging
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
from hmmlearn.hmm import GaussianHMM

from examples.classification import codebook, gaussian, read
from tests.benchmarks.timing import best_time, duration, print_table

STATES = 5


class Loop:
    """One hmmlearn model a class, started by its own k-means, or from equal segments."""

    def __init__(self, segmented=False):
        self.segmented = segmented

    def fit(self, sequences, labels):
        self.models = {
            label: self.one([s for s, own in zip(sequences, labels, strict=True) if own == label])
            for label in sorted(set(labels))
        }
        # hmmlearn divides by zero when a state has no rows, and such a class cannot be scored.
        self.models = {k: m for k, m in self.models.items() if np.isfinite(m.means_).all()}
        return self

    @np.errstate(invalid="ignore")
    def one(self, sequences):
        frames, lengths = np.concatenate(sequences), list(map(len, sequences))
        segments = np.concatenate([np.arange(n) * STATES // n for n in lengths])
        model = GaussianHMM(STATES, init_params="c" if self.segmented else "mc", random_state=0)
        moves = np.eye(STATES) + np.eye(STATES, k=1)
        model.startprob_, model.transmat_ = np.eye(STATES)[0], moves / moves.sum(1, keepdims=True)
        if self.segmented:
            model.means_ = np.array([frames[segments == state].mean(0) for state in range(STATES)])
        model.fit(frames, lengths)
        # hmmlearn refuses to score with the rows of zeros that it leaves for unused states.
        model.transmat_ += np.diag(model.transmat_.sum(axis=1) == 0)
        return model

    def predict(self, sequences):
        scores = [[model.score(s) for model in self.models.values()] for s in sequences]
        return np.array(list(self.models))[np.argmax(scores, axis=1)]


def rows(folder):
    routes = {
        "hmmlearn": Loop,
        "hmmlearn, from equal segments": partial(Loop, True),
        "dagmm": gaussian,
        "dagmm, codebook of 64": codebook,
    }
    for name in "japanese_vowels", "auslan":
        train, (test, truth) = (
            read(folder / name / f"{part}.csv.gz") for part in ("train", "test")
        )
        for route, make in routes.items():
            fitted, fit = best_time(lambda: make().fit(*train), most_seconds=2)  # noqa: B023
            guesses, predict = best_time(partial(fitted.predict, test))
            yield name, route, f"{np.mean(guesses == truth):.1%}", duration(fit), duration(predict)


if __name__ == "__main__":
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    header = ["Data", "Classifier", "Accuracy", "Fit", "Predict"]
    print_table(header, rows(Path(os.environ.get("DAGMM_DATA") or sys.exit(__doc__))))
