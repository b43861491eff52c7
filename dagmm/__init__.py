"""Sequence models written as formulas of factor templates.

Names are imported when first used, so that a program pays only for the parts it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dagmm.errors import *  # noqa: F403
    from dagmm.families import *  # noqa: F403
    from dagmm.model import Model as Model

__version__ = "0.1.0"

_EXPORTS = {
    "dagmm.errors": (
        "DagmmError",
        "DataError",
        "FormulaError",
        "ImpossibleEvidence",
        "ParameterError",
        "TooLarge",
        "Undecided",
        "Unsupported",
    ),
    "dagmm.families": (
        "Categorical",
        "Family",
        "Gamma",
        "Gaussian",
        "GaussianMixture",
        "Input",
        "Poisson",
        "VonMises",
    ),
    "dagmm.model": ("Model",),
}
_SUBMODULES: dict[str, str] = {}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted([*_HOMES, *_SUBMODULES])


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        value = import_module(_SUBMODULES[name])
    elif name in _HOMES:
        value = getattr(import_module(_HOMES[name]), name)
    else:
        raise AttributeError(f"module 'dagmm' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
