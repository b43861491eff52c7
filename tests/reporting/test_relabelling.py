"""Sorting and renaming states."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import dagmm
from dagmm import Categorical, Gaussian, Input, Model

SORTED = {
    "zeros": (
        "P(s[t] | s[t-1]) P(y[t] | s[t])",
        Categorical(3, "left-to-right", end={1: 0.2, 2: 1}),
    ),
    "sparse": (
        "P(s[t] | s[t-1]) P(y[t] | s[t])",
        Categorical(3, sparse.csr_array(1 - np.eye(3, k=1))),
    ),
    "logit": ("P(s[t] | s[t-1]; ~ x[t]) P(y[t] | s[t]; ~ x[t])", 3),
    "term": ("P(s[t] | s[t-1]) P(y[t] | s[t]) P(z[t]; ~ s[t] * x[t])", 3),
    "rule": ("P(j[t]) s[t] = P(s[t]) if j[t] else s[t-1]; P(y[t] | s[t])", 3),
    "time": ("P(s[t] | s[t-1]) P(y[t] | s[t])", dagmm.ContinuousTime(3, "x", 1 - np.eye(3, k=1))),
}


@pytest.mark.parametrize(("formula", "states"), SORTED.values(), ids=SORTED)
def test_sorting_and_renaming_states_keep_the_distribution(formula, states, tmp_path):
    others = {"j": 2, "x": Input(), "y": Gaussian(), "z": Gaussian()}
    model = Model(formula, {"s": states} | {n: f for n, f in others.items() if f"{n}[" in formula})
    model.randomize(0).params["y"]["cov"] = [3, 1, 2]
    data = dict(
        zip("yz", np.random.default_rng(0).normal(size=(2, 9)), strict=True), x=np.arange(9) / 4
    )
    model.sort_states("s", ("y", "cov")).relabel("s", {0: "calm"}).save(tmp_path / "model.json")
    changed = dagmm.load(tmp_path / "model.json")
    assert changed.labels["s"] == ["calm", 1, 2]
    assert changed.params["y"]["cov"].tolist() == [1, 2, 3]
    assert changed.log_likelihood(data) == pytest.approx(model.log_likelihood(data), 1e-9)
    assert_allclose(changed.smooth(data)["s"], model.smooth(data)["s"][:, [1, 2, 0]], 1e-7)


def test_states_that_a_rule_computes_with_cannot_be_reordered():
    model = Model("s[t] = (s[t-1] + 1) % 3; P(y[t] | s[t])", {"s": 3, "y": Gaussian()}).randomize(0)
    model.params["y"]["mean"] = [1, 0, 2]
    for change in lambda: model.sort_states("s", "y"), lambda: model.relabel("s", list("abc")):
        with pytest.raises(dagmm.Unsupported, match="computes with the labels"):
            change()
