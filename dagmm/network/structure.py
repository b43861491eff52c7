"""A network as a value: a template at one length, and tables for the nodes that differ from it."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, cast

from dagmm.arrays import Floats
from dagmm.definition import Definition
from dagmm.errors import FormulaError, ParameterError, UnknownName, Unsupported
from dagmm.families import Family
from dagmm.graph import Factor, Node, parse_ref
from dagmm.inference.terms import logarithm
from dagmm.proofs.bayes import Table, flip
from dagmm.wording import choices, listing, show


@dataclass(frozen=True, eq=False)
class Structure:
    """Nodes, their parents and their tables. Nothing is stored for a node that the template covers.

    Attributes:
        definition: the template and its parameters. An imported network has none: it is one step,
            with a variable for each node.
        tables: each other node's table over its parents and itself. Values are None if unknown.
        titles: what the user calls each node of an imported network.
    """

    families: Mapping[str, Family]
    definition: Definition | None = None
    length: int = 1
    tables: Mapping[Node, Table] = field(default_factory=dict)
    titles: Mapping[Node, Hashable] = field(default_factory=dict)
    _places: dict[Node, Any] = field(default_factory=dict, init=False, repr=False)
    _logs: dict[Any, Floats] = field(default_factory=dict, init=False, repr=False)

    def nodes(self) -> Iterator[Node]:
        return self.definition.template.nodes(self.length) if self.definition else iter(self.titles)

    def unknown(self, known: Collection[Node]) -> list[Node]:
        """Return the discrete nodes other than `known`."""
        return [n for n in self.nodes() if n not in known and self.families[n.name].discrete]

    def title(self, node: Node) -> Hashable:
        return str(node) if self.definition else self.titles[node]

    def find(self, title: Any) -> Node:
        """Return the node called `s[3]`, `s[-1]`, `("s", 3)` or `c`, or by its imported name."""
        if self.definition is None:
            if isinstance(title, Hashable) and title in self._by_title:
                return self._by_title[title]
            raise UnknownName(f"There is no node {show(title)}. {choices(title, self._by_title)}")
        name, at = _name_and_position(title)
        fits = name in self.families and (at is None) == (name in self.definition.template.statics)
        if fits and -self.length <= (at or 0) < self.length:
            return Node(name, at and at % self.length)
        ends = [self.title(node) for node in islice(self.definition.template.nodes(1), 12)]
        raise UnknownName(
            f"There is no node {show(title)}. Name one as in {listing(ends)}, with a position "
            f"from 0 to {self.length - 1}."
        )

    def last(self, name: str) -> Node:
        """Return the node that a variable's `end` applies to."""
        static = self.definition and name in self.definition.template.statics
        return Node(name, None if static else self.length - 1)

    def factor(self, node: Node) -> Factor | None:
        """Return the template's factor for a node, whether or not a table replaces it."""
        return self._place(node)[0]

    def is_given(self, node: Node) -> bool:
        """Whether a node is only conditioned on."""
        return node not in self.tables and self.factor(node) is None

    def parents(self, node: Node) -> tuple[Any, ...]:
        return self.tables[node].axes[:-1] if node in self.tables else self._place(node)[1]

    def ancestors(self, nodes: Iterable[Node], cut: Collection[Node] = ()) -> dict[Node, None]:
        """Return `nodes` and their ancestors, as if the `cut` nodes had no parents."""
        found = dict.fromkeys(nodes)
        frontier = list(found)
        for node in frontier:
            for parent in () if node in cut else self.parents(node):
                if parent not in found:
                    found[parent] = None
                    frontier.append(parent)
        return found

    def table(self, node: Node) -> Table:
        """Return a node's table, with one axis for each distinct parent."""
        if node in self.tables:
            return self.tables[node]
        factor, definition = self.factor(node), self.definition
        if factor is None or definition is None or not definition.is_table(factor):
            raise Unsupported(
                f"{node} has no table, as it is real, has a real parent or is only conditioned on. "
                "This works on discrete nodes with discrete parents."
            )
        axes = (*self.parents(node), node)
        distinct = tuple(dict.fromkeys(axes))
        values: Any = definition.params.get(factor, {}).get("table")
        if values is not None and len(distinct) < len(axes):
            values = Table(axes, values).over(distinct)
        return Table(distinct, values)

    def filled(self, node: Node) -> Table:
        """Return a node's table, which must have its values."""
        table = self.table(node)
        if table.values is None:
            raise ParameterError(
                f"No parameters are set for {node}. Assign them in model.params, or call fit or "
                "randomize, before unrolling."
            )
        return table

    def logs(self, node: Node) -> tuple[tuple[Any, ...], Floats]:
        """Return a node's parents and itself, and the logarithm of its table."""
        factor, parents = self._place(node)
        shared = factor and node not in self.tables and len(set(parents)) == len(parents)
        if (key := factor if shared else node) not in self._logs:
            self._logs[key] = logarithm(self.filled(node).values)
        return (*parents, node) if shared else self.table(node).axes, self._logs[key]

    def reverse(self, parent: Node, child: Node) -> Structure:
        """Return the same joint with one edge reversed, each end taking the other's parents."""
        edge = f"{self.title(parent)} -> {self.title(child)}"
        if parent not in self.parents(child):
            have = listing(map(self.title, self.parents(child)))
            raise ParameterError(f"There is no edge {edge}. The parents of that child are: {have}.")
        if parent in self.ancestors(set(self.parents(child)) - {parent}):
            raise Unsupported(
                f"Reversing {edge} would close a cycle, as another path joins the two. "
                "Reverse the edges of that path first."
            )
        prior, likelihood = self.table(parent), self.table(child)
        if prior.values is None or likelihood.values is None:
            shared = dict.fromkeys(
                a for a in prior.axes + likelihood.axes if a not in (parent, child)
            )
            marginal = Table((*shared, child), cast(Floats, None))
            posterior = marginal._replace(axes=(*marginal.axes, parent))
        else:
            marginal, posterior = flip(prior, likelihood)
        return replace(self, tables={**self.tables, child: marginal, parent: posterior})

    @cached_property
    def all_tables(self) -> bool:
        """Whether every node has a table."""
        if not (definition := self.definition):
            return True
        given = definition.template.inputs or definition.template.condition_on
        return not given and all(family.discrete for family in self.families.values())

    def _place(self, node: Node) -> tuple[Factor | None, tuple[Node, ...]]:
        if self.definition is None:
            return None, ()
        if node not in self._places:
            factor, t = self.definition.template.factor_at(node, self.length), node.position or 0
            refs = factor.parents if factor else ()
            self._places[node] = factor, tuple([ref.node(t, self.length) for ref in refs])
        return self._places[node]

    @cached_property
    def _by_title(self) -> dict[Hashable, Node]:
        return {title: node for node, title in self.titles.items()}


def _name_and_position(title: Any) -> tuple[Any, int | None]:
    if isinstance(title, tuple) and len(title) == 2 and isinstance(title[0], str):
        name, at = title
        if at is None or hasattr(at, "__index__"):
            return name, at and int(at)
    if not isinstance(title, str):
        return None, None
    # The parser is too slow for evidence on every slice, so it sees only unusual spellings.
    name, _, index = title.partition("[")
    if index.endswith("]") and index[:-1].isdecimal() and len(index) < 12 and name.isidentifier():
        return name, int(index[:-1])
    try:
        ref = parse_ref(title)
    except FormulaError:
        return None, None
    return (None, None) if ref.relative else (ref.name, ref.at)
