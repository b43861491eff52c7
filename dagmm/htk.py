"""HTK's text model files and its parameter files."""

from dagmm.formats.htk.features import Header, read_features, read_header, write_features
from dagmm.formats.htk.reading import read_models
from dagmm.formats.htk.writing import write_models

__all__ = [
    "Header",
    "read_features",
    "read_header",
    "read_models",
    "write_features",
    "write_models",
]
