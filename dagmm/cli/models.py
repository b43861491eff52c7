"""Models as arguments, a file or a formula with `--var` declarations, and as results."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, TypeVar

import click

import dagmm
from dagmm.definition.parameters import find
from dagmm.engine import Approximation
from dagmm.errors import FormulaError
from dagmm.families import Family
from dagmm.families.registry import BY_WORD
from dagmm.formats.files import replacing
from dagmm.graph import Factor, Ref, parse_formula, parse_ref
from dagmm.support.wording import choices

Made = TypeVar("Made")
_TIE_OPTIONS = ("with", "parameter", "across", "states")


def is_formula(argument: str) -> bool:
    """Tell a formula from the name of a model file."""
    return not os.path.exists(argument) and bool(re.search(r"[(\[|]", argument))


def open_model(
    argument: str, var: Sequence[str] = (), condition_on: Sequence[str] = ()
) -> dagmm.Model:
    """Return the model in a file, or the one that a formula and its declarations describe."""
    if not is_formula(argument):
        if var or condition_on:
            raise FormulaError(
                f"{argument} is read as a model file, which has its own declarations. "
                "Leave out --var and --condition-on, or give a formula."
            )
        return dagmm.load(argument)
    variables = {name: _family(name, kind) for name, kind in pairs(var, "--var", "s=3").items()}
    counts = pairs(condition_on, "--condition-on", "y=2")
    given = {name: _option(name, count) for name, count in counts.items()}
    return dagmm.Model(argument, variables, condition_on=given)


def candidates(
    arguments: Sequence[str], var: Sequence[str], condition_on: Sequence[str], states: str | None
) -> dict[str, dagmm.Model]:
    """Return each model at each count of `--states`. A formula takes the declarations it can."""
    counts: list[list[str]] = [[]]
    if states is not None:
        if not (found := re.fullmatch(r"(.+)=\s*(\d{1,3})\s*-\s*(\d{1,3})", states)):
            raise FormulaError(f"Cannot read {states!r} in --states. Write it like s=1-4.")
        counts = [[f"{found[1]}={count}"] for count in range(int(found[2]), int(found[3]) + 1)]
    named, unused = {}, {*var, *condition_on}
    for argument, count in product(arguments, counts):
        factors = parse_formula(argument) if is_formula(argument) else ()
        names = {ref.name for factor in factors for ref in factor.refs}
        own = [
            [text for text in texts if names & {*pairs([text], "a declaration", "s=3")}]
            for texts in (var, condition_on)
        ]
        title = " ".join([argument] * (len(arguments) > 1 or not count) + count)
        named[title] = open_model(argument, own[0] + count, own[1])
        unused -= {*own[0], *own[1]}
    if unused:
        raise FormulaError(f"No formula has the variable of {min(unused)!r}. Check its name.")
    return named


def fit_options(
    models: Sequence[dagmm.Model], arguments: dict[str, Any]
) -> tuple[dict[str, Any], Callable[[dagmm.Model], dagmm.Model]]:
    """Take the options of fitting out of `arguments`, and put their ties and starts on the models.

    Return the keywords of `fit`, and the function that sorts a fitted model's states.
    """
    starts = [(kind, name) for kind in ("stationary", "diffuse") for name in arguments.pop(kind)]
    ties, sorts = arguments.pop("tie"), arguments.pop("sort")
    for model in models:
        for kind, name in starts:
            model.params.update(dict.fromkeys(_first_factors(model, name), kind))
        for text in ties:
            factor, own = _with_options(text, "--tie", "across=s", *_TIE_OPTIONS)
            states = _labels(own.pop("states")) if "states" in own else None
            model.tie(factor, *filter(None, [own.pop("with", None)]), **own, states=states)
    orders = {}
    for name, text in pairs(sorts, "--sort", "s=y").items():
        factor, own = _with_options(text, "--sort", "parameter=cov", "parameter")
        orders[name] = factor, own.get("parameter")
        for model in models:  # so that a misspelling does not wait for the fit
            find(model.definition, factor)

    def finish(model: dagmm.Model) -> dagmm.Model:
        for name, by in orders.items():
            model = model.sort_states(name, by)
        return model

    names = "method", "max_iter", "tol", "restarts", "prior", "freeze", "seed", "engine"
    return {n: value for n in names if (value := arguments.pop(n)) not in (None, ())}, finish


def _first_factors(model: dagmm.Model, name: str) -> list[Factor]:
    """Return the factor of a variable's first value, or those of all that start a real chain."""
    definition = model.definition
    own = [f for f in definition.template.factors if f.name == name and not f.repeats]
    firsts = [f for f in own if (f.child.at or 0) >= 0 and name not in definition.inferable]
    return firsts or [Factor(Ref(name, 0))]


