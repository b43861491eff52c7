"""Take a runner over all the blocks of the data, on all the cores."""

from __future__ import annotations

import numpy as np

from dagmm.engine.banks import Totals, add_totals
from dagmm.engine.blocks import Block, partition
from dagmm.engine.long_sequence import LongSequence
from dagmm.engine.program import Query
from dagmm.engine.runner import Job, Runner, Underflow
from dagmm.support.arrays import Floats
from dagmm.support.threads import parallel_map, stop_if_abandoned, thread_count

_SHARES_A_THREAD = 4  # so that a thread which starts late, or runs slowly, delays little
_PARTS_A_SHARE = 4  # a thread that shares a kernel's call is worth it for this much less work


def drive(runner: Runner, query: Query, job: Job) -> tuple[Floats, Totals]:
    """Return each sequence's score and the summed totals, filling in the run's outputs."""
    bounds = job.data.bounds
    rows = int(bounds[-1])
    parts = rows * _PARTS_A_SHARE // runner.share_rows
    threads = min(thread_count(), parts) if parts > 1 else 1
    if threads > 1 and (team := runner.team_size(job, threads)):
        job.threads, threads = team, 1
    threads = max(1, min(threads, parts // _PARTS_A_SHARE))
    if rows <= runner.block_rows and threads == 1:
        return _share(runner, query, job, [Block(slice(0, rows), bounds, 0)], 1)
    rounds = -(-rows // (runner.block_rows * threads))
    most = min(runner.most_rows, rows * 9 // (8 * threads))
    blocks = partition(
        bounds, -(-rows // (rounds * threads)), most, runner.fewest_pieces * job.threads
    )
    # A sequence that outweighs a thread's share is itself cut up among the threads.
    alone = [block for block in blocks if block.pieces == 1 and block.size * threads > 1.25 * rows]
    results = [([b], _share(runner, query, job, [b], threads)) for b in alone]
    rest = [block for block in blocks if not any(block is other for other in alone)]
    count = min(len(rest), _SHARES_A_THREAD * threads if threads > 1 else 1)
    shares = [rest[i * len(rest) // count : (i + 1) * len(rest) // count] for i in range(count)]
    done = parallel_map(lambda share: _share(runner, query, job, share, 1), shares)

    scores = np.empty(len(bounds) - 1)
    totals: Totals = {}
    for share, (found, more) in [*results, *zip(shares, done, strict=True)]:
        add_totals(totals, more)
        for block in share:
            own, found = found[: block.pieces], found[block.pieces :]
            scores[block.sequence : block.sequence + block.pieces] = own
    return scores, totals


def _share(
    runner: Runner, query: Query, job: Job, blocks: list[Block], threads: int
) -> tuple[Floats, Totals]:
    """Run some blocks in turn. After one underflows, the rest use the exact arithmetic."""
    totals: Totals = {}

    def both_ways(block: Block) -> Floats:
        if block.pieces == 1 and block.size > min(runner.block_rows, runner.share_rows // 2):
            return np.array([LongSequence(runner, job, block, threads).score(query, totals)])
        done = runner.forward(job, block, None, runner.weigh(job, block))
        if query.two_way and np.minimum.reduce(done.scores) > -np.inf:
            runner.backward(job, done, None, totals)
        return done.scores

    scores = []
    for block in blocks:
        stop_if_abandoned()
        try:
            scores.append(both_ways(block))
        except Underflow:
            runner = runner.exact()
            scores.append(both_ways(block))
    return (scores[0] if len(scores) == 1 else np.concatenate(scores)), totals
