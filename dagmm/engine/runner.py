"""What an engine must offer, to run a program a block at a time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from dagmm.compiler import Sequences
from dagmm.engine.banks import Totals
from dagmm.engine.blocks import Block
from dagmm.engine.chain import Chain
from dagmm.support.arrays import Floats, Ints


@dataclass
class Job:
    """A chain's numbers, the data to run them on, and the arrays that its blocks fill in.

    Attributes:
        outputs: (limbs, rows, size) for each marginal, or (1, rows) states for each traced axis.
            Only a filter's logarithms have more than one limb.
        increments: (limbs, rows).
        powers: the place of each limb but the last.
        threads: how many share each call of a kernel.
        uniforms: (rows, draws) random numbers, when sampling.
    """

    chain: Chain
    data: Sequences
    outputs: list[Any] = field(default_factory=list)
    increments: Floats | None = None
    uniforms: Floats | None = None
    powers: tuple[int, ...] = ()
    threads: int = 1

    def multiples(self, block: Block) -> Floats:
        """Return how many times each row of a block counts, in data with weights."""
        assert self.data.weights is not None
        own = self.data.weights[block.sequence : block.sequence + block.pieces]
        return own.astype(float).repeat(block.bounds[1:] - block.bounds[:-1])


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
        fewest_pieces: how many sequences a block should have, to advance them together.
    """

    block_rows: int
    most_rows: int
    share_rows: int
    fewest_pieces: int

    def team_size(self, job: Job, threads: int) -> int:
        """Return how many of some threads should share each kernel's call, or 0 to share blocks."""
        return 0

    def weigh(self, job: Job, block: Block) -> Any:
        """Return a block's weights, for `forward`."""

    def forward(self, job: Job, block: Block, message: Any, weights: Any, /) -> Pass:
        """Carry a message, or the initial one for None, across a block. May raise `Underflow`."""

    def backward(self, job: Job, done: Pass, message: Floats | Ints | None, totals: Totals) -> Any:
        """Carry a backward message or traced state across a block, and write its results."""

    def exact(self) -> Runner:
        """Return a runner that never raises `Underflow`."""
        return self

    def for_one_sequence(self) -> Runner:
        """Return the best runner for blocks of one piece. It takes the same messages."""
        return self

    def guesser(self, job: Job, whole: Block) -> Guesser | None:
        """Return a way to run stretches of this sequence apart, if that is likely to work."""
        return None
