"""The `dagmm` command: arguments and files, over the library.

The commands import the library only when they run, so that `--help` answers at once.
"""

from dagmm.cli.app import main

__all__ = ["main"]
