"""Reading a table from a file. Arrow parses it; the model's names say where its header is."""

from __future__ import annotations

import csv
import io
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dagmm.cli.headers import Dialect, find_columns, find_header, name_key
from dagmm.errors import DagmmError, DataError
from dagmm.families import Family
from dagmm.formats.files import read_bytes
from dagmm.support.arrays import Ints

_HEADER_LINES = 100  # room for an instrument's preamble, and for rows to compare the header with
_LONGEST_ROW = 2**24  # bytes; Arrow parses a block at a time, and a row must fit in one
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_TOTALS = {"total", "totals", "grand total", "sum"}


@dataclass
class Sheet:
    """A file's cells, as text unless the file has types of its own.

    Attributes:
        found: for each wanted name that the file has, the number of its column.
        separator: None for Parquet.
        body, first_line: the text below the header, and the line on which it starts.
        kept: which of the body's rows `cells` holds, if not all.
        heading: the line that has the names, as written.
        parse: reads the body again, with other options.
    """

    name: str
    cells: pa.Table
    found: dict[str, int]
    dialect: Dialect = field(default_factory=Dialect)
    separator: str | None = None
    body: memoryview = field(default_factory=lambda: memoryview(b""))
    first_line: int = 0
    kept: Ints | None = None
    heading: str = ""
    parse: Callable[..., pa.Table] = pa.table

    def column(self, name: str) -> pa.ChunkedArray:
        return self.cells.column(self.found[name])

    def unquoted(self, name: str) -> pa.ChunkedArray:
        """Return which of a column's cells have no quotation marks round them."""
        texts = self.column(name).unique().to_pylist()
        # Arrow tells only by reading such a cell as null, which it does to no quoted one.
        again = self.parse(texts, include_columns=[str(self.found[name])]).column(0)
        return (again if self.kept is None else again.take(self.kept)).is_null()

    def error(self, row: int, message: str) -> DataError:
        """Return an error that names the line on which a row starts."""
        return DataError(f"{self.place(row)}: {message}")

    def place(self, row: int) -> str:
        if self.separator is None:
            return f"{self.name}, row {row + 1}"
        row = row if self.kept is None else int(self.kept[row])
        return f"{self.name}, line {next(islice(self._lines(), row, None), '?')}"

    def _lines(self) -> Iterator[int]:
        """Yield the line on which each row starts. Arrow does not keep them."""
        text = io.StringIO(str(self.body, "utf-8"), newline="")
        reader = csv.reader(text, delimiter=self.separator or ",", quoting=self.dialect.quoting)
        line = self.first_line
        for cells in reader:
            if self.cells.num_columns == 1 or len(cells) > 1:
                yield line
            line = self.first_line + reader.line_num


