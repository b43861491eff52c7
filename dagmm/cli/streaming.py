"""Answer a query on a large file a few sequences at a time, as if on all of it at once.

That is tried first. It begins again if a later part turns out to have other gaps or variables than
the earlier ones, and reads the file whole if a sequence turns out to be in two parts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from dagmm.cli.inputs import DataFile, Loaded, data_for
from dagmm.cli.outputs import noted, write_beside
from dagmm.data import Reading
from dagmm.data.reading import conformed
from dagmm.errors import DataError
from dagmm.model import Model
from dagmm.support.marks import Marked, marked

Answers = Iterator[tuple[Loaded, Any]]


class _Again(Exception):
    """What has been written so far must be thrown away."""


def add_columns(
    model: Model,
    arguments: dict[str, Any],
    query: Callable[..., Any],
    path: str | None,
    taken: str = "_new",
) -> None:
    """Write a command's DATA with a query's result. A name that it has already gets `taken`."""

    def write(answers: Answers) -> None:
        write_beside(((part.sheet, result.to_frame()) for part, result in answers), taken, path)

    in_parts(model, arguments, query, write)


def in_parts(
    model: Model,
    arguments: dict[str, Any],
    query: Callable[..., Any],
    write: Callable[[Answers], None],
    as_fitted: bool = False,
) -> None:
    """Call `write` on the parts and their answers. If it raises, it must have written nothing."""
    with data_for([model], (), **arguments) as data:
        run = _Run(model, data, query, as_fitted)
        while True:
            try:
                return write(run.answers())
            except _Again:
                continue


class _Run:
    """What the parts have shown so far. `pattern` has the variables with values, and with gaps."""

    def __init__(
        self, model: Model, data: DataFile, query: Callable[..., Any], as_fitted: bool
    ) -> None:
        self.model, self.data, self.query = model, data, query
        self.options: Any = model.as_fitted(data.options) if as_fitted else data.options  # type: ignore[arg-type]
        self.pattern: tuple[frozenset[str], frozenset[str]] | None = None
        self.whole, self.surveyed = not data.options["by"], False

    def answers(self) -> Answers:
        approximation, qualities, stale = self.options.get("approximate"), [], False
        for part, reading in self._readings():
            stale |= self._widened(reading)
            if stale:
                continue
            assert self.pattern
            try:
                own = conformed(reading, self.model.definition.families, *self.pattern)
                answer = self.query(own, approximate=approximation)
            except DataError:  # such as nothing to decode, which a later part may mend
                if self.surveyed or self.whole:
                    raise
                stale = True
                continue
            qualities.append(getattr(answer, "quality", {}))
            yield part, answer
        self.surveyed = True
        if stale:
            raise _Again
        if approximation:
            noted(marked(Marked(), approximation, approximation.combined(qualities)))

    def _readings(self) -> Iterator[tuple[Loaded, Reading]]:
        seen: set[Any] = set()
        for part in self.data.parts(self.whole):
            if seen and not part.sheet.cells.num_rows:
                continue
            reading = self.model.read(part.columns, self.options)
            if not seen.isdisjoint(ids := reading.layout.ids or ()):
                self.whole, self.pattern = True, None
                raise _Again
            seen.update(ids)
            yield part, reading

    def _widened(self, reading: Reading) -> bool:
        """Take in a part's pattern, and return whether that changes the earlier parts'."""
        own, before = frozenset(reading.dataset.columns), self.pattern
        present, gappy = before or (own, frozenset())
        self.pattern = present | own, gappy | reading.dataset.gappy | (present ^ own)
        return before not in (None, self.pattern)
