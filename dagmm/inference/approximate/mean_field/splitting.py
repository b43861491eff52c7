"""Cut a model's step into blocks and links, and fill them with its numbers."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from dagmm import engine
from dagmm.compiler import Lookup, Purpose, Slot, Step, Term, silence
from dagmm.compiler.step import scope_of
from dagmm.data.dataset import Dataset
from dagmm.data.targets import real_unknowns
from dagmm.definition import Definition
from dagmm.engine import Chain
from dagmm.errors import Unsupported
from dagmm.inference.approximate.mean_field.blocks import Block, Partition
from dagmm.inference.approximate.mean_field.sums import SumLink, interactions, is_sum
from dagmm.inference.approximate.mean_field.tables import TableLink
from dagmm.inference.binding import on_data, pattern_of, require_parameters, step_of
from dagmm.inference.filling import filled
from dagmm.support.limits import check_entries

_MOST_STATES = 2**20  # of a link; each is visited on every row, for each block, in every sweep


class Split(NamedTuple):
    """A model on some data, as blocks and links.

    Attributes:
        chain: the numbers of every term but those of `sums`.
    """

    chain: Chain
    blocks: list[Block]
    tables: list[TableLink]
    sums: list[SumLink]


def split(
    definition: Definition,
    data: Dataset,
    wanted: Iterable[str],
    groups: Iterable[Collection[str]],
    settled: bool = False,
) -> Split:
    """Return the smallest blocks that keep each of `groups` together, and their links.

    Args:
        settled: whether `groups` are the blocks of an earlier update, which new zeros leave alone.
    """
    require_parameters(definition, pattern_of(definition, data))
    step = _step(definition, data, wanted)
    partition = joined(definition, step, groups)
    while True:
        sums, rest = _without_sums(definition, step, partition)
        _check_links(rest, partition, data)
        chain = on_data(filled(rest, definition), definition, data)
        shared = [(slot, partition.parts(scope_of(slot))) for slot in rest.slots]
        tables = [TableLink(slot, parts, chain, data) for slot, parts in shared if parts[1:]]
        if settled or not (knots := [link for link in tables if not link.separable]):
            break
        for link in knots:
            partition.join(part[0].name for part in link.parts)
    links = [
        SumLink(definition, term, partition.parts(term.scope), data, _applies(slot, term, data))
        for slot, term in sums
    ]
    return Split(chain, _blocks(rest, partition), tables, links)


def check_sizes(definition: Definition, data: Dataset) -> None:
    """Raise what `split` and its sweeps would for a model's form. Parameters are not needed."""
    step = _step(definition, data, definition.inferable)
    partition = joined(definition, step, ())
    rest = _without_sums(definition, step, partition)[1]
    _check_links(rest, partition, data)
    for block in _blocks(rest, partition):
        engine.plan(block.step)


def _check_links(step: Step, partition: Partition, data: Dataset) -> None:
    """Raise `TooLarge` if a slot between blocks has too many joint states to spell out."""
    for slot, scope in zip(step.slots, step.scopes, strict=True):
        if partition.parts(scope)[1:]:
            states = prod(step.sizes[axis.name] for axis in scope)
            what = f"Under MeanField, the weights of {slot[0].title or slot[-1].title} on"
            remedy = "Use fewer hidden parents. Only a Gaussian's mean may add up any number."
            check_entries(states, f"{what} a row", remedy, _MOST_STATES, approximable=True)
            if not all(isinstance(term, Lookup) for term in slot):
                check_entries(states * data.rows, f"{what} all rows", "Pass fewer rows at a time.")


def _step(definition: Definition, data: Dataset, wanted: Iterable[str]) -> Step:
    if reals := real_unknowns(definition, data)[0]:
        error = Unsupported(
            f"MeanField is for discrete variables, but the hidden {reals[0]!r} is real."
        )
        error.approximable = True
        raise error
    return step_of(definition, pattern_of(definition, data), Purpose(frozenset(wanted)))


def joined(definition: Definition, step: Step, groups: Iterable[Collection[str]]) -> Partition:
    """Return the variables that belong together whatever the parameters are."""
    partition, scopes = Partition(step.types), []
    for group in groups:
        partition.join(group)
    for ref, copy in step.copies.items():
        partition.join([ref.name, copy.name])
    for term in (term for slot in step.slots for term in slot):
        if is_sum(definition, term):
            axes = term.source.placed.axes
            for refs in interactions(term.source):
                partition.join(axes[ref].name for ref in refs if ref in axes)
        elif hasattr(term.source, "structure"):  # a rule, a sparse table or silent states
            partition.join(axis.name for axis in term.scope)
        else:
            scopes.append(term.scope)
            continue
        scopes += partition.parts(term.scope)
    partition.attach(step.sizes, scopes)
    return partition


def _without_sums(
    definition: Definition, step: Step, partition: Partition
) -> tuple[list[tuple[Slot, Term]], Step]:
    """Return the sums that span blocks, each with its slot; and the step in which they weigh 1."""
    if (key := (_without_sums, partition.sets)) not in step.memo:
        sums = [
            (slot, term)
            for slot in step.slots
            for term in slot
            if is_sum(definition, term) and partition.parts(term.scope)[1:]
        ]
        gone = {term for _, term in sums}
        slots = [slot for slot in step.slots if not gone.issuperset(slot)]
        slots = [tuple(silence(t.where) if t in gone else t for t in slot) for slot in slots]
        step.memo[key] = sums, replace(step, slots=tuple(slots))
    return step.memo[key]


def _blocks(step: Step, partition: Partition) -> list[Block]:
    """Give each block its own slots. The first takes those with no axes too."""
    if Block not in step.memo:
        sets = partition.sets or (frozenset(),)
        slots: list[list[Slot]] = [[] for _ in sets]
        for slot, scope in zip(step.slots, step.scopes, strict=True):
            names = {axis.name for axis in scope}
            if owners := [own for own, held in zip(slots, sets, strict=True) if names <= held]:
                owners[0].append(slot)
        step.memo[Block] = [Block.of(step, *each) for each in zip(sets, slots, strict=True)]
    return step.memo[Block]


def _applies(slot: Slot, term: Term, data: Dataset) -> np.ndarray:
    """Return which rows take their weights from this term of a slot."""
    applies = np.zeros(data.rows, bool)
    for each in slot:
        applies[each.where(data) if each.where else slice(None)] = each is term
    return applies
