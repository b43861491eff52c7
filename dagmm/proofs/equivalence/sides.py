"""Two models as tables over the same symbols: labels, and the functions of their real values.

A real variable is read as a symbol for its density. A discrete one whose probabilities depend on
real values has such a symbol too, on a track of its own. Symbol 0 is the constant 1.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from dagmm.definition import Definition
from dagmm.definition.parameters.shapes import require_set
from dagmm.definition.regressions import design_of
from dagmm.definition.tables import case_entries, dense_end, entries_of, has_numbers, is_discrete
from dagmm.errors import Unsupported
from dagmm.graph import Factor, Node, Ref
from dagmm.graph.expressions import references, substituted
from dagmm.potentials.entries import Entries
from dagmm.proofs.equivalence.densities import Functions, from_child, functions_of
from dagmm.proofs.lumping import rounded
from dagmm.proofs.rewrites.embedding import written_out
from dagmm.support.arrays import Ints, unravel
from dagmm.support.joins import numbered

Alphabets = Mapping[str, Sequence[Hashable]]
"""The labels of each observed variable, in the order that both models use here."""

_SYMBOL = "symbol"
_ALIKE = 1e-14  # the relative difference of two functions' parameters that is only rounding


class Source(NamedTuple):
    """A configuration of a factor whose density has some function as a part."""

    definition: Definition
    factor: Factor
    configuration: int


class Symbols:
    """Numbers for the functions in the factors of some models, equal where the functions are.

    Attributes:
        sizes: how many symbols each track has.
        sources: for each symbol of a real variable, where to draw values that it favours.
    """

    def __init__(self, models: Sequence[Definition]) -> None:
        self.sizes: dict[str, int] = {}
        self.sources: dict[tuple[str, int], Source] = {}
        self._tables: dict[tuple[Definition, Factor], list[Entries]] = {}
        kinds: dict[tuple[str, Hashable], list[tuple[Definition, Factor, Functions, Entries]]] = {}
        for model in models:
            tracks = _tracks(model)
            self.sizes |= dict.fromkeys(tracks.values(), 1)
            for factor in model.template.governing:
                if not is_discrete(model, factor) and has_numbers(model, [factor]):
                    for own, table in (_tested if factor.rule else _parts)(model, factor):
                        key = tracks[factor.name], own.kind
                        kinds.setdefault(key, []).append((model, factor, own, table))
        for (track, kind), found in kinds.items():
            rows = np.vstack([own.parameters for _, _, own, _ in found])
            alike = rounded(rows.ravel(), _ALIKE).reshape(rows.shape)
            numbers, firsts = numbered(list(alike.T), len(rows))
            numbers += self.sizes[track] if kind else 0
            self.sizes[track] += len(firsts) if kind else 0
            for model, factor, own, table in found:
                symbols, numbers = np.split(numbers, [len(own.weights)])
                for symbol, place in zip(
                    symbols.tolist(), own.configurations.tolist(), strict=True
                ):
                    self.sources[track, symbol] = Source(model, factor, place)
                codes = table.codes | {_SYMBOL: symbols[table.codes[_SYMBOL]]}
                self._tables.setdefault((model, factor), []).append(Entries(codes, table.weights))

    def table(self, model: Definition, factor: Factor) -> Entries:
        """Return the weight of each symbol, for each label of a factor's discrete variables."""
        return Entries.stacked(self._tables[model, factor])


def with_plain_terms(definition: Definition) -> Definition:
    """Return a model whose real variables have no terms that only discrete ones enter."""
    real = [name for name, family in definition.families.items() if not family.discrete]
    return written_out(definition, real)


