"""Build the forward pass over a block."""

from __future__ import annotations

from functools import reduce
from math import inf
from operator import add
from typing import Any

from dagmm.compiler import Plan, Tensor, needed_steps
from dagmm.engine.jit.code import LOGS, SCALED, WIDE, Arithmetic, Buffer, Integer, Number, real
from dagmm.engine.jit.kernels import trellis
from dagmm.engine.jit.kernels.abreast import walk_for
from dagmm.engine.jit.kernels.frame import Blueprint
from dagmm.engine.jit.kernels.loops import View
from dagmm.engine.jit.kernels.trace import record_end
from dagmm.engine.jit.kernels.walk import Walk
from dagmm.support.limbs import FAR

UNDERFLOW, EXTREME = 1, 2
"""What the kernel returns when it gives up."""

# Masks of the rows on which a message is not looked over. Logarithms drift slowly. After a trellis,
# whose messages are large, even mantissas are left for a few rows, in which they cannot overflow.
_UNCHECKED_ROWS: dict[Arithmetic, int] = {LOGS: 7}
_UNCHECKED_CROSSINGS: dict[Arithmetic, int] = {LOGS: 63, WIDE: 3}


def guarded(plan: Plan) -> Tensor:
    """Return the message in which the transitions have refilled whatever states they can.

    Every path through the row passes through it. If each entry there is far above the
    smallest float, or is an exact zero, no earlier underflow can matter.
    """
    carried = {plan.crossed}
    refills = [plan.crossed] if plan.inside else []
    for step in plan.steps:
        if carried.intersection(step.operands):
            carried.add(step.result)
            refills += [step.result] if set(step.eliminated) & set(plan.incoming.axes) else []
    return refills[-1] if refills else plan.outgoing


def early_slots(plan: Plan) -> list[int]:
    """Return the slots that are multiplied in before the guard."""
    steps = needed_steps(plan.steps, [guarded(plan)])
    return [i for i, slot in enumerate(plan.slots) if any(slot in s.operands for s in steps)]


def forward(blueprint: Blueprint) -> Walk:
    """Build the kernel that scores each piece, and keeps its messages if the query goes back."""
    walk = walk_for(blueprint, on_lattice=False)
    plan, code = walk.plan, walk.code
    watched = guarded(plan) if walk.arithmetic is SCALED else None

    def begin() -> None:
        walk.copy(walk.view(plan.incoming), walk.message("start", plan.incoming.axes))
        code.store(_scales(walk), walk.row.lane, real(0, walk.width))

    def row() -> None:
        if plan.inside:
            _cross(walk)
            if plan.crossed == watched:
                _guard(walk, plan.crossed)
        for step in () if walk.swaps else plan.steps:
            walk.contract(step)
            if step.result == watched:
                _guard(walk, step.result)
        _finish_row(walk)

    def end() -> None:
        with code.when(ends := code.let("ends", walk.ends_sequence)):
            for step in plan.closing:
                walk.contract(step)
            total = walk.only(ends, walk.fold([plan.closing[-1].result], "add"), walk.one)
            code.add_to(_scales(walk), walk.row.lane, _level(walk, total))
            if blueprint.records:
                record_end(walk)
        with code.when(code.integer("joined")):
            _carry(walk, walk.message("message", ()))
        scores = _scales(walk).load(walk.row.lane, walk.width)
        code.store(code.numbers("scores"), walk.row.piece, scores)

    walk.over_rows(begin, row, end)
    return walk


def _scales(walk: Walk) -> Buffer:
    """Return the log of what has been divided out of each lane's message."""
    return Buffer("scales", SCALED, size=walk.blueprint.lanes)


def _carry(walk: Walk, target: View) -> None:
    settle = Number.plain if walk.arithmetic is SCALED else Number.settled
    walk.copy(target, walk.view(walk.plan.outgoing), settle)


def _cross(walk: Walk) -> None:
    """Cross the trellis. A long way through it can underflow, but not if its nodes are trusted."""
    trellis.cross(walk)
    if walk.blueprint.query.two_way and not walk.blueprint.records:
        trellis.keep_inner(walk)
    if walk.arithmetic is SCALED:
        for _, weights in trellis.inner_tiles(walk):
            walk.code.fail_if(weights.positive().across("minimum") < SCALED.TRUSTED, UNDERFLOW)


