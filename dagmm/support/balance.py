"""The distribution that a chain's moves leave unchanged, and how it follows from them.

If p = p M, a change dM moves p . pull by p dM v, where (I - M) v = pull and p . pull = 0. So the
gradient in M[i, j] is p[i] v[j], and `relative_values` finds v.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dagmm.errors import ParameterError
from dagmm.support.arrays import Floats

# A large chain that mixes fast is iterated, as its factors would fill in. One that mixes slowly
# has few links between its parts, so they stay sparse.
_ITERATIONS, _SETTLED = 300, 1e-14
_DENSE_STATES = 64  # up to here, a dense solution takes less than SciPy takes to start


def equilibrium(moves: Any, what: object) -> Floats:
    """Solve p = p M for dense matrices, (..., K, K), or a scipy.sparse one. `what` names p."""
    if not isinstance(moves, np.ndarray):
        if moves.shape[0] > _DENSE_STATES:
            return _sparse_equilibrium(moves.tocsr(), what)
        moves = moves.toarray()
    flat = moves.reshape(-1, *moves.shape[-2:])
    if flat.all():
        return _by_reduction(flat.copy()).reshape(moves.shape[:-1])
    shares, groups = np.zeros(flat.shape[:2]), dict[bytes, list[int]]()
    for number, matrix in enumerate(flat):
        groups.setdefault((matrix > 0).tobytes(), []).append(number)
    for own in map(np.array, groups.values()):
        kept = _recurrent(flat[own[0]] > 0, what)
        shares[np.ix_(own, kept)] = _by_reduction(flat[np.ix_(own, kept, kept)])
    return shares.reshape(moves.shape[:-1])


def relative_values(moves: Any, shares: Floats, pull: Floats) -> Floats:
    """Return v, up to a constant, for moves whose `equilibrium` is `shares`."""
    if isinstance(moves, np.ndarray):
        system = np.eye(moves.shape[-1]) - moves + shares[..., None, :]
        return np.linalg.solve(system, pull[..., None])[..., 0].astype(float, copy=False)
    values, term = pull / 2, pull / 2
    for _ in range(_ITERATIONS):
        term = (term + moves @ term) / 2
        term -= shares @ term
        values += term
        if abs(term).max() <= _SETTLED * abs(values).max():
            return values
    others, values = np.arange(len(shares)) != shares.argmax(), np.zeros(len(shares))
    values[others] = _factorised(moves.tocsr(), others).solve(pull[others])
    return values


def _by_reduction(moves: Floats) -> Floats:
    """Remove one state after another, in place. That never subtracts: tiny entries stay right."""
    for k in range(moves.shape[1] - 1, 0, -1):
        moves[:, :k, k] /= np.add.reduce(moves[:, k, :k], 1, keepdims=True)
        if k > 1:
            moves[:, :k, :k] += moves[:, :k, k, None] * moves[:, None, k, :k]
    shares = np.ones(moves.shape[:2])
    for k in range(1, moves.shape[1]):
        shares[:, k] = np.vecdot(shares[:, :k], moves[:, :k, k])
        shares[:, : k + 1] /= np.add.reduce(shares[:, : k + 1], 1, keepdims=True)
    return shares


def _recurrent(possible: np.ndarray, what: object) -> np.ndarray:
    """Return the states that every state can reach."""
    reach = possible | np.eye(len(possible), dtype=bool)
    for _ in range(len(possible).bit_length()):
        reach = reach.astype(np.float32) @ reach.astype(np.float32) > 0
    if not reach.all(0).any():
        raise _not_unique(what)
    return np.flatnonzero(reach.all(0))


def _sparse_equilibrium(moves: Any, what: object) -> Floats:
    from scipy.sparse.csgraph import connected_components

    possible = (moves > 0).tocoo()
    count, groups = connected_components(possible, connection="strong")
    before, after = groups[possible.row], groups[possible.col]
    closed = np.setdiff1d(np.arange(count), before[before != after])
    if len(closed) > 1:
        raise _not_unique(what)
    recurrent, backward = groups == closed[0], moves.T.tocsr()
    shares = recurrent / recurrent.sum()
    for _ in range(_ITERATIONS):
        old, shares = shares, (shares + backward @ shares) / 2  # staying keeps it from cycling
        if (abs(shares - old) <= _SETTLED * shares).all():
            return shares / shares.sum()
    # The others are solved for relative to one state, which must not be so rare that they overflow.
    anchor = shares.argmax()
    others = recurrent & (np.arange(len(shares)) != anchor)
    shares = np.where(others, 0, 1.0 * recurrent)
    shares[others] = _factorised(moves, others).solve((backward @ shares)[others], "T").clip(0)
    return shares / shares.sum()


def _factorised(moves: Any, kept: np.ndarray) -> Any:
    """Return the factors of I - M among some states, from which the others can be reached."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    leaving = moves - diags_array(moves.diagonal())
    system = (diags_array(leaving.sum(1)) - leaving).tocsr()[kept][:, kept]
    return splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)


def _not_unique(what: object) -> ParameterError:
    return ParameterError(
        f'{what} cannot be "stationary": the chain has separate closed groups of states, so '
        "no single stationary distribution. Give the start's numbers."
    )
