"""The gradient of a stationary start with respect to the transitions behind it."""

from __future__ import annotations

import numpy as np

from dagmm.definition import Definition
from dagmm.definition.stationary import over_histories
from dagmm.families.table import ratio
from dagmm.graph import Factor, Ref
from dagmm.potentials import align, project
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
    moves = np.broadcast_to(align(table, main.refs, window), (*shape, size))
    matrices = [over_histories(own) for own in moves.reshape(-1, histories, size)]
    inverse = np.linalg.inv(np.eye(histories) + 1 / histories - np.array(matrices))
    joint = inverse.mean(1)
    marginal = project(joint.reshape(shape), first, start.refs)
    pull = ratio(counts, marginal) - ratio(*(a.sum(-1, keepdims=True) for a in (counts, marginal)))
    pulls = np.broadcast_to(align(pull, start.refs, first), shape).reshape(-1, histories, 1)
    # A move leads to the history that drops the oldest state.
    values = (inverse @ pulls).reshape(*shape[: len(statics)], 1, *[size] * order)
    return project(joint.reshape(*shape, 1) * values, window, main.refs)
