"""`same_independencies` against d-separation, and `same_distribution` against enumeration."""

import itertools

import networkx as nx
import numpy as np
import pytest

import dagmm
from dagmm import Model, same_distribution, same_independencies
from dagmm.proofs.equivalence import automaton
from dagmm.proofs.equivalence.large import StateGraph
from dagmm.proofs.equivalence.sides import Side, Symbols
from tests.proofs.joints import FORMULAS, joint, spec_of
from tests.proofs.test_reversal import random_reversals
from tests.strategies import longest_length, random_spec
from tests.worked_example import HMM, W


def graph(spec, length):
    def name(node):
        return node[0] if node[1] is None else f"{node[0]}[{node[1]}]"

    parents = {name(n): [*map(name, spec.parents(n, length))] for n in spec.nodes(length)}
    return nx.DiGraph(parents).reverse()


def local_independencies_hold(source, target):
    """Whether each node of `source` is independent of its non-descendants in `target` too."""
    for node in source:
        given = set(source.predecessors(node))
        others = set(source) - nx.descendants(source, node) - given - {node}
        if others and not nx.is_d_separator(target, {node}, others, given):
            return False
    return True


def test_independencies_agree_with_d_separation():
    outcomes = []
    for seed in range(90):
        for spec, model, _, turned in random_reversals(seed, without=["inputs"]):
            if not isinstance(turned, Model):
                continue
            verdict = same_independencies(model, turned)
            outcomes.append(bool(verdict))
            other = spec_of(turned, spec)
            if verdict:
                for length in (1, 2, 3, 4, 14):
                    graphs = graph(spec, length), graph(other, length)
                    assert local_independencies_hold(*graphs)
                    assert local_independencies_hold(*graphs[::-1])
                for edge in verdict.reversals:
                    model = model.copy(params=False).reverse(edge)
                assert same_independencies(model, turned).reversals == ()
            else:
                a, b, given, length, holds_in = verdict.witness
                found = [
                    nx.is_d_separator(graph(s, length), a, b, set(given)) for s in (spec, other)
                ]
                assert found == [holds_in == "first", holds_in == "second"]
    assert min(outcomes.count(True), outcomes.count(False)) >= 8


def test_the_papers_graphs():
    formulas = {**FORMULAS, 0: HMM}
    routes = {(22, 23): ("s[t] -> o[t]",), (24, 25): ("o[t-1] -> s[t]",)}
    for pair in itertools.combinations(formulas, 2):
        verdict = same_independencies(*map(formulas.get, pair))
        assert (bool(verdict), verdict.reversals) == (pair in routes, routes.get(pair))


def test_graphs_with_the_same_skeleton_and_colliding_pairs_can_differ():
    first = "P(t) P(p | t) P(q | t) P(r | p, q) P(s | p, q)"
    assert not same_independencies(first, "P(s) P(p | s) P(q | s) P(r | p, q) P(t | p, q)")
    assert same_independencies(first, "P(s | q, p) P(r | q, p) P(q | t) P(p | t) P(t)")


def test_reversals_come_in_an_order_that_adds_no_edge():
    verdict = same_independencies(
        "P(c[t] | b[t]) P(b[t] | a[t-1]) P(a[t])", "P(a[t] | b[t+1]) P(b[t] | c[t]) P(c[t])"
    )
    assert verdict.reversals == ("a[t-1] -> b[t]", "b[t] -> c[t]")


def test_equivalent_graphs_that_no_template_reversal_joins():
    verdict = same_independencies("P(s[t] | s[t-1], s[t-2])", "P(s[t] | s[t+1], s[t+2])")
    assert verdict
    assert verdict.reversals is None


@pytest.mark.parametrize(
    ("a", "b", "length"),
    [
        ("P(s[t] | s[t-1])", "P(s[t] | s[t-1], s[t-30])", 31),
        ("P(s[t] | s[t-1])", "P(s[t] | s[t-1]) P(s[-1] | s[-2], s[-3])", 3),
        (
            "P(s[t]) P(o[t]) P(o[0] | s[0]) P(o[-1])",
            "P(s[t]) P(o[t]) P(o[0] | s[0]) P(o[-1] | s[-1])",
            2,
        ),
    ],
)
def test_differences_at_the_ends_and_far_apart(a, b, length):
    assert same_independencies(a, b).witness.length == length


