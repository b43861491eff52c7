"""One sequence of the data, with its times and its states, as several pictures need it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dagmm.data import MISSING, DataOptions, Decoding
from dagmm.data.calendar import row_times
from dagmm.definition import Definition
from dagmm.definition.parameters.shapes import width
from dagmm.errors import ParameterError, Unsupported
from dagmm.graph import Ref
from dagmm.inference.calls import take_method
from dagmm.model import Model
from dagmm.plot.canvas import PLAIN, Axes
from dagmm.proofs.discrete import definition_of
from dagmm.support.arguments import check_count
from dagmm.support.arrays import Floats, Ints
from dagmm.support.wording import choices, show

Channel = tuple[str, Floats, Sequence[Hashable] | None]
"""A column's title, its values, and its labels if those are their codes."""


class Timeline:
    """The data as a model reads it, and one of its sequences: by default the first.

    Attributes:
        options: those of a query, with what the fit had hidden still hidden.
        number, rows: which sequence that is, and where its rows are in the dataset.
    """

    def __init__(
        self, model: Model, data: Any, options: DataOptions, sequence: Hashable | None = None
    ) -> None:
        self.model, self.data, self.definition = model, data, definition_of(model)
        self.options = model.as_fitted(options)
        self.method = take_method(self.options.copy())
        self.dataset, self.layout, _ = model.read(data, self.options)
        self.ids = list(self.layout.ids or range(len(self.layout.bounds) - 1))
        if sequence is not None and not (isinstance(sequence, Hashable) and sequence in self.ids):
            offered = choices(sequence, self.ids)
            raise ParameterError(f"There is no sequence {show(sequence)}. {offered}")
        self.number = 0 if sequence is None else self.ids.index(sequence)
        self.rows = slice(*self.dataset.bounds[self.number : self.number + 2])

    @cached_property
    def clock(self) -> tuple[np.ndarray, str]:
        """The time of each of the sequence's rows, or its position, and the axis's title."""
        if (times := row_times(self.layout)) is None:
            return np.arange(self.rows.stop - self.rows.start), "t"
        return drawable(times[self.rows]), "" if times.name is None else str(times.name)

    def path(self, name: str) -> Ints:
        """Return a variable's decoded code at each row of the dataset."""
        try:
            best: Decoding = self.model.decode(self.data, name, **self.options)
        except Unsupported:  # The chain cannot be maximised with the others summed out.
            best = self.model.decode(self.data, **self.options)
        return best.in_time_order(name)

    def channels(self, but: str | None = None) -> list[Channel]:
        """Return each column of the sequence's modelled variables."""
        template, found = self.definition.template, list[Channel]()
        for name in template.modelled:
            if name != but and name in self.dataset.columns and name not in template.statics:
                found += self.columns(name)
        return found

    def columns(self, name: str) -> list[Channel]:
        family, values = self.definition.families[name], self.dataset.columns[name][self.rows]
        if family.discrete:
            return [(name, np.where(values == MISSING, np.nan, values), family.labels)]
        return [(title, values[:, d], None) for d, title in enumerate(self.titles(name))]

    def titles(self, name: str) -> Sequence[str]:
        """Return a title for each entry of a real variable."""
        size = width(self.definition, Ref(name))
        numbered = [f"{name} {d}" for d in range(size)] if size > 1 else [name]
        return self.definition.families[name].columns or numbered

    def entitle(self, ax: Axes) -> None:
        if len(self.ids) > 1:
            ax.set_title(f"sequence {self.ids[self.number]}", loc="left", size=10, **PLAIN)


def drawable(times: Any) -> np.ndarray:
    """Return a pandas index of times as matplotlib takes them. Durations count in days."""
    times = getattr(times, "start_time", times)
    if times.dtype.kind == "M":
        return times.tz_localize(None).to_numpy()
    return (
        times.to_numpy() / np.timedelta64(1, "D") if times.dtype.kind == "m" else times.to_numpy()
    )


def cell_edges(times: np.ndarray) -> np.ndarray:
    """Return the points midway between times, with one more at each end."""
    if len(times) == 1:
        return times + np.array([-1, 1]) * (
            np.timedelta64(12, "h") if times.dtype.kind == "M" else 0.5
        )
    times = times.astype(np.result_type(times, "M8[ms]") if times.dtype.kind == "M" else float)
    halves = np.diff(times) / 2
    return np.concatenate([times[:1] - halves[:1], times[:-1] + halves, times[-1:] + halves[-1:]])


def chain_name(definition: Definition, variable: str | None) -> str:
    """Return the variable to draw: by default, a discrete one that depends on its last value."""
    template = definition.template
    timed = [name for name in template.modelled if name not in template.statics]
    discrete = [name for name in timed if definition.families[name].discrete]
    discrete.sort(key=lambda name: Ref(name, -1, True) not in template.main_factor(name).parents)
    if variable is None and discrete:
        return discrete[0]
    if not isinstance(variable, str) or variable not in discrete:
        raise ParameterError(
            f"This picture needs a discrete variable that changes with time, not {show(variable)}. "
            + choices(variable, discrete)
        )
    return variable


def check_column(name: str, column: Any, count: int) -> int:
    """Return the argument `column`, if a variable with so many columns has it."""
    if check_count("column", column, 0) >= count:
        raise ParameterError(f"{name!r} has columns 0 to {count - 1}, not {column}.")
    return int(column)


def one_of(name: Any, offered: Sequence[str], what: str) -> str:
    """Return a variable's name if it is among those offered: by default, the first."""
    if name is None and offered:
        return offered[0]
    if not isinstance(name, str) or name not in offered:
        raise ParameterError(
            f"This picture needs {what}, not {show(name)}. {choices(name, offered)}"
        )
    return name
