"""dagmm's own model file: versioned JSON that round-trips exactly, and that runs no code."""

from dagmm.formats.model_file.loading import load
from dagmm.formats.model_file.saving import save, to_json

__all__ = ["load", "save", "to_json"]
