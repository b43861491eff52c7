"""Sequence models written as formulas of factor templates.

The names in `__init__.pyi` are imported when first used, so a program pays only for what it needs.
"""

import lazy_loader

from dagmm.support.extras import has_extra as _has_extra

__version__ = "0.1.0"

__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
_OPTIONAL = {
    "criteria": ("Criterion", "assumption_gap", "same_decision"),
    "estimators": ("SequenceClassifier", "SparseNetwork", "Tagger", "VectorQuantizer"),
}
# `import *` and `help(dagmm)` load every listed name, so none may need an extra that is absent.
_absent = [name for extra, own in _OPTIONAL.items() if not _has_extra(extra) for name in own]
__all__ = [name for name in _names if name not in ("plot", "torch", *_absent)]
__dir__ = __all__.copy
