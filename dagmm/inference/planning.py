"""The plan of a model, for reading. It needs neither data nor parameters."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from dagmm.compiler import Axis, Plan, plan_step
from dagmm.definition import Definition
from dagmm.errors import ParameterError
from dagmm.inference.binding import arrange
from dagmm.inference.pattern import Pattern, end_weights


def plan(definition: Definition, observed: Iterable[str]) -> Plan:
    """Return the step that scores data in which `observed` and the inputs have no gaps."""
    template = definition.template
    given = frozenset([observed] if isinstance(observed, str) else observed)
    if strangers := sorted(given.difference(template.names)):
        raise ParameterError(f"observed names {strangers}. Choose from {list(template.names)}.")
    pattern = Pattern(given | template.inputs)
    hidden, placement = arrange(definition, pattern, frozenset(template.modelled) - given)
    sizes = {name: definition.size(name) for name in hidden}
    slots = {
        " or ".join(str(placed.factor) for placed in group): tuple(group[0].axes.values())
        for group in placement.groups
    }
    for name in set(hidden).intersection(end_weights(definition)):
        slots[f"end of {name}"] = (Axis(name, None if name in template.statics else 0),)
    for ref, axis in placement.copies.items():
        sizes[axis.name] = sizes[ref.name]
        slots[f"remember {ref}"] = (axis, Axis(ref.name, 0))
    return replace(plan_step(tuple(sizes.items()), tuple(slots.values())), titles=tuple(slots))
