"""Telling data that Dask must read from data in memory, without importing Dask."""

import os
import re
from typing import Any

import numpy as np

_SUFFIXES = (".parquet", ".parq", ".pq")
_STORE = re.compile(r"(?!https?:)[a-z][a-z0-9]+://")  # Web addresses are often labels.
_PATH = re.compile(
    r"""(~|\.\.?|[a-z]:)?[/\\]\w.*            # from a root
    | \w.*\w[/\\]                             # to a folder
    | (?=.*\w\w)[-\w.:=*]+([/\\]+[-\w.=*?&]+)+  # through folders
    | .+\.(csv|tsv|txt|dat|jsonl?|xlsx?|fa|fasta|fna|np[yz]|h5|pkl|feather|arrow|gz|bz2|zst|zip)""",
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST_PATH = 1024  # as on macOS; longer text is taken for symbols without a look


def is_remote(data: Any) -> bool:
    """Whether `data` is a Dask collection, or the paths of Parquet files."""
    if type(data) is np.ndarray:  # asked twice on every call, so the usual answer comes first
        return False
    if isinstance(data, list | tuple):
        return bool(data) and all(map(_is_path, data))
    return hasattr(type(data), "__dask_graph__") or _is_path(data)


def _is_path(data: Any) -> bool:
    """Text is a string of symbols, unless it names Parquet files or a folder by a path."""
    if not isinstance(data, str):
        return isinstance(data, os.PathLike)
    if len(data) > _LONGEST_PATH:
        return False
    if data.rstrip("/").lower().endswith(_SUFFIXES) or _STORE.match(data):
        return True
    return (
        (os.sep in data or "/" in data)
        and "\0" not in data
        and os.path.isdir(os.path.expanduser(data))
    )


def looks_like_path(text: Any) -> bool:
    """Whether text has the form of a path, or names something that is there."""
    if not isinstance(text, str) or not 1 < len(text) <= _LONGEST_PATH:
        return False
    return bool(_PATH.fullmatch(text)) or os.path.exists(text)
