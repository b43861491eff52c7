"""Each library's fastest way to score, smooth, decode and take one EM step on a `Problem`.

A contender returns a function for each task. It converts the data, waits for the result and returns
it as NumPy values: a log-likelihood (for EM, the one before the step), probabilities, or a path.
"""

import logging
from copy import deepcopy

import numpy as np

from tests.benchmarks.problems import COMPONENTS, LETTERS

TASKS = ("likelihood", "smooth", "decode", "em")


def dagmm_calls(problem):
    model = problem.model()
    many = len(problem.lengths) > 1
    if problem.output == "letters":
        data, options = (problem.frame, {"by": "id"}) if many else (problem.frame[["o"]], {})
    else:
        data, options = problem.values, {"lengths": problem.lengths} if many else {}

    def em():
        return model.copy().fit(data, max_iter=1, tol=0, prior=0, **options).report.history[0]

    return {
        "likelihood": lambda: model.log_likelihood(data, **options),
        "smooth": lambda: model.smooth(data, **options)["s"],
        "decode": lambda: model.decode(data, **options)["s"],
        "em": em,
    }


def hmmlearn_calls(problem, implementation="scaling"):
    from hmmlearn import hmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    options = {"implementation": implementation, "init_params": "", "n_iter": 1}
    emission = problem.emission
    if "table" in emission:
        model = hmm.CategoricalHMM(problem.states, n_features=len(LETTERS), **options)
        model.emissionprob_ = emission["table"]
    elif problem.output == "mixture":
        model = hmm.GMMHMM(problem.states, COMPONENTS, **options)
        model.weights_, model.means_ = emission["weight"], emission["mean"]
        model.covars_ = emission["cov"]
        model._init = lambda *_: None  # it would run k-means, though nothing is initialised
    else:
        model = hmm.GaussianHMM(
            problem.states, "full" if problem.output == "full" else "diag", **options
        )
        model.means_, model.covars_ = emission["mean"], emission["cov"]
    model.startprob_, model.transmat_ = problem.start, problem.transition

    def data():
        values, lengths = problem.arrays()
        return values.reshape(len(values), -1), lengths

    return {
        "likelihood": lambda: model.score(*data()),
        "smooth": lambda: model.predict_proba(*data()),
        "decode": lambda: model.predict(*data()),
        "em": lambda: deepcopy(model).fit(*data()).monitor_.history[0],
    }


