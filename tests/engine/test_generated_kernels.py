"""Generated kernels against einsum, at sizes that leave a remainder after every vector width.

Each case names the special paths that it is there for, and fails if one was not taken. Compiling
is nearly all of the cost, so a case asks only the queries whose kernels its paths change.
"""

from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dagmm
from tests.engine import generator

RAGGED = (40, 1, 17, 33, 2, 9, 40, 5, 26, 3, 12)  # one full group of lanes, and a part of another
TWO_CHAINS = "P(a[t] | a[t-1]) P(b[t] | b[t-1]) P(o[t] | a[t], b[t])"
A_MOVES = "P(a[t] | a[t-1])"


def scores(model, data, case, **options):
    return [model.log_likelihood(data, "sequence", **options)]


def steps(model, data, case, **options):
    return [model.log_likelihood(data, "step", **options)]


def filtered(model, data, case, **options):
    found = model.filter(data, **options)
    return [found[name] for name in case.hidden]


def smoothed(model, data, case, **options):
    found = model.smooth(data, **options)
    return [found[name] for name in (*case.hidden, *case.discrete_gaps)]


def pairs(model, data, case, **options):
    return [model.smooth_joint(data, ["a[t-1]", "a[t]"], **options)]


def decoded(model, data, case, **options):
    """Return the best scores, and those of the paths themselves, which may differ in a tie."""
    names = case.decoded or case.hidden
    found = model.decode(data, names, **options)
    completed = data | {name: found[name] for name in names}
    if "c" in names:  # static, so decoded once for each sequence
        completed["c"] = np.repeat(found["c"], case.lengths)
    rescored = model.log_likelihood(completed, "sequence", **options | {"engine": "einsum"})
    assert_allclose(rescored, found.log_probs, rtol=1e-10)
    return [found.log_probs]


def drawn(model, data, case, **options):
    found = model.sample_posterior(data, 3, seed=0, **options)
    return [found[name] for name in case.hidden]


def counts(model, data, case, **options):
    """Return the parameters after one step of EM. With a prior they show the counts' scale too."""
    fitted = model.copy().fit(data, max_iter=1, tol=0, prior=1, **options)
    found = [fitted.params[factor] for factor in fitted.factors]
    return [x for p in found for x in (p.values() if hasattr(p, "values") else [p])]


def band(size, width, wraps=True):
    """Return a table of moves to the same state or one of the next few."""
    ahead = np.arange(size) - np.arange(size)[:, None]
    ahead = ahead % size if wraps else ahead
    table = (
        np.random.default_rng(size).uniform(0.2, 1, ahead.shape) * (ahead >= 0) * (ahead < width)
    )
    return table / table.sum(1, keepdims=True)


