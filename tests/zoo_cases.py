"""A small instance of each model of the zoo, and data drawn from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

import dagmm
from dagmm import zoo


@dataclass
class Case:
    """How to build a model, and the options that its queries need."""

    arguments: tuple = (2, 3)
    options: dict = field(default_factory=dict)
    needs: dict = field(default_factory=dict)


REAL = dagmm.Gaussian()
CASES = {
    "standard": Case((2, dagmm.Poisson())),
    "left_to_right": Case((2, REAL)),
    "state_dependent": Case(),
    "state_dependent_reversed": Case(),
    "output_dependent": Case(),
    "output_dependent_reversed": Case(),
    "higher_order": Case(),
    "autoregressive": Case((2,)),
    "switching_mean": Case((2,)),
    "input_output": Case(),
    "factorial": Case((2, REAL)),
    "coupled": Case(),
    "hierarchical": Case(),
    "mixture": Case(),
    "explicit_duration": Case(options={"max_duration": 3}),
    "profile": Case((["ACG", "A-G", "ATG"],)),
    "local_level": Case(()),
    "structural": Case((3,)),
    "arma": Case((1, 1)),
    "dynamic_factor": Case((1, ["o1", "o2"])),
    "linear_gaussian": Case((2,)),
    "switching_linear": Case((2,), needs={"approximate": dagmm.Collapse()}),
}


def declared(name):
    case = CASES[name]
    return getattr(zoo, name)(*case.arguments, **case.options)


def inputs(length):
    """Return values for whichever of these a model is conditioned on."""
    return {"u": np.cos(np.arange(length)), "o": [0]}


def drawn(name, length, sequences):
    """Return a model with random parameters, and a table of what its data shows."""
    model = declared(name).randomize(1)
    source = model.copy()
    for factor in model.factors:  # a diffuse start cannot be drawn from
        own = model.params[factor]
        if isinstance(own, Mapping) and np.isinf(own.get("cov", 0)).any():
            source.params[factor] = {"mean": 0, "cov": 1}
    table = source.sample(length, sequences, seed=0, inputs=inputs(length))
    return model, table.filter(regex=r"^(sequence|o\d?|u)$")
