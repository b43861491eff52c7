"""Sequences of unequal lengths, stored end to end."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dagmm.data import Dataset
from dagmm.support.threads import parallel_map

_THREADED_ROWS = 3000  # below this a fit is mostly Python, and threads only wait for each other


class Ragged(list[Any]):
    """A list of sequences. NumPy sees one object for each, so scikit-learn can join its folds."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if dtype is not None:
            return np.array(list(self), dtype)
        return np.fromiter(self, object, len(self))


def map_datasets(function: Callable[[Dataset], Any], parts: list[Dataset]) -> list[Any]:
    """Return `function` of each part, on all the cores if the parts are large enough."""
    large = sum(part.rows for part in parts) >= _THREADED_ROWS * len(parts)
    return parallel_map(function, parts) if large else list(map(function, parts))
