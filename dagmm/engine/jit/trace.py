"""Render the walk back along a block's lattice that picks the best path, or draws one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce

from dagmm.compiler import Axis, Contraction, needed_steps
from dagmm.engine.jit.frame import Frame, Layout
from dagmm.engine.jit.source import product, total


def trace(layout: Layout) -> Frame:
    """Render the kernel. `state` holds each lane's states of the interface between rows."""
    frame = Frame(layout, on_lattice=True)
    plan, source = frame.plan, frame.source
    steps = [step for step in reversed(plan.steps) if step.eliminated]
    closing = [step for step in reversed(plan.closing) if step.eliminated]
    every = plan.ordered(axis for step in plan.steps for axis in step.clique)
    names = {axis: f"v{i}" for i, axis in enumerate(every)}
    state = source.array("state", "int64")
    held = [f"{state}[lane * {len(plan.interface)} + {i}]" for i in range(len(plan.interface))]

    def choose(steps: Sequence[Contraction], first_draw: int) -> None:
        for draw, step in enumerate(steps, first_draw):
            if layout.query.kind == "decode":
                _best(frame, step, names)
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
            skipped = f"lo{frame.narrowed[axis]}" if axis in frame.narrowed else 0
            source.line(f"{source.array(f'out{i}', 'int32')}[row] = {total(names[axis], skipped)}")
        hold(plan.incoming.axes)

    draw_count = len(steps) + len(closing)
    with frame.groups():
        with (
            frame.each_piece("lengths[group + lane] - 1"),
            source.block(f"if {source.integer('ends')}"),
        ):
            for step in plan.closing[:-1]:
                frame.contract(step)
            choose(closing, len(steps))
            hold(plan.interface)
            source.line("pass")
        with frame.rows(backwards=True):
            frame.run(needed_steps(plan.steps, (t for step in steps for t in step.operands)))
            frame.then(trace_row)
    return frame


@contextmanager
def _options(frame: Frame, step: Contraction, names: dict[Axis, str]) -> Iterator[tuple[str, str]]:
    """Loop over the eliminated states. Yield source for their weight, and for choosing them."""
    counters = {axis: frame.source.fresh("option") for axis in step.eliminated}
    chosen = names | counters
    loads = [
        f"load({view.buffer}, "
        f"{total(view.base, *(product(chosen[a], s) for a, s in view.strides.items()))}, 1, 0)"
        for view in (frame.view(tensor, step.eliminated) for tensor in step.operands)
    ]
    with ExitStack() as stack:
        for axis, extent in frame.extents(step.eliminated).items():
            stack.enter_context(frame.source.block(f"for {counters[axis]} in range({extent})"))
        yield (
            reduce(lambda a, b: f"times({a}, {b})", loads),
            "; ".join(f"{names[axis]} = {counter}" for axis, counter in counters.items()),
        )


def _best(frame: Frame, step: Contraction, names: dict[Axis, str]) -> None:
    """Pick the best states. For a summed axis, any possible state leads to the same maxima."""
    source = frame.source
    source.line("best = -inf", *(f"{names[axis]} = 0" for axis in step.eliminated))
    with _options(frame, step, names) as (weight, choice):
        source.line(f"weight = first(logarithm({weight}))")
        with source.block("if weight > best"):
            source.line("best = weight", choice)


def _drawn(frame: Frame, step: Contraction, names: dict[Axis, str], uniform: str) -> None:
    source, mass = frame.source, frame.source.fresh("mass")
    source.line(f"{mass} = zeros(1)", *(f"{names[axis]} = 0" for axis in step.eliminated))
    with _options(frame, step, names) as (weight, _):
        source.line(f"{mass} = add({mass}, {weight})")
    source.line(f"left = {uniform}")
    with _options(frame, step, names) as (weight, choice):
        source.line(f"weight = first(plain(times({weight}, inverse({mass}))))")
        with source.block("if (weight > 0) & (left >= 0)"):
            source.line(choice)
        source.line("left -= weight")
