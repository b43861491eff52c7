"""Reading a table from a file. Arrow parses it; the model's names say where its header is."""

from __future__ import annotations

import csv
import io
import re
import sys
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dagmm.arrays import Ints
from dagmm.errors import DagmmError, DataError
from dagmm.families import Family
from dagmm.formats.files import read_bytes

_SEPARATORS = "\t;,|"  # A lone column takes the first, and so keeps its decimal commas.
_HEADER_LINES = 100
_TOTALS = {"total", "totals", "grand total", "sum"}


@dataclass(frozen=True)
class Dialect:
    """What the user says about a text file."""

    encoding: str = "utf-8"
    no_quotes: bool = False
    empty_rows: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()

    @property
    def quoting(self) -> Literal[0, 3]:
        return csv.QUOTE_NONE if self.no_quotes else csv.QUOTE_MINIMAL


@dataclass
class Sheet:
    """A file's cells, as text unless the file has types of its own.

    Attributes:
        found: for each wanted name that the file has, the number of its column.
        separator: None for Parquet.
        body, first_line: the text below the header, and the line on which it starts.
        kept: which of the body's rows `cells` holds, if not all.
    """

    name: str
    cells: pa.Table
    found: dict[str, int]
    dialect: Dialect = field(default_factory=Dialect)
    separator: str | None = None
    body: memoryview = field(default_factory=lambda: memoryview(b""))
    first_line: int = 0
    kept: Ints | None = None

    def error(self, row: int, message: str) -> DataError:
        """Return an error that names the line on which a row starts."""
        return DataError(f"{self.place(row)}: {message}")

    def place(self, row: int) -> str:
        if self.separator is None:
            return f"{self.name}, row {row + 1}"
        row = row if self.kept is None else int(self.kept[row])
        return f"{self.name}, line {next(islice(self._lines(), row, None), '?')}"

    def _lines(self) -> Iterator[int]:
        text = io.StringIO(str(self.body, "utf-8"), newline="")
        csv.field_size_limit(2**31 - 1)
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
    try:
        content = _content(path)
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            cells = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()
            return Sheet(name, cells, _find(cells.column_names, wanted, name))
        content = content.decode(dialect.encoding).removeprefix("\ufeff").encode()
        sheet = _parse(name, content, wanted, dialect)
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
    labelled = any(variables[name].discrete for name in sheet.found if name in variables)
    _drop_empty_rows(sheet, len(data_columns) == sheet.cells.num_columns, labelled)
    _check_last_row(sheet, data_columns)
    return sheet


