"""Rewrites that keep a distribution, and decisions of equivalence for every length."""
