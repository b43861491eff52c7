"""The grammar of formulas."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput

from dagmm.errors import FormulaError, TooLarge
from dagmm.graph.factors import Factor, Ref
from dagmm.support.limits import MAX_OFFSET

_GRAMMAR = r"""
formula: factor ("*"? factor)*
factor: "P" "(" ref ("|" ref ("," ref)*)? ")"
edge: ref "->" ref
ref: (NAME | QUOTED) ("[" (relative | position) "]")?
relative: "t" (SIGN DIGITS)?
position: SIGN? DIGITS

NAME: /[^\W\d]\w*/
QUOTED: /`[^`\n]+`/
SIGN: "+" | "-"
DIGITS: /[0-9]{1,9}/
%ignore /\s+/
%ignore /#[^\n]*/
"""

_EXAMPLES = {
    "formula": "P(s[t] | s[t-1]) P(o[t] | s[t])",
    "factor": "P(s[t] | s[t-1])",
    "edge": "s[t] -> o[t]",
    "ref": "s[t-1]",
}
_TERMINALS = {
    "NAME": "a name",
    "QUOTED": "a `quoted name`",
    "SIGN": "'+', '-'",
    "DIGITS": "a whole number",
    "NUMBER": "a number",
    "INDEX": "an index",
    "SUM": "'sum_i'",
    "$END": "the end",
}


def parse_formula(text: str) -> tuple[Factor, ...]:
    """Return the factors of a formula, each shifted so that its child stands at `t`."""
    return tuple(_factor(tree) for tree in _parse(text, "formula").children)


def parse_factor(text: str, aligned: bool = True) -> Factor:
    """Return one factor, its parents in the order written, at its own shift unless `aligned`."""
    return _factor(_parse(text, "factor"), aligned)


def parse_edge(text: str) -> tuple[Ref, Ref]:
    """Return the two ends of `parent -> child`, as written."""
    parent, child = _parse(text, "edge").children
    return _ref(parent), _ref(child)


def parse_ref(text: str) -> Ref:
    """Return one reference, such as `s[t-1]`, `s[5000]` or `c`."""
    return _ref(_parse(text, "ref"))


@cache
def _parser(grammar: str, starts: tuple[str, ...]) -> Lark:
    return Lark(grammar, parser="lalr", start=list(starts))


def _parse(text: str, start: str) -> Tree[Any]:
    if not isinstance(text, str):
        raise FormulaError(f"Expected text such as {_EXAMPLES[start]!r}, not {text!r:.80}.")
    advice = f"Write it like {_EXAMPLES[start]}, with back quotes around an unusual name."
    return parse_tree(_GRAMMAR, tuple(_EXAMPLES), text, start, advice)


@lru_cache(maxsize=512)
def parse_tree(grammar: str, starts: tuple[str, ...], text: str, start: str, advice: str) -> Any:
    """Parse by one of a grammar's rules `starts`, and point at any mistake."""
    parser = _parser(grammar, starts)
    try:
        return parser.parse(text, start=start)
    except UnexpectedInput as error:
        raise FormulaError(f"{_locate_error(error, text, parser)}\n{advice}") from None


def _locate_error(error: UnexpectedInput, text: str, parser: Lark) -> str:
    """Say where a parser stopped and what it expected, with the line and a caret."""
    token = getattr(error, "token", None)
    ended = isinstance(token, Token) and token.type == "$END"
    place = len(text.rstrip()) if ended else error.pos_in_stream or 0
    line_start = text.rfind("\n", 0, place) + 1
    before = text[line_start:place][-60:].expandtabs()
    after = text[place : place + 40].partition("\n")[0]
    names = getattr(error, "accepts", None) or getattr(error, "allowed", None) or ()
    expected = sorted(
        _TERMINALS.get(name) or repr(parser.get_terminal(name).pattern.value) for name in names
    )
    line = text.count("\n", 0, place) + 1
    return (
        f"Cannot read line {line}, column {place - line_start + 1}: expected "
        f"{' or '.join(expected)}.\n    {before}{after}\n    {' ' * len(before)}^"
    )


def _ref(tree: Tree[Any]) -> Ref:
    name, *index = tree.children
    if not index:
        return Ref(str(name).strip("`"))
    at = int("".join(map(str, index[0].children)) or 0)
    return Ref(str(name).strip("`"), at, index[0].data == "relative")


def _factor(tree: Tree[Any], aligned: bool = True) -> Factor:
    """Return a parsed factor, checked. If `aligned`, a repeating child is moved to `t`."""
    child, *parents = map(_ref, tree.children)
    written = Factor(child, tuple(parents))
    if len(set(parents)) < len(parents):
        raise FormulaError(f"{written} lists a parent twice. Remove the repeat.")
    if not child.relative and (moving := [parent for parent in parents if parent.relative]):
        raise FormulaError(
            f"{written} applies once a sequence, so its parent {moving[0]} has no time t. "
            f"Give the parent a position, such as {Ref(moving[0].name, 0)}, or make the child "
            f"repeat, as {Ref(child.name, 0, True)}."
        )
    factor = Factor.aligned(child, tuple(parents))
    if any(abs(ref.at or 0) > MAX_OFFSET for ref in factor.refs):
        raise TooLarge(f"{written} reaches too far. Keep lags and positions within {MAX_OFFSET}.")
    return factor if aligned else written
