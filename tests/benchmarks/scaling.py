"""Time and peak memory of the queries at one input size and at ten times that, on the jit engine.

    python -m tests.benchmarks.scaling [ROWS]

Exits with status 1 if ten times the input costs more than twelve times the time or the memory.
"""

import sys

import numpy as np

import dagmm
from dagmm import zoo
from tests.benchmarks.timing import best_time, peak_megabytes

JIT = {"engine": "jit"}
LIMIT = 12


def streamed(model, values, lag):
    stream = model.stream(lag, **JIT)
    for value in values:
        stream.update(value)


def calls(rows):
    rng = np.random.default_rng(0)
    symbols, numbers = rng.integers(20, size=rows), rng.normal(size=rows)
    plain, hmmsdo = (build(4, 20).randomize(0) for build in (zoo.standard, zoo.output_dependent))
    gaussian = zoo.standard(4, dagmm.Gaussian()).randomize(0)
    switching = zoo.autoregressive(4, order=2).randomize(0)
    return {
        "sample": lambda: plain.sample(rows, seed=0, **JIT),
        "sample, HMMSDO": lambda: hmmsdo.sample(rows, seed=0, **JIT),
        "sample, autoregressive": lambda: switching.sample(rows, inputs={"o": [0, 0]}, **JIT),
        "sample_posterior, n=10": lambda: plain.sample_posterior(symbols, 10, 0, **JIT)["s"],
        "best_paths, k=5": lambda: plain.best_paths(symbols, 5, **JIT),
        "forecast, long past": lambda: gaussian.forecast(numbers, 10, **JIT)["o"].mean,
        "forecast, many steps": lambda: gaussian.forecast(numbers[:10], rows, **JIT)["o"].mean,
        "forecast, autoregressive": lambda: switching.forecast(numbers, 10, **JIT)["o"].mean,
        "residuals": lambda: gaussian.residuals(numbers, **JIT)["o"],
        "stream, rows / 500": lambda: streamed(plain, symbols[: rows // 500], 0),
        "stream, lag 5, rows / 500": lambda: streamed(plain, symbols[: rows // 500], 5),
    }


def measure(call):
    return np.array([best_time(call)[1], peak_megabytes(call)])


def main(rows=100_000):
    print(f"{'':<28}{f'{rows:,} rows':>22}{f'{10 * rows:,} rows':>22}{'time':>8}{'memory':>8}")
    worst, larger = 0, calls(10 * rows)
    for title, call in calls(rows).items():
        small, large = measure(call), measure(larger[title])
        cells = "".join(f"{1e3 * s:>9.1f} ms{mb:>7.1f} MB" for s, mb in (small, large))
        print(f"{title:<28}{cells}" + "".join(f"{r:>7.1f}x" for r in large / small), flush=True)
        worst = max(worst, *large / small)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
