"""Finding a text file's header among its first lines, by the names that the model wants."""

from __future__ import annotations

import csv
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from dagmm.cli.escaping import unescaped
from dagmm.data.tables.written_times import DATE_LIKE
from dagmm.errors import DataError
from dagmm.support.wording import folded, listing

_SEPARATORS = "\t;,|"  # A lone column takes the first, and so keeps its decimal commas.
_MOST_EXTRA_ROWS = 3  # below the names, as for units, tickers and the name of an index
NOT_NUMBERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
_MEASURE = re.compile(r"[^\w\[]{0,3}\d[\d\W]*(e[-+]?\d+)?|-?inf", re.IGNORECASE)
_BRACKETED = re.compile(r"\(\D.*\)|\[\D.*\]")


@dataclass(frozen=True)
class Dialect:
    """What the user says about a text file."""

    encoding: str = "utf-8"
    no_quotes: bool = False
    header_rows: int | None = None
    empty_rows: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()

    @property
    def quoting(self) -> Literal[0, 3]:
        return csv.QUOTE_NONE if self.no_quotes else csv.QUOTE_MINIMAL


class TableHeader(NamedTuple):
    """The columns' names, the line that has them, and how many lines come before the data."""

    names: list[str]
    separator: str
    text: str
    lines: int


def name_key(name: str) -> str:
    """Return what is left of a name when case, spacing and escaping are ignored."""
    return " ".join(folded(unescaped(name)).replace("_", " ").split())


def find_columns(header: Sequence[str], wanted: Collection[str], file: str) -> dict[str, int]:
    """Match names to columns: as spelt, or else whatever the case and spacing."""
    exact, loose = defaultdict(list), defaultdict(list)
    for number, cell in enumerate(map(str.strip, header)):
        exact[cell].append(number)
        if cell not in wanted:
            loose[name_key(cell)].append(number)
    found: dict[str, int] = {}
    for name in wanted:
        matches = exact[name] or loose.pop(name_key(name), [])
        if len(matches) > 1:
            raise DataError(
                f"{file}: columns {matches[0] + 1} and {matches[1] + 1} could both be {name!r}. "
                "Rename one."
            )
        if matches:
            found[name] = matches[0]
    return found


def find_header(
    file: str,
    lines: Sequence[str],
    wanted: Collection[str],
    discrete: Collection[str],
    dialect: Dialect,
) -> TableHeader:
    """Return the header. The `discrete` columns hold labels, which may be words or numbers."""
    number, separator, names = _best_line(file, lines, wanted, dialect)
    names, separator = _with_unnamed(names, separator, lines[number:], dialect)
    rows = [cells_of(line, separator, dialect) for line in lines[number + 1 :]]
    labelled = set(find_columns(names, discrete, file).values())
    extra = (dialect.header_rows or 1) - 1
    while dialect.header_rows is None and extra < _MOST_EXTRA_ROWS:
        belongs = _describes_columns(rows[extra:], len(names), labelled, dialect.missing)
        if belongs is None:
            raise DataError(
                f"{file}, line {number + extra + 2}: {listing(rows[extra], 5)} has words where the "
                f"rows below have numbers. Pass --header-rows {extra + 2} if it is part of the "
                f"header, or --header-rows {extra + 1} if it is data."
            )
        if not belongs:
            break
        extra += 1
    for row in rows[:extra]:  # pandas puts the name of the index on a row of its own
        if len(row) > 1 and row[0] and not any(row[1:]):
            names[0] = row[0]
    return TableHeader(names, separator, lines[number], number + 1 + extra)


def _with_unnamed(
    names: list[str], separator: str, lines: Sequence[str], dialect: Dialect
) -> tuple[list[str], str]:
    """Complete a header that is one cell short. A lone name does not show the separator."""
    filled = [line for line in lines if line.strip()]
    for mark in separator if len(names) > 1 else _SEPARATORS + " ":
        rows = [cells_of(line, mark, dialect) for line in filled[1:]]
        if not rows or any(len(row) != len(names) + 1 for row in rows):
            continue
        if any(row[-1] for row in rows):
            if _has_row_names(rows, mark, all(line.startswith('"') for line in filled)):
                return ["", *names], mark
        elif mark != " ":
            return [*names, ""], mark
    return names, separator


