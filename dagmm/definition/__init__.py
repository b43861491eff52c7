"""A model as an immutable value: its declaration, parameters, ties and stationary starts."""

from dagmm.definition.value import Definition, Mask, Tie

__all__ = ["Definition", "Mask", "Tie"]
