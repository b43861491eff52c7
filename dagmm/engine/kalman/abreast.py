"""A pass over data whose sequences all have the same covariances, position by position.

Those are worked out once, and the means then go through them in lanes. A long sequence is cut into
*pieces* for the lanes. Each starts early, as if it were a sequence, and stands only if it has
forgotten that start by the row where the piece before it ends.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dagmm.compiler import Sequences
from dagmm.engine.chain import Chain
from dagmm.engine.kalman.kinds import varies
from dagmm.engine.kalman.lanes import LANES, Lanes
from dagmm.engine.kalman.memory import (
    AT,
    COUNT,
    HEAD,
    OPENS,
    SETTLES,
    Kind,
    Routine,
    allocate,
    laid_out,
    repays,
)
from dagmm.engine.kalman.passes import BLOCK_ENTRIES, SPARE_RECORDS, Answer, recursion
from dagmm.engine.kalman.recursion import STEADIED
from dagmm.engine.kalman.stacking import Stacking
from dagmm.engine.kalman.system import System
from dagmm.engine.method import Method
from dagmm.support.arrays import Floats, Ints, ranges
from dagmm.support.limits import MAX_RESULT_ENTRIES
from dagmm.support.threads import parallel_map, thread_count

_FEWEST_NUMBERS = 2**14  # of rows times their width: less is done before the lanes are laid out
_MOST_ENTRIES = 2**24  # 128 MB, for the records and for one group's means
_THREAD_PRODUCTS = 2**22  # about a third of a millisecond, which repays waking a thread
_LEAD = 3  # times the rows until covariances are steady: means forget half as fast
_AGREEMENT = 1e-11  # of a mean or its deviation, where two pieces meet
_SHARED = (
    "marks",
    "gains",
    "weights",
    "logs",
    "sources",
    "levels",
    "moves",
    "spreads",
    "reads",
    "offsets",
)


class _Pieces(NamedTuple):
    """Each piece's sequence, its first row, how many rows it has, and how many of them it skips."""

    owners: Ints
    firsts: Ints
    counts: Ints
    skips: Ints


