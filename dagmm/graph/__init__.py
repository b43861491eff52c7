"""Formulas and the graphs they describe. Nothing here knows of numbers."""

from dagmm.graph.factors import Factor, Node, Ref
from dagmm.graph.formula import parse_edge, parse_factor, parse_formula, parse_ref
from dagmm.graph.template import Template

__all__ = [
    "Factor",
    "Node",
    "Ref",
    "Template",
    "parse_edge",
    "parse_factor",
    "parse_formula",
    "parse_ref",
]
