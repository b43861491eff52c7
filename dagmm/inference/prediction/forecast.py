"""The rows to come: a sequence extended with blank rows, its past folded into a message."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from dagmm import engine
from dagmm.compiler.sites import rows_by_factor
from dagmm.data import Dataset
from dagmm.data.inputs import Coded, read_inputs
from dagmm.definition import Definition
from dagmm.engine import AUTO, Method
from dagmm.errors import DataError
from dagmm.inference.binding import bind
from dagmm.inference.gaps import check_future_reads
from dagmm.inference.linear.split import NotLinear, split
from dagmm.inference.lookahead import check_summable, looks_ahead
from dagmm.inference.posteriors import by_variable
from dagmm.inference.prediction.conditionals import Conditional, leaves
from dagmm.inference.prediction.distributions import SimulatedPrediction, distribution, spliced
from dagmm.inference.prediction.folding import (
    FoldedData,
    blank,
    check_new_rows,
    extend,
    fold_past,
    resuming,
)
from dagmm.inference.prediction.linear import continued, open_parents, predicted, widened
from dagmm.inference.prediction.normals import NormalPrediction
from dagmm.inference.prediction.simulation import simulate
from dagmm.inference.submodels import submodel
from dagmm.support.arguments import check_count, generator
from dagmm.support.arrays import Ints, unravel
from dagmm.support.limbs import collapse
from dagmm.support.limits import MAX_RESULT_ENTRIES, check_entries

_SIMULATED_ROWS = 2_000_000  # in all by default, which bounds the wait
_FEWEST_DRAWS, _MOST_DRAWS = 1_000, 40_000  # errors of 3% and 0.5% of a deviation, in a mean


def forecast(
    definition: Definition,
    dataset: Dataset,
    steps: int,
    inputs: Any = None,
    draws: int | None = None,
    seed: Any = 0,
    method: Method = AUTO,
) -> dict[str, Any]:
    """Return each variable's distribution over the next `steps` rows of every sequence.

    That is probabilities for a discrete variable and a `Prediction` for a real one. They are exact,
    unless a modelled real variable is a parent: once it lies in the future, its children come from
    `draws` simulations, if no Kalman filter can take them.
    """
    template = definition.template
    steps, given = future_inputs(definition, dataset, steps, inputs)
    if linear := _linear_forecast(definition, dataset, steps, given, method):
        if draws is not None:
            check_count("draws", draws)
        if others := {*template.modelled} - linear[0]:
            model, data = submodel(definition, dataset, others)
            given = Coded({name: x for name, x in given.items() if name in model.template.inputs})
            linear[1].update(forecast(model, data, steps, given, draws, seed, method))
        return {name: linear[1][name] for name in template.modelled if name in linear[1]}
    if dataset.gappy:
        check_future_reads(definition, dataset, min(steps, template.horizon))
    future = _Future(definition, dataset, steps, given, method)
    found = {} if future.feedback else future.exact()
    if future.simulated:
        found |= future.simulate(draw_count(definition, dataset, steps, draws), generator(seed))
        if known := 0 if future.looks_ahead else _known_steps(definition):
            early = np.arange(steps * (len(dataset.bounds) - 1)) % steps < known
            given = {name: column[early] for name, column in given.items()}
            exact = _Future(definition, dataset, known, given, method).exact()
            found |= {name: spliced(exact[name], found[name], early) for name in future.simulated}
    return {name: found[name] for name in template.modelled if name in found}


def _linear_forecast(
    definition: Definition, past: Dataset, steps: int, given: dict[str, np.ndarray], method: Method
) -> tuple[frozenset[str], dict[str, Any]] | None:
    """Return the variables of the linear part and their forecasts, unless there is no such part."""
    template, families = definition.template, definition.families
    parents = open_parents(definition, template.modelled, same_row=False, real=True)
    absent = {n for n in template.statics.difference(past.columns) if not families[n].discrete}
    if not (parents or absent):
        return None
    check_new_rows(definition, data := continued(definition, past, steps, given))
    known = split(definition, past)
    try:
        unread = parents.difference(past.columns) | absent
        names = {*known.names, *unread} if known else parents | absent
        part = widened(definition, data, names, same_row=False)
    except NotLinear:
        if known or unread:
            raise
        return None
    rows = data.last_rows(steps)
    found = predicted(part, definition, data, method, rows=rows)
    return part.names, {n: NormalPrediction(families[n], x, len(rows)) for n, x in found.items()}


def _known_steps(definition: Definition) -> int:
    """Return for how many steps all the real parents lie in the past, whatever follows those."""
    template = definition.template
    refs = (ref for factor in template.written for ref in definition.real_parents(factor))
    timed = (ref for ref in refs if ref.name in template.modelled and not ref.static)
    lags = [-(ref.at or 0) if ref.relative else 0 for ref in timed]
    return 0 if definition.end_weights else max(min(lags), 0)


def future_inputs(
    definition: Definition, dataset: Dataset, steps: Any, inputs: Any
) -> tuple[int, dict[str, np.ndarray]]:
    """Check what a forecast is asked for, and return the steps and the inputs' columns on them."""
    template, families = definition.template, definition.families
    steps, sequences = check_count("steps", steps), len(dataset.bounds) - 1
    width = sum(len(f.labels or ()) or prod(f.value_shape or ()) for f in families.values())
    check_entries(steps * sequences * width, "The forecast", "Ask for less.", MAX_RESULT_ENTRIES)
    shortest = int(np.diff(dataset.bounds).min())
    for name, count in template.condition_on.items():
        if shortest < count:
            raise DataError(
                f"The model is conditioned on the first {count} values of {name!r}, but a "
                f"sequence has only {shortest} rows. Give a longer past."
            )
    timed_inputs = [name for name in template.inputs if name not in template.statics]
    return steps, read_inputs(definition, timed_inputs, inputs, steps, sequences)


