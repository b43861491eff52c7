"""Render the walk back along a block's lattice that picks the best path, or draws one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import reduce

from dagmm.compiler import Axis, Contraction, needed_steps
from dagmm.engine.jit.frame import LAST_STEP, Frame, Layout
from dagmm.engine.jit.source import View, product, total

_WIDEST = 64


def trace(layout: Layout) -> Frame:
    """Render the kernel. `state` holds each piece's states of the interface between rows."""
    frame = Frame(layout, on_lattice=True)
    plan, source = frame.plan, frame.source
    steps = [step for step in reversed(plan.steps) if step.eliminated]
    closing = [step for step in reversed(plan.closing) if step.eliminated]
    every = plan.ordered(axis for step in plan.steps for axis in step.clique)
    names = {axis: f"v{i}" for i, axis in enumerate(every)}
    state = source.array("state", "int64")
    held = [
        f"{state}[(group + lane) * {len(plan.interface)} + {i}]" for i in range(len(plan.interface))
    ]

    def choose(steps: Sequence[Contraction], first_draw: int) -> None:
        for draw, step in enumerate(steps, first_draw):
            if layout.query.kind == "decode":
                (_best if layout.query.limbs == 1 else _best_in_limbs)(frame, step, names)
            else:
                uniform = f"[row * {draw_count} + {draw}]"
                _drawn(frame, step, names, source.array("uniforms", "float64") + uniform)

    def hold(axes: Sequence[Axis]) -> None:
        source.line(*(f"{place} = {names[axis]}" for place, axis in zip(held, axes, strict=True)))

    def trace_row() -> None:
        source.line(
            *(f"{names[a]} = {place}" for place, a in zip(held, plan.interface, strict=True))
        )
        choose(steps, 0)
        for i, axis in enumerate(layout.traced):
            code = total(names[axis], f"lo{frame.narrowed[axis]}" if axis in frame.narrowed else 0)
            with source.block(f"if {source.integer('writes')}"):
                source.line(f"{source.array(f'out{i}', 'int64')}[row] = {code}")
        hold(plan.incoming.axes)

    draw_count = len(steps) + len(closing)
    with frame.groups():
        with (
            frame.each_piece(LAST_STEP),
            source.block(f"if group + lane >= {source.integer('unfinished')}"),
        ):
            for step in plan.closing[:-1]:
                frame.contract(step)
            choose(closing, len(steps))
            hold(plan.interface)
        with frame.rows(backwards=True):
            frame.run(needed_steps(plan.steps, (t for step in steps for t in step.operands)))
            frame.then(trace_row)
    return frame


def _options(
    frame: Frame, step: Contraction, names: dict[Axis, str], widest: int
) -> Iterator[tuple[str, Callable[[str], str]]]:
    """Loop over packs of the eliminated states.

    Yield source for a pack's weights, and a function that gives source for choosing one of them.
    """
    source, (*outer, last) = frame.source, step.eliminated
    extents = frame.extents(step.eliminated)
    views = [frame.view(tensor, step.eliminated) for tensor in step.operands]
    counters = {axis: source.fresh("option") for axis in step.eliminated}
    chosen, extent = names | counters, extents[last]
    if not all(
        isinstance(size, int) for size in (extent, *(v.strides.get(last, 0) for v in views))
    ):
        widest = 1
    whole = extent if widest == 1 else int(extent) // widest * widest
    spans = [(f"0, {whole}, {widest}", widest)] * (whole != 0)
    spans += [(f"{whole}, {whole} + 1", int(extent) % widest)] if whole != extent else []

    def load(view: View, width: int) -> str:
        index = total(view.base, *(product(chosen[a], s) for a, s in view.strides.items()))
        stride = view.strides.get(last, 0) if width > 1 else 0
        return f"load({view.buffer}, {index}, {width if stride else 1}, {stride})"

    def choose(lane: str) -> str:
        picks = counters | {last: total(counters[last], lane)}
        return "; ".join(f"{names[axis]} = {pick}" for axis, pick in picks.items())

    with ExitStack() as stack:
        for axis in outer:
            stack.enter_context(source.block(f"for {counters[axis]} in range({extents[axis]})"))
        for span, width in spans:
            with source.block(f"for {counters[last]} in range({span})"):
                loads = [load(view, width) for view in views]
                yield reduce(lambda a, b: f"times({a}, {b})", loads), choose


def _best(frame: Frame, step: Contraction, names: dict[Axis, str]) -> None:
    """Pick the best states. For a summed axis, any possible state leads to the same maxima."""
    source = frame.source
    source.line("best = -inf", *(f"{names[axis]} = 0" for axis in step.eliminated))
    for weights, choose in _options(frame, step, names, _WIDEST):
        pack, peak = source.fresh("weights"), source.fresh("peak")
        source.line(f"{pack} = {weights}", f"{peak} = maximum_across({pack})")
        source.line(f"found = find({pack}, {peak})")
        with source.block(f"if first({peak}) > best"):
            source.line(f"best = first({peak})", choose("found"))
    # A lone path is one long chain of dependencies, and mostly stays in its state.
    for axis in step.eliminated if frame.layout.lanes == 1 else ():
        if (later := axis.shifted(1)) != axis and later in step.result.axes:
            source.line(f"{names[axis]} = probably({names[axis]}, {names[later]})")


def _best_in_limbs(frame: Frame, step: Contraction, names: dict[Axis, str]) -> None:
    source, best = frame.source, frame.source.fresh("best")
    source.line(f"{best} = zeros(1)", *(f"{names[axis]} = 0" for axis in step.eliminated))
    for weight, choose in _options(frame, step, names, 1):
        with source.block(f"if first(logarithm(times({weight}, inverse({best})))) > 0"):
            source.line(f"{best} = {weight}", choose("0"))


def _drawn(frame: Frame, step: Contraction, names: dict[Axis, str], uniform: str) -> None:
    source, mass = frame.source, frame.source.fresh("mass")
    source.line(f"{mass} = zeros(1)", *(f"{names[axis]} = 0" for axis in step.eliminated))
    for weight, _ in _options(frame, step, names, 1):
        source.line(f"{mass} = add({mass}, {weight})")
    source.line(f"left = {uniform}")
    for weight, choose in _options(frame, step, names, 1):
        source.line(f"weight = first(plain(times({weight}, inverse({mass}))))")
        with source.block("if (weight > 0) & (left >= 0)"):
            source.line(choose("0"))
        source.line("left -= weight")
