"""Fitting and inference on Dask. Rows stay on the workers; parameters and statistics travel."""

from dagmm.support.extras import require_extra

require_extra(
    "dask", "A Parquet path or client=", "On one machine, use pandas.read_parquet(path) instead. "
)

from dagmm.cluster.results import ClusterDecoding, ClusterResult, query
from dagmm.cluster.shards import distribute
from dagmm.cluster.sources import prepare_fit

__all__ = ["ClusterDecoding", "ClusterResult", "distribute", "prepare_fit", "query"]