@dataclass
class Case:
    """A model with random parameters but for `params`, and data drawn from it.

    Attributes:
        gaps: the columns in which one value in eight is missing.
        outlier: a value to put in the middle of the first sequence's `o`.
        decoded: the variables to maximise over, if not all the hidden ones.
    """

    formula: str
    variables: dict
    queries: tuple
    paths: set
    hidden: tuple = ("a", "b")
    params: dict = field(default_factory=dict)
    lengths: tuple = RAGGED
    gaps: tuple = ()
    outlier: float | None = None
    decoded: tuple = ()

    @property
    def discrete_gaps(self):
        return [name for name in self.gaps if isinstance(self.variables[name], int)]

    def model(self):
        model = dagmm.Model(self.formula, self.variables).randomize(0)
        model.params.update(self.params)
        return model

    def data(self):
        rng, model = np.random.default_rng(0), self.model()
        tables = [model.sample(n, seed=i, engine="einsum") for i, n in enumerate(self.lengths)]
        data = {
            name: np.concatenate([table[name] for table in tables], dtype=float)
            for name in self.variables
            if name not in self.hidden
        }
        for name in self.gaps:
            data[name][rng.random(sum(self.lengths)) < 1 / 8] = np.nan
        if self.outlier:
            data["o"][self.lengths[0] // 2] = self.outlier
        return data


def profile(size, loop):
    """Return a chain that stays, moves on, or skips through silent states that can restart."""
    step = np.eye(size, k=1)
    allowed = np.block([[np.eye(size) + step, step], [step, step]]) > 0
    allowed[-1, :size] = allowed[size // 2, size - 3] = True
    allowed[-3, -9] = loop
    return dagmm.Categorical(2 * size, allowed=allowed, silent=range(size, 2 * size))


DURATIONS = """
a[t] = a[t-1] if b[t-1] > 0 else P(a[t] | a[t-1])
b[t] = b[t-1] - 1 if b[t-1] > 0 else P(b[t] | a[t])
"""
LEVELS = {"mean": np.arange(85.0).reshape(17, 5), "cov": np.ones((17, 5))}
CASES = {
    "dense chains": Case(
        TWO_CHAINS,
        {"a": 9, "b": 5, "o": dagmm.GaussianMixture(2)},
        (scores, steps, filtered, smoothed, pairs, decoded, drawn, counts),
        {"lanes abreast", "scaled numbers", "quadratic densities", "quadratic sums", "a team"},
    ),
    "a large table": Case(
        TWO_CHAINS,
        {"a": 33, "b": 5, "o": dagmm.Poisson()},
        (decoded, counts),
        {"sums side by side", "several vector tiles", "a family's own densities"},
        gaps=("o",),
    ),
    "a chain that drives an observed one": Case(
        "P(a[t] | a[t-1]) P(u[t] | u[t-1], a[t]) P(o[t] | a[t])",
        {"a": 33, "u": 5, "o": 9},
        (smoothed, counts),
        {"lanes abreast", "counts as outer products", "a team"},
        hidden=("a",),
        gaps=("o",),
    ),
    "a band": Case(
        TWO_CHAINS,
        {"a": 17, "b": 5, "o": 9},
        (filtered, smoothed, decoded, drawn, counts),
        {"lanes in turn", "sparse tiles", "sparse counts", "scaled numbers"},
        params={A_MOVES: band(17, 2)},
        gaps=("o",),
    ),
    "gaps in a parent": Case(
        "P(a[t] | a[t-1]) P(b[t] | b[t-1], o[t-1]) P(o[t] | a[t], b[t])",
        {"a": 17, "b": 5, "o": 3},
        (smoothed, decoded, counts),
        {"lanes in turn", "axes that open at gaps"},
        params={A_MOVES: band(17, 2)},
        gaps=("o",),
        decoded=("a", "b", "o"),
    ),
    "a static variable and a summed one": Case(
        "P(c) P(a[t] | a[t-1], c) P(b[t] | a[t]) P(o[t] | b[t], c)",
        {"c": 5, "a": 9, "b": 17, "o": 5},
        (decoded, counts),
        {"one lane", "sums among maxima"},
        hidden=("a", "b", "c"),
        lengths=(37, 5),
        decoded=("a", "c"),
    ),
    "states far behind": Case(
        TWO_CHAINS,
        {"a": 17, "b": 5, "o": dagmm.Gaussian()},
        (counts,),
        {"lanes in turn", "separate exponents", "sparse tiles", "sparse counts"},
        params={A_MOVES: band(17, 2, wraps=False), "P(o[t] | a[t], b[t])": LEVELS},
        outlier=500,
    ),
    "dense states far behind": Case(
        "P(a[t] | a[t-1]) P(o[t] | a[t])",
        {"a": dagmm.Categorical(5, end=[1, 0, 1, 0, 1]), "o": dagmm.Gaussian()},
        (steps, smoothed, pairs, decoded, counts),
        {"lanes abreast", "separate exponents", "a rerun after underflow", "a team"},
        hidden=("a",),
        params={
            A_MOVES: band(5, 4, wraps=False),
            "P(o[t] | a[t])": {"mean": range(5), "cov": [1] * 5},
        },
        outlier=500,
    ),
    "a sum among maxima, abreast": Case(
        "P(a[t] | a[t-1]) P(b[t] | a[t], a[t-1]) P(o[t] | b[t])",
        {"a": 5, "b": 9, "o": 5},
        (decoded, counts),
        {"lanes abreast", "sums among maxima"},
        decoded=("a",),
    ),
    "a huge value": Case(
        TWO_CHAINS,
        {"a": 17, "b": 5, "o": dagmm.Gaussian()},
        (smoothed, filtered, drawn),
        {"limbs", "sparse tiles"},
        params={A_MOVES: band(17, 2, wraps=False), "P(o[t] | a[t], b[t])": LEVELS},
        outlier=1e12,
    ),
    "many outputs": Case(
        "P(a[t] | a[t-1]) P(o[t] | a[t]) " + " ".join(f"P({name}[t] | a[t])" for name in "uvwxy"),
        {"a": 9, "o": 5, "u": 3, "v": 17, "w": dagmm.Poisson()}
        | dict.fromkeys("xy", dagmm.Gaussian()),
        (scores, smoothed, decoded, counts),
        {"like tables merged", "counts of merged tables", "quadratic sums"},
        hidden=("a",),
        gaps=("o", "x"),
    ),
    "silent states": Case(
        "P(a[t] | a[t-1]) P(o[t] | a[t])",
        {"a": profile(43, loop=True), "o": dagmm.Gaussian()},
        (decoded, counts),
        {"trellis terms 8 by 8 that add", "trellis terms 1 by 1 that add", "trellis terms 8 by 8"}
        | {"a deep trellis", "separate exponents", "counts of arcs", "recorded choices"},
        hidden=("a",),
        lengths=(37, 5),
        outlier=90,
    ),
    "a chain of silent states": Case(
        "P(a[t] | a[t-1]) P(o[t] | a[t])",
        {"a": profile(43, loop=False), "o": 9},
        (counts,),
        {"trellis terms 8 by 8 in a chain", "scaled numbers"},
        hidden=("a",),
        lengths=(37, 5),
    ),
    "rules and gaps": Case(
        DURATIONS + "P(o[t] | a[t], b[t-1], o[t-1])",
        {"a": 3, "b": 45, "o": 3},
        (pairs, drawn),
        {"trellis terms 32 by 1", "trellis terms 1 by 32", "trellis terms 1 by 1"}
        | {"axes that open at gaps", "arcs chosen by weight", "a trellis crossed again"},
        lengths=(37, 5),
        gaps=("o",),
    ),
    "a long sequence of stays": Case(
        DURATIONS + "P(o[t] | a[t], b[t-1])",
        {"a": 3, "b": 45, "o": 9},
        (decoded,),
        {"trellis terms 32 by 32", "messages that change places", "recorded choices"},
        lengths=(3001,),
    ),
    "a long sequence that forgets": Case(
        TWO_CHAINS,
        {"a": 9, "b": 5, "o": dagmm.GaussianMixture(2)},
        (scores, steps, filtered, smoothed, decoded, drawn, counts),
        {"windows"},
        lengths=(3001,),
    ),
    "a long sequence for a team": Case(
        "P(a[t] | a[t-1]) P(o[t] | a[t])",
        {"a": 47, "o": dagmm.Gaussian()},
        (scores, smoothed, decoded, counts),
        {"windows", "a team"},
        hidden=("a",),
        lengths=(6001,),
    ),
    "a long sequence that never forgets": Case(
        TWO_CHAINS,
        {"a": 17, "b": 5, "o": dagmm.Gaussian()},
        (smoothed, decoded),
        {"one lane", "checkpoints", "a rerun after underflow", "separate exponents"},
        params={A_MOVES: band(17, 2, wraps=False), "P(o[t] | a[t], b[t])": LEVELS},
        lengths=(4201,),
        outlier=-500,
    ),
}

MODES = [*product(generator.VECTORS, [True], ["jit"]), ("avx2", True, "auto")]
MODES += product(generator.VECTORS, [False], ["jit"])


@cache
def by_einsum(name):
    case = CASES[name]
    data, options = case.data(), {"lengths": case.lengths, "engine": "einsum"}
    return data, [query(case.model(), data, case, **options) for query in case.queries]


@pytest.mark.parametrize(("vectors", "checked", "engine"), MODES)
@pytest.mark.parametrize("name", CASES)
def test_kernels_agree_with_einsum(name, vectors, checked, engine, patch):
    case, (data, answers) = CASES[name], by_einsum(name)
    generator.configure(patch, vectors, checked)
    if "a team" in case.paths:
        generator.form_teams(patch)
    elif len(case.lengths) == 1:
        generator.shorten_blocks(patch)
    generator.take_sizes_as_arguments(patch)
    taken = generator.watch_paths(patch)
    for query, expected in zip(case.queries, answers, strict=True):
        found = query(case.model(), data, case, lengths=case.lengths, engine=engine)
        for one, other in zip(found, expected, strict=True):
            assert_allclose(one, other, rtol=1e-9, atol=1e-10, err_msg=query.__name__)
    if engine == "jit":
        assert case.paths <= taken
    elif case.queries != (counts,) and "axes that open at gaps" not in case.paths:
        assert "sizes as arguments" in taken


def test_every_special_path_has_a_case():
    paths = {"sizes as arguments"}.union(*(case.paths for case in CASES.values()))
    assert paths == set(generator.PATHS)


@pytest.mark.parametrize("access", generator.ACCESSES)
def test_bounds_checks_catch_an_overrun_by_one(access, patch):
    generator.configure(patch, "avx512", checked=True)
    statement, span = generator.ACCESSES[access]
    run = generator.kernel_of(statement)
    assert run(0) == run(16 - span) == 0
    for index in (-1, 17 - span):
        with pytest.raises(IndexError):
            run(index)
