"""The commands that rewrite a model. The last line that each prints is the new formula."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

import dagmm
from dagmm.cli import options

if TYPE_CHECKING:
    from dagmm import Model

observed = options.names("--observed", "The variables in the data. By default, the outputs.")


def _rewriting(rewrite: Callable[..., Model]) -> click.Command:
    """Make a command of a function from a model, and options of its own, to a new model."""

    @click.command()
    @options.model
    @options.output("A file for the new model.")
    @click.option("--draw", metavar="FILE", help="Draw both graphs, in a .png, .svg or .pdf file.")
    @wraps(rewrite, updated=())
    def command(
        model: str, var: Any, condition_on: Any, output: str | None, draw: str | None, **own: Any
    ) -> None:
        from dagmm.cli.models import open_model, write_model

        rewritten = rewrite(open_model(model, var, condition_on), **own)
        if draw:
            from dagmm.cli.outputs import write_picture

            write_picture(dagmm.plot.rewrite(rewritten), draw)
        if output:
            write_model(rewritten, output)
        click.echo(f"{rewritten.derivation}\n\n{rewritten.formula}", err=output == "-")

    return command


@click.argument("edge")
@_rewriting
def reverse(model: Model, edge: str) -> Model:
    """Reverse an edge by Bayes' theorem, and show the steps.

    EDGE is written like "s[t] -> o[t]". The last line printed is the new formula.
    """
    return model.reverse(edge)


@observed
@_rewriting
def flatten(model: Model, observed: list[str]) -> Model:
    """Rewrite a model with one hidden chain of first order."""
    return model.flatten(observed or None)


@click.argument("variable")
@_rewriting
def marginalize(model: Model, variable: str) -> Model:
    """Sum a variable out of a model."""
    return model.marginalize(variable)


@observed
@_rewriting
def minimize(model: Model, observed: list[str]) -> Model:
    """Merge like hidden states, and drop unreachable ones."""
    return model.minimize(observed or None)


@click.argument("names", nargs=-1, required=True, callback=options.name_pairs, metavar="OLD=NEW...")
@_rewriting
def rename(model: Model, names: dict[str, str]) -> Model:
    """Give a model's variables other names."""
    return model.rename(names)


@click.command()
@options.model
def forms(model: str, **declarations: Any) -> None:
    """List the formulas that reversals of covered edges reach."""
    from dagmm.cli.models import open_model

    for form in dagmm.equivalent_forms(open_model(model, **declarations)):
        click.echo(
            f"{form}  # reverse {', then '.join(form.reversals)}" if form.reversals else form
        )
