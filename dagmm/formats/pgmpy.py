"""Exchange with pgmpy's `DynamicBayesianNetwork`, whose slice 0 starts and slice 1 repeats."""

from __future__ import annotations

from typing import Any

import numpy as np

from dagmm.errors import ParameterError, Unsupported
from dagmm.graph import Factor, Node, Ref
from dagmm.model import Model
from dagmm.network.exchange import library, read_cpd, refuse_end, write_cpd
from dagmm.network.structure import Structure
from dagmm.potentials import WeightTable


def from_pgmpy(dbn: Any) -> Model:
    """Return the model of a `DynamicBayesianNetwork`.

    A variable with no parent in the slice before needs a CPD in only one of the two slices.
    """
    if not isinstance(dbn, library().models.DynamicBayesianNetwork):
        raise Unsupported(
            f"dagmm.from_pgmpy takes a DynamicBayesianNetwork, not a {type(dbn).__name__}. "
            "For a DiscreteBayesianNetwork, use dagmm.Network.from_pgmpy."
        )
    names = list(dict.fromkeys(node[0] for node in dbn.nodes))
    cpds = {(cpd.variable[0], cpd.variable[1]): cpd for cpd in dbn.cpds}
    states = {name: cpd.state_names[cpd.variable] for (name, _), cpd in cpds.items()}
    labels = {(name, t): own for name, own in states.items() for t in (0, 1)}
    params = {}
    for name in names:
        parents = {(p[0], p[1] - child[1]) for p, child in dbn.edges if child[0] == name}
        same_slice = {parent for parent in parents if not parent[1]}
        for t, needed in (0, same_slice), (1, parents):
            cpd = cpds.get((name, t), cpds.get((name, 1 - t)))
            found = [(p[0], p[1] - cpd.variable[1]) for p in cpd.variables[1:]] if cpd else []
            if cpd is None or set(found) != needed:
                raise ParameterError(f"The node {(name, t)} needs a CPD over its parents. Add one.")
            refs = tuple(Ref(str(parent), offset, bool(t)) for parent, offset in found)
            params[Factor(Ref(str(name), 0, bool(t)), refs)] = read_cpd(cpd, labels).values
    formula = " ".join(map(str, _written(params)))
    model = Model(formula, {str(name): list(states[name]) for name in names})
    factors = model.definition.template.factors
    model.params = {str(factor): table for factor, table in params.items() if factor in factors}
    return model


def to_pgmpy(model: Model) -> Any:
    """Return the `DynamicBayesianNetwork` of a discrete model whose lags are all one step."""
    definition, template = model.definition, model.definition.template
    refuse_end(definition)
    if template.statics or template.head > 1 or template.tail:
        raise _too_rich("statics, leads, longer lags or later positions")
    two_slices = Structure(definition.families, definition, 2)
    dbn, cpds = library().models.DynamicBayesianNetwork(), []
    for name in template.names:
        first, later = (two_slices.filled(Node(name, t)) for t in (0, 1))
        # pgmpy copies every edge within a slice to the other slice.
        nodes: Any = later.axes
        same_slice = [Node(node.name, 0) for node in nodes if node.position]
        positional = any(ref.positional for ref in template.main_factor(name).parents)
        if positional or not set(first.axes) <= set(same_slice):
            raise _too_rich(f"the edges of {name}[0]")
        shape = [definition.size(node.name) for node in same_slice]
        first = WeightTable(tuple(same_slice), np.broadcast_to(first.over(same_slice), shape))
        _add_node(dbn, name)
        dbn.add_edges_from([(tuple(parent), (name, 1)) for parent in nodes[:-1]])
        for nodes, values in first, later:
            labels = [definition.families[node.name].labels for node in nodes]
            cpds.append(write_cpd([*map(tuple, nodes)], labels, values))
    dbn.add_cpds(*cpds)
    return dbn


def _written(params: dict[Factor, Any]) -> list[Factor]:
    """Return the factors, but for those of position 0 that the boundary rule supplies."""
    factors, written = list(params), []
    for first, later in zip(factors[::2], factors[1::2], strict=True):
        shifted = [Ref(ref.name, 0, True) for ref in first.refs]
        lagged = len(later.parents) > len(first.parents)
        if not lagged:
            own = WeightTable(tuple(shifted), params[first]).over(later.refs)
            written += [] if np.array_equal(own, params[later]) else [first]
        written.append(later)
    return written


def _add_node(dbn: Any, name: str) -> None:
    """Add a variable to both slices. pgmpy only puts a node in slice 1 along with an edge."""
    from pgmpy.base import DAG
    from pgmpy.models.DynamicBayesianNetwork import DynamicNode

    for t in (0, 1):
        DAG.add_node(dbn, DynamicNode(name, t))


def _too_rich(what: str) -> Unsupported:
    return Unsupported(
        f"A DynamicBayesianNetwork cannot hold {what}. Use model.unroll(n).to_pgmpy() instead."
    )
