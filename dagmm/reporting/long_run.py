"""What a chain does in the long run: its share of time in each label, and its mean stays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from dagmm.definition import Definition
from dagmm.definition.parameters.shapes import require_set
from dagmm.definition.regressions import log_table
from dagmm.definition.tables import entries_of
from dagmm.errors import ParameterError, Unsupported
from dagmm.graph import Factor, Node, Ref
from dagmm.potentials.entries import Entries, product
from dagmm.reporting.covariates import Settings, needed_values, plain_at, read_settings
from dagmm.support.arrays import Floats, Ints
from dagmm.support.balance import equilibrium
from dagmm.support.joins import numbered
from dagmm.support.wording import choices, show


def stationary(definition: Definition, name: str, given: Any) -> Floats:
    """Return what `Model.stationary` does."""
    settings = _settings(definition, name, given)
    return shares(definition, name, settings)[0 if settings.single else ...]


def dwell(definition: Definition, name: str, given: Any) -> Floats:
    """Return what `Model.dwell` does."""
    settings = _settings(definition, name, given)
    return stays(definition, name, settings)[0 if settings.single else ...]


def shares(definition: Definition, name: str, settings: Settings) -> Floats:
    """Return the long-run probabilities at each row of the settings."""
    if (rates := _rates(definition, name, settings)) is None:
        return np.array([chain.shares() for chain in _chains(definition, name, settings)])
    leaving = rates.sum(-1, keepdims=True)
    fastest = 2 * leaving.max(1, keepdims=True) + ~leaving.any(1, keepdims=True)
    return _balance((rates + np.eye(rates.shape[-1]) * (fastest - leaving)) / fastest, name)


def _balance(moves: Any, name: str) -> Floats:
    try:
        return equilibrium(moves, name)
    except ParameterError:
        raise ParameterError(
            f"{name!r} has separate closed groups of states, so where it ends up depends on where "
            "it starts. Use forecast for that."
        ) from None


@np.errstate(divide="ignore", invalid="ignore")
def stays(definition: Definition, name: str, settings: Settings) -> Floats:
    """Return the mean stays at each row of the settings."""
    if (rates := _rates(definition, name, settings)) is None:
        return np.array([chain.stays() for chain in _chains(definition, name, settings)])
    return 1 / rates.sum(-1)


def _settings(definition: Definition, name: str, given: Any) -> Settings:
    template = definition.template
    timed = [n for n in template.modelled if n not in template.statics]
    timed = [n for n in timed if definition.families[n].discrete]
    if not isinstance(name, str) or name not in timed:
        raise ParameterError(
            f"{show(name)} is no discrete variable that changes with time. {choices(name, timed)}"
        )
    ancestors = template.ancestors([name])
    refs = (r for f in template.written if f.name in ancestors for r in f.parents if r.name != name)
    return read_settings(definition, given, dict.fromkeys(refs))


def _rates(definition: Definition, name: str, settings: Settings) -> Floats | None:
    """Return (rows, K, K) chances or rates of a change, if they follow from one label alone."""
    main, before = definition.template.main_factor(name), Ref(name, -1, True)
    others = [
        ref for ref in main.parents if ref != before and definition.families[ref.name].discrete
    ]
    structured = main.rule or main in definition.sparse or name in definition.silent
    if structured or before not in main.given or any(settings.of(ref) is None for ref in others):
        return None
    _require_normalized(definition, name)
    found = plain_at(definition, main, settings)
    if (moves := found.get("table", found.get("rate"))) is None or found.keys() - {"table", "rate"}:
        return None
    if moves.ndim != len(parents := definition.discrete_parents(main)) + 2:
        return None
    moves = np.moveaxis(moves, 1 + parents.index(before), -2)
    moves = moves[(np.arange(settings.rows), *(settings.of(r) for r in parents if r != before))]
    return moves * (1 - np.eye(moves.shape[-1]))


def _require_normalized(definition: Definition, name: str) -> None:
    if not getattr(definition.families[name], "normalized", True):
        raise Unsupported(
            f"The moves of {name!r} are weights, so it has no long run. Normalise them."
        )


def _chains(definition: Definition, name: str, settings: Settings) -> Iterator[_JointChain]:
    return (_JointChain(definition, name, settings.row(row)) for row in range(settings.rows))


class _JointChain:
    """A variable's recent labels and those of its ancestors, as one sparse first-order chain."""

    def __init__(self, definition: Definition, name: str, settings: Settings) -> None:
        from scipy.sparse import csr_array

        self.definition, self.name, self.settings = definition, name, settings
        self.lags = self._lags()
        self.past = [Ref(n, -k, True) for n, lag in self.lags.items() for k in range(1, lag + 1)]
        now = [ref.shifted(1) for ref in self.past]
        tables = [self._table(definition.template.main_factor(n)) for n in self.lags]
        moves = product(tables, {*self.past, *now}).spread(self._sizes(self.past))
        count = len(moves.weights)
        both = [np.append(moves.codes[ref], moves.codes[ref.shifted(1)]) for ref in self.past]
        numbers, firsts = numbered(both, 2 * count)
        self.states = Entries(dict(zip(self.past, both, strict=True)), np.ones(2 * count)).take(
            firsts
        )
        self.moves = csr_array((moves.weights, np.split(numbers, 2)), (len(firsts),) * 2)
        self.moves.eliminate_zeros()
        self.labels = self.states.codes[Ref(name, -1, True)]

    def shares(self) -> Floats:
        return self._by_label(_balance(self.moves, self.name))

    def stays(self) -> Floats:
        """Return the rows spent in each label over the times that it is left.

        A label that recurs is measured in the long run, and any other as the chain passes it.
        """
        from scipy.sparse import csgraph, eye_array, linalg

        listed, count = self.moves.tocoo(), len(self.labels)
        origins, targets = listed.coords
        changes = listed.data * (self.labels[origins] != self.labels[targets])
        groups = csgraph.connected_components(self.moves, connection="strong")[1]
        passing = np.isin(groups, groups[origins[groups[origins] != groups[targets]]])
        visits, leaving = np.zeros(count), np.bincount(origins, changes, count)
        for group in np.unique(groups[~passing]):
            own = groups == group
            visits[own] = equilibrium(self.moves[own][:, own], self.name)
        recurs = (self._by_label(visits) > 0)[self.labels]
        if (passing & ~recurs).any():
            system = eye_array(passing.sum()) - self.moves[passing][:, passing].T
            visits[passing] = linalg.spsolve(system.tocsc(), self._start()[passing])
            visits[passing & recurs] = 0
        return self._by_label(visits) / self._by_label(visits * leaving)

    def _lags(self) -> dict[str, int]:
        """Return how far back each variable that is not held fixed is read."""
        template, lags, pending = self.definition.template, {self.name: 1}, [self.name]
        while pending:
            _require_normalized(self.definition, name := pending.pop())
            for ref in (factor := template.main_factor(name)).parents:
                if self.settings.of(ref) is not None or ref in factor.implied:
                    continue
                free = ref.name in self.definition.inferable and ref.relative
                if not free or (ref.at or 0) > 0:
                    needed_values(factor, [ref], self.settings)
                pending += [ref.name] * (ref.name not in lags)
                lags[ref.name] = max(lags.get(ref.name, 0), -(ref.at or 0))
        return lags

    def _table(self, factor: Factor) -> Entries:
        """Return a factor's entries where its parents have the settings' values."""
        definition = self.definition
        require_set(definition, factor.sources)
        if factor.implied and factor.repeats:
            raise Unsupported(
                f"The long run of {self.name!r} depends on the times at which {factor.name!r} is "
                f"seen. Ask about {factor.name!r} alone, with its other parents held by at=."
            )
        if (real := definition.real_parents(factor)) and not factor.rule:
            values = needed_values(factor, real, self.settings)
            refs = [ref for ref in factor.refs if ref not in real]
            table = Entries.dense(refs, np.exp(log_table(definition, factor, values)))
        else:
            table = entries_of(definition, factor)
        for ref in (ref for ref in table.codes if ref != factor.child):
            if (held := self.settings.of(ref)) is not None:
                table = table.take(table.codes[ref] == held[0])
                del table.codes[ref]
        return table

    def _start(self) -> Floats:
        """Return the chances of the chain's states once there are rows enough to fill them."""
        template, rows = self.definition.template, max(self.lags.values())
        tables = []
        for node in (Node(name, t) for name in self.lags for t in range(rows)):
            if factor := template.factor_at(node, template.horizon + rows):
                at = {r: r.seen_from(node.position or 0).at or 0 for r in factor.refs}
                names = {r: Ref(r.name, t - rows, True) for r, t in at.items()}
                tables.append(self._table(factor).renamed(names))
        start = product(tables, self.past).spread(self._sizes(self.past))
        codes = {**self.states.codes, "state": np.arange(len(self.labels))}
        found = start.times(self.states._replace(codes=codes))
        return np.bincount(found.codes["state"], found.weights, len(self.labels)).astype(float)

    def _sizes(self, refs: list[Ref]) -> dict[Ref, int]:
        return {ref: self.definition.size(ref.name) for ref in refs}

    def _by_label(self, weights: Floats | Ints) -> Floats:
        return np.bincount(self.labels, weights, self.definition.size(self.name)).astype(float)
