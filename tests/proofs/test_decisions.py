"""`same_decision`, `assumption_gap` and the notation that they read."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dagmm
from dagmm import assumption_gap, same_decision
from dagmm.proofs.criteria.expressions import write
from tests.proofs.joints import ASSUMPTIONS, CRITERIA, FORMULAS, Logs, joint, scores, spec_of
from tests.worked_example import HMM, W


def decide(a, b, assuming=()):
    return same_decision(CRITERIA[a][0], CRITERIA[b][0], [ASSUMPTIONS[z][0] for z in assuming])


def everywhere(function, table):
    n = table.ndim // 2
    values = [function(Logs(table, at[:n], at[n:])) for at in np.ndindex(table.shape)]
    return np.reshape(values, table.shape)


def check_witness(witness, first, second, assumptions=()):
    table = witness.joint
    assert table.min() > 0
    assert table.sum() == pytest.approx(1)
    for assumption in assumptions:
        assert np.abs(everywhere(assumption, table)).max() < 1e-11
    for function, own, other in ((first, *witness.paths), (second, *witness.paths[::-1])):
        found = scores(function, table, witness.outputs)
        assert found[own] == pytest.approx(max(found.values()), abs=1e-12)
        assert found[own] > found[other] + 1e-12


@pytest.mark.parametrize(
    ("a", "b", "assuming"),
    [
        (8, 11, []),
        (14, 17, []),
        (20, 21, []),
        (1, 14, [2]),
        (1, 5, [2, 4]),
        (1, 8, [6]),
        (1, 11, [6]),
        (1, 14, [12]),
        (1, 17, [12]),
        (1, 17, [2]),
        (1, 20, [18]),
        (1, 21, [18]),
        (1, 5, ["local"]),
        (8, 5, ["local", 6]),
        (17, 5, ["local", 12]),
        (8, 14, [6, 12, 2]),
    ],
)
def test_the_papers_derivations(a, b, assuming):
    for verdict in decide(a, b, assuming), decide(b, a, assuming):
        assert verdict
        assert verdict.witness is None


@pytest.mark.parametrize(
    ("a", "b", "assuming"),
    [
        *((a, b, []) for a, b in itertools.combinations([1, 5, 8, 14, 20, "mpm", "short"], 2)),
        ("window", 5, []),
        (1, "short", [6]),
        (1, "mpm", [6, 12]),
        (1, 5, [2]),
        (1, 5, [4]),
        (1, 8, [2, 4]),
        (1, 8, [12]),
        (1, 14, [6]),
        (1, 5, [6]),
        (1, 8, ["local"]),
        (1, 20, [6]),
        (1, 5, [18]),
    ],
)
def test_wrong_variants_are_refuted(a, b, assuming):
    verdict = decide(a, b, assuming)
    assert not verdict
    functions = [ASSUMPTIONS[z][1] for z in assuming]
    check_witness(verdict.witness, CRITERIA[a][1], CRITERIA[b][1], functions)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("log P(S | O)", "3 * log P(O | S) + 3 log P(S) - 7"),
        ("log P(S | O)", "(n^2 + 1) / n log P(S, O) + sum_i log P(o[i])"),
        ("log P(S | O)", "sum_t log P(S, s[t] | O)"),
        ("log P(S | O)", "MI(S, O) + log(P(S))"),
        ("sum_i MI(s[i]; O)", "sum_i [log P(s[i] | O) - log P(s[i])]"),
        ("log P(S | O)", "log P(S | O) / (n - 1)^2"),
        ("sum_i sum_j log P(s[i] | o[j])", "sum_a sum_b log P(o[a], s[b])"),
        ("sum_i log P(s[i] | s[i-1])", "sum_i log P(s[i] | s[i+1])"),
        ("sum_i log P(s[i] | O)", "log P(s[0] | O) + sum_i log P(s[i+1] | O)"),
        ("(n - 1) log P(S) + (n - 1) log P(O | S)", "(n - 1)^2 log P(S | O)"),
    ],
)
def test_invented_equivalents(a, b):
    assert same_decision(a, b)


@pytest.mark.parametrize(
    ("text", "function", "length"),
    [
        ("-log P(S | O)", lambda p: -p(p.S, p.O), 1),
        ("(2 n - 3) log P(S | O)", lambda p: (2 * p.n - 3) * p(p.S, p.O), 1),
        ("(9.5 - n) log P(S | O)", lambda p: (9.5 - p.n) * p(p.S, p.O), 10),
        ("1.00001 log P(S) + log P(O | S)", lambda p: 1.00001 * p(p.S) + p(p.O, p.S), 1),
        (
            "log P(S | O) + (n - 1) (n - 2) (n - 3) log P(s[0])",
            lambda p: p(p.S, p.O) + 6 * p(p.s(0)),
            4,
        ),
    ],
)
def test_near_misses_are_refuted(text, function, length):
    witness = same_decision(CRITERIA[1][0], text).witness
    assert len(witness.outputs) == length
    check_witness(witness, CRITERIA[1][1], function)


def test_a_criterion_that_ties_where_the_other_decides():
    witness = same_decision("log P(S | O)", "(n - 1) log P(S | O)").witness
    assert witness.tie
    assert len(witness.outputs) == 1


@pytest.mark.parametrize(
    "text",
    ["(1000 - n) log P(S | O)", "(n - 500)^2 log P(S | O)", "(n - 50) (n - 60) log P(S | O)"],
)
def test_a_failure_at_lengths_too_long_to_enumerate_is_undecided(text):
    with pytest.raises(dagmm.Undecided):
        same_decision("log P(S | O)", text)


def test_an_assumption_that_says_nothing_at_one_length():
    assumption = "(n - 3) MI(S, O) = (n - 3) sum_i MI(s[i], O)"
    assert len(same_decision(CRITERIA[1][0], CRITERIA[8][0], assumption).witness.outputs) == 3


def test_stepwise_conditions_can_be_assumed():
    assert same_decision(CRITERIA[1][0], CRITERIA[8][0], "stepwise states")
    assert same_decision(CRITERIA[1][0], CRITERIA[17][0], ["stepwise outputs"])
    assert not same_decision(CRITERIA[1][0], CRITERIA[8][0], "stepwise outputs")


def test_the_proof_shows_the_cancellation():
    assert "A - B = -n log P(O), which" in str(decide(8, 11))
    assert "A - B - Z1 = 0, which" in str(decide(1, 8, [6]))


@pytest.mark.parametrize("name", CRITERIA)
def test_the_printed_form_reads_back(name):
    expression = dagmm.Criterion(CRITERIA[name][0]).expression
    assert dagmm.Criterion(write(expression)).expression == expression


def test_gaps_of_a_standard_hmm():
    model = dagmm.Model(HMM, {"s": 2, "o": 2}, W)
    gaps = {name: assumption_gap(model, text, 3) for name, (text, _) in ASSUMPTIONS.items()}
    assert gaps[2] < 1e-14 and gaps[4] < 1e-14
    assert (gaps[6], gaps[12]) == pytest.approx((0.338, 0.170), abs=5e-4)


@pytest.mark.parametrize("name", ASSUMPTIONS)
def test_gaps_match_enumeration(name):
    formula = f"P(z[t] | z[t-1]) {FORMULAS[25].replace('s[t-1])', 's[t-1], z[t])')}"
    model = dagmm.Model(formula, {"z": 2, "s": 2, "o": 3}).randomize(1)
    text, function = ASSUMPTIONS[name]
    table = joint(spec_of(model), 3, "so")
    expected = np.sum(table * np.abs(everywhere(function, table)))
    assert assumption_gap(model, text, 3) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", ["states", "outputs"])
def test_stepwise_gaps_match_enumeration(name):
    def gap(p):
        own, other = (p.S, p.O) if name == "states" else (p.O, p.S)
        return sum(
            abs(
                p([own[k]], own[:k] + other)
                - p([own[k]], own[:k])
                - p([own[k]], other)
                + p([own[k]])
            )
            for k in (1, 2)
        )

    model = dagmm.Model(FORMULAS[24], {"s": 2, "o": 2}).randomize(2)
    table = joint(spec_of(model), 3, "so")
    expected = np.sum(table * everywhere(gap, table))
    assert assumption_gap(model, f"stepwise {name}", 3) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("text", "length", "error", "message"),
    [
        (ASSUMPTIONS[6][0], 10**9, dagmm.TooLarge, "shorter"),
        (ASSUMPTIONS[6][0], 0, dagmm.ParameterError, "from 1"),
        ("MI(S, O)", 2, dagmm.FormulaError, "'='"),
        ("stepwise", 2, dagmm.FormulaError, "stepwise states"),
    ],
)
def test_gap_errors(text, length, error, message):
    with pytest.raises(error, match=message):
        assumption_gap(dagmm.Model(HMM, {"s": 2, "o": 2}, W), text, length)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("log P(S", "column 8"),
        ("sum_i log P(s[i] | O) - log P(s[i])", "index i is outside"),
        ("log P(S) log P(O)", "two logarithms"),
        ("log P(S) / (n - n)", "divides by zero"),
        ("log P(Z)", "neither the states nor the outputs"),
        ("sum_i log P(s[i-99])", "too far"),
        ("((n^6)^6)^6 log P(S)", "too large"),
        ("(" * 3000 + ")" * 3000, "characters"),
        (8, "not text"),
    ],
)
def test_unreadable_criteria(text, message):
    with pytest.raises(dagmm.DagmmError, match=message):
        dagmm.Criterion(text)


def test_deep_brackets_need_no_recursion():
    assert same_decision("(" * 1900 + "log P(S)" + ")" * 1900, "log P(S)")


ITEMS = st.sampled_from(["S", "O", "s[i]", "o[j]", "s[i-1]", "o[i+2]", "s[0]", "s[-1]", "s[j]"])
SIDES = st.lists(ITEMS, min_size=1, max_size=2).map(", ".join)
LEAVES = st.builds("log P({} | {})".format, SIDES, SIDES) | st.builds(
    "MI({}, {})".format, ITEMS, ITEMS
)
SHAPES = ["{} + {}", "{} - n {}", "sum_i ({}) - 0 {}", "({}) / (n - 2) + 1e99 {}", "{} {}"]
TEXTS = st.recursive(
    LEAVES, lambda x: st.builds(str.format, st.sampled_from(SHAPES), x, x), max_leaves=4
)


@settings(max_examples=150)
@given(TEXTS, st.integers(0, 80), st.integers(0, 2), st.just("") | st.text(max_size=2))
def test_any_text_gives_a_criterion_or_an_error(text, place, cut, noise):
    text = f"sum_i sum_j ({text})"
    try:
        criterion = dagmm.Criterion(text[:place] + noise + text[place + cut :])
    except dagmm.DagmmError as error:
        assert str(error)
    else:
        assert same_decision(criterion, criterion)


MEMM = "sum_i log P(s[i] | s[i-1], O)"
UNDER_FORMULAS = {
    "memm": (MEMM, lambda p: p.each(lambda i: p(p.s(i), p.s(i - 1) + p.O))),
    "local memm": (
        "sum_i log P(s[i] | s[i-1], o[i])",
        lambda p: p.each(lambda i: p(p.s(i), p.s(i - 1) + p.o(i))),
    ),
    5: CRITERIA[5],
    14: CRITERIA[14],
}


@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        (HMM, {"memm", 5, 14}),
        (FORMULAS[22], {"memm", 14}),
        (FORMULAS[24], {"memm", 14}),
        ("P(s[t] | s[t-1], o[t]) P(o[t] | o[t-1])", {"memm", "local memm"}),
        ("P(s[t] | s[t-1], s[t-2]) P(o[t] | s[t])", {5, 14}),
        (f"{HMM} P(o[0] | s[0], s[1])", {"memm", 14}),
    ],
)
def test_a_formula_as_an_assumption(formula, exact):
    model = dagmm.Model(formula, {"s": 2, "o": 2}).randomize(0)
    best = CRITERIA[1][1]
    for name, (text, function) in UNDER_FORMULAS.items():
        verdict = same_decision(CRITERIA[1][0], text, assuming=formula)
        assert bool(verdict) == (name in exact)
        if verdict:
            table, outputs = joint(spec_of(model), 4, ["s", "o"]), (0, 1, 1, 0)
            gaps = np.subtract(*([*scores(f, table, outputs).values()] for f in (best, function)))
            assert np.ptp(gaps) < 1e-12
        else:
            table, outputs, paths, _ = verdict.witness
            found = [scores(f, table, outputs) for f in (best, function)]
            assert tuple(max(each, key=each.get) for each in found) == paths
            assert paths[0] != paths[1]
    assert (
        dagmm.assumption_gap(model, formula, 3) < 1e-12 < dagmm.assumption_gap(model, "P(s[t])", 3)
    )


def test_a_formula_may_take_the_outputs_as_given():
    assert same_decision(MEMM, UNDER_FORMULAS["local memm"][0], "P(s[t] | s[t-1], o[t])")
    assert same_decision(MEMM, CRITERIA[5][0], assuming=[dagmm.zoo.standard(2)])
    with pytest.raises(dagmm.FormulaError, match="neither a state nor an output"):
        same_decision(MEMM, MEMM, "P(s[t] | c) P(c)")
