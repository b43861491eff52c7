"""Brute force: the whole joint table of one short sequence. It shares no code with dagmm.

A `Spec` holds a model as plain Python, with its own reading of the boundary rule, and reaches dagmm
only through the public interface. An `Enumeration` answers queries by summing the table.
"""

import itertools
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

import dagmm


class Ref(NamedTuple):
    """`kind` is "t" for x[t+at], "position" for x[at], or "static"."""

    name: str
    kind: str = "static"
    at: int = 0

    def __str__(self):
        return self.name + {"t": f"[t{self.at:+d}]", "position": f"[{self.at}]", "static": ""}[
            self.kind
        ].replace("t+0", "t")

    def node(self, t, length):
        """(name, position), with position None for a static; None outside the sequence."""
        if self.kind == "static":
            return (self.name, None)
        position = t + self.at if self.kind == "t" else self.at + length * (self.at < 0)
        return (self.name, position) if 0 <= position < length else None


def text(child, parents):
    return f"P({child} | {', '.join(map(str, parents))})" if parents else f"P({child})"


@dataclass
class Variable:
    """`size` is None for a real variable. `end` maps labels to weights."""

    size: int | None
    static: bool = False
    input: bool = False
    start: list | None = None
    end: dict | None = None

    def declaration(self):
        if self.input:
            return dagmm.Input(list(range(self.size))) if self.size else dagmm.Input()
        if self.size is None:
            return dagmm.Gaussian()
        if self.start or self.end:
            return dagmm.Categorical(self.size, start=self.start, end=self.end)
        return self.size


@dataclass
class Spec:
    """`written` maps a child to its parents. `params` maps (child, sorted parents) to values."""

    variables: dict
    written: dict
    params: dict = field(default_factory=dict)

    @property
    def formula(self):
        return " ".join(text(*factor) for factor in self.written.items())

    def model(self):
        declared = {name: variable.declaration() for name, variable in self.variables.items()}
        model = dagmm.Model(self.formula, declared)
        for factor, value in self.params.items():
            model.params[text(*factor)] = value
        return model

    def nodes(self, length):
        """The modelled nodes of a sequence."""
        return [
            (name, t)
            for name, variable in self.variables.items()
            if not variable.input
            for t in ([None] if variable.static else range(length))
        ]

    def factor(self, node, length):
        """The boundary rule: the (child, sorted parents) that govern a node."""
        name, t = node[0], node[1] or 0
        choices = Ref(name, "position", t), Ref(name, "position", t - length)
        child = next(c for c in (*choices, Ref(name, "t"), Ref(name)) if c in self.written)
        kept = [parent for parent in self.written[child] if parent.node(t, length)]
        lost = [parent for parent in self.written[child] if parent not in kept]
        if lost and child.kind != "static":
            only_leads = all(parent.kind == "t" and parent.at > 0 for parent in lost)
            at = t - length if only_leads else t
            if child.kind == "position" and child.at < 0:
                kept = [
                    Ref(p.name, "position", p.node(t, length)[1]) if p.kind == "position" else p
                    for p in kept
                ]
            kept = [Ref(p.name, "position", at + p.at) if p.kind == "t" else p for p in kept]
            child = Ref(name, "position", at)
        return child, tuple(sorted(set(kept)))

    def parents(self, node, length):
        return [parent.node(node[1] or 0, length) for parent in self.factor(node, length)[1]]

    def order(self, length):
        """The modelled nodes, parents first, or None if they have a cycle."""
        graph = {node: self.parents(node, length) for node in self.nodes(length)}
        try:
            return [node for node in TopologicalSorter(graph).static_order() if node in graph]
        except CycleError:
            return None

    def conditional(self, node, length, values):
        """A node's probabilities, or its (mean, variance). `values` maps its parents to arrays."""
        params = self.params[self.factor(node, length)]
        parents = self.parents(node, length)
        index = tuple(values[p] for p in parents if self.variables[p[0]].size)
        reals = np.array([values[p] for p in parents if not self.variables[p[0]].size])
        if not isinstance(params, dict):
            return params[index]
        if "mean" in params:
            return params["mean"][index], params["cov"][index]
        linear = params["intercept"][index] + params["slope"][index] @ reals
        if "cov" in params:
            return linear, params["cov"][index]
        return np.exp(linear) / np.exp(linear).sum(axis=-1, keepdims=True)


def log(weights):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(weights, dtype=float))


class Enumeration:
    """Every assignment to the discrete nodes of one sequence, with its weight.

    `data` maps names to one value a row (NaN for a gap), and `soft` to (rows, K) weights.
    `upto=t` means that the rows after t are blank, though the length, inputs and `end` still hold.
    """

    def __init__(self, spec, length, data, soft=None):
        self.spec, self.length = spec, length
        discrete = [node for node in spec.nodes(length) if self.size(node)]
        grid = np.array([*itertools.product(*(range(self.size(node)) for node in discrete))])
        self.values = dict(zip(discrete, grid.T, strict=True))
        self.prior, self.rows = np.zeros(len(grid)), np.zeros((length, len(grid)))
        for name, column in data.items():
            variable = spec.variables[name]
            for t in [None] if variable.static else range(length):
                value = column[t or 0]
                if variable.input or not variable.size:
                    self.values[name, t] = int(value) if variable.size else value
                elif not np.isnan(value):
                    self.rows[t or 0] += log(self.values[name, t] == value)
        for name, weights in (soft or {}).items():
            for t in range(length):
                self.rows[t] += log(weights[t])[self.values[name, t]]
        for node in spec.nodes(length):
            self._multiply(node)

    def size(self, node):
        return self.spec.variables[node[0]].size

    def _multiply(self, node):
        value, size = self.values.get(node, np.nan), self.size(node)
        if size:
            table = self.spec.conditional(node, self.length, self.values)
            self.prior += log((table * np.eye(size)[value]).sum(axis=-1))
            if (end := self.spec.variables[node[0]].end) and node[1] == self.length - 1:
                self.prior += log([end.get(label, 0) for label in range(size)])[value]
        elif not np.isnan(value):
            mean, variance = self.spec.conditional(node, self.length, self.values)
            self.rows[node[1] or 0] -= (
                (value - mean) ** 2 / variance + np.log(2 * np.pi * variance)
            ) / 2

    def log_weights(self, upto=None):
        return self.prior + self.rows[: None if upto is None else upto + 1].sum(axis=0)

    def log_likelihood(self, upto=None):
        return np.logaddexp.reduce(self.log_weights(upto))

    def steps(self):
        """Each row's log probability given the earlier rows."""
        return np.diff([0, *(self.log_likelihood(t) for t in range(self.length))])

    def log_joint(self, nodes, upto=None):
        """log P(nodes, data), with an axis for each node."""
        table = np.full([self.size(node) for node in nodes], -np.inf)
        np.logaddexp.at(table, tuple(self.values[node] for node in nodes), self.log_weights(upto))
        return table

    def posterior(self, nodes, upto=None):
        return np.exp(self.log_joint(nodes, upto) - self.log_likelihood(upto))

    def nodes(self, *names):
        return [node for name in names for node in self.spec.nodes(self.length) if node[0] == name]

    def smooth(self, name):
        return np.array([self.posterior([node]) for node in self.nodes(name)])

    def filter(self, name):
        return np.array([self.posterior([node], upto=node[1]) for node in self.nodes(name)])
