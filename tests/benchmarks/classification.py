"""SequenceClassifier beside a loop over hmmlearn: 5 left-to-right states, diagonal Gaussians.

    DAGMM_DATA=FOLDER python -m tests.benchmarks.classification

hmmlearn keeps its defaults: 10 iterations, in log space, as its scaling mode underflows on these
models. dagmm's times are the best of three, so they leave out compilation.
"""

import logging
import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from hmmlearn.hmm import GaussianHMM

from examples.classification import codebook, gaussian, read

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


def measure(make, train, test, repeats):
    """Return the accuracy, and the seconds to fit and to predict."""
    times = []
    for _ in range(repeats):
        classifier, start = make(), time.perf_counter()
        classifier.fit(*train)
        middle = time.perf_counter()
        guesses = classifier.predict(test[0])
        times.append((middle - start, time.perf_counter() - middle))
    return np.mean(guesses == test[1]), *np.min(times, axis=0)


def main(folder):
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    routes = [
        ("hmmlearn", Loop, 1),
        ("hmmlearn, from equal segments", partial(Loop, True), 1),
        ("dagmm", gaussian, 3),
        ("dagmm, codebook of 64", codebook, 3),
    ]
    print("| Data | Classifier | Accuracy | Fit | Predict |\n|---|---|---|---|---|")
    for name in "japanese_vowels", "auslan":
        train, test = read(folder / name / "train.csv.gz"), read(folder / name / "test.csv.gz")
        for route, make, repeats in routes:
            right, fit, predict = measure(make, train, test, repeats)
            print(f"| {name} | {route} | {right:.1%} | {fit:.3f} s | {predict:.3f} s |", flush=True)


if __name__ == "__main__":
    main(Path(os.environ.get("DAGMM_DATA") or sys.exit(__doc__)))
