"""`Tagger`: a tag for each token, by any of the criteria."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature
from operator import call
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from dagmm.errors import DataError, ParameterError
from dagmm.estimators.checks import check_choice, check_fitted, draw_seed
from dagmm.estimators.network import SparseNetwork
from dagmm.estimators.ragged import Ragged
from dagmm.estimators.tagging.corpus import Corpus
from dagmm.estimators.tagging.criteria import CRITERIA, Scorer, starting_weights
from dagmm.estimators.tagging.lattice import Lattice
from dagmm.estimators.tagging.reader import (
    FeatureFunction,
    Reader,
    as_sentences,
    as_tags,
    read_tags,
)
from dagmm.estimators.tagging.weights import hold_out, learn_weights
from dagmm.support.arguments import check_count
from dagmm.support.arrays import Floats, Rows
from dagmm.support.limits import MAX_OFFSET, check_entries
from dagmm.support.threads import parallel_map
from dagmm.support.wording import show

_BATCH_ENTRIES = 2**21  # 16 MiB for each table of scores
_BATCH_ROWS = 2**15  # bounds the features held at once when there are few tags


class Tagger(BaseEstimator):
    """Tags each token of a sentence. A token is a string, or a dict of columns.

    Args:
        criterion: what the best path maximises: "hmm", "g-hmm", "pairwise", "d-hmm", "mpm", or
            "combined", a sum of generative and discriminative terms whose weights are learnt on
            sentences held out from the training set.
        order: how many earlier tags a tag depends on, 1 or 2.
        classifier: the scikit-learn classifier for P(s[i] | O). By default a `SparseNetwork`.
        features: `features(sentence, position)` returns a dict, or a list of strings, that the
            classifier gets in place of the default features.
        window: for "pairwise", how many tokens on each side a tag is paired with.
        random_state: seeds the classifier, and the choice of sentences to hold out.

    Attributes:
        classes_: the tags, sorted.
        weights_: the weight of each term.
    """

    def __init__(
        self,
        criterion: str = "combined",
        *,
        order: int = 1,
        classifier: Any = None,
        features: FeatureFunction | None = None,
        window: int = 1,
        random_state: Any = 0,
    ) -> None:
        self.criterion = criterion
        self.order = order
        self.classifier = classifier
        self.features = features
        self.window = window
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = tags.input_tags.dict = tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from a list of sentences, and a list of tags for each."""
        self._check_options()
        sentences = as_sentences(X)
        reader = Reader(sentences, self.features)
        classes, states = read_tags(y, sentences)
        corpus = reader.read(sentences, learn=True)
        seed = draw_seed(self.random_state)
        classifier = self._seeded_classifier(seed)
        start = starting_weights(self.criterion, classifier, len(classes))

        def scorer(part: Corpus, rows: Rows) -> Scorer:
            size = len(classes) + 1
            return Scorer(part, states[rows], size, start, classifier, self.order, self.window)

        def weigh() -> dict[str, float]:
            kept, held = hold_out(corpus, np.random.default_rng(seed))
            if self.criterion != "combined" or not len(held):
                return start
            part, rows = corpus.take(held)
            return learn_weights(part, states[rows], scorer(*corpus.take(kept))(part), start)

        jobs: list[Callable[[], Any]] = [partial(scorer, corpus, slice(None)), weigh]
        final, weights = parallel_map(call, jobs)
        self.reader_, self.scorer_, self.classes_, self.weights_ = reader, final, classes, weights
        return self

    def predict(self, X: Any) -> list[list[Any]]:
        """Return the best tags of each sentence."""
        return Ragged(
            tags.tolist()
            for lattice in self._lattices(X)
            for tags in lattice.corpus.split(self.classes_[lattice.best() - 1])
        )

    def predict_proba(self, X: Any) -> list[Floats]:
        """Return (tokens, tags) marginal probabilities for each sentence, by `classes_`."""
        return [
            probabilities
            for lattice in self._lattices(X)
            for probabilities in lattice.corpus.split(lattice.marginals()[:, 1:])
        ]

    def best_paths(self, sentence: Any, k: int) -> list[tuple[list[Any], float]]:
        """Return up to `k` taggings of one sentence, best first, each with its log probability."""
        check_count("k", k)
        (lattice,) = self._lattices([sentence])
        count = min(k, len(self.classes_) ** min(lattice.corpus.rows - 1, 64))
        check_entries(count * lattice.corpus.rows, "The paths", "Ask for fewer.")
        paths = lattice.best_paths(count)
        return [(self.classes_[states[:-1] - 1].tolist(), score) for states, score in paths]

    def score(self, X: Any, y: Any) -> float:
        """Return the share of the tokens that get their true tag."""
        sentences = as_sentences(X)
        truth = as_tags(y, sentences)
        guesses = [tag for tagged in self.predict(sentences) for tag in tagged]
        if not truth:
            raise DataError("There is no token to score. Give at least one tagged sentence.")
        return sum(a == b for a, b in zip(guesses, truth, strict=True)) / len(truth)

    def _lattices(self, sentences: Any) -> Iterator[Lattice]:
        check_fitted(self, "weights_")
        corpus = self.reader_.read(as_sentences(sentences))
        for batch in corpus.batches(min(_BATCH_ENTRIES // self.scorer_.width + 1, _BATCH_ROWS)):
            yield Lattice(batch, self.scorer_(batch), self.weights_)

    def _seeded_classifier(self, seed: int) -> Any:
        classifier = SparseNetwork() if self.classifier is None else clone(self.classifier)
        params = classifier.get_params()
        unset = [name for name in params if name.endswith("random_state") and params[name] is None]
        return classifier.set_params(**dict.fromkeys(unset, seed))

    def _check_options(self) -> None:
        check_choice("criterion", self.criterion, CRITERIA)
        check_choice("order", self.order, (1, 2))
        check_count("window", self.window, 0, MAX_OFFSET)
        if not (self.features is None or _takes_two_arguments(self.features)):
            raise ParameterError(
                f"features is {show(self.features)}. Give a function of (sentence, position)."
            )
        usable = all(hasattr(self.classifier, name) for name in ("get_params", "fit", "predict"))
        if not (self.classifier is None or usable) or isinstance(self.classifier, type):
            raise ParameterError(
                f"classifier is {show(self.classifier)}. Give a scikit-learn classifier, such as "
                "LogisticRegression(), with its parentheses."
            )


def _takes_two_arguments(function: Any) -> bool:
    try:
        signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # a compiled function may not tell
        pass
    return True
