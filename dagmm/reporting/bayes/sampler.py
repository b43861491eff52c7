"""The posterior as a density that nutpie's NUTS can sample."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dagmm.data import Dataset
from dagmm.data.dataset import weighted_rows
from dagmm.definition import Definition
from dagmm.definition.parameters.shapes import require_set
from dagmm.engine import Method
from dagmm.errors import ParameterError, Unsupported
from dagmm.families.coordinates import ascend
from dagmm.inference.scoring import counted as counted_sequences
from dagmm.learning.assessment.errors import n_parameters
from dagmm.learning.direct import unpenalised
from dagmm.learning.run import MAX_ITER
from dagmm.reporting.bayes.alignment import aligned_points
from dagmm.reporting.bayes.priors import WIDTH, Priors
from dagmm.reporting.links import LinkSpace
from dagmm.support.arguments import check_count, generator
from dagmm.support.arrays import Floats
from dagmm.support.extras import require_extra
from dagmm.support.limits import check_entries

_MOST_PARAMETERS = 2048  # the curvature at the mode takes a pass for each, and is decomposed
_MODE_STEPS, _MODE_GAIN = 200, 1e-3  # the mode only centres the sampler, so it may be rough
_STEP = 1e-4  # of the differences that give the curvature, in about standard deviations
_STATISTICS = ("diverging", "energy", "logp", "n_steps", "step_size")


class Effort(NamedTuple):
    draws: int
    chains: int
    warm_up: int


class Sampled(NamedTuple):
    """Draws as points, (chains, draws, coordinates), and the sampler's statistics of each.

    Attributes:
        asked: how many were asked for. The chains are of one length, so they may hold a few more.
    """

    space: LinkSpace
    points: Floats
    statistics: Mapping[str, np.ndarray]
    asked: int


def sample(
    definition: Definition,
    dataset: Dataset,
    priors: Mapping[Any, Any] | None,
    effort: Effort,
    seed: Any,
    backend: Method,
) -> Sampled:
    """Run the chains from around the mode nearest to the present parameters."""
    require_extra("bayes", "A posterior")
    for name, count in effort._asdict().items():
        check_count(name, count, 1)
    rng, density = generator(seed), Density(definition, dataset, priors, backend)
    length = -(-effort.draws // effort.chains)
    check_entries(length * effort.chains * density.space.size, "The draws", "Ask for fewer.")
    density.centre()
    trace = _run(density, effort._replace(draws=length), int(rng.integers(2**63)))
    points = density.mode + trace.posterior["point"].to_numpy() @ density.root.T
    if density.priors.exchangeable:
        points = aligned_points(density.space, points, density.mode)
    statistics = {name: trace.sample_stats[name].to_numpy() for name in _STATISTICS}
    return Sampled(density.space, points, statistics, effort.draws)


class Density:
    """The log posterior and its gradient, at the links `mode + root @ point`."""

    def __init__(
        self,
        definition: Definition,
        dataset: Dataset,
        priors: Mapping[Any, Any] | None,
        backend: Method,
    ) -> None:
        require_set(definition, definition.template.usual_factors)
        if definition.theta is not None:
            raise Unsupported(
                "This model's parameters follow from the theta of `maximize`, which has no prior. "
                "Assign them to a model of the same formula to sample them freely."
            )
        remedy = "Tie or freeze some parameters."
        check_entries(n_parameters(definition), "A posterior draw", remedy, _MOST_PARAMETERS)
        dataset = counted_sequences(dataset)
        problem, start = unpenalised(definition, dataset, backend.repeated(MAX_ITER))
        self.space = LinkSpace(problem, problem.evaluate(start))
        if not self.space.size:
            raise ParameterError("Nothing is free to draw. Fit with freeze=[] to free it all.")
        self.priors = Priors(self.space, priors)
        self.mode = self.priors.start
        self.root = np.diag(
            self.priors.units / np.sqrt(1 + weighted_rows(dataset) / self.space.size)
        )

    @np.errstate(all="ignore")
    def __call__(self, point: Floats) -> tuple[float, Floats]:
        links = self.mode + self.root @ point
        height, slope = self.space.objective(links)
        prior, pull = self.priors(links)
        return height + prior, (slope + pull) @ self.root

    def centre(self) -> None:
        """Move the origin to the mode, and scale the axes so that the curvature there is one."""
        top, _ = ascend(self, self.space.size, _MODE_STEPS, _MODE_GAIN)
        self.mode = self.mode + self.root @ top
        slope = self(np.zeros(len(top)))[1]
        curvature = np.array([slope - self(step)[1] for step in _STEP * np.eye(len(top))]) / _STEP
        sizes, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        least = np.min(self.root.diagonal() / (WIDTH * self.priors.units)) ** 2  # the prior's own
        # The symmetric root keeps each axis near a parameter, whose skew tuning can then allow for.
        self.root = self.root @ (axes / np.sqrt(np.maximum(abs(sizes), least))) @ axes.T


def _run(density: Density, effort: Effort, seed: int) -> Any:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    size = density.space.size
    compiled = from_pyfunc(
        size,
        lambda: density,
        lambda *_: lambda point: {"point": point.copy()},
        [np.dtype(float)],
        [(size,)],
        ["point"],
        make_initial_point_fn=lambda own: np.random.default_rng(own).uniform(-1, 1, size),
    )
    running = nutpie.sample(
        compiled,
        draws=effort.draws,
        tune=effort.warm_up,
        chains=effort.chains,
        cores=1,  # the density holds the interpreter, and a large pass uses all the cores itself
        seed=seed,
        save_warmup=False,
        progress_bar=False,
        blocking=False,  # or else an interrupt would pass for a shorter run
    )
    try:
        return running.wait()
    except BaseException:
        running.cancel()
        raise
