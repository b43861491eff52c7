"""Run a stretch of one long sequence as if it were many short ones.

A window of rows is cut into a piece for each lane. The message that enters a piece is guessed by
running the few rows before it from no knowledge, and the backward message likewise. A guess stands
only if the neighbouring piece arrives at the same message.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dagmm.engine.banks import Totals
from dagmm.engine.blocks import Block
from dagmm.engine.jit.batch import Batch, Carried, Pieces
from dagmm.engine.jit.code import LOGS, SCALED, WIDE
from dagmm.engine.runner import Guess, Job, Underflow
from dagmm.support.arrays import Floats, Ints
from dagmm.support.threads import stop_if_abandoned

if TYPE_CHECKING:
    from dagmm.engine.jit.runner import JitRunner

_AGREEMENT = 1e-11  # between the logs of a message and its guess
_HOPELESS = 100.0  # nats of disagreement, which a longer warm-up is unlikely to close
_SHORTEST_WARM_UP = 32  # rows; few chains forget to eleven digits in less
_WARM_UPS_A_PIECE = 8  # so that the guesses add little to the work
_TRIAL_PIECES = 4  # so that one lucky agreement does not decide


class _Ends(NamedTuple):
    """Each piece's guessed message, and the one that it arrived at, as (planes, pieces, states)."""

    guessed: Any
    reached: Any


def _shortest_piece(runner: JitRunner) -> int:
    """Return how many warm-ups long a piece must be. Lanes abreast cost no more when full."""
    return 1 if runner.blueprint.abreast else _WARM_UPS_A_PIECE


