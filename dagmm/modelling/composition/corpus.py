"""Sequences with their transcripts, declared in batches that the compiler sees as one model.

A transcript strings its units' emitting states together, and a row has a place along them:

    P(place[0] | sequence)  P(step[t] | sequence, place[t-1])  P(end | sequence, place[-1])
    place[t] = place[t-1] + step[t]
    P(o[t] | sequence, place[t])

So a transcript is only numbers in tables, and no plan or kernel depends on it. Each number is a
product of the units' own weights, which `Corpus.expected` credits in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dagmm import inference
from dagmm.data.dataset import Dataset, bounds_of
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.engine.beam import Pruning
from dagmm.errors import ImpossibleEvidence, Undecided, Unsupported
from dagmm.families import Categorical, Input, Statistics, flatten
from dagmm.graph import Factor, Ref, Template, parse_formula
from dagmm.inference.densities import PICKS
from dagmm.modelling.composition.outputs import DENSITY, Outputs, factor_of
from dagmm.modelling.composition.paths import Paths, Wiring
from dagmm.support.arrays import Floats, Ints, ranges

_FEWEST_PLACES = 16  # two vectors; places are a power of two, so that few kernels serve any corpus
_USUAL_STEPS = 4  # to stay, to go on, and to skip a state or a tee
_BATCH_ENTRIES = (
    2**21
)  # in a batch's tables, of steps and of discrete outputs: 16 MB, however large the corpus

# The names have spaces, so that no output is likely to share one.
_U, _P, _STEP = Ref("the sequence"), Ref("the place", 0, True), Ref("the step", 0, True)
_START = Factor(Ref(_P.name, 0), (_U,))
_MOVES = Factor(_STEP, (_U, _P.shifted(-1)))
_NO_MOVE = Factor(Ref(_STEP.name, 0))
_END = Factor(Ref("the end"), (_U, Ref(_P.name, -1)))

Expect = Callable[[Dataset, Definition, Method], tuple[float, Mapping[Factor, Statistics]]]


def method_of(engine: Any, approximate: Any) -> Method:
    """Return the method for a corpus, which no approximation but a beam suits."""
    method = Method.of(engine, approximate)
    if not isinstance(approximate, Pruning | None):
        raise Unsupported(
            f"Transcripts take no {approximate!r}: each is one sparse chain. Use dagmm.Beam(width)."
        )
    return method


class Alignment(NamedTuple):
    """Each row's token and its unit's emitting state, and each sequence's score."""

    tokens: Ints
    states: Ints
    scores: Floats


