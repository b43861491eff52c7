"""Sequence models written as formulas of factor templates.

Names are imported when first used, so that a program pays only for the parts it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dagmm.errors import *  # noqa: F403
    from dagmm.estimators import *  # noqa: F403
    from dagmm.families import *  # noqa: F403
    from dagmm.formats.hmmlearn import from_hmmlearn as from_hmmlearn
    from dagmm.formats.model_file import load as load
    from dagmm.model import Model as Model

__version__ = "0.1.0"

_EXPORTS = {
    "dagmm.errors": (
        "DagmmError",
        "DataError",
        "FileError",
        "FormulaError",
        "ImpossibleEvidence",
        "ParameterError",
        "TooLarge",
        "Undecided",
        "Unsupported",
    ),
    "dagmm.estimators": ("SequenceClassifier", "SparseNetwork", "Tagger", "VectorQuantizer"),
    "dagmm.families": (
        "Categorical",
        "Domain",
        "ExponentialFamily",
        "Family",
        "Gamma",
        "Gaussian",
        "GaussianMixture",
        "Input",
        "Poisson",
        "VonMises",
    ),
    "dagmm.formats.hmmlearn": ("from_hmmlearn",),
    "dagmm.formats.model_file": ("load",),
    "dagmm.maximization": ("maximize",),
    "dagmm.formats.pgmpy": ("from_pgmpy",),
    "dagmm.model": ("Model",),
    "dagmm.network": ("Network",),
    "dagmm.selection": ("select",),
    "dagmm.proofs.assumptions": ("assumption_gap",),
    "dagmm.proofs.criteria": ("Criterion",),
    "dagmm.proofs.decisions": ("same_decision",),
    "dagmm.proofs.distributions": ("same_distribution",),
    "dagmm.proofs.independencies": ("same_independencies",),
    "dagmm.proofs.verdict": ("Verdict",),
}
_SUBMODULES = ("htk", "plot", "zoo")
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        value = import_module(f"dagmm.{name}")
    elif name in _HOMES:
        value = getattr(import_module(_HOMES[name]), name)
    else:
        raise AttributeError(f"module 'dagmm' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBMODULES])
