"""Time `Network.query` beside pgmpy and on long networks, and `same_distribution` on 100 states.

    DAGMM_DATA=folder python -m tests.benchmarks.networks

Every query has new nodes and new evidence, so planning is counted. Answers are compared first.
"""

import gzip
import os
import warnings
from itertools import product
from pathlib import Path

import numpy as np

import dagmm
from dagmm import zoo
from tests.benchmarks.timing import timed

QUERIES = 30


def outputs(length):
    return {f"o[{t}]": o for t, o in enumerate(np.random.default_rng(0).integers(4, size=length))}


def compare(title, network, peer, observable, observed):
    from pgmpy.inference import VariableElimination

    rng, elimination, seconds = np.random.default_rng(0), VariableElimination(peer), []
    world = peer.simulate(QUERIES, seed=0, show_progress=False)
    for _, row in world.iterrows():
        evidence = {node: row[node] for node in rng.permutation(observable)[:observed].tolist()}
        asked = rng.permutation([node for node in peer if node not in evidence])[:2].tolist()
        ours, our_time = timed(network.query, asked, evidence)
        theirs, their_time = timed(elimination.query, asked, evidence, show_progress=False)
        np.testing.assert_allclose(ours, theirs.values, rtol=0, atol=1e-6)
        seconds.append((our_time, their_time))
    ours, theirs = np.mean(seconds, axis=0) * 1e3
    print(f"{title:<32}{ours:>10.2f}{theirs:>10.2f}{theirs / ours:>8.1f}x", flush=True)


def published_networks():
    from pgmpy.readwrite import BIFReader

    for path in sorted(Path(os.environ.get("DAGMM_DATA", ".")).glob("bif/*.bif*")):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            yield path.name, BIFReader(string=file.read()).get_model()


def published():
    for name, peer in published_networks():
        compare(name, dagmm.Network.from_pgmpy(peer), peer, list(peer), 3)


def unrolled():
    for build in (zoo.standard, zoo.output_dependent):
        for length in (5, 20, 100):
            network = build(3, 4).randomize(0).unroll(length)
            title = f"{build.__name__}, {length} slices"
            compare(title, network, network.to_pgmpy(), list(outputs(length)), length)


def long(length=10_000):
    print(f"\n{length:,} slices, every output observed, first call (seconds)")
    evidence = outputs(length)
    for build, states in (zoo.standard, 2), (zoo.standard, 8), (zoo.output_dependent, 3):
        network = build(states, 4).randomize(0).unroll(length)
        asked = ["s[5000]", "s[10]", "s[9000]"]
        times = [timed(network.query, asked[:count], evidence)[1] for count in (1, 2, 3)]
        best = timed(network.most_probable, None, evidence)[1]
        joints = ", ".join(f"{seconds:.2f}" for seconds in times)
        print(f"{build.__name__}({states}): 1, 2, 3 nodes {joints}; most probable {best:.2f}")


def growth(lengths=(3_000, 30_000)):
    print(f"\nFrom {lengths[0]:,} slices to {lengths[1]:,} (seconds, best of 3)")
    model = zoo.standard(3, 4).randomize(0)
    questions = {
        "two distant nodes": lambda network, seen: network.query(["s[0]", "s[-1]"], seen),
        "five distant nodes": lambda network, seen: network.query(
            [("s", t * len(seen) // 5) for t in range(5)], seen
        ),
        "most probable": lambda network, seen: network.most_probable(None, seen),
        "d-separation": lambda network, _: network.independent("s[0]", "s[-1]", "s[9]"),
        "junction tree": lambda network, _: network.junction_tree(),
    }
    for title, ask in questions.items():
        short, longer = (
            min(timed(ask, model.unroll(n), outputs(n))[1] for _ in range(3)) for n in lengths
        )
        print(f"{title:<32}{short:>10.3f}{longer:>10.3f}{longer / short:>8.1f}x")


def proofs():
    print("\nsame_distribution of the outputs, 100 states, against a reversal (seconds)")
    edges = {zoo.standard: "s[t] -> o[t]", zoo.output_dependent: "o[t-1] -> s[t]"}
    for (build, edge), symbols in product(edges.items(), (4, 20)):
        model = build(100, symbols).randomize(0)
        verdict, seconds = timed(dagmm.same_distribution, model, model.reverse(edge), over="o")
        assert verdict
        print(f"{f'{build.__name__}, {symbols} symbols':<32}{seconds:>10.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    print(f"{'ms a query':<32}{'dagmm':>10}{'pgmpy':>10}")
    published()
    unrolled()
    long()
    growth()
    proofs()
