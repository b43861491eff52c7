"""A stationary normal HMM for the waits at Old Faithful (Azzalini and Bowman, 1990).

Usage: python examples/geyser.py [FOLDER], where FOLDER holds geyser/geyser.csv.
"""

import os
import sys
from pathlib import Path

import pandas as pd

import dagmm


def declare(states):
    formula = "P(s[t] | s[t-1]) P(waiting[t] | s[t])"
    return dagmm.Model(
        formula, {"s": states, "waiting": dagmm.Gaussian()}, {"P(s[0])": "stationary"}
    )


def load(folder):
    return pd.read_csv(Path(folder, "geyser", "geyser.csv"))


if __name__ == "__main__":
    data = load(sys.argv[1] if len(sys.argv) > 1 else os.environ["DAGMM_DATA"])
    model = declare(3).fit(data, prior=0)
    waiting = model.params["P(waiting[t] | s[t])"]
    print(f"log L {model.log_likelihood(data):.3f}")
    print("means", waiting["mean"].round(2), "deviations", (waiting["cov"] ** 0.5).round(3))
    print(model.params["P(s[t] | s[t-1])"].round(3))
