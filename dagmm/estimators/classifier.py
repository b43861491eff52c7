"""`SequenceClassifier`: one model for each class, and Bayes' rule between them."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from inspect import signature
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from dagmm import inference, learning
from dagmm.data import Dataset
from dagmm.definition import Definition
from dagmm.errors import DataError, ImpossibleEvidence, ParameterError
from dagmm.estimators.checks import (
    as_items,
    as_targets,
    check_choice,
    check_fitted,
    code_labels,
    draw_seed,
)
from dagmm.estimators.ragged import map_datasets
from dagmm.estimators.shrinkage import choose_share, pooled_variances, with_floors
from dagmm.inference.calls import take_method
from dagmm.model import Model
from dagmm.support.arrays import Floats, Ints
from dagmm.support.threads import parallel_map
from dagmm.support.wording import listing, show

_READING_OPTIONS = ("hidden", "order")
_FIT_OPTIONS = tuple(signature(learning.fit).parameters)[2:]
# In nats: EM stops sooner than usual, since only the ranking of the classes matters.
_GAIN_PER_ROW, _GAIN_PER_NUMBER = 1e-4, 2e-3
_TRIAL_ITERATIONS = 2  # of EM; a trial fit need only be rough


class SequenceClassifier(ClassifierMixin, BaseEstimator):
    """Fits a copy of `model` to each class, and picks the class that best explains a sequence.

    Args:
        model: any `Model`. It is never changed, and parameters that it has are the starting point.
        fit_options: arguments for `Model.fit`. By default each class gets one start and a loose
            tolerance. `hidden`, `order` and `engine` apply to prediction too.
        score_by: "likelihood" sums over the hidden paths; "viterbi" takes the best one.
        class_prior: "uniform", or weights as a dict by class or a list in the order of `classes_`.
            By default, the classes' frequencies in training.
        shrinkage: the least variance of a Gaussian, as a share of that column's variance within
            a class. "auto" picks it on held-out training sequences; None leaves it to the model.
            A family's own `min_variance` always stands.
        random_state: seeds the starting values.

    Attributes:
        classes_: the labels, sorted.
        models_: a dict from each label to its fitted `Model`.
        class_prior_: the probability of each class.
        shrinkage_: the share that was used, if any.
    """

    def __init__(
        self,
        model: Model,
        fit_options: Mapping[str, Any] | None = None,
        *,
        score_by: str = "likelihood",
        class_prior: Any = None,
        shrinkage: float | str | None = "auto",
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.fit_options = fit_options
        self.score_by = score_by
        self.class_prior = class_prior
        self.shrinkage = shrinkage
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from a list of sequences, in any form that a `Model` reads, and their labels."""
        self._check_options()
        # Using a model fills its caches, which scikit-learn would take for a changed parameter.
        definition, dataset = self._read(deepcopy(self.model), X, learn=True)
        listed = as_targets(y, len(dataset.bounds) - 1)
        classes, codes = code_labels(listed, lambda number: f"The label of sequence {number}")
        counts = np.bincount(codes)
        prior = self._prior(classes.tolist(), counts)
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
        seed = draw_seed(self.random_state)
        options = self._options(dataset, seed)
        parts = [dataset.sequences(chosen).trimmed(definition.template) for chosen in members]
        share = None
        if self.shrinkage is not None and (pooled := pooled_variances(definition, parts)):
            share = self.shrinkage
            if isinstance(share, str):
                brief: dict[str, Any] = options | {"max_iter": _TRIAL_ITERATIONS, "restarts": 1}
                trial = partial(_fitted, **brief)
                share = choose_share(
                    definition, dataset, members, pooled, trial, self._scores, seed
                )
            definition = with_floors(definition, pooled, share)
        models = map_datasets(partial(_fitted, definition, **options), parts)
        self.models_ = dict(zip(classes.tolist(), models, strict=True))
        self.classes_, self.class_prior_, self.shrinkage_ = classes, prior, share
        return self

    def log_likelihood(self, X: Any) -> Floats:
        """Return (sequences, classes) scores: log-likelihoods, or those of the best paths."""
        check_fitted(self, "models_")
        models = list(self.models_.values())
        dataset = self._read(models[0], X)[1]
        return np.transpose(parallel_map(lambda m: self._scores(m.definition, dataset), models))

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the log probability of each of `classes_`, for each sequence."""
        with np.errstate(divide="ignore"):
            joint = self.log_likelihood(X) + np.log(self.class_prior_)
        if np.isneginf(best := joint.max(axis=1)).any():
            raise ImpossibleEvidence(
                f"Sequence {best.argmin()} has probability zero in every class. Check it against "
                "the model's zeros, `start` and `end`; a prior avoids accidental zeros."
            )
        return log_softmax(joint, axis=1)

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each of `classes_`, for each sequence."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each sequence."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _read(
        self, model: Model, sequences: Any, learn: bool = False
    ) -> tuple[Definition, Dataset]:
        """Return the coded sequences, and the definition with the labels that they bring."""
        listed = as_items(sequences, "sequences")
        options: Any = {k: v for k, v in (self.fit_options or {}).items() if k in _READING_OPTIONS}
        # A single letter is a sequence too, where the reader would take it for a row.
        listed = [
            list(item) if isinstance(item, str) and len(item) < 2 else item for item in listed
        ]
        definition, reading = model._read(listed, options, learn)
        if len(reading.dataset.bounds) - 1 != len(listed):
            raise DataError(
                f"The {len(listed)} items given are the rows of one sequence. Give a list of "
                "sequences, even if there is only one."
            )
        return definition, reading.dataset

    def _options(self, dataset: Dataset, seed: int) -> dict[str, Any]:
        """Return the arguments of each class's fit."""
        given = {k: v for k, v in (self.fit_options or {}).items() if k not in _READING_OPTIONS}
        return {"restarts": 1, "seed": seed, "progress": False} | given

    def _scores(self, definition: Definition, dataset: Dataset) -> Floats:
        """Return each sequence's score under one class's model."""
        method = take_method(dict(self.fit_options or {}))
        scores = inference.log_likelihood(definition, dataset, method)
        unused = {*definition.template.childless, *dataset.columns}
        hidden = [name for name in definition.inferable if name not in unused]
        possible = np.flatnonzero(scores > -np.inf)
        if self.score_by == "viterbi" and hidden and len(possible):
            subset = dataset if len(possible) == len(scores) else dataset.sequences(possible)
            scores[possible] = inference.decode(definition, subset, hidden, method)[1]
        return scores

    def _prior(self, classes: list[Any], counts: Ints) -> Floats:
        """Return each class's probability, from `class_prior` or else from the counts."""
        given = counts if self.class_prior is None else self.class_prior
        if isinstance(given, Mapping):
            given = [given.get(label) for label in classes]
        try:
            uniform = isinstance(given, str) and given == "uniform"
            weights = np.ones(len(classes)) if uniform else np.array(given, float)
        except (TypeError, ValueError):
            weights = np.empty(0)
        if weights.shape != counts.shape or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise ParameterError(
                f'class_prior is {show(self.class_prior)}. Give "uniform", or a weight of 0 or '
                f"more for each of {listing(classes)}."
            )
        return weights / weights.sum()

    def _check_options(self) -> None:
        if not isinstance(self.model, Model):
            raise ParameterError(
                f"model is {show(self.model)}. Give a dagmm.Model, such as "
                "dagmm.zoo.left_to_right(5, dagmm.Gaussian())."
            )
        if not isinstance(self.fit_options, Mapping | None):
            raise ParameterError(f"fit_options is {show(self.fit_options)}. Give a dict.")
        for name in self.fit_options or ():
            check_choice("A key of fit_options", name, (*_READING_OPTIONS, *_FIT_OPTIONS))
        check_choice("score_by", self.score_by, ("likelihood", "viterbi"))
        if not (isinstance(self.shrinkage, Real) and 0 < float(self.shrinkage) < np.inf):
            check_choice("shrinkage, which is no positive number,", self.shrinkage, ("auto", None))


def _fitted(definition: Definition, dataset: Dataset, **options: Any) -> Model:
    """Fit one class. The last digits of the likelihood do not help to classify."""
    numbers = sum(column.size for column in dataset.columns.values() if column.ndim == 2)
    options.setdefault("tol", _GAIN_PER_ROW * dataset.rows + _GAIN_PER_NUMBER * numbers)
    model = Model.from_definition(definition)
    model.definition, model.report = learning.fit(definition, dataset, **options)
    return model
