import numpy as np
import pytest
from numpy.testing import assert_allclose

import dagmm
from dagmm import zoo
from tests.strategies import random_case


def check_ranking(case, names, paths, k):
    (table,) = case.enumerations
    joint = table.log_joint(table.nodes(*names))
    expected = np.sort(joint[joint > -np.inf])[::-1][:k]
    found = [tuple(np.concatenate([path[name] for name in names])) for path in paths]
    assert len(set(found)) == len(expected)
    assert_allclose([path.log_prob for path in paths], expected, rtol=0, atol=1e-9)
    assert_allclose([joint[path] for path in found], expected, rtol=0, atol=1e-9)


def test_paths_come_in_the_order_of_enumeration():
    checked = summed_out = 0
    for seed in range(60):
        case = random_case(seed).sequence(0)
        if np.isinf(case.enumerations[0].log_likelihood()):
            continue
        unobserved = [name for name in case.discrete if name in case.hidden + case.gappy]
        for names in [unobserved, unobserved[:1]][: len(unobserved)]:
            print(seed, case.spec.formula, names)
            try:
                paths = case.model.best_paths(case.data, 7, names, engine="einsum", **case.options)
            except dagmm.Unsupported:
                assert names != unobserved
                continue
            check_ranking(case, names, paths, 7)
            checked, summed_out = checked + 1, summed_out + (names != unobserved)
    assert checked > 40
    assert summed_out > 4


@pytest.mark.parametrize("engine", ["einsum", "jit"])
def test_all_possible_paths_share_out_the_likelihood(engine):
    model, x = zoo.left_to_right(["a", "b", "c"], 2).randomize(0), [0, 1, 1, 0]
    paths = model.best_paths(x, 10**12, engine=engine)
    expected = {"aaaa", "aaab", "aabb", "aabc", "abbb", "abbc", "abcc"}
    assert sorted("".join(path["s"]) for path in paths) == sorted(expected)
    total = np.logaddexp.reduce([path.log_prob for path in paths])
    assert_allclose(total, model.log_likelihood(x), rtol=0, atol=1e-12)


def test_tied_paths_are_distinct():
    model = dagmm.Model("P(s[t])", {"s": 2}, {"P(s[t])": [0.5, 0.5]})
    paths = model.best_paths({"s": [None] * 4}, 20)
    assert len({tuple(path["s"]) for path in paths}) == len(paths) == 16


def test_paths_of_a_long_sequence_rescore():
    model = zoo.standard(2, 3).randomize(1)
    x = np.random.default_rng(0).integers(3, size=70_000)
    for path in model.best_paths(x, 2):
        assert_allclose(model.log_likelihood({"s": path["s"], "o": x}), path.log_prob, rtol=1e-12)


def test_refusals():
    model = zoo.standard(2, 2).randomize(0)
    with pytest.raises(dagmm.ParameterError, match="k is 0"):
        model.best_paths([0, 1], 0)
    with pytest.raises(dagmm.DataError, match="one sequence"):
        model.best_paths([[0, 1], [1]], 2)
    with pytest.raises(dagmm.TooLarge):
        model.best_paths([0] * 1000, 10**9)
