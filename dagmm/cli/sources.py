"""A data file as sheets: one for all of it, or one for each few megabytes of whole sequences."""

from __future__ import annotations

import codecs
import csv
import re
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet

from dagmm.cli.headers import Dialect, TableHeader, cells_of, find_columns
from dagmm.cli.sheets import LINE, Sheet, Text, check_sheet, header_of, parsed
from dagmm.data.layout import changes
from dagmm.data.tables.columns import as_column
from dagmm.errors import DagmmError, DataError
from dagmm.families import Family
from dagmm.formats.files import reading

PART_BYTES, PART_ROWS = 2**23, 2**19  # of text, and of Parquet: a part's fixed cost is then slight
_PARQUET = b"PAR1"


def compression(path: str) -> str | None:
    """Return the codec that the suffix names, if any."""
    return {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(Path(path).suffix.lower())


@contextmanager
def opened(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield what to call a file, and its content in a form that can be read again."""
    name = "standard input" if path == "-" else path
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer if path == "-" else stack.enter_context(reading(path))
        if (codec := compression(path)) or path == "-" or not file.seekable():
            stream, file = (
                pa.input_stream(file, codec) if codec else file,
                stack.enter_context(SpooledTemporaryFile(PART_BYTES)),
            )
            with _explained(name):
                shutil.copyfileobj(stream, file)
        yield name, file


@contextmanager
def _explained(name: str, encoding: str = "") -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"{name} is neither Parquet nor {encoding} text ({error}). Save it as UTF-8 "
            "CSV, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except DagmmError:
        raise
    except (pa.ArrowException, csv.Error, OSError) as error:
        raise DataError(f"{name} cannot be read as a table: {error}") from None


@dataclass(frozen=True)
class TableFile:
    """CSV, TSV or Parquet.

    Attributes:
        wanted: the columns to look for. `variables` are those of them that may have gaps.
    """

    name: str
    file: IO[bytes]
    wanted: Collection[str]
    variables: Mapping[str, Family]
    dialect: Dialect

    def sheets(self, by: Sequence[str] = ()) -> Iterator[Sheet]:
        """Yield the rows. With `by` they come in parts, cut where one of those columns changes."""
        csv.field_size_limit(2**31 - 1)
        with _explained(self.name, self.dialect.encoding):
            size = self.file.seek(0, 2)
            ends = {self._bytes_at(max(place, 0)) for place in (size - len(_PARQUET), 0)}
            yield from self._parquet(by) if ends == {_PARQUET} else self._text(by)

    def _bytes_at(self, place: int) -> bytes:
        self.file.seek(place)
        return self.file.read(len(_PARQUET))

    def _parquet(self, by: Sequence[str]) -> Iterator[Sheet]:
        file = pyarrow.parquet.ParquetFile(self.file, pre_buffer=False)
        found = find_columns(file.schema_arrow.names, self.wanted, self.name)
        rows, first = file.schema_arrow.empty_table(), 1
        if not (by and found.keys() >= set(by) and file.metadata.num_rows > PART_ROWS):
            rows = file.read()
        else:
            for batch in file.iter_batches(PART_ROWS):
                ids = (as_column(batch.column(found[name])) for name in by)
                cut = max((int(own[-1]) + 1 for own in map(changes, ids) if len(own)), default=0)
                held, rows = len(rows), pa.concat_tables([rows, pa.Table.from_batches([batch])])
                if cut:
                    yield Sheet(
                        self.name, rows[: held + cut], found, self.dialect, first_line=first
                    )
                    rows, first = rows[held + cut :], first + held + cut
        yield Sheet(self.name, rows, found, self.dialect, first_line=first)

    def _text(self, by: Sequence[str]) -> Iterator[Sheet]:
        blocks, text = self._blocks(), bytearray()

        def fill(size: float) -> bool:
            """Read on until there is so much text, and return whether there was."""
            while len(text) < size and (block := next(blocks, None)) is not None:
                text.extend(block.encode())
            return len(text) >= size

        fill(PART_BYTES)
        del text[: len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8)]
        header, start = header_of(self.name, text, self.wanted, self.variables, self.dialect)
        del text[:start]
        found, line = find_columns(header.names, self.wanted, self.name), header.lines + 1
        size = PART_BYTES if by and found.keys() >= set(by) else float("inf")
        while fill(size):
            cut = _last_change(text, partial(self._id, header, [found[name] for name in by]))
            if not cut or (text.count(b'"', 0, cut) % 2 and not self.dialect.no_quotes):
                size = 2 * len(text)  # a long sequence, or a cut inside a cell
                continue
            body, size = bytes(text[:cut]), PART_BYTES
            del text[:cut]
            sheet = parsed(self.name, body, header, found, self.dialect, line)
            check_sheet(sheet, self.variables, ends_file=False)
            yield sheet
            line += body.count(b"\n") or body.count(b"\r")
        sheet = parsed(self.name, text, header, found, self.dialect, line)
        check_sheet(sheet, self.variables, ends_file=True)
        yield sheet

    def _blocks(self) -> Iterator[str]:
        encoding, start = self.dialect.encoding, self._bytes_at(0)
        if encoding == "utf-16" and start[:2] not in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            encoding = (
                "utf-16-le"  # as `bytes.decode` assumes, though the stream's decoder does not
            )
        self.file.seek(0)
        return codecs.iterdecode(iter(partial(self.file.read, PART_BYTES // 8), b""), encoding)

    def _id(self, header: TableHeader, columns: list[int], line: Text) -> list[str]:
        cells = cells_of(line.decode().rstrip("\r\n"), header.separator, self.dialect)
        return [cells[number] for number in columns if cells[number:] and cells[number]]


def _last_change(text: bytearray, id_of: Callable[[Text], list[str]]) -> int:
    """Return the start of a late line whose id is not that of the line before, or else 0."""

    def line_at(place: int) -> tuple[int, int, list[str]]:
        """Return the ends and the id of the first line that starts after a place."""
        end = re.compile(rb"\r\n?|\n").search(text, place)
        line = end and LINE.match(text, end.end())
        return (*line.span(), id_of(line[0])) if line else (len(text), len(text), [])

    reach = 64
    while line_at(max(len(text) - reach, 0))[1] == len(text) and reach < len(text):
        reach *= 2  # the last line may not be whole
    high, end, own = line_at(max(len(text) - reach, 0))
    while (low := line_at(max(high - reach, 0)))[2] == own and reach < high:
        reach *= 2
    if not own or end == len(text) or low[2] == own:
        return 0
    while low[1] < high:
        middle = line_at((low[0] + high) // 2)
        middle = middle if middle[0] < high else line_at(low[0])
        low, high = (low, middle[0]) if middle[2] == own else (middle, high)
    return high
