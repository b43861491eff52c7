"""`Model`: the public front over a `Definition`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import numpy as np

from dagmm import inference
from dagmm.data import DataOptions, Dataset, Decoding, Probabilities, Reading, read
from dagmm.data.dataset import weighted_rows
from dagmm.data.reading import check_options
from dagmm.data.tables.remote import is_remote
from dagmm.data.targets import joint_refs, marginal_names
from dagmm.definition import Definition, parameters
from dagmm.definition.declaration import Variables, declare, forget_data, with_families
from dagmm.definition.observed import usually_observed
from dagmm.definition.parameters import Key, Parameters
from dagmm.definition.parameters.display import model_text
from dagmm.engine import Approximation, Method
from dagmm.errors import DagmmError, ParameterError, Unsupported
from dagmm.inference.calls import Call, QueryOptions, advise, take_method, without_method
from dagmm.inference.dispatch import dispatched
from dagmm.support.arguments import one_or_several
from dagmm.support.arrays import Floats
from dagmm.support.wording import choices, show

if TYPE_CHECKING:
    import pandas as pd

    from dagmm.compiler import Plan
    from dagmm.inference.prediction.predictions import Forecast, Predictions
    from dagmm.inference.prediction.residuals import Residuals
    from dagmm.inference.prediction.sampling import Draws
    from dagmm.inference.prediction.stream import Stream
    from dagmm.learning import Report
    from dagmm.learning.assessment.errors import Uncertainty
    from dagmm.network import Network
    from dagmm.proofs.rewrites.derivation import Derivation
    from dagmm.reporting.bayes.posterior import Posterior
    from dagmm.reporting.intervals import Interval
    from dagmm.reporting.summary import Summary


class Model:
    """A sequence model, written as a formula of factors.

    Args:
        formula: such as `"P(s[t] | s[t-1]) P(o[t] | s[t])"`.
        variables: for each name a count of labels, a list of labels, or a family. A variable left
            out is categorical, with labels that `fit` learns.
        params: values for `params`.
        condition_on: for a variable, how many of its first values are inputs.

    Attributes:
        definition: the immutable value that holds the graph, families and parameters.
        report: how the last `fit` went.
        derivation: the steps of the rewrite that made this model.
    """

    definition: Definition
    report: Report | None = None
    derivation: Derivation | None = None

    def __init__(
        self,
        formula: str,
        variables: Variables | None = None,
        params: Mapping[Key, Any] | None = None,
        condition_on: Mapping[str, int] | None = None,
    ) -> None:
        self.definition = declare(formula, variables, condition_on)
        if params is not None:
            self.params.update(params)

    @classmethod
    def from_definition(cls, definition: Definition) -> Self:
        """Return a model over an existing definition."""
        model = cls.__new__(cls)
        model.definition = definition
        return model

    def __repr__(self) -> str:
        return f"Model({self.formula!r})"

    def __str__(self) -> str:
        return model_text(self.definition)

    def _repr_html_(self) -> str:
        from dagmm.formats.notebook import model_html

        return model_html(self.definition)

    # Declaration

    @property
    def formula(self) -> str:
        """The written factors, each with its child at `t` if it repeats."""
        return self.definition.template.formula

    @property
    def factors(self) -> list[str]:
        """Every factor, those that the boundary rule adds included."""
        return [str(factor) for factor in self.definition.template.factors]

    @property
    def labels(self) -> dict[str, list[Hashable]]:
        """The labels of each discrete variable, once known: in declared order, else sorted."""
        families = self.definition.families.items()
        return {name: list(family.labels) for name, family in families if family.labels is not None}

    @property
    def params(self) -> Parameters:
        """Each factor's table, or named parameters, for reading and assignment."""
        return Parameters(self)

    @params.setter
    def params(self, params: Mapping[Key, Any]) -> None:
        self.params.update(params)

    def tie(
        self,
        *factors: Key,
        parameter: str | None = None,
        across: str | None = None,
        states: Iterable[Hashable] | None = None,
    ) -> Self:
        """Share parameters between factors, or across the values of a parent, and return the model.

        Values already set become those of the first factor, or of the first tied state.

        Args:
            parameter: the one parameter to share; by default, all.
            across: a discrete parent, such as `"s"` or `"s[t-1]"`.
            states: the labels of that parent that share; by default, all.
        """
        self.definition = parameters.tie(self.definition, factors, parameter, across, states)
        return self

    def randomize(self, seed: Any = None) -> Self:
        """Draw new parameters, keeping structural zeros and ties, and return the model."""
        from dagmm import learning

        self.definition = learning.randomize(self.definition, seed)
        return self

    def copy(self, params: bool = True) -> Self:
        """Return an independent model.

        Without `params` it has no parameters and no learnt labels, but keeps its structural zeros,
        ties and stationary starts.
        """
        if not params:
            return self.from_definition(forget_data(self.definition))
        return self._with(self.definition)

    # Inference

    def log_likelihood(
        self,
        data: Any,
        per: Literal["sequence", "step"] | None = None,
        *,
        client: Any = None,
        **options: Unpack[QueryOptions],
    ) -> Any:
        """Return the natural log of the probability of the data, or `-inf` if it is impossible.

        A float, or with `per` an array: one entry a sequence, or each row given the earlier ones.
        """
        if per not in (None, "sequence", "step"):
            raise ParameterError(f"per is {show(per)}. {choices(per, ['sequence', 'step'])}")
        if is_remote(data):
            return self._on_cluster("log_likelihood", data, client, options, per=per)
        if per == "step":
            with self._call("step_log_likelihood", data, options) as call:
                steps = call.dataset.weighted(call.run(inference.step_log_likelihood))
                return call.marked(call.layout.restore_sums(steps))
        with self._call("log_likelihood", data, options) as call:
            scores = call.dataset.weighted(call.run(inference.log_likelihood))
            return call.marked(scores if per else float(np.add.reduce(scores)))

    def filter(
        self, data: Any, *, client: Any = None, **options: Unpack[QueryOptions]
    ) -> Probabilities:
        """Return each discrete variable's probabilities at each row, given the rows so far."""
        if is_remote(data):
            return self._on_cluster("filter", data, client, options)
        return self._marginals("filtered", inference.filtered, data, options)

    def smooth(
        self, data: Any, *, client: Any = None, **options: Unpack[QueryOptions]
    ) -> Probabilities:
        """Return each discrete variable's probabilities at each row, given all the rows."""
        if is_remote(data):
            return self._on_cluster("smooth", data, client, options)
        return self._marginals("smoothed", inference.smoothed, data, options)

    def smooth_joint(
        self, data: Any, variables: str | Sequence[str], **options: Unpack[QueryOptions]
    ) -> Floats:
        """Return the joint posterior of several discrete variables at each row.

        Args:
            variables: a factor, such as `"P(s[t] | s[t-1])"`, for (rows, *its table's axes);
                or a list such as `["s[t-1]", "s[t]"]`, for one axis each.
        """
        with self._call("smoothed_joint", data, options) as call:
            joint = call.run(inference.smoothed_joint, joint_refs(call.definition, variables))
            return call.marked(call.layout.restore(joint))

    def decode(
        self,
        data: Any,
        variables: str | Sequence[str] | None = None,
        *,
        client: Any = None,
        **options: Unpack[QueryOptions],
    ) -> Decoding:
        """Return the jointly most probable labels of `variables`, summing out the other unknowns.

        By default these are the discrete variables with no values in the data; if there are none,
        those with gaps. An auxiliary one is summed out, and then decoded given the rest.
        """
        if is_remote(data):
            return self._on_cluster("decode", data, client, options, variables=variables)
        with self._call("decode", data, options) as call:
            codes, log_probs = call.run(inference.decode, variables)
            return call.marked(Decoding(call.definition, call.layout, codes, log_probs))

    def best_paths(
        self,
        data: Any,
        k: int,
        variables: str | Sequence[str] | None = None,
        **options: Unpack[QueryOptions],
    ) -> list[Decoding]:
        """Return up to `k` results like `decode`'s for one sequence, best first."""
        from dagmm.inference.best_paths import best_paths

        with self._call("best_paths", data, options) as call:
            return [
                call.marked(Decoding(call.definition, call.layout, codes, np.array([score])))
                for codes, score in call.run(best_paths, k, variables)
            ]

    def forecast(
        self,
        data: Any,
        steps: int,
        inputs: Any = None,
        *,
        draws: int | None = None,
        seed: Any = 0,
        **options: Unpack[QueryOptions],
    ) -> Forecast:
        """Return each variable's distribution over the `steps` rows after the data.

        Args:
            inputs: the values of the `Input` variables on those rows.
            draws, seed: for the simulation that stands in where a real variable is a parent.
        """
        from dagmm.inference.prediction.forecast import forecast
        from dagmm.inference.prediction.predictions import Forecast

        with self._call("forecast", data, self.as_fitted(options)) as call:
            found = call.run(forecast, steps, inputs, draws, seed)
            return call.marked(Forecast.of(call.definition, call.layout, found, steps))

    def predict(self, data: Any, **options: Unpack[QueryOptions]) -> Predictions:
        """Return each variable's distribution at each row, given the rows before it."""
        from dagmm.inference.prediction.one_step import predict
        from dagmm.inference.prediction.predictions import Predictions

        with self._call("predict", data, self.as_fitted(options)) as call:
            return call.marked(Predictions(call.definition, call.layout, call.run(predict)))

    def sample(
        self,
        length: int,
        sequences: int = 1,
        seed: Any = None,
        inputs: Any = None,
        *,
        engine: str = "auto",
    ) -> pd.DataFrame:
        """Return random sequences as a long table with a `sequence` column, conditioned on `end`.

        Args:
            inputs: the values of each `Input`, and the first values named by `condition_on`:
                one sequence's, which all then share, or every sequence's in turn.
        """
        from dagmm.inference.prediction.sampling import sample

        return sample(self.definition, length, sequences, seed, inputs, Method.of(engine))

    def sample_posterior(
        self, data: Any, n: int, seed: Any = None, **options: Unpack[QueryOptions]
    ) -> Draws:
        """Return `n` joint draws of the unobserved discrete variables, as (n, rows) labels."""
        from dagmm.inference.prediction.sampling import Draws, sample_posterior

        with self._call("sample_posterior", data, options) as call:
            draws = call.run(sample_posterior, n, seed)
            return call.marked(Draws(call.definition, call.layout, draws))

    def stream(
        self,
        lag: int = 0,
        *,
        hidden: str | Iterable[str] | None = (),
        engine: str = "auto",
        approximate: Approximation | None = None,
    ) -> Stream:
        """Return an object that filters, or smooths `lag` rows back, one row at a time."""
        from dagmm.inference.prediction.stream import Stream

        method = Method.of(engine, approximate)
        return dispatched("stream", Stream)(self.definition, lag, hidden, method)

    def residuals(
        self, data: Any, *, seed: Any = None, **options: Unpack[QueryOptions]
    ) -> Residuals:
        """Return each real value's normal score in its distribution given the earlier rows.

        Under the right model they are independent and standard normal. A count takes the middle of
        its step of the distribution function, or with `seed` a random point of it.
        """
        from dagmm.inference.prediction.residuals import Residuals, residuals

        with self._call("residuals", data, self.as_fitted(options)) as call:
            return call.marked(Residuals(call.definition, call.layout, call.run(residuals, seed)))

    def compile(self, observed: str | Iterable[str] | None = None) -> Plan:
        """Return the plan for data that holds `observed` (by default, the inputs and outputs).

        Printing it shows the cliques, separators, einsum steps and cost.
        """
        observed = usually_observed(self.definition) if observed is None else observed
        return inference.plan(self.definition, observed)

    # Rewrites

    def reverse(self, edge: str) -> Self:
        """Return a model with the same joint and one edge, such as `"s[t] -> o[t]"`, reversed.

        Its `derivation` shows the steps. A model with no parameters has only its graph rewritten.
        """
        from dagmm.proofs.rewrites.reversal import reverse

        return self._rewritten(*reverse(self.definition, edge))

    def flatten(self, observed: str | Iterable[str] | None = None) -> Self:
        """Return a first-order model with one hidden chain `s`, that scores `observed` alike.

        By default those are the variables that the last fit had, or else the outputs.
        """
        from dagmm.proofs.rewrites.flat.flattening import flatten

        return self._rewritten(*flatten(self.definition, observed))

    def marginalize(self, variable: str) -> Self:
        """Return the model of the other variables, or say why no formula can be that."""
        from dagmm.proofs.rewrites.summing import marginalize

        return self._rewritten(*marginalize(self.definition, variable))

    def minimize(self, observed: str | Iterable[str] | None = None) -> Self:
        """Return a model without unreachable hidden states, and with like ones merged.

        `observed` is as for `flatten`. A merged state keeps the first of its labels.
        """
        from dagmm.proofs.rewrites.merging import minimize

        return self._rewritten(*minimize(self.definition, observed))

    def rename(self, names: Mapping[str, str]) -> Self:
        """Return the same model with variables renamed, as by `{"s": "regime"}`."""
        from dagmm.proofs.rewrites.renaming import rename

        return self._rewritten(*rename(self.definition, names))

    def _rewritten(self, definition: Definition, derivation: Derivation) -> Self:
        model = self.from_definition(definition)
        model.derivation = derivation
        return model

    def unroll(self, n: int) -> Network:
        """Return the Bayesian network of a sequence of length `n`, with nodes such as `"s[3]"`."""
        from dagmm.network import Network

        return Network.unrolled(self.definition, n)

    # Learning

    def fit(
        self,
        data: Any,
        *,
        client: Any = None,
        **options: Any,
    ) -> Self:
        """Fit the parameters to the data, starting from those already set, and return the model.

        Args:
            client: a Dask client, on whose workers the passes over the data run.
            options: those of any call that takes data; and `method`, `max_iter`, `tol`, `restarts`,
                `prior`, `freeze`, `seed`, `progress`, `engine` and `approximate`, as in
                `dagmm.learning.fit`.
        """
        from dagmm import learning

        given: Any = {key: options.pop(key) for key in DataOptions.__optional_keys__ & {*options}}
        if client is None and not is_remote(data):
            definition, (source, _, _) = self._read(data, given, learn=True)
        else:
            from dagmm import cluster

            definition, source = cluster.prepare_fit(self.definition, data, client, given)
        try:
            self.definition, self.report = learning.fit(definition, source, **options)
        except learning.Interrupted as stop:
            self.definition, self.report = stop.definition, stop.report
            raise
        except DagmmError as error:
            if error.approximable:
                from dagmm.inference.approximate import suiting
                from dagmm.learning.source import Local

                shards = Local(source) if isinstance(source, Dataset) else source
                found = shards.map(suiting, definition, "expectation")[0]
                advise(error, found, options.get("approximate"))
            raise
        return self

    @property
    def n_parameters(self) -> int:
        """How many parameters are free: ties count once; zeros and frozen parts not at all."""
        from dagmm import learning

        return learning.n_parameters(self.definition)

    def aic(self, data: Any, **options: Unpack[QueryOptions]) -> float:
        """Return Akaike's information criterion. Lower is better."""
        return self._criterion("aic", data, options)

    def bic(self, data: Any, **options: Unpack[QueryOptions]) -> float:
        """Return the Bayesian information criterion, with the rows as n. Lower is better."""
        return self._criterion("bic", data, options)

    def standard_errors(self, data: Any, **options: Unpack[QueryOptions]) -> Mapping[Key, Any]:
        """Return the standard errors at a maximum of the likelihood, laid out as `params` is.

        A frozen parameter has 0, and one that the data does not determine has `inf`.
        """
        from dagmm import learning

        with self._call("uncertainty", data, self.as_fitted(options)) as call:
            errors = learning.standard_errors(call.definition, call.dataset, call.method)
        return Parameters(self.from_definition(errors), as_stored=True)

    # Reporting

    def summary(
        self,
        data: Any,
        level: float = 0.95,
        *,
        errors: bool = True,
        **options: Unpack[QueryOptions],
    ) -> Summary:
        """Return the fit's scores, and its labelled estimates with errors and intervals.

        Args:
            errors: whether to work those out. It costs about as much as a fit.
        """
        from dagmm.reporting.summary import summarise

        with self._call("log_likelihood", data, self.as_fitted(options)) as call:
            return summarise(call.definition, call.dataset, level, errors, call.method)

    def covariance(self, data: Any, **options: Unpack[QueryOptions]) -> pd.DataFrame:
        """Return the covariances of the free parameters' estimates, labelled as in `summary`.

        Each distribution's largest probability is left out, since it follows from the others.
        """
        from dagmm.reporting.intervals import covariance

        return covariance(self._uncertainty(data, options))

    def interval(
        self,
        function: Callable[[Self], Any],
        data: Any,
        level: float = 0.95,
        **options: Unpack[QueryOptions],
    ) -> Interval:
        """Return (estimate, low, high) of `function(model)`, a number or an array.

        The ends are the function's values at other parameters, so they keep within its range.
        """
        from dagmm.reporting.intervals import interval

        if not callable(function):
            raise ParameterError(f"function is {show(function)}. Give a function of the model.")
        uncertainty = self._uncertainty(data, options)
        return interval(uncertainty, lambda own: function(self.from_definition(own)), level)[0]

    def posterior(
        self,
        data: Any,
        draws: int = 1000,
        seed: Any = 0,
        *,
        chains: int = 4,
        warm_up: int = 150,
        priors: Mapping[Any, Any] | None = None,
        **options: Unpack[QueryOptions],
    ) -> Posterior[Self]:
        """Return draws of the parameters from their posterior, by NUTS from the present values.

        Args:
            draws: how many in all, shared among the `chains`. Each first takes `warm_up` more.
            priors: by factor or by (factor, parameter): a Dirichlet concentration for
                probabilities, or a frozen `scipy.stats` distribution. The rest keep weak ones.
        """
        from dagmm.reporting.bayes.posterior import Posterior
        from dagmm.reporting.bayes.sampler import Effort, sample

        with self._call("uncertainty", data, self.as_fitted(options)) as call:
            effort = Effort(draws, chains, warm_up)
            found = sample(call.definition, call.dataset, priors, effort, seed, call.method)
        return Posterior(found, self.from_definition)

    def at(self, factor: Key, values: Any) -> Any:
        """Return a factor's table or plain parameters at each row of some covariates' values.

        Args:
            values: a table or a dict. If each has a single value, the result has no axis of rows.
        """
        from dagmm.reporting.covariates import at

        return at(self.definition, factor, values)

    def stationary(self, variable: str, at: Any = None) -> Floats:
        """Return a discrete variable's long-run probabilities, with any covariates held `at`."""
        from dagmm.reporting.long_run import stationary

        return stationary(self.definition, variable, at)

    def dwell(self, variable: str, at: Any = None) -> Floats:
        """Return the mean length of a stay in each label: in rows, or in continuous time's unit."""
        from dagmm.reporting.long_run import dwell

        return dwell(self.definition, variable, at)

    def relabel(self, variable: str, labels: Iterable[Hashable] | Mapping[Any, Any]) -> Self:
        """Return a copy with a variable's labels renamed: all in order, or some by a dict."""
        from dagmm.definition.relabelling import relabelled

        return self._with(relabelled(self.definition, variable, labels))

    def sort_states(self, variable: str, by: Any) -> Self:
        """Return the same model with its states in rising order of a parameter. The names stay.

        Args:
            by: a factor and a parameter, such as `("y", "cov")`, or a factor for its main one.
        """
        from dagmm.definition.relabelling import permuted, rising_order

        order = rising_order(self.definition, variable, by)
        return self._with(permuted(self.definition, variable, order))

    def _with(self, definition: Definition) -> Self:
        model = self.from_definition(definition)
        model.report = self.report
        return model

    def _uncertainty(self, data: Any, options: QueryOptions) -> Uncertainty:
        from dagmm.learning.assessment.errors import Uncertainty

        with self._call("uncertainty", data, self.as_fitted(options)) as call:
            return Uncertainty(call.definition, call.dataset, call.method)

    def as_fitted(self, options: DataOptions) -> Any:
        """Keep hidden what the fit had hidden, though a decoded column may now have its name."""
        given: Any = options.get("hidden")
        names, kept = one_or_several(given), sorted(self.definition.hidden)
        return {**options, "hidden": kept if given is None else names and [*names, *kept]}

    def _criterion(self, kind: str, data: Any, options: QueryOptions) -> float:
        from dagmm import learning

        with self._call("log_likelihood", data, self.as_fitted(options)) as call:
            score = call.dataset.weighted(call.run(inference.log_likelihood)).sum()
        sizes = (
            learning.n_parameters(self.definition, call.dataset.columns),
            weighted_rows(call.dataset),
        )
        return call.marked(learning.information_criterion(kind, score, *sizes))

    # Exchange

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as JSON, for `dagmm.load`. The file is replaced atomically."""
        from dagmm.formats.model_file import save

        save(self, path)

    def to_pgmpy(self) -> Any:
        """Return the pgmpy `DynamicBayesianNetwork` of a discrete model with lags of one step."""
        from dagmm.formats.pgmpy import to_pgmpy

        return to_pgmpy(self)

    def to_hmmlearn(self) -> Any:
        """Return the hmmlearn model with the same scores. Its labels are places in `labels`."""
        from dagmm.formats.hmmlearn import to_hmmlearn

        return to_hmmlearn(self)

    def read(self, data: Any, options: DataOptions) -> Reading:
        """Return the data checked and coded, as the queries see it."""
        return self._read(data, without_method(options))[1]

    def _read(
        self, data: Any, options: DataOptions, learn: bool = False
    ) -> tuple[Definition, Reading]:
        """Read data, and return its definition too, since `fit` learns labels and shapes."""
        definition = self.definition
        if isinstance(data, Reading):  # a shard, already read on its worker
            return definition, data
        if is_remote(data):
            raise Unsupported(
                "Only fit, log_likelihood, filter, smooth and decode read Dask tables and Parquet "
                "files. Load the data into memory for this call."
            )
        reading = read(definition.template, definition.families, data, learn=learn, **options)
        return with_families(definition, reading.families) if learn else definition, reading

    def _call(self, query: str, data: Any, options: QueryOptions) -> Call:
        method = take_method(options)
        return Call(query, *self._read(data, options), method)

    def _on_cluster(
        self, name: str, data: Any, client: Any, options: QueryOptions, **arguments: Any
    ) -> Any:
        from dagmm import cluster

        method = take_method(options)
        check_options(options)
        arguments |= {"engine": method.engine, "approximate": method.approximation}
        answer = partial(getattr(self.from_definition(self.definition), name), **arguments)
        return cluster.query(cluster.distribute(self.definition, data, client, options), answer)

    def _marginals(
        self, query: str, infer: Callable[..., Any], data: Any, options: QueryOptions
    ) -> Probabilities:
        with self._call(query, data, options) as call:
            definition, dataset = call.definition, call.dataset
            names, deferred = marginal_names(definition, dataset)
            found = call.run(infer, names)
        # The rest is computed when asked for, by which time the user's arrays may have changed.
        rest = any(f.discrete and name not in names for name, f in definition.families.items())
        kept = dataset.copied(definition.families) if rest else dataset
        later = partial(infer, definition, kept, method=call.method)
        return call.marked(Probabilities(definition, call.layout, found, later, deferred))
