"""Time reading alone, for each form of data: `python -m tests.benchmarks.reading`."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import dagmm
from dagmm.data import read
from tests.benchmarks.timing import best_time

ROWS, LENGTH = 2_500_000, 250


def cases():
    """Yield a name, the declaration of `o`, the data and its options."""
    rng = np.random.default_rng(0)
    letters, real = list("ACGT"), dagmm.Gaussian().with_shape(())
    codes = rng.integers(0, 4, ROWS)
    ids = np.repeat([f"chain {number}" for number in range(ROWS // LENGTH)], LENGTH)
    table = pd.DataFrame({"o": np.array(letters)[codes], "id": ids})
    yield "20 integers", 4, codes[:20], {}
    yield "20 floats", real, rng.normal(size=20), {}
    yield "integers", 4, codes, {}
    yield "floats", real, rng.normal(size=ROWS), {}
    yield "10,000 arrays of 20", 4, np.split(codes[:200_000], 10_000), {}
    yield "1,000 pandas tables of 20", letters, [table[i : i + 20] for i in range(1000)], {}
    yield "one string", letters, "".join(table["o"]), {}
    forms = {
        "pandas str": table,
        "pandas object": table.astype(object),
        "pandas category": table.astype("category"),
        "Polars String": pl.from_pandas(table),
        "Polars Categorical": pl.from_pandas(table).cast(pl.Categorical),
        "Arrow string": pa.table(table),
    }
    for name, form in forms.items():
        yield name, letters, form, {}
        yield f"{name}, by id", letters, form, {"by": "id"}
    yield "pandas str, by id, shuffled", letters, table.sample(frac=1, random_state=0), {"by": "id"}


def measure(output, data, options):
    """Return the best seconds a call, and the rows."""
    definition = dagmm.Model("P(o[t])", {"o": output}).definition

    def call():
        return read(definition.template, definition.families, data, **options)

    found, seconds = best_time(call)
    return seconds, found.dataset.rows


def main():
    print(f"{'form':32}{'rows':>11}{'µs a call':>12}{'ns a row':>10}")
    for name, *case in cases():
        seconds, rows = measure(*case)
        print(f"{name:32}{rows:11,}{seconds * 1e6:12,.1f}{seconds * 1e9 / rows:10.1f}")


if __name__ == "__main__":
    main()
