"""Train a neural network through any chain. The engine's expected counts are the gradient."""

from dagmm.support.extras import require_extra

require_extra("torch", "dagmm.torch")

from dagmm.torch.crf import CRF
from dagmm.torch.likelihood import log_likelihood

__all__ = ["CRF", "log_likelihood"]
