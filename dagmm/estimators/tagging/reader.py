"""Users' sentences and tags, checked and coded."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, groupby
from typing import Any
from unicodedata import category

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction import DictVectorizer

from dagmm.data.dataset import bounds_of
from dagmm.data.tables.coding import factorize
from dagmm.errors import DataError
from dagmm.estimators.checks import as_items, code_labels
from dagmm.estimators.tagging.corpus import BOUNDARY, Corpus, hashed
from dagmm.support.arrays import Floats, Ints
from dagmm.support.wording import listing, show

FeatureFunction = Callable[[Any, int], Mapping[str, Any] | Iterable[str]]

WORD = "word"
_KINDS = {"Lu": "X", "Lt": "X", "Nd": "d", **dict.fromkeys(["Ll", "Lm", "Lo", "Mn", "Mc"], "x")}
_BINS = 16  # quantiles of a numeric column: few enough that each is often seen
_MOST_CLOSED_VALUES = 256  # a column with more is an open class, like the words
_MOST_CLOSED_COLUMNS = 3  # they are crossed, so more would leave most cells unseen


def _shape(word: str) -> str:
    """Return the runs of capitals, other letters and digits, as in "Xx-d" for "Covid-19"."""
    kinds = (_KINDS.get(category(character), character) for character in word)
    return "".join(kind for kind, _ in groupby(kinds))


def _affix(letters: slice, word: str) -> str:
    return word.lower()[letters]


_SPELLINGS: dict[str, Callable[[str], str]] = {
    "form": str,
    "lower": str.lower,
    "shape": _shape,
    "length": lambda word: str(min(len(word), 10)),
    **{f"prefix{n}": partial(_affix, slice(n)) for n in range(1, 5)},
    **{f"suffix{n}": partial(_affix, slice(-n, None)) for n in range(1, 6)},
}


class Reader:
    """What the training sentences say about a token's columns.

    Attributes:
        word: the column whose spelling matters: "word", or else the one with most values.
        closed, open: the other columns, with few distinct values and with many.
        edges: for a column of real numbers, the quantiles that cut it into categories.
        required: the columns that every training token had.
    """

    def __init__(self, sentences: list[Any], features: FeatureFunction | None) -> None:
        tokens = _tokens(sentences)
        if not tokens:
            raise DataError("There is no token to train on. Give at least one tagged sentence.")
        self.features, self.vectorizer = features, DictVectorizer(dtype=np.float32)
        self.required = [name for name in tokens[0] if all(name in token for token in tokens)]
        self.edges: dict[Hashable, Floats] = {}
        distinct = {}
        for name in dict.fromkeys(chain.from_iterable(tokens)):
            codes, values = _column(tokens, name)
            distinct[name] = len(values) + (codes.min() < 0)
            if _are_measurements(values):
                numbers = np.array(values, float)[codes[codes >= 0]]
                self.edges[name] = np.quantile(numbers, np.arange(1, _BINS) / _BINS, method="lower")
                distinct[name] = min(distinct[name], _BINS)
        self.word = WORD if WORD in distinct else max(distinct, key=distinct.__getitem__, default=0)
        others = [name for name, count in distinct.items() if name != self.word and count > 1]
        closed = [name for name in others if distinct[name] <= _MOST_CLOSED_VALUES]
        self.closed = closed[:_MOST_CLOSED_COLUMNS]
        self.open = [name for name in others if name not in self.closed]
        self.symbols = all(len(str(token.get(self.word))) == 1 for token in tokens)

    def read(self, sentences: list[Any], learn: bool = False) -> Corpus:
        """Code sentences. With `learn`, the user's features get their columns too."""
        if not self.symbols and (texts := [s for s in sentences if isinstance(s, str)]):
            raise DataError(
                f"The sentence {show(texts[0])} is a string. Give a list of sentences, each a "
                "list of tokens, as in [text.split()]."
            )
        tokens = _tokens(sentences)
        lengths = np.array([len(sentence) for sentence in sentences], np.int64)
        ends = np.cumsum(lengths)
        for name in self.required:
            lacking = next((row for row, token in enumerate(tokens) if name not in token), None)
            if lacking is not None:
                raise DataError(
                    f"A token of sentence {np.searchsorted(ends, lacking, 'right')} has no column "
                    f"{show(name)}. Give tokens as in training, with {listing(self.required)}."
                )
        closed, open_ = (tuple(map(repr, names)) for names in (self.closed, self.open))
        codes, texts = self._texts(tokens, self.word, ends)
        columns = {
            name: _keys(codes, map(spelling, texts)) for name, spelling in _SPELLINGS.items()
        }
        for name in (*self.closed, *self.open):
            columns[repr(name)] = _keys(*self._texts(tokens, name, ends))
        features = self._own_features(sentences, learn)
        return Corpus(bounds_of(lengths + 1), columns, closed, open_, features)

    def _texts(self, tokens: list[Any], name: Hashable, ends: Ints) -> tuple[Ints, list[str]]:
        """Return each row's place among a column's texts, counting from 1: 0 is a boundary."""
        codes, values = _column(tokens, name)
        if name in self.edges:
            try:
                values = np.searchsorted(self.edges[name], np.array(values, float)).tolist()
            except (TypeError, ValueError):
                raise DataError(
                    f"Column {show(name)} holds {listing(values, 5)}. Give numbers, as in training."
                ) from None
        texts = [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values]
        return np.insert(codes + 2, ends, 0), ["", *texts]

    def _own_features(self, sentences: list[Any], learn: bool) -> csr_array | None:
        """Return the user's features, with an empty row after each sentence."""
        if self.features is None or not sentences:
            return None
        rows: list[Mapping[str, Any]] = []
        for sentence in sentences:
            found = [self.features(sentence, position) for position in range(len(sentence))]
            rows += [*map(_as_features, found), {}]
        try:
            matrix = (self.vectorizer.fit_transform if learn else self.vectorizer.transform)(rows)
        except TypeError as error:
            raise DataError(f"features must give strings and numbers: {error}") from None
        if not matrix.shape[1] or not np.isfinite(matrix.data).all():
            raise DataError("features gave nothing, or NaN or infinity. Give finite values.")
        return csr_array(matrix)


