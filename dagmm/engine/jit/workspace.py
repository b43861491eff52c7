"""Working arrays for the kernels.

The system hands out a large array as fresh pages, and touching those takes longer than a kernel
does. So the space of the last few is kept, to be used again.
"""

from __future__ import annotations

import weakref
from collections import deque
from contextlib import suppress
from ctypes import addressof, c_char

import numpy as np

from dagmm.support.arrays import Floats

_LINE = 8  # floats in a cache line
_ALIGNED_ENTRIES = 64  # below this, finding a line's start takes longer than crossing a few
_KEPT_ENTRIES = range(2**15, 2**21 + 1)  # malloc keeps less itself, and a block seldom needs more
_spare: deque[Floats] = deque(maxlen=8)  # the arrays of two threads' blocks


def aligned(size: int) -> Floats:
    """Return an uninitialised array. A large one starts on a cache line, for whole loads."""
    if size < _ALIGNED_ENTRIES:
        return np.empty(size)
    space = _lent(size + _LINE) if size in _KEPT_ENTRIES else np.empty(size + _LINE)
    return _on_a_line(space)[:size]


def aligned_zeros(size: int) -> Floats:
    return np.zeros(size) if size < _ALIGNED_ENTRIES else _on_a_line(np.zeros(size + _LINE))[:size]


def _on_a_line(space: Floats) -> Floats:
    return space[-addressof(c_char.from_buffer(space.data)) // 8 % _LINE :]


def _lent(size: int) -> Floats:
    """Return an array whose space becomes spare once it, and every view of it, has gone."""
    space = _spare_space(size)
    loan = np.frombuffer(space.data)  # views refer to this, and not to what owns the space
    weakref.finalize(loan, _spare.append, space).atexit = False
    return loan


def _spare_space(size: int) -> Floats:
    with suppress(IndexError):  # another thread has taken the rest
        for _ in range(len(_spare)):
            space = _spare.popleft()
            if size <= len(space) <= 2 * size:
                return space
            _spare.append(space)
    return np.empty(size + size // 8)  # blocks differ a little in length
