"""Brute force for the proofs: a model's whole joint table, and criteria written out as loops.

It reads a model through its public interface only, but for `end`.
"""

import itertools
import re

import numpy as np

from tests.oracle import Ref, Spec, Variable

FORMULAS = {
    22: "P(s[t] | s[t-1]) P(o[t] | s[t], s[t-1])",
    23: "P(o[t] | s[t-1]) P(s[t] | s[t-1], o[t])",
    24: "P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t])",
    25: "P(s[t] | s[t-1]) P(o[t-1] | s[t], s[t-1])",
}


def _factor(text):
    refs = []
    for name, relative, at in re.findall(r"(\w+)(?:\[(t?)([+-]?\d*)\])?", text[2:]):
        refs.append(Ref(name, "t" if relative else "position" if at else "static", int(at or 0)))
    return refs[0], tuple(refs[1:])


def spec_of(model, like=None):
    """The oracle's view of a model. `like` is a spec that has its inputs and `end`."""
    written = dict(map(_factor, re.findall(r"P\(.*?\)", model.formula)))
    sizes = {name: len(labels) for name, labels in model.labels.items()}
    refs = [ref for child, parents in written.items() for ref in (child, *parents)]
    variables = {ref.name: Variable(sizes[ref.name], ref.kind == "static") for ref in refs}
    for name, variable in variables.items():
        variable.input = all(child.name != name for child in written)
        end = getattr(model.definition.families[name], "end", None)
        end = end if end is None or isinstance(end, dict) else dict.fromkeys(end, 1)
        variable.end = end and {k: end.get(label, 0) for k, label in enumerate(model.labels[name])}
    spec = Spec(like.variables if like else variables, written)
    for key in model.factors:
        child, parents = _factor(key)
        order = sorted(range(len(parents)), key=parents.__getitem__)
        table = model.params[key]
        if hasattr(table, "toarray"):
            table = table.toarray().reshape([sizes[ref.name] for ref in (*parents, child)])
        spec.params[child, tuple(sorted(parents))] = table.transpose(*order, -1)
    return spec


def joint(spec, length, names=None):
    """The weight of every sequence, with an axis for each node of `names` and of the inputs."""
    every = {
        name: [(name, t) for t in ([None] if variable.static else range(length))]
        for name, variable in spec.variables.items()
    }
    axes = {node: axis for axis, node in enumerate(itertools.chain(*every.values()))}
    operands = [x for n in axes for x in (np.ones(spec.variables[n[0]].size), [axes[n]])]
    for node in spec.nodes(length):
        scope = [axes[n] for n in (*spec.parents(node, length), node)]
        operands += [spec.params[spec.factor(node, length)], scope]
        variable = spec.variables[node[0]]
        if variable.end and node[1] in (None, length - 1):
            operands += [[variable.end.get(k, 0) for k in range(variable.size)], [axes[node]]]
    inputs = [name for name, variable in spec.variables.items() if variable.input]
    kept = dict.fromkeys([*inputs, *(names or sorted(spec.variables))])
    return np.einsum(*operands, [axes[n] for name in kept for n in every[name]], optimize=True)


class Logs:
    """Log probabilities of one S and O under a table with the axes s[0..n-1], o[0..n-1]."""

    def __init__(self, table, states, outputs):
        self.table, self.values, self.n = table / table.sum(), (*states, *outputs), len(states)
        self.S, self.O = list(range(self.n)), list(range(self.n, 2 * self.n))

    def s(self, *times):
        return [t for t in times if 0 <= t < self.n]

    def o(self, *times):
        return [self.n + t for t in self.s(*times)]

    def __call__(self, axes, given=None):
        if given is not None:
            return self(axes + given) - self(given)
        shown = (
            v if a in axes and v is not None else slice(None) for a, v in enumerate(self.values)
        )
        return np.log(self.table[tuple(shown)].sum())

    def each(self, term):
        return sum(term(i) for i in range(self.n))


