"""All that the tests of generated kernels know about the generator's insides."""

import sys

import numpy as np

from dagmm.engine import long_sequence
from dagmm.engine.jit import backward, batch, cache, densities, frame, loops, runner, windows
from dagmm.engine.jit.arithmetic import SCALED, WIDE
from dagmm.engine.jit.source import Source
from dagmm.engine.program import Underflow

REGISTER_FLOATS = {"avx2": 48, "avx512": 128}


def _always(result, *arguments):
    return True


# A path is taken when its function has been called, and the test holds of the result and arguments.
PATHS = {
    "one lane": (frame.Frame, "groups", lambda _, self: self.layout.lanes == 1),
    "lanes": (frame.Frame, "groups", lambda _, self: self.layout.lanes > 1),
    "a table shared by lanes": (frame.Frame, "_side_by_side", _always),
    "counts summed over lanes": (backward, "_count_lanes", _always),
    "sparse tiles": (frame.Frame, "_contract_sparse", _always),
    "sparse counts": (backward, "sparse_counts", lambda step, *_: step is not None),
    "axes that open at gaps": (frame.Frame, "groups", lambda _, self: bool(self.narrowed)),
    "sums among maxima": (frame.Frame, "_sum_logs", _always),
    "several vector tiles": (loops, "_tiles", lambda _, s, loop, widest, at: loop.extent > widest),
    "scaled numbers": (frame.Frame, "groups", lambda _, self: self.layout.arithmetic is SCALED),
    "separate exponents": (frame.Frame, "groups", lambda _, self: self.layout.arithmetic is WIDE),
    "a rerun after underflow": (batch.Batch, "forward", lambda e, *_: isinstance(e, Underflow)),
    "quadratic densities": (densities, "evaluation", _always),
    "quadratic sums": (densities, "summation", _always),
    "a family's own densities": (densities, "conversion", _always),
    "windows": (windows.Windows, "attempt", lambda guess, *_: guess is not None),
    "checkpoints": (
        long_sequence.LongSequence,
        "_forward",
        lambda result, *_: isinstance(result, tuple) and any(c[2] is None for c in result[2]),
    ),
}


def watch_paths(patch):
    """Return a set, to which the name of each path is added when it is rendered or run."""
    taken = set()

    def watch(name, owner, attribute, holds):
        function = getattr(owner, attribute)

        def watched(*arguments, **options):
            result = None
            try:
                result = function(*arguments, **options)
            except Underflow as error:
                result = error
                raise
            finally:
                if holds(result, *arguments):
                    taken.add(name)
            return result

        patch.setattr(owner, attribute, watched)

    for name, path in PATHS.items():
        watch(name, *path)
    return taken


def configure(patch, vectors, checked):
    """Render for a processor's registers, and compile with or without bounds checks."""
    patch.setattr(loops, "register_floats", lambda: REGISTER_FLOATS[vectors])
    patch.setenv("NUMBA_BOUNDSCHECK", str(int(checked)))
    forget_kernels()


def forget_kernels():
    """Drop all that this process has rendered or loaded."""
    for name, module in list(sys.modules.items()):
        if name.startswith("dagmm.engine.jit.") and not name.endswith("intrinsics"):
            for value in vars(module).values():
                if hasattr(value, "cache_clear"):
                    value.cache_clear()


def shorten_blocks(patch):
    """Make a few thousand rows count as a long sequence, to be shared among three threads."""
    patch.setattr(runner, "_CACHED_ENTRIES", 1)
    patch.setattr(runner, "_SHARE_WORK", 2**15)
    patch.setattr(long_sequence, "KEPT_BYTES", 2**17)
    patch.setenv("DAGMM_THREADS", "3")


ACCESSES = {
    "a vector load": ("load(numbers, at, 5, 1)", 5),
    "a strided load": ("load(numbers, at, 3, 4)", 9),
    "a vector store": ("store(numbers, at, zeros(9))", 9),
    "a store on the stack": ("store(stack(16, 1), at, zeros(2))", 2),
    "an item read": ("numbers[0][0] = codes[at]", 1),
    "an item written": ("codes[at] = 1", 1),
}
"""Statements that touch a buffer of 16 items from the index `at`, and how many items each spans."""


def kernel_of(statement):
    """Compile one of `ACCESSES`, and return a function of `at` that runs it."""
    source = Source(SCALED)
    source.buffer("numbers"), source.array("codes", "int32"), source.integer("at")
    source.line(statement)
    kernel = cache.compiled(source.finish())
    # With room on both sides, an access that the checks miss fails the test and harms nothing.
    numbers, codes = np.zeros(48)[16:32], np.zeros(48, np.int32)[16:32]
    return lambda at, codes=codes: kernel(numbers, codes, at)
