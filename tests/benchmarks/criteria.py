"""The accuracy of every tagging criterion, and of the HMMSDO on proteins as training data grows.

DAGMM_DATA=FOLDER python -m tests.benchmarks.criteria [tagging] [proteins]
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import dagmm
from examples import chunking, protein
from tests.benchmarks.tagging import accuracy, noun_phrases, parts_of_speech

CRITERIA = ("hmm", "g-hmm", "pairwise", "mpm", "d-hmm", "combined")
CHAINS = (3, 10, 30, 100, 1000, 9712)
DRAWS = 5


def tagging(folder):
    with tempfile.TemporaryDirectory() as scratch:
        phrases = noun_phrases(folder, Path(scratch))
    tasks = [(*parts_of_speech(folder), accuracy), (*phrases, chunking.f1)]
    print("| Criterion | Parts of speech | Order 2 | Noun phrases | Order 2 |\n" + "|---" * 5 + "|")
    for criterion in CRITERIA:
        scores = [
            measure(truth, dagmm.Tagger(criterion, order=order).fit(*train).predict(test))
            for train, (test, truth), measure in tasks
            for order in (1, 2)
        ]
        print(f"| {criterion} | {' | '.join(f'{100 * s:.2f}' for s in scores)} |", flush=True)


def protein_scores(formula, variables, train, test):
    """Return the accuracy by best path and by posterior, and the log-likelihood of a residue."""
    model = dagmm.Model(formula, variables).fit(train, by="sequence")
    unseen = {"by": "sequence", "hidden": ["s"]}
    likeliest = np.array(model.labels["s"])[model.smooth(test, **unseen)["s"].argmax(axis=1)]
    guesses = model.decode(test, **unseen)["s"], likeliest
    scores = [100 * protein.accuracy(found, test) for found in guesses]
    return *scores, model.log_likelihood(test, by="sequence") / len(test)


def proteins(folder):
    train, test = (protein.read(folder / f"protein_netsurfp/{p}.csv.gz") for p in ("train", "test"))
    variables = {name: sorted({*train[name].unique(), *test[name].unique()}) for name in "so"}
    names, rng = np.array(train["sequence"].unique()), np.random.default_rng(0)
    kinds = ("best path", "posterior", "log P")
    header = [f"{model}, {kind}" for kind in kinds for model in ("HMM", "HMMSDO")]
    print(f"| Chains | {' | '.join(header)} |\n" + "|---" * 7 + "|")
    for count in CHAINS:
        scores = []
        for _ in range(DRAWS if count < len(names) else 1):
            part = train[train["sequence"].isin(rng.permutation(names)[:count])]
            scores.append(
                [protein_scores(f, variables, part, test) for f in protein.MODELS.values()]
            )
        means = np.mean(scores, axis=0).T.ravel()
        cells = [f"{mean:.1f}" if mean > 0 else f"{mean:.3f}" for mean in means]
        print(f"| {count:,} | {' | '.join(cells)} |", flush=True)
    coil = protein.accuracy(train["s"].mode()[0], test)
    print(f"\nAlways guessing the commonest structure: {100 * coil:.1f}")


if __name__ == "__main__":
    for table in tagging, proteins:
        if table.__name__ in sys.argv or len(sys.argv) == 1:
            table(Path(os.environ.get("DAGMM_DATA") or sys.exit(__doc__)))
