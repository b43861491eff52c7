import gzip

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dagmm
from dagmm import zoo

pytest.importorskip("pgmpy")
CLOSE = {"rtol": 0, "atol": 1e-9}


def check_against_elimination(network, peer, rng, atol=1e-9):
    from pgmpy.inference import VariableElimination

    nodes = rng.permutation(list(peer.nodes)).tolist()
    asked, evidence = nodes[:2], {}
    for node in nodes[2:5]:
        chances = network.query(node, evidence)
        evidence[node] = network.labels(node)[rng.choice(len(chances), p=chances)]
    expected = VariableElimination(peer).query(asked, evidence, show_progress=False)
    assert expected.variables == asked
    assert_allclose(network.query(asked, evidence), expected.values, rtol=0, atol=atol)
    if len(nodes) < 12:
        on_chain = network.query(asked, evidence, engine="einsum")
        assert_allclose(on_chain, expected.values, rtol=0, atol=atol)
    best = network.most_probable(asked, evidence)
    assert_allclose(expected.get_value(**best), expected.values.max(), rtol=0, atol=atol)


@pytest.mark.parametrize("build", [zoo.output_dependent_reversed, zoo.coupled, zoo.mixture])
def test_unrolled_networks_there_and_back(build):
    network = build(["x", "y"], 3).randomize(0).unroll(5)
    network = network.reverse(next(iter(network.graph.edges)))
    peer, rng = network.to_pgmpy(), np.random.default_rng(0)
    assert peer.check_model()
    for _ in range(4):
        check_against_elimination(network, peer, rng)
        check_against_elimination(dagmm.Network.from_pgmpy(peer), peer, rng)


@pytest.mark.parametrize("name", ["asia.bif", "alarm.bif", "water.bif.gz"])
def test_published_networks(real_data, name):
    from pgmpy.readwrite import BIFReader

    with (gzip.open if name.endswith("gz") else open)(real_data / "bif" / name, "rt") as file:
        peer = BIFReader(string=file.read()).get_model()
    network, rng = dagmm.Network.from_pgmpy(peer), np.random.default_rng(0)
    for _ in range(10):
        # The files round their probabilities, and dagmm rescales them.
        check_against_elimination(network, peer, rng, atol=1e-6)
    assert set(network.most_probable()) == set(peer.nodes)


def test_an_imported_network_takes_interventions_and_any_node_names():
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    peer = DiscreteBayesianNetwork([(("rain", 0), "wet grass")])
    peer.add_cpds(
        TabularCPD(("rain", 0), 2, [[0.8], [0.2]]),
        TabularCPD("wet grass", 2, [[1, 0.25], [0, 0.75]], [("rain", 0)], [2]),
    )
    network = dagmm.Network.from_pgmpy(peer)
    assert_allclose(network.query(("rain", 0), {"wet grass": 1}), [0, 1], **CLOSE)
    assert_allclose(network.query(("rain", 0), do={"wet grass": 1}), [0.8, 0.2], **CLOSE)
    assert network.most_probable(evidence={("rain", 0): 1}) == {"wet grass": 1}
    with pytest.raises(dagmm.ImpossibleEvidence):
        network.query([], {"wet grass": 1, ("rain", 0): 0})


@pytest.mark.parametrize(
    "formula",
    [
        "P(s[t] | s[t-1]) P(o[t] | s[t])",
        "P(s[t] | o[t-1], s[t-1]) P(o[t] | s[t]) P(o[0])",
        "P(o[t] | s[t-1]) P(s[t] | s[t-1], o[t])",
        "P(s[t]) P(s[0]) P(o[t])",
    ],
)
def test_dynamic_networks_there_and_back(formula):
    model = dagmm.Model(formula, {"s": ["b", "a"], "o": 3}).randomize(0)
    dbn = model.to_pgmpy()
    assert dbn.check_model()
    copy, data = dagmm.from_pgmpy(dbn), model.sample(4, 5, seed=0)
    assert copy.labels == model.labels
    scores = [m.log_likelihood(data, per="sequence", by="sequence") for m in (model, copy)]
    assert_allclose(*scores, **CLOSE)


def test_a_dynamic_network_with_one_emission_cpd():
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DynamicBayesianNetwork

    dbn = DynamicBayesianNetwork([(("Z", 0), ("X", 0)), (("Z", 0), ("Z", 1))])
    dbn.add_cpds(
        TabularCPD(("X", 0), 2, [[0.9, 0.3], [0.1, 0.7]], [("Z", 0)], [2]),
        TabularCPD(("Z", 1), 2, [[0.8, 0.4], [0.2, 0.6]], [("Z", 0)], [2]),
    )
    with pytest.raises(dagmm.ParameterError, match=r"\('Z', 0\) needs a CPD"):
        dagmm.from_pgmpy(dbn)
    dbn.add_cpds(TabularCPD(("Z", 0), 2, [[0.75], [0.25]]))
    assert_allclose(dagmm.from_pgmpy(dbn).log_likelihood([0, 1, 1]), np.log(0.0705), **CLOSE)
    dbn.initialize_initial_state()
    assert_allclose(dagmm.from_pgmpy(dbn).log_likelihood([0, 1, 1]), np.log(0.0705), **CLOSE)


@pytest.mark.parametrize("build", [zoo.higher_order, zoo.mixture, zoo.output_dependent_reversed])
def test_richer_models_are_pointed_to_unrolling(build):
    with pytest.raises(dagmm.Unsupported, match="unroll"):
        build(2, 2).randomize(0).to_pgmpy()
