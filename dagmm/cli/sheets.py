"""A file's rows as cells. Arrow parses them; the model's names say where the header is."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dagmm.cli.headers import Dialect, TableHeader, find_header, name_key
from dagmm.errors import DataError
from dagmm.families import Family
from dagmm.support.arrays import Ints

_HEADER_LINES = 100  # room for an instrument's preamble, and for rows to compare the header with
_LONGEST_ROW = 2**24  # bytes; Arrow parses a block at a time, and a row must fit in one
LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_TOTALS = {"total", "totals", "grand total", "sum"}

Text = bytes | bytearray


@dataclass
class Sheet:
    """The cells of a file, or of some of its rows, as text unless it has types of its own.

    Attributes:
        found: for each wanted name that the file has, the number of its column.
        separator: None for Parquet.
        body, first_line: the rows' text, and the line on which it starts: in Parquet, the row.
        kept: which of the body's rows `cells` holds, if not all.
        heading: the line that has the names, as written.
        parse: reads the body again, with other options.
    """

    name: str
    cells: pa.Table
    found: dict[str, int]
    dialect: Dialect = field(default_factory=Dialect)
    separator: str | None = None
    body: Text = b""
    first_line: int = 1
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
            return f"{self.name}, row {self.first_line + row}"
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


def header_of(
    name: str,
    text: Text,
    wanted: Collection[str],
    variables: Mapping[str, Family],
    dialect: Dialect,
) -> tuple[TableHeader, int]:
    """Return the header of a file that begins with this UTF-8 text, and where its rows start."""
    lines = [line[0] for line in islice(LINE.finditer(text), _HEADER_LINES)]
    discrete = [name for name, family in variables.items() if family.discrete]
    texts = [line.decode().rstrip("\r\n") for line in lines]
    header = find_header(name, texts, wanted, discrete, dialect)
    return header, sum(map(len, lines[: header.lines]))


def check_sheet(sheet: Sheet, variables: Mapping[str, Family], ends_file: bool) -> None:
    """Drop the empty rows of some text, and refuse any other that is no time step."""
    if not sheet.dialect.no_quotes and re.search(b'"', sheet.body):
        _check_quotes(sheet)
    data_columns = {sheet.found[name] for name in variables if name in sheet.found}
    labelled = any(family.discrete and name in sheet.found for name, family in variables.items())
    _drop_empty_rows(sheet, len(data_columns) == sheet.cells.num_columns, labelled)
    if ends_file:
        _check_last_row(sheet, data_columns)
    _check_one_header(sheet)


def parsed(
    name: str, body: Text, top: TableHeader, found: dict[str, int], dialect: Dialect, line: int
) -> Sheet:
    """Read every cell of some rows as text. The first is on that `line` of the file."""
    header, separator, heading, _ = top
    if not re.search(rb"\S", body):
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
        before = body[: _line_start(body, row.text.encode())]
        raise DataError(
            f"{name}, line {line + len(before.splitlines())}: {row.text[:120]!r} has "
            f"{row.actual_columns} cells, but the header has {row.expected_columns}. Remove the "
            f"line if it is not data, quote any cell that holds {separator!r}, and give every "
            "column a name, one of row names too."
        ) from None
    return Sheet(name, cells, found, dialect, separator, body, line, None, heading, parse)


def _line_start(text: Text, line: bytes) -> int:
    """Return where a whole line first occurs."""
    found = re.search(rb"(?<![^\r\n])" + re.escape(line) + rb"[\r\n]*(?![^\r\n])", text)
    return found.start() if found else 0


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