def approximation(text: str) -> Approximation:
    """Return what the text after `--approximate` names. Groups are written a,b/c,d."""
    from dagmm.inference.approximate import kinds

    known = {name.lower(): kind for name, kind in kinds().items()}
    word, texts = _with_options(text, "--approximate", "beam:width=30")
    if (spelt := _spelt(word)) not in known:
        raise FormulaError(f"--approximate has no method {word!r}. {choices(spelt, known)}")
    options = {key.replace("-", "_"): _option(key, value) for key, value in texts.items()}
    try:
        return _made(known[spelt], options)
    except TypeError as error:
        raise FormulaError(f"--approximate {text}: {error}.") from None


def parent_labels(model: dagmm.Model, texts: Sequence[str]) -> dict[str, Any]:
    """Return the label that each `--given o[t-1]=A` spells."""
    given = {}
    for parent, text in pairs(texts, "--given", "o[t-1]=A").items():
        ref = parse_ref(parent)
        spelt = {str(label): label for label in model.labels.get(ref.name, ())}
        given[str(ref)] = spelt.get(text, text)
    return given


def write_model(model: dagmm.Model, path: str | None) -> None:
    from dagmm.formats.model_file import to_json

    write_text(to_json(model), path)


def write_text(text: str, path: str | None) -> None:
    """Write to a file, or without one to standard output."""
    if path is None or path == "-":
        click.echo(text.encode(), nl=False)
        return
    with replacing(path) as draft:
        draft.write_text(text, "utf-8")


def pairs(texts: Sequence[str], flag: str, example: str) -> dict[str, str]:
    """Split each NAME=VALUE that was given after a flag."""
    found: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise FormulaError(f"Cannot read {text!r} in {flag}. Write it like {example}.")
        if (name := re.sub(r"^`(.*)`$", r"\1", name)) in found:
            raise FormulaError(f"{flag} gives {name!r} twice. Keep one.")
        found[name] = value
    return found


def _with_options(text: str, flag: str, example: str, *known: str) -> tuple[str, dict[str, str]]:
    """Split HEAD:NAME=VALUE:... A colon counts only before `word=`, so 09:30 stays whole."""
    head, *rest = re.split(r":(?=[\w-]+=)", text)
    options = pairs(rest, flag, example)
    if known and (strangers := [key for key in options if key not in known]):
        raise FormulaError(f"{flag} has no option {strangers[0]!r}. {choices(strangers[0], known)}")
    return head.strip(), options


def _family(name: str, declaration: str) -> Family:
    """Return the family that the text after `--var NAME=` declares."""
    kind, texts = _with_options(declaration, f"--var {name}", "covariance=full")
    options = {key.replace("-", "_"): _option(key, value) for key, value in texts.items()}
    if fixed := [key for key in options if key.startswith("fixed_")]:
        options["fixed"] = {key.removeprefix("fixed_"): options.pop(key) for key in fixed}
    if kind.isdecimal() or "," in kind:
        kind, options["states"] = "categorical", _option("states", kind)
    try:
        return _built(name, kind, options)
    except TypeError as error:
        raise FormulaError(f"--var {name}={declaration}: {error}.") from None


def _built(name: str, kind: str, options: dict[str, Any]) -> Family:
    """Make a family. One that wraps another passes on the options that are not its own."""
    if (spelt := _spelt(kind)) not in BY_WORD:
        raise FormulaError(
            f"In --var {name}, {kind!r} is not a count, labels separated by commas, or a family. "
            + choices(spelt, BY_WORD)
        )
    signature = inspect.signature(BY_WORD[spelt])
    if "family" in options and "family" in signature.parameters:
        inner = {key: options.pop(key) for key in options.keys() - signature.parameters}
        options["family"] = _built(name, str(options["family"]), inner)
    return _made(BY_WORD[spelt], options)


def _spelt(word: str) -> str:
    return re.sub(r"[-_ ]|\(\)$", "", word.lower())


def _made(kind: Callable[..., Made], options: dict[str, Any]) -> Made:
    """Return `kind(**options)`, or raise a `TypeError` that lists the options."""
    signature = inspect.signature(kind)
    try:
        signature.bind(**options)
    except TypeError as error:
        accepted = ", ".join(signature.parameters) or "none"
        raise TypeError(f"{error}. Its options, written :NAME=VALUE: {accepted}") from None
    return kind(**options)


def _labels(text: str) -> list[Any]:
    from dagmm.cli.cells import tidy, typed

    return list(typed([tidy(label) for label in text.split(",") if label.strip()]))


def _option(key: str, text: str) -> Any:
    """Return an option's text as the number, truth value or list that it spells."""
    if key == "columns":
        return [column.strip() for column in text.split(",")]
    if key == "groups":
        return [_option("columns", group) for group in text.split("/")]
    if key == "allowed" and re.fullmatch("[01/]+", text):
        return [[int(digit) for digit in row] for row in text.split("/")]
    if key in ("labels", "start", "end", "silent", "exact") or "," in text:
        return _labels(text)
    return {"true": True, "false": False}.get(text.lower(), _labels(text)[0])
