"""Classify utterances and signs with one left-to-right model a class.

    python examples/classification.py [FOLDER]

FOLDER, by default $DAGMM_DATA, holds japanese_vowels and auslan, each with train.csv.gz and
test.csv.gz.
"""

import os
import sys
from pathlib import Path

import pandas as pd
from sklearn.pipeline import make_pipeline

import dagmm


def read(path):
    """Return a (frames, channels) array for each sequence, and their labels."""
    table = pd.read_csv(path, keep_default_na=False)
    frames = table.drop(columns=["sequence", "label", "day"], errors="ignore").to_numpy()
    sequences = table.groupby("sequence", sort=False)
    labels = sequences["label"].first()
    return [frames[sequences.indices[name]] for name in labels.index], labels.tolist()


def gaussian():
    return dagmm.SequenceClassifier(dagmm.zoo.left_to_right(5, dagmm.Gaussian()))


def codebook():
    discrete = dagmm.SequenceClassifier(dagmm.zoo.left_to_right(5, 64))
    return make_pipeline(dagmm.VectorQuantizer(64), discrete)


def main(folder):
    for name in "japanese_vowels", "auslan":
        train, test = read(folder / name / "train.csv.gz"), read(folder / name / "test.csv.gz")
        continuous, discrete = gaussian().fit(*train), codebook().fit(*train)
        print(
            f"{name}: {continuous.score(*test):.1%} with Gaussians (shrinkage "
            f"{continuous.shrinkage_}), {discrete.score(*test):.1%} with a codebook"
        )


if __name__ == "__main__":
    folder = sys.argv[1] if sys.argv[1:] else os.environ.get("DAGMM_DATA")
    main(Path(folder or sys.exit(__doc__)))
