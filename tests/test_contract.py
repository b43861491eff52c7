"""Each model of the zoo with each feature: it agrees with the others, or says why it cannot run."""

import io
import pickle
import re
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import dagmm
import dagmm.plot
from tests import zoo_cases
from tests.cli.running import run

LENGTH, SEQUENCES = 7, 6
FEATURES = {}


def feature(check):
    FEATURES[check.__name__] = check
    return check


class Subject:
    """A model, its data, and the answers that the other features are held to."""

    def __init__(self, name):
        self.name, self.needs = name, zoo_cases.CASES[name].needs
        self.model, self.table = zoo_cases.drawn(name, LENGTH, SEQUENCES)
        self.options = {"by": "sequence", **self.needs}
        self.one = self.table[:LENGTH]
        self.scores = self.model.log_likelihood(self.table, "sequence", **self.options)
        self.smoothed = self.model.smooth(self.table, **self.options)
        self.hidden = [name for name in self.smoothed if name in self.model.labels]
        self.outputs = [name for name in self.model.definition.template.modelled if name[0] == "o"]

    def scores_alike(self, model, table=None):
        table = self.table if table is None else table
        assert_allclose(model.log_likelihood(table, "sequence", **self.options), self.scores)


subject = cache(Subject)


def numbers(result):
    return result.to_frame().select_dtypes("number").to_numpy(float)


@feature
def scores_by_step(s):
    steps = s.model.log_likelihood(s.table, "step", **s.options)
    assert np.isfinite(s.scores).all()
    assert_allclose(np.reshape(steps, (SEQUENCES, -1)).sum(1), s.scores)


@feature
def engines(s):
    found = [s.model.smooth(s.table, engine=engine, **s.options) for engine in ("einsum", "jit")]
    assert_allclose(*map(numbers, found), atol=1e-9)


@feature
def gaps(s):
    table = s.table.copy()
    table.loc[table.index[-1], table.filter(regex="^o").columns] = None
    steps = s.model.log_likelihood(s.table, "step", **s.options)
    assert_allclose(s.model.log_likelihood(table, **s.options), np.sum(steps[:-1]))


@feature
def weights(s):
    counts = np.arange(SEQUENCES)
    assert_allclose(s.model.log_likelihood(s.table, weights=counts, **s.options), counts @ s.scores)


@feature
def filter(s):
    last = slice(LENGTH - 1, None, LENGTH)
    found = s.model.filter(s.table, **s.options)
    assert_allclose(numbers(found)[last], numbers(s.smoothed)[last], atol=1e-9)


@feature
def split(s):
    alone = s.model.smooth(s.one, **s.options)
    assert_allclose(numbers(s.smoothed.split()[0]), numbers(alone), atol=1e-9)


@feature
def smooth_joint(s):
    name = next(name for name in s.smoothed if name != "c")
    joint = s.model.smooth_joint(s.one, [f"{name}[t-1]", f"{name}[t]"], **s.options)
    assert_allclose(joint[1:].sum(1), s.smoothed[name][1:LENGTH], atol=1e-9)


@feature
def decode(s):
    best = s.model.decode(s.table, **s.options)
    main = [name for name in best if name not in ("d", "next")]
    completed = s.table.assign(
        **{
            name: [*np.repeat(best[name], LENGTH)] if name == "c" else [*best[name]]
            for name in main
        }
    )
    if not s.needs:
        assert_allclose(s.model.log_likelihood(completed, **s.options), best.log_prob)
    assert len(best.to_frame()) == len(s.table)


@feature
def best_paths(s):
    first, second = s.model.best_paths(s.one, 2, **s.options)
    assert_allclose(first.log_prob, s.model.decode(s.one, **s.options).log_prob)
    assert first.log_prob >= second.log_prob - 1e-9


