"""Ready-made models. Each is a declaration: none has inference code of its own.

The hidden state is `s` and the output `o`. `states` is a count or a list of labels. `outputs` is
either of those or a family; without it, `fit` learns the output's labels from the data.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from dagmm.families import Categorical, Family, Gaussian, Input
from dagmm.model import Model
from dagmm.support.arguments import check_count
from dagmm.support.limits import MAX_OFFSET, check_entries

StateLabels = int | Sequence[Hashable]
Outputs = StateLabels | Family | None

_EMISSION = "P(o[t] | s[t])"
_STANDARD = f"P(s[t] | s[t-1]) {_EMISSION}"


def standard(states: StateLabels, outputs: Outputs = None) -> Model:
    """The classical HMM."""
    return _declare(_STANDARD, s=states, o=outputs)


def left_to_right(states: StateLabels, outputs: Outputs = None) -> Model:
    """An HMM that starts in its first state, and then stays or moves on by one."""
    return _declare(_STANDARD, s=Categorical(states, allowed="left-to-right"), o=outputs)


def state_dependent(states: StateLabels, outputs: Outputs = None) -> Model:
    """Outputs that depend on the previous state too (Xue and Titterington's equation 22)."""
    return _declare("P(s[t] | s[t-1]) P(o[t] | s[t], s[t-1])", s=states, o=outputs)


def state_dependent_reversed(states: StateLabels, outputs: Outputs = None) -> Model:
    """The output-dependent form of `state_dependent` (equation 23)."""
    return _declare("P(o[t] | s[t-1]) P(s[t] | s[t-1], o[t])", s=states, o=outputs)


def output_dependent(states: StateLabels, outputs: Outputs = None) -> Model:
    """Li's HMMSDO: transitions that depend on the previous output (equation 24)."""
    return _declare(f"P(s[t] | s[t-1], o[t-1]) {_EMISSION}", s=states, o=outputs)


def output_dependent_reversed(states: StateLabels, outputs: Outputs = None) -> Model:
    """The state-dependent form of `output_dependent` (equation 25)."""
    return _declare("P(s[t] | s[t-1]) P(o[t-1] | s[t], s[t-1])", s=states, o=outputs)


def higher_order(states: StateLabels, outputs: Outputs = None, *, order: int = 2) -> Model:
    """An HMM whose state depends on the last `order` states."""
    return _declare(f"P(s[t] | {_lags('s', order)}) {_EMISSION}", s=states, o=outputs)


def autoregressive(states: StateLabels, outputs: Outputs = None, *, order: int = 1) -> Model:
    """A switching regression on the last `order` outputs, which are Gaussian unless declared.

    The first `order` outputs are conditioned on.
    """
    return Model(
        f"P(s[t] | s[t-1]) P(o[t] | s[t], {_lags('o', order)})",
        {"s": states, "o": Gaussian() if outputs is None else outputs},
        condition_on={"o": order},
    )


def input_output(
    states: StateLabels, outputs: Outputs = None, *, inputs: StateLabels | None = None
) -> Model:
    """An HMM whose transitions and outputs depend on `u`: real, or with the labels `inputs`."""
    formula = "P(s[t] | s[t-1], u[t]) P(o[t] | s[t], u[t])"
    return _declare(formula, s=states, o=outputs, u=Input(inputs))


def factorial(states: StateLabels, outputs: Outputs = None, *, chains: int = 2) -> Model:
    """Independent chains `s1`, `s2`, ... that share one output."""
    names = [f"s{chain}" for chain in _count("chains", chains)]
    moves = " ".join(f"P({name}[t] | {name}[t-1])" for name in names)
    now = ", ".join(f"{name}[t]" for name in names)
    return _declare(f"{moves} P(o[t] | {now})", **dict.fromkeys(names, states), o=outputs)


def coupled(states: StateLabels, outputs: Outputs = None, *, chains: int = 2) -> Model:
    """Chains `s1`, `s2`, ... in a row, with outputs `o1`, `o2`, ... Each follows its neighbours."""
    row = _count("chains", chains)
    factors = []
    variables: dict[str, Outputs] = {}
    for i in row:
        before = ", ".join(f"s{j}[t-1]" for j in (i, i - 1, i + 1) if j in row)
        factors.append(f"P(s{i}[t] | {before}) P(o{i}[t] | s{i}[t])")
        variables |= {f"s{i}": states, f"o{i}": outputs}
    return _declare(" ".join(factors), **variables)


def hierarchical(states: StateLabels, outputs: Outputs = None, *, substates: int = 2) -> Model:
    """Two levels: each state `s` runs a chain `sub` of its own, and moves when that chain exits.

    `next` is the substate to come, or the extra label `substates` for the exit.
    """
    size = _size(states)
    check_entries(size**2 * len(_count("substates", substates)), "A table", "Use fewer states.")
    exits = np.arange(substates + 1) == substates
    stay_or_exit = np.eye(size, dtype=bool)[:, None] | exits[:, None]
    follow_or_enter = np.eye(substates + 1, substates, dtype=bool) | exits[:, None]
    return _declare(
        "P(s[t] | s[t-1], next[t-1]) P(sub[t] | s[t], next[t-1]) "
        "P(next[t] | s[t], sub[t]) P(o[t] | s[t], sub[t])",
        s=Categorical(states, allowed=stay_or_exit),
        sub=Categorical(substates, allowed=follow_or_enter),
        next=Categorical(substates + 1, auxiliary=True),
        o=outputs,
    )


def explicit_duration(
    states: StateLabels, outputs: Outputs = None, *, max_duration: int = 10
) -> Model:
    """A semi-Markov model. `d` counts a stay down to 1, and then the state changes.

    The rows of `P(d[t] | s[t], d[t-1])` for `d[t-1] = 1` are the states' duration distributions.
    The first and the last stay may be cut short.
    """
    size, durations = _size(states), _count("max_duration", max_duration, 10_000)
    check_entries(size * max_duration * max(size, max_duration), "A table", "Use fewer states.")
    ends = (np.array(durations) == 1)[:, None]
    same, counts_down = np.eye(size, dtype=bool)[:, None], np.eye(max_duration, k=-1, dtype=bool)
    return _declare(
        f"P(s[t] | s[t-1], d[t-1]) P(d[t] | s[t], d[t-1]) {_EMISSION}",
        s=Categorical(states, allowed=np.where(ends, ~same | (size == 1), same)),
        d=Categorical(list(durations), allowed=counts_down | ends, auxiliary=size > 1),
        o=outputs,
    )


def mixture(states: StateLabels, outputs: Outputs = None, *, components: StateLabels = 2) -> Model:
    """A mixture of HMMs: the static `c` picks one for each sequence."""
    formula = "P(c) P(s[t] | c, s[t-1]) P(o[t] | c, s[t])"
    return _declare(formula, c=components, s=states, o=outputs)


def _declare(formula: str, **variables: Outputs) -> Model:
    return Model(formula, {name: kind for name, kind in variables.items() if kind is not None})


def _size(states: StateLabels) -> int:
    return len(Categorical(states).labels or ())


def _count(option: str, count: int, most: int = MAX_OFFSET) -> range:
    return range(1, check_count(option, count, most=most) + 1)


def _lags(name: str, order: int) -> str:
    return ", ".join(f"{name}[t-{lag}]" for lag in _count("order", order))