def _best_line(
    file: str, lines: Sequence[str], wanted: Collection[str], dialect: Dialect
) -> tuple[int, str, list[str]]:
    """Return the line that holds most of the wanted names, its separator and its cells."""
    keys = {name_key(name) for name in wanted}
    filled = [(number, line) for number, line in enumerate(lines) if line.strip()]
    spaced = any(re.fullmatch(r'"[^"]*"( "[^"]*")+', line) for _, line in filled[:1])  # as by R
    candidates = []
    for separator in _SEPARATORS + " " * spaced:
        rows = [(number, cells_of(line, separator, dialect)) for number, line in filled]
        for at, (number, cells) in enumerate(rows):
            if matches := keys.intersection(map(name_key, cells)):
                # Data can spell `s` or `sequence` by chance, so of such lines the first is taken.
                names = sum(len(key) > 1 for key in matches - {"sequence"})
                names *= len(cells) == 1 or any(cells[1:])  # else a title, or an index's name
                fits = any(len(below) == len(cells) for _, below in rows[at + 1 : at + 4])
                shape = (fits, len(cells), all(cells[1:])) if names else ()
                rank = names, shape, -number
                candidates.append((rank, (number, separator, cells)))
    if not candidates:
        raise DataError(
            f"{file} has no header that names any of {listing(wanted)}. "
            + (f"It starts with {filled[0][1].strip()[:120]!r}. " if filled else "It is empty. ")
            + "Name the columns as in the formula, separated by commas, semicolons or tabs."
        )
    return max(candidates, key=lambda candidate: candidate[0])[1]


def cells_of(line: str, separator: str, dialect: Dialect) -> list[str]:
    reader = csv.reader([line], delimiter=separator, quoting=dialect.quoting, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def _has_row_names(rows: Sequence[Sequence[str]], separator: str, quoted: bool) -> bool:
    """Whether the first cells name the rows, as R writes them: quoted, or counting from 1."""
    firsts = [row[0] for row in rows]
    if quoted:
        return len(set(firsts)) == len(firsts)
    # An unquoted decimal comma would make one cell too many as well.
    halves = (any(a[-1:].isdigit() and b.isdigit() for a, b in pairwise(row)) for row in rows)
    counting = firsts == [str(number + 1) for number in range(len(rows))]
    return counting and separator != " " and not (separator == "," and all(halves))


def _describes_columns(
    rows: Sequence[Sequence[str]], width: int, labelled: Collection[int], missing: Collection[str]
) -> bool | None:
    """Whether the first row is like no other, as units and tickers are. None if it may be data."""
    below = [row for row in rows[1:] if len(row) == width]
    if not below or len(rows[0]) != width or any(map(_is_measure, rows[0])):
        return False
    words: dict[int, str] = {}
    unlike, undated = [], False
    for number, (cell, *column) in enumerate(zip(rows[0], *below, strict=True)):
        # The next rows may be part of the header too, and so need not be numbers.
        rest = [c for c in column[min(_MOST_EXTRA_ROWS - 1, len(column) // 2) :] if not _is_gap(c)]
        if rest and all(map(_is_measure, rest)):
            words |= {} if _is_gap(cell) or cell in missing else {number: cell}
            undated |= bool(DATE_LIKE.search(rest[0]))
        elif cell and cell in column:
            return False
        elif cell:
            unlike.append(cell)
    texts = [*words.values(), *unlike]
    if words and all(map(_BRACKETED.fullmatch, texts)):
        return True
    if not words or width == 1:
        return False
    # A first step that failed to measure keeps its date, and has one word for all its failures.
    units = {word for number, word in words.items() if number not in labelled}
    return len(units) > 1 or (undated and not unlike) or None


def _is_measure(cell: str) -> bool:
    return bool(_MEASURE.fullmatch(cell) or DATE_LIKE.search(cell[:40]))


def _is_gap(cell: str) -> bool:
    return cell.lower() in NOT_NUMBERS
