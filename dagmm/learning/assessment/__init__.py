"""How good a fitted model is: its free parameters, their errors, and choosing among models."""
