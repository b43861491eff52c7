"""A step has no numbers, is made once, and is what `compile` prints."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest

import dagmm
from dagmm import zoo
from dagmm.compiler import lowering
from dagmm.engine import program
from dagmm.engine.jit import runner


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(1) or function(*given))
    return calls


def test_a_fit_lowers_and_plans_once(monkeypatch):
    model = zoo.standard(3, dagmm.Gaussian()).randomize(0)
    lowered, planned = (
        counted(monkeypatch, lowering, "_lowered"),
        counted(monkeypatch, program, "plan_step"),
    )
    model.fit(np.random.default_rng(0).normal(size=50), max_iter=20, tol=0)
    assert model.report.iterations == 20
    assert len(lowered) == len(planned) == 1


def test_a_step_goes_with_its_model():
    model = zoo.standard(3, 2).randomize(0)
    model.smooth([0, 1], engine="jit")
    (step,) = map(weakref.ref, model.definition.template.memo.values())
    del model
    gc.collect()
    assert step() is None


def test_the_cost_counts_no_zeros():
    band = zoo.left_to_right(1000, 4)
    for model in (band, band.copy().randomize(0)):
        plan = model.compile()
        assert plan.cost == 1999 + 1000
        assert "(sparse)" in str(plan)
    assert zoo.standard(1000, 4).compile().cost == 1000**2 + 1000


def test_like_outputs_share_one_contraction():
    outputs = " ".join(f"P(o{i}[t] | s[t])" for i in range(200))
    plan = dagmm.Model(
        f"P(s[t] | s[t-1]) {outputs}", {"s": 3} | {f"o{i}": 2 for i in range(200)}
    ).compile()
    assert len(plan.steps) == 2
    assert plan.cost == 3**2 + 200 * 3
    assert "and 199 more like it" in str(plan)


@pytest.mark.parametrize(
    "formula",
    [
        "P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t])",
        "P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t]) P(x[t] | s[t])",
        "P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t], o[t-1])",
        "P(o[t] | s[t-1]) P(s[t] | s[t-1], o[t])",
    ],
)
def test_a_plan_owes_nothing_to_the_names(formula):
    for name in "oy":
        sizes = {"s": 2, name: 5} | ({"x": 3} if "x" in formula else {})
        plan = dagmm.Model(formula.replace("o", name), sizes).compile()
        assert list(plan.sizes) == ["s"]


def test_the_manuals_kernel_is_the_one_that_runs(monkeypatch):
    listings, compiled = [], runner.compiled
    monkeypatch.setattr(runner, "compiled", lambda f: listings.append(f.text) or compiled(f))
    # The names make a model that no other test has compiled and kept.
    model = dagmm.Model("P(page[t] | page[t-1]) P(line[t] | page[t])", {"page": 3, "line": 4})
    model.randomize(0).log_likelihood({"line": [0, 1, 2, 3]}, engine="jit")
    page = Path(__file__).parents[2] / "docs" / "kernel.md"
    shown = page.read_text().split("```py\n")[1].split("```")[0].splitlines()
    assert [line for line in shown if "#" not in line] == listings[0].splitlines()
