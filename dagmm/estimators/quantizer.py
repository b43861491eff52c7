"""`VectorQuantizer`: frames of real and discrete values, as the entries of a codebook."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans

from dagmm.data import Dataset
from dagmm.data.dataset import bounds_of
from dagmm.errors import DataError
from dagmm.estimators.checks import as_items, check_fitted, draw_seed
from dagmm.estimators.outliers import strays
from dagmm.estimators.ragged import Ragged
from dagmm.support.arguments import check_count, one_or_several
from dagmm.support.arrays import Floats, Ints
from dagmm.support.limits import check_entries
from dagmm.support.wording import listing, show

_FRAMES_PER_ENTRY = 500  # a sample this large places a centre well; more only slows k-means
_BLOCK_ENTRIES = 2**20  # 8 MiB of distances at a time


class VectorQuantizer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Replaces each frame by the number of its nearest codebook entry, found by k-means.

    A sequence is an array, a DataFrame or a dict of columns. Real columns are standardised, and
    discrete ones become indicators, so two labels are as far apart as two typical numbers. A frame
    with gaps is matched on what it has, and a label that `fit` never saw is a gap. A frame with
    a stray value, far beyond all the others, has no say in the codebook.

    Args:
        size: the most entries that the codebook may have.
        columns: the columns to use; by default, all.
        discrete: columns of numbers that are labels. Columns of anything else always are.
        random_state: seeds k-means.

    Attributes:
        codebook_: each entry's mean of every real column, and its share of every label.
    """

    def __init__(
        self,
        size: int = 64,
        *,
        columns: Sequence[Hashable] | None = None,
        discrete: Sequence[Hashable] = (),
        random_state: Any = 0,
    ) -> None:
        self.size = size
        self.columns = columns
        self.discrete = discrete
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the codebook from a list of sequences."""
        check_count("size", self.size)
        frames, place = _joined(X)
        frames = _select(frames, frames.columns if self.columns is None else self.columns)
        named = _select(frames, self.discrete).columns
        labels = {
            name: pd.Index(column.dropna().unique())
            for name, column in frames.items()
            if name in named or _holds_labels(column)
        }
        names = [name for name in frames.columns if name not in labels]
        width = len(names) + sum(map(len, labels.values()))
        seed, most = draw_seed(self.random_state), _FRAMES_PER_ENTRY * self.size
        check_entries(
            min(most, len(frames)) * width, "The frames", "Leave out columns of many labels."
        )
        if not width:
            raise DataError("The columns to quantise hold no value. Give at least one that does.")
        reals = pd.DataFrame(_numbers(frames, names, place))
        if (stray := strays(reals.to_numpy()).any(axis=1)).any() and not stray.all():
            frames, reals = frames[~stray], reals[~stray]
        self.real_, self.labels_ = names, labels
        self.mean_ = np.pad(reals.mean().fillna(0).to_numpy(), (0, width - len(names)))
        deviations = reals.std(ddof=0).where(reals.max() > reals.min(), np.inf).to_numpy()
        self.scale_ = np.pad(deviations, (0, width - len(names)), constant_values=1)

        chosen = np.random.default_rng(seed).permutation(len(frames))[:most]
        points = self._points(frames.iloc[chosen], reals.to_numpy()[chosen])
        points = pd.DataFrame(points).pipe(lambda table: table.fillna(table.mean()).fillna(0))
        size = min(self.size, len(points.drop_duplicates()))
        self.centres_ = (
            KMeans(size, n_init=1, random_state=seed).fit(points.to_numpy()).cluster_centers_
        )
        return self

    @property
    def codebook_(self) -> pd.DataFrame:
        check_fitted(self, "centres_")
        shares = [f"{name}={label}" for name, found in self.labels_.items() for label in found]
        values = self.centres_ * np.nan_to_num(self.scale_, posinf=0) + self.mean_
        return pd.DataFrame(values, columns=[*self.real_, *shares])

    def transform(self, X: Any) -> list[Ints]:
        """Return an array of codes for each sequence."""
        check_fitted(self, "centres_")
        frames, place = _joined(X)
        used = _select(frames, [*self.real_, *self.labels_])
        if isinstance(frames.columns, pd.RangeIndex) and self.columns is None:
            _check_width(frames.shape[1], used.shape[1])
        reals, codes = _numbers(used, self.real_, place), np.empty(len(used), np.int64)
        step = _BLOCK_ENTRIES // max(self.centres_.shape) + 1
        for start in range(0, len(used), step):
            rows = slice(start, start + step)
            points = self._points(used.iloc[rows], reals[rows])
            present = ~np.isnan(points)
            if (blank := ~present.any(axis=1)).any():
                raise DataError(
                    f"The frame at {place.locate(start + int(blank.argmax()))} has no value, or "
                    "only labels that fit never saw. Drop or fill it, or fit on such frames too."
                )
            closeness = np.where(present, points, 0) @ self.centres_.T
            closeness -= present.astype(float) @ (self.centres_.T**2 / 2)
            codes[rows] = closeness.argmax(axis=1)
        return Ragged(np.split(codes, place.bounds[1:-1]))

    def _points(self, frames: pd.DataFrame, reals: Floats) -> Floats:
        """Return the frames in the codebook's space, with NaN for gaps."""
        parts = [reals]
        for name, labels in self.labels_.items():
            codes = labels.get_indexer(frames[name])[:, None]
            parts.append(np.where(codes < 0, np.nan, codes == np.arange(len(labels))))
        return (np.hstack(parts) - self.mean_) / self.scale_


