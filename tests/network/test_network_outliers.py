"""One huge real value in a network's evidence, against paths summed as exact fractions."""

from fractions import Fraction
from itertools import pairwise, product
from math import exp, log

import numpy as np
import pytest

import dagmm

START, MEANS, VARIANCES = [1, 0, 0], [0, 2, 4], [1, 2, 3]
MOVES = [[0.6, 0.4, 0], [0, 0.7, 0.3], [0, 0, 1]]


def network(length):
    """Two chains with the same parameters, which share nothing."""
    params = {}
    for state, output in "ax", "by":
        params[f"P({state}[0])"] = START
        params[f"P({state}[t] | {state}[t-1])"] = MOVES
        params[f"P({output}[t] | {state}[t])"] = {"mean": MEANS, "cov": VARIANCES}
    formula = " ".join(factor for factor in params if "[t]" in factor)
    variables = {"a": 3, "b": 3, "x": dagmm.Gaussian(), "y": dagmm.Gaussian()}
    return dagmm.Model(formula, variables, params).unroll(length)


def posterior(values):
    """Return one chain's posterior, with an axis for each position."""
    logs = {}
    for path in product(range(3), repeat=len(values)):
        chances = [START[path[0]], *(MOVES[i][j] for i, j in pairwise(path))]
        if all(chances):
            logs[path] = sum(Fraction(log(chance)) for chance in chances) - sum(
                (Fraction(x) - MEANS[s]) ** 2 / (2 * VARIANCES[s]) + Fraction(log(VARIANCES[s]) / 2)
                for x, s in zip(values, path, strict=True)
            )
    joint, peak = np.zeros((3,) * len(values)), max(logs.values())
    for path, score in logs.items():
        joint[path] = exp(score - peak)
    return joint / joint.sum()


@pytest.mark.parametrize("huge", [1e3, 1e9, 9.97e36, -1e150])
@pytest.mark.parametrize("rows", [[0], [1], [3], [1, 4]], ids=str)
@pytest.mark.parametrize("engine", ["auto", "einsum", "jit"])
def test_a_huge_value_costs_no_other_node_its_digits(huge, rows, engine):
    """The widest state explains it best, and cannot be reached before row 2."""
    x, y = [0.3, 1.1, 2.4, 2.9, 3.2], [-0.2, 0.4, 1.9, 3.1, 4.4]
    for row, value in zip(rows, [huge, 1e12], strict=False):
        x[row] = value
    evidence = {(name, t): v for name, own in [("x", x), ("y", y)] for t, v in enumerate(own)}
    unrolled = network(5)
    best = unrolled.most_probable(evidence=evidence, engine=engine)
    for state, joint in ("a", posterior(x)), ("b", posterior(y)):
        nodes = [f"{state}[{t}]" for t in range(5)]
        np.testing.assert_allclose(
            unrolled.query(nodes, evidence, engine=engine), joint, rtol=0, atol=1e-9
        )
        found = unrolled.query(nodes[2], evidence, engine=engine)
        np.testing.assert_allclose(found, joint.sum((0, 1, 3, 4)), rtol=0, atol=1e-9)
        assert joint[tuple(best[node] for node in nodes)] == joint.max()
        assert unrolled.most_probable(nodes[2], evidence, engine=engine) == {
            nodes[2]: found.argmax()
        }


def test_a_huge_value_hides_no_impossibility_and_needs_no_free_node():
    assert network(2).query("a[1]", {"x[1]": 1e99, "a[1]": 1}).tolist() == [0, 1, 0]
    assert network(2).query("a[0]", {"x[1]": 1e99, "a[0]": 0}).tolist() == [1, 0, 0]
    with pytest.raises(dagmm.ImpossibleEvidence):
        network(2).query("b[1]", {"x[1]": 1e99, "a[1]": 2})
