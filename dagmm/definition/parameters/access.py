"""Reading and assigning a factor's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dagmm.definition import Definition
from dagmm.definition.parameters.checks import as_array, by_label, check_allowed, checked
from dagmm.definition.parameters.keys import Key, as_written, find, reordered
from dagmm.definition.parameters.shapes import infer_sizes, parameter_names
from dagmm.definition.parameters.ties import share_assigned
from dagmm.definition.stationary import check_stationary, refresh
from dagmm.errors import ParameterError, UnknownName
from dagmm.support.arrays import Floats
from dagmm.support.wording import listing


def read(definition: Definition, key: Key) -> Floats | dict[str, Floats]:
    """Return a factor's table or named parameters, read-only, with axes in the key's order."""
    factor = find(definition, key)
    if factor not in definition.params:
        raise UnknownName(f"{factor} has no parameters yet. Assign them, fit, or randomize.")
    params = reordered(definition, definition.params[factor], factor, as_written(key))
    for array in params.values():
        array.flags.writeable = False
    return params["table"] if definition.is_table(factor) else params


def assign(definition: Definition, key: Key, value: Any) -> Definition:
    """Return the definition with one factor's parameters checked and set.

    A dict may name only some parameters. The rest keep their values, or are left for `fit`.
    """
    factor, written = find(definition, key), as_written(key)
    if isinstance(value, str) and value == "stationary":
        check_stationary(definition, factor)
        if any(factor in tie.factors for tie in definition.ties):
            raise ParameterError(
                f'{factor} is tied, so it cannot be "stationary". Give its numbers.'
            )
        supports = {other: mask for other, mask in definition.supports.items() if other != factor}
        stationary = definition.stationary | {factor}
        return refresh(replace(definition, supports=supports, stationary=stationary))
    current = reordered(definition, definition.params.get(factor, {}), factor, written)
    if not isinstance(value, Mapping):
        names = parameter_names(definition, factor)
        if len(names) > 1:
            raise ParameterError(
                f"{written} has named parameters. Give a dict of {listing(names)}."
            )
        value = {names[0]: value}
    if (
        "table" in current
        and list(value) == ["table"]
        and _is_view(value["table"], current["table"])
    ):
        return definition  # a fitted zero stays free, and a stationary start stationary
    arrays = current | {
        name: as_array(written, name, by_label(definition, written, part))
        for name, part in value.items()
    }
    definition = infer_sizes(definition, written, arrays)
    params = reordered(definition, checked(definition, written, arrays), written, factor)
    params = {name: _sealed(array) for name, array in params.items()}
    supports = {other: mask for other, mask in definition.supports.items() if other != factor}
    if definition.is_table(factor):
        check_allowed(replace(definition, supports=supports), factor, params["table"])
        if not params["table"].all():
            supports[factor] = params["table"] > 0
    assigned = replace(
        definition,
        params={**definition.params, factor: params},
        supports=supports,
        stationary=definition.stationary - {factor},
    )
    return refresh(share_assigned(assigned, factor))


def clear(definition: Definition, key: Key) -> Definition:
    """Return the definition without one factor's parameters."""
    factor = find(definition, key)
    cleared = replace(
        definition,
        params={other: value for other, value in definition.params.items() if other != factor},
        supports={other: mask for other, mask in definition.supports.items() if other != factor},
        stationary=definition.stationary - {factor},
        frozen={part: mask for part, mask in definition.frozen.items() if part[0] != factor},
    )
    return refresh(cleared)


def _is_view(value: Any, array: Floats) -> bool:
    """Tell whether a value is the very memory of an array, as `read` hands out."""
    if not isinstance(value, np.ndarray):
        return False
    given, stored = ((a.ctypes.data, a.shape, a.strides, a.dtype) for a in (value, array))
    return given == stored


def _sealed(array: Floats) -> Floats:
    """Return a read-only copy."""
    array = np.array(array, order="C")
    array.flags.writeable = False
    return array
