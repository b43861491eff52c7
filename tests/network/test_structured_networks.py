"""Networks of models with rules, sparse tables, silent states, terms and continuous time.

Each is held to a plain model that spells the same tables out, or to a formula.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.sparse import csr_array
from scipy.stats import binom, norm

import dagmm
from tests.network.test_network import CLOSE
from tests.worked_example import HMM

OUTPUTS = [[0.7, 0.3], [0.2, 0.8], [0.5, 0.5]]
MOVES = np.array([[0.5, 0.2, 0.3], [0, 0.6, 0.4], [0.9, 0.1, 0]])


def plain(start, moves, **options):
    params = {"P(s[0])": start, "P(s[t] | s[t-1])": moves, "P(o[t] | s[t])": OUTPUTS}
    return dagmm.Model(HMM, {"s": dagmm.Categorical(3, **options), "o": 2}, params)


def sparse():
    return plain([0.2, 0.8, 0], csr_array(MOVES)), plain([0.2, 0.8, 0], MOVES)


def silent():
    def passed(rows):
        return (rows + rows[..., 2:] * MOVES[2]) * [1, 1, 0]

    start = np.array([0.2, 0.3, 0.5])
    model = plain(start, MOVES, silent=[2])
    model.params["P(o[t] | s[t])"] = [*OUTPUTS[:2], [0, 0]]
    return model, plain(passed(start), passed(MOVES))


def ruled():
    params = {"P(s[0])": [0.2, 0.3, 0.5], "P(s[t] | s[t-1])": MOVES, "P(o[t] | s[t])": OUTPUTS}
    formula = "s[t] = (s[t-1] + 1) % 3 if o[t-1] == 1 else P(s[t] | s[t-1])\nP(o[t] | s[t])"
    model = dagmm.Model(formula, {"s": 3, "o": 2}, params)
    del params["P(s[t] | s[t-1])"]
    params["P(s[t] | o[t-1], s[t-1])"] = [MOVES, np.roll(np.eye(3), 1, 1)]
    return model, dagmm.Model(" ".join(list(params)[1:]), {"s": 3, "o": 2}, params)


def with_terms():
    model = dagmm.Model("P(s[t] | s[t-1]) P(o[t]; ~ s[t])", {"s": 3, "o": 2})
    odds = np.log(np.array(OUTPUTS)[:, 1] / np.array(OUTPUTS)[:, 0])
    model.params = {"P(s[0])": [0.2, 0.8, 0], "P(s[t] | s[t-1])": MOVES}
    model.params["o"] = {"intercept": [0, odds[0]], "slope": [[0, 0], odds[1:] - odds[0]]}
    return model, plain([0.2, 0.8, 0], MOVES)


PAIRS = [sparse, silent, ruled, with_terms]


@pytest.mark.parametrize("engine", ["auto", "einsum"])
@pytest.mark.parametrize("length", [7, 45])
@pytest.mark.parametrize("pair", PAIRS)
def test_questions_are_those_of_the_plain_tables(pair, length, engine):
    told = {"evidence": {"o[1]": 1, "o[4]": 0, "s[6]": {0, 2}}, "soft": {"o[5]": [1, 3]}}
    for do, edge in (None, None), ({"s[3]": 1}, None), (None, "s[0] -> o[0]"):
        ours, theirs = (model.unroll(length) for model in pair())
        ours = ours.reverse(edge) if edge else ours
        for ask in (
            lambda n, **k: np.concatenate(
                [n.marginals(**k)[f"{x}[{t}]"] for x in "so" for t in (0, 2, 6)]
            ),
            lambda n, **k: n.log_probability(**k),
            lambda n, **k: n.query(["s[0]", "s[5]"], **k),
            lambda n, **k: list(n.most_probable(["s[1]", "s[2]"], **k).values()),
        ):
            assert_allclose(
                ask(ours, **told, do=do, engine=engine), ask(theirs, **told, do=do), **CLOSE
            )


@pytest.mark.parametrize("pair", PAIRS)
def test_exports_hold_the_plain_tables(pair):
    model, spelt = pair()
    exported = model.unroll(4).to_pgmpy()
    assert exported.check_model()
    expected = spelt.unroll(4).query("s[1]", {"o[3]": 1})
    for network in dagmm.Network.from_pgmpy(exported), dagmm.from_pgmpy(model.to_pgmpy()).unroll(4):
        assert_allclose(network.query("s[1]", {"o[3]": 1}), expected, **CLOSE)


def test_a_table_too_large_to_be_dense():
    size, states = 20_000, np.arange(20_000)
    moves = csr_array(
        (np.full(2 * size, 0.5), (states.repeat(2), np.c_[states, (states + 1) % size].ravel()))
    )
    params = {"P(s[0])": np.eye(1, size)[0], "P(s[t] | s[t-1])": moves}
    network = dagmm.Model("P(s[t] | s[t-1])", {"s": size}, params).unroll(5)
    assert_allclose(network.marginals({"s[4]": 2})["s[2]"][:4], [1 / 6, 4 / 6, 1 / 6, 0], **CLOSE)
    assert_allclose(network.log_probability({"s[4]": {3, 4}}), np.log(5 / 16))
    assert_allclose(network.query("s[4]", do={"s[2]": 7})[7:10], [0.25, 0.5, 0.25], **CLOSE)
    with pytest.raises(dagmm.TooLarge):
        network.to_pgmpy()


@pytest.mark.parametrize("length", [5, 60])
def test_a_rule_on_a_real_value(length):
    model = dagmm.Model(
        "s[t] = 1 if y[t-1] > 0 else P(s[t] | s[t-1])\nP(y[t] | s[t])",
        {"s": 2, "y": dagmm.Gaussian()},
        {
            "P(s[0])": [0.5, 0.5],
            "s": [[0.9, 0.1], [0.4, 0.6]],
            "y": {"mean": [0, 1], "cov": [1, 1]},
        },
    )
    network, evidence = model.unroll(length), {"y[0]": 2.0, "y[1]": -1.0}
    assert_allclose(network.query("s[2]", evidence), [0.4, 0.6], **CLOSE)
    expected = np.log(norm.pdf(2, [0, 1]).mean() * norm.pdf(-1, 1))
    assert_allclose(network.log_probability(evidence), expected, **CLOSE)
    with pytest.raises(dagmm.DataError, match=r"y\[2\]"):
        network.marginals(evidence)


@pytest.mark.parametrize("length", [4, 60])
def test_only_the_times_and_terms_that_matter_are_needed(length):
    rates = np.array([[-0.3, 0.3], [0.1, -0.1]])
    model = dagmm.Model(
        "P(s[t] | s[t-1]) P(k[t] | s[t]; ~ 1 + offset(log(dose[t])))",
        {"s": dagmm.ContinuousTime(2, "day"), "k": dagmm.Binomial("n"), "dose": dagmm.Input()},
        {"P(s[0])": [1, 0], "s": {"rate": rates.clip(0)}, "k": {"intercept": [0, 1]}},
    )
    network = model.unroll(length)
    evidence = {"day[0]": 3, "day[1]": 4, "day[2]": 6.5, "k[2]": 2, "n[2]": 5, "dose[2]": 3}
    odds = 3 * np.exp([0, 1])
    weights = expm(3.5 * rates)[0] * binom.pmf(2, 5, odds / (1 + odds))
    assert_allclose(network.query("s[2]", evidence), weights / weights.sum(), **CLOSE)
    assert_allclose(network.log_probability(evidence), np.log(weights.sum()), **CLOSE)
    with pytest.raises(dagmm.DataError, match=r"day\[2\] is earlier"):
        network.query("s[2]", evidence | {"day[2]": 1})
    with pytest.raises(dagmm.DataError, match=r"k\[2\]"):
        network.query("s[2]", evidence | {"k[2]": 6})
    with pytest.raises(dagmm.Unsupported, match="no table"):
        network.to_pgmpy()


def test_what_has_no_probability_is_refused():
    with pytest.raises(dagmm.DataError, match="silent"):
        silent()[0].unroll(3).query("s[2]", do={"s[1]": 2})
    dying = dagmm.ContinuousTime(2, "day", allowed=[[0, 1], [0, 0]], exact=[1])
    with pytest.raises(dagmm.Unsupported, match="exact"):
        dagmm.Model("P(s[t] | s[t-1])", {"s": dying}).randomize(0).unroll(2).query("s[0]")
