"""Share work among the cores."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from dagmm.errors import ParameterError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 256
_worker = threading.local()


class _Abandoned(Exception):
    """Another thread of the same call failed, or was interrupted."""


def thread_count() -> int:
    """Return `DAGMM_THREADS`, or the number of cores that this process may use."""
    if getattr(_worker, "failed", None) is not None:
        return 1
    if setting := os.environ.get("DAGMM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ParameterError(f"DAGMM_THREADS is {setting!r}. Set it to 1 or more, or unset it.")
        return int(setting)
    return core_count()


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def stop_if_abandoned() -> None:
    """End this thread's share if the call has failed. Called between blocks."""
    failed = getattr(_worker, "failed", None)
    if failed is not None and failed.is_set():
        raise _Abandoned


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function` of each item, in order. The calling thread does its share."""
    helpers = min(len(items), thread_count()) - 1 if len(items) > 1 else 0
    if not helpers:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    pending, failed = enumerate(items), threading.Event()

    def work() -> None:
        _worker.failed, index = failed, -1
        try:
            for index, item in pending:
                stop_if_abandoned()
                results[index] = function(item)
        except _Abandoned:
            pass
        except BaseException as error:
            errors[index if isinstance(error, Exception) else -1] = error
            failed.set()
        finally:
            _worker.failed = None

    with _single_threaded_blas():
        try:
            shares: list[Future[None]] = []
            with suppress(RuntimeError):  # the pool closes when the main thread ends
                shares.extend(_pool(os.getpid()).submit(work) for _ in range(helpers))
            work()
            for share in shares:
                if not share.cancel():  # another call may be holding all the threads
                    share.result()
        finally:
            failed.set()
    if errors:
        raise errors[min(errors)]
    # A cancelled share stays in the pool's queue for a while, and must not keep the results alive.
    found = results.copy()
    results.clear()
    return found


@cache
def _pool(process: int) -> Executor:
    """Return this process's threads. Those of a parent do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MOST_THREADS, "dagmm")


_blas_owner = threading.Lock()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _single_threaded_blas() -> Iterator[None]:
    # The setting is global: only the first of overlapping calls may change and restore it.
    if not _blas_owner.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _blas_owner.release()
