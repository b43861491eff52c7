"""Render the backward pass over a block, which gives posteriors and expected counts."""

from __future__ import annotations

from functools import partial

from dagmm.compiler import Contraction, Plan, Tensor, adjoint_of, backward_steps, needed_steps
from dagmm.engine.jit import loops
from dagmm.engine.jit.forward import drifted
from dagmm.engine.jit.frame import LANE, LAST_STEP, TILE, Frame, Layout
from dagmm.engine.jit.source import View

_LANE_COUNT_ENTRIES = 64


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
        with source.block(f"if {drifted(layout.arithmetic, mass)}"):
            rescaled = f"settle(times({{}}, inverse({mass})))"
            frame.copy(frame.view(after), frame.view(after), rescaled)
            source.line(f"{mass} = from_log(scaled.zeros(1))")
        _write_marginals(frame, [step for step in layout.marginals if step not in late], mass)

    def write_late() -> None:
        _write_marginals(frame, late, frame.fold([plan.incoming, before], "add"))

    with frame.groups():
        with frame.each_piece(LAST_STEP):
            frame.copy(frame.view(after), frame.message("start", after.axes))
        with frame.rows(backwards=True):
            frame.then(begin_row)
            frame.run(steps)
            if late:
                frame.then(write_late)
            for step in late:
                if _counts_by_lanes(layout, step):
                    _count_lanes(frame, step)
            frame.then(lambda: frame.copy(frame.view(after), frame.view(before), "settle({})"))
        with frame.each_piece("0"), source.block("if joined"):
            frame.copy(frame.message("message", ()), frame.view(before), "settle({})")
    return frame


def _slot_of(marginal: Contraction) -> int:
    return int(marginal.result.name.removeprefix("out"))


def sparse_counts(layout: Layout, marginal: Contraction) -> Contraction | None:
    """Return the sparse step in whose own layout this marginal's counts are kept, if any."""
    slot = layout.plan.slots[_slot_of(marginal)]
    for step in layout.sparse:
        if marginal.operands == (*step.operands, adjoint_of(step.result)) and slot in step.operands:
            return step
    return None


def _write_marginals(frame: Frame, marginals: list[Contraction], mass: str) -> None:
    source, share = frame.source, frame.view(Tensor("share", ()))
    if marginals:
        with source.block(f"if {source.integer('writes')}"):
            source.store(share, share.base, f"inverse({mass})")
            for step in marginals:
                _write_marginal(frame, step, share)


def _write_marginal(frame: Frame, step: Contraction, share: View) -> None:
    source, layout, slot = frame.source, frame.layout, _slot_of(step)
    buffer, count = source.buffer(step.result.name, 1), partial(_count, frame)
    if layout.query.kind == "smooth" or layout.slots[slot] == "rows":
        result = frame.whole(buffer, "row", step.result.axes)
        form = "logarithm({})" if layout.query.logs else "plain({})"
        frame.emit(result, [share, *frame.operands(step)], "add", frame.mapped(form))
    elif sparse := sparse_counts(layout, step):
        future = frame.view(adjoint_of(sparse.result))
        with frame.sparse_tiles(sparse) as (tile, terms, weight), source.block(terms):
            later = f"load({future.buffer}, {future.base} + {tile}, {TILE}, 1)"
            rest = f"times({later}, load({share.buffer}, {share.base}, 1, 0))"
            count(View(buffer, "0", {}), f"term * {TILE}", f"times({weight}, {rest})", TILE)
    else:
        result = frame.whole(buffer, f"entry{slot}", step.result.axes)
        if not _counts_by_lanes(layout, step):
            frame.emit(result, [share, *frame.operands(step)], "add", count)
            return
        other, weighted = _lane_operands(layout.plan, step)
        with source.block(f"if entry{slot}"):
            frame.emit(result, [share, *frame.operands(step)], "add", count)
            frame.copy(frame.view(weighted), frame.view(other), "times({}, zeros(1))")
        with source.block("else"):
            frame.emit(frame.view(weighted), [share, frame.view(other)], "add", source.store)


def _count(frame: Frame, view: View, index: str, value: str, width: int) -> None:
    known = f"load({view.buffer}, {index}, {width}, 1)"
    frame.source.store(view, index, f"scaled.add({known}, plain({value}))")


def _counts_by_lanes(layout: Layout, marginal: Contraction) -> bool:
    """Whether a table's counts are an outer product, worth summing over the lanes first."""
    if layout.query.kind != "expect" or layout.lanes == 1 or sparse_counts(layout, marginal):
        return False
    plan, slot = layout.plan, _slot_of(marginal)
    outer = len(marginal.operands) == 3 and plan.slots[slot] in marginal.operands
    size = plan.usual_size(marginal.result.axes)
    large = size == plan.size(marginal.clique) >= _LANE_COUNT_ENTRIES
    return outer and large and layout.slots[slot] == "steady"


def _lane_operands(plan: Plan, marginal: Contraction) -> tuple[Tensor, Tensor]:
    """Return what the table is multiplied by, and a tensor for that with its lane's share."""
    slot = _slot_of(marginal)
    other = next(tensor for tensor in marginal.operands if tensor != plan.slots[slot])
    return other, Tensor(f"weighted{slot}", other.axes)


def _count_lanes(frame: Frame, marginal: Contraction) -> None:
    """Add the counts of the table's usual entry, for all the lanes in one pass over it."""
    source, plan, slot = frame.source, frame.plan, _slot_of(marginal)
    weighted, future = _lane_operands(plan, marginal)[1], marginal.operands[-1]
    operands = [frame.together(weighted), frame.together(future)]
    result = frame.whole(source.buffer(marginal.result.name, 1), "0", marginal.result.axes)
    table = frame.view(plan.slots[slot]).buffer

    def count(view: View, index: str, value: str, width: int) -> None:
        _count(frame, view, index, f"times({value}, load({table}, {index}, {width}, 1))", width)

    with source.block("if writes"):
        extents = frame.extents(marginal.clique) | {LANE: "active"}
        loops.contraction(source, extents, [result], [operands], "add", count)
