"""Networks and their tables, to and from pgmpy."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from dagmm.definition import Definition
from dagmm.errors import ParameterError, Unsupported
from dagmm.families import Categorical
from dagmm.graph import Node
from dagmm.network.structure import Structure
from dagmm.potentials import WeightTable
from dagmm.support.arrays import Floats
from dagmm.support.extras import require_extra

_SLACK = 0.01  # what pgmpy itself allows in a distribution's sum


def library() -> Any:
    """Import pgmpy, which is optional."""
    require_extra("pgmpy", "Exchange with pgmpy")
    import pgmpy.factors.discrete
    import pgmpy.models

    return pgmpy


def read_cpd(cpd: Any, labels: Mapping[Any, Sequence[Hashable]]) -> WeightTable:
    """Return a CPD's table with the child last, the labels in order, and sums of exactly 1."""
    child, *parents = cpd.variables
    values = np.asarray(cpd.values, float)
    for axis, variable in enumerate(cpd.variables):
        own, wanted = list(cpd.state_names[variable]), labels.get(variable, ())
        if set(own) != set(wanted):
            raise ParameterError(
                f"The CPD of {child} gives {variable} the states {own}, but its own CPD gives "
                f"{list(wanted)}. Give every variable a CPD, and the same state_names throughout."
            )
        if own != list(wanted):
            values = values.take([own.index(label) for label in wanted], axis)
    sums = values.sum(axis=0)
    if not (values.min() >= 0 and abs(sums - 1).max() <= _SLACK):
        raise ParameterError(
            f"The columns of the CPD of {child} must be probabilities summing to 1."
        )
    return WeightTable((*parents, child), np.moveaxis(values / sums, 0, -1))


def write_cpd(variables: Sequence[Any], labels: Sequence[Any], table: Floats) -> Any:
    """Return the CPD of a table whose last variable is the child."""
    *parents, child = variables
    # A silent label's rows may be empty. They are never reached, but pgmpy wants them to sum to 1.
    table = np.where(table.any(-1, keepdims=True), table, 1 / table.shape[-1])
    return library().factors.discrete.TabularCPD(
        child,
        table.shape[-1],
        table.reshape(-1, table.shape[-1]).T.copy(),
        parents or None,
        list(table.shape[:-1]) or None,
        {variable: list(own) for variable, own in zip(variables, labels, strict=True)},
    )


def refuse_end(definition: Definition | None) -> None:
    if definition and (ends := list(definition.end_weights)):
        raise Unsupported(
            f"pgmpy has no place for the `end` of {ends[0]!r}. Export a model without it, and give "
            "it as evidence on the last position."
        )


def from_pgmpy(network: Any) -> Structure:
    pgmpy = library()
    if not isinstance(network, pgmpy.models.DiscreteBayesianNetwork):
        raise Unsupported(
            f"Network.from_pgmpy takes a DiscreteBayesianNetwork, not a {type(network).__name__}. "
            "For a DynamicBayesianNetwork, use dagmm.from_pgmpy."
        )
    cpds = {cpd.variable: cpd for cpd in network.cpds}
    for title in network.nodes:
        tabular = isinstance(cpds.get(title), pgmpy.factors.discrete.TabularCPD)
        if not tabular or set(cpds[title].variables[1:]) != set(network.predecessors(title)):
            raise ParameterError(
                f"The node {title!r} needs a TabularCPD over its parents. Add one."
            )
    labels = {title: cpds[title].state_names[title] for title in network.nodes}
    nodes = {title: Node(f"node{number}", 0) for number, title in enumerate(labels)}
    tables = {}
    for title, node in nodes.items():
        titles, values = read_cpd(cpds[title], labels)
        tables[node] = WeightTable(tuple(nodes[other] for other in titles), values)
    families = {nodes[title].name: Categorical(own) for title, own in labels.items()}
    return Structure(families, tables=tables, titles={node: title for title, node in nodes.items()})


def to_pgmpy(structure: Structure, graph: Any) -> Any:
    import networkx as nx

    refuse_end(structure.definition)
    network = library().models.DiscreteBayesianNetwork()
    network.add_nodes_from(graph)
    # pgmpy's own adders search the whole network each time, and these parts are known to be sound.
    nx.DiGraph.add_edges_from(network, graph.edges)
    for node in structure.nodes():
        nodes: Any
        nodes, values = structure.filled(node)
        labels = [structure.families[other.name].labels for other in nodes]
        network.cpds.append(write_cpd([*map(structure.title, nodes)], labels, values))
    return network