class Windows:
    """See `Guesser`."""

    def __init__(self, runner: JitRunner, job: Job, whole: Block, warm_up: int) -> None:
        self.runner, self.job, self.whole = runner, job, whole
        lanes = runner.blueprint.lanes * job.threads
        self.window_rows = min(max(runner.block_rows, 16 * lanes * warm_up), runner.most_rows)
        self.warm_up = warm_up
        # A long stay is a long sum, whose roundings add up like a random walk.
        self.agreement = _AGREEMENT * (warm_up / _SHORTEST_WARM_UP if runner.trellis else 1) ** 0.5

    @classmethod
    def if_forgetful(cls, runner: JitRunner, job: Job, whole: Block) -> Windows | None:
        """Find how soon the chain forgets, and allow twice as long."""
        warm_up = max(_SHORTEST_WARM_UP, runner.share_rows // 512)
        # Zeros can keep the start in memory, which two guesses would not show.
        plain = len(runner.plan.interface) < 2 and not runner.plan.inside
        plain = plain and not runner.tables(job.chain).have_zeros
        piece = whole.size // (runner.blueprint.lanes * job.threads)
        if plain and runner.blueprint.abreast and whole.size <= runner.block_rows:
            # A trial would take about as long as the attempt itself.
            warm_up = max(2 * _SHORTEST_WARM_UP, piece // _WARM_UPS_A_PIECE)
            return cls(runner, job, whole, warm_up) if piece >= warm_up else None
        while 8 * max(_shortest_piece(runner), 2) * warm_up <= min(
            whole.size, 4 * runner.most_rows
        ):
            trial = cls(runner, job, whole, warm_up)
            error = trial._error(at_start=False)
            if error < trial.agreement and not plain:
                error = trial._error(at_start=True)
            if error < trial.agreement:
                return cls(runner, job, whole, 2 * warm_up)
            if not error < _HOPELESS and warm_up > 2 * runner.states:  # every state has had time
                break
            warm_up *= 2
        return None

    def _error(self, at_start: bool) -> float:
        """Return how wrong a few guesses are, on the sequence's first rows or its last."""
        cuts = (np.arange(_TRIAL_PIECES + 1) + (not at_start)) * (self.warm_up + 1)
        first = 0 if at_start else self.whole.size - int(cuts[-1]) - 1
        batch = Batch(self.runner, self.job, self.whole.part(first, first + int(cuts[-1])))
        try:
            ends = self._forward(batch, cuts, False)[1]
        except Underflow:
            return np.inf
        return self._compare(ends.reached[:, :-1], ends.guessed[:, 1:], True)[0]

    def attempt(self, stretch: Block) -> Guess | None:
        longer = Windows(self.runner, self.job, self.whole, 4 * self.warm_up)
        fits = 8 * longer.warm_up <= min(stretch.size, longer.window_rows)
        try:
            return self._attempt(stretch) or (longer._attempt(stretch) if fits else None)
        except Underflow:
            return None

    def log_ratio(self, message: Any, guessed: Any) -> float | None:
        if isinstance(message, Carried):
            return self._log_ratio(message.numbers, guessed.numbers, True)
        return self._log_ratio(message, guessed, False)

    def _attempt(self, stretch: Block) -> Guess | None:
        """Run a stretch window by window, or return None if some guess does not stand."""
        score, forwards, backwards = 0.0, [], []
        totals: Totals = {}
        for window in stretch.cut(-(-stretch.size // self.window_rows)):
            stop_if_abandoned()
            batch, cuts, count = self._batch(window)
            scores, ends = self._forward(batch, cuts, True)
            score += float(scores[:count].sum())
            forwards.append(_Ends(*(messages[:, :count] for messages in ends)))
            if self.runner.program.query.two_way:
                if not score > -np.inf:
                    return None
                backwards.append(self._backward(batch, cuts[: count + 1], totals))
        entering, leaving = (np.concatenate(parts, 1) for parts in zip(*forwards, strict=True))
        shift = self._log_ratio(leaving[:, :-1], entering[:, 1:], True)
        future = past = None
        if backwards:
            future, past = (np.concatenate(parts, 1) for parts in zip(*backwards, strict=True))
            if self._log_ratio(past[:, 1:], future[:, :-1], False) is None:
                return None
            future, past = future[:, -1:].copy(), past[:, :1].copy()
        if shift is None:
            return None
        first, last = (Carried(x.copy(), batch.gentle) for x in (entering[:, :1], leaving[:, -1:]))
        return Guess(score + shift, first, last, future, past, totals)

    def _batch(self, window: Block) -> tuple[Batch, Ints, int]:
        """Return the window with its margins, where it is cut, and how many pieces are its own."""
        start, stop = window.position, window.position + window.size
        margin = self.warm_up * self.runner.program.query.two_way
        rows = self.whole.part(max(start - self.warm_up, 0), min(stop + margin, self.whole.size))
        # A margin after the window is a piece too, and a group of its own would hold up the rest.
        lanes = self.runner.blueprint.lanes * self.job.threads - (rows.size > stop - rows.position)
        shortest = _shortest_piece(self.runner) * self.warm_up
        count = max(1, min(lanes, window.size // shortest))
        length, longer = divmod(window.size, count)
        cuts = [start - rows.position + i * length + min(i, longer) for i in range(count + 1)]
        cuts += [rows.size] * (cuts[-1] < rows.size)
        return Batch(self.runner, self.job, rows), np.array(cuts), count

    def _forward(self, batch: Batch, cuts: Ints, writes: bool) -> tuple[Floats, _Ends]:
        runner, pieces = self.runner, Pieces.joined_at(cuts, batch.block, writes)
        first = int(cuts[0] == 0)  # the sequence's own start needs no guess
        approaches = Pieces.trials(cuts[first:-1] - self.warm_up, self.warm_up)
        guessed = batch.forward(approaches, runner.ones.repeat(approaches.number, 1))[1]
        if first:
            guessed = np.concatenate([runner.initial, guessed], 1)
        scores, reached = batch.forward(pieces, guessed)
        return scores, _Ends(guessed, reached)

    def _backward(self, batch: Batch, cuts: Ints, totals: Totals) -> _Ends:
        blank, last = self.runner.blank, int(cuts[-1] == batch.block.size)
        approaches = Pieces.trials(cuts[1 : len(cuts) - last], self.warm_up)
        guessed = batch.backward(approaches, blank.repeat(approaches.number, 1), totals)
        if last:
            guessed = np.concatenate([guessed, blank], 1)
        pieces = Pieces.joined_at(cuts, batch.block, True)
        return _Ends(guessed, batch.backward(pieces, guessed, totals))

    def _log_ratio(self, messages: Any, guessed: Any, forward: bool) -> float | None:
        if messages.dtype.kind == "i":
            return 0.0 if (messages == guessed).all() else None
        error, log_ratio = self._compare(messages, guessed, forward)
        return log_ratio if error < self.agreement else None

    @np.errstate(divide="ignore", invalid="ignore")
    def _compare(self, messages: Floats, guessed: Floats, forward: bool) -> tuple[float, float]:
        """Return how far the pairs are from proportional, and the log of their ratios' product."""
        arithmetic, planes = self.runner.arithmetic, np.stack([messages, guessed], 1)
        logs = planes[0] if arithmetic is LOGS else np.log(planes[0])
        if arithmetic is WIDE:
            logs += planes[1] * np.log(2)
        peaks = logs.max(2, keepdims=True)
        logs -= peaks
        if forward and arithmetic is SCALED:
            np.maximum(logs, SCALED.NEGLIGIBLE_LOG, out=logs)
        # Far below the peak, rounding alone exceeds the agreement.
        errors = abs(logs[0] - logs[1]) + 1e-15 * logs.max(0)
        error = errors.max(where=logs[0] != logs[1], initial=0)
        return float(error), float((peaks[0] - peaks[1]).sum())
