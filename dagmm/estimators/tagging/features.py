"""The default features of a token in its sentence. None of them belongs to one language."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from dagmm.data.dataset import bounds_of
from dagmm.estimators.tagging.corpus import Corpus, Keys, joined
from dagmm.estimators.tagging.vocabulary import Vocabulary
from dagmm.support.arrays import Ints

FeatureTemplate = tuple[tuple[str, int], ...]
"""The columns that one feature combines, each at an offset from the token."""

_FOLDS = 10  # a word's usual tags come from the other folds, so it can look unseen
_LEAST_SHARE = 0.1  # of a word's tokens, for a tag to be usual and not a slip
_SMALL_CORPUS = 1000
"""Rows. In a larger one, a feature seen once is dropped."""


def _grams(name: str, length: int, first: int, last: int) -> list[FeatureTemplate]:
    """Return every run of `length` values of a column between two offsets."""
    starts = range(first, last - length + 2)
    return [tuple((name, start + n) for n in range(length)) for start in starts]


def templates(corpus: Corpus) -> list[FeatureTemplate]:
    """Return the features for a corpus with these columns."""
    spellings = [name for name in corpus.columns if name not in (*corpus.closed, *corpus.open)]
    found = [
        *(((name, 0),) for name in spellings),
        *_grams("lower", 1, -2, 2),
        *_grams("lower", 2, -1, 1),
        *_grams("suffix2", 1, -1, 1),
        *_grams("suffix3", 1, -1, 1),
        *_grams("shape", 1, -1, 1),
        *_grams("shape", 3, -1, 1),
        *_grams("usual tags", 1, -2, 2),
    ]
    for name in corpus.open:
        found += _grams(name, 1, -1, 1)
    for name in corpus.closed:
        found += [*_grams(name, 1, -3, 3), *_grams(name, 2, -2, 3), *_grams(name, 3, -2, 3)]
        found += [(("lower", offset), (name, 0)) for offset in (-1, 0, 1)]
    for name in ("top tag", *corpus.closed):
        found += [((name, first), (name, second)) for first, second in ((-2, -1), (-1, 1), (1, 2))]
        found += [(("lower", 0), (name, offset)) for offset in (-1, 1)]
    return list(dict.fromkeys(found))


class Lexicon:
    """For each word, its most frequent tag, and the set of tags that it usually has."""

    def __init__(self, words: Keys, states: Ints) -> None:
        self.words, codes = Vocabulary.learn(words)
        size = states.max(initial=0) + 1
        pairs, counts = np.unique(codes * size + states, return_counts=True)
        order = np.lexsort((-counts, pairs // size))
        (word, state), counts = np.divmod(pairs[order], size), counts[order]
        starts = np.flatnonzero(np.diff(word, prepend=-1))
        usual = counts > _LEAST_SHARE * np.bincount(codes)[word]
        top = joined(state[starts])
        sets = np.add.reduceat(joined(state) * usual, starts)
        self.entries = np.insert([top, joined(top, sets)], len(top), 1, axis=1)  # last: unseen

    def __call__(self, words: Keys) -> Keys:
        return self.entries[:, self.words.find(words)]


class Features:
    """Turns sentences into a sparse matrix, with a row for each token."""

    def fit_transform(self, corpus: Corpus, states: Ints) -> csr_array:
        """Learn the features, and return those of the training sentences.

        A training token reads a lexicon made without its own part of the text. So some words are
        unseen and some entries are wrong, as they will be in use.
        """
        if corpus.features is not None:
            return self.transform(corpus)
        words = corpus.columns["lower"]
        self.lexicon = Lexicon(words, states)
        folds = corpus.runs(_FOLDS**2)[corpus.sentence] % _FOLDS
        entries = np.empty((2, corpus.rows), np.uint64)
        for fold in np.unique(folds):
            held = folds == fold
            entries[:, held] = Lexicon(words[~held], states[~held])(words[held])
        keys = self._keys(corpus, entries)
        least = 2 if corpus.rows > _SMALL_CORPUS else 1
        self.vocabulary, codes = Vocabulary.learn(keys, least)
        return self._matrix(codes)

    def transform(self, corpus: Corpus) -> csr_array:
        if corpus.features is not None:
            return corpus.features[corpus.is_token]
        keys = self._keys(corpus, self.lexicon(corpus.columns["lower"]))
        return self._matrix(self.vocabulary.find(keys))

    def _keys(self, corpus: Corpus, entries: Keys) -> Keys:
        """Return (templates, tokens)."""
        top, usual = entries * corpus.is_token
        columns = {**corpus.columns, "top tag": top, "usual tags": usual}
        wanted = templates(corpus)
        parts = {
            (name, offset): corpus.shifted(columns[name], offset)[corpus.is_token]
            for name, offset in {part for template in wanted for part in template}
        }
        numbers = np.arange(len(wanted))[:, None]
        return np.array(
            [joined(n, *map(parts.__getitem__, t)) for n, t in zip(numbers, wanted, strict=True)]
        )

    def _matrix(self, codes: Ints) -> csr_array:
        """Return the sparse indicators of (templates, rows) codes. A negative code has none."""
        by_token = codes.T.astype(np.int32, order="C")
        known = by_token >= 0
        starts, columns = bounds_of(known.sum(axis=1)), by_token[known]
        starts = starts.astype(
            np.int32 if len(columns) < 2**31 else np.int64
        )  # scikit-learn's wish
        values = np.ones(len(columns), np.float32)
        return csr_array((values, columns, starts), (len(by_token), len(self.vocabulary)))
