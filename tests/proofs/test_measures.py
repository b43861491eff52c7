"""`divergence` and `identifiable` against enumeration."""

import numpy as np
import pytest

import dagmm
from dagmm import Binomial, Gaussian, Input, Model, divergence, identifiable, zoo
from dagmm.proofs import divergences
from tests.proofs.joints import joint, spec_of
from tests.proofs.test_rewrites import EMISSION, MOVES, hmm, modelled
from tests.strategies import longest_length, random_spec
from tests.worked_example import HMM, W


def enumerated(first, second, length, over):
    p, q = (joint(spec, length, over) for spec in (first, second))
    p, q = p[p > 0] / p.sum(), q[p > 0] / q.sum()
    return np.inf if not q.all() else p @ np.log(p / q)


@pytest.mark.parametrize("seed", range(12))
def test_divergences_agree_with_enumeration(seed, monkeypatch):
    spec = random_spec(seed, without=["reals", "inputs"])
    a, b = spec.model(), spec.model().randomize(seed)
    names, length = modelled(spec), min(6, longest_length(spec))
    if not joint(spec, length).any():
        with pytest.raises(dagmm.ImpossibleEvidence):
            divergence(a, b, length)
        return
    for over in names, names[-1:]:
        expected = enumerated(spec, spec_of(b, spec), length, over)
        assert divergence(a, b, length, over) == (pytest.approx(expected, abs=1e-11), 0)
    monkeypatch.setattr(divergences, "_MOST_ENUMERATED", 1)
    value, error = divergence(a, b, length, over, draws=2000)
    assert abs(value - expected) < 4 * error + 1e-11


def test_a_long_chain_and_a_gaussian_have_their_known_divergences():
    p, q = np.array(W[MOVES]), np.array([[0.5, 0.5], [0.1, 0.9]])
    a, b = (Model(MOVES, {"s": 2}, {MOVES: m, "P(s[0])": [2 / 3, 1 / 3]}) for m in (p, q))
    rate = np.array([2 / 3, 1 / 3]) @ (p * np.log(p / q)).sum(axis=1)
    assert divergence(a, b, 1001) == (pytest.approx(1000 * rate, rel=1e-11), 0)
    variables = {"y": Gaussian(), "x": Input()}
    a, b = (
        Model("P(y[t] | x[t])", variables, {"y": {"intercept": 0, "slope": [k], "cov": 1}})
        for k in (0, 1)
    )
    value, error = divergence(a, b, 3, inputs={"x": [1, 2, 2]})
    assert abs(value - 9 / 2) < 4 * error < 0.1


def test_what_only_the_first_can_give_is_infinitely_far():
    rare = hmm([1, 0], [[1, 1e-300], [0, 1]], np.eye(2))
    never = hmm([1, 0], np.eye(2), np.eye(2))
    assert divergence(rare, never, 1) == divergence(rare, rare, 50, "o", draws=9) == (0, 0)
    assert divergence(rare, never, 50, "o", draws=9).error > 0
    assert divergence(rare, never, 5, "o") == divergence(rare, never, 50) == (np.inf, 0)
    assert divergence(Model(HMM, {"s": 2, "o": 3}).randomize(0), never, 50, "o") == (np.inf, 0)


def rank(spec, over, lengths):
    """The rank of all the probabilities' derivatives, by complex steps, and how many are free."""
    columns = []
    for factor in dict.fromkeys(spec.factor(node, 12) for node in spec.nodes(12)):
        table = spec.params[factor]
        for entry in np.ndindex(*table.shape[:-1], table.shape[-1] - 1):
            spec.params[factor] = moved = table.astype(complex)
            moved[entry] += 1e-30j
            moved[(*entry[:-1], -1)] -= 1e-30j
            columns.append(np.concatenate([joint(spec, n, over).imag.ravel() for n in lengths]))
        spec.params[factor] = table
    return np.linalg.matrix_rank(np.array(columns) * 1e30, 1e-11), len(columns)


def assert_witness(model, verdict, over):
    twin = verdict.witness.model
    assert max(abs(change).max() for change in verdict.witness.values()) > 1e-4
    for key, change in verdict.witness.items():
        np.testing.assert_allclose(model.params[key] + change, twin.params[key], atol=1e-15)
    for length in range(1, 5):
        ours, theirs = (joint(spec_of(each), length, over) for each in (model, twin))
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def test_identifiability_agrees_with_the_rank_of_all_probabilities():
    outcomes = []
    for seed in range(16):
        spec = random_spec(seed, without=["reals", "zeros", "start", "leads", "positions", "end"])
        over = modelled(spec)[-1 - seed % 2 :]
        if sum(table.size for table in spec.params.values()) < 50:
            repeating = sum(not v.static for n, v in spec.variables.items() if n in over or v.input)
            found, free = rank(spec, over, range(1, 8 if repeating < 2 else 5))
            verdict = identifiable(spec.model(), over)
            outcomes.append(bool(verdict))
            assert bool(verdict) == (found == free)
            if not verdict:
                assert_witness(spec.model(), verdict, over)
    assert min(outcomes.count(True), outcomes.count(False)) >= 3


@pytest.mark.parametrize("trials", [2, 3])
def test_two_binomials_need_three_trials(trials):
    params = {"P(s[t])": [0.4, 0.6], EMISSION: {"p": [0.2, 0.7]}}
    model = Model(f"P(s[t]) {EMISSION}", {"s": 2, "o": Binomial(trials)}, params)
    assert bool(identifiable(model, "o")) == (trials == 3)


def test_identifiability_depends_on_the_values_and_the_constraints():
    model = zoo.standard(2, Gaussian()).randomize(0)
    assert identifiable(model, ["o"])
    model.params[EMISSION] = {"mean": [1, 1], "cov": [2, 2]}
    assert set(identifiable(model).witness) <= {MOVES, "P(s[0])"}
    assert identifiable(model, ["s", "o"])
    assert set(identifiable(model, ["s"]).witness) == {EMISSION}
    mixture = Model(f"P(s[t]) {EMISSION}", {"s": 2, "o": 2}).randomize(0)
    assert not identifiable(mixture, "o")
    mixture.params[EMISSION] = np.eye(2)  # structural zeros leave one free parameter
    assert identifiable(mixture, "o")


def test_a_fitted_zero_is_still_free():
    model = Model(f"P(s[t]) {EMISSION}").fit({"s": [0, 0, 1], "o": [0, 0, 1]}, prior=0)
    assert not model.params[EMISSION].all() and identifiable(model, ["s", "o"])
    assert_witness(model, identifiable(model, "o"), ["o"])


def test_a_weak_direction_is_never_called_flat():
    outputs = [[0.5 - 1e-5, 0.5 + 1e-5], [0.5, 0.5]]
    with pytest.raises(dagmm.Undecided, match="very weak"):
        identifiable(hmm(W["P(s[0])"], W[MOVES], outputs), "o")
