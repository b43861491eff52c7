"""From the scopes of one step's weights to a plan of contractions. No values or data enter."""

from dagmm.compiler.adjoint import adjoint_of, backward_steps, marginal, needed_steps
from dagmm.compiler.delays import maximisation_delays
from dagmm.compiler.ordering import plan_step
from dagmm.compiler.plan import Axis, Contraction, Operator, Plan, Scope, Tensor

__all__ = [
    "Axis",
    "Contraction",
    "Operator",
    "Plan",
    "Scope",
    "Tensor",
    "adjoint_of",
    "backward_steps",
    "marginal",
    "maximisation_delays",
    "needed_steps",
    "plan_step",
]
