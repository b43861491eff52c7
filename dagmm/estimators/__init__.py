"""scikit-learn estimators that run on dagmm's engine."""

from dagmm.support.extras import require_extra

require_extra("estimators", "An estimator")

from dagmm.estimators.classifier import SequenceClassifier
from dagmm.estimators.network import SparseNetwork
from dagmm.estimators.quantizer import VectorQuantizer
from dagmm.estimators.tagging.tagger import Tagger

__all__ = ["SequenceClassifier", "SparseNetwork", "Tagger", "VectorQuantizer"]
