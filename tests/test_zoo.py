import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm, poisson

import dagmm
from dagmm import zoo

FILES = Path(__file__).parent / "files"
EINSUM = {"engine": "einsum"}


def test_the_reversed_forms_are_the_papers_reversals():
    pairs = [
        (zoo.state_dependent, "s[t] -> o[t]", zoo.state_dependent_reversed),
        (zoo.output_dependent, "o[t-1] -> s[t]", zoo.output_dependent_reversed),
    ]
    for build, edge, other in pairs:
        edges = [set(m.unroll(4).graph.edges) for m in (build(2).reverse(edge), other(2))]
        assert edges[0] == edges[1]


@pytest.mark.parametrize("durations", [None, dagmm.Truncated(dagmm.Poisson(), 2, 4)], ids=repr)
def test_stays_last_as_their_durations_say(durations):
    model = zoo.explicit_duration(3, 2, max_duration=4, durations=durations).randomize(0)
    chances = np.array([0, 2, 2, 1]) / 5
    model.params["d"] = {"rate": [1, 2, 3]} if durations else [chances, [0.25] * 4, [0.25] * 4]
    states = model.sample(12_000, seed=0)["s"].to_numpy()
    changes = np.flatnonzero(np.diff(states)) + 1
    stays = np.diff(changes)[states[changes[:-1]] == 0]
    assert_allclose(np.bincount(stays, minlength=5)[1:] / len(stays), chances, rtol=0, atol=0.05)


@pytest.mark.parametrize("durations", [None, dagmm.Poisson()], ids=repr)
def test_a_left_to_right_chain_stays_in_its_last_state(durations):
    options = {"max_duration": 3, "durations": durations, "allowed": "left-to-right"}
    model = zoo.explicit_duration(3, 2, **options).randomize(1)
    outputs, emit = [0, 1, 1, 0, 1, 0, 0, 1, 1, 0, 1], model.params["o"]
    lasts = (
        poisson.pmf(range(3), model.params["d"]["rate"][:, None])
        if durations
        else model.params["d"]
    )
    lasts = lasts / lasts.sum(1, keepdims=True)
    weights = {}
    for first, second in itertools.product([1, 2, 3], repeat=2):
        path = np.repeat([0, 1, 2], [first, second, 11 - first - second])
        weights[*path] = lasts[0, first - 1] * lasts[1, second - 1] * emit[path, outputs].prod()
    assert_allclose(model.log_likelihood(outputs, **EINSUM), np.log(sum(weights.values())))
    best = model.decode(outputs, **EINSUM)
    assert tuple(best["s"]) == max(weights, key=weights.get)
    assert_allclose(best.log_prob, np.log(max(weights.values())))


def test_poisson_durations_are_learnt_and_saved(tmp_path):
    options = {"durations": dagmm.Truncated(dagmm.Poisson(), 3, 40)}
    truth = zoo.explicit_duration(2, dagmm.Gaussian(), **options).randomize(0)
    truth.params = {"d": {"rate": [5, 20]}, "o": {"mean": [0, 3], "cov": [1, 1]}}
    values = truth.sample(1000, seed=0)["o"]
    zoo.explicit_duration(2, dagmm.Gaussian(), **options).fit(values, restarts=2).save(
        tmp_path / "model.json"
    )
    model = dagmm.load(tmp_path / "model.json")
    assert_allclose(np.sort(model.params["d"]["rate"]), [5, 20], rtol=0.15)
    assert model.decode(values[:50]).log_prob == model.decode(values[:50], "s").log_prob


@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("durations", [-4.575622323076384, -5.9686695130819025]),
        ("durations-2", [-4.575622323076384, -5.968669513081902]),
        ("hierarchy", [-5.115121422321158, -9.852449832561376]),
    ],
)
def test_files_of_the_dense_forms_open_with_their_scores(name, scores):
    model, outputs = dagmm.load(FILES / f"dense-{name}.json"), [0, 1, 1, 0, 0, 1]
    assert_allclose([model.log_likelihood(outputs), model.decode(outputs).log_prob], scores)


def test_the_two_levels_are_their_dense_form():
    dense = dagmm.load(FILES / "dense-hierarchy.json")
    entries = dense.params["P(sub[t] | s[t], next[t-1])"][:, -1]
    dense.params["P(sub[0] | s[0])"] = entries
    model = zoo.hierarchical(2, 2)
    model.params = {key: dense.params[key] for key in ("P(s[0])", "next", "o")}
    model.params = {"s": dense.params["s"][:, -1], "sub": entries}
    assert_allclose(model.log_likelihood([0, 1, 1, 0]), dense.log_likelihood([0, 1, 1, 0]))


