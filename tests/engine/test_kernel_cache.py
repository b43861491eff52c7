"""The kernel cache is bounded, and neither its state nor Numba's settings change an answer."""

import gc
import os
import subprocess
import sys
import weakref
from functools import lru_cache

import numpy as np
import pytest

from dagmm import zoo
from dagmm.engine.jit.code import cache
from dagmm.engine.jit.kernels.densities import gathering
from tests.engine import generator

DATA = [0, 1, 2, 2]
posix = pytest.mark.skipif(os.name != "posix", reason="needs owners and permission bits")


def check(states=3):
    """Compile and run one small kernel, which adds the rows of a table with so many columns."""
    table, rows = np.arange(2.0 * states).reshape(2, states), np.ones((3, states))
    function = gathering(states)
    arguments = {
        "rows": 3,
        "entries": np.array([1, 0, 1], np.int32),
        "by_row": rows,
        "table": table,
    }
    cache.compiled(function)(function.ordered(arguments))
    assert (rows == 1 + table[[1, 0, 1]]).all()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGMM_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Return a function that checks an answer with no kernel in memory, and says if it compiled."""
    calls, object_code = [], cache.object_code
    monkeypatch.setattr(cache, "object_code", lambda r: calls.append(r) or object_code(r))

    def run(states=3):
        generator.forget_kernels()
        calls.clear()
        check(states)
        return bool(calls)

    return run


def test_a_damaged_or_misplaced_kernel_is_replaced(folder, compiles):
    assert compiles(2)
    (other,) = folder.iterdir()
    assert compiles()
    (file,) = set(folder.iterdir()) - {other}
    intact = file.read_bytes()
    for wrong in (b"", intact[:-1], intact[:400] + b"\xff" * 99 + intact[499:], other.read_bytes()):
        file.write_bytes(wrong)
        assert compiles()
        assert not compiles()


def test_a_read_only_cache_is_read(folder, compiles, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError

    assert compiles()
    (file,) = folder.iterdir()
    file.chmod(0o400)
    folder.chmod(0o500)
    for call in ("os.utime", "tempfile.mkstemp"):  # permissions do not stop a superuser
        monkeypatch.setattr(call, refuse)
    assert not compiles()
    assert compiles(2)
    assert list(folder.iterdir()) == [file]


def test_a_folder_that_cannot_be_made_is_done_without(folder, compiles):
    folder.write_text("a file")
    assert compiles()
    assert compiles()


@posix
@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
def test_what_others_can_write_to_is_not_loaded(folder, compiles, mode):
    assert compiles()
    (file,) = folder.iterdir()
    file.chmod(mode)
    assert compiles()
    assert not compiles()
    folder.chmod(mode)
    with pytest.warns(UserWarning, match="Other users can write"):
        assert compiles()
        assert compiles(2)
    assert list(folder.iterdir()) == [file]


@posix
def test_another_users_cache_is_not_loaded(folder, compiles, monkeypatch):
    assert compiles()
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        os.chown(folder, 12345, -1)
    with pytest.warns(UserWarning, match="Other users can write"):
        assert compiles()


def test_the_kernel_used_longest_ago_is_evicted_and_nothing_else(folder, compiles, monkeypatch):
    for age, states in enumerate((3, 4), 1):
        before = set(folder.glob("*"))
        assert compiles(states)
        (file,) = set(folder.iterdir()) - before
        os.utime(file, (age, age))
    monkeypatch.setattr(cache, "MOST_BYTES", sum(f.stat().st_size for f in folder.iterdir()) + 1000)
    notes = folder / "notes.txt"
    notes.write_bytes(bytes(2 * cache.MOST_BYTES))
    os.utime(notes, (0, 0))
    assert not compiles(3)
    assert compiles(2)
    assert notes.exists()
    assert not compiles(3)
    assert compiles(4)


def test_a_kernel_is_freed_once_it_is_neither_recent_nor_held(monkeypatch):
    loaded, load = weakref.WeakSet(), cache.Kernel

    def watched(code):
        loaded.add(kernel := load(code))
        return kernel

    monkeypatch.setattr(cache, "Kernel", watched)
    monkeypatch.setattr(cache, "_slot", lru_cache(1)(cache._slot.__wrapped__))
    held = zoo.standard(2, 3).randomize(0)
    score = held.log_likelihood(DATA, engine="jit")
    for states in (3, 4):
        check(states)
    gc.collect()
    assert len(loaded) == 2  # the held model's, and the latest
    assert held.log_likelihood(DATA, engine="jit") == score


def test_numbas_settings_change_nothing_and_numba_is_not_waited_for(folder, tmp_path):
    program = """
import sys, numpy, dagmm
model = dagmm.zoo.standard(3, 3).randomize(0)
print(model.log_likelihood(numpy.arange(6000) % 3), "numba" in sys.modules)
"""
    expected = zoo.standard(3, 3).randomize(0).log_likelihood(np.arange(6000) % 3, engine="einsum")
    settings = {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    for _ in ("compiled", "cached"):
        printed = subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | settings
        )
        score, imported = printed.decode().split()
        assert float(score) == pytest.approx(expected, rel=1e-12)
        assert imported == "False"
    assert list(tmp_path.iterdir()) == [folder]


def test_a_kernel_takes_only_arrays_of_its_own_types():
    run = generator.kernel_of(generator.ACCESSES["an item written"][0])
    assert run(0, codes=np.zeros(4, np.dtype(np.int32).newbyteorder().newbyteorder())) == 0
    swapped = np.zeros(4, np.dtype(np.int32).newbyteorder())
    for wrong in (np.zeros(4, np.int64), np.zeros(4, np.float32), swapped, [0], None):
        with pytest.raises(TypeError):
            run(0, codes=wrong)
    with pytest.raises(ValueError, match="contiguous"):
        run(0, codes=np.zeros(8, np.int32)[::2])
    with pytest.raises(TypeError):
        run(0.5)
