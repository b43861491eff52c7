"""The steps of a reversal, as text or LaTeX."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dagmm.graph import Factor, Node, Ref, Template
from dagmm.proofs.rewrites.edges import ChainEdge, Edge
from dagmm.proofs.rewrites.rolling import ProbeSequence

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{} "}
    | {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": r"\lt ", ">": r"\gt "}
)


class BayesStep(NamedTuple):
    """Two factors merged into one, then split the other way."""

    prior: Factor
    likelihood: Factor
    evidence: Factor
    posterior: Factor


class _Notation(NamedTuple):
    ref: Callable[[Ref], str]
    given: str
    total: str
    ratio: str

    def probability(self, children: Sequence[Ref], parents: Sequence[Ref]) -> str:
        sides = [", ".join(map(self.ref, refs)) for refs in (children, parents) if refs]
        return f"P({self.given.join(sides)})"

    def product(self, *factors: Factor) -> str:
        return " ".join(self.probability([factor.child], factor.parents) for factor in factors)

    def equations(self, step: BayesStep) -> list[tuple[str, str, str]]:
        """Return the name and the two sides of each line of a step."""
        merged = self.probability([step.prior.child, step.evidence.child], step.evidence.parents)
        evidence = self.product(step.evidence)
        return [
            ("merge", self.product(step.prior, step.likelihood), merged),
            ("sum", evidence, self.total.format(self.ref(step.prior.child), merged)),
            ("Bayes", self.product(step.posterior), self.ratio.format(merged, evidence)),
        ]


def _latex_ref(ref: Ref) -> str:
    name = ref.name.translate(_LATEX_ESCAPES)
    name = name if len(name) == 1 else rf"\mathit{{{name}}}"
    return name if ref.static else f"{name}_{{{str(ref._replace(name='x'))[2:-1]}}}"


_TEXT = _Notation(str, " | ", "sum over {} of {}", "{} / {}")
_LATEX = _Notation(_latex_ref, r" \mid ", r"\sum_{{{}}} {}", r"\frac{{{}}}{{{}}}")


@dataclass(frozen=True, repr=False)
class Derivation:
    """How `reverse` got from one formula to the other. Prints as text, or LaTeX in a notebook.

    Attributes:
        edge: the edge that was reversed.
        before, after: the two formulas' factors.
        steps: the step at every t, then those that differ at the ends of a long sequence.
        kept: the factors of positions that the edge does not reach, which keep their old tables.
        stationary: whether the steps take a chain to be stationary.
    """

    edge: str
    before: tuple[Factor, ...]
    after: tuple[Factor, ...]
    steps: tuple[BayesStep, ...]
    kept: tuple[Factor, ...]
    stationary: bool

    @property
    def inherited(self) -> list[str]:
        """The edges that the reversal adds. There are none if the two ends shared their parents."""
        step = self.steps[0]
        return [
            f"{parent} -> {new.child}"
            for old, new in ((step.likelihood, step.evidence), (step.prior, step.posterior))
            for parent in new.parents
            if parent not in (*old.parents, step.evidence.child)
        ]

    def __repr__(self) -> str:
        lines = [f"Reverse {self.edge} in  {_TEXT.product(*self.before)}"]
        for step in self.steps:
            lines.append(self._heading(step))
            lines += [
                f"  {name:5}  {left} = {right}" for name, left, right in _TEXT.equations(step)
            ]
        if self.kept:
            lines.append(
                f"Beyond the edge's reach, with the old table: {_TEXT.product(*self.kept)}"
            )
        if self.stationary:
            lines.append(
                "This holds for a stationary chain, whose marginal is the same at every t."
            )
        elif added := self.inherited:
            lines.append(f"The edge is not covered, so the reversal adds {', '.join(added)}.")
        else:
            lines.append("The edge is covered, so the reversal adds no edge.")
        return "\n".join([*lines, f"Result: {_TEXT.product(*self.after)}"])

    def _repr_latex_(self) -> str:
        rows = [rf"&\text{{before}} & &{_LATEX.product(*self.before)}"]
        rows += [
            rf"&\text{{{name}}} & &{left} = {right}"
            for step in self.steps
            for name, left, right in _LATEX.equations(step)
        ]
        if self.kept:
            rows.append(rf"&\text{{old table}} & &{_LATEX.product(*self.kept)}")
        rows.append(rf"&\text{{after}} & &{_LATEX.product(*self.after)}")
        return "$$\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}$$"

    @staticmethod
    def _heading(step: BayesStep) -> str:
        return "At every t:" if step.evidence.repeats else f"At {step.evidence.child}:"


def derive(edge: Edge, result: Template) -> Derivation:
    """Return the derivation of `result`, which is the edge's template with that edge reversed."""
    long = ProbeSequence(edge)
    chain = isinstance(edge, ChainEdge)
    steps = tuple(_steps(long, edge.parent.name))
    kept = [
        long.factor(node, own.parents)
        for name in edge.names
        for node in long.nodes(name)
        if edge.child.relative
        and (own := edge.conditional(node, long.length))
        and own.origin.role == "kept"
    ]
    before = edge.template.written
    return Derivation(
        str(edge), before, result.written, steps[:1] if chain else steps, tuple(kept), chain
    )


def _steps(long: ProbeSequence, name: str) -> Iterator[BayesStep]:
    """Yield one step for each distinct pair of old factors."""
    seen = set()
    for node in long.nodes(name):
        own = long.edge.conditional(node, long.length)
        if own is None or own.origin.role != "posterior":
            continue
        prior, likelihood = own.origin.uses
        if (prior.factor, likelihood.factor) in seen:
            continue
        seen.add((prior.factor, likelihood.factor))
        child = likelihood.axes[-1]
        shared = [parent for parent in own.parents if parent != child]
        scopes = prior.axes, likelihood.axes, (*shared, child), (*own.parents, node)
        named = [[long.ref(n, node) for n in scope if isinstance(n, Node)] for scope in scopes]
        steps = -(named[1][-1].at or 0)  # show the old child at t
        shifted = [[ref.shifted(steps) for ref in refs] for refs in named]
        yield BayesStep(*(Factor(refs[-1], tuple(refs[:-1])) for refs in shifted))
