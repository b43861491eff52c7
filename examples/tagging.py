"""Tag English web text with parts of speech.

    python examples/tagging.py [FOLDER]

FOLDER, by default $DAGMM_DATA, holds ud_english_ewt/train.csv.gz and test.csv.gz.
"""

import os
import sys
from pathlib import Path

import pandas as pd

import dagmm


def read(path, tag="upos"):
    """Return the sentences of a table with one row a word, and their tags."""
    sentences = pd.read_csv(path, dtype=str, keep_default_na=False).groupby("sequence", sort=False)
    return sentences["word"].agg(list).tolist(), sentences[tag].agg(list).tolist()


def main(folder):
    tagger = dagmm.Tagger().fit(*read(folder / "ud_english_ewt/train.csv.gz"))
    print(f"Test accuracy: {tagger.score(*read(folder / 'ud_english_ewt/test.csv.gz')):.2%}")
    for term, weight in tagger.weights_.items():
        print(f"  {weight:+.2f} {term}")

    sentence = ["Time", "flies", "like", "an", "arrow", "."]
    print(" ".join(sentence))
    for tags, log_prob in tagger.best_paths(sentence, 3):
        print(f"  {log_prob:6.2f} {' '.join(tags)}")


if __name__ == "__main__":
    folder = sys.argv[1] if sys.argv[1:] else os.environ.get("DAGMM_DATA")
    main(Path(folder or sys.exit(__doc__)))
