"""Start distributions that follow from a transition table."""

from __future__ import annotations

import numpy as np

from dagmm.definition import Definition
from dagmm.errors import ParameterError
from dagmm.graph import Factor, Ref
from dagmm.support.arrays import Floats
from dagmm.support.limits import check_entries

_MAX_ENTRIES = 2**22  # the solver is cubic in the number of histories


def check_stationary(definition: Definition, start: Factor) -> None:
    """Raise `ParameterError` unless `start` can follow from its variable's repeating factor."""
    main = definition.template.main_factor(start.name)
    if not (start.child.positional and 0 <= (start.child.at or 0) < _order(main)):
        raise ParameterError(
            f'{start} cannot be "stationary": it is not the start of a chain. Give its numbers.'
        )
    history = _first(main.name, start.child.at or 0)
    outside = [ref for ref in main.parents if not _own_lag(ref, main) and not ref.static]
    outside += [ref for ref in start.parents if ref not in history and not ref.static]
    statics = [{ref for ref in factor.parents if ref.static} for factor in (main, start)]
    if outside or statics[0] != statics[1] or not definition.is_table(main):
        raise ParameterError(
            f'{start} cannot be "stationary": that needs a table whose parents are its own past '
            f"and the same static variables, but the chain is {main}. Give its numbers."
        )


def refresh(definition: Definition) -> Definition:
    """Return the definition with each stationary start matching its current transitions."""
    if not definition.stationary:
        return definition
    params = dict(definition.params)
    for start in definition.stationary:
        params.pop(start, None)
        if moves := params.get(definition.template.main_factor(start.name)):
            params[start] = {"table": start_table(definition, start, moves["table"])}
    return definition.with_params(params)


def start_table(definition: Definition, start: Factor, table: Floats) -> Floats:
    """Return the table of `start` that the repeating factor's `table` leaves unchanged."""
    main = definition.template.main_factor(start.name)
    order, states = _order(main), table.shape[-1]
    check_entries(
        states ** (2 * order),
        f"The chain behind the stationary {start}",
        "Give the start's numbers instead.",
        _MAX_ENTRIES,
    )
    statics = [ref for ref in main.parents if ref.static]
    window = [*statics, *(Ref(main.name, lag, True) for lag in range(-order, 1))]
    moves = table.transpose([main.refs.index(ref) for ref in window if ref in main.refs])
    moves = np.expand_dims(moves, [axis for axis, ref in enumerate(window) if ref not in main.refs])
    lead = moves.shape[: len(statics)]
    moves = np.broadcast_to(moves, (*lead, *[states] * (order + 1)))
    joint: Floats = np.array(
        [_equilibrium(over_histories(moves[case]), start) for case in np.ndindex(lead)]
    ).reshape(moves.shape[:-1])
    axes = [*statics, *_first(main.name, order)]
    kept = [axes.index(ref) for ref in start.refs]
    joint = np.moveaxis(joint, kept, range(len(kept))).sum(tuple(range(len(kept), len(axes))))
    totals = joint.sum(axis=-1, keepdims=True)
    result = np.divide(joint, totals, out=np.full(joint.shape, 1 / states), where=totals > 0)
    result.flags.writeable = False
    return result


def _own_lag(ref: Ref, main: Factor) -> bool:
    return ref.name == main.name and ref.relative and (ref.at or 0) < 0


def _order(main: Factor) -> int:
    return max([0, *(-(ref.at or 0) for ref in main.parents if _own_lag(ref, main))])


def _first(name: str, count: int) -> list[Ref]:
    return [Ref(name, t) for t in range(count)]


def over_histories(moves: Floats) -> Floats:
    """Return the first-order transition matrix between the histories of a higher-order chain."""
    states = moves.shape[-1]
    moves = moves.reshape(-1, states)
    history = np.arange(len(moves))[:, None]
    matrix = np.zeros((len(moves), len(moves)))
    matrix[history, (history * states + np.arange(states)) % len(moves)] = moves
    return matrix


def _equilibrium(matrix: Floats, start: Factor) -> Floats:
    """Solve p = p @ matrix by state reduction, which never subtracts: tiny entries stay right."""
    recurrent = _recurrent_states(matrix, start)
    reduced = matrix[np.ix_(recurrent, recurrent)]
    for k in range(len(reduced) - 1, 0, -1):
        reduced[:k, k] /= reduced[k, :k].sum()
        reduced[:k, :k] += np.outer(reduced[:k, k], reduced[k, :k])
    weights = np.ones(len(reduced))
    for k in range(1, len(reduced)):
        weights[k] = weights[:k] @ reduced[:k, k]
        weights[: k + 1] /= weights[: k + 1].sum()
    result = np.zeros(len(matrix))
    result[recurrent] = weights
    return result


def _recurrent_states(matrix: Floats, start: Factor) -> np.ndarray:
    """Return a mask of the states that every state can reach."""
    reach = (matrix > 0) | np.eye(len(matrix), dtype=bool)
    for _ in range(len(matrix).bit_length()):
        reach = reach.astype(np.float32) @ reach.astype(np.float32) > 0
    recurrent = np.asarray(reach.all(axis=0))
    if not recurrent.any():
        raise ParameterError(
            f'{start} cannot be "stationary": the chain has separate closed groups of states, so '
            "no single stationary distribution. Give the start's numbers."
        )
    return recurrent
