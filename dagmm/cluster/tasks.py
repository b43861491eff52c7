"""Running functions where the data is.

A task does not keep its persisted inputs alive: hold them until it is submitted, or use `holding`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import dask
from dask.delayed import Delayed
from dask.sizeof import sizeof
from dask.utils import funcname

from dagmm.data import Dataset, Result
from dagmm.errors import ParameterError
from dagmm.support.wording import show


class Workers:
    """A Dask client, or None for Dask's current scheduler.

    Everything on a worker is the result of a task and is never scattered there, so Dask can
    compute again whatever a lost worker held.
    """

    def __init__(self, client: Any) -> None:
        if client is not None and not hasattr(client, "persist"):
            raise ParameterError(f"client is {show(client)}. Give a dask.distributed.Client.")
        self.client = client

    def compute(self, tasks: Iterable[Delayed]) -> list[Any]:
        return list(dask.compute(*tasks, scheduler=self.client, optimize_graph=False))

    def persist(self, tasks: Iterable[Delayed]) -> list[Delayed]:
        if self.client is not None:
            return list(self.client.persist(list(tasks), optimize_graph=False))
        return list(dask.persist(*tasks, optimize_graph=False))

    def map(self, function: Callable[..., Any], items: Sequence[Delayed], *args: Any) -> list[Any]:
        return self.compute(each(function, items, *args))


def each(function: Callable[..., Any], items: Sequence[Delayed], *args: Any) -> list[Delayed]:
    """Return the tasks `function(item, *args)`. The arguments are sent once, not once a task."""
    job, name = whole((function, args)), funcname(function).strip("_")
    return [dask.delayed(_call)(job, item, dask_key_name=f"{name}-{uuid4()}") for item in items]


def whole(value: Any) -> Delayed:
    """Wrap a value so that Dask neither looks inside it for tasks nor rebuilds it."""
    return dask.delayed(partial(_unwrap, value), pure=False)()


def holding(tasks: Sequence[Delayed], *inputs: Any) -> list[Delayed]:
    """Return the same tasks, which keep `inputs` on the workers for as long as they last."""
    hold = _Hold(inputs)
    return [dask.delayed(_unwrap)(task, hold) for task in tasks]


class _Hold:
    """A reference that survives Dask's rewriting of graphs, and that is never sent anywhere."""

    def __init__(self, held: Any) -> None:
        self.held = held

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hold, (None,)


def _unwrap(value: Any, *_: Any) -> Any:
    """Return the first argument. Any others are there only for the task to depend on."""
    return value


def _call(job: tuple[Callable[..., Any], Sequence[Any]], item: Any) -> Any:
    function, args = job
    return function(item, *args)


@sizeof.register((Dataset, Result))
def _size(value: Dataset | Result) -> int:
    """Unless told, Dask takes these for a few bytes, and moves them between workers freely."""
    return sizeof(value.columns if isinstance(value, Dataset) else vars(value))
