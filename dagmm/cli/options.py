"""Arguments that several commands share."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def names(flag: str, description: str, metavar: str = "NAMES") -> Decorator:
    """Return an option that takes several names, repeated or separated by commas."""

    def split(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
        return [name.strip() for value in values for name in value.split(",")]

    return click.option(flag, multiple=True, callback=split, metavar=metavar, help=description)


def name_pairs(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """Read each OLD=NEW."""
    from dagmm.cli.models import pairs

    return {old: new.strip("`") for old, new in pairs(texts, option.opts[0], "s=regime").items()}


def output(description: str, required: bool = False, refused: tuple[str, ...] = ()) -> Decorator:
    """Return `-o`. Its path is checked at once, so that no long run is lost to a misspelling."""

    def check(_: click.Context, __: click.Parameter, path: str | None) -> str | None:
        if path and not os.path.isdir(folder := os.path.dirname(path) or "."):
            raise click.BadParameter(f"There is no folder {folder!r}. Create it first.")
        if path and path.lower().endswith(refused):
            raise click.BadParameter("That format is not written. Use .csv, .tsv or .parquet.")
        return path

    kind = click.Path(dir_okay=False)
    return click.option(
        "-o", "--output", type=kind, callback=check, required=required, help=description
    )


def _encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise click.BadParameter(f"{name!r} is unknown. Try utf-8, utf-16 or cp1252.") from None


declarations = _together(
    click.option(
        "--var",
        multiple=True,
        metavar="NAME=KIND",
        help="Declare a variable of a formula: a count of labels (s=3), labels (s=H,E,C) or a "
        "family (gaussian, poisson, gamma, student-t, input, ...). Options follow colons, as in "
        "x=gaussian:columns=a,b:covariance=full, y=zero-inflated:family=poisson, "
        "s=5:allowed=left-to-right or s=3:allowed=110/011/001.",
    ),
    click.option(
        "--condition-on",
        multiple=True,
        metavar="NAME=COUNT",
        help="Treat a variable's first values as given.",
    ),
)
model = _together(click.argument("model"), declarations)
model_file = click.argument("model", type=click.Path(dir_okay=False))
data = _together(
    click.argument("data"),
    names("--by", "The columns that tell sequences apart.", "COLUMNS"),
    click.option("--one-sequence", is_flag=True, help="Ignore a column named 'sequence'."),
    names("--order", "The columns that put a sequence's rows in time order.", "COLUMNS"),
    click.option("--file-order", is_flag=True, help="Keep the rows' order, whatever dates say."),
    click.option(
        "--every", metavar="STEP", help="The times' spacing, such as 1 or 1h: skips are gaps."
    ),
    click.option("--weights", metavar="COLUMN", help="How many times each sequence counts."),
    names("--hidden", "Variables to treat as unobserved, even if DATA has them."),
    click.option("--missing", multiple=True, metavar="TEXT", help="A label that marks a gap."),
    click.option(
        "--not-missing",
        multiple=True,
        metavar="TEXT",
        help="A label, such as NA, that looks like a gap.",
    ),
    click.option(
        "--header-rows",
        type=click.IntRange(min=1),
        metavar="COUNT",
        help="The rows of the header, where it is ambiguous.",
    ),
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark, where it is ambiguous."
    ),
    click.option(
        "--empty-rows",
        type=click.Choice(["skip", "gap"]),
        help="What a row with no values is, where it is ambiguous.",
    ),
    click.option("--no-quotes", is_flag=True, help="Read quotation marks as ordinary characters."),
    click.option(
        "--encoding", default="utf-8", callback=_encoding, help="The text encoding, if not UTF-8."
    ),
)
engine = click.option(
    "--engine",
    type=click.Choice(["auto", "einsum", "jit"]),
    default="auto",
    help="NumPy or compiled loops. By default, whichever is quicker.",
)


def _approximation(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    from dagmm.cli.models import approximation

    return approximation(text)


approximate = click.option(
    "--approximate",
    metavar="METHOD",
    callback=_approximation,
    help="For a model that cannot be solved exactly: beam:width=30, mean-field, collapse or "
    "particles:n=1000.",
)
seed = click.option("--seed", type=click.IntRange(min=0), help="Seed of the random numbers.")
level = click.option(
    "--level", default=0.95, help="The probability of an interval. By default, 0.95."
)
json = click.option("--json", is_flag=True, help="Write the result as JSON.")
fitting = _together(
    click.option(
        "--method", type=click.Choice(["em", "viterbi", "direct"]), help="By default, em."
    ),
    click.option("--max-iter", type=int, help="The most iterations to run."),
    click.option("--tol", type=float, help="The gain at which to stop; 0 runs every iteration."),
    click.option("--restarts", type=int, help="How many starting points to try."),
    click.option("--prior", type=float, help="Pseudo-observations; 0 is plain maximum likelihood."),
    click.option(
        "--stationary", multiple=True, metavar="NAME", help="Start a chain in equilibrium."
    ),
    click.option(
        "--diffuse", multiple=True, metavar="NAME", help="Start a real chain with nothing known."
    ),
    click.option(
        "--freeze", multiple=True, metavar="FACTOR", help="Leave a factor's values alone."
    ),
    click.option(
        "--tie",
        multiple=True,
        metavar="FACTOR:OPTIONS",
        help="Share parameters, as in y:across=s:parameter=cov, y:across=s:states=a,b or y:with=z.",
    ),
    click.option(
        "--sort",
        multiple=True,
        metavar="NAME=FACTOR",
        help="Put the fitted states in rising order, as in s=y or s=y:parameter=cov.",
    ),
    seed,
    engine,
    approximate,
)
picture_output = output("A .png, .svg or .pdf file.", required=True)
table_output = output(
    "A .csv, .tsv or .parquet file. By default, CSV on standard output.",
    refused=(".arrow", ".feather", ".json", ".jsonl", ".ods", ".xls", ".xlsx", ".xz", ".zip"),
)
model_output = output("A model file. By default, standard output.")
