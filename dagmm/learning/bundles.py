"""Factors grouped by their ties, so that a family can update each group as one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from dagmm.definition import Definition
from dagmm.definition.parameters import expected_shapes
from dagmm.definition.stationary import refresh
from dagmm.errors import Unsupported
from dagmm.families import (
    Constraints,
    Domain,
    Family,
    Params,
    Prior,
    Statistics,
    flatten,
    unflatten,
)
from dagmm.families.constraints import components
from dagmm.families.predictor import SCALING
from dagmm.families.table import TableFamily, proportions
from dagmm.graph import Factor
from dagmm.support.arrays import Floats, Ints

_TABLE = TableFamily()


@dataclass(frozen=True, eq=False)
class Bundle:
    """Factors that share parameters, with their configurations laid end to end.

    Where a factor has fewer real parents than the first, its arrays are padded with frozen zeros,
    and its `mean` serves as an `intercept`.

    Attributes:
        shapes: each factor's parameter shapes, the leading axes included.
        leading: the sizes of each factor's discrete parents.
        scaling: the origin and unit of the real parents, (1, R), if there are any.
    """

    family: Family
    shapes: Mapping[Factor, Mapping[str, tuple[int, ...]]]
    leading: Mapping[Factor, tuple[int, ...]]
    constraints: Constraints = field(default_factory=Constraints)
    prior: Prior = Prior(np.zeros(1), None)  # noqa: RUF009
    scaling: Params = field(default_factory=dict)

    @cached_property
    def spans(self) -> dict[Factor, slice]:
        ends = accumulate((prod(shape) for shape in self.leading.values()), initial=0)
        return {f: slice(*span) for f, span in zip(self.leading, pairwise(ends), strict=True)}

    @cached_property
    def count(self) -> int:
        return sum(prod(shape) for shape in self.leading.values())

    @property
    def first(self) -> Factor:
        return next(iter(self.leading))

    def gather(self, params: Mapping[Factor, Params], fill: float = 0) -> dict[str, Floats]:
        """Return the bundle's flat parameters."""
        flat = {f: flatten(params[f], shape) for f, shape in self.leading.items()}
        if len(flat) == 1:
            return flat[self.first]
        for arrays in flat.values():
            if "mean" in arrays and "intercept" in self.shapes[self.first]:
                arrays["intercept"] = arrays.pop("mean")
        joined = self._join(flat, fill)
        return joined | {
            n: self.scaling[n].repeat(self.count, 0) for n in self.scaling if n in joined
        }

    def statistics(self, found: Mapping[Factor, Statistics], params: Params) -> Statistics | None:
        """Return the bundle's flat statistics, or None if the data reached none of its factors."""
        flat = {
            factor: flatten(found[factor], shape) if self.family is _TABLE else found[factor]
            for factor, shape in self.leading.items()
            if factor in found
        }
        if len(self.leading) == 1 or not flat:
            return flat.get(self.first)
        if self.first not in flat and self.scaling:  # the widest factor's statistics set the shapes
            flat[self.first] = self._nothing(params)
        return self._join(flat, 0)

    def scatter(self, flat: Params) -> dict[Factor, dict[str, Floats]]:
        """Return each factor's own parameters, with its scaling."""
        result = {}
        for factor, leading in self.leading.items():
            own = {}
            for name, shape in self.shapes[factor].items():
                array = flat[name if name in flat else "intercept"][self.spans[factor]]
                if array.size != prod(shape):
                    array = array[(slice(None), *map(slice, shape[len(leading) :]))]
                own[name] = array.reshape(shape)
            result[factor] = own | self.scaling_of(factor)
        return result

    def scaling_of(self, factor: Factor) -> dict[str, Floats]:
        shapes, leading = self.shapes[factor], self.leading[factor]
        if not self.scaling or ("slope" not in shapes and len(self.leading) > 1):
            return {}
        width = shapes["slope"][-1] if "slope" in shapes else None
        rows = {name: row[:, :width].repeat(prod(leading), 0) for name, row in self.scaling.items()}
        return unflatten(rows, leading)

    def conform(self, fresh: Params, old: Params) -> Params:
        """Return new parameters with tied ones averaged, and frozen ones as in `old`."""
        result, rules = {}, self.constraints
        for name, array in fresh.items():
            if name in SCALING:
                continue
            if self.family.domains[name] is Domain.SIMPLEX:
                result[name] = proportions(name, old[name], array, rules)
            else:
                members = rules.pool(name, np.ones(self.count))
                average = (rules.pool(name, array).T / members).T
                result[name] = rules.keep(name, average, old[name])
        return result

    def check_constraints(self, new: Params, old: Params) -> None:
        """Refuse an update that moved a frozen entry or broke a tie, as a user's family might."""
        rules = self.constraints
        for name in () if self.family.discrete else filter(rules.touch, new):
            kept = rules.keep(name, new[name][rules.leaders.get(name, slice(None))], old[name])
            if (abs(kept - new[name]) > 1e-6 * (abs(kept) + abs(old[name])).max()).any():
                raise Unsupported(
                    f"{type(self.family).__name__}.update ignores that {name!r} of {self.first} "
                    "is tied or frozen. Pass its statistics through constraints.pool, and its "
                    "result through constraints.keep."
                )

    def _nothing(self, params: Params) -> Statistics:
        own = {name: array[self.spans[self.first]] for name, array in params.items()}
        labels = own["intercept"].shape if self.family.discrete else own["intercept"].shape[:1]
        values = np.zeros((1, prod(self.family.value_shape or ())))
        inputs, weights = self.scaling["origin"], np.zeros((1, *labels))
        return self.family.statistics(self.family.prepare(own), values, inputs, weights)

    def _join(self, flat: Mapping[Factor, Params], fill: float) -> dict[str, Floats]:
        joined = {}
        for name in dict.fromkeys(name for arrays in flat.values() for name in arrays):
            present = {factor: arrays[name] for factor, arrays in flat.items() if name in arrays}
            widest = np.max([array.shape for array in present.values()], axis=0)[1:]
            whole = np.full((self.count, *widest), fill, next(iter(present.values())).dtype)
            for factor, array in present.items():
                whole[(self.spans[factor], *map(slice, array.shape[1:]))] = array
            joined[name] = whole
        return joined


