"""Render the forward and backward passes over a block."""

from __future__ import annotations

from functools import partial

from dagmm.compiler import Axis, Contraction, Plan, Tensor, adjoint_of, backward_steps, needed_steps
from dagmm.engine.jit import loops
from dagmm.engine.jit.arithmetic import LOGS, SCALED, Arithmetic
from dagmm.engine.jit.frame import TILE, Frame, Layout
from dagmm.engine.jit.loops import View
from dagmm.engine.jit.source import Rendered, Source, total

_LAST_ROW = "lengths[group + lane] - 1"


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


def forward(layout: Layout) -> Frame:
    """Render the kernel that scores each piece. It returns 1 if it might have underflowed."""
    frame = Frame(layout, on_lattice=False)
    plan, source = frame.plan, frame.source
    source.local("scale", f"stack({layout.lanes}, 1)[0]")
    with frame.groups():
        with frame.each_piece("0"):
            start = frame.compact(source.buffer("start"), "0", plan.incoming.axes)
            frame.copy(frame.view(plan.incoming), start)
            source.line("scale[lane] = 0.0")
        with frame.rows(backwards=False):
            for step in plan.steps:
                frame.run([step])
                if layout.arithmetic is SCALED and step == guarded_step(plan):
                    frame.then(partial(_guard, frame, step.result))
            frame.then(partial(_finish_row, frame))
        with frame.each_piece(_LAST_ROW):
            with source.block(f"if {source.integer('ends')}"):
                for step in plan.closing:
                    frame.contract(step)
                score = frame.fold([plan.closing[-1].result], "add", "first(logarithm({}))")
                source.line(f"scale[lane] += {score}")
            with source.block("else"):
                frame.copy(
                    View(source.buffer("message"), "0", {}),
                    frame.view(plan.outgoing),
                    _settled(frame),
                )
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
        with source.block(f"if {faint} or step >= {source.integer('exact_zeros')}"):
            source.line("return 1")


def _finish_row(frame: Frame) -> None:
    """Rescale the outgoing message if it has drifted, write what is wanted, and carry it on."""
    layout, plan, source = frame.layout, frame.plan, frame.source
    query, outgoing = layout.query, frame.view(plan.outgoing)
    combine = "maximum" if query.maximised else "add"
    shifts = [
        f"{source.array(f'shifts{slot}', 'float64')}[entry{slot}]"
        for slot in range(len(plan.slots) if layout.arithmetic is not LOGS else 0)
    ]
    source.line(f"growth = {total(*shifts, '0.0') if not shifts else total(*shifts)}")
    peak = frame.fold([plan.outgoing], combine if query.kind == "filter" else "maximum")
    with source.block(f"if {True if query.increments else _drifted(layout.arithmetic, peak)}"):
        if layout.arithmetic is SCALED:
            with source.block(f"if not first({peak}) >= {SCALED.LOWEST_PEAK!r}"):
                source.line("return 1")
        source.line(f"level = first(logarithm({peak}))", "growth += level")
        with source.block("if level > -inf"):
            frame.copy(outgoing, outgoing, f"times({{}}, inverse({peak}))")
        source.line(f"{peak} = from_log(scaled.zeros(1))")
    source.line("scale[lane] += growth")
    if query.increments:
        source.line(f"{source.array('increments', 'float64')}[row] = growth")
    for step in layout.marginals if query.kind == "filter" else ():
        result = frame.whole(source.buffer(step.result.name, 1), "row", step.result.axes)
        form = f"{'logarithm' if query.logs else 'plain'}(times({{}}, inverse({peak})))"
        frame.emit(result, [outgoing], combine, frame.mapped(form))
    frame.copy(frame.view(plan.incoming), outgoing, _settled(frame))
    if query.two_way:
        carried = frame.view(plan.incoming)._replace(strides=outgoing.strides)
        frame.copy(View(source.buffer("lattice"), "after", {}), carried)


def _drifted(arithmetic: Arithmetic, number: str) -> str:
    low, high = arithmetic.STEADY
    return f"not {low!r} < first(magnitude({number})) < {high!r}"


