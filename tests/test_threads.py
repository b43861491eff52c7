"""Work is shared among as many threads as the host allows, and no more."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import dagmm
from dagmm.support import threads


def settings():
    """Return the limits that are set now. Dask adds some when an earlier test starts a cluster."""
    return [name for name in os.environ if name.endswith(("_THREADS", "_THREAD_LIMIT"))]


@pytest.fixture
def eight_cores(monkeypatch):
    """A host with eight cores and no limits, whatever this one is."""
    for name in settings():
        monkeypatch.delenv(name)
    monkeypatch.setattr(threads, "core_count", lambda: 8)
    with threadpool_limits(8):
        yield monkeypatch


def threads_at_work(meeting):
    """Return how many threads score some data. The first `meeting` of them wait for each other."""
    seen, barrier = set(), threading.Barrier(meeting, timeout=60)

    class Watched(dagmm.Poisson):
        def log_density(self, prepared, values, inputs):
            if threading.get_ident() not in seen:
                seen.add(threading.get_ident())
                barrier.wait()
            return super().log_density(prepared, values, inputs)

    model = dagmm.zoo.standard(3, Watched()).randomize(0)
    model.log_likelihood(np.ones(1_000_000), lengths=[1000] * 1000, engine="jit")
    return len(seen)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, 8),
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": " 3,2"}, 3),
        ({"OMP_NUM_THREADS": "64"}, 8),
        ({"OMP_NUM_THREADS": "4", "OMP_THREAD_LIMIT": "2"}, 2),
        ({"NUMBA_NUM_THREADS": "5"}, 5),
        ({"OMP_NUM_THREADS": "0", "OMP_THREAD_LIMIT": "many", "NUMBA_NUM_THREADS": ""}, 8),
        ({"OMP_NUM_THREADS": "1", "DAGMM_THREADS": "3"}, 3),
    ],
)
def test_settings_limit_the_threads(eight_cores, given, expected):
    for name, value in given.items():
        eight_cores.setenv(name, value)
    assert threads.thread_count() == expected


@pytest.mark.parametrize("limit", [1, 3])
def test_a_query_uses_the_threads_that_it_is_allowed(eight_cores, limit):
    with threadpool_limits(limit):
        assert threads_at_work(limit) == limit
    eight_cores.setenv("OMP_NUM_THREADS", str(limit))
    assert threads_at_work(limit) == limit


def test_a_setting_for_blas_alone_is_no_limit(eight_cores):
    for library in ("OPENBLAS", "MKL", "BLIS"):
        eight_cores.setenv(f"{library}_NUM_THREADS", "1")
    with threadpool_limits(1, "blas"):
        assert threads.thread_count() == 8


def test_a_call_in_progress_does_not_limit_another(eight_cores):
    before = threadpool_info()
    with ThreadPoolExecutor(1) as outsider:
        # OpenMP's limit belongs to a thread.
        outsider.submit(threadpool_limits, 8, "openmp").result()
        counts = threads.parallel_map(
            lambda _: outsider.submit(threads.thread_count).result(), "ab"
        )
    assert counts == [8, 8]
    assert threadpool_info() == before


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs processor affinity")
def test_affinity_limits_the_threads():
    program = """
import os, dagmm.support.threads
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(dagmm.support.threads.thread_count())
"""
    environment = {name: value for name, value in os.environ.items() if name not in settings()}
    assert int(subprocess.check_output([sys.executable, "-c", program], env=environment)) == 1


VERSION_1 = "4:memory:/job\n3:cpu,cpuacct:/docker/job\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 8),
        ("0::/a/b\n", {"a/cpu.max": "20000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 1),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        (None, {}, 8),
    ],
)
def test_a_control_groups_quota_limits_the_cores(groups, files, expected, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    quotas = threads._cgroup_quotas
    monkeypatch.setattr(threads, "_cgroup_quotas", lambda: quotas(tmp_path))
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8, raising=False)
    assert threads.core_count() == expected


def test_each_result_is_in_its_items_place_when_threads_interleave(monkeypatch):
    """Reading an item lets other threads run, as anything may where there is no GIL."""
    pairs = threading.Barrier(2, timeout=60)

    class Interleaving:
        def __len__(self):
            return 200

        def __getitem__(self, index):
            item = range(200)[index]
            pairs.wait()
            return item

    monkeypatch.setenv("DAGMM_THREADS", "2")
    assert threads.parallel_map(lambda item: -item, Interleaving()) == [-i for i in range(200)]
