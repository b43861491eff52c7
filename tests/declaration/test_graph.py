"""The formula language, the boundary rule and the check for cycles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagmm import DagmmError, FormulaError, TooLarge
from dagmm.graph import Node, Template, parse_factor, parse_formula
from tests import oracle
from tests.strategies import random_spec


def template(formula, **options):
    return Template(parse_formula(formula), **options)


@pytest.mark.parametrize(
    ("formula", "added"),
    [
        ("P(s[t] | s[t-1], s[t-2])", "P(s[0]) P(s[1] | s[0])"),
        ("P(s[t] | s[t-2])", "P(s[0]) P(s[1])"),
        ("P(s[t] | s[t-1]) P(o[t-1] | s[t], s[t-1])", "P(s[0]) P(o[-1] | s[-1])"),
        ("P(s[t]) P(o[t] | s[t-1], s[t+1])", "P(o[0] | s[1]) P(o[-1] | s[-2]) P(o[0])"),
        ("P(c) P(s[t] | s[t-1], c)", "P(s[0] | c)"),
        ("P(c) P(s[0]) P(s[t] | s[t-1], c)", ""),
        ("P(s[t]) P(c | s[1])", "P(c)"),
        ("P(s[t]) P(o[t] | s[t], s[1])", "P(o[0] | s[0])"),
    ],
)
def test_boundary_rule(formula, added):
    assert set(template(formula).factors) == set(parse_formula(f"{formula} {added}"))


def test_conditioned_values_have_no_factor():
    graph = template("P(y[t] | y[t-1], y[t-2])", condition_on={"y": 2})
    assert [str(node) for node, _ in graph.instances(4)] == ["y[2]", "y[3]"]
    assert graph.factors == graph.written


@pytest.mark.parametrize("seed", range(60))
def test_parents_match_the_oracle(seed):
    spec = random_spec(seed)
    graph = template(spec.formula, inputs=[n for n, v in spec.variables.items() if v.input])
    for length in range(1, 10):
        for node in spec.nodes(length):
            assert set(graph.parents(Node(*node), length)) == set(spec.parents(node, length))


def test_the_order_of_parents_does_not_depend_on_other_variables():
    # At length 1, o[-1] loses its lag and shares the first position's factor, spelt the other way.
    formula = "P(a[t]) P(b[t]) P(o[t] | a[t], b[t], o[t-1]) P(o[-1] | b[-1], a[-1], o[-2])"
    first = parse_factor("P(o[0] | a[0], b[0])")
    for other in ("", "P(z[t] | a[0])"):
        assert template(f"{formula} {other}").spelling(first).parents == first.parents


def unruly_spec(seed):
    """A random template with no care for cycles."""
    rng = np.random.default_rng(seed)
    names = "abc"[: rng.integers(1, 4)]
    fixed = [oracle.Ref(name, "position", at) for name in names for at in (0, 1, -1, -2)]
    fixed.append(oracle.Ref("m"))
    moving = [oracle.Ref(name, "t", at) for name in names for at in range(-3, 4)]
    written = {oracle.Ref("m"): [fixed[rng.integers(len(fixed))]][: rng.integers(2)]}
    for name in names:
        pool = moving * 3 + fixed
        written[oracle.Ref(name, "t")] = rng.choice(len(pool), rng.integers(3))
        written[oracle.Ref(name, "t")] = {pool[i] for i in written[oracle.Ref(name, "t")]}
        for at in (0, -1):
            if rng.random() < 0.3:
                written[oracle.Ref(name, "position", at)] = [fixed[rng.integers(len(fixed))]]
    variables = {name: oracle.Variable(2, static=name == "m") for name in [*names, "m"]}
    return oracle.Spec(variables, {child: sorted(refs) for child, refs in written.items()})


def test_cycles_are_those_that_unrolling_finds():
    outcomes = []
    for spec in map(unruly_spec, range(300)):
        outcomes.append(all(map(spec.order, [*range(1, 19), 40, 41])))
        if outcomes[-1]:
            template(spec.formula)
        else:
            with pytest.raises(FormulaError, match="cycle at length"):
                template(spec.formula)
    assert 60 < sum(outcomes) < 240


def test_a_cycle_through_both_ends_that_needs_two_periods_to_coincide():
    # Going out takes a multiple of 7 steps, and coming back a multiple of 8.
    formula = """
        P(a[t] | b[t-3]) P(b[t] | a[t-4]) P(a[0] | c[0])
        P(c[t] | d[t+4]) P(d[t] | c[t+4]) P(c[-1] | a[-1]) P(c[0] | d[4])
    """
    with pytest.raises(FormulaError, match="cycle at length 57"):
        template(formula)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("P(a[t] | b[t]) P(b[t] | a[t])", r"cycle at length 1: .\[0\] -> .\[0\] -> .\[0\]"),
        ("P(a[t] | a[t-2], a[t+3])", "cycle at length 5"),
        ("P(c | d) P(d | c)", "cycle at length 1"),
        ("P(s[t] | s[t-1]) P(s[0] | s[-1])", "cycle at length 1"),
        ("P(s[t] | s[t-1]", "line 1, column 16"),
        ("P(s[t])\nP(o[t] | s[t*2])", "line 2, column 13"),
        ("P(o[t] | state[t]) P(stat[t])", "Did you mean 'stat'"),
        ("P(s[t] | s[t-1]) P(s[1])", "count from 0"),
        ("P(s[t]) P(s[t-1] | s[t-2])", "two factors"),
        ("P(s[t] | s[t-1], s[t-1])", "twice"),
        ("P(s[t]) P(c | s[t])", "has no time t"),
        ("P(s[t]) P(o[t] | s)", "with a time"),
        ("P(s[0])", "one position"),
    ],
)
def test_errors_say_what_and_where(formula, message):
    with pytest.raises(FormulaError, match=message):
        template(formula)


def test_far_reaches_are_refused():
    with pytest.raises(TooLarge):
        template("P(s[t] | s[t-100000])")


PIECES = [
    "P(",
    ")",
    "|",
    ",",
    "s",
    "o",
    "[t]",
    "[t-1]",
    "[t+2]",
    "[0]",
    "[-1]",
    "`",
    "*",
    "#",
    "\n",
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=14).map("".join))
def test_any_text_gives_a_template_or_an_error(text):
    try:
        graph = template(f"P(s[t] | s[t-1]) P(o[t] {text}")
    except DagmmError as error:
        assert str(error)
    else:
        assert template(graph.formula).factors == graph.factors


def test_short_sequences_need_no_factor_that_is_not_listed():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        lags = [f"x[t{at:+d}]" for at in rng.choice(19, rng.integers(3), replace=False) - 9]
        fixed = [f"x[{at}]" for at in rng.choice(19, 2, replace=False) - 9]
        parents = ", ".join(["x[t]"] * ("x[t+0]" not in lags) + lags + fixed[: rng.integers(3)])
        extra = f"P(o[{-rng.integers(1, 9)}] | {fixed[1]})" * rng.integers(2)
        given = {"o": int(rng.integers(4))}
        graph = template(f"P(o[t] | {parents}) {extra}", inputs="x", condition_on=given)
        used = {graph.by_rule(node, n) for n in range(1, 24) for node in graph.nodes(n)}
        assert set(graph.factors) == used - {None}


@pytest.mark.parametrize("far", ["s[399]", "s[-399]", "o[t+400]"])
def test_far_reaches_do_not_visit_every_node_of_every_length(far, monkeypatch):
    visits, written_at = [], Template.written_at
    monkeypatch.setattr(Template, "written_at", lambda *a: visits.append(1) or written_at(*a))
    assert template(f"P(s[t] | s[t-1]) P(o[t] | s[t], {far})").factors
    assert template("P(s[t] | s[t-1], o[t-400]) P(o[t] | s[t], s[399])").factors
    with pytest.raises(TooLarge):
        template("P(s[t] | s[t-1], o[t-400]) P(o[t] | s[t], s[-399])")
    assert len(visits) < 20_000
