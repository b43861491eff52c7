"""Answers, lined up with the rows that the user gave."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dagmm.data.alphabet import alphabet
from dagmm.data.layout import Layout
from dagmm.data.normal_rows import NormalRows
from dagmm.definition import Definition
from dagmm.definition.reals import is_gaussian
from dagmm.errors import UnknownName
from dagmm.support.arrays import Floats, Ints
from dagmm.support.marks import Marked
from dagmm.support.wording import choices, show

if TYPE_CHECKING:
    import pandas as pd

Arrays = Mapping[str, np.ndarray]


class Result(Marked, Mapping[str, Any]):
    """An array for each variable: an entry a row of the input, or a sequence if it is static.

    Args:
        values: rows first, in the dataset's order.
        more: computes the same for other discrete variables, when they are asked for.
        deferred: those of them that the result lists.
    """

    _whole: _Whole | None = None
    _number: int

    def __init__(
        self,
        definition: Definition,
        layout: Layout,
        values: Arrays,
        more: Callable[[list[str]], Arrays] | None = None,
        deferred: Iterable[str] = (),
    ) -> None:
        self._definition, self._layout, self._more = definition, layout, more
        self._names, self._values = (*values, *deferred), dict(values)
        self._shown = {}

    @property
    def sequences(self) -> list[Any]:
        """The id of each sequence, in order of first appearance; its number if it has none."""
        return list(self._layout.ids or range(len(self._layout.bounds) - 1))

    def split(self) -> list[Self]:
        """Return one result for each sequence, its rows in time order."""
        # There may be a million, so each is cut out only when it is first read.
        whole, marked = _Whole(self), self.approximation is not None
        parts = [object.__new__(type(self)) for _ in range(len(self._layout.bounds) - 1)]
        for number, part in enumerate(parts):
            part._whole, part._number = whole, number
            part._definition, part._names = self._definition, self._names
            if marked:
                part.approximation, part.quality = self.approximation, self.quality
        return parts

    def to_frame(self) -> pd.DataFrame:
        """Return a pandas table with the input's rows and index. A static variable repeats."""
        import pandas as pd

        columns: dict[str, Any] = {}
        for name in self:
            values = self.in_time_order(name)
            if name in self._definition.template.statics:
                values = values[np.arange(len(values)).repeat(np.diff(self._layout.bounds))]
            columns |= self._columns(name, self._restored(values))
        return pd.DataFrame(columns, index=self._index())

    def in_time_order(self, name: str) -> np.ndarray:
        """Return a variable's numbers or codes by sequence and time, at skipped times too."""
        if self._whole:
            return self._whole.values_of(self._number, name)
        if name not in self._values:
            inferable, families = self._definition.inferable, self._definition.families
            linear = any(isinstance(own, NormalRows) for own in self._values.values())
            normal = (n for n, family in families.items() if is_gaussian(family))
            inferable += tuple(
                n for n in normal if linear or n not in self._definition.template.childless
            )
            if self._more is None or name not in inferable:
                offered = choices(name, self._names if self._more is None else inferable)
                raise UnknownName(f"This result has nothing for {show(name)}. {offered}")
            self._values.update(self._more([name]))
        return self._values[name]

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            offered = choices(name, self._names)
            raise UnknownName(f"A result takes one variable's name, not {show(name)}. {offered}")
        if name not in self._shown:
            values = self.in_time_order(name)
            static = name in self._definition.template.statics
            self._shown[name] = self._show(name, values if static else self._restored(values))
        return self._shown[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __repr__(self) -> str:
        return f"{type(self).__name__}({dict(self)})"

    def _restored(self, values: Any) -> Any:
        if self._whole and self._whole.layout.places is None:
            return values
        if isinstance(values, np.ndarray):
            return self._layout.restore(values)
        moved = self._layout.order is not None or self._layout.places is not None
        return values[self._layout.restore(np.arange(len(values)))] if moved else values

    def _real_columns(self, name: str, values: Floats, suffix: str = "") -> dict[str, Floats]:
        """Return a frame's columns for a real variable's entries."""
        if values.ndim == 1:
            return {name + suffix: values}
        entries = self._definition.families[name].columns or range(values.shape[1])
        return {f"{name}.{entry}{suffix}": values[:, i] for i, entry in enumerate(entries)}

    def _show(self, name: str, values: np.ndarray) -> np.ndarray:
        return values

    def _columns(self, name: str, values: np.ndarray) -> dict[str, Any]:
        raise NotImplementedError

    def _index(self) -> pd.Index | None:
        if self._whole:
            return self._whole.index_of(self._number)
        first, *rest = self._layout.indexes or [None]
        return first.append(rest) if rest else first

    @cached_property
    def _shown(self) -> dict[str, np.ndarray]:
        return {}

    @cached_property
    def _layout(self) -> Layout:
        """That of a part which `split` has made. Any other result is given its own."""
        assert self._whole
        return self._whole.layout_of(self._number)


class _Whole:
    """A result, as the parts that it is split into see it."""

    def __init__(self, result: Result) -> None:
        self.result, self.layout = result, result._layout
        self.bounds, self.given = self.layout.bounds, self.layout.given_bounds

    @cached_property
    def _index(self) -> pd.Index | None:
        index, order = self.result._index(), self.layout.order
        return index if index is None or order is None else index[order]

    def index_of(self, number: int) -> pd.Index | None:
        return None if self._index is None else self._index[slice(*self.given[number : number + 2])]

    def layout_of(self, number: int) -> Layout:
        bounds, (_, ids, _, _, places, _) = self.bounds[number : number + 2], self.layout
        if places is not None:
            places = places[slice(*self.given[number : number + 2])] - bounds[0]
        return Layout(bounds - bounds[0], [ids[number] if ids else number], places=places)

    def values_of(self, number: int, name: str) -> Any:
        values = self.result.in_time_order(name)
        if name in self.result._definition.template.statics:
            return values[number : number + 1]
        return values[self.bounds[number] : self.bounds[number + 1]]


class Probabilities(Result):
    """(rows, K) probabilities, in the order of `model.labels`. Frame columns are named `s=label`.

    A real variable has `NormalRows` instead, and the columns `x.mean` and `x.variance`.
    Iteration gives the unobserved variables. Any other one is computed when asked for.
    """

    def _columns(self, name: str, values: Any) -> dict[str, Any]:
        if isinstance(values, NormalRows):
            means = self._real_columns(name, values.mean, ".mean")
            return means | self._real_columns(name, values.variance, ".variance")
        labels = self._definition.families[name].labels or ()
        write = str if len(set(map(str, labels))) == len(labels) else repr
        return {f"{name}={write(label)}": values[:, code] for code, label in enumerate(labels)}


class Decoding(Result):
    """The jointly best labels, and the likeliest values of real variables."""

    def __init__(
        self, definition: Definition, layout: Layout, codes: Mapping[str, Ints], log_probs: Floats
    ) -> None:
        super().__init__(definition, layout, codes)
        self.log_probs = log_probs

    @property
    def log_prob(self) -> float:
        """The log joint probability of these labels and all the data."""
        return float(self.log_probs.sum())

    def _show(self, name: str, values: np.ndarray) -> np.ndarray:
        if not (family := self._definition.families[name]).discrete:
            return values.reshape(-1, *family.value_shape or ())
        return alphabet(family).decode(values)

    def _columns(self, name: str, values: np.ndarray) -> dict[str, Any]:
        import pandas as pd

        if not self._definition.families[name].discrete:
            return self._real_columns(name, self._show(name, values))
        # pandas infers a type from the few labels, not from every row.
        return {name: pd.Series(alphabet(self._definition.families[name]).array).array.take(values)}

    @cached_property
    def log_probs(self) -> Floats:
        """Each sequence's log joint probability of these labels and the data."""
        return self._whole.result.log_probs[self._number : self._number + 1]  # type: ignore[union-attr]
