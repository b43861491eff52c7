"""The jointly best values of some variables, with the other unknowns summed out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dagmm import engine as engines
from dagmm.arrays import Floats, Ints
from dagmm.compiler import Scope, maximisation_delays
from dagmm.data.dataset import MISSING, Dataset
from dagmm.definition import Definition
from dagmm.engine import Chain
from dagmm.errors import DataError, ParameterError, TooLarge, Unsupported
from dagmm.inference.binding import Binding, bind
from dagmm.inference.posteriors import by_variable

_LONGEST_STRETCH = 64  # waiting for more rows than this is past the size limit anyway


class Search(NamedTuple):
    """A chain, the variables and copies to maximise in it, and the axes to keep while they wait."""

    names: tuple[str, ...]
    chain: Chain
    maximised: frozenset[str]
    kept: Scope


def decode(
    definition: Definition,
    dataset: Dataset,
    variables: Iterable[str] | None = None,
    engine: str = "auto",
) -> tuple[dict[str, Ints], Floats]:
    """Return the best codes of each variable, and each sequence's log joint with them."""
    names, chain, maximised, kept = search(definition, dataset, variables)
    scores, states = engines.decoded(chain, dataset, maximised, engine, kept)
    return by_variable(definition, dataset, {name: states[name] for name in names}), scores


def search(definition: Definition, dataset: Dataset, variables: Iterable[str] | None) -> Search:
    """Set up the decoding of `variables`, or say why the chain cannot do it exactly."""
    names = _targets(definition, dataset, variables)
    binding = bind(definition, dataset, names, absorb=True)
    gappy = [name for name in binding.axes if name in dataset.columns and name not in names]
    # A variable with no gap has one possible value, which is its best.
    fixed = frozenset(binding.axes).intersection(dataset.columns) - dataset.gappy
    key = (names, fixed, binding, _longest_stretch(definition, dataset, gappy))
    if key not in definition.memo:
        definition.memo[key] = _search(*key, gappy)
    return definition.memo[key]


def _search(
    names: tuple[str, ...], fixed: frozenset[str], binding: Binding, span: int, gappy: list[str]
) -> Search:
    chain, maximised = binding.chain, fixed.union(names)
    maximised |= {axis.name for ref, axis in binding.copies.items() if ref.name in maximised}
    summed = [name for name in binding.axes if name not in maximised]
    try:
        kept = maximisation_delays(chain.scopes, maximised, gappy, span)
        engines.plan(chain, maximised, kept)
    except (Unsupported, TooLarge):
        if not summed:
            raise
        raise Unsupported(
            f"The best values of {list(names)} cannot be found exactly while {summed} are summed "
            f"out, as the sums link too many rows. Decode them together, with "
            f"variables={[*names, *summed]}, or use smooth for each row's probabilities."
        ) from None
    return Search(names, chain, maximised, kept)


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


def _longest_stretch(definition: Definition, dataset: Dataset, names: list[str]) -> int:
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
