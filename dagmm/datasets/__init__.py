"""Two small series that are in the public domain. Each call returns a new DataFrame."""

from __future__ import annotations

from importlib.resources import files

import pandas as pd

__all__ = ["fedfunds", "nile"]


def fedfunds() -> pd.DataFrame:
    """Return the US federal funds rate in each of 226 quarters, from 1954Q3 to 2010Q4.

    The index is `quarter`. The columns, all in percent, are the `rate`, the output `gap`, and
    `inflation`, which the first four quarters lack.

    Credit: official statistics of the United States, as the tests of statsmodels hold them.
    """
    table = _read("fedfunds", "quarter")
    return table.set_axis(pd.PeriodIndex(table.index, freq="Q"))


def nile() -> pd.DataFrame:
    """Return the Nile's flow at Aswan in each year from 1871 to 1970.

    The index is `year`, and the column `volume` is in units of 10⁸ m³.

    Credit: G. W. Cobb (1978), "The problem of the Nile: conditional solution to a changepoint
    problem", Biometrika 65, 243–251, by way of statsmodels.
    """
    table = _read("nile", "year")
    return table.set_axis(pd.PeriodIndex(table.index.astype(str), freq="Y"))


def _read(name: str, index: str) -> pd.DataFrame:
    with files(__name__).joinpath(f"{name}.csv").open("rb") as file:
        return pd.read_csv(file, index_col=index)