def test_a_formula_takes_the_inputs_of_the_model_beside_it():
    model = dagmm.zoo.input_output(2, 2)
    verdict = same_independencies(model.reverse("s[t] -> o[t]").formula, model)
    assert same_independencies(model, model.formula) and verdict.witness.holds_in == "second"


def test_verdicts_escape_their_text():
    verdict = same_independencies("P(`<b>`[t])", "P(s[t])")
    assert verdict.witness == "<b>"
    assert "<b>" not in verdict._repr_html_()
    assert "&lt;b&gt;" in verdict._repr_html_()


def hmm(start, moves, emissions):
    tables = zip(W, map(np.array, (start, moves, emissions)), strict=True)
    return Model(HMM, {"s": len(start), "o": len(emissions[0])}, dict(tables))


def random_tables(states, symbols, seed=0):
    rng = np.random.default_rng(seed)
    start, moves = rng.dirichlet(np.ones(states)), rng.dirichlet(np.ones(states), states)
    return start, moves, rng.dirichlet(np.ones(symbols), states)


def witness_length(a, b, over=None, hidden=()):
    witness = same_distribution(a, b, over).witness
    first, second = (model.log_likelihood(witness, hidden=hidden) for model in (a, b))
    assert abs(first - second) > 5e-12
    return len(witness)


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_distributions_agree_with_enumeration(seed, ahead, monkeypatch):
    monkeypatch.setattr(automaton, "_works_ahead", lambda *_: ahead)
    if ahead:  # the spans must reach each true verdict without the lumping too
        monkeypatch.setattr(StateGraph, "starts_alike", lambda _: False)
    rng = np.random.default_rng(seed)
    spec, other = (random_spec(seed, without=["reals"]) for _ in range(2))
    changed = list(other.params)[rng.integers(len(other.params))]
    table = other.params[changed] * rng.uniform(0.9, 1.1, other.params[changed].shape)
    other.params[changed] = table / table.sum(axis=-1, keepdims=True)
    names = sorted(name for name, variable in spec.variables.items() if not variable.input)
    for over in names, names[:1], names[-1:]:
        lengths = range(1, min(6, longest_length(spec)) + 1)
        equal = [
            np.allclose(joint(spec, n, over), joint(other, n, over), 1e-11, 0) for n in lengths
        ]
        a, b = spec.model(), other.model()
        if same_distribution(a, b, over):
            assert all(equal)
        else:
            length = witness_length(a, b, over, set(names) - set(over))
            assert length == equal.index(False) + 1 if False in equal else length > len(equal)


@pytest.mark.parametrize("seed", range(11))
def test_reversals_are_proved_equal(seed):
    for _, model, (_, child), turned in random_reversals(seed):
        if isinstance(turned, Model):
            assert same_distribution(model, turned, [child.name] if seed % 2 else None)


@pytest.mark.parametrize("symbols", [2, 20])
def test_a_hundred_relabelled_states(symbols):
    start, moves, emissions = random_tables(100, symbols)
    order = np.random.default_rng(1).permutation(100)
    a, b = hmm(start, moves, emissions), hmm(start[order], moves[order][:, order], emissions[order])
    assert same_distribution(a, b, over="o")
    assert witness_length(a, b) == 1


def test_a_hundred_states_that_depend_on_the_last_output():
    model = Model(FORMULAS[24], {"s": 100, "o": 20}).randomize(0)
    assert automaton._works_ahead(Side(model.definition, {"o": range(20)}, Symbols([])))
    assert same_distribution(model, model.reverse("o[t-1] -> s[t]"), over="o")
    assert witness_length(model, model.copy().randomize(1), "o") == 1


def test_split_states_and_first_order_expansions():
    start, moves, emissions = random_tables(2, 3)
    copies, shares = [0, 1, 1], np.array([1, 0.3, 0.7])
    split = hmm(start[copies] * shares, moves[copies][:, copies] * shares, emissions[copies])
    assert same_distribution(hmm(start, moves, emissions), split, over=["o"])

    second = Model("P(s[t] | s[t-2], s[t-1]) P(o[t] | s[t])", {"s": 2, "o": 3}).randomize(0)
    tables = [*second.params["P(s[t] | s[t-2], s[t-1])"], second.params["P(s[1] | s[0])"]]
    moves = np.zeros((3, 2, 3, 2))  # a state is a pair; 2 stands for no predecessor
    for before, now in np.ndindex(3, 2):
        moves[before, now, now] = tables[before][now]
    start = [0, 0, 0, 0, *second.params["P(s[0])"]]
    first = hmm(start, moves.reshape(6, 6), np.tile(second.params["P(o[t] | s[t])"], (3, 1)))
    assert same_distribution(second, first, over=["o"])


