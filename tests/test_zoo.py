import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dagmm
from dagmm import zoo

BUILDERS = [
    build
    for name, build in inspect.getmembers(zoo, inspect.isfunction)
    if build.__module__ == zoo.__name__ and not name.startswith("_")
]
EINSUM = {"engine": "einsum"}


@pytest.mark.parametrize("build", BUILDERS)
def test_every_model_samples_scores_and_learns(build):
    model = build(2, 3).randomize(0)
    inputs = {"u": np.linspace(-1, 1, 12), "o": [0]}
    sample = model.sample(12, 4, seed=0, inputs=inputs, **EINSUM)
    data = sample.filter(regex=r"^(sequence|o\d?|u)$")
    options = {"by": "sequence", **EINSUM}
    before = model.log_likelihood(data, **options)
    assert (
        -np.inf < model.log_likelihood(sample, **options) <= model.decode(data, **options).log_prob
    )
    model.fit(data, max_iter=2, restarts=1, prior=0, **options)
    assert model.log_likelihood(data, **options) > before


def test_the_reversed_forms_are_the_papers_reversals():
    pairs = [
        (zoo.state_dependent, "s[t] -> o[t]", zoo.state_dependent_reversed),
        (zoo.output_dependent, "o[t-1] -> s[t]", zoo.output_dependent_reversed),
    ]
    for build, edge, other in pairs:
        edges = [set(m.unroll(4).graph.edges) for m in (build(2).reverse(edge), other(2))]
        assert edges[0] == edges[1]


def test_stays_last_as_their_duration_tables_say():
    model = zoo.explicit_duration(3, 2, max_duration=4).randomize(0)
    table = model.params["P(d[t] | s[t], d[t-1])"]
    assert np.count_nonzero(table) == 3 * (4 + 3)
    assert np.count_nonzero(model.params["P(s[t] | s[t-1], d[t-1])"]) == 3 * (2 + 3)
    states = model.sample(12_000, seed=0, **EINSUM)["s"].to_numpy()
    changes = np.flatnonzero(np.diff(states)) + 1
    stays = np.diff(changes)[states[changes[:-1]] == 0]
    assert_allclose(
        np.bincount(stays, minlength=5)[1:] / len(stays), table[0, 0], rtol=0, atol=0.05
    )


def test_the_upper_level_moves_only_at_an_exit():
    sample = zoo.hierarchical(3, 2, substates=2).randomize(0).sample(400, seed=0, **EINSUM)
    state, sub, coming = (sample[name].to_numpy() for name in ("s", "sub", "next"))
    inside = coming[:-1] < 2
    assert (state[1:] == state[:-1])[inside].all()
    assert (sub[1:] == coming[:-1])[inside].all()
    assert len(set(state)) > 1


def test_a_bad_option_is_named():
    with pytest.raises(dagmm.ParameterError, match="order is 0"):
        zoo.higher_order(2, order=0)
