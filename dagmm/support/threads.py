"""Share work among as many threads as the host allows."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from dagmm.errors import ParameterError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

In = TypeVar("In")
Out = TypeVar("Out")

_MOST_THREADS = 256  # only a cap: the pool starts a thread when one is needed
_HOST_SETTINGS = ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "NUMBA_NUM_THREADS")
_worker = threading.local()


class _Abandoned(Exception):
    """Another thread of the same call failed, or was interrupted."""


def thread_count() -> int:
    """Return `DAGMM_THREADS`, or else the least of the limits that the host has set."""
    if getattr(_worker, "failed", None) is not None:
        return 1
    if setting := os.environ.get("DAGMM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ParameterError(f"DAGMM_THREADS is {setting!r}. Set it to 1 or more, or unset it.")
        return int(setting)
    # These belong to other programs, so a value that makes no sense is not ours to refuse.
    # OpenMP's may be a list, with the outermost level first.
    settings = filter(None, map(os.environ.get, _HOST_SETTINGS))
    asked = [re.match(r"\s*\+?0*([1-9]\d{0,8})", setting) for setting in settings]
    most = min([core_count(), *(int(number[1]) for number in asked if number)])
    return min([most, *_native_pools().limits()]) if most > 1 else 1


def core_count() -> int:
    """Return how many cores this process may run on, and has the quota to keep busy."""
    if hasattr(os, "process_cpu_count"):  # also obeys PYTHON_CPU_COUNT
        cores = os.process_cpu_count()
    else:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_cgroup_quotas()])


@cache
def _cgroup_quotas(root: Path = Path("/")) -> list[int]:
    """Return the CPU quotas of this process's Linux control group and those above, in cores."""
    quotas, lines = [], []
    with suppress(OSError):
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers:  # version 2
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (root / mount / level for level in (own, *own.parents)):
            with suppress(OSError, ValueError):  # no quota is "max", -1 or no file
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                quotas += [-(-quota // period)] if quota > 0 else []
    return quotas


def stop_if_abandoned() -> None:
    """End this thread's share if the call has failed. Called between blocks."""
    failed = getattr(_worker, "failed", None)
    if failed is not None and failed.is_set():
        raise _Abandoned


def parallel_map(function: Callable[[In], Out], items: Sequence[In]) -> list[Out]:
    """Return `function` of each item, in order. The calling thread does its share."""
    helpers = min(len(items), thread_count()) - 1 if len(items) > 1 else 0
    if not helpers:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    pending, turn, failed = iter(range(len(items))), threading.Lock(), threading.Event()

    def take() -> int | None:
        with turn:  # without the GIL, an iterator may give two threads the same item
            return next(pending, None)

    def work() -> None:
        _worker.failed, index = failed, -1
        try:
            for index in iter(take, None):
                stop_if_abandoned()
                results[index] = function(items[index])
        except _Abandoned:
            pass
        except BaseException as error:
            errors[index if isinstance(error, Exception) else -1] = error
            failed.set()
        finally:
            _worker.failed = None

    with _native_pools().single_threaded_blas():
        try:
            shares = [in_background(work) for _ in range(helpers)]
            work()
            for share in filter(None, shares):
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


def in_background(function: Callable[..., Out], *arguments: Any) -> Future[Out] | None:
    """Start a call on another thread, unless the pool has closed, as the main thread has ended."""
    try:
        return _pool(os.getpid()).submit(function, *arguments)
    except RuntimeError:
        return None


@cache
def _pool(process: int) -> Executor:
    """Return this process's threads. Those of a parent do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MOST_THREADS, "dagmm")


class _NativePools:
    """The threads of BLAS and OpenMP, which a host limits through threadpoolctl."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self._all = ThreadpoolController()
        self._blas = self._all.select(user_api="blas")
        self._lock = threading.Lock()
        self._calls = 0
        self._limiter: Any = None
        self._before: dict[Any, int] = {}

    def limits(self) -> list[int]:
        """Return each pool's size as the host set it, not as `single_threaded_blas` has."""
        with self._lock:
            sizes = {pool: pool.num_threads for pool in self._all.lib_controllers} | self._before
        # OPENBLAS_NUM_THREADS and its like are about one library, and often make room for threads.
        return [
            size
            for pool, size in sizes.items()
            if size and str(size) != os.environ.get(f"{pool.internal_api.upper()}_NUM_THREADS")
        ]

    @contextmanager
    def single_threaded_blas(self) -> Iterator[None]:
        """Keep BLAS to one thread. That is global, so it lasts until all overlapping calls end."""
        with self._lock:
            if not self._calls:
                self._before = {pool: pool.num_threads for pool in self._blas.lib_controllers}
                self._limiter = self._blas.limit(limits=1)
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._limiter.restore_original_limits()
                    self._before = {}


_pools_by_process: dict[int, _NativePools] = {}


def _native_pools() -> _NativePools:
    """Return this process's one object, even to threads that race for it. A fork starts afresh."""
    process = os.getpid()
    return _pools_by_process.get(process) or _pools_by_process.setdefault(process, _NativePools())
