"""The commands that read or make data."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import fsum
from typing import TYPE_CHECKING, Any

import click

from dagmm.cli import options

if TYPE_CHECKING:
    from dagmm.cli.inputs import Loaded
    from dagmm.cli.sheets import Sheet

_QUICK_ERRORS = 10**7  # parameters times rows, whose standard errors take about a second


@click.command()
@options.model
@options.data
@options.fitting
@options.json
@options.model_output
def fit(
    model: str,
    var: tuple[str, ...],
    condition_on: tuple[str, ...],
    json: bool,
    output: str | None,
    **arguments: Any,
) -> None:
    """Fit a formula to data, or go on fitting a model file, and print the summary."""
    from dagmm.cli.inputs import load_for
    from dagmm.cli.models import fit_options, open_model, write_model
    from dagmm.cli.outputs import write_summary

    if json and output in (None, "-"):
        raise click.UsageError("--json prints the summary, so give the model a file with -o.")
    start = open_model(model, var, condition_on)
    given, finish = fit_options([start], arguments)
    _, columns, layout = load_for([start], arguments)
    fitted = finish(start.fit(columns, **layout, **given))
    write_model(fitted, output)
    click.echo(f"{fitted.report}\n", err=True)
    quick = fitted.n_parameters * len(next(iter(columns.values()))) <= _QUICK_ERRORS
    summary = fitted.summary(columns, errors=quick, engine=given["engine"], **layout)
    if not quick:
        summary = replace(summary, notes=(*summary.notes, "`dagmm summary` gives the errors."))
    if output in (None, "-"):
        click.echo(summary, err=True)
    else:
        write_summary(summary, None, json)


@click.command()
@options.model_file
@options.data
@click.option(
    "--per", type=click.Choice(["sequence", "step"]), help="Give a table instead of the total."
)
@options.engine
@options.approximate
@options.output("A file for the result. By default, standard output.")
def score(model: str, per: Any, engine: str, output: str | None, **arguments: Any) -> None:
    """Print the log-likelihood of data."""
    from dagmm.cli.models import open_model, write_text
    from dagmm.cli.outputs import write_beside
    from dagmm.cli.streaming import Answers, in_parts

    def write(answers: Answers) -> None:
        if per is None:
            write_text(f"{fsum(total for _, total in answers)}\n", output)
        else:
            write_beside((_scored(*answer, per) for answer in answers), "_new", output)

    fitted = open_model(model)
    in_parts(fitted, arguments, partial(fitted.log_likelihood, per=per, engine=engine), write)


def _scored(part: Loaded, scores: Any, per: str) -> tuple[Sheet, Any]:
    """Return the cells that some scores go beside, which for sequences are their ids."""
    import numpy as np
    import pandas as pd

    sheet, columns, layout = part
    if per == "sequence":
        keys = pd.DataFrame({name: columns[name] for name in layout["by"] or ()})
        firsts = np.flatnonzero(~keys.duplicated()) if layout["by"] else [0]
        sheet = replace(
            sheet, cells=sheet.cells.take(firsts).select([sheet.found[n] for n in keys])
        )
    return sheet, pd.DataFrame({"log_likelihood": scores})


@click.command()
@options.model_file
@options.data
@options.names("--variables", "The variables to decode. By default, those that DATA lacks.")
@options.engine
@options.approximate
@options.table_output
def decode(
    model: str, variables: list[str], engine: str, output: str | None, **arguments: Any
) -> None:
    """Add the most probable states to a table.

    A variable whose name is already a column's is written as NAME_decoded.
    """
    from dagmm.cli.models import open_model
    from dagmm.cli.streaming import add_columns

    fitted = open_model(model)
    query = partial(fitted.decode, variables=variables or None, engine=engine)
    add_columns(fitted, arguments, query, output, taken="_decoded")


@click.command()
@options.model_file
@options.data
@click.option("--filter", "causal", is_flag=True, help="Use only the rows up to each one.")
@options.engine
@options.approximate
@options.table_output
def smooth(model: str, causal: bool, engine: str, output: str | None, **arguments: Any) -> None:
    """Add each state's probability to a table.

    The new columns are named VARIABLE=LABEL.
    """
    from dagmm.cli.models import open_model
    from dagmm.cli.streaming import add_columns

    fitted = open_model(model)
    query = partial(fitted.filter if causal else fitted.smooth, engine=engine)
    add_columns(fitted, arguments, query, output)


@click.command()
@options.model_file
@click.option("-n", "--length", type=int, required=True, help="The rows of each sequence.")
@click.option("--sequences", type=int, default=1, help="How many sequences. By default, one.")
@click.option("--inputs", metavar="DATA", help="A table of the model's inputs.")
@options.seed
@options.table_output
def sample(
    model: str, length: int, sequences: int, inputs: str | None, seed: Any, output: str | None
) -> None:
    """Draw sequences from a model."""
    from dagmm.cli.inputs import load_for
    from dagmm.cli.models import open_model
    from dagmm.cli.outputs import to_arrow, write_table

    fitted = open_model(model)
    given = load_for([fitted], {"data": inputs}).columns if inputs else None
    write_table(to_arrow(fitted.sample(length, sequences, seed, given)), output)