CRITERIA = {
    1: ("log P(S | O)", lambda p: p(p.S, p.O)),
    5: (
        "log P(S) + sum_i log P(o[i] | s[i])",
        lambda p: p(p.S) + p.each(lambda i: p(p.o(i), p.s(i))),
    ),
    8: (
        "log P(S) + sum_i log P(s[i] | O) - sum_i log P(s[i])",
        lambda p: p(p.S) + p.each(lambda i: p(p.s(i), p.O) - p(p.s(i))),
    ),
    11: ("log P(S) + sum_i log P(O | s[i])", lambda p: p(p.S) + p.each(lambda i: p(p.O, p.s(i)))),
    14: ("log P(S) + sum_i log P(o[i] | S)", lambda p: p(p.S) + p.each(lambda i: p(p.o(i), p.S))),
    17: (
        "(1 - n) log P(S) + sum_i log P(S | o[i])",
        lambda p: (1 - p.n) * p(p.S) + p.each(lambda i: p(p.S, p.o(i))),
    ),
    20: (
        "log P(S) + sum_i sum_j log P(o[j] | s[i])",
        lambda p: p(p.S) + p.each(lambda i: p.each(lambda j: p(p.o(j), p.s(i)))),
    ),
    21: (
        "log P(S) + sum_i sum_j log P(s[i] | o[j]) - n sum_i log P(s[i])",
        lambda p: p(p.S) + p.each(lambda i: p.each(lambda j: p(p.s(i), p.o(j))) - p.n * p(p.s(i))),
    ),
    "mpm": ("sum_i log P(s[i] | O)", lambda p: p.each(lambda i: p(p.s(i), p.O))),
    "short": (
        "log P(S) + sum_i log P(s[i] | O)",
        lambda p: p(p.S) + p.each(lambda i: p(p.s(i), p.O)),
    ),
    "window": (
        "sum_k (0.5 log P(s[k] | s[k-2]) + log P(o[k] | s[k], s[k+1]) / n) + 2",
        lambda p: 2 + p.each(lambda i: p(p.s(i), p.s(i - 2)) / 2 + p(p.o(i), p.s(i, i + 1)) / p.n),
    ),
    "ends": (
        "log P(s[0], s[1] | O) + sum_i log P(s[i] | o[0]) + sum_j log P(o[j] | s[-1])",
        lambda p: p(p.s(0, 1), p.O) + p.each(lambda i: p(p.s(i), p.o(0)) + p(p.o(i), p.s(p.n - 1))),
    ),
    "pairs": (
        "log P(S, O) - 0.1 sum_i sum_j MI(s[i], s[j])",
        lambda p: (
            p(p.S + p.O) - 0.1 * p.each(lambda i: p.each(lambda j: p(p.s(i), p.s(j)) - p(p.s(i))))
        ),
    ),
}


def information(p, a, b):
    return p(a, b) - p(a)


ASSUMPTIONS = {
    2: (
        "log P(O | S) = sum_i log P(o[i] | S)",
        lambda p: p(p.O, p.S) - p.each(lambda i: p(p.o(i), p.S)),
    ),
    4: (
        "sum_i log P(o[i] | S) = sum_i log P(o[i] | s[i])",
        lambda p: p.each(lambda i: p(p.o(i), p.S) - p(p.o(i), p.s(i))),
    ),
    6: (
        "MI(S, O) = sum_i MI(s[i], O)",
        lambda p: information(p, p.S, p.O) - p.each(lambda i: information(p, p.s(i), p.O)),
    ),
    12: (
        "MI(S, O) = sum_i MI(S, o[i])",
        lambda p: information(p, p.S, p.O) - p.each(lambda i: information(p, p.S, p.o(i))),
    ),
    18: (
        "MI(S, O) = sum_i sum_j MI(s[i], o[j])",
        lambda p: (
            information(p, p.S, p.O)
            - p.each(lambda i: p.each(lambda j: information(p, p.s(i), p.o(j))))
        ),
    ),
    "local": (
        "MI(S, O) = sum_i MI(s[i], o[i])",
        lambda p: information(p, p.S, p.O) - p.each(lambda i: information(p, p.s(i), p.o(i))),
    ),
}


def value(function, table, states, outputs):
    """A criterion's score, which is -inf where P(S) or any other probability in it is 0."""
    logs = Logs(table, states, outputs)
    with np.errstate(divide="ignore", invalid="ignore"):
        score = function(logs)
        return score if np.isfinite(score + logs(logs.S)) else -np.inf


def scores(function, table, outputs):
    """The score of every path."""
    paths = np.ndindex(table.shape[: len(outputs)])
    return {path: value(function, table, path, outputs) for path in paths}
