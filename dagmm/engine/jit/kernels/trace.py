"""Build the walk back along a block's lattice that picks the best path, or draws one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import reduce
from math import prod
from operator import mul

from dagmm.compiler import Axis, Contraction, needed_steps
from dagmm.engine.jit.code import Integer, Number, Size
from dagmm.engine.jit.kernels.frame import Blueprint
from dagmm.engine.jit.kernels.loops import WIDEST, View, tiles
from dagmm.engine.jit.kernels.walk import Walk

States = dict[Axis, Integer]
"""The variable that holds each axis's chosen state."""


def trace(blueprint: Blueprint) -> Walk:
    """Build the kernel. `state` holds each piece's states of the interface between rows."""
    walk = Walk(blueprint, on_lattice=True)
    plan, code, held = walk.plan, walk.code, walk.code.integers("state")
    steps = [step for step in reversed(plan.steps) if step.eliminated]
    closing = [step for step in reversed(plan.closing) if step.eliminated]
    every = plan.ordered(axis for step in plan.steps for axis in step.clique)
    states = {axis: code.counter("chosen") for axis in every}

    def choose(own: Sequence[Contraction], first_draw: int) -> None:
        for draw, step in enumerate(own, first_draw):
            for axis in step.eliminated:
                code.set(states[axis], 0)
            if blueprint.query.kind == "decode":
                _best(walk, step, states)
            else:
                place = walk.row.number * (len(steps) + len(closing)) + draw
                _drawn(walk, step, states, code.numbers("uniforms").load(place))

    def hold(axes: Sequence[Axis]) -> None:
        for i, axis in enumerate(axes):
            code.store(held, walk.row.piece * len(axes) + i, states[axis])

    def trace_row() -> None:
        for i, axis in enumerate(plan.interface):
            code.set(states[axis], held.item(walk.row.piece * len(plan.interface) + i))
        choose(steps, 0)
        with code.when(code.integer("writes")):
            for i, axis in enumerate(blueprint.traced):
                label = states[axis] + walk.row.lows.get(axis, 0)
                code.store(code.integers(f"out{i}"), walk.row.number, label)
        hold(plan.incoming.axes)

    with walk.groups():
        with walk.each_piece(at_end=True), code.when(walk.ends_sequence):
            for step in plan.closing[:-1]:
                walk.contract(step)
            choose(closing, len(steps))
            hold(plan.interface)
        with walk.rows(backwards=True):
            walk.run(needed_steps(plan.steps, (t for step in steps for t in step.operands)))
            walk.then(trace_row)
    return walk


def _options(
    walk: Walk, step: Contraction, states: States, widest: int
) -> Iterator[tuple[Number, Callable[[Size], None]]]:
    """Loop over the eliminated states, up to `widest` at a time.

    Yield their weights, and a function that chooses the one at some place among them.
    """
    code, extents = walk.code, walk.extents(step.eliminated)
    views = [walk.view(tensor, step.eliminated) for tensor in step.operands]
    # Axes that every operand lays out as one are walked as one, and told apart once chosen.
    inner: dict[Axis, int] = {}
    for axis in reversed(step.eliminated):
        extent, span = extents[axis], prod(inner.values())
        strides = [(v.strides.get(axis, 0), v.strides.get(step.eliminated[-1], 0)) for v in views]
        joins = all(isinstance(own, int) and own == unit * span for own, unit in strides)
        if not (joins and isinstance(extent, int)):
            break
        inner[axis] = extent

    def load(view: View, at: dict[Axis, Size], width: int) -> Number:
        index = sum((at[axis] * stride for axis, stride in view.strides.items()), view.base)
        stride = view.strides.get(step.eliminated[-1], 0) if inner else 0
        return view.buffer.load(index, width if stride else 1, stride)  # type: ignore[arg-type]

    with ExitStack() as stack:
        outer = [axis for axis in step.eliminated if axis not in inner]
        counters = {a: stack.enter_context(code.loop("option", 0, extents[a])) for a in outer}
        for start, width in tiles(code, prod(inner.values()), widest):
            at = {
                **states,
                **counters,
                **dict.fromkeys(inner, 0),
                **dict.fromkeys(list(inner)[:1], start),
            }

            def choose(place: Size, start: Size = start) -> None:
                for axis, counter in counters.items():
                    code.set(states[axis], counter)
                rest = start + place
                for number, (axis, extent) in enumerate(inner.items(), 1):
                    code.set(states[axis], rest % extent if number < len(inner) else rest)
                    rest //= extent

            yield (
                code.let("weights", reduce(mul, (load(view, at, width) for view in views))),
                choose,
            )


def _best(walk: Walk, step: Contraction, states: States) -> None:
    """Pick the best states. For a summed axis, any possible state leads to the same maxima."""
    code, plain = walk.code, walk.blueprint.query.limbs == 1
    best = code.variable("best", walk.zero)
    for weights, choose in _options(walk, step, states, WIDEST if plain else 1):
        peak = code.let("peak", weights.across("maximum"))
        place = code.let("place", weights.find(peak)) if weights.width > 1 else 0
        with code.when(
            peak.logarithm() > best.logarithm() if plain else (peak / best).logarithm() > 0
        ):
            code.set(best, peak)
            choose(place)
    # A lone path is one long chain of dependencies, and mostly stays in its state.
    for axis in step.eliminated if walk.blueprint.lanes == 1 else ():
        if (later := axis.shifted(1)) != axis and later in step.result.axes:
            code.set(states[axis], states[axis].probably(states[later]))


def _drawn(walk: Walk, step: Contraction, states: States, uniform: Number) -> None:
    code = walk.code
    mass = code.variable("mass", walk.zero)
    for weight, _ in _options(walk, step, states, 1):
        code.set(mass, mass + weight)
    left = code.variable("left", uniform)
    for weight, choose in _options(walk, step, states, 1):
        chance = code.let("chance", (weight / mass).plain())
        with code.when((chance > 0) & (left >= 0)):
            choose(0)
        code.set(left, left + -chance)
