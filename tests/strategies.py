"""Seeded random models with data, small enough for `tests.oracle` to enumerate.

Use `random_case(seed)` with `pytest.mark.parametrize`, or with Hypothesis's `integers()`.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tests.oracle import Enumeration, Ref, Spec, Variable

FEATURES = frozenset(
    [
        "leads",
        "statics",
        "positions",
        "inputs",
        "reals",
        "zeros",
        "start",
        "end",
        "gaps",
        "soft",
    ]
)
MAX_ASSIGNMENTS = 20_000
LONGEST = 7
SURELY_LONG = 16  # any cycle or boundary factor of these templates shows by this length


@dataclass
class Case:
    """A model and a long table: call `case.model.smooth(case.data, **case.options)`."""

    spec: Spec
    lengths: list
    data: dict
    soft: dict

    @cached_property
    def model(self):
        return self.spec.model()

    @property
    def hidden(self):
        return [name for name in self.spec.variables if name not in self.data]

    @property
    def options(self):
        return {"lengths": self.lengths, "hidden": self.hidden, "soft": self.soft or None}

    @property
    def discrete(self):
        return [name for name, v in self.spec.variables.items() if v.size and not v.input]

    @property
    def gappy(self):
        return [name for name, column in self.data.items() if np.isnan(column).any()]

    def sequence(self, index):
        """The same case with only one of its sequences."""
        rows = slice(sum(self.lengths[:index]), sum(self.lengths[: index + 1]))
        data, soft = ({k: v[rows] for k, v in part.items()} for part in (self.data, self.soft))
        return Case(self.spec, [self.lengths[index]], data, soft)

    @cached_property
    def enumerations(self):
        parts = map(self.sequence, range(len(self.lengths)))
        return [Enumeration(self.spec, part.lengths[0], part.data, part.soft) for part in parts]


def random_case(seed, without=()):
    """A random model with ragged data drawn from it. `without` lists `FEATURES` to leave out."""
    rng = np.random.default_rng([seed, 1])
    spec = random_spec(seed, without)
    longest = longest_length(spec)
    lengths = rng.permutation([longest, *rng.integers(1, longest + 1, rng.integers(4))]).tolist()
    drawn = [draw_sequence(spec, length, rng) for length in lengths]
    parents = {parent.name for refs in spec.written.values() for parent in refs}
    data, soft = {}, {}
    for name in rng.permutation(list(spec.variables)).tolist():
        variable = spec.variables[name]
        column = np.concatenate([sequence[name] for sequence in drawn])
        required = variable.input or (not variable.size and name in parents)
        spare = not required and any(not spec.variables[other].static for other in data)
        if spare and rng.random() < (0.7 if name in parents else 0.15):
            column[:] = np.nan
        elif not required and "gaps" not in without and rng.random() < 0.5:
            gaps = rng.random(len(column)) < 0.3
            gaps[0] = False
            starts = np.cumsum([0, *lengths[:-1]])
            column[np.repeat(gaps[starts], lengths) if variable.static else gaps] = np.nan
        if not np.isnan(column).all():
            data[name] = column
        softens = variable.size and not (variable.input or variable.static or "soft" in without)
        if softens and rng.random() < 0.15:
            soft[name] = rng.uniform(0.1, 3, (len(column), variable.size))
    return Case(spec, lengths, data, soft)


def random_spec(seed, without=()):
    """A random acyclic template with every parameter set."""
    assert set(without) <= FEATURES
    rng = np.random.default_rng([seed, 0])
    while True:
        features = {f for f in sorted(FEATURES) if rng.random() < 0.4 and f not in without}
        spec = _template(rng, features)
        if longest_length(spec) >= 3 and all(map(spec.order, range(1, SURELY_LONG + 1))):
            break
    for length in range(1, SURELY_LONG + 1):
        for node in spec.nodes(length):
            if (factor := spec.factor(node, length)) not in spec.params:
                spec.params[factor] = _parameters(spec, *factor, rng, "zeros" in features)
    return spec


def longest_length(spec):
    """The greatest length at which the joint table stays small."""
    return max(
        length
        for length in range(LONGEST + 1)
        if math.prod(spec.variables[name].size or 1 for name, _ in spec.nodes(length))
        <= MAX_ASSIGNMENTS
    )


def draw_sequence(spec, length, rng):
    """One sequence as float columns, drawn parents first and with no regard to `end`."""
    values = {
        (name, t): rng.integers(variable.size) if variable.size else rng.normal()
        for name, variable in spec.variables.items()
        if variable.input
        for t in (None, *range(length))
    }
    for node in spec.order(length):
        law = spec.conditional(node, length, values)
        discrete = spec.variables[node[0]].size
        values[node] = (
            rng.choice(len(law), p=law) if discrete else rng.normal(law[0], law[1] ** 0.5)
        )
    return {
        name: np.array([values[name, None if v.static else t] for t in range(length)], dtype=float)
        for name, v in spec.variables.items()
    }


def _template(rng, features):
    variables = {}
    if "inputs" in features:
        size = None if "reals" in features and rng.random() < 0.6 else 2
        variables["u"] = Variable(size, static="statics" in features and rng.random() < 0.3)
        variables["u"].input = True
    if "statics" in features:
        variables["m"] = Variable(int(rng.integers(2, 4)), static=True)
    for name in "abc"[: rng.choice([1, 2, 2, 2, 3, 3])]:
        variables[name] = Variable(int(rng.choice([1, 2, 3], p=[0.03, 0.72, 0.25])))
    if "statics" in features and "positions" in features and rng.random() < 0.4:
        variables["z"] = Variable(2, static=True)
    if "reals" in features:
        variables["y"] = Variable(None)

    written = {}
    for name, variable in variables.items():
        if variable.input:
            continue
        children = [Ref(name) if variable.static else Ref(name, "t")]
        if "positions" in features and not variable.static:
            places = [[], [], [], [0], [-1], [0, 1], [0, -1], [-2]][rng.integers(8)]
            children += [Ref(name, "position", at) for at in places]
        for child in children:
            written[child] = _parents(child, variables, rng, features)
    used = {ref.name for child, parents in written.items() for ref in (child, *parents)}
    variables = {name: variable for name, variable in variables.items() if name in used}

    for name, variable in variables.items():
        if name not in "abc":
            continue
        some = sorted(rng.permutation(variable.size)[: max(1, variable.size - 1)].tolist())
        parents = written[Ref(name, "t")]
        plain = all(variables[parent.name].size for parent in parents) and not any(
            child.name == name and child.kind == "position" for child in written
        )
        if "start" in features and plain and Ref(name, "t", -1) in parents:
            variable.start = some
        if "end" in features and rng.random() < 0.6:
            labels = some if rng.random() < 0.3 else range(variable.size)
            variable.end = {label: float(rng.uniform(0.1, 1)) for label in labels}
    return Spec(variables, written)


def _parents(child, variables, rng, features):
    """Up to three parents. Only earlier variables may stand at the same time or later."""
    names = list(variables)
    odds = {}
    for name, variable in variables.items():
        earlier = names.index(name) < names.index(child.name)
        if name == "y" != child.name:
            continue
        if variable.static:
            odds[Ref(name)] = 0.5 * earlier
            continue
        if child.kind == "t":
            odds[Ref(name, "t", -1)] = 0.8 if name == child.name != "y" else 0.25
            odds[Ref(name, "t", -2)] = 0.1
            odds[Ref(name, "t")] = 0.7 * earlier
            if "leads" in features:
                odds[Ref(name, "t", 1)] = 0.5 if earlier else 0.05 * (name != "y")
                odds[Ref(name, "t", 2)] = 0.15 * earlier
        if "positions" in features and name != "y":
            for at in (0, 1, -1, -2):
                odds[Ref(name, "position", at)] = (0.07 if child.kind == "t" else 0.25) * (
                    1 if earlier else 0.3
                )
    chosen = [ref for ref, chance in odds.items() if rng.random() < chance]
    return tuple(chosen[i] for i in rng.permutation(len(chosen))[:3])


def _parameters(spec, child, parents, rng, zeros):
    variable = spec.variables[child.name]
    sizes = [spec.variables[parent.name].size for parent in parents]
    shape, reals = tuple(filter(None, sizes)), sizes.count(None)
    if not variable.size:
        location = {"intercept" if reals else "mean": rng.normal(0, 2, shape)}
        slope = {"slope": rng.normal(0, 0.5, (*shape, reals))} if reals else {}
        return {**location, **slope, "cov": rng.uniform(0.3, 2, shape)}
    shape = (*shape, variable.size)
    if reals:
        return {"intercept": rng.normal(size=shape), "slope": rng.normal(size=(*shape, reals))}
    table = rng.uniform(0.05, 1, shape)
    if variable.start and child == Ref(child.name, "position", 0):
        table *= np.isin(range(variable.size), variable.start)
    if zeros:
        table *= (rng.random(shape) < 0.6) | (table == table.max(axis=-1, keepdims=True))
    return table / table.sum(axis=-1, keepdims=True)
