"""Turn a placed factor and its parameters into a term of the chain, and its sums back again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from dagmm.data.dataset import MISSING, Dataset
from dagmm.definition import Definition
from dagmm.engine import Axis, Computed, Lookup, Quadratic
from dagmm.families import Statistics, flatten
from dagmm.graph import Factor, Ref
from dagmm.inference.absorption import Absorbed
from dagmm.inference.placement import Placed
from dagmm.inference.sites import Where, reader, values_at
from dagmm.support import limbs
from dagmm.support.arrays import Floats, Ints, Rows, logarithm


def entry_of(
    refs: Sequence[Ref], sizes: Sequence[int], gaps: Collection[int] = ()
) -> Callable[[Dataset, Rows], Ints] | None:
    """Return a function that numbers the observed values of `refs` on each row.

    The references at the places in `gaps` have one more value, before their others, for a gap.
    Any other gap is on a row where the entry does not matter, and is read as the first value.
    """
    offset = sum(-MISSING * prod(sizes[place + 1 :]) for place in gaps)

    def entry(data: Dataset, rows: Rows) -> Ints:
        def read(place: int) -> Ints:
            own = values_at(data, refs[place], rows)
            return own.clip(0) if refs[place].name in data.gappy and place not in gaps else own

        codes = read(0)
        for place in range(1, len(refs)):
            codes = np.multiply(codes, sizes[place], dtype=np.int32)
            codes += read(place)
        return np.add(codes, offset, dtype=np.int32) if gaps else codes

    return entry if refs else None


class TableFactor:
    """A table, indexed by its observed variables and spanning its hidden ones."""

    def __init__(
        self,
        table: Floats,
        placed: Placed,
        gappy: Collection[str],
        where: Where | None,
        unused: dict[Axis, int],
        absorbed: Absorbed | None = None,
    ) -> None:
        """`unused` axes reach before the first row. Holding them at 0 keeps a slot sparse."""
        refs = placed.factor.refs
        observed = [i for i, ref in enumerate(refs) if ref not in placed.axes]
        hidden = [i for i, ref in enumerate(refs) if ref in placed.axes]
        self._gaps = refs[-1] not in placed.axes and refs[-1].name in gappy
        self._factor, self._absorbed = placed.factor, absorbed
        logs, gaps = logarithm(table), []
        if self._gaps:
            logs = np.concatenate([np.zeros_like(logs[..., :1]), logs], axis=-1)
            gaps.append(len(observed) - 1)
        if absorbed:
            self._logs, logs = logs, np.concatenate([absorbed.at_gap(logs), logs], absorbed.axis)
            gaps.append(observed.index(absorbed.axis))
        self._order = observed + hidden
        logs = logs.transpose(self._order)
        self._shape = logs.shape
        stacked = logs.reshape(-1, *logs.shape[len(observed) :])
        self._used: Any = (..., *[0] * len(unused))
        if unused:
            padded = np.full((*stacked.shape, *unused.values()), -np.inf)
            padded[self._used] = stacked
            stacked = padded
        indexes = [placed.seen_from_row(refs[i]) for i in observed]
        self.term = Lookup(
            (*(placed.axes[refs[i]] for i in hidden), *unused),
            stacked,
            entry_of(indexes, logs.shape[: len(observed)], gaps),
            where,
        )

    def statistics(self, sums: Statistics) -> Iterator[tuple[Factor, Statistics]]:
        counts = sums["counts"][self._used].reshape(self._shape)
        counts = counts.transpose(np.argsort(self._order))
        if self._absorbed:
            at_gaps, counts = np.split(counts, [1], self._absorbed.axis)
            shares, parent = self._absorbed.share_out(self._logs, at_gaps)
            counts = counts + shares
            yield self._absorbed.factor, {"counts": parent}
        yield self._factor, {"counts": counts[..., 1:] if self._gaps else counts}


class FamilyFactor:
    """A factor whose family works out its weights from the values on each row."""

    def __init__(
        self, definition: Definition, placed: Placed, gappy: Collection[str], where: Where | None
    ) -> None:
        self._factor = factor = placed.factor
        self._family = definition.families[factor.name]
        self._child = placed.seen_from_row(factor.child)
        self._inputs = [placed.seen_from_row(ref) for ref in definition.real_parents(factor)]
        self._hidden_child = factor.child in placed.axes
        self._gaps = factor.name in gappy and not self._hidden_child
        self._labels = (definition.size(factor.name),) if self._family.discrete else ()

        parents, shape = definition.discrete_parents(factor), definition.leading_shape(factor)
        observed = [i for i, ref in enumerate(parents) if ref not in placed.axes]
        hidden = [i for i, ref in enumerate(parents) if ref in placed.axes]
        self._entry = entry_of(
            [placed.seen_from_row(parents[i]) for i in observed], [shape[i] for i in observed]
        )
        self._hidden_shape = tuple(shape[i] for i in hidden)
        numbers = np.arange(prod(shape)).reshape(shape).transpose(observed + hidden)
        self._configurations = numbers.reshape(-1, prod(self._hidden_shape))
        self._params = flatten(definition.params[factor], shape)
        self._prepared: dict[int, Any] = {}
        scope = tuple(placed.axes[ref] for ref in factor.refs if ref in placed.axes)
        self._expansion = quadratic = None
        if not (where or self._entry or self._gaps or self._inputs or self._labels):
            self._expansion = self._family.expansion(self._prepare(0))
        if self._expansion:
            quadratic = Quadratic(reader(self._child), *self._expansion[:3])
        width = prod(self._family.value_shape or ()) + definition.n_inputs(factor)
        self.term = Computed(
            scope, self._log_weights, self._collect, where, quadratic, width, self._addends
        )

    def statistics(self, sums: Statistics) -> Iterator[tuple[Factor, Statistics]]:
        if self._expansion and "quadratic" in sums:
            sums = self._expansion.statistics(sums["quadratic"])
        yield self._factor, sums

    def _log_weights(self, data: Dataset, rows: Rows) -> Floats:
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        own = self._labels if self._hidden_child else ()
        whole = self._entry is None and not self._gaps
        weights = None if whole else np.zeros((count, self._configurations.shape[1], *own))
        for entry, part, values, inputs, codes in self._groups(data, rows, count):
            logs = self._family.log_density(self._prepare(entry), values, inputs)
            if codes is not None:
                logs = logs[np.arange(len(codes)), :, codes]
            if weights is None:
                weights = logs
            else:
                weights[part] = logs
        assert weights is not None
        return weights.reshape(count, *self._hidden_shape, *own)

    def _addends(self, data: Dataset, rows: Rows) -> Iterator[Floats]:
        """Yield the log weights, with the huge ones worked out again in limbs."""
        logs = self._log_weights(data, rows)
        flat = logs.reshape(len(logs), -1)
        huge = (abs(flat) > limbs.ROUNDED) & np.isfinite(flat)
        if self._labels or not huge.any():
            yield logs
            return
        yield np.where(huge, 0, flat).reshape(logs.shape)
        far = np.flatnonzero(huge.any(1))
        listed = far + rows.start if isinstance(rows, slice) else rows[far]
        for entry, part, values, inputs, _ in self._groups(data, listed, len(far)):
            for limb in self._family.exact_log_density(self._prepare(entry), values, inputs):
                addend = np.zeros_like(flat)
                addend[far[part]] = np.where(huge[far[part]], limb, 0)
                yield addend.reshape(logs.shape)

    def _collect(self, data: Dataset, rows: Rows, posterior: Floats) -> Statistics:
        own = self._labels if self._hidden_child else ()
        posterior = posterior.reshape(len(posterior), -1, *own)
        totals: Statistics = {}
        for entry, part, values, inputs, codes in self._groups(data, rows, len(posterior)):
            weights = posterior[part]
            if codes is not None:
                weights = weights[..., None] * (codes[:, None, None] == np.arange(*self._labels))
            sums = self._family.statistics(self._prepare(entry), values, inputs, weights)
            if self._entry is None:
                return sums
            for name, array in sums.items():
                if name not in totals:
                    totals[name] = np.zeros((self._configurations.size, *array.shape[1:]))
                totals[name][self._configurations[entry]] = array
        return totals

    def _groups(
        self, data: Dataset, rows: Rows, count: int
    ) -> Iterator[tuple[int, Rows, Floats, Floats, Ints | None]]:
        """Yield the rows that have a value, grouped by their observed discrete parents."""
        nothing = np.empty((count, 0))
        columns = [values_at(data, ref, rows) for ref in self._inputs] or [nothing]
        inputs = columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)
        if any(ref.name in data.gappy for ref in self._inputs):
            inputs = np.nan_to_num(inputs)  # on rows that another term takes, or with no child
        child: Any = nothing if self._hidden_child else values_at(data, self._child, rows)
        values, codes = (nothing, child) if child.ndim == 1 else (child, None)
        if self._entry is None and not self._gaps:
            yield 0, slice(None), values, inputs, codes
            return
        present = np.arange(count)
        if self._gaps:
            missing = np.isnan(values).all(axis=1) if codes is None else codes == MISSING
            present = np.flatnonzero(~missing)
        groups = [(0, present)]
        if self._entry and len(present):
            narrow = np.min_scalar_type(len(self._configurations))  # sorts by radix
            entries = self._entry(data, rows)[present].astype(narrow)
            sizes = np.bincount(entries)
            parts = np.split(
                present[entries.argsort(kind="stable")], sizes[sizes > 0].cumsum()[:-1]
            )
            groups = list(zip(np.flatnonzero(sizes).tolist(), parts, strict=True))
        for entry, part in groups:
            if len(part):
                own = None if codes is None else codes[part]
                yield entry, part, values.take(part, 0), inputs.take(part, 0), own

    def _prepare(self, entry: int) -> Any:
        if entry not in self._prepared:
            own = self._configurations[entry] if self._entry else slice(None)
            sliced = {name: array[own] for name, array in self._params.items()}
            self._prepared[entry] = self._family.prepare(sliced)
        return self._prepared[entry]
