"""The NumPy engine: a plan's contractions on logarithms, batched over rows or sequences."""

from dagmm.engine.einsum.runner import EinsumRunner, estimated_seconds

__all__ = ["EinsumRunner", "estimated_seconds"]
