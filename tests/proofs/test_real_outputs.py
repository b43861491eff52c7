"""`same_distribution` beyond dense tables: real outputs, rules, silent states and large models."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import dagmm
from dagmm import Binomial, Gaussian, GaussianMixture, Input, Model, same_distribution
from tests.proofs.test_rewrites import DURATIONS, EMISSION, hmm, modelled, silent_model
from tests.strategies import random_spec
from tests.worked_example import HMM, W

ONCE = f"P(s[t]) {EMISSION}"


def refuted(a, b, over="o", hidden=(), **options):
    witness = same_distribution(a, b, over, **options).witness
    first, second = (model.log_likelihood(witness, hidden=hidden) for model in (a, b))
    assert abs(first - second) > 1e-11
    return len(witness)


def relabelled(spec, name):
    """Turn the order of a hidden variable's labels round."""
    for (child, parents), params in spec.params.items():
        axes = [ref for ref in (*parents, child) if spec.variables[ref.name].size]
        flips = [axis for axis, ref in enumerate(axes) if ref.name == name]
        named = isinstance(params, dict)
        turned = (
            {k: np.flip(v, flips) for k, v in params.items()} if named else np.flip(params, flips)
        )
        spec.params[child, parents] = turned
    return spec


def test_random_templates_with_real_variables():
    done = 0
    for seed in range(40):
        spec, other = (random_spec(seed, without=["start", "end", "zeros"]) for _ in range(2))
        if "y" in spec.variables:
            done += 1
            assert same_distribution(spec.model(), relabelled(other, "a").model(), "y")
            main = next(key for key in other.params if key[0][:2] == ("y", "t"))
            other.params[main]["cov"] = other.params[main]["cov"] * 1.001
            refuted(spec.model(), other.model(), "y", set(modelled(spec)) - {"y"})
    assert done > 10


def mixed(weights, family, params):
    return Model(ONCE, {"s": len(weights), "o": family}, {"P(s[t])": weights, EMISSION: params})


def single(family, params):
    return Model("P(o[t])", {"o": family}, {"P(o[t])": params})


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (
            mixed([0.3, 0.7], Gaussian(), {"mean": [0, 1], "cov": [1, 2]}),
            single(
                GaussianMixture(3), {"weight": [0.5, 0.3, 0.2], "mean": [1, 0, 1], "cov": [2, 1, 2]}
            ),
        ),
        (
            single(Gaussian(["x", "y"], "full"), {"mean": [0, 1], "cov": 2 * np.eye(2)}),
            single(Gaussian(["x", "y"], "spherical"), {"mean": [0, 1], "cov": 2}),
        ),
        (mixed([0.5, 0.5], Binomial(1), {"p": [0.2, 0.6]}), single(Binomial(1), {"p": 0.4})),
        (
            single(dagmm.Exponential(), {"rate": 4}),
            single(dagmm.Gamma(), {"shape": 1, "scale": 0.25}),
        ),
        (
            mixed(
                [0.5, 0.5],
                dagmm.ZeroInflated(dagmm.Poisson()),
                {"rate": [2, 2], "zero": [0.1, 0.5]},
            ),
            single(dagmm.ZeroInflated(dagmm.Poisson()), {"rate": 2, "zero": 0.3}),
        ),
    ],
)
def test_families_that_are_sums_of_others(a, b):
    assert same_distribution(a, b, "o")
    assert refuted(a, b.copy().randomize(0)) == 1


def test_dependent_densities_are_never_called_different():
    beta = dagmm.Beta()
    halves = mixed([0.5, 0.5], beta, {"mean": [2 / 3, 1 / 3], "precision": [3, 3]})
    with pytest.raises(dagmm.Undecided, match="may be related"):
        same_distribution(halves, single(beta, {"mean": 0.5, "precision": 2}), "o")


def test_a_familys_settings_count():
    params = {"mean": 1.0, "concentration": 2.0}
    assert refuted(*(single(dagmm.VonMises(degrees=d), params) for d in (False, True))) == 1


