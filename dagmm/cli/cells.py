"""From a column's text to its values. The variable's family decides what the text means."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dagmm.cli.escaping import unescaped
from dagmm.cli.headers import NOT_NUMBERS
from dagmm.cli.sheets import Sheet
from dagmm.data.tables.written_times import DATE_LIKE
from dagmm.errors import DataError
from dagmm.families import Family
from dagmm.support.arrays import Floats
from dagmm.support.wording import folded, listing

_GAP_MARKS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL"]
_UNIT = r"[\p{Sc}°]"  # currencies and degrees; a percentage may mean 5 or 0.05
_GROUPED = r"[1-9]\d{{0,2}}(?:[{0} '\x{{a0}}\x{{202f}}]\d{{3}})+"
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"[-+]?(0|[1-9][0-9]*|(?=[.,][0-9]))([.,][0-9]+)?([eE][-+]?[0-9]+)?")
_FEWEST_MEASUREMENTS = 10  # distinct numbers; fewer may well be labels


def numbers(sheet: Sheet, name: str, mark: str) -> Floats:
    """Return a column of numbers. `NA` cannot be a label here, so it is a gap."""
    with suppress(pa.ArrowInvalid):  # Gaps, spaces or grouped digits take the slower way.
        if mark == ".":
            return _without_missing(sheet, np.asarray(sheet.column(name).cast(pa.float64())))
    return _without_missing(sheet, np.asarray(_plain_numbers(sheet, name, mark).cast(pa.float64())))


def _without_missing(sheet: Sheet, values: Floats) -> Floats:
    """Make gaps of the numbers that --missing names, however they are written: -999 or -999.0."""
    marks = _missing_numbers(sheet)
    return np.where(np.isin(values, marks), np.nan, values) if marks else values


def _missing_numbers(sheet: Sheet) -> list[float]:
    return [float(m.replace(",", ".")) for m in sheet.dialect.missing if _DECIMAL.fullmatch(m)]


def _without_unit(sheet: Sheet, name: str) -> pa.ChunkedArray:
    """Return cells without the one currency or degree sign that they share. ($5) is -5."""
    text = sheet.column(name)
    row = pc.index(pc.match_substring_regex(text, _UNIT), True).as_py()
    if row < 0:
        return text
    unit = re.escape(pc.extract_regex(text[row], f"(?P<unit>{_UNIT})")[0].as_py())
    text = pc.replace_substring_regex(text, r"^\s*\((.*)\)\s*$", r"-\1")
    space = r"[\s\x{a0}\x{202f}]*"
    return pc.replace_substring_regex(text, rf"^\s*([-+]?){unit}{space}|{space}{unit}\s*$", r"\1")


def _plain_numbers(sheet: Sheet, name: str, mark: str) -> pa.ChunkedArray:
    """Return the cells without units or grouping, with a decimal point, and gaps as null."""
    text = pc.utf8_trim_whitespace(_without_unit(sheet, name))
    gaps = pa.array([*NOT_NUMBERS, *map(str.lower, sheet.dialect.missing)])
    text = pc.if_else(pc.is_in(pc.ascii_lower(text), gaps), None, text)
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    grouped = _GROUPED.format("," if mark == "." else ".")
    number = rf"^[-+]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"
    row = pc.index(pc.match_substring_regex(text, number), False).as_py()
    if row >= 0:
        raise sheet.error(
            row,
            f"{sheet.column(name)[row].as_py()[:60]!r} in column {name!r} is not a finite "
            f"number with {mark!r} as its decimal mark, in the unit of the others. "
            "Correct it, or pass it to --missing if it marks a gap.",
        )
    digits = pc.replace_substring_regex(text, rf"[^-+\deE{mark}]", "")
    return pc.replace_substring(digits, ",", ".")


def decimal_mark(sheet: Sheet, names: Sequence[str]) -> str | None:
    """Return the decimal mark of some columns of numbers, if one shows. `1,234` shows none."""
    if sheet.dialect.decimal:
        return sheet.dialect.decimal
    unsettled = None
    for name in names:
        has_comma = pc.match_substring(sheet.column(name), ",")
        if not pc.any(has_comma).as_py():
            continue
        text = _without_unit(sheet, name)
        as_groups = rf"^\s*[-+\x{{2212}}]?{_GROUPED.format(',')}(\.\d*)?\s*$"
        if not pc.all(pc.match_substring_regex(text.filter(has_comma), as_groups)).as_py():
            return ","
        if pc.any(pc.match_substring_regex(text, r"\.|,.*,")).as_py():
            return "."
        unsettled = unsettled or (name, pc.index(has_comma, True).as_py())
    if unsettled is None:
        if sheet.separator == ";":
            _refuse_thousands_points(sheet, names)
        points = (pc.index(pc.match_substring(sheet.column(name), "."), True) for name in names)
        return "." if any(row.as_py() >= 0 for row in points) else None
    if sheet.separator == ";":  # Spreadsheets write semicolons because the comma is taken.
        return ","
    raise _ambiguous(sheet, *unsettled, "comma")


def _refuse_thousands_points(sheet: Sheet, names: Sequence[str]) -> None:
    """Where semicolons are written, `1.000` among whole numbers may well be a thousand."""
    for name in names:
        text = pc.utf8_trim_whitespace(_without_unit(sheet, name))
        has_point = pc.match_substring(text, ".")
        as_groups = pc.match_substring_regex(text.filter(has_point), f"^-?{_GROUPED.format('.')}$")
        if pc.all(as_groups).as_py() and pc.any(pc.ascii_is_decimal(text)).as_py():
            raise _ambiguous(sheet, name, pc.index(has_point, True).as_py(), "point")


def _ambiguous(sheet: Sheet, name: str, row: int, mark: str) -> DataError:
    return sheet.error(
        row,
        f"{sheet.column(name)[row].as_py()!r} in column {name!r} may have a "
        f"decimal {mark} or a thousands {mark}. Say which with --decimal , or --decimal .",
    )


def holds_vectors(sheet: Sheet, name: str) -> bool:
    return bool(pc.any(pc.starts_with(sheet.column(name), "[")).as_py())


def vectors(sheet: Sheet, name: str) -> list[Any]:
    """Return a column of cells like `[1.5, 2]`, which is how a vector is written to CSV."""
    found = []
    for row, cell in enumerate(sheet.column(name).to_pylist()):
        try:
            found.append([float(x) for x in cell.strip(" []").split(",")] if cell else None)
        except ValueError:
            message = f"{cell[:60]!r} in column {name!r} is not a vector. Write it like [1.5, 2]."
            raise sheet.error(row, message) from None
    return found


def labels(sheet: Sheet, name: str, family: Family) -> pd.Categorical:
    """Return a column of labels, each as the family spells it if it has any."""
    known = family.labels
    coded = sheet.column(name).dictionary_encode().combine_chunks()
    if pc.any(_among(coded.dictionary, _GAP_MARKS)).as_py():
        _settle_gap_marks(sheet, name, known or ())
        coded = sheet.column(name).dictionary_encode().combine_chunks()
    cells = coded.dictionary.to_pylist()
    # Among single characters a space is one more symbol. Anywhere else it is padding.
    symbols = " " in known if known is not None else all(len(cell) <= 1 for cell in cells)
    texts = [cell if symbols and cell == " " else tidy(unescaped(cell)) for cell in cells]
    present = [text for text in texts if text and text not in sheet.dialect.missing]
    values = typed(present) if known is None else _respelt(_matched(present, known, name), family)
    if known is None and values is present:
        _refuse_stray_text(sheet, name, present)
    meaning = dict(zip(present, values, strict=True))
    exact = set(known or ())
    found = []
    for cell, text in zip(cells, texts, strict=True):
        as_written = [c for c in (unescaped(cell), cell) if c in exact and text in meaning]
        found.append(as_written[0] if as_written else meaning.get(text))
    return _categorical(coded, found)


def _categorical(coded: pa.DictionaryArray, values: Sequence[Hashable]) -> pd.Categorical:
    """Return a column with `values` in place of its dictionary. None is a gap."""
    distinct = {v: code for code, v in enumerate(dict.fromkeys(v for v in values if v is not None))}
    codes = np.array([*(distinct.get(value, -1) for value in values), -1], np.int32)
    categories = pd.Index(list(distinct), dtype=object).infer_objects()
    return pd.Categorical.from_codes(codes[coded.indices.fill_null(-1)], categories)


def _respelt(values: Sequence[Hashable], family: Family) -> list[Hashable]:
    """Replace text that is no label by the only label that differs just by case or width."""
    exact, alike = set(family.labels or ()), defaultdict(list)
    if getattr(family, "unknown", None) is not None or exact.issuperset(values):
        return list(values)
    for label in exact:
        alike[folded(label)].append(label)
    return [v if v in exact or len(alike[folded(v)]) != 1 else alike[folded(v)][0] for v in values]


def stored(sheet: Sheet, name: str, family: Family) -> Any:
    """Return a column of Parquet, whose values keep their types, with --missing applied."""
    column, marks = sheet.column(name), {*sheet.dialect.missing, *_missing_numbers(sheet)}
    if not family.discrete and pa.types.is_primitive(column.type) and marks:
        with suppress(pa.ArrowException):  # The library says why it is not numbers.
            single = column.type == pa.float32()  # in which -999.9 is another number
            column = column.cast(pa.string()) if single else column
            return _without_missing(sheet, np.asarray(column.cast(pa.float64(), safe=False)))
    if not (family.discrete or marks) or pa.types.is_nested(column.type):
        return column
    with suppress(pa.ArrowException):
        coded = column.dictionary_encode().combine_chunks()
        values = coded.dictionary.to_pylist()
        meant = _respelt([None if value in marks else value for value in values], family)
        if meant != values:
            return pd.Series(_categorical(coded, meant))
    return column


def _settle_gap_marks(sheet: Sheet, name: str, known: Sequence[Hashable]) -> None:
    """Empty the cells such as `NA` that quoting shows to be gaps. Refuse those left in doubt."""
    marks = [m for m in _GAP_MARKS if m not in (*sheet.dialect.missing, *sheet.dialect.not_missing)]
    marked, gaps = _gap_marks(sheet, name, marks)
    if gaps:
        number, emptied = sheet.found[name], pc.if_else(marked, "", sheet.column(name))
        sheet.cells = sheet.cells.set_column(number, sheet.cells.field(number), emptied)
    else:
        doubted = _among(sheet.column(name), [mark for mark in marks if mark not in known])
        if (row := pc.index(pc.and_(marked, doubted), True).as_py()) >= 0:
            mark = sheet.column(name)[row].as_py().strip()
            raise sheet.error(
                row,
                f"{mark!r} in column {name!r} may be a gap or a label. Pass --missing {mark!r} if "
                f"it is a gap, or --not-missing {mark!r} if it is a label.",
            )


def _gap_marks(sheet: Sheet, name: str, marks: list[str]) -> tuple[Any, bool]:
    """Return which cells are unquoted marks, and whether all text is quoted, as by R."""
    column = sheet.column(name)
    marked = _among(column, marks)
    if sheet.dialect.no_quotes:
        return marked, False
    bare = sheet.unquoted(name)
    others = column.filter(pc.and_not(bare, marked)).unique().to_pylist()
    quoted = column.filter(pc.invert(bare)).unique().to_pylist()
    if f'"{sheet.cells.column_names[sheet.found[name]]}"' in sheet.heading:
        quoted.append(sheet.cells.column_names[sheet.found[name]])
    by_choice = any(text and not {'"', sheet.separator} & set(text) for text in quoted)
    no_bare_text = all(t in ("", "TRUE", "FALSE") or _DECIMAL.fullmatch(t) for t in others)
    return pc.and_(marked, bare), by_choice and no_bare_text


def _among(cells: Any, texts: list[str]) -> Any:
    """Return which cells are one of `texts`, padding aside."""
    return pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(texts, pa.string()))


def _refuse_stray_text(sheet: Sheet, name: str, texts: Sequence[str]) -> None:
    """One `NA` among many numbers must not turn each number into a label."""
    others = [text for text in texts if not _DECIMAL.fullmatch(text)]
    count = len(texts) - len(others)
    if count >= max(_FEWEST_MEASUREMENTS, 9 * len(others)) and not any(map(str.isdigit, others)):
        raise DataError(
            f"Column {name!r} of {sheet.name} looks like numbers"
            + (f" apart from {listing(others, 3)}" if others else "")
            + f", but has no family. Declare one, as in --var {name}=gaussian or poisson. If the "
            "numbers are categories, list the labels in --var, or name the gaps with --missing."
        )


def identifiers(sheet: Sheet, name: str) -> pd.Series:
    """Return a column of sequence ids, which stay text: `1.1` is not `1.10`."""
    text = pc.utf8_trim_whitespace(sheet.column(name))
    if pc.index(text, "NA").as_py() >= 0 and "NA" not in sheet.dialect.not_missing:
        marked, gaps = _gap_marks(sheet, name, ["NA"])
        text = pc.if_else(marked, "", text) if gaps else text
    row = pc.index(text, "").as_py()
    if row >= 0:
        raise sheet.error(row, f"column {name!r} is empty. Give every row its sequence's id.")
    ids = text.dictionary_encode().to_pandas()
    spellings = ids.cat.categories
    codes, distinct = spellings.str.normalize("NFC").factorize()
    return pd.Series(pd.Categorical.from_codes(codes[ids.cat.codes], distinct))


def times(sheet: Sheet, name: str) -> Any:
    """Return a column of times for the library, with any numbers written plainly."""
    text = sheet.column(name)
    with suppress(DataError):
        mark = decimal_mark(sheet, [name]) or "."
        values = numbers(sheet, name, mark)
        # Floats are quicker, but would make a number of 01.2024, and round nanoseconds together.
        exact = pc.max(pc.binary_length(text)).as_py() <= 15 or (np.diff(np.sort(values)) > 0).all()
        if exact and not DATE_LIKE.search(text[0].as_py()):
            return values
        return _plain_numbers(sheet, name, mark)
    return text


def typed(texts: Sequence[str]) -> Sequence[Hashable]:
    """Return labels as numbers if all are plainly numbers. `07` is not, and keeps all as text."""
    if all(map(_WHOLE.fullmatch, texts)):
        return [int(text) for text in texts]
    if all(map(_DECIMAL.fullmatch, texts)):
        values = [float(text.replace(",", ".")) for text in texts]
        if len(set(values)) == len(set(texts)) and np.isfinite(values).all():
            return values
    return texts


def tidy(cell: str) -> str:
    """Return a cell without padding, and with one spelling for each accented letter."""
    return unicodedata.normalize("NFC", cell.strip())


def _matched(texts: Sequence[str], known: Sequence[Hashable], name: str) -> list[Hashable]:
    """Return the known label that each text spells, or else the text."""
    spellings: dict[str, list[Hashable]] = {}
    for label in known:
        spellings.setdefault(tidy(str(label)) or str(label), []).append(label)
    by_value = {label: label for label in known if not isinstance(label, str)}
    matched: list[Hashable] = []
    for text in texts:
        options = spellings.get(text, [])
        if len({type(option) for option in options}) > 1:
            raise DataError(
                f"{text!r} in column {name!r} could be any of the labels {options}. A text file "
                "cannot tell them apart: use Parquet, or rename a label."
            )
        value = {"true": True, "false": False}.get(text.lower(), typed([text])[0])
        matched.append(options[0] if options else by_value.get(value, text))
    return matched
