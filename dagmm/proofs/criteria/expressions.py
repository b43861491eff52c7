"""Sums of log probabilities of states and outputs, with coefficients rational in the length n."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations, product
from typing import Any, NamedTuple

from sympy import QQ, Symbol

from dagmm.errors import TooLarge
from dagmm.graph import Node, Ref
from dagmm.support.limits import check_entries

FUNCTIONS = QQ.frac_field(Symbol("n"))
N = FUNCTIONS.gens[0]
STATES, OUTPUTS = "s", "o"
WHOLE, FIXED = "*", ""
INDICES = "ijk"

_MAX_TERMS = 1000  # far more than anyone writes, and few enough for exact linear algebra
_MAX_EXPANDED_TERMS = 100_000  # each is a Python set, so this bounds the wait


class Item(NamedTuple):
    """`S` (its clock is `WHOLE`), `s[-1]` (`FIXED`), or `s[i-1]` (the index i).

    An item that falls outside the sequence is left out, as the boundary rule has it.
    """

    kind: str
    clock: str
    at: int = 0

    def positions(self, length: int, times: Mapping[str, int]) -> range:
        """Return the positions meant, given a value for each index."""
        if self.clock == WHOLE:
            return range(length)
        at = self.at + (times[self.clock] if self.clock else length * (self.at < 0))
        return range(max(at, 0), min(at + 1, length))

    def __str__(self) -> str:
        if self.clock == WHOLE:
            return self.kind.upper()
        if self.clock == FIXED:
            return str(Ref(self.kind, self.at))
        return f"{self.kind}[{self.clock}{f'{self.at:+d}' if self.at else ''}]"


LogTerm = frozenset[Item]
"""The log joint probability of some items, summed over their indices. The empty term is 1."""
Expression = dict[LogTerm, Any]
"""Each term's coefficient, a non-zero member of `FUNCTIONS`."""
WrittenOut = dict[frozenset[Node], Any]
"""An expression at one length: sets of nodes with rational coefficients."""

ONE: LogTerm = frozenset()


def collect(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Add up the coefficients of equal terms, and drop those that cancel."""
    totals: dict[Any, Any] = {}
    for term, coefficient in pairs:
        totals[term] = totals[term] + coefficient if term in totals else coefficient
    return {term: total for term, total in totals.items() if total}


def combine(*parts: tuple[Any, Mapping[Any, Any]]) -> dict[Any, Any]:
    """Return the sum of some expressions, each with a weight."""
    return collect((term, weight * c) for weight, part in parts for term, c in part.items())


def log_probability(items: Iterable[Item]) -> Expression:
    """Return log P(items). A whole sequence takes in its own elements."""
    items = set(items)
    term = frozenset(i for i in items if i.clock == WHOLE or Item(i.kind, WHOLE) not in items)
    return {term: FUNCTIONS.one} if term else {}


def indices(term: Iterable[Item]) -> list[str]:
    return sorted({item.clock for item in term} - {WHOLE, FIXED})


def renamed(term: LogTerm, names: Mapping[str, str]) -> LogTerm:
    return frozenset(item._replace(clock=names.get(item.clock, item.clock)) for item in term)


def involves_states(term: Iterable[Item | Node]) -> bool:
    return any(item[0] == STATES for item in term)


def canonical(expression: Expression) -> Expression:
    """Give equal sums one form: no item is later than its index, and indices go in order."""
    pairs = []
    for term, coefficient in expression.items():
        for shifted, sign in _shifted(term, indices(term)):
            pairs.append((_named_in_order(shifted), sign * coefficient))
            if len(pairs) > _MAX_TERMS:
                raise TooLarge(f"This has over {_MAX_TERMS} terms. Use fewer, or smaller offsets.")
    return collect(pairs)


def _shifted(term: LogTerm, pending: list[str]) -> Iterator[tuple[LogTerm, int]]:
    """Use sum g(i + a) = sum g(i) + g(n) + ... + g(n + a - 1) - g(0) - ... - g(a - 1)."""
    if not pending:
        yield term, 1
        return
    clock, *others = pending
    shift = max(item.at for item in term if item.clock == clock)
    own = [item._replace(at=item.at - shift) for item in term if item.clock == clock]
    rest = frozenset(item for item in term if item.clock != clock)
    yield from _shifted(rest.union(own), others)
    for step, from_end in product(range(min(shift, 0), max(shift, 0)), (False, True)):
        fixed = [Item(i.kind, FIXED, i.at + step) for i in own if (i.at + step < 0) == from_end]
        if edge := rest.union(fixed):
            side = 1 if from_end == (shift > 0) else -1
            yield from ((each, side * sign) for each, sign in _shifted(edge, others))


def _named_in_order(term: LogTerm) -> LogTerm:
    options = (
        renamed(term, dict(zip(old, INDICES, strict=False))) for old in permutations(indices(term))
    )
    return min(options, key=_in_order)


def _in_order(term: LogTerm) -> list[tuple[bool, str, int]]:
    return sorted((item.kind != STATES, item.clock, item.at) for item in term)


def value_at(coefficient: Any, length: int) -> Any:
    """Return a coefficient's exact value at one length, or None if it divides by zero there."""
    below = coefficient.denom(length)
    return coefficient.numer(length) / below if below else None


def expand(expression: Expression, length: int) -> WrittenOut | None:
    """Write out every sum at one length. Return None if a coefficient is undefined there."""
    values = {term: value_at(coefficient, length) for term, coefficient in expression.items()}
    if any(value is None for value in values.values()):
        return None
    check_entries(
        sum(length ** len(indices(term)) for term in values),
        f"The sums at length {length}",
        "Use fewer of them.",
        _MAX_EXPANDED_TERMS,
    )
    return collect(
        (nodes, value) for term, value in values.items() for nodes in _node_sets(term, length)
    )


def _node_sets(term: LogTerm, length: int) -> Iterator[frozenset[Node]]:
    """Yield a term's nodes for each value of its indices."""
    clocks = indices(term)
    for values in product(range(length), repeat=len(clocks)):
        times = dict(zip(clocks, values, strict=True))
        nodes = frozenset(Node(i.kind, t) for i in term for t in i.positions(length, times))
        if nodes or term == ONE:
            yield nodes


def write(expression: Expression) -> str:
    """Return an expression in the notation that it was read from."""
    return write_sum((c, _write_term(term)) for term, c in expression.items())


def write_sum(parts: Iterable[tuple[Any, str]]) -> str:
    """Return a sum of coefficients times texts, leaving out zeros and factors of 1."""
    written = ""
    for coefficient, text in parts:
        if not coefficient:
            continue
        negative = coefficient.numer.LC < 0
        factor = str(-coefficient if negative else coefficient)
        factor = factor if factor.isalnum() else f"({factor})"
        body = text if factor == "1" and text else f"{factor} {text}".strip()
        sign = (" - " if negative else " + ") if written else "-" * negative
        written += sign + body
    return written or "0"


def _write_term(term: LogTerm) -> str:
    items = sorted(term, key=lambda item: _in_order(frozenset([item])))
    sums = "".join(f"sum_{clock} " for clock in indices(term))
    return f"{sums}log P({', '.join(map(str, items))})" if term else ""
