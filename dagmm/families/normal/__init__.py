"""The Gaussian family, its mixtures, and the densities that both evaluate."""
