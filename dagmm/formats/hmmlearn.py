"""Exchange with hmmlearn's categorical, Gaussian, mixture, Poisson and multinomial models."""

from __future__ import annotations

from typing import Any

import numpy as np

from dagmm.errors import ParameterError, Unsupported
from dagmm.families import Categorical, Family, Gaussian, GaussianMixture, Multinomial, Poisson
from dagmm.formats.standard import EMISSION, Standard, components, standard_parts
from dagmm.model import Model
from dagmm.support.arrays import Floats
from dagmm.support.extras import require_extra


def from_hmmlearn(hmm: Any) -> Model:
    """Return a model of states `s` and outputs `o` with the scores of an hmmlearn model."""
    try:
        output, emission = _import_output(hmm)
        start, moves = hmm.startprob_, hmm.transmat_
    except AttributeError as error:
        raise ParameterError(
            f"This {type(hmm).__name__} lacks parameters ({error}). Fit it, or set them, first."
        ) from None
    model = Standard(Categorical(hmm.n_components), start, moves, output, emission).model()
    if type(output) is Gaussian and hmm.covariance_type == "tied":
        model.tie(EMISSION, parameter="cov", across="s")
    return model


def to_hmmlearn(model: Model) -> Any:
    """Return the hmmlearn model with the same scores. Its labels are places in `model.labels`."""
    parts = standard_parts(model, "hmmlearn")
    if any(getattr(family, "end", None) is not None for family in (parts.states, parts.output)):
        raise Unsupported(
            "hmmlearn has no end states, so its scores would differ. Leave `end` out."
        )
    kind, options, fitted = _export_output(model, parts)
    hmm = getattr(_hmmlearn(), kind)(len(parts.start), init_params="", **options)
    for name, value in {"startprob_": parts.start, "transmat_": parts.moves, **fitted}.items():
        setattr(hmm, name, np.array(value) if np.ndim(value) else value)
    return hmm


def _hmmlearn() -> Any:
    require_extra("hmmlearn", "Exchange with hmmlearn")
    from hmmlearn import hmm

    return hmm


def _import_output(hmm: Any) -> tuple[Family, dict[str, Floats]]:
    """Return the family and the parameters of an hmmlearn model's output."""
    library = _hmmlearn()
    if isinstance(hmm, library.CategoricalHMM):
        return Categorical(np.shape(hmm.emissionprob_)[-1]), {"table": hmm.emissionprob_}
    if isinstance(hmm, library.PoissonHMM):
        return Poisson(), {"rate": hmm.lambdas_}
    if isinstance(hmm, library.MultinomialHMM):
        # An array holds the totals of the training rows, which are no part of the model.
        trials = int(hmm.n_trials) if isinstance(hmm.n_trials, int | float | np.number) else None
        return Multinomial(trials=trials), {"p": hmm.emissionprob_}
    if not isinstance(hmm, library.GaussianHMM | library.GMMHMM):
        raise Unsupported(
            f"Cannot import a {type(hmm).__name__}. Give hmmlearn's CategoricalHMM, GaussianHMM, "
            "GMMHMM, PoissonHMM or MultinomialHMM."
        )
    mixture = isinstance(hmm, library.GMMHMM)
    # GaussianHMM's public `covars_` expands to full matrices, and wrongly after a spherical fit.
    mean, cov = np.asarray(hmm.means_), np.asarray(hmm.covars_ if mixture else hmm._covars_)
    covariance = hmm.covariance_type
    if covariance == "tied":
        covariance, cov = "full", np.repeat(np.expand_dims(cov, -3), mean.shape[-2], axis=-3)
    elif covariance == "spherical":
        cov = cov.reshape(*mean.shape[:-1], -1)[..., 0]
    if not mixture:
        return Gaussian(covariance=covariance), {"mean": mean, "cov": cov}
    family = GaussianMixture(hmm.n_mix, covariance=covariance)
    return family, {"weight": hmm.weights_, "mean": mean, "cov": cov}


def _export_output(model: Model, parts: Standard) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return hmmlearn's class, the arguments to make it with, and the attributes to set."""
    if type(parts.output) is Categorical:
        table = parts.emission["table"]
        return "CategoricalHMM", {"n_features": table.shape[1]}, {"emissionprob_": table}
    if type(parts.output) is Poisson:
        rates = parts.emission["rate"].reshape(len(parts.start), -1)
        return "PoissonHMM", {}, {"n_features": rates.shape[1], "lambdas_": rates}
    if type(parts.output) is Multinomial:
        shares, trials = parts.emission["p"], parts.output.trials
        # hmmlearn wants trials set, but scores a row by its total. With none, it will not sample.
        options = {"n_trials": trials if isinstance(trials, int) else np.empty(0, int)}
        return "MultinomialHMM", options, {"n_features": shares.shape[1], "emissionprob_": shares}
    if type(parts.output) not in (Gaussian, GaussianMixture):  # a subclass has its own density
        raise Unsupported(
            f"hmmlearn has no {type(parts.output).__name__} output. Use model.save(path)."
        )
    weight, mean, cov = components(parts)
    output: Any = parts.output
    covariance = output.covariance
    cov = cov[..., 0] if covariance == "spherical" else cov
    fitted: dict[str, Any] = {"n_features": mean.shape[-1]}
    if isinstance(parts.output, GaussianMixture):
        sizes = {"n_mix": weight.shape[1], "covariance_type": covariance}
        return "GMMHMM", sizes, fitted | {"weights_": weight, "means_": mean, "covars_": cov}
    cov = cov[:, 0]
    if covariance == "full" and _shares_covariance(model):
        covariance, cov = "tied", cov[0]
    fitted |= {"means_": mean[:, 0], "covars_": cov}
    return "GaussianHMM", {"covariance_type": covariance}, fitted


def _shares_covariance(model: Model) -> bool:
    ties = model.definition.ties
    return any(tie.parameter == "cov" and tie.across and tie.states is None for tie in ties)
