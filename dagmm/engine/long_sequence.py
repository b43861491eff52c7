"""One long sequence: cut into blocks, shared among threads, and checkpointed if it is large.

Most chains forget. Each thread therefore guesses the message that enters its stretch by running
the rows just before it from no knowledge. When the true message arrives the guess is checked, and
a stretch whose guess was wrong is run again, so the result never rests on forgetting.
"""

from __future__ import annotations

from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dagmm.arrays import Floats
from dagmm.engine.banks import Totals, add_totals
from dagmm.engine.blocks import Block
from dagmm.engine.program import Pass, Query, Run, Runner, Underflow
from dagmm.engine.threads import parallel_map, stop_if_abandoned

KEPT_BYTES = 2**28
"""Past this, a block keeps only its first message, and its forward pass is run a second time."""

_AGREEMENT = 1e-11
_LONGEST_WARM_UP = 2**14


class _Forward(NamedTuple):
    """A stretch's score and last message, and each block with its first message and kept pass."""

    score: float
    message: Any
    passes: list[tuple[Block, Any, Pass | None]]


class LongSequence:
    def __init__(self, runner: Runner, run: Run, whole: Block, threads: int) -> None:
        self.runner = runner
        self.run = run
        threads = max(1, min(threads, whole.size // 256))
        warm_up = max(1, min(whole.size // threads // 32, _LONGEST_WARM_UP, runner.block_rows))
        self.stretches, self.approaches = [], []
        for start, stop in pairwise(i * whole.size // threads for i in range(threads + 1)):
            first = start + warm_up if start else 0
            count = -(-(stop - first) // runner.block_rows)
            cuts = {start, *(first + i * (stop - first) // count for i in range(count + 1))}
            self.stretches.append([whole.part(a, b) for a, b in pairwise(sorted(cuts))])
            self.approaches += [whole.part(start - warm_up, start)] if start else []

    def score(self, query: Query, totals: Totals) -> float:
        """Return the sequence's score, writing its outputs and adding to `totals`."""
        score, forwards = self._forwards(query.two_way)
        if query.two_way and score > -np.inf:
            self._backwards(forwards, totals)
        return score

    def _forwards(self, keep: bool) -> tuple[float, list[_Forward]]:
        def guess(block: Block) -> Any:
            with suppress(Underflow):
                return self.runner.forward(self.run, block, self.runner.ignorance()).message

        def attempt(index: int) -> _Forward | None:
            if index == 0:
                return self._forward(0, None, keep)
            with suppress(Underflow):
                if guesses[index - 1] is not None:
                    return self._forward(index, guesses[index - 1], keep)
            return None

        guesses = parallel_map(guess, self.approaches)
        forwards: list[_Forward] = []
        score = 0.0
        for index, tried in enumerate(parallel_map(attempt, range(len(self.stretches)))):
            shift = 0.0 if index == 0 else None
            if index and tried:
                shift = self._log_ratio(forwards[-1].message, guesses[index - 1])
            if tried is None or shift is None:
                tried, shift = self._forward(index, forwards[-1].message, keep), 0.0
            forwards.append(tried)
            score += tried.score + shift
        return score, forwards

    def _forward(self, index: int, message: Any, keep: bool) -> _Forward:
        score, room, passes = 0.0, KEPT_BYTES // len(self.stretches), []
        for block in self.stretches[index]:
            stop_if_abandoned()
            done = self.runner.forward(self.run, block, message)
            if keep:
                room -= done.nbytes
                passes.append((block, message, done if room > 0 else None))
            score, message = score + float(done.scores[0]), done.message
        return _Forward(score, message, passes)

    def _backwards(self, forwards: list[_Forward], totals: Totals) -> None:
        guesses = parallel_map(
            lambda later: self._backward(later.passes[:1], None)[0], forwards[1:]
        )
        pairs = list(zip(forwards, [*guesses, None], strict=True))
        tried = parallel_map(lambda pair: self._backward(pair[0].passes, pair[1]), pairs)
        message = None
        for (forward, guess), result in zip(pairs[::-1], tried[::-1], strict=True):
            if guess is not None and self._log_ratio(message, guess) is None:
                result = self._backward(forward.passes, message)
            message = result[0]
            add_totals(totals, result[1])

    def _backward(
        self, passes: list[tuple[Block, Any, Pass | None]], message: Any
    ) -> tuple[Any, Totals]:
        totals: Totals = {}
        for block, start, kept in reversed(passes):
            stop_if_abandoned()
            done = kept or self.runner.forward(self.run, block, start)
            message = self.runner.backward(self.run, done, message, totals)
        return message, totals

    def _log_ratio(self, message: Any, guess: Any) -> float | None:
        """Return the log of `message / guess` if that is the same for every state."""
        true, guessed = self.runner.logs(message), self.runner.logs(guess)
        possible = true > -np.inf
        if not possible.any() or (possible != (guessed > -np.inf)).any():
            return None
        ratios: Floats = true[possible] - guessed[possible]
        return float(ratios.mean()) if np.ptp(ratios) <= _AGREEMENT else None
