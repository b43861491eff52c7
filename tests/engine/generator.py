"""All that the tests of generated kernels know about the generator's insides."""

import sys

import numpy as np

from dagmm.compiler.trellis import tiling
from dagmm.engine import driver, long_sequence, method
from dagmm.engine.jit import batch, runner, team, windows
from dagmm.engine.jit.code import SCALED, WIDE, Buffer, Builder, compiled, machine, real
from dagmm.engine.jit.kernels import abreast, backward, densities, frame, loops, trellis, walk
from dagmm.engine.runner import Underflow

VECTORS = ("avx2", "avx512")


def _always(result, *arguments):
    return True


# A path is taken when its function has been called, and the test holds of the result and arguments.
PATHS = {
    "one lane": (walk.Walk, "over_rows", lambda _, self, *a: self.blueprint.lanes == 1),
    "lanes in turn": (walk.Walk, "_walk_group", lambda _, self, *a: self.blueprint.lanes > 1),
    "lanes abreast": (abreast.Abreast, "_walk_group", _always),
    "sums side by side": (loops, "_block", lambda found, *_: found[1] > 1),
    "counts as outer products": (abreast.Abreast, "_count_outer", _always),
    "a team": (team._Team, "run", _always),
    "sparse tiles": (frame.Frame, "_contract_sparse", _always),
    "sparse counts": (backward, "sparse_counts", lambda step, *_: step is not None),
    "axes that open at gaps": (
        walk.Walk,
        "over_rows",
        lambda _, self, *a: bool(self.plan.narrowed),
    ),
    "sums among maxima": (frame.Frame, "_sum_logs", _always),
    "several vector tiles": (
        loops,
        "_tiles",
        lambda _, s, loop, widest, at: isinstance(loop.extent, int) and loop.extent > widest,
    ),
    "scaled numbers": (walk.Walk, "over_rows", lambda _, self, *a: self.arithmetic is SCALED),
    "separate exponents": (walk.Walk, "over_rows", lambda _, self, *a: self.arithmetic is WIDE),
    "sizes as arguments": (walk.Walk, "over_rows", lambda _, self, *a: self.blueprint.any_size),
    "limbs": (walk.Walk, "over_rows", lambda _, self, *a: self.blueprint.query.limbs > 1),
    "a rerun after underflow": (batch.Batch, "forward", lambda e, *_: isinstance(e, Underflow)),
    "quadratic densities": (densities, "evaluation", _always),
    "quadratic sums": (densities, "summation", _always),
    "a family's own densities": (densities, "conversion", lambda _, size, target: bool(size)),
    "like tables merged": (densities, "gathering", _always),
    "counts of merged tables": (densities, "scattering", _always),
    **{
        f"trellis terms {shape.writes} by {shape.reads}"
        + ["", " that add", " in a chain"][shape.kind]: (
            tiling,
            "_joined",
            lambda found, _, number=number: number in found.shapes,
        )
        for number, shape in enumerate(tiling.SHAPES)
    },
    "a deep trellis": (tiling, "_joined", lambda found, _: found.deep.any()),
    "counts of arcs": (trellis, "count", _always),
    "recorded choices": (trellis, "_pick_recorded", _always),
    "arcs chosen by weight": (trellis, "_weight", _always),
    "a trellis crossed again": (trellis, "cross", lambda _, frame: frame.on_lattice),
    "messages that change places": (trellis, "cross", lambda _, frame: frame.swaps),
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
    """Build for a processor's registers, and compile with or without bounds checks.

    Without AVX-512 the instructions are those of AVX2 too. A host that lacks it splits the vectors.
    """
    forget_kernels()
    if vectors == "avx2":
        features = machine.target().features.replace("+avx512", "-avx512")
        patch.setenv("NUMBA_CPU_FEATURES", features.replace("+avx10", "-avx10"))
    else:
        patch.setattr(machine.Target, "register_floats", 128)
    patch.setenv("NUMBA_BOUNDSCHECK", str(int(checked)))
    forget_kernels()


def forget_kernels():
    """Drop all that this process has built or loaded."""
    for name, module in list(sys.modules.items()):
        if name.startswith("dagmm.engine.jit."):
            for value in vars(module).values():
                if hasattr(value, "cache_clear"):
                    value.cache_clear()


def take_sizes_as_arguments(patch):
    """Make engine="auto" use the kernels that serve every size, wherever a query has them."""

    def choice(self, program, data, many):
        return "jit" if method._any_size_seconds(program, 1) == np.inf else "any size"

    patch.setattr(method.Method, "_choice", choice)


def form_teams(patch):
    """Make three threads share each call of a kernel, however little there is to do."""
    patch.setattr(driver, "_PARTS_A_SHARE", 2**20)
    patch.setenv("DAGMM_THREADS", "3")


def shorten_blocks(patch):
    """Make a few thousand rows count as a long sequence, to be shared among three threads."""
    patch.setattr(runner, "_TEAM_SHARES", 0)
    patch.setattr(runner, "_CACHED_ENTRIES", 1)
    patch.setattr(runner, "_SHARE_WORK", 2**15)
    patch.setattr(long_sequence, "KEPT_BYTES", 2**17)
    patch.setenv("DAGMM_THREADS", "3")


STACK = Buffer("stack", SCALED, size=16)
ACCESSES = {
    "a vector load": (lambda code, x, codes, at: code.store(STACK, 0, x.load(at, 5)), 5),
    "a strided load": (lambda code, x, codes, at: code.store(STACK, 0, x.load(at, 3, 4)), 9),
    "a vector store": (lambda code, x, codes, at: code.store(x, at, real(0, 9)), 9),
    "a store on the stack": (lambda code, x, codes, at: code.store(STACK, at, real(0, 2)), 2),
    "an item read": (lambda code, x, codes, at: code.store(codes, 0, codes.item(at)), 1),
    "an item written": (lambda code, x, codes, at: code.store(codes, at, 1), 1),
}
"""Statements that touch a buffer of 16 items from the index `at`, and how many items each spans."""


def kernel_of(statement):
    """Compile one of `ACCESSES`, and return a function of `at` that runs it."""
    code = Builder()
    statement(code, code.numbers("numbers"), code.integers("codes", 32), code.integer("at"))
    kernel = compiled(code.finish())
    # With room on both sides, an access that the checks miss fails the test and harms nothing.
    numbers, codes = np.zeros(48)[16:32], np.zeros(48, np.int32)[16:32]
    return lambda at, codes=codes: kernel((numbers, codes, at))
