"""The reverse of a step. Backward messages are the forward contractions, differentiated."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from dagmm.compiler.plan import Contraction, Plan, Scope, Tensor


def adjoint_of(tensor: Tensor) -> Tensor:
    """Return the weight of everything outside `tensor`. Their product is its posterior."""
    return Tensor(f"d_{tensor.name}", tensor.axes)


@lru_cache(maxsize=256)
def backward_steps(plan: Plan) -> tuple[Contraction, ...]:
    """Return the contractions that give every operand's adjoint from the outgoing message's."""
    return tuple(
        Contraction(adjoint_of(operand), (adjoint_of(step.result), *_others(step, operand)))
        for step in reversed(plan.steps)
        for operand in step.operands
    )


@lru_cache(maxsize=1024)
def marginal(plan: Plan, scope: Scope, name: str) -> Contraction:
    """Return the cheapest contraction that gives the unnormalised posterior over `scope`."""
    wanted = set(scope)
    operands: tuple[Tensor, ...]
    if wanted <= set(plan.interface):
        operands = (plan.outgoing, adjoint_of(plan.outgoing))
    else:
        covering = (step for step in plan.steps if wanted <= set(step.clique))
        step = min(covering, key=lambda step: plan.usual_size(step.clique))
        operands = (*step.operands, adjoint_of(step.result))
    return Contraction(Tensor(name, plan.ordered(scope)), operands)


def needed_steps(steps: Iterable[Contraction], wanted: Iterable[Tensor]) -> list[Contraction]:
    """Return, in order, the steps on which the `wanted` tensors depend."""
    live = set(wanted)
    needed = []
    for step in reversed(list(steps)):
        if step.result in live:
            live.update(step.operands)
            needed.append(step)
    return needed[::-1]


def _others(step: Contraction, operand: Tensor) -> tuple[Tensor, ...]:
    return tuple(other for other in step.operands if other != operand)
