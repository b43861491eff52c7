"""The plan: one step of the chain junction tree, lowered to pairwise contractions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from typing import Literal, NamedTuple

from opt_einsum import get_symbol

from dagmm.graph import Ref

Operator = Literal["sum", "max"]


class Axis(NamedTuple):
    """A hidden variable at an offset from the current row. With no offset it rides along."""

    name: str
    offset: int | None

    def shifted(self, steps: int) -> Axis:
        return self if self.offset is None else Axis(self.name, self.offset + steps)

    @property
    def ref(self) -> Ref:
        """How a formula would name it."""
        return Ref(self.name, self.offset, self.offset is not None)

    def __str__(self) -> str:
        return self.name if self.offset is None else str(self.ref)


Scope = tuple[Axis, ...]


def in_layout_order(axes: Iterable[Axis], sizes: Mapping[str, int], known: frozenset[str]) -> Scope:
    """Order axes as every tensor does. The last one vectorises, so the largest goes there."""
    return tuple(
        sorted(set(axes), key=lambda a: (a.name not in known, sizes[a.name], a.name, a.offset or 0))
    )


class Tensor(NamedTuple):
    """An array of the step. Its name is generated, so it is safe in source code."""

    name: str
    axes: Scope


class Contraction(NamedTuple):
    """Multiply the operands, then eliminate with `operator` the axes that the result lacks."""

    result: Tensor
    operands: tuple[Tensor, ...]
    operator: Operator = "sum"

    @property
    @lru_cache(maxsize=4096)  # noqa: B019
    def clique(self) -> Scope:
        tensors = (*self.operands, self.result)
        return tuple(dict.fromkeys(axis for tensor in tensors for axis in tensor.axes))

    @property
    def eliminated(self) -> Scope:
        return tuple(axis for axis in self.clique if axis not in self.result.axes)


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """How a message crosses one row. The junction tree of any length is a chain of these.

    Attributes:
        sizes: each variable's number of states.
        slots: the weights that a row supplies.
        incoming, outgoing: the message before and after the row, with their axes in step.
        crossed: the message after the trellis, or `incoming` if there is none.
        steps: the contractions from `crossed` and the slots to `outgoing`.
        closing: the contractions from a sequence's last message to its score.
        known: variables that the data mostly fixes. Their axes come first in every tensor.
        inside, passed: the step's slots that the trellis takes in, and the axes it eliminates.
        titles: what each slot holds, and then each in the trellis, for printing.
        products: the multiplications of each contraction that skips a table's zeros.
        merged: those that join like slots into one.
        arcs: how many the trellis has on a usual row.
    """

    sizes: Mapping[str, int]
    slots: tuple[Tensor, ...]
    incoming: Tensor
    crossed: Tensor
    outgoing: Tensor
    steps: tuple[Contraction, ...]
    closing: tuple[Contraction, ...]
    known: frozenset[str] = frozenset()
    inside: tuple[int, ...] = ()
    passed: Scope = ()
    titles: tuple[str, ...] = ()
    products: Mapping[Contraction, int] = field(default_factory=dict)
    merged: int = 0
    arcs: int = 0

    def ordered(self, axes: Iterable[Axis]) -> Scope:
        return in_layout_order(axes, self.sizes, self.known)

    def shape(self, axes: Iterable[Axis]) -> tuple[int, ...]:
        return tuple([self.sizes[axis.name] for axis in axes])

    def size(self, axes: Iterable[Axis]) -> int:
        return prod([self.sizes[axis.name] for axis in axes])

    def usual_size(self, axes: Iterable[Axis]) -> int:
        """Return the size on a row where the data fixes every `known` variable."""
        return self.size(axis for axis in axes if axis.name not in self.known)

    @cached_property
    def narrowed(self) -> Scope:
        """The axes of the `known` variables."""
        return self.ordered(a for step in self.steps for a in step.clique if a.name in self.known)

    def capacity(self, axes: Scope, room: int | None) -> int:
        """Return the largest size on rows whose gaps leave at most `room` joint values open."""
        return min(self.size(axes), self.usual_size(axes) * room) if room else self.size(axes)

    @property
    def interface(self) -> Scope:
        """The separator between one row and the next."""
        return self.outgoing.axes

    @property
    def messages(self) -> list[Scope]:
        """The axes of all that a row works out."""
        return [self.crossed.axes, *(step.result.axes for step in self.steps)]

    @property
    def cliques(self) -> tuple[Scope, ...]:
        """The maximal cliques of one step."""
        found = {frozenset(step.clique): step.clique for step in self.steps}
        return tuple(axes for key, axes in found.items() if not any(key < other for other in found))

    @property
    def cost(self) -> int:
        """Multiplications a row, in the compiled engine."""
        return (
            self.merged
            + self.arcs
            + sum(self.products.get(s, self.usual_size(s.clique)) for s in self.steps)
        )

    @property
    def largest_clique(self) -> int:
        return max(self.size(step.clique) for step in self.steps)

    def einsum(self, step: Contraction) -> str:
        """Return a step's einsum subscripts. An axis has one letter throughout the plan."""
        every = dict.fromkeys(axis for other in self.steps for axis in other.clique)
        letters = {axis: get_symbol(index) for index, axis in enumerate(every)}
        *operands, result = (
            "".join(letters[axis] for axis in tensor.axes)
            for tensor in (*step.operands, step.result)
        )
        return f"{','.join(operands)}->{result}"

    def __str__(self) -> str:
        def braces(axes: Scope) -> str:
            return "{" + ", ".join(map(str, axes)) + "}"

        def sized(axes: Scope) -> str:
            return f"{braces(axes)}  size {self.size(axes):,}"

        titles = dict(zip(self.slots, self.titles, strict=False))
        inner = [step.result.axes for step in self.steps[:-1] if step.eliminated]
        sections = {
            "weights": [f"{s.name} {braces(s.axes)}  {titles.get(s, '')}" for s in self.slots],
            "trellis": [
                *self.titles[len(self.slots) :],
                f"crossed {sized(self.crossed.axes)}, by {self.arcs:,} arcs from incoming",
            ]
            * bool(self.inside),
            "cliques": map(sized, self.cliques),
            "separators": [
                f"{sized(self.incoming.axes)}  from the row before",
                *(sized(axes) for axes in inner if axes != self.interface),
                f"{sized(self.interface)}  to the next row",
            ],
            "einsum steps": [
                f"{step.result.name} = {step.operator if step.eliminated else 'product'}"
                f"({self.einsum(step)!r}, {', '.join(t.name for t in step.operands)})"
                for step in self.steps
            ],
        }
        lines = [
            line.rstrip()
            for heading, items in sections.items()
            if items
            for line in (f"{heading}:", *(f"  {item}" for item in items))
        ]
        return "\n".join([*lines, f"cost: {self.cost:,} multiplications a row"])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from html import escape

        return f"<pre>{escape(str(self))}</pre>"
