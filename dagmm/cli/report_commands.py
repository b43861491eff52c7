"""The commands that judge a fit, and look ahead."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from dagmm.cli import options

if TYPE_CHECKING:
    from dagmm import Model

_inputs = click.option("--inputs", metavar="DATA", help="The model's inputs on the rows to come.")


@click.command()
@options.model_file
@options.data
@options.level
@options.json
@options.engine
@options.approximate
@options.output("A file for the result: a .csv, .tsv or .parquet one holds the table of estimates.")
def summary(
    model: str, level: float, json: bool, engine: str, output: str | None, **arguments: Any
) -> None:
    """Print a fitted model's scores, and its estimates with errors and intervals."""
    from dagmm.cli.inputs import load_for
    from dagmm.cli.models import open_model
    from dagmm.cli.outputs import write_summary

    fitted = open_model(model)
    _, columns, layout = load_for([fitted], arguments)
    write_summary(fitted.summary(columns, level, engine=engine, **layout), output, json)


@click.command()
@click.argument("models", nargs=-1, required=True)
@options.declarations
@options.data
@click.option("--states", metavar="NAME=LOW-HIGH", help="Try each count of labels, as in s=1-4.")
@click.option("--criterion", type=click.Choice(["bic", "aic", "cv"]), help="By default, bic.")
@options.fitting
@options.json
@options.output("A model file for the best.")
def select(
    models: tuple[str, ...],
    var: tuple[str, ...],
    condition_on: tuple[str, ...],
    states: str | None,
    criterion: str | None,
    json: bool,
    output: str | None,
    **arguments: Any,
) -> None:
    """Fit several models, or several numbers of states, and rank them."""
    import pandas as pd

    import dagmm
    from dagmm.cli.inputs import load_for
    from dagmm.cli.models import candidates, fit_options, write_model, write_text
    from dagmm.cli.outputs import json_text
    from dagmm.support.wording import aligned

    named = candidates(models, var, condition_on, states)
    given, finish = fit_options(list(named.values()), arguments)
    _, columns, layout = load_for(list(named.values()), arguments)
    best = finish(dagmm.select(named, columns, criterion=criterion or "bic", **layout, **given))
    assert best.report
    if output:
        write_model(best, output)
    ranked = [(c.name, c.n_parameters, c.log_likelihood, c.score) for c in best.report.candidates]
    header = ["model", "parameters", "log_likelihood", criterion or "bic"]
    rows = [[name, str(count), f"{fit:.3f}", f"{score:.3f}"] for name, count, fit, score in ranked]
    table = pd.DataFrame(ranked, columns=header)
    write_text(json_text(table) if json else aligned([header, *rows], 1) + "\n", None)


@click.command()
@options.model_file
@options.data
@click.option("-n", "--steps", type=int, required=True, help="How many rows ahead.")
@_inputs
@options.level
@options.seed
@options.json
@options.engine
@options.approximate
@options.table_output
def forecast(
    model: str,
    steps: int,
    inputs: str | None,
    level: float,
    seed: int | None,
    json: bool,
    engine: str,
    output: str | None,
    **arguments: Any,
) -> None:
    """Give the rows after each sequence: labels' probabilities, and means with intervals."""
    import numpy as np

    from dagmm.cli.inputs import load_for
    from dagmm.cli.models import open_model, write_text
    from dagmm.cli.outputs import json_text, noted, to_arrow, write_table
    from dagmm.reporting.intervals import deviations

    deviations(level)
    fitted = open_model(model)
    given = _future(fitted, inputs)
    _, columns, layout = load_for([fitted], arguments)
    ahead = fitted.forecast(columns, steps, given, seed=seed or 0, engine=engine, **layout)
    frame = noted(ahead).to_frame()
    for name in (name for name in ahead if not fitted.definition.families[name].discrete):
        ends = ahead[name].quantile([(1 - level) / 2, (1 + level) / 2])
        for place in np.ndindex(ends.shape[2:]):
            for side, values in zip(("low", "high"), ends, strict=True):
                frame[f"{name}{list(place) or ''} {side}"] = values[:, *place]
    if json:
        write_text(json_text(frame.reset_index()), output)
    else:
        write_table(to_arrow(frame.reset_index()), output)


