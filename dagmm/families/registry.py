"""The built-in families. One that is listed here can be saved, loaded and named in a command."""

from __future__ import annotations

from dagmm.families.base import Family
from dagmm.families.categorical import Categorical
from dagmm.families.gamma import Gamma
from dagmm.families.input import Input
from dagmm.families.normal.gaussian import Gaussian
from dagmm.families.normal.mixture import GaussianMixture
from dagmm.families.poisson import Poisson
from dagmm.families.von_mises import VonMises

# Each class, with the words that a command takes for it besides its name.
_REGISTERED: dict[type[Family], tuple[str, ...]] = {
    Categorical: (),
    Gaussian: ("normal",),
    GaussianMixture: ("mixture",),
    Poisson: (),
    Gamma: (),
    VonMises: (),
    Input: (),
}

BY_NAME = {kind.__name__: kind for kind in _REGISTERED}
"""The families as a model file names them."""
BY_WORD = {
    word: kind for kind, others in _REGISTERED.items() for word in (kind.__name__.lower(), *others)
}
"""The families as a command names them."""
