"""The commands that compare models. A verdict's exit status is 0 for yes and 1 for no."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import click

import dagmm
from dagmm.cli import options

if TYPE_CHECKING:
    from dagmm import Model, Verdict

_over = options.names("--over", "Compare the distribution of these variables only.")
_rename = click.option(
    "--rename",
    multiple=True,
    callback=options.name_pairs,
    metavar="NAME=OTHER",
    help="Pair a variable of FIRST with one that SECOND calls otherwise.",
)


def _two_models(command: Callable[..., None]) -> Callable[..., None]:
    return click.argument("first")(click.argument("second")(options.declarations(command)))


def _opened(first: str, second: str, declarations: dict[str, Any]) -> list[Model]:
    """Return two models. The declarations are for those that are formulas."""
    from dagmm.cli.models import is_formula, open_model

    formulas = [text for text in (first, second) if is_formula(text)] or [first]
    return [open_model(t, **(declarations if t in formulas else {})) for t in (first, second)]


def _announce(verdict: Verdict) -> NoReturn:
    status = click.get_current_context().meta["status"] = 0 if verdict else 1  # even if unread
    click.echo(verdict)
    raise SystemExit(status)


@click.command()
@_two_models
@click.option(
    "--same",
    type=click.Choice(["distribution", "independencies", "decision"]),
    help="What to compare. By default the distribution if both models have parameters, and "
    "otherwise the independencies. For a decision, FIRST and SECOND are criteria.",
)
@_over
@_rename
@click.option(
    "--assuming", multiple=True, metavar="TEXT", help="An equation or a formula, for criteria."
)
def equiv(
    first: str,
    second: str,
    same: str | None,
    over: list[str],
    rename: dict[str, str],
    assuming: tuple[str, ...],
    **declarations: Any,
) -> None:
    """Decide whether two models are equivalent at every length.

    The exit status is 0 if they are, 1 if they are not, and 2 after an error or if undecided.
    """
    same = same or ("decision" if assuming else "distribution" if over or rename else None)
    if ((over or rename) and same != "distribution") or (assuming and same != "decision"):
        raise click.UsageError(
            "--over goes with a distribution, as does --rename, and --assuming with a decision."
        )
    if same == "decision":
        _announce(dagmm.same_decision(first, second, assuming))
    a, b = _opened(first, second, declarations)
    if same == "distribution" or (not same and a.definition.params and b.definition.params):
        _announce(dagmm.same_distribution(a, b, over or None, rename or None))
    _announce(dagmm.same_independencies(a, b))


@click.command()
@_two_models
@options.output("A file for the model SECOND in the form of FIRST; or if not, for the witness.")
def contains(first: str, second: str, output: str | None, **declarations: Any) -> None:
    """Decide whether form FIRST can give all that SECOND can.

    The exit status is 0 if it can, 1 if it cannot, and 2 after an error or if undecided.
    """
    from dagmm.cli.models import is_formula, open_model, write_model

    texts = first, second
    if any(declarations.values()):
        a, b = _opened(first, second, declarations)
        verdict = dagmm.contains(a, b)
    else:  # a bare formula takes the other's declarations
        verdict = dagmm.contains(
            *(text if is_formula(text) else open_model(text) for text in texts)
        )
    if output:
        model = verdict.convert(_opened(*texts, declarations)[1]) if verdict else verdict.witness
        write_model(model, output)
    if output == "-":
        raise SystemExit(0 if verdict else 1)
    _announce(verdict)


@click.command()
@options.model_file
@options.names("--over", "The variables in the data. By default, those of the fit, or the outputs.")
def identifiable(model: str, over: list[str]) -> None:
    """Decide whether data could settle a model's parameters.

    The exit status is 0 if it could, 1 if it could not, and 2 after an error or if undecided.
    """
    _announce(dagmm.identifiable(dagmm.load(model), over or None))


@click.command()
@click.argument("first", type=click.Path(dir_okay=False))
@click.argument("second", type=click.Path(dir_okay=False))
@click.option("-n", "--length", type=int, required=True, help="The rows of a sequence.")
@_over
@_rename
@click.option("--inputs", metavar="DATA", help="A table of one sequence's inputs.")
@click.option("--draws", type=int, help="How many sequences to draw, where it cannot be exact.")
@options.seed
def divergence(
    first: str, second: str, over: list[str], inputs: str | None, seed: int | None, **own: Any
) -> None:
    """Measure the Kullback-Leibler divergence of two models."""
    from dagmm.cli.inputs import load_for

    a, b = dagmm.load(first), dagmm.load(second)
    own["inputs"] = load_for([a, b], {"data": inputs}).columns if inputs else None
    click.echo(dagmm.divergence(a, b, over=over or None, seed=seed or 0, **own))
