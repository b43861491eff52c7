"""A model as a plain value: what the layers under `Model` take and return."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dagmm.errors import ParameterError
from dagmm.families import Categorical, Family, Params
from dagmm.graph import Factor, Ref, Template
from dagmm.support.arrays import Floats
from dagmm.support.limits import check_entries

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
        hidden: the variables that the last fit had no values for.
        theta: after `maximize`, the vector that the parameters follow from. Any change drops it.
        memo: what inference has derived from this value.
        structure: the same, for what no parameter's value bears on. `with_params` keeps it.
    """

    template: Template
    families: Mapping[str, Family]
    params: Mapping[Factor, Params] = field(default_factory=dict)
    supports: Mapping[Factor, Mask] = field(default_factory=dict)
    stationary: frozenset[Factor] = frozenset()
    ties: tuple[Tie, ...] = ()
    frozen: Mapping[tuple[Factor, str], Mask] = field(default_factory=dict)
    hidden: frozenset[str] = frozenset()
    theta: Floats | None = field(default=None, init=False)
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)
    structure: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "memo": {}, "structure": {}}

    def with_params(self, params: Mapping[Factor, Params]) -> Definition:
        """Return the same model with other numbers. Nothing that it has been lowered to is lost."""
        twin = object.__new__(Definition)
        vars(twin).update(vars(self), params=params, theta=None, memo={})
        return twin

    def with_hidden(self, names: Iterable[str]) -> Definition:
        """Return the same model, remembering that a fit had no values for these variables."""
        twin = self.with_params(self.params)
        vars(twin).update(hidden=frozenset(names))
        return twin

    @cached_property
    def inferable(self) -> tuple[str, ...]:
        """The variables whose values inference can supply, and so can be hidden."""
        return tuple(name for name in self.template.modelled if self.families[name].discrete)

    @cached_property
    def end_weights(self) -> dict[str, Floats]:
        """The evidence that each variable with an `end` puts on its last position."""
        found = {n: f.end_weights() for n, f in self.families.items() if isinstance(f, Categorical)}
        return {name: weights for name, weights in found.items() if weights is not None}

    def built(self, build: Callable[[Floats], Definition] | None, theta: Floats) -> Definition:
        """Return a copy that knows it is `build(theta)`. Only `theta` survives saving."""
        twin = replace(self)
        object.__setattr__(twin, "theta", theta.copy())
        twin.memo.update({"build": build} if build else {})
        return twin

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

    def n_inputs(self, factor: Factor) -> int:
        """Return how many columns a factor's real parents have in all."""
        shapes = (self.families[ref.name].value_shape for ref in self.real_parents(factor))
        return sum(prod(shape or ()) for shape in shapes)

    def support(self, factor: Factor) -> Mask:
        """Return where a discrete child's table may be positive, as a read-only mask of its shape.

        This combines the zeros that the user assigned with the family's `allowed` and `start`.
        """
        if (key := ("support", factor)) not in self.structure:
            shape = (*self.leading_shape(factor), self.size(factor.name))
            check_entries(prod(shape), f"The table of {factor}", "Use fewer parents or labels.")
            mask = self._declared(factor, shape) & self.supports.get(factor, True)
            if not mask.any(-1).all():
                raise ParameterError(
                    f"`allowed`, `start` and the assigned zeros leave a row of {factor} with no "
                    "possible label. Allow at least one in every row."
                )
            self.structure[key] = np.broadcast_to(mask, shape)
        return self.structure[key]

    def over_moves(self, factor: Factor, array: NDArray[Any]) -> NDArray[Any]:
        """Return an array ready to broadcast to a table. A K×K one is about the child's own moves.

        Its rows are the child's nearest other position among the parents, wherever that is listed.
        """
        parents = self.discrete_parents(factor)
        own = [ref for ref in parents if ref.name == factor.name]
        if (
            not own
            or not self.families[factor.name].discrete
            or array.shape != (self.size(factor.name),) * 2
        ):
            return array
        now = factor.child.at or 0
        previous = min(
            own, key=lambda r: (r.relative != factor.repeats, abs((r.at or 0) - now + 0.5))
        )
        return np.expand_dims(array, [i for i, ref in enumerate(parents) if ref != previous])

    def _declared(self, factor: Factor, shape: tuple[int, ...]) -> Mask:
        """Return the labels that the family's `start` and `allowed` leave to a factor."""
        family, child = self.families[factor.name], factor.child
        mask = np.ones(shape[-1], dtype=bool)
        if not isinstance(family, Categorical):
            return mask
        first = child.static or (child.positional and child.at == 0)
        if first and (start := family.start_mask()) is not None:
            mask = start
        if family.allowed is None:
            return mask
        # A boundary factor allows what the repeating one does for some value of its lost parents.
        main = self.template.main_factor(factor.name)
        own = [
            Ref(ref.name, (ref.at or 0) - (child.at or 0), True)
            if ref.positional and child.positional and ref not in main.parents
            else ref
            for ref in self.discrete_parents(factor)
        ]
        parents = self.discrete_parents(main)
        lost = tuple(axis for axis, ref in enumerate(parents) if ref not in own)
        if first and Ref(factor.name, -1, True) in parents:
            return mask
        allowed = np.asarray(self._allowed(family, main).any(lost))
        kept = [own.index(ref) for ref in parents if ref in own]
        added = [axis for axis in range(len(own)) if axis not in kept]
        return mask & np.expand_dims(allowed.transpose(*np.argsort(kept), len(kept)), added)

    def _allowed(self, family: Categorical, main: Factor) -> Mask:
        """Return `allowed` in the shape of the repeating factor's table."""
        parents, size = self.discrete_parents(main), self.size(main.name)
        shape, allowed = (*self.leading_shape(main), size), family.allowed
        if isinstance(allowed, str):
            if (previous := Ref(main.name, -1, True)) not in parents:
                raise ParameterError(f"{allowed!r} needs {previous} as a parent in {main}. Add it.")
            allowed = np.eye(size, dtype=bool) | np.eye(size, k=1, dtype=bool)
        allowed = self.over_moves(main, np.asarray(allowed))
        try:
            return np.broadcast_to(allowed, shape)
        except ValueError:
            raise ParameterError(
                f"`allowed` has shape {allowed.shape}, but the table of {main} has "
                f"shape {shape}. Give a mask that broadcasts to it."
            ) from None