def compression(path: str) -> str | None:
    return {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(Path(path).suffix.lower())


def _content(path: str) -> bytes:
    if path == "-":
        return sys.stdin.buffer.read()
    content, codec = read_bytes(path), compression(path)
    return pa.input_stream(pa.py_buffer(content), codec).read() if codec else content


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def _find(header: Sequence[str], wanted: Collection[str], file: str) -> dict[str, int]:
    """Match names to columns: as spelt, or else whatever the case and spacing."""
    header = [cell.strip() for cell in header]
    found: dict[str, int] = {}
    for name in wanted:
        matches = [i for i, cell in enumerate(header) if cell == name] or [
            i for i, cell in enumerate(header) if _key(cell) == _key(name) and cell not in wanted
        ]
        if len(matches) > 1:
            raise DataError(
                f"{file}: columns {matches[0] + 1} and {matches[1] + 1} could both be {name!r}. "
                "Rename one."
            )
        if matches and matches[0] not in found.values():
            found[name] = matches[0]
    return found


def _header(
    name: str, lines: Sequence[bytes], wanted: Collection[str], dialect: Dialect
) -> tuple[int, str, list[str]]:
    """Return the line that holds most of the wanted names, its separator and its cells."""
    keys = {_key(name) for name in wanted}
    texts = {n: line.decode(errors="replace").rstrip("\r\n") for n, line in enumerate(lines)}
    candidates = []
    for separator in _SEPARATORS:
        rows = [(n, _split(text, separator, dialect)) for n, text in texts.items() if text.strip()]
        for at, (number, cells) in enumerate(rows):
            if matches := keys.intersection(map(_key, cells)):
                # Data can spell `s` or `sequence` by chance, so of such lines the first is taken.
                names = sum(len(key) > 1 for key in matches - {"sequence"})
                fits = any(len(below) == len(cells) for _, below in rows[at + 1 : at + 4])
                shape = (fits, len(cells), all(cells[1:])) if names else ()
                rank = names, shape, -number
                candidates.append((rank, (number, separator, cells)))
    if not candidates:
        first = next(filter(None, map(str.strip, texts.values())), "")
        raise DataError(
            f"{name} has no header that names any of {', '.join(map(repr, wanted))}. "
            + (f"It starts with {first[:120]!r}. " if first else "It is empty. ")
            + "Name the columns as in the formula, separated by commas, semicolons or tabs."
        )
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _split(line: str, separator: str, dialect: Dialect) -> list[str]:
    reader = csv.reader([line], delimiter=separator, quoting=dialect.quoting, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def _parse(name: str, content: bytes, wanted: Collection[str], dialect: Dialect) -> Sheet:
    lines = content[: 2**20].splitlines(keepends=True)[:_HEADER_LINES]
    number, separator, header = _header(name, lines, wanted, dialect)
    start = sum(map(len, lines[: number + 1]))
    body = memoryview(content)[start:]
    if not content[start : start + 2**20].strip():
        raise DataError(f"{name} has a header but no rows.")
    ragged = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t{separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    numbered = [str(i) for i in range(len(header))]
    lone = len(header) == 1  # Here an empty line comes back as null, and "" as an empty cell.
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=numbered, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char=False if dialect.no_quotes else '"',
                newlines_in_values=not dialect.no_quotes,
                ignore_empty_lines=not lone,
                invalid_row_handler=judge,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(numbered, pa.string()),
                null_values=[""],
                strings_can_be_null=lone,
                quoted_strings_can_be_null=False,
                check_utf8=False,
            ),
        ).rename_columns(header)
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        before = content[: _line_start(content, row.text.encode(), start)]
        raise DataError(
            f"{name}, line {len(before.splitlines()) + 1}: {row.text[:120]!r} has "
            f"{row.actual_columns} cells, but the header has {row.expected_columns}. Remove the "
            f"line if it is not data, and quote any cell that holds {separator!r}."
        ) from None
    return Sheet(name, cells, _find(header, wanted, name), dialect, separator, body, number + 2)


def _line_start(content: bytes, line: bytes, start: int) -> int:
    found = re.compile(rb"(?<=[\r\n])" + re.escape(line) + rb"[\r\n]*(?![^\r\n])").search(
        content, start
    )
    return found.start() if found else start


def _check_quotes(sheet: Sheet) -> None:
    """Refuse a stray quotation mark, which would fold the rows after it into one cell."""
    separator = f"\\x{ord(sheet.separator or ','):02x}"
    cell = f"[^\\r\\n{separator}]*"
    whole_row = f"[\\r\\n]({cell}{separator}){{{min(sheet.cells.num_columns - 1, 1000)}}}"
    for number, column in enumerate(sheet.cells.columns):
        pattern = r"[\r\n]" if number in sheet.found.values() else whole_row
        row = pc.index(pc.match_substring_regex(column, pattern), True).as_py()
        if row >= 0:
            raise sheet.error(
                row,
                f"a quotation mark opens a cell that runs on over the next line: "
                f"{column[row].as_py()[:60]!r}. Close it, or pass --no-quotes if quotation marks "
                "are ordinary characters in this file.",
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
        if len(columns) > 1:
            raise sheet.error(
                empty[0],
                "every cell is empty. Pass --empty-rows gap if such a row is a time step with "
                "nothing observed, or --empty-rows skip if it only spaces the table out.",
            )
        advice = "blank lines are skipped. Pass --empty-rows gap if they are missing values."
        warnings.warn(str(sheet.error(empty[0], advice)), stacklevel=2)
    sheet.kept = np.delete(np.arange(rows), empty)
    sheet.cells = sheet.cells.take(sheet.kept)


def _check_last_row(sheet: Sheet, data_columns: Collection[int]) -> None:
    """Refuse a spreadsheet's row of totals, which would pass for one more time step."""
    last = sheet.cells.num_rows - 1
    if last < 0:
        raise DataError(f"{sheet.name} has a header but no rows.")
    column = sheet.cells.column(0)
    text = column[last].as_py()
    looks_so = 0 not in data_columns and _key(text).rstrip(":") in _TOTALS
    if looks_so and pc.index(column, text).as_py() == last:
        raise sheet.error(last, f"{text!r} marks a row of totals, not a time step. Remove the row.")
