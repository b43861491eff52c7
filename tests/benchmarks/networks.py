"""Time `Network.query` beside pgmpy's VariableElimination, and on 10,000 slices.

    DAGMM_DATA=folder python -m tests.benchmarks.networks

Every query has new nodes and new evidence, so planning is counted. Answers are compared first.
"""

import gzip
import os
import time
import warnings
from pathlib import Path

import numpy as np

import dagmm
from dagmm import zoo

QUERIES = 30


def timed(call, *arguments, **options):
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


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


def published():
    from pgmpy.readwrite import BIFReader

    for path in sorted(Path(os.environ.get("DAGMM_DATA", ".")).glob("bif/*.bif*")):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            peer = BIFReader(string=file.read()).get_model()
        compare(path.name, dagmm.Network.from_pgmpy(peer), peer, list(peer), 3)


def unrolled():
    for build in (zoo.standard, zoo.output_dependent):
        for length in (5, 20, 100):
            network = build(3, 4).randomize(0).unroll(length)
            outputs = [f"o[{t}]" for t in range(length)]
            title = f"{build.__name__}, {length} slices"
            compare(title, network, network.to_pgmpy(), outputs, length)


def long(length=10_000):
    print(f"\n{length:,} slices, every output observed, first call (seconds)")
    evidence = {
        f"o[{t}]": o for t, o in enumerate(np.random.default_rng(0).integers(4, size=length))
    }
    for build, states in (zoo.standard, 2), (zoo.standard, 8), (zoo.output_dependent, 3):
        network = build(states, 4).randomize(0).unroll(length)
        asked = ["s[5000]", "s[10]", "s[9000]"]
        times = [timed(network.query, asked[:count], evidence)[1] for count in (1, 2, 3)]
        best = timed(network.most_probable, None, evidence)[1]
        joints = ", ".join(f"{seconds:.2f}" for seconds in times)
        print(f"{build.__name__}({states}): 1, 2, 3 nodes {joints}; most probable {best:.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    print(f"{'ms a query':<32}{'dagmm':>10}{'pgmpy':>10}")
    published()
    unrolled()
    long()