@click.command()
@options.model_file
@options.data
@options.seed
@options.json
@options.engine
@options.approximate
@options.table_output
def residuals(
    model: str, seed: int | None, json: bool, engine: str, output: str | None, **arguments: Any
) -> None:
    """Add pseudo-residuals to a table. Under the right model they are standard normal.

    The new columns are named NAME_residual. With --seed, a count's is a random point of its step.
    """
    import numpy as np
    import pandas as pd

    from dagmm.cli.models import open_model, write_text
    from dagmm.cli.outputs import json_text, write_beside
    from dagmm.cli.streaming import Answers, in_parts

    def write(answers: Answers) -> None:
        query.keywords["seed"] = None if seed is None else np.random.default_rng(seed)
        parts = ((part.sheet, own.to_frame().add_suffix("_residual")) for part, own in answers)
        if json:
            write_text(json_text(pd.concat(frame for _, frame in parts)), output)
        else:
            write_beside(parts, "_new", output)

    fitted = open_model(model)
    query = partial(fitted.residuals, engine=engine)
    in_parts(fitted, arguments, query, write, as_fitted=True)


_KINDS = {
    "series": ("variable", "sequence"),
    "raster": ("variable", "sequence"),
    "track": ("x", "y", "variable", "sequence"),
    "densities": ("of", "variable", "column"),
    "effect": ("covariate", "of", "parameter", "long_run", "level"),
    "forecast": ("steps", "of", "inputs", "column", "level", "sequence"),
    "hidden": ("of", "level", "column", "sequence"),
    "residuals": ("of", "column"),
}
"""Each picture's options."""
_NEEDED = ("x", "y", "covariate", "steps")


@click.command()
@options.model_file
@options.data
@click.option(
    "--kind", type=click.Choice(list(_KINDS)), default="series", help="By default, series."
)
@click.option("--variable", metavar="NAME", help="The state that colours the picture.")
@click.option("--of", metavar="NAME", help="The output or other variable to draw.")
@click.option("--column", type=int, help="Which column of a vector, from 0.")
@click.option("--sequence", metavar="ID", help="The sequence to draw.")
@click.option("--x", metavar="COLUMN", help="For track, the positions across.")
@click.option("--y", metavar="COLUMN", help="For track, the positions up.")
@click.option("--covariate", metavar="NAME", help="For effect, what varies.")
@click.option("--parameter", metavar="NAME", help="For effect, what to draw in place of a mean.")
@click.option("--long-run", is_flag=True, default=None, help="For effect, draw long-run shares.")
@click.option("-n", "--steps", type=int, help="For forecast, how many rows ahead.")
@_inputs
@click.option("--level", type=float, help="The probability of a band. By default, 0.95.")
@options.approximate
@options.picture_output
def plot(model: str, kind: str, output: str, **arguments: Any) -> None:
    """Draw a fitted model with its data (needs matplotlib)."""
    import dagmm.plot
    from dagmm.cli.inputs import load_for
    from dagmm.cli.models import open_model
    from dagmm.cli.outputs import write_picture

    every = dict.fromkeys(name for names in _KINDS.values() for name in names)
    given = {name: value for name in every if (value := arguments.pop(name)) is not None}
    for name in every:
        flag = "--" + name.replace("_", "-")
        if name in given and name not in _KINDS[kind]:
            raise click.UsageError(f"{flag} does not apply to --kind {kind}. Leave it out.")
        if name in _NEEDED and name in _KINDS[kind] and name not in given:
            raise click.UsageError(f"--kind {kind} needs {flag}.")
    fitted = open_model(model)
    if "inputs" in given:
        given["inputs"] = _future(fitted, given["inputs"])
    if "of" in given:
        given["output" if kind == "densities" else "variable"] = given.pop("of")
    positions = [given[axis] for axis in "xy" if axis in given]
    _, columns, layout = load_for([fitted], arguments, positions)
    if "sequence" in given:
        grouping: Any = layout
        ids = fitted.read(columns, grouping).layout.ids or [0]
        given["sequence"] = {str(own): own for own in ids}.get(given["sequence"], given["sequence"])
    write_picture(getattr(dagmm.plot, kind)(fitted, columns, **given, **layout), output)


def _future(model: Model, path: str | None) -> Any:
    from dagmm.cli.inputs import load_for

    return load_for([model], {"data": path}).columns if path else None
