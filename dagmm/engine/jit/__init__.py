"""The compiled engine: a plan's contractions as vector loops.

`kernels` writes each pass as a tree of typed statements, and `code` turns such a tree into machine
code. The modules here lay out a block's arrays as the kernels take them, and call the kernels.
"""

from dagmm.engine.jit.runner import JitRunner

__all__ = ["JitRunner"]
