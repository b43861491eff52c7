"""`flatten`, `marginalize`, `minimize` and `rename` keep the distribution, or say why not."""

import itertools

import numpy as np
import pytest
from scipy.sparse import csr_array, issparse

import dagmm
from dagmm import Categorical, Gaussian, Input, Model, zoo
from tests.proofs.joints import FORMULAS, joint, spec_of
from tests.strategies import longest_length, random_case, random_spec
from tests.worked_example import HMM

MOVES, EMISSION = "P(s[t] | s[t-1])", "P(o[t] | s[t])"
DURATIONS = f"""
s[t] = s[t-1] if d[t-1] > 1 else {MOVES}
d[t] = d[t-1] - 1 if d[t-1] > 1 else P(d[t] | s[t])
{EMISSION}"""


def assert_same_marginal(spec, result, names):
    """Enumerate both sides. The result is read through its formula, `params` and `end` alone."""
    other = spec_of(result)
    inputs = [name for name, variable in spec.variables.items() if variable.input]
    for name in inputs:  # one that nothing reads any more
        other.variables.setdefault(name, spec.variables[name])
    for length in range(1, min(5, longest_length(spec)) + 1):
        found, expected = joint(other, length, names), joint(spec, length, names)
        np.testing.assert_allclose(found, expected, rtol=1e-10)


def assert_same_scores(a, b, data, **options):
    found, expected = (m.log_likelihood(data, per="sequence", **options) for m in (b, a))
    np.testing.assert_allclose(found, expected, rtol=1e-10)
    assert np.isfinite(expected).any()


def words(size, longest=4):
    lengths = range(1, longest + 1)
    return [{"o": list(w)} for n in lengths for w in itertools.product(range(size), repeat=n)]


def modelled(spec):
    return sorted(name for name, variable in spec.variables.items() if not variable.input)


def test_random_templates_flatten():
    done = 0
    for seed in range(70):
        spec = random_spec(seed, without=["reals", *["leads", "positions"] * (seed % 2)])
        names = modelled(spec)
        for observed in names[-1:], names[1::2] or names:
            try:
                flat = spec.model().flatten(observed)
            except dagmm.Unsupported:
                assert seed % 2 == 0
                continue
            done += 1
            assert set(flat.labels) <= {"s", "u", *observed}
            assert "s[t-2]" not in flat.formula and "s[t+" not in flat.formula
            assert_same_marginal(spec, flat, observed)
    assert done > 100


def test_random_templates_with_real_outputs_flatten():
    done = 0
    for case in (random_case(seed, without=["soft", "gaps"]) for seed in range(60)):
        if "y" in case.data:
            try:
                flat = case.model.flatten(list(case.data))
            except dagmm.Unsupported:
                continue
            done += 1
            expected = [each.log_likelihood() for each in case.enumerations]
            found = flat.log_likelihood(case.data, per="sequence", lengths=case.lengths)
            np.testing.assert_allclose(found, expected, rtol=1e-10)
    assert done > 8


@pytest.mark.parametrize(
    ("model", "states"),
    [
        (zoo.state_dependent(3, 2), 12),
        (zoo.state_dependent_reversed(3, 2), 6),
        (zoo.higher_order(3, 2), 12),
        (zoo.factorial(3, 2), 9),
        (zoo.mixture(3, 2), 6),
        (zoo.explicit_duration(2, 2, max_duration=3), 6),
        (Model(DURATIONS, {"s": 2, "d": [1, 2, 3], "o": 2}), 6),
        (Model("P(o[t] | o[t-1], o[t-2])", {"o": 2}), 6),
    ],
    ids=str,
)
def test_the_usual_variants_become_a_standard_hmm(model, states, tmp_path):
    blank = model.flatten()
    assert blank.formula == HMM and len(blank.labels["s"]) == states and not blank.params
    model = model.copy().randomize(0)
    flat = model.flatten()
    assert_same_scores(model, flat, words(2))
    assert ((blank.randomize(0).params[MOVES] > 0) == (flat.params[MOVES] > 0)).all()
    flat.save(tmp_path / "flat.json")
    path = dagmm.load(tmp_path / "flat.json").decode({"o": [0, 1, 1]})["s"]
    assert set(path) <= set(flat.labels["s"])