class Corpus:
    """Data, and for each sequence the units that it passes through.

    A *token* is a place in the transcripts laid end to end.

    Args:
        possible: the moves that each unit may make, laid out as its `weights` are.

    Attributes:
        units: each token's.
        firsts: each sequence's first token, and then the number of tokens.
    """

    def __init__(
        self,
        dataset: Dataset,
        transcripts: Sequence[Ints],
        possible: Sequence[np.ndarray],
        outputs: Outputs,
    ) -> None:
        self.dataset, self._wiring = dataset, Wiring(possible)
        self.units = np.concatenate(transcripts)
        self.firsts = bounds_of(np.array([len(own) for own in transcripts]))
        pool = outputs.definition
        each = _USUAL_STEPS + sum(map(pool.size, pool.inferable))
        needed = np.add.reduceat(self._wiring.sizes[self.units], self.firsts[:-1])
        sizes = 2 ** np.ceil(np.log2(needed.clip(_FEWEST_PLACES))).astype(int)
        self._batches = []
        for size in np.unique(sizes).tolist():
            alike = np.flatnonzero(sizes == size)
            most = max(_BATCH_ENTRIES // (size * each), 1)
            for chosen in np.array_split(alike, -(-len(alike) // most)):
                paths = self._wiring.paths([transcripts[i] for i in chosen], size)
                self._batches.append(_Batch(dataset, chosen, paths, outputs))

    def expected(
        self, expect: Expect, weights: Floats, outputs: Definition, method: Method
    ) -> tuple[float, Floats, dict[Factor, Statistics]]:
        """Return the score, how often each of `weights` is used, and the densities' statistics.

        Args:
            expect: an E-step.
            weights: those of all the units, flat and end to end.
        """
        score, counts, statistics = 0.0, np.zeros(len(weights)), dict[Factor, Statistics]()
        for batch in self._batches:
            with self._explained():
                own, found = expect(batch.dataset, batch.filled(weights, outputs), method)
            score, counts = score + own, counts + batch.counts(found)
            for factor, sums in batch.statistics(found):
                before = statistics.get(factor, {})
                statistics[factor] = {name: before.get(name, 0) + sums[name] for name in sums}
        return score, counts, statistics

    def aligned(self, weights: Floats, outputs: Definition, method: Method) -> Alignment:
        """Return the best path of every sequence."""
        bounds = self.dataset.bounds
        tokens, states = np.empty((2, bounds[-1]), np.int64)
        scores = np.empty(len(bounds) - 1)
        for batch in self._batches:
            with self._explained():
                definition = batch.filled(weights, outputs)
                codes, own = inference.decode(
                    definition, batch.dataset, [_P.name, _STEP.name], method
                )
            rows = ranges(bounds[batch.chosen], np.diff(batch.dataset.bounds))
            at = batch.dataset.columns[_U.name], codes[_P.name]
            tokens[rows] = (self.firsts[batch.chosen, None] + batch.paths.places)[at]
            states[rows], scores[batch.chosen] = batch.paths.states[at], own
        return Alignment(tokens, states, scores)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Name the usual cause of an impossible sequence: that it is too short."""
        try:
            yield
        except (ImpossibleEvidence, Undecided):
            bounds = self.dataset.bounds
            needed = np.add.reduceat(self._wiring.fewest_rows()[self.units], self.firsts[:-1])
            for short in np.flatnonzero(needed > np.diff(bounds)):
                raise ImpossibleEvidence(
                    f"The data ends at {self.dataset.locate(bounds[short + 1] - 1)}, but the "
                    f"models of its transcript need at least {needed[short]:g} rows. Correct the "
                    "transcript, or leave that sequence out."
                ) from None
            raise


class _Batch:
    """The sequences `chosen`, as one model and its data."""

    def __init__(self, dataset: Dataset, chosen: Ints, paths: Paths, outputs: Outputs) -> None:
        self.chosen, self.paths = chosen, paths
        count, size = paths.places.shape
        part = dataset if count == len(dataset.bounds) - 1 else dataset.sequences(chosen)
        owners = np.arange(count).repeat(np.diff(part.bounds))
        columns = {**part.columns, _U.name: owners, _END.name: np.zeros_like(owners)}
        self.dataset = replace(part, columns=columns)

        rows, targets = np.divmod(paths.moves.cells, size)
        steps = np.union1d(targets - rows % size, [0, 1])
        cells = rows * len(steps) + steps.searchsorted(targets - rows % size)
        self._edges = {
            _START: paths.start,
            _MOVES: paths.moves._replace(cells=cells),
            _END: paths.end,
        }

        count = 1 << (count - 1).bit_length()  # batches that are nearly alike share their plan
        pool, names = outputs.definition, outputs.definition.template.modelled
        self._factors = {factor_of(name): factor_of(name, _U, _P) for name in names}
        self._pool_size = pool.size(DENSITY.name)
        families = {name: own for name, own in pool.families.items() if name != DENSITY.name}
        families |= {
            _U.name: Input(count),
            _P.name: Categorical(size),
            _STEP.name: Categorical(steps.tolist()),
            _END.name: Categorical(1),
        }
        reads = tuple((name, families[name].reads) for name in names)
        self._definition = Definition(_template(reads, size), families)

        firsts = bounds_of(np.array([len(own) for own in outputs.densities]))
        self.densities = np.zeros((count, size), np.int64)
        self.densities[: len(chosen)] = np.concatenate(outputs.densities)[
            firsts[paths.units] + paths.states
        ]

    def filled(self, weights: Floats, outputs: Definition) -> Definition:
        """Return the batch's model with the units' numbers. Its rows need not sum to one."""
        size = self._definition.size
        params: dict[Factor, Any] = {_NO_MOVE: {"table": np.eye(size(_STEP.name))[0]}}
        for factor, edges in self._edges.items():
            table = np.zeros([size(ref.name) for ref in factor.refs])
            table.flat[edges.cells] = edges.weights(weights)
            params[factor] = {"table": table}
        for pooled, own in self._factors.items():
            arrays = outputs.params[pooled]
            if outputs.families[own.name].discrete:
                params[own] = {name: array[self.densities] for name, array in arrays.items()}
            else:
                params[own] = {**arrays, PICKS: self.densities}
        return self._definition.with_params(params)

    def counts(self, found: Mapping[Factor, Statistics]) -> Any:
        """Return how often each of the units' weights is used."""
        reached = ((found[f]["counts"], edges) for f, edges in self._edges.items() if f in found)
        return sum(counts.flat[edges.cells] @ edges.uses for counts, edges in reached)

    def statistics(self, found: Mapping[Factor, Statistics]) -> Iterator[tuple[Factor, Statistics]]:
        """Yield each output's statistics, summed over the places that share a density."""
        for pooled, own in self._factors.items():
            if own in found:
                sums = found[own]
                if self._definition.families[own.name].discrete:
                    if self._definition.is_table(own):
                        sums = flatten(sums, self.densities.shape)
                    sums = {name: self._by_density(array) for name, array in sums.items()}
                yield pooled, sums

    def _by_density(self, array: Floats) -> Floats:
        totals = np.zeros((self._pool_size, *array.shape[1:]))
        np.add.at(totals, self.densities.ravel(), array)
        return totals


@lru_cache(maxsize=32)
def _template(outputs: tuple[tuple[str, Any], ...], size: int) -> Template:
    """Return the formula of a batch. It is kept, since its plans last as long as it does.

    Args:
        outputs: each one's name, and the columns that its family `reads`.
    """
    rule = parse_formula(f"{_P} = ({_P.shifted(-1)} + {_STEP}) % {size}")
    factors = [factor_of(name, _U, _P).reading(reads) for name, reads in outputs]
    inputs = {column for _, reads in outputs for column, _ in reads}
    return Template((_START, _NO_MOVE, _MOVES, _END, *rule, *factors), [_U.name, *inputs])
