"""Starting parameters: random ones, and ones estimated from a guess at the hidden labels."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from dagmm.data.dataset import MISSING
from dagmm.definition import Definition
from dagmm.families import Constraints, GaussianMixture, Params, Prior, flatten, unflatten
from dagmm.families.predictor import SCALING, scaling
from dagmm.graph import Factor
from dagmm.learning.bundles import Bundle, assemble, finished, make_bundles
from dagmm.learning.rows import Positions
from dagmm.learning.starts.arrangement import matching
from dagmm.learning.starts.labelling import outputs
from dagmm.support.arguments import generator
from dagmm.support.arrays import Floats, Ints

_WEIGHT_ENTRIES = 2**21  # rows times configurations: 16 MB of weights are plenty for a start
_SMOOTHING = 0.1  # a guess is blurred this much, as EM is slow to undo a near-certainty


def randomize(definition: Definition, seed: Any = None) -> Definition:
    """Return the definition with random parameters. Zeros, ties and frozen parts are kept."""
    definition, rng = with_shapes(definition), generator(seed)
    bundles = make_bundles(definition)
    fresh = {factor: _random(definition, factor, rng) for b in bundles for factor in b.leading}
    return finished(_install(definition, bundles, fresh))


def with_shapes(definition: Definition) -> Definition:
    """Take a real variable whose shape nothing has shown to be a single number."""
    shapeless = {
        name: family.with_shape(())
        for name, family in definition.families.items()
        if not family.discrete and family.value_shape is None
    }
    return (
        replace(definition, families={**definition.families, **shapeless})
        if shapeless
        else definition
    )


def uniform(
    definition: Definition, bundles: list[Bundle], factors: Collection[Factor]
) -> Definition:
    """Give these discrete factors equal probabilities for all their possible labels."""
    fresh = {f: _from_weights(definition, f, np.ones(())) for f in factors}
    return _install(definition, bundles, fresh)


def estimate(
    definition: Definition,
    bundles: list[Bundle],
    factors: Collection[Factor],
    positions: Positions,
    labels: Mapping[str, Ints],
    unknown: Collection[str],
    unnamed: Collection[str],
    rng: np.random.Generator,
    keep: bool,
) -> Definition:
    """Give `factors` the parameters that these labels suggest, blurred so that they can change.

    Args:
        unknown: if one of these has no labels it gets random parameters, to tell its states apart.
        unnamed: variables whose labels may be swapped, to suit the parameters that are set.
        keep: whether a factor keeps those of its parameters that are set.
    """
    owners = {
        factor: bundle for bundle in bundles for factor in bundle.leading if factor in factors
    }

    def suggested(factor: Factor, held: Params) -> Params:
        if owners[factor].family.discrete:
            return {**_discrete(definition, factor, positions, labels, unknown, rng), **held}
        if factor.name in positions.dataset.columns:
            return _real(definition, owners[factor], factor, positions, labels, held, rng)
        return {**_random(definition, factor, rng), **held}

    given = {
        factor: {name: array for name, array in own.items() if name not in SCALING}
        for factor, own in definition.params.items()
    }
    for name in filter(labels.__contains__, unnamed):
        shown = outputs(definition, name, positions.dataset.columns)
        if found := {f: suggested(f, {}) for f in shown if f in owners and f in given}:
            labels = {**labels, name: matching(definition, name, found, given)[labels[name]]}
    fresh = {factor: suggested(factor, given.get(factor, {}) if keep else {}) for factor in owners}
    return _install(definition, bundles, fresh)


def revived(definition: Definition, bundles: list[Bundle]) -> Definition:
    """Put a little mass in the zeros that an earlier fit left in the tables of these bundles."""
    fresh = {}
    for factor in (factor for bundle in bundles for factor in bundle.leading):
        table = definition.params[factor].get("table")
        if table is not None and not table.all(where=definition.support(factor)):
            fresh[factor] = _from_weights(definition, factor, table + 1e-9)
    return _install(definition, bundles, fresh) if fresh else definition


def _install(
    definition: Definition, bundles: list[Bundle], fresh: Mapping[Factor, Params]
) -> Definition:
    """Return the definition with `fresh` parameters, made to respect ties and frozen parts."""
    updates: dict[Factor, Params] = {}
    for bundle in bundles:
        if not fresh.keys().isdisjoint(bundle.leading):
            new = bundle.gather({**definition.params, **fresh})
            old = {f: {**fresh.get(f, {}), **definition.params.get(f, {})} for f in bundle.leading}
            updates |= bundle.scatter(bundle.conform(new, bundle.gather(old)))
    return assemble(definition, updates)


def _random(definition: Definition, factor: Factor, rng: np.random.Generator) -> Params:
    """Return random parameters for a factor, with its forbidden labels ruled out."""
    family, leading = definition.families[factor.name], definition.leading_shape(factor)
    drawn = unflatten(family.random(prod(leading), definition.n_inputs(factor), rng), leading)
    if "table" in drawn:
        return _from_weights(definition, factor, drawn["table"])
    if family.discrete:
        level = family.predictor.intercept
        drawn[level] = np.where(definition.support(factor), drawn[level], -np.inf)
    return drawn


def _from_weights(definition: Definition, factor: Factor, weights: Floats) -> Params:
    """Return a table, or a logit with no slope, in proportion to positive weights."""
    table = weights * definition.support(factor)
    table /= table.sum(-1, keepdims=True)
    if definition.is_table(factor):
        return {"table": table}
    with np.errstate(divide="ignore"):
        logs = np.log(table)
    reference = np.take_along_axis(logs, (table > 0).argmax(-1, keepdims=True), -1)
    predictor = definition.families[factor.name].predictor
    return predictor.constant(logs - reference, definition.n_inputs(factor))


def _discrete(
    definition: Definition,
    factor: Factor,
    positions: Positions,
    labels: Mapping[str, Ints],
    unknown: Collection[str],
    rng: np.random.Generator,
) -> Params:
    """Return a discrete factor's parameters, from blurred counts of the labels."""
    refs = (*definition.discrete_parents(factor), factor.child)
    possible = definition.support(factor)
    counts = positions.tally(refs, positions.governed(factor), labels) * possible
    overall = counts.reshape(-1, counts.shape[-1]).sum(0) + 1
    blur = _SMOOTHING * counts.sum(-1, keepdims=True) + counts.shape[-1] ** 0.5
    weights = counts + blur * overall / overall.sum()
    if any(ref.name not in labels and ref.name in unknown for ref in refs):
        weights = weights * rng.gamma(1.0 if factor.name in labels else 3.0, size=weights.shape)
    return _from_weights(definition, factor, weights + 1e-12)


