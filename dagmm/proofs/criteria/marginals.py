"""The value of a criterion's terms under a model, for sequences of one length.

A term is the likelihood of the data with most of it blanked out. One index runs along the sequence,
so a single smoothing pass serves all its values; any other needs a copy of the sequence for each.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from math import prod

import numpy as np

from dagmm import engine, inference
from dagmm.compiler import Axis
from dagmm.data import MISSING, Dataset
from dagmm.definition import Definition
from dagmm.inference.binding import bind
from dagmm.proofs.criteria.expressions import FIXED, STATES, WHOLE, Item, LogTerm, indices
from dagmm.proofs.criteria.roles import Roles
from dagmm.support.arrays import Floats, Ints
from dagmm.support.limits import check_entries

_BATCH_ENTRIES = 2**22  # 32 MiB of posteriors at a time
CodeColumns = Mapping[str, Ints]
"""Codes as (sequences, length), for the states if they are given, the outputs and the inputs."""


class Marginal:
    """One term at one length. With `open_states`, its states get axes and are not read from data.

    Attributes:
        offsets: those axes, relative to a row.
    """

    def __init__(
        self, definition: Definition, roles: Roles, term: LogTerm, length: int, open_states: bool
    ) -> None:
        self._definition, self._roles, self._length = definition, roles, length
        states = sorted(item for item in term if item.kind == STATES and item.clock != WHOLE)
        clock = states[0].clock if open_states else next(iter(indices(term)), None)
        running = [i for i in sorted(term) if i.clock == clock and (clock or i.kind == STATES)]
        self._others = term.difference(running)
        self._rows = slice(None)
        if clock == FIXED:  # a window that applies at one row only
            times = sorted({t for item in running for t in item.positions(length, {})})
            running = [Item(STATES, FIXED, t - times[-1]) for t in times]
            self._rows = slice(times[-1], times[-1] + 1) if times else slice(0)
        self._scope = tuple(Axis(name, i.at) for i in running for name in roles.names(i.kind))
        self._open = [axis for axis in self._scope if open_states and axis.name == roles.states]
        self.offsets = tuple(axis.offset or 0 for axis in self._open)
        self._copies = length ** len(indices(self._others))
        self._entries = self._copies * length * prod(definition.size(a.name) for a in self._scope)
        check_entries(self._entries, f"A term at length {length:,}", "Use shorter sequences.")

    def values(self, columns: CodeColumns) -> Floats:
        """Return what each row adds to the term, as (sequences, length, *open axes)."""
        count, step = len(columns[self._roles.outputs[0]]), max(1, _BATCH_ENTRIES // self._entries)
        batches = [slice(start, start + step) for start in range(0, count, step)]
        return np.concatenate([self._batch({n: c[b] for n, c in columns.items()}) for b in batches])

    def _batch(self, columns: CodeColumns) -> Floats:
        """Return the term's table at each row: the evidence times the posterior, in logarithms."""
        definition = self._definition
        copies = {name: codes.repeat(self._copies, axis=0) for name, codes in columns.items()}
        inputs = {name: copies[name] for name in definition.template.inputs}
        blanked = dict(inputs)
        for kind in {item.kind for item in self._others}:
            shown = self._shown(kind)
            for name in self._roles.names(kind):
                blanked[name] = np.where(shown, columns[name][:, None], MISSING).reshape(
                    -1, self._length
                )
        count = len(copies[self._roles.outputs[0]])
        evidence = inference.log_likelihood(definition, self._dataset(blanked, count))
        possible = evidence > -np.inf
        if definition.end_weights:
            ending = inference.log_likelihood(definition, self._dataset(inputs, count))
            evidence[possible] -= ending[possible]
        sizes = [definition.size(axis.name) for axis in self._open]
        table = np.zeros((count, self._length, *sizes))
        rows = self._rows if self._scope else slice(1)
        table[:, rows] = evidence.reshape(-1, 1, *(1 for _ in sizes))
        if self._scope and possible.any():
            data = self._dataset(
                {n: codes[possible] for n, codes in blanked.items()}, possible.sum()
            )
            posterior = self._posterior(data, {n: codes[possible] for n, codes in copies.items()})
            table[possible, rows] += posterior[:, rows]
        return table.reshape(-1, self._copies, *table.shape[1:]).sum(axis=1)

    def _shown(self, kind: str) -> np.ndarray:
        """Return which positions of the states, or the outputs, each copy keeps."""
        clocks, length = indices(self._others), self._length
        shown = np.zeros((self._copies, length), dtype=bool)
        for copy, values in enumerate(product(range(length), repeat=len(clocks))):
            for item in (item for item in self._others if item.kind == kind):
                span = item.positions(length, dict(zip(clocks, values, strict=True)))
                shown[copy, span.start : max(span.stop, 0)] = True
        return shown

    def _dataset(self, columns: CodeColumns, count: int) -> Dataset:
        flat = {name: codes.ravel() for name, codes in columns.items() if codes.max() > MISSING}
        gappy = frozenset(name for name, codes in flat.items() if codes.min() == MISSING)
        return Dataset(np.arange(count + 1) * self._length, flat, gappy)

    def _posterior(self, data: Dataset, columns: CodeColumns) -> Floats:
        """Return the running items' log posterior: at the data's values, or with open axes."""
        chain = bind(self._definition, data, [axis.name for axis in self._scope])
        (table,) = engine.log_smoothed(chain, data, [self._scope])
        table = table.reshape(-1, self._length, *table.shape[1:])
        for place, axis in reversed(list(enumerate(self._scope, start=2))):
            lag = min(-(axis.offset or 0), self._length)
            if axis in self._open:
                table[:, :lag] = np.logaddexp.reduce(table[:, :lag], place, keepdims=True)
                continue
            codes = np.full(table.shape[:2], MISSING)
            codes[:, lag:] = columns[axis.name][:, : self._length - lag]
            gaps = codes == MISSING
            summed = np.logaddexp.reduce(table[gaps], place - 1)
            spread = codes.reshape(*codes.shape, *(1,) * (table.ndim - 2))
            table = np.take_along_axis(table, spread, place).squeeze(place)
            table[gaps] = summed
        return table
