"""Calls from threads and other processes, interrupts, untouched inputs."""

import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dagmm
from dagmm import zoo


@pytest.fixture(scope="module")
def job():
    model = zoo.standard(3, 3).randomize(0)
    data = np.random.default_rng(0).integers(3, size=200_000)
    return model, data, model.log_likelihood(data, engine="einsum")


def test_threads_share_one_new_model(job):
    _, data, expected = job
    model = zoo.standard(3, 3).randomize(0)
    with ThreadPoolExecutor(6) as pool:
        assert_allclose(list(pool.map(model.log_likelihood, [data] * 12)), expected, rtol=1e-12)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))
)
def test_a_used_model_works_in_another_process(job, method):
    model, data, expected = job
    model.log_likelihood(data)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert_allclose(pool.submit(model.log_likelihood, data).result(60), expected, rtol=1e-12)


def test_an_interrupt_stops_every_thread_and_leaves_the_model_usable(request):
    # A process that a script starts in the background ignores interrupts.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    blocks = []

    class Interrupting(dagmm.Poisson):
        def log_density(self, prepared, values, inputs):
            blocks.append(len(values))
            if len(blocks) == 3:
                signal.raise_signal(signal.SIGINT)
            return super().log_density(prepared, values, inputs)

    model, data = zoo.standard(3, Interrupting()).randomize(0), np.ones(6_000_000)
    with pytest.raises(KeyboardInterrupt):
        model.log_likelihood(data, engine="jit")
    assert np.isfinite(model.log_likelihood(data[:200_000], engine="jit"))
    assert sum(blocks) < len(data) / 2


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_inputs_are_never_modified(engine):
    rng = np.random.default_rng(0)
    model = dagmm.Model(
        "P(s[t] | s[t-1]) P(o[t] | s[t]) P(y[t] | s[t])", {"s": 3, "o": 3, "y": dagmm.Gaussian()}
    ).randomize(0)
    columns = {"o": rng.integers(3, size=60, dtype=np.int32), "y": rng.normal(size=60)}
    given = {"soft": rng.random((60, 3)), "lengths": np.array([20, 40]), **columns}
    frame, before = pd.DataFrame(columns), deepcopy(given)
    options = {"lengths": given["lengths"], "soft": {"s": given["soft"]}, "engine": engine}
    for data in (columns, frame):
        model.decode(data, **options)
        model.copy().fit(data, max_iter=2, **options)
    for name, array in given.items():
        assert_array_equal(array, before[name])
        assert array.flags.writeable
    assert frame.equals(pd.DataFrame(columns))


def test_a_thread_that_outlives_the_main_one_gets_its_answer(job):
    program = """
import threading, numpy, dagmm
model = dagmm.zoo.standard(3, 3).randomize(0)
data = numpy.random.default_rng(0).integers(3, size=200_000)
model.log_likelihood(data)
late = lambda: (threading.main_thread().join(), print(model.log_likelihood(data)))
threading.Thread(target=late).start()
"""
    assert_allclose(float(subprocess.check_output([sys.executable, "-c", program])), job[2])
