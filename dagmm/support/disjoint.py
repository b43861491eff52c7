"""Names in sets that share none."""

from __future__ import annotations

from collections.abc import Iterable


class DisjointSets:
    """The sets start out single and can only be joined."""

    def __init__(self, names: Iterable[str]) -> None:
        self._sets = {name: frozenset([name]) for name in names}

    @property
    def sets(self) -> tuple[frozenset[str], ...]:
        """In the order of their first names."""
        return tuple(dict.fromkeys(self._sets.values()))

    def join(self, names: Iterable[str]) -> None:
        """Make one set of those that have these names. Other names are passed over."""
        joined = frozenset[str]().union(*(self._sets.get(name, ()) for name in names))
        self._sets.update(dict.fromkeys(joined, joined))


def linked(names: Iterable[str], groups: Iterable[Iterable[str]]) -> list[list[str]]:
    """Return the names in lists, with any two that share a group in the same one."""
    sets = DisjointSets(ordered := list(dict.fromkeys(names)))
    for group in groups:
        sets.join(group)
    return [[name for name in ordered if name in own] for own in sets.sets]