def test_a_flat_state_names_the_old_path():
    model, data = zoo.output_dependent_reversed(3, 2).randomize(0), {"o": [0, 1, 1, 0, 1]}
    flat = model.flatten()
    assert flat.derivation.parts == ("s[t]", "s[t+1]")
    now = np.array([now for now, _ in flat.labels["s"]])
    merged = flat.smooth(data)["s"] @ (now[:, None] == range(3))
    np.testing.assert_allclose(merged, model.smooth(data)["s"], rtol=1e-10)


def test_a_large_flat_chain_is_sparse():
    model = Model(DURATIONS, {"s": 3, "d": range(1, 201), "o": 2}).randomize(0)
    flat = model.flatten()
    assert issparse(flat.params[MOVES]) and flat.params[MOVES].nnz == 3 * 199 + 9 * 200
    assert dagmm.same_distribution(model, flat, "o")


def test_flatten_carries_ties_inputs_and_conditioned_values():
    formula = "P(s[t] | s[t-1], s[t-2], u[t]) P(y[t] | s[t], y[t-1], x[t])"
    variables = {"s": 2, "u": Input(2), "x": Input(), "y": Gaussian()}
    model = Model(formula, variables, condition_on={"y": 1})
    model.tie("P(y[t] | s[t], y[t-1], x[t])", parameter="cov", across="s").randomize(0)
    flat, rng = model.flatten(), np.random.default_rng(0)
    data = {"u": rng.integers(2, size=6), "x": rng.normal(size=6), "y": rng.normal(size=6)}
    assert_same_scores(model, flat, data, lengths=[4, 2])
    assert flat.definition.ties and flat.definition.template.condition_on == {"y": 1}


def test_added_means_become_one_mean_for_each_state():
    formula = "P(a[t] | a[t-1]) P(b[t] | b[t-1]) P(y[t]; ~ a[t] + b[t])"
    model = Model(formula, {"a": 2, "b": 3, "y": Gaussian()}).randomize(0)
    assert_same_scores(model, model.flatten(), {"y": [0.3, -1.0, 2.0]})


def silent_model(end):
    states = Categorical(["a", "b", "skip", "exit"], silent=["skip", "exit"], end=end)
    moves = [[0.5, 0.1, 0.3, 0.1], [0.2, 0.4, 0.2, 0.2], [0.3, 0.3, 0.2, 0.2], [0, 0, 0, 1]]
    if end is None:
        moves[-1] = [0, 0.5, 0.5, 0]
    outputs = [[0.9, 0.1], [0.2, 0.8], [0, 0], [0, 0]]
    tables = {"P(s[0])": [0.5, 0.2, 0.3, 0], MOVES: moves, EMISSION: outputs}
    return Model(HMM, {"s": states, "o": 2}, tables)


@pytest.mark.parametrize("end", [None, ["exit"]])
@pytest.mark.parametrize("rewrite", [Model.flatten, Model.minimize])
def test_silent_states_are_passed_through(end, rewrite):
    model = silent_model(end)
    start, moves, outputs = (model.params[key] for key in ("P(s[0])", MOVES, EMISSION))
    loud, quiet = [0, 1, 3][: 2 + bool(end)], [2, 3][: 2 - bool(end)]
    onward = np.linalg.solve(np.eye(len(quiet)) - moves[quiet][:, quiet], moves[quiet][:, loud])
    start, moves = (x[..., loud] + x[..., quiet] @ onward for x in (start, moves[:2]))
    result = rewrite(model)
    assert result.labels["s"] == ["a", "b"]
    for word in words(2, 3):
        belief = start[:2] * outputs[:2, word["o"][0]]
        for symbol in word["o"][1:]:
            belief = belief @ moves[:, :2] * outputs[:2, symbol]
        expected = belief @ moves[:, 2] if end else belief.sum()
        assert result.log_likelihood(word) == pytest.approx(np.log(expected), rel=1e-12)


