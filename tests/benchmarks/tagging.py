"""The default Tagger beside CRFsuite, given the very same features.

    DAGMM_DATA=FOLDER python -m tests.benchmarks.tagging

The Tagger's time includes reading the sentences and making the features. CRFsuite's does not.
"""

import os
import subprocess
import sys
import tempfile
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np
import pycrfsuite

import dagmm
from dagmm.estimators.tagging.features import Features
from dagmm.estimators.tagging.reader import Reader, read_tags
from examples import chunking, tagging
from tests.benchmarks.timing import timed

CRFSUITE = {"c1": 0.1, "c2": 0.1, "max_iterations": 100}


def accuracy(truth, guesses):
    return np.mean([a == b for a, b in zip(chain(*truth), chain(*guesses), strict=True)])


def parts_of_speech(folder, test="test"):
    return [tagging.read(folder / f"ud_english_ewt/{part}.csv.gz") for part in ("train", test)]


def noun_phrases(folder, scratch):
    """Return phrases derived from the dev trees to train on, and from the test trees."""
    script = Path(chunking.__file__).with_name("noun_phrases.py")
    for part in "dev", "test":
        trees = folder / f"ud_english_ewt/en_ewt-ud-{part}.conllu.gz"
        with open(scratch / part, "w") as file:
            subprocess.run([sys.executable, "-Xutf8", script, trees], stdout=file, check=True)
    return [chunking.read(scratch / part) for part in ("dev", "test")]


def attributes(matrix, sentences):
    """Return the rows of a feature matrix as CRFsuite takes them."""
    names = list(map(str, range(matrix.shape[1])))
    rows = ([names[n] for n in matrix.indices[a:b].tolist()] for a, b in pairwise(matrix.indptr))
    return [list(islice(rows, len(sentence))) for sentence in sentences]


def with_crfsuite(sentences, tags, test, scratch):
    reader, features = Reader(sentences, None), Features()
    matrix = features.fit_transform(reader.read(sentences), read_tags(tags, sentences)[1])
    items = attributes(matrix, sentences)

    def train():
        trainer = pycrfsuite.Trainer(params=CRFSUITE, verbose=False)
        for example in zip(items, tags, strict=True):
            trainer.append(*example)
        trainer.train(str(scratch / "model"))

    _, seconds = timed(train)
    tagger = pycrfsuite.Tagger()
    tagger.open(str(scratch / "model"))
    return list(map(tagger.tag, attributes(features.transform(reader.read(test)), test))), seconds


def with_dagmm(sentences, tags, test, scratch):
    tagger, seconds = timed(dagmm.Tagger().fit, sentences, tags)
    return tagger.predict(test), seconds


def main(folder, scratch):
    print("| Task | dagmm | Training | CRFsuite | Training |\n|---|---|---|---|---|")
    for name, (train, (test, truth)), measure in (
        ("Parts of speech, accuracy", parts_of_speech(folder), accuracy),
        ("Noun phrases, F1", noun_phrases(folder, scratch), chunking.f1),
    ):
        results = [run(*train, test, scratch) for run in (with_dagmm, with_crfsuite)]
        cells = [f"{measure(truth, tags):.2%} | {seconds:.1f} s" for tags, seconds in results]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(os.environ.get("DAGMM_DATA") or sys.exit(__doc__)), Path(scratch))
