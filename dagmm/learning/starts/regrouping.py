"""Finding a state that holds two kinds of rows, and two states that could be one.

A fit stops short mostly because one state covers two while another is wasted. Splits and merges
are judged here without a pass of EM, by a stand-in for the likelihood of hard labels: normal or
multinomial outputs, and a Markov chain of labels.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dagmm.support.arrays import Floats, Ints

_MOST_MOVES = 3  # data that no model fits, such as heavy tails, suggests a split of every state
_LEAST_GAIN = 5.0  # nats; the best of many splits of pure noise seldom gains this much
_TRUST = 0.5  # the share of a merge's cost that counts, as EM wins some of it back
_WINDOWS = (1, 5, 15)  # rows averaged, to show states that overlap but last
_FEW = 5  # rows; more than these soon show their own spread
_GROWTH = 1.25  # from one tried size of a split's smaller part to the next


class Shown(NamedTuple):
    """What the stand-in likelihood sees of each row.

    Attributes:
        values: (rows, D), real outputs.
        grain: their variance from rounding, so that repeated values have no infinite density.
        symbols: (rows, any), indicators of discrete outputs.
    """

    values: Floats
    grain: Floats
    symbols: Floats


def regroupings(rows: Shown, labels: Ints, count: int, lasting: bool = True) -> list[Ints]:
    """Return labellings, each one split and one merge away, that promise a gain: the best first.

    Labels that are not `lasting` are drawn afresh at each row.
    """
    found = []
    for state in range(count):
        members = np.flatnonzero(labels == state)
        gain, part = _split(Shown(*(array[members] for array in rows)), members, lasting)
        if gain > _LEAST_GAIN:
            found.append((gain, state, members[part]))
    moves = []
    for gain, state, part in sorted(found, key=lambda split: -split[0])[:_MOST_MOVES]:
        moved = labels.copy()
        moved[part] = count
        costs = _merge_costs(rows, moved, count + 1, lasting)
        costs[state, count] = costs[count, state] = np.inf
        pair = divmod(int(costs.argmin()), count + 1)
        # The larger of the two keeps its name, and the new part takes the other's.
        freed, kept = sorted(pair, key=lambda k: (k != count, np.count_nonzero(moved == k)))
        names = np.arange(count + 1)
        names[[count, freed]] = freed, kept
        moves.append((gain - _TRUST * max(costs.min(), 0), names[moved]))
    return [moved for net, moved in sorted(moves, key=lambda move: -move[0]) if net > _LEAST_GAIN]


def _split(rows: Shown, times: Ints, lasting: bool) -> tuple[float, Ints]:
    """Return the gain of the best cut along any of several orders, and its smaller part."""
    size = len(times)
    if size < 4:
        return 0.0, times[:0]
    values = rows.values - np.median(rows.values, axis=0)
    terms = np.hstack([np.ones((size, 1)), values, values**2 + rows.grain, rows.symbols])
    follows = np.append(False, np.diff(times) == 1) & lasting
    small = np.unique(_GROWTH ** np.arange(np.log(size / 2) / np.log(_GROWTH)) // 1).astype(int)
    cuts = np.unique([0, *small, size // 2, *(size - small)])
    orders = _orders(np.hstack([values, rows.symbols - rows.symbols.mean(0)]), lasting)
    bins = np.empty_like(orders)
    np.put_along_axis(bins, orders, np.searchsorted(cuts, np.arange(size), "right") - 1, 1)

    def tally(places: Ints) -> Floats:
        return np.array([np.bincount(own, minlength=len(cuts)) for own in places], float)

    def sides(parts: Floats) -> tuple[Floats, Floats]:
        """Sum from each end, as a difference of sums would lose the rows beside an outlier."""
        return parts.cumsum(1)[:, :-1], parts[:, ::-1].cumsum(1)[:, -2::-1]

    low, high = sides(np.array([np.add.reduceat(terms[order], cuts) for order in orders]))
    now, before = bins[:, follows], bins[:, np.roll(follows, -1)]
    stay_low = sides(tally(np.maximum(now, before)))[0]
    stay_high = sides(tally(np.minimum(now, before)))[1]
    cross = (follows.sum() - stay_low - stay_high) / 2
    telling = _coin(stay_low, cross) + _coin(stay_high, cross)
    telling += _coin(*sides(tally(bins[:, ~follows])))
    typical = np.square(1.5 * np.median(abs(values), axis=0))  # the variance, if they are normal
    gains = _fit(low, typical) + _fit(high, typical) - _fit(terms.sum(0), typical) - telling
    best, cut = np.unravel_index(gains.round(3).argmax(), gains.shape)
    return float(gains[best, cut]), min(np.split(orders[best], [cuts[cut + 1]]), key=len)


def _orders(points: Floats, lasting: bool) -> Ints:
    """Sort centred points along their main axis, by distance and by step, alone and in windows."""
    deviation = abs(points).mean(0)
    points = points / np.where(deviation > 0, deviation, 1)
    distance = np.square(points).sum(1)
    near = points / np.sqrt(1 + distance / (distance.mean() or 1))[:, None]
    steps = np.square(points - np.roll(points, 1, axis=0)).sum(1)
    sizes = [np.log(squares + np.median(squares) / 100 + 1e-300) for squares in (distance, steps)]
    scores = []
    for width in (
        width for width in _WINDOWS if width == 1 or (lasting and 3 * width < len(points))
    ):
        both = np.column_stack([near, *sizes])
        if width > 1:
            both = np.concatenate([both[width // 2 + 1 : 0 : -1], both, both[: -width // 2 : -1]])
            sums = both.cumsum(0)
            both = sums[width:] - sums[:-width]
        centred = both[:, :-2] - both[:, :-2].mean(0)
        scores += [centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1], both[:, -2]]
    return np.argsort(np.round([*scores, both[:, -1]], 6))


def _merge_costs(rows: Shown, labels: Ints, count: int, lasting: bool) -> Floats:
    """Return what the stand-in likelihood loses when each pair of states becomes one."""
    members = (labels == np.arange(count)[:, None]).astype(float)
    sizes, symbols = members.sum(1), members @ rows.symbols
    means = members @ rows.values / sizes.clip(1)[:, None]
    scatter = members @ (np.square(rows.values - means[labels]) + rows.grain)
    variances = (scatter / sizes.clip(1)[:, None])[sizes > 0]
    scatter += _lent(sizes, np.median(variances, axis=0))
    alone = _normal(sizes, scatter) - _multinomial(sizes, symbols)
    moves = members[:, :-1] @ members[:, 1:].T * lasting
    stays, costs = moves.diagonal(), np.empty((count, count))
    entries = sizes - stays
    for a in range(count):
        size = sizes[a] + sizes
        apart = np.square(means - means[a]) * (sizes[a] * sizes / size.clip(1))[:, None]
        merged = _normal(size, scatter[a] + scatter + apart)
        merged -= _multinomial(size, symbols[a] + symbols)
        telling = _coin(stays[a], moves[a]) + _coin(stays, moves[:, a])
        telling += _coin(entries[a] - moves[:, a], entries - moves[a])
        costs[a] = alone[a] + alone - merged - telling
        costs[a, a] = np.inf
    return costs.round(3)


def _fit(sums: Floats, typical: Floats) -> Floats:
    """Return the log-likelihood of rows from their count, sums, sums of squares and symbols."""
    width = len(typical)
    count, first, second, symbols = np.split(sums, [1, 1 + width, 1 + 2 * width], axis=-1)
    scatter = np.maximum(second - first**2 / count, 1e-12 * second) + _lent(count[..., 0], typical)
    return _normal(count[..., 0], scatter) - _multinomial(count[..., 0], symbols)


def _lent(count: Floats, typical: Floats) -> Floats:
    """Return scatter for a few rows, which would otherwise gain just by being few."""
    return ((count > 0) * np.minimum(_FEW / count.clip(1), 1) ** 4)[..., None] * typical


def _normal(count: Floats, scatter: Floats) -> Floats:
    return -count / 2 * np.log(scatter / count.clip(1)[..., None] + 1e-300).sum(-1)


def _multinomial(count: Floats, symbols: Floats) -> Floats:
    """Return the nats that it takes to tell which of `count` rows has which symbol."""
    return -(symbols * np.log(symbols.clip(1) / count.clip(1)[..., None])).sum(-1)


def _coin(heads: Floats, tails: Floats) -> Floats:
    return _multinomial(heads + tails, np.stack(np.broadcast_arrays(heads, tails), axis=-1))