def counter(states, advance, emissions):
    moves = (1 - advance) * np.eye(states) + advance * np.eye(states, k=1)
    moves[-1, -1] = 1
    return hmm(np.eye(states)[0], moves, emissions)


@pytest.mark.parametrize("advance", [1, 0.6])
def test_a_difference_that_first_shows_at_length_30(advance):
    emissions = random_tables(30, 2)[2]
    other = np.vstack([emissions[:-1], emissions[-1, ::-1]])
    assert witness_length(*(counter(30, advance, e) for e in (emissions, other)), "o") == 30


def test_a_difference_reached_with_probability_1e_minus_580():
    emissions = np.eye(3)[np.arange(30) % 2]
    other = np.vstack([emissions[:-1], [0, 0.5, 0.5]])
    assert witness_length(counter(30, 1e-20, emissions), counter(30, 1e-20, other), "o") == 30


def test_a_difference_in_a_state_that_takes_long_to_become_likely():
    rare = [hmm([1, chance], np.eye(2), [[0.5, 0.5], [0.6, 0.4]]) for chance in (1e-40, 2e-40)]
    assert witness_length(*rare, "o") > 300


def test_a_tiny_transition_between_states_that_are_otherwise_common():
    def model(chance):
        moves = np.eye(6)[[3, 4, 3, 3, 5, 5]]
        moves[0, 4] = chance  # state 4 looks like state 3, but leads on to a new symbol
        return hmm([0.5, 0.5, 0, 0, 0, 0], moves, np.eye(4)[[0, 1, 2, 2, 2, 3]])

    witness = same_distribution(model(1e-30), model(2e-30), "o").witness
    assert list(witness["o"]) == [0, 2, 3]


@pytest.mark.parametrize(("change", "same"), [(1e-14, True), (1e-8, False)])
def test_the_tolerance(change, same):
    start, moves, emissions = random_tables(3, 3)
    other = moves + change * np.array([1, -1, 0])
    verdict = same_distribution(hmm(start, moves, emissions), hmm(start, other, emissions), "o")
    assert bool(verdict) == same


def test_labels_are_matched_by_value():
    def model(labels, table):
        return Model("P(o[t])", {"o": labels}, {"P(o[t])": table})

    a = model(["x", 1], [0.2, 0.8])
    assert same_distribution(a, model([1.0, "x"], [0.8, 0.2]))
    assert same_distribution(a, model([1, "x", "y"], [0.8, 0.2, 0]))
    assert witness_length(a, model([1, "x"], [0.2, 0.8])) == 1
    assert witness_length(a, model([1, "x", "y"], [0.7, 0.2, 0.1])) == 1


def test_end_weights_count():
    a, b = (Model(HMM, {"s": dagmm.Categorical(2, end=end), "o": 2}, W) for end in ([0, 1], [0]))
    assert same_distribution(a, Model(HMM, {"s": 2, "o": 2}, W))
    assert witness_length(a, b, "o") == 1


def test_a_difference_only_in_sequences_of_one_row():
    a = Model("P(s[t]) P(o[t] | s[t-1], s[t+1])", {"s": 2, "o": 2}).randomize(0)
    b = a.copy()
    b.params["P(o[0])"] = [0.999, 0.001]
    assert witness_length(a, b) == 1


def test_real_variables_outside_the_question_are_ignored():
    plain = Model(HMM, {"s": 2, "o": 2}, W)
    real = Model(f"{HMM} P(y[t] | s[t])", {"s": 2, "o": 2, "y": dagmm.Gaussian()}, W)
    assert same_distribution(plain, real, over=["s", "o"])
    for arguments, message in [
        ((real, real), "No parameters"),
        ((plain, real), r"over=\['s', 'o'\]"),
        ((plain, real, ["y"]), "'y' is not a variable"),
        ((plain, Model(HMM)), "No parameters"),
        ((plain, HMM), "Expected a Model"),
    ]:
        with pytest.raises(dagmm.DagmmError, match=message):
            same_distribution(*arguments)
