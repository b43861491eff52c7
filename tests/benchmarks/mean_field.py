"""`MeanField` on models far past the exact limit. Each time is of one call, compilation included.

python -m tests.benchmarks.mean_field [WORD ...]    # only the rows with all those words
"""

import sys
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

import dagmm
from dagmm import MeanField, zoo
from tests.benchmarks.timing import duration, print_table, timed

ROWS = 100_000


def appliances(count, rates=(0.002, 0.01)):
    """Return a form, a true model and its chains: powers of 50 to 2,000, and noise of 10."""
    rng, names = np.random.default_rng(0), [f"a{number}" for number in range(count)]
    moves = " ".join(f"P({name}[t] | {name}[t-1])" for name in names)
    output = f"P(o[t]; ~ {' + '.join(f'{name}[t]' for name in names)})"
    form = dagmm.Model(f"{moves} {output}", dict.fromkeys(names, 2) | {"o": dagmm.Gaussian()})
    true = form.copy()
    true.params["o"] = {"intercept": 50, "slope": rng.uniform(50, 2000, count), "cov": 10**2}
    for name in names:
        on, off = rng.uniform(*rates, 2)
        true.params.update({name: [[1 - on, on], [off, 1 - off]], f"P({name}[0])": [0.5, 0.5]})
    return form, true, names


def coupled(count):
    """The same for chains of 4 states in a row, whose outputs' means are 2.1 deviations apart."""
    form = zoo.coupled(4, dagmm.Gaussian(), chains=count)
    true, names = form.copy().randomize(0), [f"s{chain + 1}" for chain in range(count)]
    for name in names:
        table = true.params[name]
        true.params[name] = 0.3 * table + 0.7 * np.eye(4).reshape(4, *[1] * (table.ndim - 2), 4)
        true.params[f"o{name[1:]}"] = {"mean": 1.5 * np.arange(4), "cov": np.full(4, 0.7**2)}
    return form, true, names


def smooth(form, true, data, names):
    found = true.smooth(data, hidden=names, approximate=MeanField())
    right = np.mean([found[name].argmax(1) == data[name] for name in names])
    return f"{right:.1%} of labels right"


def fit(form, true, data, names):
    fitted = form.fit(data, hidden=names, approximate=MeanField())
    if "o" in true.definition.families:
        powers, found = true.params["o"]["slope"], abs(fitted.params["o"]["slope"])
        far = abs(powers[:, None] - found) > 15
        return f"{len(powers) - far[linear_sum_assignment(far)].sum()} powers within 15"
    means = [np.sort(fitted.params[f"o{name[1:]}"]["mean"]) for name in names]
    return f"every mean within {abs(means - 1.5 * np.arange(4)).max():.2f}"


MODELS = {
    "30 appliances": partial(appliances, 30),
    "30 appliances, busy": partial(appliances, 30, (0.005, 0.05)),
    "10 coupled chains of 4": partial(coupled, 10),
}


def rows(words):
    for title, make in MODELS.items():
        for task in smooth, fit:
            if all(word in f"{title}: {task.__name__}" for word in words):
                form, true, names = make()
                outcome, seconds = timed(task, form, true, true.sample(ROWS, seed=0), names)
                yield title, f"`{task.__name__}`", duration(seconds), outcome


if __name__ == "__main__":
    print_table(["Model", "Call", "Time", "Outcome"], rows(sys.argv[1:]))