def test_random_variables_are_summed_out():
    done = 0
    for seed in range(90):
        spec = random_spec(seed, without=["reals", "end"])
        for name in modelled(spec) if len(modelled(spec)) > 1 else ():
            try:
                smaller = spec.model().marginalize(name)
            except dagmm.Unsupported:
                continue
            done += name not in spec.model().definition.template.childless
            assert name not in smaller.labels
            assert_same_marginal(spec, smaller, [n for n in modelled(spec) if n != name])
    assert done > 20


def test_summing_out_links_the_children_and_mixes_a_gaussian():
    formula = f"{MOVES} P(m[t] | s[t]) P(y[t] | s[t], m[t], y[t-1]) P(o[t] | m[t])"
    model = Model(formula, {"s": 2, "m": 3, "y": dagmm.GaussianMixture(2), "o": 2}).randomize(0)
    smaller = model.marginalize("m")
    assert smaller.formula == f"{MOVES} P(y[t] | s[t], y[t-1], o[t]) {EMISSION}"
    assert smaller.params["y"]["weight"].shape == (2, 2, 6)
    assert_same_scores(model, smaller, {"y": [0.3, -1.0, 2.0], "o": [0, 1, 1]})
    assert Model(FORMULAS[24]).marginalize("o").formula == MOVES


def split(spec, name, rng):
    """Give a variable one more label, which acts as its first does, and one that never occurs."""
    variable = spec.variables[name]
    order = [*range(variable.size), 0, 0]
    for (child, parents), table in spec.params.items():
        for axis, ref in enumerate((*parents, child)):
            table = table.take(order, axis) if ref.name == name else table
        if child.name == name:
            share = rng.uniform(0.1, 0.9, table.shape[:-1])
            table[..., 0] *= share
            table[..., -2] *= 1 - share
            table[..., -1] = 0
        spec.params[child, parents] = table
    variable.end = variable.end and {k: variable.end.get(old, 0) for k, old in enumerate(order)}
    variable.size, variable.start = len(order), None


@pytest.mark.parametrize("seed", range(30))
def test_split_states_are_merged_again(seed):
    spec, wider = (random_spec(seed, without=["reals"]) for _ in range(2))
    name, *observed = modelled(spec)
    if observed:
        split(wider, name, np.random.default_rng(seed))
        smaller = wider.model().minimize(observed)
        assert len(smaller.labels[name]) == len(spec.model().minimize(observed).labels[name])
        assert len(smaller.labels[name]) <= spec.variables[name].size
        assert_same_marginal(spec, smaller, observed)


def hmm(start, moves, outputs, family=2):
    tables = {"P(s[0])": start, MOVES: moves, EMISSION: outputs}
    return Model(HMM, {"s": len(start), "o": family}, tables)


def test_states_that_come_in_one_proportion_are_merged():
    moves = [[0.6, 0.1, 0.3], [0.2, 0.2, 0.6], [0.8, 0.05, 0.15]]
    model = hmm([0.2, 0.2, 0.6], moves, {"mean": [0, 1, 1], "cov": [1, 1, 1]}, Gaussian())
    smaller = model.tie(EMISSION, parameter="cov", across="s").minimize()
    assert smaller.derivation.labels == {"s": {0: 0, 1: 1, 2: 1}}
    assert smaller.definition.ties == model.definition.ties
    assert_same_scores(model, smaller, {"o": [0.3, -1.0, 2.0, 1.0]})
    model.params["P(s[0])"] = [0.2, 0.3, 0.5]
    assert len(model.minimize().labels["s"]) == 3