def test_a_rare_state_with_a_distant_mean():
    def model(mean):
        moves = [[1, 1e-30], [0, 1]]
        return hmm([1, 0], moves, {"mean": [0, mean], "cov": [1, 1]}, Gaussian())

    assert refuted(model(100), model(100.001)) == 2


def test_terms_and_rules_that_test_real_values():
    formula = (
        "r[t] = 1 if o[t-1] > 0 else 0; P(s[t] | s[t-1]; ~ x[t]) P(o[t] | s[t], r[t]; ~ log(x[t]))"
    )
    a = Model(formula, {"r": 2, "s": 2, "x": Input(), "o": Gaussian()}).randomize(0)
    assert same_distribution(a, a.rename({"s": "z", "r": "q"}), "o")
    b = Model(formula.replace("> 0", "> 0.5"), {"r": 2, "s": 2, "x": Input(), "o": Gaussian()})
    b.params.update({key: dict(v) if hasattr(v, "keys") else v for key, v in a.params.items()})
    assert refuted(a, b) == 2
    b = a.copy()
    b.params["s"]["slope"] = a.params["s"]["slope"] * 1.01
    assert refuted(a, b) == 2


def test_rules_and_silent_states():
    model = Model(DURATIONS, {"s": 2, "d": [1, 2, 3], "o": 2}).randomize(0)
    for a in model, silent_model(None), silent_model(["exit"]):
        assert same_distribution(a, a.flatten(), "o")
        assert refuted(a, a.flatten().randomize(0)) == 1


def test_names_are_paired_either_way_round():
    a = Model(HMM, {"s": 2, "o": 2}, W)
    b = a.rename({"s": "z", "o": "y"})
    assert same_distribution(a, b, rename={"s": "z", "o": "y"})
    assert same_distribution(a, b, over="y", rename={"y": "o"})
    assert refuted(a, b.randomize(0), rename={"o": "y"}) == 1
    with pytest.raises(dagmm.ParameterError, match="must pair"):
        same_distribution(a, b, rename={"o": "x"})


def sparse_tables(size, family, ring):
    rng = np.random.default_rng(0)
    steps = np.arange(3) if ring else np.append(1, rng.choice(np.arange(2, size), 2, False))
    rows = np.arange(size).repeat(3)
    columns = (rows * (1 if ring else np.tile([1, 3, 7], size)) + np.tile(steps, size)) % size
    moves = csr_array((rng.dirichlet(np.ones(3), size).ravel(), (rows, columns)), (size, size))
    real = {"mean": rng.normal(size=size), "cov": np.ones(size)}
    return np.eye(1, size)[0], moves, rng.dirichlet(np.ones(4), size) if family == 4 else real


@pytest.mark.parametrize("ring", [False, True])
@pytest.mark.parametrize("family", [4, Gaussian()], ids=str)
def test_large_sparse_models(family, ring):
    size = 300
    start, moves, outputs = sparse_tables(size, family, ring)
    order = np.random.default_rng(1).permutation(size)
    shuffled = outputs[order] if family == 4 else {k: v[order] for k, v in outputs.items()}
    a = hmm(start, moves, outputs, family)
    assert same_distribution(a, hmm(start[order], moves[order][:, order], shuffled, family), "o")
    changed = moves.copy()
    changed.data[changed.indptr[200] :][:2] += [0.001, -0.001]
    assert refuted(a, hmm(start, changed, outputs, family)) > (100 if ring else 1)


def test_criteria_take_rules_and_silent_states():
    viterbi, data = dagmm.Criterion("log P(S | O)"), {"o": [0, 1, 1, 0]}
    ruled = Model(f"s[t] = 0 if s[t-1] == 2 else P(s[t] | s[t-1]); {EMISSION}", {"s": 3, "o": 2})
    for model in ruled.randomize(0), silent_model(["exit"]):
        assert list(viterbi.decode(model, data)["s"]) == list(model.decode(data)["s"])
        assert dagmm.assumption_gap(model, "P(o[t] | s[t])", 3) < 1e-12
