"""The commands that work on a model alone."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import dagmm
from dagmm.cli import options

if TYPE_CHECKING:
    from dagmm import Model

_observed = options.names("--observed", "The variables in the data. By default, the outputs.")


@click.command()
@options.model
@_observed
def explain(model: str, observed: list[str], **declarations: Any) -> None:
    """Show a model's factors, its inference plan and the cost."""
    from dagmm.cli.models import open_model
    from dagmm.definition.observed import usually_observed

    opened = open_model(model, **declarations)
    families = opened.definition.families
    unsized = [name for name, family in families.items() if family.discrete and not family.labels]
    if unsized:
        sized = {name: families[name].with_labels(range(2)) for name in unsized}
        opened.definition = replace(opened.definition, families={**families, **sized})
        click.echo(f"Taking 2 labels for {', '.join(unsized)}. Use --var for others.", err=True)
    observed = observed or usually_observed(opened.definition)
    plan = opened.compile(observed)
    click.echo("\n  ".join(["factors:", *opened.factors]))
    click.echo(f"observed: {', '.join(observed) or 'nothing'}\n{plan}")


@click.command()
@options.model
@click.argument("edge")
@options.output("A file for the new model.")
def reverse(model: str, edge: str, output: str | None, **declarations: Any) -> None:
    """Reverse an edge by Bayes' theorem, and show the steps.

    EDGE is written like "s[t] -> o[t]". The last line printed is the new formula.
    """
    from dagmm.cli.models import open_model, write_model

    rewritten = open_model(model, **declarations).reverse(edge)
    if output:
        write_model(rewritten, output)
    click.echo(f"{rewritten.derivation}\n\n{rewritten.formula}", err=output == "-")


@click.command()
@click.argument("first")
@click.argument("second")
@options.declarations
@click.option(
    "--same",
    type=click.Choice(["distribution", "independencies", "decision"]),
    help="What to compare. By default the distribution if both models have parameters, and "
    "otherwise the independencies. For a decision, FIRST and SECOND are criteria.",
)
@options.names("--over", "Compare the distribution of these variables only.")
@click.option("--assuming", multiple=True, metavar="EQUATION", help="An assumption, for criteria.")
def equiv(
    first: str,
    second: str,
    same: str | None,
    over: list[str],
    assuming: tuple[str, ...],
    **declarations: Any,
) -> None:
    """Decide whether two models are equivalent at every length.

    The exit status is 0 if they are, 1 if they are not, and 2 after an error.
    """
    from dagmm.cli.models import is_formula, open_model

    same = same or ("decision" if assuming else "distribution" if over else None)
    if (over and same != "distribution") or (assuming and same != "decision"):
        raise click.UsageError("--over goes with a distribution, and --assuming with a decision.")
    if same == "decision":
        verdict = dagmm.same_decision(first, second, assuming)
    else:
        formulas = [text for text in (first, second) if is_formula(text)] or [first]
        a, b = (open_model(t, **(declarations if t in formulas else {})) for t in (first, second))
        if same == "distribution" or (not same and a.definition.params and b.definition.params):
            verdict = dagmm.same_distribution(a, b, over or None)
        else:
            verdict = dagmm.same_independencies(a, b)
    status = click.get_current_context().meta["status"] = 0 if verdict else 1  # even if unread
    click.echo(verdict)
    raise SystemExit(status)


@click.command()
@options.model
@click.option(
    "--kind",
    type=click.Choice(["unrolled", "template", "tree", "transitions"]),
    default="unrolled",
    help="The graph of a sequence (the default), its repeating part, its junction tree, or the "
    "moves between states.",
)
@click.option("-n", "--length", type=int, default=4, help="The positions to draw. By default, 4.")
@click.option("--reverse", "edge", metavar="EDGE", help="Draw a reversal, before and after.")
@click.option("--variable", metavar="NAME", help="The chain whose transitions to draw.")
@click.option(
    "--given", multiple=True, metavar="PARENT=LABEL", help="Fix another parent of that chain."
)
@_observed
@options.output("A .png, .svg or .pdf file.", required=True)
def draw(model: str, var: Any, condition_on: Any, output: str, **choice: Any) -> None:
    """Draw a model (needs matplotlib)."""
    from pathlib import Path

    from dagmm.cli.models import open_model
    from dagmm.formats.files import replacing

    figure = _picture(open_model(model, var, condition_on), **choice)
    form, forms = Path(output).suffix[1:].lower(), figure.canvas.get_supported_filetypes()
    if form not in forms or form == "pgf":  # which would need TeX
        raise click.BadParameter("End the name with .png, .svg or .pdf.", param_hint="--output")
    with replacing(output) as draft:
        figure.savefig(draft, format=form)


def _picture(
    model: Model,
    kind: str,
    length: int,
    edge: str | None,
    variable: str | None,
    given: tuple[str, ...],
    observed: list[str],
) -> Any:
    """Return the figure that the options of `draw` ask for."""
    from dagmm import plot
    from dagmm.cli.models import parent_labels

    if edge:
        return plot.rewrite(model, model.reverse(edge), length, observed or None)
    if kind == "template":
        return plot.template(model, observed or None)
    if kind == "tree":
        return plot.junction_tree(model, length)
    if kind == "transitions":
        return plot.transitions(model, variable, given=parent_labels(model, given))
    return plot.unrolled(model, length, observed or None)
