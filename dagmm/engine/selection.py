"""Choose an engine, so that a small job never waits for the compiler."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Hashable
from weakref import WeakKeyDictionary

from dagmm.engine.chain import Sequences
from dagmm.engine.einsum import EinsumRunner, estimated_seconds
from dagmm.engine.program import Program, Runner
from dagmm.errors import ParameterError

_SMALL_ROWS = 5000
_SMALL_SECONDS = 0.02
_COMPILE_SECONDS = 0.4  # a kernel of a small plan; importing Numba takes as long again
_REPEATED_RUNS, _REPEATED_ROWS = 3, 1000

_spent: dict[Hashable, float] = defaultdict(float)
_spent_on_data: WeakKeyDictionary[Sequences, float] = WeakKeyDictionary()


def choose(program: Program, engine: str, data: Sequences) -> Runner:
    """Return the runner for an engine's name.

    "auto" compiles for a job that is not small, or once small ones have added up to the wait.
    "repeatable" counts only the work on this very data, so that running a job again rounds alike.
    """
    if engine not in ("auto", "einsum", "jit", "repeatable"):
        raise ParameterError(f"engine is {engine!r}. Choose 'auto', 'einsum' or 'jit'.")
    sequences, rows = len(data.bounds) - 1, int(data.bounds[-1])
    many = sequences > 2
    if engine in ("auto", "jit") and many in program.memo:
        return program.memo[many].for_rows(rows)
    kernels = (program.plan, program.query, many, *(bank.table is None for bank in program.banks))
    if engine == "einsum" or (
        engine != "jit" and not _worth_compiling(program, kernels, data, rows, engine == "auto")
    ):
        if EinsumRunner not in program.memo:
            program.memo[EinsumRunner] = EinsumRunner(program)
        return program.memo[EinsumRunner]
    from dagmm.engine.jit import JitRunner

    _spent[kernels] = float("inf")
    return program.memo.setdefault(many, JitRunner.of(program, many)).for_rows(rows)


def _worth_compiling(
    program: Program, kernels: Hashable, data: Sequences, rows: int, adaptive: bool
) -> bool:
    seconds = estimated_seconds(program, rows, len(data.bounds) - 1) * program.query.limbs
    # Long plans compile slowly, and NumPy is at its best on a few large cliques.
    bulk = max(1, len(program.plan.steps) / 4)
    wait = 2 * _COMPILE_SECONDS * bulk
    if rows >= _SMALL_ROWS * bulk**2 or seconds > (wait if rows < 16 else _SMALL_SECONDS * bulk**2):
        return True
    if not adaptive:
        _spent_on_data[data] = _spent_on_data.get(data, 0) + seconds
        return _spent_on_data[data] > wait
    program.runs += 1
    _spent[kernels] += seconds
    repeated = program.runs >= _REPEATED_RUNS and program.runs * rows >= _REPEATED_ROWS * bulk**2
    return repeated or _spent[kernels] > wait / (2 if "numba" in sys.modules else 1)
