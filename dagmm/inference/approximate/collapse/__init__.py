"""`Collapse`: discrete states that switch a linear-Gaussian model, by one Gaussian a state."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dagmm.data.dataset import Dataset
from dagmm.data.targets import decoded_names
from dagmm.definition import Definition
from dagmm.engine import Approximation, Method
from dagmm.errors import Unsupported
from dagmm.families.normal.linear import is_diffuse
from dagmm.graph import Ref
from dagmm.inference import decoding, posteriors, routes, scoring
from dagmm.inference.approximate.collapse.passes import Collapsed
from dagmm.inference.linear.queries import with_values
from dagmm.inference.linear.switching import Switched, switch_axes
from dagmm.inference.prediction.distributions import Prediction, distribution
from dagmm.inference.prediction.folding import check_new_rows, extend
from dagmm.inference.prediction.forecast import forecast, future_inputs
from dagmm.inference.prediction.one_step import predict, real_ancestors
from dagmm.inference.prediction.residuals import governing, normal_scores, residuals
from dagmm.inference.prediction.sampling import sample_posterior
from dagmm.inference.scoring import Expectation
from dagmm.support.arrays import Floats


@dataclass(frozen=True, repr=False)
class Collapse(Approximation):
    """Keep one Gaussian for each discrete state after each row (Kim, 1994).

    It suits discrete variables that switch linear-Gaussian ones which are hidden or have gaps. With
    no such switch the answer is the exact one. A result's `quality["distortion"]` is 0 if merging
    lost nothing, and at most 1.
    """

    measures: ClassVar = {"distortion": max}
    refusals: ClassVar = {
        "best_paths": "paths that it has merged cannot be ranked. Use decode or sample_posterior.",
        "stream": "it takes whole sequences. Call filter on the rows so far.",
    }

    @classmethod
    def suggested(cls, definition: Definition, dataset: Dataset) -> Collapse | None:
        flat = any(map(is_diffuse, definition.params.values()))
        return cls() if not flat and switch_axes(definition, dataset) else None

    def log_likelihood(self, definition: Definition, dataset: Dataset, method: Method) -> Floats:
        return routes.log_likelihood(*_rest(definition, dataset, method), method.exact)

    def step_log_likelihood(
        self, definition: Definition, dataset: Dataset, method: Method
    ) -> Floats:
        return routes.step_log_likelihood(*_rest(definition, dataset, method), method.exact)

    def expectation(self, definition: Definition, dataset: Dataset, method: Method) -> Expectation:
        data = scoring.counted(dataset)
        if not (data.rows and (run := _run(definition, data, method, "smooth", moments=True))):
            return routes.expectation(definition, dataset, method.exact)
        score, found = scoring.expectation(*run.rest, method.exact)
        return Expectation(score, found | run.statistics())

    def filtered(
        self, definition: Definition, dataset: Dataset, names: Collection[str], method: Method
    ) -> dict[str, Any]:
        return _marginals("filter", definition, dataset, names, method)

    def smoothed(
        self, definition: Definition, dataset: Dataset, names: Collection[str], method: Method
    ) -> dict[str, Any]:
        return _marginals("smooth", definition, dataset, names, method)

    def smoothed_joint(
        self, definition: Definition, dataset: Dataset, refs: Sequence[Ref], method: Method
    ) -> Floats:
        rest = _rest(definition, dataset, method, "smooth", [ref.name for ref in refs])
        return routes.smoothed_joint(*rest, refs, method.exact)

    def decode(
        self,
        definition: Definition,
        dataset: Dataset,
        variables: Iterable[str] | None,
        method: Method,
    ) -> tuple[dict[str, Any], Floats]:
        """Return the best labels, the means of the real unknowns given those, and their score."""
        reals, others = decoded_names(definition, dataset, variables)
        if not (run := _run(definition, dataset, method, "smooth", [*reals, *others])):
            return routes.decode(definition, dataset, variables, method.exact)
        path, exact = {}, method.exact
        if others or not reals:
            asked = others if reals and variables is not None else variables
            path = decoding.decode(*run.rest, asked, exact)[0]
        if reals:
            found = self.smoothed(definition, _filled(dataset, path), reals, exact)
            path |= {name: own.means for name, own in found.items()}
        return path, self.log_likelihood(definition, _filled(dataset, path), method.exact)

    def sample_hidden(
        self,
        definition: Definition,
        dataset: Dataset,
        names: Collection[str],
        rng: np.random.Generator,
        method: Method,
    ) -> dict[str, Any]:
        """Draw the labels from the smoothed chain, and then the real unknowns exactly."""
        if not (run := _run(definition, dataset, method, "smooth", names)):
            return routes.sample_hidden(definition, dataset, names, rng, method.exact)
        labels = [name for name in names if name in definition.inferable]
        found = posteriors.sample_hidden(*run.rest, [*labels, *run.switches], rng, method.exact)
        if reals := [name for name in names if name not in labels]:
            found |= routes.sample_hidden(
                definition, with_values(dataset, found), reals, rng, method.exact
            )
        return {name: found[name] for name in names}

    def sample_posterior(
        self, definition: Definition, dataset: Dataset, n: int, seed: Any, method: Method
    ) -> dict[str, Any]:
        return sample_posterior(definition, dataset, n, seed, method, self.sample_hidden)

    def predict(self, definition: Definition, dataset: Dataset, method: Method) -> dict[str, Any]:
        if not (found := _predicted(definition, dataset, method)):
            return predict(definition, dataset, method.exact)
        run, parts = found
        own = predict(*run.rest, method.exact)
        own = {
            n: x
            for n, x in own.items()
            if real_ancestors(definition, n) <= definition.template.statics
        }
        own |= {n: distribution(definition.families[n], x, dataset.rows) for n, x in parts.items()}
        return {name: own[name] for name in definition.template.modelled if name in own}

    def forecast(
        self,
        definition: Definition,
        dataset: Dataset,
        steps: int,
        inputs: Any,
        draws: int | None,
        seed: Any,
        method: Method,
    ) -> dict[str, Any]:
        """Return the predictions of blank rows after the data."""
        steps, given = future_inputs(definition, dataset, steps, inputs)
        data = extend(definition, dataset, steps, given)
        check_new_rows(definition, data)
        if not Switched.of(definition, data):
            method.quality["distortion"] = 0.0
            return forecast(definition, dataset, steps, inputs, draws, seed, method.exact)
        rows = data.last_rows(steps)
        found = self.predict(definition, data, method)
        found = {
            n: x.part(rows) if isinstance(x, Prediction) else x[rows] for n, x in found.items()
        }
        if statics := [
            name for name in definition.inferable if name in definition.template.statics
        ]:
            found |= self.filtered(definition, dataset, statics, method.exact)
        return found

    def residuals(
        self, definition: Definition, dataset: Dataset, seed: Any, method: Method
    ) -> dict[str, Floats]:
        if not (found := _predicted(definition, dataset, method)):
            return residuals(definition, dataset, seed, method.exact)
        run, parts = found
        seen = [n for n in definition.template.modelled if n in dataset.columns]
        for name in filter(parts.__contains__, seen):
            if beside := real_ancestors(definition, name).intersection(parts, seen):
                raise Unsupported(
                    f"Collapse predicts a row's values together, so has no residual of {name!r} "
                    f"given {min(beside)!r} in its own row. Use predict."
                )
        if any(n not in parts and not definition.families[n].discrete for n in seen):
            parts |= governing(*run.rest, method.exact)
        return normal_scores(dataset, {name: parts[name] for name in seen if name in parts}, seed)


def _predicted(
    definition: Definition, dataset: Dataset, method: Method
) -> tuple[Collapsed, dict[str, Any]] | None:
    """Return a pass that predicts each row, and the linear part's mixtures, if it is switched."""
    template, method.quality["distortion"] = definition.template, 0.0
    if not (switched := Switched.of(definition, dataset)):
        return None
    # A row's own labels must not be used to predict it, even where the data has them.
    labels = template.ancestors(names := switched.part.names).intersection(definition.inferable)
    run = _run(definition, dataset, method, "predict", labels | names - template.statics)
    assert run
    return run, {name: [run.parts(name)] for name in names - template.statics}


