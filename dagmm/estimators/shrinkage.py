"""Floors for Gaussian variances, as a share of the variance pooled over all classes.

A class with few examples underestimates its variances, most of all in channels that happened to
stay still. One such channel can then outvote all the others.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from dagmm.arrays import Floats, Ints
from dagmm.data import Dataset
from dagmm.definition import Definition
from dagmm.engine.threads import parallel_map
from dagmm.estimators.ragged import take_dataset
from dagmm.families import Gaussian, GaussianMixture
from dagmm.families.spread import fill_gaps

SHARES = (1e-6, 1e-2, 0.1, 0.3, 0.7)
_UNTESTED = 1e-2
_COOLING = np.geomspace(1e-4, 1, 17)
_LOG_NOISE = np.log(0.01)  # so that one odd sequence cannot decide
_MOST_CLASSES = 16
_MOST_HELD = 160
_MOST_KEPT = 32  # for each class


def pooled_variances(definition: Definition, dataset: Dataset) -> dict[str, Floats]:
    """Return each column's variance, for the Gaussian variables with no floor of the user's."""
    found = {}
    for name, family in definition.families.items():
        gaussian = isinstance(family, Gaussian | GaussianMixture) and family.min_variance is None
        if gaussian and name in dataset.columns:
            values = fill_gaps(dataset.columns[name])
            values = values - values[0]
            variances = np.einsum("ij,ij->j", values, values) / len(values) - values.mean(0) ** 2
            # A column that never varies takes any floor, so long as every class has the same.
            found[name] = np.where(variances > 0, variances, 1)
    return found


def with_floors(definition: Definition, pooled: Mapping[str, Floats], share: float) -> Definition:
    """Return the definition with these floors, and any covariances that it has raised to them."""
    families, params = dict(definition.families), dict(definition.params)
    for name, variances in pooled.items():
        family: Any = deepcopy(families[name])
        gaussian, floor = getattr(family, "part", family), share * variances
        family.min_variance = gaussian.min_variance = tuple(floor.tolist())
        families[name], shape = family, gaussian.shapes(0)["cov"]
        for factor, own in definition.params.items():
            if factor.name == name and (factor, "cov") not in definition.frozen:
                cov = gaussian.floored(own["cov"].reshape(-1, *shape).copy(), floor)
                params[factor] = {**own, "cov": cov.reshape(own["cov"].shape)}
    return replace(definition, families=families, params=params)


def choose_share(
    definition: Definition,
    dataset: Dataset,
    members: list[Ints],
    pooled: Mapping[str, Floats],
    fit: Callable[[Definition, Dataset], Definition],
    score: Callable[[Definition, Dataset], Floats],
    rng: np.random.Generator,
) -> float:
    """Return the share that best tells the classes apart on held-out sequences.

    The last third of a class is held out: data often comes in order of recording, and a later
    session differs from an earlier one more than a random sample would.
    """
    usable = [own for own in members if len(own) > 1]
    if len(usable) < 2:
        return _UNTESTED
    usable = [usable[i] for i in rng.permutation(len(usable))[:_MOST_CLASSES]]
    cuts = [len(own) * 2 // 3 for own in usable]
    kept = [_thinned(own[:cut], _MOST_KEPT) for own, cut in zip(usable, cuts, strict=True)]
    held = [
        _thinned(own[c:], _MOST_HELD // len(usable)) for own, c in zip(usable, cuts, strict=True)
    ]
    test = take_dataset(dataset, np.concatenate(held))
    loose = with_floors(definition, pooled, SHARES[0])

    def trial(chosen: Ints) -> list[Floats]:
        fitted = fit(loose, take_dataset(dataset, chosen))
        return [score(with_floors(fitted, pooled, share), test) for share in SHARES]

    scores = np.transpose(parallel_map(trial, kept), (1, 2, 0))
    truth = np.repeat(np.arange(len(held)), list(map(len, held)))
    return SHARES[np.argmin([_loss(own, truth) for own in scores])]


def _thinned(items: Ints, most: int) -> Ints:
    return items[:: -(-len(items) // most)]


def _loss(scores: Floats, truth: Ints) -> float:
    """Return the log loss at the temperature that suits these scores best.

    It ranks as the error count does, with less noise. Likelihoods alone are far too confident.
    """
    scores = scores - np.nan_to_num(scores.max(axis=1, keepdims=True), neginf=0)
    logs = log_softmax(np.maximum(np.multiply.outer(_COOLING, scores), -1e3), axis=2)
    return -np.logaddexp(logs[:, np.arange(len(truth)), truth], _LOG_NOISE).mean(axis=1).max()
