"""Poisson HMMs for the yearly counts of major earthquakes (Zucchini and MacDonald, 2009).

Usage: python examples/earthquakes.py [FOLDER], where FOLDER holds earthquakes/earthquakes.csv.
"""

import os
import sys
from pathlib import Path

import pandas as pd

import dagmm


def declare(states, stationary=False):
    formula = "P(s[t] | s[t-1]) P(count[t] | s[t])"
    start = {"P(s[0])": "stationary"} if stationary else {}
    return dagmm.Model(formula, {"s": states, "count": dagmm.Poisson()}, start)


def load(folder):
    return pd.read_csv(Path(folder, "earthquakes", "earthquakes.csv"))


if __name__ == "__main__":
    data = load(sys.argv[1] if len(sys.argv) > 1 else os.environ["DAGMM_DATA"])
    models = {
        f"{states} states, {start} start": declare(states, start == "stationary")
        for states in (2, 3, 4)
        for start in ("free", "stationary")
    }
    best = dagmm.select(models, data, prior=0)
    for found in best.report.candidates:
        print(f"{found.name:28} log L {found.log_likelihood:.5f}  BIC {found.score:.2f}")
    print("rates", best.params["P(count[t] | s[t])"]["rate"].round(3))
    print("standard errors", best.standard_errors(data)["P(count[t] | s[t])"]["rate"].round(3))
