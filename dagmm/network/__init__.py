"""Bayesian networks: a model unrolled to one length, or a network from pgmpy."""

from dagmm.network.network import Network

__all__ = ["Network"]
