"""Splitting and merging the components of a mixture, as if they were hidden states."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dagmm.data.dataset import MISSING
from dagmm.definition import Definition
from dagmm.families import GaussianMixture, flatten
from dagmm.families.base import choose
from dagmm.learning.starts.labelling import Labeller
from dagmm.learning.starts.regrouping import Shown, regroupings
from dagmm.support.arrays import Ints

_IDLE = 0.1  # of an even share


def component_splits(
    labeller: Labeller, fitted: Definition, labels: dict[str, Ints]
) -> list[dict[str, Ints]]:
    """Return starts that may make better use of the components of a fit with these labels.

    One has each row's component under its mixture's name, if any should move. One has the labels
    alone, so that components are clustered afresh, if any is all but idle.
    """
    found, changed, idle = {}, False, False
    for name in fitted.template.modelled:
        family = fitted.families[name]
        if isinstance(family, GaussianMixture) and name in labeller.dataset.columns:
            found[name], moved = _regrouped(labeller, fitted, name, family, labels)
            weights = fitted.params[fitted.template.main_factor(name)]["weight"]
            changed, idle = changed or moved, idle or weights.min() < _IDLE / family.components
    return [labels | found] * changed + [labels] * bool(idle)


def _regrouped(
    labeller: Labeller,
    fitted: Definition,
    name: str,
    family: GaussianMixture,
    labels: Mapping[str, Ints],
) -> tuple[Ints, bool]:
    """Draw each row's component, and make the best move of each configuration that has one."""
    positions, factor = labeller.positions, fitted.template.main_factor(name)
    rows, values, inputs = positions.sample(factor, positions.governed(factor))
    codes = positions.codes(fitted.discrete_parents(factor), rows, labels)
    leading, configurations = fitted.leading_shape(factor), np.zeros(len(rows), int)
    for own, size in zip(codes, leading, strict=True):
        configurations = np.where(own == MISSING, -np.inf, configurations * size + own)
    params, exact = flatten(fitted.params[factor], leading), labeller.exact(factor)
    components, moved = np.zeros(labeller.dataset.rows, int), False
    for c in np.unique(configurations[configurations >= 0]).astype(int):
        inside = configurations == c
        prepared = family.prepare({key: array[c : c + 1] for key, array in params.items()})
        logs = family.component_densities(prepared, values[inside], inputs[inside])[0].T
        logs += prepared.log_weight
        drawn = choose(np.exp(logs - logs.max(1, keepdims=True)), labeller.rng)
        shown = Shown(*(array[rows[inside]] for array in exact))
        moves = regroupings(shown, drawn, family.components, lasting=False)
        components[rows[inside]], moved = moves[0] if moves else drawn, moved or bool(moves)
    return components, moved
