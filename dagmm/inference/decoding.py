"""The jointly best values of some variables, with the other unknowns summed out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain as chained
from itertools import product
from typing import NamedTuple

import numpy as np

from dagmm import engine as engines
from dagmm.compiler import Scope, maximisation_delays
from dagmm.data.dataset import MISSING, Dataset
from dagmm.definition import Definition
from dagmm.engine import Axis, Chain, Lookup
from dagmm.errors import DataError, ParameterError, TooLarge, Unsupported
from dagmm.graph import Ref
from dagmm.inference.binding import Binding, bind
from dagmm.inference.countdown import with_last_stay
from dagmm.inference.posteriors import by_variable
from dagmm.inference.sites import values_at
from dagmm.inference.unseen import unseen_by_sequence
from dagmm.support.arrays import Floats, Ints, Rows, logarithm

_LONGEST_STRETCH = 64  # waiting for more rows than this is past the size limit anyway


class Search(NamedTuple):
    """A chain, the variables and copies to maximise in it, and the axes to keep while they wait.

    Attributes:
        auxiliary: the variables that are summed out at first, and decoded given the others.
    """

    names: tuple[str, ...]
    chain: Chain
    maximised: frozenset[str]
    kept: Scope
    auxiliary: tuple[str, ...] = ()


def decode(
    definition: Definition,
    dataset: Dataset,
    variables: Iterable[str] | None = None,
    engine: str = "auto",
) -> tuple[dict[str, Ints], Floats]:
    """Return the best codes of each variable, and each sequence's log joint with them."""
    found = search(definition, dataset, variables)
    scores, states = engines.decoded(found.chain, dataset, found.maximised, engine, found.kept)
    path = completed(definition, dataset, found, states, engine)
    return path, scores + unseen_by_sequence(definition, dataset)


def completed(
    definition: Definition, dataset: Dataset, found: Search, states: dict[str, Ints], engine: str
) -> dict[str, Ints]:
    """Return a search's path with its auxiliary variables; one entry a sequence for a static."""
    path = {name: states[name] for name in found.names}
    if not found.auxiliary:
        return by_variable(definition, dataset, path)
    given = replace(dataset, columns={**dataset.columns, **path})
    return (
        by_variable(definition, dataset, path)
        | decode(definition, given, found.auxiliary, engine)[0]
    )


def search(definition: Definition, dataset: Dataset, variables: Iterable[str] | None) -> Search:
    """Set up the decoding of `variables`, or say why the chain cannot do it exactly."""
    targets, families = _targets(definition, dataset, variables), definition.families
    main = tuple(name for name in targets if not getattr(families[name], "auxiliary", False))
    names = main if variables is None and main else targets
    binding = bind(definition, dataset, names, absorb=True)
    # A variable with no gap has one possible value, which is its best.
    maximised = frozenset(binding.axes).intersection(dataset.columns) - dataset.gappy | {*names}
    for name in binding.axes:
        unknown = name not in (*maximised, *dataset.columns, *dataset.soft)
        if unknown and (doubled := with_last_stay(definition, name, names)):
            definition, maximised = doubled, maximised | {name}
            binding = bind(definition, dataset, names, absorb=True)
    gappy = tuple(name for name in binding.axes if name in dataset.gappy and name not in names)
    key = (names, maximised, binding, gappy, _longest_stretch(definition, dataset, gappy))
    if key not in definition.memo:
        definition.memo[key] = _search(*key)
    return definition.memo[key]._replace(auxiliary=tuple(n for n in targets if n not in names))


