"""Pseudo-residuals: each real value's place in its distribution given the earlier rows.

With every row's evidence moved one row later, the ordinary filter predicts the current row.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dagmm import engine
from dagmm.compiler import Scope, Step, Term, silence
from dagmm.compiler.sites import at_position, conditioned_rows, rows_by_factor
from dagmm.data import Dataset, Result
from dagmm.definition import Definition, Mask
from dagmm.engine import AUTO, Chain, Method
from dagmm.errors import DataError
from dagmm.graph import Ref
from dagmm.inference.binding import bind
from dagmm.inference.lookahead import chain_beliefs, check_summable, needs_beliefs
from dagmm.inference.prediction.conditionals import Conditional
from dagmm.inference.scoring import log_likelihood, step_log_likelihood
from dagmm.potentials import project
from dagmm.support.arguments import generator
from dagmm.support.arrays import Floats, Ints, Rows, listed

_BLOCK_ROWS = 2**14  # so that the temporaries for every state stay in cache
_FAR = 1e-6  # past this, one minus the distribution function has too few digits


class Residuals(Result):
    """An array of its column's shape for each real variable, NaN where there is no value."""

    def _show(self, name: str, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), *self._definition.families[name].value_shape or ())

    def _columns(self, name: str, values: np.ndarray) -> dict[str, Any]:
        numbered = [f"{name}[{i}]" for i in range(values.shape[1])]
        names = self._definition.families[name].columns or (numbered if numbered[1:] else [name])
        return dict(zip(names, values.T, strict=True))


def residuals(
    definition: Definition, dataset: Dataset, seed: Any = None, method: Method = AUTO
) -> dict[str, Floats]:
    """Return (rows, D) normal scores for each real variable in the data.

    A value with mass of its own takes the middle of its step, or with `seed` a random point of it.
    """
    from scipy.special import ndtri

    template, families = definition.template, definition.families
    timed = [name for name in template.modelled if name not in template.statics]
    names = [name for name in timed if name in dataset.columns and not families[name].discrete]
    if not names:
        raise DataError(
            "Residuals need a variable with ordered values, such as a Gaussian or Poisson one, "
            "and the data has none. For labels, look at log_likelihood(data, per='step')."
        )
    if log_likelihood(definition, dataset, method).min() == -np.inf:
        steps = step_log_likelihood(definition, dataset, method)
        raise engine.impossible(dataset, int(steps.argmin()))
    rng = None if seed is None else generator(seed)
    found = {}
    for name in names:
        (before, after), upper = _levels(definition, dataset, name, method)
        share = 0.5 if rng is None else rng.random(before.shape)
        scores = ndtri(np.maximum(before + share * (after - before), np.finfo(float).tiny))
        found[name] = np.negative(scores, out=scores, where=upper)
    return found


def _levels(
    definition: Definition, data: Dataset, name: str, method: Method
) -> tuple[Floats, Mask]:
    """Return P(below the value) and P(up to the value), given the earlier rows.

    Far in the upper tail, which the mask marks, they are replaced by their complements.
    """
    # Even an observed static is an axis, since the first row brings its value.
    statics = [s for s in definition.template.statics if definition.families[s].discrete]
    chain, column = bind(definition, data, statics, early=True), data.columns[name]
    governed = rows_by_factor(definition.template, name, data)
    if name in data.gappy:
        given = conditioned_rows(definition.template, name, data)
        governed = {factor: np.setdiff1d(rows, given) for factor, rows in governed.items()}
    conditionals = [Conditional(definition, factor) for factor in governed]
    scopes = [each.hidden_scope(chain.step.placed[each.factor]) for each in conditionals]
    joints = _predicted(definition, data, chain, name, scopes, method)
    levels = np.full((2, *column.shape), np.nan)
    upper = np.zeros(column.shape, bool)
    for each, joint, own in zip(conditionals, joints, governed.values(), strict=True):
        for start in range(0, len(own), _BLOCK_ROWS):
            rows = own[start : start + _BLOCK_ROWS]
            weights = each.weights(data, rows, chain.step.placed[each.factor], joint[rows])
            values, inputs = np.nan_to_num(column[rows]), each.inputs(data, rows)
            if own_tails := each.family.mixed_tails(each.params, weights, values):
                levels[:, rows], upper[rows] = own_tails
                continue
            ends = np.nextafter(values, -np.inf), values
            below, upto = (each.mixed_cdf(weights, end, inputs) for end in ends)
            levels[:, rows] = np.minimum(below, upto), upto
            upper[rows] = far = upto > 1 - _FAR
            if far.any():
                tails = [each.mixed_cdf(weights, end, inputs, upper=True) for end in ends]
                levels[:, rows] = np.where(far, tails, levels[:, rows])
    levels[:, np.isnan(column)] = np.nan
    return levels, upper


def _predicted(
    definition: Definition,
    data: Dataset,
    chain: Chain,
    name: str,
    scopes: list[Scope],
    method: Method,
) -> list[Floats]:
    """Return each scope's joint given the earlier rows, and the real values that `name` reads."""
    chain = chain.derived(_with_late_evidence, frozenset(_real_ancestors(definition, name)))
    if not needs_beliefs(definition, data, ()):
        return engine.filtered(chain, data, scopes, method)
    check_summable(definition)
    axes, joint, _ = chain_beliefs(chain, data, method)
    return [project(joint, axes, scope) for scope in scopes]


def _real_ancestors(definition: Definition, name: str) -> set[str]:
    """Return the real variables whose value in a row bears on `name` in that row."""
    template, found, frontier = definition.template, set(), [name]
    while frontier:
        for ref in template.main_factor(frontier.pop()).parents:
            same_row = ref.static or ref == Ref(ref.name, 0, True)
            if same_row and ref.name in template.modelled and ref.name not in found:
                found.add(ref.name)
                frontier.append(ref.name)
    return {other for other in found if not definition.families[other].discrete}


def _with_late_evidence(step: Step, on_time: frozenset[str]) -> Step:
    """Return the step with each row's evidence on the next row, but for that of some variables."""

    def is_late(term: Term) -> bool:
        return term.evidence and not (term.placed and term.placed.factor.name in on_time)

    return step.with_slots(
        (*map(_delayed, slot), silence(at_position(0))) if is_late(slot[0]) else slot
        for slot in step.slots
    )


def _delayed(term: Term) -> Term:
    def where(data: Dataset) -> Ints:
        assert term.where
        rows = term.where(data) + 1
        return rows[rows < data.rows]

    return term.moved(lambda axis: axis.shifted(-1), _row_before, term.where and where)


def _row_before(data: Dataset, rows: Rows) -> tuple[Dataset, Ints]:
    return data, np.maximum(listed(rows) - 1, 0)