def _run(
    definition: Definition,
    dataset: Dataset,
    method: Method,
    kind: str = "score",
    names: Collection[str] = (),
    moments: bool = False,
) -> Collapsed | None:
    """Make a pass and note its quality, unless nothing is switched."""
    method.quality["distortion"] = 0.0
    if not (switched := Switched.of(definition, dataset, names)):
        return None
    reals = [name for name in names if name in switched.part.names]
    run = Collapsed(switched, definition, dataset, method.exact, kind, reals, moments)
    method.quality["distortion"] = run.distortion
    return run


def _rest(definition: Definition, dataset: Dataset, *arguments: Any) -> tuple[Definition, Dataset]:
    """Return a model and data on which the exact queries give the answer."""
    run = _run(definition, dataset, *arguments)
    return run.rest if run else (definition, dataset)


def _marginals(
    kind: str, definition: Definition, dataset: Dataset, names: Collection[str], method: Method
) -> dict[str, Any]:
    exact = routes.filtered if kind == "filter" else routes.smoothed
    if not (run := _run(definition, dataset, method, kind, names)):
        return exact(definition, dataset, names, method.exact)
    others = [name for name in names if name in run.rest[0].template.modelled]
    found = exact(*run.rest, others or run.switches, method.exact)  # which refuses impossible data
    return {name: found[name] if name in others else run.normals(name) for name in names}


def _filled(dataset: Dataset, values: dict[str, Any]) -> Dataset:
    """Return the data with these values put in. A static variable has one for each sequence."""
    lengths = np.diff(dataset.bounds)
    return with_values(
        dataset,
        {n: x if len(x) == dataset.rows else x.repeat(lengths, 0) for n, x in values.items()},
    )
