"""Predict protein secondary structure with the standard HMM and with Li's HMMSDO.

    python examples/protein.py [FOLDER]

FOLDER, by default $DAGMM_DATA, holds protein_netsurfp/train.csv.gz and test.csv.gz.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import dagmm

MODELS = {
    "standard HMM": "P(s[t] | s[t-1]) P(o[t] | s[t])",
    "HMMSDO": "P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t])",
}


def read(path):
    """Return one row a residue: its amino acid `o`, and `s`, which is helix, strand or coil."""
    kinds = dict.fromkeys(["sequence", "residue", "ss3"], "category")
    table = pd.read_csv(path, dtype=kinds, keep_default_na=False)
    return table.rename(columns={"residue": "o", "ss3": "s"})


def accuracy(guesses, table):
    """Return the share that is right, of the residues whose structure was resolved."""
    return (guesses == table["s"].to_numpy())[table["resolved"] == 1].mean()


def main(folder):
    train, test = (read(folder / f"protein_netsurfp/{part}.csv.gz") for part in ("train", "test"))
    print(f"Training on {len(train):,} residues")
    unseen = {"by": "sequence", "hidden": ["s"]}
    models = {name: dagmm.Model(text).fit(train, by="sequence") for name, text in MODELS.items()}
    for name, model in models.items():
        print(f"{name}: {accuracy(model.decode(test, **unseen)['s'], test):.1%} right")

    hmmsdo = models["HMMSDO"]
    rewritten = hmmsdo.reverse("o[t-1] -> s[t]")
    print(f"\nEquation 24: {hmmsdo.formula}\nEquation 25: {rewritten.formula}")
    scores = [model.log_likelihood(test, **unseen) for model in (hmmsdo, rewritten)]
    paths = [model.decode(test, **unseen)["s"] for model in (hmmsdo, rewritten)]
    print(f"Log-likelihoods of the test chains: {scores[0]:.6f} and {scores[1]:.6f}")
    print(f"The best paths differ at {np.sum(paths[0] != paths[1])} of {len(test):,} residues")


if __name__ == "__main__":
    folder = sys.argv[1] if sys.argv[1:] else os.environ.get("DAGMM_DATA")
    main(Path(folder or sys.exit(__doc__)))
