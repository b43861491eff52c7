"""`Criterion.score` and `.decode` against enumeration."""

import pickle

import numpy as np
import pytest

import dagmm
from dagmm import Criterion, Model, engine
from dagmm.compiler import Axis
from dagmm.data import Dataset
from dagmm.inference.binding import bind
from tests.proofs.joints import CRITERIA, FORMULAS, joint, scores, spec_of
from tests.worked_example import HMM, W

MODELS = {
    "hmm": HMM,
    **FORMULAS,
    "second order": "P(s[t] | s[t-1], s[t-2]) P(o[t] | s[t], o[t-1])",
    "hidden chain": "P(z[t] | z[t-1]) P(s[t] | z[t]) P(o[t] | s[t], z[t])",
    "static": "P(c) P(s[t] | s[t-1]) P(o[t] | s[t], c)",
    "first state": "P(s[t] | s[t-1]) P(o[t] | s[t], s[0])",
}


def model_of(name, zeros=False, end=None):
    formula = MODELS[name]
    variables = {"s": dagmm.Categorical(2, end=end), "o": 2}
    model = Model(formula, variables | {n: 2 for n in "zc" if f"P({n}" in formula}).randomize(5)
    if zeros:
        table = model.params[model.factors[1]].copy()
        table[(0,) * (table.ndim - 1)] = [0, 1]
        model.params[model.factors[1]] = table
    return model


def check(model, spec, name, outputs):
    text, function = CRITERIA[name]
    expected = scores(function, joint(spec, len(outputs), "so"), outputs)
    data = [{"s": path, "o": outputs} for path in expected]
    found = Criterion(text).score(model, data, per="sequence")
    np.testing.assert_allclose(found, list(expected.values()), atol=1e-10)
    if (best := max(expected.values())) > -np.inf:
        path = Criterion(text).decode(model, {"o": outputs})["s"]
        assert expected[tuple(path)] == pytest.approx(best, abs=1e-10)


@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize("kind", MODELS)
def test_scores_and_paths_match_enumeration(kind, name):
    model = model_of(kind)
    for outputs in (1,), (0, 1, 1, 0):
        check(model, spec_of(model), name, outputs)


@pytest.mark.parametrize("name", [1, 5, 8, 14, 17, 21, "mpm"])
@pytest.mark.parametrize("kind", ["hmm", 24, "hidden chain"])
def test_with_zeros_end_weights_and_gaps(kind, name):
    end = {0: 0.2, 1: 0.9}
    model = model_of(kind, zeros=True, end=end)
    spec = spec_of(model)
    spec.variables["s"].end = end
    check(model, spec, name, (1, None, 0, 1))


@pytest.mark.parametrize("kind", ["hmm", 22, 23, 24, 25])
def test_local_criteria_decode_long_sequences(kind):
    model = model_of(kind)
    data = {"o": np.random.default_rng(0).integers(2, size=40)}

    def path(name):
        return Criterion(CRITERIA[name][0]).decode(model, data)["s"]

    best = model.decode(data)
    assert model.log_likelihood(data | {"s": path(1)}) == pytest.approx(best.log_prob)
    assert (path("mpm") == model.smooth(data)["s"].argmax(axis=1)).all()
    for a, b in (8, 11), (14, 17), (20, 21):
        score = Criterion(CRITERIA[a][0]).score
        assert score(model, data | {"s": path(a)}) == pytest.approx(
            score(model, data | {"s": path(b)})
        )


def test_marginals_far_below_the_smallest_float():
    params = W | {"P(s[0])": [1, 0], "P(s[t] | s[t-1])": [[0.2, 0.8], [0, 1]]}
    params["P(o[t] | s[t])"] = [[0.99, 0.01], [0.01, 0.99]]
    model, data = Model(HMM, {"s": 2, "o": 2}, params), {"o": [0] * 600 + [1] * 5}
    criterion, best = Criterion(CRITERIA[5][0]), model.decode(data)  # P(s[599] = 0) is 1e-419
    found = criterion.decode(model, data)
    assert list(found["s"]) == list(best["s"]) == data["o"]
    assert criterion.score(model, data | {"s": found["s"]}) == pytest.approx(best.log_prob)
    assert found.log_prob == pytest.approx(best.log_prob)


def test_names_labels_inputs_and_ragged_sequences():
    formula = "P(tag[t] | tag[t-1], u[t]) P(word[t] | tag[t]) P(case[t] | tag[t])"
    variables = {"tag": ["N", "V"], "word": list("abc"), "case": 2, "u": dagmm.Input(2)}
    model = Model(formula, variables).randomize(0)
    rng = np.random.default_rng(0)
    data = {"id": rng.integers(5, size=40), "word": rng.choice(list("abc"), 40)}
    data |= {"case": rng.integers(2, size=40), "u": rng.integers(2, size=40)}
    criterion = Criterion("log P(TAG) + sum_i log P(o[i] | tag[i])", "tag", ["word", "case"])
    criterion, best = pickle.loads(pickle.dumps(criterion)), model.decode(data, by="id")
    assert list(criterion.decode(model, data, by="id")["tag"]) == list(best["tag"])
    assert criterion.score(model, data | {"tag": best["tag"]}, by="id") == pytest.approx(
        best.log_prob
    )


def test_errors():
    model, criterion = model_of("hidden chain"), Criterion(CRITERIA[1][0])
    with pytest.raises(dagmm.TooLarge, match=r"2\^40 is over the limit"):
        criterion.decode(model, {"o": [0] * 40})
    with pytest.raises(dagmm.DataError, match="t=1"):
        criterion.score(model, {"o": [0, 1], "s": [0, None]})
    with pytest.raises(dagmm.ParameterError, match="Set `states`"):
        Criterion("log P(S)", states="state").decode(model, {"o": [0]})
    with pytest.raises(dagmm.DataError, match="divides by zero at length 2"):
        Criterion("log P(S) / (n - 2)").score(model, {"o": [0, 1], "s": [0, 1]})
    mute = Model(HMM, {"s": 2, "o": 2}, W | {"P(o[t] | s[t])": [[1, 0], [1, 0]]})
    with pytest.raises(dagmm.ImpossibleEvidence):
        criterion.decode(mute, {"o": [0, 1]})


@pytest.mark.parametrize("name", ["einsum", "jit"])
def test_both_engines_smooth_in_logarithms(name):
    params = W | {"P(s[0])": [1, 0], "P(s[t] | s[t-1])": [[0.2, 0.8], [0, 1]]}
    definition, data = (
        Model(HMM, {"s": 2, "o": 2}, params).definition,
        Dataset(np.array([0, 600]), {}),
    )
    chain = bind(definition, data, ["s"])
    (logs,) = engine.log_smoothed(chain, data, [(Axis("s", 0),)], engine.Method(name))
    np.testing.assert_allclose(logs[:, 0], np.arange(600) * np.log(0.2), atol=1e-9)
