"""Default fits of switching regressions, beside statsmodels' MarkovRegression.

Usage: python -m tests.benchmarks.switching [PATTERN], where PATTERN picks some of the problems.
Both sides have a stationary start and one variance.
statsmodels gets random starts only where its own single start falls short.
"""

import re
import sys
import warnings
from functools import partial

import numpy as np

import dagmm
from tests.benchmarks.timing import best_time, compared, print_table

AGREEMENT = 0.01  # in log-likelihood


def funds(first, columns):
    """The rate from this row on, and the columns that explain it."""
    table = dagmm.datasets.fedfunds()
    table = table.assign(last=table["rate"].shift()).iloc[first:]
    return table["rate"].to_numpy(), table[columns].to_numpy()


def simulated(rows, regimes):
    rng = np.random.default_rng(0)
    path = rng.integers(regimes, size=rows)[np.cumsum(rng.random(rows) < 0.05)]
    x, lines = rng.normal(size=(rows, 2)), rng.normal(size=(regimes, 3))
    return rng.normal(lines[path, 0] + np.vecdot(lines[path, 1:], x), 0.7), x


EVERYTHING = ["last", "gap", "inflation"]
PROBLEMS = {
    "fedfunds, 2 means": (2, partial(funds, 0, [])),
    "fedfunds, 2 lines on the last rate": (2, partial(funds, 1, ["last"])),
    "fedfunds, 2 lines on three columns": (2, partial(funds, 4, EVERYTHING)),
    "fedfunds, 3 lines on three columns": (3, partial(funds, 4, EVERYTHING)),
    "1,000 rows, 2 lines": (2, partial(simulated, 1000, 2)),
    "1,000 rows, 3 lines": (3, partial(simulated, 1000, 3)),
    "10,000 rows, 2 lines": (2, partial(simulated, 10_000, 2)),
}


def ours(regimes, y, x, **options):
    inputs = {"x": x} if x.size else {}
    output = f"P(y[t] | s[t]{', x[t]' * bool(inputs)})"
    variables = {"s": regimes, "y": dagmm.Gaussian()} | dict.fromkeys(inputs, dagmm.Input())
    model = dagmm.Model(f"P(s[t] | s[t-1]) {output}", variables, {"P(s[0])": "stationary"})
    model.tie(output, parameter="cov", across="s").fit({"y": y, **inputs}, prior=0, **options)
    return model.report.log_likelihood


def theirs(regimes, y, x, **options):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return MarkovRegression(y, regimes, exog=x if x.size else None).fit(**options).llf


def row(name):
    regimes, make = PROBLEMS[name]
    arguments = regimes, *make()
    reached, seconds = best_time(partial(ours, *arguments))
    for peer, options in ("statsmodels", {}), ("with 20 starts", {"search_reps": 20, "rng": 0}):
        found, peer_seconds = best_time(partial(theirs, *arguments, **options))
        assert reached > found - AGREEMENT, (name, reached, found)
        if found > reached - AGREEMENT:
            return compared(name, seconds, peer, peer_seconds)
    return compared(name, seconds, f"{peer}, {reached - found:.1f} nats short", peer_seconds)


def main(pattern=""):
    names = [name for name in PROBLEMS if re.search(pattern, name)]
    print_table(["Problem", "dagmm", "Peer", "Its time", "Ratio"], map(row, names))


if __name__ == "__main__":
    main(*sys.argv[1:])
