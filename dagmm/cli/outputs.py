"""Writing results. A file is replaced only once its new content is whole."""

from __future__ import annotations

import csv
import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dagmm.cli.escaping import escaped
from dagmm.cli.models import write_text
from dagmm.cli.sheets import Sheet
from dagmm.cli.sources import compression
from dagmm.formats.files import replacing
from dagmm.formats.model_file.values import dumps
from dagmm.support.marks import Marked, caption
from dagmm.support.threads import parallel_map

if TYPE_CHECKING:
    from dagmm.reporting.summary import Summary

Noted = TypeVar("Noted")
_ROWS_A_TASK, _ROWS_HELD = 2**14, 2**18


def write_beside(
    parts: Iterator[tuple[Sheet, pd.DataFrame]], suffix: str, path: str | None
) -> None:
    """Write the input's columns and then the results, with `suffix` on a name that is taken."""
    with table_writer(path) as write:
        for sheet, results in parts:
            cells = sheet.cells
            for name, column in zip(results.columns, to_arrow(results).columns, strict=True):
                while name.casefold() in map(str.casefold, cells.column_names):
                    name += suffix
                cells = cells.append_column(name, column)
            write(
                cells.replace_schema_metadata(), sheet.cells.num_columns if sheet.separator else 0
            )


def noted(result: Noted) -> Noted:
    """Return a result, having said on standard error if it is approximate, and how good."""
    if isinstance(result, Marked) and result.approximation:
        click.echo(f"approximate, by {caption(result)}", err=True)
    return result


def write_summary(summary: Summary, path: str | None, json: bool) -> None:
    """Write a summary as text, as JSON, or to a table's file as its estimates."""
    if json:
        own = {name: value for name, value in vars(summary).items() if not name.startswith("_")}
        write_text(
            json_text(own | {"parameters": summary.to_frame(), "derived": summary.derived}), path
        )
    elif {".csv", ".tsv", ".parquet", ".pq"} & {*Path((path or "").lower()).suffixes}:
        write_table(to_arrow(summary.to_frame()), path)
    else:
        write_text(f"{summary}\n", path)


def json_text(value: Any) -> str:
    """Return JSON in which a table is a list of records, NaN is null, and infinity is 1e999."""

    def plain(part: Any) -> Any:
        if isinstance(part, pd.DataFrame):
            return plain(part.to_dict("records"))
        if isinstance(part, dict):
            return {str(key): plain(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return list(map(plain, part))
        return (part if part == part else None) if isinstance(part, int | float) else str(part)

    return dumps(plain(value)) + "\n"


def write_picture(figure: Any, path: str) -> None:
    form = Path(path).suffix[1:].lower()
    if form not in figure.canvas.get_supported_filetypes() or form == "pgf":  # which would need TeX
        raise click.BadParameter("End the name with .png, .svg or .pdf.", param_hint="--output")
    with replacing(path) as draft:
        figure.savefig(draft, format=form)


def to_arrow(frame: pd.DataFrame) -> pa.Table:
    """Return a table. Labels of mixed types become text, as one column has one type."""
    objects = [name for name, kind in frame.dtypes.items() if pd.api.types.is_object_dtype(kind)]
    mixed = [name for name in objects if not isinstance(frame[name].iloc[0], np.ndarray)]
    frame = frame.astype(dict.fromkeys(mixed, str))
    return pa.table([pa.array(frame[name]) for name in frame], list(map(str, frame.columns)))


def write_table(table: pa.Table, path: str | None) -> None:
    with table_writer(path) as write:
        write(table, 0)


@contextmanager
def table_writer(path: str | None) -> Iterator[Callable[[pa.Table, int], None]]:
    """Yield a function that adds rows: in the format of the path's suffix, or as CSV if none.

    It also takes how many of the first columns were cells of a text file, and so are not escaped.
    Nothing reaches the file, or standard output, unless the block ends without error.
    """
    suffixes, begun = Path(str(path).lower()).suffixes[-2:], list[Any]()
    parquet = suffixes[-1:] in ([".parquet"], [".pq"])

    def write(table: pa.Table, verbatim: int) -> None:
        if parquet and not begun:
            begun.append(writers.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema)))
        if parquet:
            begun[0].write_table(table.cast(begun[0].schema))
        else:
            _write_text(table, file, "\t" if ".tsv" in suffixes else ",", verbatim, not begun)
            begun.append(None)

    with _draft(path) as file, ExitStack() as writers:
        if codec := compression(str(path)):
            file = writers.enter_context(pa.output_stream(file, codec))
        yield write


@contextmanager
def _draft(path: str | None) -> Iterator[IO[bytes]]:
    piped = path in (None, "-") or (os.path.exists(str(path)) and not os.path.isfile(str(path)))
    if not piped:
        with replacing(str(path)) as draft, draft.open("wb") as file:
            yield file
        return
    with TemporaryDirectory() as folder:
        with (draft := Path(folder, "draft")).open("wb") as file:
            yield file
        with draft.open("rb") as rows, click.open_file(path or "-", "wb") as pipe:
            shutil.copyfileobj(rows, pipe)
            pipe.flush()


def _write_text(
    table: pa.Table, stream: IO[Any], separator: str, verbatim: int, with_header: bool
) -> None:
    """Write CSV or TSV, escaping all but the first `verbatim` columns for spreadsheets."""
    columns, names = [_flat(column) for column in table.columns], table.column_names
    columns[verbatim:] = map(escaped, columns[verbatim:])
    names[verbatim:] = escaped(pa.array(names[verbatim:], pa.string())).to_pylist()
    table = pa.table(columns, names)
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(table.column_names)
    stream.write(header.getvalue().encode() * with_header)
    # Arrow quotes every text or none, so it is asked to only if some cell needs it.
    quoting = "needed" if any(_needs_quotes(c, separator) for c in table.columns) else "none"
    options = pyarrow.csv.WriteOptions(
        include_header=False, batch_size=_ROWS_A_TASK, delimiter=separator, quoting_style=quoting
    )

    def spelt(first: int) -> pa.Buffer:
        pyarrow.csv.write_csv(
            table.slice(first, _ROWS_A_TASK), text := pa.BufferOutputStream(), options
        )
        return text.getvalue()

    for first in range(0, len(table), _ROWS_HELD):  # Spelling numbers is most of a command's time.
        tasks = range(first, min(first + _ROWS_HELD, len(table)), _ROWS_A_TASK)
        for text in parallel_map(spelt, tasks):
            stream.write(text)


def _needs_quotes(column: pa.ChunkedArray, separator: str) -> bool:
    """Search the column's bytes as one, which is 50 times as quick as a pattern on each cell."""
    chunks = () if pa.types.is_primitive(column.type) else column.cast(pa.string()).chunks
    texts = (pa.concat_arrays([chunk]).buffers()[2].to_pybytes() for chunk in chunks)
    return any(mark in text for text in texts for mark in f'"\r\n{separator}'.encode())


def _flat(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Return vectors, and Parquet's records and bytes as text, which is all that CSV can hold."""
    kind = column.type
    if pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType):
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()])
    return column
