"""Arguments that take one name or several."""

from collections.abc import Iterable
from typing import Any


def one_or_several(given: Any) -> list[Any]:
    """Return the items of a collection, or a list of the one thing given. Text is one thing."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
