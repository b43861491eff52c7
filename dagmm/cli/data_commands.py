"""The commands that read or make data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from dagmm.cli import options

if TYPE_CHECKING:
    from dagmm import Model
    from dagmm.cli.inputs import Loaded


@click.command()
@options.model
@options.data
@click.option("--method", type=click.Choice(["em", "viterbi", "direct"]), help="By default, em.")
@click.option("--max-iter", type=int, help="The most iterations to run.")
@click.option("--tol", type=float, help="The gain at which to stop; 0 runs every iteration.")
@click.option("--restarts", type=int, help="How many starting points to try.")
@click.option("--prior", type=float, help="Pseudo-observations; 0 is plain maximum likelihood.")
@click.option("--stationary", multiple=True, metavar="NAME", help="Start a chain in equilibrium.")
@click.option("--freeze", multiple=True, metavar="FACTOR", help="Leave a factor's values alone.")
@options.seed
@options.engine
@options.model_output
def fit(
    model: str,
    var: tuple[str, ...],
    condition_on: tuple[str, ...],
    stationary: tuple[str, ...],
    output: str | None,
    **arguments: Any,
) -> None:
    """Fit a formula to data, or go on fitting a model file."""
    from dagmm.cli.models import open_model, write_model
    from dagmm.graph import Factor, Ref

    names = "method", "max_iter", "tol", "restarts", "prior", "freeze", "seed", "engine"
    given = {name: value for name in names if (value := arguments.pop(name)) not in (None, ())}
    fitted = open_model(model, var, condition_on)
    for name in stationary:
        fitted.params[str(Factor(Ref(name, 0)))] = "stationary"
    _, columns, layout = _load(fitted, arguments)
    fitted.fit(columns, **layout, **given)
    write_model(fitted, output)
    click.echo(fitted.report, err=True)


@click.command()
@options.model_file
@options.data
@click.option(
    "--per", type=click.Choice(["sequence", "step"]), help="Give a table instead of the total."
)
@options.engine
@options.output("A file for the result. By default, standard output.")
def score(model: str, per: Any, engine: str, output: str | None, **arguments: Any) -> None:
    """Print the log-likelihood of data."""
    import numpy as np
    import pandas as pd

    from dagmm.cli.models import open_model, write_text
    from dagmm.cli.outputs import write_beside

    fitted = open_model(model)
    sheet, columns, layout = _load(fitted, arguments)
    scores = fitted.log_likelihood(columns, per, engine=engine, **layout)
    if per is None:
        write_text(f"{scores!r}\n", output)
        return
    if per == "sequence":
        keys = pd.DataFrame({name: columns[name] for name in layout["by"] or ()})
        firsts = np.flatnonzero(~keys.duplicated()) if layout["by"] else [0]
        sheet.cells = sheet.cells.take(firsts).select([sheet.found[name] for name in keys])
    write_beside(sheet, pd.DataFrame({"log_likelihood": scores}), "_new", output)


@click.command()
@options.model_file
@options.data
@options.names("--variables", "The variables to decode. By default, those that DATA lacks.")
@options.engine
@options.table_output
def decode(
    model: str, variables: list[str], engine: str, output: str | None, **arguments: Any
) -> None:
    """Add the most probable states to a table.

    A variable whose name is already a column's is written as NAME_decoded.
    """
    from dagmm.cli.models import open_model
    from dagmm.cli.outputs import write_beside

    fitted = open_model(model)
    sheet, columns, layout = _load(fitted, arguments)
    best = fitted.decode(columns, variables or None, engine=engine, **layout)
    write_beside(sheet, best.to_frame(), "_decoded", output)


@click.command()
@options.model_file
@options.data
@click.option("--filter", "causal", is_flag=True, help="Use only the rows up to each one.")
@options.engine
@options.table_output
def smooth(model: str, causal: bool, engine: str, output: str | None, **arguments: Any) -> None:
    """Add each state's probability to a table.

    The new columns are named VARIABLE=LABEL.
    """
    from dagmm.cli.models import open_model
    from dagmm.cli.outputs import write_beside

    fitted = open_model(model)
    sheet, columns, layout = _load(fitted, arguments)
    posterior = (fitted.filter if causal else fitted.smooth)(columns, engine=engine, **layout)
    write_beside(sheet, posterior.to_frame(), "_new", output)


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
    from dagmm.cli.models import open_model
    from dagmm.cli.outputs import to_arrow, write_table

    fitted = open_model(model)
    given = _load(fitted, {"data": inputs}).columns if inputs else None
    write_table(to_arrow(fitted.sample(length, sequences, seed, given)), output)


def _load(model: Model, arguments: dict[str, Any]) -> Loaded:
    from dagmm.cli.inputs import load_data

    loaded = load_data(model.definition, **arguments)
    click.get_current_context().meta["sheet"] = loaded.sheet  # so that errors can name its lines
    return loaded
