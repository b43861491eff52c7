"""What `forecast` and `predict` return."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dagmm.data import Layout, Probabilities
from dagmm.definition import Definition
from dagmm.errors import UnknownName
from dagmm.inference.prediction.distributions import Prediction
from dagmm.support.marks import Marked
from dagmm.support.wording import choices, show

if TYPE_CHECKING:
    import pandas as pd


class Predictions(Marked, Mapping[str, Any]):
    """(rows, K) probabilities for each discrete variable, and a `Prediction` for each real one.

    They line up with the input's rows.

    Args:
        found: the same, in the dataset's order.
    """

    def __init__(self, definition: Definition, layout: Layout, found: Mapping[str, Any]) -> None:
        self._definition, self._names = definition, list(found)
        self._reals = {name: x for name, x in found.items() if isinstance(x, Prediction)}
        labels = {name: x for name, x in found.items() if name not in self._reals}
        self._labels = Probabilities(definition, layout, labels)
        self._rows = layout.restore(np.arange(layout.bounds[-1]))

    @property
    def _layout(self) -> Layout:
        return self._labels._layout

    @property
    def sequences(self) -> list[Any]:
        return self._labels.sequences

    def split(self) -> list[Self]:
        """Return one result for each sequence, its rows in time order."""
        rows, bounds = np.sort(self._rows), pairwise(self._layout.given_bounds.tolist())
        parts = [object.__new__(type(self)) for _ in range(len(self._layout.bounds) - 1)]
        for part, labels, span in zip(parts, self._labels.split(), bounds, strict=True):
            part.__dict__ = {**vars(self), "_labels": labels, "_rows": rows[slice(*span)]}
        return parts

    def to_frame(self) -> pd.DataFrame:
        """Return probabilities, means and variances, with the input's rows and index."""
        import pandas as pd

        labels = self._labels.to_frame()
        columns = {key: column.to_numpy() for key, column in labels.items()}
        for name in self._reals:
            for moment in ("mean", "variance"):
                values = getattr(self[name], moment)
                for place in np.ndindex(values.shape[1:]):
                    columns[f"{name}{list(place) or ''} {moment}"] = values[:, *place]
        return pd.DataFrame(columns, labels.index if len(labels) else None)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            template = self._definition.template
            timed = name in template.modelled and name not in template.statics
            raise UnknownName(
                f"This result has nothing for {show(name)}. "
                + (_NEEDS_AN_INTEGRAL if timed else choices(name, self))
            )
        return self._reals[name].part(self._rows) if name in self._reals else self._labels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({dict(self)})"


_NEEDS_AN_INTEGRAL = (
    "It depends on a real variable in its own row, which the earlier rows do not give. Declare "
    "that variable an Input, or use forecast, which simulates it."
)


class Forecast(Predictions):
    """(steps, K) probabilities for each discrete variable, and a `Prediction` for each real one.

    The steps of several sequences follow one another.
    """

    _times: Callable[[], pd.Index | None]

    @classmethod
    def of(
        cls, definition: Definition, layout: Layout, found: Mapping[str, Any], steps: int
    ) -> Forecast:
        result = cls(definition, Layout(np.arange(len(layout.bounds)) * steps, layout.ids), found)
        result._times = partial(_later_times, layout, steps)
        return result

    @cached_property
    def times(self) -> pd.Index | None:
        """The time of each step, if the data's times are evenly spaced."""
        return self._times()

    def split(self) -> list[Self]:
        """Return one forecast for each sequence."""
        parts, steps = super().split(), int(self._layout.bounds[1])
        for number, part in enumerate(parts):
            vars(part).pop("times", None)
            part._times = partial(self._some_times, slice(number * steps, (number + 1) * steps))
        return parts

    def to_frame(self) -> pd.DataFrame:
        """Return any times, then probabilities, means and variances, by sequence and step."""
        import pandas as pd

        frame, levels = super().to_frame(), [self.sequences, range(1, self._layout.bounds[1] + 1)]
        if self.times is not None:
            frame.insert(0, "time", self.times)
        return frame.set_axis(pd.MultiIndex.from_product(levels, names=["sequence", "step"]))

    def _some_times(self, steps: slice) -> pd.Index | None:
        return None if self.times is None else self.times[steps]


def _later_times(layout: Layout, steps: int) -> pd.Index | None:
    from dagmm.data.calendar import later_times

    return later_times(layout, steps)