@feature
def sample_posterior(s):
    draws = s.model.sample_posterior(s.one, 600, seed=0, **s.options)
    name = next(iter(draws))
    if name in s.hidden:
        shares = (draws[name][..., None] == s.model.labels[name]).mean(0)
        assert_allclose(shares, s.smoothed[name][: len(shares)], atol=0.1)
    else:
        own = s.smoothed[name][:LENGTH]
        assert (abs(draws[name].mean(0) - own.mean) <= 0.2 * np.sqrt(own.variance) + 1e-6).all()


@feature
def predict_and_forecast(s):
    name, inputs = s.outputs[0], {"u": s.one["u"][-1:]} if "u" in s.one else None
    ahead = s.model.forecast(s.one[:-1], 1, inputs, **s.options)[name]
    each = s.model.predict(s.one, **s.options)[name]
    discrete = name in s.model.labels
    assert_allclose(*((x if discrete else x.mean)[-1] for x in (ahead, each)), atol=1e-9)


@feature
def residuals(s):
    found = s.model.residuals(s.table, **s.options).to_frame()
    assert 0.3 < found.stack().dropna().std() < 2


@feature
def stream(s):
    live = s.model.stream(LENGTH, **s.needs)
    assert [live.update(row) for row in s.one.to_dict("records")] == [None] * LENGTH
    closed = live.close()
    for name in s.smoothed:
        pair = closed[name], s.smoothed[name][: 1 if name == "c" else LENGTH]
        assert_allclose(*((x if name in s.hidden else x.mean)[-1] for x in pair), atol=1e-9)


@feature
def compile(s):
    assert "cost" in str(s.model.compile())


def climbs(s, **options):
    fitted = s.model.copy().fit(s.table, max_iter=3, **options, **s.options)
    assert fitted.report.history[-1] > fitted.report.history[0]


@feature
def fit(s):
    climbs(s)
    fresh = zoo_cases.declared(s.name).fit(s.table, max_iter=8, restarts=1, **s.options)
    assert fresh.log_likelihood(s.table, **s.options) > 1.3 * s.scores.sum()


@feature
def fit_directly(s):
    climbs(s, method="direct")


@feature
def fit_best_paths(s):
    climbs(s, method="viterbi")


@feature
def summary(s):
    found = s.model.summary(s.table, errors=False, **s.options)
    assert_allclose(found.log_likelihood, s.scores.sum())
    assert_allclose(
        [found.aic, found.bic], [f(s.table, **s.options) for f in (s.model.aic, s.model.bic)]
    )


@feature
def errors(s):
    fitted = s.model.copy().fit(s.table, max_iter=20, **s.options)
    assert fitted.standard_errors(s.table, **s.options)
    table = fitted.summary(s.table, **s.options).to_frame()
    assert (table["error"] > 0).any() and not (table["low"] > table["high"]).any()


@feature
def save(s):
    s.model.save("model.json")
    s.scores_alike(dagmm.load("model.json"))
    s.scores_alike(pickle.loads(pickle.dumps(s.model)))


@feature
def command(s):
    s.model.save("model.json")
    s.table.to_csv("data.csv", index=False)

    def printed(*words):
        options = ["--by", "sequence", *["--approximate", "collapse"] * len(s.needs)]
        return run(*words, "model.json", "data.csv", *options).stdout

    assert_allclose(float(printed("score")), s.scores.sum())
    smoothed = pd.read_csv(io.StringIO(printed("smooth"))).iloc[:, len(s.table.columns) :]
    assert_allclose(smoothed, numbers(s.smoothed), atol=1e-9)
    assert len(pd.read_csv(io.StringIO(printed("decode")))) == len(s.table)
    assert "log-likelihood" in printed("fit", "--max-iter", "2", "-o", "fitted.json").lower()


@feature
def dask(s):
    table = dd.from_pandas(s.table, npartitions=4)
    s.scores_alike(s.model, table)
    assert_allclose(
        s.model.smooth(table, **s.options).to_frame().compute(), numbers(s.smoothed), atol=1e-9
    )
    fits = [s.model.copy().fit(own, max_iter=2, **s.options) for own in (table, s.table)]
    assert_allclose(*(fitted.report.history for fitted in fits))


@feature
def rename(s):
    s.scores_alike(s.model.rename({next(iter(s.smoothed)): "other"}))


