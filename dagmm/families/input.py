"""Covariates."""

from __future__ import annotations

from dagmm.families.base import Family
from dagmm.families.labels import Labels, declared_labels


class Input(Family):
    """A covariate: conditioned on, and never modelled. It is real unless it has `labels`."""

    closed = True
    unknown = None

    def __init__(self, labels: Labels | None = None) -> None:
        self.discrete = labels is not None
        self.labels = None if labels is None else declared_labels(labels)

    def __repr__(self) -> str:
        return f"Input({list(self.labels) if self.labels else ''})"
