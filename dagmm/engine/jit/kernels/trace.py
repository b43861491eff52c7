"""Build the walk back along a block's lattice that picks the best path, or draws one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from math import prod
from operator import mul

from dagmm.compiler import Axis, Contraction, needed_steps
from dagmm.engine.jit.code import Integer, Number, Size, real
from dagmm.engine.jit.kernels import trellis
from dagmm.engine.jit.kernels.frame import Blueprint
from dagmm.engine.jit.kernels.loops import WIDEST, View, tiles
from dagmm.engine.jit.kernels.trellis import Options
from dagmm.engine.jit.kernels.walk import Walk

States = dict[Axis, Integer]
"""The variable that holds each axis's chosen state."""


def trace(blueprint: Blueprint) -> Walk:
    """Build the kernel. `state` holds each piece's states of the interface between rows."""
    walk = Walk(blueprint, on_lattice=True)
    plan, code, held = walk.plan, walk.code, walk.code.integers("state")
    steps = [step for step in reversed(plan.steps) if step.eliminated]
    closing = [step for step in reversed(plan.closing) if step.eliminated]
    every = plan.ordered([*plan.passed, *(axis for step in plan.steps for axis in step.clique)])
    recomputed = needed_steps(plan.steps, (t for step in steps for t in step.operands))
    draws = len(steps) + bool(plan.inside) + len(closing)
    states = {axis: code.counter("chosen") for axis in every}

    def uniform(draw: int) -> Number:
        return code.numbers("uniforms").load(walk.row.number * draws + draw)

    def choose(own: Sequence[Contraction], first_draw: int) -> None:
        for draw, step in enumerate(own, first_draw):
            for axis in step.eliminated:
                code.set(states[axis], 0)
            if blueprint.query.kind == "decode":
                _best(walk, step, states)
            else:
                _draw(walk, partial(_options, walk, step, states, 1), uniform(draw))

    def hold(axes: Sequence[Axis]) -> None:
        for i, axis in enumerate(axes):
            code.store(held, walk.row.piece * len(axes) + i, states[axis])

    def row() -> None:
        if plan.inside and any(plan.crossed in s.operands for s in (*recomputed, *steps)):
            trellis.cross(walk)
        for step in recomputed:
            walk.contract(step)
        for i, axis in enumerate(plan.interface):
            code.set(states[axis], held.item(walk.row.piece * len(plan.interface) + i))
        choose(steps, 0)
        if plan.inside and blueprint.query.kind == "decode":
            trellis.walk_back(walk, states, lambda options: _pick_best(walk, options()))
        elif plan.inside:
            left = code.variable("uniform", uniform(len(steps)))
            trellis.walk_back(walk, states, lambda own: code.set(left, _draw(walk, own, left)))
        with code.when(code.integer("writes")):
            for i, axis in enumerate(blueprint.traced):
                label = states[axis] + walk.row.lows.get(axis, 0)
                code.store(code.integers(f"out{i}"), walk.row.number, label)
        hold(plan.incoming.axes)

    def begin() -> None:
        with code.when(walk.ends_sequence):
            if blueprint.records:
                for axis, place in _final_places(walk).items():
                    code.set(states[axis], code.integers("finals").item(place))
            else:
                for step in plan.closing[:-1]:
                    walk.contract(step)
                choose(closing, draws - len(closing))
            hold(plan.interface)

    walk.over_rows(begin, row, lambda: None)
    return walk


def record_end(walk: Walk) -> None:
    """At a sequence's last row, store the best states for a trace that will have no lattice."""
    states = {axis: walk.code.counter("chosen") for axis in walk.plan.interface}
    for step in (step for step in reversed(walk.plan.closing) if step.eliminated):
        _best(walk, step, states)
    for axis, place in _final_places(walk).items():
        walk.code.store(walk.code.integers("finals"), place, states[axis])


def _final_places(walk: Walk) -> dict[Axis, Size]:
    axes = walk.plan.interface
    return {axis: walk.row.number * len(axes) + i for i, axis in enumerate(axes)}


def _options(walk: Walk, step: Contraction, states: States, widest: int) -> Options:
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
    _pick_best(walk, _options(walk, step, states, WIDEST if walk.blueprint.query.limbs == 1 else 1))
    # A lone path is one long chain of dependencies, and mostly stays in its state.
    for axis in step.eliminated if walk.blueprint.lanes == 1 else ():
        if (later := axis.shifted(1)) != axis and later in step.result.axes:
            walk.code.set(states[axis], states[axis].probably(states[later]))


def _pick_best(walk: Walk, options: Options) -> None:
    code, plain = walk.code, walk.blueprint.query.limbs == 1
    best = code.variable("best", walk.zero)
    for weights, choose in options:
        peak = code.let("peak", weights.across("maximum"))
        place = code.let("place", weights.find(peak)) if weights.width > 1 else 0
        with code.when(
            peak.logarithm() > best.logarithm() if plain else (peak / best).logarithm() > 0
        ):
            code.set(best, peak)
            choose(place)


def _draw(walk: Walk, options: Callable[[], Options], uniform: Number) -> Number:
    """Draw an option. Return what is left of the uniform number, which can serve another draw."""
    code = walk.code
    mass = code.variable("mass", walk.zero)
    for weight, _ in options():
        code.set(mass, mass + weight)
    left, rest = code.variable("left", uniform), code.variable("rest", real(0))
    for weight, choose in options():
        chance = code.let("chance", (weight / mass).plain())
        with code.when((chance > 0) & (left >= 0)):
            choose(0)
            code.set(rest, left / chance)
        code.set(left, left + -chance)
    return rest
