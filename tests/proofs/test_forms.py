"""`equivalent_forms` and the key of a form, against every orientation of small graphs."""

import itertools

import numpy as np
import pytest

import dagmm
from dagmm import Model
from dagmm.graph import parse_formula
from dagmm.proofs.forms.equivalents import equivalent_forms
from dagmm.proofs.forms.keys import form_key
from tests.proofs.joints import FORMULAS
from tests.worked_example import HMM


def key(formula, rigid=()):
    return form_key(parse_formula(formula), rigid)


def orientations(links):
    """Every acyclic formula that joins x[t - lag] and y[t], one way or the other, for each link."""
    for turned in itertools.product([False, True], repeat=len(links)):
        parents = {name: [] for name in "abc"}
        for (x, lag, y), back in zip(links, turned, strict=True):
            parents[x if back else y].append(f"{y}[t+{lag}]" if back else f"{x}[t-{lag}]")
        formula = " ".join(
            f"P({name}[t] | {', '.join(given)})" if given else f"P({name}[t])"
            for name, given in parents.items()
        )
        try:
            yield Model(formula).formula
        except dagmm.FormulaError:
            continue


@pytest.mark.parametrize("seed", range(12))
def test_keys_are_equal_exactly_between_the_forms_reached(seed):
    links = [(x, 0, y) for x, y in itertools.combinations("abc", 2)]
    links += [(x, 1, y) for x, y in itertools.product("abc", repeat=2)]
    chosen = np.random.default_rng(seed).choice(12, 4, False, np.repeat([5, 1], [3, 9]) / 24)
    formulas = list(orientations([links[i] for i in chosen]))
    for formula in formulas[::3]:
        forms = equivalent_forms(formula)
        reached = {frozenset(parse_formula(form)) for form in forms}
        alike = {frozenset(parse_formula(f)) for f in formulas if key(f) == key(formula)}
        assert forms[0] == formula and len(reached) == len(forms) and reached == alike
        model = Model(formula)
        for edge in forms[-1].reversals:
            model = model.reverse(edge)
        assert model.formula == forms[-1] and dagmm.same_independencies(formula, model)


def test_the_papers_forms():
    assert equivalent_forms(HMM) == [HMM]
    for first, second in (22, 23), (23, 22), (24, 25), (25, 24):
        _, other = equivalent_forms(Model(FORMULAS[first]))
        assert set(parse_formula(other)) == set(parse_formula(FORMULAS[second]))


def test_direction_and_real_variables_tell_forms_apart():
    assert key("P(s[t] | s[t-1])") != key("P(s[t] | s[t+1])")
    assert key(FORMULAS[22]) == key(FORMULAS[23]) != key(FORMULAS[24])
    assert key(FORMULAS[22], ["o"]) != key(FORMULAS[23], ["o"])
    assert len(equivalent_forms(Model(FORMULAS[22], {"o": dagmm.Gaussian()}))) == 1
    assert len(equivalent_forms("P(a) P(b | a) P(x[t] | a, b)")) == 2


def test_too_many_forms_are_refused():
    names = [f"x{i}[t]" for i in range(8)]
    complete = "P(x0[t]) " + " ".join(
        f"P({names[i]} | {', '.join(names[:i])})" for i in range(1, 8)
    )
    with pytest.raises(dagmm.TooLarge, match="over 1,000"):
        equivalent_forms(complete)
