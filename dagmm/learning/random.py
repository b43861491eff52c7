"""Random parameters."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from dagmm.definition import Definition
from dagmm.families import unflatten
from dagmm.stationary import refresh


def randomize(definition: Definition, seed: Any = None) -> Definition:
    rng, params = np.random.default_rng(seed), {}
    for factor in definition.template.factors:
        family, leading = definition.families[factor.name], definition.leading_shape(factor)
        if family.discrete:
            support = definition.support(factor)
        drawn = family.random(int(np.prod(leading)), definition.n_inputs(factor), rng)
        params[factor] = own = unflatten(drawn, leading)
        if "table" in own:
            own["table"] = own["table"] * support / (own["table"] * support).sum(-1, keepdims=True)
    return refresh(replace(definition, params=params))