def _joined(sequences: Any) -> tuple[pd.DataFrame, Dataset]:
    """Return all the frames as one table, and the bounds of the sequences in it."""
    listed = as_items(sequences, "sequences")
    if not listed or (isinstance(sequences, np.ndarray) and sequences.ndim == 2):
        raise DataError("Give a list of one or more sequences: for a single array, [array].")
    try:
        if all(isinstance(item, np.ndarray) for item in listed):
            tables, frames = listed, pd.DataFrame(np.concatenate(listed))
        else:
            tables = list(map(_table, listed))
            if len({frozenset(table.columns) for table in tables if len(table)}) > 1:
                raise ValueError("their columns differ")
            frames = pd.concat(tables, ignore_index=True)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Cannot join the sequences ({error}). Give a list of arrays, DataFrames or dicts of "
            "columns, with one row a frame and the same columns in each."
        ) from None
    if not frames.size:
        raise DataError("The sequences are empty. Give at least one frame.")
    if not frames.columns.is_unique:
        raise DataError(f"Two columns share a name, in {listing(frames.columns)}. Rename one.")
    return frames.infer_objects(), Dataset(bounds_of(np.array(list(map(len, tables)))), {})


def _table(sequence: Any) -> pd.DataFrame:
    """Return one sequence as a data frame, with a column for each entry of a vector."""
    if isinstance(sequence, pd.DataFrame):
        return sequence
    if hasattr(sequence, "columns"):
        import narwhals as nw

        sequence = {c.name: c.to_numpy() for c in nw.from_native(sequence).iter_columns()}
    if not isinstance(sequence, Mapping):
        return pd.DataFrame(list(sequence) if isinstance(sequence, str) else sequence)
    columns: dict[Hashable, Any] = {}
    for name, values in sequence.items():
        vectors = np.ndim(values) == 2
        columns |= (
            {f"{name}[{i}]": v for i, v in enumerate(np.transpose(values))}
            if vectors
            else {name: values}
        )
    return pd.DataFrame(columns)


def _select(frames: pd.DataFrame, names: Any) -> pd.DataFrame:
    """Return the columns named, each once."""
    names = [] if names is None else one_or_several(names)
    if absent := [n for n in names if not isinstance(n, Hashable) or n not in frames.columns]:
        raise DataError(
            f"The frames have no column {show(absent[0])}; they have {listing(frames.columns)}. "
            "Add it, or correct the name."
        )
    return frames[list(dict.fromkeys(names))]


def _holds_labels(column: pd.Series) -> bool:
    """Whether a column is discrete. Measurements as labels would match nothing in new frames."""
    kind = pd.api.types.infer_dtype(column)
    if column.dtype.kind in "iuf" or kind in ("decimal", "floating", "mixed-integer-float"):
        return False
    mixed = kind.startswith("mixed") and any(isinstance(v, float) for v in column.dropna())
    if mixed or kind.startswith(("date", "time", "complex")):
        raise DataError(
            f"Column {show(column.name)} holds {'numbers and text' if mixed else kind}, which are "
            "neither numbers nor labels. Convert it, leave it out of `columns`, or name it in "
            "`discrete`."
        )
    return True


def _check_width(found: int, expected: int) -> None:
    if found != expected:
        raise DataError(f"The frames have {found} columns. Give {expected}, as in training.")


def _numbers(frames: pd.DataFrame, names: list[Hashable], place: Dataset) -> Floats:
    """Return columns as floats, with NaN for gaps."""
    try:
        values = frames[names].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise DataError(f"Columns {listing(names)} must hold numbers: {error}") from None
    if (infinite := np.isinf(values).any(axis=1)).any():
        raise DataError(
            f"The frame at {place.locate(int(infinite.argmax()))} has an infinite value. "
            "Give a finite number, or NaN for a gap."
        )
    return values