def test_a_profile_counts_its_alignment_and_sums_over_all_others():
    model = zoo.profile({"x": "AC-G", "y": "A-TG", "z": "ac.t"})
    labels = model.labels["s"]
    moves = pd.DataFrame(model.params["s"].toarray(), labels, labels)
    emit = pd.DataFrame(model.params["o"], labels, model.labels["o"])
    assert_allclose(moves.loc["M1", ["I1", "M2", "D2"]], np.array([1, 3, 2]) / 6)
    assert_allclose(moves.loc["D2", ["I2", "M3", "D3"]], np.array([2, 1, 1]) / 4)
    assert_allclose(moves.loc["M3", ["I3", "end"]], np.array([1, 4]) / 5)
    assert_allclose(emit.loc["M3"], np.array([1, 1, 3, 2]) / 7)
    assert_allclose(emit.loc["I2"], np.array([4, 3, 3, 3]) / 13)

    def onward(chances, rest):
        total = 0 if rest else chances["end"]
        for state, chance in chances[chances > 0].items():
            if state[0] == "D":
                total += chance * onward(moves.loc[state], rest)
            elif rest and state != "end":
                total += chance * emit.loc[state, rest[0]] * onward(moves.loc[state], rest[1:])
        return total

    start = pd.Series(model.params["P(s[0])"], labels)
    assert_allclose(start[["I0", "M1", "D1"]], np.array([1, 4, 1]) / 6)
    for text in "T", "GA":
        assert_allclose(model.log_likelihood(text, **EINSUM), np.log(onward(start, text)))


def test_a_switching_mean_is_hamiltons_model():
    model = zoo.switching_mean(3, order=2).randomize(0)
    values, (mean, ar, cov) = (
        np.array([0.3, -1, 2, 0.5]),
        map(model.params["o"].get, ["mean", "ar", "cov"]),
    )
    total = 0
    for path in map(np.array, itertools.product(range(3), repeat=4)):
        noise = np.convolve(values - mean[path], [1, *-ar], "valid")
        chain = model.params["P(s[0])"][path[0]] * model.params["s"][path[:-1], path[1:]].prod()
        total += chain * norm.pdf(noise, 0, np.sqrt(cov)).prod()
    assert_allclose(model.log_likelihood(values, **EINSUM), np.log(total))


def test_em_on_a_switching_mean_climbs_and_keeps_what_is_frozen(tmp_path):
    model = zoo.switching_mean(2, order=2).randomize(0)
    values = model.sample(200, inputs={"o": [0, 0]}, seed=0)["o"]
    model.params["P(s[0])"] = [0.5, 0.5]
    lags = model.randomize(1).params["o"]["ar"]
    model.fit(values, max_iter=10, tol=0, freeze=[("o", "ar", [False, True])], **EINSUM)
    assert (np.diff(model.report.history) > 0).all()
    assert (model.params["o"]["ar"] == lags).tolist() == [False, True]
    model.save(tmp_path / "model.json")
    assert dagmm.load(tmp_path / "model.json").log_likelihood(values) == model.log_likelihood(
        values
    )


def test_hamiltons_business_cycle(real_data):
    growth = pd.read_csv(real_data / "hamilton_gnp/gnp.csv")["growth"]
    model = zoo.switching_mean(2, order=4).fit(growth, prior=0)
    assert_allclose(model.log_likelihood(growth), -181.26339, rtol=0, atol=1e-5)
    assert_allclose(np.sort(model.params["o"]["mean"]), [-0.358811, 1.163516], atol=1e-4)
    assert model.n_parameters == 9


def test_the_upper_level_moves_only_at_an_exit():
    sample = zoo.hierarchical(3, 2, substates=2).randomize(0).sample(400, seed=0, **EINSUM)
    state, sub, coming = (sample[name].to_numpy() for name in ("s", "sub", "next"))
    inside = coming[:-1] < 2
    assert (state[1:] == state[:-1])[inside].all()
    assert (sub[1:] == coming[:-1])[inside].all()
    assert len(set(state)) > 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: zoo.higher_order(2, order=0), "order is 0"),
        (lambda: zoo.explicit_duration(2, durations=dagmm.Truncated(dagmm.Poisson(), 0, 5)), "low"),
        (lambda: zoo.explicit_duration(2, durations=[0.5, 0.5]), "Give a family"),
        (lambda: zoo.explicit_duration(2, allowed=np.ones((3, 3))), "allowed has shape"),
        (lambda: zoo.explicit_duration(2, max_duration=10**9), "Lower max_duration"),
        (lambda: zoo.profile(["ACG", "AC"]), "Row 1 of the alignment has 2"),
        (lambda: zoo.profile("ACG"), "list of strings"),
        (lambda: zoo.profile(["A--", "-C-", "--G"]), "Raise max_gaps"),
        (lambda: zoo.profile(["ACN"], "ACGT"), "has 'N'"),
    ],
)
def test_a_bad_option_is_named(build, message):
    with pytest.raises(dagmm.DagmmError, match=message):
        build()
