"""The terms that come from counting: P(S), and each output given some of the tags.

An output's term is log P(o | tags) - log P(o), which Bayes' theorem turns into
log P(tags | o) - log P(tags). That form is the one that backs off well, and what it leaves out
is the same on every path.
"""

from __future__ import annotations

import numpy as np

from dagmm.estimators.tagging.backoff import BackOff
from dagmm.estimators.tagging.corpus import Corpus, Keys, joined
from dagmm.support.arrays import Floats, Ints
from dagmm.support.limits import check_entries

_SUFFIXES = ("suffix1", "suffix2", "suffix3", "suffix4")


def transitions(corpus: Corpus, states: Ints, size: int, order: int) -> Floats:
    """Return log P(s[i] | the `order` states before it), as (1, oldest state, ..., s[i])."""
    check_entries(size ** (order + 1), "The tags' transitions", "Use fewer tags, or order=1.")
    earlier = [corpus.shifted(states, -lag) for lag in range(1, order + 1)]
    every = np.indices((size,) * order, sparse=True)[::-1]
    chain = BackOff([joined(*earlier[:n]) for n in range(1, order + 1)], states, size)
    return np.log(chain([joined(*every[:n]) for n in range(1, order + 1)]))[None]


class Emission:
    """The term of the token `distance` rows after a tag, given that tag.

    A token never seen is judged by its closed columns, its shape and its last letters.
    """

    def __init__(self, corpus: Corpus, states: Ints, size: int, distance: int = 0) -> None:
        self.distance = distance
        contexts = [keys[corpus.is_token] for keys in self._contexts(corpus)]
        spelling = range(len(corpus.closed), len(corpus.closed) + 1 + len(_SUFFIXES))
        self.tags = BackOff(contexts, states[corpus.is_token], size, by_type=spelling)

    def __call__(self, corpus: Corpus) -> Floats:
        """Return (rows, s[i])."""
        ratios = self.tags(self._contexts(corpus)) / self.tags.prior
        inside = corpus.shifted(corpus.is_token, self.distance) & corpus.is_token
        return np.log(ratios) * inside[:, None]

    def _contexts(self, corpus: Corpus) -> list[Keys]:
        """Return each row's keys at every level of back-off, the coarsest first."""
        closed = corpus.closed
        levels = [
            *(closed[:n] for n in range(1, len(closed) + 1)),
            (*closed, "shape"),
            *((*closed, "shape", suffix) for suffix in _SUFFIXES),
            (*closed, "lower"),
            (*closed, "form", *corpus.open),
        ]
        return [corpus.shifted(_keys(corpus, level), self.distance) for level in levels]


class Window:
    """What the tag on one `side` (-1 or 1) adds to a token's term, given the token's own tag.

    That is log P(neighbour | s[i], o[i]) - log P(neighbour | s[i]). It fades to 0 for a word that
    was seldom seen with the tag, which leaves the standard HMM's term.
    """

    def __init__(self, corpus: Corpus, states: Ints, size: int, side: int) -> None:
        self.side, self.size = side, size
        neighbours = corpus.shifted(states, side)
        contexts = [joined(states), *(joined(states, token) for token in _tokens(corpus))]
        self.narrow = BackOff(contexts, neighbours, size)
        self.wide = BackOff(contexts[:1], neighbours, size)([joined(np.arange(size))])

    def __call__(self, corpus: Corpus) -> Floats:
        """Return (rows, s[i-1], s[i]), on the row of the later of the two tags."""
        own, tokens = np.arange(self.size), _tokens(corpus)
        _, first, kinds = np.unique(tokens[-1], return_index=True, return_inverse=True)
        contexts = [joined(own), *(joined(own, token[first, None]) for token in tokens)]
        terms = np.log(self.narrow(contexts) / self.wide) * corpus.is_token[first, None, None]
        # Rolling brings an extra row, whose term is 0, to the start of each sentence.
        return terms[np.roll(kinds, 1)] if self.side > 0 else terms.swapaxes(1, 2).copy()[kinds]


def _tokens(corpus: Corpus) -> list[Keys]:
    """Return each token's closed columns, if it has any, and those with its word."""
    levels = (corpus.closed, (*corpus.closed, "lower"))
    return [_keys(corpus, level) for level in levels if level]


def _keys(corpus: Corpus, names: tuple[str, ...]) -> Keys:
    return joined(*(corpus.columns[name] for name in names))