class Side:
    """One of the models, as tables over unrolled nodes.

    Attributes:
        own: the variables and tracks to read that it has.
    """

    def __init__(self, definition: Definition, labels: Alphabets, symbols: Symbols) -> None:
        self.definition, self.template, self._symbols = definition, definition.template, symbols
        self._labels, self._tracks = labels, _tracks(definition)
        tracks = {track: range(size) for track, size in symbols.sizes.items()}
        steering = {track: own for track, own in tracks.items() if track.startswith("`")}
        # A model that has no use for a value yet must allow all its labels, so the few go first.
        ordered = dict(sorted(labels.items(), key=lambda item: len(item[1])))
        self.alphabets: Alphabets = {**steering, **ordered, **tracks}
        known = {*self.template.names, *self._tracks.values()}
        self.own = {name: own for name, own in self.alphabets.items() if name in known}
        self._table = cache(self._entries)

    def size(self, name: str) -> int:
        return len(self.alphabets[name]) if name in self.alphabets else self.definition.size(name)

    def scopes(self, length: int) -> Iterator[tuple[Factor, dict[Ref | str, Node]]]:
        """Yield each node's factor, with the node of each axis of its table; the child's last."""
        for node, factor in self.template.instances(length):
            t, track = node.position or 0, self._tracks.get(node.name)
            refs = [ref for ref in factor.refs if self.definition.families[ref.name].discrete]
            nodes = {ref: found for ref in refs if (found := ref.node(t, length))}
            if track == node.name:
                yield factor, {**nodes, _SYMBOL: node}  # type: ignore[dict-item]
            else:
                yield factor, {**({_SYMBOL: Node(track, t)} if track else {}), **nodes}  # type: ignore[dict-item]

    def tables(self, length: int) -> Iterator[tuple[Sequence[Node], Entries]]:
        """Yield the tables whose product is the weight of a sequence, each with its nodes."""
        definition, statics = self.definition, self.template.statics
        require_set(definition, self.template.factors_of_length(length))
        unused = {
            Node(n, None if n in statics else t) for n in self._symbols.sizes for t in range(length)
        }
        for factor, nodes in self.scopes(length):
            unused.discard(nodes.get(_SYMBOL))
            yield [*nodes.values()], self._table(factor).renamed(nodes)
        for node in unused:
            yield [node], Entries.dense([node], np.ones(1))
        for name in definition.end_weights:
            node = Node(name, None if name in statics else length - 1)
            yield [node], self._shared(Entries.dense([node], dense_end(definition, name)))

    def _entries(self, factor: Factor) -> Entries:
        if not is_discrete(self.definition, factor):
            return self._shared(self._symbols.table(self.definition, factor))
        table = entries_of(self.definition, factor)
        return self._shared(table.spread({_SYMBOL: 1}) if factor.name in self._tracks else table)

    def _shared(self, table: Entries) -> Entries:
        """Put the observed axes in the shared order, and keep only entries that can be read."""
        codes, kept = dict(table.codes), table.weights > 0
        for axis in (axis for axis in codes if axis != _SYMBOL and axis.name in self._labels):
            places = {label: code for code, label in enumerate(self._labels[axis.name])}
            order = np.array([places.get(label, -1) for label in self.definition.labels(axis.name)])
            codes[axis] = order[codes[axis]]
            kept &= codes[axis] >= 0
        return Entries(codes, table.weights).take(kept)


def _tracks(definition: Definition) -> dict[str, str]:
    """Return the track of each variable that has symbols. No variable can have a back quote."""
    written, numbers = definition.template.written, count()
    names = dict.fromkeys(f.name for f in written if not is_discrete(definition, f))
    return {n: f"`{next(numbers)}" if definition.families[n].discrete else n for n in names}


def _parts(model: Definition, factor: Factor) -> Iterator[tuple[Functions, Entries]]:
    """Yield a factor's functions, and a table with the place of one of them in each entry."""
    child = [factor.child] * model.families[factor.name].discrete
    axes, named = [*model.discrete_parents(factor), *child], design_of(model, factor).discrete
    for own in functions_of(model, factor):
        codes = unravel(own.configurations, [model.size(ref.name) for ref in axes])
        table = Entries.of([*axes, _SYMBOL], [*codes, np.arange(len(own.weights))], own.weights)
        yield _by_label(model, own, table, named)


def _by_label(
    model: Definition, own: Functions, table: Entries, refs: Sequence[Ref]
) -> tuple[Functions, Entries]:
    """Make a function of each of these for each label of some variables that they also read."""
    if not refs:
        return own, table
    table = table.spread({ref: model.size(ref.name) for ref in refs})
    numbers, firsts = table.numbered([_SYMBOL, *refs])
    old: Ints = table.codes[_SYMBOL][firsts]
    rows = np.column_stack([own.parameters[old], *(table.codes[ref][firsts] for ref in refs)])
    functions = Functions(own.kind, rows, own.configurations[old], own.weights[old])
    return functions, Entries(table.codes | {_SYMBOL: numbers}, table.weights)


def _tested(model: Definition, rule: Factor) -> Iterator[tuple[Functions, Entries]]:
    """Yield the cases of a rule. One that tests real values has the function that is 1 if so."""
    if drawn := [factor for factor in rule.sources if not is_discrete(model, factor)]:
        raise Unsupported(
            f"{drawn[0]} depends on real variables inside the rule {rule}, which same_distribution "
            "cannot take apart. Compare the models by divergence instead."
        )
    seen = dict(zip(rule.refs, from_child(rule).refs, strict=True))
    sizes = {ref: model.size(ref.name) for ref in rule.refs if model.families[ref.name].discrete}
    for case in model.cases(rule):
        named = [*dict.fromkeys(r for test in case.tests for r in references(test) if r in sizes)]
        tests = tuple(substituted(test, seen.__getitem__) for test in case.tests)
        kind = tests and (tests, tuple(model.labels(ref.name) for ref in named))
        own = Functions(kind, np.zeros((1, 1)), np.zeros(1, int), np.ones(1))
        table = case_entries(model, rule, case).spread({**sizes, _SYMBOL: 1})
        yield _by_label(model, own, table, named)
