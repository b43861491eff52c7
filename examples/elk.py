"""Elk tracks (Morales et al., 2004): gamma steps, von Mises turns, switches that depend on water.

Usage: python examples/elk.py [FOLDER], where FOLDER holds elk/elk.csv.
"""

import os
import sys
from pathlib import Path

import pandas as pd

import dagmm


def declare():
    return dagmm.Model(
        "P(s[0]) P(s[t] | s[t-1], water[t]) P(step[t] | s[t]) P(angle[t] | s[t])",
        {
            "s": 2,
            "water": dagmm.Input(),
            "step": dagmm.Gamma(zeros=True),
            "angle": dagmm.VonMises(),
        },
    )


def load(folder):
    data = pd.read_csv(Path(folder, "elk", "elk.csv"))
    return data.assign(water=(data.dist_water - data.dist_water.mean()) / data.dist_water.std())


if __name__ == "__main__":
    data = load(sys.argv[1] if len(sys.argv) > 1 else os.environ["DAGMM_DATA"])
    model = declare().fit(data, by="sequence", prior=0)
    step = model.params["P(step[t] | s[t])"]
    print(f"log L {model.log_likelihood(data, by='sequence'):.4f}")
    print("mean steps (km)", (step["shape"] * step["scale"]).round(3))
    print("mean turns", model.params["P(angle[t] | s[t])"]["mean"].round(3))
