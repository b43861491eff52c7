"""The textbook recursions for a standard HMM, in logarithms. They share no code with dagmm."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


class Textbook:
    """Answers for one sequence, from its (rows, states) log densities."""

    def __init__(self, start, transition, densities):
        with np.errstate(divide="ignore"):
            start, self.moves = np.log(start), np.log(transition)
        self.start, self.densities = start, densities
        self.forward, best = [start + densities[0]], start + densities[0]
        for row in densities[1:]:
            self.forward.append(np.logaddexp.reduce(self.forward[-1][:, None] + self.moves) + row)
            best = (best[:, None] + self.moves).max(0) + row
        backward = [np.zeros(len(start))]
        for row in densities[:0:-1]:
            backward.append(np.logaddexp.reduce(self.moves + row + backward[-1], axis=1))
        self.forward, self.backward = np.array(self.forward), np.array(backward[::-1])
        self.log_likelihood, self.best = logsumexp(self.forward[-1]), best.max()
        self.filtered, self.smoothed = map(
            _normalised, (self.forward, self.forward + self.backward)
        )

    def path_score(self, path):
        emitted = self.densities[np.arange(len(path)), path].sum()
        return self.start[path[0]] + self.moves[path[:-1], path[1:]].sum() + emitted

    def move_counts(self):
        later = (self.densities + self.backward)[1:]
        pairs = zip(self.forward, later, strict=False)
        return sum(np.exp(a[:, None] + self.moves + b - self.log_likelihood) for a, b in pairs)


def _normalised(logs):
    return np.exp(logs - logsumexp(logs, axis=1, keepdims=True))


def log_densities(emission, values):
    """Return (rows, states) for a table, Gaussians or mixtures of them."""
    if "table" in emission:
        return np.log(emission["table"]).T[values]
    if "weight" in emission:
        parts = zip(emission["mean"].swapaxes(0, 1), emission["cov"].swapaxes(0, 1), strict=True)
        each = [log_densities({"mean": mean, "cov": cov}, values) for mean, cov in parts]
        return logsumexp(np.stack(each, -1), b=emission["weight"], axis=-1)
    pairs = zip(emission["mean"], emission["cov"], strict=True)
    return np.transpose([multivariate_normal(m, c).logpdf(values).reshape(-1) for m, c in pairs])
