"""The Numba engine: a plan's contractions rendered as loops with their sizes as constants."""

from dagmm.engine.jit.runner import JitRunner

__all__ = ["JitRunner"]
