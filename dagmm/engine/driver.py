"""Take a runner over all the blocks of the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from dagmm.arrays import Floats
from dagmm.engine.banks import Totals, add_totals
from dagmm.engine.blocks import Block, partition
from dagmm.engine.program import Pass, Query, Run, Runner, Underflow
from dagmm.engine.threads import parallel_map, stop_if_abandoned, thread_count

KEPT_BYTES = 2**28
"""Past this, a long sequence keeps one message a block and repeats the forward pass."""


def drive(runner: Runner, query: Query, run: Run) -> tuple[Floats, Totals]:
    """Return each sequence's score and the summed totals, filling in the run's outputs."""
    bounds, block_rows = run.data.bounds, runner.block_rows()
    rows = int(bounds[-1])
    if rows <= block_rows:
        return _share(runner, query, run, [Block(slice(0, rows), bounds, 0)])
    blocks = partition(bounds, block_rows)
    count = min(len(blocks), 4 * thread_count())
    shares = [
        blocks[i * len(blocks) // count : (i + 1) * len(blocks) // count] for i in range(count)
    ]
    results = parallel_map(lambda share: _share(runner, query, run, share), shares)
    totals: Totals = {}
    for _, more in results:
        add_totals(totals, more)
    return np.concatenate([scores for scores, _ in results]), totals


def _share(runner: Runner, query: Query, run: Run, blocks: list[Block]) -> tuple[Floats, Totals]:
    totals: Totals = {}
    scores = []
    for block in blocks:
        try:
            scores.append(_both_ways(runner, query, run, block, totals))
        except Underflow:
            runner = runner.exact()
            scores.append(_both_ways(runner, query, run, block, totals))
    return (scores[0] if len(scores) == 1 else np.concatenate(scores)), totals


def _both_ways(runner: Runner, query: Query, run: Run, whole: Block, totals: Totals) -> Floats:
    step = runner.block_rows()
    parts = [whole]
    if whole.size > step and whole.pieces == 1:
        parts = [whole.part(at, min(at + step, whole.size)) for at in range(0, whole.size, step)]
    passes: list[tuple[Block, Any, Pass | None]] = []
    scores: Any = 0.0
    message, room = None, KEPT_BYTES
    for block in parts:
        stop_if_abandoned()
        done = runner.forward(run, block, message)
        if query.two_way:
            room -= done.nbytes
            passes.append((block, message, done if room > 0 or block.ends else None))
        scores, message = scores + done.scores, done.message
    if passes and np.isfinite(scores).all():
        message = None
        while passes:
            stop_if_abandoned()
            block, start, kept = passes.pop()
            message = runner.backward(
                run, kept or runner.forward(run, block, start), message, totals
            )
    return scores
