"""From a column's text to its values. The variable's family decides what the text means."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dagmm.arrays import Floats
from dagmm.cli.sheets import Sheet
from dagmm.errors import DataError
from dagmm.wording import listing

_NOT_NUMBERS = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
_GROUPED = r"[1-9]\d{{0,2}}(?:[{0} '\x{{a0}}\x{{202f}}]\d{{3}})+"
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"[-+]?(0|[1-9][0-9]*|(?=[.,][0-9]))([.,][0-9]+)?([eE][-+]?[0-9]+)?")
_FEWEST_MEASUREMENTS = 10


def numbers(sheet: Sheet, name: str, mark: str) -> Floats:
    """Return a column of numbers. `NA` cannot be a label here, so it is a gap."""
    text = sheet.cells.column(sheet.found[name])
    if mark == "." and not sheet.dialect.missing:
        try:
            return np.asarray(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            pass  # Gaps, spaces or grouped digits: take the slower way.
    return np.asarray(_plain_numbers(sheet, name, mark).cast(pa.float64()))


def _plain_numbers(sheet: Sheet, name: str, mark: str) -> pa.ChunkedArray:
    text = pc.utf8_trim_whitespace(sheet.cells.column(sheet.found[name]))
    gaps = pa.array([*_NOT_NUMBERS, *map(str.lower, sheet.dialect.missing)])
    text = pc.if_else(pc.is_in(pc.ascii_lower(text), gaps), None, text)
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    grouped = _GROUPED.format("," if mark == "." else ".")
    number = rf"^[-+]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"
    row = pc.index(pc.match_substring_regex(text, number), False).as_py()
    if row >= 0:
        raise sheet.error(
            row,
            f"{text[row].as_py()[:60]!r} in column {name!r} is not a finite number with {mark!r} "
            "as its decimal mark. Correct it, or pass it to --missing if it marks a gap.",
        )
    digits = pc.replace_substring_regex(text, rf"[^-+\deE{mark}]", "")
    return pc.replace_substring(digits, ",", ".")


def decimal_mark(sheet: Sheet, names: Sequence[str]) -> str:
    """Return the decimal mark of some columns of numbers. `1,234` alone does not settle it."""
    if sheet.dialect.decimal:
        return sheet.dialect.decimal
    unsettled = None
    for name in names:
        text = sheet.cells.column(sheet.found[name])
        has_comma = pc.match_substring(text, ",")
        if not pc.any(has_comma).as_py():
            continue
        as_groups = rf"^\s*[-+\x{{2212}}]?{_GROUPED.format(',')}(\.\d*)?\s*$"
        if not pc.all(pc.match_substring_regex(text.filter(has_comma), as_groups)).as_py():
            return ","
        if pc.any(pc.match_substring_regex(text, r"\.|,.*,")).as_py():
            return "."
        unsettled = unsettled or (name, pc.index(has_comma, True).as_py())
    if unsettled is None:
        if sheet.separator == ";":
            _refuse_thousands_points(sheet, names)
        return "."
    if sheet.separator == ";":  # Spreadsheets write semicolons because the comma is taken.
        return ","
    raise _ambiguous(sheet, *unsettled, "comma")


def _refuse_thousands_points(sheet: Sheet, names: Sequence[str]) -> None:
    """Where semicolons are written, `1.000` among whole numbers may well be a thousand."""
    for name in names:
        text = pc.utf8_trim_whitespace(sheet.cells.column(sheet.found[name]))
        has_point = pc.match_substring(text, ".")
        as_groups = pc.match_substring_regex(text.filter(has_point), f"^-?{_GROUPED.format('.')}$")
        if pc.all(as_groups).as_py() and pc.any(pc.ascii_is_decimal(text)).as_py():
            raise _ambiguous(sheet, name, pc.index(has_point, True).as_py(), "point")


def _ambiguous(sheet: Sheet, name: str, row: int, mark: str) -> DataError:
    return sheet.error(
        row,
        f"{sheet.cells.column(sheet.found[name])[row].as_py()!r} in column {name!r} may have a "
        f"decimal {mark} or a thousands {mark}. Say which with --decimal , or --decimal .",
    )


def holds_vectors(sheet: Sheet, name: str) -> bool:
    return bool(pc.any(pc.starts_with(sheet.cells.column(sheet.found[name]), "[")).as_py())


def vectors(sheet: Sheet, name: str) -> list[Any]:
    """Return a column of cells like `[1.5, 2]`, which is how a vector is written to CSV."""
    found = []
    for row, cell in enumerate(sheet.cells.column(sheet.found[name]).to_pylist()):
        try:
            found.append([float(x) for x in cell.strip(" []").split(",")] if cell else None)
        except ValueError:
            message = f"{cell[:60]!r} in column {name!r} is not a vector. Write it like [1.5, 2]."
            raise sheet.error(row, message) from None
    return found


def labels(sheet: Sheet, name: str, known: Sequence[Hashable] | None) -> pd.Categorical:
    """Return a column of labels. Only an empty cell, or one named by --missing, is a gap."""
    coded = sheet.cells.column(sheet.found[name]).dictionary_encode().combine_chunks()
    cells = coded.dictionary.to_pylist()
    # Among single characters a space is one more symbol. Anywhere else it is padding.
    symbols = " " in known if known is not None else all(len(cell) <= 1 for cell in cells)
    texts = [cell if symbols and cell == " " else tidy(cell) for cell in cells]
    present = [text for text in texts if text and text not in sheet.dialect.missing]
    values = typed(present) if known is None else _matched(present, known, name)
    if known is None and values is present:
        _refuse_stray_text(sheet, name, present)
    meaning = dict(zip(present, values, strict=True))
    if known is not None:
        exact = set(known)
        meaning |= {cell: cell for cell in cells if cell in exact and tidy(cell) in meaning}
    distinct = {value: code for code, value in enumerate(dict.fromkeys(meaning.values()))}
    codes = [
        distinct.get(meaning.get(cell, meaning.get(text)), -1)
        for cell, text in zip(cells, texts, strict=True)
    ]
    categories = pd.Index(list(distinct), dtype=object).infer_objects()
    return pd.Categorical.from_codes(np.array(codes, np.int32)[coded.indices], categories)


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
    text = pc.utf8_trim_whitespace(sheet.cells.column(sheet.found[name]))
    row = pc.index(text, "").as_py()
    if row >= 0:
        raise sheet.error(row, f"column {name!r} is empty. Give every row its sequence's id.")
    ids = text.dictionary_encode().to_pandas()
    spellings = ids.cat.categories
    codes, distinct = spellings.str.normalize("NFC").factorize()
    return pd.Series(pd.Categorical.from_codes(codes[ids.cat.codes], distinct))


def times(sheet: Sheet, name: str) -> Any:
    """Return a column of times as text for the library, with any numbers written plainly."""
    try:
        return _plain_numbers(sheet, name, decimal_mark(sheet, [name]))
    except DataError:
        return sheet.cells.column(sheet.found[name])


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