@feature
def flatten(s):
    s.scores_alike(s.model.flatten())


@feature
def minimize(s):
    s.scores_alike(s.model.minimize())


@feature
def same_distribution(s):
    assert dagmm.same_distribution(s.model, s.model.copy())
    assert not dagmm.same_distribution(s.model, s.model.copy().randomize(2))


@feature
def unroll(s):
    rows = s.model.sample(3, seed=0, inputs=zoo_cases.inputs(3)) if s.hidden else s.one[:3]
    shown = [name for name in rows if name[0] in "ou"]
    values = {name: rows.filter(regex=f"^{name}").squeeze("columns") for name in s.outputs}
    values.update(rows.filter(["u"]))
    evidence = {f"{name}[{t}]": own.values[t] for name, own in values.items() for t in range(3)}
    found = s.model.unroll(3).log_probability(evidence)
    assert_allclose(found, s.model.log_likelihood(rows[shown]))


def approximates(s, method, tolerance):
    found = s.model.log_likelihood(s.table, by="sequence", approximate=method)
    assert_allclose(found, s.scores.sum(), atol=tolerance)


@feature
def beam(s):
    approximates(s, dagmm.Beam(60), 1e-6)


@feature
def mean_field(s):
    bound = s.model.log_likelihood(s.table, by="sequence", approximate=dagmm.MeanField())
    assert 1.5 * s.scores.sum() < bound < s.scores.sum() + 1e-6


@feature
def particles(s):
    approximates(s, dagmm.Particles(2000), 1)


@feature
def classifier(s):
    parts = [part.drop(columns="sequence") for _, part in s.table.groupby("sequence")]
    estimator = dagmm.SequenceClassifier(
        zoo_cases.declared(s.name), {"max_iter": 2, **s.needs}, shrinkage=0.2
    )
    found = estimator.fit(parts, [0, 1] * 3).log_likelihood(parts)
    assert_allclose(found[:, 1], estimator.models_[1].log_likelihood(parts, "sequence", **s.needs))


@feature
def pictures(s):
    draw = dagmm.plot.series if s.hidden else dagmm.plot.hidden
    assert isinstance(draw(s.model, s.one, **s.options), Figure)
    assert isinstance(dagmm.plot.unrolled(s.model, 3), Figure)


LINEAR = "local_level|structural|arma|dynamic_factor|linear_gaussian"
LABELLED = (
    "(state|output)_dependent.*|higher_order|input_output|coupled|hierarchical|mixture|"
    "explicit_duration|profile"
)
# By feature: the models that it refuses, and words of its reason. Every other pair must work.
REFUSED = {
    "beam": {"switching_linear": "cannot be integrated out exactly"},
    "best_paths": {LINEAR: "no second best", "switching_linear": "paths that it has merged"},
    "errors": {"switching_linear": "curvature"},
    "flatten": {"structural|switching_mean": "cannot be flattened"},
    "mean_field": {f"{LINEAR}|switching_linear": "is for discrete variables"},
    "minimize": {f"{LINEAR}|switching_mean|input_output": "cannot be merged"},
    "residuals": {LABELLED: "need a variable with ordered values"},
    "smooth_joint": {LINEAR: "not a discrete variable"},
    "stream": {"switching_linear": "takes whole sequences"},
    "unroll": {"switching_linear": "cannot be integrated out exactly"},
}


@pytest.mark.parametrize("check", FEATURES)
@pytest.mark.parametrize("name", zoo_cases.CASES)
def test_a_pair_works_or_is_refused_with_a_reason(name, check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    refused = REFUSED.get(check, {})
    reasons = [reason for names, reason in refused.items() if re.fullmatch(names, name)]
    if not reasons:
        FEATURES[check](subject(name))
        return
    with pytest.raises(dagmm.DagmmError, match=reasons[0]):
        FEATURES[check](subject(name))


def test_every_model_of_the_zoo_has_a_case():
    assert set(zoo_cases.CASES) == set(dagmm.zoo.__all__)
