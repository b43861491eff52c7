"""A model as a plain value: what the layers under `Model` take and return."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dagmm.errors import ParameterError
from dagmm.families.base import Family, Params
from dagmm.graph import Factor, Ref, Template

Mask = NDArray[np.bool_]


class Tie(NamedTuple):
    """Parameters shared between factors, or across the values of the parent named `across`."""

    factors: tuple[Factor, ...]
    parameter: str | None = None
    across: Ref | None = None
    states: tuple[int, ...] | None = None


@dataclass(frozen=True, eq=False)
class Definition:
    """A template, a family for each variable, and the parameters set so far.

    Never changed in place: `dataclasses.replace` makes the next one, with an empty `memo`.

    Attributes:
        params: each factor's read-only arrays, a categorical table under "table". The leading
            axes are the discrete parents, in the order of the template's own spelling.
        supports: for a table, False where the user assigned a structural zero.
        stationary: start factors that follow from their repeating factor. `params` holds their
            current tables too.
        frozen: for a factor and parameter, True where fitting must leave the value alone.
        memo: what inference has derived from this value.
    """

    template: Template
    families: Mapping[str, Family]
    params: Mapping[Factor, Params] = field(default_factory=dict)
    supports: Mapping[Factor, Mask] = field(default_factory=dict)
    stationary: frozenset[Factor] = frozenset()
    ties: tuple[Tie, ...] = ()
    frozen: Mapping[tuple[Factor, str], Mask] = field(default_factory=dict)
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "memo": {}}

    def size(self, name: str) -> int:
        """Return how many labels a discrete variable has."""
        labels = self.families[name].labels
        if labels is None:
            raise ParameterError(
                f"The labels of {name!r} are not known yet. Declare them, as in "
                f"variables={{{name!r}: 3}}, or fit the model to data that holds {name!r}."
            )
        return len(labels)

    def discrete_parents(self, factor: Factor) -> tuple[Ref, ...]:
        return tuple(ref for ref in factor.parents if self.families[ref.name].discrete)

    def real_parents(self, factor: Factor) -> tuple[Ref, ...]:
        return tuple(ref for ref in factor.parents if not self.families[ref.name].discrete)

    def leading_shape(self, factor: Factor) -> tuple[int, ...]:
        """Return the sizes of a factor's discrete parents."""
        return tuple(self.size(ref.name) for ref in self.discrete_parents(factor))

    def is_table(self, factor: Factor) -> bool:
        return self.families[factor.name].discrete and not self.real_parents(factor)
