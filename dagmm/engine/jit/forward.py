"""Render the forward pass over a block."""

from __future__ import annotations

from functools import lru_cache, partial

from dagmm.compiler import Contraction, Plan, Tensor, needed_steps
from dagmm.engine.jit.arithmetic import LOGS, SCALED, Arithmetic
from dagmm.engine.jit.frame import LAST_STEP, Frame, Layout
from dagmm.engine.jit.source import View, total
from dagmm.support.limbs import FAR

_UNCHECKED_ROWS = 7  # one less than a power of two
UNDERFLOW, EXTREME = 1, 2
"""What the kernel returns when it gives up."""


def guarded_step(plan: Plan) -> Contraction:
    """Return the step after which the transitions have refilled whatever states they can.

    Every path through the row passes through its result. If each entry there is far above the
    smallest float, or is an exact zero, no earlier underflow can matter.
    """
    carried = {plan.incoming}
    refills = []
    for step in plan.steps:
        if carried.intersection(step.operands):
            carried.add(step.result)
            refills += [step] if set(step.eliminated) & set(plan.incoming.axes) else []
    return refills[-1] if refills else plan.steps[-1]


@lru_cache(maxsize=256)
def early_slots(plan: Plan) -> list[int]:
    """Return the slots that are multiplied in before the guard."""
    steps = needed_steps(plan.steps, [guarded_step(plan).result])
    return [i for i, slot in enumerate(plan.slots) if any(slot in s.operands for s in steps)]


def forward(layout: Layout) -> Frame:
    """Render the kernel that scores each piece."""
    frame = Frame(layout, on_lattice=False)
    plan, source = frame.plan, frame.source
    source.local("scale", f"stack({layout.lanes}, 1)[0]")
    with frame.groups():
        with frame.each_piece("0"):
            frame.copy(frame.view(plan.incoming), frame.message("start", plan.incoming.axes))
            source.line("scale[lane] = 0.0")
        with frame.rows(backwards=False):
            for step in plan.steps:
                frame.run([step])
                if layout.arithmetic is SCALED and step == guarded_step(plan):
                    frame.then(partial(_guard, frame, step.result))
            frame.then(partial(_finish_row, frame))
        with frame.each_piece(LAST_STEP):
            with source.block(f"if group + lane >= {source.integer('unfinished')}"):
                for step in plan.closing:
                    frame.contract(step)
                score = frame.fold([plan.closing[-1].result], "add", "first(logarithm({}))")
                _check_size(frame, score)
                source.line(f"scale[lane] += {score}")
            with source.block("else"):
                frame.copy(frame.message("message", ()), frame.view(plan.outgoing), _settled(frame))
            source.line(f"{source.array('scores', 'float64')}[group + lane] = scale[lane]")
    return frame


def _settled(frame: Frame) -> str:
    return "{}" if frame.layout.arithmetic is SCALED else "settle({})"


def _guard(frame: Frame, tensor: Tensor) -> None:
    source = frame.source
    with source.block(f"if first({frame.fold([tensor], 'minimum')}) < {SCALED.TRUSTED!r}"):
        positive = Tensor("possible", tensor.axes)
        frame.copy(frame.view(positive), frame.view(tensor), "positive({})")
        faint = f"first({frame.fold([positive], 'minimum')}) < {SCALED.TRUSTED!r}"
        with source.block(f"if {faint} or since >= {source.integer('exact_zeros')}"):
            source.line(f"return {UNDERFLOW}")


def _check_size(frame: Frame, level: str) -> None:
    """Give up if the message's leader has changed by so much that digits were lost."""
    if frame.layout.query.fragile and frame.layout.arithmetic is not SCALED:
        with frame.source.block(f"if {FAR!r} < abs({level}) < inf"):
            frame.source.line(f"return {EXTREME}")


def _finish_row(frame: Frame) -> None:
    """Rescale the outgoing message if it has drifted, write what is wanted, and carry it on."""
    layout, plan, source = frame.layout, frame.plan, frame.source
    outgoing = frame.view(plan.outgoing)
    # Logarithms cannot underflow, and are rescaled only to keep their digits.
    seldom = layout.arithmetic is LOGS and layout.query.kind != "filter"
    with source.block(f"if step & {_UNCHECKED_ROWS} == 0" if seldom else "if True"):
        peak = _rescale(frame)
        if layout.query.kind == "filter":
            with source.block(f"if {source.integer('writes')}"):
                _write_filtered(frame, peak)
    frame.copy(frame.view(plan.incoming), outgoing, _settled(frame))
    if layout.query.two_way:
        carried = frame.view(plan.incoming)._replace(strides=outgoing.strides)
        frame.copy(View(source.buffer("lattice"), "after", {}), carried)


def _rescale(frame: Frame) -> str:
    """Add the row's growth to its piece's scale, and return the size left in the message."""
    layout, plan, source = frame.layout, frame.plan, frame.source
    query, outgoing = layout.query, frame.view(plan.outgoing)
    shifts = [
        f"{source.array(f'shifts{slot}', 'float64')}[entry{slot}]"
        for slot in range(len(plan.slots) if layout.arithmetic.shifted else 0)
    ]
    source.line(f"growth = {total(*shifts or ['0.0'])}")
    summed = query.kind == "filter" and not query.maximised
    peak = frame.fold([plan.outgoing], "add" if summed else "maximum")
    with source.block(f"if {True if query.increments else drifted(layout.arithmetic, peak)}"):
        if layout.arithmetic is SCALED:
            with source.block(f"if not first({peak}) >= {SCALED.LOWEST_PEAK!r}"):
                source.line(f"return {UNDERFLOW}")
        source.line(f"level = first(logarithm({peak}))", "growth += level")
        _check_size(frame, "level")
        if query.increments and query.limbs > 1:
            source.line(f"store({source.buffer('increments')}, row, {peak})")
        with source.block("if level > -inf"):
            frame.copy(outgoing, outgoing, f"times({{}}, inverse({peak}))")
        source.line(f"{peak} = from_log(scaled.zeros(1))")
    source.line("scale[lane] += growth")
    return peak


def _write_filtered(frame: Frame, mass: str) -> None:
    source, query = frame.source, frame.layout.query
    if query.increments and query.limbs == 1:
        source.line(f"{source.array('increments', 'float64')}[row] = growth")
    planes = query.limbs if query.logs else 1
    convert = "" if planes > 1 else "logarithm" if query.logs else "plain"
    form = frame.mapped(f"{convert}(times({{}}, inverse({mass})))")
    for step in frame.layout.marginals:
        result = frame.whole(source.buffer(step.result.name, planes), "row", step.result.axes)
        combine = "maximum" if query.maximised else "add"
        frame.emit(result, [frame.view(frame.plan.outgoing)], combine, form)


def drifted(arithmetic: Arithmetic, number: str) -> str:
    low, high = arithmetic.STEADY
    return f"not {low!r} < first(magnitude({number})) < {high!r}"
