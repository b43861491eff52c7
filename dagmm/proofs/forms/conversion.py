"""Proving that one form contains another, by rewriting a model of the second into the first.

Only steps that are right for any numbers are taken: reversals whose tables are the same wherever
they are shared, and then added edges and labels that make no difference.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dagmm.definition import Definition
from dagmm.definition.declaration import forget_data
from dagmm.definition.observed import usually_observed
from dagmm.definition.tables import entries_of, has_numbers, is_discrete
from dagmm.errors import ParameterError, Unsupported
from dagmm.families import Categorical, Gaussian, GaussianMixture
from dagmm.families.identity import description
from dagmm.graph import Factor, Template
from dagmm.potentials.entries import Entries
from dagmm.proofs.discrete import (
    carried,
    has_labels,
    has_zeros,
    is_normalized,
    unconstrained,
    with_rows,
    with_table,
)
from dagmm.proofs.equivalence.independencies import edges_of, wrong_way
from dagmm.proofs.linear.factors import are_linear
from dagmm.proofs.rewrites.edges import ChainEdge, find_edge
from dagmm.proofs.rewrites.embedding import embedded, embedding
from dagmm.proofs.rewrites.reversal import reverse
from dagmm.proofs.rewrites.rolling import same_origin

_MOST_FORMS = 100  # to try on the way; a reversal takes some milliseconds


def route(goal: Definition, model: Definition) -> tuple[str, ...] | None:
    """Return edges to reverse, in order, after which any model of this form fits into `goal`."""
    start = replace(forget_data(model), families=model.families)
    length = 4 * (goal.template.horizon + start.template.horizon) + 1
    edges = edges_of(goal.template, length)
    queue: list[tuple[int, int, tuple[str, ...], Definition]] = [(0, 0, (), start)]
    seen = {frozenset(start.template.written)}
    while queue and len(seen) < _MOST_FORMS:
        *_, steps, form = heapq.heappop(queue)
        with suppress(Unsupported, ParameterError):
            fitted_into(goal, form)
            return steps
        for edge, turned in _reversals(goal, form, length):
            wrong = edges_of(turned.template, length) - edges
            # No later reversal could take away an edge that the goal lacks.
            joined = all((child, parent) in edges for parent, child in wrong)
            if joined and (key := frozenset(turned.template.written)) not in seen:
                seen.add(key)
                heapq.heappush(queue, (len(wrong), len(seen), (*steps, edge), turned))
    return None


def converted(goal: Definition, model: Definition, steps: Sequence[str]) -> Definition:
    """Return a model in the form `goal`, by the `route` of its own form."""
    for edge in steps:
        model, _ = reverse(model, edge, same_origin)
    return fitted_into(goal, model)


def _reversals(goal: Definition, form: Definition, length: int) -> Iterator[tuple[str, Definition]]:
    """Yield the reversals that hold for all parameters, with their results."""
    template = form.template
    main = (template.main_factor(name) for name in template.modelled)
    every = [f"{parent} -> {factor.child}" for factor in main for parent in factor.parents]
    for text in dict.fromkeys([*wrong_way(template, goal.template, length // 2), *every]):
        with suppress(Unsupported, ParameterError):
            edge = find_edge(template, text)
            tables = all(is_discrete(form, f) for f in template.written if f.name in edge.names)
            closed = tables or are_linear(form, edge.names)
            if closed and not (isinstance(edge, ChainEdge) and set(edge.starts) - form.stationary):
                yield text, reverse(form, text, same_origin)[0]


def fitted_into(goal: Definition, model: Definition) -> Definition:
    """Return the model with the goal's formula and labels, or raise `Unsupported`."""
    inputs = {name: goal.families[name] for name in goal.template.inputs}
    model = replace(model, families={**inputs, **model.families})
    changed = [n for n in goal.template.modelled if _spelt(goal, n) != _spelt(model, n)]
    for new, (old, refs) in embedding(model.template, goal.template, changed).items():
        called = dict(zip(old.refs, refs, strict=True))
        _check_padding(goal, new, model, old, [called[ref] for ref in model.real_parents(old)])
    tables = [n for n in changed if goal.families[n].discrete and not model.families[n].tabular]
    result = embedded(model, goal.template, changed, tables)
    for name, family in goal.families.items():
        if family.labels and result.families[name].labels not in (None, family.labels):
            result = _with_labels(result, goal, name)
    for name in goal.template.names:
        if not _allows(goal, result, name):
            raise Unsupported(f"{name!r} is declared more narrowly in the first form.")
    return result