def dynamax_calls(problem):
    """Its inference functions, jitted and mapped over sequences padded to one length.

    Padding leaves likelihoods and posteriors exact. It changes the ends of best paths and the
    transition counts, which is let pass, since exact handling would only slow it down.
    """
    import jax

    jax.config.update("jax_enable_x64", True)
    import jax.numpy as jnp
    from dynamax import hidden_markov_model as hmm
    from jax.scipy.special import logsumexp

    chain = jnp.array(problem.start), jnp.array(problem.transition)
    given = {name: jnp.array(value) for name, value in problem.emission.items()}

    def gaussians(x):
        gaps = x.reshape(len(x), *[1] * (given["mean"].ndim - 1), -1) - given["mean"]
        if problem.output != "full":
            return -0.5 * (gaps**2 / given["cov"] + jnp.log(2 * jnp.pi * given["cov"])).sum(-1)
        squares = jnp.einsum("tkd,kde,tke->tk", gaps, jnp.linalg.inv(given["cov"]), gaps)
        return -0.5 * (squares + jnp.linalg.slogdet(2 * jnp.pi * given["cov"])[1])

    def log_densities(x, inside):
        if "table" in given:
            logs = jnp.log(given["table"]).T[x]
        elif "weight" in given:
            logs = logsumexp(gaussians(x) + jnp.log(given["weight"]), axis=-1)
        else:
            logs = gaussians(x)
        return logs * inside[:, None]

    def e_step(x, inside):
        found = hmm.hmm_two_filter_smoother(*chain, log_densities(x, inside))
        weights = found.smoothed_probs * inside[:, None]
        if "table" in given:
            sums = [weights.T @ jax.nn.one_hot(x, len(LETTERS))]
        else:
            if "weight" in given:
                parts = jax.nn.softmax(gaussians(x) + jnp.log(given["weight"]))
                weights = (weights[..., None] * parts).reshape(len(x), -1)
            squares = x[:, :, None] * x[:, None] if problem.output == "full" else x**2
            sums = [weights.sum(0), weights.T @ x, weights.T @ squares.reshape(len(x), -1)]
        return found.marginal_loglik, found.initial_probs, found.trans_probs, sums

    def call(function, finish, total=False):
        many = len(problem.lengths) > 1
        mapped = jax.vmap(function) if many else function
        summed = (lambda *a: jax.tree.map(lambda x: x.sum(0), mapped(*a))) if many else mapped
        jitted = jax.jit(summed if total else mapped)

        def run():
            values, lengths = problem.arrays()
            if not many:
                inside = np.ones(len(values), bool)
                return finish(jax.block_until_ready(jitted(values, inside)), slice(None))
            inside = np.arange(lengths.max()) < lengths[:, None]
            if lengths.min() == lengths.max():
                batch = values.reshape(*inside.shape, *values.shape[1:])
                return finish(jax.block_until_ready(jitted(batch, inside)), None)
            padded = np.zeros((*inside.shape, *values.shape[1:]), values.dtype)
            padded[inside] = values
            return finish(jax.block_until_ready(jitted(padded, inside)), inside)

        return run

    def on_densities(function, part):
        return lambda x, inside: part(function(*chain, log_densities(x, inside)))

    def rows(result, inside):
        result = np.asarray(result)
        return result.reshape(-1, *result.shape[2:]) if inside is None else result[inside]

    likelihood = on_densities(hmm.hmm_filter, lambda found: found.marginal_loglik)
    return {
        "likelihood": call(likelihood, lambda result, _: float(result), total=True),
        "smooth": call(on_densities(hmm.hmm_smoother, lambda found: found.smoothed_probs), rows),
        "decode": call(on_densities(hmm.hmm_posterior_mode, lambda path: path), rows),
        "em": call(e_step, lambda result, _: float(result[0]), total=True),
    }


def pomegranate_calls(problem):
    """Its dense model in float64, with the sequences of each length as one batch."""
    import torch
    from pomegranate import distributions, gmm, hmm

    torch.set_default_dtype(torch.float64)
    given = {name: torch.tensor(value) for name, value in problem.emission.items()}
    kind = "full" if problem.output == "full" else "diag"

    def emission(k):
        if "table" in given:
            return distributions.Categorical(given["table"][k][None])
        if "weight" not in given:
            return distributions.Normal(given["mean"][k], given["cov"][k], kind)
        pairs = zip(given["mean"][k], given["cov"][k], strict=True)
        parts = [distributions.Normal(mean, cov, kind) for mean, cov in pairs]
        return gmm.GeneralMixtureModel(parts, given["weight"][k])

    model = hmm.DenseHMM(
        [emission(k) for k in range(problem.states)],
        torch.tensor(problem.transition),
        torch.tensor(problem.start),
        torch.full((problem.states,), 1 / problem.states),
        inertia=1.0,
        check_data=False,
    )
    end_weight = len(problem.lengths) * np.log(problem.states)

    def batches():
        values, lengths = problem.arrays()
        starts = np.cumsum(lengths) - lengths
        for length in np.unique(lengths):
            rows = starts[lengths == length, None] + np.arange(length)
            yield rows, torch.tensor(values[rows].reshape(*rows.shape, -1))

    def by_row(function, *shape):
        def run():
            result = np.empty((len(problem.values), *shape))
            for rows, batch in batches():
                result[rows] = function(batch).numpy()
            return result

        return run

    def total(function):
        return lambda: sum(float(function(batch).sum()) for _, batch in batches()) + end_weight

    def em():
        score = total(model.summarize)()
        model._reset_cache()
        return score

    return {
        "likelihood": total(model.log_probability),
        "smooth": by_row(model.predict_proba, problem.states),
        "decode": by_row(model.viterbi),
        "em": em,
    }


PEERS = {"hmmlearn": hmmlearn_calls, "dynamax": dynamax_calls, "pomegranate": pomegranate_calls}
