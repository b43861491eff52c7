"""A factor that names real variables, as sums of functions that can be told by their parameters.

The functions stand as symbols (Darwin and Kiefer, 2020). Families that are sums of others are taken
apart, so that as far as is known the symbols are linearly independent.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dagmm.definition import Definition
from dagmm.definition.regressions import design_of
from dagmm.families import (
    Binomial,
    Categorical,
    Exponential,
    Family,
    Gamma,
    Gaussian,
    GaussianMixture,
    Params,
    ZeroInflated,
    flatten,
)
from dagmm.families.identity import description
from dagmm.graph import Factor, Ref
from dagmm.support.arrays import Floats, Ints
from dagmm.support.limits import check_entries

_MOST_TRIALS = 1000  # of a binomial that is taken apart into its values
_POINT = "all the mass at one value"


class Functions(NamedTuple):
    """Some functions of one kind, each of which adds `weights` times itself to a configuration.

    Attributes:
        kind: equal kinds with equal `parameters`, (functions, any), are one function of a row.
        configurations: numbered over the discrete parents, and then any labels of the child.
    """

    kind: Hashable
    parameters: Floats
    configurations: Ints
    weights: Floats


def functions_of(definition: Definition, factor: Factor) -> Iterator[Functions]:
    """Yield the parts of a factor's density, or of its labels' probabilities."""
    family, seen = definition.families[factor.name], from_child(factor)
    params = flatten(definition.params[factor], definition.leading_shape(factor))
    design = design_of(definition, factor)
    inputs = tuple(seen.refs[factor.refs.index(ref)] for ref in design.refs)
    labels = tuple(definition.labels(ref.name) for ref in design.discrete)
    knots = tuple(sorted(definition.knots.items())) if factor.regressions else ()
    context = (seen.regressions, inputs, labels, knots) if inputs or factor.regressions else None
    if family.discrete:
        offsets = any(regression.offsets for regression in factor.regressions)
        plain = type(family) is Categorical and "intercept" in params and not offsets
        yield _logits(params, context) if plain else _labelled(family, params, context)
    elif type(family) in (Gaussian, GaussianMixture) and not factor.regressions:
        widths = [prod(definition.families[ref.name].value_shape or ()) for ref in inputs]
        owners = [(ref, k) for ref, width in zip(inputs, widths, strict=True) for k in range(width)]
        yield _normals(family, params, owners)
    elif context is None and not family.value_shape:
        yield from _taken_apart(family, params, np.ones(prod(definition.leading_shape(factor))))
    else:
        yield _as_written((description(family), context), params)


def from_child(factor: Factor) -> Factor:
    """Return a factor with the references that keep their distance from its child made relative."""
    if not factor.child.positional:
        return factor
    at = factor.child.at or 0

    def seen(ref: Ref) -> Ref:
        beside = ref.positional and ((ref.at or 0) < 0) == (at < 0)
        return Ref(ref.name, (ref.at or 0) - at, True) if beside else ref

    return factor.substituted(seen)


def _as_written(kind: Hashable, params: Params, weights: Floats | None = None) -> Functions:
    """Return one function for each configuration."""
    names = sorted(params)
    rows = np.hstack([params[name].reshape(len(params[name]), -1) for name in names])
    shapes = tuple((name, params[name].shape[1:]) for name in names)
    weights = np.ones(len(rows)) if weights is None else weights
    return Functions((kind, shapes), rows, np.arange(len(rows)), weights)


def _taken_apart(family: Family, params: Params, weights: Floats) -> Iterator[Functions]:
    """Yield the parts of a distribution of one number that has no terms."""
    count, kind = len(weights), type(family)
    if kind is ZeroInflated or (kind is Gamma and "zero" in params):
        rest = {name: array for name, array in params.items() if name != "zero"}
        yield Functions(_POINT, np.zeros((count, 1)), np.arange(count), weights * params["zero"])
        inner = getattr(family, "family", family)
        yield from _taken_apart(inner, rest, weights * (1 - params["zero"]))
    elif kind is Exponential:
        yield _as_written(Gamma, {"shape": np.ones(count), "scale": 1 / params["rate"]}, weights)
    elif kind is Binomial and (trials := getattr(family, "trials", 0)) <= _MOST_TRIALS:
        values = np.arange(trials + 1.0)[:, None]
        chances = np.exp(family.log_density(family.prepare(params), values, values[:, :0]))
        owners = np.tile(np.arange(count), len(values))
        yield Functions(_POINT, values.repeat(count, 0), owners, (chances * weights).ravel())
    else:
        yield _as_written(Gamma if kind is Gamma else description(family), params, weights)


def _normals(family: Any, params: Params, owners: list[tuple[Ref, int]]) -> Functions:
    """Return Gaussians in one form: whatever the order of the parents, and without idle ones."""
    level = params["intercept" if owners else "mean"]
    size, count = prod(family.value_shape or ()), len(level) * family.components
    cov = params["cov"].reshape(count, -1)
    if cov.shape[1] > size and not cov[:, np.arange(size**2) % (size + 1) > 0].any():
        cov = cov[:, :: size + 1]
    parts = {"level": level.reshape(count, -1), "cov": cov.repeat(max(1, size // cov.shape[1]), 1)}
    for place, owner in enumerate(owners):
        if (slope := params["slope"][..., place]).any():
            parts[str(owner)] = slope.reshape(count, -1)
    found = _as_written(Gaussian, parts, params["weight"].ravel() if "weight" in params else None)
    return found._replace(configurations=found.configurations // family.components)


def _logits(params: Params, context: Hashable) -> Functions:
    """Return each label's probability by the others' scores less its own, in no order."""
    intercept = params["intercept"]
    scores = np.concatenate(
        [intercept[..., None], params.get("slope", intercept[..., None][..., :0])], -1
    )
    _, size, width = scores.shape
    check_entries(scores.size * size, "The comparison of a logit's labels", "Use fewer labels.")
    possible = np.flatnonzero(intercept > -np.inf)
    rivals = scores[possible // size] - scores.reshape(-1, 1, width)[possible]
    rivals[rivals[..., 0] == -np.inf, 1:] = 0
    order = np.lexsort(rivals.transpose(2, 0, 1))
    rows = np.take_along_axis(rivals, order[..., None], 1).reshape(len(possible), -1)
    return Functions((Categorical, context, size, width), rows, possible, np.ones(len(possible)))


def _labelled(family: Family, params: Params, context: Hashable) -> Functions:
    """Return a function for each configuration and label, known only by all the parameters."""
    count = len(next(iter(params.values()))) * len(family.labels or ())
    kind = description(family), description(dict(params)), context
    return Functions(kind, np.arange(count, dtype=float)[:, None], np.arange(count), np.ones(count))