def read_sheet(
    path: str, wanted: Collection[str], variables: Mapping[str, Family], dialect: Dialect
) -> Sheet:
    """Read CSV, TSV or Parquet, from standard input if `path` is `-`.

    `wanted` are the columns to look for. `variables` are those of them that may have gaps.
    """
    name = "standard input" if path == "-" else path
    csv.field_size_limit(2**31 - 1)
    try:
        content = _content(path)
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            cells = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()
            return Sheet(name, cells, find_columns(cells.column_names, wanted, name), dialect)
        content = content.decode(dialect.encoding).removeprefix("\ufeff").encode()
        discrete = [name for name, family in variables.items() if family.discrete]
        sheet = _parse(name, content, wanted, discrete, dialect)
    except UnicodeError as error:
        raise DataError(
            f"{name} is neither Parquet nor {dialect.encoding} text ({error}). Save it as UTF-8 "
            "CSV, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except DagmmError:
        raise
    except (pa.ArrowException, csv.Error, OSError) as error:
        raise DataError(f"{name} cannot be read as a table: {error}") from None
    if not dialect.no_quotes and b'"' in content:
        _check_quotes(sheet)
    data_columns = {sheet.found[name] for name in variables if name in sheet.found}
    labelled = not sheet.found.keys().isdisjoint(discrete)
    _drop_empty_rows(sheet, len(data_columns) == sheet.cells.num_columns, labelled)
    _check_last_row(sheet, data_columns)
    _check_one_header(sheet)
    return sheet


def compression(path: str) -> str | None:
    """Return the codec that the suffix names, if any."""
    return {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(Path(path).suffix.lower())


def _content(path: str) -> bytes:
    if path == "-":
        return sys.stdin.buffer.read()
    content, codec = read_bytes(path), compression(path)
    return pa.input_stream(pa.py_buffer(content), codec).read() if codec else content


def _parse(
    name: str, content: bytes, wanted: Collection[str], discrete: Collection[str], dialect: Dialect
) -> Sheet:
    """Find the header of UTF-8 text, and read every cell below it as text."""
    lines = [line[0] for line in islice(_LINE.finditer(content), _HEADER_LINES)]
    texts = [line.decode().rstrip("\r\n") for line in lines]
    header, separator, heading, above = find_header(name, texts, wanted, discrete, dialect)
    start = sum(map(len, lines[:above]))
    body = memoryview(content)[start:]
    if not re.compile(rb"\S").search(content, start):
        raise DataError(f"{name} has a header but no rows.")
    ragged = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t{separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    numbered = [str(i) for i in range(len(header))]
    lone = len(header) == 1  # Here an empty line comes back as null, and "" as an empty cell.

    def parse(nulls: list[str], **options: list[str]) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(
                column_names=numbered, use_threads=False, block_size=_LONGEST_ROW
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char=False if dialect.no_quotes else '"',
                newlines_in_values=not dialect.no_quotes,
                ignore_empty_lines=not lone,
                invalid_row_handler=judge,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(numbered, pa.string()),
                null_values=nulls,
                strings_can_be_null=bool(nulls),
                quoted_strings_can_be_null=False,
                check_utf8=False,
                **options,
            ),
        )

    try:
        cells = parse([""] if lone else []).rename_columns(header)
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        before = content[: _line_start(content, row.text.encode(), start)]
        raise DataError(
            f"{name}, line {len(before.splitlines()) + 1}: {row.text[:120]!r} has "
            f"{row.actual_columns} cells, but the header has {row.expected_columns}. Remove the "
            f"line if it is not data, quote any cell that holds {separator!r}, and give every "
            "column a name, one of row names too."
        ) from None
    found = find_columns(header, wanted, name)
    return Sheet(name, cells, found, dialect, separator, body, above + 1, None, heading, parse)


def _line_start(content: bytes, line: bytes, start: int) -> int:
    """Return where a whole line first occurs after `start`."""
    found = re.compile(rb"(?<=[\r\n])" + re.escape(line) + rb"[\r\n]*(?![^\r\n])").search(
        content, start
    )
    return found.start() if found else start


def _check_quotes(sheet: Sheet) -> None:
    """Refuse a stray quotation mark, which would fold the rows after it into one cell."""
    separator = sheet.separator or ","
    used, separators = set(sheet.found.values()), sheet.cells.num_columns - 1
    for number, column in enumerate(sheet.cells.columns):
        for row in pc.indices_nonzero(pc.match_substring_regex(column, r"[\r\n]")).to_pylist():
            text = column[row].as_py()
            first, *counts = (line.count(separator) for line in re.split(r"[\r\n]+", text))
            # Between two stray marks in one column lie the end of a row and the start of another.
            two_halves = (first, counts[-1]) == (separators - number, number)
            if number in used or two_halves or 2 * counts.count(separators) >= len(counts):
                raise sheet.error(
                    row,
                    f"a quotation mark opens a cell that runs on over the next line: "
                    f"{text[:60]!r}. Close it, or pass --no-quotes if quotation marks are "
                    "ordinary characters in this file.",
                )


def _drop_empty_rows(sheet: Sheet, only_variables: bool, labelled: bool) -> None:
    """Drop rows with no values. In a file of variables alone, such a row may be a time step."""
    columns = sheet.cells.columns
    if len(columns) == 1:
        # A line of spaces is blank too, except that among single characters a space is one more.
        symbols = labelled and pc.max(pc.utf8_length(columns[0])).as_py() == 1
        spaces = pc.and_(pc.utf8_is_space(columns[0]), not symbols)
        empty = np.flatnonzero(spaces.fill_null(True))
        sheet.cells = pa.table([columns[0].fill_null("")], sheet.cells.column_names)
    else:
        empty = np.flatnonzero(pc.equal(pc.utf8_trim_whitespace(columns[0]), ""))
        for column in columns[1:] if len(empty) else ():
            empty = empty[np.asarray(pc.equal(pc.utf8_trim_whitespace(column.take(empty)), ""))]
    if not len(empty) or sheet.dialect.empty_rows == "gap":
        return
    rows = sheet.cells.num_rows
    if only_variables and sheet.dialect.empty_rows is None and empty[0] < rows - len(empty):
        raise sheet.error(
            empty[0],
            "the row is empty. Pass --empty-rows gap if such a row is a time step with nothing "
            "observed, or --empty-rows skip if it only spaces the table out.",
        )
    sheet.kept = np.delete(np.arange(rows), empty)
    sheet.cells = sheet.cells.take(sheet.kept)


def _check_last_row(sheet: Sheet, data_columns: Collection[int]) -> None:
    """Refuse a spreadsheet's row of totals, which would pass for one more time step."""
    last = sheet.cells.num_rows - 1
    if last < 0:
        raise DataError(f"{sheet.name} has a header but no rows.")
    column = sheet.cells.column(0)
    text = column[last].as_py()
    looks_so = 0 not in data_columns and name_key(text).rstrip(":") in _TOTALS
    if looks_so and pc.index(column, text).as_py() == last:
        raise sheet.error(last, f"{text!r} marks a row of totals, not a time step. Remove the row.")


def _check_one_header(sheet: Sheet) -> None:
    """Refuse the header of a second file, joined to the first, which would pass for labels."""
    names = sheet.cells.column_names
    by_chance = len(names) == 1 or max(map(len, names)) == 1
    rows = np.flatnonzero(pc.equal(sheet.cells.column(len(names) - 1), names[-1]))
    for row in () if by_chance else rows[:_HEADER_LINES].tolist():
        if [column[row].as_py().strip(" \ufeff") for column in sheet.cells.columns] == names:
            raise sheet.error(
                row,
                "the header comes again. Remove it, and if it starts another sequence, add a "
                "column of ids for --by.",
            )