def _spelt(definition: Definition, name: str) -> list[object]:
    """Return a variable's factors as they are spelt, which orders their parameters' axes."""
    template = definition.template
    factors = (f for f in (*template.governing, *template.factors) if f.name == name)
    return [definition.families[name].tabular, *sorted(map(str, factors))]


def _check_padding(
    goal: Definition, new: Factor, model: Definition, old: Factor, reals: list[object]
) -> None:
    """Raise unless a factor can take the place of one with no more parents."""
    if goal.is_table(new):
        fits = old.name not in model.silent
    else:
        plain = not (new.rule or old.rule or new.regressions or (old.regressions and reals))
        gaussian = type(model.families[old.name]) in (Gaussian, GaussianMixture)
        fits = plain and not new.implied and (gaussian or reals == list(goal.real_parents(new)))
        fits &= goal.families[new.name].tabular
    if not fits:
        raise Unsupported(f"{new} cannot stand for {old}.")


def label_places(goal: Definition, model: Definition, name: str) -> list[int] | None:
    """Return the goal's code for each label: by value, or for a hidden variable by position."""
    places = {label: code for code, label in enumerate(goal.labels(name))}
    if all(label in places for label in model.labels(name)):
        return [places[label] for label in model.labels(name)]
    if model.size(name) > len(places) or name in usually_observed(model):
        return None
    return list(range(model.size(name)))


def _with_labels(old: Definition, goal: Definition, name: str) -> Definition:
    """Return the model with the goal's labels for one variable. The new ones never occur."""
    template, places = old.template, label_places(goal, old, name)
    factors = [f for f in template.governing if name in {ref.name for ref in f.refs}]
    plain = not any(f.rule or f.regressions or f.name in old.silent for f in factors)
    plain &= all(old.is_table(factor) for factor in factors if factor.name == name)
    if places is None or not plain or name in (*template.inputs, *old.end_weights):
        raise Unsupported(f"The labels of {name!r} differ.")
    new = carried(old, template, {factor.name for factor in factors})
    new = replace(new, families={**new.families, name: Categorical(goal.labels(name))})
    sources = np.zeros(goal.size(name), int)
    sources[places] = range(len(places))
    for factor in factors:
        if old.is_table(factor) and has_labels(old, factor.refs):
            codes, weights = entries_of(old, factor)
            codes |= {ref: np.take(places, codes[ref]) for ref in codes if ref.name == name}
            new = with_table(new, factor, Entries(codes, weights), has_numbers(old, [factor]))
        else:
            new = with_rows(new, old, factor, {name: sources})
    return new


def _allows(goal: Definition, model: Definition, name: str) -> bool:
    """Whether a model of the goal's formula meets all that the goal declares of one variable."""
    ours, theirs = goal.families[name], model.families[name]
    if isinstance(ours, Categorical) and isinstance(theirs, Categorical) and ours.tabular:
        settings = [
            (f.silent, _end(f), is_normalized(d, name)) for d, f in ((goal, ours), (model, theirs))
        ]
        sized = theirs.labels or not ours.labels
        if settings[0] != settings[1] or not sized or not theirs.tabular:
            return False
    elif description(ours) not in map(description, (theirs, unconstrained(theirs))):
        return False
    ties = {tie for tie in goal.ties if tie.factors[0].name == name}
    starts = {start for start in goal.stationary if start.name == name}
    if not (ties <= set(model.ties) and starts <= model.stationary):
        return False
    factors = (f for f in goal.template.factors if f.name == name and has_zeros(goal, name))
    return all(_within(goal, model, factor) for factor in factors)


def _end(family: Categorical) -> object:
    return (
        family.end
        if family.end is None or isinstance(family.end, dict)
        else dict.fromkeys(family.end, 1.0)
    )


def _within(goal: Definition, model: Definition, factor: Factor) -> bool:
    """Whether a factor may be positive in the model only where it may in the goal."""
    if not goal.is_table(factor):
        return bool((goal.support(factor) >= model.support(factor)).all())
    own, allowed = entries_of(model, factor), entries_of(goal, factor)
    return len(own.times(allowed).weights) == len(own.weights)


def added_edges(before: Template, after: Template) -> list[str]:
    """Return the repeating edges between nodes that one template joins, and another does not."""
    middle = 2 * (before.horizon + after.horizon)
    edges = edges_of(before, 2 * middle + 1)
    return [
        f"{ref} -> {factor.child}"
        for factor in map(after.main_factor, after.modelled)
        for ref in factor.parents
        if (ends := tuple(r.node(middle, 2 * middle + 1) for r in (ref, factor.child)))
        and edges.isdisjoint([ends, ends[::-1]])
    ]
