"""Fitting and inference on Dask. Rows stay on the workers; parameters and statistics travel."""

from dagmm.errors import Unsupported

try:
    import dask.dataframe  # noqa: F401
except ImportError as error:
    raise Unsupported(
        "Parquet paths and client= need Dask: pip install 'dask[dataframe,distributed]'. "
        "On one machine, pandas.read_parquet(path) gives a table that needs neither."
    ) from error

from dagmm.cluster.results import ClusterDecoding, ClusterResult, query
from dagmm.cluster.shards import distribute
from dagmm.cluster.sources import prepare_fit

__all__ = ["ClusterDecoding", "ClusterResult", "distribute", "prepare_fit", "query"]