def make_bundles(definition: Definition, factors: Iterable[Factor] | None = None) -> list[Bundle]:
    """Group the factors that have parameters of their own, and work out their constraints."""
    chosen = tuple(definition.template.factors if factors is None else factors)
    if (key := ("bundles", chosen)) not in definition.memo:
        groups: dict[Factor, tuple[Factor, ...]]
        groups = {factor: (factor,) for factor in chosen if factor not in definition.stationary}
        for tie in definition.ties:
            merged = tuple(dict.fromkeys(f for tied in tie.factors for f in groups.get(tied, ())))
            groups |= dict.fromkeys(merged, merged)
        definition.memo[key] = [_bundle(definition, g) for g in dict.fromkeys(groups.values())]
    return definition.memo[key]


def assemble(definition: Definition, updates: Mapping[Factor, Params]) -> Definition:
    """Return the definition with new parameters, and stationary starts to match."""
    return refresh(definition.with_params({**definition.params, **updates}))


def with_scaling(definition: Definition, bundles: list[Bundle]) -> Definition:
    """Return the definition with each regression's scaling among its parameters."""
    own = {
        factor: {**definition.params[factor], **bundle.scaling_of(factor)}
        for bundle in bundles
        for factor in bundle.leading
        if bundle.scaling and factor in definition.params
    }
    return definition.with_params({**definition.params, **own}) if own else definition


def finished(definition: Definition) -> Definition:
    """Return the definition with plain read-only parameters, rid of what only fitting needs."""
    params = {
        factor: {name: np.array(array) for name, array in arrays.items() if name not in SCALING}
        for factor, arrays in definition.params.items()
    }
    for arrays in params.values():
        for array in arrays.values():
            array.flags.writeable = False
    return definition.with_params(params)


