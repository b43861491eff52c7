"""When two families are the same."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from dagmm.families.base import Family


def description(value: Any) -> Hashable:
    """Return a key that two families share only if they are of one class, with equal settings.

    It also takes containers of families and arrays.
    """
    if isinstance(value, Family):
        own = vars(value).items()
        kept = {k: v for k, v in own if not isinstance(getattr(type(value), k, 0), cached_property)}
        return description([type(value), kept])
    if isinstance(value, Mapping):
        return frozenset((key, description(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(description, value))
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if hasattr(value, "tocoo"):
        return description([value.shape, value.tocoo().coords, value.tocoo().data])
    if isinstance(getattr(value, "__self__", None), Family):
        return value.__func__
    return value if isinstance(value, Hashable) else id(value)
