import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dagmm
from dagmm import zoo
from tests.oracle import Enumeration, Spec
from tests.strategies import random_case

CLOSE = {"rtol": 0, "atol": 1e-9}


def title(node):
    return node[0] if node[1] is None else f"{node[0]}[{node[1]}]"


def setting(seed, without=()):
    """A network, the evidence of one random sequence, its enumeration and its unobserved nodes."""
    case = random_case(seed, without=["soft", *without]).sequence(0)
    (length,), (table,) = case.lengths, case.enumerations
    print(seed, case.spec.formula, case.data)
    evidence = {
        title((name, None if case.spec.variables[name].static else t)): value
        for name, column in case.data.items()
        for t, value in enumerate(column)
        if not np.isnan(value)
    }
    free = [node for node in table.nodes(*case.discrete) if title(node) not in evidence]
    return case, case.model.unroll(length), evidence, table, free


def some(nodes, rng, most):
    return [nodes[i] for i in rng.permutation(len(nodes))[:most]]


def check_best(table, nodes, found):
    joint = table.log_joint(nodes)
    assert set(found) == set(map(title, nodes))
    assert_allclose(joint[tuple(found[title(node)] for node in nodes)], joint.max(), **CLOSE)


@pytest.mark.parametrize("engine", ["auto", "einsum"])
@pytest.mark.parametrize("seed", range(50))
def test_queries_match_enumeration_before_and_after_reversals(seed, engine):
    case, network, evidence, table, free = setting(seed)
    rng = np.random.default_rng(seed)
    edges = {
        (title(parent), title(node))
        for node in case.spec.nodes(table.length)
        for parent in case.spec.parents(node, table.length)
    }
    assert set(network.graph.edges) == edges
    asked = some(table.nodes(*case.discrete), rng, 3)
    if np.isinf(table.log_likelihood()):
        with pytest.raises(dagmm.ImpossibleEvidence):
            network.query(map(title, asked), evidence, engine=engine)
        return
    for reversals in (some(sorted(edges), rng, 3), []):
        assert_allclose(
            network.query(map(title, asked), evidence, engine=engine),
            table.posterior(asked),
            **CLOSE,
        )
        if free:
            check_best(table, free, network.most_probable(evidence=evidence, engine=engine))
            for part in (some(free, rng, 2), [node for node in free if node[0] == free[0][0]]):
                check_best(
                    table, part, network.most_probable(map(title, part), evidence, engine=engine)
                )
        for parent, child in reversals:
            try:
                network = network.reverse(f"{parent} -> {child}")
            except dagmm.Unsupported as refusal:
                assert "cycle" in str(refusal) or "no table" in str(refusal)
            else:
                assert network.graph.has_edge(child, parent)
                assert nx.is_directed_acyclic_graph(network.graph)


@pytest.mark.parametrize("seed", range(40))
def test_interventions_match_the_truncated_product(seed):
    case, network, evidence, table, _ = setting(seed, without=["zeros", "end", "start"])
    target, *asked = some(table.nodes(*case.discrete), np.random.default_rng(seed), 3)
    value = int(evidence.pop(title(target), 0))

    class Cut(Spec):
        def conditional(self, node, length, values):
            law = super().conditional(node, length, values)
            return np.eye(law.shape[-1])[value] if node == target else law

    cut = Enumeration(Cut(**vars(case.spec)), table.length, case.data)
    for engine in ("auto", "einsum"):
        found = network.query(
            map(title, [*asked, target]), evidence, {title(target): value}, engine=engine
        )
        assert_allclose(found, cut.posterior([*asked, target]), **CLOSE)


@pytest.mark.parametrize("engine", ["auto", "jit"])
def test_ten_thousand_slices(engine):
    model, n = zoo.standard(["a", "b"], 3).randomize(0), 10_000
    x = np.random.default_rng(0).integers(3, size=n)
    network, evidence = model.unroll(n), {f"o[{t}]": x[t] for t in range(n)}
    joint = network.query(["s[-1]", "s[5000]", "s[3]"], evidence, engine=engine)
    smoothed = model.smooth(x, engine="einsum")["s"]
    assert_allclose(joint, np.einsum("i,j,k", *smoothed[[-1, 5000, 3]]), **CLOSE)


