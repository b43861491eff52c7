"""What the binomial and the multinomial share: counts out of a number of trials."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from dagmm.errors import FormulaError
from dagmm.families.base import first_non_count
from dagmm.families.pointwise import PointwiseFamily
from dagmm.families.special import beta_tail
from dagmm.support.arrays import Floats
from dagmm.support.wording import show


class TrialsFamily(PointwiseFamily):
    """Counts of outcomes, each of which is binomial with its own `p`.

    Formulas take the trials as a keyword if they are a column, and otherwise find them by `size`.
    """

    whole_numbers = True

    def __init__(self, trials: int | str | None, columns: str | Iterable[str] | None) -> None:
        super().__init__(columns)
        if isinstance(trials, str):
            self.known, self.reads = ("trials",), ((trials, 0),)
        elif trials is not None:
            if not isinstance(trials, Integral) or isinstance(trials, bool) or trials < 1:
                raise FormulaError(
                    f"trials={show(trials)} must be a whole number above 0, or a column's name."
                )
            trials = int(trials)
        self.trials = trials

    def size(self, trials: Floats | None) -> Any:
        """Return the trials of each row, given the keyword."""
        return self.trials if trials is None else trials

    def check_values(self, values: Floats) -> tuple[int, str] | None:
        found = first_non_count(values, "a count of outcomes is")
        return found or (self.excess(values, self.trials) if isinstance(self.trials, int) else None)

    def check_reads(self, values: Floats, *columns: Floats) -> tuple[int, str] | None:
        (trials,) = columns
        wrong = first_non_count(trials, f"its trials, in {self.trials!r}, must be")
        return wrong or self.excess(values, trials)

    def excess(self, values: Floats, trials: Any) -> tuple[int, str] | None:
        """Return the first row whose counts cannot have come from its trials, and why."""
        raise NotImplementedError

    def lower_tail(self, x: Floats, p: Floats, trials: Floats | None = None) -> Floats:
        size, count = self.size(trials), np.floor(x)
        return np.where(
            x < 0, 0, np.where(x >= size, 1, beta_tail(size - count, count + 1, 1 - p, p))
        )

    def upper_tail(self, x: Floats, p: Floats, trials: Floats | None = None) -> Floats:
        size, count = self.size(trials), np.floor(x)
        return np.where(
            x < 0, 1, np.where(x >= size, 0, beta_tail(count + 1, size - count, p, 1 - p))
        )

    def mean_and_variance(self, p: Floats, trials: Floats | None = None) -> tuple[Floats, Floats]:
        return (mean := self.size(trials) * p), mean * (1 - p)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.trials is None else f'trials={self.trials!r}'})"


def log_chance_of(tallies: Floats, chances: Floats) -> Floats:
    """Return the log probability of (rows, M) tallies in one order, under (C, M) chances."""
    logs = tallies @ np.log(np.where(chances > 0, chances, 1)).T
    if not chances.all():
        logs[tallies @ (chances == 0).T > 0] = -np.inf
    return logs
