"""Users' tables to coded columns, and results back to their rows."""

from dagmm.data.alphabet import alphabet
from dagmm.data.dataset import MISSING, Dataset
from dagmm.data.layout import Layout
from dagmm.data.reading import DataOptions, Reading, read
from dagmm.data.results import Decoding, Probabilities, Result

__all__ = [
    "MISSING",
    "DataOptions",
    "Dataset",
    "Decoding",
    "Layout",
    "Probabilities",
    "Reading",
    "Result",
    "alphabet",
    "read",
]
