"""Showing a fit's progress on standard error."""

from __future__ import annotations

import sys
from collections.abc import Callable
from time import monotonic
from typing import Any, Self

_PATIENCE = 2.0  # seconds; a bar for a shorter fit is gone before it can be read


class Progress:
    """Counts iterations. With `shown` None, a bar appears on a terminal once a fit proves long.

    `shown` may instead be a function, which is called with each iteration's objective.
    """

    def __init__(self, shown: bool | Callable[[float], None] | None) -> None:
        self.callback = shown if callable(shown) else None
        self.iterations, self.bar = 0, None
        watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        wanted = watched if shown is None else shown and not self.callback
        self.due = monotonic() + (0 if shown else _PATIENCE) if wanted else None

    def __call__(self, objective: float) -> None:
        self.iterations += 1
        if self.callback:
            self.callback(objective)
        elif self.due is not None and monotonic() >= self.due:
            self._show(objective)

    def __reduce__(self) -> tuple[Any, ...]:
        return Progress, (False,)  # a copy on a worker has nobody to tell

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def _show(self, objective: float) -> None:
        """Move the bar on, opening it if need be."""
        from tqdm import tqdm

        self.bar = bar = (
            tqdm(desc="fit", initial=self.iterations - 1) if self.bar is None else self.bar
        )
        bar.set_postfix_str(f"objective {objective:.4f}", refresh=False)
        bar.update()