def _guard(walk: Walk, tensor: Tensor) -> None:
    """Give up if a state is near underflow, or is zero where underflow could have made it so."""
    code = walk.code
    low = code.let("low", walk.live(walk.fold([tensor], "minimum") < SCALED.TRUSTED))
    with code.when(low, rarely=True):
        faint = walk.fold([tensor], "minimum", Number.positive) < SCALED.TRUSTED
        code.fail_if(low & (faint | (walk.row.since >= code.integer("exact_zeros"))), UNDERFLOW)


def _level(walk: Walk, size: Number) -> Number:
    """Return the log of a message's size, or give up if that is so large that digits were lost."""
    level = walk.code.let("level", size.logarithm())
    if walk.blueprint.query.fragile and walk.arithmetic is not SCALED:
        walk.code.fail_if((level > FAR) | ((level < -FAR) & (level > -inf)), EXTREME)
    return level


def _finish_row(walk: Walk) -> None:
    """Rescale the outgoing message if it has drifted, write what is wanted, and carry it on."""
    query, plan, code = walk.blueprint.query, walk.plan, walk.code
    # Only plain numbers can underflow. The others are rescaled to keep their digits.
    unchecked = _UNCHECKED_CROSSINGS if plan.inside else _UNCHECKED_ROWS
    mask = 0 if query.kind == "filter" else unchecked.get(walk.arithmetic, 0)
    due: Any = ~(walk.row.step & mask) if mask else True
    shifts = [walk.shift(slot) for slot in range(len(plan.slots) * walk.arithmetic.shifted)]
    if plan.inside and walk.arithmetic.shifted:
        shifts.append(code.numbers("arc_shifts").load(walk.row.number))
    growth = code.variable("growth", reduce(add, shifts or [real(0, walk.width)]))
    outgoing = walk.view(plan.outgoing)
    with code.when(due):
        mass = _rescale(walk, growth)
        if query.kind == "filter":
            with code.when(code.integer("writes")):
                _write_filtered(walk, mass)
        if plan.inside and walk.arithmetic is WIDE:
            _carry(walk, outgoing)
    code.add_to(_scales(walk), walk.row.lane, growth)
    if not plan.inside:  # or else it is in place already
        _carry(walk, walk.view(plan.incoming))
        outgoing = walk.view(plan.incoming)._replace(strides=outgoing.strides)
    if query.two_way and not walk.blueprint.records:
        walk.copy(View(walk.numbers("lattice"), walk.row.after, {}), outgoing)


def _rescale(walk: Walk, growth: Number) -> Number:
    """Add what is divided out of the message to `growth`, and return the size that is left."""
    query, code, outgoing = walk.blueprint.query, walk.code, walk.view(walk.plan.outgoing)
    size = walk.total([walk.plan.outgoing], "add" if query.kind == "filter" else "maximum")
    with code.when(True if query.increments else drifted(walk, size), rarely=True):
        if walk.arithmetic is SCALED:
            code.fail_if(walk.not_all(size >= SCALED.LOWEST_PEAK), UNDERFLOW)
        level = _level(walk, size)
        code.set(growth, growth + level)
        if query.increments:
            exact = size if query.limbs > 1 else growth
            with code.when(code.integer("writes")):
                code.store(code.numbers("increments", exact.arithmetic), walk.row.number, exact)
        with code.when(possible := level > -inf):
            inverse = code.let("inverse", walk.only(possible, size.inverse(), walk.one))
            walk.copy(outgoing, outgoing, lambda weights: weights * inverse)
        code.set(size, walk.one)
    return size


def _write_filtered(walk: Walk, mass: Number) -> None:
    """Write the row's marginals of the outgoing message, whose sum is `mass`."""
    query, code = walk.blueprint.query, walk.code
    in_limbs, share = query.logs and query.limbs > 1, code.let("share", mass.inverse())

    def shown(weights: Number) -> Number:
        shares = weights * share
        return shares if in_limbs else shares.logarithm() if query.logs else shares.plain()

    for i, step in enumerate(walk.blueprint.marginals):
        output = code.numbers(f"out{i}", walk.arithmetic if in_limbs else SCALED)
        result = walk.whole(output, walk.row.number, step.result.axes)
        walk.output(result, [walk.view(walk.plan.outgoing)], shown)


def drifted(walk: Walk, size: Number) -> Integer:
    """Return whether a message of this size must be rescaled."""
    (low, high), magnitude = size.arithmetic.STEADY, size.magnitude()
    return walk.not_all((magnitude > low) & (magnitude < high))
