"""`search`: learning a model's graph from data.

`edges` says what may change. Where the data is complete, `orders` finds the best graph from the
`scores` of single factors, which for tables are `tallies`. Elsewhere `refits` fits whole graphs,
and `proposals` uses the same scores on drawn data to choose which. `record` keeps what was tried.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from dagmm.data import read
from dagmm.data.reading import take_data_options
from dagmm.data.tables.remote import is_remote
from dagmm.definition.declaration import with_families
from dagmm.errors import ParameterError, Unsupported
from dagmm.learning.options import with_frozen
from dagmm.model import Model
from dagmm.modelling.graph_search.edges import Edges
from dagmm.modelling.graph_search.orders import improvements
from dagmm.modelling.graph_search.record import Record
from dagmm.support.arguments import check_count, generator
from dagmm.support.limits import MAX_OFFSET
from dagmm.support.wording import show


def search(
    model: Model,
    data: Any,
    max_lag: int = 2,
    *,
    keep: str | Iterable[str] | None = None,
    forbid: str | Iterable[str] | None = None,
    **options: Any,
) -> Model:
    """Return the best fitted model that adding, removing and reversing edges finds, by BIC.

    Its `report.attempts` lists the graphs that were tried. `model` itself is left as it is.

    Args:
        model: gives the variables, their families, and the graph to start from.
        max_lag: how many rows back a new parent may be.
        keep, forbid: edges, such as `"a[t-1] -> b[t]"`, that the result must have, or must lack.
        options: the data arguments, and those of `Model.fit`.
    """
    if not isinstance(model, Model):
        raise ParameterError(f"model is {show(model)}. Give a dagmm.Model to start from.")
    if is_remote(data):
        raise Unsupported("search needs its data in memory. Load it, or a sample of its sequences.")
    if options.get("scores"):
        raise Unsupported("search compares normalised models, so it takes no scores=. Use soft=.")
    max_lag = check_count("max_lag", max_lag, 0, MAX_OFFSET)
    layout = take_data_options(options)
    definition = model.definition
    dataset, _, families = read(
        definition.template, definition.families, data, learn=True, **layout
    )
    definition = with_frozen(with_families(definition, families), options.pop("freeze", None))
    rng = generator(options.setdefault("seed", 0))
    edges = Edges(definition, dataset, max_lag, keep, forbid)
    record = Record(edges, dataset, options)
    complete = dataset.columns.keys() - dataset.gappy - dataset.soft.keys()
    if unknown := [name for name in definition.inferable if name not in complete]:
        from dagmm.modelling.graph_search.refits import search_incomplete

        search_incomplete(record, unknown, rng)
    else:
        _search_complete(record)
    return record.best()


def _search_complete(record: Record) -> None:
    """Find the best graph from the scores of single factors, and fit only that one."""
    edges, scores = record.edges, record.scores(record.dataset)
    path = [edges.start, *improvements(scores, edges.start)]
    changes = ["start", *(edges.changes(old, new) for old, new in pairwise(path))]
    earlier = [
        record.note(graph, change, scores.total(graph), "scored")
        for graph, change in zip(path[:-1], changes, strict=False)
    ]
    best = record.fit(edges.model(path[-1]), path[-1], changes[-1])
    for visit in earlier:  # which lack the part of the variables that are not free
        visit.score += best.score - scores.total(best.graph)
