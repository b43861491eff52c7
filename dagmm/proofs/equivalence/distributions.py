"""Whether two discrete models give the same probabilities, at every length."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dagmm import inference
from dagmm.data import Dataset
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.errors import ParameterError, Unsupported
from dagmm.proofs.discrete import check_discrete, definition_of, restrict
from dagmm.proofs.equivalence.automaton import Alphabets, build, loop_position
from dagmm.proofs.equivalence.spans import TOLERANCE, Word, differences
from dagmm.proofs.verdict import Verdict
from dagmm.support.arguments import one_or_several
from dagmm.support.wording import listing

LabelColumns = dict[str, list[Hashable]]


# NumPy's and SciPy's threads get in each other's way on these many small factorisations.
@threadpool_limits.wrap(1, "blas")
def same_distribution(a: Any, b: Any, over: str | Iterable[str] | None = None) -> Verdict:
    """Decide whether two discrete models give every sequence the same probability.

    Labels are matched by value, and `end` weights count as they do in `log_likelihood`. Relative
    differences under 1e-11 a position are taken for rounding. A false verdict's `witness` is a
    shortest sequence on which the two differ, as a pandas table.

    Args:
        over: the variables to compare, summing out the rest; by default all. Inputs are given.
    """
    whole = [definition_of(a), definition_of(b)]
    names = _compared(whole, over)
    models = [restrict(definition, names) for definition in whole]
    for model in models:
        check_discrete(model, "same_distribution")
    alphabets, shared = _alphabets(models, names)
    loop, length = loop_position(models, alphabets)
    unset = [n for n in range(1, length - 1) if not any(_covers(model, n) for model in models)]
    searches = [(n, None) for n in range(1, length - 1) if n not in unset] + [(length, loop)]
    subject = f"distribution of {', '.join(names)}"
    found = next(_witnesses(models, alphabets, searches), None)
    if found is None:
        reasons = [
            "The two agree on sequences whose messages span all others, so by linearity on all.",
            f"Relative differences under {TOLERANCE:g} a position count as rounding.",
        ]
        if unset:
            reasons.append(f"Neither model has parameters for the lengths {listing(unset)}.")
        return Verdict(True, f"the same {subject} at every length.", tuple(reasons))
    if shared != alphabets and all(shared.values()):  # prefer one that both models can read
        readable = next(_witnesses(models, shared, searches), found)
        found = readable if _length(readable[0]) == _length(found[0]) else found
    return _refutation(whole, subject, *found)


def _compared(models: Sequence[Definition], over: str | Iterable[str] | None) -> list[str]:
    """Return the variables to compare: `over`, or else all, which the models must share."""
    first, second = (model.template.modelled for model in models)
    if over is None and set(first) != set(second):
        raise ParameterError(
            f"The models have factors for different variables: {listing(first)} against "
            f"{listing(second)}. Name those to compare, as in "
            f"over={[name for name in first if name in second]}."
        )
    names = list(first) if over is None else one_or_several(over)
    if not names:
        raise ParameterError("`over` is empty. Name the variables to compare.")
    return names


def _alphabets(models: Sequence[Definition], names: list[str]) -> tuple[Alphabets, Alphabets]:
    """Return for each variable to read the labels that either model has, and that both have."""
    templates = [model.template for model in models]
    inputs = [name for template in templates for name in sorted(template.inputs)]
    either, both = {}, {}
    for name in dict.fromkeys([*inputs, *names]):
        having = [model for model in models if name in model.families]
        if len({(name in m.template.inputs, name in m.template.statics) for m in having}) > 1:
            raise Unsupported(
                f"{name!r} is an input, or static, in only one of the models, so they describe "
                "different data. Declare it alike in both."
            )
        labels = [model.families[name].labels or () for model in having]
        either[name] = list(dict.fromkeys([*labels[0], *labels[-1]]))
        common = set(labels[0]).intersection(labels[-1])
        both[name] = [label for label in either[name] if label in common]
        if name in inputs and both[name] != either[name]:
            raise Unsupported(f"The input {name!r} has different labels. Declare the same in both.")
    for name in (n for template in templates for n, k in template.condition_on.items() if k):
        if name not in either:
            raise Unsupported(
                f"The first values of {name!r} are conditioned on, so it cannot be summed out. "
                "Add it to `over`."
            )
    return either, both


def _covers(model: Definition, length: int) -> bool:
    return all(factor in model.params for factor in model.template.factors_of_length(length))


def _witnesses(
    models: Sequence[Definition], alphabets: Alphabets, searches: Sequence[tuple[int, int | None]]
) -> Iterator[tuple[LabelColumns, list[float]]]:
    """Yield the sequences that the search suspects and scoring, safe from underflow, confirms."""
    for length, loop in searches:
        for word in differences(build(models, alphabets, length, loop)):
            columns = _spelt(word, alphabets)
            first, second = scores = [_score(model, columns) for model in models]
            if first != second and abs(first - second) > TOLERANCE * _length(columns) / 2:
                yield columns, scores


def _spelt(word: Word, alphabets: Alphabets) -> LabelColumns:
    """Return the sequence that a route through the automaton reads."""
    length, t = sum(move.closes for move, _ in word), 0
    columns: LabelColumns = {name: [None] * length for name in alphabets}
    for move, value in word:
        if move.reads:
            name, position = move.reads
            if position is None:
                columns[name] = [alphabets[name][value]] * length
            else:
                columns[name][position if position < 0 else t] = alphabets[name][value]
        t += move.closes
    return columns


def _length(columns: LabelColumns) -> int:
    return max(map(len, columns.values()))


def _score(model: Definition, columns: LabelColumns) -> float:
    """Return a sequence's log-likelihood by the engine, as a check on the automaton."""
    coded = {}
    for name in columns.keys() & model.families.keys():
        codes = {label: code for code, label in enumerate(model.families[name].labels or ())}
        if not all(label in codes for label in columns[name]):
            return -np.inf
        coded[name] = np.array([codes[label] for label in columns[name]])
    dataset = Dataset(np.array([0, _length(columns)]), coded)
    return float(inference.log_likelihood(model, dataset, Method("einsum"))[0])


def _refutation(
    models: Sequence[Definition], subject: str, columns: LabelColumns, scores: list[float]
) -> Verdict:
    """Return the verdict that shows a sequence which the models score differently."""
    import pandas as pd

    length = _length(columns)
    reasons = [
        f"A shortest sequence that shows it has length {length}:",
        *(f"  {name} = {listing(labels, 40)}" for name, labels in columns.items()),
        f"Its log-likelihood is {scores[0]:.13g} under the first and {scores[1]:.13g} under the "
        "second.",
    ]
    for model in models:  # scoring needs even the inputs that make no difference
        for name in sorted(model.template.inputs - columns.keys()):
            columns[name] = [(model.families[name].labels or [0.0])[0]] * length
    return Verdict(False, f"a different {subject}.", tuple(reasons), pd.DataFrame(columns))
