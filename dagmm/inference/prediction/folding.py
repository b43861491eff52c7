"""Sequences whose past is folded into a forward message, so that it need not be run again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import TypeVar

import numpy as np

from dagmm import engine as engines
from dagmm.compiler import Scope
from dagmm.data.dataset import MISSING, Dataset
from dagmm.data.variables import gaps
from dagmm.definition import Definition, Mask
from dagmm.engine import Chain, Computed, Lookup
from dagmm.graph import Template
from dagmm.inference.binding import Binding
from dagmm.inference.sites import sequence_of
from dagmm.support import limbs
from dagmm.support.arrays import Floats, Ints, Rows

Data = TypeVar("Data", bound=Dataset)


@dataclass(frozen=True, eq=False, kw_only=True)
class Window(Dataset):
    """Data in which each sequence's first rows weigh nothing, and a message stands for them.

    Only the folded rows that later factors can read are kept: the head, and the latest few.

    Attributes:
        folded, dropped: for each sequence, how many folded rows were kept, and how many were not.
        messages: log weights on the interface at the last folded rows, (limbs, sequences, ...).
    """

    folded: Ints
    dropped: Ints
    messages: Floats = field(default_factory=lambda: np.zeros(1))

    def is_open(self, rows: Ints) -> Mask:
        return ~np.isin(rows, _folded_rows(self))

    def locate(self, row: int) -> str:
        sequence = int(self.bounds.searchsorted(row, side="right")) - 1
        shifts = np.append(0, self.dropped.cumsum())
        whole = Dataset(self.bounds + shifts, {}, ids=self.ids)
        return whole.locate(row + int(shifts[sequence + 1]))


def resuming(definition: Definition, binding: Binding) -> tuple[Chain, Scope]:
    """Return the binding's chain as it runs on a `Window`, and the axes of its messages."""
    if (key := ("resuming", binding)) not in definition.memo:
        # Sorted, because the plan's own order changes with the share of gaps.
        axes = tuple(sorted(engines.plan(binding.chain).interface, key=str))
        nothing = Lookup((), np.zeros(1), where=_folded_rows)
        slots = [(*slot, nothing) for slot in binding.chain.slots]
        slots.append((Computed(axes, _messages, where=_last_folded_rows, addends=_limbs),))
        definition.memo[key] = Chain(binding.chain.sizes, tuple(slots)), axes
    return definition.memo[key]


def fold(template: Template, data: Dataset, counts: Ints, messages: Floats) -> Window:
    """Return `data` with the first `counts` rows of each sequence replaced by a message."""
    folded = np.minimum(counts, template.head + template.horizon)
    dropped = counts - folded
    lengths = np.diff(data.bounds) - dropped
    owners, positions = _spread(lengths)
    rows = data.bounds[owners] + positions + dropped[owners] * (positions >= template.head)
    return Window(
        np.append(0, lengths.cumsum()),
        {name: column[rows] for name, column in data.columns.items()},
        data.gappy,
        {name: w if name in template.statics else w[rows] for name, w in data.soft.items()},
        data.ids,
        folded=folded,
        dropped=dropped + (data.dropped if isinstance(data, Window) else 0),
        messages=messages,
    )


def extend(
    definition: Definition, data: Data, steps: int, given: Mapping[str, np.ndarray] = {}
) -> Data:
    """Return `data` with `steps` more rows in each sequence, blank but for the columns `given`.

    Every childless variable gets a column, so that the chain carries what its factor needs.
    An input that is not given repeats its last value.
    """
    template, sequences = definition.template, len(data.bounds) - 1
    lasts = np.repeat(data.bounds[1:] - 1, steps)
    order: Rows = slice(None)
    if sequences > 1:
        order = np.append(np.arange(data.rows), lasts).argsort(kind="stable")

    columns = {}
    for name in template.names:
        if name in data.columns or name in given or name in template.childless:
            old = data.columns[name] if name in data.columns else blank(definition, name, data.rows)
            if name in given:
                new = given[name]
            elif data.rows and (name in template.statics or name in template.inputs):
                new = old[lasts]
            else:
                new = blank(definition, name, len(lasts))
            columns[name] = np.concatenate([old, new])[order]
    soft = {
        name: w if name in template.statics else np.vstack([w, np.ones_like(w[lasts])])[order]
        for name, w in data.soft.items()
    }
    bounds = data.bounds + steps * np.arange(sequences + 1)
    gappy = frozenset(n for n, x in columns.items() if n not in template.inputs or gaps(x).any())
    return replace(data, bounds=bounds, columns=columns, gappy=gappy, soft=soft, unseen={})


def blank(definition: Definition, name: str, rows: int) -> np.ndarray:
    """Return a column of gaps."""
    family = definition.families[name]
    if family.discrete:
        return np.full(rows, MISSING, np.int32)
    return np.full((rows, prod(family.value_shape or ())), np.nan)


def _spread(counts: Ints) -> tuple[Ints, Ints]:
    """Return the sequence and the position of each row, for sequences of these lengths."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def _folded_rows(window: Window) -> Ints:
    if "folded" not in window.memo:
        owners, positions = _spread(window.folded)
        window.memo["folded"] = window.bounds[owners] + positions
    return window.memo["folded"]


def _last_folded_rows(window: Window) -> Ints:
    return (window.bounds[:-1] + window.folded - 1)[window.folded > 0]


def _messages(window: Window, rows: Rows) -> Floats:
    return limbs.collapse(_limbs(window, rows))


def _limbs(window: Window, rows: Rows) -> Floats:
    return window.messages[:, sequence_of(window, rows)]
