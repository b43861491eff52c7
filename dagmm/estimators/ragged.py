"""Sequences of unequal lengths, stored end to end."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dagmm.data import Dataset
from dagmm.support.arrays import Ints, gaps
from dagmm.support.threads import parallel_map

_THREADED_ROWS = 3000  # below this a fit is mostly Python, and threads only wait for each other


class Ragged(list[Any]):
    """A list of sequences. NumPy sees one object for each, so scikit-learn can join its folds."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if dtype is not None:
            return np.array(list(self), dtype)
        return np.fromiter(self, object, len(self))


def bounds_of(lengths: Ints) -> Ints:
    """Return where each sequence starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def take_sequences(bounds: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """Return the bounds of the chosen sequences once they are put end to end, and their rows."""
    lengths = bounds[chosen + 1] - bounds[chosen]
    taken = bounds_of(lengths)
    return taken, np.arange(taken[-1]) + np.repeat(bounds[chosen] - taken[:-1], lengths)


def take_dataset(dataset: Dataset, chosen: Ints) -> Dataset:
    """Return some sequences of a dataset with no soft evidence. Errors still name them rightly."""
    bounds, rows = take_sequences(dataset.bounds, chosen)
    columns = {name: values.take(rows, axis=0) for name, values in dataset.columns.items()}
    missing = {name: gaps(columns[name]) for name in dataset.gappy}
    columns = {
        n: values for n, values in columns.items() if n not in missing or not missing[n].all()
    }
    gappy = frozenset(name for name in missing if name in columns and missing[name].any())
    ids = [number if dataset.ids is None else dataset.ids[number] for number in chosen.tolist()]
    return Dataset(bounds, columns, gappy, ids=ids)


def map_datasets(function: Callable[[Dataset], Any], parts: list[Dataset]) -> list[Any]:
    """Return `function` of each part, on all the cores if the parts are large enough."""
    large = sum(part.rows for part in parts) >= _THREADED_ROWS * len(parts)
    return parallel_map(function, parts) if large else list(map(function, parts))
