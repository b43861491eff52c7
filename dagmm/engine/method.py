"""How a question is to be answered, and the one place that decides whether to compile."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from dagmm.compiler import Limits
from dagmm.errors import ParameterError
from dagmm.support.wording import show

Engine = Literal["auto", "einsum", "jit"]

_WAIT_SECONDS = 0.08  # to compile the kernels of a plan with up to `_SMALL_PLAN` contractions
_SMALL_PLAN = 4
_LARGE_ROWS = 5000  # work on this much data is seldom done only once
_REPEATED_RUNS, _REPEATED_ROWS = 3, 1000  # nor is work that has been done this often
_MOST_REMEMBERED = 4096

_spent: Counter[Any] = Counter()
"""The seconds that NumPy has been given, for each kind of work."""


@dataclass(frozen=True)
class Method:
    """A back end, and what is known of the job.

    Attributes:
        repeats: about how often the job will run. If given, the choice of engine rests on it and
            not on earlier calls, so that the same job always rounds alike.
        limits: the sizes past which a plan is refused.
    """

    engine: Engine = "auto"
    repeats: int | None = None
    limits: Limits = Limits()  # noqa: RUF009

    @classmethod
    def of(cls, engine: Any) -> Method:
        """Return the method for a user's `engine=`."""
        if not isinstance(engine, str) or engine not in _BY_NAME:
            raise ParameterError(f"engine is {show(engine)}. Choose 'auto', 'einsum' or 'jit'.")
        return _BY_NAME[engine]

    def repeated(self, times: int) -> Method:
        return replace(self, repeats=times)

    def compiles(self, kind: Any, seconds: float, rows: int, contractions: int, runs: int) -> bool:
        """Return whether compiling is likely to be quicker than the NumPy that it would save.

        Args:
            kind: the same for all work that one compilation would serve.
            seconds: what NumPy would take, once.
            runs: how often this very work has been done before.
        """
        if self.engine != "auto":
            return self.engine == "jit"
        # Long plans compile slowly, and NumPy is at its best on a few large cliques.
        bulk = max(1, contractions / _SMALL_PLAN)
        wait, large = _WAIT_SECONDS * bulk, rows >= _LARGE_ROWS * bulk**2
        if self.repeats is not None:
            return (large and self.repeats > 1) or seconds * self.repeats > wait
        if len(_spent) > _MOST_REMEMBERED:
            _spent.clear()
        _spent[kind] += seconds  # type: ignore[assignment]
        habit = runs + 1 >= _REPEATED_RUNS and (runs + 1) * rows >= _REPEATED_ROWS * bulk**2
        if large or habit:
            _spent[kind] += wait  # type: ignore[assignment]
        return large or habit or _spent[kind] > wait


_BY_NAME = {name: Method(name) for name in get_args(Engine)}
AUTO = _BY_NAME["auto"]
