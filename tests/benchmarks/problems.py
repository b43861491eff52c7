"""Random standard HMMs with data drawn from them, for dagmm and its peers alike."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

import dagmm

LETTERS = list("ACDEFGHIKLMNPQRSTVWY")
DIMENSIONS, COMPONENTS = 3, 3
HMM = "P(s[t] | s[t-1]) P(o[t] | s[t])"


@dataclass
class Problem:
    """Parameters and data. `output` is categorical, letters, gaussian, full or mixture."""

    output: str
    start: np.ndarray
    transition: np.ndarray
    emission: dict
    values: np.ndarray
    lengths: np.ndarray

    @property
    def states(self):
        return len(self.start)

    @cached_property
    def frame(self):
        """The data as a table of strings."""
        ids = np.repeat([f"id{i}" for i in range(len(self.lengths))], self.lengths)
        return pd.DataFrame({"id": ids, "o": np.array(LETTERS)[self.values]})

    def arrays(self):
        """The values and lengths, converted from the table if the data is one."""
        if self.output != "letters":
            return self.values, self.lengths
        codes = pd.Categorical(self.frame["o"], LETTERS).codes.astype(np.int64)
        if len(self.lengths) == 1:
            return codes, self.lengths
        return codes, self.frame.groupby("id", sort=False).size().to_numpy()

    def first_rows(self, rows):
        stops = np.unique(np.minimum(self.lengths.cumsum(), rows))
        return replace(self, values=self.values[:rows], lengths=np.diff(stops, prepend=0))

    def model(self):
        family = {
            "categorical": len(LETTERS),
            "letters": LETTERS,
            "gaussian": dagmm.Gaussian(),
            "full": dagmm.Gaussian(covariance="full"),
            "mixture": dagmm.GaussianMixture(COMPONENTS),
        }[self.output]
        params = {
            "P(s[0])": self.start,
            "P(s[t] | s[t-1])": self.transition,
            "P(o[t] | s[t])": self.emission.get("table", self.emission),
        }
        return dagmm.Model(HMM, {"s": self.states, "o": family}, params)


def random_problem(
    states, output, rows, ragged, seed=0, dimensions=DIMENSIONS, transition=None, sequences=1
):
    """Return a chain that stays put half the time, and its data.

    That is `ragged` sequences of 10 to 50 rows, or else so many `sequences` of one length.
    """
    rng = np.random.default_rng([seed, states])
    start = rng.dirichlet(np.ones(states)) if transition is None else np.eye(states)[0]
    if transition is None:
        transition = (np.eye(states) + rng.dirichlet(np.ones(states), states)) / 2
    lengths = rng.integers(10, 51, rows // 30) if ragged else np.full(sequences, rows // sequences)
    path = _path(start, transition, lengths, rng)
    if output in ("categorical", "letters"):
        table = rng.dirichlet(np.ones(len(LETTERS)), states)
        values = (table.cumsum(1)[path, :-1] < rng.random((len(path), 1))).sum(1)
        return Problem(output, start, transition, {"table": table}, values, lengths)
    shape = (states, COMPONENTS, dimensions) if output == "mixture" else (states, dimensions)
    emission = {"mean": rng.normal(0, 1.5, shape), "cov": rng.uniform(0.5, 1.5, shape)}
    picks = (path, rng.integers(COMPONENTS, size=len(path))) if output == "mixture" else path
    noise = rng.normal(size=(len(path), dimensions))
    values = emission["mean"][picks] + noise * np.sqrt(emission["cov"][picks])
    if output == "mixture":
        emission["weight"] = rng.dirichlet(np.full(COMPONENTS, 5.0), states)
    if output == "full":
        emission["cov"] = emission["cov"][:, :, None] * np.eye(dimensions) + 0.2
    return Problem(output, start, transition, emission, values, lengths)


def _path(start, transition, lengths, rng):
    sums = np.vstack([transition, start]).cumsum(1)[:, :-1]
    uniforms = iter(rng.random(sum(lengths)))
    path = []
    for length in lengths:
        state = -1
        for _ in range(length):
            state = sums[state].searchsorted(next(uniforms))
            path.append(state)
    return np.array(path)
