"""Decoding criteria: their notation, their best paths, and whether two of them agree."""
