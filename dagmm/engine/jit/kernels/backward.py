"""Build the backward pass over a block, which gives posteriors and expected counts."""

from __future__ import annotations

from dagmm.compiler import TILE, Contraction, Tensor, adjoint_of, backward_steps, needed_steps
from dagmm.engine.jit.code import SCALED, Number, constant
from dagmm.engine.jit.kernels import trellis
from dagmm.engine.jit.kernels.abreast import Abreast, walk_for
from dagmm.engine.jit.kernels.forward import drifted
from dagmm.engine.jit.kernels.frame import Blueprint
from dagmm.engine.jit.kernels.loops import View
from dagmm.engine.jit.kernels.walk import Walk

_SHARE = Tensor("share", ())


def backward(blueprint: Blueprint) -> Walk:
    """Build the kernel that turns a block's lattice into posteriors or expected counts."""
    walk = walk_for(blueprint, on_lattice=True)
    plan, code, marginals = walk.plan, walk.code, blueprint.marginals
    before, after = adjoint_of(plan.incoming), adjoint_of(plan.outgoing)
    # The lattice was rescaled after each row, so what is recomputed from it has its own total.
    early = [i for i, step in enumerate(marginals) if plan.outgoing in step.operands]
    late = [i for i, step in enumerate(marginals) if step.operands and i not in early]
    wanted = [adjoint_of(plan.crossed), *(tensor for i in late for tensor in marginals[i].operands)]
    steps = needed_steps((*plan.steps[:-1], *backward_steps(plan)), wanted)
    read = {*wanted, *(tensor for step in steps for tensor in step.operands)}
    counts = counts_arcs(blueprint)

    def begin_row() -> None:
        mass = walk.total([plan.outgoing, after], "add")
        with code.when(drifted(walk, mass), rarely=True):
            inverse = code.let("inverse", mass.inverse())
            walk.copy(walk.view(after), walk.view(after), lambda x: (x * inverse).settled())
            code.set(mass, walk.one)
        _write_marginals(walk, early, mass)

    def carried(weights: Number) -> Number:
        ones = constant(walk.arithmetic, walk.arithmetic.one, weights.width)
        return ones if blueprint.query.blind else weights.settled()

    def row() -> None:
        begin_row()
        if plan.inside and plan.crossed in read:
            trellis.cross(walk)
        for step in steps:
            walk.contract(step)
        if plan.inside:
            trellis.cross_back(walk)
        if late or counts:
            _write_marginals(walk, late, walk.total([plan.incoming, before], "add"), counts)
        walk.copy(walk.view(after), walk.view(before), carried)

    def begin() -> None:
        walk.copy(walk.view(after), walk.message("start", after.axes))

    def end() -> None:
        with code.when(code.integer("joined")):
            walk.copy(walk.message("message", ()), walk.view(before), carried)

    walk.over_rows(
        begin, row, end, [plan.outgoing, *[plan.incoming] * bool(late or plan.incoming in read)]
    )
    if counts:
        trellis.finish_counts(walk)
    return walk


def counts_arcs(blueprint: Blueprint) -> bool:
    """Whether the posteriors of a trellis's arcs are wanted."""
    crossed = any(not step.operands for step in blueprint.marginals)
    return crossed or (bool(blueprint.plan.inside) and blueprint.query.kind == "expect")


def sparse_counts(blueprint: Blueprint, slot: int) -> Contraction | None:
    """Return the sparse step in whose own layout a slot's counts are kept, if any."""
    table, operands = blueprint.plan.slots[slot], blueprint.marginals[slot].operands
    for step in blueprint.sparse:
        if operands == (*step.operands, adjoint_of(step.result)) and table in step.operands:
            return step
    return None


def _write_marginals(walk: Walk, numbers: list[int], mass: Number, arcs: bool = False) -> None:
    if numbers or arcs:
        with walk.code.when(walk.code.integer("writes")):
            share = walk.view(_SHARE)
            walk.code.store(share.buffer, share.base, _share(walk, mass))
            for number in numbers:
                _write_marginal(walk, number, share)
            if arcs:
                trellis.count(walk, share)


def _share(walk: Walk, mass: Number) -> Number:
    """Return what turns the weights of a row, which sum to `mass`, into its posterior or counts."""
    if not walk.blueprint.query.weighted:
        return mass.inverse()
    times = walk.code.numbers("multiples").load(walk.row.number)
    plain = walk.arithmetic is SCALED
    return (times if plain else times.logarithm().exponential(walk.arithmetic)) / mass


def _write_marginal(walk: Walk, number: int, share: View) -> None:
    """Write a row's posterior; or when counting, add it to the slot with this number."""
    code, blueprint, step = walk.code, walk.blueprint, walk.blueprint.marginals[number]
    output = code.numbers(f"out{number}")
    if blueprint.query.kind == "smooth" or blueprint.slots[number] == "rows":
        result = walk.whole(output, walk.row.number, step.result.axes)
        shown = Number.logarithm if blueprint.query.logs else Number.plain
        walk.marginal(result, share, step, shown)
    elif sparse := sparse_counts(blueprint, number):
        future = walk.view(adjoint_of(sparse.result))
        with walk.sparse_tiles(sparse) as tile:
            later = future.buffer.load(future.base + tile * TILE, TILE)
            rest = code.let("rest", later * share.buffer.load(share.base))
            with walk.sparse_terms(sparse, tile) as (term, product):
                code.add_to(output, term * TILE, (product * rest).plain())
    elif isinstance(walk, Abreast) and blueprint.slots[number] == "steady":
        walk.count_steady(number, share, step)
    else:
        counts = walk.whole(output, walk.row.entries[number], step.result.axes)
        walk.marginal(counts, share, step, Number.plain, adds=True)