def _search(
    names: tuple[str, ...],
    maximised: frozenset[str],
    binding: Binding,
    gappy: tuple[str, ...],
    span: int,
) -> Search:
    chain = binding.chain
    maximised |= {axis.name for ref, axis in binding.copies.items() if ref.name in maximised}
    summed = [name for name in binding.axes if name not in maximised]
    try:
        kept = maximisation_delays(chain.scopes, maximised, gappy, 0)
        waiting = maximisation_delays(chain.scopes, maximised, gappy, span) if span else ()
        found = Search(names, chain, maximised, kept)
        for axis in waiting:
            if axis.offset and axis not in kept:
                found = _wait_at_gaps(found, axis, gappy)
        found = found._replace(kept=(*found.kept, *(Axis(axis.name, 0) for axis in waiting)))
        engines.plan(found.chain, found.maximised, found.kept)
    except (Unsupported, TooLarge):
        if not summed:
            raise
        raise Unsupported(
            f"The best values of {list(names)} cannot be found exactly while {summed} are summed "
            f"out, as the sums link too many rows. Decode them together, with "
            f"variables={[*names, *summed]}, or use smooth for each row's probabilities."
        ) from None
    return found


def _wait_at_gaps(found: Search, oldest: Axis, gappy: tuple[str, ...]) -> Search:
    """Keep a variable back to `oldest`, but only near gaps, so that other rows cost no more.

    What waits is a copy of its previous value, which is held at state 0 away from them.
    """
    chain, name = found.chain, oldest.name
    size, copy = chain.sizes[name], f"`waiting {name}"
    # Only a value that shares a weight with a gap has a sum to wait for.
    reach = {
        (other.offset or 0) - (axis.offset or 0)
        for scope in chain.scopes
        for axis, other in product(scope, repeat=2)
        if axis.name == name and other.name in gappy
    }
    if any(axis.name not in (*gappy, *found.maximised) for axis in chained(*chain.scopes)):
        widest = 1 - (oldest.offset or 0) + max(map(abs, reach), default=0)
        reach = set(range(-widest, widest + 1))  # sums over hidden values may link it to others

    def near(data: Dataset, rows: Rows) -> Ints:
        refs = [Ref(gap, at - 1, True) for gap in gappy for at in reach]
        listed = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        return np.any([values_at(data, ref, listed) == MISSING for ref in refs], 0).astype(np.int8)

    tables = logarithm(np.stack([np.eye(1, size).repeat(size, 0), np.eye(size)]))
    slot = (Lookup((Axis(name, -1), Axis(copy, 0)), tables, near),)
    known = {**chain.known, copy: lambda data, rows: -near(data, rows)}
    return found._replace(
        chain=Chain({**chain.sizes, copy: size}, (*chain.slots, slot), known),
        maximised=found.maximised | {copy},
        kept=(*found.kept, Axis(copy, (oldest.offset or 0) + 1)),
    )


def _targets(
    definition: Definition, dataset: Dataset, variables: Iterable[str] | None
) -> tuple[str, ...]:
    discrete = [n for n in definition.template.modelled if definition.families[n].discrete]
    if variables is None:
        names = [name for name in discrete if name not in dataset.columns]
        names = names or [name for name in discrete if name in dataset.gappy]
        if not names:
            raise DataError(
                "Nothing is left to decode: the data gives every discrete variable. "
                f"Pass hidden={discrete[:1]} to ignore a column and decode it."
            )
        return tuple(names)
    names = [variables] if isinstance(variables, str) else list(variables)
    if not names or any(name not in discrete for name in names):
        raise ParameterError(f"Cannot decode variables={names}. Choose from {discrete}.")
    if all(name in dataset.columns and name not in dataset.gappy for name in names):
        raise DataError(
            f"Nothing is left to decode: the data gives all of {names}. "
            f"Pass hidden={names} to ignore those columns and decode them."
        )
    return tuple(dict.fromkeys(names))


def _longest_stretch(definition: Definition, dataset: Dataset, names: Iterable[str]) -> int:
    """Return the most rows spanned by gaps in `names` that are near enough to be linked."""
    gaps = [dataset.columns[name] == MISSING for name in names if name in dataset.gappy]
    rows = np.flatnonzero(np.logical_or.reduce(gaps))
    if not len(rows):
        return 0
    template = definition.template
    apart = np.diff(rows) > (template.horizon - 1) * max(1, len(template.modelled) - 1)
    firsts, lasts = rows[np.append(True, apart)], rows[np.append(apart, True)]
    longest = min((lasts - firsts).max() + 1, np.diff(dataset.bounds).max(), _LONGEST_STRETCH)
    return int(longest)
