"""A question put to a chain, compiled, and what an engine must offer to answer it."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from dagmm.compiler import Contraction, Plan, Scope, Tensor, marginal, plan_step
from dagmm.engine.banks import Bank, Totals
from dagmm.engine.blocks import Block
from dagmm.engine.chain import Chain, Computed, Sequences
from dagmm.support.arrays import Floats, Ints


class Query(NamedTuple):
    """What to compute.

    Attributes:
        scopes: the marginals to return, when filtering or smoothing.
        maximised: the variables eliminated by max rather than summed.
        kept: axes to hold in the message beyond those it needs.
        increments: whether to return what each row adds to the score.
        logs: whether marginals are returned as logarithms, exact however small.
        limbs: how many floats hold each logarithm. More than one keeps digits beside huge weights.
        room: where gaps could open a vast message, the most joint values that this data's do.
        most_rows: with `room`, the longest block whose messages are sure to fit in memory.
    """

    kind: Literal["score", "filter", "smooth", "expect", "decode", "sample"]
    scopes: tuple[Scope, ...] = ()
    maximised: frozenset[str] = frozenset()
    kept: Scope = ()
    increments: bool = False
    logs: bool = False
    limbs: int = 1
    room: int | None = None
    most_rows: int | None = None

    @property
    def fragile(self) -> bool:
        """Whether a huge weight can spoil the answer. It cannot spoil a total that it dominates."""
        return self.kind != "score" and self.limbs == 1

    @property
    def two_way(self) -> bool:
        return self.kind not in ("score", "filter")


def plan_of(chain: Chain, query: Query) -> Plan:
    scopes, kept = chain.scopes, query.kept
    if query.kind == "filter":
        kept += tuple(axis for scope in query.scopes for axis in scope)
    else:
        scopes += tuple(q for q in query.scopes if not any(set(q) <= set(s) for s in scopes))
    # Only a value that has already been read can narrow its axis.
    ahead = {a.name for scope in scopes for a in scope if a.offset is None or a.offset > 0}
    known = frozenset(chain.known) - ahead
    sizes = tuple(chain.sizes.items())
    return plan_step(sizes, scopes, known=known, maximised=query.maximised, kept=kept)


class Program:
    """A chain and a query with their plan, and the arrays that stay the same from run to run."""

    def __init__(self, chain: Chain, query: Query) -> None:
        self.known = chain.known
        self.query = query
        self.plan = plan = plan_of(chain, query)
        slots = [*chain.slots, *[()] * (len(plan.slots) - len(chain.slots))]
        self.banks = [Bank(s, tensor, plan) for s, tensor in zip(slots, plan.slots, strict=True)]
        self.width = sum(t.width for slot in slots for t in slot if isinstance(t, Computed)) or 1
        self.runs = 0
        self.memo: dict[Hashable, Any] = {}

    @classmethod
    def of(cls, chain: Chain, query: Query) -> Program:
        if query not in chain.memo:
            chain.memo[query] = cls(chain, query)
        return chain.memo[query]

    def borrowed(self) -> Program:
        """Return a reference for what `memo` holds. A cycle would keep old tables in memory."""
        return weakref.proxy(self)

    def initial(self, axes: Scope) -> Floats:
        """Return the message before the first row, over some of its axes."""
        message = np.full(self.plan.shape(axes), -np.inf)
        message[tuple(0 if (axis.offset or 0) < 0 else slice(None) for axis in axes)] = 0
        return message.ravel()

    @cached_property
    def marginals(self) -> tuple[Contraction, ...]:
        """The contractions whose results are wanted: one for each scope, or for each slot."""
        plan, query = self.plan, self.query
        if query.kind == "filter":
            return tuple(
                Contraction(Tensor(f"out{i}", plan.ordered(scope)), (plan.outgoing,))
                for i, scope in enumerate(query.scopes)
            )
        scopes = [slot.axes for slot in plan.slots] if query.kind == "expect" else query.scopes
        return tuple(marginal(plan, scope, f"out{i}") for i, scope in enumerate(scopes))

    @cached_property
    def traced(self) -> Scope:
        """The axes whose states a decoded or sampled path reports, one for each variable."""
        axes = {axis for step in self.plan.steps for axis in step.clique if not axis.offset}
        wanted = self.query.maximised
        return self.plan.ordered(axis for axis in axes if not wanted or axis.name in wanted)

    @cached_property
    def draws(self) -> int:
        """How many uniform numbers a sampled row uses."""
        return sum(bool(step.eliminated) for step in (*self.plan.steps, *self.plan.closing))


@dataclass
class Run:
    """One run's data, and the arrays that its blocks fill in, each with a row for a row of data.

    Attributes:
        outputs: (limbs, rows, size) for each marginal, or (1, rows) states for each traced axis.
            Only a filter's logarithms have more than one limb.
        increments: (limbs, rows).
        powers: the place of each limb but the last.
        uniforms: (rows, draws) random numbers, when sampling.
    """

    data: Sequences
    outputs: list[Any] = field(default_factory=list)
    increments: Floats | None = None
    uniforms: Floats | None = None
    powers: tuple[int, ...] = ()


class Pass(NamedTuple):
    """A block's forward pass.

    Attributes:
        scores: the log weight that each piece adds to its sequence.
        message: what the next block of the same sequence starts from.
        saved: what the backward pass needs, in the engine's own form.
        nbytes: the size of that.
    """

    block: Block
    scores: Floats
    message: Any
    saved: Any = None
    nbytes: int = 0


class Underflow(Exception):
    """Scaled arithmetic might have lost a possible state."""


class Guess(NamedTuple):
    """A stretch of a sequence, run from guessed messages. Its outputs have been written.

    Attributes:
        entering, leaving: the forward message before it, guessed, and the one after it.
        future, past: the backward message after it, guessed, and the one before it.
    """

    score: float
    entering: Any
    leaving: Any
    future: Any
    past: Any
    totals: Totals


class Guesser(Protocol):
    """A way to run stretches of one sequence apart, `window_rows` at a time.

    Attributes:
        warm_up: the rows that a guess reads from the next stretch, so no stretch may be shorter.
    """

    window_rows: int
    warm_up: int

    def attempt(self, stretch: Block) -> Guess | None:
        """Run a stretch both ways, or return None if a guess within it was wrong."""

    def log_ratio(self, message: Any, guessed: Any) -> float | None:
        """Return the log of `message / guessed` if that is the same for every state."""


class Runner(Protocol):
    """An engine, ready to run one program a block at a time.

    Attributes:
        block_rows: the rows of a block that stays in cache.
        most_rows: the most rows that a block may have.
        share_rows: the fewest rows that are worth a thread.
    """

    block_rows: int
    most_rows: int
    share_rows: int

    def weigh(self, run: Run, block: Block) -> Any:
        """Return a block's weights, for `forward`."""

    def forward(self, run: Run, block: Block, message: Any, weights: Any, /) -> Pass:
        """Carry a message, or the initial one for None, across a block. May raise `Underflow`."""

    def backward(self, run: Run, done: Pass, message: Floats | Ints | None, totals: Totals) -> Any:
        """Carry a backward message or traced state across a block, and write its results."""

    def exact(self) -> Runner:
        """Return a runner that never raises `Underflow`."""

    def for_one_sequence(self) -> Runner:
        """Return the best runner for blocks of one piece. It takes the same messages."""

    def guesser(self, run: Run, whole: Block) -> Guesser | None:
        """Return a way to run stretches of this sequence apart, if that is likely to work."""
