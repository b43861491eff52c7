"""`Model.reverse` keeps the joint distribution, or says why it cannot."""

import numpy as np
import pytest

import dagmm
from dagmm import Model
from tests.proofs.joints import FORMULAS, joint, spec_of
from tests.strategies import longest_length, random_spec
from tests.worked_example import HMM, W

SIZES = {"s": 2, "o": 3}


def assert_same_joint(a, b, like=None):
    first, second = spec_of(a, like), spec_of(b, like)
    for length in range(1, min(6, longest_length(first)) + 1):
        np.testing.assert_allclose(joint(second, length), joint(first, length), rtol=1e-10)


def factors(model):
    return set(model.definition.template.factors)


@pytest.mark.parametrize(
    ("before", "edge", "after", "back"),
    [(22, "s[t] -> o[t]", 23, "o[t] -> s[t]"), (24, "o[t-1] -> s[t]", 25, "s[t] -> o[t-1]")],
)
@pytest.mark.parametrize("fitted", [False, True])
def test_the_papers_reversals(before, edge, after, back, fitted):
    model = Model(FORMULAS[before], SIZES)
    turned = (model.randomize(0) if fitted else model).reverse(edge)
    assert factors(turned) == factors(Model(FORMULAS[after]))
    assert turned.derivation.inherited == []
    assert set(turned.reverse(back).definition.template.written) == set(
        model.definition.template.written
    )
    if fitted:
        assert_same_joint(model, turned)
        assert_same_joint(model, turned.reverse(back))


def test_a_free_last_table_is_written_out():
    model = Model(FORMULAS[25], SIZES).randomize(0)
    turned = model.reverse("s[t+1] -> o[t]")
    assert turned.formula == f"{FORMULAS[24]} P(o[-1] | s[-1])"
    assert_same_joint(model, turned)


def random_reversals(seed, without=()):
    """Yield a random model's spec, the model, and each of its edges with the result or refusal."""
    spec = random_spec(seed, without=["reals", *without])
    model = spec.model()
    for child, parents in spec.written.items():
        for parent in parents:
            try:
                yield spec, model, (parent, child), model.reverse(f"{parent} -> {child}")
            except dagmm.Unsupported as refusal:
                yield spec, model, (parent, child), refusal


def test_random_reversals_keep_the_joint():
    done = 0
    for seed in range(50):
        for spec, model, (parent, child), turned in random_reversals(seed):
            if isinstance(turned, Model):
                done += 1
                assert_same_joint(model, turned, spec)
                assert child.node(8, 17) in spec_of(turned, spec).parents(parent.node(8, 17), 17)
                for key in turned.factors:
                    np.testing.assert_allclose(turned.params[key].sum(axis=-1), 1)
    assert done > 40


@pytest.mark.parametrize(
    ("formula", "edge", "options"),
    [
        (HMM, "s[0] -> s[1]", {}),
        (HMM, "s[2] -> o[2]", {}),
        (HMM, "s[-1] -> o[-1]", {}),
        ("P(s[t]) P(o[t] | s[t-2])", "s[t] -> o[t+2]", {}),
        ("P(s[t] | s[t-1]) P(o[t] | s[t], s[0])", "s[t] -> o[t]", {}),
        ("P(o) P(s[t] | s[t-1], o)", "o -> s[0]", {}),
        ("P(s[t] | s[t-1]) P(o | s[-1])", "s[-1] -> o", {}),
        ("P(s) P(o | s)", "s -> o", {}),
    ],
)
def test_edges_at_positions_and_lags(formula, edge, options):
    model = Model(formula, SIZES, **options).randomize(3)
    assert_same_joint(model, model.reverse(edge))


def test_conditioned_values_stay_inputs():
    formula = "P(s[t] | s[t-1]) P(o[t] | s[t], o[t-1])"
    model = Model(formula, SIZES, condition_on={"o": 1}).randomize(0)
    turned, data = model.reverse("s[t] -> o[t]"), {"o": [2, 0, 1, 1]}
    assert turned.log_likelihood(data) == pytest.approx(model.log_likelihood(data), rel=1e-12)


def test_a_stationary_chain_runs_backwards():
    moves = np.random.default_rng(0).dirichlet(np.ones(3), 3)
    model = Model(HMM, {"s": 3, "o": 2}).randomize(0)
    model.params.update({"P(s[t] | s[t-1])": moves, "P(s[0])": "stationary"})
    turned = model.reverse("s[t-1] -> s[t]")
    assert turned.formula == "P(s[t] | s[t+1]) P(o[t] | s[t])"
    assert_same_joint(model, turned)
    assert_same_joint(model, turned.reverse("s[t+1] -> s[t]"))


def test_a_reversed_chain_table_depends_on_the_position():
    model = Model(HMM, {"s": 2, "o": 2}, W)
    with pytest.raises(dagmm.Unsupported, match=r"stationary.*unroll"):
        model.reverse("s[t-1] -> s[t]")
    first = model.reverse("s[0] -> s[1]")
    second = first.reverse("s[1] -> s[2]")
    np.testing.assert_allclose(first.params["P(s[0] | s[1])"], [[6 / 7, 1 / 7], [0.5, 0.5]])
    np.testing.assert_allclose(
        second.params["P(s[1] | s[2])"], [[14 / 17, 3 / 17], [7 / 16, 9 / 16]]
    )
    assert_same_joint(model, second)