def backward(layout: Layout) -> Frame:
    """Render the kernel that turns a block's lattice into posteriors or expected counts."""
    frame = Frame(layout, on_lattice=True)
    plan, source = frame.plan, frame.source
    before, after = adjoint_of(plan.incoming), adjoint_of(plan.outgoing)
    # The lattice was rescaled after each row, so what is recomputed from it has its own total.
    late = [step for step in layout.marginals if plan.outgoing not in step.operands]
    wanted = [before, *(tensor for step in late for tensor in step.operands)]
    steps = needed_steps((*plan.steps[:-1], *backward_steps(plan)), wanted)

    def begin_row() -> None:
        mass = frame.fold([plan.outgoing, after], "add")
        with source.block(f"if {_drifted(layout.arithmetic, mass)}"):
            frame.copy(frame.view(after), frame.view(after), f"times({{}}, inverse({mass}))")
            source.line(f"{mass} = from_log(scaled.zeros(1))")
        frame.copy(frame.view(after), frame.view(after), "settle({})")
        _write_marginals(frame, [step for step in layout.marginals if step not in late], mass)

    def finish_row() -> None:
        if late:
            _write_marginals(frame, late, frame.fold([plan.incoming, before], "add"))
        frame.copy(frame.view(after), frame.view(before))

    with frame.groups():
        with frame.each_piece(_LAST_ROW):
            frame.copy(frame.view(after), frame.compact(source.buffer("start"), "0", after.axes))
        with frame.rows(backwards=True):
            frame.then(begin_row)
            frame.run(steps)
            frame.then(finish_row)
        with frame.each_piece("0"), source.block(f"if {source.integer('position')}"):
            frame.copy(View(source.buffer("message"), "0", {}), frame.view(before))
    return frame


def sparse_counts(layout: Layout, marginal: Contraction) -> Contraction | None:
    """Return the sparse step in whose own layout this marginal's counts are kept, if any."""
    slot = layout.plan.slots[int(marginal.result.name.removeprefix("out"))]
    for step in layout.sparse:
        if marginal.operands == (*step.operands, adjoint_of(step.result)) and slot in step.operands:
            return step
    return None


def _write_marginals(frame: Frame, marginals: list[Contraction], mass: str) -> None:
    source, layout = frame.source, frame.layout
    share = frame.view(Tensor("share", ()))
    frame.stored(share, share.base, f"inverse({mass})", 1)

    def count(view: View, index: str, value: str, width: int) -> None:
        known = f"load({view.buffer}, {index}, {width}, 1)"
        frame.stored(view, index, f"scaled.add({known}, plain({value}))", width)

    for step in marginals:
        slot = int(step.result.name.removeprefix("out"))
        buffer = source.buffer(step.result.name, 1)
        if layout.query.kind == "smooth" or layout.slots[slot] == "rows":
            result = frame.whole(buffer, "row", step.result.axes)
            form = "logarithm({})" if layout.query.logs else "plain({})"
            frame.emit(result, [share, *frame.operands(step)], "add", frame.mapped(form))
        elif sparse := sparse_counts(layout, step):
            future = frame.view(adjoint_of(sparse.result))
            with frame.sparse_tiles(sparse) as (tile, terms, weight), source.block(terms):
                rest = f"times(load({future.buffer}, {future.base} + {tile}, {TILE}, 1), inverse({mass}))"
                count(View(buffer, "0", {}), f"term * {TILE}", f"times({weight}, {rest})", TILE)
        else:
            result = frame.whole(buffer, f"entry{slot}", step.result.axes)
            frame.emit(result, [share, *frame.operands(step)], "add", count)


def conversion(size: int, target: Arithmetic) -> Rendered:
    """Render the kernel that scales each row of log weights to a peak of one and exponentiates it.

    It writes the rows' peaks to `shifts`, and the lowest finite scaled log to `lowest`.
    """
    source = Source(LOGS)
    logs, values = source.buffer("logs"), source.buffer("values", len(target.zero))
    axis = Axis("", 0)
    row = View(logs, f"row * {size}", {axis: 1})

    def keep_peak(view: View, index: str, value: str, width: int) -> None:
        source.line(f"{source.array('shifts', 'float64')}[row] = max(first({value}), -1e308)")

    def lower(view: View, index: str, value: str, width: int) -> None:
        source.line(f"store({logs}, {index}, times({value}, inverse(load((shifts,), row, 1, 0))))")

    with source.block(f"for row in range({source.integer('rows')})"):
        loops.contraction(source, {axis: size}, [View("", "0", {})], [[row]], "maximum", keep_peak)
        loops.contraction(source, {axis: size}, [row], [[row]], "add", lower)
    source.line(f"whole = rows * {size} // 32 * 32")
    for width, span in ((32, "0, whole, 32"), (1, f"whole, rows * {size}")):
        source.line(f"low{width} = scaled.zeros({width})")
        with source.block(f"for at in range({span})"):
            source.line(
                f"pack{width} = load({logs}, at, {width}, 1)",
                f"low{width} = minimum(low{width}, positive(pack{width}))",
                f"store({values}, at, {type(target).__name__.lower()}.from_log(pack{width}))",
            )
    source.line(f"store({source.buffer('lowest')}, 0, minimum(minimum_across(low32), low1))")
    return source.finish()