def abreast(
    plan: Stacking, chain: Chain, data: Sequences, kind: Kind, method: Method
) -> Answer | None:
    """Return what `in_order` does, or None if lanes cannot take this data or would not gain."""
    numbers = data.rows * (plan.sizes[2] + plan.reading_count)
    if numbers < _FEWEST_NUMBERS or data.gappy or plan.late or varies(chain, data):
        return None
    lengths, backward = data.bounds[1:] - data.bounds[:-1], kind not in ("score", "filter")
    start, longest = int(data.bounds[lengths.argmax()]), int(lengths.max())
    whole = 2 * data.rows >= LANES * longest  # then at least half of the lanes are busy
    count = longest if whole else min(data.rows // (LANES * _LEAD * 2), BLOCK_ENTRIES // 64)
    if not (whole or (count > 1 and not backward)):
        return None
    system = System(plan, chain, data, slice(start, start + min(count, longest)), backward)
    shape = system.shape(kind)
    if shape.exact or not repays(method, shape, shape, data.rows):
        return None
    found = _Abreast(system, kind, lengths, whole)
    return found.answer() if found.final else None


class _Abreast:
    """The records of the longest sequence's first rows, which the recursion works out.

    Attributes:
        final: the last record, which serves all later rows too; or 0 if there was no room.
    """

    def __init__(self, system: System, kind: Kind, lengths: Ints, whole: bool) -> None:
        self.system, self.lengths, self.whole, self.final = system, lengths, whole, 0
        self.shape = shape = system.shape(kind)
        moves, reads, count = system.moves.of, system.reads.of, len(system.moves.of)
        # Smoothed covariances depend on the length too, so there is an example of each.
        self.examples = np.unique(lengths)[::-1] if kind == "smooth" else np.array([count])
        self.bounds = np.append(0, self.examples.cumsum())
        places = ranges(0, self.examples)
        given = {name: x[places] for name, x in system.by_row(system.moves.rows).items()}
        given |= {"bounds": self.bounds, "move_of": moves[places], "read_of": reads[places]}
        records = min(count, _MOST_ENTRIES // shape.record_entries) + SPARE_RECORDS
        covs = len(places) * (kind in ("filter", "smooth"))
        most = max(covs * shape.shown**2, count * shape.height * LANES * (kind != "score"))
        if most > _MOST_ENTRIES or system.data.rows * shape.shown > MAX_RESULT_ENTRIES:
            return
        self.arrays = arrays = allocate(shape, system.arrays | given, records, covs)
        arrays["cells"][HEAD] = head = system.plan.step.head
        run = recursion(shape).bound(arrays, len(self.examples), records, covs, compiled=True)
        if (code := run()) == STEADIED and arrays["cells"][AT] < records - SPARE_RECORDS:
            self.final = int(arrays["cells"][AT])
        elif not code and whole and records == count + SPARE_RECORDS:
            self.final = int(arrays["ends"][0])
        assert self.final in (0, count) or self.final > head

    def answer(self) -> Answer | None:
        shape, system, data = self.shape, self.system, self.system.data
        products = data.rows * shape.height * (shape.carried + 2 * shape.readings + LANES)
        threads = (
            min(thread_count(), products // _THREAD_PRODUCTS) if products > _THREAD_PRODUCTS else 1
        )
        block = min(BLOCK_ENTRIES // (shape.readings + shape.noises), -(-data.rows // threads))
        self.lead = 0 if self.whole else _LEAD * self.final
        pieces = self._pieces(max(block // LANES, 2 * self.lead))
        self.means = np.empty((data.rows * (shape.kind != "score"), shape.shown))
        size = -(-len(pieces.owners) // (LANES * -(-data.rows // block))) * LANES
        cuts = [*range(0, len(pieces.owners), size), len(pieces.owners)]
        blocks = [_Pieces(*(x[a:b] for x in pieces)) for a, b in pairwise(cuts)]
        found = parallel_map(self._run, blocks) if threads > 1 else map(self._run, blocks)
        scores, entered, left = map(np.concatenate, zip(*found, strict=True))
        if self.lead:
            if not self._agree(pieces, entered, left):
                return None
            scores = np.bincount(pieces.owners, scores)
        if system.plan.moments:  # whose sums need the kinds of all the rows
            system = System(system.plan, system.chain, data, slice(0, data.rows), True)
        covs = self.arrays["covs"][: self.arrays["cells"][COUNT]]
        return Answer(scores, *self._flats(), np.empty(0), self.means, covs, self._which(), system)

    def _pieces(self, span: int) -> _Pieces:
        """Cut the sequences into pieces that add `span` rows each, but for their last ones."""
        starts, lengths, lead = self.system.data.bounds[:-1], self.lengths, self.lead
        if not lead:
            return _Pieces(np.arange(len(starts)), starts, lengths, np.zeros_like(starts))
        shares = np.maximum(-((lead - lengths) // span), 1)
        owners, numbers = np.arange(len(starts)).repeat(shares), ranges(0, shares)
        counts = np.minimum(lengths[owners] - numbers * span, span + lead)
        return _Pieces(owners, starts[owners] + numbers * span, counts, lead * (numbers > 0))

    def _run(self, pieces: _Pieces) -> tuple[Floats, Floats, Floats]:
        """Return some neighbouring pieces' scores, and the means that they enter and leave with."""
        shape, count = self.shape, len(pieces.owners)
        rows = slice(int(pieces.firsts[0]), int(pieces.firsts[-1] + pieces.counts[-1]))
        alike = (pieces.counts[1:] <= pieces.counts[:-1]).all()
        order, groups = slice(None) if alike else (-pieces.counts).argsort(), -(-count // LANES)
        laid = np.zeros((3, groups * LANES), np.int64)
        for line, own in zip(
            laid, (pieces.skips, pieces.counts, pieces.firsts - rows.start), strict=True
        ):
            line[:count] = own[order]
        skips, counts, firsts = grouped = laid.reshape(3, groups, LANES)
        met = np.empty((2, groups * bool(self.lead), shape.carried, LANES))
        arrays = {name: self.arrays[name] for name in _SHARED} | self.system.by_row(rows)
        arrays |= {"skips": skips, "counts": counts, "firsts": firsts, "means": self.means[rows]}
        arrays |= {"entered": met[0], "left": met[1], "totals": np.empty((groups, LANES))}
        arrays["edges"] = grouped[:2].swapaxes(0, 1).astype(float, order="C")
        arrays["trail"] = np.empty((counts[0, 0] * (shape.kind != "score"), shape.height, LANES))
        routine = Routine(Lanes, shape, laid_out(arrays), 3)
        routine.bound(arrays, groups, self.final, self.lead, compiled=True)()
        back = order if alike else order.argsort()  # type: ignore[union-attr]
        entered, left = met.swapaxes(2, 3).reshape(2, -1, shape.carried)[:, :count]
        scores = arrays["totals"].ravel()[:count][back]
        return (scores, entered[back], left[back]) if self.lead else (scores, entered, left)

    def _agree(self, pieces: _Pieces, entered: Floats, left: Floats) -> bool:
        later = np.flatnonzero(pieces.skips)
        deviations = np.linalg.norm(self.arrays["roots"][self.final], axis=1)
        allowed = _AGREEMENT * deviations + 16 * np.spacing(abs(entered[later]))
        return bool((abs(entered[later] - left[later - 1]) <= allowed).all())

    def _flats(self) -> tuple[Ints, Ints]:
        """Return how many rows settle each sequence's start, and how much of it stays open."""
        if not self.shape.flat:
            return (none := np.zeros(len(self.lengths), np.int64)), none
        marks, ends = self.arrays["marks"][: self.final + 1], np.minimum(self.lengths, self.final)
        settling = np.arange(len(marks)) * (marks[:, SETTLES] > 0) * self.shape.diffuse
        return np.maximum.accumulate(settling)[ends], (
            marks[:, OPENS] - marks[:, SETTLES]
        ).cumsum()[ends]

    def _which(self) -> Ints:
        """Return the number of each row's covariance."""
        lengths, kind = self.lengths, self.shape.kind
        if kind == "filter":
            return np.minimum(ranges(0, lengths), self.final - 1)
        if kind != "smooth":
            return np.empty(0, np.int64)
        if len(self.examples) == 1:
            return np.tile(self.arrays["which"], len(lengths))
        examples = self.bounds[(-self.examples).searchsorted(-lengths)]
        return self.arrays["which"][ranges(examples, lengths)]
