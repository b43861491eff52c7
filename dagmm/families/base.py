"""What the rest of dagmm asks of a conditional distribution."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from dagmm.arrays import Floats, Ints

Params = Mapping[str, Floats]
Statistics = dict[str, Floats]


class Family:
    """The distribution of one variable given its parents.

    A family sees its discrete parents as C configurations: every parameter and statistic has one
    leading axis of that length. `values` is (rows, D) for a real variable, with no wholly missing
    row. `inputs` is (rows, R): the real parents side by side, with R = 0 if there are none.

    A discrete family is handed no values. It returns a log density for each label, as
    (rows, C, K), and receives weights of that shape.
    """

    discrete: bool = False
    labels: tuple[Hashable, ...] | None = None
    """A discrete variable's labels, once known."""
    columns: tuple[str, ...] | None = None
    """The data columns that hold a real variable, if not the one of its own name."""
    value_shape: tuple[int, ...] | None = None
    """A real variable's shape, () or (D,), once known."""

    def prepare(self, params: Params) -> Any:
        """Return what `log_density` needs. Called once for each set of parameters."""
        return params

    def log_density(self, prepared: Any, values: Floats, inputs: Floats) -> Floats:
        """Return the log density of each row under each configuration, as (rows, C)."""
        raise NotImplementedError

    def statistics(
        self, prepared: Any, values: Floats, inputs: Floats, weights: Floats
    ) -> Statistics:
        """Return sums over the rows, weighted by (rows, C). They add across blocks of data."""
        raise NotImplementedError

    def sample(
        self, params: Params, configurations: Ints, inputs: Floats, rng: np.random.Generator
    ) -> Floats:
        """Return one draw for each row's configuration, as (rows, D)."""
        raise NotImplementedError
