"""Sequences whose past is folded into a forward message, so that it need not be run again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import TypeVar

import numpy as np

from dagmm import engine
from dagmm.compiler import Computed, Scope, Step, silence
from dagmm.compiler.placement import reach
from dagmm.compiler.sites import sequence_of
from dagmm.data.dataset import MISSING, Dataset, bounds_of
from dagmm.data.scores import extended
from dagmm.data.variables import clock_columns
from dagmm.definition import Definition, Mask
from dagmm.engine import Chain, Method
from dagmm.errors import DataError
from dagmm.graph import Template
from dagmm.potentials import Density
from dagmm.support import limbs
from dagmm.support.arrays import Floats, Ints, Rows, gaps, logarithm, ranges

_MESSAGE_ENTRIES = 2**24  # 128 MB: the messages of a longer past are found a part at a time

Data = TypeVar("Data", bound=Dataset)


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldedData(Dataset):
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


def no_rows() -> FoldedData:
    """Return one sequence that has not begun."""
    none = np.zeros(1, np.int64)
    return FoldedData(np.zeros(2, np.int64), {}, folded=none, dropped=none)


def resuming(chain: Chain) -> tuple[Chain, Scope]:
    """Return a chain as it runs on a `FoldedData`, and the axes of its messages."""
    resumed = chain.derived(_resuming)
    return resumed, resumed.step.scopes[-1]


def _resuming(step: Step) -> Step:
    # Sorted, because the plan's own order changes with the share of gaps.
    axes = tuple(sorted(engine.plan(step).interface, key=str))
    message = Computed(axes, Density(_messages, addends=_limbs), where=_last_folded_rows)
    return step.with_slots([*((*slot, silence(_folded_rows)) for slot in step.slots), (message,)])


def fold(template: Template, data: Dataset, counts: Ints, messages: Floats) -> FoldedData:
    """Return `data` with the first `counts` rows of each sequence replaced by a message."""
    head, latest = _rows_read_later(template)
    folded = np.minimum(counts, head + latest)
    dropped = counts - folded
    if len(counts) == 1 and not (data.soft or data.scores):  # in a stream each microsecond shows
        bounds, rest = np.array([0, data.rows - dropped[0]]), head + dropped[0]
        columns = {
            name: np.concatenate([column[:head], column[rest:]]) if head else column[rest:]
            for name, column in data.columns.items()
        }
        soft, scores = data.soft, data.scores
    else:
        lengths = data.bounds[1:] - data.bounds[:-1] - dropped
        rows = ranges(data.bounds[:-1], lengths)
        rows += dropped.repeat(lengths) * (ranges(0, lengths) >= head)
        kept = data.take(rows, bounds_of(lengths), np.arange(len(lengths)))
        bounds, columns, soft, scores = kept.bounds, dict(kept.columns), kept.soft, kept.scores
    dropped = dropped + data.dropped if isinstance(data, FoldedData) else dropped
    return FoldedData(
        bounds,
        columns,
        data.gappy,
        soft,
        data.ids,
        scores=scores,
        folded=folded,
        dropped=dropped,
        messages=messages,
    )


def fold_past(
    template: Template, whole: Chain, data: Dataset, counts: Ints, method: Method, faint: bool
) -> FoldedData:
    """Return what `fold` does, with the messages that the chain gives.

    Args:
        faint: whether to keep the states whose probabilities underflow, which is slower. Only
            later evidence could bring one back.
    """
    interface = resuming(whole)[1]
    span = max(_MESSAGE_ENTRIES // prod(whole.step.sizes[axis.name] for axis in interface), 1)
    found, first = [], 0
    while first < len(counts):
        # Take as many whole sequences as fit in the span, and at least one.
        stop = max(int(data.bounds.searchsorted(data.bounds[first] + span, "right")) - 1, first + 1)
        some = data if stop - first == len(counts) else data.sequences(np.arange(first, stop))
        lasts = some.bounds[:-1] + counts[first:stop] - 1
        if faint or some.rows > span:
            found.append(_log_messages(template, whole, some, lasts, span, method))
        else:
            (messages,) = engine.filtered(whole, some, [interface], method)
            found.append(logarithm(messages[None, lasts]))
        first = stop
    limb_count = max(map(len, found))
    padded = [np.concatenate([np.zeros((limb_count - len(x), *x.shape[1:])), x]) for x in found]
    return fold(template, data, counts, np.concatenate(padded, axis=1))


def _log_messages(
    template: Template, whole: Chain, data: Dataset, lasts: Ints, span: int, method: Method
) -> Floats:
    """Return the messages at these rows. More than `span` rows are one sequence, taken in parts."""
    (chain, interface), (head, latest) = resuming(whole), _rows_read_later(template)
    if data.rows <= span:
        (messages,), growth = engine.log_filtered(whole, data, [interface], method)
        if growth.min() == -np.inf:
            raise engine.impossible(data, int(growth[-1].argmin()))
        return messages[:, lasts]
    # Each part keeps the true last rows, so that none of its own is taken for one of them.
    ends = np.r_[:head, max(data.rows - reach(template), 0) : data.rows]
    message = np.zeros((1, 1, *(whole.step.sizes[axis.name] for axis in interface)))
    span, count = max(span, head + latest), int(lasts[0]) + 1
    for done in range(0, count, span):
        stop = min(done + span, count)
        rows = np.union1d(ends[ends < data.rows], np.arange(max(done - latest, 0), stop))
        part = data.take(rows, np.array([0, len(rows)]))
        folded, last = rows.searchsorted([done]), rows.searchsorted([stop - 1])
        window = FoldedData(
            part.bounds, part.columns, part.gappy, part.soft, data.ids, scores=part.scores,
            folded=folded, dropped=done - folded, messages=message,
        )  # fmt: skip
        (messages,), growth = engine.log_filtered(chain, window, [interface], method)
        if growth[-1, last] == -np.inf:
            raise engine.impossible(data, int(rows[growth[-1].argmin()]))
        message = messages[:, last]
    return message


def _rows_read_later(template: Template) -> tuple[int, int]:
    """Return how many of the first folded rows, and of the last, a window must keep."""
    if _rows_read_later not in template.memo:
        timeless = (factor for factor in template.written if not factor.child.positional)
        anchored = any(ref.positional for factor in timeless for ref in factor.parents)
        if anchored or template.looks_ahead or any(template.condition_on.values()):
            template.memo[_rows_read_later] = template.head, template.horizon
        else:
            template.memo[_rows_read_later] = 0, max(template.head, 1)
    return template.memo[_rows_read_later]


def extend(
    definition: Definition, data: Data, steps: int, given: Mapping[str, np.ndarray] = {}
) -> Data:
    """Return `data` with `steps` more rows in each sequence, blank but for the columns `given`.

    Every childless variable gets a column, so that the chain carries what its factor needs.
    An input that is not given repeats its last value.
    """
    template, sequences = definition.template, len(data.bounds) - 1
    lasts = (data.bounds[1:] - 1).repeat(steps)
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
    # A modelled label always counts as gappy, so that it is an axis of every window's message.
    gappy = frozenset(n for n, x in columns.items() if n in definition.inferable or gaps(x).any())
    scores = extended(template, data, steps, order)
    return replace(
        data, bounds=bounds, columns=columns, gappy=gappy, soft=soft, unseen={}, scores=scores
    )


def check_new_rows(definition: Definition, data: Dataset) -> None:
    """Raise `DataError` if rows that were added have times or trials that a family cannot read."""
    for name, family in definition.families.items():
        if not family.reads or any(column not in data.columns for column, _ in family.reads):
            continue
        for column in clock_columns([family]):
            back = np.flatnonzero(np.diff(data.columns[column][:, 0]) < 0) + 1
            if len(back := np.setdiff1d(back, data.bounds) if len(back) else back):
                raise DataError(
                    f"The time in {column!r} runs backwards at {data.locate(int(back[0]))}. Give "
                    "each new row a time that is no earlier than that of the row before."
                )
        if not family.discrete:
            values = (
                data.columns[name] if name in data.columns else blank(definition, name, data.rows)
            )
            if wrong := family.check_reads(values, *(data.columns[c] for c, _ in family.reads)):
                raise DataError(f"{name!r} at {data.locate(wrong[0])}: {wrong[1]}")


def blank(definition: Definition, name: str, rows: int) -> np.ndarray:
    """Return a column of gaps."""
    family = definition.families[name]
    if family.discrete:
        return np.full(rows, MISSING, np.int32)
    return np.full((rows, prod(family.value_shape or ())), np.nan)


def _folded_rows(window: FoldedData) -> Ints:
    if len(window.folded) == 1:
        return np.arange(window.folded[0])
    if "folded" not in window.memo:
        window.memo["folded"] = ranges(window.bounds[:-1], window.folded)
    return window.memo["folded"]


def _last_folded_rows(window: FoldedData) -> Ints:
    if len(window.folded) == 1:
        return _folded_rows(window)[-1:]
    return (window.bounds[:-1] + window.folded - 1)[window.folded > 0]


def _messages(window: FoldedData, rows: Rows) -> Floats:
    return limbs.collapse(_limbs(window, rows))


def _limbs(window: FoldedData, rows: Rows) -> Floats:
    return window.messages.take(sequence_of(window, rows), 1)
