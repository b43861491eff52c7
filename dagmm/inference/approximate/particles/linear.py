"""The real unknowns that are linear and Gaussian once some labels are drawn.

Each particle then carries their mean and the root of their covariance, and takes one step of the
Kalman filter a row, in the case that its labels pick.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import takewhile
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dagmm.data.dataset import Dataset
from dagmm.definition import Definition
from dagmm.definition.reals import is_gaussian
from dagmm.engine import AUTO, Method
from dagmm.engine.kalman import Stacking
from dagmm.engine.kalman.switched import Stepping
from dagmm.errors import TooLarge, Unsupported
from dagmm.graph import Ref
from dagmm.inference.approximate.particles.cloud import LOGS, ArrayReader, Cloud
from dagmm.inference.approximate.particles.parts import Part
from dagmm.inference.linear.ahead import unsettled_by_the_past
from dagmm.inference.linear.switching import Switched, read_axes
from dagmm.inference.submodels import submodel
from dagmm.support.arrays import Floats, ravel
from dagmm.support.disjoint import linked
from dagmm.support.limits import check_entries

_MOST_CASES = 256  # joint labels of the switches, each of which takes a copy of the data


class Layout(NamedTuple):
    """The lines of a linear part: the carried means, their root, and then what is shown.

    Attributes:
        names: the variables whose factors it has.
        carried: how many numbers go on from row to row.
        shown: each shown variable, its first place among a row's unknowns, and its size.
    """

    names: frozenset[str]
    carried: int
    shown: tuple[tuple[str, int, int], ...]

    @property
    def kept(self) -> int:
        """How many lines offspring inherit."""
        return self.carried * (1 + self.carried)

    def first(self, name: str | None = None) -> int:
        """Return the line of a variable's means, which its covariances follow; or else the end."""
        before = takewhile(lambda own: own[0] != name, self.shown)
        return self.kept + sum(size * (1 + size) for *_, size in before)


class Switching:
    """The linear part with these real unknowns and `names`, which are they and their children."""

    def __init__(
        self,
        definition: Definition,
        data: Dataset,
        part: Part,
        names: frozenset[str],
        shown: Collection[str],
    ) -> None:
        model, own = submodel(definition, data, names)
        unknown = names.intersection(part.unknown)
        labels = [name for name in part.unknown if definition.families[name].discrete]
        axes = read_axes(model.template, names, labels)
        cases = prod(definition.size(axis.name) for axis in axes)
        check_entries(cases, "The cases of the switches", "Use fewer.", _MOST_CASES)
        self._switched = switched = Switched(model, own, axes, unknown)
        if switched.part.names != names or unsettled_by_the_past(switched.part, model):
            raise Unsupported("The linear part looks ahead.")
        self.plan = plan = Stacking.of(switched.part.step, wanted := sorted(unknown & {*shown}))
        self._system = switched.system(plan, switched.linear(model, AUTO).chain)
        places = (plan.shown[plan.step.axes[name]] for name in wanted)
        spans = tuple(
            (n, at.start, at.stop - at.start) for n, at in zip(wanted, places, strict=True)
        )
        self.layout = Layout(names, plan.count(plan.carried), spans)

    def stepper(
        self, cloud: Cloud, first: int, reader: Callable[[Cloud, int], ArrayReader], method: Method
    ) -> Callable[[Cloud, int], None]:
        """Return what takes all the particles through a row. Their lines start at `first`."""
        switched, rows = self._switched, np.zeros(cloud.count, np.int64)
        refs = [axis.ref for axis in switched.axes]
        own = {
            "memory": cloud.arguments["memory"],
            "picked": rows,
            "bounds": np.array([0, len(rows)]),
        }
        own["places"] = np.array([first, cloud.arguments["pitch"]])
        steps = cloud.count * cloud.data.rows
        walk = _Steps.walker(self._system, own, self.layout[1:], steps, method.exact.repeated(1))

        def step(cloud: Cloud, row: int) -> None:
            parents = reader(cloud, row)
            cases = ravel([parents[ref].clip(0) for ref in refs], switched.sizes, rows.shape)
            rows[:] = switched.offsets[switched.phases[row]][cases] + row
            walk()

        return step

    def moments(self, lines: Floats, name: str) -> tuple[Floats, Floats]:
        """Return a shown variable's means and variances, (D, particles), from the part's lines."""
        size, first = self.plan.size(name), self.layout.first(name)
        return lines[first : first + size], lines[first + size :][: size**2 : size + 1]

    def draws(self, lines: Floats, rng: np.random.Generator) -> dict[Ref, Floats]:
        """Return one draw for each particle of the values that later rows read, (particles, D)."""
        size, positions = self.layout.carried, {a: r for r, a in self.plan.step.copies.items()}
        roots = lines[size : self.layout.kept].reshape(size, size, -1)
        drawn = lines[:size] + (roots * rng.standard_normal(roots.shape[1:])).sum(1)
        return {
            positions.get(axis, axis.ref): drawn[at].T for axis, at in self.plan.carried.items()
        }


def linear_part(
    definition: Definition, data: Dataset, part: Part, shown: Collection[str]
) -> Switching | None:
    """Return the most of a part's real unknowns that a Kalman filter can take, if there are any."""
    reals = [name for name in part.unknown if not definition.families[name].discrete]
    factors = [factor for factor in definition.template.written if factor.name in part.names]
    touching = [{f.name, *own} for f in factors if (own := {r.name for r in f.refs} & {*reals})]
    found, names = None, frozenset[str]()
    for group in linked(part.names, touching):
        if {*group} & {*reals} and all(is_gaussian(definition.families[name]) for name in group):
            with suppress(Unsupported, TooLarge):
                found = Switching(definition, data, part, names.union(group), shown)
                names = found.layout.names
    return found


class _Steps(Stepping):
    """Takes each particle through its `picked` row of the copies."""

    def walk(self, sequences: Any) -> None:
        m, a, (size, shown) = self.m, self.a, self.settings
        root, mean = m.space("own_root", size, size), m.space("own_mean", size)
        first, pitch = a.places[0], a.places[1]
        for particle in m.range(0, a.bounds[1]):
            at = first * pitch + particle
            for i in m.range(0, size):
                mean[i] = a.memory[at + i * pitch]
                for j in m.range(0, size):
                    root[i, j] = a.memory[at + ((i + 1) * size + j) * pitch]
            score = self.step(a.picked[particle], root, mean)
            a.memory[LOGS * pitch + particle] = a.memory[LOGS * pitch + particle] + score
            for i in m.range(0, size):
                a.memory[at + i * pitch] = self.mean[i]
                for j in m.range(0, size):
                    a.memory[at + ((i + 1) * size + j) * pitch] = self.root[i, j]
            line = size * (1 + size)
            for _, start, count in shown:
                for i in m.range(0, count):
                    a.memory[at + (line + i) * pitch] = self.mean[start + i]
                    for j in m.range(0, count):
                        cov = m.total(self.loadings[start + i] * self.loadings[start + j])
                        a.memory[at + (line + (i + 1) * count + j) * pitch] = cov
                line += count * (1 + count)
