"""Discrete variables, and covariates."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dagmm.errors import FormulaError, ParameterError
from dagmm.families.base import Family, Shapes
from dagmm.families.domains import Domain
from dagmm.families.logit import Logit
from dagmm.support.arrays import Floats
from dagmm.support.limits import check_entries

LEFT_TO_RIGHT = "left-to-right"
MAX_LABELS = 2**24
Labels = int | Iterable[Hashable]


class Categorical(Logit):
    """One of K labels: a table given discrete parents, and a multinomial logit given real ones.

    Args:
        states: a count K (labels 0 to K-1) or a list of labels. If None, `fit` learns them.
        allowed: a K×K mask of moves from one label to the next, any other mask that broadcasts to
            the repeating factor's table, or "left-to-right": from the first state, stay or move on.
        start: the labels that a sequence may start with.
        end: the labels that it may end with, or a mapping from labels to weights.
        unknown: a label that stands for every value that is not another label.
        auxiliary: whether the variable only does bookkeeping, so that `decode` sums it out.

    Attributes:
        closed: whether the labels were declared.
    """

    domains = {"table": Domain.SIMPLEX, "intercept": Domain.LOG_WEIGHT, "slope": Domain.REAL}  # noqa: RUF012

    def __init__(
        self,
        states: Labels | None = None,
        allowed: ArrayLike | str | None = None,
        start: Iterable[Hashable] | None = None,
        end: Iterable[Hashable] | Mapping[Hashable, float] | None = None,
        unknown: Hashable | None = None,
        auxiliary: bool = False,
    ) -> None:
        self.closed = states is not None
        self.allowed = _mask(allowed)
        self.start = None if start is None else _some_labels(start, "start")
        self.end = None if end is None else _end(end)
        self.unknown = unknown
        self.auxiliary = bool(auxiliary)
        if states is not None:
            self._set_labels(_labels(states))

    def with_labels(self, labels: Iterable[Hashable]) -> Self:
        twin = super().with_labels(())
        twin._set_labels(tuple(labels))
        return twin

    def shapes(self, n_inputs: int) -> Shapes:
        size = len(self.labels or ())
        return {"intercept": (size,), "slope": (size, n_inputs)} if n_inputs else {"table": (size,)}

    def start_mask(self) -> NDArray[np.bool_] | None:
        """Return which labels may come first, as (K,), or None if all may."""
        if self.start is not None:
            return self._weights(dict.fromkeys(self.start, 1.0), "start") > 0
        return np.arange(len(self.labels or ())) == 0 if isinstance(self.allowed, str) else None

    def end_weights(self) -> Floats | None:
        """Return the evidence on the last position, as (K,), or None if there is none."""
        if self.end is None:
            return None
        weights = self.end if isinstance(self.end, dict) else dict.fromkeys(self.end, 1.0)
        return self._weights(weights, "end")

    def __repr__(self) -> str:
        given: dict[str, Any] = {"states": self.labels and list(self.labels)}
        given |= {name: getattr(self, name) for name in ("allowed", "start", "end", "unknown")}
        given["auxiliary"] = self.auxiliary or None
        return f"Categorical({', '.join(f'{k}={v!r}' for k, v in given.items() if v is not None)})"

    def _set_labels(self, labels: tuple[Hashable, ...]) -> None:
        listed = self.unknown is None or self.unknown in labels
        self.labels = labels if listed else (*labels, self.unknown)
        self.start_mask()
        self.end_weights()

    def _weights(self, weights: Mapping[Hashable, float], argument: str) -> Floats:
        labels = self.labels or ()
        if strangers := set(weights).difference(labels):
            raise FormulaError(
                f"{argument} names {strangers.pop()!r}, which is not a label. "
                f"Choose from {list(labels[:20])}."
            )
        return np.array([weights.get(label, 0.0) for label in labels])


class Input(Family):
    """A covariate: conditioned on, and never modelled. It is real unless it has `labels`."""

    closed = True
    unknown = None

    def __init__(self, labels: Labels | None = None) -> None:
        self.discrete = labels is not None
        self.labels = None if labels is None else _labels(labels)

    def __repr__(self) -> str:
        return f"Input({list(self.labels) if self.labels else ''})"


def _labels(states: Any) -> tuple[Hashable, ...]:
    if isinstance(states, Integral) and not isinstance(states, bool) and int(states) > 0:
        check_entries(int(states), "The list of labels", "Declare fewer.", MAX_LABELS)
        return tuple(range(int(states)))
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise FormulaError(
            f"{states!r} does not declare labels. Give a positive count, or a list such as "
            "['H', 'E', 'C']."
        )
    labels = _some_labels(states, "The list of labels")
    if len(set(labels)) < len(labels):
        repeated = next(label for i, label in enumerate(labels) if label in labels[:i])
        raise FormulaError(f"The label {repeated!r} is listed twice. List each label once.")
    return labels


def _some_labels(given: Any, argument: str) -> tuple[Hashable, ...]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in listed)
    if not labels:
        raise FormulaError(f"{argument} is empty. Give at least one label.")
    for label in labels:
        if not isinstance(label, Hashable) or label is None or label != label:
            raise FormulaError(f"{label!r} cannot be a label. Use a string or a number.")
    return labels


def _end(end: Any) -> tuple[Hashable, ...] | dict[Hashable, float]:
    labels = _some_labels(end, "end")
    if not isinstance(end, Mapping):
        return labels
    weights = list(end.values())
    if not all(isinstance(w, Real) and 0 <= float(w) < np.inf for w in weights) or not any(weights):
        raise ParameterError(f"end={end!r} needs finite weights of at least 0, not all zero.")
    return dict(zip(labels, map(float, weights), strict=True))


def _mask(allowed: Any) -> NDArray[np.bool_] | str | None:
    if allowed is None or (isinstance(allowed, str) and allowed == LEFT_TO_RIGHT):
        return allowed
    try:
        numbers = np.asarray(allowed, dtype=float)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if not (numbers >= 0).all():
        raise FormulaError(f"allowed={allowed!r} must be a Boolean mask, or {LEFT_TO_RIGHT!r}.")
    mask = np.array(numbers > 0)
    mask.flags.writeable = False
    return mask
