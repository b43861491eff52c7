"""Which of a model's variables a criterion calls the states and the outputs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from dagmm.definition import Definition
from dagmm.errors import ParameterError, Unsupported
from dagmm.proofs.criteria.expressions import OUTPUTS, STATES
from dagmm.proofs.discrete import check_discrete, definition_of, restrict
from dagmm.support.arguments import one_or_several
from dagmm.support.wording import choices, show


class Roles(NamedTuple):
    """One variable for S, and one or more that together make O."""

    states: str
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, states: str, outputs: str | Iterable[str]) -> Roles:
        """Return the roles that a user's `states` and `outputs` name."""
        names = [states, *one_or_several(outputs)]
        named = all(isinstance(name, str) for name in names)
        if not named or not 1 < len(set(names)) == len(names):
            raise ParameterError(
                f"states={show(states)} and outputs={show(outputs)} must name different variables."
            )
        return cls(states, tuple(names[1:]))

    @property
    def aliases(self) -> dict[str, str]:
        """The variables' own names, which the notation accepts beside s and o."""
        return {self.states: STATES} | dict.fromkeys(
            self.outputs[: len(self.outputs) == 1], OUTPUTS
        )

    def names(self, kind: str) -> tuple[str, ...]:
        return (self.states,) if kind == STATES else self.outputs

    def within(self, model: Any, purpose: str) -> Definition:
        """Return the part of a model that gives these variables their distribution."""
        definition = definition_of(model)
        template = definition.template
        repeating = [name for name in template.modelled if name not in template.statics]
        for name in (self.states, *self.outputs):
            if name not in repeating:
                raise ParameterError(
                    f"The model has no repeating factor for {show(name)}. Set `states` and "
                    f"`outputs`. {choices(name, repeating)}"
                )
        definition = restrict(definition, [self.states, *self.outputs])
        check_discrete(definition, purpose)
        if any(definition.template.condition_on.values()):
            raise Unsupported(
                f"{purpose} needs the distribution of whole sequences, which `condition_on` leaves "
                "out. Give the first values factors instead."
            )
        return definition
