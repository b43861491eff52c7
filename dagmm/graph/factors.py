"""References to variables, and the factors made of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


class Node(NamedTuple):
    """One variable of an unrolled graph. A static variable has no position."""

    name: str
    position: int | None

    def __str__(self) -> str:
        name, position = self
        return _quoted(name) if position is None else f"{_quoted(name)}[{position}]"


class Ref(NamedTuple):
    """A variable as a formula names it: `x[t-1]` (relative), `x[0]` and `x[-1]`, or static `c`."""

    name: str
    at: int | None = None
    relative: bool = False

    @property
    def static(self) -> bool:
        return self.at is None

    @property
    def positional(self) -> bool:
        return self.at is not None and not self.relative

    def shifted(self, steps: int) -> Ref:
        """Return this reference `steps` later. Only relative references move."""
        return Ref(self.name, (self.at or 0) + steps, True) if self.relative else self

    def node(self, t: int, length: int) -> Node | None:
        """Return the node meant at time `t`, or None if it falls outside the sequence."""
        name, at, relative = self
        if at is None:
            return Node(name, None)
        position = at + (t if relative else length if at < 0 else 0)
        return Node(name, position) if 0 <= position < length else None

    def __str__(self) -> str:
        name = _quoted(self.name)
        if self.at is None:
            return name
        if not self.relative:
            return f"{name}[{self.at}]"
        return f"{name}[t{self.at:+d}]" if self.at else f"{name}[t]"


@dataclass(frozen=True, eq=False)
class Factor:
    """`P(child | parents)`. A repeating factor has its child at `t`.

    Two factors are equal whatever the order of their parents. A template holds one spelling of
    each, and that spelling orders the axes of its parameters.
    """

    child: Ref
    parents: tuple[Ref, ...] = ()

    @classmethod
    def aligned(cls, child: Ref, parents: tuple[Ref, ...]) -> Factor:
        """Return the factor shifted so that a relative child stands at `t`."""
        steps = -(child.at or 0) if child.relative else 0
        return cls(child.shifted(steps), tuple(parent.shifted(steps) for parent in parents))

    @property
    def name(self) -> str:
        return self.child.name

    @property
    def repeats(self) -> bool:
        return self.child.relative

    @property
    def refs(self) -> tuple[Ref, ...]:
        """The parents, then the child: the order of a table's axes."""
        return (*self.parents, self.child)

    def parent_nodes(self, node: Node, length: int) -> tuple[Node, ...]:
        """Return the parents of `node` that lie inside the sequence, if this is its factor."""
        nodes = (ref.node(node.position or 0, length) for ref in self.parents)
        return tuple(found for found in nodes if found)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Factor)
            and self.child == other.child
            and set(self.parents) == set(other.parents)
        )

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.child, frozenset(self.parents)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Factor, (self.child, self.parents)  # another process hashes names differently

    def __str__(self) -> str:
        given = " | " + ", ".join(map(str, self.parents)) if self.parents else ""
        return f"P({self.child}{given})"

    __repr__ = __str__