def as_sentences(sentences: Any) -> list[Any]:
    """Return a list of sentences, with any DataFrame as a list of its rows."""
    listed = as_items(sentences, "sentences")
    for number, sentence in enumerate(listed):
        if hasattr(sentence, "columns"):
            import narwhals as nw

            listed[number] = nw.from_native(sentence, eager_only=True).rows(named=True)
        elif not isinstance(sentence, str | list):
            listed[number] = as_items(sentence, f"sentence {number}")
    return listed


def as_tags(tags: Any, sentences: Sequence[Any]) -> list[Any]:
    """Return every tag in one list, after checking that each token has one."""
    listed = as_items(tags, "tags", len(sentences))
    for number, (found, sentence) in enumerate(zip(listed, sentences, strict=True)):
        given = list(found) if isinstance(found, str) else found
        listed[number] = as_items(given, f"the tags of sentence {number}", len(sentence))
    return list(chain.from_iterable(listed))


def read_tags(tags: Any, sentences: Sequence[Any]) -> tuple[np.ndarray, Ints]:
    """Return the sorted tags, and each row's state: `BOUNDARY`, or 1 more than its tag's place."""
    ends = np.cumsum([len(sentence) for sentence in sentences])
    classes, codes = code_labels(
        as_tags(tags, sentences),
        lambda row: f"A tag of sentence {np.searchsorted(ends, row, 'right')}",
    )
    return classes, np.insert(codes.astype(np.int64) + 1, ends, BOUNDARY)


def _tokens(sentences: Sequence[Any]) -> list[Mapping[Any, Any]]:
    """Return every token as its columns. A tuple's are numbered, and its first is the word."""
    return [
        {WORD: token} if type(token) is str else token if type(token) is dict else _columns(token)
        for token in chain.from_iterable(sentences)
    ]


def _columns(token: Any) -> Mapping[Any, Any]:
    if isinstance(token, tuple | list | np.ndarray):
        return {place or WORD: value for place, value in enumerate(token)}
    return token if isinstance(token, Mapping) else {WORD: token}


def _column(tokens: Sequence[Mapping[Any, Any]], name: Hashable) -> tuple[Ints, list[Any]]:
    """Return the codes and the distinct values of one of the tokens' keys."""
    try:
        return factorize([token.get(name) for token in tokens])
    except TypeError as error:
        raise DataError(
            f"Column {show(name)} of the tokens holds an {error}. Give a string or a number, or "
            "use the Tagger's `features` argument."
        ) from None


def _are_measurements(values: Sequence[Any]) -> bool:
    """Whether the values are numbers, and not all of them whole."""
    numeric = all(isinstance(value, int | float | np.number) for value in values)
    return numeric and not all(float(value).is_integer() for value in values)


def _keys(codes: Ints, texts: Iterable[str]) -> np.ndarray:
    return np.insert(hashed(texts), 0, 0)[codes]


def _as_features(found: Any) -> Mapping[str, Any]:
    """Return what the user's `features` gave as a dict from name to value."""
    if isinstance(found, Mapping):
        return {name: value for name, value in found.items() if value is not None}
    names = as_items(found, "the result of features")
    if not all(isinstance(name, Hashable) for name in names):
        raise DataError(f"features gave {show(found)}. Give a flat list of strings, or a dict.")
    return dict.fromkeys(names, 1.0)
