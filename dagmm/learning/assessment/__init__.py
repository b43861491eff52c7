"""How well the data fixes a fitted model: its free parameters and their errors."""
