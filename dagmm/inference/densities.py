"""A factor whose family works out its weights from the values on each row."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from dagmm.compiler import Arguments
from dagmm.compiler.sites import reader, values_at
from dagmm.data.dataset import Dataset
from dagmm.families import Family, Params, Statistics, flatten
from dagmm.potentials import Quadratic
from dagmm.support import limbs
from dagmm.support.arrays import Floats, Ints, Rows, blank_rows


class FamilyDensity:
    """A family with its parameters, as a `Density`."""

    def __init__(self, place: Arguments, family: Family, params: Params) -> None:
        self._place, self._family = place, family
        self._params = flatten(params, place.leading)
        self._prepared: dict[int, Any] = {}
        self._expansion = family.expansion(self._prepare(0)) if place.uniform else None
        self.quadratic = self._expansion and Quadratic(reader(place.child), *self._expansion[:3])

    def statistics(self, sums: Statistics) -> Statistics:
        """Return the family's own statistics, from what an engine has collected."""
        if self._expansion and "quadratic" in sums:
            return self._expansion.statistics(sums["quadratic"])
        return sums

    def log_weights(self, data: Dataset, rows: Rows) -> Floats:
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        own = self._place.labels if self._place.hidden_child else ()
        whole = self._place.entry is None and not self._place.gaps
        weights = None if whole else np.zeros((count, self._place.configurations.shape[1], *own))
        for entry, part, values, inputs, codes in self._groups(data, rows, count):
            logs = self._family.log_density(self._prepare(entry), values, inputs)
            if codes is not None:
                logs = logs[np.arange(len(codes)), :, codes]
            if weights is None:
                weights = logs
            else:
                weights[part] = logs
        assert weights is not None
        return weights.reshape(count, *self._place.hidden_shape, *own)

    def addends(self, data: Dataset, rows: Rows) -> Iterator[Floats]:
        """Yield the log weights, with the huge ones worked out again in limbs."""
        logs = self.log_weights(data, rows)
        flat = logs.reshape(len(logs), -1)
        huge = (abs(flat) > limbs.ROUNDED) & np.isfinite(flat)
        if self._place.labels or not huge.any():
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

    def collect(self, data: Dataset, rows: Rows, posterior: Floats) -> Statistics:
        own = self._place.labels if self._place.hidden_child else ()
        posterior = posterior.reshape(len(posterior), -1, *own)
        totals: Statistics = {}
        for entry, part, values, inputs, codes in self._groups(data, rows, len(posterior)):
            weights = posterior[part]
            if codes is not None:
                weights = weights[..., None] * (
                    codes[:, None, None] == np.arange(*self._place.labels)
                )
            sums = self._family.statistics(self._prepare(entry), values, inputs, weights)
            if self._place.entry is None:
                return sums
            for name, array in sums.items():
                if name not in totals:
                    totals[name] = np.zeros((self._place.configurations.size, *array.shape[1:]))
                totals[name][self._place.configurations[entry]] = array
        return totals

    def _groups(
        self, data: Dataset, rows: Rows, count: int
    ) -> Iterator[tuple[int, Rows, Floats, Floats, Ints | None]]:
        """Yield the rows that have a value, grouped by their observed discrete parents."""
        nothing = np.empty((count, 0))
        columns = [values_at(data, ref, rows) for ref in self._place.inputs] or [nothing]
        inputs = columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)
        if any(ref.name in data.gappy for ref in self._place.inputs):
            # Such gaps are on rows that another term takes, or that have no child.
            inputs = np.where(np.isnan(inputs), 0.0, inputs)
        child: Any = (
            nothing if self._place.hidden_child else values_at(data, self._place.child, rows)
        )
        values, codes = (nothing, child) if child.ndim == 1 else (child, None)
        if self._place.entry is None and not self._place.gaps:
            yield 0, slice(None), values, inputs, codes
            return
        present = np.flatnonzero(~blank_rows(child)) if self._place.gaps else np.arange(count)
        groups = [(0, present)]
        if self._place.entry and len(present):
            narrow = np.min_scalar_type(len(self._place.configurations))  # sorts by radix
            entries = self._place.entry(data, rows)[present].astype(narrow)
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
            own = self._place.configurations[entry] if self._place.entry else slice(None)
            sliced = {name: array[own] for name, array in self._params.items()}
            self._prepared[entry] = self._family.prepare(sliced)
        return self._prepared[entry]
