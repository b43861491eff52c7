"""Tagging by the generative and discriminative criteria, and by their weighted sum."""
