"""One long sequence: shared among threads if it can be, and checkpointed if it is large.

Most chains forget, so a stretch can be run from guesses of the messages at its two ends. Each
guess is then checked against the true message, and a stretch whose guess was wrong is run again.
The result therefore never rests on forgetting.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from operator import call
from typing import Any, NamedTuple

from dagmm.engine.banks import Totals, add_totals
from dagmm.engine.blocks import Block
from dagmm.engine.program import Query
from dagmm.engine.runner import Guess, Job, Pass, Runner
from dagmm.support.threads import parallel_map, stop_if_abandoned

KEPT_BYTES = 2**28
"""Past this, a block keeps only its first message, and its forward pass is run a second time."""

_STRETCHES_A_THREAD = 8  # a wrong guess costs one stretch, run again in order

Checkpoint = tuple[Block, Any, Pass | None]


class _Stretch(NamedTuple):
    """Rows with the message that enters them, and a guess or checkpoints that start from it."""

    rows: Block
    entering: Any
    guess: Guess | None
    checkpoints: list[Checkpoint]


class LongSequence:
    """One sequence that is longer than a block: stretches are guessed, or else run in order."""

    def __init__(self, runner: Runner, job: Job, whole: Block, threads: int) -> None:
        self.runner = runner.for_one_sequence()
        self.job = job
        self.guesser = guesser = runner.guesser(job, whole)
        self.room = KEPT_BYTES
        self.stretches = [whole]
        if guesser:
            rounds = whole.size // (4 * guesser.window_rows * threads)
            count = threads * min(max(rounds, 1), _STRETCHES_A_THREAD)
            self.stretches = whole.cut(min(count, whole.size // guesser.warm_up))

    def score(self, query: Query, totals: Totals) -> float:
        """Return the sequence's score, writing its outputs and adding to `totals`."""
        guesses = parallel_map(self.guesser.attempt, self.stretches) if self.guesser else [None]
        score, message, passed = 0.0, None, []
        for rows, guess in zip(self.stretches, guesses, strict=True):
            shift = self._shift(message, guess.entering) if guess else None
            if guess and shift is not None:
                passed.append(_Stretch(rows, message, guess, []))
                score, message = score + guess.score + shift, guess.leaving
            else:
                gain, leaving, checkpoints = self._forward(rows, message, query.two_way)
                passed.append(_Stretch(rows, message, None, checkpoints))
                score, message = score + gain, leaving
        if query.two_way and score > -float("inf"):
            # A stretch that is run again may yet underflow, and then nothing must have been added.
            own: Totals = {}
            message = None
            while passed:
                message = self._backward(passed.pop(), message, own)
            add_totals(totals, own)
        return score

    def _shift(self, message: Any, guessed: Any) -> float | None:
        assert self.guesser
        return 0.0 if message is None else self.guesser.log_ratio(message, guessed)

    def _forward(
        self, rows: Block, message: Any, keep: bool
    ) -> tuple[float, Any, list[Checkpoint]]:
        """Run a stretch in order, and return its score, last message and any checkpoints kept."""
        runner, job, score, checkpoints = self.runner, self.job, 0.0, []
        blocks = rows.cut(-(-rows.size // runner.block_rows))
        weights = runner.weigh(job, blocks[0])
        for block, later in zip_longest(blocks, blocks[1:]):
            stop_if_abandoned()
            # Another thread works out the next block's weights meanwhile, unless a team does.
            jobs: list[Callable[[], Any]] = [partial(runner.forward, job, block, message, weights)]
            jobs += [partial(runner.weigh, job, later)] if later else []
            found = parallel_map(call, jobs) if job.threads == 1 else [*map(call, jobs)]
            done, weights = found[0], found[-1]
            if keep:
                self.room -= done.nbytes
                checkpoints.append((block, message, done if self.room > 0 else None))
            score, message = score + float(done.scores[0]), done.message
        return score, message, checkpoints

    def _backward(self, stretch: _Stretch, message: Any, totals: Totals) -> Any:
        runner, job, (rows, entering, guess, checkpoints) = self.runner, self.job, stretch
        if guess and self._shift(message, guess.future) is not None:
            add_totals(totals, guess.totals)
            return guess.past
        for block, start, kept in reversed(checkpoints or self._forward(rows, entering, True)[2]):
            stop_if_abandoned()
            done = kept or runner.forward(job, block, start, runner.weigh(job, block))
            message = runner.backward(job, done, message, totals)
        return message