def _real(
    definition: Definition,
    bundle: Bundle,
    factor: Factor,
    positions: Positions,
    labels: Mapping[str, Ints],
    held: Params,
    rng: np.random.Generator,
) -> Params:
    """Return the parameters that suit the labels, given those that are `held`."""
    leading, parents = bundle.leading[factor], definition.discrete_parents(factor)
    count = prod(leading)
    most = max(_WEIGHT_ENTRIES // count, 4 * count)
    rows, values, inputs = positions.sample(factor, positions.governed(factor), most)
    if len(rows) < 10 * count:  # a boundary factor borrows the rows of every position
        like = _anywhere(factor)
        rows, values, inputs = positions.sample(like, np.arange(positions.dataset.rows), most)
        parents = definition.discrete_parents(like)
    weights = np.ones((len(rows), 1))
    for codes, size in zip(positions.codes(parents, rows, labels), leading, strict=True):
        member = np.vstack([np.eye(size), np.full(size, 1 / size)])[
            np.where(codes == MISSING, size, codes)
        ]
        weights = (weights[:, :, None] * member[:, None]).reshape(len(rows), -1)
    if (empty := weights.sum(0) == 0).any():
        weights[:, empty] = rng.standard_exponential((len(rows), empty.sum())) ** 4 / len(rows)
    prior = Prior(np.full(count, _SMOOTHING), bundle.prior.survey)
    family, held = bundle.family, flatten(held, leading)
    if isinstance(family, GaussianMixture) and factor.name in labels:
        shares = weights[..., None] * np.eye(family.components)[labels[factor.name][rows], None]
        params = {**family.from_shares(values, inputs, shares, prior, rng), **held}
    else:
        params = {**family.initial(values, inputs, weights, prior, rng), **held}
    if held:
        scaled = {**params, **scaling(inputs, count)}
        statistics = family.statistics(family.prepare(scaled), values, inputs, weights)
        rules = Constraints(frozen={name: np.ones(held[name].shape, bool) for name in held})
        params = {**family.update(scaled, statistics, prior, rules), **held}
    return unflatten(params, leading)


def _anywhere(factor: Factor) -> Factor:
    """Return a positional factor as it would read at any time."""
    at = factor.child.at or 0
    if not factor.child.positional:
        return factor
    moved = [
        r._replace(at=(r.at or 0) - at, relative=True) if r.positional else r for r in factor.refs
    ]
    return Factor(moved[-1], tuple(moved[:-1]))
