"""Choose an engine, so that a small job never waits for the compiler."""

from __future__ import annotations

from dagmm.engine.einsum import EinsumRunner
from dagmm.engine.jit import JitRunner
from dagmm.engine.program import Program, Runner
from dagmm.errors import ParameterError

ENGINES = ("auto", "einsum", "jit")


def choose(program: Program, engine: str, rows: int, sequences: int) -> Runner:
    if engine not in ENGINES:
        raise ParameterError(f"engine is {engine!r}. Choose from {ENGINES}.")
    if engine == "jit":
        lanes = 8 if sequences > 2 else 1
        if lanes not in program.memo:
            program.memo[lanes] = JitRunner(program, lanes)
        return program.memo[lanes]
    return EinsumRunner(program)
