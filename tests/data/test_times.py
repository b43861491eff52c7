"""Rows are put in time order, however the times are written, or else refused."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import dagmm
from dagmm import DataError
from dagmm.cli import main
from dagmm.data.tables.columns import as_column
from dagmm.data.tables.times import read_times

# Only the sequence 0, 1, 2 is possible, so any other order scores minus infinity.
STEPS = dagmm.Model(
    "P(o[t] | o[t-1])",
    {"o": 3},
    {"P(o[0])": [1, 0, 0], "P(o[t] | o[t-1])": [[0, 1, 0], [0, 0, 1], [0, 0, 1]]},
)
MONTHS = ["jan", "feb", "mar"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shuffled(times):
    return pd.DataFrame({"when": [times[1], times[2], times[0]], "o": [1, 2, 0]})


def by_command(path, *options):
    STEPS.save("steps.json")
    result = CliRunner().invoke(main, ["score", "steps.json", path, *options])
    if result.exit_code == 2:
        raise DataError(result.stderr)
    return float(result.stdout)


def in_memory(table):
    return STEPS.log_likelihood(table, order="when")


def on_dask(table):
    return in_memory(dd.from_pandas(table, npartitions=2))


def from_csv(table):
    table.to_csv("data.csv", index=False)
    return by_command("data.csv", "--order", "when")


def from_parquet(table):
    table.to_parquet("data.parquet")
    return by_command("data.parquet", "--order", "when")


ROUTES = pytest.mark.parametrize("score", [in_memory, on_dask, from_csv, from_parquet])


@ROUTES
@pytest.mark.parametrize(
    "times",
    [
        "9|10|100",
        "-1.5|0.25|1e1",
        "1700000000000000001|1700000000000000002|1700000000000000003",
        "1700000000.000000001|1700000000.000000002|1700000000.000000003",
        "12/30/2022|01/03/2023|1/10/2023",
        "31/12/2023|13/01/2024|01/02/2024",
        "31.12.99|1.1.00|2.1.00",
        "12.2022|01.2023|02.2023",
        "2023-05-18 9:50|2023-05-18 10:00:01.5|2023-05-19",
        "2024-01-01T11:00+02:00|2024-01-01T10:00Z|2024-01-01T09:00-03:00",
        "2024-01-01 9:00 +0200|2024-01-01 8:00 UTC|2024-01-01 7:00 -03:00",
        "1/13/2023 12:30 AM|1/13/2023 9:05 AM|1/13/2023 12:10 PM",
        "Dec 30, 2022|January 3rd, 2023|Wed, Feb 1, 2023",
        "30-Dec-22|03-Jan-23|01-Feb-23",
        "1499-12-31|1500-01-01|2400-01-01",
        "9:30|10:00|25:00:01",
        "1951Q2|1951Q4|1952Q1",
        "Q4 1951|Q1 1952|Q2 1952",
        "2023-W9|2023-W10|2024-W1",
        "visit 9|visit 10|visit 11",
    ],
)
def test_text_is_sorted_as_times(times, score):
    assert score(shuffled(times.split("|"))) == 0


@ROUTES
@pytest.mark.parametrize(
    "times",
    [
        "01/02/2024|02/01/2024|03/01/2024",
        "13/01/2024|01/14/2024|01/15/2024",
        "31.12.65|31.12.72|31.12.80",
        "2024-01-01 10:00|2024-01-01 11:00+02:00|2024-01-02 10:00",
        "jan|feb|mar",
        "2023-01-01|2023-01-02|now",
        "3 days ago|2 days ago|1 days ago",
        "day -3|day -2|day -1",
    ],
)
def test_text_whose_order_is_a_guess_is_refused(times, score):
    with pytest.raises(DataError, match=r"'when' has .* at .*(row|line) \d.*2024-01-31"):
        score(shuffled(times.split("|")))


@pytest.mark.parametrize(
    ("column", "step"),
    [
        (["9", "10.5"], 1.5),
        ([Decimal(9), Decimal("10.5")], 1.5),
        (["2/28/2024 11:00 PM", "3/1/2024"], np.timedelta64(25, "h")),
        (["2024-01-01T10:00+02:00", "2024-01-01T10:00Z"], np.timedelta64(2, "h")),
        (["2023Q4", "2024Q1"], np.timedelta64(92, "D")),
        ([date(2024, 2, 28), date(2024, 3, 1)], np.timedelta64(2, "D")),
        (pl.Series([date(2024, 2, 28), date(2024, 3, 1)]), np.timedelta64(2, "D")),
        (pa.array([datetime(2024, 2, 28), datetime(2024, 3, 1)]), np.timedelta64(2, "D")),
        (pa.array([time(9), time(10, 30)]), np.timedelta64(90, "m")),
        ([timedelta(0), timedelta(1)], np.timedelta64(1, "D")),
        (pd.Series(pd.period_range("2024-02", periods=2, freq="M")), np.timedelta64(29, "D")),
        (pd.Series(pd.date_range("2024-03-31", periods=2, tz="CET")), np.timedelta64(23, "h")),
        (["01/01/2024", "01/02/2024"], None),
        (["visit 1", "visit 5"], None),
    ],
)
def test_times_keep_their_spacing_where_it_is_known(column, step):
    values, spaced = read_times(as_column(column), "when")
    assert (values[1] - values[0] if spaced else None) == step


def test_ordered_categories_keep_their_order():
    when = pa.DictionaryArray.from_arrays([1, 2, 0], MONTHS, ordered=True)
    table = pa.table({"when": when, "o": [1, 2, 0]})
    polars = pl.from_pandas(shuffled(MONTHS)).cast({"when": pl.Enum(MONTHS)})
    for data in table, table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype), polars:
        assert in_memory(data) == in_memory([data, data]) == 0
    pq.write_table(table, "arrow.parquet", row_group_size=1)
    polars.write_parquet("polars.parquet")
    for path in "arrow.parquet", "polars.parquet":
        assert in_memory(path) == by_command(path, "--order", "when") == 0


def test_parts_that_disagree_on_the_order_of_categories_are_refused():
    parts = [pa.DictionaryArray.from_arrays([0], m, ordered=True) for m in (MONTHS, MONTHS[::-1])]
    with pytest.raises(DataError, match="guess"):
        in_memory(pa.table({"when": pa.chunked_array(parts), "o": [0, 1]}))


def test_one_shard_settles_for_all_whether_the_day_comes_first():
    days = ["02/01/2024", "03/01/2024", "01/02/2024", "13/01/2024", "14/01/2024", "15/01/2024"]
    table = pd.DataFrame({"id": list("aaabbb"), "when": days, "o": [0, 1, 2] * 2})
    assert STEPS.log_likelihood(dd.from_pandas(table, npartitions=2), by="id", order="when") == 0


DAYS = pd.date_range("2024-01-01", periods=3)


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.tz_localize("CET"),
        DAYS.to_period(),
        DAYS - DAYS[0],
        pd.MultiIndex.from_product([["a"], DAYS]),
    ],
)
def test_an_index_that_goes_back_in_time_is_refused(index):
    table = pd.DataFrame({"o": [0, 1, 2]}, index)
    assert STEPS.log_likelihood([table, table]) == 0
    assert STEPS.log_likelihood(pd.concat([table, table]), lengths=[3, 3]) == 0
    wrong = table[::-1]
    for data in wrong, wrong["o"], {"o": wrong["o"]}, [table, wrong], [table["o"], wrong["o"]]:
        with pytest.raises(DataError, match=r"back in time.*sort_index"):
            STEPS.log_likelihood(data)
    assert STEPS.log_likelihood(wrong.assign(o=[0, 1, 2]), order=False) == 0


def test_an_index_that_goes_back_between_partitions_is_refused():
    table = pd.DataFrame({"o": [2, 1, 0], "when": [3, 2, 1]}, DAYS[::-1])
    remote = dd.from_pandas(table, npartitions=3, sort=False)
    with pytest.raises(DataError, match="back in time"):
        STEPS.log_likelihood(remote)
    assert in_memory(remote) == 0


@pytest.mark.parametrize("days", [DAYS, DAYS.date, DAYS.strftime("%m/%d/%Y")])
def test_dates_that_run_newest_first_are_refused(days):
    table = pd.DataFrame({"when": days[::-1], "o": [2, 1, 0]})
    remote, plain = dd.from_pandas(table, npartitions=1), table.to_dict("list")
    for data in table, pl.from_pandas(table), [pa.table(table)], plain, [plain], remote:
        with pytest.raises(DataError, match=r"newest first.*order='when'"):
            STEPS.log_likelihood(data)
    with pytest.raises(DataError, match="newest first"):
        STEPS.log_likelihood(table.set_index(table["when"].astype(str))[["o"]])
    assert STEPS.log_likelihood(table.assign(o=[0, 1, 2], seen=days)) == 0
    table.assign(o=[0, 1, 2]).to_csv("data.csv")
    with pytest.raises(DataError, match=r"--order when.*--file-order"):
        by_command("data.csv")
    assert by_command("data.csv", "--file-order") == 0


def test_files_are_read_in_the_order_of_their_list():
    paths = [f"{month}.parquet" for month in MONTHS]
    for step, path in enumerate(paths):
        pd.DataFrame({"o": [step], "id": pd.Categorical(["a"])}).to_parquet(path)
    assert STEPS.log_likelihood(paths, by="id") == 0
    assert_array_equal(STEPS.log_likelihood(paths[:2] + paths[2:] * 2, "step"), [0, 0, 0, 0])
    pd.DataFrame({"p": [0], "id": ["a"]}).to_parquet("apr.parquet")
    with pytest.raises(DataError, match=r"apr\.parquet.*same columns"):
        STEPS.log_likelihood([*paths, "apr.parquet"])


@pytest.mark.parametrize(
    "path",
    [
        *("data/visits/", "data/visits", "my data/", "./visits", "~/visits", r"C:\data\visits"),
        *("visits.csv", "data/*", "file:///no/such/folder", "unheardof://visits", "here", "here/"),
        ["a.csv", "b.csv"],
    ],
)
def test_a_path_is_never_fitted_as_letters(path, tmp_path):
    (tmp_path / "here").mkdir()
    with pytest.raises(dagmm.FileError, match="Check the path"):
        dagmm.Model("P(o[t])").fit(path)


def test_a_folder_may_be_named_by_a_url_and_symbols_may_look_like_a_path(tmp_path):
    (tmp_path / "visits").mkdir()
    pd.DataFrame({"o": [0, 1, 2]}).to_parquet("visits/0.parquet")
    assert STEPS.log_likelihood((tmp_path / "visits").as_uri()) == 0
    model = dagmm.Model("P(o[t])").fit({"o": "ab/ab/"}, prior=0)
    assert model.log_likelihood("ab/") == pytest.approx(3 * np.log(1 / 3))