def test_states_that_differ_only_far_ahead_or_slightly_stay_apart():
    size = 300
    moves = csr_array(np.eye(size, k=1) + np.diag(np.arange(size) == size - 1))
    outputs = np.tile([1 - 1e-30, 1e-30], (size, 1))
    assert len(hmm(np.eye(size)[0], moves, outputs).minimize().labels["s"]) == 1
    outputs[-1, 1] = 2e-30
    assert len(hmm(np.eye(size)[0], moves, outputs).minimize().labels["s"]) == size


def test_renaming_keeps_everything():
    formula = f"{DURATIONS} P(y[t] | s[t]; ~ spline(x[t], 2))"
    model = Model(formula, {"s": 2, "d": [1, 2], "o": 2, "y": Gaussian(), "x": Input()})
    rng = np.random.default_rng(0)
    data = {"o": rng.integers(2, size=30), "y": rng.normal(size=30), "x": rng.normal(size=30)}
    model.tie("y", parameter="cov", across="s").fit(data, max_iter=1, restarts=1, seed=0)
    names = {"s": "o", "o": "s", "x": "air temp"}
    renamed = model.rename(names)
    assert renamed.n_parameters == model.n_parameters and "`air temp`[t]" in renamed.formula
    moved = {names.get(name, name): column for name, column in data.items()}
    assert renamed.log_likelihood(moved) == pytest.approx(model.log_likelihood(data), rel=1e-12)


def test_a_rule_is_reversed_as_its_table():
    model = Model(DURATIONS, {"s": 2, "d": [1, 2, 3], "o": 2}).randomize(0)
    assert_same_scores(model, model.reverse("s[t] -> d[t]"), words(2))
    with pytest.raises(dagmm.Unsupported, match="silent"):
        silent_model(None).reverse("s[t] -> o[t]")


@pytest.mark.parametrize(
    ("formula", "variables", "rewrite", "message"),
    [
        (HMM, {}, lambda m: m.marginalize("s"), "all its history"),
        (HMM, {}, lambda m: m.marginalize("z"), "not a variable"),
        ("P(c) P(o[t] | c)", {}, lambda m: m.marginalize("c"), "all its history"),
        ("P(e[t]) P(o[t] | e[t], e[t-1])", {}, lambda m: m.marginalize("e"), "all its history"),
        (f"P(s[t]) {EMISSION}", {"o": dagmm.Poisson()}, lambda m: m.marginalize("s"), "no family"),
        (HMM, {"o": Categorical(2, end=[0])}, lambda m: m.marginalize("o"), "`end`"),
        (f"P(s[t] | s[t+1]) {EMISSION}", {}, Model.flatten, "looks ahead"),
        (f"P(s[t] | s[t-2], x[t]) {EMISSION}", {"x": Input()}, Model.flatten, "real variable"),
        ("P(s[t] | s[t-2])", {}, Model.flatten, "Rename it first"),
        (f"P(s[t] | s[t-1], x[t]) {EMISSION}", {"x": Input()}, Model.minimize, "real variables"),
        (HMM, {}, Model.minimize, "Declare them"),
        (HMM, {}, lambda m: m.rename({"s": "o"}), "Two variables"),
        (HMM, {}, lambda m: m.rename({"s": "a`b"}), "cannot name"),
        (HMM, {}, lambda m: m.rename(["s"]), "Expected a dict"),
    ],
)
def test_refusals_say_why(formula, variables, rewrite, message):
    with pytest.raises(dagmm.DagmmError, match=message):
        rewrite(Model(formula, variables))


def test_derivations_print_their_steps():
    flat = zoo.higher_order(2, 2).flatten().derivation
    assert "holds (s[t-1], s[t]). 6 of its values" in str(flat)
    summed = Model(FORMULAS[24]).marginalize("o").derivation
    assert f"{MOVES} = sum over o[t-1] of P(o[t-1] | s[t-1]) P(s[t] | s[t-1], o[t-1])" in str(
        summed
    )
    assert r"\sum_{o_{t-1}}" in summed._repr_latex_()
    assert "<" not in Model(HMM).rename({"s": "<b>"}).derivation._repr_latex_()