def test_a_whole_variable_decodes_at_any_length():
    model = zoo.standard(3, dagmm.Gaussian()).randomize(0)
    x = np.random.default_rng(0).normal(size=300)
    best = model.unroll(300).most_probable(evidence={("o", t): x[t] for t in range(300)})
    assert list(best.values()) == list(model.decode(x)["s"])


def test_half_of_a_variable_decodes_with_the_rest_summed_out():
    model = zoo.standard(2, 3).randomize(0)
    x = np.random.default_rng(0).integers(3, size=50)
    evidence = {f"o[{t}]": x[t] for t in range(50)}
    best = model.unroll(100).most_probable([f"s[{t}]" for t in range(50)], evidence)
    assert list(best.values()) == list(model.decode(x)["s"])


def test_a_window_of_states_decodes_between_real_outputs():
    model = zoo.standard(3, dagmm.Gaussian()).randomize(0)
    x = np.random.default_rng(0).normal(size=60)
    best = model.unroll(200).most_probable(
        [("s", t) for t in range(60)], {("o", t): x[t] for t in range(60)}
    )
    assert list(best.values()) == list(model.decode(x)["s"])


def test_a_state_far_behind_can_still_win():
    model = zoo.left_to_right(2, 2)
    model.params["P(s[0])"] = [1, 0]
    model.params["P(s[t] | s[t-1])"] = [[0.9, 0.1], [0, 1]]
    model.params["P(o[t] | s[t])"] = [[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9]]
    evidence = {f"o[{t}]": int(0 < t <= 100) for t in range(400)}
    assert model.unroll(400).query(["s[50]", "s[399]"], evidence)[0, 0] > 0.8


@pytest.mark.parametrize("rare", [0.1, 1e-200, 0])
def test_large_tables_are_eliminated_without_underflow(rare):
    model = zoo.left_to_right(25, 25).randomize(0)
    emissions = np.where(np.eye(25), 1, rare)
    model.params["P(o[t] | s[t])"] = emissions / emissions.sum(axis=1, keepdims=True)
    x = [0, 1, 2, 2, 3, 4] if rare == 0 else [0, 9, 9, 1, 0, 20]
    joint = model.unroll(6).query(["s[4]", "s[1]"], {("o", t): o for t, o in enumerate(x)})
    smoothed = model.smooth({"o": x}, engine="einsum")["s"]
    assert_allclose([joint.sum(axis=1), joint.sum(axis=0)], smoothed[[4, 1]], **CLOSE)


@pytest.mark.parametrize("lag", [20, 60])
def test_a_lag_too_long_for_a_plan(lag):
    model = dagmm.Model(f"P(s[t] | s[t-{lag}]) P(o[t] | s[t])", {"s": 2, "o": 2}).randomize(0)
    moves = model.params[f"P(s[t] | s[t-{lag}])"]
    assert_allclose(model.unroll(500).query(("s", 2 * lag), {"s[0]": 1}), moves[1] @ moves)


def test_only_the_real_values_that_matter_are_needed():
    formula = "P(s[t] | s[t-1], y[t-1]) P(y[t] | s[t], u[t])"
    model = dagmm.Model(formula, {"s": 2, "y": dagmm.Gaussian(), "u": dagmm.Input()}).randomize(0)
    network, evidence = model.unroll(9), {"y[0]": 0.3, "u[0]": 1.0}
    expected = model.smooth({"y": [0.3], "u": [1.0]})["s"][0]
    assert_allclose(network.query("s[0]", evidence), expected, **CLOSE)
    with pytest.raises(dagmm.DataError, match=r"y\[1\]"):
        network.query("s[2]", evidence)


