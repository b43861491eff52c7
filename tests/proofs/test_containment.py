"""`contains` against the best model of a form, which enumeration finds by counting."""

import itertools
from copy import deepcopy

import numpy as np
import pytest

import dagmm
from dagmm import Categorical, Gaussian, Input, Model, contains, same_distribution, zoo
from tests.oracle import Spec
from tests.proofs.joints import FORMULAS, joint, spec_of
from tests.proofs.test_reversal import assert_same_joint
from tests.strategies import longest_length, random_spec
from tests.worked_example import HMM

PAPER = {"HMM": HMM, **FORMULAS}
LARGER = {(22, "HMM"), (23, "HMM"), (24, "HMM"), (25, "HMM"), (22, 23), (23, 22), (25, 24)}


def distance(form, spec):
    """How far a model's joints are from those of the form's maximum-likelihood tables."""
    form, counts = Spec(spec.variables, form.written), {}
    lengths = range(1, min(5, longest_length(spec)) + 1)
    for length in lengths:
        nodes = sorted(spec.nodes(length), key=lambda node: (node[0], node[1] or 0))
        table = joint(spec, length)
        for node in nodes:
            axes = [nodes.index(each) for each in (*form.parents(node, length), node)]
            own = np.zeros([table.shape[axis] for axis in axes])
            np.add.at(own, tuple(np.indices(table.shape)[axes]), table)
            counts[form.factor(node, length)] = counts.get(form.factor(node, length), 0) + own
    for factor, own in counts.items():
        form.params[factor] = own / np.maximum(own.sum(axis=-1, keepdims=True), 1e-300)
    return max(abs(joint(form, n) - joint(spec, n)).max() for n in lengths)


def check(a, b, sizes):
    """Return the verdict, once enumeration agrees with it."""
    verdict, form = contains(a, b), spec_of(Model(a, sizes).randomize(0))
    if verdict:
        model = Model(b, sizes).randomize(1)
        assert distance(form, spec_of(model)) < 1e-12
        assert verdict.convert(model).formula == Model(a).formula
        assert_same_joint(model, verdict.convert(model))
    else:
        assert verdict.witness.formula == Model(b).formula
        assert distance(form, spec_of(verdict.witness)) > 1e-6
    return bool(verdict)


@pytest.mark.parametrize(("a", "b"), list(itertools.product(PAPER, PAPER)))
def test_the_papers_lattice(a, b):
    assert check(PAPER[a], PAPER[b], {"s": 2, "o": 3}) == (a == b or (a, b) in LARGER)


def test_random_forms_and_their_neighbours():
    outcomes = []
    for seed in range(24):
        spec = random_spec(seed, without=["reals", "inputs", "end", "start", "zeros"])
        sizes, rng = dict.fromkeys(spec.variables, 2), np.random.default_rng(seed)
        edges = [(ref, child) for child, parents in spec.written.items() for ref in parents]
        if not edges:
            continue
        parent, child = edges[rng.integers(len(edges))]
        fewer = deepcopy(spec)
        fewer.written[child] = tuple(ref for ref in spec.written[child] if ref != parent)
        others = [fewer.formula]
        try:
            others.append(Model(spec.formula).reverse(f"{parent} -> {child}").formula)
        except dagmm.Unsupported:
            outcomes.append("refused")
        for other in others:
            for a, b in (spec.formula, other), (other, spec.formula):
                try:
                    outcomes.append(check(a, b, sizes))
                except dagmm.Undecided:
                    outcomes.append(None)
    assert min(outcomes.count(True), outcomes.count(False)) > 20 > 4 * outcomes.count(None)


def test_a_chain_is_not_its_mirror_image_unless_it_is_stationary():
    forward, backward = "P(s[t] | s[t-1])", "P(s[t] | s[t+1])"
    assert dagmm.same_independencies(forward, backward)
    assert not check(forward, backward, {"s": 2}) and not check(backward, forward, {"s": 2})
    steady = Model(forward, {"s": 3}, {"P(s[0])": "stationary"})
    assert same_distribution(steady.randomize(0), contains(backward, steady).convert(steady))


def declared(formula=HMM, start=None, tie=None, **variables):
    model = Model(formula, {"s": 3, "o": 2} | variables, start and {"P(s[0])": start})
    return model.tie("o", **tie) if tie else model


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        (declared(), zoo.left_to_right(3, 2)),
        (declared(), declared(start="stationary")),
        (declared(), declared(tie={"across": "s", "states": [0, 1]})),
        (declared(), declared(s=2)),
        (declared(), declared(s=["a", "b"], o=[1])),
        (declared(FORMULAS[22], o=Gaussian()), declared(o=Gaussian())),
        (declared("P(s[t] | s[t-1]) P(o[t] | s[t], o[t-1])", o=Gaussian()), declared(o=Gaussian())),
        (declared("P(s[t] | s[t-1], u[t]) P(o[t] | s[t])", u=Input(2)), declared()),
        (declared(), declared("s[t] = (s[t-1] + 1) % 3; P(o[t] | s[t])")),
    ],
)
def test_what_is_declared_counts(wide, narrow):
    model = narrow.copy().randomize(0)
    assert same_distribution(model, contains(wide, narrow).convert(model), "o")
    if "=" not in narrow.formula:
        verdict = contains(narrow, wide)
        assert not verdict and verdict.witness.formula == wide.formula


def test_what_is_not_settled_is_undecided():
    free, tied = declared(o=Gaussian()), declared(o=Gaussian(), tie={"across": "s"})
    assert contains(free, tied)
    for a, b in (tied, free), (declared(s=Categorical(3, end=[0])), declared()):
        with pytest.raises(dagmm.Undecided):
            contains(a, b)


def test_mistakes():
    with pytest.raises(dagmm.ParameterError, match="different variables"):
        contains(HMM, zoo.factorial(2))
    with pytest.raises(dagmm.Unsupported, match="true verdict"):
        contains(HMM, FORMULAS[22]).convert(declared())
    with pytest.raises(dagmm.ParameterError, match="not of the second form"):
        contains(FORMULAS[22], HMM).convert(declared(FORMULAS[24]).randomize(0))
