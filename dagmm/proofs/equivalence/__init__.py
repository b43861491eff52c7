"""Whether two models have the same distribution or independencies, at every length."""
