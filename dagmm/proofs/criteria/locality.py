"""Rewriting a criterion's terms in all of S as terms in a few neighbouring states.

Given some outputs, the states are a Markov chain whose order can be read off the moral graph, and
an output depends only on the states that border its hidden neighbourhood there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache

from dagmm.definition import Definition
from dagmm.graph import Node, Template
from dagmm.proofs.criteria.expressions import (
    FIXED,
    OUTPUTS,
    STATES,
    WHOLE,
    Expression,
    Item,
    LogTerm,
    N,
    canonical,
    combine,
    indices,
    involves_states,
    log_probability,
)
from dagmm.proofs.criteria.roles import Roles
from dagmm.proofs.discrete import restrict

ALL_STATES, ALL_OUTPUTS = Item(STATES, WHOLE), Item(OUTPUTS, WHOLE)


class Localiser:
    """Rewrites terms under one model. `gaps` says whether the outputs have any."""

    def __init__(self, definition: Definition, roles: Roles, gaps: bool) -> None:
        self._definition, self._roles, self._gaps = definition, roles, gaps
        self.chain = cache(self._chain)

    def rewrite(self, expression: Expression) -> Expression | None:
        """Return an expression that ranks paths alike and is local, or None if there is none."""
        parts = []
        for term, coefficient in expression.items():
            if (local := self._term(term)) is None:
                return None
            parts.append((coefficient, local))
        return {term: c for term, c in combine(*parts).items() if involves_states(term)}

    def _term(self, term: LogTerm) -> Expression | None:
        """Return a term in neighbouring states only, or None if the model allows no such form."""
        rest = term - {ALL_STATES}
        if rest == term:
            places = {(i.clock, i.clock == FIXED and i.at < 0) for i in term if i.kind == STATES}
            return log_probability(term) if len(places) <= 1 else None
        if rest <= {ALL_OUTPUTS}:
            return self.chain(rest)
        prior, reach = self.chain(frozenset()), self._blanket()
        clocks = indices(rest)
        if prior is None or reach is None or [*{item.clock for item in rest}] != clocks[:1]:
            return None
        window = {Item(STATES, item.clock, item.at + step) for item in rest for step in reach}
        return combine((N, prior), (1, _conditional(rest, window)))

    def _chain(self, given: LogTerm) -> Expression | None:
        """Return log P(S | given) by the chain rule, if each state needs only a few before it."""
        roles = self._roles
        names = [roles.states, *roles.outputs] if given else [roles.states]
        seen = roles.outputs if given and not self._gaps else ()
        template = restrict(self._definition, names).template
        order = 0
        for nodes in _cliques(template, roles.states, seen):
            if nodes is None:
                return None
            times = [t or 0 for name, t in nodes if name == roles.states] or [0]
            order = max(order, max(times) - min(times))
        past = {Item(STATES, "i", -lag) for lag in range(1, order + 1)}
        return _conditional({Item(STATES, "i")}, {*past, *given})

    def _blanket(self) -> set[int] | None:
        """Return the offsets of the states that an output depends on, when no other is seen."""
        roles, offsets = self._roles, set()
        for nodes in _cliques(self._definition.template, roles.states, ()):
            if nodes is None:
                return None
            states = [t or 0 for name, t in nodes if name == roles.states]
            offsets |= {s - (t or 0) for name, t in nodes if name in roles.outputs for s in states}
        return offsets


def _conditional(items: Collection[Item], given: Collection[Item]) -> Expression:
    return canonical(combine((1, log_probability([*items, *given])), (-1, log_probability(given))))


def _cliques(template: Template, states: str, seen: Collection[str]) -> Iterator[set[Node] | None]:
    """Yield the nodes of each factor left once the hidden ones are summed out, at each length.

    A None stands for one that spreads with the length. Lengths go on until those that do not
    spread have shown every shape, at either end and in the middle.
    """
    import networkx as nx

    widest = 2 * template.horizon * len(template.names)
    known = {*seen, *template.inputs}
    for length in range(2 * widest, 0, -1):
        graph = nx.Graph()
        scopes = {
            number: {n for n in (node, *template.parents(node, length)) if n.name not in known}
            for number, (node, _) in enumerate(template.instances(length))
        }
        graph.add_nodes_from(scopes)
        graph.add_edges_from(
            (i, n) for i, scope in scopes.items() for n in scope if n.name != states
        )
        for component in nx.connected_components(graph):
            nodes = set().union(*(scopes[i] for i in component if i in scopes))
            times = [t for _, t in nodes if t is not None] or [0]
            yield nodes if max(times) - min(times) <= widest else None
