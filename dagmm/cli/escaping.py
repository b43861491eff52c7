"""Keeping text from running as a formula when a spreadsheet opens a CSV file."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Text that
# already has one gets another, so that reading can always take one off.
_FORMULA = r"^'*\s*[-+=@]"
_HARMLESS = r"^'*\s*([-+]+|[-+][0-9.,]+([eE][-+]?[0-9]+)?)$"


def unescaped(cell: str) -> str:
    """Return the text that was written as this cell."""
    guarded = cell.startswith("'") and re.match(_FORMULA, cell) and not re.match(_HARMLESS, cell)
    return cell[1:] if guarded else cell


def escaped(column: Any) -> Any:
    """Return an Arrow column as it is written to CSV."""
    if pa.types.is_primitive(column.type):
        return column
    text = column.cast(pa.string())
    live = pc.match_substring_regex(text.unique(), _FORMULA)
    if not pc.any(live).as_py():
        return text
    live = pc.and_not(*(pc.match_substring_regex(text, p) for p in (_FORMULA, _HARMLESS)))
    return pc.if_else(live, pc.binary_join_element_wise("'", text, ""), text)
