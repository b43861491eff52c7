"""`approximate=` on every call, tried with an approximation whose error is known."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import dagmm
from dagmm import MeanField, inference, zoo
from dagmm.engine import Approximation
from tests.cli.running import run_line as run

MODEL = zoo.standard(2, dagmm.Gaussian()).randomize(0)
DATA = MODEL.sample(50, 4, seed=0).drop(columns="s")
BY = {"by": "sequence"}


@dataclass(frozen=True, repr=False)
class Jitter(Approximation):
    """Exact, but for a loss that swings with the parameters."""

    size: float

    passes = frozenset(["smoothed", "decode"])
    refusals = {"filtered": "it looks ahead."}  # noqa: RUF012
    measures = {"sequences": sum}  # noqa: RUF012

    def log_likelihood(self, definition, dataset, method):
        method.quality["sequences"] = len(dataset.bounds) - 1
        return inference.log_likelihood(definition, dataset, method.exact) - self.size

    def expectation(self, definition, dataset, method):
        score, statistics = inference.expectation(definition, dataset, method.exact)
        method.quality["sequences"] = len(dataset.bounds) - 1
        return inference.Expectation(score - self.size * (score * 1e6 % 1), statistics)


def test_an_exact_result_is_plain():
    assert type(MODEL.log_likelihood(DATA, **BY, approximate=None)) is float
    assert type(MODEL.log_likelihood(DATA, "sequence", **BY)) is np.ndarray
    smooth = MODEL.smooth(DATA, **BY)
    assert smooth.approximation is None and not smooth.quality


@pytest.mark.parametrize("per", [None, "sequence"])
def test_a_score_names_its_method_and_is_still_a_number(per):
    score = MODEL.log_likelihood(DATA, per, **BY, approximate=Jitter(1))
    assert np.sum(score) == pytest.approx(MODEL.log_likelihood(DATA, **BY) - 4)
    for own in score, pickle.loads(pickle.dumps(score)):
        assert (own.approximation, own.quality) == (Jitter(1), {"sequences": 4})
    assert not hasattr(score + 1, "quality")


def test_every_result_is_marked():
    for query in MODEL.smooth, MODEL.decode, MODEL.aic, MODEL.bic, MODEL.summary:
        assert query(DATA, **BY, approximate=Jitter(1)).approximation == Jitter(1)
    summary = str(MODEL.summary(DATA, **BY, approximate=Jitter(1)))
    assert "by Jitter(1): sequences 4" in summary and "no errors" in summary


def test_a_refusal_gives_the_reason_and_what_is_offered():
    with pytest.raises(dagmm.Unsupported, match=r"cannot give filter: it looks ahead.*decode"):
        MODEL.filter(DATA, **BY, approximate=Jitter(1))
    for query in MODEL.predict, MODEL.residuals, MODEL.standard_errors, MODEL.posterior:
        with pytest.raises(dagmm.Unsupported, match=r"Jitter\(1\) cannot give"):
            query(DATA, **BY, approximate=Jitter(1))
    with pytest.raises(dagmm.Unsupported, match="cannot give stream"):
        MODEL.stream(approximate=Jitter(1))
    with pytest.raises(dagmm.ParameterError, match="parentheses"):
        MODEL.smooth(DATA, **BY, approximate=Jitter)


def test_a_fit_goes_on_through_falls_and_ends_at_its_best():
    exact = MODEL.copy().fit(DATA, **BY).report
    report = MODEL.copy().fit(DATA, **BY, approximate=Jitter(0.05)).report
    assert (np.diff(report.history) < 0).sum() > 2 and report.converged
    assert report.objective == max(report.history) == pytest.approx(exact.objective, abs=0.5)
    assert report.quality == {"sequences": 4} and "Jitter(0.05)" in str(report)


def test_shards_pool_their_quality():
    table = pytest.importorskip("dask.dataframe").from_pandas(DATA, npartitions=2)
    for per in None, "sequence":
        score = MODEL.log_likelihood(table, per, **BY, approximate=Jitter(1))
        assert score.quality == {"sequences": 4}
        assert np.sum(score) == pytest.approx(MODEL.log_likelihood(DATA, **BY) - 4)
    assert MODEL.decode(table, **BY, approximate=Jitter(1)).approximation == Jitter(1)
    fitted = MODEL.copy().fit(table, **BY, max_iter=2, approximate=Jitter(1))
    assert fitted.report.quality == {"sequences": 4}


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = zoo.coupled(2, dagmm.Gaussian()).randomize(0)
    (data := model.sample(30, seed=0)[["o1", "o2"]]).to_csv("d.csv", index=False)
    model.save("m.json")
    score = run("score m.json d.csv --approximate mean-field")
    assert float(score.stdout) == pytest.approx(model.log_likelihood(data, approximate=MeanField()))
    assert "by MeanField(): bound -" in score.stderr
    whole = run("score m.json d.csv --approximate mean-field:groups=s1,s2:tol=0.01")
    assert float(whole.stdout) == pytest.approx(model.log_likelihood(data))
    for command in "smooth", "decode", "summary --json", "fit --max-iter 2 -o f.json":
        assert "MeanField()" in run(f"{command} m.json d.csv --approximate MeanField").output
    assert "Beam(9)" in run("forecast m.json d.csv -n 1 --approximate beam:width=9").stderr
    assert "Did you mean 'beam'" in run("score m.json d.csv --approximate bean", 2).stderr
    assert ":NAME=VALUE: width" in run("score m.json d.csv --approximate beam", 2).stderr

    many = zoo.coupled(4, dagmm.Gaussian(), chains=16).randomize(0)
    many.sample(5, seed=0).filter(like="o").to_csv("d.csv", index=False)
    many.save("m.json")
    assert "--approximate mean-field" in run("smooth m.json d.csv", 2).stderr