def draw_count(definition: Definition, dataset: Dataset, steps: int, draws: Any) -> int:
    """Return how many paths to simulate for each sequence."""
    rows = steps * (len(dataset.bounds) - 1)
    usual = min(max(_SIMULATED_ROWS // rows, _FEWEST_DRAWS), _MOST_DRAWS)
    draws = usual if draws is None else check_count("draws", draws)
    entries = draws * rows * len(definition.template.names)
    check_entries(entries, "The simulation", "Ask for fewer steps or draws.", MAX_RESULT_ENTRIES)
    return draws


def last_steps(paths: Dataset, steps: int) -> dict[str, np.ndarray]:
    """Return the ends of some paths, as (steps, draws) codes or (steps, draws, D) values."""
    return {
        name: column.reshape(len(paths.bounds) - 1, -1, *column.shape[1:])[:, -steps:].swapaxes(
            0, 1
        )
        for name, column in paths.columns.items()
    }


def from_paths(
    definition: Definition, paths: Sequence[dict[str, np.ndarray]], names: Iterable[str]
) -> dict[str, Any]:
    """Return some variables' forecasts, from each sequence's `last_steps`."""
    statics, found = definition.template.statics, dict[str, Any]()
    for name in names:
        family = definition.families[name]
        values = np.concatenate([path[name][: 1 if name in statics else None] for path in paths])
        if family.discrete:
            size = definition.size(name)
            cells = values + size * np.arange(len(values))[:, None]
            counts = np.bincount(cells.ravel(), minlength=size * len(values))
            found[name] = counts.reshape(-1, size) / values.shape[1]
        else:
            found[name] = SimulatedPrediction(family, values)
    return found


class _Future:
    """The extended sequences, ready to be smoothed or simulated.

    Attributes:
        feedback: whether a real variable steers a discrete one with children. The chain then stops
            at the last given row, and everything after it is simulated.
        simulated: the variables whose forecasts come from simulation.
    """

    def __init__(
        self,
        definition: Definition,
        past: Dataset,
        steps: int,
        given: dict[str, np.ndarray],
        method: Method,
    ) -> None:
        self.definition, self.steps, self.given, self.method = definition, steps, given, method
        template = definition.template
        self.timed = [name for name in template.modelled if name not in template.statics]
        mixed = leaves(definition)
        self.axes = [name for name in definition.inferable if name not in mixed]
        steered = {
            factor.name
            for factor in template.written
            for ref in definition.real_parents(factor)
            if ref.name in self.timed and not (ref.relative and (ref.at or 0) <= -steps)
        }
        self.feedback = not steered.isdisjoint(self.axes)
        self.simulated = [name for name in self.timed if self.feedback or name in steered]
        self.looks_ahead = looks_ahead(definition) or template.looks_ahead
        if looks_ahead(definition) or (self.feedback and self.looks_ahead):
            check_summable(definition)

        check_new_rows(definition, data := extend(definition, past, steps, given))
        data = extend(definition, past, 0) if self.feedback else data
        whole = bind(definition, data, self.axes)
        self.chain, self.interface = resuming(whole)
        self.window = fold_past(
            template, whole, data, np.diff(past.bounds), method, self.looks_ahead
        )

    def exact(self) -> dict[str, Any]:
        """Return the forecasts that follow from smoothing over blank future rows."""
        definition, window = self.definition, self.window
        future = window.last_rows(self.steps)
        mixed = [name for name in self.timed if name not in (*self.axes, *self.simulated)]
        parts = {name: list(self._conditionals(name, future)) for name in mixed}
        own = {name: (self.chain.step.axes[name],) for name in self.axes}
        scopes = dict.fromkeys([*own.values(), *(x.scope for n in mixed for x, _ in parts[n])])
        smoothed = engine.smoothed(self.chain, window, scopes, self.method)
        joints = dict(zip(scopes, smoothed, strict=True))
        found: dict[str, Any] = by_variable(definition, window, {n: joints[own[n]] for n in own})
        found |= {name: found[name].take(future, 0) for name in self.axes if name in self.timed}
        for name in mixed:
            governed = []
            for each, rows in parts[name]:
                joint = joints[each.scope].take(rows + each.placed.delay, 0)
                governed.append(each.at(window, rows, future.searchsorted(rows), joint))
            found[name] = distribution(definition.families[name], governed, len(future))
        return found

    def simulate(self, draws: int, rng: np.random.Generator) -> dict[str, Any]:
        """Return the forecasts of the other variables, from drawn paths."""
        paths = [self._paths(number, draws, rng) for number in range(len(self.window.folded))]
        statics = self.definition.template.statics.intersection(self.axes) if self.feedback else ()
        return from_paths(self.definition, paths, [*self.simulated, *statics])

    def _conditionals(self, name: str, future: Ints) -> Iterator[tuple[Conditional, Ints]]:
        """Yield each factor of a variable, with the future rows that it governs."""
        for factor, rows in rows_by_factor(self.definition.template, name, self.window).items():
            if len(rows := rows[np.isin(rows, future, kind="table")]):
                conditional = Conditional(self.definition, self.chain.step.placed[factor])
                conditional.check_terms(self.window, rows)
                yield conditional, rows

    def _paths(self, number: int, draws: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Simulate one sequence's future, as (steps, draws) codes or (steps, draws, D) values."""
        definition, window, own = self.definition, self.window, np.array([number])
        one = replace(
            window.sequences(own),
            folded=window.folded[own],
            dropped=window.dropped[own],
            messages=window.messages[:, own],
        )
        if self.feedback:
            steps = slice(number * self.steps, (number + 1) * self.steps)
            one = extend(definition, one, self.steps, {n: x[steps] for n, x in self.given.items()})
        if self.looks_ahead:
            data, drawn = self._with_all_states(one, draws, rng), self.axes
        else:
            data, drawn = self._with_last_states(one, draws, rng), []
        needed = definition.template.ancestors(self.simulated).difference(drawn)
        names = [name for name in self.timed if name in needed]
        data = simulate(definition, data, names, rng, self.method, int(one.folded[0]))
        return last_steps(data, self.steps)

    def _with_last_states(self, one: FoldedData, draws: int, rng: np.random.Generator) -> Dataset:
        """Return copies of a sequence, with what its future reads drawn from the message."""
        copies, last = _copies(self.definition, one, draws), int(one.folded[0]) - 1
        logs = collapse(one.messages)[0]
        weights = np.exp(logs - logs.max()).ravel()
        joint = rng.choice(len(weights), draws, p=weights / weights.sum())
        positions = {axis: ref for ref, axis in self.chain.step.copies.items()}
        for axis, codes in zip(self.interface, unravel(joint, logs.shape), strict=True):
            ref = positions.get(axis, axis.ref)
            if node := ref.node(last, one.rows):
                rows = slice(None) if node.position is None else [node.position]
                copies.columns[ref.name].reshape(draws, -1)[:, rows] = codes[:, None]
        return copies

    def _with_all_states(self, one: FoldedData, draws: int, rng: np.random.Generator) -> Dataset:
        """Return copies of a sequence with whole paths drawn, since the future bears on them."""
        window, length = _copies(self.definition, one, draws), one.rows
        states = engine.sampled(self.chain, window, rng, self.method)
        for ref, axis in self.chain.step.copies.items():
            # The message says nothing of a folded position, except through its copy.
            if node := ref.node(0, length):
                states[ref.name][node.position :: length] = states[axis.name][::length]
        drawn = {name: states[name] for name in self.chain.step.axes}
        return replace(window, columns={**window.columns, **drawn})


def _copies(definition: Definition, one: FoldedData, count: int) -> FoldedData:
    """Return copies of one sequence, with a column for every variable."""
    columns = {name: blank(definition, name, one.rows) for name in definition.template.names}
    return replace(
        one,
        bounds=np.arange(count + 1) * one.rows,
        columns={
            n: np.tile(x, (count, 1)[: x.ndim]) for n, x in {**columns, **one.columns}.items()
        },
        soft={name: np.tile(weights, (count, 1)) for name, weights in one.soft.items()},
        scores={k: np.concatenate([x] * count) if k.per else x for k, x in one.scores.items()},
        ids=None if one.ids is None else list(one.ids) * count,
        folded=one.folded.repeat(count),
        dropped=one.dropped.repeat(count),
        messages=np.broadcast_to(one.messages, (len(one.messages), count, *one.messages.shape[2:])),
    )
