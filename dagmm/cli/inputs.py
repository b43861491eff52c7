"""A data file as the columns and options that a model's methods take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import click
import pandas as pd

from dagmm.cli import cells
from dagmm.cli.headers import Dialect
from dagmm.cli.sheets import Sheet
from dagmm.cli.sources import TableFile, opened
from dagmm.data.variables import clock_columns
from dagmm.families import Family, Input
from dagmm.model import Model


class Loaded(NamedTuple):
    sheet: Sheet
    columns: dict[str, Any]
    options: dict[str, Any]


def load_for(
    models: Sequence[Model], arguments: dict[str, Any], real: Sequence[str] = ()
) -> Loaded:
    """Read all of a command's DATA as its models need it, and some further columns as numbers."""
    with data_for(models, real, **arguments) as data:
        return next(data.parts(whole=True))


@contextmanager
def data_for(
    models: Sequence[Model],
    real: Sequence[str],
    data: str,
    by: Sequence[str] = (),
    order: Sequence[str] = (),
    hidden: Sequence[str] = (),
    every: str | None = None,
    weights: str | None = None,
    one_sequence: bool = False,
    file_order: bool = False,
    approximate: Any = None,
    **dialect: Any,
) -> Iterator[DataFile]:
    """Open the file `data`. The later arguments are the command's options of the same names."""
    variables: dict[str, Family] = dict.fromkeys(real, Input())
    for model in models:
        variables |= model.definition.families
    families = {
        column: family
        for name, family in variables.items()
        for column in (name, *(family.columns or ()))
    }
    options = {
        "by": list(by) or (False if one_sequence else None),
        "order": list(order) or (False if file_order else None),
        "hidden": hidden,
        "weights": weights,
        "every": every and cells.typed([every])[0],
    }
    options |= {"approximate": approximate} if approximate else {}
    wanted = dict.fromkeys([*families, *by, *order, *filter(None, [weights]), "sequence"])
    with opened(data) as (name, file):
        yield DataFile(TableFile(name, file, wanted, families, Dialect(**dialect)), options)


class DataFile:
    """A file, and the options that a model's methods take with its columns."""

    def __init__(self, file: TableFile, options: dict[str, Any]) -> None:
        self.file, self.options, self._decimal = file, options, file.dialect.decimal

    def parts(self, whole: bool = False) -> Iterator[Loaded]:
        """Yield the rows. Unless they are wanted `whole`, a part ends where a sequence seems to."""
        for sheet in self.file.sheets(() if whole else self.options["by"] or ()):
            if context := click.get_current_context(silent=True):
                context.meta["sheet"] = sheet  # so that errors can name its lines
            yield Loaded(sheet, self._columns(sheet), self.options)

    def _columns(self, sheet: Sheet) -> dict[str, Any]:
        families, hidden = self.file.variables, self.options["hidden"]
        names = dict(enumerate(sheet.cells.column_names)) | {i: n for n, i in sheet.found.items()}
        # Columns that the model does not use go along, so that it can point out a misspelt one.
        columns = {name: sheet.cells.column(number) for number, name in names.items()}
        ignored = {c for name in hidden if name in families for c in families[name].columns or ()}
        read = sheet.found.keys() & families.keys() - {*hidden, *ignored}
        if sheet.separator is None:
            return columns | {name: cells.stored(sheet, name, families[name]) for name in read}
        return columns | self._from_text(sheet, read)

    def _from_text(self, sheet: Sheet, read: set[str]) -> dict[str, Any]:
        families, by, order = self.file.variables, *(self.options[n] or () for n in ("by", "order"))
        clocks = clock_columns(families.values())
        clocks |= {name for name in order if isinstance(families.get(name), Input)}
        real = [n for n in sheet.found if n in read - clocks and not families[n].discrete]
        real += [name for name in sheet.found if name == self.options["weights"]]
        scalar = [name for name in real if not cells.holds_vectors(sheet, name)]
        # The first part that shows a decimal mark settles it for the rest.
        self._decimal = self._decimal or cells.decimal_mark(sheet, scalar)
        columns: dict[str, Any] = {}
        for name in sheet.found:
            if name in read and families[name].discrete:
                columns[name] = pd.Series(cells.labels(sheet, name, families[name]))
            elif name in scalar:
                columns[name] = cells.numbers(sheet, name, self._decimal or ".")
            elif name in real:
                columns[name] = pd.Series(cells.vectors(sheet, name))
            elif name in by:
                columns[name] = cells.identifiers(sheet, name)
            elif name in order or name in clocks:
                columns[name] = cells.times(sheet, name)
        return columns