def test_topology_and_end_survive_and_zeros_stay_structural():
    states = dagmm.Categorical(3, allowed="left-to-right", end={1: 0.2, 2: 1.0})
    model = Model(HMM, {"s": states, "o": 2})
    data = {"o": [0, 1, 1, 0, 1, 1]}
    blank = model.reverse("s[t] -> o[t]")
    turned = model.randomize(0).reverse("s[t] -> o[t]")
    assert turned.log_likelihood(data) == pytest.approx(model.log_likelihood(data), rel=1e-12)
    for other in turned.randomize(1), blank.randomize(1):
        table = other.params["P(s[t] | o[t], s[t-1])"]
        assert ((table > 0) == (np.eye(3) + np.eye(3, k=1))).all()
        assert (other.params["P(s[0] | o[0])"] == [1, 0, 0]).all()


def test_tiny_probabilities_keep_their_digits():
    tiny = {"P(s[0])": [1, 1e-200], "P(o[t] | s[t])": [[1, 1e-190], [1, 1e-200]]}
    turned = Model(HMM, {"s": 2, "o": 2}, W | tiny).reverse("s[t] -> o[t]")
    np.testing.assert_allclose(turned.params["P(s[0] | o[0])"][1], [1, 1e-210], rtol=1e-14)


def test_other_variables_keep_their_parameters_and_ties():
    model = Model(f"{HMM} P(y[t] | s[t])", {**SIZES, "y": dagmm.Gaussian()})
    model.params["P(y[t] | s[t])"] = {"mean": [0.0, 1.0], "cov": [2.0, 2.0]}
    model.tie("P(y[t] | s[t])", parameter="cov", across="s").randomize(0)
    turned, data = model.reverse("s[t] -> o[t]"), {"o": [0, 2, 1], "y": [0.3, -1.0, 2.0]}
    assert turned.log_likelihood(data) == pytest.approx(model.log_likelihood(data), rel=1e-12)
    assert turned.definition.ties == model.definition.ties != ()


@pytest.mark.parametrize(
    ("formula", "variables", "edge", "message"),
    [
        (HMM, {}, "o[t] -> s[t]", r"not an edge.*'s\[t\] -> o\[t\]'"),
        (HMM, {}, "s[t] > o[t]", "column 6"),
        (f"{HMM} P(y[t] | s[t], o[t])", {}, "s[t] -> y[t]", "cycle"),
        (FORMULAS[24], {}, "s[t-1] -> s[t]", r"also depends on o\[t-1\]"),
        ("P(c) P(s[t] | c)", {}, "c -> s[t]", "one value a sequence"),
        ("P(s[t] | u[t])", {"u": dagmm.Input(2)}, "u[t] -> s[t]", "is an input"),
    ],
)
def test_refusals_say_why(formula, variables, edge, message):
    with pytest.raises(dagmm.DagmmError, match=message):
        Model(formula, variables).reverse(edge)


def test_a_table_for_single_rows_that_no_formula_can_name():
    model = Model("P(s[t] | s[t-1]) P(o[t] | s[t], s[t+1], o[t-1])", SIZES).randomize(0)
    with pytest.raises(dagmm.Unsupported, match=r"length 1.*delete P\(o\[0\] \| s\[0\]\)"):
        model.reverse("s[t+1] -> o[t]")
    del model.params["P(o[0] | s[0])"]
    turned, data = model.reverse("s[t+1] -> o[t]"), [{"o": [0, 2]}, {"o": [1, 1, 0, 2]}]
    assert turned.log_likelihood(data) == pytest.approx(model.log_likelihood(data), rel=1e-12)


def test_parameters_are_never_dropped():
    model = Model(HMM, {"s": 2, "o": dagmm.Gaussian()})
    assert model.reverse("s[t] -> o[t]").formula == "P(s[t] | s[t-1], o[t]) P(o[t] | s[t-1])"
    model.params["P(o[t] | s[t])"] = {"mean": [0.0, 1.0], "cov": [1.0, 1.0]}
    with pytest.raises(dagmm.Unsupported, match="not a table"):
        model.reverse("s[t] -> o[t]")
    with pytest.raises(dagmm.ParameterError, match=r"P\(o\[t\] \| s\[t\]\)"):
        Model(HMM, SIZES, {"P(s[0])": [0.5, 0.5]}).reverse("s[t] -> o[t]")


def test_the_derivation_shows_the_merge_and_bayes_step():
    derivation = Model(FORMULAS[24]).reverse("o[t-1] -> s[t]").derivation
    merged = "P(o[t-1], s[t] | s[t-1])"
    assert f"P(o[t-1] | s[t-1]) P(s[t] | s[t-1], o[t-1]) = {merged}" in str(derivation)
    assert f"P(o[t-1] | s[t-1], s[t]) = {merged} / P(s[t] | s[t-1])" in str(derivation)
    assert r"\frac{P(o_{t-1}, s_{t} \mid s_{t-1})}" in derivation._repr_latex_()
    assert Model(HMM).reverse("s[t] -> o[t]").derivation.inherited == ["s[t-1] -> o[t]"]


def test_names_are_escaped_in_latex():
    name = r"`<b>\input{x}$_`"
    latex = Model(f"P(s[t]) P({name}[t] | s[t])").reverse(f"s[t] -> {name}[t]").derivation
    assert r"\lt b\gt \backslash input\{x\}\$\_" in latex._repr_latex_()
