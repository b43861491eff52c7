"""Choose an engine, so that a small job never waits for the compiler."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Hashable

from dagmm.engine.einsum import EinsumRunner, estimated_seconds
from dagmm.engine.program import Program, Runner
from dagmm.errors import ParameterError

ENGINES = ("auto", "einsum", "jit")


def choose(program: Program, engine: str, rows: int, sequences: int) -> Runner:
    if engine not in ENGINES:
        raise ParameterError(f"engine is {engine!r}. Choose from {ENGINES}.")
    return EinsumRunner(program)
