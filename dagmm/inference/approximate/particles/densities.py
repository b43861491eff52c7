"""A factor's log density for each particle, from its family's own formulas."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from dagmm.definition import Definition
from dagmm.definition.regressions import design_of, family_of, log_table
from dagmm.definition.tables import probabilities
from dagmm.families import Categorical, flatten
from dagmm.families.links import SOFTMAX
from dagmm.families.pointwise import PointwiseFamily
from dagmm.families.pointwise.predicted import Predicted
from dagmm.families.predictor import Terms
from dagmm.graph import Factor
from dagmm.graph.cases import Draw
from dagmm.inference.approximate.particles.cloud import Reader
from dagmm.inference.prediction.simulation.parents import Parents
from dagmm.inference.prediction.simulation.samplers import sampler_of
from dagmm.support.arrays import Floats, logarithm

_MOST_DENSE = 2**22  # entries of a sparse table that is spread out, so that a kernel can read it


class Density(NamedTuple):
    """A log density in two steps, so that the costly one can run on vectors of particles.

    Attributes:
        arguments: from the parents, (particles, `groups`, `width`) numbers.
        formula: from one group's numbers, its log density. Those of the groups add up.
    """

    arguments: Callable[[Reader], Any]
    formula: Callable[..., Any] = lambda logs: logs
    groups: int = 1
    width: int = 1


def density_of(definition: Definition, factor: Factor, varies: bool, observed: bool) -> Density:
    """Return a factor's density: at the data's value of the child, or else at the particle's.

    Args:
        varies: whether the child or a variable in its terms differs between particles.
    """

    def child(parents: Reader) -> Any:
        return parents.given(factor.child) if observed else parents[factor.child]

    if definition.families[factor.name].discrete:
        return Density(lambda parents: _log_chance(definition, factor, parents, child(parents)))
    family, sampler = family_of(definition, factor), sampler_of(definition, factor)
    params = flatten(definition.params[factor], definition.leading_shape(factor))
    prepared, design = family.prepare(params), design_of(definition, factor)
    pointwise: Any = family
    if varies and not isinstance(family, Predicted):
        declared = definition.families[factor.name]
        if isinstance(declared.entrywise(), PointwiseFamily):
            pointwise = Predicted(declared, Terms(design.predictors))
    if varies and getattr(pointwise, "traced", None):
        return _pointwise(pointwise, params, sampler, child)

    def logs(rows: Any) -> Floats:
        values = child(rows) if isinstance(rows, Reader) else rows[factor.child]
        return family.log_density(prepared, np.ascontiguousarray(values), sampler.inputs(rows))

    def picked(parents: Reader) -> Any:
        refs = design.refs if observed else (*design.refs, factor.child)
        table = parents.beforehand(logs, refs, (prod(definition.leading_shape(factor)),))
        return table[np.arange(len(parents)), sampler.configurations(parents)]

    return Density(picked)


def _pointwise(family: Any, params: Any, sampler: Any, child: Callable[[Reader], Any]) -> Density:
    """Return the density of a family that is a formula of one value and its parameters' links."""
    groups = prod(family.value_shape or ())

    def arguments(parents: Reader) -> Any:
        own = {name: parents.indexable(array) for name, array in params.items()}
        configurations, inputs = sampler.configurations(parents), sampler.inputs(parents)
        scores = [each.scores_each(own, configurations, inputs) for each in family.predictors]
        columns = [child(parents), *scores, *family.known_columns(inputs).values()]
        return np.stack([np.broadcast_to(x, (len(parents), groups)) for x in columns], 2)

    def formula(value: Any, *others: Any) -> Any:
        return np.where(np.equal(value, value), family.traced.density(value, *others)[0], 0.0)

    return Density(arguments, formula, groups, family.traced.density.arguments)


def _log_chance(definition: Definition, factor: Factor, parents: Reader, codes: Any) -> Any:
    """Return the log probability of each particle's code, or the log of an unbiased estimate."""
    codes = codes[:, 0].astype(np.intp) if codes.ndim > 1 else codes
    sampler: Any = sampler_of(definition, factor)
    if factor.name in definition.silent:
        return np.where(sampler.draw(parents) == codes, 0.0, -inf)
    if factor.rule:
        found: Any = -inf
        for case in definition.cases(factor):
            if isinstance(case.outcome, Draw):
                own = _log_chance(definition, case.outcome.factor, parents, codes)
            else:
                own = np.where(sampler.outcome(case, parents) == codes, 0.0, -inf)
            found = np.where(sampler.applies(case, parents), own, found)
        return found
    size, configurations = definition.size(factor.name), sampler.configurations(parents)
    cells, refs = configurations * size + codes, design_of(definition, factor).refs
    if factor in definition.sparse and prod(definition.sparse[factor].shape) > _MOST_DENSE:
        return logarithm(_sparse_chances(definition, factor, np.asarray(cells)))
    if not refs:
        return parents.indexable(_log_table(definition, factor))[cells]
    family, leading = family_of(definition, factor), definition.leading_shape(factor)
    params, every = flatten(definition.params[factor], leading), np.arange(len(parents))
    if isinstance(family, Categorical) and parents.holds(refs):
        own = {name: parents.indexable(array) for name, array in params.items()}
        scores = family.predictor.scores_each(own, configurations, sampler.inputs(parents))
        return np.log(SOFTMAX.inverse(scores)[every, codes])
    work = partial(_all_logs, family, family.prepare(params), sampler)
    return parents.beforehand(work, refs, (prod(leading) * size,))[every, cells]


def _all_logs(family: Any, prepared: Any, sampler: Any, rows: Parents) -> Floats:
    inputs = sampler.inputs(rows)
    return family.log_density(prepared, inputs[:, :0], inputs)


def _log_table(definition: Definition, factor: Factor) -> Floats:
    """Return the log probabilities of a factor that has no terms, flattened."""
    if (key := (_log_table, factor)) not in definition.memo:
        if pattern := definition.sparse.get(factor):
            logs = logarithm(_sparse_chances(definition, factor, np.arange(prod(pattern.shape))))
        elif definition.is_table(factor):
            logs = logarithm(definition.params[factor]["table"])
        else:
            logs = log_table(definition, factor)
        definition.memo[key] = logs.ravel()
    return definition.memo[key]


def _sparse_chances(definition: Definition, factor: Factor, cells: Any) -> Floats:
    pattern = definition.sparse[factor]
    return probabilities(pattern, definition.params[factor], *np.divmod(cells, pattern.shape[-1]))