def test_reversed_transitions_depend_on_time():
    params = {"P(s[0])": [0.75, 0.25], "P(s[t] | s[t-1])": [[0.8, 0.2], [0.4, 0.6]]}
    network = dagmm.Model("P(s[t] | s[t-1])", {"s": 2}, params).unroll(3)
    backwards = network.reverse("s[0] -> s[1]").reverse(("s[1]", "s[2]"))
    assert_allclose(backwards.query("s[0]", do={"s[1]": 0}), [6 / 7, 1 / 7], **CLOSE)
    assert_allclose(backwards.query("s[1]", do={"s[2]": 1}), [7 / 16, 9 / 16], **CLOSE)
    assert_allclose(network.query("s[0]", do={"s[1]": 0}), [0.75, 0.25], **CLOSE)


def test_a_formula_is_enough_for_graph_work():
    network = dagmm.Model("P(s[t] | s[t-1]) P(o[t] | s[t])").unroll(5)
    assert network.independent("o[0]", ["o[3]", "s[4]"], given="s[2]")
    assert not network.independent("o[0]", "o[3]", given=["o[2]"])
    assert network.reverse("s[2] -> o[2]").graph.has_edge("s[1]", "o[2]")
    with pytest.raises(dagmm.ParameterError):
        network.query("s[0]")


@pytest.mark.parametrize("seed", range(30))
def test_separation_agrees_with_networkx(seed):
    network, rng = setting(seed, without=["end"])[1], np.random.default_rng(seed)
    for _ in range(20):
        a, *others = some(list(network.graph), rng, rng.integers(2, 6))
        b, given = others[:1], others[1:]
        expected = nx.is_d_separator(network.graph, {a}, set(b), set(given))
        assert network.independent(a, b, given) is expected


def test_an_end_opens_a_collider():
    for end, expected in (None, True), ([1], False):
        variables = {"a": 2, "b": 2, "c": dagmm.Categorical(2, end=end)}
        network = dagmm.Model("P(a[t]) P(b[t]) P(c[t] | a[t], b[t])", variables).unroll(2)
        assert network.independent("a[1]", "b[1]") is expected


def test_junction_trees_are_junction_trees():
    for network in [*(setting(seed)[1] for seed in range(30)), zoo.mixture(2, 2).unroll(200)]:
        tree, graph = network.junction_tree(), network.graph
        assert nx.is_tree(tree)
        for node in graph:
            holders = [clique for clique in tree if node in clique]
            assert nx.is_connected(tree.subgraph(holders))
            assert any({*graph.predecessors(node)} <= set(clique) for clique in holders)
        for a, b, separator in tree.edges(data="separator"):
            assert set(a) > set(separator) == set(a) & set(b) < set(b)
    assert max(map(len, tree)) == 3
    assert max(map(len, zoo.factorial(2, 2, chains=3).unroll(30).junction_tree())) <= 5


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda n: n.query("s[4]"), dagmm.ParameterError, "0 to 3"),
        (lambda n: n.query("s[t]"), dagmm.ParameterError, "no node"),
        (lambda n: n.query(["s[3]", "s[-1]"]), dagmm.ParameterError, "twice"),
        (lambda n: n.query("s[0]", {"o[1]": 5}), dagmm.DataError, r"o\[1\] cannot be 5"),
        (lambda n: n.query("s[0]", {"o[1]": 0}, {"o[1]": 0}), dagmm.DataError, "both"),
        (lambda n: n.reverse("o[0] -> s[0]"), dagmm.ParameterError, "no edge"),
        (lambda n: n.reverse("s[0] -> o[1]"), dagmm.Unsupported, "cycle"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(zoo.state_dependent(2, 2).randomize(0).unroll(4))


def test_a_joint_too_large_is_refused():
    with pytest.raises(dagmm.TooLarge):
        zoo.standard(2, 2).randomize(0).unroll(200).query([f"s[{t}]" for t in range(100)])
