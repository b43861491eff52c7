"""Floors for Gaussian variances, as a share of the variance pooled within the classes.

A class with few examples underestimates its variances, most of all in channels that happened to
stay still. One such channel can then outvote all the others.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from dagmm.data import Dataset
from dagmm.definition import Definition
from dagmm.estimators.outliers import strays
from dagmm.estimators.ragged import map_datasets
from dagmm.families import Gaussian, GaussianMixture, Params
from dagmm.families.spread import fill_gaps
from dagmm.graph import Factor
from dagmm.model import Model
from dagmm.support.arrays import Floats, Ints

SHARES = (1e-6, 0.02, 0.2, 0.8)
_USUAL = 0.2
"""The share that stands when nothing can be held out, or when all shares do equally well."""
_TIE = 0.01  # nats by which another share must beat the usual one
_COOLING = np.geomspace(1e-4, 1, 17)  # inverse temperatures, four to a decade
_LOG_NOISE = np.log(0.01)  # so that one odd sequence cannot decide
_MOST_CLASSES = 16  # these caps keep choosing a share cheap beside the fit itself
_MOST_HELD = 160
_MOST_KEPT = 32  # for each class


def pooled_variances(definition: Definition, classes: list[Dataset]) -> dict[str, Floats]:
    """Return each column's variance within a class, for Gaussians with no floor of the user's."""
    found = {}
    for name, family in definition.families.items():
        gaussian = isinstance(family, Gaussian | GaussianMixture)
        columns = [own.columns[name] for own in classes if name in own.columns]
        if gaussian and columns and getattr(family, "min_variance", None) is None:
            columns = _without_strays(columns)
            filled = list(map(fill_gaps, columns))
            seen = np.maximum(sum((~np.isnan(values)).sum(axis=0) for values in columns), 1)
            within = sum(len(values) * _variances(values) for values in filled) / seen
            between = _variances(np.array([values[0] for values in filled]))
            # A column that never varies takes any floor, so long as every class has the same.
            found[name] = np.select([within > 1e-20 * between, between > 0], [within, between], 1)
    return found


def _without_strays(columns: list[Floats]) -> list[Floats]:
    """Return each class's values with gaps for strays, which would raise every class's floor."""
    whole = np.concatenate(columns)
    whole[strays(whole)] = np.nan
    return np.split(whole, np.cumsum(list(map(len, columns)))[:-1])


def _variances(values: Floats) -> Floats:
    """Return the variance of each column, which is exactly 0 for a constant one."""
    offsets = values - values[0]
    return np.einsum("ij,ij->j", offsets, offsets) / len(values) - offsets.mean(axis=0) ** 2


def with_floors(definition: Definition, pooled: Mapping[str, Floats], share: float) -> Definition:
    """Return the definition with these floors, and any covariances that it has raised to them."""
    families = dict(definition.families)
    for name, variances in pooled.items():
        family: Any = deepcopy(families[name])
        family.min_variance = getattr(family, "part", family).min_variance = tuple(
            (share * variances).tolist()
        )
        families[name] = family
    floored = replace(definition, families=families)
    return floored.with_params(_raised(floored, pooled))


def _raised(definition: Definition, names: Collection[str]) -> dict[Factor, Params]:
    """Return the parameters, with the covariances of some variables raised to their floors."""
    params = dict(definition.params)
    for factor, own in definition.params.items():
        if factor.name in names and (factor, "cov") not in definition.frozen:
            family: Any = definition.families[factor.name]
            gaussian = getattr(family, "part", family)
            flat = own["cov"].reshape(-1, *gaussian.shapes(0)["cov"]).copy()
            cov = gaussian.floored(flat, np.array(gaussian.min_variance))
            params[factor] = {**own, "cov": cov.reshape(own["cov"].shape)}
    return params


def choose_share(
    definition: Definition,
    dataset: Dataset,
    members: Sequence[Ints],
    pooled: Mapping[str, Floats],
    fit: Callable[[Definition, Dataset], Model],
    score: Callable[[Definition, Dataset], Floats],
    seed: int,
) -> float:
    """Return the share that best tells the classes apart on held-out sequences.

    The last third of a class is held out: data often comes in order of recording, and a later
    session differs from an earlier one more than a random sample would.
    """
    usable = [own for own in members if len(own) > 1]
    if len(usable) < 2:
        return _USUAL
    usable = [usable[i] for i in np.random.default_rng(seed).permutation(len(usable))]
    usable = usable[:_MOST_CLASSES]
    cuts = [len(own) * 2 // 3 for own in usable]
    kept = [_thinned(own[:cut], _MOST_KEPT) for own, cut in zip(usable, cuts, strict=True)]
    held = [
        _thinned(own[c:], _MOST_HELD // len(usable)) for own, c in zip(usable, cuts, strict=True)
    ]
    test = dataset.sequences(np.concatenate(held)).trimmed(definition.template)
    # Each of these serves every class, so that what is derived from its structure is kept.
    floored = [with_floors(definition, pooled, share) for share in SHARES]

    def trial(part: Dataset) -> list[Floats]:
        fitted = fit(floored[0], part).definition
        if (fitted.knots, fitted.sparse) != (definition.knots, definition.sparse):
            return [score(with_floors(fitted, pooled, share), test) for share in SHARES]
        models = (own.with_params(fitted.params) for own in floored)
        return [score(own.with_params(_raised(own, pooled)), test) for own in models]

    parts = [dataset.sequences(chosen).trimmed(definition.template) for chosen in kept]
    scores = np.transpose(map_datasets(trial, parts), (1, 2, 0))
    truth = np.repeat(np.arange(len(held)), list(map(len, held)))
    losses = np.array([_loss(own, truth) for own in scores]) - _TIE * np.equal(SHARES, _USUAL)
    return SHARES[losses.argmin()]


def _thinned(items: Ints, most: int) -> Ints:
    return items[:: -(-len(items) // most)]


def _loss(scores: Floats, truth: Ints) -> float:
    """Return the total log loss at the temperature that suits these scores best.

    It ranks as the error count does, with less noise. Likelihoods alone are far too confident.
    """
    scores = scores - np.nan_to_num(scores.max(axis=1, keepdims=True), neginf=0)
    logs = log_softmax(np.maximum(np.multiply.outer(_COOLING, scores), -1e3), axis=2)
    return -np.logaddexp(logs[:, np.arange(len(truth)), truth], _LOG_NOISE).sum(axis=1).max()
