"""Share one call of a kernel among threads, for jobs of a few milliseconds.

A Python thread takes about 0.1 ms to wake, and as long again whenever it must wait for the GIL. So
here the helpers stay inside a kernel of their own, where they watch a board for parts to run. They
leave once it has been empty for a few milliseconds. The caller takes any part that they have not,
so the parts, and hence the rounding, do not depend on who runs them.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Sequence
from functools import cache
from time import monotonic
from typing import Any

from dagmm.engine.jit.code import Builder, Function, Integer, Kernel, Size, compiled
from dagmm.engine.jit.code.machine import outcome
from dagmm.engine.jit.code.scalars import whole
from dagmm.support.threads import in_background

MOST_PARTS = 8  # each costs the caller several microseconds

_SEAT_WORDS = 16  # two cache lines, so that threads do not contend for each other's seats
_STATE, _RUN, _WORDS, _RESULT = range(4)
_OPEN, _TAKEN, _DONE = range(1, 4)
# Threads wait by yielding their cores, which takes about a microsecond if nothing else wants them.
_PATIENCE = 2**12  # yields, after which an idle helper leaves
# A helper that loses its core keeps the caller waiting. The caller then works alone for this many
# times the loss, so that on a busy machine the team costs little.
_REST, _MOST_LOST_SECONDS = 8, 0.02


def together(kernel: Kernel, parts: Sequence[tuple[Any, ...]]) -> int:
    """Run a kernel on each tuple of arguments, and return the highest of their results."""
    team = _team(os.getpid()) if len(parts) > 1 else None
    if team is None or monotonic() < team.resting_until or not team.turn.acquire(blocking=False):
        return max(map(kernel, parts))
    try:
        return team.run(kernel, parts)
    finally:
        team.turn.release()


class _Team:
    """A board with a seat for each part, and the threads that watch it."""

    def __init__(self) -> None:
        self.turn, self._watch = threading.Lock(), compiled(_watching())
        self._board = (ctypes.c_int64 * (_SEAT_WORDS * MOST_PARTS))()
        self._address = ctypes.addressof(self._board)
        self._helpers: dict[int, Any] = {}
        windows = getattr(ctypes, "windll", None)
        yielding = windows.kernel32.SwitchToThread if windows else ctypes.CDLL(None).sched_yield
        self._shared = self._address, ctypes.cast(yielding, ctypes.c_void_p).value
        self.resting_until = 0.0

    def run(self, kernel: Kernel, parts: Sequence[tuple[Any, ...]]) -> int:
        board, size = self._board, 2 * len(parts[0])
        first = ctypes.addressof(_held := (ctypes.c_int64 * (size * len(parts)))())
        for seat, arguments in enumerate(parts):
            if seat and ((helper := self._helpers.get(seat)) is None or helper.done()):
                self._helpers[seat] = in_background(self._help, seat)
            board[seat * _SEAT_WORDS + _RUN] = kernel.run_address
            board[seat * _SEAT_WORDS + _WORDS] = words = first + 8 * size * seat
            kernel(arguments, words)
        started = monotonic()
        self._watch((*self._shared, 0, len(parts), 0))
        worked = monotonic()
        self._watch((*self._shared, 0, 0, len(parts)))
        now = monotonic()
        lost = (now - worked) - (worked - started)
        self.resting_until = now + _REST * min(lost, _MOST_LOST_SECONDS)
        results = board[_RESULT : len(parts) * _SEAT_WORDS : _SEAT_WORDS]
        outcome(min(results))
        return max(results)

    def _help(self, seat: int) -> None:
        self._watch((*self._shared, seat, 0, 0))


@cache
def _team(process: int) -> _Team:
    """Return this process's team. A parent's helpers do not survive a fork."""
    return _Team()


@cache
def _watching() -> Function:
    """Build the kernel of both a helper, at its `own` seat, and the caller, at seat 0.

    The caller opens the first `parts` seats and takes those that it can, or waits for `awaited`.
    """
    code = Builder()
    names = "board", "yielding", "own", "parts", "awaited"
    board, yielding, own, parts, awaited = map(code.integer, names)

    def at(seat: Size, field: int) -> Integer:
        return board + (seat * _SEAT_WORDS + field) * 8

    def run_if_open(seat: Size) -> Integer:
        state, taken = at(seat, _STATE), code.counter("taken")
        with code.when(whole("peek", state).equals(_OPEN)):
            code.set(taken, whole("swap_if", state, _OPEN, _TAKEN))
        with code.when(taken):
            result = whole(
                "call_int", whole("peek", at(seat, _RUN)), whole("peek", at(seat, _WORDS))
            )
            code.let("old", whole("swap", at(seat, _RESULT), result))
            code.let("old", whole("swap", state, _DONE))
        return taken

    def wait() -> None:
        code.let("yielded", whole("call_int", yielding))

    idle = code.counter("idle")
    with code.when(own), code.as_long_as(idle < _PATIENCE):
        wait()
        code.set(idle, run_if_open(own).choose(0, idle + 1))
    with code.loop("seat", 0, parts, rolled=True) as seat:
        code.let("old", whole("swap", at(seat, _STATE), _OPEN))
    with code.loop("seat", 0, parts, rolled=True) as seat:
        run_if_open(seat)
    with (
        code.loop("seat", 0, awaited, rolled=True) as seat,
        code.as_long_as(~whole("peek", at(seat, _STATE)).equals(_DONE)),
    ):
        wait()
    return code.finish()
