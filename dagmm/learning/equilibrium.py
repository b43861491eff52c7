"""The gradient of a stationary start with respect to the transitions behind it."""

from __future__ import annotations

import numpy as np

from dagmm.definition import Definition
from dagmm.families.table import ratio
from dagmm.graph import Factor, Ref
from dagmm.support.arrays import Floats


def transition_gradient(definition: Definition, start: Factor, counts: Floats) -> Floats:
    """Return the gradient of sum(counts * log(start table)) in the repeating factor's table.

    If p = p M over histories, a change dM moves p by p dM Z, where Z = inv(I - M + 1 u) for any
    distribution u, and p = u Z.
    """
    main = definition.template.main_factor(start.name)
    table, size = definition.params[main]["table"], definition.size(start.name)
    statics = [ref for ref in main.parents if ref.static]
    order = max(-(ref.at or 0) for ref in main.parents)
    window = [*statics, *(Ref(main.name, lag, True) for lag in range(-order, 1))]
    first = [*statics, *(Ref(main.name, t) for t in range(order))]
    shape = (*(definition.size(ref.name) for ref in statics), *[size] * order)
    histories = size**order
    before = np.arange(histories)[:, None]
    after = (before * size + np.arange(size)) % histories

    moves = _spread(table, main.refs, window, (*shape, size)).reshape(-1, histories, size)
    system = np.tile(np.eye(histories) + 1 / histories, (len(moves), 1, 1))
    system[:, before, after] -= moves
    inverse = np.linalg.inv(system)
    joint = inverse.mean(1)
    marginal = _gathered(joint.reshape(shape), first, start.refs)
    pull = ratio(counts, marginal) - ratio(*(a.sum(-1, keepdims=True) for a in (counts, marginal)))
    values = inverse @ _spread(pull, start.refs, first, shape).reshape(-1, histories, 1)
    gradient = joint[..., None] * values[:, after, 0]
    return _gathered(gradient.reshape(*shape, size), window, main.refs)


def _spread(
    array: Floats, axes: tuple[Ref, ...], wanted: list[Ref], shape: tuple[int, ...]
) -> Floats:
    """Reorder named axes, and repeat the array along those that it lacks."""
    array = array.transpose([axes.index(ref) for ref in wanted if ref in axes])
    added = [axis for axis, ref in enumerate(wanted) if ref not in axes]
    return np.broadcast_to(np.expand_dims(array, added), shape)


def _gathered(array: Floats, axes: list[Ref], wanted: tuple[Ref, ...]) -> Floats:
    """Sum out the named axes that are not wanted."""
    kept = [axes.index(ref) for ref in wanted]
    return np.moveaxis(array, kept, range(len(kept))).sum(tuple(range(len(kept), len(axes))))
