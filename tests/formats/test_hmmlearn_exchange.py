"""Models keep their scores on the way to and from hmmlearn."""

import numpy as np
import pytest
from hmmlearn import hmm, vhmm

import dagmm
from tests.worked_example import HMM

RNG = np.random.default_rng(0)
REALS, COUNTS = RNG.normal(size=(90, 3)) @ RNG.normal(size=(3, 3)), RNG.poisson(2, (90, 3))
LENGTHS = [50, 39, 1]
CASES = {
    "categorical": (hmm.CategoricalHMM, {}, COUNTS[:, :1]),
    "poisson": (hmm.PoissonHMM, {}, COUNTS),
    "multinomial": (hmm.MultinomialHMM, {}, COUNTS + 1),
    "fixed trials": (hmm.MultinomialHMM, {"n_trials": 5}, RNG.multinomial(5, [0.2, 0.8], 90)),
    "one count": (hmm.PoissonHMM, {}, COUNTS[:, :1]),
    **{
        f"{kind.__name__} {form} {size}": (kind, {"covariance_type": form, **more}, REALS[:, :size])
        for kind, more in [(hmm.GaussianHMM, {}), (hmm.GMMHMM, {"n_mix": 2})]
        for form in ("diag", "full", "spherical", "tied")
        for size in (1, 3)
    },
}


@pytest.mark.parametrize(("kind", "options", "data"), CASES.values(), ids=CASES)
def test_there_and_back(kind, options, data):
    theirs = kind(2, n_iter=2, random_state=0, **options).fit(data, LENGTHS)
    ours = dagmm.from_hmmlearn(theirs)
    back = ours.to_hmmlearn()
    expected = pytest.approx(theirs.score(data, LENGTHS), rel=1e-11)
    assert ours.log_likelihood(data, lengths=LENGTHS) == expected
    assert back.score(data, LENGTHS) == expected
    assert type(back) is kind
    best = theirs.decode(data, LENGTHS)[0]
    assert ours.decode(data, lengths=LENGTHS).log_prob == pytest.approx(best, rel=1e-11)
    if kind is hmm.GaussianHMM:
        assert back.covariance_type == theirs.covariance_type


@pytest.mark.parametrize(
    "family", [dagmm.Gaussian(), dagmm.GaussianMixture(2, covariance="full"), dagmm.Poisson()]
)
def test_scalars_and_other_names_are_exported(family):
    model = dagmm.Model(
        "P(x[t] | z[t]) P(z[t] | z[t-1])", {"z": list("abc"), "x": family}
    ).randomize(0)
    score = model.to_hmmlearn().score(COUNTS[:, :1])
    assert score == pytest.approx(model.log_likelihood(COUNTS[:, 0]), rel=1e-11)


@pytest.mark.parametrize(
    ("formula", "variables", "message"),
    [
        ("P(s[t] | s[t-1], o[t-1]) P(o[t] | s[t])", {"s": 2, "o": 2}, "only standard HMMs"),
        (f"{HMM} P(o[0] | s[0])", {"s": 2, "o": 2}, "only standard HMMs"),
        (HMM, {"s": dagmm.Categorical(2, end=[1]), "o": 2}, "no end states"),
        (HMM, {"s": 2, "o": dagmm.Gamma()}, "no Gamma"),
    ],
)
def test_what_hmmlearn_cannot_hold_is_refused(formula, variables, message):
    with pytest.raises(dagmm.Unsupported, match=message):
        dagmm.Model(formula, variables).randomize(0).to_hmmlearn()


def test_what_cannot_be_imported_is_refused():
    with pytest.raises(dagmm.ParameterError, match="Fit it"):
        dagmm.from_hmmlearn(hmm.GaussianHMM(2))
    with pytest.raises(dagmm.Unsupported, match="a VariationalGaussianHMM"):
        dagmm.from_hmmlearn(vhmm.VariationalGaussianHMM(2))
