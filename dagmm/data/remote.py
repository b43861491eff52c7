"""Telling data that Dask must read from data in memory, without importing Dask."""

import os
from typing import Any

_SUFFIXES = (".parquet", ".parq", ".pq")


def is_remote(data: Any) -> bool:
    """Whether `data` is a Dask collection, or the paths of Parquet files."""
    if isinstance(data, list | tuple):
        return bool(data) and all(map(_is_path, data))
    return hasattr(type(data), "__dask_graph__") or _is_path(data)


def _is_path(data: Any) -> bool:
    """Text is a string of symbols, unless it names Parquet files or a folder by a path."""
    if not isinstance(data, str):
        return isinstance(data, os.PathLike)
    return data.rstrip("/").endswith(_SUFFIXES) or (os.sep in data and os.path.isdir(data))
