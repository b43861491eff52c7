"""Five stages in 2,000 family-life histories (Müller, Studer and Ritschard, 2007).

Usage: python examples/biofam.py [FOLDER], where FOLDER holds biofam/biofam.csv.gz.
"""

import os
import sys
from pathlib import Path

import pandas as pd

import dagmm


def load(folder):
    """Return one sequence for each person, from ages 15 to 30."""
    wide = pd.read_csv(Path(folder, "biofam", "biofam.csv.gz"))
    return list(wide[[f"a{age}" for age in range(15, 31)]].to_numpy())


if __name__ == "__main__":
    lives = load(sys.argv[1] if len(sys.argv) > 1 else os.environ["DAGMM_DATA"])
    model = dagmm.zoo.standard(5, 8).fit(lives, prior=0)
    print(f"log L {model.log_likelihood(lives):.2f}, the best of {model.report.starts} starts")
    print(model.params["P(o[t] | s[t])"].round(2))