def _bundle(definition: Definition, group: tuple[Factor, ...]) -> Bundle:
    factors = sorted(group, key=lambda f: (-definition.n_inputs(f), not f.repeats))
    families = [_TABLE if definition.is_table(f) else definition.families[f.name] for f in factors]
    if len({(type(family), str(family.shapes(0))) for family in families}) > 1:
        raise Unsupported(f"{factors} are tied, but their families differ. Declare them alike.")
    bundle = Bundle(
        families[0],
        {factor: expected_shapes(definition, factor) for factor in factors},
        {factor: definition.leading_shape(factor) for factor in factors},
    )
    leaders = {name: _leaders(definition, bundle, name) for name in bundle.shapes[bundle.first]}
    tied = Constraints({name: found for name, found in leaders.items() if found is not None})
    masks = bundle.gather({factor: _frozen(definition, bundle, factor) for factor in factors}, True)
    frozen = {name: tied.pool(name, mask) > 0 for name, mask in masks.items() if mask.any()}
    if bundle.family.discrete and bundle.family is not _TABLE:
        absent = bundle.gather({f: {"labels": _ruled_out(definition, f)} for f in factors})[
            "labels"
        ]
        frozen = _with_reference(masks | frozen, absent)
    for name, mask in frozen.items():
        if (
            bundle.family.domains[name] is Domain.COVARIANCE
            and (mask.any((-2, -1)) != mask.all((-2, -1))).any()
        ):
            raise Unsupported(
                f"Part of a covariance matrix of {bundle.first} is frozen. Freeze whole matrices."
            )
    return replace(bundle, constraints=Constraints(tied.leaders, frozen))


def _leaders(definition: Definition, bundle: Bundle, name: str) -> Ints | None:
    partitions: list[Ints] = []
    for tie in definition.ties:
        members = [f for f in tie.factors if f in bundle.leading]
        own = (
            "mean"
            if name == "intercept" and members and "mean" in bundle.shapes[members[0]]
            else name
        )
        if not members or tie.parameter not in (None, own) or own not in bundle.shapes[members[0]]:
            continue
        groups = np.arange(bundle.count)
        first = groups[bundle.spans[members[0]]]
        for factor in members[1:]:
            groups[bundle.spans[factor]] = first
        if tie.across:
            axis = definition.discrete_parents(members[0]).index(tie.across)
            by_state = np.moveaxis(first.reshape(bundle.leading[members[0]]), axis, 0)
            states = list(tie.states or range(len(by_state)))
            by_state[states] = by_state[states[0]]
        partitions.append(groups)
    return components(bundle.count, partitions) if partitions else None


def _frozen(definition: Definition, bundle: Bundle, factor: Factor) -> Params:
    """Return masks of what the user froze, and of the structural zeros."""
    masks = {
        name: np.broadcast_to(definition.frozen.get((factor, name), False), shape).copy()
        for name, shape in bundle.shapes[factor].items()
    }
    current = definition.params.get(factor, {})
    if bundle.family.discrete:
        for mask in masks.values():
            mask[_ruled_out(definition, factor)] = True
    elif "weight" in current:
        masks["weight"] |= current["weight"] == 0
    return masks


def _ruled_out(definition: Definition, factor: Factor) -> np.ndarray:
    intercept = definition.params.get(factor, {}).get("intercept", 0)
    return ~definition.support(factor) | np.isneginf(intercept)


def _with_reference(frozen: Mapping[str, np.ndarray], absent: np.ndarray) -> dict[str, np.ndarray]:
    """Hold one label of a logit still, as adding the same to every score changes nothing."""
    result = {}
    for name, ruled_out in ("intercept", absent), ("slope", absent[..., None]):
        mask = frozen[name]
        anchored = (mask & ~ruled_out).any(1, keepdims=True)
        result[name] = mask | (((~mask).cumsum(1) == 1) & ~anchored)
    return result
