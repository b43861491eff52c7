"""Time `Network.marginals` beside pyAgrum's `LazyPropagation`. Answers are compared first.

    DAGMM_DATA=folder python -m tests.benchmarks.marginals [published] [unrolled]

Every call has new evidence. A first call is on a network that is loaded but has answered nothing:
for dagmm it includes planning, and lowering for an unrolled model; for pyAgrum it includes
making the engine. Repeated calls keep the network and the engine. Times are medians, and pyAgrum's
leave out the copying of its posteriors into arrays.
"""

import sys
import warnings
from statistics import median

import numpy as np
import pyagrum

import dagmm
from dagmm import zoo
from tests.benchmarks.networks import published_networks
from tests.benchmarks.timing import duration, print_table, timed

FIRST_CALLS, CALLS, SLICES = 7, 25, 200


def as_pyagrum(network):
    """Return a pgmpy network as pyAgrum's, whose arrays have the last parent first."""
    peer = pyagrum.BayesNet()
    for cpd in network.cpds:
        peer.add(pyagrum.LabelizedVariable(cpd.variable, "", int(cpd.variable_card)))
    for cpd in network.cpds:
        for parent in cpd.variables[1:]:
            peer.addArc(parent, cpd.variable)
        peer.cpt(cpd.variable)[:] = (cpd.values / cpd.values.sum(0)).T.copy()
    return peer


def median_time(call, arguments):
    return median(timed(call, *each)[1] for each in arguments)


def compare(title, load, peer, observed):
    """Return a row of the table. `observed` picks the nodes that a call has evidence on."""
    network, names = load(), sorted(peer.names())
    worlds = pyagrum.generateSample(peer, CALLS, with_labels=False)[0].to_dict("records")
    codes = [{node: int(world[node]) for node in observed(names)} for world in worlds]
    labels = [{node: network.labels(node)[code] for node, code in own.items()} for own in codes]

    def propagate(engine, evidence):
        engine = engine or pyagrum.LazyPropagation(peer)
        engine.setEvidence(evidence)
        engine.makeInference()
        return {name: engine.posterior(name) for name in names}

    fresh = [(load(), own) for own in labels[:FIRST_CALLS]]
    row, engine = [title], pyagrum.LazyPropagation(peer)
    for ours, theirs in zip(labels[:3], codes, strict=False):
        found = network.marginals(ours)
        for name, expected in propagate(engine, theirs).items():
            np.testing.assert_allclose(found[name], expected.toarray(), rtol=0, atol=1e-9)
    for ours, theirs in (
        (fresh, [(None, own) for own in codes[:FIRST_CALLS]]),
        ([(network, own) for own in labels], [(engine, own) for own in codes]),
    ):
        seconds = median_time(dagmm.Network.marginals, ours)
        peer_seconds = median_time(propagate, theirs)
        row += [duration(seconds), duration(peer_seconds), f"{peer_seconds / seconds:.1f}x"]
    return row


def published():
    rng = np.random.default_rng(0)
    for name, source in published_networks():
        yield compare(
            name,
            lambda source=source: dagmm.Network.from_pgmpy(source),
            as_pyagrum(source),
            lambda names: rng.permutation(names)[:3].tolist(),
        )


def unrolled():
    for title, build in {
        "HMM, 3 states": lambda: zoo.standard(3, 4),
        "HMM, 16 states": lambda: zoo.standard(16, 4),
        "HMMSDO, 3 states": lambda: zoo.output_dependent(3, 4),
        "two chains of 3 states": lambda: zoo.factorial(3, 4, chains=2),
    }.items():

        def load(build=build):
            return build().randomize(0).unroll(SLICES)

        yield compare(
            f"{title}, {SLICES} slices",
            load,
            as_pyagrum(load().to_pgmpy()),
            lambda names: [name for name in names if name.startswith("o")],
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    pyagrum.initRandom(1)
    parts = [
        part for part in (published, unrolled) if part.__name__ in sys.argv or not sys.argv[1:]
    ]
    print_table(
        ["Network", "First call", "pyAgrum", "Ratio", "Repeated", "pyAgrum", "Ratio"],
        (row for part in parts for row in part()),
    )
